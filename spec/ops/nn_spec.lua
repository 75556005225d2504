require("spec.support.assertions")
local core = require("mx.core")
local mx = require("mx")
local threads = require("spec.support.ops.threads")

local nd, autograd = mx.nd, mx.autograd
local NAN, INF = 0 / 0, math.huge

-- The output in training mode, then the gradient of each input.
local function trained(f, inputs, head)
  for _, input in ipairs(inputs) do input:attach_grad() end
  local y = autograd.record(function() return f(table.unpack(inputs)) end)
  return { y, table.unpack(autograd.grad({ y }, inputs, { head_grads = head and { head } })) }
end

local function normal(...) return nd.random.normal({ shape = { ... } }) end

describe("an activation", function()
  local KINDS = {
    Activation = { "relu", "sigmoid", "softrelu", "tanh" },
    LeakyReLU = { "leaky", "elu", "selu", "gelu" },
  }

  it("is finite at large values, and passes NaN on", function()
    for op, kinds in pairs(KINDS) do
      for _, kind in ipairs(kinds) do
        local results = trained(function(x) return nd[op](x, { act_type = kind }) end, { nd.array({ -1e4, 1e4, NAN }) })
        for _, result in ipairs(results) do assert.close({ 0, 0, NAN }, result * 0) end
      end
    end
  end)

  it("keeps a small softrelu", function()
    assert.close({ 1 }, nd.Activation(nd.array({ -20 }), { act_type = "softrelu" }) / math.exp(-20))
  end)

  it("gives GELU to float32's precision", function()
    local x = nd.arange(-800, 800) / 100
    local exact = x:astype("float64")
    exact = exact * (1 + nd.erf(exact / math.sqrt(2))) / 2
    assert.is_true((nd.LeakyReLU(x, { act_type = "gelu" }) - exact):abs():max():item() < 1e-6)
  end)

  it("draws rrelu's slopes within its bounds, and goes back through the same ones", function()
    local function rrelu(x) return nd.LeakyReLU(x, { act_type = "rrelu" }) end
    local y, dx = table.unpack(trained(rrelu, { -nd.ones({ 999 }) }))
    assert.close(-y, dx)
    assert.close({ 0.125, 0.334 }, nd.concat(dx:min(), dx:max(), { dim = 0 }), 0.03)
  end)
end)

describe("softmax", function()
  it("gives 0 to a masked score, and NaN to a line that has one", function()
    local y = nd.softmax(nd.array({ { 1, -INF, 1 }, { 1, NAN, 2 } }))
    assert.close({ { 0.5, 0, 0.5 }, { NAN, NAN, NAN } }, y)
  end)

  it("holds lengths within the line", function()
    local y = nd.softmax(nd.zeros({ 2, 2 }), nd.array({ -3, 9 }), { use_length = true })
    assert.close({ { 0, 0 }, { 0.5, 0.5 } }, y)
  end)
end)

describe("max pooling", function()
  it("passes NaN on from any place in a window, in either layout", function()
    for position = 1, 4 do
      local x = nd.ones({ 40, 4 })
      x[{ {}, position }] = NAN
      x = x:reshape({ 1, 40, 2, 2 })
      for _, stored in ipairs({ x, core.to_channels_last(x) }) do
        assert.close(nd.full({ 1, 40, 1, 1 }, NAN), nd.Pooling(stored, { kernel = { 2, 2 } }))
      end
    end
  end)

  it("does not keep its input for backward", function()
    local x = nd.array({ { { { 1, 4 }, { 3, 2 } } } })
    x:attach_grad()
    local y = autograd.record(function() return nd.Pooling(x, { kernel = { 2, 2 } }) end)
    x[1] = 0
    y:backward()
    assert.close({ { { { 0, 1 }, { 0, 0 } } } }, x.grad)
  end)
end)

describe("Dropout", function()
  local function drop(x, attributes)
    mx.random.seed(3)
    return trained(function(data) return nd.Dropout(data, attributes) end, { x })
  end

  it("drops its share, scales the rest, and goes back through the same mask", function()
    local y, dx = table.unpack(drop(nd.ones({ 100003 }), { p = 0.2 }))
    assert.close({ 0.2 }, y:eq(0):astype("float32"):mean(), 0.03)
    assert.equal(100003, y:eq(0):astype("int64"):sum():item() + y:eq(1.25):astype("int64"):sum():item())
    assert.close(y, dx, 0)
  end)

  it("gives zeros when p is 1", function() assert.close({ 0, 0 }, drop(nd.ones({ 2 }), { p = 1 })[1]) end)

  it("shares a fate along its axes", function()
    local y = drop(nd.ones({ 50, 7 }), { axes = { 1 } })[1]
    assert.close(y:min({ axis = 1 }), y:max({ axis = 1 }), 0)
    assert.close({ 0, 2 }, nd.concat(y:min(), y:max(), { dim = 0 }), 0)
  end)

  it("draws the same on any number of threads", function()
    threads.agree(function() return drop(nd.ones({ 70001 }), {}) end)
  end)
end)

