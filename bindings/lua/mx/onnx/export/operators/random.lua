-- Converters for operators that draw. The distributions are ours, and the numbers are the runtime's own.
local tables = require "mx.internal.tables"

local converters = {} ---@type table<string, mx.onnx.Converter>

local function drawn_dtype(g) return g.dtype == "float32" and "float32" or "float64" end

local function draw(g, kind, shape) return g:add(kind, g:full(0, shape, drawn_dtype(g))) end

local function uniform(g, shape) return draw(g, "RandomUniformLike", shape) end

function converters._random_uniform(g, a) return uniform(g, g.shape) * (a.high - a.low) + a.low end

function converters._random_normal(g, a) return draw(g, "RandomNormalLike", g.shape) * a.scale + a.loc end

converters._random_uniform_like, converters._random_normal_like = converters._random_uniform, converters._random_normal

---The parameters of a sampler of NumPy mode, each of which is an attribute or else the next input.
local function parameters(g, first, second, x, y)
  return first or g:cast(x, drawn_dtype(g)), second or g:cast(first and x or y, drawn_dtype(g))
end

function converters._npi_uniform(g, a, ...)
  local low, high = parameters(g, a.low, a.high, ...)
  return uniform(g, g.shape) * (high - low) + low
end

function converters._npi_normal(g, a, ...)
  local loc, scale = parameters(g, a.loc, a.scale, ...)
  if not a.scale then scale = g:assert(scale, g:Not(g:Less(scale, 0))) end
  return draw(g, "RandomNormalLike", g.shape) * scale + loc
end

converters._npi_uniform_n, converters._npi_normal_n = converters._npi_uniform, converters._npi_normal

function converters._random_randint(g, a) return g:Floor(converters._random_uniform(g, a)) end

function converters._shuffle(g, _, x)
  local _, order = g:TopK(uniform(g, { x.shape[1] }), { x.shape[1] }, { outputs = 2 })
  return g:Gather(x, order)
end

function converters._sample_multinomial(g, a, chances)
  local rows = g:Flatten(g:cast(chances, "float32"), { axis = -1 })
  local totals = g:ReduceSum(rows, { 1 })
  local is_valid = g:And(g:GreaterOrEqual(rows, 0), g:And(g:Greater(totals, 0), g:Less(totals, math.huge)))
  local logs = g:Log(g:assert(rows, is_valid))
  local drawn = g:Multinomial(logs, { sample_size = tables.product(a.shape) })
  drawn.dtype = "int32"
  return g:reshape(drawn, g.shape), g:reshape(g:GatherElements(logs, drawn, { axis = 1 }), g.shape)
end

function converters.Dropout(g, a, x)
  if a.mode ~= "always" or a.p == 0 then return x end
  local shape = g:part(x.shape, 1)
  for _, axis in ipairs(a.axes) do shape[g:axis(x, axis) + 1] = 1 end
  return g:Where(g:Less(uniform(g, shape), 1 - a.p), x / (1 - a.p), 0)
end

---A loop of rejection sampling becomes a fixed number of trials at once, along a new last axis. There are so many that
---the chance that all fail is below 1e-14.
local function trials(g, kind, like, count)
  return g:add(kind, g:full(0, g:concat({ g:Shape(like), g:ints { count } }, 0), "float64"))
end

local function first_accepted(g, candidates, is_accepted)
  local first = g:ArgMax(g:cast(is_accepted, "int32"), { axis = -1 })
  return g:Squeeze(g:GatherElements(candidates, first, { axis = -1 }), { -1 })
end

---Of scale 1, by Marsaglia and Tsang's method. A shape below 1 is raised by 1, and its draw is scaled down.
local function gamma(g, shape)
  local is_small = g:Less(shape, 1)
  local d = g:column(g:Where(is_small, shape + 1, shape) - 1 / 3, 1)
  local z, u = trials(g, "RandomNormalLike", shape, 12), trials(g, "RandomUniformLike", shape, 12)
  local root = z / g:Sqrt(d * 9) + 1
  local v = root * root * root
  local drawn = first_accepted(g, d * v, g:Less(g:Log(u), z * z / 2 + d - d * v + d * g:Log(v)))
  return g:Where(is_small, drawn * g:Pow(g:RandomUniformLike(shape), 1 / shape), drawn)
