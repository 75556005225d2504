-- Replaces each call of a model's local functions by the function's nodes, so that patterns see through calls.
local errors = require "mx.internal.errors"

local MOST_DEPTH = 64
local MOST_MADE = 1 << 22 -- Nodes, names and attributes that inlining may make.

---One call that is being inlined.
---@class mx.onnx.Call
---@field prefix string Of the names that are the function's own.
---@field names table<string, string> The caller's for the function's inputs and outputs; "" where it gave none.
---@field attributes table<string, table>
---@field opsets table<string, integer>
---@field depth integer

local function new_call(prefix, depth)
  return { prefix = prefix, names = {}, attributes = {}, opsets = {}, depth = depth }
end

local function key_of(domain, name, overload) return ("%s\0%s\0%s"):format(domain or "", name or "", overload or "") end

local function copy(message)
  local copied = {}
  for key, value in pairs(message) do copied[key] = value end
  return copied
end

local function map(list, fn, ...)
  local mapped = {}
  for _, item in ipairs(list) do mapped[#mapped + 1] = fn(item, ...) end
  return mapped
end

local function identity(from, to) return { op_type = "Identity", input = { from }, output = { to }, attribute = {} } end

local function rename(name, call) return name == "" and name or call.names[name] or call.prefix .. name end

local function renamed(message, call)
  local copied = copy(message)
  copied.name = rename(message.name or "", call)
  return copied
end

---@param model table Gains the opsets that only its functions name.
return function(model)
  local definitions, made, calls = {}, 0, 0
  for _, definition in ipairs(model.functions) do
    definitions[key_of(definition.domain, definition.name, definition.overload)] = definition
  end
  model.functions = nil
  if not next(definitions) then return end
  local versions = {}
  for _, opset in ipairs(model.opset_import) do versions[opset.domain or ""] = opset.version end

  local function spend(count)
    made = made + count
    if made > MOST_MADE then errors.raise("its functions expand to more than %d nodes and names", MOST_MADE) end
  end

  local inline_nodes

  local function inline_graph(graph, call)
    local inner = setmetatable({ depth = call.depth + 1 }, { __index = call })
    local inlined = { name = graph.name, node = inline_nodes(graph.node, inner, {}) }
    for _, field in ipairs { "input", "output", "initializer" } do
      spend(#graph[field])
      inlined[field] = map(graph[field], renamed, call)
    end
    return inlined
  end

  ---@return table? attribute None if it refers to one that the call does not give.
  local function bind_attribute(attribute, call)
    local is_reference = (attribute.ref_attr_name or "") ~= ""
    local source = is_reference and call.attributes[attribute.ref_attr_name] or not is_reference and attribute
    if not source then return nil end
    local bound = copy(source)
    bound.name = attribute.name
    if bound.g and not is_reference then bound.g = inline_graph(bound.g, call) end
    return bound
  end

  local function inline_call(node, definition, depth, nodes)
    calls = calls + 1
    local own_name = ((node.name or "") ~= "" and node.name or node.op_type):sub(-100)
    local call = new_call(("%s#%d/"):format(own_name, calls), depth)
    spend(#definition.input + #definition.output + #definition.attribute_proto + #definition.opset_import)
    for _, opset in ipairs(definition.opset_import) do
      local domain = opset.domain or ""
      call.opsets[domain] = opset.version
      if not versions[domain] then table.insert(model.opset_import, opset) end
      versions[domain] = versions[domain] or opset.version or 0
    end
    for _, list in ipairs { definition.attribute_proto, node.attribute } do
      for _, attribute in ipairs(list) do call.attributes[attribute.name or ""] = attribute end
    end
    for i, name in ipairs(definition.input) do call.names[name] = node.input[i] or "" end
    local copies = {}
    for i, name in ipairs(definition.output) do
      local wanted = node.output[i] ~= "" and node.output[i] or nil
      if wanted and call.names[name] then
        copies[#copies + 1] = identity(call.names[name], wanted)
      elseif wanted then
        call.names[name] = wanted
      end
    end
    inline_nodes(definition.node, call, nodes)
    table.move(copies, 1, #copies, #nodes + 1, nodes)
  end

  ---@param call mx.onnx.Call
  function inline_nodes(body, call, nodes)
    if call.depth > MOST_DEPTH then errors.raise("its functions call each other more than %d deep", MOST_DEPTH) end
    for _, original in ipairs(body) do
      spend(1 + #original.input + #original.output + #original.attribute)
      local node = copy(original)
      node.name, node.opset = call.prefix .. (node.name or ""), call.opsets[node.domain or ""]
      node.input, node.output = map(node.input, rename, call), map(node.output, rename, call)
      node.attribute = map(node.attribute, bind_attribute, call)
      local definition = definitions[key_of(node.domain, node.op_type, node.overload)]
      if definition then inline_call(node, definition, call.depth + 1, nodes) else nodes[#nodes + 1] = node end
    end
    return nodes
  end

  model.graph = inline_graph(model.graph, new_call("", 0))
end
