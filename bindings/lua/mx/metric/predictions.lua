-- Reads a batch's labels and predictions for a metric. The loss that takes them says what they stand for; without it,
-- only what has one meaning is accepted.
local core = require "mx.core"
local errors = require "mx.internal.errors"
local nd = require "mx.nd"
local shapes = require "mx.loss.shapes"

local predictions = {}

---A batch as (outer, classes, inner) scores. A yes or no is two classes.
---@class mx.metric.Classes
---@field scores mx.NDArray
---@field link "logit"|"log"|"identity"|"margin" As in mx.loss.Outputs.
---@field labels mx.NDArray (outer, inner) classes, as float64.
---@field distributions? mx.NDArray Like the scores, if the labels came that way.
---@field counted? mx.NDArray Like the labels: 0 for each that is ignored.

local LEAST_PROBABILITY, ROUNDING, TOLERANCE = 1e-10, 1e-5, 1e-2
local PASS_THE_LOSS = "for logits, pass their loss too, as in update(labels, preds, loss)"

local function check_arrays(metric, label, pred)
  if core.is_array(label) and core.is_array(pred) then return end
  errors.raise("%s: expected arrays, got %s and %s", metric.__name, errors.show(label), errors.show(pred))
end

local function refuse_shapes(metric, label, pred, advice)
  local message = "%s: labels of shape %s do not fit predictions of shape %s%s"
  errors.raise(message, metric.__name, errors.shape(label.shape), errors.shape(pred.shape), advice or "")
end

local function paired(metric, label, pred)
  if not shapes.pair_up(label.shape, pred.shape) then refuse_shapes(metric, label, pred) end
  return label:astype "float64":reshape(pred.shape)
end

local function any(flags) return flags:max():item() ~= 0 end

---@return number|false value One that is not a probability.
local function find_improbable(values)
  local least, most = values:min():item(), values:max():item()
  return least < -ROUNDING and least or most > 1 + ROUNDING and most
end

local function check_probabilities(metric, values, what, advice)
  local found = find_improbable(values)
  if found then errors.raise("%s: expected %s from 0 to 1, got %g%s", metric.__name, what, found, advice) end
end

---@return mx.NDArray labels With 0 for those that are ignored.
---@return mx.NDArray? counted
local function without_ignored(metric, labels, outputs)
  local ignored = metric.ignore_label or outputs and outputs.ignore_label
  if not ignored then return labels end
  local counted = labels:ne(ignored)
  return labels * counted, counted
end

local function check_classes(metric, labels, count)
  local is_bad = labels:ne(labels:clip(0, count - 1):floor())
  if not any(is_bad) then return end
  local bad = labels:reshape { -1 }:item(math.tointeger(is_bad:reshape { -1 }:argmax { axis = 0 }:item()) + 1)
  local expected = count == 2 and "of 0 and 1" or ("that are whole numbers from 0 to %d"):format(count - 1)
  local advice = metric.ignore_label == false and "; 'ignore_label' leaves one out" or ""
  errors.raise("%s: expected labels %s, got %g%s", metric.__name, expected, bad, advice)
end

local function wide(pred) return pred.dtype == "float32" and pred or pred:astype "float64" end

---@return mx.metric.Classes
local function of_yes_or_no(metric, label, pred, outputs)
  local link, is_binary = outputs and outputs.link or "identity", outputs and outputs.kind == "binary"
  local labels, counted = without_ignored(metric, paired(metric, label, pred):reshape { -1, 1 }, outputs)
  if not is_binary then
    check_classes(metric, labels, 2)
  elseif outputs.is_signed then
    labels = labels:gt(0)
  else
    check_probabilities(metric, labels, "labels", "")
  end
  if not outputs then check_probabilities(metric, pred, "probabilities", "; " .. PASS_THE_LOSS) end
  local yes = pred:astype "float64":reshape { -1, 1 }
  if link == "log" then yes, link = yes:exp(), "identity" end
  return {
    scores = nd.stack(link == "identity" and 1 - yes or nd.zeros_like(yes), yes, { axis = 1 }),
    link = link,
    labels = labels:gt(0.5),
    distributions = nd.stack(1 - labels, labels, { axis = 1 }),
    counted = counted,
  }
end

