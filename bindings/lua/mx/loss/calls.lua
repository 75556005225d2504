-- Lets mx.fit see which losses an objective calls, and on what.
local core = require "mx.core"
local defer = require "mx.internal.defer"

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

-- Whether the loss would read `preds` as it does what it was given, were that a reshape of them.
local function may_be_reshaped(call, preds)
  local outputs, given = call.loss:_outputs(), call.pred
  if not (outputs and core.is_array(given) and core.is_array(preds) and given.size == preds.size) then return false end
  return not outputs.axis or outputs.axis == -1 and given.shape[given.ndim] == preds.shape[preds.ndim]
end

---Finds the loss that was given these predictions, perhaps in another shape.
---@param list mx.loss.Call[]
---@param preds any
---@return mx.Loss? loss
---@return mx.NDArray? reshaped What it was given, if that was another array: it counts only if this equals `preds`.
function calls.find(list, preds)
  for i = #list, 1, -1 do
    if list[i].pred == preds then return list[i].loss end
  end
  for _, call in ipairs(list) do
    if may_be_reshaped(call, preds) then return call.loss, call.pred:detach():reshape(preds.shape) end
  end
end

return calls
