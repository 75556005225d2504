-- Sorting and searching, and arrays as sets. Every sort is stable, and puts NaN last.
local axes = require "mx.np.axes"
local core = require "mx.core"
local creation = require "mx.np.creation"
local errors = require "mx.internal.errors"
local indexing = require "mx.np.indexing"
local joining = require "mx.np.joining"
local logic = require "mx.np.logic"
local operands = require "mx.np.operands"
local reductions = require "mx.np.reductions"
local shapes = require "mx.np.shapes"

local operators = core.operators

local sorting = {}

---@param operator function
---@param dtype? mx.Dtype Of the positions, if it gives those.
local function ordering(operator, dtype)
  ---@param a np.ArrayLike
  ---@param axis? integer|"None" -1 by default. "None" flattens the array.
  ---@param kind? string Has no effect.
  ---@param stable? boolean Has no effect, as every sort is stable.
  ---@param descending? boolean
  ---@return mx.NDArray
  return function(a, axis, kind, stable, descending) -- luacheck: no unused args
    operands.choice(kind, "kind", "stable", "quicksort", "mergesort", "heapsort")
    a, axis = axes.or_flat(operands.array(a), axis == nil and -1 or axis)
    return operator(a, { axis = axis, is_ascend = not descending, dtype = dtype })
  end
end

---A copy that is sorted along an axis.
sorting.sort = ordering(operators.sort)
---The positions that would sort an axis.
sorting.argsort = ordering(operators.argsort, "int64")

---@param sort function
---@return fun(a: np.ArrayLike, kth: integer|integer[], axis?: integer|"None"): mx.NDArray
local function partitioner(sort)
  return function(a, kth, axis)
    a, axis = axes.or_flat(operands.array(a), axis == nil and -1 or axis)
    for _, k in ipairs(operands.integers(kth, "kth")) do
      local length = a.shape[axis + 1]
      if a.size > 0 and (k < -length or k >= length) then
        errors.raise("'kth' expects a position along an axis of length %d, got %d", length, k)
      end
    end
    return sort(a, axis)
  end
end

---A copy whose element at `kth` is in its sorted place, with none larger before it. It is sorted throughout.
sorting.partition = partitioner(sorting.sort)
---The positions that would partition an axis, by sorting it.
sorting.argpartition = partitioner(sorting.argsort)

---The positions that would sort by several keys. The last key decides first.
---@param keys np.ArrayLike[]|mx.NDArray Of one shape.
---@param axis? integer -1 by default.
---@return mx.NDArray
function sorting.lexsort(keys, axis)
  local order
  for _, key in ipairs(operands.list(keys)) do
    if order and shapes.shape(key) ~= order.shape then
      errors.raise("expected keys of one shape, got %s after %s", shapes.shape(key), order.shape)
    end
    local finer = sorting.argsort(order and indexing.take_along_axis(key, order, axis) or key, axis)
    order = order and indexing.take_along_axis(order, finer, axis) or finer
  end
  return order
end

---Where values would go in a sorted vector.
---@param a np.ArrayLike
---@param v np.ArrayLike
---@param side? "left"|"right" Before their equals, which is the default, or after.
---@param sorter? np.ArrayLike The positions that sort a, if it is not sorted.
---@return mx.NDArray
function sorting.searchsorted(a, v, side, sorter)
  a, v = operands.comparable(a, v)
  if sorter then a = indexing.take(a, sorter, 0) end
  return operators._contrib_searchsorted(a, v, operands.choice(side, "side", "left", "right"))
end

---Marks the first of each run of equal rows.
---@param rows mx.NDArray A sorted matrix.
---@param equal_nan boolean
---@return mx.NDArray
local function starts_of_runs(rows, equal_nan)
  if #rows == 0 then return creation.zeros(0, "bool", rows.ctx) end
  local earlier, later = axes.slice(rows, 0, 0, -1), axes.slice(rows, 0, 1)
  local differs = logic.not_equal(earlier, later)
  if equal_nan then differs = logic.logical_and(differs, earlier:eq(earlier)) end
  return joining.append(true, reductions.any(differs, 1))
end

