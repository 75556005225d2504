require "spec.support.assertions"
local corpus = require "spec.support.corpus"
local mx = require "mx"
local shell = require "spec.support.shell"
local sparse = require "spec.support.sparse"

local nd = mx.nd
local scratch

before_each(function() scratch = shell.scratch() end)
after_each(function() local _ <close> = scratch end)

describe("sparse arrays in files", function()
  it("are read, and written byte for byte, as MXNet does", function()
    local path = "spec/fixtures/sparse/list.params"
    local arrays, values = nd.load(path), { { 0, 1, 2 }, { 0, 0, 0 }, { 3, 0, 4 } }
    for i, stype in ipairs(sparse.STYPES) do
      assert.same({ stype, values }, { arrays[i].stype, arrays[i]:totable() })
    end
    nd.save(scratch "again.params", arrays)
    assert.equal(shell.read(path), shell.read(scratch "again.params"))
  end)

  it("are read even if MXNet saved them before they were ready", function()
    for _, stype in ipairs(sparse.STYPES) do
      local weight = nd.load("spec/fixtures/files/" .. stype .. ".params").weight
      assert.same({ stype, { { 0, 1, 2 }, { 3, 4, 100 } } }, { weight.stype, weight:totable() })
    end
  end)

  it("may be empty, of any dtype, and beside a scalar", function()
    local arrays = nd.load "spec/fixtures/sparse/arrays.params"
    assert.same({ 0, 0, 0, 0 }, arrays.csr_empty.indptr:totable())
    arrays.scalar = nd.array(1)
    nd.save(scratch "again.params", arrays)
    for name, array in pairs(nd.load(scratch "again.params")) do
      local old = arrays[name]
      assert.same({ old.stype, old.dtype, old:totable() }, { array.stype, array.dtype, array:totable() })
    end
  end)

  it("are refused by formats that have no others", function()
    for _, name in ipairs { "x.safetensors", "x.npz" } do
      assert.fails_with(function() nd.save(scratch(name), { x = nd.eye(3):tostype "csr" }) end, name, "csr")
    end
  end)

  it("are refused or valid, however the file is cut or damaged", function()
    local bytes, path = shell.read "spec/fixtures/files/csr.params", scratch "bad.params"
    for at = 24, #bytes - 1 do
      assert.fails_with(function() nd.load(shell.write(path, bytes:sub(1, at))) end, "bad.params")
      local ok, result = pcall(nd.load, shell.write(path, bytes:sub(1, at) .. "\x7f" .. bytes:sub(at + 2)))
      for _, array in pairs(ok and result or {}) do sparse.check(array) end
      assert(ok or result:find "bad.params", result)
    end
  end)
end)

