-- A tokenizer as the metadata of a GGUF file, and back.
--
-- llama.cpp has two models that we share: "gpt2" is byte-level BPE with one of a fixed set of pre-tokenizers, and
-- "llama" is SentencePiece's BPE, which has a score for each token in place of merges.
local Model = require "mx.text.model"
local arguments = require "mx.internal.arguments"
local errors = require "mx.internal.errors"
local fields = require "mx.text.fields"
local files = require "mx.text.files"
local json = require "mx.json"
local pre_tokenizers = require "mx.text.pre_tokenizers"
local tables = require "mx.internal.tables"

local PREFIX, MARK = "tokenizer.ggml.", "\u{2581}"
local PREPEND_MARK = { type = "Prepend", prepend = MARK }
local NORMAL, UNKNOWN, CONTROL, USER_DEFINED, UNUSED, BYTE = 1, 2, 3, 4, 5, 6
local ID_KEYS = { bos = "bos_token_id", eos = "eos_token_id", unk = "unknown_token_id", pad = "padding_token_id" }

local function split_by(regex)
  local split = { type = "Split", pattern = { Regex = regex }, behavior = "Isolated", invert = false }
  return { split, files.byte_level(false, false) }
end

local CONTRACTION, LEAD = "(?i:'s|'t|'re|'ve|'m|'ll|'d)", [=[[^\r\n\p{L}\p{N}]?]=]
local UPPER, LOWER = [=[[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]]=], [=[[\p{Ll}\p{Lm}\p{Lo}\p{M}]]=]
local CASED_WORD = LEAD .. UPPER .. "*" .. LOWER .. "+|" .. LEAD .. UPPER .. "+" .. LOWER .. "*"
local SYMBOLS, BLANKS = [[ ?[^\s\p{L}\p{N}]+]], [[\s*[\r\n]+|\s+(?!\S)|\s+]]

local function either(...) return table.concat({ ... }, "|") end

local LLAMA3 = split_by(either(CONTRACTION, LEAD .. [[\p{L}+]], [[\p{N}{1,3}]], SYMBOLS .. [[[\r\n]*]], BLANKS))

---By the value of tokenizer.ggml.pre. Those that ignore merges also open a text with a token, unless the file says not.
---@type table<string, {steps: table[], ignores_merges?: boolean}>
local PRE_TOKENIZERS = {
  ["gpt-2"] = { steps = { files.byte_level(false, true) } },
  smollm = { steps = { { type = "Digits", individual_digits = true }, files.byte_level(false, true) } },
  qwen2 = { steps = split_by(either(CONTRACTION, LEAD .. [[\p{L}+]], [[\p{N}]], SYMBOLS .. [[[\r\n]*]], BLANKS)) },
  ["llama-bpe"] = { steps = LLAMA3, ignores_merges = true },
  ["smaug-bpe"] = { steps = LLAMA3 },
  tekken = {
    steps = split_by(either(CASED_WORD, [[\p{N}]], SYMBOLS .. [[[\r\n/]*]], BLANKS)),
    ignores_merges = true,
  },
}
local ALIASES = {
  ["phi-2"] = "gpt-2",
  mpt = "gpt-2",
  olmo = "gpt-2",
  refact = "smollm",
  starcoder = "smollm",
  ["command-r"] = "smollm",
  ["minerva-7b"] = "smollm",
  ["deepseek-r1-qwen"] = "qwen2",
  stablelm2 = "qwen2",
  llama3 = "llama-bpe",
  ["llama-v3"] = "llama-bpe",
  falcon3 = "llama-bpe",
  dbrx = "smaug-bpe",
  pixtral = "tekken",
}
local CHAT_KEY, TOOLS_KEY = "tokenizer.chat_template", "tokenizer.chat_template.tool_use"

local function get(metadata, key, kind, default) return fields.get(metadata, PREFIX .. key, kind, default) end

local function replace(from, to) return { type = "Replace", pattern = { String = from }, content = to } end

---Each fills in a source, and gives the ids and flags that llama.cpp assumes where the file has none.
---@type table<string, fun(metadata: table, source: mx.text.Source): table>
local READERS = {}

function READERS.gpt2(metadata, source)
  local name = get(metadata, "pre", fields.TEXT, "default")
  local pre = PRE_TOKENIZERS[ALIASES[name] or name]
  if not pre then
    local known = table.concat(tables.sorted_keys(PRE_TOKENIZERS), ", ")
    fields.refuse("the pre-tokenizer '%s' is not supported; expected one of %s", name, known)
  end
  source.merges = get(metadata, "merges", fields.TABLE, {})
  source.file.model = { type = "BPE", ignore_merges = pre.ignores_merges or false }
  source.file.pre_tokenizer = { type = "Sequence", pretokenizers = pre.steps }
  source.file.decoder = files.byte_level(false, true)
  return { adds_bos = pre.ignores_merges }
end

