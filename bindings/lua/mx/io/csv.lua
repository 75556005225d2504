-- mx.io.read_csv: its options, and the choice of columns.
local core = require "mx.core"
local errors = require "mx.errors"
local find_layout = require "mx.io.csv_layout"
local options = require "mx.options"
local tables = require "mx.tables"
local trim = require("mx.io.text").trim

---@class mx.io.CsvOptions
---@field columns (string|integer)[]? By name, or by position from 1. The default is all that are not empty.
---@field categories (string|integer)[]? Columns of text, whose values are numbered from 0 as they first appear.
---@field dtype string? "float32" by default.
---@field missing number? What an empty cell gives; NaN by default.
---@field header boolean? Whether a row names the columns. Like the next two, it is found from the file by default.
---@field separator string?
---@field decimal "."|","|nil
---@field skip_rows integer? Lines to pass over first.

---@type table<string, [string, fun(value: any): any]>
local EXPECTED = {
  columns = { "a list of names or positions", function(value) return type(value) == "table" end },
  categories = { "a list of names or positions", function(value) return type(value) == "table" end },
  dtype = { "a dtype's name", function(value) return type(value) == "string" end },
  missing = { "a number", math.type },
  header = { "true or false", function(value) return type(value) == "boolean" end },
  separator = { "one character", function(value) return type(value) == "string" and value:find '^[^"\0\r\n]$' end },
  decimal = { "'.' or ','", function(value) return value == "." or value == "," end },
  skip_rows = { "a count", function(value) return math.type(value) == "integer" and value >= 0 end },
}

---@param given mx.io.CsvOptions?
---@return mx.io.CsvOptions
local function check(given)
  given = options.check("read_csv", given, tables.sorted_keys(EXPECTED))
  for key, value in pairs(given) do
    if not EXPECTED[key][2](value) then
      errors.raise("read_csv: expected %s for '%s', got %s", EXPECTED[key][1], key, tostring(value))
    end
  end
  return given
end

---@param name string
---@return string
local function folded(name) return (name:lower():gsub("%s+", " ")) end

---Finds columns by position, by exact name, or else by name in any case.
---@param path string
---@param width integer
---@param names string[]?
---@return fun(column: any): integer
local function column_finder(path, width, names)
  local exact, loose = {}, {}
  for position, name in ipairs(names or {}) do
    exact[name], loose[folded(name)] = exact[name] and 0 or position, loose[folded(name)] and 0 or position
  end
  return function(column)
    local position = type(column) == "string" and (exact[column] or loose[folded(column)]) or column
    if math.type(position) == "integer" and position >= 1 and position <= width then return position end
    local problem = type(column) ~= "string" and ("columns count from 1 to %d"):format(width)
        or position == 0 and "several have that name"
        or names and ("it has %s"):format(table.concat(names, ", ", 1, math.min(width, 50)))
        or "no header was found (see the option `header`)"
    local hint = position == column and errors.suggestion(column, names or {}) or ""
    return errors.raise("cannot load '%s': no column '%s': %s%s", path, tostring(column), problem, hint)
  end
end

---@param layout mx.io.CsvLayout
---@return string[]?
local function names_of(layout)
  if not layout.header then return nil end
  local names = {}
  for column = 1, layout.width do
    names[column] = trim(layout.header[column] or "")
  end
  names[1] = names[1]:gsub("^# ", "") -- As NumPy's savetxt writes it.
  return names
end

---@param path string
---@param given mx.io.CsvOptions?
---@return mx.NDArray, string[]?, table<string|integer, string[]>?
return function(path, given)
  given = check(given)
  local job = { path = path, text = core.read_text(path), first_line = (given.skip_rows or 0) + 1, separator = "," }
  if job.text:find("\0", 1, true) then
    errors.raise("cannot load '%s': expected text, got zero bytes, as in UTF-16 or a workbook; save it as CSV in UTF-8",
      path)
  end
  local layout = find_layout(job, given)
  job.names, job.sources, job.levels = names_of(layout), {}, {}
  local find = column_finder(path, layout.width, job.names)

  local uses = {}
  for column = 1, layout.width do uses[column] = given.columns and "-" or "n" end
  for i, column in ipairs(given.columns or {}) do
    job.sources[i] = find(column)
    uses[job.sources[i]] = "n"
  end
  for _, column in ipairs(given.categories or {}) do
    local position = find(column)
    job.levels[position], uses[position] = {}, "c"
  end
  job.uses = table.concat(uses)

  local rows, is_filled, decimal = core.csv_survey(job)
  for column = 1, layout.width do
    if is_filled:byte(column) > 0 or job.names and job.names[column] ~= "" then
      job.required = column
      if not given.columns then table.insert(job.sources, column) end
    end
  end
  -- Each cell takes a byte, so with this many a row is short. That is reported without making room for the rest.
  if rows * (job.required or 0) > #job.text + 1 then rows = 0 end
  job.rows, job.dtype, job.missing = rows, given.dtype, tostring(given.missing or "")
  if math.type(given.missing) == "float" then job.missing = ("%.17g"):format(given.missing):gsub(",", ".") end
  job.decimal = given.decimal or decimal or job.separator == ";" and "," or "."
  job.is_decimal_presumed = not (given.decimal or decimal)
  local array = core.csv_fill(job)

  local names, levels = job.names and {}, given.categories and {}
  for i, column in ipairs(names and job.sources or {}) do names[i] = job.names[column] end
  for _, column in ipairs(given.categories or {}) do
    local found = job.levels[find(column)]
    levels[column] = table.move(found, 1, #found, 1, {})
  end
  return array, names, levels
end
