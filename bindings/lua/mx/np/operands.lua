-- How mx.np reads its operands: numbers, booleans and tables become arrays, and dtypes are promoted.
--
-- Promotion is NumPy 2's, with two changes. Where NumPy would bring in a float64 that no operand has, the result is
-- float32. And int8 with uint8 is int32, as there is no int16.
local axes = require "mx.np.axes"
local core = require "mx.core"
local errors = require "mx.internal.errors"
local tables = require "mx.internal.tables"

local is_array, operators = core.is_array, core.operators

---@alias np.ArrayLike mx.NDArray|number|boolean|table
---@alias np.Axes integer|integer[]
---@alias np.Shape integer|integer[]

local operands = {}

local MOST_AXES = 8

local BITS = { bool = 1, int8 = 8, uint8 = 8, int32 = 32, int64 = 64 }
local FLOAT_BITS = { float16 = 16, bfloat16 = 16, float32 = 32, float64 = 64 }

---@param dtype any
---@return boolean
function operands.is_float(dtype) return FLOAT_BITS[dtype] ~= nil end

---@param a mx.Dtype?
---@param b mx.Dtype?
---@return mx.Dtype? # Nil only if both are.
function operands.promote(a, b)
  if not a or not b or a == b then return a or b end
  if FLOAT_BITS[b] and not FLOAT_BITS[a] then a, b = b, a end
  if FLOAT_BITS[a] and not FLOAT_BITS[b] then return FLOAT_BITS[a] == 16 and BITS[b] > 8 and "float32" or a end
  local bits = FLOAT_BITS[a] and FLOAT_BITS or BITS
  if bits[a] == bits[b] then return FLOAT_BITS[a] and "float32" or "int32" end
  return bits[a] > bits[b] and a or b
end

local promote = operands.promote

---@param x any
local function refuse(x) errors.raise("expected an array, a number or a table of numbers, got %s", errors.show(x)) end

---The dtype that a value has by itself.
---@param x any
---@param depth integer
---@return mx.Dtype? dtype Nil for an empty table.
---@return mx.NDArray? array The first that a table holds.
local function survey(x, depth)
  local kind = math.type(x) or type(x)
  if kind == "float" then return "float32" end
  if kind == "integer" then return "int64" end
  if kind == "boolean" then return "bool" end
  if is_array(x) then return x.dtype, x end
  if kind ~= "table" then refuse(x) end
  if depth > MOST_AXES then errors.raise("expected at most %d levels of tables", MOST_AXES) end
  local dtype, first
  for i = 1, #x do
    local own, array = survey(x[i], depth + 1)
    dtype, first = promote(dtype, own), first or array
  end
  return dtype, first
end

---An operand as a dense array. One that needs no change is returned itself.
---@param x np.ArrayLike? A table may hold arrays, which are stacked. Nil is an error.
---@param dtype? mx.Dtype
---@param ctx? mx.Context For what is not an array yet.
---@return mx.NDArray
function operands.array(x, dtype, ctx)
  if is_array(x) then
    ---@cast x mx.NDArray
    if x.stype ~= "default" then x = x:tostype "default" end
    if not dtype or dtype == x.dtype then return x end
    -- MXNet's Cast passes a truncated gradient through integers, where the true one is zero.
    return operators.Cast(FLOAT_BITS[x.dtype] and BITS[dtype] and x:detach() or x, dtype)
  end
  local own, inner = survey(x, 1)
  if inner then
    local rows = {}
    for i, row in ipairs(x --[[@as table]]) do rows[i] = operands.array(row, dtype or own, inner.ctx) end
    return operators.stack(rows)
  end
  -- As in NumPy, a dtype that is asked for truncates a float, and refuses an integer that it cannot hold.
  local is_checked = not dtype or own == "int64" and BITS[dtype] and dtype ~= "bool"
  local rounding, advice = is_checked and "numbers" or "cast", dtype and "" or "; ask for float64"
  dtype = dtype or own or "float32"
  if type(x) ~= "table" then -- An operator makes it, so that a graph holds no constant for it, and a GPU copies none.
    core.check_number(x, dtype, rounding, "array", advice)
    local value = operands.number(x --[[@as number]], dtype)
    return axes.drop(operators._full { shape = { 1 }, value = value, dtype = dtype, ctx = ctx }, { 0 })
  end
  local array = core.from_table(x, dtype, rounding, "array", advice)
  return ctx and array:as_in_context(ctx) or array
