-- A classifier's labels, which its configuration holds, and the scores that `classify` gives them.
local Model = require "mx.models.model"
local arguments = require "mx.internal.arguments"
local errors = require "mx.internal.errors"
local nd = require "mx.nd"
local tables = require "mx.internal.tables"

---@class mx.Prediction
---@field label string
---@field id integer The label's place, from 0.
---@field score number

local labels = { methods = {} }

---The names of the labels, in the order of the model's outputs.
---@return string[]
function labels.methods:labels()
  Model:_expect_self(self, "labels")
  local config, names = self.config, {}
  local is_timm = not config.model_type
  for id = 0, (is_timm and config.num_classes or #tables.sorted_keys(config.id2label)) - 1 do
    local named = is_timm and config.label_names or config.id2label
    local name = type(named) == "table" and (named[tostring(id)] or named[id + 1])
    names[id + 1] = name and tostring(name) or "LABEL_" .. id
  end
  return names
end

---Names the labels, for `classify` and `save`.
---@param names string[] In the order of the model's outputs.
---@return mx.Model self
function labels.methods:set_labels(names)
  arguments.check("set_labels", arguments.list_of(arguments.string, #labels.methods.labels(self)), names)
  local config = self.config
  if config.model_type then
    config.id2label, config.label2id = {}, {}
    for i, name in ipairs(names) do config.id2label[tostring(i - 1)], config.label2id[name] = name, i - 1 end
  else
    config.label_names, config.label_descriptions = tables.join(names), nil
  end
  return self
end

---Turns logits into scores as transformers' pipelines do, unless a cross-encoder has an activation of its own.
---@param model mx.Model
---@param logits mx.NDArray (samples, labels)
---@return mx.NDArray
function labels.scores(model, logits)
  local problem = model.config.problem_type
  if model._score_activation then return model._score_activation(logits) end
  if problem == "regression" or #logits == 0 then return logits end
  return (logits.shape[2] == 1 or problem == "multi_label_classification") and nd.sigmoid(logits) or logits:softmax()
end

---@param model mx.Model
---@param logits mx.NDArray (samples, labels)
---@return mx.Prediction[] predictions The best label of each sample.
---@return mx.NDArray scores
function labels.predict(model, logits)
  local scores, names, predictions = labels.scores(model, logits), model:labels(), {}
  if #logits == 0 then return predictions, scores end
  local best = logits:argmax(1)
  local best_scores = scores:pick(best, { axis = 1 }):totable()
  for i, place in ipairs(best:totable()) do
    local id, score = math.tointeger(place), best_scores[i]
    if score ~= score then errors.raise("classify: the model gave NaN for sample %d", i) end
    predictions[i] = { label = names[id + 1], id = id, score = score }
  end
  return predictions, scores
end

return labels