---@return integer[] rest The shape without that axis.
---@return integer[] split (outer, classes, inner).
local function split_at(shape, axis)
  local at, rest, split = axis % #shape + 1, {}, { 1, 1, 1 }
  for i, length in ipairs(shape) do
    local part = i < at and 1 or i == at and 2 or 3
    split[part], rest[#rest + 1] = split[part] * length, i ~= at and length or nil
  end
  return rest, split
end

local function has_axis(pred, axis) return axis >= -pred.ndim and axis < pred.ndim end

local function fits_along(label, pred, axis)
  return has_axis(pred, axis) and shapes.pair_up(label.shape, (split_at(pred.shape, axis)))
end

local function could_be_last(label, pred) return pred.shape[pred.ndim] > 1 and fits_along(label, pred, -1) end

local function sums_to_one(values, axis)
  return not any((values:astype "float64":sum { axis = axis } - 1):abs():gt(TOLERANCE)) and values:min():item() >= 0
end

---Labels in the shape of the predictions are distributions over classes, or else a yes or no each.
---@param axes integer[] Where the classes may be.
---@return integer? axis Nil for yes or no.
local function axis_of_distributions(label, pred, outputs, axes)
  if outputs and outputs.kind ~= "numbers" then return outputs.kind == "classes" and axes[1] or nil end
  for _, axis in ipairs(pred.ndim > 1 and axes or {}) do
    local has_classes = has_axis(pred, axis) and pred.shape[axis % pred.ndim + 1] > 1
    if has_classes and sums_to_one(label, axis) and (outputs or sums_to_one(pred, axis) or find_improbable(pred)) then
      return axis
    end
  end
end

---@param metric mx.Metric
---@param label mx.NDArray
---@param pred mx.NDArray
---@param outputs? mx.loss.Outputs
---@param usual_axis integer Of the classes, unless the metric or the loss names one.
---@return mx.metric.Classes
function predictions.classes(metric, label, pred, outputs, usual_axis)
  check_arrays(metric, label, pred)
  local named_axis = metric.axis or outputs and outputs.axis
  local axis, is_dense = named_axis or pred.ndim == 1 and 0 or usual_axis, label.size == pred.size
  if is_dense then
    label = paired(metric, label, pred)
    axis = axis_of_distributions(label, pred, outputs, named_axis and { axis } or { axis, -axis })
    if not axis then return of_yes_or_no(metric, label, pred, outputs) end
  elseif not fits_along(label, pred, axis) then
    refuse_shapes(metric, label, pred, pred.ndim > 2 and (", with the classes on axis %d"):format(axis))
  elseif not named_axis and axis == 1 and pred.ndim > 2 and could_be_last(label, pred) then
    refuse_shapes(metric, label, pred, " in one way only; give the 'axis' of the classes")
  end
  local _, split = split_at(pred.shape, axis)
  local batch = { scores = wide(pred):reshape(split), link = outputs and outputs.link or "identity" }
  if is_dense and split[2] > 1 then
    batch.distributions = label:reshape(split)
    batch.labels = batch.distributions:argmax { axis = 1 }
  else
    local labels = label:astype "float64":reshape { split[1], split[3] }
    batch.labels, batch.counted = without_ignored(metric, labels, outputs)
    check_classes(metric, batch.labels, split[2])
  end
  return batch
end

---@param batch mx.metric.Classes
---@param values mx.NDArray One for each label.
---@return mx.NDArray values As float64, and NaN where a score is.
function predictions.unless_nan(batch, values)
  return values:astype "float64" + 0 * batch.scores:max { axis = 1 }:sign()
end

local function best_classes(batch) return predictions.unless_nan(batch, batch.scores:argmax { axis = 1 }) end

-- Whole numbers, which may be the signs -1 and 1.
local function are_classes(pred)
  return not pred.dtype:find "float" or not any(pred:ne(pred:floor())) and pred:min():item() >= -1
end

---@param metric mx.Metric
---@param label mx.NDArray
---@param pred mx.NDArray
---@param outputs? mx.loss.Outputs
---@return mx.NDArray labels
---@return mx.NDArray guesses The class that is predicted for each.
---@return mx.NDArray? counted
---@return integer? classes How many there are, if the predictions show that.
function predictions.guesses(metric, label, pred, outputs)
  check_arrays(metric, label, pred)
  if not outputs and label.size == pred.size and are_classes(pred) then
    local labels, counted = without_ignored(metric, paired(metric, label, pred))
    return labels, pred:astype "float64", counted
  end
  local batch = predictions.classes(metric, label, pred, outputs, 1)
  return batch.labels, best_classes(batch), batch.counted, batch.scores.shape[2]
end

local ANY_SCORE = { kind = "binary", link = "logit" }

---Scores by which to rank the samples. Without a loss, those that are not probabilities are taken for logits.
---@param metric mx.Metric
---@param label mx.NDArray
---@param pred mx.NDArray
---@param outputs? mx.loss.Outputs
---@return mx.NDArray labels
---@return mx.NDArray scores float64, with a row for each label, and a column for each class; or of two, for class 1.
---@return mx.NDArray? counted
function predictions.rankings(metric, label, pred, outputs)
  check_arrays(metric, label, pred)
  if not outputs and label.size == pred.size and (pred.ndim == 1 or pred.shape[pred.ndim] == 1) then
    check_classes(metric, (without_ignored(metric, label:astype "float64")), 2)
    outputs = ANY_SCORE
  end
  local batch = predictions.classes(metric, label, pred, outputs, -1)
  local scores = batch.scores:astype "float64":transpose { 0, 2, 1 }:reshape { -1, batch.scores.shape[2] }
  local are_probabilities = batch.link == "identity" and (outputs or sums_to_one(scores, 1))
  if scores.shape[2] == 2 then
    scores = are_probabilities and scores[{ {}, { 2, 2 } }] or scores[{ {}, { 2, 2 } }] - scores[{ {}, { 1, 1 } }]
  elseif not are_probabilities then
    scores = scores:log_softmax { axis = 1 }
  end
  return batch.labels:astype "float64", scores, batch.counted
end

---`guesses`, of which there must be two kinds.
---@param metric mx.Metric
---@param label mx.NDArray
---@param pred mx.NDArray
---@param outputs? mx.loss.Outputs
---@return mx.NDArray labels, mx.NDArray guesses, mx.NDArray? counted
function predictions.yes_or_no(metric, label, pred, outputs)
  local batch = predictions.classes(metric, label, pred, outputs, -1)
  if batch.scores.shape[2] ~= 2 then
    errors.raise("%s: expected two classes, got predictions of shape %s", metric.__name, errors.shape(pred.shape))
  end
  return batch.labels, best_classes(batch), batch.counted
end

---@param metric mx.Metric
---@param batch mx.metric.Classes
---@return mx.NDArray losses For each label, minus the log of its probability.
function predictions.log_losses(metric, batch)
  local scores, link, along = batch.scores, batch.link, { axis = 1 }
  if link == "margin" then errors.raise("%s: the scores of a hinge loss are not probabilities", metric.__name) end
  if link == "identity" then check_probabilities(metric, scores, "probabilities", "; " .. PASS_THE_LOSS) end
  if link == "logit" and not batch.distributions then
    return nd._contrib_softmax_cross_entropy_with_logits(scores, batch.labels, along)
  end
  local logs = (batch.distributions and scores or nd.pick(scores, batch.labels, along)):astype "float64"
  if link == "logit" then logs = logs:log_softmax(along) end
  if link == "identity" then logs = (metric.eps and logs + metric.eps or logs:maximum(LEAST_PROBABILITY)):log() end
  if not batch.distributions then return -logs end
  return nd.where(batch.distributions, batch.distributions * logs, nd.zeros_like(logs)):sum(along):negative()
end

---@param metric mx.Metric
---@param label mx.NDArray
---@param pred mx.NDArray
---@param outputs? mx.loss.Outputs
---@return mx.NDArray labels
---@return mx.NDArray estimates Of the labels, in their own units. Both are float64, and of one shape.
---@return mx.NDArray? counted
function predictions.numbers(metric, label, pred, outputs)
  check_arrays(metric, label, pred)
  local labels, counted = without_ignored(metric, paired(metric, label, pred), outputs)
  pred = pred:astype "float64"
  if not outputs or outputs.link == "identity" or outputs.link == "margin" then return labels, pred, counted end
  if outputs.link == "log" then return labels, pred:exp(), counted end
  if outputs.kind == "classes" then return labels, pred:softmax { axis = outputs.axis }, counted end
  return outputs.is_signed and labels:gt(0) or labels, pred:sigmoid(), counted
end

return predictions
