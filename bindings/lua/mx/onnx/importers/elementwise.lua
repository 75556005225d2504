-- Importers of arithmetic, logic and casts.
local common = require "mx.onnx.importers.common"
local nd = require "mx.nd"
local np = require "mx.np"

local importers = {} ---@type table<string, mx.onnx.Importer>

local cast, plain = common.cast, common.plain

for name, operator in pairs {
  Abs = "abs", Acos = "arccos", Acosh = "arccosh", Asin = "arcsin", Asinh = "arcsinh", Atan = "arctan",
  Atanh = "arctanh", Ceil = "ceil", Cos = "cos", Cosh = "cosh", Erf = "erf", Exp = "exp", Expm1 = "expm1",
  Floor = "floor", Log = "log", Log1p = "log1p", Neg = "negative", Not = "logical_not", Reciprocal = "reciprocal",
  Sign = "sign", Sin = "sin", Sinh = "sinh", Sqrt = "sqrt", Tan = "tan",
  And = "broadcast_logical_and", Or = "broadcast_logical_or", Xor = "broadcast_logical_xor",
} do
  importers[name] = function() return nd[operator] end
end

for name, numpy in pairs {
  BitwiseAnd = "bitwise_and", BitwiseNot = "invert", BitwiseOr = "bitwise_or", BitwiseXor = "bitwise_xor",
  IsNaN = "isnan", Round = "rint", Where = "where",
} do
  importers[name] = function() return np[numpy] end
end

for name, method in pairs { Equal = "eq", Greater = "gt", GreaterOrEqual = "ge", Less = "lt", LessOrEqual = "le" } do
  importers[name] = plain(function(a, b) return cast(a[method](a, b), "bool") end)
end

---`x` as a Lua number, where that gives the same result beside `other`. The scalar operators read one array fewer.
local function operand(x, other) return x.ndim <= other.ndim and common.is_float(other) and common.literal(x) or x end

local function arithmetic(combine)
  return function(a, b)
    local right = operand(b, a)
    return combine(right == b and operand(a, b) or a, right)
  end
end

local add = arithmetic(function(a, b) return a + b end)
local divide = arithmetic(function(a, b) return a / b end)

importers.Add = plain(add)
importers.Sub = plain(arithmetic(function(a, b) return a - b end))
importers.Mul = plain(arithmetic(function(a, b) return a * b end))
importers.Div = plain(function(a, b) return common.is_float(a) and divide(a, b) or nd.broadcast_div(a, b) end)

---The exponent may have another dtype, and the result has that of the base.
function importers.Pow(node)
  common.settings(node, 2)
  return function(base, exponent)
    local power = operand(exponent, base)
    if power == 2 then return nd.square(base) end
    if power ~= exponent or base.dtype == exponent.dtype then return base ^ power end
    local dtype = (common.is_float(base) or common.is_float(exponent)) and "float64" or "int64"
    return cast(cast(base, dtype) ^ cast(exponent, dtype), base.dtype)
  end
end

function importers.Mod(node) return node:choice("fmod", 0, { [0] = np.remainder, [1] = np.fmod }) end

function importers.BitShift(node)
  return node:choice("direction", nil, { LEFT = np.left_shift, RIGHT = np.right_shift })
end

local function fold(combine)
  return function(result, ...)
    for _, x in ipairs { ... } do result = combine(result, x) end
    return result
  end
end

local sum = fold(add)

importers.Max = plain(fold(nd.broadcast_maximum))
importers.Min = plain(fold(nd.broadcast_minimum))
importers.Sum = plain(sum)
importers.Mean = plain(common.widened(function(...) return sum(...) / select("#", ...) end))

local FLOAT32_MAX = 0x1.fffffep127

---Where the bounds cross, the upper one wins.
local function clip(x, low, high)
  if type(low) == "number" and type(high) == "number" and low <= high then return nd.clip(x, low, high) end
  if low then x = x:maximum(low) end
  return high and x:minimum(high) or x
end

function importers.Clip(node)
  if node.opset < 11 then
    local low, high = node:float("min", -FLOAT32_MAX), node:float("max", FLOAT32_MAX)
    return function(x) return clip(x, low, high) end
  end
  common.settings(node, 2, 3)
  local function bound(value, x)
    return value and (common.is_float(x) and common.literal(value) or common.reshape(value))
  end
  return function(x, low, high) return clip(x, bound(low, x), bound(high, x)) end
end

function importers.IsInf(node)
  local finds_negative, finds_positive = node:flag("detect_negative", true), node:flag("detect_positive", true)
  if finds_negative and finds_positive then return np.isinf end
  return finds_negative and np.isneginf or finds_positive and np.isposinf
      or function(x) return nd.zeros(x.shape, { dtype = "bool", ctx = x.ctx }) end
end

function importers.Cast(node)
  local dtype = node:dtype "to"
  node:ignore("saturate", "round_mode") -- They apply to 8-bit floats alone.
  return function(x) return cast(x, dtype) end
end

function importers.CastLike(node)
  node:ignore("saturate", "round_mode")
  return function(x, like) return cast(x, like.dtype) end
end

return importers
