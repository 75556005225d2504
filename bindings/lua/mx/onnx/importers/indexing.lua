-- Importers of operators that gather, scatter and find elements. An index may count from the end, and one that is out
-- of range is an error.
local axes = require "mx.np.axes"
local common = require "mx.onnx.importers.common"
local errors = require "mx.internal.errors"
local known = require "mx.onnx.load.known"
local nd = require "mx.nd"
local np = require "mx.np"
local tables = require "mx.internal.tables"

local importers = {} ---@type table<string, mx.onnx.Importer>

local lengths, plain, reshape, steps = common.lengths, common.plain, common.reshape, common.steps

local function gather_rows(x, indices) return nd.gather_nd(x, nd.expand_dims(indices, 0)) end

function importers.Gather(node)
  local given = node:int("axis", 0)
  return function(x, indices)
    local axis = axes.resolve(given, x.ndim)
    local length, index = x.shape[axis + 1], indices.ndim == 0 and common.literal(indices)
    if index and index >= -length and index < length then
      return axes.drop(common.slice(x, axis, index % length, index % length + 1), { axis })
    end
    return axis == 0 and gather_rows(x, indices) or common.take(x, gather_rows(steps(length, x), indices), axis)
  end
end

---The positions along one axis of a shape, repeated over the others.
local function grid(shape, axis, like)
  return axes.broadcast(common.along(steps(shape[axis + 1], like), axis, #shape), shape)
end

---The coordinates, along a new first axis, of the elements that indices along one axis name.
local function element_coordinates(x, indices, given)
  common.check_rank("indices", indices, x.ndim)
  local axis, coordinates = axes.resolve(given, x.ndim), {}
  for i = 0, x.ndim - 1 do
    coordinates[i + 1] = i == axis and common.cast(indices, "int64") or grid(indices.shape, i, x)
  end
  return nd.stack(coordinates)
end

function importers.GatherElements(node)
  local axis = node:int("axis", 0)
  return function(x, indices) return nd.gather_nd(x, element_coordinates(x, indices, axis)) end
end

function importers.GatherND(node)
  local batch_axes = node:int("batch_dims", 0)
  return function(x, indices)
    local coordinates, shape = {}, lengths(indices, 0, indices.ndim - 1)
    for axis = 0, batch_axes - 1 do
      if x.shape[axis + 1] ~= shape[axis + 1] then
        errors.raise("expected shapes that share %d leading axes, got %s and %s", batch_axes, x.shape, indices.shape)
      end
      coordinates[axis + 1] = nd.expand_dims(grid(shape, axis, x), 0)
    end
    table.insert(coordinates, axes.move(common.cast(indices, "int64"), indices.ndim - 1, 0))
    return nd.gather_nd(x, #coordinates == 1 and coordinates[1] or nd.concat(coordinates, { dim = 0 }))
  end
end

local function assign(x, coordinates, updates)
  return nd._scatter_set_nd(x, updates, coordinates, { shape = x.shape })
end

local function accumulate(x, coordinates, updates) return nd.contrib.index_add(x, coordinates, updates) end

---Scatters with any associative operator. The updates are sorted by their target, and combined by a segmented scan in
---log2(n) rounds. The last of each segment then holds its total, and an assignment keeps the last.
local function combining(combine)
  return function(x, coordinates, updates)
    local count, indexed = coordinates.size // coordinates.shape[1], lengths(x, 0, coordinates.shape[1])
    local rows = common.as_matrix(x, #indexed)
    local targets = reshape(nd.gather_nd(reshape(steps(rows.shape[1], x), indexed), coordinates), { count })
    local order = nd.argsort(targets, { dtype = "int64" })
    targets, updates = nd.take(targets, order), nd.take(reshape(updates, { count, rows.shape[2] }), order)
    local distance = 1
    while distance < count do
      local function early(y) return common.slice(y, 0, 0, count - distance) end
      local function late(y) return common.slice(y, 0, distance, count) end
      local joined = nd.where(early(targets):eq(late(targets)), combine(late(updates), early(updates)), late(updates))
      updates, distance = nd.concat(common.slice(updates, 0, 0, distance), joined, { dim = 0 }), 2 * distance
    end
    return reshape(assign(rows, nd.expand_dims(targets, 0), combine(nd.take(rows, targets), updates)), x.shape)
  end
end

local function average(x, coordinates, updates)
  local dtype = common.is_float(x) and "float64" or "int64"
  local wide, wide_updates = common.cast(x, dtype), common.cast(updates, dtype)
  local sums = accumulate(wide, coordinates, wide_updates)
  local counts = accumulate(nd.ones_like(wide), coordinates, nd.ones_like(wide_updates))
  return common.cast(common.is_float(x) and sums / counts or sums // counts, x.dtype)
end

local REDUCTIONS = {
  none = assign,
  add = accumulate,
  mul = combining(nd.broadcast_mul),
  max = combining(nd.broadcast_maximum),
  min = combining(nd.broadcast_minimum),
  mean = average,
}

local function scatter_of(node)
  local scatter = node:choice("reduction", "none", REDUCTIONS)
  return function(x, coordinates, updates)
    local shape = tables.join(lengths(coordinates, 1), lengths(x, coordinates.shape[1]))
    if updates.shape ~= shape then
      errors.raise("expected 'updates' of shape %s, got %s", errors.shape(shape), updates.shape)
    end
    return updates.size == 0 and x or scatter(x, coordinates, updates)
  end
end

function importers.ScatterElements(node)
  local axis, scatter = node:int("axis", 0), scatter_of(node)
  return function(x, indices, updates) return scatter(x, element_coordinates(x, indices, axis), updates) end
end

importers.Scatter = importers.ScatterElements

function importers.ScatterND(node)
  local scatter = scatter_of(node)
  return function(x, indices, updates) return scatter(x, axes.move(indices, indices.ndim - 1, 0), updates) end
end

function importers.TensorScatter(node)
  local given, wraps = node:int("axis", -2), node:choice("mode", "linear", common.words "circular linear") == "circular"
  return function(cache, update, offsets)
    local axis = axes.resolve(given, cache.ndim)
    if axis == 0 then errors.raise "expected an 'axis' other than that of the batch" end
    cache, update = axes.move(cache, axis, 1), axes.move(update, axis, 1)
    local positions = grid(lengths(update, 0, 2), 1, cache)
    if offsets then positions = positions + nd.expand_dims(offsets, 1) end
    if wraps then positions = positions % cache.shape[2] end
    return axes.move(common.write_steps(cache, update, positions), 1, axis)
  end
end

function importers.OneHot(node)
  local given, counts_from_end = node:int("axis", -1), node.opset >= 11
  common.settings(node, 1, 2, 3)
  return function(indices, depth, values)
    local axis, count = axes.resolve(given, indices.ndim + 1), math.floor(known.number(depth))
    indices = nd.expand_dims(common.cast(indices, "int64"), axis)
    if counts_from_end then indices = indices + indices:lt(0) * count end
    return np.where(indices:eq(common.along(steps(count, indices), axis, indices.ndim)), values[2], values[1])
  end
end

function importers.Compress(node)
  local axis = node:int("axis", false)
  return function(x, condition)
    common.check_rank("condition", condition, 1)
    return common.take(axis and x or reshape(x, { x.size }), np.nonzero(condition)[1], axis or 0)
  end
end

importers.NonZero = plain(function(x)
  if x.ndim > 0 then return nd.stack(np.nonzero(x)) end
  return nd.zeros({ 0, known.number(x) ~= 0 and 1 or 0 }, { dtype = "int64", ctx = x.ctx })
end)

function importers.Unique(node)
  local axis, is_sorted = node:int("axis", false), node:flag("sorted", true)
  return function(x)
    local options = { return_index = true, return_inverse = true, return_counts = true, axis = axis or nil }
    local values, firsts, inverse, counts = table.unpack(np.unique(x, options))
    inverse = reshape(inverse, { inverse.size })
    if is_sorted or firsts.size == 0 then return values, firsts, inverse, counts end
    local order = nd.argsort(firsts, { dtype = "int64" })
    inverse = nd.take(nd.argsort(order, { dtype = "int64" }), inverse)
    return nd.take(values, order, axis or 0), nd.take(firsts, order), inverse, nd.take(counts, order)
  end
end

return importers
