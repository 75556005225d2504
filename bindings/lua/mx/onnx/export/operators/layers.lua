-- Converters for dense layers, activations and normalizations.
local elementwise = require "mx.onnx.export.operators.elementwise"
local nd = require "mx.nd"

local converters = {} ---@type table<string, mx.onnx.Converter>

function converters.FullyConnected(g, a, x, weight, bias)
  bias = bias and g:reshape(bias, { a.num_hidden }) -- It may be a column.
  if a.flatten or #x.shape == 2 then
    return g:Gemm(#x.shape == 2 and x or g:Flatten(x), weight, bias or false, { transB = 1 })
  end
  local is_ours = weight.array and weight.readers == 1
  local product = g:MatMul(x, is_ours and g:constant(weight.array.T, weight.name) or g:Transpose(weight))
  return bias and product + bias or product
end

function converters.Activation(g, a, x)
  local unary = elementwise[a.act_type]
  return unary and unary(g, a, x) or g:Softplus(g:real(x))
end

function converters.LeakyReLU(g, a, x, gamma)
  local kind = a.act_type
  if kind == "selu" then return g:Selu(x) end
  if kind == "elu" then return g:Elu(x, { alpha = a.slope }) end
  if kind == "prelu" then return g:PRelu(x, g:column(gamma, #x.shape - math.max(#gamma.shape, 2))) end
  if kind == "gelu" then
    local gate = a.approximate and g:Tanh((x + g:Pow(x, 3) * 0.044715) * math.sqrt(2 / math.pi))
        or g:Erf(x / math.sqrt(2))
    return x * (gate + 1) * 0.5
  end
  return g:LeakyRelu(x, { alpha = kind == "rrelu" and (a.lower_bound + a.upper_bound) / 2 or a.slope })
end

---ONNX Runtime's LogSoftmax loses NaN in float64.
local function log_softmax(g, x, axis)
  local shifted = x - g:ReduceMax(x, { axes = { axis } })
  return shifted - g:Log(g:ReduceSum(g:Exp(shifted), { axis }))
end

local function softmax(g, kind, a, x, lengths)
  local axis, scores = g:axis(x, a.axis), x.dtype == "float64" and x or g:cast(x, g.dtype)
  if a.temperature then scores = scores / a.temperature end
  if kind == "LogSoftmax" and scores.dtype == "float64" then return log_softmax(g, scores, axis) end
  if not lengths then return g:add(kind, scores, { axis = axis }) end
  local limits = g:cast(lengths, "int64")
  limits = #x.shape > 1 and g:Unsqueeze(limits, { axis }) or limits
  local is_inside = g:Less(g:range(x.shape[axis + 1], #x.shape - axis - 1), limits)
  return g:Where(is_inside, g:add(kind, g:Where(is_inside, scores, -math.huge), { axis = axis }), 0)
end

function converters.softmax(g, ...) return softmax(g, "Softmax", ...) end

function converters.log_softmax(g, ...) return softmax(g, "LogSoftmax", ...) end

function converters.softmin(g, a, x)
  return softmax(g, "Softmax", { axis = a.axis, temperature = -(a.temperature or 1) }, x)
end

function converters.SoftmaxActivation(g, a, x) return g:Softmax(x, { axis = a.mode == "channel" and 1 or -1 }) end

local function axes_from(first, rank)
  local axes = {}
  for axis = first, rank - 1 do axes[#axes + 1] = axis end
  return axes
end

local function batch_norm(g, a, x, gamma, beta, mean, variance)
  local axis, rank = g:axis(x, a.axis or 1), #x.shape
  if a.fix_gamma then gamma = g:constant(nd.ones(gamma.shape, { dtype = gamma.dtype }), gamma.name) end
  local inverse = a.output_mean_var and 1 / g:Sqrt(variance + a.eps) or nil
  local channels_second = rank == 1 and g:Unsqueeze(x, { 0 }) or g:move_axis(x, rank, axis, 1)
  local y = g:BatchNormalization(channels_second, gamma, beta, mean, variance, { epsilon = a.eps })
  return rank == 1 and g:Squeeze(y, { 0 }) or g:move_axis(y, rank, 1, axis), inverse and mean, inverse
end

for name in ("BatchNorm BatchNorm_v1 _contrib_SyncBatchNorm"):gmatch "%S+" do
  converters[name] = batch_norm
end

function converters._contrib_BatchNormWithReLU(g, ...)
  local y, mean, inverse = batch_norm(g, ...)
  return g:Relu(y), mean, inverse
end

---@return mx.onnx.Value y, mx.onnx.Value mean, mx.onnx.Value deviation
local function standardize(g, x, axis, eps, gamma, beta)
  x, gamma, beta = g:real(x), g:real(gamma), g:real(beta) -- Squares would overflow float16.
  local mean = g:ReduceMean(x, { axes = { axis } })
  local centred = x - mean
  local deviation = g:Sqrt(g:ReduceMean(centred * centred, { axes = { axis } }) + eps)
  return centred / deviation * gamma + beta, mean, deviation
end

function converters.LayerNorm(g, a, x, gamma, beta)
  local trailing = #x.shape - g:axis(x, a.axis) - 1
  gamma, beta = g:cast(gamma, x.dtype), g:cast(beta, x.dtype)
  if trailing == 0 and not a.output_mean_var then return g:LayerNormalization(x, gamma, beta, { epsilon = a.eps }) end
  return standardize(g, x, a.axis, a.eps, g:column(gamma, trailing), g:column(beta, trailing))
end

function converters.GroupNorm(g, a, x, gamma, beta)
  local groups = g:Reshape(x, { 0, a.num_groups, -1 })
  local y, mean, deviation = standardize(g, groups, 2, a.eps, g:column(gamma, 1), g:column(beta, 1))
  return g:reshape(y, g.shape), g:Flatten(mean), g:Flatten(deviation)
end

function converters.InstanceNorm(g, a, x, gamma, beta)
  return g:InstanceNormalization(x, gamma, beta, { epsilon = a.eps })
end

function converters.L2Normalization(g, a, x)
  local axes = a.mode == "channel" and { 1 } or axes_from(a.mode == "spatial" and 2 or 1, #x.shape)
  x = g:real(x)
  return x / g:Sqrt((axes[1] and g:ReduceSumSquare(x, { axes = axes }) or x * x) + a.eps)
end

function converters.LRN(g, a, x) return g:LRN(x, { size = a.nsize, alpha = a.alpha, beta = a.beta, bias = a.knorm }) end

return converters
