-- Dense layers, embeddings, dropout and flattening.
local Affine = require "mx.nn.affine"
local Block = require "mx.nn.block"
local Parameter = require "mx.nn.parameter"
local activations = require "mx.nn.activations"
local arguments = require "mx.internal.arguments"
local checked = require "mx.nn.checked"
local errors = require "mx.internal.errors"
local nd = require "mx.nd"

---activation(x * weight^T + bias), over all axes but the first, or with `flatten = false` over the last.
---@class nn.Dense: nn.Affine
---@overload fun(units: integer, options?: table): nn.Dense
local Dense = Affine:extend "Dense"

local DENSE = {
  { "units", arguments.count },
  activations.OPTION,
  { "use_bias", arguments.boolean, true },
  { "flatten", arguments.boolean, true },
  { "dtype", arguments.string, "float32" },
  { "weight_initializer", arguments.initializer, false },
  { "bias_initializer", arguments.initializer, "zeros" },
  { "in_units", arguments.size, 0 },
}

function Dense:init(...)
  self:_configure(DENSE, ...)
  self:_build(nd.FullyConnected, { num_hidden = self.units, flatten = self.flatten }, self.units)
end

function Dense:_weight_shape(input_shape)
  if not input_shape then return { self.units, self.in_units > 0 and self.in_units or -1 } end
  if #input_shape == 0 then errors.raise("expected an input with at least 1 axis, got a scalar") end
  local in_units = 1
  for axis = self.flatten and 2 or #input_shape, #input_shape do in_units = in_units * input_shape[axis] end
  return { self.units, in_units }
end

---Turns indices, which count from 0, into rows of a table. One out of range is an error.
---@class nn.Embedding: nn.Block
---@overload fun(input_dim: integer, output_dim: integer, options?: table): nn.Embedding
local Embedding = Block:extend "Embedding"

local EMBEDDING = {
  { "input_dim", arguments.count },
  { "output_dim", arguments.count },
  { "dtype", arguments.string, "float32" },
  { "weight_initializer", arguments.initializer, false },
  { "sparse_grad", arguments.boolean, false },
}

function Embedding:init(...)
  self:_configure(EMBEDDING, ...)
  local shape = { self.input_dim, self.output_dim }
  local grad_stype = self.sparse_grad and "row_sparse" or "default"
  self.weight = Parameter { shape = shape, dtype = self.dtype, init = self.weight_initializer, grad_stype = grad_stype }
end

function Embedding:forward(x)
  local indices, weight = checked(x, "indices"), self.weight
  if weight.format then
    return nd.contrib.quantized_lookup(indices, weight:data(), weight.format, weight.value_dtype)
  end
  return nd.Embedding(indices, weight:data(), {
    input_dim = self.input_dim,
    output_dim = self.output_dim,
    dtype = weight.dtype,
    sparse_grad = self.sparse_grad,
    strict = true,
  })
end

---In training, zeroes each element with probability `rate` and scales up the rest. The mask is shared along `axes`.
---@class nn.Dropout: nn.Block
---@overload fun(rate: number, options?: table): nn.Dropout
local Dropout = Block:extend "Dropout"

function Dropout:init(...)
  self:_configure({ { "rate", arguments.fraction }, { "axes", arguments.list_of(arguments.integer), false } }, ...)
end

function Dropout:forward(x) return self.rate > 0 and nd.Dropout(x, { p = self.rate, axes = self.axes or nil }) or x end

---Joins all axes but the first.
---@class nn.Flatten: nn.Block
---@overload fun(): nn.Flatten
local Flatten = Block:extend "Flatten"

function Flatten:init(...) self:_configure({}, ...) end

function Flatten:forward(x) return nd.Flatten(x) end

return { Dense = Dense, Dropout = Dropout, Embedding = Embedding, Flatten = Flatten }
