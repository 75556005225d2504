-- Comparisons, tests and logic, which give bool; choosing by a condition; and operations on bits.
local axes = require "mx.np.axes"
local core = require "mx.core"
local errors = require "mx.internal.errors"
local operands = require "mx.np.operands"

local arithmetic, operators = core.arithmetic, core.operators

---@alias np.Unary fun(x: np.ArrayLike): mx.NDArray
---@alias np.Binary fun(x1: np.ArrayLike, x2: np.ArrayLike): mx.NDArray

local logic = {}

---Lua's comparison methods round no integer, so arrays and one number reach them as they are.
---@param compare function
---@return np.Binary
local function comparison(compare)
  return function(x1, x2)
    local dtype, ctx = operands.result_type(x1, x2)
    if type(x1) == "number" and type(x2) == "number" then
      x1 = operands.array(x1, math.type(x1) == "float" and "float64" or nil)
    end
    if type(x1) ~= "number" then x1 = operands.array(x1, not core.is_array(x1) and dtype or nil, ctx) end
    if type(x2) ~= "number" then x2 = operands.array(x2, not core.is_array(x2) and dtype or nil, ctx) end
    return operands.array(compare(x1, x2), "bool")
  end
end

---x1 == x2, for each element.
logic.equal = comparison(arithmetic.eq)
---x1 ~= x2, for each element.
logic.not_equal = comparison(arithmetic.ne)
---x1 < x2, for each element.
logic.less = comparison(arithmetic.lt)
---x1 <= x2, for each element.
logic.less_equal = comparison(arithmetic.le)
---x1 > x2, for each element.
logic.greater = comparison(arithmetic.gt)
---x1 >= x2, for each element.
logic.greater_equal = comparison(arithmetic.ge)

---@param test fun(x: mx.NDArray): mx.NDArray Of floats.
---@return np.Unary
local function float_test(test)
  return function(x) return operands.array(test((operands.floating(x))), "bool") end
end

---True where an element is NaN.
logic.isnan = float_test(function(x) return x:ne(x) end)
---True where an element is infinite.
logic.isinf = float_test(function(x) return operators.abs(x):eq(math.huge) end)
---True where an element is neither NaN nor infinite.
logic.isfinite = float_test(function(x) return operators.abs(x):lt(math.huge) end)
---True where an element is positive infinity.
logic.isposinf = float_test(function(x) return x:eq(math.huge) end)
---True where an element is negative infinity.
logic.isneginf = float_test(function(x) return x:eq(-math.huge) end)
---True where an element's sign is negative, as that of -0.0 is.
logic.signbit = float_test(function(x) return operators._npi_copysign(operators.ones_like(x), x):lt(0) end)

---@param operator function
---@return np.Binary
local function connective(operator)
  return function(x1, x2)
    local _, ctx = operands.result_type(x1, x2)
    return operator(operands.array(x1, "bool", ctx), operands.array(x2, "bool", ctx))
  end
end

---True where neither is 0.
logic.logical_and = connective(operators.broadcast_logical_and)
---True where either is not 0.
logic.logical_or = connective(operators.broadcast_logical_or)
---True where just one is not 0.
logic.logical_xor = connective(operators.broadcast_logical_xor)

---True where an element is 0.
---@param x np.ArrayLike
---@return mx.NDArray
function logic.logical_not(x) return operators.logical_not(operands.array(x, "bool")) end

---x where the condition is not 0, and y elsewhere; all three broadcast. With only a condition, it is `nonzero`.
---@param condition np.ArrayLike
---@param x? np.ArrayLike
---@param y? np.ArrayLike
---@return any
function logic.where(condition, x, y)
  if x == nil and y == nil then return require("mx.np.indexing").nonzero(condition) end
  if x == nil or y == nil then errors.raise "expected both x and y, or neither" end
  local dtype, ctx = operands.result_type(x, y)
  condition = operands.array(condition, not core.is_array(condition) and "bool" or nil, ctx)
  return operators._npi_where(condition, operands.array(x, dtype, condition.ctx),
    operands.array(y, dtype, condition.ctx))
end