end

---The dtype in which operands meet. A Lua number decides only whether that is an integer or a float.
---@param ... np.ArrayLike
---@return mx.Dtype dtype
---@return mx.Context? ctx That of the first array.
function operands.result_type(...)
  local given, dtype, weak, first = table.pack(...), nil, nil, nil
  for i = 1, given.n do
    local own, array = survey(given[i], 1)
    if type(given[i]) == "number" then weak = promote(weak, own) else dtype = promote(dtype, own or "float32") end
    first = first or array
  end
  if weak and (not dtype or dtype == "bool" or FLOAT_BITS[weak] and not FLOAT_BITS[dtype]) then dtype = weak end
  return dtype or "float32", first and first.ctx
end

---The same as `result_type`, but float64 where a narrower float would round an array or table of integers.
---@param ... np.ArrayLike
---@return mx.Dtype dtype
---@return mx.Context? ctx
function operands.exact_type(...)
  local dtype, ctx = operands.result_type(...)
  for i = 1, FLOAT_BITS[dtype] and select("#", ...) or 0 do
    local x = select(i, ...)
    if type(x) ~= "number" and (BITS[survey(x, 1)] or 0) > 8 then return "float64", ctx end
  end
  return dtype, ctx
end

---Two operands in one dtype, in which they compare as their values do. They carry no gradient.
---@param a np.ArrayLike
---@param b np.ArrayLike
---@return mx.NDArray, mx.NDArray
function operands.comparable(a, b)
  local dtype, ctx = operands.exact_type(a, b)
  if BITS[dtype] and (type(a) == "number" or type(b) == "number") then dtype = "int64" end
  return operands.array(a, dtype, ctx):detach(), operands.array(b, dtype, ctx):detach()
end

---@param dtype mx.Dtype
---@param ctx mx.Context?
---@return mx.NDArray ...
local function converted(dtype, ctx, ...)
  local given = table.pack(...)
  for i = 1, given.n do given[i] = operands.array(given[i], dtype, ctx) end
  return table.unpack(given, 1, given.n)
end

---The operands as arrays of their common dtype.
---@param ... np.ArrayLike
---@return mx.NDArray ...
function operands.promoted(...)
  local dtype, ctx = operands.result_type(...)
  return converted(dtype, ctx, ...)
end

---The same, but integers and bools become float32.
---@param ... np.ArrayLike
---@return mx.NDArray ...
function operands.floating(...)
  local dtype, ctx = operands.result_type(...)
  return converted(FLOAT_BITS[dtype] and dtype or "float32", ctx, ...)
end

---The dtypes for a computation in several steps, which must round neither its operands nor much on the way.
---@param dtype mx.Dtype Of the operands.
---@return mx.Dtype working
---@return mx.Dtype result
function operands.float_types(dtype)
  local needs_double = dtype == "float64" or (BITS[dtype] or 0) > 8
  return needs_double and "float64" or "float32", FLOAT_BITS[dtype] and dtype or "float32"
end

---An operand in its working dtype: see `float_types`.
---@param x np.ArrayLike
---@return mx.NDArray wide
---@return mx.Dtype dtype Of the result.
function operands.widened(x)
  local working, result = operands.float_types((operands.result_type(x)))
  return operands.array(x, working), result
end

