-- Finds the table in CSV text from its first rows: the separator, the names, and where the data starts.
local core = require "mx.core"
local errors = require "mx.internal.errors"
local find_header = require "mx.io.csv_header"
local tables = require "mx.internal.tables"
local trim = require("mx.io.text").trim

local SAMPLED_ROWS = 64
local SAMPLED_BYTES = 1 << 16
local SEPARATORS = { "\t", ";", "|", "," } -- On a tie the rarer wins, since it is seldom there by chance.
local IS_FILLER, IS_TOTAL = tables.set { ("\r\n \t,;|"):byte(1, -1) }, tables.set { "total", "totals", "grand total" }

---@class mx.io.CsvRow: { [integer]: string? }
---@field line integer
---@field next_line integer
---@field width integer Counts empty cells too.
---@field starts_with_quote boolean
---@field follows_blank_line boolean
---@field is_quoted table<integer, true>? By column, if the source `lists_quotes`.

---@class mx.io.CsvSource What the passes in C read.
---@field path string
---@field text string Or a buffer, which has a length and `sub` too.
---@field first_line integer
---@field separator string
---@field quote boolean?
---@field skip_empty boolean?
---@field extent integer? A row of empty cells that has fewer than this is a blank line.
---@field names string[]?
---@field [string] any

---@class mx.io.CsvRequest What the options say about the header.
---@field has_header boolean?
---@field expects_header boolean? Whether a first row of words is a header even above other words.
---@field has_skipped boolean Whether they say how many lines to pass over.
---@field wants_numbers fun(column: integer): boolean
---@field is_asked_for fun(row: mx.io.CsvRow): boolean Whether it holds all the names that they mention, and some are.

---@param source mx.io.CsvSource
---@param separator string
---@return mx.io.CsvRow[]
local function sample_with(source, separator)
  local trial = { path = source.path, text = source.text, first_line = source.first_line, separator = separator }
  trial.quote = source.quote
  local is_parsed, rows = errors.try(core.csv_sample, trial, SAMPLED_ROWS)
  if is_parsed then return rows end
  trial.quote = false -- A stray quote is reported later, with the right separator.
  is_parsed, rows = errors.try(core.csv_sample, trial, SAMPLED_ROWS)
  return is_parsed and rows or {}
end

---@param rows mx.io.CsvRow[]
---@return integer width The commonest in the later half.
local function usual_width(rows)
  local width, seen = 0, { [0] = 0 }
  for i = #rows // 2 + 1, #rows do
    seen[rows[i].width] = (seen[rows[i].width] or 0) + 1
    if seen[rows[i].width] >= seen[width] then width = rows[i].width end
  end
  return width
end

---@param row mx.io.CsvRow?
---@return integer cells, integer bytes
local function count_numbers(row)
  local cells, bytes = 0, 0
  for column = 1, row and row.width or 0 do
    local text = row and row[column]
    if text and core.csv_kind(text) ~= "text" then cells, bytes = cells + 1, bytes + #text end
  end
  return cells, bytes
end

