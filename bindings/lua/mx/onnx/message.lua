-- A converted graph as a table with the fields of ONNX's ModelProto.
local Builder = require "mx.onnx.export.builder"
local core = require "mx.core"
local tables = require "mx.internal.tables"

local IR_VERSION, OPSET = 8, 17

-- The numbers of AttributeProto.AttributeType.
local FLOAT, INT, STRING, INTS, STRINGS = 1, 2, 3, 7, 8

-- These are floats even when they are whole.
local IS_REAL = { alpha = true, beta = true, bias = true, epsilon = true, spatial_scale = true }

local function attribute(name, value)
  if type(value) == "string" then return { name = name, type = STRING, s = value } end
  if type(value) == "boolean" then return { name = name, type = INT, i = value and 1 or 0 } end
  if IS_REAL[name] then return { name = name, type = FLOAT, f = value } end
  if type(value) == "number" then return { name = name, type = INT, i = value } end
  if type(value[1]) == "string" then return { name = name, type = STRINGS, strings = value } end
  return { name = name, type = INTS, ints = value }
end

---@return fun(value: mx.onnx.Value): string name_of Whoever asks first for a name gets it without a suffix.
local function new_namer()
  local names, repeats = {}, {}
  return function(value)
    local name = names[value] or value.name ~= "" and value.name or "value"
    if names[value] then return name end
    local wanted = name
    while repeats[name] do
      repeats[wanted] = repeats[wanted] + 1
      name = ("%s_%d"):format(wanted, repeats[wanted])
    end
    names[value], repeats[name] = name, 0
    return name
  end
end

---@param graph mx.onnx.Graph
---@return table<mx.onnx.Value|mx.onnx.ExportedNode, true> needed The nodes and values that the outputs depend on.
local function find_needed(graph)
  local needed = {}
  for _, value in ipairs(graph.outputs) do needed[value] = true end
  for i = #graph.nodes, 1, -1 do
    local node = graph.nodes[i]
    for _, output in ipairs(node.outputs) do needed[node] = needed[node] or needed[output] end
    for _, input in ipairs(needed[node] and node.inputs or {}) do
      if input then needed[input] = true end
    end
  end
  return needed
end

local function describe(values, name_of)
  local described = {}
  for i, value in ipairs(values) do
    local dims = {}
    for axis, length in ipairs(value.shape) do
      dims[axis] = { [type(length) == "string" and "dim_param" or "dim_value"] = length }
    end
    local tensor_type = { elem_type = Builder.TYPES[value.dtype], shape = { dim = dims } }
    described[i] = { name = name_of(value), type = { tensor_type = tensor_type } }
  end
  return described
end

---@param graph mx.onnx.Graph
---@return table model
return function(graph)
  local name_of, needed, nodes, constants = new_namer(), find_needed(graph), {}, {}
  local inputs, outputs = describe(graph.inputs, name_of), describe(graph.outputs, name_of)
  for _, node in ipairs(graph.nodes) do
    if needed[node] then
      local written = { op_type = node.kind, name = name_of(node.outputs[1]), input = {}, output = {}, attribute = {} }
      for i, input in ipairs(node.inputs) do
        written.input[i] = input and name_of(input) or ""
        if input and input.array and needed[input] then
          local tensor = { name = name_of(input), data_type = Builder.TYPES[input.dtype], dims = input.shape }
          constants[#constants + 1], tensor.raw_data = tensor, input.array
          needed[input] = nil
        end
      end
      for i, output in ipairs(node.outputs) do written.output[i] = name_of(output) end
      for _, name in ipairs(tables.sorted_keys(node.attrs)) do
        if name ~= "outputs" then table.insert(written.attribute, attribute(name, node.attrs[name])) end
      end
      nodes[#nodes + 1] = written
    end
  end
  return {
    ir_version = IR_VERSION,
    opset_import = { { domain = "", version = OPSET } },
    producer_name = "mxlua",
    producer_version = core.version,
    graph = { name = "main", node = nodes, initializer = constants, input = inputs, output = outputs },
  }
end
