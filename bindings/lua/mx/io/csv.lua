-- A CSV file, from which columns can be read as arrays: the options of mx.io.read_csv, and the choice of columns.
local Object = require "mx.internal.class"
local core = require "mx.core"
local errors = require "mx.internal.errors"
local find_layout = require "mx.io.csv_layout"
local sources = require "mx.io.csv_source"
local tables = require "mx.internal.tables"

---@class mx.io.CsvOptions: mx.io.LayoutOptions
---@field categories mx.io.CsvColumn[]? Columns of text, whose values are numbered from 0 as they first appear.
---@field levels table<mx.io.CsvColumn, string[]>? Columns of text, each with the texts that 0, 1, ... stand for.
---@field ignore_case boolean? Whether "Yes" and "yes" are one category.
---@field dtype string? "float32" by default.
---@field missing number? What an empty cell gives; NaN by default.

local of_type = sources.of_type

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

---@type mx.io.Expected
local EXPECTED = {
  categories = { "a list of names or positions", of_type "table" },
  levels = { "a list of different texts for each column", are_levels },
  ignore_case = { "true or false", of_type "boolean" },
  dtype = { "a dtype's name", of_type "string" },
  missing = { "a number", math.type },
}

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

---Finds the table, and passes over it once to count the rows and to learn its levels and its way of writing numbers.
---@param path string
---@param given mx.io.CsvOptions?
---@param others mx.io.CsvColumn[]? Will be read besides `columns`.
function CsvFile:init(path, given, others)
  given = sources.check("read_csv", given, EXPECTED)
  local chosen, categories = tables.join(given.columns or {}, others or {}), tables.join(given.categories or {})
  for column in pairs(given.levels or {}) do categories[#categories + 1] = column end
  local is_chosen, is_category = tables.set(chosen), tables.set(categories)
  local request = sources.request(given, tables.join(chosen, categories), function(column)
    return (not given.columns or is_chosen[column]) and not is_category[column]
  end)
  local source = sources.new(path, core.read_utf8(path, given.encoding), given)
  source.dtype, source.missing = given.dtype, given.missing
  local width = find_layout(source, given, request)
  self._source, self.names, self.find = source, source.names, sources.column_finder(path, width, source.names)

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
  for _, row in ipairs(core.csv_sample(source, math.maxinteger)) do
    local is_filled = false
    for column = 1, row.width do is_filled = is_filled or (row[column] or ""):find "%S" ~= nil end
    rows[#rows + 1] = is_filled and row or nil
  end
  return rows
end

return CsvFile
