-- Quantizing models to int8; and those that ONNX Runtime and MXNet quantized, which fixtures/make_int8_*.py recorded.
local kernels = require "spec.support.kernels"
local mx = require "mx"
local shell = require "spec.support.shell"
local nd, nn = mx.nd, mx.nn

local FIXTURES = "spec/fixtures/int8/"

local function relative_error(actual, expected)
  return (actual - expected):norm():item() / (expected - expected:mean()):norm():item()
end

local function assert_within(limit, actual, expected)
  local found = relative_error(actual, expected)
  assert(found <= limit, ("the relative error is %g, above %g"):format(found, limit))
end

describe("a model that ONNX Runtime quantized", function()
  local recorded = nd.load(FIXTURES .. "onnx.npz")
  local LAYERS = { qdq = 4, qdq_signed = 4, qlinear = 4, dynamic = 4, packed_bits = 1, qdq_16_and_4_bits = false }
  for name, layers in pairs(LAYERS) do
    it(("gives its results as %s, also once saved"):format(name), function()
      local scratch <close> = shell.scratch()
      local net = mx.onnx.load(FIXTURES .. name .. ".onnx")
      local counts, y = kernels(net, recorded.x)
      assert.equal(layers, counts._int8_layer or false)
      assert_within(0.02, y, recorded[name])
      net:export(scratch "model.mxlua")
      assert_within(0.02, nn.SymbolBlock.imports(scratch "model.mxlua")(recorded.x), recorded[name])
    end)
  end

  it("passes gradients straight through its rounding, except where that saturates", function()
    local net = require "spec.support.onnx_model".load {
      opset = 17,
      inputs = { "x" },
      outputs = { "y" },
      initializers = { s = nd.array(0.5, { dtype = "float32" }), z = nd.array(4, { dtype = "uint8" }) },
      nodes = { { "QuantizeLinear", { "x", "s", "z" }, { "q" } }, { "DequantizeLinear", { "q", "s", "z" }, { "y" } } },
    }
    local x = nd.array { -3, 0.2, 1.4, 200 }
    x:attach_grad()
    local y = mx.autograd.record(function() return net(x) end)
    y:backward()
    assert.same({ { -2, 0, 1.5, 125.5 }, { 0, 1, 1, 0 } }, { y:totable(), x.grad:totable() })
  end)
end)

