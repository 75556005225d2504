-- mx.io.read_table: finds the table as read_csv does, surveys its cells, decides their types and fills the columns.
local Column = require "mx.io.table.column"
local arguments = require "mx.internal.arguments"
local core = require "mx.core"
local errors = require "mx.internal.errors"
local find_layout = require "mx.io.csv_layout"
local margins = require "mx.io.table.margins"
local nd = require "mx.nd"
local sources = require "mx.io.csv_source"
local tables = require "mx.internal.tables"
local text = require "mx.io.text"
local typing = require "mx.io.table.typing"

---@class mx.io.TableOptions: mx.io.LayoutOptions
---@field types table<mx.io.CsvColumn, mx.ColumnType>? "integer", "number", "boolean", "date" or "text", by column.
---@field missing string[]? More words for a missing value.
---@field date_order "dmy"|"mdy"|"ymd"|nil How to read 01/02/03.
---@field first_year integer? The earliest that a year of two digits can be.

local read = { TYPE = arguments.one_of("integer", "number", "boolean", "date", "text") }

local MOST_COLUMNS, CELLS_FOR_A_BYTE, FREE_CELLS = 1 << 17, 16, 1 << 24
local KINDS = { "gap", "word", "number", "date", "boolean" }

local function are_types(types)
  for _, name in pairs(type(types) == "table" and types or { false }) do
    if not read.TYPE.accepts(name) then return false end
  end
  return true
end

local WORD = arguments.kind("a word", function(x) return type(x) == "string" and x:find "^[^\0]*$" end)

---@type mx.io.Expected
local EXPECTED = {
  types = { read.TYPE.name .. " by column", are_types },
  missing = { "a list of texts", arguments.list_of(WORD).accepts },
  date_order = { "'dmy', 'mdy' or 'ymd'", arguments.one_of("dmy", "mdy", "ymd").accepts },
  first_year = { "a year", arguments.between(0, 9900).accepts },
}

local function is_json(source)
  local name, start = source.path:lower():gsub("%.gz$", ""), source.text:sub(1, 1024)
  if name:find "%.[ct]sv$" then return false end
  return name:find "%.jsonl?$" or name:find "%.ndjson$" or start:find '^%s*{%s*"' or start:find "^%s*%[%s*{"
end

---@param source mx.io.CsvSource
---@param given mx.io.TableOptions
---@return mx.io.CsvRow? header
local function open(source, given)
  source.is_json = is_json(source) and true or nil
  if source.is_json then
    core.name_columns(source)
    source.width = #source.names
    if source.width > 0 then return nil end
    errors.raise("cannot load '%s': expected a table, but it has no cells", source.path)
  end
  local mentioned = tables.join(given.columns or {}, tables.sorted_keys(given.types or {}, "string"))
  local request = sources.request(given, mentioned, function() return false end)
  request.expects_header, source.lists_quotes = true, true
  local width, header = find_layout(source, given, request)
  source.width = width
  if given.skip_empty == nil and source.width > 1 then source.skip_empty = true end
  if header and not given.header_rows and source.skip_empty then margins.skip_rule(source) end
  if not given.skip_footer then margins.check_no_notes(source) end
  return header
end

---@param source mx.io.CsvSource
---@param given mx.io.TableOptions
---@return mx.io.Findings[]
local function survey(source, given)
  if source.width > MOST_COLUMNS then
    errors.raise("cannot load '%s': expected at most %d columns, got %d", source.path, MOST_COLUMNS, source.width)
  end
  source.gaps = table.concat(tables.join(typing.GAPS, given.missing or {}), "\0") .. "\0"
  local rows, findings = core.survey_columns(source)
  source.rows = rows
  return findings
end

local function has_cells(found) return found.gap or found.word or found.number or found.date or found.boolean end

---Every column gets a name of its own.
---@param source mx.io.CsvSource
---@return string[]
local function names_of(source)
  local names, is_taken, repeats = {}, {}, {}
  local is_given = tables.set(source.names or {})
  for position = 1, source.width do
    local written = text.trim(source.names and source.names[position] or "")
    if not source.is_json then written = written:gsub("^'('*[=+@\t\n-])", "%1") end
    local stem = written ~= "" and written or "column" .. position
    local name = stem
    while is_taken[name] or name ~= written and is_given[name] do
      repeats[stem] = (repeats[stem] or 1) + 1
      name = ("%s_%d"):format(stem, repeats[stem])
    end
    names[position], is_taken[name] = name, true
  end
  return names
end

