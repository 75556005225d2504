-- Joining arrays, and cutting them apart.
local axes = require "mx.np.axes"
local core = require "mx.core"
local errors = require "mx.internal.errors"
local operands = require "mx.np.operands"
local shapes = require "mx.np.shapes"

local operators = core.operators

local joining = {}

---@param arrays any
---@param dtype mx.Dtype?
---@param prepare? fun(array: mx.NDArray): mx.NDArray
---@return mx.NDArray[] parts In one dtype.
local function parts_of(arrays, dtype, prepare)
  local parts, common, ctx = operands.list(arrays), nil, nil
  for _, part in ipairs(parts) do -- Each by itself, as a Lua number must fit into the result.
    local own, place = operands.result_type(part)
    common, ctx = operands.promote(common, own), ctx or place
  end
  for i, part in ipairs(parts) do
    parts[i] = operands.array(part, dtype or common, ctx)
    if prepare then parts[i] = prepare(parts[i]) end
  end
  return parts
end

---@param parts mx.NDArray[]
---@param axis integer
---@return mx.NDArray
local function join(parts, axis) return operators.Concat(parts, { dim = axes.resolve(axis, parts[1].ndim) }) end

---Joins arrays along an axis that they have.
---@param arrays np.ArrayLike[]
---@param axis? integer|"None"|false 0 by default. "None" flattens them first.
---@param dtype? mx.Dtype
---@return mx.NDArray
function joining.concatenate(arrays, axis, dtype)
  return join(parts_of(arrays, dtype, axis == false and axes.flatten or nil), axis --[[@as integer]] or 0)
end

joining.concat = joining.concatenate

---Joins arrays of one shape along a new axis.
---@param arrays np.ArrayLike[]
---@param axis? integer Its position in the result; 0 by default.
---@param dtype? mx.Dtype
---@return mx.NDArray
function joining.stack(arrays, axis, dtype)
  local parts = parts_of(arrays, dtype)
  return operators.stack(parts, { axis = axes.resolve(axis or 0, parts[1].ndim + 1) })
end

---Joins along axis 0, with vectors as rows.
---@param tup np.ArrayLike[]
---@param dtype? mx.Dtype
---@return mx.NDArray
function joining.vstack(tup, dtype) return join(parts_of(tup, dtype, shapes.atleast_2d), 0) end

---Joins along axis 1, or vectors end to end.
---@param tup np.ArrayLike[]
---@param dtype? mx.Dtype
---@return mx.NDArray
function joining.hstack(tup, dtype)
  local parts = parts_of(tup, dtype, shapes.atleast_1d)
  return join(parts, parts[1].ndim == 1 and 0 or 1)
end

---Joins along axis 2, which matrices and vectors are given.
---@param tup np.ArrayLike[]
---@return mx.NDArray
function joining.dstack(tup) return join(parts_of(tup, nil, shapes.atleast_3d), 2) end

---Joins along axis 1, with vectors as columns.
---@param tup np.ArrayLike[]
---@return mx.NDArray
function joining.column_stack(tup)
  return join(parts_of(tup, nil, function(part) return axes.surround(part, 0, 2 - part.ndim) end), 1)
end

---A copy with values after its end.
---@param arr np.ArrayLike
---@param values np.ArrayLike
---@param axis? integer By default both are flattened.
---@return mx.NDArray
function joining.append(arr, values, axis)
  return joining.concatenate({ operands.present(arr), operands.present(values) }, axis or false)
end

---@param obj any Positions, which may count from the end.
---@param length integer
---@param last integer The highest that is allowed.
---@return integer[] positions From the front.
local function read_positions(obj, length, last)
  local positions = operands.integers(core.is_array(obj) and operands.indices(obj) or obj, "obj")
  for i, position in ipairs(positions) do
    if position < -length or position > last then
      errors.raise("index %d is out of range for an axis of length %d", position, length)
    end
    positions[i] = position < 0 and position + length or position
  end
  return positions
end

