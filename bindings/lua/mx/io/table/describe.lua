-- The summary of a table's columns.
local Column = require "mx.io.table.column"
local dates = require "mx.io.table.dates"

local FIELDS = { "name", "type", "missing", "distinct", "mean", "std", "min", "median", "max", "values" }
local COMMONEST, LONGEST = 3, 40 -- A longer cell would print with a count cut short.

---@param column mx.io.Column
---@return table<string, any>
local function of_categories(column)
  local distinct, counts, gaps = column:tally()
  local commonest = {}
  for i = 1, math.min(#distinct, COMMONEST) do commonest[i] = ("%s (%d)"):format(distinct[i], counts[distinct[i]]) end
  while commonest[2] and #table.concat(commonest, ", ") > LONGEST do table.remove(commonest) end
  return { missing = gaps, distinct = #distinct, values = table.concat(commonest, ", ") }
end

---@param column mx.io.Column
---@return table<string, any>
local function of_quantities(column)
  local sorted = column:sorted()
  if not sorted then return { missing = #column, distinct = 0 } end
  local count, least, most = #sorted, sorted:item(1) + 0.0, sorted:item(#sorted) + 0.0
  local steps = count > 1 and sorted[{ { 2, count } }]:ne(sorted[{ { 1, count - 1 } }]):sum():item() or 0
  local row = { missing = #column - count, distinct = math.tointeger(steps) + 1 }
  if column.type == "date" then
    row.values = ("%s to %s"):format(dates.format(least), dates.format(most))
    return row
  end
  local values = sorted:astype "float64"
  row.mean, row.min, row.median, row.max = values:mean():item(), least, Column.median(sorted), most
  row.std = math.sqrt((values - row.mean):square():sum():item() / (count - 1))
  return row
end

---@param names string[]
---@param columns mx.io.Column[]
---@return table[] summary Its columns, as mx.io.Table takes them.
return function(names, columns)
  local summary = {}
  for i, field in ipairs(FIELDS) do summary[i] = { field, { n = #columns } } end
  for position, column in ipairs(columns) do
    local row = ((column.type == "text" or column.type == "boolean") and of_categories or of_quantities)(column)
    row.name, row.type = names[position], column.type
    for i, field in ipairs(FIELDS) do summary[i][2][position] = row[field] end
  end
  return summary
end
