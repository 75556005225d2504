-- ONNX's operators on quantized tensors.
local affine = require "mx.onnx.importers.affine"
local common = require "mx.onnx.importers.common"
local nd = require "mx.nd"
local np = require "mx.np"
local types = require "mx.onnx.load.types"

local importers = {} ---@type table<string, mx.onnx.Importer>

local cast = common.cast

-- Integers that we lack: the dtype that holds each, and its range.
local NARROW = {
  int2 = { "int8", -2, 1 },
  uint2 = { "uint8", 0, 3 },
  int4 = { "int8", -8, 7 },
  uint4 = { "uint8", 0, 15 },
  int16 = { "int32", -32768, 32767 },
  uint16 = { "int32", 0, 65535 },
}

---@return mx.Dtype? dtype Nil for an attribute that is 0 or left out.
local function optional_dtype(node, name) return node:int(name, 0) ~= 0 and node:dtype(name) or nil end

function importers.QuantizeLinear(node)
  local apply, precision = affine.read_granularity(node), optional_dtype(node, "precision")
  local stated = types.name_of[node:int("output_dtype", 0)]
  local narrow = NARROW[node:stored_type(3) or stated]
  local dtype = narrow and narrow[1] or optional_dtype(node, "output_dtype") or "uint8"
  node:ignore "saturate" -- It applies to 8-bit floats alone.
  affine.keep(node, 2)
  local function quantize(x, scale, zero_point, axis)
    local own = precision or common.is_float(scale) and scale.dtype or "float64"
    local steps = cast(x, own)
    if own:find "float16" then -- The quotient is rounded to that first.
      steps, scale = steps / cast(affine.spread(scale, x, axis), own), common.full({}, 1, steps)
    end
    local y = affine.quantize(steps, scale, zero_point or affine.zero(dtype, x.ctx), axis)
    return affine.made_from(x, narrow and nd.clip(y, narrow[2], narrow[3]) or y)
  end
  return function(x, scale, zero_point) return apply(quantize, x, scale, zero_point) end
end

function importers.DequantizeLinear(node)
  local apply, dtype = affine.read_granularity(node), optional_dtype(node, "output_dtype")
  node:stored_type(1)
  node:stored_type(3)
  affine.keep(node, 2, 3)
  return function(x, scale, zero_point)
    return apply(affine.dequantize, x, cast(scale, dtype or scale.dtype), zero_point)
  end
end

importers.DynamicQuantizeLinear = common.plain(affine.quantize_dynamically)

function importers.QLinearConv(node)
  local convolve = affine.read_convolution(node)
  affine.keep(node, 2)
  return function(x, x_scale, x_zero, w, w_scale, w_zero, y_scale, y_zero, bias)
    bias = bias and affine.dequantize(bias, nd.reshape(x_scale * w_scale, { -1 }), nil, 0)
    local y = convolve({ x, x_scale, x_zero }, affine.reals({ w, w_scale, w_zero }, 0), bias)
    return affine.quantize(y, y_scale, y_zero, 1)
  end
end

function importers.QLinearMatMul(node)
  affine.keep(node, 2)
  return function(a, a_scale, a_zero, b, b_scale, b_zero, y_scale, y_zero)
    local y = affine.multiply(affine.reals({ a, a_scale, a_zero }, -2), { b, b_scale, b_zero })
    return affine.quantize(y, y_scale, y_zero, -2)
  end
end

-- These two reach the int8 kernels through patterns/quantized.lua, where their sums are scaled. Otherwise float64 keeps
-- the sums exact.

local function one_like(x) return nd.ones({}, { dtype = "float64", ctx = x.ctx }) end

local function centered(x, zero_point, axis) return affine.dequantize(x, one_like(x), zero_point, axis) end

importers.MatMulInteger = common.plain(function(a, b, a_zero, b_zero)
  return np.matmul(centered(a, a_zero, -2), centered(b, b_zero, -1)):astype "int32"
end)

function importers.ConvInteger(node)
  local convolve = affine.read_convolution(node)
  return function(x, w, x_zero, w_zero)
    return convolve({ x, one_like(x), x_zero }, centered(w, w_zero, 0)):astype "int32"
  end
end

return importers