---A copy with values before some positions.
---@param arr np.ArrayLike
---@param obj integer|integer[]|mx.NDArray The positions, in arr.
---@param values np.ArrayLike
---@param axis? integer By default the array is flattened.
---@return mx.NDArray
function joining.insert(arr, obj, values, axis)
  arr, axis = axes.or_flat(operands.array(arr), axis)
  local length = arr.shape[axis + 1]
  local positions = read_positions(obj, length, length)
  values = operands.array(values, arr.dtype, arr.ctx)
  values = axes.surround(values, arr.ndim - values.ndim)
  if shapes.ndim(obj) == 0 then values = axes.move(values, 0, axis) end
  for i = 2, #positions == 1 and values.shape[axis + 1] or 0 do positions[i] = positions[1] end
  values = axes.broadcast(values, axes.with_length(arr.shape, axis, #positions))
  -- A stable sort puts each value just before the element that has its position.
  local keys = join({ operands.array(positions, "int64", arr.ctx), axes.flatten(axes.positions(arr, axis)) }, 0)
  return operators.take(join({ values, arr }, axis), operators.argsort(keys, { dtype = "int64" }), axis)
end

---Whether an array that could be positions is a mask, as bools and the floats that comparisons give are.
---@param obj any
---@param length integer Of the axis.
---@return boolean
local function is_mask(obj, length)
  local dtype = operands.result_type(obj)
  if dtype == "bool" then return true end
  if not core.is_array(obj) or obj.shape ~= { length } or length == 0 then return false end
  if operands.is_float(dtype) then return true end
  if length > 2 and obj:min():item() >= 0 and obj:max():item() <= 1 then -- As positions, some would be given twice.
    errors.raise("%s of only 0 and 1 may be a mask or positions; give a mask as bool, or each position once", dtype)
  end
  return false
end

---A copy without some positions.
---@param arr np.ArrayLike
---@param obj np.ArrayLike The positions, or a mask of them.
---@param axis? integer By default the array is flattened.
---@return mx.NDArray
function joining.delete(arr, obj, axis)
  arr, axis = axes.or_flat(operands.array(arr), axis)
  local length, parts, first = arr.shape[axis + 1], {}, 0
  if is_mask(obj, length) then
    local mask = operands.array(obj, nil, arr.ctx):detach()
    if mask.shape ~= { length } then errors.raise("expected a mask of %d elements, got %s", length, mask.shape) end
    if mask.dtype ~= "bool" then mask = operators._contrib_checked(mask, "mask") end
    return operators._contrib_boolean_mask(arr, operators.logical_not(mask), axis)
  end
  local positions = read_positions(obj, length, length - 1)
  table.sort(positions)
  for _, position in ipairs(positions) do
    if position > first then parts[#parts + 1] = axes.slice(arr, axis, first, position) end
    first = position + 1
  end
  if first < length or not parts[1] then parts[#parts + 1] = axes.slice(arr, axis, first) end
  return join(parts, axis)
end

---Cuts into so many sections, of which the first may be longer by one; or before each of a list of positions.
---@param ary np.ArrayLike
---@param indices_or_sections integer|integer[]|mx.NDArray
---@param axis? integer 0 by default.
---@return mx.NDArray[]
function joining.array_split(ary, indices_or_sections, axis)
  ary = operands.array(ary)
  axis = axes.resolve(axis or 0, ary.ndim)
  local length, cuts, parts = ary.shape[axis + 1], {}, {}
  if shapes.ndim(indices_or_sections) == 0 then
    local count = operands.integer(indices_or_sections, "indices_or_sections", 1)
    for i = 1, count - 1 do cuts[i] = i * (length // count) + math.min(i, length % count) end
  else
    for i, cut in ipairs(operands.integers(indices_or_sections, "indices_or_sections")) do
      cuts[i] = math.max(0, math.min(cut < 0 and cut + length or cut, length))
    end
  end
  for i = 1, #cuts + 1 do
    local first = cuts[i - 1] or 0
    parts[i] = axes.slice(ary, axis, first, cuts[i] and math.max(cuts[i], first))
  end
  return parts
end

---Cuts into so many equal sections, or before each of a list of positions.
---@param ary np.ArrayLike
---@param indices_or_sections integer|integer[]|mx.NDArray
---@param axis? integer 0 by default.
---@return mx.NDArray[]
function joining.split(ary, indices_or_sections, axis)
  local parts = joining.array_split(ary, indices_or_sections, axis)
  if shapes.ndim(indices_or_sections) == 0 and parts[1].shape ~= parts[#parts].shape then
    errors.raise("cannot cut an axis of length %d into %d equal sections; array_split makes unequal ones",
      shapes.size(ary, axis or 0), #parts)
  end
  return parts
end

---Splits along axis 1, or a vector along its only one.
---@param ary np.ArrayLike
---@param indices_or_sections integer|integer[]|mx.NDArray
---@return mx.NDArray[]
function joining.hsplit(ary, indices_or_sections)
  return joining.split(ary, indices_or_sections, shapes.ndim(ary) > 1 and 1 or 0)
end

---Splits along axis 0.
---@param ary np.ArrayLike
---@param indices_or_sections integer|integer[]|mx.NDArray
---@return mx.NDArray[]
function joining.vsplit(ary, indices_or_sections) return joining.split(ary, indices_or_sections, 0) end

---Splits along axis 2.
---@param ary np.ArrayLike
---@param indices_or_sections integer|integer[]|mx.NDArray
---@return mx.NDArray[]
function joining.dsplit(ary, indices_or_sections) return joining.split(ary, indices_or_sections, 2) end

---The slices along an axis, each without it.
---@param x np.ArrayLike
---@param axis? integer 0 by default.
---@return mx.NDArray[]
function joining.unstack(x, axis)
  x = operands.array(x)
  return axes.slices(x, axes.resolve(axis or 0, x.ndim))
end

return joining
