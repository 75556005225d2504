-- A MatMul or Gemm by an initializer, with its bias, becomes a dense layer. It then takes LoRA and block formats, and
-- a plan packs its weight and fuses what follows it.
local Dense = require("mx.nn.basic").Dense
local autograd = require "mx.autograd"
local core = require "mx.core"
local errors = require "mx.internal.errors"
local match = require "mx.onnx.load.patterns.match"
local nd = require "mx.nd"
local parameters = require "mx.onnx.load.parameters"
local quantized = require "mx.nn.quantized"

---@class mx.onnx.Dense: nn.Dense
---@field transposed boolean? Whether the weight is (inputs, outputs).
---@field _is_turned boolean Whether the file has it so, and the layer does not.
---@field _name string
---@field _dtype mx.Dtype The file's, in which the product is taken however the weight is stored.
---@overload fun(name: string, stored: mx.onnx.Stored, is_by_column: boolean): mx.onnx.Dense
local Layer = Dense:extend "Dense"

Layer._is_only_reader = true -- Of its weight, although the model may hold that under the file's name.

---A weight that PyTorch has transposed and renamed gets back its shape with its name. Any other keeps both.
function Layer:init(name, stored, is_by_column)
  self._name, self._dtype, self.flatten = name, stored.array.dtype, false
  self._is_turned = is_by_column and parameters.is_generated(stored.name)
  self.transposed = is_by_column and not self._is_turned or nil
  self.units = stored.array.shape[is_by_column and 2 or 1]
  self._settings = tostring(self.units)
end

function Layer:forward(x, bias)
  local weight = self.weight:data()
  if self.weight.format then return self:_adapt(x, quantized.dense(x, weight, bias, self.weight.format, false)) end
  if weight.dtype ~= self._dtype then weight = weight:astype(self._dtype) end
  if self.transposed and (autograd.is_recording() or not core.is_intercepted()) then
    local product = nd.dot(x:expand_dims(0), weight):squeeze { axis = 0 }
    return self:_adapt(x, bias and product + bias or product)
  end
  if self.transposed then weight = weight:transpose() end -- A plan does this once.
  local attributes = { num_hidden = self.units, flatten = false, no_bias = not bias }
  if bias then return self:_adapt(x, nd.FullyConnected(x, weight, bias, attributes)) end
  return self:_adapt(x, nd.FullyConnected(x, weight, attributes))
end

local GEMM_DEFAULTS = { alpha = 1, beta = 1, transA = 0 }

---@return boolean? is_by_column Nil unless the node only multiplies its first input by the weight.
local function orientation(node, weight)
  local data, second, third = table.unpack(node.inputs, 1, 3)
  if node.importer or second ~= weight or data == weight or third == weight then return nil end
  if node.op == "MatMul" and #node.inputs == 2 and not next(node.attributes) then return true end
  if node.op ~= "Gemm" then return nil end
  for name in pairs(node.attributes) do
    if name ~= "transB" and (not GEMM_DEFAULTS[name] or node:peek(name) ~= GEMM_DEFAULTS[name]) then return nil end
  end
  return (node:peek "transB" or 0) == 0
end

local function is_bias(graph, name, stored, is_by_column)
  local bias, weight = graph:tensor(name), stored.array
  return bias and bias.ndim == 1 and bias.dtype == weight.dtype and #bias == weight.shape[is_by_column and 2 or 1]
end

---@return mx.onnx.Node last, string? bias
local function find_bias(node, stored, is_by_column)
  local graph, product = node.owner, node.outputs[1]
  if node:has(3) then return node, node.inputs[3] end
  local add = graph:sole_consumer(product, "Add")
  local other = add and not next(add.attributes) and match.other(add, product)
  if add and other and is_bias(graph, other, stored, is_by_column) then return add, other end
  return node, nil
end

local function name_layer(node, stored, bias)
  local of_bias = bias and (node.owner.model.stored[bias] or {}).name or ""
  return stored.name:match "^(.+)%.weight$" or not parameters.is_generated(stored.name) and stored.name .. ".dense"
      or of_bias:match "^(.+)%.bias$" or parameters.module_of(node.name) or node.name
end

local function rewrite(node, stored, is_by_column)
  local last, bias = find_bias(node, stored, is_by_column)
  stored.layer = stored.layer or Layer(name_layer(node, stored, bias), stored, is_by_column)
  local needs_matrix = node.op == "Gemm"
  local has_vector = bias and is_bias(node.owner, bias, stored, is_by_column)
  local function run(x, weight, addend)
    local layer = parameters.layer_of[weight]
    if needs_matrix and x.ndim ~= 2 then errors.raise("expected a matrix, got shape %s", x.shape) end
    if has_vector or not addend then return layer(x, addend) end
    return layer(x) + addend
  end
  local inputs = { node.inputs[1], node.inputs[2], bias }
  last.owner:replace(last, { op = "Dense", name = node.name, inputs = inputs, importer = function() return run end })
end

---A head that is tied to an embedding is no layer, but its product need not transpose the table.
local function read_in_place(product)
  local graph, x = product.owner, product.inputs[1]
  local transpose = #product.inputs == 2 and graph:producer(product.inputs[2], "Transpose")
  local weight, order = transpose and graph:tensor(transpose.inputs[1]), transpose and transpose:peek "perm" or { 1 }
  if not (transpose and weight and weight.ndim == 2 and weight.size > 0 and weight.dtype:find "float") then return end
  if type(order) ~= "table" or order[1] ~= 1 then return end
  local attributes = { num_hidden = #weight, flatten = false, no_bias = true }
  match.fuse(product, "TiedDense", { x, transpose.inputs[1] }, function(data, rows)
    return data.ndim > 1 and data.size > 0 and nd.FullyConnected(data, rows, attributes) or nil
  end)
end

---@param graph mx.onnx.ImportedGraph
return function(graph)
  local model = graph.model
  for _, name in ipairs(graph == model.graphs[1] and model.stored_names or {}) do
    local stored, readers = model.stored[name], table.move(graph:consumers(name), 1, #graph:consumers(name), 1, {})
    local array = stored.is_initializer and readers[1] and stored.array
    local is_weight = array and array.ndim == 2 and array.size > 0 and array.dtype:find "float"
    local is_by_column = is_weight and orientation(readers[1], name)
    for _, node in ipairs(is_weight and readers or {}) do
      is_weight = is_weight and is_by_column ~= nil and orientation(node, name) == is_by_column and #node.outputs == 1
    end
    for _, node in ipairs(is_weight and readers or {}) do rewrite(node, stored, is_by_column) end
  end
  for _, node in ipairs(graph.nodes) do
    if node.op == "MatMul" and not node.importer then read_in_place(node) end
  end
end
