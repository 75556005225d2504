-- Reads Hugging Face's tokenizer.json. Each field that affects the ids becomes a rule, or is refused by name.
local arguments = require "mx.internal.arguments"
local errors = require "mx.internal.errors"
local json = require "mx.json"
local spelling = require "mx.text.spelling"

---@class mx.TokenizerRules
---@field texts table<integer, string> By id.
---@field byte_ids table<integer, integer>
---@field ranks table<integer, integer> Of merges, by `left << 32 | right`.
---@field results integer[] The id that each rank gives.
---@field whole_words? table<string, integer> Spellings that are looked up before any merging.
---@field added mx.AddedToken[][] Those that are found in the raw text, and then the others.
---@field add_prefix_space boolean
---@field use_regex boolean
---@field first integer[] The special tokens that open a text.
---@field last integer[] Those that close it.
---@field truncation? {length: integer, is_left: boolean}
---@field padding? {length: integer, multiple: integer, id: integer, is_left: boolean}

local ID, LENGTH = arguments.between(0, (1 << 31) - 1), arguments.between(0, 1 << 24)
local TABLE = arguments.kind("a list or an object", function(x) return type(x) == "table" end)
local TEXT = arguments.kind("some text", function(x) return type(x) == "string" and x ~= "" end)
local SIDE = arguments.one_of("Left", "Right")

local function refuse(problem, ...) error(problem:format(...), 0) end

---The field `key` of `section`, which must be of a kind. Null counts as absent, which only a default allows.
---@param section table
---@param key string
---@param kind mx.Kind
---@param default? any
---@return any
local function field(section, key, kind, default)
  local value = section[key]
  if value == nil or value == json.null then value = default end
  if value ~= nil and (value == default or kind.accepts(value)) then
    return kind.is_whole and math.tointeger(value) or value
  end
  refuse("expected %s as '%s', got %s", kind.name, key, errors.show(value))
end

local function sections(section, key, default) return field(section, key, arguments.list_of(TABLE), default) end

local function check_unset(section, ...)
  for _, key in ipairs { ... } do
    local value = section[key]
    if value and value ~= json.null and value ~= "" and value ~= 0 then refuse("'%s' is not supported", key) end
  end
end

local function check_type(section, key, expected)
  if section.type == expected then return end
  refuse("expected a byte-level BPE like GPT-2's, whose '%s' is %s, got %s", key, expected, errors.show(section.type))
end

local function read_model(rules, model)
  if model.type ~= nil then check_type(model, "model", "BPE") end
  check_unset(model, "dropout", "continuing_subword_prefix", "end_of_word_suffix")
  local vocab = field(model, "vocab", TABLE)
  local function id_of(token) return vocab[token] or refuse("its vocabulary lacks %s", errors.show(token)) end
  for token, id in pairs(vocab) do
    if type(token) ~= "string" or math.type(id) ~= "integer" or not ID.accepts(id) then
      refuse "expected a 'vocab' of ids that are integers from 0"
    end
    rules.texts[id] = spelling.to_bytes(token)
  end
  -- With a token for every byte, unk_token, fuse_unk and byte_fallback never come into play.
  for byte = 0, 255 do rules.byte_ids[byte] = id_of(spelling.of(string.char(byte))) end
  for rank, pair in ipairs(field(model, "merges", TABLE)) do
    local left, right = table.unpack(type(pair) == "table" and pair or { tostring(pair):match "^(.-) (.*)$" }, 1, 2)
    rules.ranks[id_of(left) << 32 | id_of(right)], rules.results[rank] = rank, id_of(left .. right)
  end
  rules.whole_words = field(model, "ignore_merges", arguments.boolean, false) and vocab or nil
end

local function read_added_token(rules, token)
  check_unset(token, "single_word")
  local added = { id = field(token, "id", ID), content = field(token, "content", TEXT) }
  for _, key in ipairs { "lstrip", "rstrip" } do added[key] = field(token, key, arguments.boolean, false) end
  table.insert(rules.added[field(token, "normalized", arguments.boolean, false) and 2 or 1], added)
  rules.texts[added.id] = added.content
end

