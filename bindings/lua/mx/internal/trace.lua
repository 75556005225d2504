-- What library code has to know about being compiled or traced.
--
-- A compiled function runs its Lua on every call, so most code needs none of this. A static plan and an export see one
-- call only, so work that is done once, or on the host at every call, must say so.
local core = require "mx.core"
local defer = require "mx.internal.defer"

local trace = {}

---Functions to call, last first, once a call's kernels have run or failed. Closing the list does that.
---@class mx.trace.Endings
---@field [integer] fun(has_failed: boolean)
local Endings = {}

function Endings:__close(failure)
  for i = #self, 1, -1 do self[i](failure ~= nil) end
end

---@return mx.trace.Endings
function trace.new_endings() return setmetatable({}, Endings) end

---A call of a compiled function.
---@class mx.trace.Call: mx.trace.Endings
---@field skipped_passes integer The mask of those that are switched off.
---@field hooks function[]|false If it is static, what it has passed to `on_every_call`.
---@field outer mx.trace.Call|false
---@field has_backward? boolean
---@field has_step? boolean
local Call = {}

local latest = false ---@type mx.trace.Call|false
local epoch, variant, is_exporting = 0, "", false

function Call:__close(failure)
  latest = self.outer
  Endings.__close(self, failure)
end

---@param skipped_passes integer
---@param is_static boolean
---@return mx.trace.Call call To be closed after its kernels.
function trace.begin_call(skipped_passes, is_static)
  latest = setmetatable({ skipped_passes = skipped_passes, hooks = is_static and {}, outer = latest }, Call)
  return latest
end

---@return mx.trace.Call|false call The one whose kernels are being put off, if any.
function trace.call() return core.is_deferring() and latest end

---Runs `fn` with its kernels at once, and outside any plan, graph or vmap: to make parameters and states on first use.
---@param fn fun()
function trace.once(fn)
  if core.is_intercepted() or core.is_in_vmap() then core.under(nil, fn) else fn() end
end

---Runs `fn` now. A static plan calls it again before each replay.
---@param fn fun(endings: mx.trace.Endings) It may add to the list.
---@return mx.trace.Endings? endings In eager code, for the caller to close. A compiled function closes its own.
function trace.on_every_call(fn)
  local call = trace.call()
  local endings = call or trace.new_endings()
  if call and call.hooks then
    table.insert(call.hooks, fn)
    core.under(nil, fn, endings)
  else
    fn(endings)
  end
  return not call and endings or nil
end

---Whether a function is being compiled with this pass switched off.
---@param pass string
---@return boolean
function trace.skips(pass)
  local call = trace.call()
  if not call or call.skipped_passes == 0 then return false end
  for position, name in ipairs(core.optimizing_passes) do
    if name == pass then return call.skipped_passes >> position - 1 & 1 == 1 end
  end
  return false
end

---Calls `fn` under the current trace, which will be exported.
---@param fn function|nn.Block
---@param ... any
---@return any ...
function trace.as_export(fn, ...)
  local _ <close> = defer(function() is_exporting = false end)
  is_exporting = true
  return fn(...)
end

---If true, the graph will outlive this call: it may be given other batch sizes, or be trained again.
---@return boolean
function trace.is_exporting() return is_exporting end

---Says that an array which static plans may hold has been replaced, so that static plans are all made again.
function trace.invalidate() epoch = epoch + 1 end

---@return integer
function trace.epoch() return epoch end

---Names the global settings that change what a function computes. Each variant has static plans of its own.
---@param name? string
---@return string
function trace.variant(name)
  variant = name or variant
  return variant
end

return trace
