-- Importers of Resize and Upsample.
--
-- Every mode is separable. Along an axis, each element of the result is a weighted sum of a few taps of the input, so a
-- resize is a few gathers for each axis. The usual cases for images have kernels of their own.
local axes = require "mx.np.axes"
local common = require "mx.onnx.importers.common"
local errors = require "mx.internal.errors"
local known = require "mx.onnx.load.known"
local nd = require "mx.nd"
local np = require "mx.np"

local importers = {} ---@type table<string, mx.onnx.Importer>

---One axis of a resize.
---@class mx.onnx.Stretch
---@field axis integer
---@field from integer The input's length.
---@field to integer The result's.
---@field scale number
---@field start number The region of interest, as fractions of the axis.
---@field stop number

---Scales are float32, and which pixel is nearest depends on how they round.
local function single(x) return (string.unpack("f", string.pack("f", x))) end

local function half_pixel(i, s) return (i + 0.5) / s.scale - 0.5 end

---Where positions of the result lie in the input.
---@type table<string, fun(i: mx.NDArray, s: mx.onnx.Stretch): mx.NDArray>
local TRANSFORMS = {
  half_pixel = half_pixel,
  half_pixel_symmetric = function(i, s)
    return half_pixel(i, s) + s.from / 2 * (1 - s.to / single(s.scale * s.from))
  end,
  pytorch_half_pixel = function(i, s) return s.to > 1 and half_pixel(i, s) or i end,
  align_corners = function(i, s) return i * (s.from - 1) / math.max(s.to - 1, 1) end,
  asymmetric = function(i, s) return i / s.scale end,
  tf_half_pixel_for_nn = function(i, s) return (i + 0.5) / s.scale end,
  tf_crop_and_resize = function(i, s)
    if s.to == 1 then return i + (s.start + s.stop) / 2 * (s.from - 1) end
    return i * (s.stop - s.start) * (s.from - 1) / (s.to - 1) + s.start * (s.from - 1)
  end,
}

local ROUNDINGS = {
  round_prefer_floor = function(x) return nd.ceil(x - 0.5) end,
  round_prefer_ceil = function(x) return nd.floor(x + 0.5) end,
  floor = function(x) return nd.floor(x) end,
  ceil = function(x) return nd.ceil(x) end,
}

---What opset 10 and Upsample do.
local function round_by_direction(x, s) return s.scale < 1 and nd.ceil(x) or nd.floor(x) end

local function clamped(positions, s) return nd.clip(positions, 0, s.from - 1):astype "int64" end

local function interpolate(x, s, centres, how)
  local zoom = how.antialias and math.min(s.scale, 1) or 1
  local reach = math.ceil((how.mode == "cubic" and 2 or 1) / zoom)
  local positions = nd.floor(centres) + nd.expand_dims(common.steps(2 * reach, x, centres.dtype) + (1 - reach), 1)
  local distances = nd.abs(positions - centres) * zoom
  local weights = how.mode == "cubic" and common.cubic(distances, how.a) or nd.relu(1 - distances)
  if how.excludes_outside then weights = weights * positions:ge(0) * positions:lt(s.from) end
  weights, positions = weights / nd.sum(weights, { axis = 0 }), clamped(positions, s)
  local y
  for tap = 1, 2 * reach do
    local term = nd.take(x, positions[tap], s.axis) * common.along(weights[tap], s.axis, x.ndim)
    y = y and y + term or term
  end
  return y
end

local function resize_axis(x, s, how)
  if s.to == 0 then return common.slice(x, s.axis, 0, 0) end
  local is_nearest = how.mode == "nearest"
  local centres = TRANSFORMS[how.transform](common.steps(s.to, x, is_nearest and "float32" or "float64"), s)
  if is_nearest then
    x = nd.take(x, clamped(how.round(centres, s), s), s.axis)
  else
    x = interpolate(x, s, common.cast(centres, x.dtype), how)
  end
  if how.transform ~= "tf_crop_and_resize" then return x end
  centres = common.cast(centres, "float32")
  local is_inside = common.along(centres:ge(0) * centres:le(s.from - 1), s.axis, x.ndim)
  return np.where(is_inside, x, common.full({}, how.outside, x))
end

