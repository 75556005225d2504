-- Seconds since 1970 as days of the Gregorian calendar, in UTC.
local dates = { DAY = 86400 }

local DAYS_IN_CYCLE, DAYS_BEFORE_1970, MICROSECONDS = 146097, 719468, 1000000

---Years are counted from March, in cycles of 400, which puts each leap day last.
---@param days integer Since 1970.
---@return integer year, integer month, integer day
local function calendar_day(days)
  local cycle, rest = (days + DAYS_BEFORE_1970) // DAYS_IN_CYCLE, (days + DAYS_BEFORE_1970) % DAYS_IN_CYCLE
  local year = (rest - rest // 1460 + rest // 36524 - rest // 146096) // 365
  local day = rest - (365 * year + year // 4 - year // 100)
  local month = (5 * day + 2) // 153
  return 400 * cycle + year + month // 10, (month + 2) % 12 + 1, day - (153 * month + 2) // 5 + 1
end

---As ISO 8601, to the microsecond.
---@param seconds number
---@param has_time boolean? Whether to give the time even at midnight.
---@return string
function dates.format(seconds, has_time)
  local whole = math.floor(seconds)
  local micro = math.floor((seconds - whole) * MICROSECONDS + 0.5)
  whole, micro = whole + micro // MICROSECONDS, micro % MICROSECONDS
  local day, time = ("%04d-%02d-%02d"):format(calendar_day(whole // dates.DAY)), whole % dates.DAY
  if not has_time and time == 0 and micro == 0 then return day end
  local fraction = micro > 0 and (".%06d"):format(micro):gsub("0+$", "") or ""
  return ("%s %02d:%02d:%02d%s"):format(day, time // 3600, time // 60 % 60, time % 60, fraction)
end

return dates
