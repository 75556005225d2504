local Block = require "mx.nn.block"
local Dense = require("mx.nn.basic").Dense
local arguments = require "mx.internal.arguments"
local core = require "mx.core"
local errors = require "mx.internal.errors"
local nd = require "mx.nd"
local options = require "mx.internal.options"
local quantized = require "mx.nn.quantized"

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
  { "kv_heads", arguments.count, false },
  { "window", arguments.count, false },
  { "scale", arguments.number, false },
  { "dropout", arguments.fraction, 0 },
}

function MultiHeadAttention:init(...)
  self:_configure(SIGNATURE, ...)
  if self.units % self.heads ~= 0 then
    errors.raise("MultiHeadAttention: %d heads cannot share %d units evenly", self.heads, self.units)
  end
  if self.heads % (self.kv_heads or 1) ~= 0 then
    errors.raise("MultiHeadAttention: expected 'kv_heads' that divides the %d heads, got %d", self.heads, self.kv_heads)
  end
  local shared = self.units // self.heads * (self.kv_heads or self.heads)
  self._starts = { 0, self.units, self.units + shared, self.units + 2 * shared } -- Of the rows of each part of `qkv`.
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
  self.qkv = dense(self._starts[4], self.in_units)
  self.out = dense(self.units, self.units)
end

---Applies the rows of `qkv` that make the queries, the keys or the values.
---@param part 1|2|3
function MultiHeadAttention:_project(x, part)
  local weight, bias, first, last = self.qkv.weight, self.qkv.bias, self._starts[part], self._starts[part + 1]
  local function rows(parameter) return nd.slice_axis(parameter:data(), 0, first, last) end
  weight:set_shape { self._starts[4], x.shape[3] }
  if self.qkv.lora_A then return nd.slice_axis(self.qkv(x), -1, first, last) end
  if weight.format then return quantized.dense(x, rows(weight), bias and rows(bias), weight.format, false) end
  local attributes = { num_hidden = last - first, flatten = false, no_bias = not bias }
  if bias then return nd.FullyConnected(x, rows(weight), rows(bias), attributes) end
  return nd.FullyConnected(x, rows(weight), attributes)
end

function MultiHeadAttention:_check_input(x)
  local shape = self:_shape_of(x)
  if #shape ~= 3 then errors.raise("expected an input of shape (batch, time, units), got %s", errors.shape(shape)) end
end

---@class nn.AttentionMasks A mask has 1 for a key to see and 0 for one to hide. Give one of the first three at most.
---@field mask? mx.NDArray (queries, keys) or (batch, queries, keys), where batch and queries may be 1.
---@field key_mask? mx.NDArray (batch, keys).
---@field valid_length? mx.NDArray Each sample's number of keys.
---@field bias? mx.NDArray Added to the scores, so it broadcasts to (batch, heads, queries, keys).

local MASKS = { "mask", "key_mask", "valid_length", "bias" }

---A query that sees no key attends to zeros.
---@param x mx.NDArray The queries come from here, and without a memory so do the keys and values.
---@param memory? mx.NDArray As wide as `x`.
---@param masks? nn.AttentionMasks
---@return mx.NDArray
---@overload fun(self: nn.MultiHeadAttention, x: mx.NDArray, masks: nn.AttentionMasks): mx.NDArray
function MultiHeadAttention:forward(x, memory, masks)
  if masks == nil and not core.is_array(memory) then memory, masks = nil, memory end
  masks = options.check("MultiHeadAttention", masks, MASKS)
  self:_check_input(x)
  if memory then self:_check_input(memory) end

  local how = { heads = self.heads, causal = self.causal, dropout = self.dropout }
  how.kv_heads, how.window, how.scale = self.kv_heads or nil, self.window or nil, self.scale or nil
  for _, name in ipairs(MASKS) do how[name] = masks[name] or nil end
  if not memory then return self.out(nd.contrib.self_attention(self.qkv(x), how)) --[[@as mx.NDArray]] end
  local queries, keys, values = self:_project(x, 1), self:_project(memory, 2), self:_project(memory, 3)
  return self.out(nd.contrib.attention(queries, keys, values, how)) --[[@as mx.NDArray]]
end

return MultiHeadAttention