describe("read_libsvm", function()
  local function read(text, options) return mx.io.read_libsvm(shell.write(scratch "a.libsvm", text), options) end

  it("gives a csr matrix and the labels, and never shifts an index", function()
    local x, y, weights, queries = read "+1 1:0.5 3:-2e1\n-1\n2.5 0:0 2:7"
    assert.same({ { 0, 0.5, 0, -20 }, { 0, 0, 0, 0 }, { 0, 0, 7, 0 } }, x:totable())
    assert.same({ "csr", { 0, 2, 2, 4 }, { 1, -1, 2.5 } }, { x.stype, x.indptr:totable(), y:totable() })
    assert.is_nil(weights or queries)
    assert.equal(9, read("1 1:1", { data_shape = { 9 } }).shape[2])
    assert.same({ { 20000001 } }, read("1 0:20000001", { dtype = "int64", num_features = 1 }):totable())
  end)

  it("takes a byte-order mark, any line ending, comments, tabs and features out of order", function()
    local x, y = read "\u{feff}# title\r\n\r\n1\t2:3  0:1 # note\r 0 1:2#note\n  \n"
    assert.same({ { { 1, 0, 3 }, { 0, 2, 0 } }, { 1, 0 } }, { x:totable(), y:totable() })
  end)

  it("gives weights, queries, and labels from a second file", function()
    local _, _, weights, queries = read "1:0.5 qid:7 0:1\n0 qid:8 0:1"
    assert.same({ { 0.5, 1 }, { 7, 8 } }, { weights:totable(), queries:totable() })
    local options = { label_libsvm = shell.write(scratch "labels", "0 1:1\n0 0:1"), label_shape = 3 }
    assert.same({ { 0, 1, 0 }, { 1, 0, 0 } }, select(2, read("0 0:1\n0 0:2", options)):totable())
    assert.fails_with(function() read("0 0:1", options) end, "has 1 samples", "has 2")
  end)

  it("takes a line that could lack its label for a weighted one when told", function()
    assert.same({ 1, 0.5 }, select(3, read("1 1:1\n 2:0.5 3:4", { weighted = true })):totable())
    assert.fails_with(function() read "1:0.5 2:3\n1:0.7 2:4" end, "line 1", "expected a label", "weighted = true")
    assert.same({ 0.5, 2 }, select(3, read "0:0.5 1:1\n1:2 3:4"):totable())
  end)

  it("keeps integers exact", function()
    local x, y, _, queries = read("9007199254740993 qid:9007199254740995 0:-9007199254740997", { dtype = "int64" })
    assert.same({ -9007199254740997, 9007199254740993, 9007199254740995 }, { x:item(), y:item(), queries:item() })
  end)

  it("reads UTF-16, and other encodings when told", function()
    assert.same({ { 2 } }, read "\xff\xfe1\0 \0000\0:\0002\0":totable())
    assert.same({ { 2 } }, read("1 0:2 # caf\xe9", { encoding = "latin1" }):totable())
  end)

  it("names the file, the line and the word that is wrong", function()
    for text, message in pairs {
      ["1 0:1\n\n1 2:x"] = "line 3: expected index:value, such as 3:0.5, got '2:x'",
      ["1 2:0,5"] = "got '2:0,5'",
      ["1 2: 5"] = "got '2:'",
      ["1 -1:1"] = "got '-1:1'",
      ["1 99999999999999999999:1"] = "got '99999999999999999999:1'",
      ["1,2 0:1"] = "expected one number as a label, or label:weight, got '1,2'",
      ["1 3:1 1:1 3:2"] = "line 1: index 3 comes twice",
      ["1 4:1"] = "index 4 is out of range: expected 0 to 3; a file that counts from 1 needs one more column",
      ["1 0:1 # caf\xe9"] = "encoding = ",
      ["1 1:1\n 2:1 3:4"] = "line 2: expected a label before the features, got '2:1'",
      [" 3:1\n 2:1"] = "line 1: expected a label",
      ["1 1:1\n2:1 3:4"] = "line 2: expected a label, got index:value",
      ["16777217 1:1"] = "dtype = 'int64'",
      ["1 1:16777217"] = "got '1:16777217'; give dtype",
      ["# nothing"] = "no samples",
    } do
      assert.fails_with(function() read(text, { data_shape = 4 }) end, "a.libsvm", message)
    end
    assert.fails_with(function() read("1 0:0.5", { dtype = "int32" }) end, "a whole number", "0:0.5")
    assert.fails_with(function() read("1", { data_shape = -1 }) end, "data_shape", "-1")
  end)

  corpus.it("reads real files", function()
    local x, y = mx.io.read_libsvm(corpus.path "libsvm/abalone.libsvm.validation.0")
    assert.same({ 417, 9, 3336, 7 }, { #x, x.shape[2], x.data.size, y:item(1) })
    assert.close({ 0, 1, 0.35, 0.265, 0.09, 0.2255, 0.0995, 0.0485, 0.07 }, x[{ 1, {} }])
    assert.close(0.2, select(3, mx.io.read_libsvm(corpus.path "libsvm/train.libsvm.weights")):item(5))
  end)
end)
