-- Decides the type of each column, and how its numbers and dates are written, from what the survey has counted. Where
-- the cells allow two readings, the file's other columns may settle it, and otherwise the user is asked.
local errors = require "mx.internal.errors"
local tables = require "mx.internal.tables"

---@class mx.io.Sighting The cells of a column that have some trait.
---@field count integer
---@field line integer Of the first.
---@field text string

---@class mx.io.Findings By the traits that bindings/c/io/survey.c lists. One that no cell has is absent.
---@field different_words integer Up to 4.
---@field [string] mx.io.Sighting

---@class mx.io.ColumnPlan
---@field name string
---@field place string "column 2 ('age')"
---@field found mx.io.Findings
---@field type mx.ColumnType|"unused"|nil
---@field is_asked boolean? Whether the options gave the type.
---@field is_verbatim boolean? Whether the file marks it as text.
---@field is_whole boolean? Whether int64 holds it.
---@field decimal string?
---@field date_order string?
---@field first_year integer?
---@field gaps string[]? The texts that are gaps in a column of text.
---@field values mx.NDArray Once it is filled.
---@field texts string? A buffer, which has a length and `sub` too.

local typing = {}

---In any case, among numbers, dates and booleans.
typing.GAPS = {
  "na", "n/a", "n.a.", "#n/a", "#na", "<na>", "nan", "-nan", "nat", "null", "none", "nil", "missing", "\\N", "?", ".",
  "-", "--", "\u{2013}", "\u{2014}",
}

-- Among text, only what is no name or answer: Nan is a name, and None an answer.
local TEXT_GAPS = { "N/A", "n/a", "N/a", "#N/A", "#n/a", "<NA>", "NaN", "nan", "NAN", "null", "NULL", "\\N", "?" }

local RARE, FEW_WORDS, MANY_CELLS, POSIX_FIRST_YEAR = 20, 3, 10, 1969
local KINDS, ORDERS = { "number", "date", "boolean" }, { "dmy", "mdy", "ymd" }
local EXPECTED = { number = "a number", date = "a date", boolean = "true or false" }

local function count(sighting) return sighting and sighting.count or 0 end

---@class mx.io.TypingContext
---@field source mx.io.CsvSource
---@field given mx.io.TableOptions

---@param context mx.io.TypingContext
---@param plan mx.io.ColumnPlan
---@param sighting mx.io.Sighting
---@param problem string Follows the cell's text. "TYPE" stands for the start of the option that sets the column's type.
local function refuse(context, plan, sighting, problem)
  local key = plan.name:find "^[%a_][%w_]*$" and plan.name or ("[%q]"):format(plan.name)
  problem = problem:gsub("TYPE('%a+')", function(type) return ("types = {%s = %s}"):format(key, type) end)
  local shown = errors.show(sighting.text)
  errors.raise("cannot load '%s': line %d, %s: %s %s", context.source.path, sighting.line, plan.place, shown, problem)
end

---A few strays among values of one kind are a mistake, or a word for a gap. Many different ones show that the column
---is text, as ticket numbers are.
---@param context mx.io.TypingContext
---@param plan mx.io.ColumnPlan
---@param kind string
---@return boolean has_strays
local function check_strays(context, plan, kind)
  local found = plan.found
  local typed, strays, different, first = count(found[kind]), count(found.word), found.different_words, found.word
  for _, other in ipairs(KINDS) do
    local sighting = other ~= kind and found[other]
    if sighting then
      strays, different = strays + sighting.count, different + sighting.count
      first = first and first.line <= sighting.line and first or sighting
    end
  end
  local are_few = typed > strays and (different <= FEW_WORDS or strays * RARE <= typed)
  if strays > 0 and (are_few or different == 1 and typed >= MANY_CELLS) then
    local form = "is not %s, unlike %d other cells; list it in the option missing if it is a gap, or give TYPE'text'%s"
    local is_on_top = first.line == context.source.first_line and not context.source.is_json
    local advice = is_on_top and "; for a line of names or units, see skip_rows and header_rows" or ""
    refuse(context, plan, first, form:format(EXPECTED[kind], typed, advice))
  end
  return strays > 0
