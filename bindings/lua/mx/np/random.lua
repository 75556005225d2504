-- np.random: draws from the stream that `mx.random.seed` sets.
--
-- Parameters broadcast with each other and to `size`, which by default is their shape. A continuous draw is
-- differentiable in them.
local axes = require "mx.np.axes"
local core = require "mx.core"
local defer = require "mx.internal.defer"
local errors = require "mx.internal.errors"
local nd = require "mx.nd"
local operands = require "mx.np.operands"
local products = require "mx.np.products"
local tables = require "mx.internal.tables"
local trace = require "mx.internal.trace"
local types = require "mx.np.types"

local operators = core.operators

local random = {}

---@param dtype mx.Dtype
---@return mx.Dtype
local function float_for(dtype) return operands.is_float(dtype) and dtype or "float32" end

---What a call is to make.
---@class np.Draws
---@field shape integer[]
---@field dtype mx.Dtype
---@field ctx mx.Context?

---@param size np.Shape?
---@param dtype mx.Dtype? By default the parameters' float dtype.
---@param ctx mx.Context?
---@param ... np.ArrayLike The parameters.
---@return np.Draws
local function draws_of(size, dtype, ctx, ...)
  local own, own_ctx = operands.result_type(...)
  local shape = {}
  for _, parameter in ipairs { ... } do
    if type(parameter) ~= "number" then shape = axes.broadcast_shapes(shape, operands.array(parameter).shape) end
  end
  local wanted = operands.integers(size or {}, "size", 0)
  if #wanted == 0 then wanted = shape end
  if table.concat(axes.broadcast_shapes(shape, wanted), " ") ~= table.concat(wanted, " ") then
    errors.raise("cannot broadcast parameters of shape %s to the size %s", errors.shape(shape), errors.shape(wanted))
  end
  return { shape = wanted, dtype = dtype or float_for(own), ctx = ctx or own_ctx }
end

---@param draws np.Draws
---@return np.Draws # For the steps of a draw that takes several.
local function in_float64(draws) return { shape = draws.shape, dtype = "float64", ctx = draws.ctx } end

---@param draws np.Draws
---@param result mx.NDArray
---@return mx.NDArray
local function finished(draws, result)
  if not operands.is_float(draws.dtype) then errors.raise("expected a floating-point dtype, got %s", draws.dtype) end
  return operands.array(result, draws.dtype)
end

