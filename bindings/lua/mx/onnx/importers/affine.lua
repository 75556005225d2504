-- What the importers of quantized operators share. Each becomes its float operator between dequantizing and quantizing,
-- which a plan then runs on the int8 kernels.
local autograd = require "mx.autograd"
local axes = require "mx.np.axes"
local common = require "mx.onnx.importers.common"
local errors = require "mx.internal.errors"
local known = require "mx.onnx.load.known"
local nd = require "mx.nd"
local np = require "mx.np"
local window = require "mx.onnx.importers.window"

local affine = {}

local zeros = {}

---While recording, the reals that each array of integers was made from.
local sources = setmetatable({}, { __mode = "k" })

---@param dtype string
---@param ctx mx.Context
---@return mx.NDArray zero
function affine.zero(dtype, ctx)
  zeros[dtype] = zeros[dtype] or known.array(0, dtype)
  return known.on(zeros[dtype], ctx)
end

---Shapes a scale or a zero point to broadcast: one for all, or a vector along an axis. Any other is left as it is.
---@param values mx.NDArray
---@param x mx.NDArray
---@param axis? integer
---@return mx.NDArray
function affine.spread(values, x, axis)
  if values.size == 1 then return values.ndim <= x.ndim and values or common.reshape(values) end
  if values.ndim > 1 then return values end
  if not axis or axis < -x.ndim or axis >= x.ndim or #values ~= x.shape[axis % x.ndim + 1] then
    local whole = axis and ("axis %d of data"):format(axis) or "data"
    errors.raise("a scale or zero point of shape %s does not fit %s of shape %s", values.shape, whole, x.shape)
  end
  return common.along(values, axis % x.ndim, x.ndim)
end

---Notes what integers were rounded from, for the gradient.
---@param x mx.NDArray
---@param integers mx.NDArray
---@return mx.NDArray integers
function affine.made_from(x, integers)
  sources[integers] = autograd.is_recording() and x or nil
  return integers
end

---@param x mx.NDArray
---@param scale mx.NDArray
---@param zero_point mx.NDArray
---@param axis? integer
---@return mx.NDArray integers
function affine.quantize(x, scale, zero_point, axis)
  scale = common.cast(affine.spread(scale, x, axis), x.dtype)
  return affine.made_from(x, nd.contrib.quantize_linear(x, scale, affine.spread(zero_point, x, axis)))
end

---@param x mx.NDArray
---@return mx.NDArray integers, mx.NDArray scale, mx.NDArray zero_point
function affine.quantize_dynamically(x)
  local results = nd.contrib.dynamic_quantize(x)
  return affine.made_from(x, results[1]), results[2], results[3]
end

---Rounding has no useful gradient, so one passes straight through it, except where the reals were out of range.
---@param integers mx.NDArray
---@param scale mx.NDArray
---@param zero_point mx.NDArray?
---@param axis? integer
---@return mx.NDArray reals
function affine.dequantize(integers, scale, zero_point, axis)
  scale = affine.spread(scale, integers, axis)
  zero_point = zero_point and affine.spread(zero_point, integers, axis) or affine.zero(integers.dtype, integers.ctx)
  local y = nd.contrib.dequantize_linear(integers, scale, zero_point)
  if not sources[integers] then return y end
  local x = common.cast(sources[integers], y.dtype)
  local fixed = nd.stop_gradient(x)
  return y + (x - fixed) * nd.abs(fixed - y):le(nd.abs(scale) * 0.501):astype(y.dtype)
end

---Integers with their scale and zero point, as operators list them.
---@alias mx.onnx.Quantized { [1]: mx.NDArray, [2]: mx.NDArray, [3]: mx.NDArray? }

---@param operand mx.onnx.Quantized
---@param axis? integer
---@return mx.NDArray reals In float32.
function affine.reals(operand, axis)
  return affine.dequantize(operand[1], common.cast(operand[2], "float32"), operand[3], axis)
end

