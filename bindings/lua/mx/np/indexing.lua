-- Reading and writing by position, finding positions, and the diagonals and triangles of matrices.
local axes = require "mx.np.axes"
local core = require "mx.core"
local creation = require "mx.np.creation"
local errors = require "mx.internal.errors"
local logic = require "mx.np.logic"
local operands = require "mx.np.operands"
local reductions = require "mx.np.reductions"
local shapes = require "mx.np.shapes"
local tables = require "mx.internal.tables"

local operators = core.operators

local indexing = {}

---The slices at some positions along an axis, which count from 0.
---@param a np.ArrayLike
---@param indices np.ArrayLike Negative ones count from the end.
---@param axis? integer By default the array is flattened.
---@param mode? "raise"|"wrap"|"clip" What becomes of a position out of range.
---@return mx.NDArray
function indexing.take(a, indices, axis, mode)
  a, axis = axes.or_flat(operands.array(a), axis)
  indices, mode = operands.indices(indices, a.ctx), operands.choice(mode, "mode", "raise", "wrap", "clip")
  if mode == "raise" then -- One that is out of range stays as it is, for the message.
    local length = a.shape[axis + 1]
    indices = indices + indices:lt(0) * indices:ge(-length) * length
  end
  return operators.take(a, indices, axis, mode)
end

---The coordinates, as gather_nd takes them, of one element for each index. The other axes broadcast.
---@param arr mx.NDArray
---@param indices np.ArrayLike
---@param axis integer
---@return mx.NDArray coordinates
---@return mx.NDArray indices In the shape of those elements.
local function coordinates_along(arr, indices, axis)
  indices = operands.indices(indices, arr.ctx)
  if indices.ndim ~= arr.ndim then
    errors.raise("expected indices with as many axes as shape %s, got shape %s", arr.shape, indices.shape)
  end
  indices = axes.broadcast(indices, axes.broadcast_shapes(axes.with_length(arr.shape, axis, 1), indices.shape))
  local rows = {}
  for i, length in ipairs(indices.shape) do
    rows[i] = i == axis + 1 and indices
        or length == arr.shape[i] and axes.broadcast_like(axes.positions(indices, i - 1), indices)
        or operators.zeros_like(indices)
  end
  return operators.stack(rows), indices
end

---From each line along an axis, the elements at that line's own positions, such as those that `argsort` gives.
---@param arr np.ArrayLike
---@param indices np.ArrayLike With as many axes as arr.
---@param axis? integer|"None" -1 by default. "None" flattens the array.
---@return mx.NDArray
function indexing.take_along_axis(arr, indices, axis)
  arr, axis = axes.or_flat(operands.array(arr), axis == nil and -1 or axis)
  return operators.gather_nd(arr, (coordinates_along(arr, indices, axis)))
end

---Writes into each line along an axis, at that line's own positions. The last of equal positions wins.
---@param arr mx.NDArray
---@param indices np.ArrayLike With as many axes as arr.
---@param values np.ArrayLike
---@param axis? integer|"None" -1 by default. "None" flattens the array.
---@param inplace? boolean False leaves arr alone and gives a changed copy, through which gradients flow.
---@return mx.NDArray changed
function indexing.put_along_axis(arr, indices, values, axis, inplace)
  if inplace ~= false and not core.is_array(arr) then errors.raise("expected an array, got %s", errors.show(arr)) end
  local whole = operands.array(arr)
  local target, along = axes.or_flat(whole, axis == nil and -1 or axis)
  local coordinates, like = coordinates_along(target, indices, along)
  values = axes.broadcast_like(operands.array(values, target.dtype, target.ctx), like)
  if inplace ~= false and core.swap_mode() and select(2, core.is_on_tape(arr)) then
    errors.raise "cannot write into a marked or recorded array while recording; {inplace = false} gives a changed copy"
  end
  local is_direct = inplace ~= false and rawequal(target, arr)
  local changed = operators._scatter_set_nd(target, values, coordinates,
    { shape = target.shape, out = is_direct and arr or nil })
  if is_direct then return arr end
  changed = axes.reshape(changed, whole.shape)
  return inplace == false and changed or changed:copyto(arr)
