-- Checks tables of named options, as the binding does for operators.
local errors = require "mx.internal.errors"

local options = {}

---Refuses anything but nil or a table whose keys are all among `known`.
---@param who string
---@param given table?
---@param known string[]
---@return table given Never nil.
function options.check(who, given, known)
  if given ~= nil and type(given) ~= "table" then
    errors.raise("%s: expected a table of options, got %s", who, type(given))
  end
  for key in pairs(given or {}) do
    local is_known = false
    for _, name in ipairs(known) do
      is_known = is_known or name == key
    end
    if not is_known then
      local hint = errors.suggestion(key, known)
      hint = hint ~= "" and hint or "; it takes " .. table.concat(known, ", ")
      errors.raise("%s: unknown option '%s'%s", who, tostring(key), hint)
    end
  end
  return given or {}
end

return options
