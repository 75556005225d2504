-- Cuts a text at its added tokens, such as "<|endoftext|>", which stay whole.

---@class mx.AddedToken
---@field id integer
---@field content string
---@field lstrip? boolean It swallows the white space before it.
---@field rstrip? boolean Likewise after it.

local IS_BLANK = {} -- Unicode's white space.
for blank in ("\t\n\v\f\r \u{85}\u{a0}\u{1680}\u{2028}\u{2029}\u{202f}\u{205f}\u{3000}"):gmatch(utf8.charpattern) do
  IS_BLANK[blank] = true
end
for code = 0x2000, 0x200a do IS_BLANK[utf8.char(code)] = true end

---The first byte that is not part of a blank, going from `at` in the direction `step`.
local function skip_blanks(text, at, step)
  local length = 1
  while length <= 3 do
    local far = at + step * (length - 1)
    if far < 1 or not IS_BLANK[text:sub(math.min(at, far), math.max(at, far))] then
      length = length + 1
    else
      at, length = far + step, 1
    end
  end
  return at
end

---The leftmost token is taken first, and of those the longest.
---@param text string
---@param tokens mx.AddedToken[]
---@param on_text fun(text: string) Gets what lies between tokens, which is never empty.
---@param ids integer[] Appended to.
return function(text, tokens, on_text, ids)
  local places, from = {}, 1
  while from <= #text do
    local place, found = #text + 1, nil
    for i, token in ipairs(tokens) do
      if (places[i] or 0) < from then places[i] = text:find(token.content, from, true) or math.maxinteger end
      if places[i] < place or found and places[i] == place and #token.content > #found.content then
        place, found = places[i], token
      end
    end
    local before = text:sub(from, place - 1)
    if found and found.lstrip then before = before:sub(1, skip_blanks(before, #before, -1)) end
    if before ~= "" then on_text(before) end
    if not found then return end
    ids[#ids + 1], from = found.id, place + #found.content
    if found.rstrip then from = skip_blanks(text, from, 1) end
  end
end
