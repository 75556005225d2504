-- Changing the shape of one array, and the order of its elements.
local axes = require "mx.np.axes"
local core = require "mx.core"
local errors = require "mx.internal.errors"
local operands = require "mx.np.operands"

local operators = core.operators

local shapes = {}

---The lengths of the axes.
---@param a np.ArrayLike
---@return integer[]
function shapes.shape(a) return (core.is_array(a) and a or operands.array(a)).shape end

---The number of axes.
---@param a np.ArrayLike
---@return integer
function shapes.ndim(a) return type(a) == "number" and 0 or #shapes.shape(a) end

---The number of elements, in all or along some axes.
---@param a np.ArrayLike
---@param axis? np.Axes
---@return integer
function shapes.size(a, axis)
  local shape = shapes.shape(a)
  return axes.size(shape, (axes.list(axis, #shape)))
end

---The same elements in another shape, as a view.
---@param a np.ArrayLike
---@param shape np.Shape One length may be -1, which takes what is left.
---@param copy? boolean True gives a copy.
---@return mx.NDArray
function shapes.reshape(a, shape, copy)
  a, shape = operands.array(a), operands.integers(shape, "shape", -1)
  local unknowns, known = 0, 1
  for _, length in ipairs(shape) do
    if length < 0 then unknowns = unknowns + 1 else known = known * length end
  end
  if unknowns > 1 or unknowns == 1 and known == 0 then
    errors.raise("cannot work out the -1 in %s from shape %s", errors.show(shape), a.shape)
  end
  return axes.reshape(copy and a:copy() or a, shape)
end

---The elements as a vector, which is a view.
---@param a np.ArrayLike
---@return mx.NDArray
function shapes.ravel(a) return axes.flatten(operands.array(a)) end

---Drops axes of length 1.
---@param a np.ArrayLike
---@param axis? np.Axes By default, all that have that length.
---@return mx.NDArray
function shapes.squeeze(a, axis)
  a = operands.array(a)
  local dropped = {}
  for _, candidate in ipairs((axes.list(axis, a.ndim))) do
    if axis or a.shape[candidate + 1] == 1 then dropped[#dropped + 1] = candidate end
  end
  return axes.drop(a, dropped)
end

---Adds axes of length 1.
---@param a np.ArrayLike
---@param axis? np.Axes Their positions in the result; 0 by default.
---@return mx.NDArray
function shapes.expand_dims(a, axis)
  a = operands.array(a)
  local added = axes.list(axis or 0, a.ndim + (type(axis) == "table" and #axis or 1))
  table.sort(added)
  for _, position in ipairs(added) do a = operators.expand_dims(a, position) end
  return a
end

---Reorders the axes.
---@param a np.ArrayLike
---@param axis? integer[] Also named `axes`. For each axis of the result, that of a. By default they are reversed.
---@return mx.NDArray
function shapes.transpose(a, axis)
  a = operands.array(a)
  if not axis then return a.ndim > 1 and operators.transpose(a) or a end
  local order = axes.list(axis, a.ndim)
  if #order ~= a.ndim then errors.raise("expected all %d axes of shape %s, got %d", a.ndim, a.shape, #order) end
  return axes.transpose(a, order)
end

shapes.permute_dims = shapes.transpose

---Exchanges two axes.
---@param a np.ArrayLike
---@param axis1 integer
---@param axis2 integer
---@return mx.NDArray
function shapes.swapaxes(a, axis1, axis2)
  a = operands.array(a)
  local order, first, second = axes.list(nil, a.ndim), axes.resolve(axis1, a.ndim), axes.resolve(axis2, a.ndim)
  order[first + 1], order[second + 1] = second, first
  return axes.transpose(a, order)
end

---Moves axes to new places, and keeps the others in order.
---@param a np.ArrayLike
---@param source np.Axes
---@param destination np.Axes
---@return mx.NDArray
function shapes.moveaxis(a, source, destination)
  source, destination = operands.integers(source, "source"), operands.integers(destination, "destination")
  return axes.move(operands.array(a), source, destination)
end

---Repeats axes of length 1, and adds leading ones, to reach a shape.
---@param array np.ArrayLike
---@param shape np.Shape
---@return mx.NDArray
function shapes.broadcast_to(array, shape) return axes.broadcast(operands.array(array), operands.shape(shape)) end

---The shape to which these would broadcast.
---@param ... np.Shape
---@return integer[]
function shapes.broadcast_shapes(...)
  local joined = {}
  for i = 1, select("#", ...) do joined = axes.broadcast_shapes(joined, operands.shape((select(i, ...)))) end
  return joined
end

---Broadcasts arrays against each other.
---@param ... np.ArrayLike
---@return mx.NDArray[]
function shapes.broadcast_arrays(...)
  local arrays, shape = {}, {}
  for i = 1, select("#", ...) do
    arrays[i] = operands.array((select(i, ...)))
    shape = axes.broadcast_shapes(shape, arrays[i].shape)
  end
  for i, array in ipairs(arrays) do arrays[i] = axes.broadcast(array, shape) end
  return arrays
end

---@param rank integer
---@return fun(...: np.ArrayLike): any
local function at_least(rank)
  return function(...)
    local arrays = {}
    for i = 1, select("#", ...) do
      local array = operands.array((select(i, ...)))
      array = axes.surround(array, math.min(rank, 2) - array.ndim)
      arrays[i] = axes.surround(array, 0, rank - array.ndim)
    end
    return #arrays == 1 and arrays[1] or arrays
  end
end

---An array with at least one axis. Several give a list.
shapes.atleast_1d = at_least(1)
---An array with at least two axes: a vector becomes a row. Several give a list.
shapes.atleast_2d = at_least(2)
---An array with at least three axes: a matrix gets a last one. Several give a list.
shapes.atleast_3d = at_least(3)

---Reverses the order of the elements along some axes.
---@param m np.ArrayLike
---@param axis? np.Axes By default all.
---@return mx.NDArray
function shapes.flip(m, axis)
  m = operands.array(m)
  local list = axes.list(axis, m.ndim)
  return list[1] and operators.reverse(m, { axis = list }) or m
end

---Reverses the columns: axis 1.
---@param m np.ArrayLike
---@return mx.NDArray
function shapes.fliplr(m) return shapes.flip(m, 1) end

---Reverses the rows: axis 0.
---@param m np.ArrayLike
---@return mx.NDArray
function shapes.flipud(m) return shapes.flip(m, 0) end

---Turns by right angles, from the first of two axes towards the second.
---@param m np.ArrayLike
---@param k? integer How many; 1 by default.
---@param axis? integer[] Also named `axes`; {0, 1} by default.
---@return mx.NDArray
function shapes.rot90(m, k, axis)
  m, k = operands.array(m), operands.integer(k or 1, "k") % 4
  local plane = axes.list(axis or { 0, 1 }, m.ndim)
  if #plane ~= 2 then errors.raise("expected two axes, got %d", #plane) end
  if k % 2 == 0 then return k == 0 and m or shapes.flip(m, plane) end
  return shapes.swapaxes(shapes.flip(m, plane[k == 1 and 2 or 1]), plane[1], plane[2])
end

---Shifts the elements along some axes. Those that leave at one end come back at the other.
---@param a np.ArrayLike
---@param shift integer|integer[]
---@param axis? np.Axes By default the elements shift in row-major order.
---@return mx.NDArray
function shapes.roll(a, shift, axis)
  local given = operands.array(a)
  if not axis then return operators.reshape_like(shapes.roll(axes.flatten(given), shift, 0), given) end
  local rolled, shifts, list = given, operands.integers(shift, "shift"), operands.integers(axis, "axis")
  for i = 1, axes.broadcast_shapes({ #shifts }, { #list })[1] do
    local along = axes.resolve(list[i] or list[1], given.ndim)
    local cut = -math.fmod(shifts[i] or shifts[1], math.max(given.shape[along + 1], 1))
    if cut ~= 0 then
      rolled = operators.Concat(axes.slice(rolled, along, cut), axes.slice(rolled, along, 0, cut), { dim = along })
    end
  end
  return operands.unshared(rolled, a)
end

---Lays copies of the whole array side by side.
---@param A np.ArrayLike
---@param reps integer|integer[] How many along each of the last axes.
---@return mx.NDArray
function shapes.tile(A, reps)
  return operators.tile(operands.array(A), { reps = operands.integers(reps, "reps", 0) })
end

---Repeats each element. `repeat` is a keyword, so this is np.repeat_ or np["repeat"]. With an array of counts, the
---result's shape depends on their values.
---@param a np.ArrayLike
---@param repeats np.ArrayLike One count, or one for each element along the axis.
---@param axis? integer By default the array is flattened.
---@return mx.NDArray
function shapes.repeat_(a, repeats, axis)
  a, axis = axes.or_flat(operands.array(a), axis)
  local counts = operands.integers(repeats, "repeats", 0)
  if #counts == 1 then return operators["repeat"](a, counts[1], axis) end
  if #counts ~= a.shape[axis + 1] then
    errors.raise("expected 1 or %d counts in 'repeats', got %d", a.shape[axis + 1], #counts)
  end
  local ends = {}
  for i, count in ipairs(counts) do ends[i] = (ends[i - 1] or 0) + count end
  local places = operators._arange { start = ends[#ends] or 0, dtype = "int64", ctx = a.ctx }
  return operators.take(a, operators._contrib_searchsorted(operands.array(ends, "int64", a.ctx), places, "right"), axis)
end

shapes["repeat"] = shapes.repeat_

return shapes
