-- How TableEncoder turns one column into features. What it learns of a column is plain data, which is what it saves.
local Column = require "mx.io.table.column"
local arguments = require "mx.internal.arguments"
local dates = require "mx.io.table.dates"
local errors = require "mx.internal.errors"
local find_places = require "mx.data.table_levels"
local nd = require "mx.nd"
local text = require "mx.io.text"

local features = {}

---@class mx.ColumnCoding
---@field name string
---@field type "number"|"date"|"text"
---@field flags_gaps boolean Whether a last feature says that the value is missing.
---@field missing? string[] More words for a gap, with which the training table was read.
---@field fill? number
---@field mean? number
---@field scale? number 0 if the values are all alike, and so no feature.
---@field cycles? string[] Of a date. Each gives a sine and a cosine.
---@field levels? string[] Each gives a feature.
---@field has_other? boolean Whether one more stands for all other levels.

local PERIODS = { year = 365.2425 * dates.DAY, week = 7 * dates.DAY, day = dates.DAY }
local ROWS_THAT_SHOW_IDS, NO_FEATURE = 20, -1

local FINITE = arguments.finite
features.MISSING = arguments.optional(arguments.list_of(arguments.string))

local function coding_with(type, fields)
  fields.name, fields.type, fields.flags_gaps = arguments.string, arguments.one_of(type), arguments.boolean
  fields.missing = features.MISSING
  return arguments.table_of(fields)
end

local CYCLES = arguments.list_of(arguments.one_of("year", "week", "day"))
features.CODING = arguments.either(
  coding_with("text", { levels = arguments.list_of(arguments.string), has_other = arguments.boolean }),
  arguments.either(coding_with("number", { fill = FINITE, mean = FINITE, scale = FINITE }),
    coding_with("date", { fill = FINITE, mean = FINITE, scale = FINITE, cycles = CYCLES })))

local function is_any(flags) return #flags > 0 and flags:max():item() ~= 0 end

---@param flags mx.NDArray
---@return integer? row The first at which it is not 0.
function features.first_row(flags)
  return is_any(flags) and math.tointeger(flags:astype "float64":argmax { axis = 0 }:item()) + 1 or nil
end

---A column's quantities, however its file happened to type it.
---@param column mx.io.Column
---@param type "number"|"date"
---@param who string
---@return mx.NDArray values float64, with NaN in the gaps.
function features.quantities(column, type, who)
  if column.type == "text" then column = column:as(type, who) end
  local values = column.values:astype "float64"
  if (column.type == "date") ~= (type == "date") and is_any(values:eq(values)) then
    errors.raise("%s: expected %ss, as in training, got %ss; see read_table's option types", who, type, column.type)
  end
  local row = features.first_row(values:abs():eq(math.huge))
  if row then errors.raise("%s: expected finite numbers, got %g in row %d", who, values:item(row), row) end
  return values
end

---@param values mx.NDArray
---@param value number
local function filled(values, value) return nd.where(values:eq(values), values, nd.zeros_like(values) + value) end

