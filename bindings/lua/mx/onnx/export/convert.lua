-- Turns a symbol into ONNX's nodes. What depends only on parameters is computed now, and the rest goes to converters.
local Builder = require "mx.onnx.export.builder"
local Problems = require "mx.onnx.problems"
local converters = require "mx.onnx.export.converters"
local core = require "mx.core"
local errors = require "mx.internal.errors"
local ops = require "mx.ops"
local spelling = require "mx.internal.spelling"
local tables = require "mx.internal.tables"

-- These attributes may follow a free length, as their converters then go by the result's shape instead.
local MAY_BE_FREE = tables.set [[
  Reshape.shape _arange.start _arange.stop _full.shape _np_reshape.newshape _npi_ones.shape _npi_zeros.shape
  _npx_reshape.newshape _ones.shape _random_normal.shape _random_uniform.shape _scatter_set_nd.shape _zeros.shape
  broadcast_axis.size broadcast_to.shape scatter_nd.shape slice.end slice_axis.end
]]

local SMALL = 4096 -- A constant of this many elements is saved even if it is made from fewer.

local function parse_number(text) return spelling.read_number(text) or false end

local function parse_list(text)
  local list = {}
  for item in text:gmatch "[^(), ]+" do list[#list + 1] = parse_number(item) end
  return list
end

local PARSERS = {
  boolean = function(text) return text == "True" end,
  integer = parse_number,
  number = parse_number,
  integers = parse_list,
  numbers = parse_list,
}

---With the defaults filled in. None is nil, or an empty list, or false as an item.
local function attributes_of(node, info)
  local attrs = { free = node.free }
  for _, attribute in ipairs(info.attributes) do
    local text, parse = node.attrs[attribute.name] or attribute.default, PARSERS[attribute.type] or tostring
    if text and text ~= "None" then
      attrs[attribute.name] = parse(text)
    elseif parse == parse_list then
      attrs[attribute.name] = {}
    end
  end
  return attrs
end

---@return number size Infinite if a length is free.
local function size_of(shape)
  local size = 1
  for _, length in ipairs(shape) do
    if type(length) == "string" then return math.huge end
    size = size * length
  end
  return size
end

local function is_worth_computing(node, info, inputs)
  local size, saved = size_of(node.outputs[1].shape), 0
  for _, input in ipairs(inputs) do
    if not input.array then return false end
    saved = saved + (input.readers == 1 and input.array.size or 0)
  end
  if info.random or info.mutates[1] or node.free or size == math.huge then return false end
  if node.op == "_contrib_dequantize_linear" then return false end -- A weight stays in 8 bits.
  return size <= math.max(saved, SMALL) or not converters[node.op] or node.op == "_rnn_param_concat"
end

local function compute(g, flat, number, inputs)
  local arrays = {}
  for i, input in ipairs(inputs) do arrays[i] = input.array end
  local made, results = flat:call(number, nil, arrays), {}
  for i, array in ipairs(core.is_array(made) and { made } or made) do results[i] = g:constant(array) end
  return table.unpack(results)
end

---Most of ONNX's operators have no bfloat16, so it is computed in float32, and each result is rounded as ours is.
local function widen(g, x)
  if x.dtype ~= "bfloat16" then return x end
  x.wide = x.wide or x.array and g:constant(x.array:astype "float32", x.name) or g:cast(x, "float32")
  x.wide.readers = x.readers
  return x.wide
end

local function convert_node(g, flat, number, node, inputs)
  local info, is_typed = ops.info(node.op), node.outputs[1].shape
  for _, input in ipairs(inputs) do is_typed = is_typed and input.shape end
  g.name, g.outputs, g.shape, g.dtype = node.name, node.outputs, node.outputs[1].shape, node.outputs[1].dtype
  for _, name in ipairs(tables.sorted_keys(node.free or {})) do
    if not MAY_BE_FREE[node.op .. "." .. name] then g:refuse("`forward` puts a free length into its '%s'", name) end
  end
  if is_typed and is_worth_computing(node, info, inputs) then return compute(g, flat, number, inputs) end
  if not converters[node.op] then g:refuse "it has no converter" end
  if not is_typed then return end
  for i, input in ipairs(inputs) do inputs[i] = widen(g, input) end
  if g.dtype == "bfloat16" then g.dtype = "float32" end
  return converters[node.op](g, attributes_of(node, info), table.unpack(inputs))
end

local function count_readers(nodes, heads)
  local readers = {}
  for _, node in ipairs(nodes) do
    for _, input in ipairs(node.inputs) do readers[input] = (readers[input] or 0) + 1 end
  end
  for _, head in ipairs(heads) do readers[head] = (readers[head] or 0) + 1 end
  return readers
end

---@class mx.onnx.Graph
---@field nodes mx.onnx.ExportedNode[]
---@field inputs mx.onnx.Value[]
---@field outputs mx.onnx.Value[] Each is the result of a node, and is there once.

---@param typed mx.onnx.Sample
---@param inputs mx.onnx.Inputs
---@return mx.onnx.Graph
return function(typed, inputs)
  local nodes, flat, arrays = typed.nodes, typed.flat, typed.arrays
  local g, problems, values, by_name, heads = Builder.new(), Problems.new(), {}, {}, {}
  local graph = { nodes = g.nodes, inputs = {}, outputs = {} }
  for i, head in ipairs(flat:heads()) do heads[i] = nodes[head.node].outputs[head.output] end
  local readers = count_readers(nodes, heads)

  for _, node in ipairs(nodes) do
    local name, output = node.name, node.outputs[1]
    if node.op == "null" and not by_name[name] then
      by_name[name] = g:value { name = name, dtype = output.dtype, shape = output.shape, readers = readers[output] }
      if inputs.shapes[name] then
        g:set_shape(by_name[name], output.shape)
        table.insert(graph.inputs, by_name[name])
      elseif node.free then
        problems:add("`forward` makes an array from a free length; cut parameters with slice_axis, not brackets", name)
      elseif arrays[name] then
        local array = arrays[name].stype == "default" and arrays[name] or arrays[name]:tostype "default"
        by_name[name].array = array:as_in_context(core.cpu())
      else
        problems:add("a variable is neither among the parameters nor given a shape as an input", name)
      end
    end
    values[output] = node.op == "null" and by_name[name] or nil
  end

  local explained = problems[1] ~= nil -- Whether an unknown shape has a cause that is listed already.
  for number, node in ipairs(nodes) do
    if node.op ~= "null" then
      local operands = {}
      for i, input in ipairs(node.inputs) do operands[i] = values[input] end
      local results = { pcall(convert_node, g, flat, number, node, operands) } ---@type any[]
      local failure = not table.remove(results, 1) and table.remove(results)
      if failure and not failure.reason then error(failure, 0) end
      if failure then problems:add(("%s: %s"):format(node.op, failure.reason), node.name) end
      for i, output in ipairs(node.outputs) do
        local value = results[i] and g:cast(results[i], output.dtype) or g:value { dtype = output.dtype }
        if readers[output] and not results[i] and not failure and not explained then
          local reason = output.shape and "its output %d has no converter" or "the shape of its output %d is unknown"
          problems:add(("%s: %s"):format(node.op, reason:format(i - 1)), node.name)
          explained = not output.shape
        end
        if not value.readers then value.name = output.name end
        if output.shape and (results[i] or readers[output]) then g:set_shape(value, output.shape) end
        values[output], value.readers = value, (value.readers or 1) + (readers[output] or 1) - 1
      end
    end
  end
  if problems[1] then errors.raise("export_model: the graph cannot be exported:%s", problems:list()) end

  local is_taken = {}
  for _, value in ipairs(graph.inputs) do is_taken[value] = true end
  for i, head in ipairs(heads) do
    local value = values[head]
    if is_taken[value] or value.array then
      g.name = head.name
      value = g:Identity(value)
    end
    graph.outputs[i], is_taken[value], value.name, value.shape = value, true, head.name, head.shape
  end
  return graph
end
