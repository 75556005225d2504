-- A table as CSV that reads back the same, here and in a spreadsheet.
local Column = require "mx.io.table.column"
local core = require "mx.core"
local read = require "mx.io.table.read"

---A spreadsheet would run a text that starts like a formula. read_table takes the apostrophe off again.
---@param text string
---@param is_quoted boolean?
---@return string
local function field(text, is_quoted)
  if text:find "^'*[=+@\t\r\n-]" then text = "'" .. text end
  return (is_quoted or text:find '[",;|\t\r\n]' or text:find "^[ #]" or text:find " $") and read.quoted(text) or text
end

---Whether the bare cells of a column of text would come back as something else, as "12" and "NA" would.
---@param fields table<integer, string> By row.
---@return boolean
local function would_be_misread(fields)
  local lines = {}
  for _, text in pairs(fields) do lines[#lines + 1] = text end
  if not lines[1] then return false end
  local is_read, column = read.lines(lines)
  return not is_read or column.type ~= "text" or column.values:min():item() == 0
end

---@param column mx.io.Column
---@param is_alone boolean Whether a space could be taken for the separator.
---@return table<integer, string> fields By row, with nil in the gaps.
---@return boolean is_marked Whether its quotes say that it is text.
local function fields_of(column, is_alone)
  local cells, fields = column:cells(), {}
  for row, cell in pairs(cells) do
    fields[row] = column.type == "text" and field(cell, is_alone and cell:find " " ~= nil) or Column.spell(cell)
  end
  if column.type ~= "text" or not would_be_misread(fields) then return fields, false end
  for row, cell in pairs(cells) do fields[row] = field(cell, true) end
  return fields, true
end

---@param path string
---@param names string[]
---@param columns mx.io.Column[]
return function(path, names, columns)
  local separator = path:lower():gsub("%.gz$", ""):find "%.tsv$" and "\t" or ","
  local header, fields, has_marks, has_bare_name = {}, {}, false, false
  for i, column in ipairs(columns) do
    local is_marked
    fields[i], is_marked = fields_of(column, #columns == 1)
    header[i] = field(names[i], is_marked)
    has_marks, has_bare_name = has_marks or is_marked, has_bare_name or not header[i]:find '^"'
  end
  -- Quotes are a mark only beside a bare name, which that of an empty last column is.
  if has_marks and not has_bare_name then header[#header + 1], fields[#fields + 1] = "", {} end

  local lines, row_fields = { table.concat(header, separator) }, {}
  for row = 1, columns[1] and #columns[1] or 0 do
    for i, own in ipairs(fields) do row_fields[i] = own[row] or "" end
    local line = table.concat(row_fields, separator)
    lines[row + 1] = #line < #fields and "N/A" .. line or line -- A row of nothing would be passed over.
  end
  lines[#lines + 1] = ""
  core.save_text(path, table.concat(lines, "\n"), ".csv .tsv .txt .gz")
end
