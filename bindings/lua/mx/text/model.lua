-- The model of a tokenizer.json, which cuts a word into the tokens of its vocabulary.
local arguments = require "mx.internal.arguments"
local core = require "mx.core"
local errors = require "mx.internal.errors"
local fields = require "mx.text.fields"
local json = require "mx.json"

local LONGEST_SEARCHED = 1024 -- Bytes. WordPiece and Unigram try every length at every character.

---What a tokenizer is made from. The vocabulary and the merges are apart from the file, as C reads them.
---@class mx.text.Source
---@field file table A tokenizer.json, less those two.
---@field vocab? string|(string|false)[] JSON text; or the spellings by id + 1, with false for an unused id.
---@field merges? string|string[] JSON text, or a list of "a b".
---@field ranks? integer[] In place of merges: any two tokens merge if they spell a third, and this is its rank.
---@field config table A tokenizer_config.json.

---The fields from `type` on are read by bindings/c/text/vocabulary.c.
---@class mx.text.Model
---@field vocabulary any
---@field size integer One more than the highest id.
---@field count integer Of tokens.
---@field type "BPE"|"WordPiece"|"Unigram"|"WordLevel"
---@field prefix string
---@field suffix string
---@field unk_id? integer
---@field needs_unk boolean
---@field fuse_unk? boolean
---@field byte_fallback? boolean
---@field ignore_merges? boolean
---@field max_input_chars_per_word? integer
local Model = {}
Model.__index = Model

---@type table<string, fun(model: mx.text.Model, section: table, source: mx.text.Source)>
local READERS = {}

function READERS.BPE(model, section, source)
  if fields.get(section, "dropout", arguments.fraction, 0) ~= 0 then fields.refuse "'dropout' is not supported" end
  model.prefix = fields.get(section, "continuing_subword_prefix", fields.TEXT, "")
  model.suffix = fields.get(section, "end_of_word_suffix", fields.TEXT, "")
  for _, key in ipairs { "fuse_unk", "byte_fallback", "ignore_merges" } do model[key] = fields.flag(section, key) end
  local unknown = fields.get(section, "unk_token", fields.TEXT, false)
  model.unk_id, model.needs_unk = unknown and model.vocabulary:id(unknown) or nil, unknown ~= false
  if source.ranks then return model.vocabulary:set_ranks(source.ranks) end
  model.vocabulary:set_merges(source.merges or fields.refuse "its 'model' has no 'merges'", #model.prefix)
end

function READERS.WordLevel(model, section)
  model.unk_id = model.vocabulary:id(fields.get(section, "unk_token", fields.TEXT))
end

function READERS.WordPiece(model, section, source)
  READERS.WordLevel(model, section, source)
  model.prefix = fields.get(section, "continuing_subword_prefix", fields.TEXT, "##")
  model.max_input_chars_per_word = fields.get(section, "max_input_chars_per_word", arguments.size, 100)
end

function READERS.Unigram(model, section)
  model.unk_id = fields.get(section, "unk_id", arguments.between(0, model.size - 1), false) or nil
  model.byte_fallback = fields.flag(section, "byte_fallback")
end

---Older files do not name it.
local function type_of(section, source, facts)
  local guess = source.merges and "BPE" or facts.scores > 0 and "Unigram"
      or section.max_input_chars_per_word and "WordPiece" or "WordLevel"
  local name = fields.get(section, "type", fields.TEXT, guess)
  return READERS[name] and name or fields.refuse("a 'model' of type %s is not supported", errors.show(name))
end

---@param source mx.text.Source
---@return mx.text.Model
function Model.read(source)
  local section = fields.get(source.file, "model", fields.TABLE)
  local vocabulary, facts = core.vocabulary(source.vocab or fields.refuse "its 'model' has no 'vocab'")
  local model = { vocabulary = vocabulary, size = facts.size, count = facts.count, prefix = "", suffix = "" }
  model.type, model.needs_unk = type_of(section, source, facts), true
  if facts.scores ~= (model.type == "Unigram" and facts.count or 0) then
    fields.refuse("expected a 'vocab' of %s for %s", facts.scores > 0 and "ids" or "tokens with scores", model.type)
  end
  if (model.type == "Unigram" or model.type == "WordPiece") and facts.longest > LONGEST_SEARCHED then
    fields.refuse("expected tokens of at most %d bytes, got %d", LONGEST_SEARCHED, facts.longest)
  end
  READERS[model.type](model, section, source)
  return setmetatable(model, Model)
end

---@param words string[]
---@param ids integer[] Appended to.
---@return integer[] ids
function Model:encode(words, ids)
  self.vocabulary:segment(self, words, ids)
  return ids
end

---@alias mx.text.Merge {left: string, right: string, result: integer, rank: integer}

---@return mx.text.Merge[] merges By rank.
function Model:merges()
  local merges, vocabulary = {}, self.vocabulary
  for position = 1, math.maxinteger do
    local left, right, result, rank = vocabulary:merge(position)
    if not left then break end
    left, right = vocabulary:token(left), vocabulary:token(right)
    merges[position] = { left = left, right = right, result = result, rank = rank, order = rank << 24 | position - 1 }
  end
  table.sort(merges, function(a, b) return a.order < b.order end)
  return merges
end

---@param section table What the model was read from.
---@return string json With the vocabulary and merges, one to a line.
function Model:to_json(section)
  local settings, entries, is_scored = {}, {}, self.type == "Unigram"
  for key, value in pairs(section) do settings[key] = value end
  settings.type, settings.vocab, settings.merges = self.type, nil, nil
  for position = 1, self.count do
    local token, id, score = self.vocabulary:entry(position)
    entries[position] = (is_scored and "[%s, %s]" or "%s: %s"):format(json.encode(token), is_scored and score or id)
  end
  local members = { json.encode(settings):sub(1, -2) }
  members[2] = (is_scored and '"vocab": [\n%s\n]' or '"vocab": {\n%s\n}'):format(table.concat(entries, ",\n"))
  if self.type == "BPE" then
    local lines = {}
    for i, merge in ipairs(self:merges()) do
      lines[i] = ("[%s, %s]"):format(json.encode(merge.left), json.encode(merge.right))
    end
    members[3] = ('"merges": [\n%s\n]'):format(table.concat(lines, ",\n"))
  end
  return table.concat(members, ",\n") .. "}"
end

return Model