---By a post-processor's type: the ids that it puts before a single text, and after it.
---@type table<string, fun(processor: table): integer[], integer[]>
local SURROUNDINGS = {}

local function surroundings_of(processor)
  local read = SURROUNDINGS[processor.type or false]
  if not read then refuse("a 'post_processor' of type %s is not supported", errors.show(processor.type)) end
  return read(processor)
end

function SURROUNDINGS.ByteLevel() return {}, {} end

function SURROUNDINGS.BertProcessing(processor)
  local token = arguments.kind("a token and its id", function(x) return type(x) == "table" and ID.accepts(x[2]) end)
  return { math.tointeger(field(processor, "cls", token)[2]) }, { math.tointeger(field(processor, "sep", token)[2]) }
end

SURROUNDINGS.RobertaProcessing = SURROUNDINGS.BertProcessing

function SURROUNDINGS.TemplateProcessing(processor)
  local runs = { {} }
  for _, piece in ipairs(sections(processor, "single")) do
    if piece.Sequence then
      field(field(piece, "Sequence", TABLE), "id", arguments.one_of "A")
      runs[#runs + 1] = {}
    else
      local name = field(field(piece, "SpecialToken", TABLE), "id", TEXT)
      local token = field(field(processor, "special_tokens", TABLE), name, TABLE)
      local ids = field(token, "ids", arguments.list_of(ID))
      for _, id in ipairs(ids) do table.insert(runs[#runs], math.tointeger(id)) end
    end
  end
  if #runs ~= 2 then refuse("expected a 'post_processor' that holds the text once, got %d times", #runs - 1) end
  return runs[1], runs[2]
end

function SURROUNDINGS.Sequence(processor)
  local first, last = {}, {}
  for _, part in ipairs(sections(processor, "processors")) do
    local before, after = surroundings_of(part)
    if #before + #after > 0 then
      if #first + #last > 0 then refuse "a 'post_processor' with two parts that add tokens is not supported" end
      first, last = before, after
    end
  end
  return first, last
end

local function read_truncation(rules, truncation)
  field(truncation, "strategy", arguments.one_of("LongestFirst", "OnlyFirst"), "LongestFirst")
  local length = field(truncation, "max_length", arguments.between(#rules.first + #rules.last, math.maxinteger))
  rules.truncation = { length = length, is_left = field(truncation, "direction", SIDE, "Right") == "Left" }
end

local function read_padding(rules, padding)
  local strategy = field(padding, "strategy", arguments.either(arguments.one_of "BatchLongest", TABLE))
  rules.padding = {
    length = strategy == "BatchLongest" and 0 or field(strategy, "Fixed", LENGTH),
    multiple = math.max(field(padding, "pad_to_multiple_of", LENGTH, 1), 1),
    id = field(padding, "pad_id", ID),
    is_left = field(padding, "direction", SIDE, "Right") == "Left",
  }
end

---An error says what is wrong, and leaves it to the caller to name the file.
---@param text string
---@return mx.TokenizerRules
return function(text)
  local file = json.decode(text)
  if type(file) ~= "table" or type(file.model) ~= "table" then
    refuse "expected the tokenizer.json of a byte-level BPE, like GPT-2's"
  end
  local splitter = field(file, "pre_tokenizer", TABLE, {})
  check_type(splitter, "pre_tokenizer", "ByteLevel")
  check_type(field(file, "decoder", TABLE, splitter), "decoder", "ByteLevel")
  check_unset(file, "normalizer")
  local rules = {
    texts = {},
    byte_ids = {},
    ranks = {},
    results = {},
    added = { {}, {} },
    add_prefix_space = field(splitter, "add_prefix_space", arguments.boolean, false),
    use_regex = field(splitter, "use_regex", arguments.boolean, true),
  }
  read_model(rules, file.model)
  for _, token in ipairs(sections(file, "added_tokens", {})) do read_added_token(rules, token) end
  rules.first, rules.last = surroundings_of(field(file, "post_processor", TABLE, { type = "ByteLevel" }))
  if field(file, "truncation", TABLE, false) then read_truncation(rules, file.truncation) end
  if field(file, "padding", TABLE, false) then read_padding(rules, file.padding) end
  return rules
end
