require "spec.support.assertions"
local mx = require "mx"
local nd, random = mx.nd, mx.nd.random

local COUNT = 40000

-- A mean over COUNT draws lies within five standard errors of its expectation.
local function assert_mean(expected, variance, samples)
  assert.near(expected, samples:astype "float64":mean():item(), 5 * math.sqrt(variance / samples.size))
end

local function assert_shares(shares, samples)
  for value, share in pairs(shares) do assert_mean(share, share * (1 - share), samples:eq(value)) end
end

describe("samplers", function()
  before_each(function() mx.random.seed(7) end)

  for _, dtype in ipairs { "float32", "float64" } do
    it("have the moments of the uniform distribution in " .. dtype, function()
      local x = random.uniform(2, 5, { shape = { COUNT }, dtype = dtype })
      assert_mean(1 / 2, 1 / 12, (x - 2) / 3)
      assert_mean(1 / 3, 4 / 45, ((x - 2) / 3):square())
    end)

    it("have the moments of the normal distribution in " .. dtype, function()
      local z = (random.normal(1, 3, { shape = { COUNT }, dtype = dtype }) - 1) / 3
      for power, moment in ipairs { { 0, 1 }, { 1, 2 }, { 0, 15 }, { 3, 96 } } do
        assert_mean(moment[1], moment[2], z ^ power)
      end
      for _, lag in ipairs { 1, 4, 64, 128 } do assert_mean(0, 1, z[{ { 1, -1 - lag } }] * z[{ { 1 + lag, -1 } }]) end
    end)
  end

  -- The parameters, and then the mean, the variance and the excess kurtosis.
  for _, example in ipairs {
    { "exponential", { 2 }, 2, 4, 6 },
    { "gamma", { 0.3, 2 }, 0.6, 1.2, 20 },
    { "gamma", { 9, 0.5 }, 4.5, 2.25, 6 / 9 },
    { "poisson", { 0.7 }, 0.7, 0.7, 1 / 0.7 },
    { "poisson", { 11 }, 11, 11, 1 / 11 },
    { "poisson", { 4e6 }, 4e6, 4e6, 0 },
    { "poisson", { 1e12 }, 1e12, 1e12, 0 },
    { "negative_binomial", { 3, 0.4 }, 4.5, 11.25, 2 + 1 / 11.25 },
    { "generalized_negative_binomial", { 2, 0.5 }, 2, 4, 3.25 },
    { "generalized_negative_binomial", { 2, 0 }, 2, 2, 0.5 },
    { "uniform", { 2, 5 }, 3.5, 0.75, -1.2 },
    { "normal", { 1, 3 }, 1, 9, 0 },
  } do
    local name, parameters, mean, variance, kurtosis = table.unpack(example)
    it(("have the moments of %s(%s), in each form"):format(name, table.concat(parameters, ", ")), function()
      local function check(x)
        assert_mean(mean, variance, x)
        assert_mean(variance, (kurtosis + 2) * variance ^ 2, (x - mean):square())
      end
      local named, numbers, arrays = { shape = { COUNT // 2 }, dtype = "float64" }, {}, {}
      for i, x in ipairs(parameters) do numbers[i], arrays[i] = x, nd.array({ 1, x }, { dtype = "float64" }) end
      numbers[#numbers + 1], arrays[#arrays + 1] = named, named
      check(random[name](table.unpack(numbers)))
      check(random[name](table.unpack(arrays))[2])
      local first = name == "exponential" and 1 / parameters[1] or parameters[1]
      check(random[name .. "_like"](nd.zeros(named), first, parameters[2]))
    end)
  end

  it("give each count its Poisson probability, on both sides of the change of method", function()
    for _, mean in ipairs { 9.5, 10 } do
      local shares, share = {}, math.exp(-mean)
      for count = 0, 20 do
        shares[count] = count > 2 and share or nil
        share = share * mean / (count + 1)
      end
      assert_shares(shares, random.poisson(mean, { shape = { COUNT } }))
    end
  end)

  it("take MXNet's names for arrays of parameters, and compose", function()
    local zero, where = nd.zeros { 2 }, nd.array { 5, 7 }
    assert.close({ { 5, 5, 5 }, { 7, 7, 7 } }, random.normal { loc = where, scale = zero, shape = 3 })
    assert.close({ 5, 7 }, random.normal(where, { scale = zero }))
    assert.close({ { 4, 4, 4 }, { 4, 4, 4 } }, random.randn(2, 3, { loc = 4, scale = 0 }))
    assert_mean(3, 9, random.exponential { scale = 3, shape = COUNT })
    local drawn = mx.sym.random.gamma(mx.sym.var "a", mx.sym.var "b", { shape = 4 })
    assert.same({ { 2, 4 } }, (select(2, drawn:infer_shape { a = { 2 } })))
    assert.same({ { 3 } }, (select(2, mx.sym.random.poisson(2, { shape = 3 }):infer_shape {})))
  end)

  it("name a parameter that is out of range", function()
    assert.fails_with(function() random.gamma(1, -2) end, "_random_gamma", "alpha and beta above 0, got 1 and -2")
    assert.fails_with(function() random.poisson(nd.array { 1, 0 / 0 }) end, "_sample_poisson", "at position 1")
    assert.fails_with(function() random.exponential(0) end, "exponential: expected a scale above 0, got 0")
  end)

  it("never round up to the upper bound", function()
    for dtype, low in pairs { float32 = 1e6, float16 = 0, bfloat16 = -2 } do
      local x = random.uniform(low, low + 1, { shape = { COUNT }, dtype = dtype })
      assert.is_true(x:min():item() >= low and x:max():item() < low + 1)
    end
    local ones = nd.ones { 1 }
    assert.is_true(random.uniform(ones * 0, ones, { shape = { COUNT }, dtype = "float16" }):max():item() < 1)
  end)

  it("draw every integer of a range alike, and reach the ends of int64", function()
    local x = random.randint(-1, 2, { shape = { COUNT } })
    assert_shares({ [-2] = 0, [-1] = 1 / 3, [0] = 1 / 3, [1] = 1 / 3, [2] = 0 }, x)
    local wide = random.randint(-math.maxinteger, math.maxinteger, { shape = { 999 }, dtype = "int64" })
    assert_mean(0.5, 0.25, wide:gt(0))
    assert.equal(255, random.randint(255, 256, { dtype = "uint8" }):item())
    assert.fails_with(function() random.randint(0, 257, { dtype = "uint8" }) end, "uint8 cannot hold 0 to 256")
  end)

  it("give one stream for a seed, whatever the length, the dtype or the threads", function()
    local threads = mx.num_threads()
    finally(function() mx.set_num_threads(threads) end)
    for _, sampler in ipairs { random.uniform, random.normal, random.gamma, random.exponential } do
      local function draw(team, length, dtype)
        mx.set_num_threads(team)
        mx.random.seed(11)
        return sampler { shape = { length }, dtype = dtype }
      end
      local long = draw(1, 9001)
      assert.same(long:totable(), draw(3, 9001):totable())
      assert.same(long[{ { 1, 5 } }]:totable(), draw(1, 5):totable())
      assert.close(long[{ { 1, 5 } }], draw(1, 5, "float64"))
      assert.not_same(sampler():totable(), sampler():totable())
    end
  end)

  it("take their shape and dtype from `out`", function()
    local out = nd.zeros({ 2, 3 }, { dtype = "float64" })
    assert.is_true(random.uniform(1, 2, { out = out }):min():item() >= 1)
    assert.close(nd.full({ 2, 3 }, 4), random.randint(4, 5, { out = out }))
    assert.fails_with(function() random.normal { shape = { 6 }, out = out } end, "_random_normal", "(6)", "(2, 3)")
  end)

  it("draw outcomes by their share of the row, and never an impossible one", function()
    local drawn = random.multinomial(nd.array { { 0, 1, 0, 3, 0 }, { 0.5, 0, 0, 0, 0.5 } }, { shape = { COUNT } })
    assert_shares({ [0] = 0, 0.25, 0, 0.75, 0 }, drawn[1])
    assert_shares({ [0] = 0.5, 0, 0, 0, 0.5 }, drawn[2])
  end)

  it("give the logarithm of each outcome's probability, and its gradient", function()
    local p = nd.array { 0.25, 0, 0.75 }
    p:attach_grad()
    local results = mx.autograd.record(function() return random.multinomial(p, { shape = { 20 }, get_prob = true }) end)
    results[2]:backward()
    local firsts = results[1]:eq(0):sum():item()
    assert.close(p:take(results[1]):log(), results[2])
    assert.close({ firsts / 0.25, 0, (20 - firsts) / 0.75 }, p.grad)
  end)

  it("shuffle whole rows, into every order alike", function()
    local rows, orders = nd.array { { 1, -1 }, { 2, -2 }, { 3, -3 } }, {}
    for i = 1, 3000 do
      local shuffled = random.shuffle(rows)
      orders[i] = shuffled:item(1, 1) * 100 - shuffled:item(2, 2) * 10 + shuffled:item(3, 1)
    end
    for _, order in ipairs { 123, 132, 213, 231, 312, 321 } do assert_shares({ [order] = 1 / 6 }, nd.array(orders)) end
  end)
end)
