require "spec.support.assertions"
local mx = require "mx"
local amp, autograd, nd, nn = mx.amp, mx.autograd, mx.nd, mx.nn

describe("mx.amp", function()
  after_each(function() amp.init "float32" end)

  it("narrows products, widens sums and mixtures, and has plans of its own", function()
    local a = nd.ones { 2, 2 }
    local compiled = mx.compile(function(x) return nd.dot(x, x) end)
    assert.equal("float32", compiled(a).dtype)
    amp.init "bfloat16"
    local product = compiled(a)
    assert.same({ "bfloat16", "bfloat16" }, { product.dtype, product:relu().dtype })
    assert.same({ "float32", "float32" }, { product:sum().dtype, nd.concat(product, a).dtype })
    assert.equal("float32", nd.linalg.trsm(a, product).dtype)
  end)

  it("gives float32 parameters gradients near the float32 ones", function()
    mx.random.seed(1)
    local net = nn.Sequential { nn.Conv2D(4, 3), nn.BatchNorm(), nn.Activation "tanh", nn.Dense(3) }:initialize()
    local x, y, loss_of = nd.random.normal { shape = { 8, 2, 5, 5 } }, nd.zeros(8), mx.loss.SoftmaxCrossEntropyLoss()
    local function gradient()
      autograd.record(function() return loss_of(net(x), y) end):backward()
      return net:collect_params()["0.weight"]:grad():copy()
    end
    local exact = gradient()
    amp.init "bfloat16"
    local mixed = gradient()
    local error = ((mixed - exact):norm() / exact:norm()):item()
    assert.equal("float32", mixed.dtype)
    assert.is_true(error > 0 and error < 0.03)
  end)

  for way, wrap in pairs { eagerly = function(step) return step end, compiled = mx.compile } do
    it("skips steps that overflow float16, and adapts the scale, " .. way, function()
      amp.init "float16"
      local net = nn.Dense(1, { use_bias = false, weight_initializer = "ones" }):initialize()
      local trainer = mx.Trainer(net:collect_params(), "sgd", { learning_rate = 0.25 })
      amp.init_trainer(trainer, { init_scale = 2 ^ 17, scale_window = 2 })
      local step = wrap(function(x)
        autograd.record(function() return amp.scale_loss(net(x), trainer) end):backward()
        trainer:step(1)
      end)
      -- float16 ends at 65504. The scales are 2^17, 2^16, 2^15, 2^15, 2^16 and 2^15.
      for _, weight in ipairs { 1, 1, 0.75, 0.5, 0.5, 0.25 } do
        step(nd.ones { 1, 1 })
        assert.equal(weight, net.weight:data():item())
      end
    end)
  end
end)
