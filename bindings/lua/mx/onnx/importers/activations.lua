-- Importers of activation functions and softmaxes.
local axes = require "mx.np.axes"
local common = require "mx.onnx.importers.common"
local functions = require "mx.onnx.importers.functions"
local nd = require "mx.nd"
local np = require "mx.np"

local importers = {} ---@type table<string, mx.onnx.Importer>

local plain, widened = common.plain, common.widened

for name in ("Elu HardSigmoid LeakyRelu Relu Sigmoid Softplus Softsign Swish Tanh ThresholdedRelu"):gmatch "%a+" do
  local activation = functions[name]
  importers[name] = function(node)
    local alpha = activation.alpha and node:float("alpha", activation.alpha)
    local beta = activation.beta and node:float("beta", activation.beta)
    return function(x) return activation.apply(x, alpha, beta) end
  end
end

function importers.Selu(node)
  local alpha, gamma = node:float("alpha", 1.67326319217681884765625), node:float("gamma", 1.05070102214813232421875)
  return widened(function(x) return functions.Elu.apply(x, alpha) * gamma end)
end

function importers.Celu(node)
  local alpha = node:float("alpha", 1)
  return widened(function(x) return nd.relu(x) + nd.expm1(x:minimum(0) / alpha) * alpha end)
end

function importers.Shrink(node)
  local bias, lambda = node:float("bias", 0), node:float("lambd", 0.5)
  return widened(function(x) return np.where(x:lt(-lambda), x + bias, np.where(x:gt(lambda), x - bias, 0)) end)
end

importers.PRelu = plain(function(x, slope) return nd.relu(x) + x:minimum(0) * slope end)
importers.HardSwish = plain(function(x) return nd.contrib.hard_swish(x) end)
importers.Mish = plain(widened(function(x) return x * nd.tanh(functions.Softplus.apply(x)) end))

function importers.Gelu(node)
  local options = { act_type = "gelu", approximate = node:choice("approximate", "none", { none = 0, tanh = 1 }) == 1 }
  return function(x) return nd.LeakyReLU(x, options) end
end

function importers.GeGLU(node)
  local gelu = importers.Gelu(node)
  return widened(function(gate, x) return gelu(gate) * x end)
end

function importers.SwiGLU(node)
  local alpha = node:float("alpha", 1)
  if alpha == 1 then return nd.contrib.swiglu end
  return widened(function(gate, x) return functions.Swish.apply(gate, alpha) * x end)
end

---Before opset 13, these work on all the axes from `axis` onwards as one.
local function along_axis(run)
  return function(node)
    local is_flat = node.opset < 13
    local given = node:int("axis", is_flat and 1 or -1)
    return function(x)
      local axis = axes.resolve(given, x.ndim)
      if x.size == 0 then return x end
      if not is_flat or axis == x.ndim - 1 then return run(x, axis) end
      return axes.reshape(run(common.as_matrix(x, axis), 1), x.shape)
    end
  end
end

importers.Softmax = along_axis(function(x, axis) return nd.softmax(x, { axis = axis }) end)
importers.LogSoftmax = along_axis(function(x, axis) return nd.log_softmax(x, { axis = axis }) end)
importers.Hardmax = along_axis(function(x, axis)
  local best = nd.argmax(x, { axis = axis, keepdims = true, dtype = "int64" })
  return best:eq(axes.positions(x, axis)):astype(x.dtype)
end)

return importers
