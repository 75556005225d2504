-- Converters for convolution, pooling and resizing. ONNX has these only with the channels second.
local nd = require "mx.nd"
local tables = require "mx.internal.tables"

local converters = {} ---@type table<string, mx.onnx.Converter>

local LOWEST = { float32 = -0x1.fffffep127, float64 = -0x1.fffffffffffffp1023 }

local function filled(list, count, default)
  local items = {}
  for i = 1, count do items[i] = list[i] or default end
  return items
end

local joined = tables.join

local function is_channels_last(a) return a.layout ~= nil and a.layout:sub(-1) == "C" end

local function channels_second(g, a, x)
  return g:move_axis(x, #x.shape, is_channels_last(a) and #x.shape - 1 or 1, 1)
end

local function in_layout(g, a, y) return g:move_axis(y, #g.shape, 1, is_channels_last(a) and #g.shape - 1 or 1) end

local function spatial(g, a, shape) return is_channels_last(a) and g:part(shape, 2, #shape - 1) or g:part(shape, 3) end

local function convolve(g, kind, a, pad, adj, x, weight, bias)
  local attrs = {
    kernel_shape = a.kernel,
    strides = filled(a.stride, #a.kernel, 1),
    dilations = filled(a.dilate, #a.kernel, 1),
    pads = joined(pad, pad),
    output_padding = adj,
    group = a.num_group,
  }
  local operands = { channels_second(g, a, x), channels_second(g, a, weight), bias }
  operands[#operands + 1] = attrs
  return in_layout(g, a, g:add(kind, table.unpack(operands)))
end

function converters.Convolution(g, a, ...) return convolve(g, "Conv", a, filled(a.pad, #a.kernel, 0), nil, ...) end

converters.Convolution_v1 = converters.Convolution

function converters.Deconvolution(g, a, x, ...)
  local pad, adj = filled(a.pad, #a.kernel, 0), filled(a.adj, #a.kernel, 0)
  for i, length in ipairs(math.max(0, table.unpack(a.target_shape)) > 0 and spatial(g, a, x.shape) or {}) do
    local uncut = (a.stride[i] or 1) * (g:fixed(length) - 1) + (a.dilate[i] or 1) * (a.kernel[i] - 1) + 1
    local excess = uncut - a.target_shape[i]
    pad[i], adj[i] = (excess + 1) // 2, excess % 2
  end
  return convolve(g, "ConvTranspose", a, pad, adj, x, ...)
end

local function pad_with(g, x, before, after, number)
  if math.max(table.unpack(joined(before, after))) == 0 then return x end
  return g:Pad(x, joined(joined({ 0, 0 }, before), joined({ 0, 0 }, after)), number)
end

---The conventions that round up become padding at the far end, since runtimes disagree on ONNX's ceil_mode.
---@return integer[] overhang How far the last windows reach past the padding.
local function overhang_of(g, a, x, pad, stride)
  local overhang, outputs = {}, spatial(g, a, g.shape)
  for i, length in ipairs(spatial(g, a, x.shape)) do
    if a.pooling_convention == "valid" or stride[i] == 1 and a.pooling_convention == "full" then
      overhang[i] = 0
    elseif type(length) == "string" then
      overhang[i] = a.pooling_convention == "full" and stride[i] - 1 or a.kernel[i] - 1
    else
      overhang[i] = math.max(0, (outputs[i] - 1) * stride[i] + a.kernel[i] - length - 2 * pad[i])
    end
  end
  return overhang
end

local function pool_windows(g, a, x, operand, is_v1)
  local pad, stride, none = filled(a.pad, #a.kernel, 0), filled(a.stride, #a.kernel, 1), filled({}, #a.kernel, 0)
  local overhang, far, area, fits = overhang_of(g, a, x, pad, stride), {}, 1, true
  for i, length in ipairs(a.kernel) do
    far[i], area = pad[i] + overhang[i], area * length
    fits = fits and far[i] < length -- Runtimes refuse padding that could hold a whole window.
  end
  local function pool(kind, input, before, after, counts_padding)
    local attrs = { kernel_shape = a.kernel, strides = stride, pads = joined(before, after) }
    attrs.count_include_pad = counts_padding
    return g:add(kind, input, attrs)
  end
  local function mean(input) return pool("AveragePool", pad_with(g, input, pad, far, 0), none, none) end

  if a.pool_type == "max" then
    if fits and not is_v1 then return pool("MaxPool", operand, pad, far) end
    if x.dtype == "float16" or x.dtype:find "int8" then operand = g:cast(operand, "float32") end
    return pool("MaxPool", pad_with(g, operand, pad, far, is_v1 and 0 or LOWEST[operand.dtype]), none, none)
  elseif a.pool_type ~= "avg" or is_v1 then
    return a.pool_type == "avg" and mean(operand) or mean(operand) * area
  end
  local counts_padding = a.count_include_pad ~= false
  if fits and (not counts_padding or math.max(table.unpack(overhang)) == 0) then
    return pool("AveragePool", operand, pad, far, counts_padding)
  end
  local counted = pad_with(g, g:full(1, joined({ 1, 1 }, spatial(g, a, x.shape))), pad, pad, counts_padding and 1 or 0)
  return mean(operand) / pool("AveragePool", pad_with(g, counted, none, overhang, 0), none, none)
end

local function pool_all(g, a, x, operand)
  if a.pool_type == "max" then return g:GlobalMaxPool(operand) end
  if a.pool_type == "avg" then return g:GlobalAveragePool(operand) end
  return g:ReduceSum(g:number(operand), g:part({ 2, 3, 4 }, 1, #x.shape - 2))
end

local function pooling(g, a, x, is_v1)
  local operand, power = channels_second(g, a, g:cast(x, g.dtype)), a.pool_type == "lp" and a.p_value or 1
  if power > 1 then operand = g:Pow(operand, power) end
  local y = a.global_pool and pool_all(g, a, x, operand) or pool_windows(g, a, x, operand, is_v1)
  if power > 1 then y = g:Sign(y) * g:Pow(g:Abs(y), 1 / power) end
  return in_layout(g, a, y)
end

function converters.Pooling(g, a, x) return pooling(g, a, x, false) end

function converters.Pooling_v1(g, a, x) return pooling(g, a, x, true) end

---The matrix that takes `from` values to the means of `to` windows over them.
local function averaging(g, from, to)
  local matrix = nd.zeros({ from, to }, { dtype = g.dtype })
  for i = 1, to do
    local first, last = (i - 1) * from // to + 1, (i * from + to - 1) // to
    matrix[{ { first, last }, i }] = 1 / (last - first + 1)
  end
  return matrix
end

function converters._contrib_AdaptiveAvgPooling2D(g, _, x)
  local height, width = g:fixed(g.shape[3]), g:fixed(g.shape[4])
  if height * width == 1 then return g:GlobalAveragePool(x) end
  local rows, columns = averaging(g, g:fixed(x.shape[3]), height), averaging(g, g:fixed(x.shape[4]), width)
  return g:MatMul(g:constant(rows.T), g:MatMul(x, g:constant(columns)))
end

function converters.UpSampling(g, a, x, ...)
  if a.sample_type == "bilinear" then
    local side, pad = 2 * a.scale - a.scale % 2, a.scale // 2
    local layer = { kernel = { side, side }, stride = { a.scale, a.scale }, dilate = {}, num_group = x.shape[2] }
    return convolve(g, "ConvTranspose", layer, { pad, pad }, nil, x, ...)
  end
  local parts, total = {}, nil
  for i, input in ipairs { x, ... } do
    local scale = input.shape[3] == x.shape[3] and a.scale or g:fixed(g.shape[3]) // g:fixed(input.shape[3])
    local attrs = { mode = "nearest", nearest_mode = "floor", coordinate_transformation_mode = "asymmetric" }
    parts[i] = g:Resize(input, false, g:literal({ 1, 1, scale, scale }, "float32"), attrs)
    total = total and total + parts[i] or parts[i]
  end
  return a.multi_input_mode == "sum" and total or g:concat(parts, 1)
end

function converters._contrib_BilinearResize2D(g, a, x)
  local corners = a.align_corners and "align_corners" or "pytorch_half_pixel"
  return g:Resize(x, false, false, g.shape, { mode = "linear", coordinate_transformation_mode = corners })
end

return converters
