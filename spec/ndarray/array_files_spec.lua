-- safetensors, .npy and .npz. The fixtures come from the Python libraries: see make_arrays.py beside them.
require "spec.support.assertions"
local mx = require "mx"
local shell = require "spec.support.shell"
local nd = mx.nd

local COUNTING = { { 0, 1, 2 }, { 3, 4, 5 } }
local NUMPY_DTYPES = { "float16", "float32", "float64", "int8", "uint8", "int32", "int64", "bool" }
local EXTENSIONS = { "safetensors", "npy", "npz" }

local function fixture(name) return "spec/fixtures/files/" .. name end

local scratch
before_each(function() scratch = shell.scratch() end)
after_each(function() local _ <close> = scratch end)

local function load_bytes(bytes) return nd.load(shell.write(scratch "file", bytes)) end

local function refuses(bytes, ...) assert.fails_with(function() load_bytes(bytes) end, scratch "file", ...) end

local function saved(name, ...)
  nd.save(scratch(name), ...)
  return shell.read(scratch(name))
end

local function check_dtypes(arrays, dtypes)
  for _, dtype in ipairs(dtypes) do
    assert.are.equal(dtype, arrays[dtype].dtype)
    local expected = dtype == "bool" and { { 0, 1, 1 }, { 1, 1, 1 } } or COUNTING
    assert.are.same(expected, arrays[dtype]:astype "int64":totable())
  end
  assert.are.same({ {}, 1.5, { 0, 3 } }, { arrays.scalar.shape, arrays.scalar:item(), arrays.empty.shape })
  assert.are.same({ 1 }, arrays['é/"']:totable())
end

describe("safetensors", function()
  local function file_of(header, data) return ("<s8"):pack(header) .. (data or "") end
  local function one(dtype, shape, offsets, data)
    return file_of(('{"w":{"dtype":"%s","shape":%s,"data_offsets":%s}}'):format(dtype, shape, offsets), data)
  end

  it("reads every dtype and the metadata, and writes the same bytes as its own library", function()
    local arrays, metadata = nd.load(fixture "dtypes.safetensors")
    check_dtypes(arrays, { "bfloat16", table.unpack(NUMPY_DTYPES) })
    assert.are.same({ note = 'a "line"\n權重' }, metadata)
    local bytes = saved("copy.safetensors", arrays, { metadata = { note = metadata.note } })
    assert.are.equal(shell.read(fixture "dtypes.safetensors"), bytes)
  end)

  it("has a second result only if there is metadata, and save takes that as it comes", function()
    assert.are.equal(1, select("#", nd.load(fixture "widened.safetensors")))
    local original = fixture "dtypes.safetensors"
    assert.are.equal(shell.read(original), saved("copy.safetensors", nd.load(original)))
    assert.has_no.errors(function() nd.save(scratch "copy.params", nd.load(original)) end)
  end)

  it("reads a file whose header's length looks like the start of a .params file", function()
    assert.are.same({}, load_bytes(file_of("{}" .. (" "):rep(0x110))))
  end)

  it("reads the other arrays of a file with one that no dtype holds", function()
    local arrays = load_bytes(file_of([[{"a": {"dtype": "F8_E4M3", "shape": [5000], "data_offsets": [0, 5000]},
      "b": {"dtype": "U64", "shape": [1], "data_offsets": [5000, 5008]},
      "weight": {"dtype": "U8", "shape": [1], "data_offsets": [5008, 5009]}}]], ("\xff"):rep(5008) .. "\7"))
    assert.are.equal(7, arrays.weight:item())
    assert.fails_with(function() return arrays.a end, scratch "file", "array 'a'", "F8_E4M3 is not supported")
    assert.fails_with(function() return arrays.b end, "too large")
  end)

  it("does not let load_parameters take such an array for a missing one", function()
    local path = shell.write(scratch "net", file_of([[{"bias": {"dtype": "F32", "shape": [1], "data_offsets": [0, 4]},
      "weight": {"dtype": "F8_E5M2", "shape": [1, 1], "data_offsets": [4, 5]}}]], ("\0"):rep(5)))
    assert.fails_with(function() mx.nn.Dense(1):load_parameters(path, { allow_missing = true }) end, "F8_E5M2")
  end)

  it("refuses a header that does not describe the bytes", function()
    refuses(one("F32", "[2]", "[0,4]", "1234"), "array 'w'", "takes 8 bytes")
    refuses(one("F32", "[1]", "[4,8]", "12345678"), "expected it at offset 0")
    refuses(one("F32", "[1]", "[0,4]", "12345"), "more follow")
    refuses(one("F32", "[1]", "[-4,0]"), "offsets are -4 and 0")
    refuses(one("U8", "[1000000000000]", "[0,1000000000000]"), "cut short")
    refuses(one("U8", "[-1]", "[0,0]"), "got -1")
    refuses(one("U8", "[1.5]", "[0,0]"), "list of integers")
    refuses(one("U8", "[1,1,1,1,1,1,1,1,1]", "[0,1]", "1"), "at most 8 dimensions")
    refuses(one("F8_E4M3", "[1]", "[0,1]", "1"), "F8_E4M3 is not supported")
    refuses(one("U64", "[1]", "[0,8]", ("\xff"):rep(8)), "too large")
    refuses(file_of '{"w":3}', "expected a dtype, a shape")
    refuses(file_of '{"__metadata__":{"step":3}}', "expected text as its metadata 'step'")
    refuses(file_of '{"w":{},"w":{}}', "duplicate")
    refuses(("<I8"):pack(1 << 31) .. "{}", "cut short")
  end)

  it("refuses names and metadata that it cannot hold", function()
    local path, array = scratch "w.safetensors", nd.ones { 1 }
    assert.fails_with(function() nd.save(path, { __metadata__ = array }) end, path, "keeps the name")
    assert.fails_with(function() nd.save(path, { ["\xff"] = array }) end, "not UTF-8")
    assert.fails_with(function() nd.save(path, array, { metadata = { step = 3 } }) end, "'step'", "got number")
    assert.fails_with(function() nd.save(path, array, { metdata = {} }) end, "did you mean 'metadata'")
    assert.fails_with(function() nd.save(scratch "w.npz", array, { metadata = { a = "" } }) end, "only a .safetensors")
  end)
end)

