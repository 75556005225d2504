-- An imported model as a block. `./dev models onnx` compares real ones with ONNX Runtime and PyTorch.
require "spec.support.assertions"
local model = require "spec.support.onnx_model"
local mx = require "mx"
local read = require "spec.support.onnx"
local shell = require "spec.support.shell"

local autograd, nd, nn = mx.autograd, mx.nd, mx.nn

local function ints(values) return nd.array(values, { dtype = "int64" }) end
local function normal(...) return nd.random.normal { shape = { ... } } end

local function names_of(net, req)
  local names = {}
  for name, parameter in pairs(net:collect_params()) do
    if parameter.grad_req == req then table.insert(names, name) end
  end
  table.sort(names)
  return names
end

local function product(name, weight, node)
  return model.load { inputs = { "x" }, outputs = { "y" }, initializers = { [name] = weight }, nodes = { node } }
end

local function kernels_of(fn, ...)
  local calls = {}
  mx.profiler.reset()
  mx.profiler.start()
  fn(...)
  mx.profiler.stop()
  for _, row in ipairs(mx.profiler.stats()) do calls[row.name] = row.calls end
  mx.profiler.reset()
  return calls
end

describe("a block from mx.onnx.load", function()
  local scratch, weight, bias, table_of, x

  before_each(function()
    mx.random.seed(1)
    scratch, weight, bias, table_of, x = shell.scratch(), normal(4, 6), normal(6), normal(1, 600, 4), normal(2, 5, 4)
  end)

  after_each(function() local _ <close> = scratch end)

  -- As PyTorch writes `query(x + positions[:, :time]).view(batch, time, 2, 3) * 0.5`.
  local function encoder()
    return model.load {
      inputs = { { "x", "float32", { "batch", "time", 4 } } },
      outputs = { { "y", "float32", { "batch", "time", 2, 3 } } },
      initializers = {
        ["onnx::MatMul_7"] = weight, ["query.bias"] = bias, positions = table_of, half = nd.array(0.5),
        zero = ints { 0 }, one = ints { 1 }, two = ints { 2 }, heads = ints { 2, 3 },
      },
      nodes = {
        { "Shape", { "x" }, { "shape" } }, { "Gather", { "shape", "one" }, { "time" } },
        { "Slice", { "positions", "zero", "time", "one" }, { "cut" } }, { "Add", { "x", "cut" }, { "sum" } },
        { "MatMul", { "sum", "onnx::MatMul_7" }, { "product" } }, { "Add", { "query.bias", "product" }, { "query" } },
        { "Slice", { "shape", "zero", "two" }, { "front" } }, { "Concat", { "front", "heads" }, { "split" }, axis = 0 },
        { "Reshape", { "query", "split" }, { "heads_out" } }, { "Mul", { "heads_out", "half" }, { "y" } },
      },
    }
  end

  local function expected(input)
    local batch, time = table.unpack(input.shape)
    return (nd.dot(input + table_of[{ {}, { 1, time } }], weight) + bias):reshape { batch, time, 2, 3 } * 0.5
  end

  it("takes inputs in order or by name, and holds them to what the file declares", function()
    local net = model.load {
      inputs = { { "a", "int64", { "n", 2 } }, { "b", "int64" } },
      outputs = { "difference", "a" },
      nodes = { { "Sub", { "a", "b" }, { "difference" } } },
    }
    local a, b = ints { { 5, 7 } }, ints(1)
    local difference, same = net(a, b)
    assert.same({ { { 4, 6 } }, { { 5, 7 } } }, { difference:totable(), same:totable() })
    assert.same({ { 4, 6 } }, net { b = b, a = a:astype "int32" }:totable())
    assert.same({ name = "a", dtype = "int64", shape = { "n", 2 } }, net.inputs[1])
    assert.fails_with(function() net(ints { 1, 2 }, b) end, "expected int64 (n, 2) as the input 'a', got int64 (2)")
    assert.fails_with(function() net(a, nd.ones { 1 }) end, "'b', got float32")
    assert.fails_with(function() net(a) end, "'b', got nil")
    assert.fails_with(function() net(a, b, b) end, "expected 2 inputs (a, b), got 3")
    assert.fails_with(function() net { a = a, c = b } end, "no input 'c'")
    assert.fails_with(function() net(a, ints { 1, 2, 3 }) end, "in the Sub node 'difference'")
  end)

  it("gives results that share nothing with its constants", function()
    local net = model.load { outputs = { "c" }, initializers = { c = ints { 1 } } }
    for _ = 1, 3 do
      local result = net()
      assert.same({ 1 }, result:totable())
      result[1] = 9
    end
  end)

  it("follows lengths and weights from call to call, and does no arithmetic on shapes twice", function()
    local net = encoder()
    for _, input in ipairs { x, normal(1, 3, 4), x, x, normal(1, 3, 4) } do
      assert.close(expected(input), net(input))
    end
    weight = weight * 2
    net:collect_params()["query.weight"]:set_data(weight.T)
    assert.close(expected(x), net(x))
    net:hybridize(false)(x)
    assert.is_nil(kernels_of(net, x).Concat)
    assert.close(expected(x), net:hybridize()(x))
  end)

  it("learns its weights, but not its numbers, masks or statistics", function()
    local vector = normal(2)
    local net = model.load {
      inputs = { "x" },
      outputs = { "y" },
      initializers = {
        gamma = vector, mean = vector, var = vector:abs(), epsilon = nd.array(1e-3), causal = nd.array { 0, -1e9 },
        pixel_std = vector, ["onnx::Conv_3"] = normal(2, 2, 1, 1), scales = nd.array { 1, 1, 2, 2 }, slope = normal(1),
      },
      nodes = {
        { "Identity", { "gamma" }, { "beta" } }, { "Div", { "x", "pixel_std" }, { "a" } },
        { "Conv", { "a", "onnx::Conv_3" }, { "b" }, name = "/stem/stem.0/Conv" },
        { "BatchNormalization", { "b", "gamma", "beta", "mean", "var" }, { "c" } },
        { "Add", { "c", "causal" }, { "d" } },
        { "Add", { "d", "epsilon" }, { "e" } }, { "PRelu", { "e", "slope" }, { "f" } },
        { "Resize", { "f", "", "scales" }, { "y" } },
      },
    }
    assert.same({ "beta", "gamma", "slope", "stem.0.weight" }, names_of(net, "write"))
    assert.same({ "mean", "var" }, names_of(net, "null"))
    net:collect_params().beta:set_data { 0, 0 }
    assert.close(vector, net:collect_params().gamma:data())
  end)

  it("parts a vector that PyTorch's modules share only because its elements were equal", function()
    local net = model.load {
      inputs = { "x" },
      outputs = { "y" },
      initializers = { ["a.bias"] = nd.zeros { 4 }, ["a.gamma"] = normal(4) },
      nodes = {
        { "Add", { "x", "a.bias" }, { "p" }, name = "/a/node_1" },
        { "Mul", { "p", "a.gamma" }, { "q" }, name = "/a/node_2" },
        { "Add", { "q", "a.bias" }, { "r" }, name = "/b/node_3" },
        { "Mul", { "r", "a.gamma" }, { "y" }, name = "/b/node_4" },
      },
    }
    assert.same({ "a.bias", "a.gamma", "b.bias" }, names_of(net, "write"))
  end)

  describe("with the notes of PyTorch's newer exporter", function()
    local fields = model.fields

    local function signature(text)
      return fields(16, fields(1, "pkg.torch.export.ExportedProgram.graph_signature", 2, text))
    end

    local function folded(name, sources)
      return fields(13, fields(1, name, 4, fields(1, "pkg.onnxscript.optimizer.folded_from", 2, sources)))
    end

    local function within(module, node)
      local scopes = ("['', '%s', 'op']"):format(module)
      node.name, node.rest = "node_1", fields(9, fields(1, "pkg.torch.onnx.name_scopes", 2, scopes))
      return node
    end

    it("learns what were parameters, also once it is exported again", function()
      local net = model.load {
        inputs = { "x" },
        outputs = { "y" },
        initializers = {
          log_std = nd.array(2), shift = normal(4), val_1 = normal(4), val_2 = normal(4), val_3 = normal(4),
          dft = normal(4, 4),
        },
        nodes = {
          { "Sum", { "x", "log_std", "shift", "val_1", "val_2", "val_3" }, { "sum" } },
          { "MatMul", { "sum", "dft" }, { "y" } },
        },
        rest = signature [[
          p_log_std: PARAMETER target='log_std'
          p_pos: PARAMETER target='pos'
          b_shift: BUFFER target='shift' persistent=True
          b_dft: BUFFER target='dft' persistent=True
        ]] .. folded("val_1", "['pos', 'val_0']") .. folded("val_2", "['val_0', 'zeros']")
            .. folded("val_3", "['conv.weight_bias']"),
      }
      assert.same({ "log_std", "val_1", "val_3" }, names_of(net, "write"))
      net = mx.onnx.load(mx.onnx.export_model(net, nil, nil, scratch "a.onnx"))
      assert.same({ "log_std", "val_1", "val_3" }, names_of(net, "write"))
    end)

    it("parts a new norm's parameters from the statistics and constants that equal them", function()
      local net = model.load {
        inputs = { "x" },
        outputs = { "y" },
        initializers = { ["b.weight"] = nd.ones { 5 }, ["b.bias"] = nd.zeros { 5 } },
        nodes = {
          within("i", { "InstanceNormalization", { "x", "b.weight", "b.bias" }, { "p" } }),
          within("b", { "BatchNormalization", { "p", "b.weight", "b.bias", "b.bias", "b.weight" }, { "y" } }),
        },
        rest = signature "p_w: PARAMETER target='b.weight'\np_b: PARAMETER target='b.bias'",
      }
      assert.same({ "b.bias", "b.weight" }, names_of(net, "write"))
      assert.same({ "b.running_mean", "b.running_var" }, names_of(net, "null"))
    end)
  end)

  it("ties a head to the embedding that it is a copy of, and to no other", function()
    local function language_model(head)
      return model.load {
        inputs = { "ids" },
        outputs = { "y" },
        initializers = { ["e.weight"] = weight, ["onnx::MatMul_3"] = head },
        nodes = {
          { "Gather", { "e.weight", "ids" }, { "h" } },
          { "MatMul", { "h", "onnx::MatMul_3" }, { "y" }, name = "/head/MatMul" },
        },
      }
    end
    local net, ids, near = language_model(weight.T), ints { { 0, 3 } }, weight.T:copy()
    near[{ 6, 4 }] = 9
    assert.same({ "e.weight", "head.weight" }, names_of(language_model(near), "write"))
    assert.same({ "e.weight" }, names_of(net, "write"))
    assert.is_nil(kernels_of(net, ids).transpose)
    weight:attach_grad()
    autograd.record(function() return nd.dot(nd.take(weight, ids), weight.T):square() end):backward()
    autograd.record(function() return net(ids):square() end):backward()
    assert.close(weight.grad, net:collect_params()["e.weight"]:grad(), 1e-4)
    net:collect_params()["e.weight"]:set_data(weight * 2)
    net = mx.onnx.load(mx.onnx.export_model(net, nil, nil, scratch "a.onnx"))
    assert.close(nd.dot(nd.take(weight, ids), weight.T) * 4, net(ids), 1e-4)
  end)

  it("has the gradients of the same arithmetic, eagerly and compiled", function()
    local net = encoder()
    for _, array in ipairs { weight, table_of } do array:attach_grad() end
    autograd.record(function() return expected(x):square() end):backward()
    for _ = 1, 2 do
      autograd.record(function() return net(x):square() end):backward()
      assert.close(weight.grad.T, net:collect_params()["query.weight"]:grad(), 1e-4)
      assert.close(table_of.grad, net:collect_params().positions:grad(), 1e-4)
      net:hybridize()
    end
  end)

  it("transposes and packs a weight of (inputs, outputs) once", function()
    local net = product("W", weight, { "MatMul", { "x", "W" }, { "y" } })
    for _ = 1, 2 do assert.close(nd.dot(x, weight), net(x)) end
    assert.is_nil(kernels_of(net, x).transpose)
    net:collect_params().W:set_data(weight * 2)
    assert.close(nd.dot(x, weight * 2), net(x))
  end)

  it("trains with mx.fit, and leaves what is frozen", function()
    local net = model.load {
      inputs = { { "x", "float32", { "n", 2 } } },
      outputs = { "y" },
      initializers = { W = nd.zeros { 2, 2 }, forward = nd.ones { 2 } },
      nodes = { { "Gemm", { "x", "W", "forward" }, { "y" } } },
    }
    net:freeze "forward"
    mx.fit(net, { { nd.eye(2), ints { 1, 0 } } }, { epochs = 3, verbose = false })
    assert.same({ 1, 0 }, net(nd.eye(2)):argmax { axis = 1 }:totable())
    assert.close(net:collect_params().W:data() + 1, net(nd.eye(2)))
  end)

  it("runs under mixed precision, cast and quantized, and still gives its declared dtype", function()
    local net = encoder()
    finally(function() mx.amp.init "float32" end)
    mx.amp.init "bfloat16"
    for _ = 1, 2 do assert.close(expected(x), net(x), 5e-2) end
    assert.equal("float32", net(x).dtype)
    mx.amp.init "float32"
    assert.close(expected(x), net(x))
    assert.close(expected(x), net:cast "float16" (x), 5e-3)
    weight = normal(32, 3)
    net = product("fc.weight", weight.T, { "Gemm", { "x", "fc.weight" }, { "y" }, transB = 1 })
    assert.close(weight, nn.quantize(net, "q8_0")(nd.eye(32)), 3e-2)
  end)

  it("takes LoRA under PyTorch's names or the file's, and exports it merged", function()
    local plain = product("W", weight, { "MatMul", { "x", "W" }, { "y" } })
    for layer, net in pairs { query = encoder(), ["W.dense"] = plain } do
      local before = net(x)
      nn.lora(net, layer, 2)
      assert.same({ layer .. ".lora_A.weight", layer .. ".lora_B.weight" }, names_of(net, "write"))
      net:collect_params()[layer .. ".lora_B.weight"]:set_data(normal(6, 2))
      local adapted = net(x)
      assert.is_true((adapted - before):abs():max():item() > 0.1)
      assert.close(adapted, mx.onnx.load(mx.onnx.export_model(net, nil, nil, scratch "a.onnx"))(x))
      assert.close(adapted, nn.merge_lora(net)(x))
      assert.close(adapted, mx.onnx.load(mx.onnx.export_model(net, nil, nil, scratch "a.onnx"))(x))
    end
  end)

  it("takes LoRA once it is cast, and whatever its initializers are called", function()
    local net = product("output_layer", weight, { "MatMul", { "x", "output_layer" }, { "y" } })
    assert.close(nd.dot(x, weight), nn.lora(net:cast "float16")(x), 5e-3)
  end)

  it("renames its inputs and outputs as it exports, even to names that it uses", function()
    local net = model.load {
      inputs = { "x" },
      outputs = { "a", "b" },
      nodes = { { "Neg", { "x" }, { "data" } }, { "Abs", { "data" }, { "a" } }, { "Add", { "data", "x" }, { "b" } } },
    }
    local function export(shapes, names)
      return mx.onnx.load(mx.onnx.export_model(net, nil, shapes, scratch "a.onnx", { output_names = names }))
    end
    local swapped = export({ data = { 1 } }, { "b", "a" })
    assert.same({ "b", "a" }, { swapped.outputs[1].name, swapped.outputs[2].name })
    assert.same({ { 3 }, { 0 } }, nd.stack { swapped { data = nd.array { 3 } } }:totable())
    assert.fails_with(function() export(nil, { "x" }) end, "'x' and 'a' cannot both be called 'x'")
  end)

  it("exports to ONNX as its own graph, with the shapes that it is given", function()
    local net, path = encoder(), scratch "a.onnx"
    local file = read(mx.onnx.export_model(net, nil, nil, path))
    assert.same({ "x 1 (batch, time, 4)" }, file.inputs)
    assert.equal("Shape Gather Slice Add MatMul Add Slice Concat Reshape Mul", file.operators)
    assert.close(weight:reshape { -1 }, file.constants["onnx::MatMul_7"])
    assert.same({ "data 1 (batch, 5, 4)" }, read(mx.onnx.export_model(net, nil, { data = { -1, 5, 4 } }, path)).inputs)
    assert.close(expected(x), mx.onnx.load(path) { data = x })
    assert.fails_with(function() mx.onnx.export_model(net, nil, { x = { 1, 5, -1 } }, path) end,
      "takes float32 (batch, time, 4)")
    assert.fails_with(function() mx.onnx.export_model(net, nil, { z = { 1 } }, path) end, "no input 'z'")
  end)

  it("keeps its lengths free in an .mxlua file, and inside another block", function()
    local net, other = encoder(), normal(3, 9, 4)
    net(normal(1, 2, 4))
    net:export(scratch "a.mxlua")
    assert.close(expected(other), nn.SymbolBlock.imports(scratch "a.mxlua")(other))
    local outer = nn.Sequential { net, nn.Activation "tanh" }
    mx.onnx.export_model(outer, nil, { data = { "batch", "time", 4 } }, scratch "a.onnx")
    assert.close(expected(other):tanh(), mx.onnx.load(scratch "a.onnx")(other))
  end)

  it("fixes a length in a trace if the model decides anything on it", function()
    local net = model.load {
      inputs = { "x" },
      outputs = { "y" },
      initializers = { limit = ints { 5000000 } },
      nodes = {
        { "Shape", { "x" }, { "shape" } }, { "Greater", { "shape", "limit" }, { "is_long" }, name = "test" },
        { "Cast", { "is_long" }, { "factor" }, to = 1 }, { "Mul", { "x", "factor" }, { "y" } },
      },
    }
    assert.fails_with(
      function() mx.onnx.export_model(nn.Sequential { net }, nil, { data = { -1 } }, scratch "a.onnx") end,
      "the node 'test'")
  end)

  it("fixes a length in a trace if a slice would cut a longer input", function()
    local net = model.load {
      inputs = { "x" },
      outputs = { "y" },
      initializers = { zero = ints { 0 }, most = ints { 512 } },
      nodes = { { "Slice", { "x", "zero", "most" }, { "y" } } },
    }
    net(x)
    net:export(scratch "a.mxlua")
    assert.fails_with(function() nn.SymbolBlock.imports(scratch "a.mxlua")(normal(600, 5, 4)) end, "length 2 on axis 0")
  end)

  describe("runs", function()
    local step = { -- Multiplies its state by an outer value, and also gives it as it was.
      inputs = { "i", "go", "state" },
      outputs = { "more", "next", { "old", "float32", { 2 } } },
      initializers = { last = ints(2) },
      nodes = {
        { "Mul", { "state", "w" }, { "next" } }, { "Less", { "i", "last" }, { "more" } },
        { "Identity", { "state" }, { "old" } },
      },
    }

    local function loop(count, condition)
      return model.load {
        inputs = { "n", "x" },
        outputs = { "y", "all" },
        initializers = { w = nd.array { 2, 3 }, yes = nd.array(1, { dtype = "bool" }) },
        nodes = { { "Loop", { count, condition, "x" }, { "y", "all" }, body = step } },
      }
    end

    it("If, on a value that changes between calls", function()
      local function branch(op) return { outputs = { "r" }, nodes = { { op, { "x" }, { "r" } } } } end
      local net = model.load {
        inputs = { "c", "x" }, outputs = { "y" },
        nodes = { { "If", { "c" }, { "y" }, then_branch = branch "Neg", else_branch = branch "Sqrt" } },
      }
      for turn = 1, 8 do
        assert.equal(turn % 2 == 1 and -4 or 2,
          net(nd.array(turn % 2, { dtype = "bool" }), nd.array(4)):item())
      end
    end)

    it("Loop, by a count, a condition or both, with gradients", function()
      local ones = nd.ones { 2 }
      local net = loop("n", "yes")
      local y, all = net(ints(2), ones)
      assert.same({ { 4, 9 }, { { 1, 1 }, { 2, 3 } } }, { y:totable(), all:totable() })
      assert.same({ 8, 27 }, net(ints(9), ones):totable())
      assert.same({ 8, 27 }, loop("", "yes")(ints(0), ones):totable())
      assert.same({ 16, 81 }, loop("n", "")(ints(4), ones):totable())
      assert.same({ 0, 2 }, select(2, net(ints(0), ones)).shape)
      autograd.record(function() return (net(ints(3), ones)) end):backward()
      assert.same({ 12, 27 }, net:collect_params().w:grad():totable())
    end)

    it("Scan, along any axis and in either direction, and by batches in opset 8", function()
      local body = { inputs = { "s", "item" }, outputs = { "t", "t" }, nodes = { { "Add", { "s", "item" }, { "t" } } } }
      local function scan(opset, inputs, node)
        node[1], node[2], node[3], node.body, node.num_scan_inputs = "Scan", inputs, { "sum", "sums" }, body, 1
        return model.load { opset = opset, inputs = inputs, outputs = node[3], nodes = { node } }
      end
      local rows, zeros = nd.array { { 1, 2, 3 }, { 10, 20, 30 } }, nd.zeros { 2 }
      local settings = { scan_input_axes = { -1 }, scan_input_directions = { 1 } }
      settings.scan_output_axes, settings.scan_output_directions = { 1 }, { 1 }
      local sum, sums = scan(17, { "s0", "x" }, settings)(zeros, rows)
      assert.same({ { 6, 60 }, { { 6, 5, 3 }, { 60, 50, 30 } } }, { sum:totable(), sums:totable() })
      sum, sums = scan(8, { "lengths", "s0", "x" }, {})(ints { 2, 3 }, zeros, rows)
      assert.same({ { 3, 60 }, { { 1, 3, 0 }, { 10, 30, 60 } } }, { sum:totable(), sums:totable() })
    end)

    it("local functions, with overloads and the defaults of their attributes", function()
      local function leaky(overload, node)
        return {
          name = "f",
          overload = overload,
          inputs = { "a" },
          outputs = { "b" },
          nodes =
              node,
          defaults = { slope = 0.5 },
        }
      end
      local net = model.load {
        inputs = { "x" },
        outputs = { "p", "q", "r" },
        functions = {
          leaky(nil, { { "Neg", { "a" }, { "x" } }, { "LeakyRelu", { "x" }, { "b" }, alpha = { ref = "slope" } } }),
          leaky("twice", {
            { "local.f", { "a" }, { "x" }, slope = { ref = "slope" } }, { "Add", { "x", "x" }, { "b" } },
          }),
        },
        nodes = {
          { "local.f", { "x" }, { "p" } }, { "local.f", { "x" }, { "q" }, slope = 0.25 },
          { "local.f", { "x" }, { "r" }, overload = "twice", slope = 2.0 },
        },
      }
      for _, block in ipairs { net, mx.onnx.load(mx.onnx.export_model(net, nil, nil, scratch "a.onnx")) } do
        assert.same({ -2, -1, -16 }, nd.stack { block(nd.array(4)) }:totable())
      end
    end)
  end)
end)
