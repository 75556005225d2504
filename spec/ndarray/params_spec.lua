require "spec.support.assertions"
local corpus = require "spec.support.corpus"
local lfs = require "lfs"
local nd = require "mx".nd
local shell = require "spec.support.shell"

local V1, V2, V3 = 0xF993FAC8, 0xF993FAC9, 0xF993FACA
local DTYPES = { "float32", "float64", "float16", "bfloat16", "int8", "uint8", "int32", "int64", "bool" }

local function fixture(name) return "spec/fixtures/files/" .. name .. ".params" end

local function file_of(entries, names)
  local bytes = ("<I8I8I8"):pack(0x112, 0, #entries) .. table.concat(entries) .. ("<I8"):pack(names and #names or 0)
  for _, name in ipairs(names or {}) do
    bytes = bytes .. ("<s8"):pack(name)
  end
  return bytes
end

-- A dense entry of version 2 or 3, up to its elements.
local function header_of(magic, dims, dtype)
  return ("<I4i4i4" .. ("i8"):rep(#dims)):pack(magic, 0, #dims, table.unpack(dims)) .. ("<i4i4i4"):pack(1, 0, dtype)
end

-- The float32 row {1.5, -2} in each version, as saved from gpu(3).
local row = ("<i4i4i4ff"):pack(2, 3, 0, 1.5, -2)
local every_version = file_of({
  ("<I4I4I4"):pack(2, 1, 2) .. row,
  ("<I4i4i8i8"):pack(V1, 2, 1, 2) .. row,
  ("<I4i4i4i8i8"):pack(V2, 0, 2, 1, 2) .. row,
  ("<I4i4i4i8i8"):pack(V3, 0, 2, 1, 2) .. row,
}, { "v0", "v1", "v2", "v3" })

local scratch, path

before_each(function()
  scratch = shell.scratch()
  path = scratch "model.params"
end)

after_each(function() local _ <close> = scratch end)

local function load_bytes(bytes) return nd.load(shell.write(path, bytes)) end

local function refuses(bytes, ...)
  assert.fails_with(function() load_bytes(bytes) end, path, ...)
end

local function round_trip(arrays)
  nd.save(path, arrays)
  return nd.load(path)
end

describe("nd.load", function()
  it("reads each dtype that MXNet wrote", function()
    local arrays = nd.load(fixture "dtypes")
    for _, dtype in ipairs(DTYPES) do
      if dtype ~= "bfloat16" then
        assert.are.equal(dtype, arrays[dtype].dtype)
        local expected = dtype == "bool" and { { 0, 1, 1 }, { 1, 1, 1 } } or { { 0, 1, 2 }, { 3, 4, 100 } }
        assert.are.same(expected, arrays[dtype]:astype "int32":totable())
      end
    end
  end)

  it("gives a list when the file has no names", function()
    local arrays = nd.load(fixture "list")
    assert.are.equal(2, #arrays)
    assert.are.same({ 1.5, -2 }, arrays[1]:totable())
    assert.are.same({ { { { 0, 1, 2 } }, { { 3, 4, 5 } } } }, arrays[2]:totable())
  end)

  it("reads the scalars and empty arrays of NumPy mode", function()
    local arrays = nd.load(fixture "numpy")
    assert.are.same({ 0, 7 }, { arrays.scalar.ndim, arrays.scalar:item() })
    assert.are.same({ 0, 4 }, { table.unpack(arrays.empty.shape) })
  end)

  it("reads every version, onto the CPU", function()
    local arrays = load_bytes(every_version)
    for version = 0, 3 do
      assert.are.same({ { 1.5, -2 } }, arrays["v" .. version]:totable())
      assert.are.equal("cpu(0)", tostring(arrays["v" .. version].ctx))
    end
  end)

  it("gives false for an absent array in a list, and leaves it out of a table by name", function()
    local present = header_of(V2, { 1 }, 3) .. "\9"
    for _, absent in ipairs {
      ("<I4"):pack(0),
      ("<I4i4"):pack(V1, 0),
      ("<I4i4i4"):pack(V2, 0, 0),
      ("<I4i4i4"):pack(V3, 0, -1),
      ("<I4i4i4i8i8"):pack(V3, 0, 2, 3, -1),
    } do
      local list = load_bytes(file_of { absent, present })
      assert.are.same({ false, 9 }, { list[1], list[2]:item() })
      local named = load_bytes(file_of({ absent, present }, { "a", "b" }))
      assert.are.same({ nil, 9 }, { named.a, named.b:item() })
    end
  end)

  it("takes any non-zero byte of a bool for true", function()
    nd.save(path, load_bytes(file_of { header_of(V2, { 3 }, 7) .. "\0\1\200" }))
    assert.are.equal(file_of { header_of(V2, { 3 }, 7) .. "\0\1\1" }, shell.read(path))
  end)

  it("refuses a file cut at any length", function()
    for _, whole in ipairs { every_version, shell.read(fixture "numpy") } do
      for length = 1, #whole - 1 do
        refuses(whole:sub(1, length), "cut short")
      end
    end
  end)

  it("checks what a file claims against its length", function()
    refuses(("<I8I8I8"):pack(0x112, 0, 1 << 60), "cut short")
    refuses(file_of { header_of(V2, { 1 << 20, 1 << 20 }, 0) }, "array 1 of 1", "4398046511104 more bytes")
    refuses(file_of { header_of(V2, { 1 << 40, 1 << 40 }, 0) }, "too large")
    refuses(file_of { ("<I4"):pack(0) }:sub(1, -9) .. ("<I8I8"):pack(1, -1), "name 1 of 1", "cut short")
  end)

  it("says what is damaged", function()
    local entry = header_of(V2, { 1 }, 3) .. "\0"
    refuses(file_of { entry, header_of(V2, { -1 }, 0) }, "array 2 of 2", "got -1")
    refuses(file_of { header_of(V2, { 1, 1, 1, 1, 1, 1, 1, 1, 1 }, 0) }, "at most 8 dimensions, got 9")
    refuses(file_of { header_of(V2, { 1 }, 13) }, "no dtype 13")
    refuses(file_of { ("<I4i4"):pack(V2, 3) }, "no storage type 3")
    refuses(file_of({ entry }, { "a", "b" }), "1 arrays but 2 names")
    refuses(file_of({ entry }, { "a\0b" }), "zero byte")
    refuses(file_of { entry } .. "\n", "more follow")
  end)

  it("widens the integer types that it lacks", function()
    for code, case in pairs {
      [8] = { "<i2", -32768, "int32" }, [9] = { "<I2", 65535, "int32" },
      [10] = { "<I4", 4294967295, "int64" }, [11] = { "<I8", math.maxinteger, "int64" },
    } do
      local array = load_bytes(file_of { header_of(V2, { 1 }, code) .. case[1]:pack(case[2]) })[1]
      assert.are.same(case, { case[1], array:item(), array.dtype })
    end
  end)

  it("says what a file of another kind is", function()
    refuses("", "an empty file")
    refuses("DJL@\0\0\0\1", "DJL")
    refuses("version https://git-lfs.github.com/spec/v1\noid sha256:", "git lfs pull")
    refuses("\0\5\22\7\0\2\0\0Mac OS X", "macOS")
    refuses("\x80\x04\x95", "pickle")
    refuses('{"nodes": []}', "JSON")
    refuses("hello", "68 65 6c 6c 6f")
  end)

  it("refuses what is not a file, without waiting on a pipe", function()
    assert.fails_with(function() nd.load(path) end, path, "No such file")
    assert.fails_with(function() nd.load(scratch.path) end, "a folder")
    assert(os.execute(shell.quote { "mkfifo", path }))
    assert.fails_with(function() nd.load(path) end, "a pipe")
    assert.fails_with(function() nd.load(fixture "list" .. "\0.txt") end, "zero byte")
  end)

  -- The counts of arrays and elements, and the sum of magnitudes, according to MXNet.
  for name, expected in pairs {
    ["legacy-ndarray/legacy_ndarray.v0"] = { 6, 768, 48768 },
    ["mean-image/mean_224.nd"] = { 1, 150528, 17140361.9 },
    ["lenet-2015/mnist-lenet-0-0010.params"] = { 8, 431080, 14886.0824 },
    ["bmxnet-cifar10/binarized_cifar10-resnet18-64bit-0000.params"] = { 95, 196886 }, -- Packed bits, so with NaNs.
    ["linear-0.11/model-0000.params"] = { 2, 3, 2.99999735 },
    ["pose-mlp/pose-1000.params"] = { 4, 2439, 1068.32078 },
    ["mnist-mlp-gluon-0.11/model.params"] = { 6, 109386, 8573.9326 },
    ["mnist-mlp-1.3/model-0000.params"] = { 6, 109386, 2245.60258 },
    ["mnist-mlp-1.8/model-0000.params"] = { 6, 109386, 2238.46055 },
    ["lffd-plate-small/train_64_512_16L_3scales_v1_small_iter_1000000.params"] = { 62, 486866, 13484.6026 },
    ["sockeye-params/params.best"] = { 33, 7711, 3852.99706 },
    ["deepfm/deepfm-0001.params"] = { 12, 53049, 5932.38095 },
    ["cifar-resnet20-v1/cifar_resnet20_v1-0000.params"] = { 107, 274042, 16655.7274 },
    ["cifar-resnet20-v2/cifar_resnet20_v2-0000.params"] = { 103, 273670, 15825.206 },
  } do
    corpus.it("reads the real " .. name, function()
      local arrays, elements, magnitude = 0, 0, 0
      for _, array in pairs(nd.load(corpus.path(name))) do
        arrays, elements = arrays + 1, elements + array.size
        magnitude = magnitude + array:astype "float64":abs():sum():item()
      end
      assert.are.same({ expected[1], expected[2] }, { arrays, elements })
      if expected[3] then assert.are.near(1, magnitude / expected[3], 1e-8) end
    end)
  end
end)

describe("nd.save", function()
  it("writes the same bytes as MXNet, with names in order", function()
    for _, name in ipairs { "dtypes", "list", "numpy" } do
      nd.save(path, nd.load(fixture(name)))
      assert.are.equal(shell.read(fixture(name)), shell.read(path))
    end
  end)

  it("keeps the values and shapes of every dtype", function()
    for _, dtype in ipairs(DTYPES) do
      for _, array in ipairs {
        nd.array({ { 0, 1, 2 }, { 3, 4, 127 } }, { dtype = dtype }),
        nd.ones({}, { dtype = dtype }),
        nd.zeros({ 0, 4 }, { dtype = dtype }),
      } do
        local loaded = round_trip(array)[1]
        assert.are.same({ dtype, array.shape, array:totable() }, { loaded.dtype, loaded.shape, loaded:totable() })
      end
    end
  end)

  it("saves a view, an empty list, absent arrays and any name", function()
    local array = nd.array { { 1, 2 }, { 3, 4 } }
    assert.are.same({ 3, 4 }, round_trip { array[2] }[1]:totable())
    assert.are.same({}, round_trip {})
    assert.is_false(round_trip { false, array }[1])
    local named = round_trip { [""] = array[1], ["arg:權重\n"] = array[2], ["1"] = array }
    assert.are.same({ 1, 3, 4 }, { named[""]:item(1), named["arg:權重\n"]:item(1), named["1"].size })
  end)

  it("refuses what it cannot save, and writes nothing", function()
    local array = nd.ones { 2 }
    assert.fails_with(function() nd.save(path, 5) end, "save", "got number")
    assert.fails_with(function() nd.save(path, { array, "text" }) end, "entry 2", "got string")
    assert.fails_with(function() nd.save(path, { weight = { 1, 2 } }) end, "entry weight", "got table")
    assert.fails_with(function() nd.save(path, { array, weight = array }) end, "a list or a table by name")
    assert.fails_with(function() nd.save(path, { [1] = array, [3] = array }) end, "a list or a table by name")
    assert.fails_with(function() nd.save(path, { ["a\0b"] = array }) end, "zero byte")
    assert.fails_with(function() nd.save(scratch "missing/model.params", array) end, "missing", "No such file")
    assert.fails_with(function() nd.save(scratch.path, array) end, "a folder")
    assert.are.equal("", shell.run { "ls", "-A", scratch.path }.out)
  end)

  it("blames the caller's line", function()
    assert.fails_with(function() nd.save(path, { "text" }) end, "params_spec.lua:")
    assert.fails_with(function() nd.save(scratch.path, {}) end, "params_spec.lua:")
    assert.fails_with(function() nd.load(path) end, "params_spec.lua:")
  end)

  describe("when it runs out of room", function()
    local function save_too_much(preparation)
      shell.write(path, "the old file")
      local script = ("mx.nd.save(%q, mx.nd.ones { 100000 })"):format(path)
      local result = shell.run(("%s; ulimit -c 0; ulimit -f 8; %s -"):format(preparation, shell.quote(shell.mxlua)),
        script)
      assert.are.equal("the old file", shell.read(path))
      return result
    end

    it("reports that, keeps the old file and leaves no other", function()
      assert.matches("cannot save .*model.params.*File too large", save_too_much "trap '' XFSZ".err)
      assert.are.equal("model.params\n", shell.run { "ls", "-A", scratch.path }.out)
    end)

    it("keeps the old file even if the process is killed", function()
      assert.is_true(save_too_much "true".status > 128)
    end)
  end)

  it("keeps a link a link, and the permissions of the old file", function()
    assert(os.execute(shell.quote { "chmod", "640", shell.write(path, "old") }))
    assert(lfs.link("model.params", scratch "latest.params", true))
    nd.save(scratch "latest.params", nd.array { 5 })
    assert.are.equal("link", lfs.symlinkattributes(scratch "latest.params", "mode"))
    assert.are.same({ "rw-r-----", 5 }, { lfs.attributes(path, "permissions"), nd.load(path)[1]:item() })
  end)
end)
