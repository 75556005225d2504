-- The functions that MXNet's Python writes over its operators. They take arrays and symbols alike.
local core = require "mx.core"
local errors = require "mx.internal.errors"

local arithmetic, operators = core.arithmetic, core.operators

local shorthands = {}

-- These are Lua's arithmetic and the comparison methods, so they broadcast and promote.
for name, operation in pairs {
  add = "add", subtract = "sub", multiply = "mul", divide = "div", true_divide = "div", modulo = "mod", power = "pow",
  pow = "pow", maximum = "maximum", minimum = "minimum", equal = "eq", not_equal = "ne", greater = "gt",
  greater_equal = "ge", lesser = "lt", lesser_equal = "le",
} do
  shorthands[name] = arithmetic[operation]
end

for _, name in ipairs { "logical_and", "logical_or", "logical_xor", "hypot" } do
  local of_pair, with_number = operators["broadcast_" .. name], operators["_" .. name .. "_scalar"]
  ---Elementwise and broadcast. Either side may be a number.
  shorthands[name] = function(lhs, rhs)
    if type(lhs) == "number" then lhs, rhs = rhs, lhs end
    if type(rhs) ~= "number" then return of_pair(lhs, rhs) end
    -- The operator casts the number to the array's dtype, where 0.5 or 256 could become 0.
    if name ~= "hypot" then return with_number(lhs, rhs == 0 and 0 or 1) end
    local is_integral = core.is_array(lhs) and not lhs.dtype:find "float"
    return with_number(is_integral and math.type(rhs) == "float" and lhs:astype "float32" or lhs, rhs)
  end
end

---Joins a list along an axis, by default 0.
---@param arrays mx.NDArray[]
---@param ... integer|{ axis: integer? }
---@return mx.NDArray
function shorthands.concatenate(arrays, ...)
  local arguments = require "mx.internal.arguments"
  local given = arguments.read("concatenate", { { "axis", arguments.integer, 0 } }, ...)
  return operators.Concat(arrays, { dim = given.axis })
end

---Cuts into so many equal sections, or before each of a list of indices, which count from 0.
---@param data mx.NDArray
---@param ... any indices_or_sections, axis (0 by default), squeeze_axis
---@return mx.NDArray[]
function shorthands.split_v2(data, ...)
  local arguments = require "mx.internal.arguments"
  local given = arguments.read("split_v2", {
    { "indices_or_sections", arguments.either(arguments.count, arguments.list_of(arguments.size)) },
    { "axis", arguments.integer, 0 },
    { "squeeze_axis", arguments.boolean, false },
  }, ...)
  local cuts = given.indices_or_sections
  local shape = core.is_array(data) and data.shape or {}
  local length = shape[given.axis < 0 and #shape + given.axis + 1 or given.axis + 1]
  if length and type(cuts) ~= "table" and length % cuts ~= 0 then
    errors.raise("split_v2: cannot cut an axis of %d into %d equal parts", length, cuts)
  end
  return operators._split_v2(data, {
    indices = type(cuts) == "table" and { 0, table.unpack(cuts) } or {},
    sections = type(cuts) == "table" and 0 or cuts,
    axis = given.axis,
    squeeze_axis = given.squeeze_axis,
  })
end

return shorthands
