-- Finds the table in CSV text from its first rows: the separator, the header, and where the data starts.
local core = require "mx.core"
local errors = require "mx.errors"

local SAMPLED_ROWS = 64
local SEPARATORS = { "\t", ";", "|", ",", " " } -- On a tie the rarer wins, since it is seldom there by chance.

---@class mx.io.CsvRow: { [integer]: string? }
---@field line integer
---@field width integer Counts empty cells too.

---@class mx.io.CsvSource
---@field path string
---@field text string
---@field first_line integer
---@field separator string
---@field count integer? Of the rows to sample.

---@param row mx.io.CsvRow
---@param kind "number"|"text"
---@param among table<integer, boolean>? Columns.
---@return integer cells, integer bytes
local function count(row, kind, among)
  local cells, bytes = 0, 0
  for column = 1, row.width do
    local text = row[column]
    if text and (not among or among[column]) and core.csv_kind(text) == kind then
      cells, bytes = cells + 1, bytes + #text
    end
  end
  return cells, bytes
end

---The later half of a sample is taken to be data, whatever lies above it.
---@param rows mx.io.CsvRow[]
---@return integer width The commonest.
---@return table<integer, boolean> is_numeric
local function shape_of(rows)
  local width, seen, balance, is_numeric = 0, { [0] = 0 }, {}, {}
  for i = #rows // 2 + 1, #rows do
    local row = rows[i]
    seen[row.width] = (seen[row.width] or 0) + 1
    if seen[row.width] >= seen[width] then width = row.width end
    for column = 1, row.width do
      local kind = core.csv_kind(row[column] or "")
      balance[column] = (balance[column] or 0) + (kind == "number" and 1 or kind == "text" and -1 or 0)
      is_numeric[column] = balance[column] >= 0
    end
  end
  return width, is_numeric
end

---The separator that puts most of the text into numbers.
---@param source mx.io.CsvSource
---@param decimal string?
---@return string
local function find_separator(source, decimal)
  local best, best_score = ",", -1
  for _, separator in ipairs(SEPARATORS) do
    source.separator = separator
    local parsed, rows = errors.try(core.csv_sample, source) -- The wrong separator may leave a quote open.
    if parsed and (shape_of(rows) > 1 or decimal == ",") then
      local score = 0
      for _, row in ipairs(rows) do score = score + select(2, count(row, "number")) end
      -- Text has spaces, so they separate only what is otherwise no table of numbers.
      local is_plain = separator ~= " " or best_score <= 0 and score > 0 and count(rows[#rows], "number") > 1
      if score > best_score and is_plain then best, best_score = separator, score end
    end
  end
  return best
end

---A row of names is told from a title by filling most of the table's width, or by not starting at its edge.
---@param row mx.io.CsvRow
---@param data mx.io.CsvRow
---@return boolean
local function spans(row, data)
  local filled, used, is_indented = 0, 0, nil
  for column = 1, math.max(row.width, data.width) do
    filled, used = filled + (row[column] and 1 or 0), used + ((row[column] or data[column]) and 1 or 0)
    if is_indented == nil and used > 0 then is_indented = not row[column] and row.width == data.width end
  end
  return filled * 2 > used or is_indented == true
end

---Names differ from each other more than the groups above them, or the units below.
---@param row mx.io.CsvRow
---@return integer
local function variety(row)
  local seen, different = { [""] = true }, 0
  for column = 1, row.width do
    local text = row[column] or ""
    different, seen[text] = different + (seen[text] and 0 or 1), true
  end
  return different
end

---@param rows mx.io.CsvRow[]
---@param has_header boolean?
---@return integer? header, integer first_data Positions among the rows.
local function find_table(rows, has_header)
  local width, is_numeric = shape_of(rows)
  local header, first = nil, nil
  for i, row in ipairs(rows) do
    local numbers, names = count(row, "number", is_numeric), count(row, "text", is_numeric)
    local is_title = not spans(row, rows[#rows]) and count(row, "text") > 0 and (row.width < width or numbers == 0)
    if numbers > 0 and names == 0 and row.width >= width then
      first = first or i
      break
    elseif has_header ~= false and numbers == 0 and not is_title and (names > 0 or not header) then
      header, first = header and variety(rows[header]) > variety(row) and header or i, i + 1
    elseif not first and not is_title then
      first = i
    end
  end
  first = first or #rows + 1
  if has_header and not header and rows[first] then return first, first + 1 end
  return header, first
end

---"x", "1,5", "2,5" is a column of decimals under its name, or two columns under a title.
---@param rows mx.io.CsvRow[]
---@param first integer
---@return boolean
local function may_be_one_column(rows, first)
  for i = first, #rows do
    if not ("%s,%s"):format(rows[i][1], rows[i][2]):find "^%-?%d+,%d+$" or rows[i].width ~= 2 then return false end
  end
  return rows[first] ~= nil and first > 1 and rows[first - 1].width == 1
end

---@class mx.io.CsvLayout
---@field header mx.io.CsvRow?
---@field width integer

---Sets the source's separator, and moves its first line to the data.
---@param source mx.io.CsvSource
---@param options mx.io.CsvOptions
---@return mx.io.CsvLayout
return function(source, options)
  local declared = source.text:match '^[\u{feff}]*"?sep=(.)"?[\r\n]' -- Excel's way to say.
  source.count, source.first_line = SAMPLED_ROWS, math.max(source.first_line, declared and 2 or 1)
  local given = options.separator or declared
  source.separator = given or find_separator(source, options.decimal)

  local rows = core.csv_sample(source)
  if #rows == 0 then errors.raise("cannot load '%s': expected a table, but it has no cells", source.path) end
  local header, first = find_table(rows, options.header)
  if source.separator == "," and not (given or options.decimal) and may_be_one_column(rows, first) then
    errors.raise("cannot load '%s': line %d: '%s,%s' may be one number or two; give decimal = ',' or separator = ','",
      source.path, rows[first].line, rows[first][1], rows[first][2])
  end
  source.first_line = rows[first] and rows[first].line or math.maxinteger
  return { header = rows[header], width = (rows[header] or rows[first] or rows[#rows]).width }
end
