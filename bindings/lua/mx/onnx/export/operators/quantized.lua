-- Converters for quantizing and dequantizing. Runtimes find the layers between them, and run those in 8 bits.
local converters = {} ---@type table<string, mx.onnx.Converter>

---@return integer|false|nil axis The one along which a scale or zero point varies: false for none, nil for several.
local function axis_of(values, x)
  local found = false ---@type integer|false
  for i, length in ipairs(values.shape) do
    if length ~= 1 and found then return nil end
    found = length ~= 1 and #x.shape - #values.shape + i - 1 or found
  end
  return found
end

local function flattened(g, values, shape)
  return values.array and g:constant(values.array:reshape(shape), values.name) or g:reshape(values, shape)
end

---ONNX wants both as scalars, or both as vectors along an axis.
---@return mx.onnx.Value? scale Nil if they cannot be that.
---@return mx.onnx.Value? zero_point, table? attrs
local function as_onnx(g, x, scale, zero_point)
  local axis, zero_axis = axis_of(scale, x), axis_of(zero_point, x)
  if scale.dtype ~= "float32" or axis == nil or zero_axis ~= false and zero_axis ~= axis then return nil end
  if not axis then
    local function scalar(values) return #values.shape == 0 and values or g:Squeeze(values) end
    return scalar(scale), scalar(zero_point), { axis = 0 }
  end
  local length = x.shape[axis + 1]
  if not zero_axis then
    local spread = zero_point.array and zero_point.array:reshape { 1 }:tile { g:fixed(length) }
    zero_point = spread and g:constant(spread, zero_point.name) or g:Expand(g:Squeeze(zero_point), { length })
  else
    zero_point = flattened(g, zero_point, { length })
  end
  return flattened(g, scale, { length }), zero_point, { axis = axis }
end

local RANGES = { uint8 = { 0, 255 }, int8 = { -128, 127 }, int32 = { -(1 << 31), (1 << 31) - 1 } }

function converters._contrib_quantize_linear(g, _, x, scale, zero_point)
  local own_scale, own_zero, attrs = as_onnx(g, x, scale, zero_point)
  if own_scale and g.dtype ~= "int32" then
    local y = g:QuantizeLinear(x, own_scale, own_zero, attrs)
    y.dtype = g.dtype
    return y
  end
  local steps = g:cast(g:Round(g:real(x) / g:real(scale)), "float64")
  return g:Clip(steps + g:cast(zero_point, "float64"), table.unpack(RANGES[g.dtype]))
end

function converters._contrib_dequantize_linear(g, _, x, scale, zero_point)
  local own_scale, own_zero, attrs = as_onnx(g, x, scale, zero_point)
  local is_centered = zero_point.array and zero_point.array:abs():max():item() == 0
  if own_scale and (x.dtype ~= "int32" or is_centered) then
    local y = g:DequantizeLinear(x, own_scale, own_zero, attrs)
    y.dtype = "float32"
    return y
  end
  return (g:cast(x, "float64") - g:cast(zero_point, "float64")) * g:cast(scale, "float64")
end

function converters._contrib_dynamic_quantize(g, _, x)
  local y, scale, zero_point = g:DynamicQuantizeLinear(x, { outputs = 3 })
  y.dtype, zero_point.dtype = "uint8", "uint8"
  return y, scale, zero_point
end

return converters
