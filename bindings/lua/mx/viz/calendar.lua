-- An axis of a chart whose values are seconds since 1970, with its ticks on round dates or times.
local Axis = require "mx.viz.axis"
local dates = require "mx.io.table.dates"
local errors = require "mx.internal.errors"

---@class mx.Calendar: mx.Axis
---@overload fun(low: number, high: number, most_ticks: integer): mx.Calendar
local Calendar = Axis:extend "Calendar"

local HOUR, DAY, MONTH = 3600, dates.DAY, 2629746 -- The mean month.
local YEAR, EARLIEST, LATEST = 12 * MONTH, -62135596800, 253402300799 -- Of the years 1 to 9999.
local STEPS = {
  1, 5, 15, 60, 300, 900, HOUR, 3 * HOUR, 6 * HOUR, 12 * HOUR, DAY, 2 * DAY, 7 * DAY, 14 * DAY,
  MONTH, 3 * MONTH, 6 * MONTH, YEAR, 2 * YEAR, 5 * YEAR, 10 * YEAR, 50 * YEAR, 200 * YEAR, 1000 * YEAR,
}

---The start of the month that begins near `seconds`.
local function month_start(seconds)
  local midnight = (seconds + MONTH // 2) // DAY * DAY
  return midnight - (tonumber(dates.format(midnight):sub(-2)) - 1) * DAY
end

local function label_of(seconds, step)
  local text = dates.format(seconds, true)
  if step >= DAY then return text:sub(1, step >= YEAR and 4 or step >= MONTH and 7 or 10) end
  return text:sub(6, step >= 60 and 16 or 19)
end

function Calendar:init(low, high, most_ticks)
  if low > high then low, high = 0, 0 end -- There is nothing to draw.
  if low < EARLIEST or high > LATEST then
    errors.raise("dates: expected seconds since 1970, got %g", low < EARLIEST and low or high)
  end
  if high - low < 1 then low, high = low - DAY, high + DAY end
  local choice = 1
  while STEPS[choice + 1] and STEPS[choice] * most_ticks < high - low do choice = choice + 1 end
  local step = STEPS[choice]
  self.low, self.high, self.ticks = low, high, {}
  for multiple = math.floor(low / step), math.ceil(high / step) do
    local value = step >= MONTH and month_start(multiple * step) or multiple * step
    local is_shown = value >= low and value <= high
    self.ticks[#self.ticks + 1] = is_shown and { value = value, label = label_of(value, step) } or nil
  end
end

return Calendar
