-- What read_csv and read_table share: the options that say where the table is, and the choice of its columns.
local errors = require "mx.internal.errors"
local options = require "mx.internal.options"
local tables = require "mx.internal.tables"
local text = require "mx.io.text"

local sources = {}

---@alias mx.io.CsvColumn string|integer A name, or a position from 1.
---@alias mx.io.Expected table<string, [string, fun(value: any): any]> For each option, its kind in words, and a test.

---@class mx.io.LayoutOptions
---@field columns mx.io.CsvColumn[]? The default is all that are not empty.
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
sources.of_type = of_type

local MOST_LINES = 1 << 60 -- Sums of such counts cannot wrap.

local function at_least(least)
  return function(value) return math.type(value) == "integer" and value >= least and value <= MOST_LINES end
end

---@type mx.io.Expected
local LAYOUT = {
  columns = { "a list of names or positions", of_type "table" },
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

---@param who string
---@param given table?
---@param own mx.io.Expected The reader's other options.
---@return any given
function sources.check(who, given, own)
  given = options.check(who, given, tables.join(tables.sorted_keys(own), tables.sorted_keys(LAYOUT)))
  for key, value in pairs(given) do
    local expected = own[key] or LAYOUT[key]
    if not expected[2](value) then
      errors.raise("%s: expected %s for '%s', got %s", who, expected[1], key, errors.show(value))
    end
  end
  return given
end

---@param path string
---@param contents string
---@param given mx.io.LayoutOptions
---@return mx.io.CsvSource source Whose layout is yet to be found.
function sources.new(path, contents, given)
  local source = { path = path, text = contents, first_line = (given.skip_rows or 0) + 1 }
  source.quote, source.skip_empty = given.quote, given.skip_empty
  return source
end

---@param given mx.io.LayoutOptions
---@param mentioned mx.io.CsvColumn[] The columns that any option names.
---@param wants_numbers fun(column: integer): boolean
---@return mx.io.CsvRequest
function sources.request(given, mentioned, wants_numbers)
  local names = {}
  for _, column in ipairs(mentioned) do
    if type(column) == "string" then names[#names + 1] = text.fold(column) end
  end
  return {
    has_header = given.header_rows and given.header ~= false or given.header,
    has_skipped = given.skip_rows ~= nil,
    wants_numbers = wants_numbers,
    is_asked_for = function(row)
      local has = {}
      for column = 1, names[1] and row.width or 0 do has[text.fold(row[column] or "")] = true end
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
function sources.column_finder(path, width, names)
  local exact, loose = {}, {}
  for position, name in ipairs(names or {}) do
    exact[name], loose[text.fold(name)] = exact[name] and 0 or position, loose[text.fold(name)] and 0 or position
  end
  return function(column)
    local position = type(column) == "string" and (exact[column] or loose[text.fold(column)]) or column
    if math.type(position) == "integer" and position >= 1 and position <= width then return position end
    local problem = type(column) ~= "string" and ("columns count from 1 to %d"):format(width)
        or position == 0 and "several have that name"
        or names and ("it has %s"):format(table.concat(names, ", ", 1, math.min(width, 50)))
        or "no header was found (see the option `header`)"
    local hint = type(position) == "string" and errors.suggestion(column, names or {}) or ""
    return errors.raise("cannot load '%s': no column '%s': %s%s", path, tostring(column), problem, hint)
  end
end

return sources
