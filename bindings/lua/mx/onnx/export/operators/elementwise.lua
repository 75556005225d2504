-- Converters for functions of each element, and of each pair.
local converters = {} ---@type table<string, mx.onnx.Converter>

local function direct(kind) return function(g, ...) return g:add(kind, ...) end end

local function is_integer(x) return not x.dtype:find "float" end

---Gives the whole number next to `y` where that is the exact answer, as 3 is for log10(1000).
---@param undo fun(y: mx.onnx.Value): mx.onnx.Value The inverse of the function that took `x` to `y`.
local function snapped(g, x, y, undo)
  local whole = g:Round(y)
  return g:Where(g:Equal(undo(whole), x), whole, y)
end

local function cube_root(g, x)
  return snapped(g, x, g:Sign(x) * g:Pow(g:Abs(x), 1 / 3), function(y) return y * y * y end)
end

local function logarithm(base)
  return function(g, x) return snapped(g, x, g:Log(x) / math.log(base), function(y) return g:Pow(base, y) end) end
end

---Kahan's: the error in rounding 1 + x cancels, if the logarithm is scaled by x over what was really added.
local function log1p(g, x)
  local sum = x + 1
  local log = g:Log(sum)
  return g:Where(g:Equal(sum, 1), x, g:Where(g:Less(x, 1), log * (x / (sum - 1)), log))
end

---Likewise, for the error in rounding exp(x).
local function expm1(g, x)
  local power = g:Exp(x)
  local rise = power - 1
  return g:Where(g:Equal(power, 1), x, g:Where(g:Less(g:Abs(x), 1), rise * (x / g:Log(power)), rise))
end

-- ONNX's name, or a formula. These take any numbers.
local UNARY = {
  abs = "Abs",
  negative = "Neg",
  relu = function(g, x) return x.dtype == "int64" and g:Where(g:Less(x, 0), 0, x) or g:Relu(x) end,
  sign = function(g, x) return g:Sign(is_integer(x) and x or g:real(x)) end,
  square = function(_, x) return x * x end,
  logical_not = function(g, x) return g:Not(g:cast(x, "bool")) end,
}

local REAL = {
  arccos = "Acos",
  arccosh = "Acosh",
  arcsin = "Asin",
  arcsinh = "Asinh",
  arctan = "Atan",
  arctanh = "Atanh",
  cos = "Cos",
  cosh = "Cosh",
  erf = "Erf",
  exp = "Exp",
  log = "Log",
  reciprocal = "Reciprocal",
  sigmoid = "Sigmoid",
  sin = "Sin",
  sinh = "Sinh",
  softsign = function(g, x) return x.dtype == "float32" and g:Softsign(x) or x / (g:Abs(x) + 1) end,
  sqrt = "Sqrt",
  tan = "Tan",
  tanh = "Tanh",
  cbrt = cube_root,
  degrees = function(_, x) return x * math.deg(1) end,
  expm1 = expm1,
  log10 = logarithm(10),
  log1p = log1p,
  log2 = logarithm(2),
  radians = function(_, x) return x * math.rad(1) end,
  rcbrt = function(g, x) return g:Where(g:Equal(x, 0), 1 / x, 1 / cube_root(g, x)) end,
  rsqrt = function(g, x) return 1 / g:Sqrt(x) end,
}

for widen, formulas in pairs { number = UNARY, real = REAL } do
  for name, formula in pairs(formulas) do
    formula = type(formula) == "string" and direct(formula) or formula
    converters[name] = function(g, _, x) return formula(g, g[widen](g, x)) end
  end
end

local function trunc(g, x) return g:Sign(x) * g:Floor(g:Abs(x)) end

local function halves_down(g, x)
  local below, above = g:Floor(x), g:Ceil(x)
  return g:Where(g:LessOrEqual(x - below, above - x), below, above)
end

local function halves_away(g, x) return g:Sign(x) * g:Neg(halves_down(g, g:Neg(g:Abs(x)))) end

for name, round in pairs {
  ceil = direct "Ceil", floor = direct "Floor", fix = trunc, trunc = trunc, rint = halves_down, round = halves_away,
} do
  converters[name] = function(g, _, x) return is_integer(x) and x or round(g, x) end
