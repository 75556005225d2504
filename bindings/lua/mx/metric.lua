-- Running averages over batches, with MXNet's names: `metric:update(labels, preds)`, then `name, value = metric:get()`.
local Object = require "mx.class"
local Registry = require "mx.registry"
local arguments = require "mx.arguments"
local autograd = require "mx.autograd"
local core = require "mx.core"
local errors = require "mx.errors"
local nd = require "mx.nd"
local tables = require "mx.tables"

---@class mx.metric
local metric = {}

---@class mx.Metric: mx.Object
---@field name string
---@field sum_metric number
---@field num_inst integer
---@field higher_is_better? boolean
---@field score fun(self: mx.Metric, label: mx.NDArray, pred: mx.NDArray): mx.NDArray The values that are averaged.
---@field [string] any
local EvalMetric = Object:extend "EvalMetric"
EvalMetric._signature = { { "name", arguments.string, "metric" } }
metric.EvalMetric = EvalMetric

function EvalMetric:init(...)
  arguments.assign(self, self._signature, ...)
  self:reset()
end

function EvalMetric:reset() self.sum_metric, self.num_inst = 0, 0 end

---What has been counted so far, for a checkpoint: the numbers among the fields that are not options.
---@return table<string, number>
function EvalMetric:state()
  local state = {}
  for name, value in pairs(self) do state[name] = type(value) == "number" and value or nil end
  for _, option in ipairs(self._signature) do state[option[1]] = nil end
  return state
end

---@param state table<string, number>
function EvalMetric:load_state(state)
  arguments.check("load_state", arguments.by_name(arguments.figure), state)
  for name in pairs(self:state()) do self[name] = state[name] or self[name] end
end

---Adds what another metric like this one has counted.
---@param state table<string, number>
function EvalMetric:_merge(state)
  for name, value in pairs(state) do self[name] = self[name] + value end
end

