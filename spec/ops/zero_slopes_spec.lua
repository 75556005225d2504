-- Where a zero meets an infinity or a NaN in a gradient.
require "spec.support.assertions"
local mx = require "mx"
local autograd, nd = mx.autograd, mx.nd

local NAN, INF = 0 / 0, math.huge

local function gradient(fn, at, arriving)
  local x = nd.full({ 2 }, at)
  x:attach_grad()
  local y = autograd.record(function() return fn(x) end)
  y:backward(nd.full(y.shape, arriving))
  return x.grad:item(1)
end

local function pooled(x)
  return nd.Pooling(x:reshape { 1, 1, 2 }, { kernel = { 2 }, pool_type = "lp", p_value = 2 })
end

-- Each is flat at 0.
local FLAT = {
  ["x * 0"] = function(x) return x * 0 end,
  ["x * zeros"] = function(x) return x * x:zeros_like() end,
  ["zeros * x"] = function(x) return nd.elemwise_mul(x:zeros_like(), x) end,
  ["x / inf"] = function(x) return x / INF end,
  ["0 / (x + 1)"] = function(x) return 0 / (x + 1) end,
  ["x ^ 2"] = function(x) return x ^ 2 end,
  ["x ^ 0"] = function(x) return x ^ 0 end,
  ["1 ^ x"] = function(x) return 1 ^ x end,
  square = nd.square,
  abs = nd.abs,
  norm = nd.norm,
  prod = nd.prod,
  variance = function(x) return nd.moments(x)[2] end,
  ["lp pooling"] = pooled,
}

for mode, prepare in pairs { eager = function(fn) return fn end, compiled = mx.compile } do
  describe("in " .. mode .. " code,", function()
    for name, fn in pairs(FLAT) do
      it("a NaN goes back through the zero slope of " .. name, function()
        assert.close(NAN, gradient(prepare(fn), 0, NAN))
        assert.equal(0, gradient(prepare(fn), 0, 1))
      end)
    end

    it("a zero that arrives cancels an infinite or NaN slope", function()
      assert.equal(0, gradient(prepare(nd.log), 0, 0))
      assert.equal(0, gradient(prepare(nd.sqrt), -1, 0))
      assert.equal(0, gradient(prepare(function(x) return x * NAN end), 1, 0))
    end)

    it("a zero slope cancels an infinity", function()
      assert.equal(0, gradient(prepare(function(x) return (x * x):sqrt() end), 0, 1))
    end)

    it("an element that was not selected gets no gradient", function()
      assert.equal(0, gradient(prepare(nd.relu), -1, NAN))
      assert.equal(0, gradient(prepare(function(x) return x:maximum(0) end), -1, NAN))
      assert.equal(0, gradient(prepare(function(x) return x:clip(0, 1) end), -1, NAN))
    end)
  end)
end

describe("a second derivative", function()
  it("passes a NaN through a first one that is zero", function()
    local function slope(x) return autograd.grad({ (x * x * 0):sum() }, { x }, { create_graph = true })[1] end
    assert.close(NAN, gradient(slope, 1, NAN))
  end)
end)
