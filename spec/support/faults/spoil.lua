-- Wrong values, and the harm that Lua code can do to values that a call is still using.
local catalog = require "spec.support.faults.catalog"
local core = require "mx.core"
local mx = require "mx"

local nd, random = mx.nd, math.random
local spoil = {}

local function pick(list) return list[random(#list)] end
spoil.pick = pick

local NUMBERS = {
  0, 1, -1, 2, -2, 3, 9, -9, 255, 65536, (1 << 31) - 1, 1 << 31, -(1 << 31), 1 << 32, (1 << 32) + 1, 1 << 62,
  math.maxinteger, math.mininteger, 0.5, -0.0, 1e30, math.huge, -math.huge, 0 / 0,
}
local TEXTS = {
  "", "x", "a\0b", "\xff\xfe", "%s%n", "None", "(2,-1)", "1", "csr", "row_sparse", "int8", "float16", "bool", "add",
  "null", "data", ("long"):rep(300),
}
local SHAPES = {
  {}, { 0 }, { 1 }, { 3 }, { 2, 3 }, { 3, 0 }, { 0, 3 }, { 2, 2, 2 }, { 2, 2, 3 }, { 1, 2, 3, 3 }, { 0, 2, 3, 3 },
  { 1, 1, 1, 1, 1, 1, 1, 2 }, { 0, 1 << 40 }, { 1 << 40, 0 }, { 1 << 31, 0, 1 << 31 },
}
local BAD_SHAPES = {
  { -1 }, { 2, -3 }, { 1 << 32, 1 << 32 }, { 1 << 62, 4 }, { 1 << 21, 1 << 21, 1 << 22 }, { 1 << 40 }, { 1, 9, 0 },
  { 9, 1, -1 }, { 1, 2, math.mininteger }, { 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1 },
}
local SPARSE_SHAPES = { { 2, 1 << 40 }, { 1 << 40, 2 }, { 0, 0 } }
local DTYPES = { "float32", "float32", "float64", "float16", "bfloat16", "int8", "uint8", "int32", "int64", "bool" }

local function is_plain(value) return type(value) == "table" and not debug.getmetatable(value) end

--- A copy in so far as the value is plain tables and flat graphs, which calls change.
function spoil.copy(value, depth)
  if (debug.getmetatable(value) or {}).__name == "mx.FlatGraph" then return select(2, pcall(value.copy, value)) end
  if not is_plain(value) or depth == 0 then return value end
  local copy = {}
  for key, item in next, value do copy[key] = spoil.copy(item, (depth or 4) - 1) end
  return copy
end

--- The userdata that can be reached from a value in a few steps.
local function handles_in(value, depth, found)
  if type(value) == "userdata" then found[#found + 1] = value end
  if type(value) ~= "table" or depth == 0 or catalog.functions[value] or #found > 50 then return found end
  for _, key in ipairs(catalog.keys(value)) do handles_in(rawget(value, key), depth - 1, found) end
  return found
end

--- Does to some of the values what a finalizer or a callback could. A handle's own finalizer may run while it is in
--- use, if another finalizer has brought it back to life.
function spoil.harm(values)
  local handles, kind = handles_in(values, 4, {}), random(4)
  for _, handle in ipairs(kind == 1 and #handles > 0 and { pick(handles) } or handles) do
    local methods, metatable = catalog.methods(handle), debug.getmetatable(handle) or {}
    if kind == 2 and #methods > 0 then
      pcall(pick(methods).fn, handle, spoil.any(), spoil.any())
    elseif tostring(metatable.__name):find "^mx" then
      pcall(metatable.__gc, handle)
    end
  end
end

local function throw() error(pick { "thrown", {}, false }) end

--- Lua code that misbehaves, and then may go on as `original` would.
local function callback(original)
  local kind = random(5)
  return function(...)
    if kind == 1 then throw() end
    if kind == 2 then coroutine.yield() end
    if kind == 3 then spoil.harm { spoil.arguments, ... } end
    if kind == 4 then spoil.call_again() end
    if original and kind ~= 5 then return original(...) end
    return spoil.any(), spoil.any()
  end
end

local function array(shape, dtype)
  local made = nd.zeros(shape or pick(SHAPES), { dtype = dtype or pick(DTYPES) })
  return random(2) == 1 and made or nd.full(made.shape, pick(NUMBERS), { dtype = "float64" }):astype(made.dtype)
end

local function freed(made)
  made:free()
  return made
end

local function stand_in(like)
  local trace <close> = core.new_trace()
  return core.under(trace, core.trace_argument, like)
end

local function recorded(made)
  made:attach_grad()
  return mx.autograd.record(function() return -made end)
end

-- Each gives an array that is like one of this shape and dtype, but for one thing.
local ARRAYS = {
  function(shape, dtype) return array(shape, dtype) end,
  function(shape) return array(shape) end,
  function(_, dtype) return array(nil, dtype) end,
  function(shape, dtype) return freed(array(shape, dtype)) end,
  function(shape, dtype) return stand_in(array(shape, dtype)) end,
  function(shape, dtype) return recorded(array(shape, dtype)) end,
  function(shape, dtype) return array(shape, dtype):tostype "row_sparse" end,
  function(shape, dtype) return array(shape and #shape == 2 and shape or { 3, 4 }, dtype):tostype "csr" end,
  function() return nd.sparse.zeros(pick { "csr", "row_sparse" }, pick(SPARSE_SHAPES)) end,
  function(shape, dtype) return core.to_channels_last(array(shape, dtype)) end,
}

local function number() return pick(NUMBERS) end
local function text() return pick(TEXTS) end
local function any_array() return pick(ARRAYS)() end
local function usual() return spoil.copy(pick(catalog.values)) end

local MAKERS = {
  number, number, text, any_array, any_array, usual, usual, callback,
  function() return pick { true, false, {}, io.stdout, mx.cpu(1), mx.gpu(7), coroutine.create(throw) } end,
  function() return nil end,
  function() return spoil.copy(pick(pick { SHAPES, BAD_SHAPES })) end,
  function() return { spoil.any(), spoil.any() } end,
  function() return { [pick(TEXTS)] = spoil.any() } end,
  function() return pick { mx.sym.var "x", mx.sym.Group { mx.sym.var "x", -mx.sym.var "x" }, mx.sym.zeros { 2 } } end,
  function()
    local cycle = {}
    cycle[1], cycle.data = cycle, cycle
    return cycle
  end,
  function()
    local trap = callback()
    return setmetatable({}, { __index = trap, __len = trap, __tostring = trap, __call = trap, __pairs = trap })
  end,
}

local function made_by(maker, ...)
  local ok, value = pcall(maker, ...)
  if ok then return value end
end

function spoil.any() return made_by(pick(MAKERS)) end

--- Mostly a value of the same type, which gets past the first checks. Plain tables change in place.
function spoil.value(value, depth)
  if random(5) == 1 then return spoil.any() end
  if type(value) == "number" then return random(3) == 1 and value + pick { -1, 1 } or number() end
  if type(value) == "string" then return random(2) == 1 and text() or value:sub(1, random(0, #value)) end
  if type(value) == "boolean" then return not value end
  if type(value) == "function" then return callback(value) end
  if core.is_array(value) and not core.is_freed(value) then return made_by(pick(ARRAYS), value.shape, value.dtype) end
  if is_plain(value) and depth ~= 0 then
    local keys = catalog.keys(value)
    local key = #keys > 0 and random(5) > 1 and pick(keys) or #value + 1
    value[key] = spoil.value(value[key], (depth or 3) - 1)
    return value
  end
  local methods = catalog.methods(value)
  return #methods > 0 and spoil.copy(pick(catalog.by_method[pick(methods).fn] or { value })) or spoil.any()
end

return spoil
