-- mx.text.Tokenizer. A text passes through the stages of a tokenizer.json: added tokens, the normalizer, the
-- pre-tokenizer, the model, truncation, the template and padding.
local Model = require "mx.text.model"
local Object = require "mx.internal.class"
local TokenStream = require "mx.text.stream"
local arguments = require "mx.internal.arguments"
local characters = require "mx.text.characters"
local core = require "mx.core"
local errors = require "mx.internal.errors"
local fields = require "mx.text.fields"
local files = require "mx.text.files"
local hub = require "mx.hub"
local json = require "mx.json"
local lengths = require "mx.text.lengths"
local nd = require "mx.nd"
local normalizers = require "mx.text.normalizers"
local pre_tokenizers = require "mx.text.pre_tokenizers"
local read_added = require "mx.text.added"
local read_decoder = require "mx.text.decoders"
local spelling = require "mx.text.spelling"
local tables = require "mx.internal.tables"
local template = require "mx.text.template"

---Turns text into ids and back, as Hugging Face's tokenizers library does. Ids count from 0.
---@class mx.Tokenizer: mx.Object
---@field size integer One more than the highest id.
---@field special table<string, integer> The ids of texts that stay whole, such as "<|endoftext|>".
---@field config table Its tokenizer_config.json.
---@field max_length? integer The most tokens that its model takes.
---@field chat_template? string
---@field bos_id? integer
---@field eos_id? integer
---@field pad_id? integer
---@field unk_id? integer
---@field cls_id? integer
---@field sep_id? integer
---@field mask_id? integer
---@field _tool_template? string Takes the place of `chat_template` in a conversation that has tools.
---@field _file table
---@field _added mx.text.Added
---@field _normalize mx.text.Normalizer
---@field _split fun(text: string, place: mx.text.Place): string[]
---@field _model mx.text.Model
---@field _truncation mx.text.Truncation
---@field _templates mx.text.Templates
---@field _padding? mx.text.Padding
---@field _decode fun(tokens: string[], decoding: mx.text.Decoding): string
---@field _is_byte_level boolean
---@field _chat? {source: string, render: fun(variables: table): string}
---@overload fun(path: string|mx.Repository): mx.Tokenizer
local Tokenizer = Object:extend "Tokenizer"

-- Many configurations leave these to transformers' classes.
local USUAL_TOKENS = {
  bos = { "<s>", "<|endoftext|>" },
  eos = { "</s>", "<|endoftext|>" },
  pad = { "[PAD]", "<pad>" },
  unk = { "[UNK]", "<unk>" },
  cls = { "[CLS]" },
  sep = { "[SEP]" },
  mask = { "[MASK]", "<mask>" },
}

local function read_config(self, config)
  self.config = config
  for role, usual in pairs(USUAL_TOKENS) do
    local id, named = nil, files.special_token(config, role .. "_token")
    if config[role .. "_token"] == nil then id = self.special[usual[1]] or self.special[usual[2] or false] end
    self[role .. "_id"] = named and self:id(named) or id
  end
  self.pad_id = self.pad_id or self._padding and self._padding.id
  self.unk_id = self.unk_id or self._model.unk_id
  local parts = self._templates[1]
  if #parts == 3 and parts[1].ids and parts[3].ids then
    self.cls_id, self.sep_id = self.cls_id or parts[1].ids[1], self.sep_id or parts[3].ids[1]
  end
  if fields.ID.accepts(config.model_max_length) then self.max_length = math.tointeger(config.model_max_length) end
  self.chat_template, self._tool_template = files.chat_templates(config)
end

---@param self mx.Tokenizer
---@param source mx.text.Source
local function assemble(self, source)
  local file = source.file
  self._file, self._model = file, Model.read(source)
  self._normalize, self._split = normalizers.read(file), pre_tokenizers.read(file)
  self._added = read_added(fields.sections(file, "added_tokens", {}), self._model, self._normalize)
  self._templates = template.read(file)
  self._truncation, self._padding = lengths.read_truncation(source), lengths.read_padding(file)
  self._is_byte_level = false
  for _, step in ipairs(tables.join(fields.steps(file, "normalizer"), fields.steps(file, "pre_tokenizer"))) do
    self._is_byte_level = self._is_byte_level or step.type == "ByteLevel"
  end
  self._decode = read_decoder(file, self._is_byte_level)
  self.size, self.special = self._model.size, self._added.ids
  for id in pairs(self._added.by_id) do self.size = math.max(self.size, id + 1) end
  read_config(self, source.config)
  return self