describe(".npy", function()
  local function file_of(descr, shape, data)
    local header = ("{'descr': %s, 'fortran_order': False, 'shape': %s}"):format(descr, shape)
    return "\x93NUMPY\1\0" .. ("<s2"):pack(header) .. (data or "")
  end

  it("loads as one array, and is written with the same bytes as NumPy's", function()
    assert.are.same(COUNTING, nd.load(fixture "float32.npy"):totable())
    for _, name in ipairs { "float32.npy", "bool.npy", "scalar.npy", "empty.npy", "vector.npy" } do
      assert.are.equal(shell.read(fixture(name)), saved(name, nd.load(fixture(name))))
    end
  end)

  it("reads the headers of Python 2 and of other writers", function()
    assert.are.same({ { 1, 2 } }, load_bytes(file_of("'|u1'", "(1L, 2L)", "\1\2")):totable())
    local header = '{"shape":(2,),"fortran_order":False,"descr":"b1"}'
    assert.are.same({ 0, 1 }, load_bytes("\x93NUMPY\1\0" .. ("<s2"):pack(header) .. "\0\7"):astype "int32":totable())
  end)

  it("refuses what it cannot read or write", function()
    refuses(file_of("'|O'", "(1,)"), "pickled")
    refuses(file_of("'<c8'", "(1,)"), "'<c8' is not supported")
    refuses(file_of("[('a', '<f4')]", "(1,)"), "records")
    refuses(file_of("'<f4'", "(1000000000000,)"), "cut short")
    refuses(file_of("'<f4'", "(99999999999999999999999, 2)"))
    refuses(file_of("'<f4'", "(1 2)"), "tuple of integers")
    refuses("\x93NUMPY\4\0", "version")
    local array = nd.ones { 1 }
    assert.fails_with(function() nd.save(scratch "a.npy", { array, array }) end, "one array, got 2")
    assert.fails_with(function() nd.save(scratch "a.npy", array:astype "bfloat16") end, "NumPy has no bfloat16")
  end)
end)

