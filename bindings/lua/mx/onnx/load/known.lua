-- Values that are known on the host: constants, shapes, and whatever is made only from those. They are real arrays on
-- the CPU, even while a call is compiled or traced, and are never written.
local core = require "mx.core"
local errors = require "mx.internal.errors"
local nd = require "mx.nd"

local known = {}

local function weak() return setmetatable({}, { __mode = "k" }) end

local original_of, lists, copies = weak(), weak(), weak() -- A copy on a device has the CPU's array as its original.

---Calls `fn` with its kernels at once, outside any plan or trace.
---@param fn function
---@param ... any
---@return any ...
function known.at_once(fn, ...)
  if core.is_intercepted() then return core.under(nil, fn, ...) end
  return fn(...)
end

---@param array mx.NDArray
---@return mx.NDArray array
function known.mark(array)
  original_of[array] = original_of[array] or array
  return array
end

---@param x any
---@return boolean
function known.has(x) return original_of[x] ~= nil end

---@param x any
---@return mx.NDArray? original On the CPU; nil if `x` is not known.
function known.original(x) return original_of[x] end

---@param x any
---@param ctx mx.Context
---@return any placed A copy there if `x` is known, and otherwise `x`.
function known.on(x, ctx)
  local original = original_of[x]
  if not original or x.ctx == ctx then return x end
  local copy = copies[original]
  if not copy or copy.ctx ~= ctx then
    copy = known.at_once(original.copyto, original, ctx)
    copies[original], original_of[copy] = copy, original
  end
  return copy
end

---@param values table|number
---@param dtype mx.Dtype
---@param ctx? mx.Context
---@return mx.NDArray
function known.array(values, dtype, ctx)
  local array = known.mark(known.at_once(nd.array, values, { dtype = dtype }))
  return ctx and known.on(array, ctx) or array
end

local function flatten(nested, list)
  if type(nested) ~= "table" then
    list[#list + 1] = nested
  else
    for _, item in ipairs(nested) do flatten(item, list) end
  end
  return list
end

---The elements, in a flat list that must not be changed. Reading an array that is not known ends a plan there.
---@param x mx.NDArray?
---@return number[] list Nil for nil.
function known.list(x)
  local original = original_of[x]
  if not original then return x and flatten(x:totable(), {}) --[[@as any]] end
  lists[original] = lists[original] or flatten(known.at_once(original.totable, original), {})
  return lists[original]
end

---@param x mx.NDArray?
---@return number number Its only element; nil for nil.
function known.number(x)
  if x and x.size ~= 1 then errors.raise("expected one element, got shape %s", x.shape) end
  return x and known.list(x)[1] --[[@as any]]
end

return known