end

---Stirling's series, at k + 5 so that it is accurate down to 0.
local function log_factorial(g, k)
  local n = k + 5
  local series = (n - 0.5) * g:Log(n) - n + math.log(2 * math.pi) / 2 + (1 / 12 - 1 / (n * n * 360)) / n
  return series - g:Log((k + 1) * (k + 2) * (k + 3) * (k + 4))
end

---Below a rate of 10, counts the arrivals in a unit of time. From there on, uses Hörmann's transformed rejection.
local function poisson(g, rate)
  local waits = g:CumSum(g:Neg(g:Log(trials(g, "RandomUniformLike", rate, 48))), g:literal(-1, "int64"))
  local arrivals = g:ReduceSum(g:cast(g:Less(waits, g:column(rate, 1)), "float64"), { -1 }, { keepdims = false })
  local mean = g:column(g:Max(rate, 10), 1)
  local b = g:Sqrt(mean) * 2.53 + 0.931
  local a = b * 0.02483 - 0.059
  local u, v = trials(g, "RandomUniformLike", rate, 24) - 0.5, trials(g, "RandomUniformLike", rate, 24)
  local margin = 0.5 - g:Abs(u)
  local k = g:Floor((a * 2 / margin + b) * u + mean + 0.43)
  local height = v * (1.1328 / (b - 3.4) + 1.1239) / (a / (margin * margin) + b)
  local is_under = g:LessOrEqual(g:Log(height), k * g:Log(mean) - mean - log_factorial(g, k))
  return g:Where(g:Less(rate, 10), arrivals, first_accepted(g, k, g:And(g:GreaterOrEqual(k, 0), is_under)))
end

local function finite(g, x) return g:Less(g:Abs(x), math.huge) end
local function positive(g, x) return g:assert(x, g:And(g:Greater(x, 0), finite(g, x))) end
local function non_negative(g, x) return g:assert(x, g:And(g:GreaterOrEqual(x, 0), finite(g, x))) end

-- Each takes its parameters in float64 and in the shape of the result. Then come their names as attributes.
local DISTRIBUTIONS = {
  uniform = {
    function(g, low, high) return g:RandomUniformLike(low) * g:assert(high - low, finite(g, high - low)) + low end,
  },
  normal = { function(g, mean, deviation) return g:RandomNormalLike(mean) * non_negative(g, deviation) + mean end },
  exponential = { function(g, rate) return g:Neg(g:Log(1 - g:RandomUniformLike(rate))) / positive(g, rate) end, "lam" },
  gamma = { function(g, shape, scale) return gamma(g, positive(g, shape)) * positive(g, scale) end, "alpha", "beta" },
  poisson = { function(g, rate) return poisson(g, non_negative(g, rate)) end, "lam" },
  negative_binomial = {
    function(g, k, p) return poisson(g, gamma(g, positive(g, k)) * non_negative(g, 1 - p) / positive(g, p)) end,
    "k", "p",
  },
  generalized_negative_binomial = {
    function(g, mean, alpha)
      local is_poisson = g:Equal(non_negative(g, alpha), 0)
      local factor = g:Where(is_poisson, 1, gamma(g, 1 / g:Where(is_poisson, 1, alpha)) * alpha)
      return poisson(g, factor * non_negative(g, mean))
    end,
    "mu", "alpha",
  },
}

for name, row in pairs(DISTRIBUTIONS) do
  converters["_sample_" .. name] = function(g, a, ...)
    local spread = { ... }
    for i, x in ipairs(spread) do spread[i] = g:Expand(g:column(g:cast(x, "float64"), #a.shape), g.shape) end
    return row[1](g, table.unpack(spread))
  end
  for _, suffix in ipairs(row[2] and { "", "_like" } or {}) do
    converters["_random_" .. name .. suffix] = function(g, a)
      return row[1](g, g:full(a[row[2]], g.shape, "float64"), row[3] and g:full(a[row[3]], g.shape, "float64"))
    end
  end
end

return converters