end

---Whether whole numbers are really ids, which as numbers would lose digits.
---@param context mx.io.TypingContext
---@param plan mx.io.ColumnPlan
---@return boolean
local function are_ids(context, plan)
  local found = plan.found
  local sign = found.padded and count(found.digits) == found.number.count and found.padded
      or not found.point_fraction and found.huge
  if sign and found.other_length and sign.count * RARE <= found.number.count then
    refuse(context, plan, sign, "would lose digits as a number, unlike the rest; give TYPE'text' or TYPE'number'")
  end
  return sign and true or false
end

---@param context mx.io.TypingContext
---@param plan mx.io.ColumnPlan
---@return mx.ColumnType
local function choose_type(context, plan)
  local found, kind = plan.found, nil
  for _, each in ipairs(KINDS) do
    if count(found[each]) > count(found[kind]) then kind = each end
  end
  if not kind or kind == "number" and found.number.count > count(found.word) and are_ids(context, plan) then
    return "text"
  end
  return check_strays(context, plan, kind) and "text" or kind
end

---What all the columns that show a choice agree on.
---@param plans mx.io.ColumnPlan[]
---@param key string
---@return any
local function shared_choice(plans, key)
  local choice
  for _, plan in ipairs(plans) do
    if choice and plan[key] and plan[key] ~= choice then return nil end
    choice = choice or plan[key]
  end
  return choice
end

---@param context mx.io.TypingContext
---@param plan mx.io.ColumnPlan
local function check_units(context, plan)
  local found = plan.found
  if found.maybe_a_list and not (found.spaced or found.currency or context.given.thousands) then
    refuse(context, plan, found.maybe_a_list, "may be one number or several; give thousands = ' ', or TYPE'text'")
  elseif plan.is_asked then
    return
  elseif found.other_currency then
    refuse(context, plan, found.other_currency, ("is in another currency than %s; give TYPE'text', or TYPE'number' "
      .. "to drop the currencies"):format(errors.show(found.currency.text)))
  elseif found.percentage and found.above_one then
    refuse(context, plan, found.above_one, ("may lack the percent sign of %s; give TYPE'number' to take it as it "
      .. "stands"):format(errors.show(found.percentage.text)))
  end
end

---Numbers become integers if they can, and text if only that keeps their digits.
---@param context mx.io.TypingContext
---@param plan mx.io.ColumnPlan
local function choose_precision(context, plan)
  local found = plan.found
  local has_fractions = found[plan.decimal == "," and "comma_fraction" or "point_fraction"]
  local has_gaps = count(found.number) + count(found.boolean) < context.source.rows
  if not (plan.is_asked or has_fractions) then plan.type = "integer" end
  plan.is_whole = plan.type == "integer" and not has_gaps
  if not found.wide or plan.is_whole or plan.is_asked and plan.type == "number" then return end
  if plan.is_asked or has_fractions then
    refuse(context, plan, found.wide, "would be rounded beside gaps or fractions; give TYPE'text' or TYPE'number'")
  end
  plan.type = "text"
end

---A file with semicolons is presumed to have decimal commas, and any other decimal points. Money seldom has three
---decimals, so in an amount the other mark groups thousands, and a presumed point before three digits is in doubt.
---@param context mx.io.TypingContext
---@param plans mx.io.ColumnPlan[]
local function settle_numbers(context, plans)
  for _, plan in ipairs(plans) do
    local point, comma = count(plan.found.point), count(plan.found.comma)
    plan.decimal = context.given.decimal or point + comma > 0 and (point >= comma and "." or ",") or nil
  end
  local shared, presumed = shared_choice(plans, "decimal"), context.source.separator == ";" and "," or "."
  for _, plan in ipairs(plans) do
    local doubtful = plan.found[presumed == "." and "either_comma" or "either_point"]
    if plan.found.currency then doubtful = presumed == "." and plan.found.either_point or nil end
    if doubtful and not (plan.decimal or shared) then
      refuse(context, plan, doubtful, "has two readings; give decimal = '.' or decimal = ','")
    end
    plan.decimal = plan.decimal or shared or presumed
    check_units(context, plan)
    choose_precision(context, plan)
  end
