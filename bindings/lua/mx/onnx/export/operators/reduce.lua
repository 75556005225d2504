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

---Runtimes add integers as float64, so wide ones go in parts whose sums it holds exactly.
local function sum(g, a, x, operand)
  if operand.dtype:find "float" or x.dtype == "bool" or x.dtype:find "int8" then
    return reduce(g, "ReduceSum", a, x, operand)
  end
  local BASE, wide = 1 << 22, g:cast(operand, "int64")
  local middle = wide / BASE
  local high = middle / BASE
  local function total(part) return reduce(g, "ReduceSum", a, x, part) end
  return (total(high) * BASE + total(middle - high * BASE)) * BASE + total(wide - middle * BASE)
end

---Likewise, integers are multiplied here: one half of an axis by the other, until one element is left.
local function prod(g, a, x, operand)
  if operand.dtype:find "float" then return reduce(g, "ReduceProd", a, x, operand) end
  for _, axis in ipairs(reduced_axes(g, a, x)) do
    local length = g:fixed(x.shape[axis + 1])
    local function part(first, last) return g:Slice(operand, { first }, { last }, { axis }) end
    if length == 0 then return g:full(1, g.shape) end
    while length > 1 do
      local half = length // 2
      operand = g:concat({ part(0, half) * part(half, 2 * half), part(2 * half, length) }, axis)
      length = length - half
    end
  end
  return g:reshape(operand, g.shape)
end

for name, fold in pairs { prod = prod, sum = sum } do
  converters[name] = function(g, a, x) return fold(g, a, x, as_result(g, x)) end
  converters["nan" .. name] = function(g, a, x)
    local operand = as_result(g, x)
    return fold(g, a, x, g:Where(g:Equal(operand, operand), operand, name == "prod" and 1 or 0))
  end
end

---ONNX does not say how NaN ranks, so it is looked for apart.
---@return mx.onnx.Value? marks 1 for each NaN and 0 for the rest; nil for integers.
local function nan_marks(g, x) return x.dtype:find "float" and g:cast(g:IsNaN(x), "int32") or nil end

for name, kind in pairs { max = "ReduceMax", min = "ReduceMin" } do
  converters[name] = function(g, a, x)
    local extreme, marks = reduce(g, kind, a, x, g:number(x)), nan_marks(g, x)
    return marks and g:Where(g:Equal(reduce(g, "ReduceMax", a, x, marks), 1), 0 / 0, extreme) or extreme
  end
end

local LAST_POSITIONS = { bool = 1, int8 = 127, uint8 = 255, bfloat16 = 1 << 8, float16 = 1 << 11, float32 = 1 << 24 }

---Makes the model fail where positions along an axis of `x`, or among all its elements, do not fit an output's dtype.
local function fitting(g, positions, x, axis, output)
  local last, length = LAST_POSITIONS[(g.outputs[output] or g.outputs[1]).dtype], 1
  for _, factor in ipairs(axis and { x.shape[g:axis(x, axis) + 1] } or x.shape) do
    length = length * (type(factor) == "string" and math.huge or factor)
  end
  return last and length > last + 1 and g:bounded(positions, 0, last) or positions
end

function converters.mean(g, a, x) return reduce(g, "ReduceMean", a, x, g:real(x)) end

function converters._np_sum(g, a, x)
  local total = converters.sum(g, a, x)
  return a.initial and total + a.initial or total
end

converters._npi_mean = converters.mean

function converters.moments(g, a, x)
  local over, real = { axis = a.axes, keepdims = a.keepdims }, g:real(x)
  local centred = real - g:ReduceMean(real, { axes = reduced_axes(g, over, x) })
  return reduce(g, "ReduceMean", over, x, real), reduce(g, "ReduceMean", over, x, centred * centred)
end

---Squares need the range of float64.
function converters.norm(g, a, x) return reduce(g, "ReduceL" .. a.ord, a, x, g:Abs(g:cast(x, "float64"))) end

for name, kind in pairs { argmax = "ArgMax", argmin = "ArgMin" } do
  converters[name] = function(g, a, x)
    local operand = g:number(a.axis and x or g:Reshape(x, { -1 }))
    local along, marks = { axis = a.axis or 0, keepdims = a.keepdims }, nan_marks(g, operand)
    local result = g:add(kind, operand, along)
    if marks then
      local has_nan = g:Equal(g:ReduceMax(marks, { axes = { along.axis }, keepdims = a.keepdims }), 1)
      result = g:Where(has_nan, g:ArgMax(marks, along), result)
    end
    result = fitting(g, result, x, a.axis, 1)
    return a.axis and #x.shape > 1 and result or g:reshape(result, g.shape)
  end
end

function converters.argmax_channel(g, _, x) return converters.argmax(g, { axis = 1, keepdims = false }, x) end

---@return mx.onnx.Value values, mx.onnx.Value positions, mx.onnx.Value ranked `x`, or without an axis its elements.
local function rank(g, a, x, count)
  local ranked, axis = g:number(a.axis and x or g:Reshape(x, { -1 })), a.axis and g:axis(x, a.axis) or 0
  count = count > 0 and { count } or g:Shape(ranked, { start = axis, ["end"] = axis + 1 })
  local keys = ranked
  if x.dtype:find "float" then -- NaN ranks above infinity, which makes room for it.
    keys = g:Where(g:IsNaN(ranked), math.huge, g:Min(g:cast(ranked, "float64"), 0x1.fffffffffffffp1023))
  end
  local _, positions = g:TopK(keys, count, { axis = axis, largest = not a.is_ascend, outputs = 2 })
  return g:GatherElements(ranked, positions, { axis = axis }), positions, ranked
end

function converters.sort(g, a, x) return (rank(g, a, x, 0)) end

function converters.argsort(g, a, x) return fitting(g, (select(2, rank(g, a, x, 0))), x, a.axis, 1) end

function converters.topk(g, a, x)
  local values, positions, ranked = rank(g, a, x, a.k)
  if a.ret_typ == "indices" then return fitting(g, positions, x, a.axis, 1) end
  if a.ret_typ ~= "mask" then return values, fitting(g, positions, x, a.axis, 2) end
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

function converters._linalg_det(g, _, x) return g:reshape(g:Det(g:real(x)), g.shape) end

function converters.cumsum(g, a, x)
  local operand = as_result(g, a.axis and x or g:Reshape(x, { -1 }))
  return g:CumSum(operand, g:literal(a.axis or 0, "int64"))
end

---Hillis and Steele's scan: each round multiplies by the products that end twice as far back.
function converters._contrib_cumprod(g, a, x)
  local axis, products = g:axis(x, a.axis), g:number(x)
  local length, reach = g:fixed(x.shape[axis + 1]), 1
  local function part(first, after) return g:Slice(products, { first }, { after }, { axis }) end
  while reach < length do
    products, reach = g:concat({ part(0, reach), part(reach, length) * part(0, length - reach) }, axis), reach * 2
  end
  return products
end

return converters
