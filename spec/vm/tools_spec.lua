local corpus = require "spec.support.corpus"
local lfs = require "lfs"
local mx = require "mx"
local read_onnx = require "spec.support.onnx"
local shell = require "spec.support.shell"

local nd, sym = mx.nd, mx.sym

describe("mxlua -m", function()
  local scratch

  -- The scores of this model are the means of an image's three channels, times its epoch.
  setup(function()
    scratch = shell.scratch()
    lfs.mkdir(scratch "colours")
    local net = sym.var "data":Pooling { kernel = { 2, 2 }, pool_type = "avg", name = "pool" }
        :FullyConnected { num_hidden = 3, no_bias = true, name = "fc" }:LinearRegressionOutput { name = "scores" }
    for _, epoch in ipairs { 2, 10 } do
      mx.model.save_checkpoint(scratch "colours/net", epoch, net, { fc_weight = nd.eye(3) * epoch })
    end
    mx.image.imwrite(scratch "red.png", nd.array({ 200, 100, 0 }, { dtype = "uint8" }):tile { reps = { 6, 8, 1 } })
    shell.write(scratch "labels.txt", "red\r\ngreen\r\nblue\r\n")
    shell.write(scratch "rows.csv", "1,1,1,1,2,2,2,2,0,0,0,0\n0,0,0,0,0,0,0,0,3,3,3,3\n")
    nd.save(scratch "flawed.params", { w = nd.array { 1, 0 / 0, 1 / 0, 3 }, ids = nd.arange(3):astype "int64" })
  end)

  teardown(function() local _ <close> = scratch end)

  local function tool(line)
    return shell.run(("cd %s && %s -m %s"):format(scratch.path, shell.quote(shell.mxlua), line))
  end

  local function output(line)
    local result = tool(line)
    assert(result.status == 0, result.err)
    return result.out
  end

  local function json(line) return mx.json.decode(output(line .. " --json")) end

  it("does not replace an input, or save what a dtype cannot hold", function()
    nd.save(scratch "large.params", { w = nd.array { 1e5 }, b = nd.array { 1 } })
    local before = shell.read(scratch "large.params")
    for line, message in pairs {
      ["convert large.params ./large.params --array b"] = "would replace the input",
      ["convert large.params large.params --dtype float16"] = "'w' has float32 values that float16 cannot hold",
      ["run colours large.params --output large.params"] = "would replace the input",
      ["run colours red.png --output colours/net-0010.params"] = "would replace the input",
    } do
      assert.matches(message, tool(line).err, 1, true)
    end
    assert.equal(before, shell.read(scratch "large.params"))
  end)

  it("gives a model its other inputs by name, in their own shapes", function()
    local symbol = sym.var "a" + sym.var("b", { shape = { 1, 1 } })
    mx.model.save_checkpoint(scratch "sum", 0, symbol, { unused = nd.ones { 1 } })
    mx.model.save_checkpoint(scratch "sum.mxlua", nil, symbol, {})
    nd.save(scratch "a.npy", nd.array { { 1, 2 } })
    nd.save(scratch "b.npy", nd.array { { 10, 20 }, { 30, 40 } })
    for _, line in ipairs { "sum-symbol.json a.npy b=b.npy", "sum.mxlua a.npy b=b.npy", "sum.mxlua a=a.npy b=b.npy" } do
      output(("run %s --output sums.npy"):format(line))
      assert.close({ { 11, 22 }, { 31, 42 } }, nd.load(scratch "sums.npy"))
    end
  end)

  describe("takes an .mxlua file", function()
    local transformer = lfs.currentdir() .. "/spec/fixtures/files/transformer"

    it("and knows its inputs", function()
      local report = json("inspect " .. transformer)
      assert.same({ { name = "data", shape = { 2, 3 }, dtype = "int64", takes = { "batch", "length2" } } }, report
        .inputs)
      assert.same({ 1, 3587, {} }, { report.format_version, report.parameters, report.unsupported })
      assert.same({ data = { 2, 3 } }, json(("bench %s.mxlua --seconds 0"):format(transformer)).shapes)
    end)

    it("and runs it, or converts it to MXNet's pair, ONNX or arrays", function()
      nd.save(scratch "ids.npy", nd.arange(10):reshape { 2, 5 })
      output(("convert %s.mxlua lowered-symbol.json"):format(transformer))
      assert.is_nil(shell.read(scratch "lowered-symbol.json"):find '"op": "_contrib_self_attention"')
      for _, model in ipairs { transformer .. ".mxlua", "lowered" } do
        output(("run %s ids.npy --output logits.npy"):format(model))
        assert.close(nd.load(transformer .. "_logits.npy"), nd.load(scratch "logits.npy"), 1e-4)
      end
      assert.matches("any (batch, length2)", tool(("convert %s.mxlua free.onnx"):format(transformer)).err, 1, true)
      output(("convert %s.mxlua weights.safetensors"):format(transformer))
      assert.same({ 11, 24 }, nd.load(scratch "weights.safetensors")["embedding.weight"].shape)
    end)

    it("and makes one of MXNet's pair", function()
      lfs.mkdir(scratch "single")
      output "convert colours single/net.mxlua --epoch 2 --shape 1,3,2,2"
      assert.close({ { 2, 2, 2 } }, mx.nn.SymbolBlock.imports(scratch "single/net.mxlua")(nd.ones { 1, 3, 2, 2 }))
      assert.same({ 1, 3, 2, 2 }, json "inspect single".inputs[1].shape)
      assert.matches("has no epochs", tool "inspect single/net --epoch 2".err)
    end)

    it("and says that it is damaged", function()
      shell.write(scratch "damaged.mxlua",
        (shell.read(transformer .. ".mxlua"):gsub('"op":"LayerNorm"', '"op":"LayerNerm"')))
      for _, name in ipairs { "inspect", "bench" } do
        assert.matches("it is damaged", tool(name .. " damaged.mxlua").err)
      end
    end)
  end)

  it("does not give weights that have lost their graph another model's", function()
    local folder <close> = shell.scratch()
    for _, name in ipairs { "a", "b" } do
      mx.model.save_checkpoint(folder(name), 0, sym.var "data" * sym.var "weight", { weight = nd.ones { 1, 12 } })
    end
    os.remove(folder "a-symbol.json")
    assert.matches("there is no graph", tool(("run %s rows.csv"):format(folder "a-0000.params")).err)
  end)

  it("does not take a mean image with its channels last for one with them first", function()
    nd.save(scratch "mean.npy", nd.zeros { 2, 2, 3 })
    assert.matches("expected an array like one sample", tool "run colours red.png --size 2 --mean mean.npy".err)
  end)

  it("lists the tools, each of which has help", function()
    local list = output ""
    for _, name in ipairs { "bench", "convert", "inspect", "run" } do
      assert.matches("\n  " .. name .. " +%u", list)
      assert.matches("^usage: mxlua %-m " .. name .. " %[flags%] %u", output(name .. " --help"))
    end
  end)

  for _, case in ipairs {
    { "inspekt", 2, "did you mean 'inspect'?" },
    { "inspect", 2, "FILE is missing" },
    { "inspect a b", 2, "but 'b' follows" },
    { "inspect colours --shape 1,x", 2, "--shape expects positive integers" },
    { "convert colours out.txt", 2, "got 'out.txt'" },
    { "run colours red.png --mean 1,2", 2, "--mean has 2 numbers" },
    { "inspect nothing", 1, "there is no file, folder or model 'nothing'" },
    { "inspect red.png", 1, "got a PNG image" },
    { "convert flawed.params out.npy", 1, "choose it with --array" },
    { "run colours red.png --epoch 3", 1, "has no epoch 3; it has 2, 10" },
    { "run colours red.png --size 5", 1, "'red.png', as (1, 3, 5, 5), does not fit the model" },
    { "run colours red.png --labels rows.csv", 1, "has 2 lines, but the model has 3 classes" },
  } do
    it(("exits with %d from `%s`"):format(case[2], case[1]), function()
      local result = tool(case[1])
      assert.same({ case[2], "" }, { result.status, result.out })
      assert.matches(case[3], result.err, 1, true)
      assert.not_matches("%.lua:", result.err)
    end)
  end

  it("finds a model by any of its names, at the latest epoch unless told", function()
    for name, epoch in pairs {
      colours = 10, ["colours/net"] = 10, ["colours/net-symbol.json"] = 10, ["colours/net-0002.params"] = 2,
      ["colours/ --epoch 2"] = 2,
    } do
      assert.same({ class = 0, score = 200 * epoch }, json("run " .. name .. " red.png --size 2").top[1], name)
    end
  end)

  describe("inspect", function()
    it("gives the ranges of arrays, and flags what is not finite", function()
      local w = json "inspect flawed.params".arrays[2]
      assert.same({ "w", { 4 }, 1, 3, 2, 1, 1 }, { w.name, w.shape, w.min, w.max, w.mean, w.nans, w.infinities })
      assert.matches("ids +%(3%) +int64 +0 +2 +1\nw .* 1 NaN, 1 infinite\n", output "inspect flawed.params")
    end)

    it("measures a model, for the input that its weights fit", function()
      local report = json "inspect colours"
      assert.same({ { name = "data", shape = { 1, 3, 2, 2 } } }, report.inputs)
      assert.same({ 9, 18, "LinearRegressionOutput" }, { report.parameters, report.flops, report.layers[4].type })
      assert.matches("FLOPs +72\n", output "inspect colours --shape 4,3,2,2")
      assert.matches("^digraph", output "inspect colours --dot")
    end)

    it("lists the operators that we lack", function()
      shell.write(scratch "fork.json", (shell.read(scratch "colours/net-symbol.json"):gsub('"Pooling"', '"QPooling"')))
      assert.same({ "QPooling" }, json "inspect fork.json".unsupported)
      os.remove(scratch "fork.json")
    end)
  end)

  describe("run", function()
    it("prepares an image as it is told, and names the classes", function()
      local line = "run colours red.png --bgr --scale 1/100 --mean 0,0.5,0 --std 2 --labels labels.txt --top 2"
      assert.equal("red.png\n  2  10.0000  blue\n  1   2.5000  green\n", output(line))
    end)

    it("takes rows of a CSV file for images, and saves the outputs of several inputs", function()
      output "run colours rows.csv red.png --batch-size 1 --output means.npy"
      assert.same({ { 10, 20, 0 }, { 0, 0, 30 }, { 2000, 1000, 0 } }, nd.load(scratch "means.npy"):totable())
    end)

    it("prints an inner layer", function()
      local line = "run colours rows.csv --shape -1,3,2,2 --layer pool"
      assert.same({ { { 0 } }, { { 0 } }, { { 3 } } }, json(line).outputs.pool_output[2])
    end)

    corpus.it("reads digits with a #corpus model", function()
      local printed = output(("run %s %s --top 1"):format(corpus.path "lenet-2015", corpus.path "mnist-csv/07.csv"))
      assert.equal(11, select(2, printed:gsub("\n  7  ", "")))
    end)
  end)

  describe("convert", function()
    it("goes from one format of arrays to the next", function()
      output "convert colours a.safetensors --dtype float16"
      output "convert a.safetensors b.npy --array arg:fc_weight"
      local array = nd.load(scratch "b.npy")
      assert.same({ "float16", (nd.eye(3) * 10):totable() }, { array.dtype, array:totable() })
    end)

    it("names a member that it cannot read, as inspect does, and never replaces the file that has it", function()
      local path = shell.write(scratch "mixed.npz", shell.read "spec/fixtures/files/mixed_list.npz")
      local function run(...) return shell.run { shell.mxlua, "-m", ... } end
      assert.matches("1 +unread .*holds strings", run("inspect", path).out)
      assert.matches("leaving out.*arr_0.*strings", run("convert", path, scratch "rest.params").err)
      assert.same({ 2, 3 }, nd.load(scratch "rest.params").arr_1.shape)
      assert.matches("would lose it", run("convert", path, path).err)
      assert.equal(2, #nd.load(path))
    end)

    it("exports a model, with a free batch unless it is given a shape", function()
      output "convert colours net.onnx"
      assert.same({ "scores_output 1 (batch, 3)" }, read_onnx(scratch "net.onnx").outputs)
      output "convert colours net.onnx --shape 5,3,2,2"
      assert.same({ "scores_output 1 (5, 3)" }, read_onnx(scratch "net.onnx").outputs)
    end)
  end)

  it("inspects, runs, times and converts an ONNX model", function()
    lfs.mkdir(scratch "foreign")
    output "convert colours foreign/model.onnx"
    local report = json "inspect foreign"
    assert.same({ 17, 9, { "batch", 3, 2, 2 }, { 1, 3 } },
      { report.opset, report.parameters, report.inputs[1].takes, report.outputs[1].shape })
    assert.equal(2000, json "run foreign/model.onnx red.png".top[1].score)
    assert.equal(3, json "bench foreign/model.onnx --seconds 0 --shape 4,3,2,2".runs)
    output "convert foreign/model.onnx imported.mxlua"
    assert.same({ { 20, 20, 20 }, { 20, 20, 20 } },
      mx.nn.SymbolBlock.imports(scratch "imported.mxlua")(nd.full({ 2, 3, 2, 2 }, 2)):totable())
    output "convert foreign/model.onnx imported.npz"
    assert.same({ 3, 3 }, nd.load(scratch "imported.npz").fc_weight.shape)
    require "spec.support.onnx_model".write(scratch "odd.onnx",
      { inputs = { "x" }, outputs = { "y" }, nodes = { { "Odd", { "x" }, { "y" } } } })
    assert.same({ "Odd: this operator is not supported" }, json "inspect odd.onnx".unsupported)
    require "spec.support.onnx_model".write(scratch "scalar.onnx",
      { inputs = { { "x", "float32", {} } }, outputs = { "y" }, nodes = { { "Neg", { "x" }, { "y" } } } })
    assert.equal(3, json "bench scalar.onnx --seconds 0".runs)
  end)

  it("bench counts runs and FLOPs", function()
    local report = json "bench colours --seconds 0 --shape 4,3,2,2 --threads 1"
    assert.same({ 3, 72, 1 }, { report.runs, report.flops, report.threads })
    assert.near(4 / report.seconds.median, report.samples_per_second, 1e-3)
  end)
end)
