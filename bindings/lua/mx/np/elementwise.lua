-- Arithmetic and mathematical functions, element by element.
local core = require "mx.core"
local errors = require "mx.internal.errors"
local logic = require "mx.np.logic"
local operands = require "mx.np.operands"
local types = require "mx.np.types"

local arithmetic, operators, where = core.arithmetic, core.operators, logic.where

local elementwise = {}

---A function of floats. Integers give float32, but are not rounded to it first.
---@param compute fun(x: mx.NDArray): mx.NDArray
---@return np.Unary
local function of_floats(compute)
  return function(x)
    if core.is_array(x) and operands.is_float(x.dtype) then return compute(operands.array(x)) end
    local wide, dtype = operands.widened(x)
    return operands.array(compute(wide), dtype)
  end
end

---A function that keeps the dtype.
---@param compute fun(x: mx.NDArray): mx.NDArray
---@param for_bools? mx.Dtype Without one, bools are refused.
---@return np.Unary
local function of_numbers(compute, for_bools)
  return function(x)
    x = operands.array(x)
    if x.dtype ~= "bool" then return compute(x) end
    if not for_bools then errors.raise "expected numbers, got bools" end
    return compute(operands.array(x, for_bools))
  end
end

---The absolute value.
elementwise.abs = of_numbers(operators.abs, "bool")
---The absolute value, as a float.
elementwise.fabs = of_floats(operators.abs)
---Negates each element.
elementwise.negative = of_numbers(operators.negative)
---A copy.
elementwise.positive = of_numbers(operators._copy)
---Gives -1, 0 or 1, by the sign.
elementwise.sign = of_numbers(operators.sign)
---x * x.
elementwise.square = of_numbers(operators.square, "int8")
---1 / x, in the dtype of x.
elementwise.reciprocal = of_numbers(operators.reciprocal, "int8")
---Rounds up.
elementwise.ceil = of_numbers(operators.ceil, "bool")
---Rounds down.
elementwise.floor = of_numbers(operators.floor, "bool")
---Rounds towards zero.
elementwise.trunc = of_numbers(operators.trunc, "bool")
---Rounds to the nearest integer, and halves to the even one.
elementwise.rint = of_floats(operators._contrib_round_even)
---A copy, as arrays are real.
elementwise.conj = of_numbers(operators._copy, "int8")
---A copy, as arrays are real. The real parts of what np.fft gives are at position 0 of its last axis.
elementwise.real = of_numbers(operators._copy, "bool")
---Zeros, as arrays are real. The imaginary parts of what np.fft gives are at position 1 of its last axis.
elementwise.imag = of_numbers(operators.zeros_like, "bool")

---The square root.
elementwise.sqrt = of_floats(operators.sqrt)
---The cube root.
elementwise.cbrt = of_floats(operators.cbrt)
---e to the power x.
elementwise.exp = of_floats(operators.exp)
---2 to the power x.
elementwise.exp2 = of_floats(function(x) return 2 ^ x end)
---exp(x) - 1, accurate near 0.
elementwise.expm1 = of_floats(operators.expm1)
---The natural logarithm.
elementwise.log = of_floats(operators.log)
---The logarithm to base 2.
elementwise.log2 = of_floats(operators.log2)
---The logarithm to base 10.
elementwise.log10 = of_floats(operators.log10)
---log(1 + x), accurate near 0.
elementwise.log1p = of_floats(operators.log1p)
---The sine, of radians.
elementwise.sin = of_floats(operators.sin)
---The cosine, of radians.
elementwise.cos = of_floats(operators.cos)
---The tangent, of radians.
elementwise.tan = of_floats(operators.tan)
---The inverse sine.
elementwise.arcsin = of_floats(operators.arcsin)
---The inverse cosine.
elementwise.arccos = of_floats(operators.arccos)
---The inverse tangent.
elementwise.arctan = of_floats(operators.arctan)
---The hyperbolic sine.
elementwise.sinh = of_floats(operators.sinh)
---The hyperbolic cosine.
elementwise.cosh = of_floats(operators.cosh)
---The hyperbolic tangent.
elementwise.tanh = of_floats(operators.tanh)
---The inverse hyperbolic sine.
elementwise.arcsinh = of_floats(operators.arcsinh)
---The inverse hyperbolic cosine.
elementwise.arccosh = of_floats(operators.arccosh)
---The inverse hyperbolic tangent.
elementwise.arctanh = of_floats(operators.arctanh)
---Radians to degrees.
elementwise.degrees = of_floats(operators.degrees)
---Degrees to radians.
elementwise.radians = of_floats(operators.radians)

