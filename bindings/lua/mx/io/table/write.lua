-- A table as CSV that reads back the same, here and in a spreadsheet.
local Column = require "mx.io.table.column"
local core = require "mx.core"
local nd = require "mx.nd"
local read = require "mx.io.table.read"

local ROWS_AT_ONCE = 4096

---A spreadsheet would run a text that starts like a formula. read_table takes the apostrophe off again.
---@param text string
---@param is_quoted boolean?
---@return string
local function field(text, is_quoted)
  if text:find "^'*[=+@\t\r\n-]" then text = "'" .. text end
  return (is_quoted or text:find '[",;|\t\r\n]' or text:find "^[ #]" or text:find " $") and read.quoted(text) or text
end

---@param column mx.io.Column
---@param style {is_quoted: boolean?, quotes_spaces: boolean?, has_time: boolean?}
---@return table<integer, string> fields By row, with nil in the gaps.
local function fields_of(column, style)
  local fields = column:cells(style.has_time)
  for row, cell in pairs(fields) do
    local is_quoted = style.is_quoted or style.quotes_spaces and column.type == "text" and cell:find " " ~= nil
    fields[row] = column.type == "text" and field(cell, is_quoted) or Column.spell(cell)
  end
  return fields
end

---Whether the bare cells of a column of text would come back as something else, as "12" and "NA" would.
---@param column mx.io.Column
---@return boolean
local function would_be_misread(column)
  local lines = {}
  for _, text in pairs(column.type == "text" and fields_of(column, {}) or {}) do lines[#lines + 1] = text end
  if not lines[1] then return false end
  local is_read, copy = read.lines(lines)
  return not is_read or copy.type ~= "text" or copy.values:min():item() == 0
end

---@param columns mx.io.Column[]
---@param styles table[]
---@param rows mx.NDArray
---@param separator string
---@param ending string
---@return string
local function lines_of(columns, styles, rows, separator, ending)
  local fields, lines, own = {}, {}, {}
  for i, column in ipairs(columns) do fields[i] = fields_of(column:take(rows), styles[i]) end
  for row = 1, #rows do
    for i = 1, #columns do own[i] = fields[i][row] or "" end
    local line = table.concat(own, separator)
    lines[row] = #line < #columns and "N/A" .. line or line -- A row of nothing would be passed over.
  end
  return table.concat(lines, ending) .. ending
end

---@param path string
---@param names string[]
---@param columns mx.io.Column[]
return function(path, names, columns)
  local separator = path:lower():gsub("%.gz$", ""):find "%.tsv$" and "\t" or ","
  local header, styles, has_marks, has_bare_name = {}, {}, false, false
  for i, column in ipairs(columns) do
    -- In a lone column, a space could be taken for the separator.
    styles[i] = { is_quoted = would_be_misread(column), quotes_spaces = #columns == 1, has_time = column:has_time() }
    header[i] = field(names[i], styles[i].is_quoted)
    has_marks, has_bare_name = has_marks or styles[i].is_quoted, has_bare_name or not header[i]:find '^"'
  end
  -- Quotes are a mark only beside a bare name, which that of an empty last column is.
  local ending = has_marks and not has_bare_name and separator .. "\n" or "\n"
  local parts, length = { table.concat(header, separator) .. ending }, columns[1] and #columns[1] or 0
  for first = 0, length - 1, ROWS_AT_ONCE do
    local rows = nd.arange(first, math.min(first + ROWS_AT_ONCE, length), { dtype = "int64" })
    parts[#parts + 1] = lines_of(columns, styles, rows, separator, ending)
  end
  core.save_text(path, table.concat(parts), ".csv .tsv .txt .gz")
end
