-- Kernels that read narrow dtypes as they are. Which ones run depends on the processor: see mx.features().bfloat16.
require "spec.support.assertions"
local mx = require "mx"
local autograd, nd, nn = mx.autograd, mx.nd, mx.nn

local ROUNDS = tonumber(os.getenv "MXLUA_ROUNDS") or 12
local random = math.random

local function noise(shape) return nd.random.normal { shape = shape }:astype "bfloat16" end
local function either(a, b) return random(2) == 1 and a or b end

local function widened(arrays)
  local wide = {}
  for i, array in ipairs(arrays) do wide[i] = array:astype "float64" end
  return wide
end

-- Rounding to bfloat16 moves a number by at most 2^-8 of itself. The rest allows for sums in float32.
local function assert_rounded(exact, got, what)
  assert.equal("bfloat16", got.dtype)
  local allowed = exact:abs() * 2 ^ -8 + exact:abs():max() * 2e-5
  assert.equal(0, (1 - (got:astype "float64" - exact):abs():le(allowed)):sum():item(), what)
end

local function results_of(fn, inputs, head)
  for _, input in ipairs(inputs) do input:attach_grad() end
  local y = autograd.record(function() return fn(table.unpack(inputs)) end)
  head = head or noise(y.shape)
  y:backward(head:astype(y.dtype))
  local results = { y }
  for i, input in ipairs(inputs) do results[i + 1] = input.grad end
  return results, head
end

local function check_with_gradients(fn, inputs)
  local got, head = results_of(fn, inputs)
  for i, exact in ipairs((results_of(fn, widened(inputs), head))) do
    local what = ("result %d for %s and %s"):format(i, inputs[1].shape, inputs[2].shape)
    assert_rounded(exact, got[i], what)
  end
end

