-- An axis of a chart: its range, widened to round numbers, and its ticks.
local Object = require "mx.internal.class"
local terminal = require "mx.internal.terminal"

---@class mx.Axis: mx.Object
---@field low number
---@field high number
---@field is_log boolean The range and the ticks' values are then exponents of ten.
---@field ticks { value: number, label: string }[]
---@overload fun(low: number, high: number, most_ticks: integer, options: table<string, boolean?>): mx.Axis
local Axis = Object:extend "Axis"

local LARGEST, SMALLEST_SPAN = 1e307, 1e-300 -- Within these, no difference or step overflows or vanishes.

local function round_step(least)
  local power = 10 ^ math.floor(math.log(least, 10))
  for _, factor in ipairs { 1, 2, 5 } do
    if factor * power >= least * (1 - 1e-9) then return factor * power end
  end
  return 10 * power
end

local function label_of(value, step, largest)
  if value == 0 then return "0" end
  local exponent, decimals = math.floor(math.log(largest, 10) + 1e-9), -math.floor(math.log(step, 10) + 1e-9)
  local text = (exponent >= 6 or exponent < -4) and ("%%.%dg"):format(exponent + decimals + 1):format(value)
      or ("%%.%df"):format(math.max(decimals, 0)):format(value)
  return (text:gsub("[^%w+-]+", ".")) -- Whatever the locale's decimal mark.
end

function Axis:init(low, high, most_ticks, options)
  if low > high then low, high = 0, 1 end -- There is nothing to draw.
  low, high = math.min(math.max(low, -LARGEST), LARGEST) + 0.0, math.max(math.min(high, LARGEST), -LARGEST) + 0.0
  if high - low <= math.max(math.abs(high) * 1e-12, SMALLEST_SPAN) then
    local margin = math.abs(high) > SMALLEST_SPAN and math.abs(high) / 10 or 1
    low, high = low - margin, high + margin
  end
  local step = math.max(round_step((high - low) / most_ticks), (options.is_log or options.is_whole) and 1 or 0)
  local first, last = math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9)
  last = math.max(last, first + 1)
  self.low, self.high, self.is_log, self.ticks = first * step, last * step, options.is_log or false, {}
  for multiple = first, last do
    local value, label = multiple * step, nil
    if self.is_log then
      label = math.abs(value) <= 4 and label_of(10 ^ value, 10 ^ value, 10 ^ value) or ("1e%.0f"):format(value)
    end
    label = label or label_of(value, step, math.max(-self.low, self.high))
    self.ticks[#self.ticks + 1] = { value = value, label = label }
  end
end

---@param value number
---@return number share From 0 at the low end to 1 at the high one.
function Axis:share(value) return math.min(math.max((value - self.low) / (self.high - self.low), 0), 1) end

---@return integer characters
function Axis:widest_label()
  local widest = 0
  for _, tick in ipairs(self.ticks) do widest = math.max(widest, terminal.length(tick.label)) end
  return widest
end

return Axis
