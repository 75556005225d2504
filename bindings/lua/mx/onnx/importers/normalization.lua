-- Importers of normalisations. Statistics are always taken in float32 or wider, whatever `stash_type` asks for.
local autograd = require "mx.autograd"
local axes = require "mx.np.axes"
local common = require "mx.onnx.importers.common"
local errors = require "mx.internal.errors"
local nd = require "mx.nd"
local np = require "mx.np"

local importers = {} ---@type table<string, mx.onnx.Importer>

local along, cast, lengths, widen = common.along, common.cast, common.lengths, common.widen

---A coefficient in the dtype that our kernels take beside `x`: float32, unless `x` is float64.
local function beside(x, coefficient) return cast(coefficient, x.dtype == "float64" and "float64" or "float32") end

local function moments(x, list)
  local mean = nd.mean(x, { axis = list, keepdims = true })
  return mean, nd.mean(nd.square(x - mean), { axis = list, keepdims = true })
end

function importers.BatchNormalization(node)
  local epsilon, momentum = node:float("epsilon", 1e-5), node:float("momentum", 0.9)
  local is_training, is_spatial = node:flag "training_mode", node:flag("spatial", true)
  for i = is_training and 4 or 2, #node.outputs do
    if node:wants(i) then node:refuse "its statistics are outputs only with 'training_mode', from opset 14" end
  end
  node:statistic(4, 5)
  local function normalize(x, gamma, beta, mean, variance)
    if not is_training then
      local options = { eps = epsilon, fix_gamma = false, use_global_stats = true }
      if autograd.is_recording() then mean, variance = mean:detach(), variance:detach() end
      return nd.BatchNorm(x, beside(x, gamma), beside(x, beta), beside(x, mean), beside(x, variance), options)
    end
    local wide, list = widen(x), common.range(1, x.ndim)
    list[1] = 0
    local batch_mean, batch_variance = moments(wide, list)
    local y = (wide - batch_mean) * nd.rsqrt(batch_variance + epsilon)
    y = y * along(gamma, 1, x.ndim) + along(beta, 1, x.ndim)
    local function updated(old, new)
      return cast(old * momentum + axes.reshape(new, old.shape) * (1 - momentum), old.dtype)
    end
    return cast(y, x.dtype), updated(mean, batch_mean), updated(variance, batch_variance)
  end
  return function(x, ...)
    if is_spatial and x.ndim > 1 then return normalize(x, ...) end
    local vectors = {}
    for i, coefficient in ipairs { ... } do vectors[i] = axes.reshape(coefficient, { coefficient.size }) end
    local y, mean, variance = normalize(common.as_matrix(x, 1), table.unpack(vectors))
    return axes.reshape(y, x.shape), mean, variance
  end
end

function importers.InstanceNormalization(node)
  local options = { eps = node:float("epsilon", 1e-5) }
  return function(x, gamma, beta) return nd.InstanceNorm(x, beside(x, gamma), beside(x, beta), options) end
end

---Opset 18 has a scale and a bias for each group, and opset 21 for each channel.
function importers.GroupNormalization(node)
  local options = { num_groups = node:int "num_groups", eps = node:float("epsilon", 1e-5) }
  node:ignore "stash_type"
  if node.opset < 21 then
    return function(x, gamma, beta) return nd.GroupNorm(x, beside(x, gamma), beside(x, beta), options) end
  end
  return function(x, gamma, beta) return common.group_norm(x, gamma, beta, options) end
end

---Whether a coefficient has an element for each of those that are normalised together, and no others.
local function covers(coefficient, shape)
  local offset = coefficient.ndim - #shape
  for i = 1, #shape do
    if (coefficient.shape[i + offset] or 1) ~= shape[i] then return false end
  end
  return coefficient.size == axes.size(shape)
end

