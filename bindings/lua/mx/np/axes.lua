-- Axes and shapes as NumPy has them: an array may have no axes, and a length may be 0.
--
-- Each function calls the operator that names the fewest lengths, so that an exported graph takes other batch sizes.
-- One that has nothing to do gives its input.
local core = require "mx.core"
local errors = require "mx.internal.errors"

local operators = core.operators

---@alias np.AxisOrNone integer|"None"|false Users write "None", which reaches the plain functions as false.

local axes = {}

---@param axis any
---@param rank integer
---@return integer axis Counted from the front.
function axes.resolve(axis, rank)
  local whole = type(axis) == "number" and math.tointeger(axis)
  if not whole then errors.raise("expected one axis, got %s", errors.show(axis)) end
  if whole < -rank or whole >= rank then
    errors.raise("axis %d is out of range for an array of %d dimensions; axes count from 0", whole, rank)
  end
  return whole < 0 and whole + rank or whole --[[@as integer]]
end

---@param axis np.Axes? Nil for all.
---@param rank integer
---@return integer[] list Counted from the front, in the order given.
---@return table<integer, true> is_listed
function axes.list(axis, rank)
  local list, is_listed = {}, {}
  for i = 1, type(axis) == "table" and #axis or axis and 1 or rank do
    list[i] = axis and axes.resolve(type(axis) == "table" and axis[i] or axis, rank) or i - 1
    if is_listed[list[i]] then errors.raise("expected distinct axes, got %s", errors.show(axis)) end
    is_listed[list[i]] = true
  end
  return list, is_listed
end

---@param shape integer[]
---@param list? integer[] Axes from the front; by default all.
---@return integer count The product of their lengths.
function axes.size(shape, list)
  local size = 1
  for i = 1, #(list or shape) do size = size * shape[list and list[i] + 1 or i] end
  return size
end

---@param shape integer[]
---@param axis integer From the front.
---@param length integer
---@return integer[] copy
function axes.with_length(shape, axis, length)
  local copy = { table.unpack(shape) }
  copy[axis + 1] = length
  return copy
end

---@param x mx.NDArray
---@param shape integer[] One length may be -1.
---@return mx.NDArray view
function axes.reshape(x, shape) return x.shape == shape and x or operators._np_reshape(x, { newshape = shape }) end

---@param x mx.NDArray
---@return mx.NDArray view A vector.
function axes.flatten(x) return x.ndim == 1 and x or axes.reshape(x, { -1 }) end

---Reads the `axis` of a function that works on the flattened array if it is given none.
---@param x mx.NDArray
---@param axis np.AxisOrNone?
---@return mx.NDArray, integer axis
function axes.or_flat(x, axis)
  if not axis then return axes.flatten(x), 0 end
  return x, axes.resolve(axis, x.ndim)
end

---@param x mx.NDArray
---@param order integer[] For each axis of the result, that of x, from the front.
---@return mx.NDArray
function axes.transpose(x, order)
  for i, axis in ipairs(order) do
    if axis ~= i - 1 then return operators.transpose(x, { axes = order }) end
  end
  return x
end

---Moves axes to new places, and keeps the others in order.
---@param x mx.NDArray
---@param source np.Axes
---@param destination np.Axes
---@return mx.NDArray
function axes.move(x, source, destination)
  local sources, is_moved = axes.list(source, x.ndim)
  local destinations, order, place = axes.list(destination, x.ndim), {}, 1
  if #sources ~= #destinations then
    errors.raise("expected a destination for each of %d axes, got %d", #sources, #destinations)
  end
  for i, axis in ipairs(sources) do order[destinations[i] + 1] = axis end
  for axis = 0, x.ndim - 1 do
    while order[place] do place = place + 1 end
    if not is_moved[axis] then order[place] = axis end
  end
  return axes.transpose(x, order)
end

---@param x mx.NDArray
---@param axis integer
---@param begin integer
---@param stop? integer Either may count from the end, but not lie beyond it.
---@return mx.NDArray
function axes.slice(x, axis, begin, stop)
  return begin == 0 and not stop and x or operators.slice_axis(x, axis, begin, stop or "None")
end

---Drops axes of length 1.
---@param x mx.NDArray
---@param list integer[]
---@return mx.NDArray view
function axes.drop(x, list)
  if #list == 0 then return x end
  return operators[#list == x.ndim and "_np_squeeze" or "squeeze"](x, { axis = list })
end

---@param x mx.NDArray
---@param axis integer From the front.
---@return mx.NDArray[] slices Each without that axis.
function axes.slices(x, axis)
  local slices = {}
  for i = 1, x.shape[axis + 1] do slices[i] = axes.drop(axes.slice(x, axis, i - 1, i), { axis }) end
  return slices
end

---Adds axes of length 1.
---@param x mx.NDArray
---@param before integer How many in front.
---@param after? integer How many behind.
---@return mx.NDArray view
function axes.surround(x, before, after)
  for _ = 1, before do x = operators.expand_dims(x, 0) end
  for _ = 1, after or 0 do x = operators.expand_dims(x, -1) end
  return x
end

---@param a integer[]
---@param b integer[]
---@return integer[]
function axes.broadcast_shapes(a, b)
  local shape, rank = {}, math.max(#a, #b)
  for axis = 1, rank do
    local first, second = a[axis - rank + #a] or 1, b[axis - rank + #b] or 1
    if first ~= second and first ~= 1 and second ~= 1 then
      errors.raise("cannot broadcast %s and %s together", errors.shape(a), errors.shape(b))
    end
    shape[axis] = first == 1 and second or first
  end
  return shape
end

---@param x mx.NDArray
---@param shape integer[]
---@return mx.NDArray
function axes.broadcast(x, shape)
  if x.shape == shape then return x end
  local joined = axes.broadcast_shapes(x.shape, shape)
  if table.concat(joined, " ") ~= table.concat(shape, " ") then
    errors.raise("cannot broadcast %s to %s", x.shape, errors.shape(shape))
  end
  x = axes.surround(x, #shape - x.ndim)
  if axes.size(shape) > 0 then return operators.broadcast_to(x, { shape = shape }) end
  return operators.broadcast_like(x, core.empty("broadcast", shape, x.dtype, x.ctx)) -- broadcast_to reads 0 as a code.
end

---@param x mx.NDArray
---@param like mx.NDArray
---@return mx.NDArray
function axes.broadcast_like(x, like)
  return x.shape == like.shape and x or operators.broadcast_like(axes.surround(x, like.ndim - x.ndim), like)
end

---The positions along an axis, as int64, in a shape that broadcasts against the array.
---@param x mx.NDArray
---@param axis integer From the front.
---@return mx.NDArray
function axes.positions(x, axis)
  local positions = x.dtype == "int64" and operators._contrib_arange_like(x, { axis = axis })
      or operators._arange { start = x.shape[axis + 1], dtype = "int64", ctx = x.ctx }
  return axes.surround(positions, 0, x.ndim - 1 - axis)
end

return axes