---Makes the counts those of all the ranks of a store together. Every rank calls it.
---@param kv mx.KVStore
function EvalMetric:allreduce(kv)
  local own = self:state()
  local names = tables.sorted_keys(own)
  local all = nd.zeros({ kv.num_workers, #names }, { dtype = "float64" })
  for i, name in ipairs(names) do all[{ kv.rank + 1, i }] = own[name] end
  self:reset()
  for _, values in ipairs(kv:allreduce(all):totable() --[[@as number[][] ]]) do
    local state = {}
    for i, name in ipairs(names) do state[name] = math.tointeger(values[i]) or values[i] end
    self:_merge(state)
  end
end

local function total(array) return array:astype("float64"):sum():item() end

---Counts one batch.
---@param label mx.NDArray
---@param pred mx.NDArray
function EvalMetric:_add(label, pred)
  local scores = self:score(label, pred)
  self.sum_metric, self.num_inst = self.sum_metric + total(scores), self.num_inst + scores.size
end

---@param labels mx.NDArray|mx.NDArray[]|nil
---@param preds mx.NDArray|mx.NDArray[]
function EvalMetric:update(labels, preds)
  labels, preds = tables.as_list(labels), tables.as_list(preds)
  if #preds == 0 or #labels ~= #preds and not metric.Loss:has_instance(self) then
    errors.raise("%s: expected labels and predictions, got %d and %d arrays", self.__name, #labels, #preds)
  end
  local _ <close> = autograd.is_recording() and autograd.pause()
  for i, pred in ipairs(preds) do
    local label = labels[i]
    self:_add(core.is_array(label) and core.is_array(pred) and label:as_in_context(pred.ctx) or label, pred)
  end
end

---@return string name
---@return number value NaN before the first update.
function EvalMetric:get() return self.name, self.sum_metric / self.num_inst end

---@return {[1]: string, [2]: number}[]
function EvalMetric:get_name_value() return { { self:get() } } end

function EvalMetric:__tostring()
  local parts = {}
  for i, pair in ipairs(self:get_name_value()) do
    local name, value = pair[1], pair[2]
    parts[i] = value == value and ("%s %.4f"):format(name, value) or name .. " nan" -- C may give NaN a sign.
  end
  return table.concat(parts, "  ")
end

local registry = Registry("metric", EvalMetric)

---Lets `create`, and so `mx.fit`, find a subclass of `EvalMetric` by its name, in any case.
---@generic C
---@param class C
---@return C
function metric.register(class) return registry:add(class) end

---@param name string
---@param signature mx.Argument[]
---@param score? fun(self: mx.Metric, label: mx.NDArray, pred: mx.NDArray): mx.NDArray
---@return any
local function define(name, signature, score)
  return registry:add(EvalMetric:extend(name, { _signature = signature, score = score }))
end

local function named(name) return { "name", arguments.string, name } end

local function one_for_each(self, label, values, pred)
  if label.size == values.size then return label:reshape(values.shape) end
  local message = "%s: labels of shape %s do not fit predictions of shape %s"
  errors.raise(message, self.__name, errors.shape(label.shape), errors.shape(pred.shape))
end

---Predictions are scores along `axis`, or classes in the labels' shape.
metric.Accuracy = define("Accuracy", { { "axis", arguments.integer, 1 }, named "accuracy" }, function(self, label, pred)
  local has_scores = pred.size > label.size and pred.ndim > 1
  local classes = has_scores and pred:astype("float64"):argmax { axis = self.axis } or pred
  return classes:eq(one_for_each(self, label, classes, pred))
end)

---How often the label is among the `top_k` highest scores along the last axis.
metric.TopKAccuracy = define("TopKAccuracy", {
  { "top_k", arguments.count, 1 },
  named "top_k_accuracy",
}, function(self, label, pred)
  local best = nd.topk(pred, { k = math.min(self.top_k, pred.shape[pred.ndim]), dtype = "int64" })
  local rows = best:reshape { -1, best.shape[best.ndim] }
  return rows:eq(one_for_each(self, label, rows[{ {}, { 1, 1 } }], pred)):max { axis = 1 }
end)

---The mean of losses: `metric:update(nil, losses)`.
metric.Loss = define("Loss", { named "loss" }, function(_, _, losses) return losses end)

local function difference(self, label, pred) return pred:astype "float64" - one_for_each(self, label, pred, pred) end

metric.MAE = define("MAE", { named "mae" }, function(...) return difference(...):abs() end)
metric.MSE = define("MSE", { named "mse" }, function(...) return difference(...):square() end)
metric.RMSE = define("RMSE", { named "rmse" }, metric.MSE.score)

function metric.RMSE:get() return self.name, math.sqrt(self.sum_metric / self.num_inst) end

-- The probability that each prediction, along `axis`, gives its label.
local function likelihood(self, label, pred, axis)
  return nd.pick(pred, one_for_each(self, label, pred:slice_axis(axis, 0, 1), pred), { axis = axis, strict = true })
      :astype "float64"
end

local function surprise(self, label, pred) return -(likelihood(self, label, pred, -1) + self.eps):log() end

local EPS = { "eps", arguments.amount, 1e-12 }

---Predictions are probabilities, here and in the next two.
metric.CrossEntropy = define("CrossEntropy", { EPS, named "cross-entropy" }, surprise)
metric.NegativeLogLikelihood = define("NegativeLogLikelihood", { EPS, named "nll-loss" }, surprise)

metric.Perplexity = define("Perplexity", {
  { "ignore_label", arguments.integer, false },
  { "axis", arguments.integer, -1 },
  named "perplexity",
})

function metric.Perplexity:_add(label, pred)
  local counts = self.ignore_label and label:ne(self.ignore_label) or nd.ones_like(label)
  local each = likelihood(self, label * counts, pred, self.axis):maximum(1e-10):log()
  self.sum_metric = self.sum_metric - total(each * counts:reshape(each.shape))
  self.num_inst = self.num_inst + math.tointeger(total(counts))
end

function metric.Perplexity:get() return self.name, math.exp(self.sum_metric / self.num_inst) end

---A metric of the sums of two series x and y, and of their products. As in MXNet, "macro" averages its values on the
---batches, and "micro" takes it over all samples.
---@param series fun(self: mx.Metric, label: mx.NDArray, pred: mx.NDArray): mx.NDArray, mx.NDArray
---@param formula fun(sums: table<string, number>): number
local function of_sums(class_name, name, series, formula)
  local class = define(class_name, { named(name), { "average", arguments.one_of("macro", "micro"), "macro" } })
  class.higher_is_better = true

  function class:reset()
    EvalMetric.reset(self)
    self.n, self.x, self.y, self.xx, self.yy, self.xy, self.x0, self.y0 = 0, 0, 0, 0, 0, 0, 0, 0
  end

  function class:_add(label, pred)
    local x, y = series(self, label, pred)
    local sums = { n = x.size, x = total(x), y = total(y), xx = total(x * x), yy = total(y * y), xy = total(x * y) }
    for key, value in pairs(sums) do self[key] = self[key] + value end
    self.sum_metric, self.num_inst = self.sum_metric + formula(sums), self.num_inst + 1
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

local function correlation(s)
  local spread = (s.n * s.xx - s.x ^ 2) * (s.n * s.yy - s.y ^ 2)
  return spread > 0 and (s.n * s.xy - s.x * s.y) / math.sqrt(spread) or 0
end

-- Predictions are the scores of both classes, or the probability of class 1.
local function yes_or_no(self, label, pred)
  local has_scores = pred.size == 2 * label.size and pred.shape[pred.ndim] == 2
  local classes = (has_scores and pred:argmax { axis = -1 } or pred:gt(0.5)):astype "float64"
  label = one_for_each(self, label, classes, pred):astype "float64"
  if total(label:ne(0) * label:ne(1)) > 0 then errors.raise("%s: expected labels of 0 and 1", self.__name) end
  return label, classes
end

-- Both are measured from their first means, or the sums would cancel when they lie far from 0.
local function shifted(self, label, pred)
  label, pred = one_for_each(self, label, pred, pred):astype "float64", pred:astype "float64"
  if self.n == 0 and pred.size > 0 then self.x0, self.y0 = label:mean():item(), pred:mean():item() end
  return label - self.x0, pred - self.y0
end

metric.F1 = of_sums("F1", "f1", yes_or_no, function(s) return s.xy > 0 and 2 * s.xy / (s.x + s.y) or 0 end)
metric.MCC = of_sums("MCC", "mcc", yes_or_no, correlation)
metric.PearsonCorrelation = of_sums("PearsonCorrelation", "pearsonr", shifted, correlation)

metric.Accuracy.higher_is_better, metric.TopKAccuracy.higher_is_better = true, true

---From `feval(label, pred)`, which returns an array of scores, a number for the batch, or a sum and a count.
metric.CustomMetric = define("CustomMetric", { { "feval", arguments.callable }, named "custom" })

function metric.CustomMetric:_add(label, pred)
  local value, count = self.feval(label, pred)
  if type(value) ~= "number" then value, count = total(value), count or value.size end
  self.sum_metric, self.num_inst = self.sum_metric + value, self.num_inst + (count or 1)
end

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

function Composite:update(labels, preds) of_each(self, "update", labels, preds) end

function Composite:state() return of_each(self, "state") end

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
