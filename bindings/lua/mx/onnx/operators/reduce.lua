-- Converters for reductions, orderings and products.
local converters = {} ---@type table<string, mx.onnx.Converter>

local function reduced_axes(g, a, x)
  local is_listed, axes = {}, {}
  for _, axis in ipairs(a.axis) do is_listed[g:axis(x, axis)] = true end
  for axis = 0, #x.shape - 1 do
    if not a.axis[1] or (is_listed[axis] or false) ~= (a.exclude or false) then axes[#axes + 1] = axis end
  end
  return axes
end

local function reduce(g, kind, a, x, operand)
  local axes = reduced_axes(g, a, x)
  if not axes[1] then return operand end
  local result = kind == "ReduceSum" and g:ReduceSum(operand, axes, { keepdims = a.keepdims })
      or g:add(kind, operand, { axes = axes, keepdims = a.keepdims })
  return #axes == #x.shape and g:reshape(result, g.shape) or result
end

---`x` in the dtype of the result, which for a sum of integers is wider than theirs.
local function as_result(g, x) return g:number(g:cast(x, g.dtype)) end

for name, kind in pairs { max = "ReduceMax", min = "ReduceMin", prod = "ReduceProd", sum = "ReduceSum" } do
  converters[name] = function(g, a, x) return reduce(g, kind, a, x, as_result(g, x)) end
end

function converters.mean(g, a, x) return reduce(g, "ReduceMean", a, x, g:real(x)) end

function converters._np_sum(g, a, x)
  local total = reduce(g, "ReduceSum", a, x, as_result(g, x))
  return a.initial and total + a.initial or total
end

converters._npi_mean = converters.mean

for name, kind in pairs { nanprod = "ReduceProd", nansum = "ReduceSum" } do
  converters[name] = function(g, a, x)
    local operand = as_result(g, x)
    return reduce(g, kind, a, x, g:Where(g:Equal(operand, operand), operand, name == "nanprod" and 1 or 0))
  end
end

function converters.moments(g, a, x)
  local over, real = { axis = a.axes, keepdims = a.keepdims }, g:real(x)
  local centred = real - g:ReduceMean(real, { axes = reduced_axes(g, over, x) })
  return reduce(g, "ReduceMean", over, x, real), reduce(g, "ReduceMean", over, x, centred * centred)
end

function converters.norm(g, a, x) return reduce(g, "ReduceL" .. a.ord, a, x, g:Abs(g:real(x))) end

for name, kind in pairs { argmax = "ArgMax", argmin = "ArgMin" } do
  converters[name] = function(g, a, x)
    local operand = g:number(a.axis and x or g:Reshape(x, { -1 }))
    local result = g:add(kind, operand, { axis = a.axis or 0, keepdims = a.keepdims })
    return a.axis and #x.shape > 1 and result or g:reshape(result, g.shape)
  end
end

function converters.argmax_channel(g, _, x) return converters.argmax(g, { axis = 1, keepdims = false }, x) end

---@return mx.onnx.Value values, mx.onnx.Value positions, mx.onnx.Value ranked `x`, or without an axis its elements.
local function rank(g, a, x, count)
  local ranked, axis = g:number(a.axis and x or g:Reshape(x, { -1 })), a.axis and g:axis(x, a.axis) or 0
  count = count > 0 and { count } or g:Shape(ranked, { start = axis, ["end"] = axis + 1 })
  local values, positions = g:TopK(ranked, count, { axis = axis, largest = not a.is_ascend, outputs = 2 })
  return values, positions, ranked
end

function converters.sort(g, a, x) return (rank(g, a, x, 0)) end

function converters.argsort(g, a, x) return (select(2, rank(g, a, x, 0))) end

function converters.topk(g, a, x)
  local values, positions, ranked = rank(g, a, x, a.k)
  if a.ret_typ == "indices" then return positions end
  if a.ret_typ ~= "mask" then return values, positions end
  local zeros, ones = g:full(0, g:Shape(ranked)), g:full(1, g:Shape(positions))
  return g:reshape(g:ScatterElements(zeros, positions, ones, { axis = a.axis or 0 }), g.shape)
end

function converters.dot(g, a, x, y)
  local left = g:move_axis(x, #x.shape, a.transpose_a and 0 or #x.shape - 1, #x.shape - 1)
  local right = g:move_axis(y, #y.shape, a.transpose_b and #y.shape - 1 or 0, 0)
  if #y.shape == 2 then return g:MatMul(left, right) end
  return g:reshape(g:MatMul(left, g:Flatten(right)), g.shape)
end

---The rows of the matrices are along `a.axis`, and their columns along the last.
local function multiply(g, a, x, y)
  local last = #x.shape - 1
  local axis = g:axis(x, a.axis or -2)
  local function matrices(operand, is_transposed)
    return g:move_axis(operand, last + 1, axis, is_transposed and last or last - 1)
  end
  local product = g:MatMul(matrices(x, a.transpose_a), matrices(y, a.transpose_b))
  return g:move_axis((a.alpha or 1) == 1 and product or product * a.alpha, last + 1, last - 1, axis)
end

converters.batch_dot, converters._linalg_gemm2 = multiply, multiply

function converters._linalg_gemm(g, a, x, y, z) return multiply(g, a, x, y) + z * a.beta end

function converters.cumsum(g, a, x)
  local operand = as_result(g, a.axis and x or g:Reshape(x, { -1 }))
  return g:CumSum(operand, g:literal(a.axis or 0, "int64"))
end

return converters
