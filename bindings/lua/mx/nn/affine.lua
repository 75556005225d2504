-- What dense and convolution layers share: an operator on an input, a weight and maybe a bias, then an activation.
local Block = require "mx.nn.block"
local Parameter = require "mx.nn.parameter"
local core = require "mx.core"
local nd = require "mx.nd"
local quantized = require "mx.nn.quantized"

---@class nn.Affine: nn.Block
---@field weight nn.Parameter
---@field bias? nn.Parameter
---@field _weight_shape fun(self: nn.Affine, input_shape?: integer[]): integer[] As far as it is known.
local Affine = Block:extend "Affine"

---@param operator function
---@param attributes table
---@param outputs integer The length of the bias.
function Affine:_build(operator, attributes, outputs)
  attributes.no_bias = not self.use_bias
  self._operator, self._attributes = operator, attributes
  self.weight = Parameter { shape = self:_weight_shape(), dtype = self.dtype, init = self.weight_initializer }
  if self.use_bias then
    self.bias = Parameter { shape = { outputs }, dtype = self.dtype, init = self.bias_initializer }
  end
end

---Adds to the layer's product what its adapter gives, if `nn.lora` has added one.
---@param x mx.NDArray
---@param product mx.NDArray
---@return mx.NDArray
function Affine:_adapt(x, product)
  local update = rawget(self, "_lora_update")
  return update and product + update(self, x) or product
end

---@param x mx.NDArray
---@return mx.NDArray
function Affine:forward(x)
  local weight, bias = self.weight, self.bias
  if weight.deferred and not core.symbols.is_symbol(x) then weight:set_shape(self:_weight_shape(self:_shape_of(x))) end
  local y
  if weight.format then
    y = quantized.dense(x, weight:data(), bias and bias:data(), weight.format, self.flatten)
  elseif bias then
    y = self._operator(x, weight:data(), bias:data(), self._attributes)
  else
    y = self._operator(x, weight:data(), self._attributes)
  end
  y = self:_adapt(x, y)
  return self.activation and nd.Activation(y, self.activation) or y
end

return Affine
