-- Converters for functions of each element, and of each pair.
local converters = {} ---@type table<string, mx.onnx.Converter>

local function direct(kind) return function(g, ...) return g:add(kind, ...) end end

local function trunc(g, x) return g:Sign(x) * g:Floor(g:Abs(x)) end

local function cube_root(g, x) return g:Sign(x) * g:Pow(g:Abs(x), 1 / 3) end

---Rounds down, or up where the fraction passes the comparison with a half.
local function nearest(g, x, comparison)
  local below = g:Floor(x)
  return below + g:cast(g:add(comparison, x - below, 0.5), x.dtype)
end

-- ONNX's name, or a formula. These take any numbers.
local UNARY = {
  abs = "Abs",
  negative = "Neg",
  relu = "Relu",
  sign = "Sign",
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
  ceil = "Ceil",
  cos = "Cos",
  cosh = "Cosh",
  erf = "Erf",
  exp = "Exp",
  floor = "Floor",
  log = "Log",
  reciprocal = "Reciprocal",
  sigmoid = "Sigmoid",
  sin = "Sin",
  sinh = "Sinh",
  softsign = "Softsign",
  sqrt = "Sqrt",
  tan = "Tan",
  tanh = "Tanh",
  cbrt = cube_root,
  fix = trunc,
  trunc = trunc,
  degrees = function(_, x) return x * math.deg(1) end,
  expm1 = function(g, x) return g:Exp(x) - 1 end,
  log10 = function(g, x) return g:Log(x) / math.log(10) end,
  log1p = function(g, x) return g:Log(x + 1) end,
  log2 = function(g, x) return g:Log(x) / math.log(2) end,
  radians = function(_, x) return x * math.rad(1) end,
  rcbrt = function(g, x) return 1 / cube_root(g, x) end,
  rint = function(g, x) return nearest(g, x, "Greater") end,
  round = function(g, x) return g:Sign(x) * nearest(g, g:Abs(x), "GreaterOrEqual") end,
  rsqrt = function(g, x) return 1 / g:Sqrt(x) end,
}

for widen, formulas in pairs { number = UNARY, real = REAL } do
  for name, formula in pairs(formulas) do
    formula = type(formula) == "string" and direct(formula) or formula
    converters[name] = function(g, _, x) return formula(g, g[widen](g, x)) end
  end
end

local function logical(kind) return function(g, a, b) return g:add(kind, g:cast(a, "bool"), g:cast(b, "bool")) end end

local function hypot(g, a, b)
  a, b = g:real(a), g:real(b)
  return g:Sqrt(a * a + b * b)
end

local function mod(g, a, b)
  a, b = g:real(a), g:real(b)
  local rest = g:Mod(a, b, { fmod = 1 })
  return g:Where(g:Equal(b, 0), 0, g:Where(g:Less(g:Sign(rest) * b, 0), rest + b, rest))
end

-- A formula, and the names of its operators on equal shapes, with broadcasting, and with a number second and first.
local BINARY = {
  { "Add", "elemwise_add", "broadcast_add", "_plus_scalar" },
  { "Sub", "elemwise_sub", "broadcast_sub", "_minus_scalar", "_rminus_scalar" },
  { "Mul", "elemwise_mul", "broadcast_mul", "_mul_scalar" },
  { "Div", "elemwise_div", "broadcast_div", "_div_scalar", "_rdiv_scalar" },
  { "Pow", "_power", "broadcast_power", "_power_scalar", "_rpower_scalar" },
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
  x = g:number(g:cast(x, g.dtype))
  return x, g:literal(a.scalar, x.dtype)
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

function converters._npi_true_divide(g, _, x, y) return g:cast(x, g.dtype) / g:cast(y, g.dtype) end

converters._npi_true_divide_scalar = converters._div_scalar
converters._npi_rtrue_divide_scalar = converters._rdiv_scalar

-- The casts are among these, since every result is cast to its dtype.
for name in ([[BlockGrad Cast IdentityAttachKLSparseReg MakeLoss _CrossDeviceCopy _contrib_gradientmultiplier _copy
  _copyto _identity_with_attr_like_rhs amp_cast cast_storage make_loss]]):gmatch "%S+" do
  converters[name] = function(_, _, x) return x end
end

function converters.amp_multicast(_, _, ...) return ... end

function converters.add_n(g, _, ...)
  local total
  for _, x in ipairs { ... } do total = total and total + g:number(x) or g:number(x) end
  return total
end

function converters.clip(g, a, x) return g:Clip(g:number(x), a.a_min, a.a_max) end

function converters.hard_sigmoid(g, a, x) return g:HardSigmoid(x, { alpha = a.alpha, beta = a.beta }) end

function converters.smooth_l1(g, a, x)
  local size, slope = g:Abs(x), a.scalar ^ 2
  return g:Where(g:Greater(size * slope, 1), size - 0.5 / slope, x * x * (slope / 2))
end

---A condition that is a vector chooses whole rows.
function converters.where(g, _, condition, x, y)
  local chosen = g:column(g:cast(condition, "bool"), #condition.shape == 1 and #x.shape - 1 or 0)
  return g:Where(chosen, g:number(x), g:number(y))
end

return converters
