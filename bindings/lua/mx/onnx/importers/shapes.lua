-- Importers of operators that measure, make, rearrange, cut and join arrays.
local axes = require "mx.np.axes"
local common = require "mx.onnx.importers.common"
local errors = require "mx.internal.errors"
local known = require "mx.onnx.load.known"
local nd = require "mx.nd"
local np = require "mx.np"

local importers = {} ---@type table<string, mx.onnx.Importer>

local lengths, plain = common.lengths, common.plain

local function within(position, least, most) return math.max(least, math.min(position, most)) end

local function from_front(position, length) return position < 0 and position + length or position end

function importers.Shape(node)
  local first, stop = node:int("start", 0), node:int("end", math.maxinteger)
  node.reads_only_shapes = true
  return function(x)
    local rank = x.ndim
    local function bound(axis) return within(from_front(axis, rank), 0, rank) end
    return known.array(lengths(x, bound(first), bound(stop)), "int64")
  end
end

function importers.Size(node)
  node.reads_only_shapes = true
  return function(x) return known.array(x.size, "int64") end
end

local function shape_from(array)
  local shape = known.list(array)
  if math.min(0, table.unpack(shape)) == 0 then return shape end
  return errors.raise("expected lengths of 0 or more, got (%s)", table.concat(shape, ", "))
end

function importers.ConstantOfShape(node)
  local tensor = node:tensor("value", false)
  if tensor and tensor.size ~= 1 then node:refuse("expected a 'value' of one element, got shape %s", tensor.shape) end
  local value, dtype = tensor and known.number(tensor) or 0, tensor and tensor.dtype or "float32"
  return function(shape) return nd.full(shape_from(shape), value, { dtype = dtype, ctx = shape.ctx }) end
end

function importers.Range(node)
  common.settings(node, 1, 2, 3)
  node:ignore "stash_type" -- Each element is computed in float64, and rounded once.
  return function(start, limit, delta)
    local first, stop, step = known.number(start), known.number(limit), known.number(delta)
    if step == 0 then errors.raise "expected a 'delta' other than 0" end
    if step > 0 and stop <= first or step < 0 and stop >= first then return common.full({ 0 }, 0, start) end
    return nd.arange(first, stop, step, { dtype = start.dtype, ctx = start.ctx })
  end
end

function importers.EyeLike(node)
  local dtype, k = node:dtype("dtype", false), node:int("k", 0)
  return function(x)
    common.check_rank("input", x, 2)
    return np.eye(x.shape[1], x.shape[2], k, { dtype = dtype or x.dtype, ctx = x.ctx })
  end
end

function importers.Trilu(node)
  local triangle = node:flag("upper", true) and np.triu or np.tril
  return function(x, k) return triangle(x, within(known.number(k) or 0, -x.size, x.size)) end
end

function importers.Reshape(node)
  local allows_zero = node:flag "allowzero"
  return function(x, shape)
    local target, own = {}, x.shape
    for i, length in ipairs(known.list(shape)) do
      target[i] = (length ~= 0 or allows_zero) and length or own[i]
      if length < -1 or not target[i] then
        errors.raise("cannot arrange the elements of %s as (%s)", own, table.concat(known.list(shape), ", "))
      end
    end
    return axes.reshape(x, target)
  end
end

function importers.Flatten(node)
  local axis = node:int("axis", 1)
  return function(x) return common.as_matrix(x, axis == x.ndim and axis or axes.resolve(axis, x.ndim)) end
end

function importers.Squeeze(node)
  local chosen = common.moved_ints(node, "axes", 13, false)
  return function(x, input)
    local list = chosen(input) or {}
    return #list > 0 and axes.drop(x, (axes.list(list, x.ndim))) or nd._np_squeeze(x)
  end
end

