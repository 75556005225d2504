-- Constants, and facts about dtypes. A dtype is its name, so np.float32 is "float32".
local arguments = require "mx.internal.arguments"
local core = require "mx.core"
local operands = require "mx.np.operands"
local spelling = require "mx.internal.spelling"
local tables = require "mx.internal.tables"

local types = {
  e = math.exp(1),
  euler_gamma = 0.5772156649015329,
  inf = math.huge,
  nan = math.abs(0 / 0),
  newaxis = "newaxis", -- In brackets, it adds an axis of length 1.
  pi = math.pi,
}

for _, dtype in ipairs(spelling.DTYPES) do types[dtype] = dtype end

-- The bits of an element, and those of its fraction.
local FLOATS = { float16 = { 16, 10 }, bfloat16 = { 16, 7 }, float32 = { 32, 23 }, float64 = { 64, 52 } }
local INTEGERS = { int8 = 8, uint8 = 8, int32 = 32, int64 = 64 }

local KINDS = {
  ["signed integer"] = "int8 int32 int64",
  ["unsigned integer"] = "uint8",
  ["real floating"] = "float16 bfloat16 float32 float64",
  ["complex floating"] = "",
  integral = "int8 uint8 int32 int64",
  numeric = "int8 uint8 int32 int64 float16 bfloat16 float32 float64",
}

---@param value any A dtype, or an array.
---@param known string[]
---@return mx.Dtype
local function read_dtype(value, known)
  return operands.choice(core.is_array(value) and value.dtype or value or false, "dtype", table.unpack(known))
end

---A copy in another dtype. No gradient passes to integers.
---@param x np.ArrayLike
---@param dtype mx.Dtype
---@param copy? boolean False lets it give x itself, if that has the dtype.
---@return mx.NDArray
function types.astype(x, dtype, copy)
  local converted = operands.array(x, read_dtype(dtype, spelling.DTYPES))
  return copy == false and converted or operands.unshared(converted, x)
end

---The dtype in which these would be combined.
---@param ... np.ArrayLike|mx.Dtype
---@return mx.Dtype
function types.result_type(...)
  local given = table.pack(...)
  for i = 1, given.n do
    if type(given[i]) == "string" then given[i] = operands.array(false, read_dtype(given[i], spelling.DTYPES)) end
  end
  return (operands.result_type(table.unpack(given, 1, math.max(given.n, 1))))
end

---The dtype in which arrays of two dtypes would be combined.
---@param type1 mx.Dtype
---@param type2 mx.Dtype
---@return mx.Dtype
function types.promote_types(type1, type2)
  return operands.promote(read_dtype(type1, spelling.DTYPES), read_dtype(type2, spelling.DTYPES)) --[[@as mx.Dtype]]
end

---Whether a cast keeps every value. As in NumPy, float64 is said to hold int64.
---@param from mx.Dtype|mx.NDArray
---@param to mx.Dtype
---@return boolean
function types.can_cast(from, to)
  from, to = read_dtype(from, spelling.DTYPES), read_dtype(to, spelling.DTYPES)
  if FLOATS[to] and (INTEGERS[from] or 0) > 8 then return to == "float64" end
  return operands.promote(from, to) == to
end

---Whether a dtype is of a kind.
---@param dtype mx.Dtype
---@param kind string|string[] A dtype, "integral", "real floating", "numeric" and so on; or a list of them.
---@return boolean
function types.isdtype(dtype, kind)
  local is_known, is_of_kind = arguments.one_of(table.unpack(tables.join(tables.sorted_keys(KINDS), spelling.DTYPES)))
  for _, name in ipairs(tables.as_list(kind or false)) do
    arguments.check("'kind'", is_known, name)
    is_of_kind = is_of_kind or tables.set(KINDS[name] or name)[read_dtype(dtype, spelling.DTYPES)]
  end
  return is_of_kind == true
end

---@class np.FloatInfo
---@field bits integer
---@field dtype mx.Dtype
---@field eps number The gap between 1 and the next number.
---@field max number
---@field min number The most negative.
---@field nmant integer The bits of the fraction.
---@field smallest_normal number
---@field smallest_subnormal number
---@field tiny number The same as smallest_normal.

---The limits of a float dtype.
---@param type mx.Dtype|mx.NDArray
---@return np.FloatInfo
function types.finfo(type)
  local dtype = read_dtype(type, tables.sorted_keys(FLOATS))
  local bits, fraction = table.unpack(FLOATS[dtype])
  local eps, top = 2.0 ^ -fraction, (1 << bits - fraction - 2) - 1
  local max, tiny = (2 - eps) * 2.0 ^ top, 2.0 ^ (1 - top)
  return {
    bits = bits,
    dtype = dtype,
    eps = eps,
    max = max,
    min = -max,
    nmant = fraction,
    smallest_normal = tiny,
    smallest_subnormal = tiny * eps,
    tiny = tiny,
  }
end

---The limits of an integer dtype.
---@param type mx.Dtype|mx.NDArray
---@return { bits: integer, dtype: mx.Dtype, max: integer, min: integer }
function types.iinfo(type)
  local dtype = read_dtype(type, tables.sorted_keys(INTEGERS))
  local min = dtype == "uint8" and 0 or -1 << INTEGERS[dtype] - 1
  return { bits = INTEGERS[dtype], dtype = dtype, max = dtype == "uint8" and 255 or ~min, min = min }
end

---The value beyond which no element of a dtype lies.
---@param dtype mx.Dtype
---@param is_upper boolean
---@return number|boolean
function types._bound(dtype, is_upper)
  if FLOATS[dtype] then return is_upper and math.huge or -math.huge end
  if dtype == "bool" then return is_upper end
  return types.iinfo(dtype)[is_upper and "max" or "min"]
end

return types