---@param values mx.NDArray With NaN in the gaps.
---@param who string
---@return table statistics The `fill`, and the `mean` and `scale` of the values once the gaps are filled.
---@return number span
function features.statistics(values, who)
  local sorted = Column("number", values):sorted()
  if not sorted then return { fill = 0, mean = 0, scale = 0 }, 0 end
  local fill, span = Column.median(sorted), sorted:item(#sorted) - sorted:item(1)
  if span == 0 then return { fill = fill, mean = fill, scale = 0 }, 0 end
  values = filled(values, fill)
  local mean = values:mean():item()
  local scale = span * math.sqrt(((values - mean) / span):square():mean():item())
  if not FINITE.accepts(scale) then errors.raise("%s: its numbers are too large to be scaled", who) end
  return { fill = fill, mean = mean, scale = scale }, span
end

---The levels of a column, commonest first. Those that differ only in case or spacing are one, as most often spelled.
---@param column mx.io.Column
---@return any[] levels
---@return table<any, integer> counts
---@return integer gaps
function features.levels(column)
  local distinct, counts, gaps = column:tally()
  if column.type ~= "text" then return distinct, counts, gaps end
  local levels, level_of = {}, {}
  for _, spelling in ipairs(distinct) do
    local key = text.fold(spelling)
    local level = level_of[key]
    if key == "" then
      gaps = gaps + counts[spelling]
    elseif level then
      counts[level] = counts[level] + counts[spelling]
    else
      levels[#levels + 1], level_of[key] = spelling, spelling
    end
  end
  return Column.commonest_first(levels, counts), counts, gaps
end

---With too many levels, or nearly as many as rows, those that occur once say nothing of other rows. The levels are
---sorted, so that the features do not depend on the order of the rows.
local function learn_levels(column, max_levels)
  local all, counts, gaps = features.levels(column)
  local are_many = #all > max_levels or #column >= ROWS_THAT_SHOW_IDS and 2 * #all > #column
  local levels = {}
  for i = 1, math.min(#all, max_levels) do
    if counts[all[i]] > 1 or not are_many then levels[i] = Column.spell(all[i]) end
  end
  if #all == 1 and gaps == 0 then levels = {} end
  table.sort(levels, function(a, b) return text.fold(a) < text.fold(b) end)
  return { type = "text", levels = levels, has_other = #levels > 0 and #levels < #all }, gaps
end

---@param name string
---@param column mx.io.Column
---@param max_levels integer|false False for quantities.
---@param who string
---@return mx.ColumnCoding
function features.learn(name, column, max_levels, who)
  local coding, gaps, span
  if max_levels then
    coding, gaps = learn_levels(column, max_levels)
  else
    local type = column.type == "date" and "date" or "number"
    local values = features.quantities(column, type, who)
    coding, span = features.statistics(values, who)
    coding.type, gaps = type, values:ne(values):sum():item()
  end
  for _, cycle in ipairs(coding.type == "date" and { "year", "week", "day" } or {}) do
    coding.cycles = coding.cycles or {}
    local can_vary = span >= PERIODS[cycle] and (cycle ~= "day" or column:has_time())
    coding.cycles[#coding.cycles + 1] = can_vary and cycle or nil
  end
  coding.name, coding.flags_gaps, coding.missing = name, gaps > 0 and gaps < #column, column.origin.missing
  return coding --[[@as mx.ColumnCoding]]
end

---@param coding mx.ColumnCoding
---@return string[]
function features.names(coding)
  local names = { coding.type ~= "text" and coding.scale ~= 0 and coding.name or nil }
  local function add(suffix) names[#names + 1] = coding.name .. suffix end
  for _, cycle in ipairs(coding.type == "date" and coding.cycles or {}) do
    add(": sine of " .. cycle)
    add(": cosine of " .. cycle)
  end
  for _, level in ipairs(coding.type == "text" and coding.levels or {}) do add("=" .. level) end
  if coding.type == "text" and coding.has_other then add ": other" end
  if coding.flags_gaps then add ": missing" end
  return names
end

local function encode_levels(coding, column, who)
  local count = #features.names(coding)
  local gap, other = coding.flags_gaps and count - 1 or NO_FEATURE, coding.has_other and #coding.levels or NO_FEATURE
  return nd.one_hot(find_places(column, coding.levels, gap, other, who), count)
end

---@param coding mx.ColumnCoding
---@param column mx.io.Column Not empty.
---@param who string
---@return mx.NDArray[] parts float32 matrices, with a column for each of `names`.
function features.encode(coding, column, who)
  if coding.missing then column = column:without(coding.missing) end
  if coding.type == "text" then return { encode_levels(coding, column, who) } end
  local given = features.quantities(column, coding.type --[[@as "number"|"date"]], who)
  local values = filled(given, coding.fill)
  local parts = { coding.scale ~= 0 and (values - coding.mean) / coding.scale or nil }
  for _, cycle in ipairs(coding.type == "date" and coding.cycles or {}) do
    local angles = values % PERIODS[cycle] * (2 * math.pi / PERIODS[cycle])
    table.move({ angles:sin(), angles:cos() }, 1, 2, #parts + 1, parts)
  end
  parts[#parts + 1] = coding.flags_gaps and given:ne(given) or nil
  for i, part in ipairs(parts) do parts[i] = part:astype "float32":reshape { -1, 1 } end
  return parts
end

return features
