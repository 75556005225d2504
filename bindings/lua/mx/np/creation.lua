-- Making arrays.
local axes = require "mx.np.axes"
local core = require "mx.core"
local errors = require "mx.internal.errors"
local nd = require "mx.nd"
local operands = require "mx.np.operands"

local operators = core.operators

local creation = {}

---An array of these values. Lua's integers give int64, its floats float32, and booleans bool.
---@param object np.ArrayLike A table may hold arrays, which are stacked.
---@param dtype? mx.Dtype
---@param copy? boolean False lets it give an array itself.
---@param ctx? mx.Context
---@return mx.NDArray
function creation.array(object, dtype, copy, ctx)
  local array = operands.array(object, dtype)
  if ctx then array = array:as_in_context(ctx) end
  return copy == false and array or operands.unshared(array, object)
end

---The same as `array`, but an array that needs no change is returned itself.
---@param a np.ArrayLike
---@param dtype? mx.Dtype
---@param copy? boolean
---@param ctx? mx.Context
---@return mx.NDArray
function creation.asarray(a, dtype, copy, ctx) return creation.array(a, dtype, copy or false, ctx) end

---A new array with the same elements.
---@param a np.ArrayLike
---@return mx.NDArray
function creation.copy(a) return creation.array(a) end

---An array with one value throughout.
---@param shape np.Shape
---@param fill_value np.ArrayLike It is broadcast, and gives the default dtype.
---@param dtype? mx.Dtype
---@param ctx? mx.Context
---@return mx.NDArray
function creation.full(shape, fill_value, dtype, ctx)
  shape, dtype = operands.shape(shape), dtype or operands.result_type(fill_value)
  if type(fill_value) ~= "number" and type(fill_value) ~= "boolean" then
    return operands.unshared(axes.broadcast(creation.asarray(fill_value, dtype, false, ctx), shape), fill_value)
  end
  return nd.full(shape, operands.number(fill_value --[[@as number]], dtype), { dtype = dtype, ctx = ctx })
end

---An array of zeros.
---@param shape np.Shape
---@param dtype? mx.Dtype float32 by default.
---@param ctx? mx.Context
---@return mx.NDArray
function creation.zeros(shape, dtype, ctx) return creation.full(shape, 0.0, dtype, ctx) end

---An array of ones.
---@param shape np.Shape
---@param dtype? mx.Dtype float32 by default.
---@param ctx? mx.Context
---@return mx.NDArray
function creation.ones(shape, dtype, ctx) return creation.full(shape, 1.0, dtype, ctx) end

---An array whose contents are unspecified.
---@param shape np.Shape
---@param dtype? mx.Dtype float32 by default.
---@param ctx? mx.Context
---@return mx.NDArray
function creation.empty(shape, dtype, ctx) return core.empty("empty", operands.shape(shape), dtype, ctx) end

---One value throughout, in the shape, dtype and context of another array.
---@param a np.ArrayLike
---@param fill_value np.ArrayLike
---@param dtype? mx.Dtype
---@param shape? np.Shape
---@return mx.NDArray
function creation.full_like(a, fill_value, dtype, shape)
  a = operands.array(a)
  if shape then return creation.full(shape, fill_value, dtype or a.dtype, a.ctx) end
  return operands.unshared(axes.broadcast_like(operands.array(fill_value, dtype or a.dtype, a.ctx), a), fill_value)
end

---@param operator function
---@param value number
---@return fun(a: np.ArrayLike, dtype?: mx.Dtype, shape?: np.Shape): mx.NDArray
local function constant_like(operator, value)
  return function(a, dtype, shape)
    if shape then return creation.full_like(a, value, dtype, shape) end
    return operands.array(operator(operands.array(a)), dtype)
  end
end

---Zeros in the shape, dtype and context of another array.
creation.zeros_like = constant_like(operators.zeros_like, 0)
---Ones in the shape, dtype and context of another array.
creation.ones_like = constant_like(operators.ones_like, 1)
---Unspecified contents, in the shape, dtype and context of another array.
creation.empty_like = constant_like(operators.zeros_like, 0)

