-- Small inputs that other frameworks have got wrong, each run eagerly and compiled.
require "spec.support.assertions"
local mx = require "mx"
local autograd, nd, nn = mx.autograd, mx.nd, mx.nn

local NAN = 0 / 0

local function variable(values, grad_req)
  local x = nd.array(values)
  x:attach_grad(grad_req)
  return x
end

local function describe_pitfalls(prepare)
  local function run(fn, ...) return prepare(fn)(...) end

  local function gradient_of(fn, values)
    local x = variable(values)
    run(function() autograd.record(function() return fn(x) end):backward() end)
    return x.grad
  end

  it("adds from zero the gradient that it would write, for any number of uses", function()
    for uses = 1, 9 do
      for _, grad_req in ipairs { "write", "add" } do
        local x = variable({ 1, 2 }, grad_req)
        local step = prepare(function()
          autograd.record(function()
            local sum = x * 1
            for _ = 2, uses do sum = sum + x end
            return sum
          end):backward()
        end)
        step()
        assert.close({ uses, uses }, x.grad)
        step()
        assert.equal(grad_req == "add" and 2 * uses or uses, x.grad:item(1))
      end
    end
  end)

  it("refuses a head gradient that would only broadcast", function()
    local x = variable { { 1, 2 }, { 3, 4 } }
    local function step(head) autograd.record(function() return x * x end):backward(head) end
    assert.fails_with(function() run(step, nd.ones { 2 }) end, "(2, 2)", "shape")
  end)

  it("has finite gradients at zero", function()
    for name, fn in pairs {
      norm = function(x) return x:norm() end,
      length = function(x) return (x * x):sum():sqrt() end,
      deviation = function(x) return nd.moments(x)[2]:sqrt() end,
      root_mean_square = function(x) return mx.loss.L2Loss()(x, nd.zeros { 1, 3 }):sqrt() end,
      hypot = function(x) return nd.broadcast_hypot(x, x) end,
      power = function(x) return x ^ 0 + x ^ 2 + x ^ (x:detach() + 2) end,
      product = function(x) return x:prod() end,
      magnitude = function(x) return x:abs() end,
    } do
      assert.same({ name, { { 0, 0, 0 } } }, { name, gradient_of(fn, { { 0, 0, 0 } }):totable() })
    end
    assert.close({ 0, 6, 0 }, gradient_of(nd.prod, { 2, 0, 3 }))
  end)

  for name, case in pairs {
    dense = { function() return nn.Dense(2, { activation = "tanh" }) end, { 2, 3 } },
    convolution = { function() return nn.Conv2D(2, 2, { activation = "tanh" }) end, { 2, 1, 3, 3 } },
  } do
    it("differentiates a gradient penalty through a " .. name .. " layer as finite differences do", function()
      mx.random.seed(1)
      local layer, input = case[1]():initialize(mx.init.Uniform(1)), nd.random.normal { shape = case[2] }
      layer(input)
      layer:cast "float64"
      local step = prepare(function(x)
        x:attach_grad()
        local penalty = autograd.record(function()
          return (autograd.grad({ layer(x) }, { x }, { create_graph = true })[1]:norm() - 1) ^ 2
        end)
        penalty:backward()
        return penalty
      end)
      local function penalty() return step(input:astype "float64"):item() end

      local weights, slopes = layer.weight:data():detach():reshape { -1 }, {}
      for i, weight in ipairs(weights:totable()) do
        weights[i] = weight + 1e-6
        local above = penalty()
        weights[i] = weight - 1e-6
        slopes[i] = (above - penalty()) / 2e-6
        weights[i] = weight
      end
      penalty()
      assert.is_true(nd.array(slopes):norm():item() > 0.1)
      assert.close(slopes, layer.weight:grad():reshape { -1 })
    end)
  end

  it("names the operator whose saved result has changed", function()
    local a = variable { 1, 2 }
    local function step()
      local b = autograd.record(function() return nd.sigmoid(a) end)
      b[1] = 0
      b:backward()
    end
    assert.fails_with(function() run(step) end, "sigmoid", "changed")
  end)

  it("refuses to assign a tracked row into an untracked array", function()
    local function assign(a)
      local b = nd.zeros { 2, 2 }
      b[1] = a[2]
      return b
    end
    assert.fails_with(function() gradient_of(assign, { { 1, 2 }, { 3, 4 } }) end, "gradient would be lost")
  end)

  it("writes over an input as if out of place", function()
    local a = nd.array { { 0, 1 }, { 2, 3 } }
    run(function() nd.transpose(a, { out = a }) end)
    assert.close({ { 0, 2 }, { 1, 3 } }, a)
    for first, expected in ipairs { { 1, 1, 4, 9 }, { 4, 9, 16, 4 } } do
      local line = nd.array { 1, 2, 3, 4 }
      run(function() nd.square(line[{ { first, first + 2 } }], { out = line[{ { 3 - first, 5 - first } }] }) end)
      assert.close(expected, line)
    end
  end)

  it("passes NaN on", function()
    local results = run(function(x, three)
      return { nd.relu(x), nd.relu(x * 2) + 1, x:maximum(three), three:maximum(x), x:maximum(3), three:minimum(x) }
    end, nd.array { NAN }, nd.array { 3 })
    for _, result in ipairs(results) do assert.close({ NAN }, result) end
    assert.equal(1, run(function(x) return x:argmax(0) end, nd.array { 3, NAN, 1, 5 }):item())
  end)

  it("is accurate at large values, and so are the gradients", function()
    local function cross_entropy(x) return mx.loss.SoftmaxCrossEntropyLoss()(x, nd.ones { 1 }) end
    local function logistic(x) return mx.loss.LogisticLoss()(x, -nd.ones { 1, 2 }) end
    for _, case in ipairs {
      { nd.softmax, { { 1, 0 } }, { 0, 0 } },
      { nd.log_softmax, { { 0, -2e4 } }, { -1, 1 } },
      { nd.sigmoid, { { 1, 0 } }, { 0, 0 } },
      { function(x) return nd.Activation(x, "softrelu") end, { { 1e4, 0 } }, { 1, 0 } },
      { cross_entropy, { 2e4 }, { 1, -1 } },
      { logistic, { 5e3 }, { 0.5, 0 } },
    } do
      assert.close(case[2], run(case[1], nd.array { { 1e4, -1e4 } }))
      assert.close({ case[3] }, gradient_of(case[1], { { 1e4, -1e4 } }))
    end
    assert.close({ 1.25 }, run(nd.moments, nd.array { 9999, 10000, 10001, 10002 })[2])
  end)

  it("joins and reduces empty arrays, and never takes 0 for unknown", function()
    local none, one = nd.zeros { 0, 4 }, nd.ones { 1, 4 }
    assert.close(one, run(function(a, b) return nd.concat(a, b, { dim = 0 }) end, none, one))
    assert.close({ 0, 0, 0, 0 }, run(function(a) return a:sum(0) end, none))
    assert.fails_with(function() run(nd.elemwise_add, none, nd.ones { 2, 4 }) end, "(0, 4)", "(2, 4)")
  end)

  it("never rounds a position past 2^24", function()
    local count = (1 << 24) + 2
    local x <close> = nd.zeros({ count }, { dtype = "uint8" })
    x[count] = 1
    for _, find in ipairs { nd.argmax, nd.topk } do
      assert.fails_with(function() run(function(a) return find(a, { axis = 0 }) end, x) end, "dtype")
    end
    assert.equal(count - 1, run(function(a) return a:argmax { axis = 0, dtype = "int32" } end, x):item())
  end)

  it("gives the value and the range of an index or label one past either end, and goes on", function()
    local embedding, loss_of = nn.Embedding(5, 2):initialize(), mx.loss.SoftmaxCrossEntropyLoss()
    for _, fn in ipairs {
      function(index) return embedding(index) end,
      function(index) return loss_of(nd.zeros { 1, 5 }, index) end,
    } do
      fn = prepare(fn)
      for _, bad in ipairs { -1, 5 } do
        assert.fails_with(function() fn(nd.array { bad }) end, " " .. bad, "0 to 4")
      end
      assert.equal(1, #fn(nd.array { 4 }))
    end
  end)
end

describe("eager code", function() describe_pitfalls(function(fn) return fn end) end)
describe("compiled code", function() describe_pitfalls(mx.compile) end)
