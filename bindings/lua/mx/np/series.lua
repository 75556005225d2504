-- Arrays as samples of a function: differences, derivatives, integrals, interpolation and convolution.
local axes = require "mx.np.axes"
local core = require "mx.core"
local elementwise = require "mx.np.elementwise"
local errors = require "mx.internal.errors"
local joining = require "mx.np.joining"
local logic = require "mx.np.logic"
local operands = require "mx.np.operands"
local padding = require "mx.np.padding"
local reductions = require "mx.np.reductions"
local shapes = require "mx.np.shapes"

local operators, slice, where = core.operators, axes.slice, logic.where

local series = {}

---@param x mx.NDArray
---@param axis integer From the front.
---@return mx.NDArray earlier, mx.NDArray later Of each pair of neighbours.
local function neighbours(x, axis)
  if x.shape[axis + 1] == 0 then return x, x end
  return slice(x, axis, 0, -1), slice(x, axis, 1)
end

---Each element less the one before it. Of bools, whether they differ.
---@param a np.ArrayLike
---@param n? integer How many times; 1 by default.
---@param axis? integer -1 by default.
---@param prepend? np.ArrayLike Goes before a first.
---@param append? np.ArrayLike Goes after it.
---@return mx.NDArray
function series.diff(a, n, axis, prepend, append)
  local x = operands.array(a)
  n, axis = operands.integer(n or 1, "n", 0), axes.resolve(axis or -1, x.ndim)
  if n > 0 and (prepend ~= nil or append ~= nil) then
    local dtype = operands.result_type(x, prepend or false, append or false)
    local function ending(given)
      local part = operands.array(given, dtype, x.ctx)
      return part.ndim == 0 and axes.broadcast(part, axes.with_length(x.shape, axis, 1)) or part
    end
    if prepend ~= nil then x = joining.concatenate({ ending(prepend), x }, axis) end
    if append ~= nil then x = joining.concatenate({ x, ending(append) }, axis) end
  end
  for _ = 1, math.min(n, x.shape[axis + 1] + 1) do
    local earlier, later = neighbours(x, axis)
    x = x.dtype == "bool" and logic.not_equal(later, earlier) or later - earlier
  end
  return x
end

---The slope of the parabola through three points, at the one that is `offset` from the middle.
---@param f mx.NDArray[] Their values.
---@param before mx.NDArray|number The distance from the first to the second.
---@param after mx.NDArray|number From the second to the third.
---@param offset mx.NDArray|number
---@return mx.NDArray
local function parabola_slope(f, before, after, offset)
  local first, second = (f[2] - f[1]) / before, (f[3] - f[2]) / after
  return first + (second - first) * ((before + 2 * offset) / (before + after))
end

---@param f mx.NDArray
---@param axis integer
---@param spacing np.ArrayLike
---@param order integer
---@return mx.NDArray
local function derivative(f, axis, spacing, order)
  local length, steps = f.shape[axis + 1], spacing
  if length <= order then errors.raise("expected more than %d elements along axis %d, got %d", order, axis, length) end
  local is_even = shapes.ndim(spacing) == 0
  if not is_even then
    if shapes.shape(spacing) ~= { length } then
      errors.raise("expected a spacing, or %d coordinates, for axis %d, got shape %s", length, axis,
        shapes.shape(spacing))
    end
    steps = axes.surround(series.diff(operands.array(spacing, "float64", f.ctx)), 0, f.ndim - 1 - axis)
  end
  if type(steps) ~= "number" then steps = operands.array(steps, f.dtype, f.ctx) end
  local function part(begin, stop) return slice(f, axis, begin, stop) end
  local function step(begin, stop) return is_even and steps or slice(steps --[[@as mx.NDArray]], 0, begin, stop) end
  local first, last = (part(1, 2) - part(0, 1)) / step(0, 1), (part(-1) - part(-2, -1)) / step(-1)
  if length == 2 then return joining.concatenate({ first, last }, axis) end
  if order == 2 then
    first = parabola_slope({ part(0, 1), part(1, 2), part(2, 3) }, step(0, 1), step(1, 2), -step(0, 1))
    last = parabola_slope({ part(-3, -2), part(-2, -1), part(-1) }, step(-2, -1), step(-1), step(-1))
  end
  local inner = is_even and (part(2) - part(0, -2)) / (2 * steps)
      or parabola_slope({ part(0, -2), part(1, -1), part(2) }, step(0, -1), step(1), 0)
  return joining.concatenate({ first, inner, last }, axis)