end

local PLACE = arguments.kind("a path, or what mx.hub.open gives", function(x)
  return type(x) == "string" or hub.Repository:has_instance(x)
end)

---@return mx.text.Source?
---@return string? path
local function read_source(place)
  if type(place) ~= "string" then return files.read_repository(place) end
  local kind = core.file_kind(place)
  local folder = kind == "folder" and place
      or kind and (place == "tokenizer.json" and "." or place:match "^(.+)/tokenizer%.json$")
  if not folder then return files.read_file(place), place end
  return files.read_repository(hub.open(folder))
end

function Tokenizer:init(...)
  local place = arguments.read("Tokenizer", { { "path", PLACE } }, ...).path
  local source, path = read_source(place)
  local name = type(place) == "string" and place or place.name
  if not source then errors.raise("Tokenizer: '%s' has no tokenizer.json", name) end
  files.reading(path --[[@as string]], assemble, self, source)
end

---@return mx.Tokenizer
local function blank() return setmetatable({}, Tokenizer --[[@as table]]) end

---Like the constructor, but gives nil for a folder that has no tokenizer.
---@param place string|mx.Repository
---@return mx.Tokenizer?
function Tokenizer.find(place)
  arguments.check("Tokenizer.find", PLACE, place)
  local source, path = read_source(place)
  return source and files.reading(path --[[@as string]], assemble, blank(), source)
end

---@param metadata table<string, any> That of a GGUF file, by key.
---@return mx.Tokenizer
function Tokenizer.from_gguf(metadata)
  arguments.check("Tokenizer.from_gguf", fields.TABLE, metadata)
  return files.reading("tokenizer.ggml", function()
    local tokenizer = assemble(blank(), require("mx.text.gguf").read(metadata))
    tokenizer.size = #metadata["tokenizer.ggml.tokens"]
    return tokenizer
  end)
end

---@param size? integer Pads the vocabulary to so many tokens, for an embedding that has more rows.
---@return table<string, any> metadata For a GGUF file, by key.
function Tokenizer:to_gguf(size)
  arguments.check("to_gguf: 'size'", arguments.optional(arguments.between(self.size, 1 << 24)), size)
  return require("mx.text.gguf").write(self, size or self.size)
end

---@param token string As the vocabulary spells it.
---@return integer? id
function Tokenizer:id(token)
  arguments.check("id", arguments.string, token)
  return self.special[token] or self._model.vocabulary:id(token)
end

---@param id integer
---@return string? token As the vocabulary spells it.
function Tokenizer:token(id)
  arguments.check("token", arguments.integer, id)
  local added = self._added.by_id[id]
  return added and added.content or self._model.vocabulary:token(id)
end

local function id_of_stray_byte(self, text, at)
  local byte, model = text:sub(at, at), self._model
  local token = self._is_byte_level and spelling.of(byte) or model.byte_fallback and ("<0x%02X>"):format(byte:byte())
  return token and model.vocabulary:id(token)
      or errors.raise("encode: expected UTF-8 text, got the byte 0x%02X at position %d", byte:byte(), at)
end

---@param self mx.Tokenizer
---@param text string
---@param is_lowercase boolean
---@return integer[] ids Without the template's.
local function encode_text(self, text, is_lowercase)
  local ids = {}
  local function on_normalized(piece, place) self._model:encode(self._split(piece, place), ids) end
  local function on_raw(piece, place)
    if place == "first" and self._normalize(characters.starting(piece, 1)) == "" then place = "later" end
    piece = self._normalize(is_lowercase and normalizers.lowercase(piece) or piece, place == "continued")
    self._added.normalized:cut(piece, place, ids, on_normalized)
  end
  local from = 1
  while from <= #text do
    local stray = select(2, utf8.len(text, from)) or #text + 1
    self._added.raw:cut(text:sub(from, stray - 1), from == 1 and "first" or "continued", ids, on_raw)
    if stray <= #text then ids[#ids + 1] = id_of_stray_byte(self, text, stray) end
    from = stray + 1
  end
  return ids