---For each element, the choice whose condition is the first that holds.
---@param condlist np.ArrayLike[]
---@param choicelist np.ArrayLike[]
---@param default? np.ArrayLike Where none holds; 0 by default.
---@return mx.NDArray
function logic.select(condlist, choicelist, default)
  condlist, choicelist = operands.list(condlist), operands.list(choicelist)
  if #condlist ~= #choicelist then
    errors.raise("expected a choice for each of %d conditions, got %d", #condlist, #choicelist)
  end
  local choices = { operands.promoted(default == nil and 0 or default, table.unpack(choicelist)) }
  local result = choices[1]
  for i = #condlist, 1, -1 do result = logic.where(condlist[i], choices[i + 1], result) end
  return result
end

---True where |a - b| <= atol + rtol * |b|, or the two are equal.
---@param a np.ArrayLike
---@param b np.ArrayLike
---@param rtol? number 1e-5 by default.
---@param atol? number 1e-8 by default.
---@param equal_nan? boolean
---@return mx.NDArray
function logic.isclose(a, b, rtol, atol, equal_nan)
  local _, ctx = operands.result_type(a, b)
  local working = operands.exact_type(a, b, 0.0)
  working = working == "float64" and working or "float32"
  a, b = operands.array(a, working, ctx), operands.array(b, working, ctx)
  local size = operators.abs(b)
  local bound = size * operands.scalar(rtol or 1e-5, "rtol") + operands.scalar(atol or 1e-8, "atol")
  local is_close = operators.abs(a - b):le(bound) * size:lt(math.huge) + a:eq(b)
  return operands.array(equal_nan and is_close + a:ne(a) * b:ne(b) or is_close, "bool")
end

---@param flags mx.NDArray
---@return boolean
local function all_hold(flags) return operators.sum(flags):item() == flags.size end

---Whether all elements are close: see `isclose`. Like NumPy's, it gives a boolean and not an array.
---@param a np.ArrayLike
---@param b np.ArrayLike
---@param rtol? number 1e-5 by default.
---@param atol? number 1e-8 by default.
---@param equal_nan? boolean
---@return boolean
function logic.allclose(a, b, rtol, atol, equal_nan) return all_hold(logic.isclose(a, b, rtol, atol, equal_nan)) end

---Whether two arrays have the same shape and elements.
---@param a1 np.ArrayLike
---@param a2 np.ArrayLike
---@param equal_nan? boolean
---@return boolean
function logic.array_equal(a1, a2, equal_nan)
  if operands.array(a1).shape ~= operands.array(a2).shape then return false end
  local is_equal = logic.equal(a1, a2)
  if equal_nan then is_equal = logic.logical_or(is_equal, logic.logical_and(logic.isnan(a1), logic.isnan(a2))) end
  return all_hold(axes.flatten(is_equal))
end

---@param operator function
---@param for_bools? mx.Dtype
---@return np.Binary
local function bitwise(operator, for_bools)
  return function(x1, x2)
    x1, x2 = operands.promoted(x1, x2)
    local dtype = x1.dtype == "bool" and for_bools or nil
    return operator(operands.array(x1, dtype), operands.array(x2, dtype))
  end
end

---The bits that both integers have.
logic.bitwise_and = bitwise(operators._npi_bitwise_and)
---The bits that either integer has.
logic.bitwise_or = bitwise(operators._npi_bitwise_or)
---The bits that just one of the integers has.
logic.bitwise_xor = bitwise(operators._npi_bitwise_xor)
---x1 shifted left by x2 bits.
logic.left_shift = bitwise(operators._npi_bitwise_left_shift, "int8")
---x1 shifted right by x2 bits, keeping its sign.
logic.right_shift = bitwise(operators._npi_bitwise_right_shift, "int8")

---Flips every bit of an integer, or negates a bool.
---@param x np.ArrayLike
---@return mx.NDArray
function logic.invert(x)
  x = operands.array(x)
  if x.dtype == "bool" then return logic.logical_not(x) end
  if operands.is_float(x.dtype) then errors.raise("expected integers or bools, got %s", x.dtype) end
  return (x.dtype == "uint8" and 255 or -1) - x
end

logic.bitwise_invert, logic.bitwise_not = logic.invert, logic.invert
logic.bitwise_left_shift, logic.bitwise_right_shift = logic.left_shift, logic.right_shift

return logic
