-- `astype` for weights and other values that must survive it. A float may be rounded to another float, but not to
-- infinity; to or from an integer dtype, no value may change.
local core = require "mx.core"
local errors = require "mx.internal.errors"

local WIDER = { float16 = "float32 float64", bfloat16 = "float32 float64", float32 = "float64" }

local function differ(a, b) return a:ne(b):max():item() ~= 0 end

---@param before mx.NDArray Dense.
---@param after mx.NDArray
---@return boolean
local function is_spoilt(before, after)
  if before.size == 0 or (WIDER[before.dtype] or ""):find(after.dtype, 1, true) then return false end
  if before.dtype:find "float" and after.dtype:find "float" then
    return differ(before:abs():eq(math.huge), after:abs():eq(math.huge))
  end
  -- The first test misses a sign that wraps there and back, and the second an integer above 2^53.
  return differ(before, after:astype(before.dtype)) or differ(before:astype "float64", after:astype "float64")
end

---@param array mx.NDArray While it is being traced it has no values, and is only converted.
---@param dtype string
---@param what string Names the array in an error.
---@return mx.NDArray converted The array itself, if it has that dtype.
return function(array, dtype, what)
  if array.dtype == dtype then return array end
  local converted = array:astype(dtype)
  local function stored(x) return x.stype == "default" and x or x.data end
  if not core.is_tracing() and is_spoilt(stored(array), stored(converted)) then
    errors.raise("%s has %s values that %s cannot hold", what, array.dtype, dtype)
  end
  return converted
end
