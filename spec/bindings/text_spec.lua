-- The tokenizer and its ids come from Hugging Face's library: see spec/models/make_fixtures.py and
-- spec/fixtures/make_tokenizer_fixtures.py.
require "spec.support.assertions"
local mx = require "mx"
local shell = require "spec.support.shell"

local PATH = "spec/fixtures/models/gpt2/tokenizer.json"

describe("mx.text.BPETokenizer", function()
  local tokenizer = mx.text.BPETokenizer(PATH)

  local function load_changed(change)
    local scratch <close>, file = shell.scratch(), mx.json.decode(shell.read(PATH))
    change(file)
    return mx.text.BPETokenizer(shell.write(scratch "tokenizer.json", mx.json.encode(file)))
  end

  it("gives Hugging Face's ids, from merges in either of its spellings, and the text back", function()
    local older = load_changed(function(file)
      for i, pair in ipairs(file.model.merges) do file.model.merges[i] = table.concat(pair, " ") end
    end)
    for _, case in ipairs(mx.json.decode(shell.read "spec/fixtures/models/tokens.json")) do
      local text, ids = table.unpack(case)
      assert.same(ids, tokenizer:encode(text))
      assert.same(ids, older:encode(text))
      assert.equal(text, tokenizer:decode(ids))
    end
    assert.same({ 420, { ["<|endoftext|>"] = 0 } }, { tokenizer.size, tokenizer.special })
  end)

  for _, variant in ipairs(mx.json.decode(shell.read "spec/fixtures/models/tokenizer_variants.json")) do
    it("gives Hugging Face's ids with " .. variant.name, function()
      local changed = load_changed(function(file)
        for key, value in pairs(variant.edit) do file[key] = key == "model" and file.model or value end
        for key, value in pairs(variant.edit.model or {}) do file.model[key] = value end
      end)
      for _, case in ipairs(variant.cases) do
        assert.same(case, { case[1], changed:encode(case[1]), changed:encode(case[1], { special = false }) })
      end
    end)
  end

  it("can leave out the file's truncation and padding", function()
    local fixed = load_changed(function(file)
      file.truncation, file.padding = { max_length = 1 }, { strategy = { Fixed = 9 }, pad_id = 0 }
    end)
    assert.same(tokenizer:encode "a b", fixed:encode("a b", { truncation = false, padding = false }))
  end)

  it("is found in a folder", function() assert.equal(420, mx.text.Tokenizer "spec/fixtures/models/gpt2".size) end)

  it("gives back any bytes, and very long words", function()
    math.randomseed(1)
    local bytes = {}
    for i = 1, 3000 do bytes[i] = string.char(math.random(0, 255)) end
    for _, text in ipairs { table.concat(bytes), "\xe2\x82", "\xed\xa0\x80", ("a"):rep(30000) } do
      assert.equal(text, tokenizer:decode(mx.nd.array(tokenizer:encode(text))))
    end
  end)

  it("refuses other kinds of tokenizer, and ids that it lacks", function()
    local function refuses(change, ...)
      assert.fails_with(function() load_changed(change) end, "tokenizer.json'", ...)
    end
    refuses(function(file) file.pre_tokenizer.type = "Metaspace" end, "byte-level BPE")
    refuses(function(file) file.normalizer = { type = "NFC" } end, "'normalizer' is not supported")
    refuses(function(file) file.model.type = "WordPiece" end, "'model' is BPE, got 'WordPiece'")
    refuses(function(file) file.decoder.type = "Metaspace" end, "'decoder' is ByteLevel")
    refuses(function(file) file.post_processor.type = "Other" end, "'post_processor' of type 'Other'")
    refuses(function(file) file.added_tokens[1].single_word = true end, "'single_word' is not supported")
    refuses(function(file) file.truncation = { max_length = 3, strategy = "OnlySecond" } end, "'strategy'")
    for key, value in pairs { dropout = 0.1, continuing_subword_prefix = "##", end_of_word_suffix = "</w>" } do
      refuses(function(file) file.model[key] = value end, ("'%s' is not supported"):format(key))
    end
    refuses(function(file) file.model.vocab.a = nil end, "vocabulary lacks 'a'")
    refuses(function(file) file.model.vocab.a = -1 end, "integers from 0")
    assert.fails_with(function() mx.text.BPETokenizer "README.md" end, "'README.md': it is not valid JSON")
    assert.fails_with(function() tokenizer:decode { 420 } end, "below 420, got 420")
    assert.fails_with(function() tokenizer:encode(5) end, "a string")
  end)
end)
