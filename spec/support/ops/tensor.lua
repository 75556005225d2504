-- A tensor is a plain table {shape, dtype, values, index?, channels_last?, stype?}, as fixtures and runners have it.
local compare = require("spec.support.compare")
local nd = require("mx").nd

local tensor = {}

-- Lists are slow, so a large tensor holds an `array` instead, and lists its values only if somebody reads them.
local MOST_LISTED = 4096
local listed_on_demand = {
  __index = function(t, key)
    if key ~= "values" or not t.array then return nil end
    t.values = select(2, compare.flatten(t.array))
    return t.values
  end,
}

function tensor.is_float(t) return t.dtype:find("float") ~= nil end

function tensor.size(shape)
  local size = 1
  for _, extent in ipairs(shape) do size = size * extent end
  return size
end

--- A shallow copy of a table, with some fields replaced.
function tensor.with(original, changes)
  local copy = {}
  for key, value in pairs(original) do copy[key] = value end
  for key, value in pairs(changes) do copy[key] = value end
  return setmetatable(copy, getmetatable(original))
end

function tensor.map(list, fn)
  local mapped = {}
  for i = 1, #list do mapped[i] = fn(list[i], i) end
  return mapped
end

function tensor.filled(like, value)
  return tensor.from_array(nd.full(like.shape, value, { dtype = like.dtype }))
end

function tensor.from_array(array)
  if array.ctx.device_type == "gpu" then array = array:copyto(require("mx").cpu()) end
  local t = { shape = { table.unpack(array.shape) }, dtype = array.dtype }
  if array.size > MOST_LISTED then
    t.array = array
  else
    t.values = select(2, compare.flatten(array))
  end
  return setmetatable(t, listed_on_demand)
end

local function is_unlisted(t) return t.array and not rawget(t, "values") end

--- Where `to_array` puts arrays, if not on the CPU.
tensor.context = nil

function tensor.to_array(t)
  local placement = { dtype = t.dtype }
  local array
  if is_unlisted(t) then
    array = t.array:astype(t.dtype):reshape(t.shape):copy()
  elseif #t.values == 0 then
    array = nd.zeros(t.shape, placement)
  else
    array = #t.shape == 0 and nd.array(t.values[1], placement) or nd.array(t.values, placement):reshape(t.shape)
  end
  if tensor.context then array = array:copyto(tensor.context) end
  if t.stype then return array:tostype(t.stype) end
  return t.channels_last and require("mx.core").to_channels_last(array) or array
end

local unit_noise = {} -- By seed.

--- A tensor of `like`'s shape and dtype, with repeatable values in [low, high] that float32 holds exactly.
function tensor.noise(like, seed, low, high)
  local size = tensor.size(like.shape)
  local unit = unit_noise[seed]
  if not unit or unit.size < size then
    math.randomseed(seed)
    local values, random = {}, math.random
    for i = 1, math.max(size, 1) do values[i] = random() end
    unit = nd.array(values, { dtype = "float64" })
    unit_noise[seed] = unit
  end
  unit = unit[{ { 1, size == 0 and 1 or size } }]
  local is_whole = like.index or not tensor.is_float(like)
  local drawn = is_whole and (unit * (high - low + 1) + low):floor() or (unit * (high - low) + low):astype("float32")
  local t = size == 0 and { values = {} } or tensor.from_array(drawn)
  return tensor.with(t, { shape = like.shape, dtype = like.dtype, index = like.index })
end

function tensor.describe(t) return compare.shape_text(t.shape) .. (t.dtype == "float32" and "" or " " .. t.dtype) end

-- compare.mismatch's rule, on arrays. Anything short of a clear pass, such as a NaN, is left to that function.
local function clearly_close(expected, actual, tolerance)
  local e, a = expected:astype("float64"), actual:astype("float64")
  local size = e:abs()
  local allowed = (size + math.max(size:mean():item(), 0.1)) * tolerance
  return allowed:max():item() < math.huge and (e - a):abs():le(allowed):sum():item() == e.size
end

--- Raises unless the shapes agree and the values are close; whole-number dtypes must be equal. Dtypes may differ.
function tensor.expect(what, expected, actual, tolerance)
  if not actual then error(what .. " is missing", 0) end
  local wanted, got = compare.shape_text(expected.shape), compare.shape_text(actual.shape)
  if wanted ~= got then error(("%s: expected shape %s, got %s"):format(what, wanted, got), 0) end
  tolerance = tensor.is_float(actual) and tolerance or 0
  if is_unlisted(expected) and is_unlisted(actual) and clearly_close(expected.array, actual.array, tolerance) then
    return
  end
  local problem = expected.values and compare.mismatch(expected.values, actual.values, tolerance)
  if problem then error(what .. ": " .. problem, 0) end
end

--- The same over tables of tensors by position.
function tensor.expect_all(what, expected, actual, tolerance)
  for position, t in pairs(expected or {}) do
    tensor.expect(what .. " " .. position, t, actual[position], tolerance)
  end
end

return tensor
