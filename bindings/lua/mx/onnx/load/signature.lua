-- PyTorch's newer exporter says which of its initializers were parameters: it notes the graph's signature, and what
-- each constant was folded from. The others are buffers, or what `forward` made, such as a first state of zeros.
local SIGNATURE = "pkg.torch.export.ExportedProgram.graph_signature"
local FOLDED_FROM = "pkg.onnxscript.optimizer.folded_from"

local function entry_of(message, key)
  for _, entry in ipairs(message.metadata_props) do
    if entry.key == key then return entry.value end
  end
end

---@param sources string? A list in Python's notation.
---@param learns table<string, boolean>
---@return boolean? learns Nil if a source may be a weight that an optimizer has renamed.
local function any_learns(sources, learns)
  local verdict = sources and false
  for name in (sources or ""):gmatch "'([^']*)'" do
    if learns[name] then return true end
    if learns[name] == nil and name:find "%." then verdict = nil end
  end
  return verdict
end

---Sets `learns` in the initializers that the notes cover, and `owns_parameters` in the nodes that have a `module`.
---@param graph table A GraphProto whose tensors have been read.
return function(graph)
  local signature, learns, is_owner, sources = entry_of(graph, SIGNATURE), {}, {}, {}
  if not signature then return end
  for name in signature:gmatch "BUFFER target='([^']*)'" do learns[name] = false end
  for name in signature:gmatch "PARAMETER target='([^']*)'" do
    learns[name], is_owner[name:match "^(.*)%." or ""] = true, true
  end
  for _, value in ipairs(graph.value_info) do sources[value.name or ""] = entry_of(value, FOLDED_FROM) end
  for _, tensor in ipairs(graph.initializer) do
    tensor.learns = learns[tensor.name]
    if tensor.learns == nil then tensor.learns = any_learns(sources[tensor.name], learns) end
  end
  for _, node in ipairs(graph.node) do node.owns_parameters = node.module and is_owner[node.module] == true end
end
