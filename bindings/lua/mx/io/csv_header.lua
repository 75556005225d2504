-- Tells titles, the header and the data apart, among the first rows of CSV text. Only rows above the header are ever
-- passed over, or without one, rows that cannot be data. Where the signs conflict, the user is asked.
local core = require "mx.core"
local errors = require "mx.internal.errors"
local tables = require "mx.internal.tables"

-- Words that people type in place of a value, without their punctuation.
local IS_PLACEHOLDER = tables.set "n na nat nd nil missing unknown"

---What a cell is. A "value" starts like a number, as `<0.1` and a date do. A "mark" is a word for a missing value, a
---spreadsheet's error or mere punctuation. A "name" starts with a letter of any script.
---@param text string?
---@return "number"|"value"|"mark"|"name"|nil
local function kind_of(text)
  if not text then return nil end
  local kind = core.csv_kind(text)
  if kind ~= "text" then return kind == "number" and "number" or "mark" end
  local first = text:match "[%w\xc3-\xe1\xe3-\xff]"
  local letters = text:lower():gsub("%p", "")
  local is_error = text:find "^#.*[!?]$" or text:find "^#N/?%u$" or text:find "^Err:%d"
  if not first or is_error or #text > 1 and IS_PLACEHOLDER[letters] then return "mark" end
  return first:find "%d" and "value" or "name"
end

---@param row mx.io.CsvRow
---@param among table<integer, boolean>? Columns.
---@return {number: integer, value: integer, mark: integer, name: integer, filled: integer}
local function census(row, among)
  local counts = { number = 0, value = 0, mark = 0, name = 0, filled = 0 }
  for column = 1, row.width do
    local kind = (not among or among[column]) and kind_of(row[column])
    if kind then counts[kind], counts.filled = counts[kind] + 1, counts.filled + 1 end
  end
  return counts
end

---@class mx.io.CsvBody What the data looks like. The later half of a sample is taken to be data, whatever lies above.
---@field rows mx.io.CsvRow[] The whole sample.
---@field is_used table<integer, boolean> Columns with a filled cell.
---@field first integer The first of those.
---@field last integer
---@field is_numeric table<integer, boolean>
---@field is_asked_for fun(row: mx.io.CsvRow): boolean
---@field expects_header boolean?

---@param rows mx.io.CsvRow[]
---@param request mx.io.CsvRequest
---@return mx.io.CsvBody
local function describe(rows, request)
  local body = { rows = rows, is_used = {}, first = math.maxinteger, last = 0, is_numeric = {} }
  local balance = {}
  for i = #rows // 2 + 1, #rows do
    for column = 1, rows[i].width do
      local kind = rows[i][column] and core.csv_kind(rows[i][column])
      if kind then
        body.is_used[column], body.first, body.last = true, math.min(body.first, column), math.max(body.last, column)
      end
      if kind and kind ~= "missing" then balance[column] = (balance[column] or 0) + (kind == "number" and 1 or -1) end
    end
  end
  for column, surplus in pairs(balance) do body.is_numeric[column] = surplus >= 0 or nil end
  if not next(body.is_numeric) then
    for column = 1, body.last do body.is_numeric[column] = request.wants_numbers(column) end
  end
  body.is_asked_for, body.expects_header = request.is_asked_for, request.expects_header
  return body
end

---Whether a row fills the table's columns. The first may be empty, as it is above an index.
---@param row mx.io.CsvRow
---@param body mx.io.CsvBody
---@return boolean
local function spans(row, body)
  for column = body.first + 1, body.last do
    if body.is_used[column] and not row[column] then return false end
  end
  return true
end

---@param row mx.io.CsvRow
---@param body mx.io.CsvBody
---@return boolean
local function may_be_data(row, body) return row.width >= body.last and census(row, body.is_numeric).name == 0 end

---Whether a text of a row is like those below it, as a name is not: a date above a date, or a recurring category.
---@param index integer
---@param body mx.io.CsvBody
---@return boolean
local function recurs(index, body)
  local row, below = body.rows[index], body.rows[index + 1] or {}
  for column = 1, row.width do
    if kind_of(row[column]) == "value" and kind_of(below[column]) == "value" then return true end
    for i = index + 1, row[column] and not body.is_numeric[column] and #body.rows or 0 do
      if body.rows[i][column] == row[column] then return true end
    end
  end
  return false
