-- A CSV file, from which columns can be read as arrays: the options of mx.io.read_csv, and the choice of columns.
local Object = require "mx.internal.class"
local core = require "mx.core"
local errors = require "mx.internal.errors"
local find_layout = require "mx.io.csv_layout"
local options = require "mx.internal.options"
local tables = require "mx.internal.tables"
local text = require "mx.io.text"

---@alias mx.io.CsvColumn string|integer A name, or a position from 1.

---@class mx.io.CsvOptions
---@field columns mx.io.CsvColumn[]? The default is all that are not empty.
---@field categories mx.io.CsvColumn[]? Columns of text, whose values are numbered from 0 as they first appear.
---@field levels table<mx.io.CsvColumn, string[]>? Columns of text, each with the texts that 0, 1, ... stand for.
---@field ignore_case boolean? Whether "Yes" and "yes" are one category.
---@field dtype string? "float32" by default.
---@field missing number? What an empty cell gives; NaN by default.
---@field encoding string? Of a file without a byte-order mark; "UTF-8" by default.
---@field header boolean? Whether a row names the columns. Like the next three, it is found from the file by default.
---@field separator string?
---@field decimal "."|","|nil
---@field thousands " "? Says that `170 180` is one number.
---@field quote boolean? If false, quotes are plain text.
---@field header_rows integer? Lines that the header takes, of which the first has the names.
---@field skip_rows integer? Lines to pass over first.
---@field skip_footer integer? Lines to leave out at the end.
---@field skip_empty boolean? Whether to pass over rows that have no filled cell.

local function of_type(name) return function(value) return type(value) == name end end

local MOST_LINES = 1 << 60 -- Sums of such counts cannot wrap.

local function at_least(least)
  return function(value) return math.type(value) == "integer" and value >= least and value <= MOST_LINES end
end

local function are_levels(levels)
  for _, list in pairs(type(levels) == "table" and levels or { false }) do
    if type(list) ~= "table" then return false end
    local seen = {}
    for _, level in ipairs(list) do
      if type(level) ~= "string" or seen[level] then return false end
      seen[level] = true
    end
  end
  return true
end

---@type table<string, [string, fun(value: any): any]>
local EXPECTED = {
  columns = { "a list of names or positions", of_type "table" },
  categories = { "a list of names or positions", of_type "table" },
  levels = { "a list of different texts for each column", are_levels },
  ignore_case = { "true or false", of_type "boolean" },
  dtype = { "a dtype's name", of_type "string" },
  missing = { "a number", math.type },
  encoding = { text.encoding.name, text.encoding.accepts },
  header = { "true or false", of_type "boolean" },
  separator = { "one character", function(value) return type(value) == "string" and value:find '^[^"\0\r\n]$' end },
  decimal = { "'.' or ','", function(value) return value == "." or value == "," end },
  thousands = { "' '", function(value) return value == " " end },
  quote = { "true or false", of_type "boolean" },
  header_rows = { "a count above 0", at_least(1) },
  skip_rows = { "a count", at_least(0) },
  skip_footer = { "a count", at_least(0) },
  skip_empty = { "true or false", of_type "boolean" },
}

---@param given mx.io.CsvOptions?
---@return mx.io.CsvOptions
local function check(given)
  given = options.check("read_csv", given, tables.sorted_keys(EXPECTED))
  for key, value in pairs(given) do
    if not EXPECTED[key][2](value) then
      errors.raise("read_csv: expected %s for '%s', got %s", EXPECTED[key][1], key, errors.show(value))
    end
  end
  return given
end

---A name without the differences that do not count.
---@param name string
---@return string
local function folded(name) return (text.trim(name):lower():gsub("%s+", " ")) end

