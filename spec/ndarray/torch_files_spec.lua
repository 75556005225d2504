-- PyTorch's files. The fixtures come from torch.save: see make_models.py beside them.
require "spec.support.assertions"
local mx = require "mx"
local shell = require "spec.support.shell"
local nd = mx.nd

local COUNTING = { { 0, 1, 2 }, { 3, 4, 5 } }

local function fixture(name) return "spec/fixtures/files/" .. name end

local scratch
before_each(function() scratch = shell.scratch() end)
after_each(function() local _ <close> = scratch end)

local function load_bytes(bytes) return nd.load(shell.write(scratch "file", bytes)) end

local function refuses(bytes, ...) assert.fails_with(function() load_bytes(bytes) end, scratch "file", ...) end

describe("a PyTorch file", function()
  for _, name in ipairs { "state.pt", "state_legacy.pt", "state_protocol5.pt" } do
    it("gives every dtype, view and nested tensor of " .. name, function()
      local arrays, metadata = nd.load(fixture(name))
      for dtype in ("float16 bfloat16 float32 float64 int8 uint8 int32 int64 bool"):gmatch "%S+" do
        local expected = dtype == "bool" and { { 0, 1, 1 }, { 1, 1, 1 } } or COUNTING
        assert.are.same({ dtype, expected }, { arrays[dtype].dtype, arrays[dtype]:astype "int64":totable() })
      end
      local cube = nd.arange(24):reshape { 2, 3, 4 }
      for key, expected in pairs {
        int16 = { -32768, 32767 },
        ["views.whole"] = cube:totable(),
        ["views.second"] = cube[2]:totable(),
        ["views.permuted"] = cube:transpose { axes = { 2, 0, 1 } }:totable(),
        ["views.stepped"] = { { { 4, 6 }, { 8, 10 } }, { { 16, 18 }, { 20, 22 } } },
        ["views.expanded"] = { { 0, 1, 2, 3 }, { 0, 1, 2, 3 } },
        ["views.narrow"] = { { -1, 3 }, { 2, -4 } },
        ["layers.0.weight"] = { 0.5, 0.5 },
        ["layers.1.1"] = { 1, 1 },
      } do
        assert.are.same(expected, arrays[key]:totable())
      end
      assert.are.same({ {}, 23, { 2, 0, 4 } },
        { arrays["views.scalar"].shape, arrays["views.scalar"]:item(), arrays["views.empty"].shape })
      assert.are.same({
        ["run.epoch"] = "3",
        ["run.seed"] = "-1099511627776",
        ["run.rate"] = "0.1",
        ["run.name"] = "é",
        ["run.done"] = "false",
        ["run.7.0"] = "0.9",
        ["run.7.1"] = "0.999",
      }, metadata)

      arrays["views.whole"][1] = -1 -- Tensors that shared a storage are arrays of their own.
      assert.close(cube, arrays["views.again"], 0)
    end)
  end

  it("gives one tensor as an array, and a list of them as a list, in either byte order", function()
    assert.are.same(COUNTING, nd.load(fixture "tensor.pt"):totable())
    assert.are.same(COUNTING, nd.load(fixture "big_endian.pt"):totable())
    local list = nd.load(fixture "list.pt")
    assert.are.same({ 2, COUNTING, 276 }, { #list, list[1]:totable(), list[2]:sum():item() })
  end)

  it("gives its tensors beside what no dtype holds", function()
    local arrays = nd.load(fixture "mixed.pt")
    assert.are.same({ "uint32", 4294967295 }, { next(arrays), arrays.uint32:item() })
    for name, cause in pairs {
      complex = "ComplexFloatStorage", eight = "float8_e4m3fn", sparse = "_rebuild_sparse_tensor", negated = "negated",
      numpy = "numpy", flags = "argparse.Namespace", bytes = "_codecs",
    } do
      assert.fails_with(function() return arrays[name] end, "mixed.pt", name, cause)
    end
  end)

  it("is refused if it would need Python's code", function()
    refuses(shell.read(fixture "command.pt"), "'posix.mkdir'", "only tensors and containers")
    assert.is_nil(io.open "made-by-a-pickle")
    refuses(shell.read(fixture "module.pt"), "torch.nn.modules.linear.Linear", "state_dict()")
  end)

  it("has its checksums verified, if it has any", function()
    refuses(shell.read(fixture "list.pt"):gsub(("<f"):pack(23), ("<f"):pack(24)), "list/data/1", "CRC")
    assert.close(nd.arange(1024), nd.load(fixture "unsummed.pt").page, 0)
    refuses(shell.read(fixture "deflated.pt"), "has been compressed")
  end)

  it("is refused when it is cut short", function()
    for _, name in ipairs { "state.pt", "state_legacy.pt" } do
      local bytes = shell.read(fixture(name))
      for length = 20, #bytes - 1, 97 do refuses(bytes:sub(1, length)) end
    end
  end)
end)

describe("a PyTorch file that is put together by hand", function()
  local START = shell.read(fixture "state_legacy.pt"):sub(1, 21) .. "\x80\2N."

  -- It has one storage, "0", of the floats 0 to 3.
  local function file_of(pickle) return START .. pickle .. ".]U\0010a." .. ("<i8ffff"):pack(4, 0, 1, 2, 3) end

  local function integers(list)
    local parts = {}
    for i, value in ipairs(list) do parts[i] = ("<c2i8"):pack("\x8a\8", value) end
    return table.concat(parts)
  end

  local function tensor(offset, shape, strides, view)
    local storage = "(U\7storagectorch\nFloatStorage\nU\0010U\3cpuK\4" .. (view or "N") .. "tQ"
    return ("ctorch._utils\n_rebuild_tensor\n(%s%s(%st(%sttR")
        :format(storage, integers { offset }, integers(shape), integers(strides))
  end

  it("may have Python 2's OrderedDict, and a view of a storage", function()
    local pair = "](U\1w" .. tensor(1, { 2 }, { 1 }, "(U\1vK\1K\3t") .. "e"
    assert.are.same({ 2, 3 }, load_bytes(file_of("ccollections\nOrderedDict\n]" .. pair .. "a\x85R")).w:totable())
  end)

  it("may have a defaultdict, and an inner dict whose keys make no names", function()
    local one = tensor(1, {}, {})
    assert.are.equal(1, load_bytes(file_of("ccollections\ndefaultdict\nN\x85RU\1w" .. one .. "s")).w:item())
    local arrays = load_bytes(file_of("}(U\1w" .. one .. "U\1c}K\0K\1\x86K\2su"))
    assert.are.equal(1, arrays.w:item())
    assert.fails_with(function() return arrays.c end, "keys that are not texts or numbers")
    refuses(file_of("}N" .. one .. "s"), "expected texts or numbers as the keys")
  end)

  it("cannot reach outside a storage", function()
    assert.are.same({ 1, 3 }, load_bytes(file_of(tensor(1, { 2 }, { 2 }))):totable())
    refuses(file_of(tensor(2, { 2 }, { 2 })), "reaches past the 4 elements")
    refuses(file_of(tensor(4, {}, {})), "reaches past")
    refuses(file_of(tensor(0, { 1 << 20, 1 << 20 }, { 1 << 55, 1 << 44 })), "reaches past")
    refuses(file_of(tensor(3, { 2 }, { -1 })), "a shape and strides")
  end)

  it("cannot grow without bounds", function()
    refuses(file_of(tensor(0, { 1 << 40 }, { 0 })), "repeats its contents")
    refuses(file_of("}q\0" .. ("h\0h\0\x86q\0"):rep(28) .. tensor(0, {}, {}) .. "\x86"), "repeats its contents")
    refuses(file_of("]q\0h\0a" .. tensor(0, {}, {}) .. "a"), "not in a cycle")
    refuses(file_of "Nr\xff\xff\xff\x7f", "skips slots")
    refuses(file_of "X\xff\xff\xff\x7f", "cut short")
  end)

  it("cannot give two tensors one name", function()
    local one = tensor(0, {}, {})
    refuses(file_of("}(U\3a.b" .. one .. "U\1a}U\1b" .. one .. "su"), "two arrays are named 'a.b'")
  end)
end)
