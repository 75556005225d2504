-- Figures over batches, with MXNet's names: `metric:update(labels, preds)`, then `name, value = metric:get()`.
local EvalMetric = require "mx.metric.base"
local Registry = require "mx.internal.registry"
local arguments = require "mx.internal.arguments"
local core = require "mx.core"
local nd = require "mx.nd"
local predictions = require "mx.metric.predictions"
local tallies = require "mx.metric.tallies"

---@class mx.metric
local metric = { EvalMetric = EvalMetric }

local registry = Registry("metric", EvalMetric)

---Lets `create`, and so `mx.fit`, find a subclass of `EvalMetric` by its name, in any case.
---@generic C
---@param class C
---@return C
function metric.register(class) return registry:add(class) end

---@param name string
---@param signature mx.Argument[]
---@param add fun(self: mx.Metric, label: mx.NDArray, pred: mx.NDArray, outputs?: mx.loss.Outputs)
---@return any
local function define(name, signature, add)
  return registry:add(EvalMetric:extend(name, { _signature = signature, _add = add }))
end

local function named(name) return { "name", arguments.string, name } end

local AXIS, IGNORE_LABEL = { "axis", arguments.integer, false }, { "ignore_label", arguments.integer, false }

---Predictions are scores along `axis`, which is 1 by default; or in the labels' shape, classes or probabilities of 1.
metric.Accuracy = define("Accuracy", { AXIS, named "accuracy", IGNORE_LABEL }, function(self, label, pred, outputs)
  local labels, guesses, counted = predictions.guesses(self, label, pred, outputs)
  self:_add_values(guesses:eq(labels) + 0 * guesses, counted) -- The sum passes NaN on.
end)

---How often the label is among the `top_k` highest scores along the last axis.
metric.TopKAccuracy = define("TopKAccuracy", {
  { "top_k", arguments.count, 1 },
  named "top_k_accuracy",
  IGNORE_LABEL,
}, function(self, label, pred, outputs)
  local batch = predictions.classes(self, label, pred, outputs, -1)
  local best = nd.topk(batch.scores, { axis = 1, k = math.min(self.top_k, batch.scores.shape[2]), dtype = "int64" })
  local hits = best:eq(batch.labels:expand_dims(1)):max { axis = 1 }
  self:_add_values(predictions.unless_nan(batch, hits), batch.counted)
end)

metric.Accuracy.higher_is_better, metric.TopKAccuracy.higher_is_better = true, true

---The mean of losses: `metric:update(nil, losses)`.
metric.Loss = define("Loss", { named "loss" }, function(self, _, losses) self:_add_values(losses) end)
metric.Loss._needs_labels = false

local function of_differences(formula)
  return function(self, ...)
    local label, pred, counted = predictions.numbers(self, ...)
    self:_add_values(formula(pred - label), counted)
  end
end

metric.MAE = define("MAE", { named "mae" }, of_differences(nd.abs))
metric.MSE = define("MSE", { named "mse" }, of_differences(nd.square))
metric.RMSE = define("RMSE", { named "rmse" }, of_differences(nd.square))

function metric.RMSE:get() return self.name, math.sqrt(self.sum_metric / self.num_inst) end

local function add_log_losses(self, label, pred, outputs)
  local batch = predictions.classes(self, label, pred, outputs, -1)
  self:_add_values(predictions.log_losses(self, batch), batch.counted)
end

local EPS = { "eps", arguments.amount, 1e-12 }

---Predictions are probabilities, here and in the next two, unless `update` is given their loss.
metric.CrossEntropy = define("CrossEntropy", { EPS, named "cross-entropy", IGNORE_LABEL }, add_log_losses)
metric.NegativeLogLikelihood = define("NegativeLogLikelihood", { EPS, named "nll-loss", IGNORE_LABEL }, add_log_losses)
metric.Perplexity = define("Perplexity", { IGNORE_LABEL, AXIS, named "perplexity" }, add_log_losses)

function metric.Perplexity:get() return self.name, math.exp(self.sum_metric / self.num_inst) end

---A metric of the sums of two series x and y, and of their products, over all samples. With `average = "macro"` it is
---the mean of its values on the batches, as in MXNet.
---@param series fun(self: mx.Metric, ...): mx.NDArray, mx.NDArray, mx.NDArray?
---@param formula fun(sums: table<string, number>): number
local function of_sums(class_name, name, series, formula)
  local signature = { named(name), { "average", arguments.one_of("macro", "micro"), "micro" } }
  local class = define(class_name, signature, function(self, ...)
    local x, y, counted = series(self, ...)
    if counted then x, y = x * counted, y * counted end
    local sums = { x = x, y = y, xx = x * x, yy = y * y, xy = x * y }
    for key, terms in pairs(sums) do sums[key] = terms:sum():item() end
    sums.n = counted and counted:sum():item() or x.size
    for key, value in pairs(sums) do self[key] = self[key] + value end
    self.sum_metric, self.num_inst = self.sum_metric + formula(sums), self.num_inst + 1
  end)
  class.higher_is_better = true

  function class:reset()
    EvalMetric.reset(self)
    self.n, self.x, self.y, self.xx, self.yy, self.xy, self.x0, self.y0 = 0, 0, 0, 0, 0, 0, 0, 0
  end

  -- The other's sums are moved to this one's origin.
  function class:_merge(other)
    if self.n == 0 then self.x0, self.y0 = other.x0, other.y0 end
    local n, dx, dy = other.n, other.x0 - self.x0, other.y0 - self.y0
    EvalMetric._merge(self, {
      sum_metric = other.sum_metric,
      num_inst = other.num_inst,
      n = n,
      x = other.x + n * dx,
      y = other.y + n * dy,
      xx = other.xx + dx * (2 * other.x + n * dx),
      yy = other.yy + dy * (2 * other.y + n * dy),
      xy = other.xy + dx * other.y + dy * other.x + n * dx * dy,
    })
  end

  function class:get()
    if self.average == "micro" and self.n > 0 then return self.name, formula(self) end
    return EvalMetric.get(self)
  end

  return class
