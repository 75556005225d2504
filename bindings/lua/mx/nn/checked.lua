-- Has a block refuse values that its operators would truncate or misread.
local core = require "mx.core"
local nd = require "mx.nd"

local IS_WHOLE = { indices = true, lengths = true }

---The check is left out of symbols, and of files for MXNet.
---@param values any
---@param expect "probabilities"|"signs"|"indices"|"lengths"
---@return any values The check runs only if these are used.
return function(values, expect)
  if not core.is_array(values) then return values end
  if IS_WHOLE[expect] and not values.dtype:find "float" then return values end
  return nd._contrib_checked(values, expect)
end
