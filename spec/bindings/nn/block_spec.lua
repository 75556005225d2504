require "spec.support.assertions"
local mx = require "mx"
local shell = require "spec.support.shell"
local nd, nn, autograd = mx.nd, mx.nn, mx.autograd

local function names_of(params)
  local names = {}
  for name in pairs(params) do names[#names + 1] = name end
  return names
end

local Model = nn.Block:extend "Model"
function Model:init()
  self.stem = nn.Sequential { nn.Dense(4, { activation = "relu" }), nn.Dense(3, { use_bias = false }) }
  self.gain = nn.Parameter { shape = { 1, 3 }, init = "ones" }
  self.heads = { nn.Dense(2) }
end

function Model:forward(x) return self.heads[1](self.stem(x) * self.gain:data()) end

local function ready_model()
  local model = Model():initialize()
  model(nd.ones { 2, 5 })
  return model
end

describe("nn.Block", function()
  it("runs a layer that is added after it was compiled", function()
    local inner = nn.Sequential { function(x) return x + 1 end }
    local net = nn.Sequential { inner }:hybridize()
    assert.close({ 2 }, net(nd.ones { 1 }))
    inner:add(function(x) return x * 10 end)
    assert.close({ 20 }, net(nd.ones { 1 }))
  end)

  it("explains the slips of a hand that is used to Python", function()
    local net = nn.Sequential()
    assert.fails_with(function() net.add(nn.Dense(2)) end, "add: expected a Sequential, got a Dense", "colon")
    assert.fails_with(function() net.initialize() end, "initialize: expected a Block, got nil", "colon")
    assert.fails_with(function()
      for _ in mx.data.DataLoader(mx.data.ArrayDataset(nd.ones { 2 }), 1) do error "no batch" end
    end, "loader:batches()")
    assert.fails_with(function()
      for _ in ipairs(mx.data.DataLoader(mx.data.ArrayDataset(nd.ones { 2 }), 1)) do error "no batch" end
    end, "loader:batches()")
    assert.fails_with(function()
      for _ in ipairs(mx.data.SimpleDataset { 1, 2 }:take(1)) do error "no sample" end
    end, "a data set is not a list")
    net.layers = { [0] = nn.Dense(2), nn.Dense(2) }
    assert.fails_with(function() net:collect_params() end, "'layers[0]'", "count from 1")
  end)

  it("collects by any of several patterns, and initializes what it has collected", function()
    local net = nn.Sequential { nn.Dense(2, { in_units = 1 }), nn.LayerNorm { in_channels = 2 } }
    assert.same({ "0.bias", "1.gamma", "1.beta" }, names_of(net:collect_params ".*beta|.*gamma|.*bias"))
    net:collect_params "weight":initialize(mx.init.Constant(3))
    assert.close({ { 3 }, { 3 } }, net[1].weight:data())
    assert.fails_with(function() net[1].bias:data() end, "no values")
  end)

  it("calls its hooks until they are detached", function()
    local net, seen = nn.Sequential { function(x) return x * 2 end, function(x) return x + 1 end }, {}
    local before = net[2]:register_forward_pre_hook(function(_, inputs) table.insert(seen, inputs[1]:item()) end)
    do
      local _ <close> = net[2]:register_forward_hook(function(block, _, output)
        assert.equal(net[2], block)
        table.insert(seen, output:item())
      end)
      assert.close({ 7 }, net(nd.array { 3 }))
    end
    net(nd.array { 5 })
    before:detach()
    net(nd.array { 8 })
    assert.same({ 6, 7, 10 }, seen)
  end)

  it("names its parameters by path, in the order of assignment", function()
    local expected = { "stem.0.weight", "stem.0.bias", "stem.1.weight", "gain", "heads.0.weight", "heads.0.bias" }
    assert.same(expected, names_of(Model():collect_params()))
    assert.same({ "stem.0.bias", "heads.0.bias" }, names_of(Model():collect_params "bias$"))
  end)

  it("follows fields that are replaced or removed, and passes over a reference to a parent", function()
    local model = Model()
    model.stem, model.gain = nn.PReLU(), nil
    model.stem.parent = model
    assert.same({ "stem.alpha", "heads.0.weight", "heads.0.bias" }, names_of(model:collect_params()))
  end)

  it("takes input sizes from the first call, even a recorded one", function()
    local layer = nn.Dense(2):initialize "ones"
    assert.same({ 2, -1 }, layer.weight.shape)
    autograd.record(function() return layer(nd.array { { 1, 2, 3 } }) end):backward()
    assert.close({ { 1, 2, 3 }, { 1, 2, 3 } }, layer.weight:grad())
  end)

  it("says what is missing when a parameter has no values", function()
    assert.fails_with(function() nn.Dense(2)(nd.ones { 1, 3 }) end, "'weight' has no values", "initialize")
    assert.fails_with(function() Model():initialize().stem[1].weight:data() end, "'stem.0.weight'", "a batch first")
  end)

  it("initializes only what is new, unless forced", function()
    local model = ready_model()
    local weight = model.stem[1].weight:data()
    local before = weight:totable()
    model:initialize "zeros"
    assert.same(before, weight:totable())
    model:initialize { init = mx.init.Constant(2), force_reinit = true }
    assert.equal(2, weight:item(1, 1))
    assert.equal(1, model.gain:data():item(1, 1))
  end)

  it("draws the same weights from the same seed", function()
    local function draw(seed)
      mx.random.seed(seed)
      return ready_model()(nd.ones { 1, 5 }):totable()
    end
    assert.same(draw(3), draw(3))
    assert.not_same(draw(3), draw(4))
  end)

  it("names the failing layer, at the caller's line", function()
    local net = nn.Sequential { nn.Identity(), ready_model() }
    local line = debug.getinfo(1, "l").currentline + 1
    assert.fails_with(function() net[2].stem(nd.ones { 2, 6 }) end, "block_spec.lua:" .. line, "in layer '0' (Dense)")
    assert.fails_with(function() net(nd.ones { 2, 6 }) end, "FullyConnected", "(2, 6)", "in layer '1.stem.0' (Dense)")
    assert.fails_with(function() nn.Conv2D(2, 3):initialize()(nd.ones { 2, 6 }) end, "4 axes", "(2, 6)", "in Conv2D")
    assert.fails_with(function() nn.Dense(2):initialize()() end, "expected an array, got nil")
  end)

  it("lists the lines of the forward methods that led to an error", function()
    local line = debug.getinfo(1, "l").currentline
    local inner = nn.Lambda(function(x) return (x:reshape { 7 }) end)
    local middle = nn.Lambda(function(x) return -inner(x) end)
    local outer = nn.Lambda(function(x) return -middle(x) end)
    local lines = {}
    for number in select(2, pcall(outer, nd.ones { 2 })):gmatch "block_spec.lua:(%d+)" do
      lines[#lines + 1] = number - line
    end
    assert.same({ 1, 2, 3 }, lines)
  end)

  it("composes a symbol, in which a shared parameter is one variable", function()
    local shared = nn.Dense(2, { use_bias = false })
    local net = nn.Sequential { shared, nn.BatchNormReLU(), shared, nn.Concurrent():add(nn.Identity(), nn.LSTM(3)) }
    local symbol = net:hybridize()(mx.sym.var "data")
    assert.same({ "data", "0.weight", "1.gamma", "1.beta" }, { table.unpack(symbol:list_arguments(), 1, 4) })
    assert.same({ "1.running_mean", "1.running_var" }, symbol:list_auxiliary_states())
    assert.fails_with(function() nn.MultiHeadAttention(4, 2)(mx.sym.var "data") end, "arrays and not symbols")
    assert.fails_with(function() shared.weight:data() end, "no values yet")
  end)

  it("lets other error values, and yields, pass through", function()
    local token = {}
    assert.equal(token, select(2, pcall(nn.Lambda(function() error(token) end))))
    assert.equal(7, coroutine.wrap(function() nn.Sequential { coroutine.yield } (7) end)())
  end)

  it("refuses a bad option, and suggests the nearest", function()
    assert.fails_with(function() nn.Conv2D(8, 3, { stride = 2 }) end, "Conv2D", "'stride'", "did you mean 'strides'")
    assert.fails_with(function() nn.Conv2D(8) end, "'kernel_size'", "is required")
    assert.fails_with(function() nn.Conv2D(8, { 3, 3, 3 }) end, "'kernel_size' expects", "got {3, 3, 3}")
    assert.fails_with(function() nn.Conv2D(8, 3, { groups = 3 }) end, "8 channels", "3 groups")
    assert.fails_with(function() nn.Dense(-1) end, "block_spec.lua", "'units' expects an integer above 0, got -1")
    assert.fails_with(function() nn.Dense(1, { units = 2 }) end, "'units' is given twice")
    assert.fails_with(function() nn.Dense(1, { activation = "rellu" }) end, "'relu' or", "got 'rellu'")
    assert.fails_with(function() nn.Dense(1):initialize "xaver" end, "did you mean 'xavier'")
    assert.fails_with(function() nn.Dense(1):initialize(mx.init.Xavier) end, "Xavier()")
    assert.fails_with(function() nn.Sequential { nn.Flatten } end, "item 1", "class Flatten")
    assert.fails_with(function() nn.Sequential { nn.Flatten(), nn.Relu, nn.Flatten() } end, "item 2, got nil")
  end)

  it("prints as a tree, with settings and shapes", function()
    assert.equal(table.concat({
      "Model  gain (1, 3)",
      "  stem: Sequential",
      "    0: Dense(4, activation = 'relu')  weight (4, ?)  bias (4)",
      "    1: Dense(3, use_bias = false)  weight (3, ?)",
      "  heads.0: Dense(2)  weight (2, ?)  bias (2)",
    }, "\n"), tostring(Model()))
  end)

  it("casts its parameters, and keeps BatchNorm's in 32 bits", function()
    local net = nn.Sequential { nn.Dense(3), nn.BatchNorm() }:initialize():cast "float16"
    assert.equal("float16", net(nd.ones({ 2, 2 }, { dtype = "float16" })).dtype)
    assert.equal("float32", net[2].running_var:data().dtype)
    assert.equal("float64", net:cast "float64"[1].weight:grad().dtype)
  end)
end)

describe("nn.Parameter", function()
  local function backward(layer) autograd.record(function() return layer(nd.array { { 2 } }) end):backward() end

  it("accumulates, clears and freezes its gradient", function()
    local layer = nn.Dense(1, { in_units = 1 }):initialize()
    layer.weight.grad_req = "add"
    backward(layer)
    backward(layer)
    assert.same({ 4, 1 }, { layer.weight:grad():item(), layer.bias:grad():item() })
    layer:zero_grad()
    assert.equal(0, layer.weight:grad():item())
    layer:collect_params "weight":setattr("grad_req", "null")
    backward(layer)
    assert.fails_with(function() layer.weight:grad() end, "grad_req is 'null'")
    assert.fails_with(function() layer.weight.grad_req = "none" end, "'write' or 'add' or 'null'")
  end)

  it("is shared by assignment, and then sums its gradients", function()
    local net = nn.Sequential { nn.Dense(1), nn.Dense(1) }
    net[2].weight = net[1].weight
    backward(net:initialize(mx.init.Constant(3)))
    assert.equal(12, net[1].weight:grad():item())
  end)

  it("copies values in, and refuses another shape", function()
    local parameter, values = nn.Parameter("gain", { shape = { -1, 2 } }), nd.array({ { 1, 2 } }, { dtype = "int32" })
    parameter:set_data(values)
    values[1] = 9
    assert.same({ "float32", { { 1, 2 } } }, { parameter:data().dtype, parameter:data():totable() })
    assert.fails_with(function() parameter:set_data { 1, 2 } end, "'gain' has shape (1, 2), got (2)")
  end)
end)

describe("a file of parameters", function()
  local scratch, path
  setup(function()
    scratch = shell.scratch()
    path = scratch "model.params"
    ready_model():save_parameters(path)
  end)
  teardown(function() local _ <close> = scratch end)

  it("gives two networks the same outputs", function()
    local x = nd.ones { 1, 5 }
    assert.same(ready_model():load_parameters(path)(x):totable(), Model():load_parameters(path)(x):totable())
  end)

  it("changes nothing unless all of it fits", function()
    local model = ready_model()
    local before = model.stem[1].weight:data():totable()
    model.heads[1] = nn.Dense(7)
    assert.fails_with(function() model:load_parameters(path) end, path, "'heads.0.bias' of shape (2)", "(7)")
    assert.same(before, model.stem[1].weight:data():totable())
  end)

  it("loads in part only when told to", function()
    local model = Model()
    model.heads, model.tail = nil, nn.Dense(1)
    assert.fails_with(function() model:load_parameters(path) end, "lacks 'tail.weight', 'tail.bias'", "allow_missing")
    assert.fails_with(function() model:load_parameters(path, { allow_missing = true }) end, "'heads.0", "ignore_extra")
    model:load_parameters(path, { allow_missing = true, ignore_extra = true })
    assert.same({ 4, 5 }, model.stem[1].weight:data().shape)
  end)

  it("is converted only when told to", function()
    local model = Model():cast "float64"
    assert.fails_with(function() model:load_parameters(path) end, "float32", "float64", "cast_dtype")
    assert.equal("float64", model:load_parameters(path, { cast_dtype = true }).gain:data().dtype)
    assert.equal("float32", model:load_parameters(path, { cast_dtype = true, dtype_source = "saved" }).gain.dtype)
  end)

  it("may hold a shared parameter once", function()
    local function tied()
      local net = nn.Sequential { nn.Embedding(4, 2), nn.Dense(4, { use_bias = false }) }
      net[2].weight = net[1].weight
      return net
    end
    tied():initialize "ones":save_parameters(scratch "tied.params", { deduplicate = true })
    assert.same({ "0.weight" }, names_of(nd.load(scratch "tied.params")))
    assert.close({ { 2, 2, 2, 2 } }, tied():load_parameters(scratch "tied.params")(nd.array { 3 }))
  end)
end)
