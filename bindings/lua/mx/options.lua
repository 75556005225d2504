-- Checks tables of named options, as the binding does for operators.
local core = require "mx.core"

local options = {}

---Gives "; did you mean 'x'?" for the nearest of `names`, or "".
---@param wrong any
---@param names string[]
---@return string
function options.hint(wrong, names)
  local nearest = core.suggest(tostring(wrong), names)
  return nearest and ("; did you mean '%s'?"):format(nearest) or ""
end

---@param map table<string, any>
---@param kind? type Leaves out keys of any other type.
---@return string[] keys In order.
function options.sorted_keys(map, kind)
  local keys = {}
  for key in pairs(map) do
    keys[#keys + 1] = (not kind or type(key) == kind) and key or nil
  end
  table.sort(keys)
  return keys
end

---Refuses anything but nil or a table whose keys are all among `known`.
---@param who string
---@param given table?
---@param known string[]
---@return table given Never nil.
function options.check(who, given, known)
  if given ~= nil and type(given) ~= "table" then
    core.raise(("%s: expected a table of options, got %s"):format(who, type(given)))
  end
  for key in pairs(given or {}) do
    local is_known = false
    for _, name in ipairs(known) do
      is_known = is_known or name == key
    end
    if not is_known then
      local hint = options.hint(key, known)
      hint = hint ~= "" and hint or "; it takes " .. table.concat(known, ", ")
      core.raise(("%s: unknown option '%s'%s"):format(who, tostring(key), hint))
    end
  end
  return given or {}
end

return options