end

local function logical(kind) return function(g, a, b) return g:add(kind, g:cast(a, "bool"), g:cast(b, "bool")) end end

---Scales by the larger, so that no square overflows or vanishes.
local function hypot(g, a, b)
  a, b = g:Abs(g:real(a)), g:Abs(g:real(b))
  local larger = g:Max(a, b)
  local ratio = g:Where(g:Equal(a, b), 1, g:Min(a, b) / larger)
  local is_infinite = g:Or(g:Equal(a, math.huge), g:Equal(b, math.huge))
  return g:Where(is_infinite, math.huge, larger * g:Sqrt(ratio * ratio + 1))
end

---Integers trap when divided by 0, and the least one by -1. Those divisors become 1.
local function harmless(g, divisor) return g:Where(g:Or(g:Equal(divisor, 0), g:Equal(divisor, -1)), 1, divisor) end

local function divide(g, a, b)
  if not is_integer(a) then return a / b end
  local safe = harmless(g, b)
  return g:Where(g:Equal(safe, b), a / safe, a * b)
end

local function mod(g, a, b)
  if is_integer(a) then return g:Mod(a, harmless(g, b)) end
  local rest = g:Mod(a, b, { fmod = 1 })
  return g:Where(g:Equal(b, 0), 0, g:Where(g:Less(g:Sign(rest) * b, 0), rest + b, rest))
end

---Runtimes take integer powers through floats, so those are written out by squaring.
local function power(g, base, exponent)
  if not is_integer(base) then return g:Pow(base, exponent) end
  local bits = base.dtype == "int64" and 63 or 31
  if exponent.array and exponent.array.size == 1 then
    local only = exponent.array:item()
    while bits > 1 and only >= 0 and only >> bits - 1 == 0 do bits = bits - 1 end
  end
  local result, square, rest = g:literal(1, base.dtype), base, exponent
  for _ = 1, bits do
    result = result * g:Where(g:Equal(g:Mod(rest, 2), 0), 1, square)
    square, rest = square * square, rest / 2
  end
  return g:Where(g:And(g:Less(exponent, 0), g:Not(g:Equal(g:Abs(base), 1))), 0, result)
end

-- A formula, and the names of its operators on equal shapes, with broadcasting, and with a number second and first.
local BINARY = {
  { "Add", "elemwise_add", "broadcast_add", "_plus_scalar" },
  { "Sub", "elemwise_sub", "broadcast_sub", "_minus_scalar", "_rminus_scalar" },
  { "Mul", "elemwise_mul", "broadcast_mul", "_mul_scalar" },
  { divide, "elemwise_div", "broadcast_div", "_div_scalar", "_rdiv_scalar" },
  { power, "_power", "broadcast_power", "_power_scalar", "_rpower_scalar" },
  { mod, "_mod", "broadcast_mod", "_mod_scalar", "_rmod_scalar" },
  { "Add", "_grad_add" },
}