---Whether a CSV file quotes only some names. Where Table:save has to quote them all, it adds an unnamed last column. So
---does many an export that quotes everything, but that also quotes columns of plain words, which need no mark.
---@param source mx.io.CsvSource
---@param is_quoted table<integer, true>
---@param plans mx.io.ColumnPlan[]
local function quotes_some_names(source, is_quoted, plans)
  local has_plain_words = false
  for position, plan in ipairs(plans) do
    local found = plan.found
    if source.names[position] ~= "" and not is_quoted[position] then return true end
    local is_plain = found.word and not (found.gap or found.number or found.date or found.boolean or found.bare)
    has_plain_words = has_plain_words or is_plain and found.overquoted ~= nil
  end
  local ends_empty = source.names[#plans] == "" and not has_cells(plans[#plans].found)
  return ends_empty and source.separator ~= ";" and not has_plain_words
end

---Quotes mark a column as text only in a file that does not put them everywhere. In CSV they must be on its name too,
---and be needless. In JSON they mark only digits, as dates and exact amounts have to be strings.
---@param source mx.io.CsvSource
---@param header mx.io.CsvRow?
---@param plans mx.io.ColumnPlan[]
local function mark_text(source, header, plans)
  local is_quoted = header and header.is_quoted or {}
  local is_selective = header ~= nil and quotes_some_names(source, is_quoted, plans)
  for _, plan in ipairs(source.is_json and plans or {}) do
    is_selective = is_selective or plan.found.bare ~= nil and plan.found.number ~= nil
  end
  for position, plan in ipairs(is_selective and plans or {}) do
    local found = plan.found
    plan.is_verbatim = is_quoted[position] and not found.bare and found.overquoted ~= nil
    local are_digits = found.digits and found.digits.count == found.number.count
    if source.is_json and are_digits and not found.bare then plan.type = "text" end
  end
end

---@param plan mx.io.ColumnPlan
---@return mx.io.Column
local function column_of(plan)
  if plan.texts and #plan.texts == 0 and not plan.is_asked then -- Nothing shows what it holds.
    return Column("number", nd.full({ #plan.values }, 0 / 0, { dtype = "float64" }))
  end
  return Column(plan.type --[[@as mx.ColumnType]], plan.values, plan.texts and { texts = plan.texts })
end

---@param source mx.io.CsvSource
---@param given mx.io.TableOptions
---@param plan mx.io.ColumnPlan
---@param position integer
---@return mx.io.ColumnOrigin
local function origin_of(source, given, plan, position)
  local word, filled = plan.found.gap and plan.found.gap.text, 0
  for _, kind in ipairs(KINDS) do filled = filled + (plan.found[kind] and plan.found[kind].count or 0) end
  local name = source.names and source.names[position]
  return {
    is_index = position == 1 and (name == "" or name == "Unnamed: 0") and plan.type == "integer",
    gap_word = word and (not plan.gaps or tables.set(plan.gaps)[word]) and word or nil,
    has_blanks = filled < source.rows,
    missing = given.missing and given.missing[1] and tables.join(given.missing),
  }
end

---Short rows of CSV are refused as they are met, and for that no room is needed.
---@param source mx.io.CsvSource
---@param count integer Of the columns that are read.
local function check_size(source, count)
  if not source.is_json and source.rows * source.required > #source.text + 1 then source.rows = 0 end
  if source.rows * count > FREE_CELLS + CELLS_FOR_A_BYTE * #source.text then
    errors.raise("cannot load '%s': %d rows of %d columns are too sparse for a table; see the option columns",
      source.path, source.rows, count)
  end
end

---@param source mx.io.CsvSource
---@param given mx.io.TableOptions
---@param header mx.io.CsvRow?
---@return string[] names
---@return mx.io.Column[] columns
local function read_columns(source, given, header)
  local findings, names, plans, chosen = survey(source, given), names_of(source), {}, {}
  source.required = 0
  for position, found in ipairs(findings) do
    local place = ("column %d (%s)"):format(position, errors.show(names[position]))
    plans[position] = { name = names[position], place = place, found = found }
    if has_cells(found) or source.names and source.names[position] ~= "" then
      chosen[#chosen + 1], source.required = position, position
    end
  end
  mark_text(source, header, plans)
  local find = sources.column_finder(source.path, source.width, names)
  for column, type in pairs(given.types or {}) do
    local plan = plans[find(column)]
    plan.type, plan.is_asked = type, true
  end
  if given.columns then chosen = {} end
  for i, column in ipairs(given.columns or {}) do chosen[i] = find(column) end
  local is_chosen = tables.set(chosen)
  for position, plan in ipairs(plans) do
    if not is_chosen[position] then plan.type = "unused" end
  end
  typing.decide(source, given, plans)
  check_size(source, #chosen)
  core.fill_columns(source, plans)

  local chosen_names, columns = {}, {}
  for i, position in ipairs(chosen) do
    chosen_names[i], columns[i] = names[position], column_of(plans[position])
    columns[i].origin = origin_of(source, given, plans[position], position)
  end
  return chosen_names, columns
end

---@param path string
---@param given mx.io.TableOptions?
---@return string[] names
---@return mx.io.Column[] columns
function read.file(path, given)
  given = sources.check("read_table", given, EXPECTED)
  local contents <close> = core.hold_utf8(path, given.encoding)
  local source = sources.new(path, contents, given)
  local names, columns = read_columns(source, given, open(source, given))
  if not (source.is_json or given.skip_footer) then margins.check_no_sums(source, columns) end
  return names, columns
end

---Reads lines of one cell each.
---@param lines string[]
---@param type mx.ColumnType?
---@return boolean is_read
---@return any column Or else the message.
function read.lines(lines, type)
  local source = { path = "", text = table.concat(lines, "\n") .. "\n", separator = ",", width = 1, names = { "x" } }
  local is_read, problem, columns = errors.try(read_columns, source, { types = { type } })
  return is_read, is_read and columns[1] or problem
end

---@param cell string
---@return string
function read.quoted(cell) return '"' .. cell:gsub('"', '""') .. '"' end

---Reads the levels of a column of text as another type.
---@param column mx.io.Column
---@param type mx.ColumnType
---@param who string
---@return mx.io.Column
function read.texts(column, type, who)
  local levels, lines, line_of, rows = column:levels(), {}, {}, column:stored()
  for row, code in ipairs(rows) do
    if not line_of[code] then lines[#lines + 1], line_of[code] = read.quoted(levels[code] or ""), #lines end
    rows[row] = line_of[code]
  end
  local is_read, result = read.lines(lines, type)
  if not is_read then errors.raise("%s: %s", who, result:match "%('x'%): ([^;]*)" or result) end
  return result:take(nd.array(rows, { dtype = "int64" }))
end

return read