---@param x mx.NDArray
---@param weight mx.NDArray (outputs, inputs)
---@param bias mx.NDArray?
---@return mx.NDArray
function affine.dense(x, weight, bias)
  local is_vector = bias and bias.ndim == 1 and #bias == #weight
  local options = { num_hidden = #weight, flatten = false, no_bias = not is_vector }
  if is_vector then return nd.FullyConnected(x, weight, bias, options) end
  local y = nd.FullyConnected(x, weight, options)
  return bias and y + bias or y
end

---@param x mx.NDArray Reals.
---@param b mx.onnx.Quantized With a scale for all, or for each column.
---@param bias mx.NDArray?
---@return mx.NDArray
function affine.multiply(x, b, bias)
  local integers, scale = b[1], common.cast(b[2], x.dtype)
  if integers.ndim ~= 2 or integers.size == 0 or scale.ndim > 1 or b[3] and b[3].ndim > 1 or sources[integers] then
    local y = np.matmul(x, affine.dequantize(integers, scale, b[3], -1))
    return bias and y + bias or y
  end
  return affine.dense(x, affine.dequantize(nd.transpose(integers), scale, b[3], 0), bias)
end

---Reads a convolution's attributes. Padding that is uneven is added to the integers, so that they reach the kernel.
---@param node mx.onnx.Node
---@return fun(x: mx.onnx.Quantized, weight: mx.NDArray, bias: mx.NDArray?): mx.NDArray
function affine.read_convolution(node)
  local window_of, groups = window.read(node), node:int("group", 1)
  return function(x, weight, bias)
    local w = window_of(x[1], common.lengths(weight, 2))
    local padded, pad
    if sources[x[1]] then
      padded, pad = window.even_out(affine.dequantize(x[1], x[2], x[3]), w, 0)
    else
      padded, pad = window.even_out(x[1], w, x[3] or 0)
      padded = affine.dequantize(padded, x[2], x[3])
    end
    local options = { kernel = w.kernel, stride = w.strides, dilate = w.dilations, pad = pad }
    options.num_filter, options.num_group, options.no_bias = #weight, groups, not bias
    if bias then return nd.Convolution(padded, weight, bias, options) end
    return nd.Convolution(padded, weight, options)
  end
end

---Reads `axis` and `block_size`. The result applies `affine.quantize` or `affine.dequantize` with them.
---@param node mx.onnx.Node
---@return fun(convert: function, x: mx.NDArray, scale: mx.NDArray, zero_point: mx.NDArray?): mx.NDArray
function affine.read_granularity(node)
  local axis, size = node:int("axis", 1), node:int("block_size", 0)
  if size < 0 then node:refuse("expected a 'block_size' of 0 or more, got %d", size) end
  return function(convert, x, scale, zero_point)
    if size == 0 or scale.ndim == 0 then
      if scale.ndim > 1 and scale.size > 1 then errors.raise("expected a scale of rank 0 or 1, got %s", scale.shape) end
      return convert(x, scale, zero_point, axis)
    end
    local at, expected = axis < 0 and axis + x.ndim or axis, common.lengths(x, 0)
    local length = expected[at + 1] or errors.raise("data of shape %s has no axis %d", x.shape, axis)
    expected[at + 1] = (length + size - 1) // size
    local function for_each_element(values)
      if not values or values.ndim == 0 then return values end
      if table.concat(values.shape, " ") ~= table.concat(expected, " ") then
        errors.raise("expected a scale and a zero point of shape %s, got %s", errors.shape(expected), values.shape)
      end
      return axes.slice(nd["repeat"](values, { repeats = math.min(size, length), axis = at }), at, 0, length)
    end
    return convert(x, for_each_element(scale), for_each_element(zero_point), at)
  end
end

---Says that the inputs from `first` to `last` are not learned, and that the node is not folded if all its inputs are
---constants. A weight then stays in 8 bits.
---@param node mx.onnx.Node
---@param first integer
---@param last? integer
function affine.keep(node, first, last)
  node.is_never_folded = true
  for i = first, math.min(last or #node.inputs, #node.inputs) do node:constant(i) end
end

return affine
