-- The registry-wide specs check each operator's second derivative. These are about what they cannot reach.
local derivatives = require "spec.support.derivatives"
local mx = require "mx"

local autograd, nd, nn = mx.autograd, mx.nd, mx.nn
local check, noise = derivatives.check, derivatives.noise

local function hybridized(fn)
  local block = nn.Lambda(fn)
  block:hybridize()
  return block
end

describe("higher derivatives", function()
  describe("of RNN", function()
    for mode, gates in pairs { lstm = 4, gru = 3, rnn_tanh = 1 } do
      local function run(x, parameters, state, cell)
        local attributes = { mode = mode, state_size = 2, num_layers = 2, state_outputs = true, p = 0.3 }
        return nd.RNN({ x, parameters, state, mode == "lstm" and cell or nil }, attributes)
      end
      local inputs = { noise({ 3, 2, 2 }, 1), noise({ gates * 24 }, 2), noise({ 2, 2, 2 }, 3), noise({ 2, 2, 2 }, 4) }

      it("go to the third order with dropout, in mode " .. mode, function() check(3, run, inputs, { 1, 2, 3 }) end)
      it("may be asked of one input, in mode " .. mode, function() check(2, run, inputs, { 1 }) end)
    end
  end)

  it("of attention may be asked of one input", function()
    local inputs = { noise({ 1, 3, 4 }, 1), noise({ 1, 3, 4 }, 2), noise({ 1, 3, 4 }, 3) }
    check(2, function(q, k, v) return nd.contrib.attention(q, k, v, { heads = 2 }) end, inputs, { 2 })
  end)

  describe("of a loss head are those of its gradient:", function()
    local classes = nd.array { { 2, -1 }, { 0, 1 } }
    for _, case in ipairs {
      { "SoftmaxOutput", { 2, 3, 2 }, nd.array { 5, 1 }, { normalization = "batch", smooth_alpha = 0.1 } },
      { "SoftmaxOutput", { 2, 3, 2 }, classes, { multi_output = true, use_ignore = true, normalization = "valid" } },
      { "SoftmaxOutput", { 2, 2, 3 }, classes, { preserve_shape = true, grad_scale = 2 } },
      { "SoftmaxOutput", { 2, 3 }, noise({ 2, 3 }, 2), {} },
      { "LinearRegressionOutput", { 2, 3 }, noise({ 2, 3 }, 2), { grad_scale = 2 } },
      { "LogisticRegressionOutput", { 2, 3 }, noise({ 2, 3 }, 2), {} },
      { "MAERegressionOutput", { 2, 3 }, noise({ 2, 3 }, 2), {} },
      { "MakeLoss", { 2, 3 }, nil, { normalization = "valid" } },
    } do
      local name, shape, label, attributes = table.unpack(case, 1, 4)
      it(name .. " on " .. table.concat(shape, "x"), function()
        local function gradient(x)
          return autograd.grad(nd[name]({ x:sin(), label }, attributes), x, { create_graph = true })
        end
        check(1, gradient, { noise(shape, 1) })
        check(2, gradient, { noise(shape, 1) })
      end)
    end
  end)

  it("name the operator that has none", function()
    local x = noise({ 2, 3 }, 1)
    x:attach_grad()
    local _ <close> = autograd.record()
    local slope = autograd.grad(nd.SVMOutput(x, nd.array { 0, 1 }), x, { create_graph = true })[1]
    assert.fails_with(function() slope:backward() end, "SVMOutput", "no gradient")
  end)

  describe("through a hybridized block", function()
    it("respect what it detaches, pauses, views and draws", function()
      local function fn(x, y)
        local paused = autograd.pause(function() return y:exp() end)
        local mixed = (x * x:detach() * paused + nd.BlockGrad(y) * y):reshape { -1 }
        return { mixed:Dropout { p = 0.4 }:tanh() * mixed[2], x, (x * y)[1] ^ 3 }
      end
      local results = {}
      for i, f in ipairs { fn, hybridized(fn) } do
        mx.random.seed(3)
        local x, y = noise({ 2, 3 }, 1), noise({ 2, 3 }, 2)
        x:attach_grad()
        y:attach_grad()
        local _ <close> = autograd.record()
        local first = autograd.grad(f(x, x * y), { x, y }, { create_graph = true })
        local second = autograd.grad((first[1] * first[2]):sum(), { x, y }, { create_graph = true })
        results[i] = nd.stack { first[1], second[1], second[2], autograd.grad(second[1] ^ 2, y)[1] }
      end
      assert.close(results[1], results[2], 1e-10)
    end)

    it("match finite differences, with a result left out", function()
      local block = hybridized(function(x, w) return nd.dot(x, w):tanh(), w:exp() end)
      check(3, function(x, w) return (block(block(x, w), w)) end, { noise({ 2, 3 }, 1), noise({ 3, 3 }, 2) })
    end)

    it("give a gradient penalty's eager gradients, and update statistics once", function()
      local states = {}
      for i, hybridizes in ipairs { false, true } do
        mx.random.seed(1)
        local net = nn.Sequential {
          nn.Conv2D(3, 3, { padding = 1 }), nn.BatchNorm(), nn.Activation "tanh", nn.MaxPool2D(2), nn.Dropout(0.2),
          function(x) return x:reshape { 0, 0, -1 } end, nn.LayerNorm(), nn.MultiHeadAttention(4, 2),
          nn.GRU(3), nn.Dense(1),
        }:initialize()
        local x = nd.random.normal { shape = { 2, 2, 4, 4 } }
        net(x)
        net:hybridize(hybridizes)
        mx.random.seed(2)
        x:attach_grad()
        autograd.record(function()
          local score = net(x)
          local slope = autograd.grad(score, x, { create_graph = true })[1]
          return (slope:norm() - 1) ^ 2 + score:mean()
        end):backward()
        states[i] = {}
        for name, p in pairs(net:collect_params()) do
          states[i][name] = p.grad_req == "null" and p:data() or p:grad()
        end
      end
      for name, expected in pairs(states[1]) do assert.close(expected + 1, states[2][name] + 1, 1e-4) end
    end)

    it("refuse an input that has changed", function()
      local x = noise({ 3 }, 1)
      x:attach_grad()
      local y = autograd.record(function() return hybridized(nd.sin)(x) end)
      x[{}] = 0
      assert.fails_with(function() autograd.grad(y, x, { create_graph = true }) end, "changed after it was recorded")
    end)
  end)
end)
