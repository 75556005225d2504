-- The structure of exported models. `./dev onnx` checks their results.
require "spec.support.assertions"
local corpus = require "spec.support.corpus"
local lfs = require "lfs"
local mx = require "mx"
local read = require "spec.support.onnx"
local shell = require "spec.support.shell"

local nd, nn, sym = mx.nd, mx.nn, mx.sym

describe("mx.onnx.export_model", function()
  local scratch, path
  local data = sym.var "data"

  before_each(function()
    scratch = shell.scratch()
    path = scratch "model.onnx"
  end)

  after_each(function() local _ <close> = scratch end)

  local function export(net, params, shapes, settings)
    return read(mx.onnx.export_model(net, params, shapes, path, settings))
  end

  local function drawn(symbol, shapes) return { mx.model.init_params(symbol, shapes) } end

  local function classifier()
    return data:Convolution { kernel = { 3, 3 }, pad = { 1, 1 }, num_filter = 2, name = "conv" }
        :BatchNorm { name = "norm" }:relu():Dropout():FullyConnected { num_hidden = 3, name = "fc" }
        :SoftmaxOutput { name = "softmax" }
  end

  it("writes a checkpoint's predictions for opset 17, without its label", function()
    local shapes = { data = { 2, 1, 4, 4 }, softmax_label = { 2 } }
    local model = export(classifier(), drawn(classifier(), shapes), shapes)
    assert.same({ 8, 17, "mxlua" }, { model.ir_version, model.opset_import[1].version, model.producer_name })
    assert.equal("Conv BatchNormalization Relu Flatten Gemm Softmax", model.operators)
    assert.same({ { "data 1 (2, 1, 4, 4)" }, { "softmax_output 1 (2, 3)" } }, { model.inputs, model.outputs })
    assert.same({ 1, 1, 1, 1 }, model.graph.node[1].attrs.pads)
  end)

  it("takes files, and names with prefixes", function()
    local net = data:FullyConnected { num_hidden = 1, name = "fc" }
    mx.model.save_checkpoint(scratch "m", 0, net, { fc_weight = nd.array { { 0.5, -2 } }, fc_bias = nd.array { 3 } })
    local model = export(scratch "m-symbol.json", scratch "m-0000.params", { data = { 1, 2 } })
    assert.same({ fc_weight = { 0.5, -2 }, fc_bias = { 3 } }, model.constants)
  end)

  it("writes a channels-last parameter in plain order", function()
    local values = nd.arange(8):reshape { 1, 2, 2, 2 }
    local params = { w = require("mx.core").to_channels_last(values:copy()) }
    assert.same(nd.arange(8):totable(), export(data + sym.var "w", params, { data = { 1 } }).constants.w)
  end)

  it("resolves fix_gamma", function()
    for fixed, expected in pairs { [true] = { 1, 1 }, [false] = { 3, 3 } } do
      local net = data:BatchNorm { fix_gamma = fixed, name = "norm" }
      local params = drawn(net, { data = { 1, 2 } })
      params[1].norm_gamma = nd.full({ 2 }, 3)
      assert.same(expected, export(net, params, { data = { 1, 2 } }).constants.norm_gamma)
    end
  end)

  it("turns pooling's full convention into padding", function()
    local net = data:Pooling { kernel = { 3, 3 }, stride = { 2, 2 }, pooling_convention = "full" }
    assert.same({ 0, 0, 1, 0 }, export(net, {}, { data = { 1, 1, 6, 7 } }).graph.node[1].attrs.pads)
  end)

  it("resolves reshape codes, around a free batch", function()
    local model = export(data:reshape({ 0, -4, 2, -1, -3 }, { name = "r" }), {}, { data = { -1, 6, 4, 5 } })
    assert.same({ { "data 1 (batch, 6, 4, 5)" }, { "r_output 1 (batch, 2, 3, 20)" } }, { model.inputs, model.outputs })
    assert.same({ 0, 2, 3, 20 }, model.constants[model.graph.node[1].input[2]])
  end)

  it("puts an LSTM's gates in ONNX's order, and sizes its first states by the batch", function()
    local zeros = sym.zeros { shape = { 1, -1, 1 } }
    local attrs = { mode = "lstm", state_size = 1, num_layers = 1, name = "rnn" }
    local net = sym.RNN(data, sym.var "p", zeros, zeros, attrs)
    local model = export(net, { p = nd.arange(16) }, { data = { "time", "batch", 1 } })
    assert.same({ "rnn_output 1 (time, batch, 1)" }, model.outputs)
    assert.matches("^Shape Concat Expand .*LSTM Squeeze$", model.operators)
    assert.same({ 0, 3, 1, 2 }, model.constants.rnn_input)
    assert.same({ 8, 11, 9, 10, 12, 15, 13, 14 }, model.constants.rnn_bias)
  end)

  it("computes what depends only on parameters", function()
    local model = export(data + sym.var "w":gammaln():relu { name = "r" }, { w = nd.array { 1, 2 } }, { data = { 2 } })
    assert.same({ "Add", { r_output = { 0, 0 } } }, { model.operators, model.constants })
  end)

  it("gives each output a value of its own", function()
    local same = data:BlockGrad { name = "same" }
    assert.equal("Identity Identity Identity", export(sym.Group { same, same, data }, {}, { data = { 1 } }).operators)
  end)

  it("keeps the predictions of a training graph, and drops its other losses", function()
    local label = sym.var "label"
    local net = sym.Group {
      (data - label):square():MakeLoss(),
      sym.CTCLoss(data, label):MakeLoss { name = "ctc" },
      data:LogisticRegressionOutput { name = "chance" },
    }
    local model = export(net, {}, { data = { 5, 2, 3 } })
    assert.same({ "ctc_output 1 (5, 2, 3)", "chance_output 1 (5, 2, 3)" }, model.outputs)
    assert.equal("Softmax Sigmoid", model.operators)
  end)

  it("takes the dtypes of inputs", function()
    local net = data:Embedding { input_dim = 4, output_dim = 2, name = "e" }
    local model = export(net, { e_weight = nd.ones { 4, 2 } }, { data = { 3 } }, { input_types = { data = "int64" } })
    assert.same({ "data 7 (3)", "Clip Gather" }, { model.inputs[1], model.operators })
  end)

  it("computes bfloat16 layers in float32, and refuses a dtype that the runtime lacks", function()
    local net, shapes = nn.Conv2D(1, 1, { in_channels = 1 }):initialize "ones", { data = { 1, 1, 2, 2 } }
    local model = export(net:cast "bfloat16", nil, shapes, { input_types = { data = "bfloat16" } })
    assert.same({ "data 16 (1, 1, 2, 2)", "Cast Conv Cast" }, { model.inputs[1], model.operators })
    assert.same({ 1 }, model.constants.weight)
    assert.fails_with(function() export(net:cast "float64", nil, shapes, { input_types = { data = "float64" } }) end,
      "ONNX Runtime has no Conv in float64")
  end)

  it("exports a block whose forward reads free lengths, with a shared weight saved once", function()
    local Net = nn.Block:extend "Net"
    function Net:init()
      self.tokens, self.attend = nn.Embedding(7, 4), nn.MultiHeadAttention(4, 2, { causal = true })
    end

    function Net:forward(x)
      local y = self.attend(self.tokens(x) + nd.arange(x.shape[2]):reshape { x.shape[2], 1 })
      return nd.FullyConnected(y, self.tokens.weight:data(), { num_hidden = 7, flatten = false, no_bias = true })
    end

    local model, copies = export(Net():initialize(), nil, { data = { -1, "time" } }), 0
    assert.matches(" 1 %(batch, time, 7%)$", model.outputs[1])
    assert.matches("Range.*Softmax", model.operators)
    for _, values in pairs(model.constants) do copies = copies + (#values == 28 and 1 or 0) end
    assert.equal(1, copies)
  end)

  it("refuses to fix a free length without saying so", function()
    for expected, forward in pairs {
      ["puts a free length into its 'scalar'"] = function(_, x) return x / x.shape[1] end,
      ["makes an array from a free length"] = function(_, x) return x * nd.array { x.shape[1] } end,
      ["depends on a free length"] = function(_, x) return #x > 5 and x:relu() or x:tanh() end,
      ["while trying lengths for batch"] = function(_, x) return x:reshape { 1, 2 } end,
    } do
      local Net = nn.Block:extend "Net"
      Net.forward = forward
      assert.fails_with(function() export(Net(), nil, { data = { -1, 2 } }) end, expected)
    end
  end)

  local check = _G.assert -- Lua's own.

  local function export_forward(forward)
    return export(nn.Lambda(forward), nil, { data = { "batch", "time", 4 } })
  end

  it("refuses a forward that decides on a free length, even where no sample would show it", function()
    local limit, special = 123456789, { [77] = true }
    for _, test in ipairs {
      function(_, time) return time > 1 end,
      function(_, time) return time > 1024 end,
      function(batch) return batch == 1 end,
      function(_, time) return time == 77 end,
      function(_, time) return time + 1 ~= limit end,
      function(_, time) return time < math.huge end,
      function(batch, time) return batch <= time end,
      function(_, time) return time * 8 % 8 == 0 end,
      function(_, time) return time >> 30 == 0 end,
      function(_, time) return time // limit == 0 end,
      function(_, time) return math.floor(time / 1e9) == 0 end,
      function(_, time) return math.max(time, limit) == limit end,
      function(_, time) return select(2, pcall(math.min, time, 1)) == 1 end,
      function(_, time) return special[time] end,
      function(_, time) return check(time == 77 and 1 or 2) == 1 end,
      function(_, time) return select(2, check(true, time == 77)) end,
      function(_, time)
        local kept = check
        local is_special = time == 77
        return kept and is_special
      end,
      function(_, time) return tostring(time) == "77" end,
      function(_, _, x) return x.shape == { 1, 77, 4 } end,
      function(_, _, x) return x:flatten().size > limit end,
      function(_, time) return coroutine.wrap(function() return time == 77 end)() end,
      function(_, time)
        for _ = limit, time do return true end -- luacheck: ignore 512
      end,
    } do
      local function forward(x) return test(#x, x.shape[2], x) and x:relu() or x:tanh() end
      assert.fails_with(function() export_forward(forward) end, "depends on a free length (batch or time)")
    end
    assert.fails_with(function()
      export_forward(function(x) return x:slice_axis(1, 0, math.min(x.shape[2], 2 ^ 40)) end)
    end, "tests or rounds at spec/bindings/onnx_spec.lua:")
    assert.is_nil(lfs.attributes(path))
  end)

  it("exports a forward that computes with free lengths, and decides on fixed ones", function()
    for _, forward in ipairs {
      function(x) return x:reshape(#x * x.shape[2], 4) end,
      function(x) return x:reshape { #x, x.shape[2] // 2, 8 } end,
      function(x) return x:reshape { #x, x.shape[2], x.size // (#x * x.shape[2]) // 2, 2 } end,
      function(x) return x + nd.zeros(x.shape) + nd.ones { 1, 1, 1 }:broadcast_to(x.shape) end,
      function(x) return x.shape[3] > 2 and x.shape[3] % 2 == 0 and #x.shape == 3 and x:relu() end,
      function(x) return x:relu().shape == x.shape and #x:relu() == #x and x:tanh() end,
    } do
      assert.matches(" 1 %(.*%)$", export_forward(forward).outputs[1])
    end
  end)

  it("exports a forward that asserts limits on free lengths", function()
    local context = 64
    local model = export_forward(function(x)
      local time = x.shape[2]
      check(time <= context, ("%d tokens are too many"):format(time))
      check(#x >= 1 and time ~= 0)
      return x:relu()
    end)
    assert.matches("%(batch, time, 4%)$", model.outputs[1])
  end)

  it("keeps a hook that was set running, and leaves it in place", function()
    local calls, earlier = 0, table.pack(debug.gethook())
    local function hook() calls = calls + 1 end
    local during
    debug.sethook(hook, "", 100)
    export_forward(function(x)
      local before = calls
      for _ = 1, 1000 do end -- luacheck: ignore 542
      during = calls - before
      return x:relu()
    end)
    local after = { debug.gethook() }
    debug.sethook(table.unpack(earlier, 1, earlier.n))
    assert.near(10, during, 1)
    assert.same({ hook, "", 100 }, after)
  end)

  it("lists all that cannot be exported in one message, and leaves the old file", function()
    shell.write(path, "old")
    local net = data:gammaln { name = "a" }:gammaln { name = "b" }:erfinv()
        :FullyConnected { num_hidden = 1, name = "fc" }
    assert.fails_with(function() export(net, { fc_bias = nd.ones { 1 } }, { data = { 1, 2 } }) end,
      "gammaln: it has no converter ('a', 'b')", "erfinv: it has no converter",
      "nor given a shape as an input ('fc_weight')")
    assert.equal("old", shell.read(path))
    assert.same({ path }, require("pl.dir").getfiles(scratch.path))
  end)

  it("explains bad arguments", function()
    local net, shapes = data:FullyConnected { num_hidden = 1, no_bias = true, name = "fc" }, { data = { 1, 2 } }
    local params = { fc_weight = nd.ones { 1, 2 } }
    assert.fails_with(function() export(net, params, { dta = { 1, 2 } }) end, "no input 'dta'; did you mean 'data'?")
    assert.fails_with(function() export(net, params, { { 1, 2 } }) end, "expected shapes by name")
    assert.fails_with(function() export(net, params, { data = { 1, 2.5 } }) end, "'data'", "{1, 2.5}")
    assert.fails_with(function() export(net, params, { data = { 1, 3 } }) end, "node 'fc'", "(1, 3)")
    assert.fails_with(function() export(net, { fc_weight = 1 }, shapes) end, "expected arrays by name, got 1")
    assert.fails_with(function() export(3, params, shapes) end, "expected a symbol, its file or a block")
    assert.fails_with(function() mx.onnx.export_model(net, params, shapes, scratch "no/x.onnx") end, "no/x.onnx")
    assert.is_nil(lfs.attributes(path))
  end)

  it("lists a block's inputs in the order of its arguments", function()
    local Swapped = nn.Block:extend "Swapped"
    function Swapped:forward(a, b) return b - a end

    local model = export(Swapped(), nil, { data0 = { 1 }, data1 = { 2 } })
    assert.same({ "data0 1 (1)", "data1 1 (2)" }, model.inputs)
  end)

  it("has a converter or a decomposition for every core operator of inference", function()
    local converters = require "mx.onnx.export.converters"
    for name in shell.read "spec/fixtures/core_operators.txt":gmatch "%S+" do
      local info = mx.ops.info(name)
      assert(converters[name] or info.decomposable or info.family == "optimizer", name)
    end
  end)

  corpus.it("exports a real #corpus model", function()
    local prefix = corpus.path "lenet-2015/mnist-lenet-0"
    local symbol = sym.load(prefix .. "-symbol.json")
    local model = export(symbol:get_internals()["pooling1_output"], prefix .. "-0010.params",
      { data = { -1, 1, 28, 28 } })
    assert.same({ "Conv Tanh MaxPool Conv Tanh MaxPool", "pooling1_output 1 (batch, 50, 4, 4)" },
      { model.operators, model.outputs[1] })
  end)
end)
