-- Lets mx.fit see which losses an objective calls, and on what.
local defer = require "mx.defer"

local calls = {}

---@class mx.loss.Call
---@field loss mx.Loss
---@field pred any
---@field label any
---@field losses any

local listed ---@type mx.loss.Call[]?

---Adds each call of a loss to `list`, until the result is closed.
---@param list mx.loss.Call[]
---@return table
function calls.list_in(list)
  local outer = listed
  local closer = defer(function() listed = outer end)
  listed = list
  return closer
end

---@param loss mx.Loss
---@param pred any
---@param label any
---@param ... any The results of the call, which are passed on.
---@return any ...
function calls.note(loss, pred, label, ...)
  if listed then listed[#listed + 1] = { loss = loss, pred = pred, label = label, losses = ... } end
  return ...
end

return calls
