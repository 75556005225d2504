-- mx.fit's class_weight, which scales each sample's loss by the weight of its class.
local core = require "mx.core"
local errors = require "mx.internal.errors"
local in_order = require "mx.fit.in_order"
local nd = require "mx.nd"

---@return mx.loss.Outputs
local function outputs_of(loss)
  local outputs = type(loss) == "table" and loss._outputs and loss:_outputs()
  if not outputs or not (outputs.kind == "binary" or loss.sparse_label) then
    errors.raise("fit: 'class_weight' needs a loss of mx.loss whose labels are classes, or yes and no; got %s",
      loss and errors.show(loss) or "an objective")
  end
  return outputs --[[@as mx.loss.Outputs]]
end

---As in scikit-learn: each class that occurs weighs as much in all, and the mean weight of a sample is 1.
---@param data any
---@param outputs mx.loss.Outputs
---@return table<integer, number> weights By class, from 0.
local function balance(data, outputs, batch_size)
  if type(data) == "function" then errors.raise "fit: as 'data' is a function, 'class_weight' must list the weights" end
  local counts, total, classes = {}, 0, 0
  core.with_seed(0, function()
    for parts in in_order("fit", data, batch_size) do
      for _, label in ipairs(parts[parts.n]:reshape { -1 }:totable()) do
        if label ~= outputs.ignore_label and label == label then
          local class = outputs.kind == "binary" and (label > 0.5 and 1 or 0) or label
          classes = classes + (counts[class] and 0 or 1)
          counts[class], total = (counts[class] or 0) + 1, total + 1
        end
      end
    end
  end)
  for class, count in pairs(counts) do counts[class] = total / (classes * count) end
  return counts
end

---@param settings table mx.fit's.
---@return fun(preds: mx.NDArray, labels: mx.NDArray): mx.NDArray weights Of the samples.
return function(settings)
  local outputs, given = outputs_of(settings.loss), settings.class_weight
  local balanced = given == "balanced" and balance(settings.data, outputs, settings.batch_size) or {}
  return function(preds, labels)
    local classes = outputs.kind == "binary" and 2 or preds.shape[outputs.axis % preds.ndim + 1]
    local list = given == "balanced" and {} or given
    for class = 1, given == "balanced" and classes or 0 do list[class] = balanced[class - 1] or 1 end
    if #list ~= classes then errors.raise("fit: 'class_weight' has %d weights, for %d classes", #list, classes) end
    local weights = nd.array(list, { dtype = preds.dtype == "float64" and "float64" or "float32", ctx = preds.ctx })
    return nd.take(weights, outputs.kind == "binary" and labels:gt(0.5) or labels)
  end
end
