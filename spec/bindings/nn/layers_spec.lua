-- What Gluon cannot vouch for: it lacks these, draws them at random or gets them wrong.
require "spec.support.assertions"
local mx = require "mx"
local nd, nn, loss, autograd = mx.nd, mx.nn, mx.loss, mx.autograd

describe("an index one past either end", function()
  for _, bad in ipairs { -1, 3 } do
    local indices = nd.array { 0, bad }
    it(("(%d) is an error in a layer or loss"):format(bad), function()
      assert.fails_with(function() nn.Embedding(3, 2):initialize()(indices) end, tostring(bad), "Embedding")
      for _, from_logits in ipairs { false, true } do
        local loss_fn = loss.SoftmaxCrossEntropyLoss { from_logits = from_logits }
        assert.fails_with(function() loss_fn(nd.ones { 2, 3 }, indices) end, tostring(bad), "SoftmaxCrossEntropyLoss")
      end
    end)
  end
end)

describe("layers", function()
  it("make an integer of a whole float", function()
    assert.equal("integer", math.type(nn.Dense(64 / 2).units))
    assert.matches("^Dense%(32%)", tostring(nn.Dense(64 / 2)))
  end)

  it("have a SyncBatchNorm for one device", function()
    local x = nd.array { { 1 }, { 3 } }
    local function train(layer) return autograd.record(function() return layer(x) end) end
    assert.close({ { -1 }, { 1 } }, train(nn.SyncBatchNorm(1):initialize()), 1e-4)
    assert.fails_with(function() train(nn.SyncBatchNorm { num_devices = 2 }:initialize()) end, "one device")
    local on_two = nn.SyncBatchNorm():initialize { ctx = { mx.cpu(0), mx.cpu(1) } }
    assert.fails_with(function() train(on_two) end, "one device")
  end)

  it("drop elements only in training", function()
    local layer, x = nn.Dropout(0.25), nd.ones { 100, 100 }
    mx.random.seed(1)
    assert.equal(1, layer(x):min():item())
    local y = autograd.train_mode(function() return layer(x) end)
    assert.near(0.25, y:eq(0):mean():item(), 0.02)
    assert.close(4 / 3, y:max():item())
  end)

  it("give SELU its true gradient", function()
    local x, scale, alpha = nd.array { -1, 2 }, 1.0507009873554805, 1.6732632423543772
    x:attach_grad()
    local y = autograd.record(function() return nn.SELU()(x) end)
    y:backward()
    assert.close({ scale * alpha * (math.exp(-1) - 1), scale * 2 }, y)
    assert.close({ scale * alpha * math.exp(-1), scale }, x.grad)
  end)

  it("transpose a convolution over three axes", function()
    local layer = nn.Conv3DTranspose(1, 2, { strides = 2 }):initialize "ones"
    assert.close(nd.full({ 1, 1, 2, 4, 2 }, 3), layer(nd.ones { 1, 3, 1, 2, 1 }))
  end)

  it("pass several values along a Sequential", function()
    local net = nn.Sequential(nn.Identity(), function(a, b) return a + b, a - b end):add(math.max)
    assert.same({ 3, 5 }, { #net, net(2, -3) })
  end)
end)

describe("losses", function()
  it("stay finite and accurate at large scores", function()
    local scores = nd.array { { 1e4, -1e4 }, { 1e4, -1e4 } }
    assert.close({ 0, 2e4 }, loss.SoftmaxCrossEntropyLoss()(scores, nd.array { 0, 1 }))
    assert.close({ 0, 1e4 }, loss.SigmoidBCELoss()(scores, nd.array { { 1, 0 }, { 0, 1 } }))
  end)

  it("have the true gradient at a score of zero", function()
    local score = nd.zeros { 2, 1 }
    score:attach_grad()
    autograd.record(function() return loss.SigmoidBCELoss()(score, nd.array({ 0, 1 }, { dtype = "int32" })) end)
        :backward()
    assert.close({ { 0.5 }, { -0.5 } }, score.grad)
  end)

  it("take a vector as a weight for each sample", function()
    local weights = nd.array { 1, 10 }
    assert.close({ 1, 10 }, loss.L1Loss()(nd.ones { 2, 2 }, nd.zeros { 2, 2 }, weights))
    assert.close(weights * math.log(2), loss.SoftmaxCELoss()(nd.ones { 2, 2 }, nd.zeros { 2 }, weights))
  end)

  it("give one value a sample where Gluon does not", function()
    local poisson = loss.PoissonNLLLoss { compute_full = true } (nd.array { 0, 1 }, nd.array { 0, 2 })
    assert.close({ 1, math.exp(1) - 2 + 2 * math.log(2) - 2 + math.log(4 * math.pi) / 2 }, poisson)
    local a, b = nd.array { { 3, 4 }, { 3, 4 } }, nd.array { { 2, 0 }, { 2, 0 } }
    assert.close({ 0.4, 0.5 }, loss.CosineEmbeddingLoss { margin = 0.1 } (a, b, nd.array { 1, -1 }))
  end)

  it("refuse labels of another size", function()
    assert.fails_with(function() loss.L2Loss()(nd.ones { 3, 2 }, nd.ones { 3 }) end, "(3) and (3, 2)", "L2Loss")
  end)
end)

describe("initializers", function()
  it("can be registered by name", function()
    mx.init.register(mx.init.Initializer:extend("Sevens", { fill = function(_, array) array[{}] = 7 end }))
    assert.close({ 7, 7 }, nn.Parameter { shape = 2 }:initialize "sevens":data())
    assert.fails_with(function() mx.init.register(nn.Dense) end, "subclass of Initializer")
  end)

  local function filled(initializer, shape)
    mx.random.seed(1)
    return nn.Parameter { shape = shape }:initialize(initializer):data()
  end

  it("draw with Gluon's spreads", function()
    local fan_in, fan_out = 30 * 9, 70 * 9
    for initializer, deviation in pairs {
      uniform = 0.07 / math.sqrt(3),
      normal = 0.01,
      xavier = math.sqrt(2 / (fan_in + fan_out)),
      [mx.init.Xavier("gaussian", "in", 2)] = math.sqrt(2 / fan_in),
      [mx.init.MSRAPrelu { factor_type = "out" }] = math.sqrt(2 / (1 + 0.25 ^ 2) / fan_out),
    } do
      assert.near(1, filled(initializer, { 70, 30, 3, 3 }):square():mean():sqrt():item() / deviation, 0.02)
    end
    assert.fails_with(function() filled("xavier", { 3 }) end, "Xavier", "2 or more axes")
  end)

  it("make orthogonal rows or columns", function()
    local wide, tall = filled(mx.init.Orthogonal(2), { 3, 5 }), filled(mx.init.Orthogonal(1, "normal"), { 5, 3 })
    assert.close(nd.eye(3) * 4, nd.dot(wide, wide.T))
    assert.close(nd.eye(3), nd.dot(tall.T, tall))
  end)

  it("write fixed patterns", function()
    assert.close({ 0, 0, 1, 1, 0, 0, 0, 0 }, filled("lstmbias", { 8 }))
    assert.close({ { 1, 2 }, { 1, 2 } }, filled(mx.init.Constant { 1, 2 }, { 2, 2 }))
    assert.close({ 3 / 16, 9 / 16, 9 / 16, 3 / 16 }, filled("bilinear", { 2, 1, 4, 4 })[{ 2, 1, 2 }])
    assert.close({ 5 }, filled(function(array) array[1] = 5 end, { 1 }))
  end)
end)

describe("nn.ModulatedDeformableConvolution", function()
  it("samples at the predicted offset, and weighs by twice the sigmoid", function()
    local layer = nn.ModulatedDeformableConvolution(1, { weight_initializer = "ones" }):initialize()
    layer.offset_bias:set_data { 0, 1, math.log(3) }
    assert.close({ 3, 4.5, 0 }, layer(nd.array { { { { 1, 2, 3 } } } }):reshape { -1 }:totable())
  end)
end)

describe("a fraction", function()
  it("is no index of an embedding, and no length of a sequence", function()
    local embedding, cell = nn.Embedding(3, 2):initialize(), nn.GRUCell(2):initialize()
    local function unroll(lengths) return cell:unroll(2, nd.ones { 1, 2, 3 }, { valid_length = lengths })[1] end
    for _, eager in ipairs { function(ids) return embedding(ids) end, unroll } do
      for _, run in ipairs { eager, mx.compile(eager) } do
        run(nd.array { 1 })
        assert.fails_with(function() run(nd.array { 1.5 }) end, "whole numbers, got 1.5")
      end
    end
  end)
end)