---Positions as int64. MXNet's operators give them as floats, so those are taken too, if they are whole.
---@param x np.ArrayLike
---@param ctx? mx.Context
---@return mx.NDArray
function operands.indices(x, ctx)
  local dtype = operands.result_type(x)
  if dtype == "bool" then errors.raise "expected positions, got booleans; a mask goes in brackets" end
  if not FLOAT_BITS[dtype] then return operands.array(x, "int64", ctx) end
  local floats = operands.array(x, not is_array(x) and "float64" or nil, ctx):detach()
  return operators.Cast(operators._contrib_checked(floats, "indices"), "int64")
end

---For a function that promises a new array, and may have had nothing to do.
---@param result mx.NDArray
---@param operand any
---@return mx.NDArray
function operands.unshared(result, operand) return rawequal(result, operand) and result:copy() or result end

---@param x np.ArrayLike?
---@return np.ArrayLike x Which can then go into a list.
function operands.present(x) return x == nil and refuse(x) or x --[[@as np.ArrayLike]] end

---@param value any A list of operands, or an array of them along its first axis.
---@return any[] list A new one, not empty.
function operands.list(value)
  local list = {}
  if is_array(value) and value.ndim > 0 then
    list = axes.slices(operands.array(value), 0)
  elseif type(value) == "table" then
    for i = 1, #value do list[i] = operands.present(value[i]) end
  end
  if #list == 0 then errors.raise("expected a list of one or more arrays, got %s", errors.show_array(value)) end
  return list
end

---A Lua number as operators take it beside an array of this dtype. An integer that the dtype cannot hold is an error.
---@param value number|boolean
---@param dtype mx.Dtype
---@return number
function operands.number(value, dtype)
  if type(value) == "boolean" or dtype == "bool" then return (value and value ~= 0) and 1 or 0 end
  if BITS[dtype] and math.type(value) == "integer" then core.check_number(value, dtype, "numbers", "array", "") end
  return value
end

---@param value any A number, or an array that holds one.
---@param name string
---@return number
function operands.scalar(value, name)
  local number = is_array(value) and value.size == 1 and value:item() or value
  if type(number) ~= "number" then errors.raise("'%s' expects a number, got %s", name, errors.show_array(value)) end
  return number
end

---@param value any A whole number, or an array that holds one.
---@param name string
---@param least? integer
---@return integer
function operands.integer(value, name, least)
  local number = is_array(value) and value.size == 1 and value:item() or value
  local whole = type(number) == "number" and math.tointeger(number)
  if not whole or whole < (least or math.mininteger) then
    local bound = least and (" of %d or more"):format(least) or ""
    errors.raise("'%s' expects an integer%s, got %s", name, bound, errors.show_array(number))
  end
  return whole --[[@as integer]]
end

---@param value any One integer, a list of them, or an array.
---@param name string
---@param least? integer
---@return integer[] list A new one.
function operands.integers(value, name, least)
  local given, list = tables.as_list(is_array(value) and value:totable() or value), {}
  if value == nil then errors.raise("'%s' is required", name) end
  for i = 1, #given do list[i] = operands.integer(given[i], name, least) end
  return list
end

---@param value any
---@return integer[]
function operands.shape(value) return operands.integers(value, "shape", 0) end

---@param value any
---@param name string
---@param ... string The choices. The first is the default.
---@return string
function operands.choice(value, name, ...)
  if value == nil or tables.set { ... }[value] then return value or (...) end
  errors.raise("'%s' expects '%s', got %s", name, table.concat({ ... }, "' or '"), errors.show(value))
  return value
end

---Reads the arguments of a function that takes any number of operands, and then perhaps a table of options.
---@param known string[]
---@param ... any
---@return { [integer]: any, n: integer } list
---@return table<string, any> options
function operands.split_options(known, ...)
  local given = table.pack(...)
  local last = given[given.n]
  if type(last) ~= "table" or getmetatable(last) or last[1] ~= nil or next(last) == nil then return given, {} end
  given[given.n], given.n = nil, given.n - 1
  for name in pairs(last) do
    if not tables.set(known)[name] then errors.raise("unknown option '%s'%s", name, errors.hint(name, known)) end
  end
  return given, last
end

return operands
