-- The tokenizer and its ids come from Hugging Face's library: see spec/models/make_fixtures.py.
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
    refuses(function(file) file.model.vocab.a = nil end, "vocabulary lacks 'a'")
    refuses(function(file) file.model.vocab.a = -1 end, "integers from 0")
    assert.fails_with(function() mx.text.BPETokenizer "README.md" end, "'README.md': it is not valid JSON")
    assert.fails_with(function() tokenizer:decode { 420 } end, "below 420, got 420")
    assert.fails_with(function() tokenizer:encode(5) end, "a string")
  end)
end)
