-- Weighted means, covariance, and counting into bins.
local axes = require "mx.np.axes"
local core = require "mx.core"
local creation = require "mx.np.creation"
local errors = require "mx.internal.errors"
local joining = require "mx.np.joining"
local logic = require "mx.np.logic"
local operands = require "mx.np.operands"
local reductions = require "mx.np.reductions"
local shapes = require "mx.np.shapes"

local operators = core.operators

local statistics = {}

---Lays weights that cover only the averaged axes along those.
---@param weights mx.NDArray
---@param a mx.NDArray
---@param axis np.Axes?
---@return mx.NDArray
local function laid_along(weights, a, axis)
  if weights.shape == a.shape then return weights end
  local list, lengths = axes.list(axis, a.ndim), {}
  for i, listed in ipairs(list) do lengths[i] = a.shape[listed + 1] end
  if not axis or weights.shape ~= lengths then
    errors.raise("expected weights of shape %s, or one for each position along 'axis', got shape %s", a.shape,
      weights.shape)
  end
  return axes.move(axes.surround(weights, 0, a.ndim - #list), (axes.list(nil, #list)), list)
end

---The weighted mean.
---@param a np.ArrayLike
---@param axis? np.Axes By default all.
---@param weights? np.ArrayLike In the shape of a, or of the averaged axes.
---@param returned? boolean Gives a list of the mean and the sum of the weights.
---@param keepdims? boolean
---@return mx.NDArray|mx.NDArray[]
function statistics.average(a, axis, weights, returned, keepdims)
  if weights == nil and not returned then return reductions.mean(a, axis, nil, keepdims) end
  local working, dtype = operands.float_types((operands.result_type(a, weights or false)))
  a = operands.array(a, working)
  weights = weights == nil and operators.ones_like(a) or laid_along(operands.array(weights, working, a.ctx), a, axis)
  local weight = reductions.sum(weights, axis, nil, keepdims)
  local mean = operands.array(reductions.sum(a * weights, axis, nil, keepdims) / weight, dtype)
  return returned and { mean, axes.broadcast_like(operands.array(weight, dtype), mean) } or mean
end

---@param given np.ArrayLike
---@param working mx.Dtype
---@param rowvar boolean?
---@return mx.NDArray variables One in each row.
local function as_rows(given, working, rowvar)
  local x = operands.array(given, working)
  if x.ndim > 2 then errors.raise("expected a vector or a matrix, got shape %s", x.shape) end
  return rowvar == false and x.ndim == 2 and operators.transpose(x) or shapes.atleast_2d(x)
end

---@return mx.NDArray matrix In a working dtype.
---@return mx.Dtype dtype For the result.
local function covariance(m, y, rowvar, ddof, fweights, aweights, dtype)
  local working, own = operands.float_types(dtype == "float64" and dtype or operands.result_type(m, y or false))
  local x = as_rows(m, working, rowvar)
  if y then x = joining.concatenate { x, as_rows(y, working, rowvar) } end
  local weights = aweights and laid_along(operands.array(aweights, working, x.ctx), x, 1)
  local reliability = weights or 1
  if fweights then weights = laid_along(operands.array(fweights, working, x.ctx), x, 1) * reliability end
  local deviations = x - statistics.average(x, 1, weights and axes.flatten(weights), false, true)
  local products = operators.dot(deviations, weights and deviations * weights or deviations, { transpose_b = true })
  if not weights then return products / math.max(x.shape[2] - ddof, 0), dtype or own end
  local weight = reductions.sum(weights)
  return products / (weight - ddof * reductions.sum(weights * reliability) / weight):maximum(0), dtype or own
end

---The covariance matrix. Of one variable it is a variance, with no axes.
---@param m np.ArrayLike A row for each variable.
---@param y? np.ArrayLike More variables.
---@param rowvar? boolean False has a column for each variable instead.
---@param bias? boolean Divides by the number of observations, and not by one less.
---@param ddof? number Divides by their number less this.
---@param fweights? np.ArrayLike How often each observation was made.
---@param aweights? np.ArrayLike How much each one matters.
---@param dtype? mx.Dtype
---@return mx.NDArray
function statistics.cov(m, y, rowvar, bias, ddof, fweights, aweights, dtype)
  local matrix, result = covariance(m, y, rowvar, ddof or bias and 0 or 1, fweights, aweights, dtype)
  return shapes.squeeze(operands.array(matrix, result))
end

---The matrix of Pearson's correlation coefficients.
---@param x np.ArrayLike A row for each variable.
---@param y? np.ArrayLike More variables.
---@param rowvar? boolean False has a column for each variable instead.
---@param dtype? mx.Dtype
---@return mx.NDArray
function statistics.corrcoef(x, y, rowvar, dtype)
  local matrix, result = covariance(x, y, rowvar, 1, nil, nil, dtype)
  local deviations = operators.sqrt(operators.diag(matrix))
  local scaled = matrix / deviations / axes.surround(deviations, 0, 1)
  -- Rounding may overshoot 1. The correction has no gradient, which clipping would give it.
  return shapes.squeeze(operands.array(scaled + (operators.clip(scaled, -1, 1) - scaled):detach(), result))
end

---@param places mx.NDArray A vector of int64.
---@param weights mx.NDArray As many.
---@param count integer
---@return mx.NDArray sums In the dtype of the weights.
local function sums_at(places, weights, count)
  -- A bin's sum grows one element at a time, which in float32 loses 1% over a million of them.
  local wide = operands.array(weights, operands.is_float(weights.dtype) and "float64" or nil)
  local sums = operators._contrib_index_add(creation.zeros(count, wide.dtype, wide.ctx), axes.surround(places, 1), wide)
  return operands.array(sums, weights.dtype)
end

---@param weights np.ArrayLike
---@param like mx.NDArray
---@return mx.NDArray weights A vector.
local function read_weights(weights, like)
  weights = operands.array(weights, nil, like.ctx)
  if weights.shape ~= like.shape then
    errors.raise("expected weights of shape %s, got %s", like.shape, weights.shape)
  end
  return axes.flatten(weights)
end

---How often each integer from 0 on occurs. Without a `length`, that of the result depends on the largest.
---@param x np.ArrayLike A vector of integers, none negative.
---@param weights? np.ArrayLike What each adds, in place of 1.
---@param minlength? integer
---@param length? integer That of the result, as in JAX. An integer beyond it is an error.
---@return mx.NDArray
function statistics.bincount(x, weights, minlength, length)
  x = operators._contrib_checked(operands.indices(x), "counts")
  if x.ndim ~= 1 then errors.raise("expected a vector, got shape %s", x.shape) end
  length = length and operands.integer(length, "length", 0) or x.size > 0 and operators.max(x):item() + 1 or 0
  length = math.max(length, operands.integer(minlength or 0, "minlength", 0))
  if weights == nil then return sums_at(x, operators.ones_like(x), length) end
  local wide, dtype = operands.widened(read_weights(weights, x))
  return operands.array(sums_at(x, wide, length), dtype)
end

---The edges of equal bins, in float64. A range of one value is widened by 1.
---@param x mx.NDArray
---@param bins integer
---@param range number[]?
---@return mx.NDArray
local function equal_edges(x, bins, range)
  local ends = operands.list(range or x.size > 0 and { reductions.min(x), reductions.max(x) } or { 0, 1 })
  if #ends ~= 2 then errors.raise("'range' expects the lower and the upper edge, got %s", errors.show(range)) end
  local low, high = operands.array(ends[1], "float64", x.ctx), operands.array(ends[2], "float64", x.ctx)
  local margin = low:eq(high) / 2
  return creation.linspace(low - margin, high + margin, bins + 1) --[[@as mx.NDArray]]
end

---Counts the elements in each bin. Only the last bin includes its upper edge.
---@param a np.ArrayLike
---@param bins? np.ArrayLike How many equal bins, 10 by default; or their edges.
---@param range? number[] The outer edges of equal bins; by default the smallest and the largest element.
---@param density? boolean Divides by the total and the widths, so that the histogram's area is 1.
---@param weights? np.ArrayLike What each element adds, in place of 1.
---@return mx.NDArray[] results The counts, and the edges.
function statistics.histogram(a, bins, range, density, weights)
  a, bins = operands.array(a):detach(), bins or 10
  local edges, shown -- Those that are counted against, and those that are returned.
  if shapes.ndim(bins) == 0 then
    edges = equal_edges(a, operands.integer(bins, "bins", 1), range)
    shown = operands.array(edges, (operands.result_type(a, 0.0)))
    if operands.is_float(a.dtype) then edges = shown end
  else
    edges = operands.array(bins, operands.exact_type(a, bins), a.ctx):detach()
    local is_weak = not core.is_array(bins) and operands.is_float(operands.result_type(bins))
    shown = creation.array(bins, is_weak and operands.result_type(a, bins) or nil, true, a.ctx):detach()
  end
  local dtype = operands.exact_type(a, edges)
  local x = operands.array(axes.flatten(a), dtype)
  local counts, checked = table.unpack(operators._histogram(x, operands.array(edges, dtype)))
  if weights ~= nil then
    -- Elements outside the edges go into a bin at each end, which is dropped.
    local places = operators._contrib_searchsorted(checked, x, "right")
    places = logic.where(x:eq(axes.slice(checked, 0, -1)), edges.size - 1, places)
    counts = axes.slice(sums_at(places, read_weights(weights, a), edges.size + 1), 0, 1, -1)
  end
  if density then
    local wide = operands.array(counts, "float64")
    edges = operands.array(edges, "float64")
    wide = wide / (axes.slice(edges, 0, 1) - axes.slice(edges, 0, 0, -1)) / reductions.sum(wide)
    counts = operands.array(wide, (operands.result_type(a, shown, counts, 0.0)))
  end
  return { counts, shown }
end

---The bin that each element falls into: i, where bins[i - 1] <= x < bins[i], counting from 0.
---@param x np.ArrayLike
---@param bins np.ArrayLike Their edges, which rise or fall.
---@param right? boolean A bin includes its upper edge instead.
---@return mx.NDArray
function statistics.digitize(x, bins, right)
  if type(right or false) ~= "boolean" then errors.raise("'right' expects a boolean, got %s", errors.show(right)) end
  x, bins = operands.comparable(x, bins)
  if bins.ndim ~= 1 then errors.raise("expected a vector for 'bins', got shape %s", bins.shape) end
  local side = right and "left" or "right"
  if bins.size < 2 then return operators._contrib_searchsorted(bins, x, side) end
  local falls = axes.drop(axes.slice(bins, 0, -1):lt(axes.slice(bins, 0, 0, 1)), { 0 })
  local rising = logic.where(falls, shapes.flip(bins), bins)
  local drops = operands.array(axes.slice(rising, 0, 1):lt(axes.slice(rising, 0, 0, -1)), "int64")
  local found = operators._contrib_searchsorted(rising, x, side)
      + reductions.sum(operators._contrib_checked(-drops, "steps"))
  return logic.where(falls, bins.size - found, found)
end

return statistics
