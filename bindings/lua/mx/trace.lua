-- How library code stays right when it is traced: by marking the work that belongs to the host.
local core = require "mx.core"
local defer = require "mx.defer"

local trace = {}

---What is gathered about a function while it is traced.
---@class mx.trace.Notes
---@field hooks function[] What it passed to `on_every_call`.
---@field endings? mx.trace.Endings Those of the call that traces it.
---@field guards mx.compile.Guards
---@field skipped_passes integer The mask of those that are switched off.

local notes ---@type mx.trace.Notes?
local epoch, variant, is_exporting = 0, "", false

---Runs `fn` now, untraced, and never again: for making parameters and optimizer states on first use.
---@param fn fun()
function trace.once(fn)
  if core.is_tracing() then core.under(nil, fn) else fn() end
end

---Functions to call, last first, once a call's kernels have run or failed. Closing the list does that.
---@class mx.trace.Endings
---@field [integer] fun(has_failed: boolean)
local Endings = {}

function Endings:__close(failure)
  for i = #self, 1, -1 do self[i](failure ~= nil) end
end

---@return mx.trace.Endings
function trace.new_endings() return setmetatable({}, Endings) end

---Runs `fn` now, untraced. A compiled function that was tracing calls it again before each replay.
---@param fn fun(endings: mx.trace.Endings) It may add to the list.
---@return mx.trace.Endings? endings In eager code, for the caller to close. A compiled function closes its own.
function trace.on_every_call(fn)
  local own = core.is_tracing() and notes
  local endings = own and own.endings or trace.new_endings()
  if own then table.insert(own.hooks, fn) end
  trace.once(function() fn(endings) end)
  return not own and endings or nil
end

---Calls `fn` under the current trace.
---@param own mx.trace.Notes
---@param fn function
---@param ... any
---@return table results Packed.
function trace.with_notes(own, fn, ...)
  local outer = notes
  local _ <close> = defer(function() notes = outer end)
  notes = own
  return table.pack(fn(...))
end

---@return mx.compile.Guards? guards Of the function that is being compiled, if any.
function trace.guards() return notes and core.is_tracing() and notes.guards or nil end

---Whether a function is being traced with this pass switched off.
---@param pass string
---@return boolean
function trace.skips(pass)
  if not notes then return false end
  for position, name in ipairs(core.optimizing_passes) do
    if name == pass then return notes.skipped_passes >> position - 1 & 1 == 1 end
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

---Says that an array which plans may hold has been replaced, so that they are all traced again.
function trace.invalidate() epoch = epoch + 1 end

---@return integer
function trace.epoch() return epoch end

---Names the global settings that change what a function computes. Each variant has plans of its own.
---@param name? string
---@return string
function trace.variant(name)
  variant = name or variant
  return variant
end

return trace
