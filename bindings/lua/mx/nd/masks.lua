-- Arrays in brackets. Such an array is a mask, and never positions. The comparison methods give 0 and 1 in their
-- operands' dtype, so a mask may have any dtype, and its values are checked.
local core = require "mx.core"
local errors = require "mx.internal.errors"

local operators = core.operators

local masks = {}

---@param array mx.NDArray
---@param mask mx.NDArray
---@param axis integer The first that the mask covers, from 0.
---@return mx.NDArray mask Checked, dense and off the tape.
---@return fun(...: integer): integer[] shape_with The array's shape, with other lengths in place of the mask's.
local function read(array, mask, axis)
  local shape = array.shape
  if mask.ndim == 0 and array.ndim > 0 and mask.dtype ~= "bool" then -- As in x[np.argmax(x)], it fits any shape.
    errors.raise("index: an array in brackets is a mask, got one %s number; positions go to take", mask.dtype)
  end
  for i, length in ipairs(mask.shape) do
    if length ~= shape[axis + i] then
      errors.raise("index: an array in brackets is a mask, and one of shape %s does not fit shape %s from dimension %d;"
        .. " positions go to take", mask.shape, shape, axis + 1)
    end
  end
  local after = axis + mask.ndim + 1
  mask = (mask.stype == "default" and mask or mask:tostype "default"):detach()
  return mask.dtype == "bool" and mask or operators._contrib_checked(mask, "mask"), function(...)
    local joined = table.move({ ... }, 1, select("#", ...), axis + 1, { table.unpack(shape, 1, axis) })
    return table.move(shape, after, #shape, #joined + 1, joined)
  end
end

---What a mask selects. The axes that it covers become one.
---@param array mx.NDArray Dense.
---@param mask mx.NDArray
---@param axis integer
---@return mx.NDArray
function masks.get(array, mask, axis)
  local axes = require "mx.np.axes"
  local flags, shape_with = read(array, mask, axis)
  return operators._contrib_boolean_mask(axes.reshape(array, shape_with(mask.size)), axes.flatten(flags), axis)
end

---Writes where a mask is 1. A value that is the same for every such place needs no count of them, and so compiles.
---@param array mx.NDArray Dense.
---@param mask mx.NDArray
---@param axis integer
---@param value mx.NDArray In the array's dtype. It broadcasts to what `get` would give.
function masks.set(array, mask, axis, value)
  local axes = require "mx.np.axes"
  local flags, shape_with = read(array, mask, axis)
  local rank = array.ndim - mask.ndim + 1
  local lengths = axes.surround(value, rank - value.ndim).shape
  local is_uniform = lengths[axis + 1] == 1
  local positions = not is_uniform and require "mx.np.indexing".flatnonzero(flags)
  local target = shape_with(positions and positions.size or 1)
  for i, length in ipairs(lengths) do
    if #lengths > rank or length ~= 1 and length ~= target[i] then
      errors.raise("assignment: cannot broadcast shape %s to %s, which the mask selects", value.shape,
        errors.shape(shape_with(operators.sum(flags:astype "int64"):item())))
    end
  end
  if positions then
    local lines = axes.move(axes.reshape(array, shape_with(mask.size)), axis, 0)
    value = axes.move(axes.broadcast(value, target), axis, 0)
    lines = operators._scatter_set_nd(lines, value, axes.surround(positions, 1), { shape = lines.shape })
    axes.reshape(axes.move(lines, 0, axis), array.shape):copyto(array)
    return
  end
  value = axes.drop(axes.surround(value, rank - value.ndim), { axis })
  for _ = 1, mask.ndim do value = operators.expand_dims(value, axis) end
  operators._npi_where(axes.surround(flags, 0, rank - 1 - axis), value, array, { out = array })
end

return masks