---The separator that cuts the most rows into the same number of cells, and of those, the most text into numbers. Text
---has spaces, so they separate only rows of numbers that nothing else does.
---@param source mx.io.CsvSource
---@param decimal string?
---@return string
local function find_separator(source, decimal)
  local best, most_rows, most_bytes = nil, 0, 0
  local unquoted = source.text:sub(1, SAMPLED_BYTES):gsub('"[^"]*"', "")
  for _, separator in ipairs(SEPARATORS) do
    local rows, regular, bytes = sample_with(source, separator), 0, 0
    local width = usual_width(rows)
    if width > 1 or decimal == "," and count_numbers(rows[#rows]) == 1 then
      for _, row in ipairs(rows) do
        regular, bytes = regular + (row.width == width and 1 or 0), bytes + select(2, count_numbers(row))
      end
    end
    if not unquoted:find(separator, 1, true) then regular = regular - 0.5 end -- Only ever quoted, it loses a tie.
    if regular > most_rows or regular == most_rows and bytes > most_bytes then
      best, most_rows, most_bytes = separator, regular, bytes
    end
  end
  if best then return best end
  local rows = sample_with(source, " ")
  return usual_width(rows) > 1 and count_numbers(rows[#rows]) > 1 and " " or ","
end

---Takes the comments off the top of a sample. Above a first column of text, a full row is no comment: it may be data.
---@param rows mx.io.CsvRow[]
---@param separator string
---@return mx.io.CsvRow? last Without a cell for its mark.
local function take_comments(rows, separator)
  local data, last = rows[#rows], nil
  local starts_with_text = separator ~= " " and (not data[1] or core.csv_kind(data[1]) == "text")
  local function is_comment(row)
    if row.starts_with_quote or starts_with_text and row.width == data.width then return false end
    return (row[1] or ""):find "^# " or row[1] == "#" and (separator == " " or row.width == 1)
  end
  while not is_comment(data) and is_comment(rows[1]) do last = table.remove(rows, 1) end
  if last and separator == " " then table.move(last, 2, last.width + 1, 1).width = last.width - 1 end
  return last
end

---R's write.table quotes the names of the rows, and puts no cell above them. This adds that cell.
---@param rows mx.io.CsvRow[]
local function align_with_row_names(rows)
  local top, below = rows[1], rows[2]
  if not (below and top.starts_with_quote and below.starts_with_quote and below.line == top.next_line) then return end
  if top.width + 1 ~= below.width or not below[below.width] or top.width == 1 and below[1] ~= "1" then return end
  table.move(top, 1, top.width, 2)
  top[1], top.width = nil, below.width
end

---One cell directly above `1,5` or `170 180 182` may be the name of one column, or the title of several.
---@param source mx.io.CsvSource
---@param rows mx.io.CsvRow[]
---@param first integer
local function check_not_one_column(source, rows, first)
  local above, row = rows[first - 1], rows[first]
  if not above or above.width > 1 or row.width == 1 then return end
  if source.separator == " " and row.line == above.next_line then
    errors.raise("cannot load '%s': line %d may be one cell or several; give separator = ' ' if it is several",
      source.path, row.line)
  end
  for i = first, #rows do
    if not ("%s,%s"):format(rows[i][1], rows[i][2]):find "^%-?%d+,%d+$" or rows[i].width ~= 2 then return end
  end
  if source.separator ~= "," then return end
  errors.raise("cannot load '%s': line %d: '%s,%s' may be one number or two; give decimal = ',' or separator = ','",
    source.path, row.line, row[1], row[2])
end

---Finds a line from the end of a text, not counting those that have only blanks and separators.
---@param text string
---@param count integer 1 for the last.
---@return integer start
local function line_from_end(text, count)
  local at = #text
  for _ = 1, count do
    while at > 0 and IS_FILLER[text:sub(at, at):byte()] do at = at - 1 end
    while at > 0 and not text:sub(at, at):find "[\r\n]" do at = at - 1 end
  end
  return at + 1
end

---A spreadsheet's row of totals would pass for a sample, if its title is not in a column of numbers.
---@param source mx.io.CsvSource
local function check_no_totals(source)
  local start = line_from_end(source.text, 1)
  local title = source.text:sub(start, start + 80):match '^[%s,;|"]*(%a[%a ]*):?"?%s*[,;|\t]'
  if not (title and IS_TOTAL[trim(title):lower()]) then return end
  errors.raise("cannot load '%s': the last row, '%s', may hold totals; give skip_footer = 1 if so, or else 0",
    source.path, title)
end

---@param header mx.io.CsvRow
---@return string[]
local function names_in(header)
  local names = {}
  for column = 1, header.width do names[column] = trim(header[column] or "") end
  names[1] = names[1]:gsub("^# ", "") -- As NumPy's savetxt writes it.
  return names
end

---Sets the source's separator, names and extent, moves its first line to the data, and cuts off a footer.
---@param source mx.io.CsvSource
---@param options mx.io.LayoutOptions
---@param request mx.io.CsvRequest
---@return integer width
---@return mx.io.CsvRow? header
return function(source, options, request)
  local footer = math.min(options.skip_footer or 0, #source.text)
  if footer > 0 then source.text = source.text:sub(1, line_from_end(source.text, footer) - 1) end
  if not options.skip_footer then check_no_totals(source) end
  local declared = source.text:sub(1, 16):match '^"?sep=([^"\r\n])"?[\r\n]' -- Excel's way to say.
  source.first_line = math.max(source.first_line, declared and 2 or 1)
  local given = options.separator or declared
  source.separator = given or find_separator(source, options.decimal)

  local rows = core.csv_sample(source, SAMPLED_ROWS)
  if #rows == 0 then errors.raise("cannot load '%s': expected a table, but it has no cells", source.path) end
  local comment = take_comments(rows, source.separator)
  align_with_row_names(rows)
  local header, first, extent = find_header(source.path, rows, request, comment)
  if not (given or options.decimal or header and count_numbers(header) == 0) then
    check_not_one_column(source, rows, first)
  end

  local above = header or comment
  source.first_line = not header and first > 1 and rows[first].line or above and above.next_line or source.first_line
  if header and options.header_rows then source.first_line = source.first_line + options.header_rows - 1 end
  source.extent = extent
  source.names = header and names_in(header)
  return (header or rows[first]).width, header
end