---Runs a kernel that normalises the last axis, over all the axes from `axis` on. A scale or a bias that has to be
---broadcast is applied afterwards.
local function normalize_trailing(kernel, x, axis, gamma, beta)
  if x.size == 0 then return x end
  local shape = lengths(x, axis)
  local line = { axes.size(shape) }
  local lines = common.reshape(x, lengths(x, 0, axis), line)
  if covers(gamma, shape) and (not beta or covers(beta, shape)) then
    local y = kernel(lines, beside(x, axes.reshape(gamma, line)), beta and beside(x, axes.reshape(beta, line)))
    return axes.reshape(y, x.shape)
  end
  lines = widen(lines)
  local y = axes.reshape(kernel(lines, common.full(line, 1, lines)), x.shape) * gamma
  if beta then y = y + beta end
  if y.shape ~= x.shape then errors.raise("expected a scale and a bias that broadcast to %s", x.shape) end
  return cast(y, x.dtype)
end

function importers.LayerNormalization(node)
  local given, epsilon, stash = node:int("axis", -1), node:float("epsilon", 1e-5), node:dtype("stash_type", "float32")
  local wants_statistics = node:wants(2) or node:wants(3)
  local function kernel(x, gamma, beta)
    return nd.LayerNorm(x, gamma, beta or nd.zeros_like(gamma), { eps = epsilon })
  end
  return function(x, gamma, beta)
    local axis = axes.resolve(given, x.ndim)
    local y = normalize_trailing(kernel, x, axis, gamma, beta)
    if not wants_statistics then return y end
    local mean, variance = moments(widen(x), common.range(axis, x.ndim))
    return y, cast(mean, stash), cast(nd.rsqrt(variance + epsilon), stash)
  end
end

function importers.RMSNormalization(node)
  local given, options = node:int("axis", -1), { eps = node:float("epsilon", 1e-5) }
  node:ignore "stash_type"
  if node:wants(2) then node:refuse "its statistics are not supported as an output" end
  local function kernel(x, gamma) return nd.contrib.rms_norm(x, gamma, options) end
  return function(x, gamma) return normalize_trailing(kernel, x, axes.resolve(given, x.ndim), gamma) end
end

importers.SimplifiedLayerNormalization = importers.RMSNormalization -- ONNX Runtime's name, in ONNX's own domain.

function importers.MeanVarianceNormalization(node)
  local chosen, epsilon = node:ints("axes", { 0, 2, 3 }), node:float("epsilon", 1e-9)
  return common.widened(function(x)
    local mean, variance = moments(x, (axes.list(#chosen > 0 and chosen or nil, x.ndim)))
    return (x - mean) / (nd.sqrt(variance) + epsilon)
  end)
end

function importers.LpNormalization(node)
  local options = { axis = node:int("axis", -1), ord = node:choice("p", 2, { 1, 2 }), keepdims = true }
  return common.widened(function(x)
    local norm = nd.norm(x, options)
    return x / np.where(norm:eq(0), 1, norm)
  end)
end

function importers.LRN(node)
  local alpha, beta, bias = node:float("alpha", 1e-4), node:float("beta", 0.75), node:float("bias", 1)
  local size = node:int "size"
  if size < 1 then node:refuse("expected a 'size' above 0, got %d", size) end
  local general = common.widened(function(x)
    local squares = common.reshape(nd.square(x), { x.shape[1], 1, x.shape[2], axes.size(lengths(x, 2)) })
    squares = common.pad(squares, { 0, 0, (size - 1) // 2, 0 }, { 0, 0, size // 2, 0 }, 0)
    local means = axes.reshape(nd.Pooling(squares, { pool_type = "avg", kernel = { size, 1 } }), x.shape)
    return x / (means * alpha + bias) ^ beta
  end)
  return function(x)
    if x.ndim ~= 4 or size % 2 == 0 then return general(x) end
    return nd.LRN(x, { alpha = alpha, beta = beta, knorm = bias, nsize = size })
  end
end

return importers