end

---The orders that fit every date of a column. With slashes or dots, a short year comes first only if it must.
---@param found mx.io.Findings
---@return string[]
local function possible_orders(found)
  local orders = {}
  for _, order in ipairs(ORDERS) do
    if not found["not_" .. order] and (order ~= "ymd" or found.dashes or not orders[1]) then
      orders[#orders + 1] = order
    end
  end
  return orders
end

---@param context mx.io.TypingContext
---@param plan mx.io.ColumnPlan
---@param shared string?
---@return string
local function choose_order(context, plan, shared)
  local found, orders = plan.found, possible_orders(plan.found)
  if not orders[1] then
    local early, late = found.not_dmy, found.not_mdy
    if late.line < early.line then early, late = late, early end
    refuse(context, plan, late, ("has its day and month in another order than %s on line %d; correct the file, or give "
      .. "TYPE'text'"):format(errors.show(early.text), early.line))
  end
  if tables.set(orders)[shared or ""] then return shared --[[@as string]] end
  local doubtful = orders[2] and (found.day_or_month or not found.not_ymd and found.dashes)
  if doubtful then
    refuse(context, plan, doubtful, ("could be read in more than one order; give date_order = '%s'")
      :format(table.concat(orders, "' or '")))
  end
  return orders[1]
end

---@param context mx.io.TypingContext
---@param plans mx.io.ColumnPlan[]
local function settle_dates(context, plans)
  local given = context.given
  for _, plan in ipairs(plans) do
    local orders = possible_orders(plan.found)
    plan.date_order = given.date_order or not orders[2] and orders[1] or nil
  end
  local shared = shared_choice(plans, "date_order")
  for _, plan in ipairs(plans) do
    plan.date_order = plan.date_order or choose_order(context, plan, shared)
    plan.first_year = given.first_year or POSIX_FIRST_YEAR
    local doubtful = not given.first_year and plan.found[plan.date_order == "ymd" and "first_open" or "last_open"]
    if doubtful then
      refuse(context, plan, doubtful, "could be in either century; give the earliest that a short year can be, as in "
        .. "first_year = 1930")
    end
  end
end

---@param context mx.io.TypingContext
---@param plan mx.io.ColumnPlan
---@return string[]
local function gaps_among_text(context, plan)
  local listed = context.given.missing or {}
  if plan.is_asked or plan.is_verbatim then return listed end
  return tables.join(listed, TEXT_GAPS, { not plan.found.code and "NA" or nil }) -- Beside EU or US, NA is a place.
end

---Completes the plans.
---@param source mx.io.CsvSource That has been surveyed.
---@param given mx.io.TableOptions
---@param plans mx.io.ColumnPlan[]
function typing.decide(source, given, plans)
  local context, numbers, dates = { source = source, given = given }, {}, {}
  for _, plan in ipairs(plans) do
    plan.type = plan.type or plan.is_verbatim and "text" or choose_type(context, plan)
    if plan.type == "number" or plan.type == "integer" then numbers[#numbers + 1] = plan end
    if plan.type == "date" then dates[#dates + 1] = plan end
    plan.is_whole = plan.type == "boolean" and count(plan.found.boolean) + count(plan.found.number) == source.rows
  end
  settle_numbers(context, numbers)
  settle_dates(context, dates)
  for _, plan in ipairs(plans) do plan.gaps = plan.type == "text" and gaps_among_text(context, plan) or nil end
end

return typing
