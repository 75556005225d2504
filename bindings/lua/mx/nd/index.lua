-- Brackets on arrays. They count from 1, and are turned here into the operators' 0-based, end-exclusive slices.
local core = require "mx.core"
local errors = require "mx.internal.errors"
local masks = require "mx.nd.masks"

local operators = core.operators

local index = {}

local NO_EXTRAS = {}

---@class mx.Selection
---@field begin integer[]
---@field stop (integer|"None")[]
---@field step integer[]
---@field kept integer[] The shape with a 1 for each axis that was indexed by a number.
---@field shape integer[] The shape without those axes.
---@field first integer? If the elements are consecutive, the 0-based position of the first.

---@param value any
---@return integer
local function check_whole(value)
  local whole = type(value) == "number" and math.tointeger(value)
  if not whole then
    local got = core.is_array(value) and "an array (one can be a mask; positions go to take)" or tostring(value)
    errors.raise("index: expected a whole number, or a range such as {2, -1}, got %s", got)
  end
  return whole --[[@as integer]]
end

---@param value any
---@param axis integer
---@param shape integer[]
---@param slack? integer How far past an end the index may lie: the bounds of an empty range do.
---@return integer position From 1.
local function resolve(value, axis, shape, slack)
  local given, length = check_whole(value), shape[axis]
  if given == 0 then
    errors.raise(
      "index 0 is not valid: brackets count from 1, as in Lua; only operators' axes, positions and labels count from 0"
    )
  end
  local position = given < 0 and length + 1 + given or given
  if position < 1 - (slack or 0) or position > length + (slack or 0) then
    errors.raise("index %d is out of range for dimension %d of shape %s", given, axis, shape)
  end
  return position
end

---A nil among the items, or a named field, would be passed over, and select more than was meant.
---@param list table
local function check_list(list)
  local count = 0
  for key in next, list do count = count + (key == "n" and 0 or 1) end -- `n` is table.pack's.
  for i = 1, count do
    if list[i] == nil then
      errors.raise "index: expected a list with no nil and no named field; {} is a whole axis"
    end
  end
end

---@param range any[] `{}`, `{only}`, `{first, last}` or `{first, last, step}`.
---@param axis integer
---@param shape integer[]
---@return integer first, integer count, integer step
local function resolve_range(range, axis, shape)
  check_list(range)
  if #range == 0 then
    return 1, shape[axis], 1
  end
  local step = check_whole(range[3] or 1)
  if step == 0 or #range > 3 then
    errors.raise "index: expected a range {first, last} or {first, last, step}, with a step other than 0"
  end
  local ends = { range[1], range[2] or range[1] }
  local first, last = resolve(ends[1], axis, shape, 1), resolve(ends[2], axis, shape, 1)
  if (last - first) // step < 0 then
    return 1, 0, 1
  end
  return resolve(ends[1], axis, shape), (resolve(ends[2], axis, shape) - first) // step + 1, step
end