end

---@param of_constant number The value if either series is constant.
local function correlation(of_constant)
  return function(s)
    local spread = (s.n * s.xx - s.x ^ 2) * (s.n * s.yy - s.y ^ 2)
    return spread <= 0 and of_constant or (s.n * s.xy - s.x * s.y) / math.sqrt(spread)
  end
end

-- Both are measured from their first means, or the sums would cancel when they lie far from 0.
local function centred(self, ...)
  local label, pred, counted = predictions.numbers(self, ...)
  if self.n == 0 then self.x0, self.y0 = label:mean():item(), pred:mean():item() end
  return label - self.x0, pred - self.y0, counted
end

local function f1(s) return s.xy == 0 and 0 or 2 * s.xy / (s.x + s.y) end

---Predictions are the scores of both classes, or the probability of class 1, here and in the next.
metric.F1 = of_sums("F1", "f1", predictions.yes_or_no, f1)
metric.MCC = of_sums("MCC", "mcc", predictions.yes_or_no, correlation(0))
metric.PearsonCorrelation = of_sums("PearsonCorrelation", "pearsonr", centred, correlation(0 / 0))

metric.AUC = registry:add(tallies.AUC, "roc_auc")
metric.Precision = registry:add(tallies.Precision)
metric.Recall = registry:add(tallies.Recall)
metric.R2 = registry:add(tallies.R2)
metric.ConfusionMatrix = registry:add(tallies.ConfusionMatrix, "confusion", "confusion_matrix")

---From `feval(label, pred)`, which returns an array of scores, the batch's mean, or a sum and a count.
metric.CustomMetric = define("CustomMetric", {
  { "feval", arguments.callable },
  named "custom",
}, function(self, label, pred)
  local value, count = self.feval(label, pred)
  if core.is_array(value) then
    value, count = value:astype "float64":sum():item(), count or value.size > 1 and value.size or nil
  end
  arguments.check(self.name, arguments.figure, value)
  if not count then
    count = core.is_array(label) and label.shape[1] or 1
    value = value * count
  end
  self.sum_metric, self.num_inst = self.sum_metric + value, self.num_inst + count
end)

---Several metrics that are updated together.
---@class mx.CompositeMetric: mx.Metric
---@field metrics mx.Metric[]
---@overload fun(metrics?: any[]): mx.CompositeMetric
local Composite = EvalMetric:extend "CompositeEvalMetric"
metric.CompositeEvalMetric = Composite

function Composite:init(metrics)
  self.name, self.metrics = "composite", {}
  for _, each in ipairs(metrics or {}) do self:add(each) end
end

---@param each any What `create` takes. Of a list, each item is added.
function Composite:add(each)
  each = metric.create(each)
  for _, member in ipairs(each.metrics or { each }) do table.insert(self.metrics, member) end
end

---Calls a method of each metric, and lists the first results.
local function of_each(self, method, ...)
  local results = {}
  for i, each in ipairs(self.metrics) do results[i] = each[method](each, ...) end
  return results
end

function Composite:reset() of_each(self, "reset") end

function Composite:update(labels, preds, loss) of_each(self, "update", labels, preds, loss) end

function Composite:state() return of_each(self, "state") end

function Composite:_merge(states)
  for i, each in ipairs(self.metrics) do each:_merge(states[i] or {}) end
end

function Composite:allreduce(kv)
  for _, each in ipairs(self.metrics) do each:allreduce(kv) end
end

function Composite:load_state(states)
  arguments.check("load_state", arguments.list_of(arguments.any), states)
  for i, each in ipairs(self.metrics) do each:load_state(states[i] or {}) end
end

function Composite:get_name_value()
  local list = {}
  for i, each in ipairs(self.metrics) do list[i] = { each:get() } end
  return list
end

---@return any names
---@return any values
function Composite:get()
  local names, values = {}, {}
  for i, each in ipairs(self.metrics) do names[i], values[i] = each:get() end
  return names, values
end

registry:add(metric.Accuracy, "acc")
registry:add(metric.TopKAccuracy, "top_k_accuracy", "top_k_acc")
registry:add(metric.CrossEntropy, "ce")
registry:add(metric.NegativeLogLikelihood, "nll_loss")
registry:add(metric.PearsonCorrelation, "pearsonr")
registry:add(Composite, "composite")

---@param what any A name such as "accuracy", a function for CustomMetric, a metric, or a list of these.
---@param ... any For the constructor.
---@return mx.Metric
function metric.create(what, ...)
  if EvalMetric:has_instance(what) then return what end
  if type(what) == "function" then return metric.CustomMetric(what, ...) end
  if type(what) == "table" and what[1] then return Composite(what) end
  return registry:find(what)(...)
end

return metric
