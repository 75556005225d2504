-- mx.text: text to tokens, and back.
local Object = require "mx.class"
local arguments = require "mx.arguments"
local core = require "mx.core"
local errors = require "mx.errors"
local json = require "mx.json"
local merge = require "mx.text.merge"

-- A vocabulary spells each byte as a visible character: itself if it is one, and otherwise the next from U+0100 on.
local SPELLINGS, BYTES, hidden = {}, {}, 0
for byte = 0, 255 do
  local is_visible = byte > 32 and byte < 127 or byte > 160 and byte ~= 173
  SPELLINGS[byte] = utf8.char(is_visible and byte or 256 + hidden)
  BYTES[SPELLINGS[byte]], hidden = string.char(byte), is_visible and hidden or hidden + 1
end

---GPT-2's byte-level BPE, from one of Hugging Face's tokenizer.json files. Ids count from 0.
---@class mx.BPETokenizer: mx.Object
---@field size integer One more than the highest id.
---@field special table<string, integer> The ids of texts that stay whole, such as "<|endoftext|>".
---@field _ids table<integer, integer> By byte.
---@field _texts table<integer, string> By id.
---@field _ranks table<integer, integer>
---@field _results integer[]
---@overload fun(path: string): mx.BPETokenizer
local BPETokenizer = Object:extend "BPETokenizer"

local function expect(condition, problem)
  if not condition then error(problem, 0) end
  return condition
end

local function is_set(value) return value and value ~= json.null and value ~= "" end

local function check_kind(file)
  local model, splitter = file.model, file.pre_tokenizer
  expect(type(model) == "table" and type(model.vocab) == "table" and type(model.merges) == "table"
    and type(splitter) == "table" and splitter.type == "ByteLevel" and splitter.use_regex ~= false,
    "expected the tokenizer.json of a byte-level BPE, like GPT-2's")
  for _, option in ipairs {
    "normalizer", "add_prefix_space", "dropout", "ignore_merges", "continuing_subword_prefix", "end_of_word_suffix",
  } do
    expect(not (is_set(file[option]) or is_set(splitter[option]) or is_set(model[option])),
      ("'%s' is not supported"):format(option))
  end
end

function BPETokenizer:_add(id, text)
  expect(math.type(id) == "integer" and id >= 0 and id < 1 << 31, "expected ids that are integers from 0")
  self._texts[id], self.size = text, math.max(self.size, id + 1)
end

function BPETokenizer:_read(text)
  local file = json.decode(text)
  check_kind(type(file) == "table" and file or {})
  local vocab = file.model.vocab
  local function id_of(token) return vocab[token] or expect(false, "its vocabulary lacks " .. errors.show(token)) end
  for token, id in pairs(vocab) do self:_add(id, (token:gsub(utf8.charpattern, BYTES))) end
  for byte = 0, 255 do self._ids[byte] = id_of(SPELLINGS[byte]) end
  for rank, pair in ipairs(file.model.merges) do
    local left, right = table.unpack(type(pair) == "table" and pair or { pair:match "^(.-) (.*)$" })
    self._ranks[id_of(left) << 32 | id_of(right)], self._results[rank] = rank, id_of(left .. right)
  end
  for _, token in ipairs(file.added_tokens or {}) do
    expect(is_set(token.content) and not (token.lstrip or token.rstrip or token.single_word),
      "added tokens that depend on their neighbours are not supported")
    self:_add(token.id, token.content)
    self.special[token.content] = token.id
  end
end

function BPETokenizer:init(...)
  local path = arguments.read("BPETokenizer", { { "path", arguments.string } }, ...).path
  self.size, self.special, self._ids, self._texts, self._ranks, self._results = 0, {}, {}, {}, {}, {}
  local ok, problem = pcall(self._read, self, core.read_text(path))
  if not ok then errors.raise("cannot load '%s': %s", path, tostring(problem):gsub("^.*json%.decode: ", "")) end
end

---@param text string Without special tokens.
---@param ids integer[] Appended to.
---@param known table<string, integer[]> The words met so far.
function BPETokenizer:_append(text, ids, known)
  local from = 1
  while from <= #text do
    local stray = select(2, utf8.len(text, from)) or #text + 1
    for _, word in ipairs(core.split_words(text:sub(from, stray - 1))) do
      if not known[word] then
        local bytes = {}
        for i = 1, #word do bytes[i] = self._ids[word:byte(i)] end
        known[word] = merge(bytes, self._ranks, self._results)
      end
      table.move(known[word], 1, #known[word], #ids + 1, ids)
    end
    ids[#ids + 1], from = self._ids[text:byte(stray)], stray + 1
  end
end

---A byte that is not part of a UTF-8 character gets its own token, so that `decode` gives back any string.
---@param text string
---@return integer[] ids
function BPETokenizer:encode(text)
  arguments.read("encode", { { "text", arguments.string } }, text)
  local ids, known, places, from = {}, {}, {}, 1
  while true do
    local place, special = #text + 1, ""
    for content in pairs(self.special) do
      if (places[content] or 0) < from then places[content] = text:find(content, from, true) or math.maxinteger end
      if places[content] < place or places[content] == place and #content > #special then
        place, special = places[content], content
      end
    end
    self:_append(text:sub(from, place - 1), ids, known)
    if special == "" then return ids end
    ids[#ids + 1], from = self.special[special], place + #special
  end
end

---A token may end in the middle of a character.
---@param ids integer[]|mx.NDArray
---@return string
function BPETokenizer:decode(ids)
  if core.is_array(ids) then ids = ids --[[@as mx.NDArray]]:reshape { -1 }:totable() end
  if type(ids) ~= "table" then errors.raise("decode: expected a list of ids, got %s", errors.show(ids)) end
  local texts = {}
  for i, id in ipairs(ids) do
    texts[i] = self._texts[id] or errors.raise("decode: expected ids below %d, got %s", self.size, errors.show(id))
  end
  return table.concat(texts)
end

---@class mx.text
return { BPETokenizer = BPETokenizer }