---@return mx.NDArray? y If one of our kernels for images gives the same.
local function resize_image(x, stretches, how)
  local rows, columns = stretches[1], stretches[2]
  if x.ndim ~= 4 or #stretches ~= 2 or rows.axis ~= 2 or not common.is_float(x) or x.size == 0 then return nil end
  for _, s in ipairs(stretches) do
    if s.to < 2 or s.scale ~= single(s.to / s.from) or how.antialias and s.scale < 1 then return nil end
  end
  local is_centred = how.transform == "half_pixel" or how.transform == "pytorch_half_pixel"
  if how.mode == "linear" and (is_centred or how.transform == "align_corners") then
    return nd.contrib.BilinearResize2D(x, { height = rows.to, width = columns.to, align_corners = not is_centred })
  end
  local rounds_down = how.round == ROUNDINGS.floor or how.round == round_by_direction
  local rounds_off = how.round == ROUNDINGS.round_prefer_floor or how.round == ROUNDINGS.round_prefer_ceil
  local repeats = how.transform == "asymmetric" and rounds_down or is_centred and rounds_off
  if how.mode == "nearest" and repeats and rows.scale == columns.scale and rows.scale % 1 == 0 then
    return nd.UpSampling(x, { scale = math.tointeger(rows.scale), sample_type = "nearest" })
  end
end

---@param stretches mx.onnx.Stretch[] Of the axes that change, in order.
local function resize(x, stretches, how)
  if #stretches == 0 then return x end
  local y = resize_image(x, stretches, how)
  if y then return y end
  y = how.mode == "nearest" and x or common.widen(x)
  for _, s in ipairs(stretches) do y = resize_axis(y, s, how) end
  if y.dtype ~= x.dtype and not common.is_float(x) then
    y = nd.clip(np.rint(y), table.unpack(common.RANGES[x.dtype]))
  end
  return common.cast(y, x.dtype)
end

local function given(array) return array and array.size > 0 and known.list(array) or nil end

---@return mx.onnx.Stretch[]
local function stretches_of(x, how, region, scales, sizes)
  if (scales == nil) == (sizes == nil) then errors.raise "expected either 'scales' or 'sizes'" end
  local chosen, all = axes.list(how.axes, x.ndim), {}
  common.check_count(scales and "scales" or "sizes", scales or sizes, #chosen)
  region = how.transform == "tf_crop_and_resize" and region
  if region then common.check_count("roi", region, 2 * #chosen) end
  local shared
  for i, axis in ipairs(chosen) do
    local from = x.shape[axis + 1]
    local scale = scales and scales[i] or from == 0 and 1.0 or single(sizes[i] / from)
    if not (scale >= 0 and scale * from < 2 ^ 53) then errors.raise("cannot scale axis %d by %s", axis, scale) end
    local to = sizes and sizes[i] or math.floor(single(scale * from))
    all[i] = { axis = axis, from = from, to = to, scale = scale, start = 0, stop = 1 }
    if region then all[i].start, all[i].stop = region[i], region[#chosen + i] end
    shared = sizes and how.share_scale and how.share_scale(shared or scale, scale)
  end
  local changing = {}
  for _, s in ipairs(all) do
    if shared then s.scale, s.to = shared, math.floor(single(shared * s.from) + 0.5) end
    if s.scale ~= 1 or s.to ~= s.from or s.start ~= 0 or s.stop ~= 1 then changing[#changing + 1] = s end
  end
  table.sort(changing, function(a, b) return a.axis < b.axis end)
  return changing
end

function importers.Upsample(node)
  local mode = node:choice("mode", "nearest", { nearest = "nearest", linear = "linear", bilinear = "linear" })
  local how = { mode = mode, transform = "asymmetric", round = round_by_direction }
  local preset = node.opset < 9 and node:floats "scales"
  common.settings(node, 2)
  return function(x, scales) return resize(x, stretches_of(x, how, nil, preset or given(scales)), how) end
end

function importers.Resize(node)
  if node.opset < 11 then return importers.Upsample(node) end
  local names = {}
  for name in pairs(TRANSFORMS) do names[name] = name end
  local policy = node:choice("keep_aspect_ratio_policy", "stretch", common.words "not_larger not_smaller stretch")
  local how = {
    mode = node:choice("mode", "nearest", common.words "cubic linear nearest"),
    transform = node:choice("coordinate_transformation_mode", "half_pixel", names),
    round = node:choice("nearest_mode", "round_prefer_floor", ROUNDINGS),
    a = node:float("cubic_coeff_a", -0.75),
    antialias = node:flag "antialias",
    excludes_outside = node:flag "exclude_outside",
    outside = node:float("extrapolation_value", 0),
    axes = node:ints("axes", false) or nil,
    share_scale = ({ not_larger = math.min, not_smaller = math.max })[policy],
  }
  common.settings(node, 2, 3)
  return function(x, region, scales, sizes)
    return resize(x, stretches_of(x, how, given(region), given(scales), given(sizes)), how)
  end
end

return importers
