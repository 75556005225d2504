-- mx.text: text to tokens, and back.
local Object = require "mx.internal.class"
local arguments = require "mx.internal.arguments"
local core = require "mx.core"
local cut_at_added = require "mx.text.added"
local errors = require "mx.internal.errors"
local merge = require "mx.text.merge"
local read_rules = require "mx.text.rules"
local spelling = require "mx.text.spelling"

---GPT-2's byte-level BPE, from one of Hugging Face's tokenizer.json files. Ids count from 0.
---@class mx.BPETokenizer: mx.Object
---@field size integer One more than the highest id.
---@field special table<string, integer> The ids of texts that stay whole, such as "<|endoftext|>".
---@field _rules mx.TokenizerRules
---@overload fun(path: string): mx.BPETokenizer
local BPETokenizer = Object:extend "BPETokenizer"

function BPETokenizer:init(...)
  local path = arguments.read("BPETokenizer", { { "path", arguments.string } }, ...).path
  if pcall(core.list_folder, path) then path = path .. "/tokenizer.json" end
  local is_read, rules = pcall(read_rules, core.read_text(path))
  if not is_read then errors.raise("cannot load '%s': %s", path, (tostring(rules):gsub("^.*json%.decode: ", ""))) end
  self._rules, self.size, self.special = rules, 0, {}
  for id in pairs(rules.texts) do self.size = math.max(self.size, id + 1) end
  for _, tokens in ipairs(rules.added) do
    for _, token in ipairs(tokens) do self.special[token.content] = token.id end
  end
end

local function append(ids, more) return table.move(more, 1, #more, #ids + 1, ids) end

---@param rules mx.TokenizerRules
---@param word string
---@return integer[] ids
local function encode_word(rules, word)
  local whole = rules.whole_words and rules.whole_words[spelling.of(word)]
  if whole then return { whole } end
  local ids = {}
  for i = 1, #word do ids[i] = rules.byte_ids[word:byte(i)] end
  return merge(ids, rules.ranks, rules.results)
end

---@param rules mx.TokenizerRules
---@param text string Without added tokens.
---@param ids integer[] Appended to.
---@param known table<string, integer[]> The words met so far.
local function append_words(rules, text, ids, known)
  if rules.add_prefix_space and text:sub(1, 1) ~= " " then text = " " .. text end
  local from = 1
  while from <= #text do
    local stray = select(2, utf8.len(text, from)) or #text + 1
    local run = text:sub(from, stray - 1)
    for _, word in ipairs(rules.use_regex and core.split_words(run) or { run }) do
      known[word] = known[word] or encode_word(rules, word)
      append(ids, known[word])
    end
    ids[#ids + 1], from = rules.byte_ids[text:byte(stray)], stray + 1
  end
end

local function truncate(ids, length, is_left)
  if #ids <= length then return ids end
  local first = is_left and #ids - length + 1 or 1
  return table.move(ids, first, first + length - 1, 1, {})
end

local function pad(ids, padding)
  local length, filler = padding.length > 0 and padding.length or #ids, {}
  for i = 1, length + -length % padding.multiple - #ids do filler[i] = padding.id end
  return padding.is_left and append(filler, ids) or append(ids, filler)
end

---@class mx.Encoding Each is true by default, and then as the tokenizer's file says.
---@field special? boolean Whether to add the tokens that open and close a text.
---@field truncation? boolean
---@field padding? boolean

local ENCODE = { { "text", arguments.string } }
for i, name in ipairs { "special", "truncation", "padding" } do ENCODE[i + 1] = { name, arguments.boolean, true } end

---A byte that is not part of a UTF-8 character gets its own token, so that `decode` gives back any string.
---@param text string
---@param options? mx.Encoding
---@return integer[] ids
function BPETokenizer:encode(text, options)
  local given, rules, ids, known = arguments.read("encode", ENCODE, text, options), self._rules, {}, {}
  local function on_words(words) append_words(rules, words, ids, known) end
  cut_at_added(given.text, rules.added[1], function(rest) cut_at_added(rest, rules.added[2], on_words, ids) end, ids)

  local first, last = given.special and rules.first or {}, given.special and rules.last or {}
  local truncation = given.truncation and rules.truncation
  if truncation then ids = truncate(ids, truncation.length - #first - #last, truncation.is_left) end
  if #first > 0 then ids = append(append({}, first), ids) end
  append(ids, last)
  return given.padding and rules.padding and pad(ids, rules.padding) or ids
end

---A token may end in the middle of a character.
---@param ids integer[]|mx.NDArray
---@return string
function BPETokenizer:decode(ids)
  if core.is_array(ids) then ids = ids --[[@as mx.NDArray]]:reshape { -1 }:totable() end
  if type(ids) ~= "table" then errors.raise("decode: expected a list of ids, got %s", errors.show(ids)) end
  local texts, by_id = {}, self._rules.texts
  for i, id in ipairs(ids) do
    texts[i] = by_id[id] or errors.raise("decode: expected ids below %d, got %s", self.size, errors.show(id))
  end
  return table.concat(texts)
end

---@class mx.text
return { BPETokenizer = BPETokenizer, Tokenizer = BPETokenizer }
