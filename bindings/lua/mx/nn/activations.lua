-- Elementwise layers.
local Block = require "mx.nn.block"
local Parameter = require "mx.nn.parameter"
local arguments = require "mx.internal.arguments"
local init = require "mx.init"
local nd = require "mx.nd"

local ACTIVATION = arguments.one_of("relu", "sigmoid", "tanh", "softrelu", "softsign")

---@class nn.Activation: nn.Block
---@overload fun(activation: "relu"|"sigmoid"|"tanh"|"softrelu"|"softsign"): nn.Activation
local Activation = Block:extend "Activation"

function Activation:init(...) self:_configure({ { "activation", ACTIVATION } }, ...) end

function Activation:forward(x) return nd.Activation(x, self.activation) end

---@param name string
---@param act_type string The form of the LeakyReLU operator.
---@param signature mx.Argument[]
---@return fun(alpha?: number): nn.Block
local function rectifier(name, act_type, signature)
  local class = Block:extend(name)
  function class:init(...) self:_configure(signature, ...) end

  function class:forward(x) return nd.LeakyReLU(x, { act_type = act_type, slope = self.alpha }) end

  return class
end

---A leaky rectifier that learns its slope: one for all, or one for each channel.
---@class nn.PReLU: nn.Block
---@overload fun(options?: table): nn.PReLU
local PReLU = Block:extend "PReLU"

function PReLU:init(...)
  self:_configure({
    { "alpha_initializer", arguments.initializer, init.Constant(0.25) },
    { "in_channels", arguments.count, 1 },
  }, ...)
  self.alpha = Parameter { shape = { self.in_channels }, init = self.alpha_initializer }
end

function PReLU:forward(x) return nd.LeakyReLU(x, self.alpha:data(), { act_type = "prelu" }) end

---x * sigmoid(beta * x).
---@class nn.Swish: nn.Block
---@overload fun(beta?: number): nn.Swish
local Swish = Block:extend "Swish"

function Swish:init(...) self:_configure({ { "beta", arguments.number, 1 } }, ...) end

function Swish:forward(x) return self.beta == 1 and nd._contrib_silu(x) or x * nd.sigmoid(x * self.beta) end

---x * sigmoid(x).
---@class nn.SiLU: nn.Block
---@overload fun(): nn.SiLU
local SiLU = Block:extend "SiLU"

function SiLU:init(...) self:_configure({}, ...) end

function SiLU:forward(x) return nd._contrib_silu(x) end

return {
  ---The `activation` option of other layers.
  OPTION = { "activation", ACTIVATION, false },
  Activation = Activation,
  ELU = rectifier("ELU", "elu", { { "alpha", arguments.number, 1 } }),
  GELU = rectifier("GELU", "gelu", {}),
  LeakyReLU = rectifier("LeakyReLU", "leaky", { { "alpha", arguments.amount } }),
  PReLU = PReLU,
  SELU = rectifier("SELU", "selu", {}),
  SiLU = SiLU,
  Swish = Swish,
}