end

---@return integer[] ids
---@return integer[] types
local function encode_input(self, text, pair, given)
  local texts = { encode_text(self, text, given.lowercase), pair and encode_text(self, pair, given.lowercase) or nil }
  local parts, length = self._templates[#texts], given.max_length or given.truncation and self._truncation.length
  if length then
    local special = given.special and template.count_special(parts) or 0
    if special > length then
      errors.raise("encode: a 'max_length' of %d leaves no room for %d special tokens", length, special)
    end
    lengths.truncate(texts, length - special, self._truncation)
  end
  return template.fill(parts, texts, given.special)
end

---@class mx.Encoding
---@field special? boolean Whether to add the tokens that open and close a text. True by default.
---@field max_length? integer Truncates to so many ids, of which the special ones stay.
---@field truncation? boolean True truncates to the length that tokenizer.json gives, if any.
---@field padding? boolean True pads as that file says. Only for `encode`.
---@field lowercase? boolean Whether to lower the text's case first.
---@field pair? string A second text, for `encode`.
---@field pairs? string[] A second text for each, for `batch`.

local SPECIAL = { "special", arguments.boolean, true }
local ENCODING = {
  SPECIAL, { "truncation", arguments.boolean, false }, { "max_length", arguments.size, false },
  { "lowercase", arguments.boolean, false },
}
local ENCODE = tables.join({ { "text", arguments.string } }, ENCODING, {
  { "padding", arguments.boolean, false }, { "pair", arguments.string, false },
})
local BATCH = tables.join(ENCODING, { { "pairs", arguments.list_of(arguments.string), false } })

---A byte that is not part of a UTF-8 character gets its own token, or is an error if the vocabulary has none for it.
---@param text string
---@param options? mx.Encoding
---@return integer[] ids
---@return integer[]? types Only for a pair: the type of each id.
function Tokenizer:encode(text, options)
  Tokenizer:_expect_self(self, "encode")
  local given = arguments.read("encode", ENCODE, text, options)
  local ids, types = encode_input(self, given.text, given.pair, given)
  local padding = given.padding and self._padding
  if padding then
    lengths.pad(ids, padding.id, padding, given.max_length)
    lengths.pad(types, padding.type, padding, given.max_length)
  end
  if given.pair then return ids, types end
  return ids
end

local INPUT = arguments.either(arguments.string, arguments.list_of(arguments.string, 2))

local function to_matrix(rows, width, filler)
  if width == 0 then return nd.zeros({ #rows, 0 }, { dtype = "int32" }) end
  for _, row in ipairs(rows) do
    for i = #row + 1, width do row[i] = filler end
  end
  return nd.array(rows, { dtype = "int32" })
end

---Encodes texts into int32 arrays, padded on the right to the longest.
---@param texts (string|[string, string])[] Each is a text or a pair.
---@param options? mx.Encoding
---@return mx.NDArray ids (texts, longest)
---@return mx.NDArray lengths (texts)
---@return mx.NDArray types (texts, longest)
function Tokenizer:batch(texts, options)
  Tokenizer:_expect_self(self, "batch")
  if type(texts) ~= "table" then errors.raise("batch: expected a list of texts, got %s", errors.show(texts)) end
  local key = tables.sorted_keys(texts, "string")[1]
  if key then errors.raise("batch: expected a list of texts and then the options, got '%s' among the texts", key) end
  local given, rows, types, counts, width = arguments.read("batch", BATCH, options), {}, {}, {}, 0
  if given.pairs and #given.pairs ~= #texts then
    errors.raise("batch: expected as many 'pairs' as texts, %d, got %d", #texts, #given.pairs)
  end
  for i = 1, #texts do
    arguments.check("batch: text " .. i, given.pairs and arguments.string or INPUT, texts[i])
    local input = tables.as_list(texts[i])
    rows[i], types[i] = encode_input(self, input[1], input[2] or given.pairs and given.pairs[i], given)
    counts[i], width = #rows[i], math.max(width, #rows[i])
  end
  local ids = to_matrix(rows, width, self.pad_id or self.eos_id or 0)
  return ids, nd.array(counts, { dtype = "int32" }), to_matrix(types, width, self._padding and self._padding.type or 0)
end

local function to_list(who, ids)
  if core.is_array(ids) then return ids:reshape { -1 }:totable() end
  return type(ids) == "table" and ids or errors.raise("%s: expected a list of ids, got %s", who, errors.show(ids))
end

---What an id gives to the decoder, if anything.
local function spell(self, id, has_special)
  local added = self._added.by_id[id]
  if not added then return self._model.vocabulary:token(id) end
  return (has_special or not added.special) and self._added.texts[id] or nil
end

---With a byte-level vocabulary, the text may end in the middle of a character.
---@param ids integer[]|mx.NDArray
---@param options? {special?: boolean} False leaves out the special tokens.
---@return string
function Tokenizer:decode(ids, options)
  Tokenizer:_expect_self(self, "decode")
  local has_special, known = arguments.read("decode", { SPECIAL }, options).special, arguments.between(0, self.size - 1)
  local tokens = {}
  for _, id in ipairs(to_list("decode", ids)) do
    if not known.accepts(id) then errors.raise("decode: expected ids below %d, got %s", self.size, errors.show(id)) end
    tokens[#tokens + 1] = spell(self, id, has_special)
  end
  return self._decode(tokens, { added = self.special })
end

---Starts decoding one token at a time.
---@param prompt? integer[]|mx.NDArray The ids that came before, whose text is not given again.
---@param options? {special?: boolean} False leaves out the special tokens.
---@return mx.TokenStream
function Tokenizer:stream(prompt, options)
  if type(prompt) == "table" and prompt[1] == nil and options == nil then prompt, options = nil, prompt end
  local has_special = arguments.read("stream", { SPECIAL }, options).special
  local before, decoding = to_list("stream", prompt or {}), { added = self.special, keeps_bytes = true }
  arguments.check("stream", arguments.list_of(arguments.size), before)
  local function decode(tokens) return self._decode(tokens, decoding) end
  return TokenStream(function(id) return spell(self, id, has_special) end, decode, before)
end

---@return table<string, any> tokens By keys such as "eos_token".
local function special_tokens(self)
  local tokens = {}
  for role in pairs(USUAL_TOKENS) do
    local id = self[role .. "_id"]
    tokens[role .. "_token"] = id and self:token(id)
  end
  return tokens
end

---Writes a conversation as the model's chat template does. The text has its special tokens, so encode it with
---`special = false`.
---@param messages table[] Each has a `role` and a `content`.
---@param options? table<string, any> Variables for the template, such as `tools`. With `prompt = false`, the text does
---not open the assistant's turn.
---@return string
function Tokenizer:chat(messages, options)
  Tokenizer:_expect_self(self, "chat")
  arguments.check("chat: 'messages'", arguments.list_of(arguments.table_of { role = arguments.string }), messages)
  if not messages[1] then errors.raise("chat: expected a list of messages, got %s", errors.show(messages)) end
  arguments.check("chat: 'options'", arguments.optional(arguments.by_name(arguments.any)), options)
  local variables = special_tokens(self)
  variables.messages, variables.tools, variables.documents = messages, json.null, json.null
  variables.add_generation_prompt = not options or options.prompt ~= false
  for name, value in pairs(options or {}) do variables[name] = value end
  local source = variables.tools ~= json.null and self._tool_template or self.chat_template
      or errors.raise "chat: the tokenizer has no 'chat_template'"
  if not self._chat or self._chat.source ~= source then
    self._chat = { source = source, render = require "mx.text.jinja" (source) }
  end
  return self._chat.render(variables)
end

---@return table<string, string> texts By the name of the file.
function Tokenizer:_files() return require "mx.text.save" (self, special_tokens(self)) end

---Writes the files that transformers also loads. They replace any older ones together.
---@param folder string
function Tokenizer:save(folder)
  arguments.check("save", arguments.string, folder)
  local texts, listed = self:_files(), {}
  for i, name in ipairs(tables.sorted_keys(texts)) do listed[i] = { folder .. "/" .. name, texts[name] } end
  core.make_folder(folder)
  if not self.chat_template and core.file_kind(folder .. "/chat_template.jinja") then
    errors.raise("save: '%s' has the chat_template.jinja of another tokenizer, which this one would take on", folder)
  end
  require "mx.io.together" (listed)
end

return Tokenizer
