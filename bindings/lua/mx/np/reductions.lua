-- Reductions and running totals. A full reduction has no axes, and integers are summed as int64.
local axes = require "mx.np.axes"
local core = require "mx.core"
local elementwise = require "mx.np.elementwise"
local logic = require "mx.np.logic"
local operands = require "mx.np.operands"
local types = require "mx.np.types"

local operators = core.operators

local reductions = {}

---Applies one of MXNet's reductions, which read no axes as all, and keep one when they lose them all.
---@param operator function
---@param x mx.NDArray
---@param axis np.Axes?
---@param keepdims boolean?
---@param attributes? table
---@return mx.NDArray
local function reduce(operator, x, axis, keepdims, attributes)
  local list = axes.list(axis, x.ndim)
  if #list == 0 then return reduce(operator, operators.expand_dims(x, 0), 0, false, attributes) end
  attributes = attributes or {}
  attributes.axis, attributes.keepdims = list, keepdims
  local result = operator(x, attributes)
  return not keepdims and #list == x.ndim and axes.drop(result, { 0 }) or result
end

local function flags_for(x, where) return axes.broadcast_like(operands.array(where, "bool", x.ctx), x) end

---@param x mx.NDArray
---@param where np.ArrayLike? Which elements count.
---@param filler number|boolean What the others become.
---@return mx.NDArray
local function masked(x, where, filler)
  if where == nil then return x end
  return logic.where(flags_for(x, where), x, operands.array(filler, x.dtype, x.ctx))
end

---@param x mx.NDArray
---@param where np.ArrayLike?
---@return np.ArrayLike? where Leaves out NaN too.
local function without_nan(x, where)
  if not operands.is_float(x.dtype) then return where end
  return where == nil and x:eq(x) or logic.logical_and(x:eq(x), where --[[@as np.ArrayLike]])
end

---@param operator function
---@param identity integer
---@param combine np.Binary
---@param skips_nan? boolean
local function total(operator, identity, combine, skips_nan)
  ---@param a np.ArrayLike
  ---@param axis? np.Axes By default all.
  ---@param dtype? mx.Dtype
  ---@param keepdims? boolean
  ---@param initial? number One more element.
  ---@param where? np.ArrayLike Which elements count.
  ---@return mx.NDArray
  return function(a, axis, dtype, keepdims, initial, where)
    local x = operands.array(a)
    x = operands.array(masked(x, skips_nan and without_nan(x, where) or where, identity), dtype)
    local result = operands.array(reduce(operator, x, axis, keepdims), dtype)
    return initial and combine(result, operands.array(initial, result.dtype, x.ctx)) or result
  end
end

---The sum over some axes.
reductions.sum = total(operators.sum, 0, elementwise.add)
---The product over some axes.
reductions.prod = total(operators.prod, 1, elementwise.multiply)
---The same as `sum`, leaving out NaN.
reductions.nansum = total(operators.sum, 0, elementwise.add, true)
---The same as `prod`, leaving out NaN.
reductions.nanprod = total(operators.prod, 1, elementwise.multiply, true)

---How many elements are not 0.
---@param a np.ArrayLike
---@param axis? np.Axes By default all.
---@param keepdims? boolean
---@return mx.NDArray
function reductions.count_nonzero(a, axis, keepdims)
  return reduce(operators.sum, operands.array(a, "bool"), axis, keepdims)
end

---Whether any element is not 0. The result is an array, so test its `:item() == 1`.
---@param a np.ArrayLike
---@param axis? np.Axes By default all.
---@param keepdims? boolean
---@param where? np.ArrayLike Which elements count.
---@return mx.NDArray
function reductions.any(a, axis, keepdims, where)
  return logic.greater(reductions.count_nonzero(masked(operands.array(a, "bool"), where, false), axis, keepdims), 0)
end

---Whether no element is 0. The result is an array, so test its `:item() == 1`.
---@param a np.ArrayLike
---@param axis? np.Axes By default all.
---@param keepdims? boolean
---@param where? np.ArrayLike Which elements count.
---@return mx.NDArray
function reductions.all(a, axis, keepdims, where)
  return logic.logical_not(reductions.any(logic.logical_not(a), axis, keepdims, where))
end

