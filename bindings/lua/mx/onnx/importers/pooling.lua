-- Importers of poolings.
local axes = require "mx.np.axes"
local common = require "mx.onnx.importers.common"
local errors = require "mx.internal.errors"
local known = require "mx.onnx.load.known"
local nd = require "mx.nd"
local tables = require "mx.internal.tables"
local window = require "mx.onnx.importers.window"

local importers = {} ---@type table<string, mx.onnx.Importer>

local lengths = common.lengths

---@class mx.onnx.PoolWindow: mx.onnx.Window
---@field counts integer[] How many windows there are along each axis.
---@field reach integer[] How far the last one goes past the input: more than `after` if `ceil_mode` added it.
---@field convention string? That in which `nd.Pooling` has these windows, with `before` at both ends.

local function fits_kernel(w) return #w.kernel <= 3 and math.max(table.unpack(w.dilations)) == 1 end

---@return fun(x: mx.NDArray): mx.onnx.PoolWindow
local function read_window(node)
  node:ints "kernel_shape"
  local window_of, rounds_up = window.read(node), node:flag "ceil_mode"
  return function(x)
    local w = window_of(x) --[[@as mx.onnx.PoolWindow]]
    local is_valid, is_full = fits_kernel(w), fits_kernel(w)
    w.counts, w.reach = {}, {}
    for i, length in ipairs(lengths(x, 2)) do
      local stride, travel = w.strides[i], length + w.before[i] + w.after[i] - w.extents[i]
      local down, up = travel // stride + 1, -(-travel // stride) + 1
      local starts_inside = (up - 1) * stride < length + w.before[i]
      w.counts[i] = rounds_up and w.auto_pad == "NOTSET" and (starts_inside and up or up - 1) or down
      if w.counts[i] < 1 then
        errors.raise("expected a window within the padded length %d, got %d", travel + w.extents[i], w.extents[i])
      end
      w.reach[i] = (w.counts[i] - 1) * stride + w.extents[i] - length - w.before[i]
      local is_even = w.before[i] == w.after[i] and travel >= 0
      is_valid, is_full = is_valid and is_even and w.counts[i] == down, is_full and is_even and w.counts[i] == up
    end
    w.convention = is_valid and "valid" or is_full and "full" or nil
    return w
  end
end

---For each position in the kernel, in row-major order, the elements that the windows have there.
local function taps(x, w, fill)
  local padded, views = window.pad(x, w.before, w.reach, fill), {}
  for tap = 0, x.size > 0 and axes.size(w.kernel) - 1 or 0 do
    local begins, ends, rest = { 0, 0 }, lengths(x, 0, 2), tap
    for i = #w.kernel, 1, -1 do
      begins[i + 2], rest = rest % w.kernel[i] * w.dilations[i], rest // w.kernel[i]
      ends[i + 2] = begins[i + 2] + (w.counts[i] - 1) * w.strides[i] + 1
    end
    views[tap + 1] = nd.slice(padded, begins, ends, tables.join({ 1, 1 }, w.strides))
  end
  return views
end

local function options_for(w, kind)
  local pad = w.convention and w.before or nil
  return { pool_type = kind, kernel = w.kernel, stride = w.strides, pad = pad, pooling_convention = w.convention }
end

---@param kind "max"|"sum"
local function pool(x, w, kind)
  local fill = kind == "max" and common.RANGES[x.dtype][1] or 0
  if w.convention then return nd.Pooling(x, options_for(w, kind)) end
  if fits_kernel(w) then return nd.Pooling(window.pad(x, w.before, w.reach, fill), options_for(w, kind)) end
  local combine, y = kind == "max" and nd.broadcast_maximum or nd.broadcast_add, nil
  for _, view in ipairs(taps(x, w, fill)) do y = y and combine(y, view) or view end
  return y
end