---Evenly spaced values, up to but not including `stop`. Integers give int64.
---@param start? number With no `stop`, the range runs from 0 to this.
---@param stop? number
---@param step? number
---@param dtype? mx.Dtype
---@param ctx? mx.Context
---@return mx.NDArray
function creation.arange(start, stop, step, dtype, ctx)
  if not stop then start, stop = 0, start end
  start, stop = operands.scalar(start or 0, "start"), operands.scalar(stop, "stop")
  step = operands.scalar(step or 1, "step")
  dtype = dtype or operands.result_type(start, stop, step)
  return operators._arange { start = start, stop = stop, step = step, dtype = dtype, ctx = ctx }
end

---Evenly spaced values in float64, along a first axis.
---@return mx.NDArray samples, mx.NDArray step, mx.Dtype dtype What the ends call for.
local function spaced(start, stop, num, endpoint, ctx)
  local dtype, place = operands.result_type(start, stop, 0.0)
  num, endpoint, ctx = operands.integer(num or 50, "num", 0), endpoint ~= false, ctx or place
  start, stop = operands.array(start, "float64", ctx), operands.array(stop, "float64", ctx)
  local gaps = endpoint and num - 1 or num
  local step = (stop - start) / math.max(gaps, 1)
  local counts = axes.surround(creation.arange(0, num, 1, "float64", ctx), 0, step.ndim)
  -- Rounding must not move the end.
  local samples = operators._npi_where(counts:eq(math.max(gaps, 1)), stop, start + counts * step)
  return samples, gaps > 0 and step or step * (0 / 0), dtype
end

---A given number of evenly spaced values.
---@param start np.ArrayLike
---@param stop np.ArrayLike
---@param num? integer 50 by default.
---@param endpoint? boolean Whether `stop` is the last value, as it is by default.
---@param retstep? boolean Gives a list of the values and their spacing.
---@param dtype? mx.Dtype
---@param axis? integer Where the values run, if the ends are arrays.
---@param ctx? mx.Context
---@return mx.NDArray|mx.NDArray[]
function creation.linspace(start, stop, num, endpoint, retstep, dtype, axis, ctx)
  local samples, step, own = spaced(start, stop, num, endpoint, ctx)
  if dtype and not operands.is_float(dtype) then samples = operators.floor(samples) end
  samples = operands.array(axes.move(samples, 0, axis or 0), dtype or own)
  return retstep and { samples, operands.array(step, own) } or samples
end

---Powers of a base, whose exponents are evenly spaced.
---@param start np.ArrayLike
---@param stop np.ArrayLike
---@param num? integer 50 by default.
---@param endpoint? boolean
---@param base? number 10 by default.
---@param dtype? mx.Dtype
---@param axis? integer
---@param ctx? mx.Context
---@return mx.NDArray
function creation.logspace(start, stop, num, endpoint, base, dtype, axis, ctx)
  local exponents, _, own = spaced(start, stop, num, endpoint, ctx)
  return operands.array(axes.move(operands.scalar(base or 10, "base") ^ exponents, 0, axis or 0), dtype or own)
end

---Values with a constant ratio, between two ends of one sign.
---@param start number
---@param stop number
---@param num? integer 50 by default.
---@param endpoint? boolean
---@param dtype? mx.Dtype
---@param ctx? mx.Context
---@return mx.NDArray
function creation.geomspace(start, stop, num, endpoint, dtype, ctx)
  start, stop = operands.scalar(start, "start"), operands.scalar(stop, "stop")
  if start == 0 or stop == 0 or (start < 0) ~= (stop < 0) then
    errors.raise("expected ends of one sign, and neither 0, got %s and %s", start, stop)
  end
  local shares = spaced(0, 1, num, endpoint, ctx)
  local sizes = math.abs(start) ^ (1 - shares) * math.abs(stop) ^ shares
  return operands.array(start < 0 and -sizes or sizes, dtype or "float32")
end

