-- What arrays and symbols have in common: every operator as a method, Lua's arithmetic, and comparisons.
local core = require "mx.core"
local shorthands = require "mx.internal.shorthands"

local arithmetic, operators = core.arithmetic, core.operators

local operand = {}

---@param x any
---@return boolean
local function is_integral(x)
  return math.type(x) == "integer" or core.is_array(x) and not x.dtype:find "float"
end

local function floor_divide(a, b)
  if type(b) == "number" and not is_integral(b) and core.is_array(a) and a.dtype:find "int[36]" then
    return operators.floor(a:astype "float64" / b):astype "float32" -- Rounding the integers could cross a multiple.
  end
  if not (is_integral(a) and is_integral(b)) then
    return operators.floor(a / b)
  end
  -- The operator truncates, which is one too high where the signs differ and something remains.
  local remainder = a % b
  local zero = operators.zeros_like(remainder)
  a, b = zero + a, zero + b
  return operators.elemwise_div(a, b) - remainder:ne(0) * a:lt(0):ne(b:lt(0))
end

---Takes the dimensions as a list, as the operator does, or one by one.
local function reshape(x, ...)
  local first, second = ...
  if type(first) == "number" and type(second) == "number" then
    return operators.Reshape(x, { ... })
  end
  return operators.Reshape(x, ...)
end

---Gives a metatable the arithmetic, and returns a new table of the shared methods.
---@param metatable table
---@return table<string, function> methods
function operand.equip(metatable)
  for _, name in ipairs { "add", "sub", "mul", "div", "mod", "pow" } do
    metatable["__" .. name] = arithmetic[name]
  end
  metatable.__idiv = floor_divide
  function metatable.__unm(x)
    return core.is_array(x) and x.dtype == "bool" and 0 - x or operators.negative(x)
  end

  local methods = {}
  for name, operator in pairs(operators) do
    methods[name] = operator
  end
  for _, name in ipairs { "eq", "ne", "gt", "ge", "lt", "le", "maximum", "minimum" } do
    methods[name] = arithmetic[name]
  end
  methods.reshape, methods.split_v2 = reshape, shorthands.split_v2
  methods.Custom = function(...) return require("mx.ops.custom").call(false, nil, ...) end
  return methods
end

return operand