end

---Derivatives by central differences, and one-sided ones at the ends. Several axes give a list. For the derivative of
---a Lua function, see mx.grad.
---@param f np.ArrayLike
---@param ... np.ArrayLike|{ axis?: np.Axes, edge_order?: 1|2 } A spacing; or for each axis a spacing or coordinates.
---@return any
function series.gradient(f, ...)
  local spacings, options = operands.split_options({ "axis", "edge_order" }, ...)
  local wide, dtype = operands.widened(f)
  local list, order, results = axes.list(options.axis, wide.ndim), options.edge_order or 1, {}
  if order ~= 1 and order ~= 2 then errors.raise("'edge_order' expects 1 or 2, got %s", errors.show(order)) end
  if spacings.n ~= #list and (spacings.n > 1 or spacings.n == 1 and shapes.ndim(spacings[1]) > 0) then
    errors.raise("expected one spacing, or one for each of %d axes, got %d", #list, spacings.n)
  end
  for i, axis in ipairs(list) do
    results[i] = operands.array(derivative(wide, axis, spacings[i] or spacings[1] or 1, order), dtype)
  end
  return #results == 1 and results[1] or results
end

---The integral along an axis, by the trapezoidal rule.
---@param y np.ArrayLike
---@param x? np.ArrayLike Where the samples lie: a vector, or in the shape of y.
---@param dx? np.ArrayLike Or else their spacing; 1 by default.
---@param axis? integer -1 by default.
---@return mx.NDArray
function series.trapezoid(y, x, dx, axis)
  local working, dtype = operands.float_types((operands.result_type(y, x or dx or false)))
  y = operands.array(y, working)
  axis = axes.resolve(axis or -1, y.ndim)
  if x then
    x = operands.array(x, "float64", y.ctx)
    dx = series.diff(x.ndim == 1 and axes.surround(x, axis, y.ndim - 1 - axis) or x, 1, axis - y.ndim)
  end
  local earlier, later = neighbours(y, axis)
  return operands.array(reductions.sum((earlier + later) * operands.array(dx or 1, working, y.ctx), axis - y.ndim) / 2,
    dtype)
end

---Interpolates linearly between points.
---@param x np.ArrayLike Where to.
---@param xp np.ArrayLike Where the points lie, in rising order.
---@param fp np.ArrayLike Their values.
---@param left? np.ArrayLike The value before the first point; by default that point's.
---@param right? np.ArrayLike The value after the last.
---@param period? number The points repeat with this period, and need not be in order.
---@return mx.NDArray
function series.interp(x, xp, fp, left, right, period)
  local dtype, ctx = operands.result_type(x, xp, fp, 0.0)
  local working = operands.float_types(operands.exact_type(x, xp, fp, 0.0))
  x, xp, fp = operands.array(x, working, ctx), operands.array(xp, working, ctx), operands.array(fp, working, ctx)
  if xp.ndim ~= 1 or xp.size == 0 or xp.shape ~= fp.shape then
    errors.raise("expected vectors of one length for 'xp' and 'fp', and not empty, got %s and %s", xp.shape, fp.shape)
  end
  if period then
    period = math.abs(operands.scalar(period, "period"))
    if period == 0 then errors.raise "expected a 'period' other than 0" end
    local order = operators.argsort(xp % period, { dtype = "int64" })
    x, xp, fp = x % period, operators.take(xp % period, order), padding.pad(operators.take(fp, order), 1, "wrap")
    xp = joining.concatenate { slice(xp, 0, -1) - period, xp, slice(xp, 0, 0, 1) + period }
  end
  -- Beyond an end, clipping makes both neighbours that end.
  local after = operators._contrib_searchsorted(xp, x, "right")
  local x0, x1, f0, f1 = xp:take(after - 1), xp:take(after), fp:take(after - 1), fp:take(after)
  local is_inside = x0:lt(x1)
  local y = f0 + where(is_inside, f1 - f0, 0) * (where(is_inside, x - x0, 0) / where(is_inside, x1 - x0, 1))
  y = where(x:eq(x), where(x:eq(x0) * logic.isfinite(y):eq(0), f0, y), x)
  if left then y = where(x:lt(x0), operands.array(left, working, ctx), y) end
  if right then y = where(x:gt(x1), operands.array(right, working, ctx), y) end
  return operands.array(y, dtype)
end

---The dot product of the shorter vector with each stretch of the longer.
---@param long mx.NDArray
---@param short mx.NDArray
---@param margin integer How many zeros the longer has at each end.
---@return mx.NDArray
local function sliding_products(long, short, margin)
  if operands.is_float(long.dtype) then
    local settings = { kernel = { short.size }, pad = { margin }, num_filter = 1, no_bias = true }
    return axes.flatten(operators.Convolution(axes.surround(long, 2), axes.surround(short, 2), settings))
  end
  local padded, sum = padding.pad(long, margin), nil -- The operator takes only floats, which would round integers.
  for i = 0, short.size - 1 do
    local stretch = slice(padded, 0, i, i + padded.size - short.size + 1)
    local term = elementwise.multiply(stretch, slice(short, 0, i, i + 1))
    sum = sum and elementwise.add(sum, term) or term
  end
  return sum
end

---@param a np.ArrayLike
---@param v np.ArrayLike
---@param mode string
---@param flips boolean Whether it is a convolution.
---@return mx.NDArray
local function slide(a, v, mode, flips)
  mode = operands.choice(mode, "mode", "full", "same", "valid")
  a, v = operands.promoted(a, v)
  a, v = shapes.atleast_1d(a), shapes.atleast_1d(v)
  if a.ndim > 1 or v.ndim > 1 or a.size == 0 or v.size == 0 then
    errors.raise("expected two vectors that are not empty, got shapes %s and %s", a.shape, v.shape)
  end
  local is_swapped = v.size > a.size
  if is_swapped then a, v = v, a end
  local margin = mode == "full" and v.size - 1 or mode == "same" and v.size // 2 or 0
  local sums = sliding_products(a, flips and shapes.flip(v) or v, margin)
  if mode == "same" and v.size % 2 == 0 then sums = slice(sums, 0, 0, -1) end
  return is_swapped and not flips and shapes.flip(sums) or sums
end

---The convolution of two vectors.
---@param a np.ArrayLike
---@param v np.ArrayLike
---@param mode? "full"|"same"|"valid" Every overlap, by default; as many as the longer has elements; or only whole ones.
---@return mx.NDArray
function series.convolve(a, v, mode) return slide(a, v, mode or "full", true) end

---The cross-correlation of two vectors.
---@param a np.ArrayLike
---@param v np.ArrayLike
---@param mode? "valid"|"same"|"full" As for `convolve`, but "valid" by default.
---@return mx.NDArray
function series.correlate(a, v, mode) return slide(a, v, mode or "valid", false) end

---The values of a polynomial.
---@param p np.ArrayLike Its coefficients, from the highest power down.
---@param x np.ArrayLike
---@return mx.NDArray
function series.polyval(p, x)
  p, x = operands.promoted(p, x)
  local y = operators.zeros_like(x)
  for _, coefficient in ipairs(axes.slices(p, axes.resolve(0, p.ndim))) do
    y = elementwise.add(elementwise.multiply(y, x), coefficient)
  end
  return y
end

return series
