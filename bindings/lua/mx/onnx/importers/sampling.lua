-- Importers of operators that sample images at given places: on a grid, or in regions.
local axes = require "mx.np.axes"
local common = require "mx.onnx.importers.common"
local errors = require "mx.internal.errors"
local known = require "mx.onnx.load.known"
local nd = require "mx.nd"
local np = require "mx.np"

local importers = {} ---@type table<string, mx.onnx.Importer>

local lengths, reshape = common.lengths, common.reshape

---Mirrors whole positions into an axis: about the centres of its end pixels, or about their outer edges.
local function reflect(positions, length, aligns_corners)
  local period = aligns_corners and 2 * length - 2 or 2 * length
  positions = positions % math.max(period, 1)
  return positions:minimum((aligns_corners and period or period - 1) - positions)
end

---The pixels that coordinates from -1 to 1 read along one axis.
---@return { positions: mx.NDArray, weights: mx.NDArray }[]
local function taps_along(coordinates, length, how)
  local centres = how.aligns_corners and (coordinates + 1) / 2 * (length - 1) or ((coordinates + 1) * length - 1) / 2
  local reach = ({ nearest = 0, linear = 1, cubic = 2 })[how.mode]
  local base, taps = reach == 0 and np.rint(centres) or nd.floor(centres), {}
  for offset = math.min(1 - reach, 0), reach do
    local positions, distances = base + offset, offset > 0 and base + offset - centres or centres - base - offset
    local weights = reach == 0 and nd.ones_like(base) or reach == 1 and 1 - distances or common.cubic(distances, -0.75)
    if how.padding == "zeros" then weights = np.where(positions:lt(0) + positions:ge(length), 0, weights) end
    if how.padding == "reflection" then positions = reflect(positions, length, how.aligns_corners) end
    taps[#taps + 1] = { positions = nd.clip(positions, 0, length - 1):astype "int64", weights = weights }
  end
  return taps
end

---Gathers whole pixels, as rows, for each combination of the axes' taps.
local function sample(x, grid, how)
  local count, batch, channels = x.ndim - 2, x.shape[1], x.shape[2]
  local pixels = common.as_matrix(axes.move(x, 1, count + 1), count + 1)
  local points, taps = reshape(grid, { batch, axes.size(lengths(grid, 1, count + 1)), count }), {}
  for i = 1, count do -- A grid lists its coordinates from the last axis to the first.
    taps[i] = taps_along(common.slice(points, 2, count - i, count - i + 1), x.shape[i + 2], how)
  end
  local function sum(i, rows)
    if i > count then return nd.take(pixels, axes.drop(rows, { 2 })) end
    local total
    for _, tap in ipairs(taps[i]) do
      local term = sum(i + 1, rows * x.shape[i + 2] + tap.positions) * tap.weights
      total = total and total + term or term
    end
    return total
  end
  local y = sum(1, common.along(common.steps(batch, x), 0, 3))
  return reshape(axes.move(y, 2, 1), { batch, channels }, lengths(grid, 1, count + 1))
end

function importers.GridSample(node)
  local modes = { nearest = "nearest", linear = "linear", bilinear = "linear", cubic = "cubic", bicubic = "cubic" }
  local how = {
    mode = node:choice("mode", "linear", modes),
    padding = node:choice("padding_mode", "zeros", common.words "border reflection zeros"),
    aligns_corners = node:flag "align_corners",
  }
  return common.widened(function(x, grid)
    if grid.ndim ~= x.ndim or grid.shape[1] ~= x.shape[1] or grid.shape[grid.ndim] ~= x.ndim - 2 then
      errors.raise("expected a grid of %d coordinates for each image of %s, got %s", x.ndim - 2, x.shape, grid.shape)
    end
    grid = common.cast(grid, x.dtype)
    local height, width = x.shape[3], x.shape[4]
    if x.ndim ~= 4 or how.mode ~= "linear" or how.padding ~= "zeros" or math.min(height, width) < 2 then
      return sample(x, grid, how)
    end
    if not how.aligns_corners then
      grid = grid * known.array({ width / (width - 1), height / (height - 1) }, x.dtype, x.ctx)
    end
    return nd.BilinearSampler(x, axes.move(grid, 3, 1))
  end)
end

function importers.AffineGrid(node)
  local aligns_corners = node:flag "align_corners"
  return common.widened(function(theta, size)
    local shape = { table.unpack(known.list(size), 3) }
    local columns = { [#shape + 1] = common.full(shape, 1, theta) }
    for i, length in ipairs(shape) do
      local steps = common.steps(length, theta, theta.dtype) * 2
      local line = (aligns_corners and steps / math.max(length - 1, 1) or (steps + 1) / length) - 1
      columns[#shape + 1 - i] = axes.broadcast(common.along(line, i - 1, #shape), shape)
    end
    local points = common.as_matrix(nd.stack(columns, { axis = #shape }), #shape)
    return reshape(np.matmul(points, nd.swapaxes(theta, 1, 2)), { theta.shape[1] }, shape, { #shape })
  end)
end

---Our operators take each region's image in its first column, and give zeros where that names none.
local function regions_of(x, images, boxes)
  images = common.take(common.steps(x.shape[1], x, x.dtype), reshape(images, { images.size, 1 }))
  return nd.concat(images, common.cast(boxes, x.dtype), { dim = 1 })
end

function importers.RoiAlign(node)
  node:choice("mode", "avg", { avg = true })
  local default = node.opset < 16 and "output_half_pixel" or "half_pixel"
  local transform = node:choice("coordinate_transformation_mode", default, common.words "half_pixel output_half_pixel")
  local options = {
    pooled_size = { node:int("output_height", 1), node:int("output_width", 1) },
    spatial_scale = node:float("spatial_scale", 1),
    sample_ratio = node:int("sampling_ratio", 0),
    aligned = transform == "half_pixel",
  }
  return common.widened(function(x, boxes, images)
    return nd.contrib.ROIAlign(x, regions_of(x, images, boxes), options)
  end)
end

function importers.MaxRoiPool(node)
  local options = { pooled_size = node:ints "pooled_shape", spatial_scale = node:float("spatial_scale", 1) }
  return common.widened(function(x, regions)
    return nd.ROIPooling(x, regions_of(x, common.slice(regions, 1, 0, 1), common.slice(regions, 1, 1, 5)), options)
  end)
end

return importers
