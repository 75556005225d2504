-- LayerNorm and RMSNorm over the last axis: `d / sqrt(mean(d^2) + epsilon) * gamma + beta`, in which `d` is
-- `x - mean(x)` for the first, and `x` for the second.
local match = require "mx.onnx.load.patterns.match"
local nd = require "mx.nd"
local types = require "mx.onnx.load.types"

---@return mx.onnx.Node? node, string? numerator Of a division by the result of `root`, or a product with its inverse.
local function division_by(root)
  local graph, name = root.owner, root.outputs[1]
  local quotient = match.after(root, "Div")
  local inverse = match.after(root, "Reciprocal") or quotient and match.is(graph, quotient.inputs[1], 1) and quotient
  local product = inverse and match.after(inverse, "Mul")
  if quotient and quotient.inputs[2] ~= name then return nil end
  if inverse and product then return product, match.other(product, inverse.outputs[1]) end
  return quotient, quotient and quotient.inputs[1]
end

---@return mx.onnx.Node? node, string? vector If the only reader of a result is an `op` with a stored vector.
local function with_vector(node, op)
  local reader = match.after(node, op)
  local name = match.other(reader, node.outputs[1])
  local vector = node.owner:tensor(name)
  if vector and vector.ndim == 1 then return reader, name end
end

local function kernel_of(norm)
  return function(x, ...)
    local units, dtype, vectors = x.shape[x.ndim], x.dtype == "float64" and "float64" or "float32", {}
    if x.size == 0 or x.ndim == 0 or not x.dtype:find "float" or (norm.dtype or x.dtype) ~= x.dtype then return nil end
    for _, axis in ipairs(norm.axes) do
      if axis ~= -1 and axis ~= x.ndim - 1 then return nil end
    end
    for i = 1, norm.num_vectors do
      vectors[i] = select(i, ...):astype(dtype, { copy = false })
      if #vectors[i] ~= units then return nil end
    end
    local options, placement = { eps = norm.epsilon }, { dtype = dtype, ctx = x.ctx }
    local gamma = vectors[1] or nd.ones({ units }, placement)
    if not norm.is_centred then return nd.contrib.rms_norm(x, gamma, options) end
    return nd.LayerNorm(x, gamma, vectors[2] or nd.zeros({ units }, placement), options)
  end
end

local function fuse_norm(graph, root, epsilon, mean)
  local square, axis = match.reduced(graph, mean, "ReduceMean")
  local squared = match.power(graph, square, 2)
  local last, numerator = division_by(root)
  if not (squared and last and numerator) then return end
  local x, mean_axis = match.centred(graph, squared, "ReduceMean")
  local same_x, same_axis = match.centred(graph, numerator, "ReduceMean") -- Some exporters subtract twice.
  if numerator ~= squared and not (x and x == same_x and mean_axis == same_axis) then return end

  local cast = match.after(last, "Cast") -- Back to the model's own dtype, which may be the same.
  local dtype = cast and types.dtype_of[cast:peek "to"]
  local scaled, gamma = with_vector(dtype == "float32" and cast or last, "Mul")
  local shifted, beta
  if x and scaled then shifted, beta = with_vector(scaled, "Add") end
  local inputs = { x or squared, gamma, beta }
  local norm = { epsilon = epsilon, axes = { axis, mean_axis }, is_centred = x, num_vectors = #inputs - 1 }
  norm.dtype = scaled and cast and "float32"
  match.fuse(shifted or scaled or last, x and "LayerNormalization" or "RMSNormalization", inputs, kernel_of(norm))
end

---@param graph mx.onnx.ImportedGraph
return function(graph)
  for _, node in ipairs(graph.nodes) do
    local sum = node.op == "Sqrt" and graph:producer(node.inputs[1], "Add") or nil
    for _, name in ipairs(sum and sum.inputs or {}) do
      local epsilon = match.number(graph, name)
      local is_usable = epsilon and epsilon > 0 and epsilon < math.huge
      if is_usable then fuse_norm(graph, node, epsilon, match.other(sum, name)) end
    end
  end
end
