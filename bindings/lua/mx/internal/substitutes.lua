-- Arrays that take the place of parameters' own while a function runs, so that a block, which reads its parameters
-- itself, can be differentiated or mapped as a function of them.
local core = require "mx.core"
local defer = require "mx.internal.defer"

local substitutes = {}

local current = {} ---@type table<mx.NDArray, mx.NDArray> By the parameter's own array.
local owns = setmetatable({}, { __mode = "k" }) ---@type table<mx.NDArray, mx.NDArray>

---Notes that an array is a parameter's own, or stands for that one.
---@param array mx.NDArray
---@param own? mx.NDArray
function substitutes.note(array, own) owns[array] = own or array end

---@param array mx.NDArray
---@return mx.NDArray? own The parameter's array that this one is, or stands for.
function substitutes.own_of(array) return owns[array] end

---@param own mx.NDArray
---@return mx.NDArray array What a block is to read.
function substitutes.of(own) return current[own] or own end

---@return boolean
function substitutes.are_in_use() return next(current) ~= nil end

---Calls `fn`, which cannot yield, since every coroutine would see the substitutes.
---@param by_own table<mx.NDArray, mx.NDArray>
---@param fn function|nn.Block
---@param ... any
---@return any ...
function substitutes.call(by_own, fn, ...)
  if next(by_own) == nil then return fn(...) end
  local outer, inner = current, {}
  for own, array in pairs(outer) do inner[own] = array end
  for own, array in pairs(by_own) do inner[own] = array end
  local _ <close> = defer(function() current = outer end)
  current = inner
  return core.call_without_yielding(fn, ...)
end

return substitutes
