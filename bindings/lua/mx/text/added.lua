-- The added tokens of a tokenizer.json, such as "<|endoftext|>", which are found in a text before it is cut into words.
local characters = require "mx.text.characters"
local fields = require "mx.text.fields"
local pattern = require "mx.text.pattern"
local tables = require "mx.internal.tables"

local LONGEST = 1024 -- Bytes. A search may try every length at every byte.

---@class mx.text.AddedToken
---@field id integer
---@field content string
---@field special boolean Decoding can leave it out.
---@field normalized boolean It is found in the normalized text, and not in the raw one.
---@field lstrip boolean It swallows the white space before it.
---@field rstrip boolean Likewise after it.
---@field single_word boolean It counts only where no letter or digit touches it.

---@class mx.text.Finder
---@field tokens table<string, mx.text.AddedToken> By the text that stands for each.
---@field lengths table<integer, integer[]> Of those texts, by their first byte, ascending.
---@field first_bytes? string A Lua pattern for any of those bytes.
local Finder = {}
Finder.__index = Finder

local function new_finder(tokens)
  local lengths, escaped = {}, {}
  for text in pairs(tokens) do
    lengths[text:byte()] = lengths[text:byte()] or {}
    lengths[text:byte()][#text] = true
  end
  for byte, set in pairs(lengths) do
    lengths[byte], escaped[#escaped + 1] = tables.sorted_keys(set), string.char(byte):gsub("[]^%%-]", "%%%0")
  end
  local first_bytes = escaped[1] and "[" .. table.concat(escaped) .. "]"
  return setmetatable({ tokens = tokens, lengths = lengths, first_bytes = first_bytes }, Finder)
end

---The leftmost token from a byte on, and of those the longest.
---@return mx.text.AddedToken? token
---@return integer? first
---@return integer? last
function Finder:find(text, from)
  local first = self.first_bytes and text:find(self.first_bytes, from)
  while first do
    local lengths = self.lengths[text:byte(first)]
    for i = #lengths, 1, -1 do
      local last = first + lengths[i] - 1
      local token = last <= #text and self.tokens[text:sub(first, last)]
      if token then return token, first, last end
    end
    first = text:find(self.first_bytes, first + 1)
  end
end

local word_character

local function touches_word(text, first, last)
  word_character = word_character or pattern.regex [=[[\w\u200C\u200D]]=]
  return #word_character.bounds(characters.ending(text, first - 1) .. characters.starting(text, last + 1)) > 0
end

---@param text string
---@param place mx.text.Place
---@param ids integer[] Gains the tokens' ids.
---@param on_text fun(text: string, place: mx.text.Place) Gets what lies between the tokens, which is never empty.
function Finder:cut(text, place, ids, on_text)
  local from, token, first, last = 1, self:find(text, 1)
  while token and first and last do
    local is_swallowed = token.lstrip and last < from -- A blank token, by the `rstrip` of the one before it.
    if not (is_swallowed or token.single_word and touches_word(text, first, last)) then
      local before = text:sub(from, first - 1)
      if token.lstrip then before = characters.trim_end(before) end
      if before ~= "" then on_text(before, place) end
      ids[#ids + 1], place = token.id, "later"
      from = token.rstrip and characters.skip_blanks(text, math.max(from, last + 1)) or last + 1
    end
    token, first, last = self:find(text, last + 1)
  end
  if from <= #text then on_text(text:sub(from), place) end
end

---@class mx.text.Added
---@field by_id table<integer, mx.text.AddedToken>
---@field ids table<string, integer> By content.
---@field texts table<integer, string> What each decodes to.
---@field raw mx.text.Finder
---@field normalized mx.text.Finder

---As in the tokenizers library, a token keeps the id that the vocabulary gives it, and any other gets the next one.
---@param entries table[]
---@param model mx.text.Model
---@param normalize mx.text.Normalizer
---@return mx.text.Added
return function(entries, model, normalize)
  local by_id, ids, texts, next_id = {}, {}, {}, math.max(model.count, model.size)
  for _, entry in ipairs(entries) do
    local token = { content = fields.get(entry, "content", fields.TEXT) }
    for _, key in ipairs { "special", "normalized", "lstrip", "rstrip", "single_word" } do
      token[key] = fields.flag(entry, key)
    end
    if token.content ~= "" then
      token.id = ids[token.content] or model.vocabulary:id(token.content)
      if not token.id then token.id, next_id = next_id, next_id + 1 end
      by_id[token.id], ids[token.content] = token, token.id
    end
  end
  local raw, normalized = {}, {}
  for _, id in ipairs(tables.sorted_keys(by_id)) do
    local token = by_id[id]
    local text, found = token.content, raw
    if token.normalized then text, found = normalize(text), normalized end
    if #text > LONGEST then fields.refuse("expected added tokens of at most %d bytes, got %d", LONGEST, #text) end
    if text ~= "" then found[text] = found[text] or token end
    texts[id] = text
  end
  return { by_id = by_id, ids = ids, texts = texts, raw = new_finder(raw), normalized = new_finder(normalized) }
end
