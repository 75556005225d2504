-- A table for people to read, as text or HTML. Only the rows and columns that are shown are looked at.
local nd = require "mx.nd"
local terminal = require "mx.internal.terminal"

local show = {}

local MOST_ROWS, EDGE_ROWS, MOST_COLUMNS, EDGE_COLUMNS, WIDEST_CELL = 20, 5, 24, 8, 40
local ELLIPSIS, DIGITS, DIGITS_OF_SMALL, MOST_DECIMALS = "\u{2026}", 6, 3, 6
local ESCAPES = { ["\n"] = "\\n", ["\r"] = "\\r", ["\t"] = "\\t" }

---One line, with nothing for a terminal to act on, and no marks that would reverse the cells beside it.
---@param text string
---@return string
local function legible(text)
  text = text:sub(1, 16 * WIDEST_CELL):gsub("[\0-\31\127]", function(c)
    return ESCAPES[c] or ("\\x%02x"):format(c:byte())
  end)
  for _, pattern in ipairs { "\xc2[\x80-\x9f]", "\xe2\x80[\xa8-\xae]", "\xe2\x81[\xa6-\xa9]" } do
    text = text:gsub(pattern, function(mark) return ("\\u{%x}"):format(utf8.codepoint(mark)) end)
  end
  return terminal.shortened(terminal.printable(text), WIDEST_CELL)
end

local function is_moderate(x) return x == 0 or math.abs(x) >= 1e-4 and math.abs(x) < 1e15 end

---The decimals that show a number to so many digits, or to the cent.
local function decimals_of(x, digits)
  local whole_digits = x == 0 and 1 or math.floor(math.log(math.abs(x), 10)) + 1
  local most = math.min(math.max(digits - whole_digits, 2), MOST_DECIMALS)
  return math.max(most - #("%." .. most .. "f"):format(x):match "0*$", 1)
end

---@param column mx.io.Column
---@return string[] texts Numbers get the same decimals, so that their points line up.
local function texts_of(column)
  local cells, texts, decimals, largest = column:cells(), {}, 1, 0
  local numbers = column.type == "number" and cells or {}
  for _, x in pairs(numbers) do largest = math.max(largest, is_moderate(x) and math.abs(x) or 0) end
  for _, x in pairs(numbers) do
    local digits = math.abs(x) > largest / 10 and DIGITS or DIGITS_OF_SMALL
    if is_moderate(x) then decimals = math.max(decimals, decimals_of(x, digits)) end
  end
  for row = 1, #column do
    local cell = cells[row]
    if math.type(cell) == "float" then
      texts[row] = (is_moderate(cell) and "%." .. decimals .. "f" or "%.6g"):format(cell):gsub(",", ".")
    else
      texts[row] = cell == nil and "" or legible(tostring(cell))
    end
  end
  return texts
end

---@return integer[] chosen All from 1 to `count`, or those at both ends.
---@return integer? gap Where the rest belong among them.
local function choose(count, most, edge)
  local chosen = {}
  for i = 1, count <= most and count or edge do chosen[i] = i end
  if count <= most then return chosen end
  for i = count - edge + 1, count do chosen[#chosen + 1] = i end
  return chosen, edge + 1
end

---@class mx.io.ShownColumn: { [integer]: string } Its name, its type and its cells.
---@field is_right boolean

---@param t mx.Table
---@return mx.io.ShownColumn[] shown First the numbers of the rows.
local function lay_out(t)
  local rows, row_gap = choose(#t, t._is_summary and math.huge or MOST_ROWS, EDGE_ROWS)
  local positions, column_gap = choose(#t._columns, MOST_COLUMNS, EDGE_COLUMNS)
  local indices, shown = nd.array(rows, { dtype = "int64" }) - 1, {}
  local function add(name, type, texts, is_right)
    if row_gap then table.insert(texts, row_gap, ELLIPSIS) end
    shown[#shown + 1] = table.move(texts, 1, #texts, 3, { name, type, is_right = is_right })
  end
  local numbers, dots = {}, {}
  for i, row in ipairs(rows) do numbers[i], dots[i] = tostring(row), ELLIPSIS end
  add("", "", numbers, true)
  for i, position in ipairs(positions) do
    if i == column_gap then add(ELLIPSIS, "", dots, false) end
    local column = t._columns[position]
    add(legible(t._names[position]), column.type, texts_of(column:take(indices)), column.type:find "er$" ~= nil)
  end
  for _, column in ipairs(t._is_summary and shown or {}) do table.remove(column, 2) end
  return shown
end

local function counted(count, noun) return terminal.grouped(count) .. " " .. noun .. (count == 1 and "" or "s") end

local function size_of(t) return ("%s, %s"):format(counted(#t, "row"), counted(#t._columns, "column")) end

---@param columns mx.io.ShownColumn[]
---@return string
local function block_of(columns)
  local rows, alignment = {}, {}
  for i, column in ipairs(columns) do
    alignment[i] = column.is_right and "r" or "l"
    for line, text in ipairs(column) do
      rows[line] = rows[line] or {}
      rows[line][i] = text
    end
  end
  return table.concat(terminal.columns(rows, table.concat(alignment)), "\n")
end

local function width_of(column)
  local width = 0
  for _, text in ipairs(column) do width = math.max(width, terminal.length(text)) end
  return width
end

---Columns that do not fit the terminal go on below.
---@param t mx.Table
---@return string
function show.text(t)
  local shown, blocks, used = lay_out(t), {}, math.huge
  for i = 2, #shown do
    local width = width_of(shown[i]) + 2
    if used + width > terminal.width() then blocks[#blocks + 1], used = { shown[1] }, width_of(shown[1]) end
    table.insert(blocks[#blocks], shown[i])
    used = used + width
  end
  for i, columns in ipairs(blocks) do blocks[i] = block_of(columns) end
  return ("%s%s<Table of %s>"):format(table.concat(blocks, "\n\n"), blocks[1] and "\n" or "", size_of(t))
end

-- These classes keep a notebook from taking a pair of dollar signs for mathematics.
local TABLE = '<table class="dataframe tex2jax_ignore mathjax_ignore">'

---@param t mx.Table
---@return string
function show.html(t)
  local shown, lines, header_lines = lay_out(t), { TABLE, "<thead>" }, t._is_summary and 1 or 2
  for line = 1, #shown[1] do
    local cells = {}
    for i, column in ipairs(shown) do
      local tag = (line == 1 or i == 1) and "th" or "td"
      local style = column.is_right and "right" or "left"
      if line == 2 and header_lines == 2 then style = style .. ";opacity:0.6" end
      cells[i] = ('<%s style="text-align:%s">%s</%s>'):format(tag, style, terminal.markup(column[line]), tag)
    end
    lines[#lines + 1] = ("<tr>%s</tr>%s"):format(table.concat(cells), line == header_lines and "</thead><tbody>" or "")
  end
  lines[#lines + 1] = ("</tbody></table><p>%s</p>"):format(size_of(t))
  return table.concat(lines, "\n")
end

return show