---The position of each element among all. In column-major order, the first spatial axis changes fastest.
local function flat_positions(x, is_column_major)
  local positions = common.steps(x.size, x)
  if not is_column_major then return axes.reshape(positions, x.shape) end
  local shape, order = lengths(x, 0, 2), { 0, 1 }
  for axis = x.ndim - 1, 2, -1 do shape[#shape + 1], order[#order + 1] = x.shape[axis + 1], axis end
  return axes.transpose(axes.reshape(positions, shape), order)
end

---Where each window's first largest element is. Padding has the position -1, and loses to any element.
local function find_maxima(x, w, is_column_major)
  local values, positions = taps(x, w, common.RANGES[x.dtype][1]), taps(flat_positions(x, is_column_major), w, -1)
  local best, found = values[1], positions[1]
  for i = 2, #values do
    local wins = nd.broadcast_logical_or(values[i]:gt(best):astype "int64", found:lt(0))
    best, found = nd.where(wins, values[i], best), nd.where(wins, positions[i], found)
  end
  return found
end

function importers.MaxPool(node)
  local window_of, is_column_major, wants_indices = read_window(node), node:flag "storage_order", node:wants(2)
  return function(x)
    local w = window_of(x)
    return pool(x, w, "max"), wants_indices and find_maxima(x, w, is_column_major) or nil
  end
end

---How many elements each window averages. What `ceil_mode` adds is never among them.
local function divisors(x, w, counts_padding)
  local product = common.full({}, 1, x)
  for i, length in ipairs(lengths(x, 2)) do
    local starts = common.steps(w.counts[i], x) * w.strides[i] - w.before[i]
    local positions = nd.expand_dims(starts, 1) + common.steps(w.kernel[i], x) * w.dilations[i]
    local inside = counts_padding and positions:lt(length + w.after[i]) or positions:ge(0) * positions:lt(length)
    product = product * common.along(nd.sum(inside, { axis = 1 }):astype(x.dtype), i + 1, x.ndim)
  end
  return product
end

function importers.AveragePool(node)
  local window_of, counts_padding = read_window(node), node:flag "count_include_pad"
  if counts_padding and node:flag "ceil_mode" and math.max(1, table.unpack(node:ints("dilations", {}))) > 1 then
    node:refuse "with dilations, ceil_mode and count_include_pad, ONNX's tests and ONNX Runtime disagree on the divisor"
  end
  local average = common.widened(function(x, w) return pool(x, w, "sum") / divisors(x, w, counts_padding) end)
  return function(x)
    local w = window_of(x)
    if not w.convention then return average(x, w) end
    local options = options_for(w, "avg")
    options.count_include_pad = counts_padding
    return nd.Pooling(x, options)
  end
end

local function p_norm(node, sum)
  local p = node:int("p", 2)
  if p < 1 then node:refuse("expected a 'p' above 0, got %d", p) end
  return common.widened(function(x) return sum(nd.abs(x) ^ p) ^ (1 / p) end)
end

function importers.LpPool(node)
  local window_of = read_window(node)
  return p_norm(node, function(x) return pool(x, window_of(x), "sum") end)
end

local function globally(kind, reduce)
  return function(x)
    if x.ndim <= 2 then return x end
    if x.ndim <= 5 then return nd.Pooling(x, { pool_type = kind, global_pool = true }) end
    return reduce(x, { axis = common.range(2, x.ndim), keepdims = true })
  end
end

importers.GlobalAveragePool = common.plain(globally("avg", nd.mean))
importers.GlobalMaxPool = common.plain(globally("max", nd.max))

function importers.GlobalLpPool(node) return p_norm(node, globally("sum", nd.sum)) end

function importers.MaxUnpool(node)
  node:ints "kernel_shape"
  local window_of = window.read(node)
  return function(x, indices, output_shape)
    local w, shape = window_of(x), lengths(x, 0, 2)
    for i, length in ipairs(lengths(x, 2)) do
      shape[i + 2] = (length - 1) * w.strides[i] + w.kernel[i] - w.before[i] - w.after[i]
    end
    shape = known.list(output_shape) or shape
    local zeros = common.full({ 1, axes.size(shape) }, 0, x)
    return axes.reshape(common.write_steps(zeros, common.as_matrix(x, 0), common.as_matrix(indices, 0)), shape)
  end
end

return importers
