-- Medians and quantiles. Each slice is sorted, which puts NaN last, and then read at a fractional position.
local axes = require "mx.np.axes"
local core = require "mx.core"
local indexing = require "mx.np.indexing"
local logic = require "mx.np.logic"
local operands = require "mx.np.operands"
local reductions = require "mx.np.reductions"
local tables = require "mx.internal.tables"
local types = require "mx.np.types"

local operators = core.operators

local quantiles = {}

-- The methods that give an element as it is.
local ROUNDINGS = { lower = operators.floor, higher = operators.ceil, nearest = operators._contrib_round_even }

---Merges some axes into a last one.
---@param x mx.NDArray
---@param list integer[]
---@return mx.NDArray
local function as_lines(x, list)
  local last = {}
  for i = 1, #list do last[i] = i - 1 - #list end
  local moved = axes.move(x, list, last)
  if #list == 1 then return moved end
  local kept = { table.unpack(moved.shape, 1, x.ndim - #list) }
  return axes.reshape(moved, tables.join(kept, { kept[1] and axes.size(x.shape, list) or -1 }))
end

---@param lines mx.NDArray Sorted, and not empty.
---@param q mx.NDArray A vector of float64.
---@param method string
---@param skips_nan boolean
---@return mx.NDArray values With an element for each of q along the last axis.
local function read_quantiles(lines, q, method, skips_nan)
  local is_float = operands.is_float(lines.dtype)
  local last = lines.shape[lines.ndim] - 1 ---@type integer|mx.NDArray
  if skips_nan and is_float then
    last = operands.array((reductions.count_nonzero(lines:eq(lines), -1, true) - 1):maximum(0), "float64")
  end
  local function at(places)
    places = operands.array(places, "int64")
    return type(last) == "number" and operators.take(lines, places, -1) or indexing.take_along_axis(lines, places, -1)
  end
  local places = q * last
  local values
  if ROUNDINGS[method] then
    values = at(ROUNDINGS[method](places))
  else
    local below = operands.widened(at(operators.floor(places)))
    local above = operands.widened(at(operators.ceil(places)))
    local share = places - operators.floor(places)
    share = operands.array(method == "midpoint" and operators.ceil(share) / 2 or share, below.dtype)
    -- The weighted sum could move a value by its rounding, or make NaN of an infinity.
    values = logic.where(below:eq(above), below, below * (1 - share) + above * share)
  end
  if skips_nan or not is_float then return values end
  return logic.where(logic.isnan(axes.slice(lines, -1, -1)), types.nan, values)
end

---@param a np.ArrayLike
---@param q mx.NDArray In float64.
---@return mx.NDArray
local function quantile(a, q, axis, method, keepdims, skips_nan)
  method = operands.choice(method, "method", "linear", "lower", "higher", "nearest", "midpoint")
  local x = operands.array(a)
  local list = axes.list(axis, x.ndim)
  local lines, dtype = as_lines(x, list), ROUNDINGS[method] and x.dtype or operands.result_type(x, 0.0)
  local flat = operators._contrib_checked(axes.flatten(q:as_in_context(x.ctx)), "quantiles")
  local values
  if lines.shape[lines.ndim] > 0 then
    values = operands.array(read_quantiles(operators.sort(lines), flat, method, skips_nan), dtype)
  else
    local nan = operands.array(types.nan, operands.result_type(x, 0.0), x.ctx)
    values = axes.broadcast(nan, axes.with_length(lines.shape, lines.ndim - 1, q.size))
  end
  values = axes.move(values, -1, 0)
  table.sort(list)
  for _, lost in ipairs(keepdims and list or {}) do values = operators.expand_dims(values, lost + 1) end
  if q.ndim <= 1 then return q.ndim == 0 and axes.drop(values, { 0 }) or values end
  return axes.reshape(values, tables.join(q.shape, { table.unpack(values.shape, 2) }))
end

---@param whole number What q is for the largest element.
---@param skips_nan boolean
local function on_scale(whole, skips_nan)
  ---@param a np.ArrayLike
  ---@param q np.ArrayLike Its axes come first in the result.
  ---@param axis? np.Axes By default all.
  ---@param method? "linear"|"lower"|"higher"|"nearest"|"midpoint" Between two elements.
  ---@param keepdims? boolean
  ---@return mx.NDArray
  return function(a, q, axis, method, keepdims)
    return quantile(a, operands.array(q, "float64") / whole, axis, method, keepdims, skips_nan)
  end
end

---The values below which shares `q` of the elements lie, over some axes.
quantiles.quantile = on_scale(1, false)
---The same as `quantile`, with `q` from 0 to 100.
quantiles.percentile = on_scale(100, false)
---The same as `quantile`, leaving out NaN.
quantiles.nanquantile = on_scale(1, true)
---The same as `percentile`, leaving out NaN.
quantiles.nanpercentile = on_scale(100, true)

---The middle element, or the mean of the two in the middle.
---@param a np.ArrayLike
---@param axis? np.Axes By default all.
---@param keepdims? boolean
---@return mx.NDArray
function quantiles.median(a, axis, keepdims) return quantiles.quantile(a, 0.5, axis, nil, keepdims) end

---The same as `median`, leaving out NaN.
---@param a np.ArrayLike
---@param axis? np.Axes By default all.
---@param keepdims? boolean
---@return mx.NDArray
function quantiles.nanmedian(a, axis, keepdims) return quantiles.nanquantile(a, 0.5, axis, nil, keepdims) end

return quantiles
