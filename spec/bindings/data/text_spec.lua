require "spec.support.assertions"
local mx = require "mx"
local shell = require "spec.support.shell"
local data = mx.data

local function open(class, text, ...)
  local folder <close> = shell.scratch()
  return data[class](shell.write(folder "input.txt", text), ...)
end

local function whole(dataset) return data.DataLoader(dataset, #dataset):batches()() end

describe("mx.data.TextDataset", function()
  it("cuts characters into windows, each with the next ones as its labels", function()
    local text = open("TextDataset", "\xef\xbb\xbfb€a\r\nab€b", 3)
    local x, y = whole(text)
    assert.same({ "\n", "a", "b", "€" }, text.vocabulary)
    assert.same({ { 2, 3, 1 }, { 0, 1, 2 } }, x:totable())
    assert.same({ { { 3, 1, 0 }, { 1, 2, 3 } }, "int32" }, { y:totable(), y.dtype })
    local long = ("a€b"):rep(30000)
    assert.equal(long, text:decode(text:encode(long)))
  end)

  it("takes a vocabulary or a tokenizer", function()
    assert.same({ 1, 0, 1 }, open("TextDataset", "aba", 2, { vocabulary = { "b", "a" } }).tokens:totable())
    local function bytes(text) return { text:byte(1, -1) } end
    assert.same({ { 97, 98 } }, whole(open("TextDataset", "abc", 2, { tokenizer = bytes })):totable())
  end)

  it("explains what it cannot use", function()
    assert.fails_with(function() open("TextDataset", "one\ncaf\xe9s", 2) end, "input.txt", "line 2", "0xe9", "encoding")
    local function huge() return { 1, 2, 1 << 32 } end
    assert.fails_with(function() open("TextDataset", "abc", 2, { tokenizer = huge }) end, "int32", "4294967296")
    assert.fails_with(function() open("TextDataset", "ab", 2) end, "more than 2 tokens", "got 2")
    assert.fails_with(function() open("TextDataset", "abc", 1, { vocabulary = { "a", "b" } }) end, "'c' is not in")
  end)
end)

describe("mx.data.TextLineDataset", function()
  it("gives lines, however they end", function()
    assert.same({ "a b", "c", "d" }, whole(open("TextLineDataset", "a b\r\n\nc\rd")))
    assert.same({ "", "a", "" }, whole(open("TextLineDataset", "\na\n\n", { skip_empty = false })))
    assert.equal(0, #open("TextLineDataset", ""))
  end)

  it("takes the encoding from the mark or the option, as TextDataset does", function()
    assert.same({ "é", "b" }, whole(open("TextLineDataset", "\xff\xfe\xe9\0\r\0\n\0b\0")))
    assert.same({ "é€" }, whole(open("TextLineDataset", "\xe9\x80", { encoding = "cp1252" })))
    assert.same({ "é", "€" }, open("TextDataset", "\xe9\x80", 1, { encoding = "cp1252" }).vocabulary)
  end)
end)

describe("mx.data.CSVDataset", function()
  it("takes the labels out of the features", function()
    local options = { label = "kind", categories = { "kind" }, missing = 0 }
    local flowers = open("CSVDataset", "width;Kind;height\n1,5;rose;2\n3;iris;\n", options)
    local x, y = whole(flowers)
    assert.same({ { { 1.5, 2 }, { 3, 0 } }, { 0, 1 } }, { x:totable(), y:totable() })
    assert.same({ { "width", "height" }, { kind = { "rose", "iris" } } }, { flowers.names, flowers.levels })
    x, y = whole(open("CSVDataset", ",1,2,3\n,4,5,6\n", { label = { 3 } }))
    assert.same({ { { 1, 3 }, { 4, 6 } }, { { 2 }, { 5 } } }, { x:totable(), y:totable() })
    x, y = whole(open("CSVDataset", "a,b,c\n1,2,3\n", { label = 1, columns = { "c" } }))
    assert.same({ { { 3 } }, { 1 } }, { x:totable(), y:totable() })
    assert.fails_with(function() open("CSVDataset", "a,b\n1,2\n", { label = "z" }) end, "no column 'z'")
  end)

  it("leaves an index out of the features", function()
    for _, text in ipairs { ",a,y\n0,5,1\n1,6,0\n", '"","a","y"\n"Ada",5,1\n"Bo",6,0\n' } do
      local rows = open("CSVDataset", text, { label = "y" })
      assert.same({ { "a" }, { { 5 }, { 6 } } }, { rows.names, (whole(rows):totable()) })
    end
  end)
end)

describe("mx.data.LibSVMDataset", function()
  local rows = open("LibSVMDataset", "1 0:0.5 3:2\n0 1:7\n1\n", { num_features = 5 })

  it("gives csr batches, in any order", function()
    local x, y = data.DataLoader(rows, 3, { sampler = { 3, 1, 2 } }):batches()()
    assert.same({ "csr", { 1, 1, 0 } }, { x.stype, y:totable() })
    assert.same({ { 0, 0, 0, 0, 0 }, { 0.5, 0, 0, 2, 0 }, { 0, 7, 0, 0, 0 } }, x:tostype "default":totable())
  end)

  it("can be transformed, and shared among more parts than it has rows", function()
    local negated = whole(rows:transform_first(mx.nd.negative))
    assert.same({ "csr", { 0, -7, 0, 0, 0 } }, { negated.stype, negated:tostype "default"[2]:totable() })
    local none = data.DataLoader(rows, { batch_size = 1, num_parts = 4, part_index = 3 }):batches()()
    assert.same({ "csr", 0, 5 }, { none.stype, table.unpack(none.shape) })
  end)
end)
