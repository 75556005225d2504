-- The fused product and cross-entropy, against the two operators that it joins.
require "spec.support.assertions"
local mx = require "mx"

local nd, autograd = mx.nd, mx.autograd

local function normal(...) return nd.random.normal { shape = { ... } } end
local function labels(classes, ...) return nd.random.randint(0, classes, { shape = { ... } }) end

-- The losses, and the gradients of the arrays.
local function train(arrays, head, forward)
  for _, array in ipairs(arrays) do array:attach_grad() end
  local losses = autograd.record(forward)
  losses:backward(head)
  local results = { losses:detach() }
  for i, array in ipairs(arrays) do results[i + 1] = array.grad:copy() end
  return results
end

local function assert_all_close(expected, actual, tolerance)
  for i, array in ipairs(expected) do assert.close(array, actual[i], tolerance) end
end

describe("linear_cross_entropy", function()
  before_each(function() mx.random.seed(1) end)

  it("is a dense layer and its loss, over several tiles of rows and of classes", function()
    local x, weight, bias, label, head = normal(900, 5), normal(1600, 5) * 2, normal(1600), labels(1600, 900),
        normal(900)
    label[{ { 10, 40 } }] = -100
    local how = { ignore_label = -100, label_smoothing = 0.1 }
    local expected = train({ x, weight, bias }, head, function()
      return mx.loss.SoftmaxCrossEntropyLoss(how)(nd.FullyConnected(x, weight, bias, { num_hidden = 1600 }), label)
    end)
    x[20], how.no_bias = 0 / 0, false
    assert_all_close(expected, train({ x, weight, bias }, head, function()
      return nd.contrib.linear_cross_entropy(x, weight, label, bias, how)
    end), 1e-4)
  end)

  it("reads a quantized weight, to the second order", function()
    local x, bias, label = normal(2, 3, 32), normal(800), labels(800, 2, 3)
    local blocks = nd.contrib.quantize_weight(normal(800, 32), { format = "q4_0" })
    local function results(weight, format)
      return train({ x, bias }, nil, function()
        local losses = nd.contrib.linear_cross_entropy(x, weight, label, bias, { no_bias = false, format = format })
        return losses + (autograd.grad(losses, { x }, { create_graph = true })[1] ^ 2):mean { axis = 2 }
      end)
    end
    assert_all_close(results(nd.contrib.dequantize_weight(blocks, { format = "q4_0" })), results(blocks, "q4_0"))
  end)

  it("keeps the small gradient of a confident prediction", function()
    -- The scores are 20 and 0, so the slope is the second class's probability times the difference of the weights.
    local x, weight = nd.array { { 10 } }, nd.array { { 2 }, { 0 } }
    local grad = train({ x }, nil, function() return nd.contrib.linear_cross_entropy(x, weight, nd.array { 0 }) end)[2]
    assert.near(-2, grad:item() / math.exp(-20), 1e-4)
  end)

  it("trains in far less memory than the scores would take, and skips a frozen weight's gradient", function()
    local x, weight, label = normal(512, 4), normal(20000, 4), labels(20000, 512)
    collectgarbage()
    mx.memory.trim()
    local before = mx.memory.stats().live
    mx.profiler.start()
    train({ x }, nil, function() return nd.contrib.linear_cross_entropy(x, weight, label) end)
    mx.profiler.stop()
    local profile = mx.profiler.dumps()
    assert.is_true(mx.memory.stats().peak - before < 512 * 20000 * 4 / 10)
    assert.matches("cross_entropy_data", profile)
    assert.is_nil(profile:find "cross_entropy_parameters")
  end)
end)
