-- Importers of losses.
local axes = require "mx.np.axes"
local common = require "mx.onnx.importers.common"
local nd = require "mx.nd"
local np = require "mx.np"

local importers = {} ---@type table<string, mx.onnx.Importer>

function importers.NegativeLogLikelihoodLoss(node)
  local ignored = node:int("ignore_index", false)
  local reduction = node:choice("reduction", "mean", common.words "mean none sum")
  common.settings(node, 3)
  return common.widened(function(log_probabilities, labels, class_weights)
    local counts = ignored and labels:ne(ignored) or nd.ones_like(labels)
    labels = labels * counts
    local picked = axes.reshape(nd.pick(log_probabilities, labels, { axis = 1, strict = true }), labels.shape)
    local weights = counts:astype(picked.dtype)
    if class_weights then weights = weights * common.take(class_weights, labels) end
    local losses = np.where(counts, -picked * weights, 0)
    if reduction == "none" then return losses end
    return reduction == "sum" and np.sum(losses) or np.sum(losses) / np.sum(weights)
  end)
end

function importers.SoftmaxCrossEntropyLoss(node)
  local loss_of = importers.NegativeLogLikelihoodLoss(node)
  return function(scores, labels, class_weights)
    local log_probabilities = nd.log_softmax(common.widen(scores), { axis = 1 })
    local loss = loss_of(log_probabilities, labels, class_weights)
    return common.cast(loss, scores.dtype), common.cast(log_probabilities, scores.dtype)
  end
end

return importers
