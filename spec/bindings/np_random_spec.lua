require "spec.support.assertions"
local mx = require "mx"
local autograd, nd, np = mx.autograd, mx.nd, mx.np
local random = np.random

local COUNT = 10000
local exp, log, pi = math.exp, math.log, math.pi

-- A mean lies within five standard errors of its expectation.
local function assert_mean(expected, samples, variance)
  samples = np.astype(samples, "float64")
  variance = variance or np.var(samples):item()
  assert.near(expected, np.mean(samples):item(), 5 * math.sqrt(variance / samples.size) + 1e-9)
end

local function assert_share(share, mask) assert_mean(share, mask, share * (1 - share)) end

local function normal_cdf(x) return (1 + nd.array({ x / 2 ^ 0.5 }, { dtype = "float64" }):erf():item()) / 2 end
local function gamma_of(x) return nd.array({ x }, { dtype = "float64" }):gamma():item() end

local function draw(name, parameters, size)
  local arguments = { table.unpack(parameters) }
  arguments[#arguments + 1] = { size = size }
  return random[name](table.unpack(arguments))
end

-- The parameters, the distribution function, and where to compare it. Then the mean, as a function of the parameters.
local CONTINUOUS = {
  { "random", {}, function(x) return x end, { 0.1, 0.5, 0.99 } },
  { "standard_normal", {}, normal_cdf, { -2, 0, 1 } },
  { "standard_exponential", {}, function(x) return 1 - exp(-x) end, { 0.1, 1, 4 } },
  { "standard_cauchy", {}, function(x) return 0.5 + math.atan(x) / pi end, { -9, 0, 1 } },
  { "uniform", { 2, 5 }, function(x) return (x - 2) / 3 end, { 2, 3, 4.5, 5 }, function(a, b) return (a + b) / 2 end },
  { "normal", { 1, 3 }, function(x) return normal_cdf((x - 1) / 3) end, { -4, 1, 3 }, function(a) return a end },
  { "lognormal", { 1, 0.5 }, function(x) return normal_cdf(2 * log(x) - 2) end, { 1, 3, 6 },
    function(a, b) return exp(a + b * b / 2) end },
  { "gumbel", { 1, 2 }, function(x) return exp(-exp((1 - x) / 2)) end, { -1, 1, 7 },
    function(a, b) return a + 0.5772156649 * b end },
  { "laplace", { 1, 2 }, function(x) return x < 1 and exp((x - 1) / 2) / 2 or 1 - exp((1 - x) / 2) / 2 end,
    { -3, 1, 2 },
    function(a) return a end },
  { "logistic", { 1, 2 }, function(x) return 1 / (1 + exp((1 - x) / 2)) end, { -3, 1, 6 }, function(a) return a end },
  { "exponential", { 2 }, function(x) return 1 - exp(-x / 2) end, { 0.1, 2, 7 }, function(a) return a end },
  { "rayleigh", { 2 }, function(x) return 1 - exp(-x * x / 8) end,
    { 1, 2, 5 }, function(a) return a * (pi / 2) ^ 0.5 end },
  { "pareto", { 6 }, function(x) return 1 - (1 + x) ^ -6 end, { 0.05, 0.2, 1 }, function(a) return 1 / (a - 1) end },
  { "power", { 3 }, function(x) return x ^ 3 end, { 0.3, 0.7, 1 }, function(a) return a / (a + 1) end },
  { "weibull", { 1.5 }, function(x) return 1 - exp(-x ^ 1.5) end,
    { 0.2, 1, 2 }, function(a) return gamma_of(1 + 1 / a) end },
  { "gamma", { 2, 3 }, function(x) return 1 - exp(-x / 3) * (1 + x / 3) end,
    { 1, 6, 15 }, function(a, b) return a * b end },
  { "standard_gamma", { 0.5 }, function(x) return 2 * normal_cdf((2 * x) ^ 0.5) - 1 end, { 0.01, 0.5, 2 },
    function(a) return a end },
  { "standard_gamma", { 1e6 }, function(x) return normal_cdf((x - 1e6) / 1e3) end,
    { 999000, 1e6 }, function(a) return a end },
  { "chisquare", { 2 }, function(x) return 1 - exp(-x / 2) end, { 0.1, 2, 7 }, function(a) return a end },
  { "beta", { 2, 3 }, function(x) return 6 * x ^ 2 - 8 * x ^ 3 + 3 * x ^ 4 end, { 0.1, 0.4, 0.8 },
    function(a, b) return a / (a + b) end },
  { "beta", { 1e-4, 3e-4 }, function() return 0.75 end, { 0.5 } },
  { "f", { 2, 12 }, function(x) return 1 - (1 + x / 6) ^ -6 end, { 0.2, 1, 4 }, function(_, b) return b / (b - 2) end },
  { "standard_t", { 2 }, function(x) return 0.5 + x / (2 * (2 + x * x) ^ 0.5) end, { -3, 0, 1 } },
}

local function binomial_chance(n, p, k)
  local chance = (1 - p) ^ n
  for i = 1, k do chance = chance * (n - i + 1) / i * p / (1 - p) end
  return chance
end

-- The parameters, the chance of a count, and the counts to compare.
local DISCRETE = {
  { "binomial", { 10, 0.3 }, function(k) return binomial_chance(10, 0.3, k) end, { 0, 3, 6 } },
  { "binomial", { 200, 0.6 }, function(k) return binomial_chance(200, 0.6, k) end, { 108, 119, 120, 121, 130 } },
  { "binomial", { 1e15, 2e-15 }, function(k) return exp(-2) * 2 ^ k / gamma_of(k + 1) end, { 0, 2, 5 } },
  { "binomial", { 7, 1 }, function(k) return k == 7 and 1 or 0 end, { 6, 7 } },
  { "poisson", { 3 }, function(k) return exp(-3) * 3 ^ k / gamma_of(k + 1) end, { 0, 3, 7 } },
  { "geometric", { 0.3 }, function(k) return k > 0 and 0.3 * 0.7 ^ (k - 1) or 0 end, { 0, 1, 5 } },
  { "negative_binomial", { 2, 0.4 }, function(k) return (k + 1) * 0.16 * 0.6 ^ k end, { 0, 2, 6 } },
  { "integers", { -2, 3 }, function(k) return k < 3 and 0.2 or 0 end, { -2, 0, 2, 3 } },
  { "choice", { 4 }, function(k) return k < 4 and 0.25 or 0 end, { 0, 3, 4 } },
}

local function as_arrays(numbers, shape)
  local arrays = {}
  for i, number in ipairs(numbers) do arrays[i] = np.full(shape, number, "float64") end
  return arrays
end

describe("np.random", function()
  before_each(function() random.seed(3) end)

  for _, example in ipairs(CONTINUOUS) do
    local name, parameters, cdf, points, mean = table.unpack(example)
    local title = ("%s(%s)"):format(name, table.concat(parameters, ", "))

    it(("has the distribution function of %s, from numbers and from arrays"):format(title), function()
      local x, y = draw(name, parameters, COUNT), draw(name, as_arrays(parameters, { 2 }), { COUNT // 2, 2 })
      assert.same({ "float32", parameters[1] and "float64" or "float32" }, { x.dtype, y.dtype })
      assert.equal(0, draw(name, parameters).ndim)
      for _, point in ipairs(points) do
        assert_share(cdf(point), x:le(point))
        assert_share(cdf(point), y:le(point))
      end
    end)

    if mean then
      it(("gives %s gradients whose mean is the gradient of its mean"):format(title), function()
        local arrays = as_arrays(parameters, { COUNT })
        for _, array in ipairs(arrays) do array:attach_grad() end
        autograd.record(function() return draw(name, arrays) end):backward()
        for i, array in ipairs(arrays) do
          local below, above, step = { table.unpack(parameters) }, { table.unpack(parameters) }, 2 ^ -16
          below[i], above[i] = below[i] - step, above[i] + step
          assert_mean((mean(table.unpack(above)) - mean(table.unpack(below))) / (2 * step), array.grad)
        end
      end)
    end
  end

  for _, example in ipairs(DISCRETE) do
    local name, parameters, chance, counts = table.unpack(example)
    it(("has the chances of %s(%s)"):format(name, table.concat(parameters, ", ")), function()
      local x = draw(name, parameters, COUNT)
      local y = name == "choice" and x or draw(name, as_arrays(parameters, { 2 }), { COUNT // 2, 2 })
      assert.same({ "int64", "int64", 0 }, { x.dtype, y.dtype, draw(name, parameters).ndim })
      for _, count in ipairs(counts) do
        assert_share(chance(count), x:eq(count))
        assert_share(chance(count), y:eq(count))
      end
    end)
  end

  it("has the moments of a binomial of many trials", function()
    local z = (np.astype(random.binomial(1e12, 0.25, COUNT), "float64") - 2.5e11) / 1.875e11 ^ 0.5
    assert_mean(0, z, 1)
    assert_mean(1, z * z, 2)
  end)

  it("broadcasts parameters, and takes lengths as arguments", function()
    assert.same({ { 1, 2, 3 }, { 1, 2, 3 } }, random.normal({ 1, 2, 3 }, { { 0 }, { 0 } }):totable())
    assert.same({ { 0, 9 }, { 0, 9 } },
      random.integers({ 0, 9 }, { 0, 9 }, { size = { 2, 2 }, endpoint = true }):totable())
    assert.same({ 0, 1 }, random.bernoulli { 0, 1 }:totable())
    assert_share(0.2, random.bernoulli(0.2, COUNT))
    assert.equal("(2, 3) (4) () (0, 2)", ("%s %s %s %s"):format(random.rand(2, 3).shape,
      random.randn(4, { dtype = "float64" }).shape, random.rand().shape, random.randn(0, 2).shape))
  end)

  it("chooses by the chances, with replacement and without", function()
    local chances = { 0.5, 0, 0.3, 0.2 }
    local x = random.choice({ 10, 11, 12, 13 }, { size = COUNT, p = chances })
    for i, chance in ipairs(chances) do assert_share(chance, x:eq(9 + i)) end
    local weighted, even = {}, {}
    for i = 1, 1000 do weighted[i], even[i] = random.choice(4, 2, false, chances), random.choice(3, 2, false) end
    local codes, even_codes = np.matmul(np.stack(weighted), { 10, 1 }), np.matmul(np.stack(even), { 10, 1 })
    for code, chance in pairs { [0] = 0, [1] = 0, [2] = 0.3, [20] = 0.15 / 0.7, [32] = 0.06 / 0.8 } do
      assert_share(chance, codes:eq(code))
    end
    for _, code in ipairs { 1, 2, 10, 12, 20, 21 } do assert_share(1 / 6, even_codes:eq(code)) end
    assert.equal("(2, 4, 5)", tostring(random.choice(np.ones { 2, 3 }, { size = { 4, 5 }, axis = 1 }).shape))
  end)

  it("draws without replacement in memory that follows the draws", function()
    for _, case in ipairs { { 1 << 50, 5 }, { 1000, 499 }, { 1000, 500 }, { 1000, 1000 }, { 7, 0 } } do
      local count, draws = table.unpack(case)
      local x = random.choice(count, draws, false)
      assert.same({ draws, draws }, { np.unique(x).size, np.sum(x:ge(0) & x:lt(count)):item() })
    end
    local pairs_drawn = {}
    for i = 1, 1000 do pairs_drawn[i] = random.choice(6, 2, false) end
    for outcome = 0, 5 do assert_share(1 / 6, np.stack(pairs_drawn)[{ {}, 2 }]:eq(outcome)) end
  end)

  it("gives each permutation the same chance, and shuffles in place", function()
    local orders = {}
    for i = 1, 1200 do orders[i] = random.permutation(3) end
    local codes = np.matmul(np.stack(orders), { 100, 10, 1 })
    for _, code in ipairs { 12, 21, 102, 120, 201, 210 } do assert_share(1 / 6, codes:eq(code)) end
    local rows, list = np.outer(np.arange(50), { 1, -1 }), np.arange(50):totable()
    random.shuffle(rows)
    random.shuffle(list)
    assert.same(np.zeros(50):totable(), np.sum(rows, 1):totable())
    for _, shuffled in ipairs { np.max(rows, 1), np.array(list), random.permutation(np.arange(50)) } do
      assert.are_not.same(np.arange(50):totable(), shuffled:totable())
      assert.same(np.arange(50):totable(), np.sort(shuffled):totable())
    end
  end)

  it("has the means and covariances of vectors", function()
    local function assert_moments(x, means, covariance)
      local centred = np.transpose(np.subtract(x, means))
      for i = 1, #means do
        assert_mean(0, centred[i])
        for j = 1, i do assert_mean(covariance(i, j), centred[i] * centred[j]) end
      end
    end
    local p = { 0.2, 0.5, 0.3 }
    local function spread(i, j) return (i == j and p[i] or 0) - p[i] * p[j] end
    local counts = random.multinomial(100, p, COUNT)
    assert_moments(counts, { 20, 50, 30 }, function(i, j) return 100 * spread(i, j) end)
    assert_share(1, np.sum(counts, 1):eq(100))
    assert_moments(random.dirichlet({ 0.4, 1, 0.6 }, COUNT), p, function(i, j) return spread(i, j) / 3 end)
    for _, cov in ipairs { { { 2, -1 }, { -1, 3 } }, { { 1, 2 }, { 2, 4 } }, { { 0, 0 }, { 0, 1 } } } do
      assert_moments(random.multivariate_normal({ 1, -2 }, cov, COUNT), { 1, -2 }, function(i, j) return cov[i][j] end)
    end
  end)

  it("has a gradient for a covariance whose eigenvalues are equal", function()
    local cov = np.eye(2)
    cov:attach_grad()
    autograd.record(function() return np.mean(np.prod(random.multivariate_normal({ 0, 0 }, cov, COUNT), 1)) end)
        :backward()
    assert.near(1, 2 * cov.grad:totable()[1][2], 0.1)
  end)

  it("draws afresh when compiled, as it does eagerly", function()
    local function sample(x)
      return random.beta(x, 2) + random.normal(x, 1) + random.choice(100, 2, false) + random.poisson(x) + random.rand(2)
    end
    local x, compiled, runs = np.array { 1.5, 3 }, mx.compile(sample), {}
    for i, fn in ipairs { sample, compiled } do
      random.seed(5)
      runs[i] = np.stack { fn(x), fn(x), fn(x), fn(x) }
    end
    assert.is_true(np.allclose(runs[1], runs[2]))
    assert.equal(8, np.unique(runs[2]).size)
  end)

  it("has generators that neither disturb nor follow the common stream", function()
    local expected = { random.randn(2), random.randn(2) }
    for _, settings in ipairs { {}, { static = true } } do
      local rng = random.default_rng(3)
      local next_pair = mx.compile(function() return rng:standard_normal(2) end, settings)
      random.seed(3)
      for _, pair in ipairs(expected) do
        assert.same({ pair:totable(), pair:totable() }, { next_pair():totable(), random.randn(2):totable() })
      end
    end
  end)

  it("refuses parameters that have no distribution", function()
    for _, example in ipairs {
      { "of 0 or more", random.normal, 0, -1 },
      { "a scale of 0 or more, got -1", random.normal, 0, { 1, -1 } },
      { "cannot broadcast", random.uniform, { 0, 1, 2 }, 3, 2 },
      { "to the size (1)", random.poisson, { 1, 2 }, 1 },
      { "above 0, got 0", random.beta, 1, 0 },
      { "low below high", random.randint, 3, 3 },
      { "from low up to high", random.randint, { 0, 3 }, 3 },
      { "int8", random.randint, { 0 }, 129, 1, "int8" },
      { "a finite range", random.uniform, 0, math.huge },
      { "p in [0, 1]", random.binomial, 3, 1.5 },
      { "sum to 1", random.choice, 2, 1, true, { 0.5, 0.6 } },
      { "2 or more chances above 0, got 1", random.choice, 2, 2, false, { 0, 1 } },
      { "without replacement", random.choice, 2, 3, false },
      { "sum to 1", random.multinomial, 2, { 0.9, 0.9, 0.1 } },
      { "not positive definite", random.multivariate_normal, { 0, 0 }, { { 1, 2 }, { 2, 1 } } },
    } do
      assert.error_matches(function() example[2](table.unpack(example, 3)) end, example[1], 1, true)
    end
  end)
end)