end

---Whether a row says one thing in each of several cells, as `error,error` does.
---@param row mx.io.CsvRow
---@return boolean
local function repeats_itself(row)
  for column = 2, row.width do
    if row[column] ~= row[1] then return false end
  end
  return row.width > 1
end

---Whether a row reads 0, 1, 2..., as pandas names the columns of a plain matrix.
---@param row mx.io.CsvRow
---@param from integer
---@return boolean
local function counts_up(row, from)
  for column = from, row.width do
    if row[column] ~= ("%d"):format(column - from) then return false end
  end
  return true
end

---Whether a row that counts up from 0 stands out: it is too long for chance, or all below it are floats.
---@param index integer
---@param rows mx.io.CsvRow[]
---@return boolean
local function stands_out(index, rows)
  local width, below = rows[index].width, rows[index + 1]
  if width > 4 then return below ~= nil and below[1] ~= ("%d"):format(width) end
  for i = index + 1, #rows do
    for column = 1, width do
      if rows[i][column] and not rows[i][column]:find "[.,eE]" then return false end
    end
  end
  return below ~= nil
end

local function is_year(text) return text ~= nil and (text:find "^19%d%d$" or text:find "^20%d%d$") ~= nil end

---Counts the numbers of a row such as `country,2019,2020`, if all are years and most of those below them are not.
---@param index integer
---@param body mx.io.CsvBody
---@return integer
local function count_years(index, body)
  local row, years = body.rows[index], 0
  for column = 1, body.rows[index + 1] and row.width or 0 do
    local kind, below = kind_of(row[column]), 0
    if kind == "value" or kind == "number" and not is_year(row[column]) then return 0 end
    for i = index + 1, kind == "number" and #body.rows or 0 do
      below = below + (is_year(body.rows[i][column]) and 1 or 0)
    end
    if 2 * below >= #body.rows - index then return 0 end
    years = years + (kind == "number" and 1 or 0)
  end
  return years
end

---@param index integer
---@param body mx.io.CsvBody
---@return "names"|"data"|"either"|"words" verdict The last says that only the custom of a header speaks for names.
local function judge(index, body)
  local row, below = body.rows[index], body.rows[index + 1]
  if body.is_asked_for(row) then return "names" end
  if not row[1] and counts_up(row, 2) then return below and below[1] == "0" and "names" or "either" end
  if counts_up(row, 1) and stands_out(index, body.rows) then return "either" end

  local all, numeric = census(row), census(row, body.is_numeric)
  local years = body.expects_header and spans(row, body) and count_years(index, body) or 0
  if years > 1 and not recurs(index, body) then return "names" end
  if years > 0 and all.name > 0 then return "either" end
  if numeric.name == 0 then
    local is_all_text = all.name > 0 and all.number == 0 and numeric.filled == 0 and spans(row, body)
    if not is_all_text then return "data" end
    if recurs(index, body) then return body.expects_header and all.value == 0 and "either" or "data" end
    return body.expects_header and all.value == 0 and "words" or "either"
  end
  -- One odd value can be data, as in `pending,<0.1`. Several are names, as in `label,1x1,1x2`.
  local has_data = numeric.number > 0 or numeric.value == 1 and numeric.name == 1
  return (has_data or repeats_itself(row) or recurs(index, body)) and "either" or "names"
end

---A title is one cell of text that leaves the other columns empty, or a short row that a blank line sets off.
---@param index integer
---@param body mx.io.CsvBody
---@return boolean
local function is_title(index, body)
  local row, below = body.rows[index], body.rows[index + 1]
  if not below or spans(row, body) then return false end
  local all = census(row)
  return all.filled == 1 and all.number == 0 or all.name > 0 and row.width < body.last and below.line > row.next_line
end