local function check_convolution(operator, channels, image, settings)
  local groups, filters = settings.num_group or 1, settings.num_filter
  local weight = operator == "Convolution" and { filters, channels // groups } or { channels, filters // groups }
  table.move(settings.kernel, 1, #settings.kernel, 3, weight)
  settings.no_bias = random(2) == 1
  local inputs = { noise { random(2, 3), channels, table.unpack(image) }, noise(weight) }
  if not settings.no_bias then inputs[3] = noise { filters } end
  check_with_gradients(function(x, w, bias)
    return bias and nd[operator](x, w, bias, settings) or nd[operator](x, w, settings)
  end, inputs)
end

describe("in bfloat16, one rounding from float64,", function()
  local threads = mx.features().threads
  before_each(function()
    math.randomseed(1)
    mx.random.seed(1)
  end)
  after_each(function() mx.set_num_threads(threads) end)

  local function property(name, check)
    it(name, function()
      for _ = 1, ROUNDS do
        mx.set_num_threads(random(3))
        check()
      end
    end)
  end

  property("come 3x3 convolutions of many channels", function()
    local pad = random(0, 2)
    check_convolution(either("Convolution", "Deconvolution"), 16 * random(2), { random(8, 11), random(8, 11) },
      { kernel = { 3, 3 }, pad = { pad, pad }, num_filter = 16 * random(1, 3) })
  end)

  property("come convolutions of any kind", function()
    local groups, image = either(1, random(2, 17)), {}
    local settings = { kernel = {}, stride = {}, dilate = {}, pad = {}, num_group = groups }
    for axis = 1, either(2, random(3)) do
      local kernel, dilate = random(3), either(1, random(2))
      settings.kernel[axis], settings.dilate[axis], settings.stride[axis] = kernel, dilate, random(2)
      settings.pad[axis], image[axis] = random(0, kernel // 2), (kernel - 1) * dilate + random(2, 5)
    end
    local width = groups > 1 and either(1, 3) or 40
    settings.num_filter = groups * random(width)
    check_convolution(either("Convolution", "Deconvolution"), groups * random(width), image, settings)
  end)

  it("comes a flat 3-D convolution, whose images are turned for a 2-D method", function()
    check_convolution("Convolution", 16, { 1, 12, 12 }, { kernel = { 1, 3, 3 }, pad = { 0, 1, 1 }, num_filter = 16 })
  end)

  it("come awkward shapes, which a library has been known to get wrong", function()
    check_convolution("Convolution", 38, { 3, 4 },
      { kernel = { 2, 2 }, dilate = { 2, 1 }, pad = { 1, 1 }, num_filter = 66 })
    check_convolution("Convolution", 66, { 2, 5, 3 },
      { kernel = { 2, 3, 2 }, stride = { 2, 1, 1 }, pad = { 1, 0, 1 }, num_filter = 21, num_group = 3 })
    check_convolution("Convolution", 3, { 2, 1, 4 },
      { kernel = { 2, 1, 3 }, stride = { 2, 1, 3 }, pad = { 1, 0, 1 }, num_filter = 66 })
    check_with_gradients(nd.batch_dot, { noise { 5, 752, 96 }, noise { 5, 96, 1 } })
  end)

  local function sizes() return either(random(4), random(60, 90)), random(64, 130), random(64, 130) end

  property("come dense layers", function()
    local m, n, k = sizes()
    check_with_gradients(function(x, w, bias) return nd.FullyConnected(x, w, bias, { num_hidden = n }) end,
      { noise { m, k }, noise { n, k }, noise { n } })
  end)

  for operator, batch in pairs { dot = {}, batch_dot = { 3 } } do
    property("comes " .. operator, function()
      local m, n, k = sizes()
      local flags = { transpose_a = random(2) == 1, transpose_b = random(2) == 1 }
      local function matrices(rows, columns, transposed)
        return noise(table.move(transposed and { columns, rows } or { rows, columns }, 1, 2, #batch + 1, { batch[1] }))
      end
      check_with_gradients(function(a, b) return nd[operator](a, b, flags) end,
        { matrices(m, k, flags.transpose_a), matrices(k, n, flags.transpose_b) })
    end)
  end
end)

describe("bfloat16 work whose terms do not pair up", function()
  local function ones(shape) return nd.ones(shape, { dtype = "bfloat16" }) end
  local function range(x) return { x:min():item(), x:max():item() } end
  local function results_on_ones(fn, ...)
    local inputs = { ... }
    return (results_of(fn, inputs, fn(...):ones_like()))
  end

  it("is right for an odd inner size, in a product or either gradient", function()
    local threads = mx.features().threads
    finally(function() mx.set_num_threads(threads) end)
    mx.set_num_threads(2)
    local function dense(x, w) return nd.FullyConnected(x, w, { num_hidden = #w, no_bias = true }) end
    assert.same({ 63, 63 }, range(results_on_ones(dense, ones { 63, 128 }, ones { 39, 128 })[3]))
    assert.same({ 63, 63 }, range(results_on_ones(dense, ones { 64, 128 }, ones { 63, 128 })[2]))
    assert.same({ 63, 63 }, range(nd.dot(ones { 34, 63 }, ones { 63, 255 })))
    assert.same({ 63, 63 }, range(nd.batch_dot(ones { 3, 34, 63 }, ones { 3, 63, 255 })))
  end)

  it("is right for a dilated depthwise convolution", function()
    local settings = { kernel = { 3, 3 }, dilate = { 2, 2 }, pad = { 2, 2 }, num_filter = 32, num_group = 32 }
    settings.no_bias = true
    local function convolve(x, w) return nd.Convolution(x, w, settings) end
    local weight_grad = results_on_ones(convolve, ones { 2, 32, 32, 32 }, ones { 32, 1, 3, 3 })[3]
    assert.same({ 2 * 30 * 30, 2 * 32 * 32 }, range(weight_grad))
  end)
end)

describe("a fused bfloat16 layer", function()
  local layers = {
    { nn.Conv2D(16, 3, { padding = 1 }), { 2, 16, 12, 12 } },
    { nn.Conv2D(16, 1), { 2, 16, 5, 5 } },
    { nn.Conv3D(16, { 1, 3, 3 }, { padding = { 0, 1, 1 } }), { 2, 16, 1, 12, 12 } },
    { nn.Dense(70), { 2, 70 } },
    { nn.Dense(70), { 60, 70 } },
  }
  for _, case in ipairs(layers) do
    local layer, shape = table.unpack(case)
    it("adds its residual, and keeps NaN through relu, on " .. table.concat(shape, "x"), function()
      mx.random.seed(1)
      local x, residual = noise(shape), noise(shape)
      residual:reshape { -1 }[1] = 0 / 0
      layer:initialize()(x:astype "float32")
      layer.bias:set_data(noise(layer.bias.shape):astype "float32")
      layer:cast "bfloat16"
      local got = mx.compile(function(a, b) return (layer(a) + b):relu() end)(x, residual):reshape { -1 }
      layer:cast "float64"
      local product = layer(x:astype "float64"):reshape { -1 }
      local exact = (product + residual:astype "float64":reshape { -1 }):relu()
      -- The product may be rounded before the sum, as it is when the two run apart.
      local is_near = (got:astype "float64" - exact):abs():le((exact + product:abs()) * 2 ^ -8 + 1e-4)
      assert.equal(got.size - 1, is_near:sum():item())
      assert.are_not.equal(got:item(1), got:item(1))
    end)
  end
end)

describe("elementwise arithmetic", function()
  local wide = { bfloat16 = "float32", float16 = "float32", int8 = "int64", uint8 = "int64", int32 = "int64" }
  for dtype, own in pairs(wide) do
    local function array(shape) return nd.random.uniform(-100, 100, { shape = shape }):astype(dtype) end

    it(("in %s is that in %s, narrowed, over many tiles and however it broadcasts"):format(dtype, own), function()
      local shapes = { { 3, 1100 }, { 1100 }, { 3, 1 }, { 1 } }
      for _, left in ipairs(shapes) do
        for _, right in ipairs(shapes) do
          local a, b = array(left), array(right)
          local expected = nd.broadcast_sub(a:astype(own), b:astype(own)):astype(dtype)
          assert.same(expected:totable(), nd.broadcast_sub(a, b):totable())
        end
      end
      local x = array { 1100 }
      local expected = (7 - x:astype(own)):astype(dtype)
      assert.same(expected:totable(), nd._rminus_scalar(x, { scalar = 7, out = x }):totable())
    end)

    it(("in %s needs no memory beside its result"):format(dtype), function()
      local x <close> = nd.zeros(1 << 22, { dtype = dtype })
      collectgarbage()
      mx.memory.trim()
      mx.memory.set_limit(mx.memory.stats().live + (1 << 20))
      local ok, message = pcall(nd.elemwise_add, x, x, { out = x })
      mx.memory.set_limit(0)
      assert.is_true(ok, message)
    end)
  end

  for _, dtype in ipairs { "bfloat16", "float16" } do
    it(("in %s gives the same bits fused as apart"):format(dtype), function()
      local function formula(a, b) return ((a * 1.2345 + b):tanh() - 1e-6 / b):abs() * a end
      local a, b = noise { 3, 2500 }:astype(dtype), noise { 3, 1 }:astype(dtype)
      local compiled = mx.compile(formula)
      compiled(a, b)
      mx.profiler.reset()
      mx.profiler.start()
      local fused = compiled(a, b)
      mx.profiler.stop()
      assert.equal("_fused_pointwise", mx.profiler.stats()[1].name)
      assert.same(formula(a, b):totable(), fused:totable())
    end)
  end
end)
