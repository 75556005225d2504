-- The layers that families share, with PyTorch's names for their parameters.
local BatchNorm = require("mx.nn.normalization").BatchNorm
local Block = require "mx.nn.block"
local Dense = require("mx.nn.basic").Dense
local Parameter = require "mx.nn.parameter"
local arguments = require "mx.internal.arguments"
local autograd = require "mx.autograd"
local nd = require "mx.nd"
local tables = require "mx.internal.tables"

local layers = {}

---@param inputs integer
---@param outputs integer
---@param has_bias? boolean True by default.
---@return nn.Block dense
function layers.Linear(inputs, outputs, has_bias)
  return Dense(outputs, { in_units = inputs, flatten = false, use_bias = has_bias })
end

---GPT-2's dense layer, whose weight is (inputs, outputs) as it is published, and so can stay mapped.
---@class mx.models.Conv1D: nn.Dense
---@overload fun(inputs: integer, outputs: integer, initializer?: any): nn.Block
layers.Conv1D = Dense:extend "Conv1D"

function layers.Conv1D:init(inputs, outputs, initializer)
  Dense.init(self, outputs, { in_units = inputs, flatten = false, weight_initializer = initializer })
  self.transposed, self.weight.shape = true, { inputs, outputs }
end

---Makes it a plain dense layer that computes the same, as quantized weights and GGUF need.
function layers.Conv1D:_straighten()
  local _ <close> = autograd.pause()
  local weight = self.weight
  if weight._data then weight:_adopt_converted(weight._data.T) else weight.shape = { self.units, self.in_units } end
  self.transposed = false
end

function layers.Conv1D:forward(x)
  if not self.transposed then return Dense.forward(self, x) end
  return self:_adapt(x, nd.dot(x, self.weight:data()) + self.bias:data())
end

---@class mx.models.LayerNorm: nn.Block
---@overload fun(units: integer, epsilon: number): nn.Block
layers.LayerNorm = Block:extend "LayerNorm"

function layers.LayerNorm:init(units, epsilon)
  self.weight = Parameter { shape = units, init = "ones" }
  self.bias = Parameter { shape = units, init = "zeros" }
  self._attributes = { eps = epsilon }
end

function layers.LayerNorm:forward(x) return nd.LayerNorm(x, self.weight:data(), self.bias:data(), self._attributes) end

---@class mx.models.RMSNorm: nn.Block
---@overload fun(units: integer, epsilon: number): nn.Block
layers.RMSNorm = Block:extend "RMSNorm"

function layers.RMSNorm:init(units, epsilon)
  self.weight, self._attributes = Parameter { shape = units, init = "ones" }, { eps = epsilon }
end

function layers.RMSNorm:forward(x) return nd.contrib.rms_norm(x, self.weight:data(), self._attributes) end

---@class mx.models.BatchNorm: nn.BatchNorm
---@overload fun(channels: integer): nn.Block
layers.BatchNorm = BatchNorm:extend "BatchNorm"

function layers.BatchNorm:init(channels)
  BatchNorm.init(self, { in_channels = channels })
  self.weight, self.bias, self.gamma, self.beta = self.gamma, self.beta, nil, nil
end

function layers.BatchNorm:_weights() return self.weight:data(), self.bias:data() end

---Attention in which every token sees all but the padding, without the projection of its result.
---@class mx.models.SelfAttention: nn.Block
---@overload fun(units: integer, heads: integer, dropout: number, has_bias?: boolean, names?: string[]): nn.Block
layers.SelfAttention = Block:extend "SelfAttention"

function layers.SelfAttention:init(units, heads, dropout, has_bias, names)
  self._heads, self._dropout, self._names = heads, dropout, names or { "query", "key", "value" }
  for _, name in ipairs(self._names) do self[name] = layers.Linear(units, units, has_bias) end
end

---@param x mx.NDArray
---@param inputs? mx.models.EncoderInputs
function layers.SelfAttention:forward(x, inputs)
  local names, padding = self._names, inputs or {}
  return nd.contrib.attention(self[names[1]](x), self[names[2]](x), self[names[3]](x), {
    heads = self._heads, dropout = self._dropout, valid_length = padding.valid_length, key_mask = padding.key_mask,
  })
end

---@param x mx.NDArray Floats from outside a model.
---@param layer nn.Block Its first.
---@return mx.NDArray x In the dtype of that layer's weight.
function layers.as_input(x, layer) return x.dtype == layer.weight.dtype and x or x:astype(layer.weight.dtype) end

---A parameter that is loaded and saved, but never learns.
---@param shape integer[]
---@param initializer? any
---@return nn.Parameter
function layers.idle_parameter(shape, initializer)
  return Parameter { shape = shape, init = initializer, differentiable = false }
end

---A bare encoder does not use its pooler, but keeps the one in its files, for a classifier that is made of it later.
---@param task mx.models.Task
---@param base string
---@param inputs integer
---@param outputs integer
---@return table? pooler
function layers.idle_pooler(task, base, inputs, outputs)
  local names = task.names
  if names and not (names["pooler.dense.weight"] or names[base .. ".pooler.dense.weight"]) then return nil end
  local idle = layers.idle_parameter
  return { dense = { weight = idle { outputs, inputs }, bias = idle({ outputs }, "zeros") } }
end

local function gelu_tanh(x) return nd.LeakyReLU(x, { act_type = "gelu", approximate = true }) end

local function silu(x) return nd.contrib.silu(x) end

local ACTIVATIONS = {
  gelu = function(x) return nd.LeakyReLU(x, { act_type = "gelu" }) end,
  gelu_new = gelu_tanh,
  gelu_fast = gelu_tanh,
  gelu_pytorch_tanh = gelu_tanh,
  quick_gelu = function(x) return x * nd.sigmoid(1.702 * x) end,
  relu = function(x) return nd.Activation(x, "relu") end,
  silu = silu,
  swish = silu,
  tanh = function(x) return nd.tanh(x) end,
}

---The kind of a number of layers, which are built before the files can be compared with them.
layers.DEPTH = arguments.between(1, 1024)

---The kind of a setting that names an activation.
layers.ACTIVATION = arguments.one_of(table.unpack(tables.sorted_keys(ACTIVATIONS)))

---@param name string transformers' name.
---@return fun(x: mx.NDArray): mx.NDArray
function layers.activation(name) return ACTIVATIONS[name] end

return layers