for name, formula in pairs {
  equal = "Equal", greater = "Greater", greater_equal = "GreaterOrEqual", lesser = "Less", lesser_equal = "LessOrEqual",
  maximum = "Max", minimum = "Min", hypot = hypot,
  logical_and = logical "And", logical_or = logical "Or", logical_xor = logical "Xor",
  not_equal = function(g, a, b) return g:Not(g:Equal(a, b)) end,
} do
  BINARY[#BINARY + 1] = { formula, "_" .. name, "broadcast_" .. name, ("_%s_scalar"):format(name) }
end

local function with_scalar(g, a, x)
  x = g:cast(x, g.dtype)
  x = x.dtype == "float16" and g:real(x) or x -- Its range may not hold the number.
  return g:number(x), g:number(g:literal(a.scalar, x.dtype == "bool" and "int32" or x.dtype))
end

for _, row in ipairs(BINARY) do
  local formula = type(row[1]) == "string" and direct(row[1]) or row[1] --[[@as function]]
  local function of_pair(g, _, x, y) return formula(g, g:number(x), g:number(y)) end
  local function scalar_second(g, a, x) return formula(g, with_scalar(g, a, x)) end
  local function scalar_first(g, a, x)
    local operand, scalar = with_scalar(g, a, x)
    return formula(g, scalar, operand)
  end
  for i, converter in ipairs { of_pair, of_pair, scalar_second, scalar_first } do
    if row[i + 1] then converters[row[i + 1]] = converter end
  end
end

---The sign bit, which a zero has too.
local function is_negative(g, x) return g:Or(g:Less(x, 0), g:Less(1 / x, 0)) end

function converters._npi_copysign(g, _, x, y)
  local size = g:Abs(g:real(x))
  return size * g:Where(is_negative(g, g:real(y)), g:literal(-1, size.dtype), 1)
end

---The angle within the first quadrant, and then reflected. Equal sides may both be infinite, or both 0.
function converters._npi_arctan2(g, _, y, x)
  y, x = g:real(y), g:real(x)
  local rise, run = g:Abs(y), g:Abs(x)
  local angle = g:Atan(g:Where(g:Equal(rise, run), g:Sign(rise), rise / run))
  return converters._npi_copysign(g, {}, g:Where(is_negative(g, x), math.pi - angle, angle), y)
end

function converters._npi_logaddexp(g, _, x, y)
  x, y = g:real(x), g:real(y)
  return g:Max(x, y) + log1p(g, g:Exp(g:Where(g:Equal(x, y), 0, g:Neg(g:Abs(x - y)))))
end

function converters._contrib_round_even(g, _, x) return is_integer(x) and x or g:Round(x) end

-- The casts are among these, since every result is cast to its dtype.
for name in ([[BlockGrad Cast IdentityAttachKLSparseReg MakeLoss _CrossDeviceCopy _contrib_gradientmultiplier _copy
  _copyto _identity_with_attr_like_rhs amp_cast cast_storage make_loss]]):gmatch "%S+" do
  converters[name] = function(_, _, x) return x end
end

-- The least and the most, and whether values must be whole, as in ops/elementwise/checked.c.
local BOUNDS = {
  counts = { 0, math.huge, true },
  found = { 0, math.huge, true },
  indices = { -math.huge, math.huge, true },
  lengths = { -math.huge, math.huge, true },
  mask = { 0, 1, true },
  positives = { 0x1p-149, math.huge },
  probabilities = { -1e-5, 1 + 1e-5 },
  quantiles = { 0, 1 },
  signs = { -1, 1 },
  spans = { 1, math.huge, true },
  steps = { 0, math.huge },
  ["true"] = { 1, 1, true },
}

function converters._contrib_checked(g, a, x)
  local real, least, most, is_whole = g:real(x), table.unpack(BOUNDS[a.expect])
  local is_valid = g:Not(g:Or(g:Less(real, least), g:Greater(real, most)))
  return g:assert(g:number(x), is_whole and g:And(is_valid, g:Equal(g:Floor(real), real)) or is_valid)
end

function converters.amp_multicast(_, _, ...) return ... end

function converters.add_n(g, _, ...)
  local total
  for _, x in ipairs { ... } do total = total and total + g:number(x) or g:number(x) end
  return total
end

function converters.clip(g, a, x) return g:Clip(is_integer(x) and g:cast(x, "int64") or x, a.a_min, a.a_max) end

function converters.hard_sigmoid(g, a, x) return g:HardSigmoid(x, { alpha = a.alpha, beta = a.beta }) end

function converters.smooth_l1(g, a, x)
  local size, slope = g:Abs(x), a.scalar ^ 2
  return g:Where(g:Greater(size * slope, 1), size - 0.5 / slope, x * x * (slope / 2))
end

---A condition that is a vector chooses whole rows.
---ONNX's Where broadcasts, so the other operands need not be expanded to the shape of `x`.
function converters.where(g, _, condition, x, y)
  condition, y = condition.unexpanded or condition, y.unexpanded or y
  local chosen = g:column(g:cast(condition, "bool"), #condition.shape == 1 and #x.shape - 1 or 0)
  return g:Where(chosen, g:number(x), g:number(y))
end

function converters._npi_where(g, _, condition, x, y)
  return g:Where(g:cast(condition, "bool"), g:number(x), g:number(y))
end

return converters
