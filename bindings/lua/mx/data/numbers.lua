-- Lua numbers and arrays on their way into a batch, which must not change an id or a label.
local core = require "mx.core"
local errors = require "mx.internal.errors"

local numbers = {}

---Refuses what would wrap, be truncated or overflow, and a whole number that would be rounded without the user having
---asked for that dtype.
---@param who string
---@param values number|table A number, or nested lists of them.
---@param dtype mx.Dtype|false|nil float32 if the user gave none.
---@param advice string? Ends the message, if it is not plain where a dtype can be given.
---@return mx.NDArray
function numbers.array(who, values, dtype, advice)
  return core.from_table(values, dtype or nil, dtype and "numbers" or "fractions", who, advice)
end

---`astype`, which here refuses to change a value on the way to an integer dtype.
---@param who string
---@param array mx.NDArray
---@param dtype mx.Dtype
---@return mx.NDArray
function numbers.convert(who, array, dtype)
  if array.dtype == dtype then return array end
  local converted = array:astype(dtype)
  if dtype:find "float" or array.size == 0 then return converted end
  -- A round trip would miss a change of sign, as from -1 in int8 to 255 in uint8.
  local wide = array.dtype:find "float" and "float64" or "int64"
  if converted:astype(wide):ne(array:astype(wide)):max():item() == 0 then return converted end
  return errors.raise("%s: the dtype %s cannot hold all the values of an array of %s", who, dtype, array.dtype)
end

return numbers
