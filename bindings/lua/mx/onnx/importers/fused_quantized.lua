-- ONNX Runtime's operators on quantized tensors, which its quantizers and its optimizer write.
local affine = require "mx.onnx.importers.affine"
local axes = require "mx.np.axes"
local common = require "mx.onnx.importers.common"
local errors = require "mx.internal.errors"
local known = require "mx.onnx.load.known"
local nd = require "mx.nd"
local np = require "mx.np"
local standard = require "mx.onnx.importers.quantized"
local tables = require "mx.internal.tables"

---@type table<string, mx.onnx.Importer>
local importers = { QuantizeLinear = standard.QuantizeLinear, DequantizeLinear = standard.DequantizeLinear }

local reals = affine.reals

---Imports the node as one of ONNX's own operators, in an opset whose attributes it has.
local function import_as(op, node, opset)
  local fields = { opset = opset or 13, inputs = { node.inputs[1] } }
  return require "mx.onnx.importers"[op](setmetatable(fields, { __index = node }))
end

local function quantize_like(x, y, scale, zero_point)
  return affine.quantize(y, scale, zero_point or affine.zero(x.dtype, x.ctx))
end

local function with_channels_last(node, run)
  if not node:flag "channels_last" then return run end
  return function(x, ...)
    local y = run(nd.transpose(x, tables.join({ 0, x.ndim - 1 }, common.range(1, x.ndim - 1))), ...)
    return nd.transpose(y, tables.join({ 0 }, common.range(2, y.ndim), { 1 }))
  end
end

local function unary(node, op, opset)
  local run = import_as(op, node, opset)
  affine.keep(node, 2)
  return function(x, scale, zero_point, y_scale, y_zero)
    return quantize_like(x, run(reals { x, scale, zero_point }), y_scale, y_zero)
  end
end

function importers.QLinearSigmoid(node) return unary(node, "Sigmoid") end

function importers.QLinearLeakyRelu(node) return unary(node, "LeakyRelu") end

function importers.QLinearReduceMean(node) return unary(node, "ReduceMean") end

function importers.QLinearSoftmax(node) return unary(node, "Softmax", node:int "opset") end

function importers.QLinearAveragePool(node) return with_channels_last(node, unary(node, "AveragePool")) end

function importers.QLinearGlobalAveragePool(node) return with_channels_last(node, unary(node, "GlobalAveragePool")) end

function importers.QLinearConv(node) return with_channels_last(node, standard.QLinearConv(node)) end

for name, run in pairs { QLinearAdd = nd.broadcast_add, QLinearMul = nd.broadcast_mul } do
  importers[name] = function(node)
    affine.keep(node, 2)
    return function(a, a_scale, a_zero, b, b_scale, b_zero, ...)
      return quantize_like(a, run(reals { a, a_scale, a_zero }, reals { b, b_scale, b_zero }), ...)
    end
  end
end

function importers.QLinearWhere(node)
  affine.keep(node, 2)
  return function(condition, a, a_scale, a_zero, b, b_scale, b_zero, ...)
    return quantize_like(a, np.where(condition, reals { a, a_scale, a_zero }, reals { b, b_scale, b_zero }), ...)
  end
end

function importers.QLinearConcat(node)
  local axis = node:int "axis"
  affine.keep(node, 1)
  return function(scale, zero_point, ...)
    local inputs, parts = table.pack(...), {}
    for i = 1, inputs.n, 3 do parts[#parts + 1] = reals { table.unpack(inputs, i, i + 2) } end
    return affine.quantize(nd.concat(parts, { dim = axis }), scale, zero_point)
  end
end

function importers.QGemm(node)
  local alpha, transposes_a, transposes_b = node:float("alpha", 1), node:flag "transA", node:flag "transB"
  affine.keep(node, 2)
  return function(a, a_scale, a_zero, b, b_scale, b_zero, bias, y_scale, y_zero)
    common.check_rank("A", a, 2)
    common.check_rank("B", b, 2)
    b_scale = alpha == 1 and b_scale or b_scale * alpha
    local x = reals { transposes_a and nd.transpose(a) or a, a_scale, a_zero }
    local weight = reals({ transposes_b and b or nd.transpose(b), b_scale, b_zero }, 0)
    local y = affine.dense(x, weight, bias and bias:astype "float32" * nd.reshape(a_scale * b_scale, { -1 }))
    return y_scale and quantize_like(a, y, y_scale, y_zero) or y
  end
end

function importers.MatMulIntegerToFloat(node)
  affine.keep(node, 2, 6)
  return function(a, b, a_scale, b_scale, a_zero, b_zero, bias)
    return affine.multiply(affine.dequantize(a, a_scale, a_zero, -2), { b, b_scale, b_zero }, bias)
  end
end

function importers.DynamicQuantizeMatMul(node)
  affine.keep(node, 2, 4)
  return function(a, b, b_scale, b_zero, bias)
    return affine.multiply(reals { affine.quantize_dynamically(a) }, { b, b_scale, b_zero }, bias)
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

---The data is not rounded, so every `accuracy_level` is met.
function importers.MatMulNBits(node)
  local depth, units, size = node:int "K", node:int "N", node:int "block_size"
  local bits = node:choice("bits", 4, { [2] = 2, [4] = 4, [8] = 8 })
  if math.min(depth, units) < 1 or size < 8 or size & size - 1 ~= 0 then
    node:refuse("expected positive K and N and a power of 2 as 'block_size', got %d, %d and %d", depth, units, size)
  end
  if node:has(5) then node:refuse "'g_idx' is not supported" end
  node:ignore "accuracy_level"
  affine.keep(node, 2, 4)
  local blocks = (depth + size - 1) // size
  local function unpack(b, zero_points)
    if b.size ~= units * blocks * size * bits // 8 then
      errors.raise("expected 'B' of shape (%d, %d, %d), got %s", units, blocks, size * bits // 8, b.shape)
    end
    local is_packed = zero_points and zero_points.dtype == "uint8"
    zero_points = is_packed and axes.slice(unpack_fields(zero_points, units, bits), 1, 0, blocks) or zero_points
    return nd.reshape(unpack_fields(b, units, bits), { units, blocks, size }),
        zero_points and nd.reshape(zero_points, { units, blocks, 1 }) or common.full({}, 1 << bits - 1, b)
  end
  local kept = {}
  return function(x, b, scales, zero_points, _, bias)
    local is_known = known.has(b) and (not zero_points or known.has(zero_points))
    if is_known and not (rawequal(kept.b, b) and rawequal(kept.zero_points, zero_points)) then
      kept = { b = b, zero_points = zero_points, known.at_once(unpack, b, zero_points) }
    end
    local integers, zeros = table.unpack(is_known and kept or { unpack(b, zero_points) })
    scales = nd.reshape(scales, { units, blocks, 1 })
    local weight = common.is_float(zeros) and (integers:astype(scales.dtype) - zeros) * scales
        or nd.contrib.dequantize_linear(integers, scales, zeros)
    return affine.dense(x, axes.slice(nd.reshape(weight, { units, -1 }), 1, 0, depth), bias)
  end
end

return importers
