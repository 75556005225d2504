-- Brings the layers of a quantized model into the one form that plans run on the int8 kernels: a convolution or a dense
-- layer whose data and weight are each dequantized just before it.
local types = require "mx.onnx.load.types"

-- Loaded only for a model that is quantized.
local function affine() return require "mx.onnx.importers.affine" end

local function is_stored(graph, name)
  local quantizer = graph:producer(name, "QuantizeLinear")
  return graph:tensor(quantizer and quantizer.inputs[1] or name)
end

local function is_plain(node, defaults)
  for name in pairs(node.attributes) do
    if defaults[name] == nil or defaults[name] and node:peek(name) ~= defaults[name] then return false end
  end
  return #node.outputs == 1 and not node.importer
end

local rewrites = {}

local function dense_importer(is_transposed, needs_matrix)
  return function(node)
    local dequantize, axis = require "mx.onnx.importers".DequantizeLinear(node), node:int("axis", 1)
    local turns_integers = not is_transposed and node:int("block_size", 0) == 0 and node:int("output_dtype", 0) == 0
    return function(integers, scale, zero_point, x, bias)
      if needs_matrix then require "mx.onnx.importers.common".check_rank("A", x, 2) end
      if turns_integers and (scale.size == 1 or axis == 1 or axis == -1) then
        return affine().multiply(x, { integers, scale, zero_point }, bias)
      end
      local weight = dequantize(integers, scale, zero_point)
      return affine().dense(x, is_transposed and weight or weight:transpose(), bias)
    end
  end
end

function rewrites.MatMul(graph, node)
  local source = graph:producer(node.inputs[2], "DequantizeLinear")
  local weight = source and is_stored(graph, source.inputs[1])
  local defaults = node.op == "Gemm" and { alpha = 1, beta = 1, transA = 0, transB = false } or {}
  if not (weight and weight.ndim == 2 and weight.size > 0 and is_plain(node, defaults)) then return end
  ---@cast source -nil
  graph:replace(node, {
    op = "QuantizedDense",
    inputs = { source.inputs[1], source.inputs[2] or "", source.inputs[3] or "", node.inputs[1], node.inputs[3] },
    attributes = source.attributes,
    importer = dense_importer((node:peek "transB" or 0) ~= 0, node.op == "Gemm"),
  })
end

rewrites.Gemm = rewrites.MatMul

local function convolution_importer(node)
  local convolve = affine().read_convolution(node)
  node:constant(4)
  return function(x, weight, bias, scale, zero_point) return convolve({ x, scale, zero_point }, weight, bias) end
end

function rewrites.Conv(graph, node)
  local source = graph:producer(node.inputs[1], "DequantizeLinear")
  local scale = source and graph:tensor(source.inputs[2])
  if not (scale and scale.size == 1 and is_plain(source, { axis = false }) and #node.inputs > 1) then return end
  ---@cast source -nil
  local zero_point = graph.model.stored[source.inputs[3]]
  if not (zero_point and zero_point.array and types.dtype_of[zero_point.tensor.data_type]) then return end
  local inputs = { source.inputs[1], node.inputs[2], node.inputs[3] or "", source.inputs[2], source.inputs[3] }
  graph:replace(node, { op = "Conv", inputs = inputs, attributes = node.attributes, importer = convolution_importer })
end

---Finds Mul(Cast(sums), Mul(data's scale, weight's scale)), as dynamic quantization writes it.
---@return mx.onnx.Node? last, string? data_scale, string? weight_scale
local function find_scaling(graph, node, columns)
  local cast = graph:sole_consumer(node.outputs[1], "Cast")
  local last = cast and is_plain(cast, { to = 1 }) and graph:sole_consumer(cast.outputs[1], "Mul")
  if not (cast and last) then return nil end
  local scales = graph:producer(last.inputs[last.inputs[1] == cast.outputs[1] and 2 or 1], "Mul")
  if not scales or #scales.inputs ~= 2 then return nil end
  for side = 1, 2 do
    local of_data, of_weight = scales.inputs[side], graph:tensor(scales.inputs[3 - side])
    local source, stored = graph:producer(of_data, "DynamicQuantizeLinear"), graph:tensor(of_data)
    local is_one = source and source.outputs[2] == of_data or stored and stored.size == 1 and stored.ndim <= 1
    local fits = of_weight and of_weight.ndim <= 1 and (of_weight.size == 1 or of_weight.size == columns)
    if is_one and fits and of_weight.dtype == "float32" then return last, of_data, scales.inputs[3 - side] end
  end
end

local function scaled_inputs(node, data_scale, weight_scale)
  return { node.inputs[1], node.inputs[2], data_scale, weight_scale, node.inputs[3] or "", node.inputs[4] or "" }
end

function rewrites.MatMulInteger(graph, node)
  local weight = graph:tensor(node.inputs[2])
  if not (weight and weight.ndim == 2 and is_plain(node, {})) then return end
  local last, data_scale, weight_scale = find_scaling(graph, node, weight.shape[2])
  if not last then return end
  graph:replace(last, {
    op = "MatMulIntegerToFloat",
    inputs = scaled_inputs(node, data_scale, weight_scale),
    importer = require "mx.onnx.importers"["com.microsoft.MatMulIntegerToFloat"],
  })
end

local function scaled_convolution_importer(node)
  local convolve = affine().read_convolution(node)
  affine().keep(node, 2)
  return function(x, w, x_scale, w_scale, x_zero, w_zero)
    return convolve({ x, x_scale, x_zero }, affine().reals({ w, w_scale, w_zero }, 0))
  end
end

function rewrites.ConvInteger(graph, node)
  local last, data_scale, weight_scale = find_scaling(graph, node)
  if not (last and node.inputs[2]) then return end
  graph:replace(last, {
    op = "ConvIntegerToFloat",
    inputs = scaled_inputs(node, data_scale, weight_scale),
    attributes = node.attributes,
    importer = scaled_convolution_importer,
  })
end

---@param graph mx.onnx.ImportedGraph
return function(graph)
  for _, node in ipairs(graph.nodes) do
    if rewrites[node.op] then rewrites[node.op](graph, node) end
  end
end
