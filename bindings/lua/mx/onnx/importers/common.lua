-- What the importers of several families share.
local axes = require "mx.np.axes"
local errors = require "mx.internal.errors"
local known = require "mx.onnx.load.known"
local nd = require "mx.nd"
local operands = require "mx.np.operands"
local tables = require "mx.internal.tables"

local common = {}

---The least and the greatest value of each dtype.
---@type table<string, number[]>
common.RANGES = {
  bool = { 0, 1 },
  int8 = { -128, 127 },
  uint8 = { 0, 255 },
  int32 = { -(1 << 31), (1 << 31) - 1 },
  int64 = { math.mininteger, math.maxinteger },
}
for dtype in ("float16 bfloat16 float32 float64"):gmatch "%S+" do common.RANGES[dtype] = { -math.huge, math.huge } end

---A map for `node:choice`, in which each word stands for itself.
---@param words string
---@return table<string, string>
function common.words(words)
  local map = {}
  for word in words:gmatch "%S+" do map[word] = word end
  return map
end

---The importer of an operator that has no attributes.
---@param run function
---@return mx.onnx.Importer
function common.plain(run)
  return function() return run end
end

---Declares that inputs are settings, and so are never trained.
---@param node mx.onnx.Node
---@param ... integer
function common.settings(node, ...)
  for _, position in ipairs { ... } do node:constant(position) end
end

---A list of integers that is an attribute before an opset, and an input from then on.
---@param node mx.onnx.Node
---@param name string
---@param opset integer
---@param default? false Makes the attribute optional.
---@return fun(input: mx.NDArray?): integer[] read Gives nil for an optional list that is left out.
function common.moved_ints(node, name, opset, default)
  if node.opset >= opset then return known.list end
  if node:has(2) then node:refuse("expected '%s' as an attribute before opset %d, got a second input", name, opset) end
  local list = node:ints(name, default) or nil
  return function() return list --[[@as any]] end
end

---@param x mx.NDArray
---@return boolean
function common.is_float(x) return operands.is_float(x.dtype) end

---@param x mx.NDArray
---@param dtype string
---@return mx.NDArray converted `x` itself if it has that dtype.
function common.cast(x, dtype) return x.dtype == dtype and x or x:astype(dtype) end

local WIDER = { float32 = "float32", float16 = "float32", bfloat16 = "float32" }

---@param x mx.NDArray
---@return mx.NDArray wide 16-bit floats as float32, and integers as float64.
function common.widen(x) return common.cast(x, WIDER[x.dtype] or "float64") end

---Makes a function of several steps round only once.
---@param run fun(x: mx.NDArray, ...): mx.NDArray
---@return fun(x: mx.NDArray, ...): mx.NDArray
function common.widened(run)
  return function(x, ...) return common.cast(run(common.widen(x), ...), x.dtype) end
end

---@param x mx.NDArray?
---@return number? value If `x` has one element, which can be read without running anything.
function common.literal(x) return x and x.size == 1 and known.has(x) and known.number(x) or nil end

---@param shape integer[]
---@param value number
---@param like mx.NDArray Gives the dtype and the context.
---@return mx.NDArray
function common.full(shape, value, like)
  local lengths = #shape == 0 and { 1 } or shape -- In a saved graph, `_full` takes an empty shape for an unknown one.
  return axes.reshape(nd.full(lengths, value, { dtype = like.dtype, ctx = like.ctx }), shape)
end

---@param x mx.NDArray
---@param first integer From 0.
---@param stop? integer The rank by default.
---@return integer[] lengths Of the axes from `first` up to but not including `stop`.
function common.lengths(x, first, stop) return table.move(x.shape, first + 1, stop or x.ndim, 1, {}) end

---@param count integer
---@param value any
---@return any[]
function common.repeated(count, value)
  local list = {}
  for i = 1, count do list[i] = value end
  return list
end