---@param is_max boolean
local function extreme(is_max)
  local operator, combine = operators[is_max and "max" or "min"], elementwise[is_max and "maximum" or "minimum"]
  ---@param a np.ArrayLike
  ---@param axis? np.Axes By default all.
  ---@param keepdims? boolean
  ---@param initial? number One more element, without which an empty axis is an error.
  ---@param where? np.ArrayLike Which elements count.
  ---@return mx.NDArray
  return function(a, axis, keepdims, initial, where)
    local x = operands.array(a)
    if initial ~= nil and x.size == 0 then
      return axes.broadcast_like(operands.array(initial, x.dtype, x.ctx), reduce(operators.sum, x, axis, keepdims))
    end
    x = masked(x, where, types._bound(x.dtype, not is_max))
    local result = reduce(operator, x, axis, keepdims, { share_ties = true })
    return initial ~= nil and combine(result, operands.array(initial, x.dtype, x.ctx)) or result
  end
end

---The largest element over some axes, or NaN if there is one. Elements that tie share the gradient.
reductions.max = extreme(true)
---The smallest element over some axes, or NaN if there is one. Elements that tie share the gradient.
reductions.min = extreme(false)
reductions.amax, reductions.amin = reductions.max, reductions.min

---@param plain function
---@return fun(a: np.ArrayLike, axis?: np.Axes, keepdims?: boolean): mx.NDArray
local function extreme_of_numbers(plain)
  return function(a, axis, keepdims)
    local x = operands.array(a)
    local is_number = without_nan(x)
    local result = plain(x, axis, keepdims, nil, is_number)
    return is_number and logic.where(reductions.any(is_number, axis, keepdims), result, types.nan) or result
  end
end

---The same as `max`, leaving out NaN.
reductions.nanmax = extreme_of_numbers(reductions.max)
---The same as `min`, leaving out NaN.
reductions.nanmin = extreme_of_numbers(reductions.min)

---The spread between the smallest and the largest element.
---@param a np.ArrayLike
---@param axis? np.Axes By default all.
---@param keepdims? boolean
---@return mx.NDArray
function reductions.ptp(a, axis, keepdims)
  a = operands.array(a)
  return elementwise.subtract(reductions.max(a, axis, keepdims), reductions.min(a, axis, keepdims))
end

---@alias np.Search fun(a: np.ArrayLike, axis?: integer, keepdims?: boolean): mx.NDArray

---@param operator function
---@return np.Search
local function position_of(operator)
  return function(a, axis, keepdims)
    local given = operands.array(a)
    local x, along = axes.or_flat(given, axis)
    local found = operator(x, { axis = along, keepdims = true, dtype = "int64" })
    if keepdims and given.ndim > 0 then return axes.surround(found, given.ndim - x.ndim) end
    return axes.drop(found, { along })
  end
end

---The position of the first largest element or NaN, from 0: along an axis, or else in the flattened array.
reductions.argmax = position_of(operators.argmax)
---The position of the first smallest element or NaN, from 0: along an axis, or else in the flattened array.
reductions.argmin = position_of(operators.argmin)

---@param extreme_value function
---@return np.Search
local function position_of_number(extreme_value)
  return function(a, axis, keepdims)
    a = operands.array(a)
    local is_extreme = a:eq(extreme_value(a, axis, true))
    local found = operands.array(reductions.argmax(is_extreme, axis, keepdims), "float64")
    found = logic.where(reductions.any(is_extreme, axis, keepdims), found, types.nan)
    return operands.array(operators._contrib_checked(found, "found"), "int64")
  end
end

---The same as `argmax`, leaving out NaN. A slice of nothing else is an error.
reductions.nanargmax = position_of_number(reductions.nanmax)
---The same as `argmin`, leaving out NaN. A slice of nothing else is an error.
reductions.nanargmin = position_of_number(reductions.nanmin)

---The sum of floats, divided by how many there are less `ddof`.
---@param x mx.NDArray
---@param where np.ArrayLike?
---@param ddof number
---@return mx.NDArray
local function averaged(x, axis, keepdims, where, ddof)
  if where == nil and ddof == 0 then return reduce(operators.mean, x, axis, keepdims) end
  local sum = reduce(operators.sum, masked(x, where, 0), axis, keepdims)
  if where == nil then return sum / math.max(axes.size(x.shape, (axes.list(axis, x.ndim))) - ddof, 0) end
  local count = reductions.count_nonzero(flags_for(x, where), axis, keepdims)
  return sum / (operands.array(count, x.dtype) - ddof):maximum(0)
end

---@param a np.ArrayLike
---@param dtype mx.Dtype?
---@return mx.NDArray wide, mx.Dtype result
local function widened_for(a, dtype)
  local wide, own = operands.widened(operands.array(a, dtype == "float64" and dtype or nil))
  return wide, dtype or own
end