---The highest score has the lowest rank, and equal scores have the same.
local function ranks_of(scores)
  local places, ranks = {}, {}
  for _, score in ipairs(scores) do places[-score] = true end
  for rank, negated in ipairs(tables.sorted_keys(places)) do places[negated] = rank end
  for i, score in ipairs(scores) do ranks[i] = places[-score] end
  return ranks
end

function READERS.llama(metadata, source)
  local normalizers = { replace(" ", MARK) }
  local decoders = { replace(MARK, " "), { type = "ByteFallback" }, { type = "Fuse" } }
  if get(metadata, "add_space_prefix", arguments.boolean, true) then
    table.insert(normalizers, 1, PREPEND_MARK)
    table.insert(decoders, { type = "Strip", content = " ", start = 1, stop = 0 })
  end
  local unknown = source.vocab[get(metadata, ID_KEYS.unk, fields.ID, 0) + 1] or nil
  source.ranks = ranks_of(get(metadata, "scores", arguments.list_of(arguments.number, #source.vocab)))
  source.file.model = { type = "BPE", byte_fallback = true, fuse_unk = true, unk_token = unknown }
  source.file.normalizer = { type = "Sequence", normalizers = normalizers }
  source.file.decoder = { type = "Sequence", decoders = decoders }
  return { adds_bos = true, unk = 0, bos = 1, eos = 2 }
end

local function template_of(first, last)
  local step = { type = "TemplateProcessing", single = {}, pair = {}, special_tokens = {} }
  local function add(parts, letter, type_id)
    for _, token in ipairs { first or false, letter, last or false } do
      if token == letter then
        parts[#parts + 1] = { Sequence = { id = letter, type_id = type_id } }
      elseif token then
        parts[#parts + 1] = { SpecialToken = { id = token.content, type_id = type_id } }
        step.special_tokens[token.content] = { id = token.content, ids = { token.id }, tokens = { token.content } }
      end
    end
  end
  add(step.single, "A", 0)
  add(step.pair, "A", 0)
  add(step.pair, "B", 1)
  return step
end

local function read_tokens(metadata)
  local tokens, types = get(metadata, "tokens", fields.TABLE), get(metadata, "token_type", fields.TABLE, {})
  local vocab, added = {}, {}
  for i = 1, #tokens do
    local token, kind = tokens[i], types[i]
    if type(token) ~= "string" or not utf8.len(token) then fields.refuse("expected UTF-8 text as token %d", i - 1) end
    vocab[i] = kind ~= UNUSED and token
    if kind == UNKNOWN or kind == CONTROL or kind == USER_DEFINED then
      added[#added + 1] = { content = token, special = kind ~= USER_DEFINED }
    end
  end
  return vocab, added
end

local gguf = {}

---@param metadata table<string, any>
---@return mx.text.Source
function gguf.read(metadata)
  local name = get(metadata, "model", fields.TEXT)
  if not READERS[name] then fields.refuse("the model '%s' is not supported; expected gpt2 or llama", name) end
  local vocab, added = read_tokens(metadata)
  local function chat_template(key) return fields.get(metadata, key, fields.TEXT, false) or nil end
  local config = { chat_template = files.name_templates(chat_template(CHAT_KEY), chat_template(TOOLS_KEY)) }
  local source = { file = { added_tokens = added }, vocab = vocab, config = config }
  local usual, tokens = READERS[name](metadata, source), {}
  for role, key in pairs(ID_KEYS) do
    local id = get(metadata, key, arguments.integer, usual[role] or -1)
    tokens[role] = vocab[id + 1] and { id = id, content = vocab[id + 1] }
    config[role .. "_token"] = vocab[id + 1] or json.null
  end
  local function if_added(role, by_default)
    if not get(metadata, ("add_%s_token"):format(role), arguments.boolean, by_default or false) then return nil end
    return tokens[role] or fields.refuse("'add_%s_token' is set, but '%s' names no token", role, ID_KEYS[role])
  end
  source.file.post_processor = template_of(if_added("bos", usual.adds_bos), if_added("eos", false))
  return source
end

local function refuse(problem, ...) errors.raise("GGUF cannot hold a tokenizer " .. problem, ...) end

---What tells one list of steps from another, as far as ids go.
local function signature(steps)
  local parts = {}
  for i, step in ipairs(steps) do
    local facts = { step.type, step.pattern and (step.pattern.Regex or step.pattern.String) or "" }
    facts[3] = step.content or step.prepend or step.behavior or ""
    facts[4] = step.invert or step.individual_digits or step.add_prefix_space or false
    facts[5] = step.use_regex ~= false
    parts[i] = json.encode(facts)
  end
  return table.concat(parts)
end

local function write_gpt2(tokenizer, values)
  -- llama.cpp leaves out Qwen's NFC, which changes only text that is not yet in that form.
  local normalizer = signature(fields.steps(tokenizer._file, "normalizer"))
  if normalizer ~= "" and normalizer ~= signature { { type = "NFC" } } then refuse "with this 'normalizer'" end
  local steps = signature(fields.steps(tokenizer._file, "pre_tokenizer"))
  for name, pre in pairs(PRE_TOKENIZERS) do
    local merges_alike = (pre.ignores_merges or false) == tokenizer._model.ignore_merges
    if signature(pre.steps) == steps and (merges_alike or not values.pre) then values.pre = name end
  end
  if not values.pre then refuse "whose 'pre_tokenizer' is not that of GPT-2, SmolLM, Llama 3, Qwen2 or Tekken" end
  values.model, values.merges = "gpt2", {}
  for i, merge in ipairs(tokenizer._model:merges()) do values.merges[i] = merge.left .. " " .. merge.right end
end

local function adds_space_prefix(file)
  local normalizer, steps = signature(fields.steps(file, "normalizer")), fields.steps(file, "pre_tokenizer")
  if #steps == 0 and normalizer == signature { replace(" ", MARK) } then return false end
  if #steps == 0 and normalizer == signature { PREPEND_MARK, replace(" ", MARK) } then return true end
  if normalizer == "" and #steps == 1 and steps[1].type == "Metaspace" and steps[1].split == false then
    local mark, scheme = pre_tokenizers.read_metaspace(steps[1])
    if mark == MARK then return scheme ~= "never" end
  end
  refuse "whose 'normalizer' and 'pre_tokenizer' are neither byte-level nor those of Llama 2"
end

local function write_llama(tokenizer, values)
  values.model, values.pre, values.add_space_prefix = "llama", "default", adds_space_prefix(tokenizer._file)
  for byte = 0, 255 do
    local id = tokenizer._model.byte_fallback and tokenizer:id(("<0x%02X>"):format(byte))
    values.token_type[(id or refuse "that lacks 'byte_fallback', or a token for some byte") + 1] = BYTE
  end
  local merges = tokenizer._model:merges()
  values.scores = {}
  for i = 1, #values.tokens do values.scores[i] = -(#merges + #values.tokens + 1.0) end
  for i = #merges, 1, -1 do values.scores[merges[i].result + 1] = -(merges[i].rank + 0.0) end
end

local function write_tokens(tokenizer, size, values)
  values.tokens, values.token_type = {}, {}
  for id = 0, size - 1 do
    local token, added = tokenizer:token(id), tokenizer._added.by_id[id]
    for _, flag in ipairs { "lstrip", "rstrip", "single_word" } do
      if added and added[flag] then refuse("with '%s' on the token '%s'", flag, token) end
    end
    values.tokens[id + 1] = token or ("[PAD%d]"):format(id)
    values.token_type[id + 1] = added and (added.special and CONTROL or USER_DEFINED) or token and NORMAL or UNUSED
  end
end

local function write_ids(tokenizer, values)
  for role, key in pairs(ID_KEYS) do values[key] = tokenizer[role .. "_id"] end
  local around, side = { bos = {}, eos = {} }, "bos"
  for _, part in ipairs(tokenizer._templates[1]) do
    if part.text then side = "eos" else around[side] = tables.join(around[side], part.ids) end
  end
  for role, ids in pairs(around) do
    if #ids > 1 then refuse "whose 'post_processor' adds several tokens at one end" end
    values[("add_%s_token"):format(role)], values[ID_KEYS[role]] = #ids == 1, ids[1] or values[ID_KEYS[role]]
  end
end

---GGUF has no say in `ignore_merges`, nor in which halves of a scored token merge. Neither matters if every token's own
---spelling is cut in the same way.
local function check_same_words(tokenizer, metadata)
  local ours, theirs = tokenizer._model, Model.read(gguf.read(metadata))
  for id = 0, tokenizer.size - 1 do
    local word = { not tokenizer._added.by_id[id] and tokenizer:token(id) or nil }
    if table.concat(ours:encode(word, {}), " ") ~= table.concat(theirs:encode(word, {}), " ") then
      refuse("with these 'merges': llama.cpp would cut '%s' into other tokens", word[1])
    end
  end
end

---@param tokenizer mx.Tokenizer
---@param size integer
---@return table<string, any> metadata
function gguf.write(tokenizer, size)
  local model, values = tokenizer._model, {}
  local metadata = { [CHAT_KEY] = tokenizer.chat_template, [TOOLS_KEY] = tokenizer._tool_template }
  if model.type ~= "BPE" then refuse("whose 'model' is %s", model.type) end
  if model.prefix .. model.suffix ~= "" then refuse "whose tokens have a prefix or a suffix" end
  write_tokens(tokenizer, size, values)
  write_ids(tokenizer, values)
  if tokenizer._is_byte_level then write_gpt2(tokenizer, values) else write_llama(tokenizer, values) end
  for key, value in pairs(values) do metadata[PREFIX .. key] = value end
  check_same_words(tokenizer, metadata)
  return metadata
end

return gguf