describe(".npz", function()
  it("reads and writes every dtype, with the same bytes each time", function()
    local arrays = nd.load(fixture "dtypes.npz")
    check_dtypes(arrays, NUMPY_DTYPES)
    local bytes = saved("copy.npz", arrays)
    assert.is_truthy(bytes:find("float32.npy", 1, true) and bytes:find(shell.read(fixture "float32.npy"), 1, true))
    check_dtypes(load_bytes(bytes), NUMPY_DTYPES)
    assert.are.equal("\0\0\33\0", bytes:sub(11, 14)) -- The first of January 1980.
  end)

  it("reads compressed, big-endian, column-major and zip64 files", function()
    for name, count in pairs { ["layouts.npz"] = 7, ["zip64.npz"] = 3 } do
      for key, array in pairs(nd.load(fixture(name))) do
        assert.are.same(key == "fortran" and { 7, 20, 15 } or { 2, 3 }, array.shape)
        assert.close(nd.arange(array.size), array:reshape { -1 }, 0)
        count = count - 1
      end
      assert.are.equal(0, count)
    end
  end)

  it("reads the numbers beside members that no dtype holds, and loses none of those silently", function()
    local arrays = nd.load(fixture "mixed.npz")
    assert.are.same({ COUNTING, "x" }, { arrays.x:totable(), next(arrays), arrays.absent })
    for name, cause in pairs {
      text = "strings", objects = "pickled", complex = "complex numbers", dates = "dates or times", huge = "too large",
      records = "of records", ["notes.txt"] = "not an .npy file",
    } do
      assert.fails_with(function() return arrays[name] end, "array_files_spec.lua", "mixed.npz", name, cause)
      assert.fails_with(function() nd.save(scratch "a.npz", arrays) end, "mixed.npz", "set that member to nil")
      arrays[name] = nil
    end
    assert.are.same(COUNTING, load_bytes(saved("a.npz", arrays)).x:totable())
  end)

  it("keeps the places of a list that has such a member", function()
    local list = nd.load(fixture "mixed_list.npz")
    assert.are.same({ 2, COUNTING }, { #list, list[2]:totable() })
    assert.fails_with(function() return list[1] end, "arr_0", "strings")
  end)

  it("verifies checksums and sizes, and names other archives", function()
    local bytes = saved("a.npz", { a = nd.array({ 65, 66, 67 }, { dtype = "uint8" }) })
    refuses(bytes:gsub("\nABC", "\nABD"), "a.npy", "CRC")
    refuses(bytes:gsub(("<I4I4"):pack(131, 131), ("<I4I4"):pack(131, 1 << 30)), "claims more bytes")
    refuses(bytes:gsub("a%.npy", "a.txt"), "a zip archive that holds 'a.txt'")
  end)
end)

describe("array files", function()
  it("widen the integer types that we lack", function()
    for _, name in ipairs { "widened.safetensors", "widened.npz" } do
      local found = {}
      for key, array in pairs(nd.load(fixture(name))) do found[key] = { array.dtype, array:item(1), array:item(2) } end
      assert.are.same({
        int16 = { "int32", -32768, 32767 },
        uint16 = { "int32", 0, 65535 },
        uint32 = { "int64", 0, 4294967295 },
        uint64 = { "int64", 0, math.maxinteger },
      }, found)
    end
  end)

  it("keep a list a list", function()
    local list = nd.load(fixture "list.npz")
    for _, name in ipairs { "list.npz", "list.safetensors" } do
      assert.are.same({ 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10 },
        nd.concat(load_bytes(saved(name, list)), { dim = 0 }):totable())
      assert.are.same({}, load_bytes(saved(name, {})))
      assert.is_truthy(load_bytes(saved(name, { arr_1 = list[1] })).arr_1)
    end
  end)

  it("hold channels-last results and views as their values", function()
    local x = nd.random.uniform { shape = { 2, 16, 6, 6 } }
    local function convolve()
      return nd.Convolution(x, nd.ones { 16, 16, 3, 3 }, nd.arange(16), { 3, 3 },
        { num_filter = 16 })
    end
    for _, extension in ipairs(EXTENSIONS) do
      for _, make in ipairs { convolve, function() return x[2] end } do
        local loaded = load_bytes(saved("a." .. extension:upper(), make()))
        assert.close(make(), extension == "npy" and loaded or loaded[1], 0)
      end
    end
  end)

  it("are mapped, or loaded into the arrays' own memory and no other", function()
    for extension, expected in pairs { safetensors = 0, npy = 1 << 20, npz = 1 << 20 } do
      nd.save(scratch("a." .. extension), nd.ones { 1 << 18 })
      local script = ("mx.nd.load(%q) print(mx.memory.stats().peak)"):format(scratch("a." .. extension))
      assert.are.equal(expected, tonumber(shell.run { shell.mxlua, "-e", script }.out))
    end
  end)

  it("leave the old file, and no other, after a failure", function()
    for _, extension in ipairs(EXTENSIONS) do
      local path = shell.write(scratch("a." .. extension), "old")
      assert.fails_with(function() nd.save(path, { false }) end, path, "absent array")
      local script = ("mx.nd.save(%q, mx.nd.ones { 100000 })"):format(path)
      local result = shell.run(("trap '' XFSZ; ulimit -f 8; %s -"):format(shell.quote(shell.mxlua)), script)
      assert.matches("cannot save .*File too large", result.err)
      assert.are.equal("old", shell.read(path))
    end
    assert.are.equal("a.npy\na.npz\na.safetensors\n", shell.run { "ls", "-A", scratch.path }.out)
  end)
end)
