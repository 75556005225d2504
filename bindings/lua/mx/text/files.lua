-- Reads a tokenizer's files, as transformers saves them.
local core = require "mx.core"
local errors = require "mx.internal.errors"
local fields = require "mx.text.fields"
local json = require "mx.json"
local tables = require "mx.internal.tables"

local files = {}

---Calls `read`, and names the file in its errors.
---@param path string
---@param read function
---@param ... any
---@return any result
function files.reading(path, read, ...)
  local is_read, result = errors.try(read, ...)
  if is_read then return result end
  local problem = tostring(result)
  if problem:find "^mx/" then error(result, 0) end -- A fault of ours, and not of the file.
  problem = errors.reason(problem):gsub("^json%.decode: ", "")
  return errors.raise("cannot load '%s': %s", path, problem)
end

local function decode_object(text)
  local value = json.decode(text)
  return fields.TABLE.accepts(value) and value or fields.refuse("expected a JSON object, got %s", errors.show(value))
end

local function read_object(path) return path and files.reading(path, decode_object, core.read_text(path)) or {} end

local function read_lines(path)
  local lines = {}
  for line in core.read_utf8(path):gsub("[^\n]$", "%0\n"):gmatch "([^\n]*)\n" do
    lines[#lines + 1] = line:match "^.*[^ \t\r]" or ""
  end
  while lines[#lines] == "" do lines[#lines] = nil end
  return lines
end

local function check_utf8(text)
  local length, stray = utf8.len(text)
  if not length then fields.refuse("it is not valid JSON: byte %d is not UTF-8", stray) end
  return text
end

---@param text string Of a tokenizer.json.
---@return mx.text.Source
local function parse(text)
  local rest, vocab, merges = core.split_tokenizer_json(text)
  if not (vocab and utf8.len(vocab)) then decode_object(text) end -- If the JSON is at fault, this says where.
  return { file = decode_object(rest), vocab = vocab, merges = merges, config = {} }
end

---The text of a special token such as "eos_token", which may be given with its flags.
---@param config table
---@param key string|integer
---@return string?
function files.special_token(config, key)
  local value = config[key]
  if type(value) == "table" then value = value.content end
  return type(value) == "string" and value or nil
end

---A configuration has one template, or a list of them with names.
---@param config table
---@return string? default
---@return string? for_tools
function files.chat_templates(config)
  local given = config.chat_template
  if type(given) ~= "table" then return type(given) == "string" and given or nil end
  local by_name = {}
  for _, entry in ipairs(given) do
    if type(entry) == "table" and type(entry.template) == "string" then by_name[entry.name or ""] = entry.template end
  end
  return by_name.default, by_name.tool_use
end

---The inverse of `chat_templates`.
---@param default string?
---@param for_tools string?
---@return string|table[]|nil
function files.name_templates(default, for_tools)
  if not for_tools then return default end
  return { { name = "tool_use", template = for_tools }, default and { name = "default", template = default } }
end

---@param repository mx.Repository
---@return table config
local function read_config(repository)
  local config = read_object(repository:find "tokenizer_config.json")
  if not config.added_tokens_decoder then
    for key, token in pairs(read_object(repository:find "special_tokens_map.json")) do config[key] = token end
  end
  local default = repository:find "chat_template.jinja"
  if default then
    local path = repository:find "additional_chat_templates/tool_use.jinja"
    local for_tools = path and core.read_utf8(path) or select(2, files.chat_templates(config))
    config.chat_template = files.name_templates(core.read_utf8(default), for_tools)
  end
  return config
end

local TAKES_FILE_AS_IT_IS = tables.set "PreTrainedTokenizerFast TokenizersBackend"
local BERT_SETTINGS = {
  do_lower_case = "lowercase", strip_accents = "strip_accents", tokenize_chinese_chars = "handle_chinese_chars",
}

---Where the two files disagree, transformers' classes follow the configuration, and so models were trained with that.
---@param source mx.text.Source
local function apply_settings(source)
  local config = source.config
  if TAKES_FILE_AS_IT_IS[config.tokenizer_class or ""] then return end
  local function apply(stage, step_type, settings)
    local step = fields.get(source.file, stage, fields.TABLE, {})
    for key, field in pairs(step.type == step_type and settings or {}) do
      if type(config[key]) == "boolean" then step[field] = config[key] end
    end
  end
  apply("normalizer", "BertNormalizer", BERT_SETTINGS)
  apply("pre_tokenizer", "ByteLevel", { add_prefix_space = "add_prefix_space" })
end

---Appends the added tokens that only the configuration lists.
---@param source mx.text.Source
local function add_configured_tokens(source)
  local added, is_listed, configured = fields.sections(source.file, "added_tokens", {}), {}, {}
  for _, token in ipairs(added) do is_listed[token.content or false] = true end
  local decoder = fields.get(source.config, "added_tokens_decoder", fields.TABLE, {})
  for id in pairs(decoder) do configured[tonumber(id) or 0] = fields.get(decoder, id, fields.TABLE) end
  for _, id in ipairs(tables.sorted_keys(configured)) do
    if not is_listed[configured[id].content or false] then added[#added + 1] = configured[id] end
  end
  source.file.added_tokens = added
end

-- Older folders have only a vocabulary, and leave the rest to the class that reads it.

local BERT_TOKENS = { cls = "[CLS]", sep = "[SEP]", pad = "[PAD]", unk = "[UNK]", mask = "[MASK]" }
local ROBERTA_TOKENS = { cls = "<s>", sep = "</s>", pad = "<pad>", unk = "<unk>", mask = "<mask>" }

---Makes special tokens of those that the configuration names, or else of the usual ones.
---@return table<string, [string, integer]> tokens Each with its id, by role.
local function add_special_tokens(source, usual)
  local vocabulary, tokens = core.vocabulary(source.vocab), {}
  local added = fields.sections(source.file, "added_tokens")
  for _, role in ipairs(tables.sorted_keys(usual)) do
    local content = files.special_token(source.config, role .. "_token") or usual[role]
    tokens[role] = { content, vocabulary:id(content) or fields.refuse("its vocabulary lacks '%s'", content) }
    table.insert(added, 1, { content = content, special = true, lstrip = content == "<mask>" })
  end
  return tokens
end

local function describe_bert(source)
  local file, config = source.file, source.config
  if not fields.flag(config, "do_basic_tokenize", true) or #fields.get(config, "never_split", fields.TABLE, {}) > 0 then
    fields.refuse "'do_basic_tokenize' and 'never_split' are not supported"
  end
  local tokens = add_special_tokens(source, BERT_TOKENS)
  file.normalizer = {
    type = "BertNormalizer",
    clean_text = true,
    handle_chinese_chars = fields.flag(config, "tokenize_chinese_chars", true),
    strip_accents = config.strip_accents or config.strip_accents == nil and json.null,
    lowercase = fields.flag(config, "do_lower_case", true),
  }
  file.pre_tokenizer = { type = "BertPreTokenizer" }
  file.decoder = { type = "WordPiece", prefix = "##", cleanup = true }
  file.post_processor = { type = "BertProcessing", cls = tokens.cls, sep = tokens.sep }
  file.model = {
    type = "WordPiece", unk_token = tokens.unk[1], continuing_subword_prefix = "##", max_input_chars_per_word = 100,
  }
end

---@param adds_space boolean
---@param uses_regex boolean
---@return table step A ByteLevel pre-tokenizer or decoder, with all the fields that the tokenizers library requires.
function files.byte_level(adds_space, uses_regex)
  return { type = "ByteLevel", add_prefix_space = adds_space, trim_offsets = true, use_regex = uses_regex }
end

local function describe_byte_level(source)
  local step = files.byte_level(fields.flag(source.config, "add_prefix_space"), true)
  source.file.model, source.file.pre_tokenizer, source.file.decoder = { type = "BPE" }, step, step
end

local function describe_gpt2(source)
  if fields.flag(source.config, "add_bos_token") then fields.refuse "'add_bos_token' is not supported" end
  describe_byte_level(source)
  add_special_tokens(source, { eos = "<|endoftext|>" })
end

local function describe_roberta(source)
  describe_byte_level(source)
  local tokens = add_special_tokens(source, ROBERTA_TOKENS)
  source.file.post_processor = {
    type = "RobertaProcessing", cls = tokens.cls, sep = tokens.sep, trim_offsets = true, add_prefix_space = false,
  }
end

local CLASSES = {
  ["vocab.txt"] = { bert = describe_bert, distilbert = describe_bert, electra = describe_bert },
  ["vocab.json"] = { gpt2 = describe_gpt2, roberta = describe_roberta, bart = describe_roberta },
}

---An added_tokens.json in the form of `added_tokens_decoder`. Tokens that the configuration names are special.
local function describe_added(ids, config)
  local is_special, described = {}, {}
  for key in pairs(config) do
    if tostring(key):find "_token$" then is_special[files.special_token(config, key) or ""] = true end
  end
  local others = fields.get(config, "additional_special_tokens", fields.TABLE, {})
  for i in ipairs(others) do is_special[files.special_token(others, i) or ""] = true end
  for content, id in pairs(ids) do
    described[tostring(id)] = { content = content, special = is_special[content], normalized = not is_special[content] }
  end
  return described
end

local function read_vocabulary_files(repository, path, name)
  local source = { file = {}, config = read_config(repository) }
  if name == "vocab.txt" then
    source.vocab = read_lines(path)
  else
    source.vocab = files.reading(path, check_utf8, core.read_text(path))
    source.merges = read_lines(repository:path "merges.txt")
    if (source.merges[1] or ""):find "^#version" then table.remove(source.merges, 1) end
  end
  local model = read_object(repository:find "config.json")
  local extra = not source.config.added_tokens_decoder and read_object(repository:find "added_tokens.json")
  files.reading(path, function()
    local class = fields.get(source.config, "tokenizer_class", fields.TEXT, false)
        or fields.get(model, "model_type", fields.TEXT, name == "vocab.txt" and "bert" or "gpt2")
    local describe = CLASSES[name][class:gsub("Tokenizer.*", ""):lower()]
    if not describe then fields.refuse("a tokenizer for '%s' needs a tokenizer.json", class) end
    if extra and next(extra) then source.config.added_tokens_decoder = describe_added(extra, source.config) end
    add_configured_tokens(source)
    describe(source)
  end)
  return source
end

---@param repository mx.Repository
---@return mx.text.Source? source Nothing if it has no tokenizer.
---@return string? path Of the main file.
function files.read_repository(repository)
  local path, name = repository:first { "tokenizer.json", "vocab.txt", "vocab.json" }
  if not path then return nil end
  if name ~= "tokenizer.json" then return read_vocabulary_files(repository, path, name), path end
  local source = files.read_file(path)
  source.config = read_config(repository)
  files.reading(path, apply_settings, source)
  files.reading(path, add_configured_tokens, source)
  return source, path
end

---@param path string Of a tokenizer.json, which is read alone.
---@return mx.text.Source
function files.read_file(path) return files.reading(path, parse, core.read_text(path)) end

return files
