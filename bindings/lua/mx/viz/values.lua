-- What users give to be drawn: numbers, names and options.
local arguments = require "mx.internal.arguments"
local autograd = require "mx.autograd"
local core = require "mx.core"
local errors = require "mx.internal.errors"
local nd = require "mx.nd"
local tables = require "mx.internal.tables"
local terminal = require "mx.internal.terminal"

local values = {}

---@param who string
---@param given any An array of any shape, or a list of numbers or of arrays of one element.
---@return number[]
function values.list(who, given)
  if core.is_array(given) then
    return given.size == 0 and {} or autograd.pause(function() return given:reshape { -1 }:totable() end)
  elseif type(given) ~= "table" or given[1] == nil and next(given) then
    errors.raise("%s: expected an array or a list of numbers, got %s", who, errors.show(given))
  end
  local numbers = {}
  for i = 1, #given do
    local item = given[i]
    numbers[i] = core.is_array(item) and item.size == 1 and item:item() or item
    if type(numbers[i]) ~= "number" then
      errors.raise("%s: expected a number as item %d, got %s", who, i, errors.show(item))
    end
  end
  return numbers
end

---@param value any
---@return boolean
function values.is_series(value)
  return type(value) == "table" or core.is_array(value) and value.ndim > 0 and value.size ~= 1
end

---Whether a table is of options, and not of series by name.
---@param value any
---@return boolean
function values.are_options(value)
  if type(value) ~= "table" or value[1] ~= nil then return false end
  for name, item in pairs(value) do
    if name ~= "labels" and (type(item) == "table" or core.is_array(item)) then return false end
  end
  return true
end

---@param who string
---@param given any One series, a matrix with one in each column, a list of them, or a table of them by name.
---@return number[][] series
---@return string[] names
function values.series(who, given)
  local series, names = {}, {}
  if core.is_array(given) and given.ndim > 2 then
    errors.raise("%s: expected a vector or a matrix, got shape %s", who, given.shape)
  elseif core.is_array(given) and given.ndim == 2 and #given > 1 then
    local flat, count = values.list(who, given), given.shape[2]
    for column = 1, count do series[column] = {} end
    for i, y in ipairs(flat) do series[(i - 1) % count + 1][(i - 1) // count + 1] = y end
  elseif type(given) == "table" and values.is_series(given[1]) then
    for i, numbers in ipairs(given) do series[i] = values.list(who, numbers) end
  elseif type(given) == "table" and given[1] == nil and type(next(given)) == "string" then
    local by_name = {}
    for name, numbers in pairs(given) do by_name[tostring(name)] = numbers end
    names = tables.sorted_keys(by_name)
    for i, name in ipairs(names) do series[i] = values.list(("%s: '%s'"):format(who, name), by_name[name]) end
  else
    series[1] = values.list(who, given)
  end
  return series, names
end

---A number in a few characters; nothing for one that is missing.
---@param x number|false
---@return string
function values.label(x)
  if not x or x ~= x then return "" end
  local size = math.abs(x + 0.0)
  local format = size < 1e9 and (size >= 100 or x % 1 == 0) and "%.0f" or size >= 0.01 and size < 1 and "%.2f" or "%.3g"
  return (format:format(x + 0.0):gsub("[^%w+-]+", ".")) -- Whatever the locale's decimal mark.
end

---@param who string
---@param given any A list of texts, numbers or booleans, or an array.
---@return string[]
function values.names(who, given)
  local items, names = core.is_array(given) and values.list(who, given) or given, {}
  if type(items) ~= "table" or items[1] == nil and next(items) then
    errors.raise("%s: expected a list of names, got %s", who, errors.show(given))
  end
  for i, item in ipairs(items) do
    local number = type(item) == "number" and (math.tointeger(item) or item ~= item and "NaN" or ("%.7g"):format(item))
    names[i] = terminal.printable(tostring(number or item))
  end
  return names
end

---The order of names: numbers by their values, and then text.
---@param a any
---@param b any
---@return boolean
function values.precedes(a, b)
  local first, second = tonumber(a) or math.huge, tonumber(b) or math.huge
  return first < second or first == second and tostring(a) < tostring(b)
end

---@param count integer
---@param first? integer 1 by default.
---@return string[] names
function values.counting(count, first)
  local names = {}
  for i = 1, count do names[i] = tostring((first or 1) + i - 1) end
  return names
end

---@param x number
---@return boolean
function values.is_finite(x) return x - x == 0 end

---Widens a range to hold the finite numbers of a list. With none at all, `low` is above `high`.
---@param numbers number[]
---@param low? number
---@param high? number
---@return number low
---@return number high
function values.extent(numbers, low, high)
  low, high = low or math.huge, high or -math.huge
  for i = 1, #numbers do
    local x = numbers[i]
    if x < low and x > -math.huge then low = x end
    if x > high and x < math.huge then high = x end
  end
  return low, high
end

---@param x number
---@param low number
---@param high number
---@return number share Where x lies, from 0 at `low` to 1 at `high`.
function values.share(x, low, high)
  local half_span = high / 2 - low / 2 -- A whole span may overflow.
  return half_span > 0 and math.min(math.max((x / 2 - low / 2) / half_span, 0), 1) or 0
end

---The extent of an array of floats.
---@param x mx.NDArray
---@return number low
---@return number high
function values.array_extent(x)
  local is_finite = (x - x):eq(0)
  local function filled(filler) return nd.where(is_finite, x, nd.zeros_like(x) + filler) end
  return filled(math.huge):min():item(), filled(-math.huge):max():item()
end

---The nearest elements, at another size of the first two axes.
---@param array mx.NDArray
---@param height integer
---@param width integer
---@return mx.NDArray
function values.resized(array, height, width)
  for axis, length in ipairs { height, width } do
    local indices = {}
    for i = 1, length do indices[i] = (2 * i - 1) * array.shape[axis] // (2 * length) end
    array = array:take(nd.array(indices, { dtype = "int64" }), { axis = axis - 1 })
  end
  return array
end

---@param who string
---@param signature mx.Argument[]
---@param given? table By name only.
---@return table<string, any>
function values.options(who, signature, given)
  if given ~= nil and (type(given) ~= "table" or given[1] ~= nil) then
    errors.raise("%s: expected a table of options, got %s", who, errors.show(given))
  end
  return (arguments.read(who, signature, given))
end

---The kind of an option such as `{0, 1}`.
values.RANGE = arguments.kind("a low and a higher number", function(range)
  return type(range) == "table" and math.type(range[1]) and math.type(range[2]) and range[1] < range[2]
      and values.is_finite(range[1]) and values.is_finite(range[2])
end)

return values
