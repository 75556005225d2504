-- Gives the inputs and outputs of an imported model's graph other names.
local errors = require "mx.internal.errors"
local tables = require "mx.internal.tables"

---Replaces the name of every value, in subgraphs too, by what `change` gives for it.
local function map_names(graph, change)
  for _, value in ipairs(tables.join(graph.input, graph.output, graph.initializer)) do
    value.name = change(value.name or "")
  end
  for _, node in ipairs(graph.node) do
    for i, name in ipairs(node.input) do node.input[i] = change(name) end
    for i, name in ipairs(node.output) do node.output[i] = change(name) end
    for _, attribute in ipairs(node.attribute or {}) do
      if attribute.g then map_names(attribute.g, change) end
    end
  end
end

---Renames the values that have one of the wanted names.
local function vacate(graph, is_wanted)
  local is_taken, moved = {}, {}
  map_names(graph, function(name)
    is_taken[name] = true
    return name
  end)
  for _, name in ipairs(tables.sorted_keys(is_wanted)) do
    local free = name
    while is_taken[free] or is_wanted[free] do free = free .. "_" end
    moved[name], is_taken[free] = free, true
  end
  map_names(graph, function(name) return moved[name] or name end)
end

---@param graph table A GraphProto, which is changed.
---@param inputs table[] Those of its inputs that are not initializers.
---@param names table<table, string> By port.
return function(graph, inputs, names)
  local is_wanted, former = {}, {}
  for _, port in ipairs(tables.join(inputs, graph.output)) do
    local name = names[port] or port.name
    if (former[name] or port.name) ~= port.name then
      errors.raise("export_model: '%s' and '%s' cannot both be called '%s'", former[name], port.name, name)
    end
    former[name] = port.name
    if name == port.name then names[port] = nil else is_wanted[name] = true end
  end
  if not next(is_wanted) then return end
  vacate(graph, is_wanted)
  local function rename(port, position, from, to)
    table.insert(graph.node, position, { op_type = "Identity", input = { from }, output = { to } })
    port.name = names[port]
  end
  for _, port in ipairs(inputs) do
    if names[port] then rename(port, 1, names[port], port.name) end
  end
  for _, port in ipairs(graph.output) do
    if names[port] then rename(port, #graph.node + 1, port.name, names[port]) end
  end
end
