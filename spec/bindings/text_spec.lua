-- The tokenizers and their results come from Hugging Face's library: see spec/models/make_tokenizers.py.
require "spec.support.assertions"
local mx = require "mx"
local shell = require "spec.support.shell"
local tables = require "mx.internal.tables"
local tokenizers = require "spec.support.tokenizers"

local json, Tokenizer = mx.json, mx.text.Tokenizer
local RECORDED = tokenizers.recorded()
local IDS, BARE, PAIR, TYPES, TEXT, PLAIN = 1, 2, 3, 4, 5, 6 -- The places of a result.

local function load_folder(files)
  local scratch <close> = shell.scratch()
  for name, contents in pairs(files) do
    shell.write(scratch(name), type(contents) == "string" and contents or json.encode(contents))
  end
  return Tokenizer(scratch.path)
end

local function load(name, change, config)
  local file = tokenizers.file(RECORDED, name)
  if change then change(file) end
  return load_folder { ["tokenizer.json"] = file, ["tokenizer_config.json"] = config }
end

local function assert_as_recorded(name, tokenizer, place)
  for i, input in ipairs(RECORDED.inputs) do
    local expected, actual = RECORDED.variants[name].results[i], tokenizers.results(tokenizer, table.unpack(input))
    local function shown(result) return json.encode { input, place and result[place] or result } end
    assert.equal(shown(expected), shown(actual))
  end
end