---@param first integer
---@param stop integer
---@return integer[] list From `first` up to but not including `stop`.
function common.range(first, stop)
  local list = {}
  for i = first, stop - 1 do list[#list + 1] = i end
  return list
end

---@param x mx.NDArray
---@param ... integer[] The pieces of a shape.
---@return mx.NDArray
function common.reshape(x, ...) return axes.reshape(x, tables.join(...)) end

---@param x mx.NDArray
---@param axis integer From 0.
---@return mx.NDArray matrix The axes before `axis` are its rows, and the others its columns.
function common.as_matrix(x, axis)
  return axes.reshape(x, { axes.size(common.lengths(x, 0, axis)), axes.size(common.lengths(x, axis)) })
end

---Shapes a vector to broadcast along one axis of an array of some rank.
---@param vector mx.NDArray
---@param axis integer From 0.
---@param rank integer
---@return mx.NDArray
function common.along(vector, axis, rank)
  return common.reshape(vector, { vector.size }, common.repeated(rank - axis - 1, 1))
end

---@param count integer
---@param like mx.NDArray Gives the context.
---@param dtype? string int64 by default.
---@return mx.NDArray steps 0, 1 and so on.
function common.steps(count, like, dtype)
  return nd.arange(0, count, 1, { dtype = dtype or "int64", ctx = like.ctx })
end

---@param name string
---@param x mx.NDArray
---@param rank integer
function common.check_rank(name, x, rank)
  if x.ndim ~= rank then errors.raise("expected '%s' of %d axes, got shape %s", name, rank, x.shape) end
end

---@param name string
---@param list any[]
---@param count integer
function common.check_count(name, list, count)
  if #list ~= count then errors.raise("expected %d numbers in '%s', got %d", count, name, #list) end
end

---@param x mx.NDArray
---@param axis integer From 0.
---@param first integer
---@param stop integer
---@return mx.NDArray part `x` itself if that is all of it.
function common.slice(x, axis, first, stop)
  return first == 0 and stop == x.shape[axis + 1] and x or axes.slice(x, axis, first, stop)
end

---@param x mx.NDArray
---@param before integer[] For each axis.
---@param after integer[]
---@return mx.NDArray cropped Negative amounts are removed, and the others left for padding.
function common.crop(x, before, after)
  for i, length in ipairs(x.shape) do
    local first, stop = math.max(-before[i], 0), length + math.min(after[i], 0)
    if first > stop then
      errors.raise("cannot remove %d of the %d along axis %d", first + length - stop, length, i - 1)
    end
    x = common.slice(x, i - 1, first, stop)
  end
  return x
end

---Adds a border of one value. A negative amount removes elements instead.
---@param x mx.NDArray
---@param before integer[] For each axis.
---@param after integer[]
---@param value number|mx.NDArray
---@return mx.NDArray
function common.pad(x, before, after, value)
  before, after = tables.join(before), tables.join(after)
  for i, length in ipairs(x.shape) do -- What is removed beyond the far end comes out of the border there.
    if before[i] < -length and after[i] > 0 then before[i], after[i] = -length, after[i] + before[i] + length end
    if after[i] < -length and before[i] > 0 then before[i], after[i] = before[i] + after[i] + length, -length end
  end
  x = common.crop(x, before, after)
  local widths = {}
  for i = 1, x.ndim do widths[2 * i - 1], widths[2 * i] = math.max(before[i], 0), math.max(after[i], 0) end
  if math.max(0, table.unpack(widths)) == 0 then return x end
  local is_image = (x.ndim == 4 or x.ndim == 5) and x.size > 0 and math.max(table.unpack(widths, 1, 4)) == 0
  if is_image and type(value) == "number" and common.is_float(x) then
    return nd.pad(x, { mode = "constant", pad_width = widths, constant_value = value })
  end
  local function border(axis, width)
    local shape = common.lengths(x, 0)
    shape[axis] = width
    if type(value) == "number" then return common.full(shape, value, x) end
    return axes.broadcast(common.cast(axes.reshape(value, {}), x.dtype), shape)
  end
  for i = 1, x.ndim do
    local parts = { x }
    if before[i] > 0 then table.insert(parts, 1, border(i, before[i])) end
    if after[i] > 0 then table.insert(parts, border(i, after[i])) end
    if #parts > 1 then x = nd.concat(parts, { dim = i - 1 }) end
  end
  return x
end

---@param x mx.NDArray
---@param axis integer From 0.
---@param sizes integer[]
---@return mx.NDArray[] parts
function common.split(x, axis, sizes)
  local parts, stop, length = {}, 0, x.shape[axis + 1]
  for i, size in ipairs(sizes) do
    if size < 0 or size > length - stop then break end
    parts[i], stop = common.slice(x, axis, stop, stop + size), stop + size
  end
  if #parts == #sizes and stop == length then return parts end
  return errors.raise("expected parts that add up to %d, got %s", length, errors.shape(sizes))
end

---@param x mx.NDArray
---@param indices mx.NDArray From 0. One that is negative or out of range is an error.
---@param axis? integer 0 by default.
---@return mx.NDArray
function common.take(x, indices, axis) return nd.take(x, indices, { axis = axis or 0, mode = "raise" }) end

---@param cache mx.NDArray (batch, time, ...)
---@param update mx.NDArray (batch, steps, ...)
---@param positions mx.NDArray (batch, steps) of int64: where in time each step goes.
---@return mx.NDArray written A copy of the cache.
function common.write_steps(cache, update, positions)
  if update.size == 0 then return cache end
  local samples = axes.broadcast(common.along(common.steps(cache.shape[1], cache), 0, 2), positions.shape)
  local checked = common.take(common.steps(cache.shape[2], cache), positions)
  return nd._scatter_set_nd(cache, update, nd.stack { samples, checked }, { shape = cache.shape })
end

---`nd.GroupNorm`, with a scale and a bias for each channel.
---@param x mx.NDArray
---@param gamma mx.NDArray
---@param beta mx.NDArray
---@param options { num_groups: integer, eps: number }
---@return mx.NDArray
function common.group_norm(x, gamma, beta, options)
  local wide, shape = common.widen(x), { options.num_groups }
  local y = nd.GroupNorm(wide, common.full(shape, 1, wide), common.full(shape, 0, wide), options)
  return common.cast(y * common.along(gamma, 1, x.ndim) + common.along(beta, 1, x.ndim), x.dtype)
end

---Keys's kernel for cubic convolution.
---@param distances mx.NDArray Not negative.
---@param a number Its slope at 1.
---@return mx.NDArray weights
function common.cubic(distances, a)
  local near, far = distances:minimum(1), nd.clip(distances, 1, 2)
  return (near * (a + 2) - (a + 3)) * nd.square(near) + 1 + (far - 1) * nd.square(far - 2) * a
end

return common
