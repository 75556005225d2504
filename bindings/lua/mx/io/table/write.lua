-- A table as CSV that reads back the same, here and in a spreadsheet.
local core = require "mx.core"
local nd = require "mx.nd"
local read = require "mx.io.table.read"

local ROWS_AT_ONCE = 4096

---A spreadsheet would run a text that starts like a formula. read_table takes the apostrophe off again.
---@param text string
---@param is_quoted boolean?
---@return string
local function field(text, is_quoted)
  if not is_quoted and text:find "^%w[%w_.-]*$" then return text end
  if text:find "^'*[=+@\t\r\n-]" then text = "'" .. text end
  return (is_quoted or text:find '[",;|\t\r\n]' or text:find "^[ #]" or text:find " $") and read.quoted(text) or text
end

---@class mx.io.ColumnStyle
---@field is_quoted boolean? Whether quotes mark it as text.
---@field fields table<number, string> Those that are known so far, by a text's code or by a day.
---@field has_time boolean?

---Spells each text once. If bare cells would come back as something else, as "12" and "NA" would, all are quoted.
---@param column mx.io.Column
---@param is_alone boolean Whether it is the only column, in which a space could be taken for the separator.
---@return mx.io.ColumnStyle
local function style_of(column, is_alone)
  if column.type ~= "text" then return { fields = {}, has_time = column:has_time() } end
  local levels, fields, lines = column:levels(), {}, {}
  for _, code in ipairs(column:stored()) do
    local text = levels[code]
    fields[code] = fields[code] or text and field(text, is_alone and text:find " " ~= nil)
    lines[#lines + 1] = fields[code]
  end
  if not lines[1] then return { fields = fields } end
  local is_read, copy = read.lines(lines)
  local is_quoted = not is_read or copy.type ~= "text" or copy.values:min():item() == 0
  for code in pairs(is_quoted and fields or {}) do fields[code] = field(levels[code], true) end
  return { is_quoted = is_quoted, fields = fields }
end

---@param column mx.io.Column
---@param style mx.io.ColumnStyle
---@return any[] fields By row, with nil in the gaps. Numbers and booleans are yet to be spelled.
local function fields_of(column, style)
  if column.type ~= "text" then return column:cells(style.has_time, style.fields) end
  local fields, by_code = column:stored(), style.fields
  for row = 1, #column do fields[row] = by_code[fields[row]] end
  return fields
end

---@param columns mx.io.Column[]
---@param styles mx.io.ColumnStyle[]
---@param rows mx.NDArray
---@param separator string
---@param ending string
---@return string
local function lines_of(columns, styles, rows, separator, ending)
  local fields = {}
  for i, column in ipairs(columns) do fields[i] = fields_of(column:take(rows), styles[i]) end
  return core.csv_join(fields, #rows, separator, ending)
end

---@param path string
---@param names string[]
---@param columns mx.io.Column[]
return function(path, names, columns)
  local separator = path:lower():gsub("%.gz$", ""):find "%.tsv$" and "\t" or ","
  local header, styles, has_marks, has_bare_name = {}, {}, false, false
  for i, column in ipairs(columns) do
    styles[i] = style_of(column, #columns == 1)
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
