-- ONNX Runtime's operators on weights of a few bits, which are packed into bytes and have a scale for each block.
local affine = require "mx.onnx.importers.affine"
local axes = require "mx.np.axes"
local common = require "mx.onnx.importers.common"
local errors = require "mx.internal.errors"
local known = require "mx.onnx.load.known"
local nd = require "mx.nd"
local np = require "mx.np"

local importers = {} ---@type table<string, mx.onnx.Importer>

local BITS = { [2] = 2, [4] = 4, [8] = 8 }

local function read_block_size(node, default)
  local size = node:int("block_size", default)
  if size < 8 or size & size - 1 ~= 0 then node:refuse("expected a power of 2 as 'block_size', got %d", size) end
  return size
end

---@return integer depth, integer units
local function read_lengths(node)
  local depth, units = node:int "K", node:int "N"
  if math.min(depth, units) < 1 then node:refuse("expected positive K and N, got %d and %d", depth, units) end
  return depth, units
end

---Makes a function of one or two arrays run only once if they are constants.
local function once_for_constants(run)
  local kept = {}
  return function(a, b)
    if not known.has(a) or b and not known.has(b) then return run(a, b) end
    if not (rawequal(kept.a, a) and rawequal(kept.b, b)) then kept = { a = a, b = b, known.at_once(run, a, b) } end
    return table.unpack(kept)
  end
end

---@param bytes mx.NDArray
---@param rows integer
---@param bits integer
---@return mx.NDArray fields (rows, -1), with those of each byte from its lowest bits up.
local function unpack_fields(bytes, rows, bits)
  local matrix, fields = nd.reshape(bytes, { rows, -1 }), {}
  if bits == 8 then return matrix end
  for i = 1, 8 // bits do fields[i] = np.bitwise_and(np.right_shift(matrix, (i - 1) * bits), (1 << bits) - 1) end
  return nd.reshape(nd.stack(fields, { axis = 2 }), { rows, -1 })
end

---Repeats each block's value along the last axis, up to a length.
local function spread(x, size, length)
  return axes.slice(nd["repeat"](x, { repeats = math.min(size, length), axis = -1 }), x.ndim - 1, 0, length)
end

---The data is not rounded, so every `accuracy_level` is met.
function importers.MatMulNBits(node)
  local depth, units = read_lengths(node)
  local size, bits = read_block_size(node), node:choice("bits", 4, BITS)
  if node:has(5) then node:refuse "'g_idx' is not supported" end
  node:ignore "accuracy_level"
  affine.keep(node, 2, 4)
  local blocks = (depth + size - 1) // size
  local unpack = once_for_constants(function(b, zero_points)
    if b.size ~= units * blocks * size * bits // 8 then
      errors.raise("expected 'B' of shape (%d, %d, %d), got %s", units, blocks, size * bits // 8, b.shape)
    end
    local is_packed = zero_points and zero_points.dtype == "uint8"
    zero_points = is_packed and axes.slice(unpack_fields(zero_points, units, bits), 1, 0, blocks) or zero_points
    return nd.reshape(unpack_fields(b, units, bits), { units, blocks, size }),
        zero_points and nd.reshape(zero_points, { units, blocks, 1 }) or common.full({}, 1 << bits - 1, b)
  end)
  return function(x, b, scales, zero_points, _, bias)
    local integers, zeros = unpack(b, zero_points)
    scales = nd.reshape(scales, { units, blocks, 1 })
    local weight = common.is_float(zeros) and (integers:astype(scales.dtype) - zeros) * scales
        or nd.contrib.dequantize_linear(integers, scales, zeros)
    return affine.dense(x, axes.slice(nd.reshape(weight, { units, -1 }), 1, 0, depth), bias)
  end
end

-- What each code of four bits stands for: a float with a sign, and the quantiles of the normal distribution.
local FP4 = {
  0, 1 / 192, 2 / 3, 1, 1 / 3, 1 / 2, 1 / 6, 1 / 4, 0, -1 / 192, -2 / 3, -1, -1 / 3, -1 / 2, -1 / 6, -1 / 4,
}
local NF4 = {
  -1, -0.696192801, -0.525073051, -0.394917488, -0.284441382, -0.18477343, -0.0910500363, 0,
  0.0795802996, 0.160930201, 0.246112302, 0.337915242, 0.440709829, 0.562617004, 0.722956836, 1,
}

---The blocks run on from one row to the next, and a byte's first code is in its high bits.
function importers.MatMulBnb4(node)
  local depth, units = read_lengths(node)
  local size, levels = read_block_size(node), node:choice("quant_type", nil, { [0] = FP4, [1] = NF4 })
  local count = depth * units
  local bytes, blocks = (count + 1) // 2, (count + size - 1) // size
  node:choice("transB", 1, { [1] = true })
  node:ignore "training_mode"
  node:constant(2)
  node:constant(3)
  local weight_of = once_for_constants(function(b, scales)
    if b.size ~= bytes or scales.size ~= blocks then
      errors.raise("expected %d bytes and %d scales, got shapes %s and %s", bytes, blocks, b.shape, scales.shape)
    end
    local codes = nd.flip(unpack_fields(b, bytes, 4), { axis = 1 }):astype "int32"
    local values = nd.reshape(nd.take(known.array(levels, scales.dtype, b.ctx), codes), { -1 })
    scales = spread(nd.reshape(scales, { -1 }), size, count)
    return nd.reshape(axes.slice(values, 0, 0, count) * scales, { units, depth })
  end)
  return function(x, b, scales) return affine.dense(x, weight_of(b, scales)) end
end

---Only the rows that are asked for are unpacked. An index out of range gives zeros.
function importers.GatherBlockQuantized(node)
  local size, bits = read_block_size(node, 128), node:choice("bits", 4, BITS)
  node:choice("gather_axis", 0, { [0] = true, [-2] = true })
  node:choice("quantize_axis", 1, { [1] = true, [-1] = true })
  local data, is_widened = node:constant(1), node:stored_type(1)
  if not (data and data.ndim == 2 and data.size > 0) or common.is_float(data) then
    return node:refuse "only a stored matrix of integers is supported"
  end
  node:stored_type(4)
  node:constant(3)
  node:constant(4)
  local field_bits = is_widened and 8 or bits
  local length, width = data.shape[1], data.shape[2] * 8 // field_bits
  local blocks = (width + size - 1) // size
  return function(bytes, indices, scales, zero_points)
    if scales.shape ~= { length, blocks } then
      errors.raise("expected scales of shape (%d, %d), got %s", length, blocks, scales.shape)
    end
    local shape = { table.unpack(indices.shape) }
    table.insert(shape, width)
    if indices.size == 0 then return common.full(shape, 0, scales) end
    local rows = nd.reshape(indices, { -1 })
    local function pick(x) return nd.take(x, rows, { mode = "wrap" }) end
    local function fields(x) return unpack_fields(pick(x), #rows, field_bits):astype(scales.dtype) end
    local zeros = zero_points and spread(fields(zero_points), size, width) or is_widened and 0 or 1 << bits - 1
    local is_inside = np.logical_and(rows:ge(-length), rows:lt(length))
    local y = (fields(bytes) - zeros) * spread(pick(scales), size, width)
    return nd.reshape(np.where(nd.expand_dims(is_inside, 1), y, 0), shape)
  end
end

return importers
