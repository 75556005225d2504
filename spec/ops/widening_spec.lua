-- Operators that compute narrow dtypes in wide ones, a part at a time.
require "spec.support.assertions"
local core = require "mx.core"
local mx = require "mx"
local nd = mx.nd

local WIDE = { bool = "int64", uint8 = "int64", int32 = "int64", bfloat16 = "float32" }
local SHAPE = { 13, 3, 67, 259 } -- Several slabs, and a shorter last one.
local SPARE_BYTES = 2 << 20

local function pool(kind) return function(x) return nd.Pooling(x, { kernel = { 2, 2 }, pool_type = kind }) end end

local CALLS = {
  sum = nd.sum,
  ["sum of columns"] = function(x) return x:sum { axis = { 0, 2 } } end,
  ["sum of short rows"] = function(x) return x:reshape { -1, 7 }:sum(1) end,
  ["mean of short columns"] = function(x) return x:reshape { -1, 7 }:mean(0) end,
  max = function(x) return x:max { axis = { 1, 3 } } end,
  norm = nd.norm,
  variance = function(x) return nd.moments(x, { axes = { 0, 2, 3 } })[2] end,
  argmax = function(x) return x:argmax { dtype = "int32" } end,
  ["argmin of columns"] = function(x) return x:argmin { axis = 2, dtype = "int32" } end,
  cumsum = nd.cumsum,
  ["cumsum of columns"] = function(x) return x:cumsum { axis = 2 } end,
  ["cumsum of short rows"] = function(x) return x:reshape { -1, 7 }:cumsum { axis = 0 } end,
  clip = function(x) return x:clip(1, 50) end,
  where = function(x) return nd.where(x, x, x) end,
  ["where, by rows"] = function(x) return nd.where(nd.arange(#x) % 2, x, x) end,
  add_n = function(x) return nd.add_n(x, x, x) end,
  topk = function(x) return x:topk { k = 2 } end,
  take = function(x) return nd.take(nd.arange(100):sin(), x) end,
  one_hot = function(x) return nd.one_hot(x, { depth = 2, dtype = "uint8" }) end,
  boolean_mask = function(x) return nd.contrib.boolean_mask(x:reshape { -1 }, x:reshape { -1 }) end,
  allclose = function(x) return nd.contrib.allclose(x, x) end,
  UpSampling = function(x) return nd.UpSampling(x, { scale = 2, sample_type = "nearest" }) end,
  normalize = function(x) return nd._image_normalize(x, { mean = { 0, -1, -2 } }) end,
  softmax = function(x) return x:softmax { dtype = "float32" } end,
  ["max pooling"] = pool "max",
  ["average pooling"] = pool "avg",
}

local function extra_bytes(call, x)
  collectgarbage()
  mx.memory.trim()
  local before = mx.memory.stats().live
  local result = call(x)
  local stats = mx.memory.stats()
  assert(stats.live > before)
  return stats.peak - stats.live, result
end

local function assert_same_values(wide, narrow)
  assert.equal(0, wide:astype(narrow.dtype):ne(narrow):astype "int64":sum():item())
end

for dtype, wide in pairs(WIDE) do
  describe("in " .. dtype .. ",", function()
    local x, widened
    lazy_setup(function()
      mx.random.seed(1)
      x = nd.random.randint(0, dtype == "bool" and 2 or 80, { shape = SHAPE }):astype(dtype)
      widened = x:astype(wide)
    end)

    for name, call in pairs(CALLS) do
      it(("%s needs little memory, and gives what it does in %s"):format(name, wide), function()
        local bytes, result = extra_bytes(call, x)
        assert.is_true(bytes < SPARE_BYTES, bytes .. " bytes")
        assert_same_values(call(widened), result)
      end)
    end

    it("slabs follow channels-last storage, requests and outputs that are inputs", function()
      for _, name in ipairs { "clip", "where", "where, by rows", "max pooling", "UpSampling", "topk", "max" } do
        assert_same_values(CALLS[name](x), CALLS[name](core.to_channels_last(x)))
      end
      local out = x:copy()
      assert_same_values(widened:clip(0, 9) + widened, nd.clip(x, 0, 9, { out = out, req = "add" }))
      out = x:copy()
      assert_same_values(widened:clip(0, 9), nd.clip(out, 0, 9, { out = out }))
    end)
  end)
end

describe("slabs of bfloat16", function()
  local function results(fn, x)
    x:attach_grad()
    local y = mx.autograd.record(function() return fn(x) end)
    y:backward(nd.arange(y.size):sin():reshape(y.shape):astype "bfloat16":astype(y.dtype))
    return y, x.grad
  end

  local function adaptive(x) return nd.contrib.AdaptiveAvgPooling2D(x, { output_size = { 5, 7 } }) end
  local function global(x) return nd.Pooling(x, { global_pool = true, pool_type = "avg" }) end
  local calls = { clip = CALLS.clip, max = pool "max", avg = pool "avg", adaptive = adaptive, global = global }
  for name, fn in pairs(calls) do
    it("give float32's gradient of " .. name .. ", in either layout and in a plan", function()
      mx.random.seed(1)
      local x = nd.random.uniform(0, 80, { shape = SHAPE }):astype "bfloat16"
      local wide_y, wide_dx = results(fn, x:astype "float32")
      for _, run in ipairs { fn, mx.compile(fn) } do
        for _, input in ipairs { x, core.to_channels_last(x) } do
          local y, dx = results(run, input)
          assert_same_values(wide_y, y)
          assert_same_values(wide_dx, dx)
        end
      end
    end)
  end
end)

describe("the gradient of a bfloat16 cumsum", function()
  it("runs from the far end, over many blocks", function()
    local x = nd.zeros({ 256, 3 }, { dtype = "bfloat16" })
    x:attach_grad()
    mx.autograd.record(function() return x:cumsum { axis = 0 } end):backward()
    assert.same(nd.arange(256, 0, -1):totable(), x.grad.T[3]:totable())
  end)
end)
