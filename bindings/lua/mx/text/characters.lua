-- Walks over the characters of a text.
local characters = {}

local IS_BLANK = {} -- Unicode's white space.
for blank in ("\t\n\v\f\r \u{85}\u{a0}\u{1680}\u{2028}\u{2029}\u{202f}\u{205f}\u{3000}"):gmatch(utf8.charpattern) do
  IS_BLANK[blank] = true
end
for code = 0x2000, 0x200a do IS_BLANK[utf8.char(code)] = true end

---The character that starts at a byte, or "" past the end.
---@param text string
---@param at integer
---@return string
function characters.starting(text, at) return text:match("^.[\128-\191]*", at) or "" end

---The character that ends at a byte, or "" for 0.
---@param text string
---@param at integer
---@return string
function characters.ending(text, at) return at < 1 and "" or text:sub(utf8.offset(text, 0, at), at) end

---@param text string
---@param first integer
---@return integer first That of the first character from there on which is not blank.
function characters.skip_blanks(text, first)
  while IS_BLANK[characters.starting(text, first)] do first = first + #characters.starting(text, first) end
  return first
end

---@param text string
---@return string
function characters.trim_end(text)
  local last = #text
  while IS_BLANK[characters.ending(text, last)] do last = last - #characters.ending(text, last) end
  return text:sub(1, last)
end

---@param text string
---@return boolean
function characters.is_ascii(text) return utf8.len(text) == #text end

-- The starts of the characters of two or more bytes, the longest forms first.
local BEGINNINGS = {
  "^\xF0[\x90-\xBF][\x80-\xBF]?", "^[\xF1-\xF3][\x80-\xBF][\x80-\xBF]?", "^\xF4[\x80-\x8F][\x80-\xBF]?",
  "^\xE0[\xA0-\xBF]", "^\xED[\x80-\x9F]", "^[\xE1-\xEC\xEE\xEF][\x80-\xBF]", "^[\xC2-\xF4]",
}

---Puts U+FFFD for each stray byte and each character that is cut short, as Unicode recommends.
---@param bytes string
---@return string text
---@return string rest A character's start at the very end, which more bytes may complete.
function characters.mend(bytes)
  local parts, from = {}, 1
  while true do
    local stray = select(2, utf8.len(bytes, from))
    parts[#parts + 1] = bytes:sub(from, stray and stray - 1)
    if not stray then return table.concat(parts), "" end
    local beginning
    for _, form in ipairs(BEGINNINGS) do beginning = beginning or bytes:match(form, stray) end
    from = stray + (beginning and #beginning or 1)
    if beginning and from > #bytes then return table.concat(parts), beginning end
    parts[#parts + 1] = "\u{FFFD}"
  end
end

return characters
