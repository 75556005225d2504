-- GGUF's container. The fixture comes from the gguf package: see make_models.py beside it.
require "spec.support.assertions"
local gguf = require "mx.io.gguf"
local mx = require "mx"
local shell = require "spec.support.shell"
local nd = mx.nd

local MODEL = "spec/fixtures/files/model.gguf"
local F32, Q8_0, Q2_K = 0, 8, 10

local scratch
before_each(function() scratch = shell.scratch() end)
after_each(function() local _ <close> = scratch end)

local function load_bytes(bytes) return nd.load(shell.write(scratch "file", bytes)) end

local function refuses(bytes, ...) assert.fails_with(function() load_bytes(bytes) end, scratch "file", ...) end

local function file_of(keys, tensors, data, version)
  local head = ("<c4I4I8I8"):pack("GGUF", version or 3, #tensors, #keys) .. table.concat(keys) .. table.concat(tensors)
  return head .. ("\0"):rep(- #head % 32) .. (data or "")
end

local function vector(name, length, code, offset) return ("<s8I4I8I4I8"):pack(name, 1, length, code, offset) end

describe("a GGUF file", function()
  it("gives its tensors as ordinary arrays", function()
    local arrays = nd.load(MODEL)
    for dtype in ("bfloat16 float16 float32 float64 int8 int32 int64"):gmatch "%S+" do
      assert.are.equal(dtype, arrays[dtype].dtype)
      assert.are.same({ { 0, 1, 2 }, { 3, 4, 5 } }, arrays[dtype]:astype "int64":totable())
    end
    for name, expected in pairs(nd.load "spec/fixtures/files/model_gguf.safetensors") do
      assert.close(expected, arrays[name], 0)
    end
  end)

  it("gives its metadata as Lua values", function()
    local _, metadata = nd.load(MODEL)
    local texts = {}
    for i = 1, 450 do texts[i] = "é" .. i - 1 end
    assert.are.same({
      ["general.alignment"] = 64,
      ["general.architecture"] = "test",
      ["list.bool"] = { true, false },
      ["list.float32"] = { 1, -2 },
      ["list.nested"] = { { 1, 2 }, { "a" } },
      ["list.string"] = texts,
      ["list.uint8"] = { 0, 255 },
      ["one.bool"] = true,
      ["one.float32"] = 0.5,
      ["one.float64"] = 0.1,
      ["one.string"] = "a\0b",
      ["one.int8"] = -128,
      ["one.int16"] = -32768,
      ["one.int32"] = 7,
      ["one.int64"] = math.mininteger,
      ["one.uint8"] = 255,
      ["one.uint16"] = 65535,
      ["one.uint32"] = 4294967295,
      ["one.uint64"] = -1,
    }, metadata)
  end)

  it("is written with the same bytes as by its own library, blocks and types included", function()
    local arrays, metadata, formats = gguf.load(MODEL)
    assert.are.same({ { q4_0 = "q4_0", q8_0 = "q8_0" }, { 64, 2, 34 } }, { formats, arrays.q8_0.shape })
    gguf.save(scratch "copy.gguf", arrays, metadata, formats)
    assert.are.equal(shell.read(MODEL), shell.read(scratch "copy.gguf"))
  end)

  it("converts to another format with the metadata that this can hold", function()
    nd.save(scratch "copy.gguf", nd.load(MODEL))
    assert.are.same(select(2, nd.load(MODEL)), select(2, nd.load(scratch "copy.gguf")))
    nd.save(scratch "copy.safetensors", nd.load(MODEL))
    assert.are.same({ ["general.architecture"] = "test" }, select(2, nd.load(scratch "copy.safetensors")))
  end)

  it("gives new metadata the types that llama.cpp expects, and a wider one to what has outgrown its own", function()
    local function entry(value, kind)
      local metadata = {}
      gguf.set(metadata, "k", value, kind)
      nd.save(scratch "a.gguf", {}, { metadata = metadata })
      return shell.read(scratch "a.gguf")
    end
    for _, case in ipairs {
      { 7, nil, "I4I4", 4, 7 }, { -7, nil, "I4i4", 5, -7 }, { 1 << 32, nil, "I4i8", 11, 1 << 32 },
      { 2.0, nil, "I4f", 6, 2 }, { 1e300, nil, "I4d", 12, 1e300 }, { 7, "uint64", "I4I8", 10, 7 },
      { 256, "uint8", "I4I4", 4, 256 }, { { 1 }, nil, "I4I4I8i4", 9, 5, 1, 1 },
      { { 1, 0.5 }, nil, "I4I4I8ff", 9, 6, 2, 1, 0.5 }, { {}, "int8[]", "I4I4I8", 9, 1, 0 },
    } do
      assert.are.equal(file_of({ ("<s8" .. case[3]):pack("k", table.unpack(case, 4, 8)) }, {}), entry(case[1], case[2]))
    end
    assert.fails_with(function() entry { 1, "a" } end, "metadata 'k'", "a list of one kind")
    assert.fails_with(function() entry { a = 1 } end, "metadata 'k'")
  end)

  it("is not written with what other programs could not read", function()
    local function saves(arrays, metadata, formats)
      return function() gguf.save(scratch "a.gguf", arrays, metadata, formats) end
    end
    assert.fails_with(saves { w = nd.ones({ 1 }, { dtype = "uint8" }) }, "array 'w'", "GGUF has no uint8")
    assert.fails_with(saves { w = nd.ones { 1, 1, 1, 1, 1 } }, "at most 4 dimensions")
    assert.fails_with(saves { [("w"):rep(64)] = nd.ones { 1 } }, "at most 63 bytes")
    assert.fails_with(saves({ w = nd.ones { 1, 34 } }, nil, { w = "q8_0" }), "q8_0 blocks as uint8")
    assert.fails_with(saves({}, { ["general.alignment"] = 24 }), "power of 2")
    assert.are.same({}, mx.io.list_folder(scratch.path))
  end)

  it("may have version 2, tensors in any order, and no padding at its end", function()
    local data = ("<f"):pack(1) .. ("\0"):rep(28) .. ("<f"):pack(2)
    local arrays = load_bytes(file_of({}, { vector("b", 1, F32, 32), vector("a", 1, F32, 0) }, data, 2))
    assert.are.same({ 1, 2 }, { arrays.a:item(), arrays.b:item() })
  end)

  it("gives the other tensors beside one in a format that we lack", function()
    local arrays = load_bytes(file_of({}, { vector("a", 1, F32, 0), vector("b", 256, Q2_K, 32) }, ("\0"):rep(128)))
    assert.are.equal(0, arrays.a:item())
    assert.fails_with(function() return arrays.b end, "array 'b'", "q2_k is not supported")
  end)

  it("is refused if it does not describe its bytes", function()
    local zeros = ("\0"):rep(64)
    refuses(file_of({}, {}, "", 1), "expected version 2 or 3 of GGUF, got 1")
    refuses(file_of({}, {}, "", 3 << 24), "big-endian")
    refuses(file_of({}, { vector("a", 1 << 40, F32, 0) }, zeros), "array 'a'", "cut short")
    refuses(file_of({}, { vector("a", 16, F32, 0), vector("b", 1, F32, 32) }, zeros), "after the one before")
    refuses(file_of({}, { vector("a", 1, F32, 4) }, zeros), "a multiple of 32")
    refuses(file_of({}, { vector("a", 1, F32, 0) }, zeros), "more follow")
    refuses(file_of({}, { vector("a", 33, Q8_0, 0) }, zeros), "whole q8_0 blocks")
    refuses(file_of({}, { vector("a", 1, F32, 0), vector("a", 1, F32, 32) }, zeros), "two arrays are named 'a'")
    refuses(file_of({ ("<s8I4I4I8"):pack("k", 9, 8, 1 << 60) }, {}), "metadata 'k'", "cut short")
    refuses(file_of({ ("<s8I4"):pack("k", 9) .. ("<I4I8"):pack(9, 1):rep(9) }, {}), "nest 8 deep")
    refuses(file_of({ ("<s8I4"):pack("k", 13) }, {}), "no type with the code 13")
    refuses(file_of({ ("<s8I4B"):pack("k", 0, 1), ("<s8I4B"):pack("k", 0, 2) }, {}), "given twice")
    refuses(file_of({ ("<s8I4I4"):pack("general.alignment", 4, 0) }, {}), "power of 2")
    local whole = shell.read(MODEL)
    for length = 4, #whole - 1, 211 do refuses(whole:sub(1, length), "cut short") end
  end)

  it("leads to the other files of a split model", function()
    for part, name in ipairs { "a", "b" } do
      nd.save(scratch(("m-%05d-of-00002.gguf"):format(part)), { [name] = nd.array { part } },
        { metadata = { ["split.count"] = 2, ["split.no"] = part - 1 } })
    end
    local arrays = gguf.load(scratch "m-00001-of-00002.gguf")
    assert.are.same({ 1, 2 }, { arrays.a:item(), arrays.b:item() })
    assert.fails_with(function() gguf.load(scratch "m-00002-of-00002.gguf") end, "NAME-00001-of-00002.gguf")
  end)
end)
