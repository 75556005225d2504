-- Rewrites a graph in QDQ form: the data and the weight of each chosen layer are dequantized integers.
local core = require "mx.core"
local facts = require "mx.symbol.facts"
local nd = require "mx.nd"
local sym = require "mx.sym"
local tables = require "mx.internal.tables"

local IS_SUM = tables.set "elemwise_add broadcast_add _npi_add"
local IS_ACTIVATION = tables.set "Activation LeakyReLU clip relu"

local function attributes_of(node, name)
  local attrs = { name = name }
  for _, attribute in ipairs(facts.of(node).attributes) do
    attrs[attribute.name] = node.attrs[attribute.name] or node.attrs[("__%s__"):format(attribute.name)]
  end
  return attrs
end

---@class mx.int8.Writer
---@field survey mx.int8.Survey
---@field qparams table<mx.Value, mx.int8.QParams>
---@field starts table<integer, mx.int8.Layer> The chosen layers, by their own node.
---@field ends table<integer, mx.int8.Layer> The same, by their last node.
---@field made mx.Symbol[] For each node.
---@field rounded table<mx.Value, mx.Symbol>
---@field is_exact table<mx.Value, true> Rounding does not change it, as it is pooled from rounded data.
---@field is_taken table<string, true> The names of the old nodes.
---@field zero mx.Symbol The zero point of all weights.
---@field variables table<mx.NDArray, mx.Symbol>
---@field arrays table<string, mx.NDArray>
local Writer = {}
Writer.__index = Writer

function Writer:constant(array, name)
  if not self.variables[array] then
    while self.arrays[name] or self.is_taken[name] do name = name .. "_" end
    self.arrays[name] = array
    self.variables[array] = sym.var(name, { shape = array.shape, dtype = array.dtype, __constant__ = "True" })
  end
  return self.variables[array]
end

function Writer:symbol(value) return self.made[value.node]:get(value.output) end

function Writer:round(x, q, name)
  local scale, zero_point = self:constant(q.scale, name .. "_scale"),
      self:constant(q.zero_point, name .. "_zero_point")
  local integers = sym.contrib.quantize_linear(x, scale, zero_point, { name = name .. "_quantize" })
  return sym.contrib.dequantize_linear(integers, scale, zero_point, { name = name .. "_dequantize" })
end

---Whether a chosen layer's epilogue can make a value, so that no float32 copy of it need exist.
function Writer:is_from_layer(value)
  local node = self.survey.nodes[value.node]
  if IS_ACTIVATION[node.op] then value, node = node.inputs[1], self.survey.nodes[node.inputs[1].node] end
  if IS_SUM[node.op] then return self.ends[node.inputs[1].node] or self.ends[node.inputs[2].node] end
  return self.ends[value.node]
end

---The data of a max pooling is rounded as its result will be, which changes nothing, and lets it pool bytes.
function Writer:round_before_pooling(node, inputs)
  local q = node.op == "Pooling" and (node.attrs.pool_type or "max") == "max" and self.qparams[node.outputs[1]]
  for _, reader in ipairs(q and self.survey.readers[node.outputs[1]] or {}) do
    if not (self.starts[reader] or IS_SUM[(self.survey.nodes[reader] or {}).op or ""]) then return end
  end
  if not q or self.qparams[node.inputs[1]] then return end
  inputs[1], self.is_exact[node.outputs[1]] = self:round(inputs[1], q, node.inputs[1].name), true
end

---@param layer mx.int8.Layer
---@param weight mx.int8.Weight
function Writer:add_table(layer, weight, number, inputs)
  local node, parts = layer.node, {}
  for _, part in ipairs { "integers", "scales" } do
    local attrs, array = attributes_of(node, ("%s_%s"):format(node.name, part)), weight[part]
    if node.op == "Embedding" then attrs.output_dim, attrs.dtype = array.shape[2], array.dtype end
    inputs[layer.position] = self:constant(array, attrs.name .. "_weight")
    parts[part] = sym[node.op](inputs[1], inputs[2], attrs)
  end
  self.made[number] = sym.contrib.dequantize_linear(parts.integers, parts.scales, self.zero, { name = node.name })
end

---@param layer mx.int8.Layer
---@param weight mx.int8.Weight
function Writer:add_layer(layer, weight)
  local name, attrs = layer.name, attributes_of(layer.node, self.survey.nodes[layer.last].name)
  local integers, scales = self:constant(weight.integers, name .. "_int8_weight"),
      self:constant(weight.scales, name .. "_weight_scale")
  attrs.no_bias = false
  local reals = sym.contrib.dequantize_linear(integers, scales, self.zero, { name = name .. "_weight_dequantize" })
  local bias = self:constant(weight.bias, name .. "_int8_bias")
  self.made[layer.last] = sym[layer.node.op](self.rounded[layer.node.inputs[1]], reals, bias, attrs)
end

function Writer:add_node(number, node, weights)
  local inputs, layer = {}, self.ends[number]
  for i, input in ipairs(node.inputs) do
    local reads_bytes = IS_SUM[node.op] and (self.is_exact[input] or self:is_from_layer(input)) and self.rounded[input]
    inputs[i] = reads_bytes or self.made[input.node] and self:symbol(input)
  end
  if layer and layer.is_table then
    self:add_table(layer, weights[layer], number, inputs)
  elseif layer then
    self:add_layer(layer, weights[layer])
  elseif not self.starts[number] then
    self:round_before_pooling(node, inputs)
    self.made[number] = core.symbols.compose(self.survey.graph.flat, number, inputs, self.made)
  end
  for _, value in ipairs(node.outputs) do
    local q = self.qparams[value]
    if q then self.rounded[value] = self:round(self:symbol(value), q, value.name) end
  end
end

---@param survey mx.int8.Survey
---@param chosen mx.int8.Layer[]
---@param qparams table<mx.Value, mx.int8.QParams>
---@param weights table<mx.int8.Layer, mx.int8.Weight>
---@return mx.Symbol symbol
---@return table<string, mx.NDArray> arrays Those that it uses.
return function(survey, chosen, qparams, weights)
  local self = setmetatable({ survey = survey, qparams = {}, starts = {}, ends = {}, made = {}, rounded = {} }, Writer)
  self.variables, self.arrays, self.is_taken, self.is_exact = {}, {}, {}, {}
  for _, node in ipairs(survey.nodes) do self.is_taken[node.name] = true end
  self.zero = self:constant(nd.array(0, { dtype = "int8" }), "weight_zero_point")
  for _, layer in ipairs(chosen) do
    local data = layer.node.inputs[1]
    self.starts[layer.node.outputs[1].node], self.ends[layer.last] = layer, layer
    if not layer.is_table then self.qparams[data] = qparams[data] end
  end
  for number, node in ipairs(survey.nodes) do self:add_node(number, node, weights) end
  local heads, arrays = {}, {}
  for i, head in ipairs(survey.graph:heads()) do heads[i] = self:symbol(head) end
  local symbol = sym.Group(heads)
  for _, name in ipairs(symbol:list_inputs()) do arrays[name] = self.arrays[name] or survey.arrays[name] end
  return symbol, arrays
end
