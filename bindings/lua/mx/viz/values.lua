-- Reads what users give to be drawn: numbers, and options.
local arguments = require "mx.internal.arguments"
local autograd = require "mx.autograd"
local core = require "mx.core"
local errors = require "mx.internal.errors"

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