---The mean. That of integers is float32.
---@param a np.ArrayLike
---@param axis? np.Axes By default all.
---@param dtype? mx.Dtype
---@param keepdims? boolean
---@param where? np.ArrayLike Which elements count.
---@return mx.NDArray
function reductions.mean(a, axis, dtype, keepdims, where)
  if where == nil and not dtype then return reduce(operators.mean, operands.array(a), axis, keepdims) end
  local x, result = widened_for(a, dtype)
  return operands.array(averaged(x, axis, keepdims, where, 0), result)
end

---The same as `mean`, leaving out NaN.
---@param a np.ArrayLike
---@param axis? np.Axes By default all.
---@param dtype? mx.Dtype
---@param keepdims? boolean
---@param where? np.ArrayLike
---@return mx.NDArray
function reductions.nanmean(a, axis, dtype, keepdims, where)
  a = operands.array(a)
  return reductions.mean(a, axis, dtype, keepdims, without_nan(a, where))
end

---@param takes_root boolean
---@param skips_nan? boolean
local function spread(takes_root, skips_nan)
  ---@param a np.ArrayLike
  ---@param axis? np.Axes By default all.
  ---@param dtype? mx.Dtype
  ---@param ddof? number 0 by default. Also named `correction`.
  ---@param keepdims? boolean
  ---@param where? np.ArrayLike Which elements count.
  ---@return mx.NDArray
  return function(a, axis, dtype, ddof, keepdims, where)
    a = operands.array(a)
    local x, result = widened_for(a, dtype)
    if skips_nan then where = without_nan(a, where) end
    -- Masking before the square keeps a NaN that does not count out of the gradient.
    local deviations = masked(x - averaged(x, axis, true, where, 0), where, 0)
    local variance = averaged(operators.square(deviations), axis, keepdims, where, ddof or 0)
    if skips_nan and operands.is_float(a.dtype) and ddof then
      local count = reductions.count_nonzero(flags_for(x, where), axis, keepdims)
      variance = logic.where(count:gt(ddof), variance, types.nan)
    end
    if not takes_root then return operands.array(variance, result) end
    local is_flat = variance:eq(0) -- The root's derivatives are infinite there, and are taken as 0.
    return operands.array(operators.sqrt(variance + is_flat) * (1 - is_flat), result)
  end
end

---The variance over some axes: the squared deviations, divided by their number less `ddof`.
reductions.var = spread(false)
---The standard deviation: the square root of `var`. With `ddof = 1` it is that of a sample, which is PyTorch's default.
reductions.std = spread(true)
---The same as `var`, leaving out NaN.
reductions.nanvar = spread(false, true)
---The same as `std`, leaving out NaN.
reductions.nanstd = spread(true, true)

---log(sum(exp(a))), without overflow.
---@param a np.ArrayLike
---@param axis? np.Axes By default all.
---@param keepdims? boolean
---@return mx.NDArray
function reductions.logsumexp(a, axis, keepdims)
  local x, dtype = operands.widened(a)
  -- Any finite shift gives the same result, so none of the gradient goes through it.
  local peak = reductions.max(x:detach(), axis, true, -math.huge)
  local shift = logic.where(logic.isfinite(peak), peak, 0)
  local result = operators.log(reduce(operators.sum, operators.exp(x - shift), axis, true)) + shift
  return operands.array(keepdims and result or axes.drop(result, (axes.list(axis, x.ndim))), dtype)
end

---@alias np.Running fun(a: np.ArrayLike, axis?: integer, dtype?: mx.Dtype, include_initial?: boolean): mx.NDArray

---@param operator function
---@param identity integer
---@param skips_nan? boolean
---@return np.Running
local function running(operator, identity, skips_nan)
  return function(a, axis, dtype, include_initial)
    local x, along = axes.or_flat(operands.array(a), axis)
    dtype = dtype or operands.is_float(x.dtype) and x.dtype or "int64"
    x = operands.array(skips_nan and masked(x, without_nan(x), identity) or x, dtype)
    if include_initial then
      local first = axes.broadcast(operands.array(identity, dtype, x.ctx), axes.with_length(x.shape, along, 1))
      x = operators.Concat(first, x, { dim = along })
    end
    return operands.array(operator(x, along), dtype)
  end
end

---Running sums along an axis, or else of the flattened array. With `include_initial`, they start at 0.
reductions.cumsum = running(operators.cumsum, 0)
---Running products along an axis, or else of the flattened array. With `include_initial`, they start at 1.
reductions.cumprod = running(operators._contrib_cumprod, 1)
---The same as `cumsum`, with NaN as 0.
reductions.nancumsum = running(operators.cumsum, 0, true)
---The same as `cumprod`, with NaN as 1.
reductions.nancumprod = running(operators._contrib_cumprod, 1, true)
reductions.cumulative_sum, reductions.cumulative_prod = reductions.cumsum, reductions.cumprod

return reductions