end

---A copy with values added at some positions, where equal positions all count. It is NumPy's `add.at`, made pure.
---@param a np.ArrayLike
---@param indices np.ArrayLike|mx.NDArray[] Positions along the axis; or a list of arrays, one for each leading axis.
---@param values np.ArrayLike They broadcast to what `take` would give.
---@param axis? integer 0 by default.
---@return mx.NDArray
function indexing.index_add(a, indices, values, axis)
  a, values = operands.promoted(a, values)
  local is_list = type(indices) == "table" and core.is_array(indices[1])
  local rows = is_list and operands.list(indices) or { operands.present(indices) }
  for i, row in ipairs(rows) do rows[i] = operands.indices(row, a.ctx) end
  rows, axis = shapes.broadcast_arrays(table.unpack(rows)), axes.resolve(axis or 0, a.ndim)
  if axis + #rows > a.ndim then
    errors.raise("expected at most %d arrays of positions for shape %s, got %d", a.ndim - axis, a.shape, #rows)
  end
  -- The operator indexes leading axes, so those before `axis` go to the back, and return afterwards.
  local before, behind = axes.list(nil, axis), {}
  for i = 1, axis do behind[i] = i - 1 - axis end
  local shape = tables.join({ table.unpack(a.shape, 1, axis) }, rows[1].shape,
    { table.unpack(a.shape, axis + #rows + 1) })
  values = axes.move(axes.broadcast(values, shape), before, behind)
  return axes.move(operators._contrib_index_add(axes.move(a, before, behind), operators.stack(rows), values), behind,
    before)
end

---The positions of the elements that are not 0, in the flattened array. Their number depends on the values.
---@param a np.ArrayLike
---@return mx.NDArray
function indexing.flatnonzero(a)
  local flags = axes.flatten(operands.array(a, "bool"))
  return operators._contrib_boolean_mask(axes.positions(flags, 0), flags)
end

---@param positions mx.NDArray In row-major order.
---@param shape integer[]
---@return mx.NDArray[] coordinates
local function unravel(positions, shape)
  local coordinates = {}
  for axis = #shape, 1, -1 do
    coordinates[axis] = positions % shape[axis]
    positions = operators._div_scalar(positions, shape[axis])
  end
  return coordinates
end

---For each axis, the positions of the elements that are not 0. Their number depends on the values.
---@param a np.ArrayLike
---@return mx.NDArray[]
function indexing.nonzero(a)
  a = operands.array(a, "bool")
  if a.ndim == 0 then errors.raise "expected at least one axis, got an array of no dimensions" end
  return unravel(indexing.flatnonzero(a), a.shape)
end

---A row of coordinates for each element that is not 0. Their number depends on the values.
---@param a np.ArrayLike
---@return mx.NDArray
function indexing.argwhere(a)
  a = operands.array(a, "bool")
  if a.ndim == 0 then return creation.zeros({ a:item(), 0 }, "int64", a.ctx) end
  return operators.stack(indexing.nonzero(a), { axis = 1 })
end

---The slices along an axis where a condition is not 0. Their number depends on its values.
---@param condition np.ArrayLike A vector, which may stop short.
---@param a np.ArrayLike
---@param axis? integer By default the array is flattened.
---@return mx.NDArray
function indexing.compress(condition, a, axis)
  a = operands.array(a)
  condition = operands.array(condition, "bool", a.ctx)
  if condition.ndim ~= 1 then errors.raise("expected a vector for 'condition', got shape %s", condition.shape) end
  return indexing.take(a, indexing.flatnonzero(condition), axis)
end

---The elements where a condition is not 0, as a vector. Their number depends on its values.
---@param condition np.ArrayLike
---@param arr np.ArrayLike
---@return mx.NDArray
function indexing.extract(condition, arr) return indexing.compress(shapes.ravel(condition), arr) end

---For each axis of a shape, the coordinates of positions in its row-major order.
---@param indices np.ArrayLike
---@param shape np.Shape
---@return mx.NDArray[]
function indexing.unravel_index(indices, shape)
  return axes.slices(operators._unravel_index(operands.indices(indices), { shape = operands.shape(shape) }), 0)
end

---The positions of coordinates in the row-major order of a shape.
---@param multi_index np.ArrayLike[] The coordinates along each axis.
---@param shape np.Shape Also named `dims`.
---@return mx.NDArray
function indexing.ravel_multi_index(multi_index, shape)
  local rows = operands.indices(shapes.broadcast_arrays(table.unpack(operands.list(multi_index))))
  local flat = operators._ravel_multi_index(axes.reshape(rows, { #rows, rows.size // #rows }),
    { shape = operands.shape(shape) })
  return axes.reshape(flat, { table.unpack(rows.shape, 2) })
end

---The diagonal of two axes, as the last axis.
---@param a np.ArrayLike
---@param offset? integer Above the main diagonal if positive.
---@param axis1? integer 0 by default.
---@param axis2? integer 1 by default.
---@return mx.NDArray
function indexing.diagonal(a, offset, axis1, axis2)
  a = operands.array(a)
  return operators.diag(a, offset or 0, table.unpack((axes.list({ axis1 or 0, axis2 or 1 }, a.ndim))))
end

---The sum of a diagonal.
---@param a np.ArrayLike
---@param offset? integer Above the main diagonal if positive.
---@param axis1? integer 0 by default.
---@param axis2? integer 1 by default.
---@param dtype? mx.Dtype
---@return mx.NDArray
function indexing.trace(a, offset, axis1, axis2, dtype)
  return reductions.sum(indexing.diagonal(a, offset, axis1, axis2), -1, dtype)
end

---Lays a vector along a diagonal of a matrix of zeros, or takes a diagonal of a matrix.
---@param v np.ArrayLike
---@param k? integer Above the main diagonal if positive.
---@return mx.NDArray
function indexing.diag(v, k)
  v = operands.array(v)
  if v.ndim ~= 1 and v.ndim ~= 2 then errors.raise("expected a vector or a matrix, got shape %s", v.shape) end
  return operators.diag(v, operands.integer(k or 0, "k"))
end

---Lays all the elements along a diagonal of a matrix of zeros.
---@param v np.ArrayLike
---@param k? integer
---@return mx.NDArray
function indexing.diagflat(v, k) return indexing.diag(shapes.ravel(v), k) end

---@param m np.ArrayLike
---@param k integer The highest diagonal of the lower triangle.
---@return mx.NDArray m, mx.NDArray is_lower, mx.NDArray zero
local function triangles(m, k)
  m = operands.array(m)
  if m.ndim == 0 then errors.raise "expected at least one axis, got an array of no dimensions" end
  local columns = m.shape[m.ndim]
  return m, creation.tri(m.shape[m.ndim - 1] or columns, columns, k, "bool", m.ctx), operands.array(0, m.dtype, m.ctx)
end

---A copy with zeros above a diagonal of the last two axes.
---@param m np.ArrayLike
---@param k? integer Above the main diagonal if positive.
---@return mx.NDArray
function indexing.tril(m, k)
  local matrices, is_lower, zero = triangles(m, k or 0)
  return logic.where(is_lower, matrices, zero)
end

---A copy with zeros below a diagonal of the last two axes.
---@param m np.ArrayLike
---@param k? integer Above the main diagonal if positive.
---@return mx.NDArray
function indexing.triu(m, k)
  local matrices, is_lower, zero = triangles(m, operands.integer(k or 0, "k") - 1)
  return logic.where(is_lower, zero, matrices)
end

---The rows and the columns of the elements on and below a diagonal.
---@param n integer The number of rows.
---@param k? integer
---@param m? integer The number of columns; n by default.
---@return mx.NDArray[]
function indexing.tril_indices(n, k, m) return indexing.nonzero(creation.tri(n, m, k, "bool")) end

---The rows and the columns of the elements on and above a diagonal.
---@param n integer The number of rows.
---@param k? integer
---@param m? integer The number of columns; n by default.
---@return mx.NDArray[]
function indexing.triu_indices(n, k, m)
  return indexing.nonzero(logic.logical_not(creation.tri(n, m, operands.integer(k or 0, "k") - 1, "bool")))
end

return indexing
