-- ONNX Runtime's operators on quantized tensors, which its quantizers and its optimizer write.
local affine = require "mx.onnx.importers.affine"
local common = require "mx.onnx.importers.common"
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

return importers
