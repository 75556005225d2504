-- The block formats against the gguf package, and products with them against float64. int8_test.c has the kernels.
require("spec.support.assertions")
local mx = require("mx")

local nd, contrib = mx.nd, mx.nd.contrib
local recorded = nd.load("spec/fixtures/quantized.npz")
local FORMATS = { "q4_0", "q4_1", "q5_0", "q5_1", "q8_0", "q4_k", "q5_k", "q6_k" }

local function dense(x, blocks, format)
  return contrib.quantized_dense(x, blocks, { format = format, no_bias = true })
end

-- Rounding these to int8 changes nothing, as each 32 have 127 for their largest.
local function whole_rows(rows, length)
  local x = nd.round(nd.random.uniform(-127, 127, { shape = { rows, length // 32, 32 } }))
  x[{ {}, {}, 7 }] = -127
  return x:reshape({ rows, length }) / 128
end

describe("#quantized weights", function()
  before_each(function() mx.random.seed(1) end)

  for _, format in ipairs(FORMATS) do
    local blocks, values = recorded[format .. "_blocks"], recorded[format .. "_values"]

    it("are read exactly in " .. format, function()
      assert.same(values:totable(), contrib.dequantize_weight(blocks, format):totable())
      local ids = nd.array({ { 4, 0 }, { 4, 2 } }, { dtype = "int32" })
      for _, dtype in ipairs({ "float32", "bfloat16", "float64" }) do
        assert.close(nd.take(values, ids):astype(dtype), contrib.quantized_lookup(ids, blocks, format, dtype), 0)
      end
    end)

    it("multiply, and give the data's gradient, in " .. format, function()
      local weight = values:astype("float64")
      for _, rows in ipairs({ 1, 3, 19 }) do
        local x, dy = whole_rows(rows, 512), nd.random.normal({ shape = { rows, 5 } })
        x:attach_grad()
        local y = mx.autograd.record(function() return dense(x, blocks, format) end)
        y:backward(dy)
        assert.close(nd.dot(x:astype("float64"), weight, { transpose_b = true }), y, 1e-4)
        assert.close(nd.dot(dy:astype("float64"), weight), x.grad)
      end
    end)

    it("keep NaN and infinity to their rows, and never make them finite, in " .. format, function()
      for _, rows in ipairs({ 4, 9 }) do
        local x = nd.ones({ rows, 512 })
        x[{ 1, 1 }], x[{ 2, 300 }], x[{ 4, 512 }] = 0 / 0, math.huge, -math.huge
        for _, weight in ipairs({ blocks, nd.zeros_like(blocks) }) do
          for row, results in ipairs(dense(x, weight, format):totable()) do
            for _, y in ipairs(results) do assert.equal(row == 3 or row > 4, y - y == 0) end
          end
        end
      end
    end)
  end

  for _, format in ipairs({ "q8_0", "q4_0" }) do
    it("are made as ggml makes them in " .. format, function()
      assert.same(recorded[format .. "_encoded"]:totable(), contrib.quantize_weight(recorded.floats, format):totable())
      local narrow = recorded.floats:astype("bfloat16")
      local expected = contrib.quantize_weight(narrow:astype("float32"), format)
      assert.close(expected, contrib.quantize_weight(narrow, format), 0)
    end)

    it("cannot hold NaN, infinity or a huge value in " .. format, function()
      for _, value in ipairs({ 0 / 0, math.huge, -1e7 }) do
        local weight = nd.ones({ 3, 64 })
        weight[{ 2, 40 }] = value
        assert.fails_with(function() contrib.quantize_weight(weight, format) end, "quantize_weight", "NaN", format)
      end
    end)
  end

  it("are multiplied a slab at a time, in float64 and for the gradient", function()
    local blocks = contrib.quantize_weight(nd.random.normal({ shape = { 600, 4096 } }) / 64, "q4_0")
    local weight, options = contrib.dequantize_weight(blocks, "q4_0", "float64"), { dtype = "float64" }
    local x, bias = whole_rows(3, 4096):astype("float64"), nd.arange(600, options)
    x:attach_grad()
    local y = mx.autograd.record(function() return contrib.quantized_dense(x, blocks, bias, "q4_0") end)
    y:backward(y:detach())
    assert.close(nd.FullyConnected(x, weight, bias, 600), y, 1e-12)
    assert.close(nd.dot(y, weight), x.grad, 1e-9)
  end)

  it("give the bias for no features, and a zero gradient for no units", function()
    local function none(rows, blocks) return nd.zeros({ rows, blocks, 34 }, { dtype = "uint8" }) end
    for _, rows in ipairs({ 1, 7 }) do
      local y = contrib.quantized_dense(nd.zeros({ rows, 0 }), none(2, 0), nd.array({ 1, 2 }), "q8_0")
      assert.close(nd.array({ { 1, 2 } }):tile({ reps = { rows, 1 } }), y)
    end
    local x = nd.ones({ 2, 32 })
    x:attach_grad()
    x.grad[{}] = 0 / 0
    mx.autograd.record(function() return dense(x, none(0, 1), "q8_0") end):backward()
    assert.close(nd.zeros({ 2, 32 }), x.grad)
  end)
end)
