-- How mx.onnx.load reads a file, and what it refuses. The files come from an encoder of the specs' own.
require "spec.support.assertions"
local lfs = require "lfs"
local model = require "spec.support.onnx_model"
local mx = require "mx"
local shell = require "spec.support.shell"

local fields, nd = model.fields, mx.nd

describe("mx.onnx.load reads", function()
  local scratch

  before_each(function() scratch = shell.scratch() end)
  after_each(function() local _ <close> = scratch end)

  local function holding(tensor) return { outputs = { "t" }, initializers = { t = tensor } } end
  local function value_of(tensor) return model.load(holding(tensor))() end
  local function varints(...)
    local bytes = {}
    for i, n in ipairs { ... } do bytes[i] = model.varint(n) end
    return table.concat(bytes)
  end

  local function refuses(given, ...) assert.fails_with(function() model.load(given) end, "cannot load '", ...) end

  it("each field in which a tensor can be stored, packed or not", function()
    for _, case in ipairs {
      { "float32", { 1.5, -2 }, fields(2, 1, 4, ("<ff"):pack(1.5, -2)) },
      { "float32", { 1.5, -2 }, fields(2, 1, 4, { 1.5, -2.0 }) },
      { "float64", { 0.1, 3 }, fields(2, 11, 10, { ("<d"):pack(0.1), ("<d"):pack(3) }) },
      { "float16", { 1, -2 }, fields(2, 10, 5, varints(0x3c00, 0xc000)) },
      { "bfloat16", { 1, -2 }, fields(2, 16, 5, { 0x3f80, 0xc000 }) },
      { "int8", { -128, 127 }, fields(2, 3, 5, varints(-128, 127)) },
      { "uint8", { 255, 0 }, fields(2, 2, 5, varints(255, 0)) },
      { "int32", { -70000, 5 }, fields(2, 6, 5, varints(-70000, 5)) },
      { "int64", { math.mininteger, (1 << 53) + 1 }, fields(2, 7, 7, varints(math.mininteger, (1 << 53) + 1)) },
      { "bool", { 1, 0 }, fields(2, 9, 9, "\2\0") },
    } do
      local array = value_of(fields(1, varints(2)) .. case[3])
      assert.same({ case[1], case[2] }, { array.dtype, array:totable() })
    end
    assert.same({ 0, 3 }, value_of(fields(1, { 0, 3 }, 2, 1)).shape)
  end)

  it("integers that are narrower than our dtypes, for the importers that ask", function()
    local reader = require "mx.onnx.load.reader"
    for number, expected in pairs { [22] = { -1, 7, -8 }, [21] = { 15, 7, 8 } } do
      local path = model.write(scratch "t.pb", fields(1, 3, 2, number, 9, "\x7f\x08"))
      assert.same(expected, reader.tensor(path):totable())
    end
    assert.same({ -2, 300 },
      reader.tensor(model.write(scratch "t.pb", fields(1, 2, 2, 5, 5, varints(-2, 300)))):totable())
    assert.same({ -1, -2, 1 }, reader.tensor(model.write(scratch "t.pb", fields(1, 3, 2, 26, 9, "\x1b"))):totable())
  end)

  it("sparse initializers, by positions or by coordinates", function()
    local function sparse(indices)
      local stored = model.tensor(nd.array(indices, { dtype = "int64" }))
      return { outputs = { "t" }, sparse = fields(1, model.tensor(nd.array { 5, 7 }, "t"), 2, stored, 3, { 2, 2 }) }
    end
    assert.same({ { 0, 5 }, { 7, 0 } }, model.load(sparse { 1, 2 })():totable())
    assert.same({ { 0, 5 }, { 7, 0 } }, model.load(sparse { { 0, 1 }, { 1, 0 } })():totable())
    refuses(sparse { { 0, 2 }, { 1, 0 } }, "'t'", "out of range")
    refuses(sparse { 1 }, "indices for its 2 values")
  end)

  describe("external data", function()
    local function external(location, offset, length, count)
      local entries = { fields(1, "location", 2, location) }
      entries[#entries + 1] = offset and fields(1, "offset", 2, offset)
      entries[#entries + 1] = length and fields(1, "length", 2, length)
      return fields(1, count or 2, 2, 1, 13, entries, 14, 1)
    end

    local function load(...) return mx.onnx.load(model.write(scratch "in/model.onnx", holding(external(...))))() end

    before_each(function()
      lfs.mkdir(scratch "in")
      shell.write(scratch "in/data", "x" .. ("<ff"):pack(3, 4))
      shell.write(scratch "other", ("<ff"):pack(5, 6))
    end)

    it("at any offset, in a subfolder, and through a link that stays inside", function()
      lfs.mkdir(scratch "in/sub")
      lfs.link("../data", scratch "in/sub/link", true)
      assert.same({ 3, 4 }, load("data", "1", "8"):totable())
      assert.same({ 3, 4 }, load("sub/link", "1"):totable())
    end)

    it("as a mapping, which takes no memory", function()
      shell.write(scratch "in/large", ("<f"):pack(2):rep(1 << 18))
      collectgarbage()
      local before = mx.memory.stats().live
      local net = mx.onnx.load(model.write(scratch "in/model.onnx", holding(external("large", nil, nil, 1 << 18))))
      assert.is_true(mx.memory.stats().live - before < 1 << 16)
      assert.equal(1 << 19, net():sum():item())
    end)

    it("only in the model's folder", function()
      lfs.link("../other", scratch "in/link", true)
      lfs.link("..", scratch "in/up", true)
      for _, location in ipairs { "../other", scratch "other", "sub/../../other", "link", "up/other" } do
        assert.fails_with(function() load(location) end, "must be in the model's folder")
      end
    end)

    it("through the links of the hub's cache, to the same model's blobs", function()
      for folder in ("m m/blobs m/snapshots m/snapshots/c"):gmatch "%S+" do lfs.mkdir(scratch(folder)) end
      model.write(scratch "m/blobs/1", holding(external "data"))
      shell.write(scratch "m/blobs/2", ("<ff"):pack(7, 8))
      lfs.link("../../blobs/1", scratch "m/snapshots/c/model.onnx", true)
      lfs.link("../../blobs/2", scratch "m/snapshots/c/data", true)
      assert.same({ 7, 8 }, mx.onnx.load(scratch "m/snapshots/c/model.onnx")():totable())
      os.remove(scratch "m/snapshots/c/data")
      lfs.link("../../../other", scratch "m/snapshots/c/data", true)
      assert.fails_with(function() mx.onnx.load(scratch "m/snapshots/c/model.onnx") end, "leads out")
    end)

    it("only where its offset and length fit", function()
      assert.fails_with(function() load("data", "2") end, "8 bytes at offset 2 of 'data', which has only 9")
      assert.fails_with(function() load("data", "0", "4") end, "expected 8 bytes", "length of 4")
      assert.fails_with(function() load("data", "-1") end, "offset")
      assert.fails_with(function() load("data", ("9"):rep(30)) end, "offset")
      assert.fails_with(function() load "absent" end, "'absent', is missing")
    end)

    it("that the exporter writes for a large model", function()
      local save, weight = require "mx.onnx.save", nd.random.normal { shape = { 40, 30 } }
      local dense, limit = mx.nn.Dense(40, { in_units = 30, use_bias = false }), save.MOST_BYTES
      dense.weight:set_data(weight)
      finally(function() save.MOST_BYTES = limit end)
      save.MOST_BYTES = 1000
      local net = mx.onnx.load(mx.onnx.export_model(dense, nil, { data = { -1, 30 } }, scratch "a.onnx"))
      assert.same({ 4800, true },
        { lfs.attributes(scratch "a.onnx.data").size, lfs.attributes(scratch "a.onnx").size < 1000 })
      mx.onnx.export_model(net, nil, nil, scratch "a.onnx") -- Over the files that it has mapped.
      assert.close(weight.T, mx.onnx.load(scratch "a.onnx")(nd.eye(30)))
    end)
  end)

  it("no tensor whose bytes do not match its shape", function()
    refuses(holding(fields(1, 3, 2, 1, 9, "12345678")), "'t'", "need 12 bytes, but it has 8")
    refuses(holding(fields(1, 1 << 40, 2, 7, 7, 1)), "need")
    refuses(holding(fields(1, { 1 << 40, 1 << 40 }, 2, 1)), "impossible")
    refuses(holding(fields(1, -1, 2, 1)), "impossible")
  end)

  it("no part of a file, and says what another kind of file is", function()
    local whole = model.encode { inputs = { "x" }, outputs = { "y" }, nodes = { { "Relu", { "x" }, { "y" } } } }
    for length = 1, 30 do refuses(whole:sub(1, length)) end
    refuses("", "an empty file")
    refuses("version https://git-lfs.github.com/spec/v1\n", "git lfs pull")
    refuses("{}", "not an ONNX file")
    assert.fails_with(function() mx.onnx.load(scratch "absent.onnx") end, "absent.onnx", "No such file")
  end)

  it("nodes in any order, but no cycle and no value that is defined twice or never", function()
    local function graph(...) return { inputs = { "x" }, outputs = { "y" }, nodes = { ... } } end
    assert.same({ -2 },
      model.load(graph({ "Neg", { "h" }, { "y" } }, { "Abs", { "x" }, { "h" } }))(nd.array { 2 }):totable())
    refuses(graph({ "Neg", { "h" }, { "y" } }, { "Abs", { "y" }, { "h" } }), "depends on itself")
    refuses(graph({ "Identity", { "h" }, { "y" } }, { "Identity", { "y" }, { "h" } }), "depends on itself")
    refuses(graph({ "Neg", { "x" }, { "y" } }, { "Abs", { "x" }, { "y" } }), "'y' is defined twice")
    refuses(graph { "Neg", { "z" }, { "y" } }, "'z' is read, but nothing defines it")
  end)

  it("nothing past its limits on nesting and inlining", function()
    local graph = { outputs = { "x" }, nodes = {} }
    for _ = 1, 40 do graph = { outputs = { "y" }, nodes = { { "If", { "x" }, { "y" }, then_branch = graph } } } end
    refuses(graph, "nested more than 100 deep")
    local function call(name, input, output) return { "local." .. name, { input }, { output } } end
    local loop = { name = "f", inputs = { "a" }, outputs = { "b" }, nodes = { call("f", "a", "b") } }
    refuses({ inputs = { "x" }, outputs = { "y" }, nodes = { call("f", "x", "y") }, functions = { loop } }, "64 deep")
  end)

  it("nothing that it cannot import, and lists it all", function()
    refuses({
        inputs = { "x", { "text", 8 } },
        outputs = { "a", "b", "c", "d", "e" },
        initializers = { narrow = fields(2, 17, 9, "\0") },
        nodes = {
          { "Mystery", { "x" }, { "a" }, name = "first" }, { "Mystery", { "x" }, { "b" }, name = "second" },
          { "Relu", { "x" }, { "c" }, slope = 0.5 }, { "Cast", { "x" }, { "d" }, to = 12 },
          { "Add", { "x", "narrow" }, { "e" } }, { "Unused", { "x" }, { "f" } },
        },
      }, "an input is string, which is not supported ('text')",
      "Mystery: this operator is not supported ('first', 'second')",
      "Relu: the attribute 'slope' is not supported", "uint32", "Add: an input is float8e4m3fn")
    for _, opset in ipairs { 6, 1000 } do
      local nodes = { { "MatMul", { "x", "w" }, { "y" } } }
      refuses({ opset = opset, inputs = { "x" }, outputs = { "y" }, nodes = nodes, initializers = { w = nd.eye(2) } },
        "expected an opset from 7")
    end
  end)
end)