---sin(pi * x) / (pi * x), which is 1 at 0.
---@param x np.ArrayLike
---@return mx.NDArray
function elementwise.sinc(x)
  local wide, dtype = operands.widened(x)
  local angle = wide * math.pi
  -- Near 0 the quotient's derivatives cancel, so its series takes over.
  local is_small, square = operators.abs(angle):lt(0.01), angle * angle
  local safe = where(is_small, 1, angle)
  return operands.array(where(is_small, 1 - square / 6 * (1 - square / 20), operators.sin(safe) / safe), dtype)
end

---Rounds to a number of decimal places, and halves to even.
---@param a np.ArrayLike
---@param decimals? integer 0 by default. If negative, it counts places before the point.
---@return mx.NDArray
function elementwise.round(a, decimals)
  a, decimals = operands.array(a), decimals or 0
  if decimals == 0 or decimals > 0 and not operands.is_float(a.dtype) then return operators._contrib_round_even(a) end
  local wide, scale, round = operands.widened(a), 10.0 ^ math.abs(decimals), operators._contrib_round_even
  if decimals < 0 then return operands.array(round(wide / scale) * scale, a.dtype) end
  local scaled = wide * scale
  return operands.array(where(logic.isfinite(scaled), round(scaled) / scale, wide), a.dtype)
end

---@class np.Rule How a function of two operands picks its dtypes.
---@field floats? boolean Integers give float32.
---@field bools? mx.Dtype|false What two bools are taken as; by default they stay. False refuses them.
---@field cancels? boolean The result may be far smaller than the operands, so integers are not rounded first.
---@field with_number? function Takes a Lua number on either side, which saves making an array.

---@param compute fun(x1: mx.NDArray, x2: mx.NDArray): mx.NDArray For arrays of one dtype.
---@param rule np.Rule
---@return np.Binary
local function binary(compute, rule)
  return function(x1, x2)
    local shared = core.is_array(x1) and core.is_array(x2) and x1.dtype == x2.dtype and x1.dtype
    if operands.is_float(shared) then return compute(operands.array(x1), operands.array(x2)) end -- The usual case.
    local dtype, ctx = operands.result_type(x1, x2, rule.floats and 0.0 or false)
    if dtype == "bool" and rule.bools == false then errors.raise "expected numbers, got bools" end
    dtype = dtype == "bool" and rule.bools or dtype
    local working = rule.cancels and operands.exact_type(x1, x2) == "float64" and "float64" or dtype
    local result
    if rule.with_number and type(x2) == "number" then
      result = rule.with_number(operands.array(x1, working), operands.number(x2, working))
    elseif rule.with_number and type(x1) == "number" then
      result = rule.with_number(operands.number(x1, working), operands.array(x2, working))
    else
      result = compute(operands.array(x1, working, ctx), operands.array(x2, working, ctx))
    end
    return operands.array(result, dtype)
  end
end

---x1 + x2.
elementwise.add = binary(operators.broadcast_add, { cancels = true, with_number = arithmetic.add })
---x1 - x2.
elementwise.subtract = binary(operators.broadcast_sub, { cancels = true, bools = false, with_number = arithmetic.sub })
---x1 * x2.
elementwise.multiply = binary(operators.broadcast_mul, { with_number = arithmetic.mul })
---x1 / x2, as floats.
elementwise.divide = binary(operators.broadcast_div, { floats = true, with_number = arithmetic.div })
---x1 / x2, rounded down.
elementwise.floor_divide = binary(operators._npi_floor_divide, { cancels = true, bools = "int8" })
---What is left of x1 after division by x2, with the sign of x1.
elementwise.fmod = binary(operators._npi_fmod, { cancels = true, bools = "int8" })
---The larger of the two, or NaN if either is.
elementwise.maximum = binary(operators.broadcast_maximum, { with_number = arithmetic.maximum })
---The smaller of the two, or NaN if either is.
elementwise.minimum = binary(operators.broadcast_minimum, { with_number = arithmetic.minimum })
---The angle of the point whose y is x1, and whose x is x2.
elementwise.arctan2 = binary(operators._npi_arctan2, { floats = true })
---The magnitude of x1 with the sign of x2.
elementwise.copysign = binary(operators._npi_copysign, { floats = true })
---sqrt(x1 * x1 + x2 * x2), without overflow.
elementwise.hypot = binary(operators.broadcast_hypot, { floats = true })
---log(exp(x1) + exp(x2)), without overflow.
elementwise.logaddexp = binary(operators._npi_logaddexp, { floats = true })
---The greatest common divisor.
elementwise.gcd = binary(operators._npi_gcd, { bools = false })
---The least common multiple.
elementwise.lcm = binary(operators._npi_lcm, { bools = false })

