-- The setting of mixed precision, and casts for library code. An operator's inputs are cast in C.
local core = require "mx.core"
local defer = require "mx.internal.defer"
local trace = require "mx.internal.trace"

local casts = {}

local narrow ---@type string? The 16-bit dtype, while mixed precision is on.
local suspensions = 0

---Converts between float32 and the 16-bit dtype. Any other value, or dtype, leaves `value` as it is.
---@param value any
---@param dtype string|false
---@return any
function casts.to(value, dtype)
  local from = narrow and core.is_array(value) and value.dtype
  local is_due = from and (from == narrow and dtype == "float32" or from == "float32" and dtype == narrow)
  return is_due and core.operators.Cast(value, dtype) or value
end

---@param ... any
---@return any ... With float32 in place of the 16-bit dtype.
function casts.widen(...)
  if not narrow then return ... end
  local values = table.pack(...)
  for i = 1, values.n do values[i] = casts.to(values[i], "float32") end
  return table.unpack(values, 1, values.n)
end

---@param dtype string "float32" switches mixed precision off.
function casts.choose(dtype)
  narrow = dtype ~= "float32" and dtype or nil
  trace.variant(narrow or "")
  core.set_mixed_precision(narrow, true)
end

---Keeps products in float32, as a saved graph is for any machine.
---@return table guard Closing it ends that.
function casts.suspend_narrowing()
  local guard = defer(function()
    suspensions = suspensions - 1
    core.set_mixed_precision(narrow, suspensions == 0)
  end)
  suspensions = suspensions + 1
  core.set_mixed_precision(narrow, false)
  return guard
end

return casts
