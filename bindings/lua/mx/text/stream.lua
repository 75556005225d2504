-- Decodes tokens one at a time, as a model makes them.
--
-- What a token stands for depends on those before it: a space is dropped at the start of a text, and a character may be
-- spread over several. So a token's text is what it adds to that of the last few, and a character's first bytes are
-- held back until the rest has come.
local Object = require "mx.internal.class"
local arguments = require "mx.internal.arguments"
local characters = require "mx.text.characters"

local CONTEXT = 4 -- Tokens. One more than can hold the start of a character.

---@class mx.TokenStream: mx.Object
---@field _spell fun(id: integer): string? Nothing for a token that is left out.
---@field _decode fun(tokens: string[]): string
---@field _recent string[]
---@field _held string
local TokenStream = Object:extend "TokenStream"

---@param spell fun(id: integer): string?
---@param decode fun(tokens: string[]): string
---@param prompt integer[]
function TokenStream:init(spell, decode, prompt)
  self._spell, self._decode, self._recent, self._held = spell, decode, {}, ""
  local first, shown = #prompt + 1, 0
  while first > 1 and shown < CONTEXT do first, shown = first - 1, shown + (spell(prompt[first - 1]) and 1 or 0) end
  for i = first, #prompt do self:push(prompt[i]) end
end

---@param id integer One that has no token adds nothing, as a model may have more outputs than its tokenizer has ids.
---@return string text What is new, in whole characters. It may be empty.
function TokenStream:push(id)
  arguments.check("push", arguments.size, id)
  local token, recent = self._spell(id), self._recent
  if not token then return "" end
  local before = self._decode { table.unpack(recent) }
  recent[#recent + 1] = token
  local added = self._decode { table.unpack(recent) }:sub(#before + 1)
  if #recent > CONTEXT then table.remove(recent, 1) end
  added, self._held = characters.mend(self._held .. added)
  return added
end

---@return boolean is_cut Whether the tokens so far end in the middle of a character.
function TokenStream:_is_cut() return self._held ~= "" end

---@return string text U+FFFD if the tokens ended in the middle of a character, and otherwise "".
function TokenStream:finish()
  local is_cut = self:_is_cut()
  self._held = ""
  return is_cut and "\u{FFFD}" or ""
end

return TokenStream