describe("mx.text.Tokenizer", function()
  for _, name in ipairs(tables.sorted_keys(RECORDED.variants)) do
    it("agrees with the tokenizers library for " .. name, function()
      local tokenizer = load(name)
      assert_as_recorded(name, tokenizer)
      for _, result in ipairs(RECORDED.variants[name].results) do
        assert.equal(result[PLAIN], tokenizers.stream(tokenizer, result[IDS], { special = false }))
      end
    end)
  end

  it("saves files that it reads back alike", function()
    for _, name in ipairs { "added tokens", "truncation", "affixes", "BERT", "XLM-RoBERTa" } do
      local scratch <close> = shell.scratch()
      load(name, nil, { eos_token = "<pad>", chat_template = "{{ 1 }}" }):save(scratch "new/folder")
      local saved = Tokenizer(scratch "new/folder/tokenizer.json")
      assert_as_recorded(name, saved)
      assert.same({ 3, "{{ 1 }}" }, { saved.eos_id, saved.chat_template })
      assert.fails_with(function() load(name):save(scratch "new/folder") end, "chat_template.jinja of another")
    end
  end)

  it("reads files as other programs write them", function()
    local file = tokenizers.file(RECORDED, "GPT-2")
    for i, pair in ipairs(file.model.merges) do file.model.merges[i] = table.concat(pair, " ") end
    file.model.type, file.model.vocab["🙂"] = nil, 600
    local escaped = json.encode(file, { indent = 1 }):gsub("Ġ", "\\u0120"):gsub("🙂", "\\ud83d\\uDE42")
    local tokenizer = load_folder { ["tokenizer.json"] = "\u{FEFF}" .. escaped:gsub("\n", "\r\n") }
    assert_as_recorded("GPT-2", tokenizer)
    assert.same({ 600, 601, "" }, { tokenizer:id "🙂", tokenizer.size, tokenizer:decode { 599 } })
    assert.equal(Tokenizer, mx.text.BPETokenizer)
  end)

  it("reads a folder that has only a vocabulary", function()
    local lines, model = {}, tokenizers.file(RECORDED, "RoBERTa").model
    for token, id in pairs(RECORDED.bases.pieces.model.vocab) do lines[id + 1] = token end
    local config = { cls_token = "<s>", sep_token = "</s>", unk_token = "<unk>" }
    config.pad_token, config.mask_token = "<pad>", "<pad>"
    local files = { ["vocab.txt"] = table.concat(lines, "\r\n"), ["tokenizer_config.json"] = config }
    assert_as_recorded("BERT", load_folder(files))
    config.do_lower_case = false
    assert_as_recorded("cased BERT", load_folder(files))
    config.tokenizer_class = "BertJapaneseTokenizer"
    assert.fails_with(function() load_folder(files) end, "'BertJapaneseTokenizer' needs a tokenizer.json")

    lines, model.vocab["<mask>"] = { "#version: 0.2" }, 480
    for i, pair in ipairs(model.merges) do lines[i + 1] = table.concat(pair, " ") end
    local roberta = load_folder {
      ["vocab.json"] = model.vocab,
      ["merges.txt"] = table.concat(lines, "\n"),
      ["config.json"] = { model_type = "roberta" },
    }
    assert.same(RECORDED.variants.RoBERTa.results[3][PAIR], (roberta:encode(RECORDED.inputs[3][1], { pair = " " })))
  end)

  it("knows its tokens, and those that its configuration names", function()
    local extra = { ["480"] = { content = "<tool>", special = true } }
    local config = { bos_token = json.null, eos_token = { content = "<tool>" }, added_tokens_decoder = extra }
    config.model_max_length = 1e30
    local tokenizer = load("GPT-2", nil, config)
    assert.same({ ["<unk>"] = 0, ["<s>"] = 1, ["</s>"] = 2, ["<pad>"] = 3, ["<tool>"] = 480 }, tokenizer.special)
    assert.same({ 481, 480, 3 },
      { tokenizer.size, tokenizer.eos_id, tokenizer.pad_id, tokenizer.bos_id, tokenizer.max_length })
    local id = RECORDED.bases.bytes.model.vocab["Ġ"]
    assert.same({ id, "Ġ", "<tool>" },
      { tokenizer:id "Ġ", tokenizer:token(id), tokenizer:token(480), tokenizer:token(481) })
    local scratch <close> = shell.scratch()
    assert.is_nil(Tokenizer.find(scratch.path))
    assert.fails_with(function() Tokenizer(scratch.path) end, "has no tokenizer.json")
  end)

  it("truncates to a length and keeps the special tokens", function()
    local tokenizer, bare = load "BERT", RECORDED.variants.BERT.results[3][BARE]
    local text, short = RECORDED.inputs[3][1], tokenizer:encode("a", { special = false })[1]
    assert.same({ 1, bare[1], bare[2], 2 }, tokenizer:encode(text, { max_length = 4 }))
    local ids, types = tokenizer:encode("a", { pair = text, max_length = 6 })
    assert.same({ { 1, short, 2, bare[1], bare[2], 2 }, { 0, 0, 0, 1, 1, 1 } }, { ids, types })
    assert.fails_with(function() tokenizer:encode(text, { max_length = 1 }) end, "no room for 2 special tokens")

    tokenizer = load("BERT", function(file) file.truncation = { max_length = 6, strategy = "OnlySecond" } end)
    assert.same({ 1, short, short, 2, bare[1], 2 }, (tokenizer:encode("a a", { pair = text, truncation = true })))
    assert.fails_with(function() tokenizer:encode(text, { max_length = 6 }) end, "'OnlySecond' cannot fit")
  end)

  it("neither truncates nor pads unless it is asked to", function()
    local tokenizer = load "truncation"
    for i, input in ipairs(RECORDED.inputs) do
      assert.same(RECORDED.variants["GPT-2"].results[i][BARE], tokenizer:encode(input[1], { special = false }))
    end
  end)

  it("follows the configuration where it differs from tokenizer.json, as transformers' classes do", function()
    local function unwrap(file) file.normalizer = file.normalizer.normalizers[1] end
    assert_as_recorded("cased BERT", load("BERT", unwrap, { do_lower_case = false }))
    assert_as_recorded("a prefix space", load("GPT-2", nil, { add_prefix_space = true }))
    assert_as_recorded("BERT", load("BERT", unwrap, { do_lower_case = false, tokenizer_class = "TokenizersBackend" }))
  end)

  it("makes special those of an added_tokens.json that the configuration names", function()
    local tokenizer = load_folder {
      ["vocab.txt"] = "[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\na",
      ["added_tokens.json"] = { ["[E1]"] = 6, new = 7 },
      ["special_tokens_map.json"] = { additional_special_tokens = { "[E1]" } },
    }
    assert.same({ 2, 5, 6, 7, 3 }, tokenizer:encode "A [E1] NEW")
    assert.same({ "[E1] new", "new" }, { tokenizer:decode { 6, 7 }, tokenizer:decode({ 6, 7 }, { special = false }) })
  end)

  it("gives one token for blanks that it strips on both sides", function()
    local tokenizer = load("GPT-2", function(file)
      file.added_tokens = { { content = "\n", lstrip = true, rstrip = true } }
    end)
    assert.same({ tokenizer:id "a", 480, tokenizer:id "b" }, tokenizer:encode "a \n\n \nb")
  end)

  it("has a chat template of its own for tools, also once saved", function()
    local scratch <close> = shell.scratch()
    local named = { { name = "default", template = "plain" }, { name = "tool_use", template = "tools" } }
    local tokenizer, messages = load("GPT-2", nil, { chat_template = named }), { { role = "user" } }
    tokenizer:save(scratch.path)
    for _, each in ipairs { tokenizer, Tokenizer(scratch.path), Tokenizer.from_gguf(tokenizer:to_gguf()) } do
      assert.same({ "plain", "tools" }, { each:chat(messages), each:chat(messages, { tools = { 1 } }) })
    end
    mx.io.make_folder(scratch "additional_chat_templates")
    shell.write(scratch "additional_chat_templates/tool_use.jinja", "file")
    assert.equal("file", Tokenizer(scratch.path):chat(messages, { tools = { 1 } }))
  end)

  it("makes padded batches", function()
    local tokenizer, results, inputs = load "BERT", RECORDED.variants.BERT.results, RECORDED.inputs
    local ids, lengths, types = tokenizer:batch { inputs[1][1], inputs[4] }
    local width = #results[4][PAIR]
    assert.same({ "int32", { 2, width }, { 2, width } }, { ids.dtype, ids.shape, lengths:totable() })
    assert.same({ 1, 2, 3, 3 }, { table.unpack(ids:totable()[1], 1, 4) })
    assert.same({ results[4][PAIR], results[4][TYPES] }, { ids:totable()[2], types:totable()[2] })
    assert.same({ results[4][PAIR] }, tokenizer:batch({ inputs[4][1] }, { pairs = { inputs[4][2] } }):totable())
    assert.same({ 2, 5 }, tokenizer:batch({ inputs[3][1], "" }, { max_length = 5 }).shape)
    assert.same({ 0, 0 }, tokenizer:batch {}.shape)
    assert.same(results[3][IDS], load "cased BERT":batch({ inputs[3][1] }, { lowercase = true }):totable()[1])
    assert.fails_with(function() tokenizer:batch { "a", 5 } end, "text 2", "got 5")
    assert.fails_with(function() tokenizer:batch { "a", max_length = 5 } end, "'max_length' among the texts")
  end)

  it("streams what follows a prompt, in whole characters", function()
    for _, name in ipairs { "Llama 2", "GPT-2" } do
      local tokenizer, result = load(name), RECORDED.variants[name].results[10]
      local ids = result[BARE]
      for count = 1, #ids - 1 do
        local stream, after = tokenizer:stream { table.unpack(ids, 1, count) }, {}
        for i = count + 1, #ids do after[#after + 1] = stream:push(ids[i]) end
        local before = tokenizers.stream(tokenizer, { table.unpack(ids, 1, count) }):gsub("\u{FFFD}$", "")
        assert.equal(result[PLAIN], before .. table.concat(after))
      end
    end
    local tokenizer = load "GPT-2"
    local ids = tokenizer:encode "\xff\xe2\x82a\xf0\x9f"
    assert.equal("\u{FFFD}\u{FFFD}a\u{FFFD}", tokenizers.stream(tokenizer, tables.join(ids, { 1000 })))
  end)

  it("gives bytes that are not UTF-8 their own tokens, if it has them", function()
    math.randomseed(1)
    local tokenizer, bytes = load "GPT-2", {}
    for i = 1, 3000 do bytes[i] = string.char(math.random(0, 255)) end
    for _, text in ipairs { table.concat(bytes), "\xe2\x82", "\xed\xa0\x80" } do
      assert.equal(text, tokenizer:decode(mx.nd.array(tokenizer:encode(text))))
    end
    tokenizer = load "Llama 2"
    local expected = tables.join(tokenizer:encode "a", { tokenizer:id "<0xFF>", tokenizer:id "b" })
    assert.same(expected, tokenizer:encode "a\xffb")
    assert.fails_with(function() load "BERT":encode "caf\xe9" end, "expected UTF-8 text", "0xE9 at position 4")
  end)

  it("takes very long words and runs of marks", function()
    for _, name in ipairs { "Llama 3", "Tekken", "Llama 2", "Unigram with bytes" } do
      local tokenizer = load(name)
      for _, text in ipairs { ("the"):rep(10000), "a" .. (" "):rep(30000) .. "b" } do
        assert.equal(text, tokenizer:decode(tokenizer:encode(text), { special = false }))
      end
    end
    local tokenizer = load "NFD"
    local ordered = "a" .. ("\u{323}"):rep(10000) .. ("\u{301}"):rep(10000)
    assert.equal(ordered, tokenizer:decode(tokenizer:encode("a" .. ("\u{301}\u{323}"):rep(10000))))
  end)

  it("refuses by name what it does not know, and what is damaged", function()
    local function refuses(change, ...)
      assert.fails_with(function() load("GPT-2", change) end, "tokenizer.json'", ...)
    end
    for _, stage in ipairs { "normalizer", "pre_tokenizer", "model", "post_processor", "decoder" } do
      refuses(function(file)
        file[stage] = stage == "model" and file.model or {}
        file[stage].type = "Other"
      end, ("'%s' of type 'Other' is not supported"):format(stage))
    end
    for _, regex in ipairs { "[a&&b]", "[[:alpha:]]", "(?m).", "a{2}+", "(a)\\1", "\\p{Nothing}", "[a", "(" } do
      local split = { type = "Split", pattern = { Regex = regex }, behavior = "Isolated" }
      refuses(function(file) file.pre_tokenizer = split end, ("pattern '%s'"):format(regex))
    end
    refuses(function(file) file.model.dropout = 0.1 end, "'dropout' is not supported")
    refuses(function(file) file.model.vocab.a = nil end, "vocabulary lacks 'a'")
    refuses(function(file) file.model.vocab.a = -1 end, "integers from 0")
    refuses(function(file) file.model.vocab.a = 1 << 30 end, "unused ids")
    refuses(function(file) file.model.type = "Unigram" end, "tokens with scores")
    local rules = { type = "Precompiled", precompiled_charsmap = "/////w==" }
    refuses(function(file) file.normalizer = rules end, "cut short")
    local text = json.encode(RECORDED.bases.bytes)
    for _, damaged in ipairs { text:sub(1, #text // 2), text:gsub('"Ġ"', '"\xff"'), "<html>" } do
      assert.fails_with(function() load_folder { ["tokenizer.json"] = damaged } end, "json': it is", "JSON")
    end
    assert.fails_with(function() load "GPT-2":decode { 480 } end, "below 480, got 480")
    assert.fails_with(function() load "GPT-2":encode(5) end, "a string")
  end)

  it("stops a file's steps from running away with a text", function()
    local doubling = { type = "Replace", pattern = { String = "a" }, content = "aa" }
    local tokenizer = load("GPT-2", function(file)
      file.normalizer = { type = "Sequence", normalizers = {} }
      for i = 1, 60 do file.normalizer.normalizers[i] = doubling end
      file.pre_tokenizer = { type = "Split", pattern = { Regex = "(b+b+)+[cd]" }, behavior = "Isolated" }
    end)
    assert.fails_with(function() tokenizer:encode "a" end, "'normalizer' makes a text more than 64 times as long")
    assert.fails_with(function() tokenizer:encode(("b"):rep(60)) end, "pattern failed", "limit")
  end)
end)

describe("a tokenizer in GGUF's metadata", function()
  local PRE = {
    ["GPT-2"] = "gpt-2", SmolLM = "smollm", ["Llama 3"] = "llama-bpe", Tekken = "tekken", ["Llama 2"] = "default",
  }
  for name, pre in pairs(PRE) do
    it("gives the ids of the tokenizers library for " .. name, function()
      local metadata = load(name):to_gguf(600)
      assert.same({ pre, 600 }, { metadata["tokenizer.ggml.pre"], #metadata["tokenizer.ggml.token_type"] })
      local tokenizer = Tokenizer.from_gguf(metadata)
      assert_as_recorded(name, tokenizer, IDS)
      assert_as_recorded(name, tokenizer, TEXT)
      assert.same({ 600, "", 2 }, { tokenizer.size, tokenizer:decode { 599 }, tokenizer.eos_id })
      local scratch <close> = shell.scratch()
      Tokenizer.from_gguf(tokenizer:to_gguf()):save(scratch.path)
      assert_as_recorded(name, Tokenizer(scratch.path), IDS)
    end)
  end

  it("names Llama 3's pre-tokenizer by whether merges are ignored", function()
    local metadata = load("Llama 3", function(file) file.model.ignore_merges = false end):to_gguf()
    assert.equal("smaug-bpe", metadata["tokenizer.ggml.pre"])
  end)

  it("merges the highest score first, and of equals the leftmost", function()
    local function encode(scores)
      return Tokenizer.from_gguf {
        ["tokenizer.ggml.model"] = "llama",
        ["tokenizer.ggml.tokens"] = { "<unk>", "<s>", "▁", "a", "b", "ba", "ab" },
        ["tokenizer.ggml.scores"] = { 0, 0, 0, 0, 0, table.unpack(scores) },
      }:encode "aba"
    end
    assert.same({ { 1, 2, 3, 5 }, { 1, 2, 6, 3 } }, { encode { -1, -2 }, encode { -1, -1 } })
  end)

  it("refuses by name what either side would tokenize in another way", function()
    local metadata = load "Qwen2":to_gguf()
    assert.equal("qwen2", metadata["tokenizer.ggml.pre"])
    metadata["tokenizer.ggml.pre"] = "falcon"
    assert.fails_with(function() Tokenizer.from_gguf(metadata) end, "pre-tokenizer 'falcon' is not supported")
    metadata["tokenizer.ggml.model"] = "t5"
    assert.fails_with(function() Tokenizer.from_gguf(metadata) end, "model 't5' is not supported")
    local reasons = {
      BERT = "WordPiece",
      ["a prefix space"] = "'pre_tokenizer'",
      NFKC = "'normalizer'",
      RoBERTa = "'lstrip'",
      ["ignored merges"] = "'merges'",
      truncation = "'post_processor'",
    }
    for name, reason in pairs(reasons) do
      assert.fails_with(function() load(name):to_gguf() end, "GGUF cannot hold", reason)
    end
  end)
end)
