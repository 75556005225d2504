-- Layers that move pixels about.
local Block = require "mx.nn.block"
local Parameter = require "mx.nn.parameter"
local activations = require "mx.nn.activations"
local arguments = require "mx.internal.arguments"
local core = require "mx.core"
local errors = require "mx.internal.errors"
local nd = require "mx.nd"
local window = require "mx.nn.window"

local spatial = {}

---Mirrors the edges of an image. `padding` is one width, or the Pad operator's eight.
---@class nn.ReflectionPad2D: nn.Block
---@overload fun(padding?: integer|integer[]): nn.ReflectionPad2D
local ReflectionPad2D = Block:extend "ReflectionPad2D"
spatial.ReflectionPad2D = ReflectionPad2D

function ReflectionPad2D:init(...) self:_configure({ { "padding", window.per_axis(arguments.size, 8), 0 } }, ...) end

function ReflectionPad2D:forward(x)
  local p = self.padding
  return nd.pad(x, { mode = "reflect", pad_width = type(p) == "table" and p or { 0, 0, 0, 0, p, p, p, p } })
end

---Trades channels for resolution: (N, C * f, W) becomes (N, C, W * f), and likewise with more axes.
---@class nn.PixelShuffle: nn.Block
local PixelShuffle = Block:extend "PixelShuffle"

function PixelShuffle:init(...) self:_configure({ { "factor", window.per_axis(arguments.count, self._rank) } }, ...) end

-- Reshape's codes leave every length free in an exported graph.
local KEEP, INFER, REST, JOIN, SPLIT = 0, -1, -2, -3, -4

function PixelShuffle:forward(x)
  local rank, order, joined = self._rank, { 0, 1 }, { KEEP, KEEP }
  local factors = window.expand(self.factor, rank)
  for axis = rank, 1, -1 do x = nd.reshape(x, { KEEP, SPLIT, INFER, factors[axis], REST }) end
  for axis = 1, rank do
    order[2 * axis + 1], order[2 * axis + 2], joined[axis + 2] = 1 + rank + axis, 1 + axis, JOIN
  end
  return nd.reshape(nd.transpose(x, order), joined)
end

---@param rank integer
---@return fun(factor: integer|integer[]): nn.PixelShuffle
local function shuffle(rank) return PixelShuffle:extend(("PixelShuffle%dD"):format(rank), { _rank = rank }) end

spatial.PixelShuffle1D, spatial.PixelShuffle2D, spatial.PixelShuffle3D = shuffle(1), shuffle(2), shuffle(3)

---A convolution that samples its input at offsets, which a second convolution predicts.
---@class nn.DeformableConvolution: nn.Block
---@overload fun(channels: integer, kernel_size?: integer|integer[], options?: table): nn.DeformableConvolution
local Deformable = Block:extend "DeformableConvolution"
spatial.DeformableConvolution = Deformable

---The same, which also predicts a weight for each sample.
spatial.ModulatedDeformableConvolution = Deformable:extend("ModulatedDeformableConvolution", { _is_modulated = true })

local DEFORMABLE = {
  { "channels", arguments.count },
  { "kernel_size", window.per_axis(arguments.count, 2), 1 },
  { "strides", window.per_axis(arguments.count, 2), 1 },
  { "padding", window.per_axis(arguments.size, 2), 0 },
  { "dilation", window.per_axis(arguments.count, 2), 1 },
  { "groups", arguments.count, 1 },
  { "num_deformable_group", arguments.count, 1 },
  window.layout(2),
  { "use_bias", arguments.boolean, true },
  { "in_channels", arguments.size, 0 },
  activations.OPTION,
  { "weight_initializer", arguments.initializer, false },
  { "bias_initializer", arguments.initializer, "zeros" },
  { "offset_weight_initializer", arguments.initializer, "zeros" },
  { "offset_bias_initializer", arguments.initializer, "zeros" },
  { "offset_use_bias", arguments.boolean, true },
}

function Deformable:init(...)
  self:_configure(DEFORMABLE, ...)
  local height, width = table.unpack(window.expand(self.kernel_size, 2))
  local inputs = self.in_channels > 0 and self.in_channels // self.groups or -1
  local function add(stem, outputs, has_bias, weight_init, bias_init)
    self[stem .. "_weight"] = Parameter { shape = { outputs, inputs, height, width }, init = weight_init }
    self[stem .. "_bias"] = has_bias and Parameter { shape = { outputs }, init = bias_init }
  end
  self._taps = height * width * self.num_deformable_group
  local predicted = (self._is_modulated and 3 or 2) * self._taps
  add("offset", predicted, self.offset_use_bias, self.offset_weight_initializer, self.offset_bias_initializer)
  add("deformable_conv", self.channels, self.use_bias, self.weight_initializer, self.bias_initializer)
end

---@param inputs mx.NDArray[] Those before the weight.
function Deformable:_convolve(operator, stem, inputs, deformable_groups)
  local weight, bias = self[stem .. "_weight"], self[stem .. "_bias"]
  if weight.deferred and not core.symbols.is_symbol(inputs[1]) then
    local shape = self:_shape_of(inputs[1])
    if #shape ~= 4 then errors.raise("expected an input of 4 axes (NCHW), got shape %s", errors.shape(shape)) end
    weight:set_shape { weight.shape[1], shape[2] // self.groups, weight.shape[3], weight.shape[4] }
  end
  inputs[#inputs + 1], inputs[#inputs + 2] = weight:data(), bias and bias:data() or nil
  return operator(inputs, {
    kernel = window.expand(self.kernel_size, 2),
    stride = window.expand(self.strides, 2),
    dilate = window.expand(self.dilation, 2),
    pad = window.expand(self.padding, 2),
    num_filter = weight.shape[1],
    num_group = self.groups,
    num_deformable_group = deformable_groups,
    no_bias = not bias,
  })
end

function Deformable:forward(x)
  local predicted = self:_convolve(nd.Convolution, "offset", { x })
  local operator, inputs = nd.contrib.DeformableConvolution, { x, predicted }
  if self._is_modulated then
    local offsets, weights = 2 * self._taps, 3 * self._taps
    operator = nd.contrib.ModulatedDeformableConvolution
    inputs = { x, predicted:slice_axis(1, 0, offsets), predicted:slice_axis(1, offsets, weights):sigmoid() * 2 }
  end
  local y = self:_convolve(operator, "deformable_conv", inputs, self.num_deformable_group)
  return self.activation and nd.Activation(y, self.activation) or y
end

return spatial
