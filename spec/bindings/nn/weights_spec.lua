-- Values that reach a parameter arrive whole, or not at all.
require "spec.support.assertions"
local mx = require "mx"
local shell = require "spec.support.shell"
local nd, nn, sym = mx.nd, mx.nn, mx.sym

local function dense() return nn.Dense(1, { in_units = 1, use_bias = false }):initialize "ones" end

local function load(net, arrays, options)
  local folder <close> = shell.scratch()
  nd.save(folder "a.params", arrays)
  return net:load_parameters(folder "a.params", options or {})
end

local function one(value, dtype) return nd.array({ { value } }, { dtype = dtype }) end

describe("load_parameters", function()
  it("refuses two values for a shared weight", function()
    local net = nn.Sequential { dense(), dense() }
    net[2].weight = net[1].weight
    local function both(a, b) return function() load(net, { ["0.weight"] = one(a), ["1.weight"] = one(b) }) end end
    assert.fails_with(both(2, 5), "different values", "'0.weight'", "'1.weight'")
    assert.fails_with(both(2, 0 / 0), "different values")
    assert.equal(1, net[1].weight:data():item())
    both(0 / 0, 0 / 0)()
    both(2, 2)()
    assert.equal(4, net(one(1)):item())
  end)

  it("refuses two spellings of a name that disagree", function()
    assert.fails_with(function() load(dense(), { weight = one(2), ["arg:weight"] = one(5) }) end, "'arg:weight'")
    local arrays = { l0_i2h_weight = one(2), ["_unfused.0.i2h_weight"] = one(5) }
    assert.fails_with(function() load(nn.RNN(1), arrays, { allow_missing = true }) end, "different values")
    local folder <close> = shell.scratch()
    nd.save(folder "a-0000.params", { w = one(2), ["arg:w"] = one(5) })
    assert.fails_with(function() mx.model.load_params(folder "a", 0) end, "different values")
  end)

  it("changes nothing if a conversion would overflow", function()
    local net = nn.Sequential { dense(), dense() }:cast "float16"
    local arrays = { ["0.weight"] = one(2), ["1.weight"] = one(1e5) }
    assert.fails_with(function() load(net, arrays, { cast_dtype = true }) end, "'1.weight'", "float16 cannot hold")
    assert.equal(1, net[1].weight:data():item())
  end)

  it("keeps a parameter dense", function()
    local net = load(nn.Dense(1, { use_bias = false }), { weight = one(3):tostype "row_sparse" })
    assert.same({ "default", 3 }, { net.weight:data().stype, net.weight:data():item() })
  end)
end)

describe("set_data", function()
  it("rounds floats, and refuses any other change", function()
    local function set(dtype, values)
      local parameter = nn.Parameter { shape = { 1, 1 }, dtype = dtype, differentiable = false }
      parameter:set_data(values)
      return parameter:data():item()
    end
    assert.equal(1, set("bfloat16", one(1.001)))
    assert.equal(-math.huge, set("float16", one(-math.huge)))
    assert.equal(255, set("uint8", one(255)))
    for _, case in ipairs {
      { "float16", one(1e5) }, { "float16", { { 1e5 } } }, { "float32", one(1e39, "float64") }, { "int32", one(2.5) },
      { "int32", one(0 / 0) }, { "uint8", one(-1, "int8") }, { "float32", one(16777217, "int32") },
      { "float64", one((1 << 53) + 1, "int64") },
    } do
      assert.fails_with(function() set(table.unpack(case)) end, case[1] .. " cannot hold")
    end
  end)
end)

describe("cast", function()
  it("leaves integers alone, and changes nothing if a weight would overflow", function()
    local net = nn.Sequential { dense(), dense() }
    net.ids = nn.Parameter { shape = { 1 }, dtype = "int32", differentiable = false }
    net.ids:set_data { 4097 }
    net[2].weight:set_data(one(1e5))
    assert.fails_with(function() net:cast "float16" end, "float16 cannot hold")
    assert.equal("float32", net[1].weight.dtype)
    net:cast "bfloat16"
    assert.same({ "bfloat16", "int32", 4097 }, { net[1].weight.dtype, net.ids.dtype, net.ids:data():item() })
  end)

  it("keeps the BatchNorm of a SymbolBlock in 32 bits", function()
    local graph = sym.var "x":FullyConnected { num_hidden = 1, name = "fc" }:BatchNorm { name = "bn" }
    local net = nn.SymbolBlock(graph, "x"):initialize():cast "bfloat16"
    assert.equal("bfloat16", net(one(1, "bfloat16")).dtype)
    assert.same({ "bfloat16", "float32" }, { net.fc_weight:data().dtype, net.bn_moving_mean:data().dtype })
  end)
end)

describe("a block", function()
  it("finds the layers of a list with gaps", function()
    local net = nn.Block()
    net.heads = { [2] = dense(), [40] = dense() }
    assert.equal("heads.1.weight (1, 1) float32\nheads.39.weight (1, 1) float32", tostring(net:collect_params()))
  end)

  it("does not broadcast a cell's states or its residual", function()
    local cell, x = nn.LSTMCell(2):initialize(), nd.ones { 3, 1 }
    assert.fails_with(function() cell(x, cell:begin_state(1)) end, "state 1", "(3, 2)", "(1, 2)")
    assert.fails_with(function() cell(x, { nd.ones { 3, 2 }, x }) end, "state 2", "(3, 2)", "(3, 1)")
    assert.fails_with(function() nn.ResidualCell(cell)(x, cell:begin_state(3)) end, "(3, 2)", "(3, 1)")
  end)
end)

describe("a SymbolBlock", function()
  local x = sym.var "x"

  it("takes arrays as a checkpoint's file names them", function()
    assert.equal(6, nn.SymbolBlock(x * sym.var "w", "x", { ["arg:w"] = one(3) }):initialize()(one(2)):item())
  end)

  it("loads and shares a variable that is named like a method", function()
    local net = load(nn.SymbolBlock(x * sym.var "freeze", "x"), { ["arg:freeze"] = one(3) })
    assert.equal(6, nn.SymbolBlock(net.symbol, "x", net:collect_params())(one(2)):item())
  end)

  it("names its variables after its place in a network", function()
    local net = nn.Sequential { nn.SymbolBlock(x * sym.var "1.weight", "x"), dense() }
    assert.same({ "x", "0.1.weight", "1.weight" }, net(x):list_arguments())
  end)

  it("gives no loss without its label", function()
    local loss = sym.make_loss(sym.elemwise_sub(x, sym.var "label"))
    assert.fails_with(function() nn.SymbolBlock(loss, "x")(one(2)) end, "'label'", "make it an input")
    local scores, missing = nn.SymbolBlock({ x + 1, loss }, "x"):hybridize()(one(2))
    assert.same({ 3, false }, { scores:item(), missing })
  end)
end)