describe("a graph that MXNet fused or quantized", function()
  local LAYERS = { mkldnn_int8 = 6, mkldnn_channels = 6, mkldnn_uncalibrated = 6, unfused_int8 = 2, onednn_int8 = 4 }
  -- With AVX2, where these were recorded, MXNet halves some weights and lets other sums saturate.
  LAYERS.mkldnn_float, LAYERS.onednn_float = false, false
  for name, layers in pairs(LAYERS) do
    it(("gives its results as %s"):format(name), function()
      local scratch <close> = shell.scratch()
      local recorded, limit = nd.load(FIXTURES .. name .. ".npz"), layers and 0.05 or 1e-5
      local symbol, arguments, states = mx.model.load_checkpoint(FIXTURES .. name, 0)
      mx.model.save_checkpoint(scratch "model.mxlua", nil, symbol, arguments, states)
      arguments.data = recorded.data
      for i, shape in ipairs((symbol:infer_shape { data = recorded.data.shape })) do
        assert.same({ table.unpack(arguments[symbol:list_arguments()[i]].shape) }, { table.unpack(shape) })
      end
      local executor <close> = symbol:bind(mx.cpu(), arguments, { aux_states = states, grad_req = "null" })
      local counts, outputs = kernels(executor.forward, executor)
      assert.equal(layers, counts._int8_layer or false)
      assert_within(limit, outputs[1], recorded.output)
      local block = nn.SymbolBlock.imports(scratch "model.mxlua")
      assert_within(limit, block(recorded.data), recorded.output)
      mx.onnx.export_model(scratch "model.mxlua", nil, { data = recorded.data.shape }, scratch "model.onnx")
      assert_within(limit, mx.onnx.load(scratch "model.onnx")(recorded.data), recorded.output)
    end)
  end

  it("convolves in steps of the data's scale times the weight's", function()
    local function range(limit) return nd.array { -limit }, nd.array { limit } end
    local x, weight = nd.array({ { { 255, 2, 3 } } }, { dtype = "uint8" }),
        nd.array({ { { 127, -1 } } }, { dtype = "int8" })
    local inputs = { x, weight, nd.array({ 5 }, { dtype = "int8" }), range(255) }
    for _, limit in ipairs { 127, 254 } do inputs[#inputs + 1], inputs[#inputs + 2] = range(limit) end
    inputs[#inputs + 1] = { kernel = { 2 }, num_filter = 1 }
    local sums = nd.contrib.quantized_conv(table.unpack(inputs))
    assert.same({ { { 255 * 127 - 2 + 10, 2 * 127 - 3 + 10 } } }, sums[1]:totable())
    assert.equal(2 ^ 31, sums[3]:item())
  end)

  it("looks up rows of an 8-bit table", function()
    local rows, ends = nd.array({ { 1, 2 }, { -3, 4 } }, { dtype = "int8" }), { nd.array { -2 }, nd.array { 2 } }
    local found = nd.contrib.quantized_embedding(nd.array { 1 }, rows, ends[1], ends[2],
      { input_dim = 2, output_dim = 2 })
    assert.same({ { { -3, 4 } }, 2 }, { found[1]:totable(), found[3]:item() })
    assert.same({ 127, -32 },
      nd.contrib.quantize(nd.array { 2, -0.5 }, ends[1], ends[2], { out_type = "int8" })[1]:totable())
  end)

  it("is known to the tools, and is not quantized twice", function()
    local model, samples = FIXTURES .. "mkldnn_int8", { nd.ones { 1, 3, 8, 8 } }
    assert.matches("unsupported +none", shell.run { shell.mxlua, "-m", "inspect", model }.out)
    local block = nn.SymbolBlock.imports(model .. "-symbol.json", "data", model .. "-0000.params")
    assert.fails_with(function() nn.quantize_int8(block, samples) end, "no convolution or dense layer")
  end)

  it("is refused if a fused node does not fit its subgraph", function()
    local text = shell.read(FIXTURES .. "mkldnn_int8-symbol.json")
    for _, change in ipairs {
      { '"quantized":"true"', '"quantized":"false"', "its subgraph takes 6 inputs, but it has 8" },
      { '"op":"Convolution"', '"op":"Pooling"', "expected a quantized subgraph to start with a layer" },
      { '"op":"Activation"', '"op":"Unheard"', "its subgraph uses Unheard" },
      { '"subgraphs":', '"other":', "expected a subgraph with operators" },
    } do
      assert.fails_with(function() mx.sym.load_json((text:gsub(change[1], change[2], 1))) end, change[3])
    end
  end)
end)

local function network()
  local net = nn.Sequential {
    nn.Conv2D(8, 3, { padding = 1, use_bias = false }), nn.BatchNorm(), nn.Activation "relu", nn.MaxPool2D(2),
    nn.Conv2D(8, 3, { groups = 8, activation = "relu" }), nn.Dense(6),
  }:initialize "xavier"
  mx.autograd.record(function() return net(nd.random.normal { shape = { 8, 3, 8, 8 }, loc = 2 }) end)
  return net
end

local function images(count)
  local list = {}
  for i = 1, count do list[i] = nd.random.uniform(0, 1, { shape = { 4, 3, 8, 8 } }) end
  return list
end

describe("nn.quantize_int8", function()
  it("keeps the data in bytes, and reports the error that it causes", function()
    local net, all = network(), nd.concat(images(3), { dim = 0 })
    local quantized, report = nn.quantize_int8(net, { all })
    local counts, y = kernels(quantized:hybridize(), all)
    assert.same({ 3, 1, 1 }, { counts._int8_layer, counts._int8_max_pooling, counts._contrib_quantize_linear })
    assert.is_nil(counts._contrib_dequantize_linear)
    assert.near(relative_error(y, net(all)), report.error, 1e-4)
    assert.is_true(report.error < 0.05)
    assert.matches("3 of 3 layers are in int8.*the only sample, which also set the ranges", tostring(report))
  end)

  it("measures the error on samples that it has not calibrated on", function()
    local net, samples = nn.Dense(4, { in_units = 4 }):initialize(), {}
    for count, judges in pairs { [4] = 4, [17] = 17, [33] = 8 } do
      for i = 1, count do samples[i] = nd.random.normal { shape = { 8, 4 } } * (i % 4 == 0 and 100 or 1) end
      local _, report = nn.quantize_int8(net, { table.unpack(samples, 1, count) }, { max_error = 100 })
      assert.same({ judges, true, true }, { report.samples, report.is_held_out, report.error > 0.5 })
    end
  end)

  it("leaves room for new data when the samples are few", function()
    local net, samples = nn.Sequential { nn.Dense(32, { activation = "relu" }), nn.Dense(3) }:initialize "xavier", {}
    for i = 1, 4 do samples[i] = nd.random.normal { shape = { 1, 10 } } end
    local x = nd.random.normal { shape = { 200, 10 } }
    assert_within(0.04, nn.quantize_int8(net, samples, { max_error = 100 })(x), net(x))
  end)

  it("keeps a dead channel's bias within int32 steps, as other runtimes hold it", function()
    local net = nn.Dense(2, { in_units = 4 }):initialize()
    net.weight:data()[1], net.bias:data()[1] = 1e-20, 3
    local steps = 3
    for name, parameter in pairs(nn.quantize_int8(net, { nd.ones { 2, 4 } }):collect_params()) do
      if name:find "_scale$" then steps = steps / parameter:data():min():item() end
    end
    assert.is_true(steps > 2 ^ 20 and steps < 2 ^ 31)
  end)

  it("keeps each pair of weights from saturating AVX2, also among an odd number", function()
    local net = nn.Conv2D(1, 3, { in_channels = 3 }):initialize "ones"
    local total = 0
    for name, parameter in pairs(nn.quantize_int8(net, { nd.ones { 1, 3, 4, 4 } }):collect_params()) do
      if name:find "int8_weight$" then total = parameter:data():astype "int32":sum():item() end
    end
    assert.is_true(total >= 27 * 63 and total <= 27 * 64)
  end)

  it("leaves in float32 a layer that would suffer", function()
    local net = nn.Sequential { nn.Dense(16, { in_units = 4 }), nn.Dense(4, { in_units = 16 }) }:initialize "xavier"
    net[1].weight:data()[{ {}, 1 }] = 0
    local x = nd.random.normal { shape = { 32, 4 } } * nd.array { 1000, 1, 1, 1 }
    local quantized, report = nn.quantize_int8(net, { x })
    assert.same({ 1, 1 }, { #report.quantized, #report.kept })
    assert_within(0.05, quantized(x), net(x))
    assert.is_true(select(2, nn.quantize_int8(net, { x }, { max_error = 100 })).error > 0.5)
  end)

  it("stores a large table in bytes", function()
    local net = nn.Embedding(1024, 64):initialize()
    local ids = nd.array({ { 0, 5, 1023 } }, { dtype = "int64" })
    local quantized, bytes = nn.quantize_int8(net, { ids }), 0
    for _, parameter in pairs(quantized:collect_params()) do
      bytes = bytes +
          parameter:data().size * (parameter.dtype == "float32" and 4 or 1)
    end
    assert.equal(1024 * (64 + 4) + 1, bytes)
    assert_within(0.01, quantized(ids), net(ids))
  end)

  it("refuses what it cannot do", function()
    local net, x = network(), images(1)[1]
    assert.fails_with(function() nn.quantize_int8(net, {}) end, "expected a list of samples")
    assert.fails_with(function() nn.quantize_int8(net, { x, "text" }) end, "expected sample 2 to be an array")
    assert.fails_with(function() nn.quantize_int8(net, { x / 0 }) end, "a sample makes 'data' infinite or NaN")
    assert.fails_with(function() nn.quantize_int8(net, { x }, { max_error = 1e-9 }) end, "no layer can be quantized")
    assert.fails_with(function() nn.quantize_int8(nn.Flatten(), { x }) end, "no convolution or dense layer")
  end)
end)

describe("convert --quantize int8", function()
  local function convert(...) return shell.run { shell.mxlua, "-m", "convert", ... } end

  it("takes and writes each format", function()
    local scratch <close> = shell.scratch()
    local net, samples = network(), images(2)
    local expected = net(samples[1])
    net:export(scratch "float")
    local shapes = { data = { "batch", 3, 8, 8 } }
    mx.onnx.export_model(net, nil, shapes, scratch "float.onnx", { output_names = { "scores" } })
    mx.io.make_folder(scratch "samples/class")
    nd.save(scratch "samples/a.npy", samples[1] * 255)
    nd.save(scratch "samples/class/b.npz", { any = samples[2] * 255 })
    for source, target in pairs { float = "int8.mxlua", ["float.onnx"] = "int8.onnx" } do
      local result = convert(scratch(source), scratch(target), "--quantize=int8", "--samples", scratch "samples",
        "--scale=1/255")
      assert.matches("3 of 3 layers are in int8, with 100%% of the work. On 2 samples", result.out .. result.err)
    end
    local imported = mx.onnx.load(scratch "int8.onnx")
    assert.equal("scores", imported.outputs[1].name)
    convert(scratch "float.onnx", scratch "named.mxlua", "--quantize=int8", "--samples", scratch "samples")
    assert.same({ "scores" }, mx.sym.load(scratch "named.mxlua"):list_outputs())
    for _, quantized in ipairs { imported, nn.SymbolBlock.imports(scratch "int8.mxlua"):hybridize() } do
      local counts, y = kernels(quantized, samples[1])
      assert.equal(3, counts._int8_layer)
      assert_within(0.05, y, expected)
    end
  end)

  it("exports for the samples' shape, where the weights do not give one", function()
    local scratch <close> = shell.scratch()
    local net, x = nn.Conv1D(2, 3):initialize(), nd.random.uniform { shape = { 1, 5, 9 } }
    net(x)
    net:export(scratch "float")
    mx.io.make_folder(scratch "samples")
    nd.save(scratch "samples/a.npy", x)
    convert(scratch "float", scratch "int8.onnx", "--quantize=int8", "--samples", scratch "samples")
    assert_within(0.05, mx.onnx.load(scratch "int8.onnx")(x), net(x))
  end)

  it("names a mistake before it does any work", function()
    local scratch <close> = shell.scratch()
    local model, out = FIXTURES .. "mkldnn_float", scratch "out.mxlua"
    assert.matches("needs %-%-samples", convert(model, out, "--quantize=int8").err)
    assert.matches("expects int8", convert(model, out, "--quantize=int4").err)
    assert.matches("applies only with %-%-quantize", convert(model, out, "--mean=1").err)
    assert.matches("writes an .mxlua or .onnx", convert(model, scratch "a-symbol.json", "--quantize=int8").err)
    assert.matches("there are no JPEG", convert(model, out, "--quantize=int8", "--samples", scratch "").err)
  end)
end)