---The distinct elements, in order. Their number depends on the values. With any `return_` option, the result is a list.
---@param ar np.ArrayLike
---@param return_index? boolean Adds where each first occurs.
---@param return_inverse? boolean Adds, for each element, which of them it is.
---@param return_counts? boolean Adds how often each occurs.
---@param axis? integer Compares whole slices along this axis. By default the array is flattened.
---@param equal_nan? boolean False keeps each NaN apart, as an `axis` does.
---@return any
function sorting.unique(ar, return_index, return_inverse, return_counts, axis, equal_nan)
  ar = operands.array(ar)
  local x, along = axes.or_flat(ar, axis)
  local count = x.shape[along + 1]
  local rows = axes.reshape(axes.move(x:detach(), along, 0), { count, x.size // math.max(count, 1) })
  local order = rows.size > 0 and sorting.lexsort(shapes.flip(operators.transpose(rows), 0)) or
      axes.flatten(axes.positions(rows, 0))
  local is_start = starts_of_runs(operators.take(rows, order), equal_nan ~= false and x.ndim == 1)
  local starts = indexing.flatnonzero(is_start)
  local firsts = operators.take(order, starts)
  local results = { operators.take(x, firsts, along), return_index and firsts or nil }
  if return_inverse then
    local runs = reductions.cumsum(is_start) - 1
    local inverse = operators.scatter_nd(runs, axes.surround(order, 1), { shape = { count } })
    results[#results + 1] = axis and inverse or axes.reshape(inverse, ar.shape)
  end
  if return_counts then results[#results + 1] = axes.slice(joining.append(starts, count), 0, 1) - starts end
  return results[2] and results or results[1]
end

---The distinct elements, in order. Each NaN is distinct.
---@param x np.ArrayLike
---@return mx.NDArray
function sorting.unique_values(x) return sorting.unique(x, false, false, false, nil, false) end

---The distinct elements, and how often each occurs.
---@param x np.ArrayLike
---@return mx.NDArray[]
function sorting.unique_counts(x) return sorting.unique(x, false, false, true, nil, false) end

---The distinct elements, and which of them each element is.
---@param x np.ArrayLike
---@return mx.NDArray[]
function sorting.unique_inverse(x) return sorting.unique(x, false, true, false, nil, false) end

---The distinct elements, where each first occurs, which of them each element is, and how often each occurs.
---@param x np.ArrayLike
---@return mx.NDArray[]
function sorting.unique_all(x) return sorting.unique(x, true, true, true, nil, false) end

---True where an element is among some others.
---@param element np.ArrayLike
---@param test_elements np.ArrayLike
---@param assume_unique? boolean Has no effect.
---@param invert? boolean
---@return mx.NDArray
function sorting.isin(element, test_elements, assume_unique, invert) -- luacheck: no unused args
  local x, members = operands.comparable(element, test_elements)
  if members.size == 0 then return creation.full_like(x, invert == true, "bool") end
  members = sorting.sort(axes.flatten(members))
  local nearest = operators.take(members, operators._contrib_searchsorted(members, x), 0, "clip")
  return logic[invert and "not_equal" or "equal"](nearest, x)
end

---The distinct elements that either array has, in order.
---@param ar1 np.ArrayLike
---@param ar2 np.ArrayLike
---@return mx.NDArray
function sorting.union1d(ar1, ar2) return sorting.unique(joining.append(ar1, ar2)) end

---The distinct elements that both arrays have, in order.
---@param ar1 np.ArrayLike
---@param ar2 np.ArrayLike
---@return mx.NDArray
function sorting.intersect1d(ar1, ar2)
  local distinct = sorting.unique((operands.promoted(ar1, ar2)))
  return indexing.compress(sorting.isin(distinct, ar2), distinct)
end

---The distinct elements of the first array that the second lacks, in order.
---@param ar1 np.ArrayLike
---@param ar2 np.ArrayLike
---@return mx.NDArray
function sorting.setdiff1d(ar1, ar2)
  local distinct = sorting.unique(ar1)
  return indexing.compress(sorting.isin(distinct, ar2, true, true), distinct)
end

return sorting