---What is left of x1 after division by x2, with the sign of x2.
elementwise.remainder = binary(function(x1, x2)
  local rest = operators.broadcast_mod(x1, x2)
  return operands.is_float(rest.dtype) and where(x2, rest, types.nan) or rest
end, { cancels = true, bools = "int8" })

---The larger of the two, passing over a NaN.
elementwise.fmax = binary(function(x1, x2) return where(x1:ge(x2):maximum(x2:ne(x2)), x1, x2) end, {})
---The smaller of the two, passing over a NaN.
elementwise.fmin = binary(function(x1, x2) return where(x1:le(x2):maximum(x2:ne(x2)), x1, x2) end, {})

---0 where x1 is negative, 1 where it is positive, and x2 where it is 0.
elementwise.heaviside = binary(function(x1, x2)
  return where(x1, operators.relu(operators.sign(x1)), x2)
end, { floats = true })

local float_power = binary(operators.broadcast_power, { floats = true, with_number = arithmetic.pow })
local integer_power = binary(function(x1, x2)
  return operators.broadcast_power(x1, operators._contrib_checked(x2, "counts"))
end, { bools = "int8" })

---x1 to the power x2. Of integers it is an integer, and a negative exponent is an error.
---@param x1 np.ArrayLike
---@param x2 np.ArrayLike
---@return mx.NDArray
function elementwise.power(x1, x2)
  return (operands.is_float(operands.result_type(x1, x2)) and float_power or integer_power)(x1, x2)
end

---The quotient, rounded down, and the remainder.
---@param x1 np.ArrayLike
---@param x2 np.ArrayLike
---@return mx.NDArray[]
function elementwise.divmod(x1, x2) return { elementwise.floor_divide(x1, x2), elementwise.remainder(x1, x2) } end

---The float next to x1, on the side of x2.
elementwise.nextafter = binary(function(x1, x2)
  local limits, from, to = types.finfo(x1), operands.array(x1, "float64"), operands.array(x2, "float64")
  local size, direction = operators.abs(from):maximum(limits.tiny):minimum(limits.max), to:gt(from) - to:lt(from)
  -- The gap is eps times the largest power of 2 below the outer of the two floats. The logarithm may be rounded up.
  local power = 2 ^ operators.floor(operators.log2(size)):minimum(1023)
  local is_too_high = power:gt(size) + power:eq(size) * (direction * from):lt(0)
  local gap = (power / (1 + is_too_high)):maximum(limits.tiny) * limits.eps
  local moved = from + direction * gap
  moved = where(logic.isinf(from), -direction * limits.max, operators._npi_copysign(moved, where(from, from, to)))
  return operands.array(where(direction, moved, where(from:eq(from), to, from)), x1.dtype)
end, { floats = true })

---Limits each element to a range. Either bound may be left out.
---@param a np.ArrayLike
---@param a_min? np.ArrayLike Also named `min`.
---@param a_max? np.ArrayLike Also named `max`.
---@return mx.NDArray
function elementwise.clip(a, a_min, a_max)
  local dtype = operands.result_type(a, a_min or false, a_max or false)
  local clipped = operands.array(a, dtype)
  -- A bound beyond what the dtype can hold limits nothing.
  if a_min ~= nil and not (math.type(a_min) and a_min < types._bound(dtype, false)) then
    clipped = elementwise.maximum(clipped, a_min)
  end
  if a_max ~= nil and not (math.type(a_max) and a_max > types._bound(dtype, true)) then
    clipped = elementwise.minimum(clipped, a_max)
  end
  return operands.unshared(operands.array(clipped, dtype), a)
end

---Replaces NaN and the infinities.
---@param x np.ArrayLike
---@param copy? boolean False writes into x.
---@param nan? number 0 by default.
---@param posinf? number By default the dtype's largest number.
---@param neginf? number By default its most negative.
---@return mx.NDArray
function elementwise.nan_to_num(x, copy, nan, posinf, neginf)
  local result = operands.array(x)
  if operands.is_float(result.dtype) then
    local max, given = types.finfo(result).max, result
    result = where(given:eq(math.huge), posinf or max, where(given:eq(-math.huge), neginf or -max, given))
    result = where(given:eq(given), result, nan or 0)
  end
  return copy == false and core.is_array(x) and result:copyto(x --[[@as mx.NDArray]]) or operands.unshared(result, x)
end

-- The names of the array API standard, and NumPy's older ones.
for alias, name in pairs {
  absolute = "abs", acos = "arccos", acosh = "arccosh", around = "round", asin = "arcsin", asinh = "arcsinh",
  atan = "arctan", atan2 = "arctan2", atanh = "arctanh", conjugate = "conj", deg2rad = "radians", fix = "trunc",
  mod = "remainder", pow = "power", rad2deg = "degrees", true_divide = "divide",
} do
  elementwise[alias] = elementwise[name]
end

return elementwise
