require "spec.support.assertions"
local fitting = require "spec.support.fitting"
local mx = require "mx"
local nd, nn = mx.nd, mx.nn

describe("Block:clone", function()
  local function trains_apart(net, x, y)
    local before, copy = fitting.weights(net), net:clone()
    assert.close(net(x), copy(x), 0)
    fitting.fit(copy, { { x, y } }, {})
    assert.are.same(before, fitting.weights(net))
    assert.are_not.same(before, fitting.weights(copy))
    assert.is_true((net(x) - copy(x)):abs():max():item() > 0)
    return copy
  end

  it("shares within the copy what the original does, and nothing with it", function()
    local twice = nn.Dense(8)
    local net, x, y = fitting.problem(twice, nn.BatchNorm(), twice, nn.Dense(8))
    net[5].weight, net.notes = twice.weight, { counts = nd.zeros { 2 } }
    net(x)
    net[1]:freeze()
    local copy = trains_apart(net, x, y)
    assert.is_true(copy[2] == copy[4] and copy[5].weight == copy[2].weight and copy[1].weight.frozen)
    assert.equal(tostring(net), tostring(copy))
    copy.notes.counts[1], copy[1].weight:data()[1] = 1, 9
    assert.are.same({ 0, 0 }, net.notes.counts:totable())
    assert.is_true(net[1].weight:data():max():item() < 9)
  end)

  it("copies a block that is compiled, imported, adapted, quantized or still deferred", function()
    local net, x, y = fitting.problem(nn.Dense(32))
    local early = net:clone()
    assert.close(net(x), early(x), 0)
    trains_apart(net:hybridize(), x, y)
    local data = mx.sym.var "data"
    local imported = nn.SymbolBlock(mx.sym.FullyConnected(data, { num_hidden = 2 }), data):initialize()
    imported(x)
    trains_apart(imported, x, y)
    early[3].weight:quantize "q8_0"
    nn.lora(early, "2", { rank = 2 })
    trains_apart(early, x, y)
  end)

  it("copies an ONNX model that has replayed a plan", function()
    local _, x, y = fitting.problem()
    local net = require "spec.support.onnx_model".load {
      opset = 17,
      inputs = { "x" },
      outputs = { "y" },
      initializers = { w = nd.array { { 1, 2 }, { 3, 4 } }, b = nd.array { 1, 2 } },
      nodes = { { "Gemm", { "x", "w", "b" }, { "y" } } },
    }
    for _ = 1, 3 do net(x) end
    trains_apart(net, x, y)
  end)

  it("copies a published model", function()
    local model, ids = mx.models.load "spec/fixtures/models/gpt2", nd.array({ { 1, 2, 3 } }, { dtype = "int32" })
    local before = select(2, model:generate({ 1, 2 }, { max_tokens = 3, temperature = 0 }))
    local copy = model:clone()
    trains_apart(model, ids, ids)
    for _, parameter in pairs(model:collect_params()) do parameter:data()[{}] = 0 end
    assert.are.same(before, select(2, copy:generate({ 1, 2 }, { max_tokens = 3, temperature = 0 })))
  end)

  it("leaves hooks behind, and refuses a function that would reach the original", function()
    local dense, calls = nn.Dense(2, { in_units = 2 }):initialize(), 0
    dense:register_forward_hook(function() calls = calls + 1 end)
    dense:clone()(nd.ones { 1, 2 })
    assert.equal(0, calls)
    local net = nn.Sequential { dense, function(x) return dense(x) end }
    assert.fails_with(function() net:clone() end, "clone", "'dense'", "upvalue")
    local layers = { dense }
    local function apply(x, times) return times == 0 and x or apply(layers[1](x), times - 1) end
    net = nn.Sequential { dense, function(x) return apply(x, 2) end }
    assert.fails_with(function() net:clone() end, "clone", "'layers'", "upvalue")
  end)
end)