---Whether the first row that is no plain title is a longer one, such as "Year, 2024". That shows when a full row of
---names follows, and the first leaves columns empty, has a blank line below, or has a number but cannot be data.
---@param top integer
---@param full integer The next row that spans the table.
---@param body mx.io.CsvBody
---@param has_header boolean?
---@return boolean?
local function is_long_title(top, full, body, has_header)
  local rows = body.rows
  if body.is_asked_for(rows[top]) or body.is_asked_for(rows[full]) then return not body.is_asked_for(rows[top]) end
  local verdict, counts = judge(full, body), census(rows[top])
  local widest = math.max(body.last, body.expects_header and rows[full].width or census(rows[full]).filled)
  if spans(rows[top], body) and counts.filled <= widest then
    local is_note = counts.number > 0 and not (has_header or may_be_data(rows[top], body))
    return verdict == "names" and counts.name > 0 and (rows[full].follows_blank_line or is_note)
  elseif verdict ~= "names" then -- Among texts, only its length tells a title from a header with unnamed columns.
    local may_be_names = verdict == "words" or verdict == "either" and has_header
    return may_be_names and counts.filled * 2 <= census(rows[full]).filled
  end
  if has_header or counts.name > 0 and rows[full].line > rows[full - 1].next_line then return true end
  for i = top, full - 1 do
    if may_be_data(rows[i], body) then return false end
  end
  return true
end

---The row that is the header if any is.
---@param body mx.io.CsvBody
---@param has_header boolean?
---@return integer
local function find_top(body, has_header)
  local top = 1
  while is_title(top, body) do top = top + 1 end
  local full = top + 1
  while body.rows[full] and not spans(body.rows[full], body) do full = full + 1 end
  return body.rows[full] and is_long_title(top, full, body, has_header) and full or top
end

---@param path string
---@param row mx.io.CsvRow
---@param body mx.io.CsvBody
local function refuse(path, row, body)
  local first_filled, first_odd
  for column = row.width, 1, -1 do
    if row[column] then first_filled = column end
    if body.is_numeric[column] and kind_of(row[column]) == "name" then first_odd = column end
  end
  local shown = first_odd or first_filled
  errors.raise("cannot load '%s': line %d, column %d: %s may be a name or a value; give header = true or false", path,
    row.line, shown, errors.show(row[shown]))
end

local TITLE_OR_HEADER =
"cannot load '%s': line %d may be the header or a title; give skip_rows = %d if the header, or else %d"

---A row of words may be a title, if a gap and then another row of words follow.
---@param path string
---@param top integer
---@param body mx.io.CsvBody
local function check_not_title(path, top, body)
  local rows, below = body.rows, top + 1
  local function adjoins(i) return rows[i].line == rows[i - 1].next_line end
  while rows[below] and adjoins(below) and not spans(rows[below], body) do below = below + 1 end
  if not rows[below] or adjoins(below) or judge(below, body) ~= "words" then return end
  errors.raise(TITLE_OR_HEADER, path, rows[top].line, rows[top].line - 1, rows[below].line - 1)
end

---Below a padded title such as `a,,`, a header that looks like data may be data, and the title its header.
---@param path string
---@param top integer
---@param body mx.io.CsvBody
---@param has_skipped boolean
---@return integer header
local function settle_title(path, top, body, has_skipped)
  local above, row = body.rows[top - 1], body.rows[top]
  if not above or above.next_line < row.line or above.width < body.last then return top end
  if has_skipped and top == 2 then return 1 end
  return errors.raise(TITLE_OR_HEADER, path, above.line, above.line - 1, row.line - 1)
end

---@param path string
---@param rows mx.io.CsvRow[] At least one.
---@param request mx.io.CsvRequest
---@param comment mx.io.CsvRow? The last of those above the rows, which is the header if it fits and no row is.
---@return mx.io.CsvRow? header
---@return integer first The position of the first row that is no title.
---@return integer extent The last column that the data uses.
return function(path, rows, request, comment)
  local body, has_header = describe(rows, request), request.has_header
  local top = find_top(body, has_header)
  local verdict = judge(top, body)
  if has_header ~= false then
    if verdict == "words" and not (has_header or request.has_skipped) then check_not_title(path, top, body) end
    if verdict ~= "names" and comment and comment.width == rows[top].width then return comment, 1, body.last end
    if has_header and verdict == "data" then top = settle_title(path, top, body, request.has_skipped) end
    if has_header or verdict == "names" or verdict == "words" then return rows[top], top, body.last end
    if verdict == "either" then refuse(path, rows[top], body) end
  end
  local first = 1
  while is_title(first, body) and not may_be_data(rows[first], body) do first = first + 1 end
  return nil, first, body.last
end