function importers.Unsqueeze(node)
  local chosen = common.moved_ints(node, "axes", 13)
  return function(x, input)
    local list = chosen(input)
    list = axes.list(list, x.ndim + #list)
    table.sort(list)
    for _, axis in ipairs(list) do x = nd.expand_dims(x, axis) end
    return x
  end
end

function importers.Transpose(node)
  local order = node:ints("perm", false)
  return function(x)
    if not order then return nd.transpose(x) end
    common.check_count("perm", order, x.ndim)
    return axes.transpose(x, (axes.list(order, x.ndim)))
  end
end

importers.Expand = plain(function(x, shape)
  return axes.broadcast(x, axes.broadcast_shapes(x.shape, shape_from(shape)))
end)

importers.Tile = plain(function(x, repeats)
  local counts = shape_from(repeats)
  common.check_count("repeats", counts, x.ndim)
  return x.ndim == 0 and x or nd.tile(x, { reps = counts })
end)

function importers.Concat(node)
  local options = { dim = node:int "axis" }
  return function(...) return select("#", ...) == 1 and ... or nd.concat({ ... }, options) end
end

function importers.Split(node)
  local given, count, chosen = node:int("axis", 0), #node.outputs, common.moved_ints(node, "split", 13, false)
  if node:int("num_outputs", count) ~= count then node:refuse("expected 'num_outputs' of %d", count) end
  local may_be_uneven = node.opset >= 18
  return function(x, input)
    local axis, sizes = axes.resolve(given, x.ndim), chosen(input)
    if not sizes or #sizes == 0 then
      local length = x.shape[axis + 1]
      sizes = common.repeated(count, (length + count - 1) // count)
      if may_be_uneven then sizes[count] = length - (count - 1) * sizes[1] end
    end
    common.check_count("split", sizes, count)
    return table.unpack(common.split(x, axis, sizes))
  end
end

local function slice(x, axis, first, stop, step)
  local length = x.shape[axis + 1]
  if step == 0 then errors.raise("expected a step other than 0 on axis %d", axis) end
  if length == 0 then return x end
  first, stop = from_front(first, length), from_front(stop, length)
  if step > 0 then
    first = within(first, 0, length)
    stop = within(stop, first, length)
    if step == 1 then return common.slice(x, axis, first, stop) end
  else
    first, stop = within(first, 0, length - 1), within(stop, -1, length - 1)
  end
  local begins, ends, steps = common.repeated(axis, "None"), common.repeated(axis, "None"), common.repeated(axis, 1)
  begins[axis + 1], ends[axis + 1], steps[axis + 1] = first, stop < 0 and "None" or stop, within(step, -length, length)
  return nd.slice(x, begins, ends, steps)
end

function importers.Slice(node)
  local starts_of, ends_of = common.moved_ints(node, "starts", 10), common.moved_ints(node, "ends", 10)
  local axes_of = common.moved_ints(node, "axes", 10, false)
  return function(x, starts, ends, chosen, steps)
    starts, ends = starts_of(starts), ends_of(ends)
    chosen, steps = axes_of(chosen) or common.range(0, #starts), known.list(steps) or common.repeated(#starts, 1)
    for name, list in pairs { ends = ends, axes = chosen, steps = steps } do common.check_count(name, list, #starts) end
    for i, axis in ipairs((axes.list(chosen, x.ndim))) do x = slice(x, axis, starts[i], ends[i], steps[i]) end
    return x
  end
end

function importers.Pad(node)
  local mode = node:choice("mode", "constant", common.words "constant edge reflect wrap")
  local pads_of, preset = common.moved_ints(node, "pads", 11), node.opset < 11 and node:float("value", 0) or 0
  common.settings(node, 3)
  return function(x, pads, value, chosen)
    pads, chosen = pads_of(pads), axes.list(known.list(chosen), x.ndim)
    common.check_count("pads", pads, 2 * #chosen)
    local before, after = common.repeated(x.ndim, 0), common.repeated(x.ndim, 0)
    for i, axis in ipairs(chosen) do before[axis + 1], after[axis + 1] = pads[i], pads[#chosen + i] end
    if mode == "constant" then return common.pad(x, before, after, common.literal(value) or value or preset) end
    local widths = {}
    for i = 1, x.ndim do widths[i] = { math.max(before[i], 0), math.max(after[i], 0) } end
    return np.pad(common.crop(x, before, after), widths, mode)
  end
end

function importers.CenterCropPad(node)
  local chosen = node:ints("axes", false) or nil
  return function(x, shape)
    local list, target = axes.list(chosen, x.ndim), shape_from(shape)
    common.check_count("shape", target, #list)
    local before, after = common.repeated(x.ndim, 0), common.repeated(x.ndim, 0)
    for i, axis in ipairs(list) do
      local gain = target[i] - x.shape[axis + 1]
      before[axis + 1] = gain < 0 and -(-gain // 2) or gain // 2
      after[axis + 1] = gain - before[axis + 1]
    end
    return common.pad(x, before, after, 0)
  end
end

---The mode says whether the channels count the positions in a block slowest (DCR) or fastest (CRD).
local function blocks(node)
  local size = node:int "blocksize"
  if size < 1 then node:refuse("expected a 'blocksize' above 0, got %d", size) end
  return size, node:choice("mode", "DCR", common.words "DCR CRD") == "DCR"
end

function importers.DepthToSpace(node)
  local size, is_block_first = blocks(node)
  return function(x)
    if is_block_first then return nd.depth_to_space(x, size) end
    common.check_rank("input", x, 4)
    local batch, channels, height, width = table.unpack(x.shape)
    channels = channels // (size * size)
    x = axes.transpose(axes.reshape(x, { batch, channels, size, size, height, width }), { 0, 1, 4, 2, 5, 3 })
    return axes.reshape(x, { batch, channels, height * size, width * size })
  end
end

function importers.SpaceToDepth(node)
  local size, is_block_first = blocks(node)
  return function(x)
    if is_block_first then return nd.space_to_depth(x, size) end
    common.check_rank("input", x, 4)
    local batch, channels, height, width = table.unpack(x.shape)
    height, width = height // size, width // size
    x = axes.transpose(axes.reshape(x, { batch, channels, height, size, width, size }), { 0, 1, 3, 5, 2, 4 })
    return axes.reshape(x, { batch, channels * size * size, height, width })
  end
end

function importers.ReverseSequence(node)
  local time = node:choice("time_axis", 0, { [0] = 0, [1] = 1 })
  if node:int("batch_axis", 1) ~= 1 - time then node:refuse("expected a 'batch_axis' of %d", 1 - time) end
  return function(x, counts) return nd.SequenceReverse(x, counts, { use_sequence_length = true, axis = time }) end
end

return importers