---@param shape integer[]
---@param key any
---@return mx.Selection
local function select_from(shape, key)
  local parts = type(key) == "table" and key or { check_whole(key) }
  if parts == key then check_list(parts) end
  if #parts > #shape then
    errors.raise("index: expected at most %d indices for shape %s, got %d", #shape, shape, #parts)
  end
  local chosen = { begin = {}, stop = {}, step = {}, kept = {}, shape = {} }
  local offset, is_consecutive, has_several = 0, true, false
  for axis, length in ipairs(shape) do
    local part, first, count, step = parts[axis], 1, length, 1
    if type(part) == "table" then
      first, count, step = resolve_range(part, axis, shape)
    elseif part ~= nil then
      first, count = resolve(part, axis, shape), 1
    end
    if part == nil or type(part) == "table" then
      chosen.shape[#chosen.shape + 1] = count
    end
    local stop = count == 0 and 0 or first - 1 + (count - 1) * step + (step > 0 and 1 or -1)
    chosen.begin[axis], chosen.stop[axis], chosen.step[axis] = first - 1, stop < 0 and "None" or stop, step
    chosen.kept[axis] = count
    offset = offset * length + first - 1
    is_consecutive = is_consecutive and (step == 1 or count == 1) and (count == length or not has_several)
    has_several = has_several or count ~= 1
  end
  if #chosen.shape == 0 and #shape > 0 then
    chosen.shape[1] = 1
  end
  chosen.first = is_consecutive and offset or nil
  return chosen
end

---@param array mx.NDArray
---@return boolean
local function is_being_recorded(array)
  return core.swap_mode() and select(2, core.is_on_tape(array))
end

---Reshape reads a 0 as a code, so a shape is lent by an array that has it.
---@param array mx.NDArray
---@param shape integer[]
---@return mx.NDArray
local function with_shape(array, shape)
  if array.size == 0 then
    return operators.reshape_like(array, core.empty("index", shape, array.dtype, array.ctx))
  end
  return #shape == array.ndim and array or operators.Reshape(array, shape)
end

---Ranges stay sparse, and as in MXNet so does one row of a csr matrix. Otherwise only what is chosen becomes dense.
---@param array mx.NDArray
---@param key integer|table
---@param chosen mx.Selection
---@return mx.NDArray
local function get_sparse(array, key, chosen)
  local begin, stop, step = chosen.begin, chosen.stop, chosen.step
  local is_rows = type(key) ~= "table" or #key <= 1
  local keeps_axes = #chosen.shape == array.ndim and
      (array.ndim > 1 or type(key) == "table" and type(key[1]) ~= "number")
  if array.stype == "csr" or is_rows then
    local part = operators.slice(array, begin, stop, step)
    return (keeps_axes or array.stype == "csr" and is_rows) and part or with_shape(part:tostype "default", chosen.shape)
  end
  local rows = operators.slice(array, { begin[1] }, { stop[1] }, { step[1] }):tostype "default"
  begin[1], stop[1], step[1] = 0, "None", 1
  return with_shape(operators.slice(rows, begin, stop, step), chosen.shape)
end

---Takes a mask and any np.newaxis out of a key. The mask's axes are left whole.
---@param key any
---@return table? plain Nil if the key has neither.
---@return { mask?: mx.NDArray, axis?: integer, [integer]: integer } extras Where the mask and each new axis are, among
---the axes that `plain` leaves.
local function split_key(key)
  local parts, has_extras = core.is_array(key) and { key } or type(key) == "table" and key, false
  for i = 1, parts and #parts or 0 do has_extras = has_extras or parts[i] == "newaxis" or core.is_array(parts[i]) end
  if not has_extras then return nil, NO_EXTRAS end
  check_list(parts --[[@as table]])
  local plain, extras, axis = {}, {}, 0
  for _, part in ipairs(parts --[[@as table]]) do
    if part == "newaxis" then
      extras[#extras + 1] = axis
    elseif core.is_array(part) and not extras.mask then
      extras.mask, extras.axis, axis = part, axis, axis + part.ndim
      for _ = 1, part.ndim do plain[#plain + 1] = {} end
    else
      plain[#plain + 1], axis = part, axis + (type(part) == "table" and 1 or 0)
    end
  end
  if extras.mask and extras[1] then errors.raise "index: a mask and np.newaxis need brackets of their own" end
  return plain, extras
end

---@param array mx.NDArray
---@param plain table
---@return mx.NDArray part Dense, and with no axis left if numbers have indexed them all.
---@return boolean is_whole It is the array itself.
local function part_for_extras(array, plain)
  local numbers, is_whole = 0, true
  for _, part in ipairs(plain) do
    numbers = numbers + (type(part) == "number" and 1 or 0)
    is_whole = is_whole and type(part) == "table" and not next(part)
  end
  local part = is_whole and array or index.get(array, plain)
  part = part.stype == "default" and part or core.as_selection(part:tostype "default")
  return numbers == array.ndim and numbers > 0 and operators._np_squeeze(part) or part, rawequal(part, array)
end

---Consecutive elements come as a view, unless a gradient must flow back through them; others come as a read-only
---copy, so that a write is never lost.
---@param array mx.NDArray
---@param key integer|table|mx.NDArray
---@return mx.NDArray
function index.get(array, key)
  local plain, extras = split_key(key)
  if plain then
    local part = part_for_extras(array, plain)
    if extras.mask then return core.as_selection(masks.get(part, extras.mask, extras.axis)) end
    for i = #extras, 1, -1 do part = operators.expand_dims(part, extras[i]) end
    return part
  end
  local chosen = select_from(array.shape, key)
  if array.stype ~= "default" then
    return core.as_selection(get_sparse(array, key, chosen))
  elseif array.ndim == 0 then
    return operators.Reshape(array, chosen.shape, {})
  elseif chosen.first and array.size > 0 and not (core.swap_mode() and core.is_on_tape(array)) then
    return core.view(array, chosen.first, chosen.shape)
  end
  return core.as_selection(with_shape(operators.slice(array, chosen.begin, chosen.stop, chosen.step), chosen.shape))
end

---How Lua numbers are stored in an array. In 16 bits any is converted, such as a mask's -1e9.
---@param array mx.NDArray
---@return mx.Dtype, string rounding, string who, string advice
local function rule_for(array)
  local dtype = array.dtype
  local rounding = (dtype == "float16" or dtype == "bfloat16") and "cast" or "floats"
  return dtype, rounding, "assignment", "; make the array with a dtype that can, or convert the number first"
end

---A value as a dense array in the dtype and context of the one that it goes into.
---@param value any
---@param array mx.NDArray
---@return mx.NDArray
local function convert(value, array)
  if type(value) == "number" or type(value) == "boolean" then
    core.check_number(value, rule_for(array))
    -- A plan can take the number of `_full` as an input.
    return operators._full { shape = { 1 }, value = value, dtype = array.dtype, ctx = array.ctx }
  elseif type(value) == "table" then
    value = core.from_table(value, rule_for(array))
  elseif not core.is_array(value) then
    errors.raise("assignment: expected a number, a table or an array, got %s", type(value))
  elseif is_being_recorded(value) then
    errors.raise "assignment: cannot store a marked or recorded array while recording, as its gradient would be lost"
  end
  value = value.stype == "default" and value or value:tostype "default"
  return value:as_in_context(array.ctx):astype(array.dtype, { copy = false })
end

---@param value any
---@param array mx.NDArray
---@param chosen mx.Selection
---@return mx.NDArray
local function fit(value, array, chosen)
  value = convert(value, array)
  local shape, target = value.shape, chosen.shape
  for back = 0, #shape - 1 do
    local length = shape[#shape - back]
    if length ~= 1 and length ~= target[#target - back] then
      errors.raise("assignment: cannot broadcast shape %s to (%s)", shape, table.concat(target, ", "))
    end
  end
  local fitted = core.view(value, 0, table.move(shape, math.max(1, #shape - #target + 1), #shape, 1, {}))
  local like = core.empty("assignment", target, array.dtype, array.ctx)
  return core.view(fitted.size == like.size and fitted or operators.broadcast_like(fitted, like), 0, chosen.kept)
end

local function can_copy(value, array)
  return core.is_array(value) and value.shape == array.shape and not is_being_recorded(value)
end

---@param array mx.NDArray
---@param plain table
---@param extras table As `split_key` gives them.
---@param value any
local function set_masked(array, plain, extras, value)
  if not extras.mask then errors.raise "assignment: np.newaxis is only for reading" end
  local part, is_whole = part_for_extras(array, plain)
  part = is_whole and part or part:copy()
  masks.set(part, extras.mask, extras.axis, convert(value, array))
  if not is_whole then index.set(array, plain, part) end
end

---@param array mx.NDArray
---@param key integer|table|mx.NDArray
---@param value number|boolean|table|mx.NDArray Broadcast to the selection, and converted to the array's dtype.
function index.set(array, key, value)
  if type(key) == "string" then
    errors.raise("an array's field '%s' cannot be set", key)
  elseif is_being_recorded(array) then
    errors.raise "assignment: cannot write into a marked or recorded array while recording; np.where makes a new one"
  end
  local plain, extras = split_key(key)
  if plain then return set_masked(array, plain, extras, value) end
  array = array.ndim == 0 and type(key) == "table" and #key == 0 and core.view(array, 0, { 1 }) or array
  local chosen = select_from(array.shape, key)
  local fills_sparse = array.stype ~= "default" and chosen.first and array.shape == chosen.kept
  if fills_sparse and value == 0 then
    operators.zeros_like(array, { out = array })
  elseif fills_sparse and can_copy(value, array) then
    operators._copyto(value, { out = array })
  elseif type(value) == "number" or type(value) == "boolean" then
    if type(value) == "number" and core.is_deferring() and array.dtype:find "float" and array.stype == "default" then
      return index.set(array, key --[[@as integer|table]], convert(value, array))
    end
    core.check_number(value, rule_for(array))
    local settings = { scalar = value, begin = chosen.begin, ["end"] = chosen.stop, step = chosen.step, out = array }
    operators._slice_assign_scalar(array, settings)
  else
    operators._slice_assign(array, fit(value, array, chosen), chosen.begin, chosen.stop, chosen.step, { out = array })
  end
end

return index
