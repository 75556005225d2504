-- PyTorch stores equal initializers once, as a new network's biases and norms are. They have to learn apart, so they
-- are put back, in the file's own graph.
local parameters = require "mx.onnx.load.parameters"
local tensors = require "mx.onnx.load.tensors"

local MOST_ELEMENTS = 1 << 14 -- A larger one is shared on purpose.

local function add_copy(graph, source, name)
  table.insert(graph.initializer, tensors.of_array(source.raw_data:copy(), name))
end

---The older exporter gives each an Identity.
local function replace_identities(graph, sources)
  local kept = {}
  for _, node in ipairs(graph.node) do
    local is_identity = node.op_type == "Identity" and (node.domain or "") == "" and node.output[1]
    local source = is_identity and sources[node.input[1]]
    if source then add_copy(graph, source, node.output[1]) else kept[#kept + 1] = node end
  end
  graph.node = kept
end

---The newer one has several modules read one vector. If its elements are all equal, that is by chance.
local function separate_modules(graph, sources)
  local is_taken, first_module, copies = {}, {}, {}
  for _, tensor in ipairs(graph.initializer) do is_taken[tensor.name or ""] = true end
  for _, node in ipairs(graph.node) do
    local module = (node.name or ""):find "/node_[^/]*$" and parameters.module_of(node.name)
    for i, name in ipairs(module and node.input or {}) do
      local array, role = sources[name] and sources[name].raw_data, name:sub(-80):match "%.[%a_]+$"
      first_module[name] = first_module[name] or module
      if array and role and first_module[name] ~= module and array:min():item() == array:max():item() then
        local own = module .. role
        if not is_taken[own] then
          add_copy(graph, sources[name], own)
          is_taken[own], copies[own] = true, name
        end
        node.input[i] = copies[own] == name and own or name
      end
    end
  end
end

---@param graph table A GraphProto.
return function(graph)
  local sources = {}
  for _, tensor in ipairs(graph.initializer) do
    local array = tensor.raw_data
    local is_small = array and array.dtype:find "float" and array.size > 0 and array.size <= MOST_ELEMENTS
    sources[tensor.name or ""] = is_small and tensor or nil
  end
  replace_identities(graph, sources)
  separate_modules(graph, sources)
end
