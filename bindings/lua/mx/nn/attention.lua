local Block = require "mx.nn.block"
local Dense = require("mx.nn.basic").Dense
local arguments = require "mx.internal.arguments"
local core = require "mx.core"
local errors = require "mx.internal.errors"
local nd = require "mx.nd"
local quantized = require "mx.nn.quantized"
local options = require "mx.internal.options"

---Scaled dot-product attention with several heads, between two dense layers, on (batch, time, units) arrays.
---The rows of its child `qkv` make the queries, the keys and then the values, each head by head; `out` comes last.
---@class nn.MultiHeadAttention: nn.Block
---@overload fun(units: integer, heads: integer, options?: table): nn.MultiHeadAttention
local MultiHeadAttention = Block:extend "MultiHeadAttention"

local SIGNATURE = {
  { "units", arguments.count },
  { "heads", arguments.count },
  { "causal", arguments.boolean, false },
  { "use_bias", arguments.boolean, true },
  { "dtype", arguments.string, "float32" },
  { "weight_initializer", arguments.initializer, false },
  { "bias_initializer", arguments.initializer, "zeros" },
  { "in_units", arguments.size, 0 },
}

function MultiHeadAttention:init(...)
  self:_configure(SIGNATURE, ...)
  if self.units % self.heads ~= 0 then
    errors.raise("MultiHeadAttention: %d heads cannot share %d units evenly", self.heads, self.units)
  end
  local function dense(units, in_units)
    return Dense(units, {
      flatten = false,
      in_units = in_units,
      use_bias = self.use_bias,
      dtype = self.dtype,
      weight_initializer = self.weight_initializer,
      bias_initializer = self.bias_initializer,
    })
  end
  self.qkv = dense(3 * self.units, self.in_units)
  self.out = dense(self.units, self.units)
end

---Applies a third of `qkv`.
---@param part 0|1|2
function MultiHeadAttention:_project(x, part)
  local weight, bias, units = self.qkv.weight, self.qkv.bias, self.units
  local function third(parameter) return nd.slice_axis(parameter:data(), 0, part * units, (part + 1) * units) end
  weight:set_shape { 3 * units, x.shape[3] }
  if weight.format then return quantized.dense(x, third(weight), bias and third(bias), weight.format, false) end
  local attributes = { num_hidden = units, flatten = false, no_bias = not bias }
  if bias then return nd.FullyConnected(x, third(weight), third(bias), attributes) end
  return nd.FullyConnected(x, third(weight), attributes)
end

function MultiHeadAttention:_check_input(x)
  local shape = self:_shape_of(x)
  if #shape ~= 3 then errors.raise("expected an input of shape (batch, time, units), got %s", errors.shape(shape)) end
end

---A `mask` is (queries, keys) or (batch, queries, keys), where batch and queries may be 1, of 1 to see a key and 0 to
---hide it. `valid_length` gives each sample's number of keys instead. A query that sees no key attends to zeros.
---@param x mx.NDArray The queries come from here, and without a memory so do the keys and values.
---@param memory? mx.NDArray As wide as `x`.
---@param masks? {mask?: mx.NDArray, valid_length?: mx.NDArray}
---@return mx.NDArray
---@overload fun(self: nn.MultiHeadAttention, x: mx.NDArray, masks: table): mx.NDArray
function MultiHeadAttention:forward(x, memory, masks)
  if masks == nil and not core.is_array(memory) then memory, masks = nil, memory end
  masks = options.check("MultiHeadAttention", masks, { "mask", "valid_length" })
  if masks.mask and masks.valid_length then errors.raise("expected 'mask' or 'valid_length', got both") end
  self:_check_input(x)
  if memory then self:_check_input(memory) end

  local mask = masks.mask or masks.valid_length
  if mask and not core.is_array(mask) then
    errors.raise("expected an array as 'mask' or 'valid_length', got %s", errors.show(mask))
  end
  local masking = masks.mask and "mask" or masks.valid_length and "length" or "none"
  local attributes = { heads = self.heads, causal = self.causal, masking = masking }
  local inputs = { memory and self:_project(x, 0) or self.qkv(x) }
  if memory then inputs[2], inputs[3] = self:_project(memory, 1), self:_project(memory, 2) end
  inputs[#inputs + 1] = mask
  inputs[#inputs + 1] = attributes
  local attend = memory and nd._contrib_attention or nd._contrib_self_attention
  return self.out(attend(table.unpack(inputs))) --[[@as mx.NDArray]]
end

return MultiHeadAttention
