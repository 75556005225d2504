-- The blocks of a ResNet (He et al., 2015), which transformers and timm name differently.
local Block = require "mx.nn.block"
local Conv2D = require("mx.nn.convolution").Conv2D
local init = require "mx.init"
local layers = require "mx.models.layers"
local nd = require "mx.nd"

---@alias mx.models.Unit {[1]: nn.Block, [2]: nn.Block} A convolution, and the BatchNorm that follows it.

local residual = {}

---@return mx.models.Unit
function residual.unit(inputs, outputs, kernel, stride)
  local he = init.Normal(math.sqrt(2 / (outputs * kernel * kernel)))
  local options = { in_channels = inputs, use_bias = false, weight_initializer = he }
  return { Conv2D(outputs, kernel, stride, kernel // 2, options), layers.BatchNorm(outputs) }
end

---@param convolution nn.Block
---@param norm nn.Block
---@param pixels mx.NDArray
---@return mx.NDArray
function residual.stem(convolution, norm, pixels)
  local x = nd.Activation(norm(convolution(layers.as_input(pixels, convolution))), "relu")
  return nd.Pooling(x, { kernel = { 3, 3 }, stride = { 2, 2 }, pad = { 1, 1 } })
end

---@param states mx.NDArray (batch, channels, height, width)
---@return mx.NDArray means (batch, channels)
function residual.pool(states) return nd.Flatten(nd.Pooling(states, { global_pool = true, pool_type = "avg" })) end

---A subclass has `_keep(path, shortcut)`, which puts the units in fields, and `_unit(i)` and `_shortcut()`, which give
---back a convolution and its norm.
---@class mx.models.Residual: nn.Block
residual.Block = Block:extend "Residual"

---@param kind {is_bottleneck: boolean, strides_first?: boolean} The second is for the paper's place of the stride.
function residual.Block:init(kind, inputs, outputs, stride)
  local unit, narrow = residual.unit, outputs // 4
  local path = kind.is_bottleneck and {
    unit(inputs, narrow, 1, kind.strides_first and stride or 1),
    unit(narrow, narrow, 3, kind.strides_first and 1 or stride),
    unit(narrow, outputs, 1, 1),
  } or { unit(inputs, outputs, 3, stride), unit(outputs, outputs, 3, 1) }
  self._length, self._projects = #path, inputs ~= outputs or stride ~= 1
  self:_keep(path, self._projects and unit(inputs, outputs, 1, stride))
end

local function apply(x, convolution, norm) return norm(convolution(x)) end

function residual.Block:forward(x)
  local y = apply(x, self:_unit(1))
  for i = 2, self._length do y = apply(nd.Activation(y, "relu"), self:_unit(i)) end
  return nd.Activation(y + (self._projects and apply(x, self:_shortcut()) or x), "relu")
end

return residual
