-- Colour, widths and columns, for text that people read.
local core = require "mx.core"

local terminal = { STDOUT = 1, STDERR = 2 }

local STYLES = { bold = 1, dim = 2, red = 31, green = 32, yellow = 33, blue = 34, magenta = 35, cyan = 36 }

---@return integer columns Of standard output; 80 if that is not a terminal.
function terminal.width() return core.terminal(terminal.STDOUT) or 80 end

---True on a terminal, unless it is dumb or NO_COLOR is set.
---@param stream? integer Standard output by default.
---@return boolean
function terminal.has_colour(stream) return select(2, core.terminal(stream or terminal.STDOUT)) or false end

---@param style "bold"|"dim"|"red"|"green"|"yellow"|"blue"|"magenta"|"cyan"
---@param text string
---@param stream? integer
---@return string text Unchanged where there is no colour.
function terminal.paint(style, text, stream)
  return text ~= "" and terminal.has_colour(stream) and ("\27[%dm%s\27[0m"):format(STYLES[style], text) or text
end

---@param text string
---@return integer columns Colours and accents take none, and ideographs two.
function terminal.length(text)
  text = text:gsub("\27%[[%d;]*m", "")
  return text:find "[\128-\255]" and core.display_width(text) or #text
end

---A user's text as one line of valid UTF-8, with no control characters for a terminal or a parser to act on.
---@param text string
---@return string
function terminal.printable(text)
  return (text:gsub("[\t\r\n]", " "):gsub("[\0-\31\127]", "\u{FFFD}"):gsub("[\128-\255][\128-\191]*", function(bytes)
    local code = utf8.len(bytes) == 1 and utf8.codepoint(bytes)
    return (not code or code < 0xA0 or code == 0xFFFE or code == 0xFFFF) and "\u{FFFD}" or nil
  end))
end

local ENTITIES = { ["&"] = "&amp;", ["<"] = "&lt;", [">"] = "&gt;", ['"'] = "&quot;", ["'"] = "&#39;" }

---@param text string Printable.
---@return string escaped For HTML or SVG.
function terminal.markup(text) return (text:gsub("[&<>\"']", ENTITIES)) end

---@param text string Printable.
---@param columns integer
---@return string text It ends in "…" if it was wider than that.
function terminal.shortened(text, columns)
  local used, kept = 0, 0
  for character, after in text:gmatch "(.[\128-\191]*)()" do
    used = used + terminal.length(character)
    if used > columns then return text:sub(1, kept) .. "…" end
    if used < columns then kept = after - 1 end
  end
  return text
end

---Lines up cells, two spaces apart.
---@param rows string[][]
---@param alignment? string An "r" for each column that is aligned right, as in "llr".
---@return string[] lines
function terminal.columns(rows, alignment)
  local widths, lines = {}, {}
  for _, row in ipairs(rows) do
    for i, cell in ipairs(row) do widths[i] = math.max(widths[i] or 0, terminal.length(cell)) end
  end
  for number, row in ipairs(rows) do
    local cells = {}
    for i, cell in ipairs(row) do
      local padding = (" "):rep(widths[i] - terminal.length(cell))
      cells[i] = (alignment or ""):sub(i, i) == "r" and padding .. cell or cell .. padding
    end
    lines[number] = table.concat(cells, "  "):match "^(.*%S)" or ""
  end
  return lines
end

---@param count number
---@return string text Such as "1,234,567".
function terminal.grouped(count)
  return (("%.0f"):format(count):reverse():gsub("%d%d%d", "%0,"):reverse():gsub("^,", ""))
end

return terminal
