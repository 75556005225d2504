-- Finds the layers of a graph that can be quantized, and gives each a weight and a bias of its own.
local core = require "mx.core"
local facts = require "mx.symbol.facts"
local graphs = require "mx.graph"
local nd = require "mx.nd"
local spelling = require "mx.internal.spelling"
local tables = require "mx.internal.tables"

local IS_LAYER = tables.set "Convolution Convolution_v1 FullyConnected"
local IS_ROUNDED = tables.set "_contrib_dequantize _contrib_dequantize_linear _contrib_rounded_parameters"
local SMALLEST_TABLE = 1 << 16 -- Elements.

---@class mx.int8.Layer
---@field name string
---@field node mx.Node
---@field last integer The node that gives its result: a BatchNorm that is folded in, or else its own.
---@field weight mx.NDArray
---@field bias mx.NDArray?
---@field position integer Of the weight among the node's inputs.
---@field is_table boolean? Its rows are looked up, so it has no data to quantize.

---@class mx.int8.Survey
---@field graph mx.Graph
---@field nodes mx.Node[]
---@field symbols mx.Symbol[] For each node.
---@field readers table<mx.Value, integer[]> The nodes that read each value, and 0 if it is an output.
---@field arrays table<string, mx.NDArray>
---@field layers mx.int8.Layer[]

---@return fun(value: mx.Value): mx.NDArray? evaluate Gives a value that follows from the arrays alone, in float32.
local function evaluator(survey)
  local is_constant = {}
  for number, node in ipairs(survey.nodes) do
    local is_fixed = node.op == "null" and survey.arrays[node.name] ~= nil
        or node.op ~= "null" and not IS_ROUNDED[node.op] and not facts.of(node).random
    for _, input in ipairs(node.inputs) do is_fixed = is_fixed and is_constant[input.node] end
    is_constant[number] = is_fixed
  end
  return function(value)
    if not is_constant[value.node] then return nil end
    local array = survey.nodes[value.node].op == "null" and survey.arrays[value.name]
    if not array then
      local symbol, given = survey.symbols[value.node]:get(value.output), {}
      for _, name in ipairs(symbol:list_inputs()) do given[name] = survey.arrays[name] end
      array = symbol:eval(given)[1]
    end
    return array.dtype == "float32" and array.stype == "default" and array.size > 0 and array or nil
  end
end

local function is_channels_last(node) return (node.attrs.layout or ""):find "C$" ~= nil end

---Only where the channels are on the axis that it normalises.
local function fold_batch_norm(survey, layer, evaluate)
  local readers, node = survey.readers[layer.node.outputs[1]] or {}, layer.node
  local norm = #readers == 1 and survey.nodes[readers[1]]
  if not (norm and norm.op:find "BatchNorm" and not norm.op:find "ReLU" and facts.of(norm).batch_norm) then return end
  if (norm.attrs.axis or "1") ~= "1" or is_channels_last(node) or node.attrs.flatten == "False" then return end
  local arrays = {}
  for i = 2, 5 do
    arrays[i] = evaluate(norm.inputs[i])
    if not arrays[i] or survey.readers[norm.outputs[i] or false] then return end
  end
  local gain = nd.rsqrt(arrays[5] + spelling.read_number(norm.attrs.eps or "0.001"))
  if norm.attrs.fix_gamma == "False" then gain = gain * arrays[2] end
  layer.weight = (layer.weight:flatten() * gain:expand_dims(1)):reshape(layer.weight.shape)
  layer.bias, layer.last = ((layer.bias or 0) - arrays[4]) * gain + arrays[3], readers[1]
end

local function picks_rows(survey, node)
  local index = node.op == "gather_nd" and survey.nodes[node.inputs[2].node]
  if index then return index.op == "expand_dims" and index.attrs.axis == "0" end
  return node.op == "Embedding" or node.op == "take" and (node.attrs.axis or "0") == "0"
end

---@return mx.int8.Layer?
local function layer_at(survey, number, evaluate)
  local node = survey.nodes[number]
  local is_table = picks_rows(survey, node)
  if not (is_table or IS_LAYER[node.op]) then return nil end
  local layer = { name = node.name, node = node, last = number }
  layer.position = is_table and node.op ~= "Embedding" and 1 or 2
  layer.weight, layer.is_table = evaluate(node.inputs[layer.position]), is_table or nil
  layer.bias = node.inputs[3] and evaluate(node.inputs[3])
  if not layer.weight or node.inputs[3] and not layer.bias then return nil end
  if is_table then
    local is_alone = #survey.readers[node.inputs[layer.position]] == 1
    if not (is_alone and layer.weight.ndim == 2 and layer.weight.size >= SMALLEST_TABLE) then return nil end
  else
    fold_batch_norm(survey, layer, evaluate)
  end
  return nd.all_finite(layer.weight):item() == 1 and layer or nil
end

local layers = { is_channels_last = is_channels_last }

---@param symbol mx.Symbol
---@param arrays table<string, mx.NDArray>
---@return mx.int8.Survey
function layers.survey(symbol, arrays)
  local graph = graphs.new(symbol):apply "OrderMutation"
  local survey = { graph = graph, nodes = graph:nodes(), symbols = {}, readers = {}, arrays = arrays, layers = {} }
  local function note(value, reader)
    survey.readers[value] = survey.readers[value] or {}
    table.insert(survey.readers[value], reader)
  end
  for number, node in ipairs(survey.nodes) do
    local inputs = {}
    for i, input in ipairs(node.inputs) do
      inputs[i] = survey.symbols[input.node]:get(input.output)
      note(input, number)
    end
    survey.symbols[number] = core.symbols.compose(graph.flat, number, inputs, survey.symbols)
  end
  for _, head in ipairs(graph:heads()) do note(survey.nodes[head.node].outputs[head.output], 0) end
  local evaluate = evaluator(survey)
  for number in ipairs(survey.nodes) do survey.layers[#survey.layers + 1] = layer_at(survey, number, evaluate) end
  return survey
end

return layers