describe("a normalisation layer", function()
  local function batch_norm(x, gamma, beta)
    return nd.BatchNorm(x, gamma, beta, nd.zeros_like(gamma), nd.ones_like(gamma), { fix_gamma = false })
  end

  it("is accurate for values near 1e4", function()
    local x = (nd.arange(4096) % 2 * 2 + 9999):reshape({ 1, -1 })
    local signs, one, zero = x - 10000, nd.ones({ 1 }), nd.zeros({ 1 })
    assert.close(signs, nd.LayerNorm(x, nd.ones({ 4096 }), nd.zeros({ 4096 }), { eps = 0 }))
    assert.close(signs.T / math.sqrt(1.001), trained(batch_norm, { x.T, one, zero })[1])
  end)

  it("scales lines whose squares are past float32's range, or too many for its sums", function()
    for _, size in ipairs { 1e-30, 1e30 } do
      local signs, ones = nd.array { { -1, 1 } }:tile { 1, 40 }, nd.ones { 80 }
      assert.close(signs, nd.LayerNorm(signs * size, ones, ones * 0, { eps = 0 }))
      assert.close(signs, nd.contrib.rms_norm(signs * size, ones, { eps = 0 }))
    end
    assert.near(1, nd.contrib.rms_norm(nd.full({ 1 << 20 }, 1.1), nd.ones { 1 << 20 }, { eps = 0 }):item(1), 1e-6)
  end)

  it("by the root mean square has a layer, with a gamma and no beta", function()
    local layer = mx.nn.RMSNorm { gamma_initializer = mx.init.Constant(2) }:initialize()
    assert.close({ { 0.4, -2.8 } }, layer(nd.array { { 1, -7 } }))
    assert.same({ { 2 } }, { layer.gamma.shape, layer:collect_params().beta })
  end)

  it("updates the running statistics in the training forward, and only then", function()
    local x, gamma, mean, variance = nd.array({ { 1 }, { 5 } }), nd.ones({ 1 }), nd.zeros({ 1 }), nd.ones({ 1 })
    nd.BatchNorm(x, gamma, gamma, mean, variance)
    autograd.train_mode(function()
      nd.BatchNorm(nd.zeros({ 0, 1 }), gamma, gamma, mean, variance)
      nd.BatchNorm(x, gamma, gamma, mean, variance)
    end)
    assert.close({ 0.3 }, mean)
    assert.close({ 1.3 }, variance)
  end)

  it("reports the variance itself as BatchNorm_v1", function()
    local one = nd.ones({ 1 })
    local outputs = autograd.train_mode(function()
      return nd.BatchNorm_v1(nd.array({ { 1 }, { 5 } }), one, one, one:copy(), one:copy(), { output_mean_var = true })
    end)
    assert.close({ 4 }, outputs[3])
  end)

  it("gives the same bits on any number of threads", function()
    local x, head = normal(9, 24, 24, 24):astype("float64"), normal(9, 24, 24, 24):astype("float64")
    local gamma, beta = normal(24):astype("float64"), normal(24):astype("float64")
    for _, layer in ipairs({ batch_norm, nd.LayerNorm, nd.InstanceNorm }) do
      threads.agree(function() return trained(layer, { core.to_channels_last(x), gamma, beta }, head) end)
    end
  end)
end)

describe("a loss", function()
  local with_logits = nd.contrib.softmax_cross_entropy_with_logits

  it("is exact for scores of 1e4", function()
    local scores, labels = nd.array({ { 1e4, -1e4 }, { 1e4, 1e4 } }), nd.array({ 1, 0 })
    local loss, gradient = table.unpack(trained(function(x) return with_logits(x, labels) end, { scores }))
    assert.close({ 1, 1 }, loss / nd.array({ 2e4, math.log(2) }))
    assert.close({ { 1, -1 }, { -0.5, 0.5 } }, gradient)
  end)

  it("gives a bad label and the range", function()
    for _, label in ipairs({ -1, 3, 1.5 }) do
      assert.fails_with(function() return with_logits(nd.zeros({ 1, 3 }), nd.array({ label })) end,
        "softmax_cross_entropy_with_logits", "from 0 to 2", "got " .. label)
    end
  end)

  it("heeds the head gradient of SoftmaxOutput only with out_grad", function()
    for out_grad, expected in pairs({ [false] = { { -0.5, 0.5 } }, [true] = { { -1, 2 } } }) do
      local function head(x) return nd.SoftmaxOutput(x, nd.zeros({ 1 }), { out_grad = out_grad }) end
      assert.close(expected, trained(head, { nd.zeros({ 1, 2 }) }, nd.array({ { 2, 4 } }))[2])
    end
  end)
end)