---A matrix with ones on a diagonal, and zeros elsewhere.
---@param N integer
---@param M? integer The number of columns; N by default.
---@param k? integer The diagonal: above the main one if positive.
---@param dtype? mx.Dtype
---@param ctx? mx.Context
---@return mx.NDArray
function creation.eye(N, M, k, dtype, ctx)
  if M == 0 then return creation.zeros({ N, 0 }, dtype, ctx) end -- The operator reads 0 as N.
  return operators._eye { N = operands.integer(N, "N", 0), M = M, k = k, dtype = dtype, ctx = ctx }
end

---The identity matrix.
---@param n integer
---@param dtype? mx.Dtype
---@param ctx? mx.Context
---@return mx.NDArray
function creation.identity(n, dtype, ctx) return creation.eye(n, nil, 0, dtype, ctx) end

---A matrix with ones on and below a diagonal, and zeros above.
---@param N integer
---@param M? integer
---@param k? integer
---@param dtype? mx.Dtype
---@param ctx? mx.Context
---@return mx.NDArray
function creation.tri(N, M, k, dtype, ctx)
  N, M = operands.integer(N, "N", 0), operands.integer(M or N, "M", 0)
  k = math.max(-N, math.min(operands.integer(k or 0, "k"), M))
  local narrow = N + M < 1 << 31 and "int32" or "int64" -- The comparison's result has this dtype too.
  local last_columns = axes.surround(creation.arange(k, N + k, 1, narrow, ctx), 0, 1)
  return operands.array(creation.arange(0, M, 1, narrow, ctx):le(last_columns), dtype or "float32")
end

---The coordinates of a grid, from those along each axis. With `indexing = "xy"`, the default, the first two axes are
---swapped; "ij" keeps their order. With `sparse = true` the results only broadcast to the grid.
---@param ... np.ArrayLike|{ indexing?: "xy"|"ij", sparse?: boolean }
---@return mx.NDArray[]
function creation.meshgrid(...)
  local given, options = operands.split_options({ "indexing", "sparse" }, ...)
  local swaps = operands.choice(options.indexing, "indexing", "xy", "ij") == "xy" and given.n > 1
  local grids, shape = {}, {}
  for i = 1, given.n do
    local axis, vector = swaps and i <= 2 and 3 - i or i, axes.flatten(operands.array(given[i]))
    grids[i], shape[axis] = axes.surround(vector, axis - 1, given.n - axis), vector.size
  end
  for i, grid in ipairs(grids) do
    local whole = options.sparse and grid or axes.broadcast(grid, shape)
    grids[i] = rawequal(whole, grid) and grid:copy() or whole
  end
  return grids
end

---The position of each element of a grid along each axis, which a new first axis counts.
---@param dimensions integer[]
---@param dtype? mx.Dtype int64 by default.
---@param ctx? mx.Context
---@return mx.NDArray
function creation.indices(dimensions, dtype, ctx)
  local shape, grids = operands.shape(dimensions), {}
  for i, length in ipairs(shape) do
    grids[i] = axes.broadcast(axes.surround(creation.arange(0, length, 1, dtype, ctx), 0, #shape - i), shape)
  end
  return operands.array(grids, dtype or "int64", ctx)
end

---A window whose terms are cosines of 0, 1, 2... turns, with these weights.
---@param ... number
---@return fun(M: integer, dtype?: mx.Dtype, ctx?: mx.Context): mx.NDArray
local function cosine_window(...)
  local weights = { ... }
  return function(M, dtype, ctx)
    M = math.max(operands.integer(M, "M"), 0)
    if M == 1 then return creation.ones(1, dtype, ctx) end
    local angles, window = spaced(-math.pi, math.pi, M, true, ctx), 0
    for i, weight in ipairs(weights) do window = window + weight * operators.cos(angles * (i - 1)) end
    return operands.array(window, dtype or "float32")
  end
end

---Hann's window of M points.
creation.hanning = cosine_window(0.5, 0.5)
---Hamming's window of M points.
creation.hamming = cosine_window(0.54, 0.46)
---Blackman's window of M points.
creation.blackman = cosine_window(0.42, 0.5, 0.08)

return creation