---@param given mx.io.CsvOptions
---@param chosen mx.io.CsvColumn[]
---@param categories mx.io.CsvColumn[]
---@return mx.io.CsvRequest
local function request_for(given, chosen, categories)
  local is_chosen, is_category, names = tables.set(chosen), tables.set(categories), {}
  for _, column in ipairs(tables.join(chosen, categories)) do
    if type(column) == "string" then names[#names + 1] = folded(column) end
  end
  return {
    has_header = given.header_rows and given.header ~= false or given.header,
    has_skipped = given.skip_rows ~= nil,
    wants_numbers = function(column) return (not given.columns or is_chosen[column]) and not is_category[column] end,
    is_asked_for = function(row)
      local has = {}
      for column = 1, names[1] and row.width or 0 do has[folded(row[column] or "")] = true end
      for _, name in ipairs(names) do
        if not has[name] then return false end
      end
      return names[1] ~= nil
    end,
  }
end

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
    local hint = type(position) == "string" and errors.suggestion(column, names or {}) or ""
    return errors.raise("cannot load '%s': no column '%s': %s%s", path, tostring(column), problem, hint)
  end
end

---Columns are known by their positions in the file.
---@class mx.io.CsvFile: mx.Object
---@field names string[]? Of all the columns.
---@field columns integer[] Those of the option `columns`, or else all that have a name or a value.
---@field levels table<mx.io.CsvColumn, string[]>? Under the keys that the options use.
---@field levels_at table<integer, string[]> The same by position.
---@field find fun(column: mx.io.CsvColumn): integer
---@field _source mx.io.CsvSource
---@overload fun(path: string, options?: mx.io.CsvOptions, others?: mx.io.CsvColumn[]): mx.io.CsvFile
local CsvFile = Object:extend "CsvFile"
CsvFile.folded = folded

---Finds the table, and passes over it once to count the rows and to learn its levels and its way of writing numbers.
---@param path string
---@param given mx.io.CsvOptions?
---@param others mx.io.CsvColumn[]? Will be read besides `columns`.
function CsvFile:init(path, given, others)
  given = check(given)
  local chosen, categories = tables.join(given.columns or {}, others or {}), tables.join(given.categories or {})
  for column in pairs(given.levels or {}) do categories[#categories + 1] = column end
  local source = { path = path, text = core.read_utf8(path, given.encoding), first_line = (given.skip_rows or 0) + 1 }
  source.quote, source.skip_empty = given.quote, given.skip_empty
  source.dtype, source.missing = given.dtype, given.missing
  local width = find_layout(source, given, request_for(given, chosen, categories))
  self._source, self.names, self.find = source, source.names, column_finder(path, width, source.names)

  local uses = {}
  for position = 1, width do uses[position] = given.columns and "-" or "n" end
  for _, column in ipairs(chosen) do uses[self.find(column)] = "n" end
  source.codes = {}
  for _, column in ipairs(categories) do uses[self.find(column)], source.codes[self.find(column)] = "c", {} end
  source.uses = table.concat(uses)

  self:_survey(given)
  for i, column in ipairs(given.columns or {}) do self.columns[i] = self.find(column) end
  self:_number_levels(given, categories)
end

---@param given mx.io.CsvOptions
function CsvFile:_survey(given)
  local source = self._source
  local rows, findings, decimal = core.csv_survey(source)
  self.columns, source.required = {}, 0
  for position = 1, #findings do
    if findings:sub(position, position) ~= "-" or self.names and self.names[position] ~= "" then
      source.required = position
      if not given.columns then table.insert(self.columns, position) end
    end
  end
  -- Each cell takes a byte, so with this many a row is short. That is reported without making room for the rest.
  source.rows = rows * source.required > #source.text + 1 and 0 or rows
  source.findings = given.thousands and ("s"):rep(#findings) or findings
  source.decimal = given.decimal or decimal or source.separator == ";" and "," or "."
  source.is_decimal_presumed = not (given.decimal or decimal)
end

---The levels of a column for which none were given.
---@param position integer
---@param ignore_case boolean?
---@return string[]
function CsvFile:_learn_levels(position, ignore_case)
  local levels, spelling_of = {}, {}
  for _, level in ipairs(self._source.codes[position]) do
    local other = ignore_case ~= false and spelling_of[level:lower()]
    if other and not ignore_case then
      errors.raise("cannot load '%s': column %d: %s and %s may be one category; give ignore_case = true or false",
        self._source.path, position, errors.show(other), errors.show(level))
    end
    if not other then levels[#levels + 1], spelling_of[level:lower()] = level, level end
  end
  return levels
end

---Gives each text that the survey met its code, or none if it is not among the levels.
---@param given mx.io.CsvOptions
---@param categories mx.io.CsvColumn[]
function CsvFile:_number_levels(given, categories)
  local key_of = given.ignore_case and string.lower or tostring
  self.levels_at, self.levels = {}, (given.categories or given.levels) and {}
  for column, levels in pairs(given.levels or {}) do self.levels_at[self.find(column)] = tables.join(levels) end
  for position, codes in pairs(self._source.codes) do
    local levels, code_of = self.levels_at[position] or self:_learn_levels(position, given.ignore_case), {}
    for i, level in ipairs(levels) do code_of[key_of(level)] = i - 1 end
    for _, met in ipairs(codes) do codes[met] = code_of[key_of(met)] end
    self.levels_at[position] = levels
  end
  for _, column in ipairs(categories) do self.levels[column] = self.levels_at[self.find(column)] end
end

---@param positions integer[] Among those that the options chose.
---@return mx.NDArray values Shape (rows, columns).
---@return string[]? names
function CsvFile:read(positions)
  local source, names, is_wanted = self._source, self.names and {}, tables.set(positions)
  local uses = {}
  for position = 1, #source.uses do
    uses[position] = is_wanted[position] and source.uses:sub(position, position) or "-"
  end
  for i, position in ipairs(names and positions or {}) do names[i] = self.names[position] end
  return core.csv_fill(setmetatable({ sources = positions, uses = table.concat(uses) }, { __index = source })), names
end

---@return mx.io.CsvRow[] rows Those that have more than blanks. A cell keeps the blanks around it.
function CsvFile:read_texts()
  local rows, source = {}, setmetatable({ keeps_blanks = true }, { __index = self._source })
  for _, row in ipairs(core.csv_sample(source, MOST_LINES)) do
    local is_filled = false
    for column = 1, row.width do is_filled = is_filled or (row[column] or ""):find "%S" ~= nil end
    rows[#rows + 1] = is_filled and row or nil
  end
  return rows
end

return CsvFile