---Calls one of NumPy mode's samplers.
---@param name string
---@param draws np.Draws
---@param ... any The name of each parameter, and its value.
---@return mx.NDArray
local function sample(name, draws, ...)
  local given, call = { ... }, {}
  local attributes = { size = draws.shape, dtype = draws.dtype, ctx = draws.ctx }
  for i = 1, #given, 2 do
    local value = given[i + 1]
    local is_attribute = type(value) == "number" and value == value
    attributes[given[i]] = is_attribute and value or "None"
    if not is_attribute then call[#call + 1] = operands.array(value, "float64", draws.ctx) end
  end
  call[#call + 1] = attributes
  return operators[name](table.unpack(call))
end

---Calls one of the vectorised samplers, which take two numbers.
---@param name string
---@param draws np.Draws
---@param a number
---@param b number
---@return mx.NDArray
local function sample_fast(name, draws, a, b)
  return axes.reshape(operators[name](a, b, { shape = draws.shape, dtype = draws.dtype, ctx = draws.ctx }), draws.shape)
end

---Calls one of the samplers of counts, which take arrays of one shape.
---@param name string
---@param size np.Shape?
---@param ctx mx.Context?
---@param ... np.ArrayLike
---@return mx.NDArray
local function sample_counts(name, size, ctx, ...)
  local draws, arrays = draws_of(size, nil, ctx, ...), { ... }
  for i, value in ipairs(arrays) do
    arrays[i] = axes.broadcast(operands.array(value, "float64", draws.ctx), draws.shape)
  end
  return operands.array(operators.BlockGrad(operators[name](arrays, { dtype = "float64" })), "int64")
end

---@param value np.ArrayLike
---@param draws np.Draws
---@return mx.NDArray
local function positive(value, draws)
  return operators._contrib_checked(operands.array(value, "float64", draws.ctx), "positives")
end

---Seeds the stream, as `mx.random.seed` does.
---@param seed integer
function random.seed(seed) nd.random.seed(seed) end

---A generator with a stream of its own, and the functions of np.random as methods: `rng:normal(0, 1, { 3 })`.
---@param seed? integer By default it is drawn.
---@return table<string, function> rng
function random.default_rng(seed)
  local position, rng = { seed and operands.integer(seed, "seed") or core.draw_seed(), 0 }, {}
  for name, draw in pairs(require "mx.np".random) do
    rng[name] = function(...)
      if (trace.call() or {}).hooks then core.flush() end -- A static plan would draw from the common stream.
      local common = { core.random_position(table.unpack(position)) }
      local _ <close> = defer(function() position = { core.random_position(table.unpack(common)) } end)
      return draw(select(rawequal(..., rng) and 2 or 1, ...))
    end
  end
  return rng
end

---Numbers drawn evenly from [low, high).
---@param low? np.ArrayLike By default 0.
---@param high? np.ArrayLike By default 1.
---@param size? np.Shape
---@param dtype? mx.Dtype
---@param ctx? mx.Context
---@return mx.NDArray
function random.uniform(low, high, size, dtype, ctx)
  low, high = low or 0, high or 1
  local draws = draws_of(size, dtype, ctx, low, high)
  if type(low) ~= "number" or type(high) ~= "number" then
    return sample("_npi_uniform", draws, "low", low, "high", high)
  end
  if math.abs(high - low) == math.huge then errors.raise("expected a finite range, got %s to %s", low, high) end
  return sample_fast("_random_uniform", draws, low, high)
end

---Numbers drawn from a normal distribution.
---@param loc? np.ArrayLike The mean; by default 0.
---@param scale? np.ArrayLike The standard deviation; by default 1.
---@param size? np.Shape
---@param dtype? mx.Dtype
---@param ctx? mx.Context
---@return mx.NDArray
function random.normal(loc, scale, size, dtype, ctx)
  loc, scale = loc or 0, scale or 1
  local draws = draws_of(size, dtype, ctx, loc, scale)
  if type(loc) == "number" and type(scale) == "number" then return sample_fast("_random_normal", draws, loc, scale) end
  return sample("_npi_normal", draws, "loc", loc, "scale", scale)
end

---Numbers drawn evenly from [0, 1).
---@param size? np.Shape
---@param dtype? mx.Dtype
---@param ctx? mx.Context
---@return mx.NDArray
function random.random(size, dtype, ctx) return random.uniform(0, 1, size, dtype, ctx) end

random.random_sample = random.random

---Numbers drawn from the normal distribution of mean 0 and variance 1.
---@param size? np.Shape
---@param dtype? mx.Dtype
---@param ctx? mx.Context
---@return mx.NDArray
function random.standard_normal(size, dtype, ctx) return random.normal(0, 1, size, dtype, ctx) end

---@return np.Shape size, mx.Dtype? dtype, mx.Context? ctx
local function read_lengths(...)
  local given, options = operands.split_options({ "ctx", "dtype" }, ...)
  return given.n == 1 and given[1] or { table.unpack(given, 1, given.n) }, options.dtype, options.ctx
end

---`random`, with the lengths as arguments.
---@param ... integer|{ dtype?: mx.Dtype, ctx?: mx.Context }
---@return mx.NDArray
function random.rand(...) return random.random(read_lengths(...)) end

---`standard_normal`, with the lengths as arguments.
---@param ... integer|{ dtype?: mx.Dtype, ctx?: mx.Context }
---@return mx.NDArray
function random.randn(...) return random.standard_normal(read_lengths(...)) end

---Whole numbers drawn evenly from [low, high), or with one bound from [0, low).
---@param low np.ArrayLike
---@param high? np.ArrayLike
---@param size? np.Shape
---@param dtype? mx.Dtype By default int64.
---@param endpoint? boolean `high` may be drawn too.
---@param ctx? mx.Context
---@return mx.NDArray
function random.integers(low, high, size, dtype, endpoint, ctx)
  if high == nil then low, high = 0, low end
  local draws, extra = draws_of(size, dtype or "int64", ctx, low, high), endpoint and 1 or 0
  if type(low) == "number" and type(high) == "number" then
    return sample_fast("_random_randint", draws, operands.integer(low, "low"), operands.integer(high, "high") + extra)
  end
  local least = operands.indices(low, draws.ctx)
  local span = operators._contrib_checked(operands.indices(high, draws.ctx) - least + extra, "spans")
  if draws.dtype ~= "int64" and span.size > 0 then
    operands.number(least:min():item(), draws.dtype)
    operands.number((least + span):max():item() - 1, draws.dtype)
  end
  local bits = sample_fast("_random_randint", { shape = draws.shape, dtype = "int64", ctx = draws.ctx }, 0,
    math.maxinteger)
  return operands.array(least + bits % span, draws.dtype)
end

random.randint = random.integers

---Elements drawn from an array, or whole numbers below `a`.
---@param a np.ArrayLike
---@param size? np.Shape By default a single draw.
---@param replace? boolean An element may come up again; by default true.
---@param p? np.ArrayLike The chance of each; by default they are equal.
---@param axis? integer The axis to draw along; by default 0.
---@param ctx? mx.Context
---@return mx.NDArray
function random.choice(a, size, replace, p, axis, ctx)
  local x = type(a) ~= "number" and operands.array(a, nil, ctx) or nil
  if x and x.ndim == 0 then x = nil end
  axis = x and axes.resolve(axis or 0, x.ndim)
  local attributes = {
    a = x and x.shape[axis + 1] or operands.integer(a, "a", 0),
    size = size and operands.integers(size, "size", 0),
    replace = replace,
    weighted = p ~= nil,
    ctx = x and x.ctx or ctx,
  }
  local positions = p and operators._npi_choice(operands.array(p, "float64", attributes.ctx), attributes)
      or operators._npi_choice(attributes)
  if not x then return positions end
  local shape = tables.join({ table.unpack(x.shape, 1, axis) }, positions.shape, { table.unpack(x.shape, axis + 2) })
  return axes.reshape(operators.take(x, axes.flatten(positions), axis), shape)
end

---A copy of an array in a random order along an axis, or the whole numbers below `x` in a random order.
---@param x np.ArrayLike
---@param axis? integer By default 0.
---@param ctx? mx.Context
---@return mx.NDArray
function random.permutation(x, axis, ctx)
  if type(x) == "number" then
    return operators._shuffle(operators._arange { start = operands.integer(x, "x", 0), dtype = "int64", ctx = ctx })
  end
  x = operands.array(x, nil, ctx)
  axis = axes.resolve(axis or 0, x.ndim)
  return operators.take(x, random.permutation(x.shape[axis + 1], nil, x.ctx), axis)
end

---Puts an array along an axis, or a Lua list, in a random order, in place.
---@param x mx.NDArray|any[]
---@param axis? integer By default 0.
function random.shuffle(x, axis)
  if core.is_array(x) then
    random.permutation(x, axis):copyto(x)
  elseif type(x) == "table" then
    local items, order = table.move(x, 1, #x, 1, {}), random.permutation(#x):totable()
    for i, position in ipairs(order --[[@as integer[] ]]) do x[i] = items[position + 1] end
  else
    errors.raise("expected an array or a list, got %s", errors.show(x))
  end
end

---@param name string
---@return fun(loc?: np.ArrayLike, scale?: np.ArrayLike, size?: np.Shape, dtype?: mx.Dtype, ctx?: any): mx.NDArray
local function with_location(name)
  return function(loc, scale, size, dtype, ctx)
    return sample(name, draws_of(size, dtype, ctx, loc or 0, scale or 1), "loc", loc or 0, "scale", scale or 1)
  end
end

---@param name string
---@return fun(scale?: np.ArrayLike, size?: np.Shape, dtype?: mx.Dtype, ctx?: mx.Context): mx.NDArray
local function with_scale(name)
  return function(scale, size, dtype, ctx)
    return sample(name, draws_of(size, dtype, ctx, scale or 1), "scale",
      scale or 1)
  end
end

---@param name string
---@return fun(a: np.ArrayLike, size?: np.Shape, dtype?: mx.Dtype, ctx?: mx.Context): mx.NDArray
local function with_shape(name)
  return function(a, size, dtype, ctx) return sample(name, draws_of(size, dtype, ctx, a), "a", a) end
end

---Numbers drawn from a Gumbel distribution: `loc - scale * log(-log(u))`.
random.gumbel = with_location "_npi_gumbel"

---Numbers drawn from a Laplace distribution, whose density falls as `exp(-abs(x - loc) / scale)`.
random.laplace = with_location "_npi_laplace"

---Numbers drawn from a logistic distribution: `loc + scale * log(u / (1 - u))`.
random.logistic = with_location "_npi_logistic"

---Numbers drawn from an exponential distribution, whose mean is `scale`.
random.exponential = with_scale "_npi_exponential"

---Numbers drawn from a Rayleigh distribution: the lengths of pairs of normal numbers.
random.rayleigh = with_scale "_npi_rayleigh"

---Numbers drawn from a Lomax distribution, which is Pareto's less 1.
random.pareto = with_shape "_npi_pareto"

---Numbers drawn from [0, 1], with a density that grows as the power `a - 1`.
random.power = with_shape "_npi_powerd"

---Numbers drawn from a Weibull distribution of scale 1.
random.weibull = with_shape "_npi_weibull"

---Numbers drawn from the exponential distribution of mean 1.
---@param size? np.Shape
---@param dtype? mx.Dtype
---@param ctx? mx.Context
---@return mx.NDArray
function random.standard_exponential(size, dtype, ctx) return random.exponential(1, size, dtype, ctx) end

---Numbers drawn from a gamma distribution.
---@param shape np.ArrayLike
---@param scale? np.ArrayLike By default 1.
---@param size? np.Shape
---@param dtype? mx.Dtype
---@param ctx? mx.Context
---@return mx.NDArray
function random.gamma(shape, scale, size, dtype, ctx)
  return sample("_npi_gamma", draws_of(size, dtype, ctx, shape, scale or 1), "shape", shape, "scale", scale or 1)
end

---`gamma` with a scale of 1.
---@param shape np.ArrayLike
---@param size? np.Shape
---@param dtype? mx.Dtype
---@param ctx? mx.Context
---@return mx.NDArray
function random.standard_gamma(shape, size, dtype, ctx) return random.gamma(shape, 1, size, dtype, ctx) end

---The logarithms of standard gamma draws, which for a small shape would underflow: G(a) is G(a + 1) * U^(1 / a).
---@param shape np.ArrayLike
---@param draws np.Draws
---@return mx.NDArray
local function log_gammas(shape, draws)
  local a, wide = positive(shape, draws), in_float64(draws)
  return operators.log(sample("_npi_gamma", wide, "shape", a + 1, "scale", 1)) -
      sample("_npi_exponential", wide, "scale", 1) / a
end

---Numbers drawn from a beta distribution.
---@param a np.ArrayLike
---@param b np.ArrayLike
---@param size? np.Shape
---@param dtype? mx.Dtype
---@param ctx? mx.Context
---@return mx.NDArray
function random.beta(a, b, size, dtype, ctx)
  local draws = draws_of(size, dtype, ctx, a, b)
  return finished(draws, operators.sigmoid(log_gammas(a, draws) - log_gammas(b, draws)))
end

---The draws of vectors, one for each of `size`.
---@param x mx.NDArray A parameter, with the vectors' length last.
---@param size np.Shape?
---@return integer[]?
local function size_of_vectors(x, size)
  if x.ndim == 0 then errors.raise "expected a vector, got a single number" end
  return size and tables.join(operands.integers(size, "size", 0), { x.shape[x.ndim] })
end

---Vectors that sum to 1, drawn from a Dirichlet distribution.
---@param alpha np.ArrayLike A vector, or a stack of them.
---@param size? np.Shape The result has one more axis.
---@param dtype? mx.Dtype
---@param ctx? mx.Context
---@return mx.NDArray
function random.dirichlet(alpha, size, dtype, ctx)
  local draws = draws_of(size_of_vectors(operands.array(alpha), size), dtype, ctx, alpha)
  return finished(draws, operators.softmax(log_gammas(alpha, draws)))
end

---@param df np.ArrayLike
---@param draws np.Draws
---@return mx.NDArray # Chi-square draws over their degrees of freedom, in float64.
local function mean_squares(df, draws)
  local half = positive(df, draws) / 2
  return sample("_npi_gamma", in_float64(draws), "shape", half, "scale", 1) / half
end

---Numbers drawn from a chi-square distribution.
---@param df np.ArrayLike The degrees of freedom.
---@param size? np.Shape
---@param dtype? mx.Dtype
---@param ctx? mx.Context
---@return mx.NDArray
function random.chisquare(df, size, dtype, ctx)
  local draws = draws_of(size, dtype, ctx, df)
  return sample("_npi_gamma", draws, "shape", positive(df, draws) / 2, "scale", 2)
end

---Numbers drawn from Fisher's F distribution.
---@param dfnum np.ArrayLike The degrees of freedom of the numerator.
---@param dfden np.ArrayLike Those of the denominator.
---@param size? np.Shape
---@param dtype? mx.Dtype
---@param ctx? mx.Context
---@return mx.NDArray
function random.f(dfnum, dfden, size, dtype, ctx)
  local draws = draws_of(size, dtype, ctx, dfnum, dfden)
  return finished(draws, mean_squares(dfnum, draws) / mean_squares(dfden, draws))
end

---Numbers drawn from Student's t distribution.
---@param df np.ArrayLike The degrees of freedom.
---@param size? np.Shape
---@param dtype? mx.Dtype
---@param ctx? mx.Context
---@return mx.NDArray
function random.standard_t(df, size, dtype, ctx)
  local draws = draws_of(size, dtype, ctx, df)
  return finished(draws,
    sample_fast("_random_normal", in_float64(draws), 0, 1) * operators.rsqrt(mean_squares(df, draws)))
end

---Numbers drawn from the Cauchy distribution of centre 0 and scale 1.
---@param size? np.Shape
---@param dtype? mx.Dtype
---@param ctx? mx.Context
---@return mx.NDArray
function random.standard_cauchy(size, dtype, ctx)
  local draws = draws_of(size, dtype, ctx)
  return finished(draws, operators.tan(sample_fast("_random_uniform", in_float64(draws), -math.pi / 2, math.pi / 2)))
end

---Numbers whose logarithms are normal.
---@param mean? np.ArrayLike Of the logarithms; by default 0.
---@param sigma? np.ArrayLike Their standard deviation; by default 1.
---@param size? np.Shape
---@param dtype? mx.Dtype
---@param ctx? mx.Context
---@return mx.NDArray
function random.lognormal(mean, sigma, size, dtype, ctx)
  return operators.exp(random.normal(mean, sigma, size, dtype, ctx))
end

---Vectors drawn from a normal distribution.
---@param mean np.ArrayLike A vector, or a stack of them.
---@param cov np.ArrayLike The covariance, or a stack of them, of which the lower triangle is read. It may be singular.
---@param size? np.Shape The result has one more axis.
---@param dtype? mx.Dtype
---@param ctx? mx.Context
---@return mx.NDArray
function random.multivariate_normal(mean, cov, size, dtype, ctx)
  local common, own_ctx = operands.result_type(mean, cov)
  ctx = ctx or own_ctx
  local centre, matrix = operands.array(mean, "float64", ctx), operands.array(cov, "float64", ctx)
  local n = centre.shape[centre.ndim]
  if matrix.ndim < 2 or matrix.shape[matrix.ndim] ~= n or matrix.shape[matrix.ndim - 1] ~= n then
    errors.raise("expected a mean of n numbers and a covariance of n by n, got shapes %s and %s",
      errors.shape(centre.shape), errors.shape(matrix.shape))
  end
  -- The Cholesky factor has a gradient where eigenvalues are equal. Raising the variances by what rounding may have
  -- taken from them gives a singular covariance one too.
  local variances = operators._linalg_extractdiag(matrix)
  local rounding = n * types.finfo(core.is_array(cov) and operands.is_float(cov.dtype) and cov.dtype or "float64").eps
  local factor = operators._linalg_potrf(matrix + operators._linalg_makediag(variances * rounding + 1e-300))
  local draws = draws_of(size_of_vectors(centre, size), dtype or float_for(common), ctx, centre, variances)
  local noise = sample_fast("_random_normal", in_float64(draws), 0, 1)
  return finished(draws, centre + products.einsum("...ij,...j->...i", factor, noise))
end

---Ones with chance `p`, and otherwise zeros.
---@param p? np.ArrayLike By default a half.
---@param size? np.Shape
---@param dtype? mx.Dtype By default bool.
---@param ctx? mx.Context
---@return mx.NDArray
function random.bernoulli(p, size, dtype, ctx)
  return sample("_npi_bernoulli", draws_of(size, dtype or "bool", ctx, p or 0.5), "prob", p or 0.5)
end

---How many of `n` trials succeed.
---@param n np.ArrayLike
---@param p np.ArrayLike The chance of success.
---@param size? np.Shape
---@param ctx? mx.Context
---@return mx.NDArray
function random.binomial(n, p, size, ctx) return sample_counts("_sample_binomial", size, ctx, n, p) end

---How many trials fail before `n` have succeeded.
---@param n np.ArrayLike
---@param p np.ArrayLike The chance of success.
---@param size? np.Shape
---@param ctx? mx.Context
---@return mx.NDArray
function random.negative_binomial(n, p, size, ctx)
  return sample_counts("_sample_negative_binomial", size, ctx, n, p)
end

---How many trials it takes for one to succeed.
---@param p np.ArrayLike The chance of success.
---@param size? np.Shape
---@param ctx? mx.Context
---@return mx.NDArray
function random.geometric(p, size, ctx) return random.negative_binomial(1, p, size, ctx) + 1 end

---Counts drawn from a Poisson distribution.
---@param lam? np.ArrayLike The mean; by default 1.
---@param size? np.Shape
---@param ctx? mx.Context
---@return mx.NDArray
function random.poisson(lam, size, ctx) return sample_counts("_sample_poisson", size, ctx, lam or 1) end

---How often each outcome comes up in `n` trials.
---@param n integer
---@param pvals np.ArrayLike The outcomes' chances. The last has what the others leave.
---@param size? np.Shape The result has one more axis.
---@param ctx? mx.Context
---@return mx.NDArray
function random.multinomial(n, pvals, size, ctx)
  local attributes = { n = operands.integer(n, "n", 0), size = size and operands.integers(size, "size", 0) }
  return operators._npi_multinomial(operands.array(pvals, "float64", ctx), attributes)
end

return random
