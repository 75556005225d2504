-- The activation functions that take up to two coefficients, by ONNX's names. Each is an operator, or can be named by a
-- recurrent or fused one.
local common = require "mx.onnx.importers.common"
local nd = require "mx.nd"
local np = require "mx.np"

---@class mx.onnx.Activation
---@field apply fun(x: mx.NDArray, alpha: number?, beta: number?): mx.NDArray
---@field alpha number? The default, if it takes one.
---@field beta number?

---@type table<string, mx.onnx.Activation>
return {
  Affine = { alpha = 1, beta = 0, apply = function(x, alpha, beta) return x * alpha + beta end },
  Elu = { alpha = 1, apply = function(x, alpha) return nd.LeakyReLU(x, { act_type = "elu", slope = alpha }) end },
  HardSigmoid = { alpha = 0.2, beta = 0.5, apply = function(x, ...) return nd.hard_sigmoid(x, ...) end },
  LeakyRelu = { alpha = 0.01, apply = function(x, alpha) return nd.LeakyReLU(x, { slope = alpha }) end },
  Relu = { apply = function(x) return nd.relu(x) end },
  ScaledTanh = { alpha = 1, beta = 1, apply = function(x, alpha, beta) return nd.tanh(x * beta) * alpha end },
  Sigmoid = { apply = function(x) return nd.sigmoid(x) end },
  Softplus = { apply = function(x) return nd.Activation(x, "softrelu") end },
  Softsign = { apply = function(x) return nd.softsign(x) end },
  Swish = {
    alpha = 1,
    apply = function(x, alpha) return alpha == 1 and nd.contrib.silu(x) or x * nd.sigmoid(x * alpha) end,
  },
  Tanh = { apply = function(x) return nd.tanh(x) end },
  ThresholdedRelu = {
    alpha = 1,
    apply = function(x, alpha) return np.where(x:gt(alpha), x, common.full({}, 0, x)) end,
  },
}
