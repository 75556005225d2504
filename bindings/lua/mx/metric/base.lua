-- The base of metrics: a running mean of scores, which can be saved, and summed over ranks.
local Object = require "mx.internal.class"
local arguments = require "mx.internal.arguments"
local autograd = require "mx.autograd"
local core = require "mx.core"
local errors = require "mx.internal.errors"
local nd = require "mx.nd"
local tables = require "mx.internal.tables"

---@class mx.Metric: mx.Object
---@field name string
---@field sum_metric number
---@field num_inst integer
---@field higher_is_better? boolean
---@field _is_figure boolean Whether its value is one number.
---@field score fun(self: mx.Metric, label: mx.NDArray, pred: mx.NDArray): mx.NDArray The values that are averaged.
---@field [string] any
local EvalMetric = Object:extend "EvalMetric"
EvalMetric._signature, EvalMetric._needs_labels = { { "name", arguments.string, "metric" } }, true
EvalMetric._is_figure = true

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
  for name, value in pairs(state) do self[name] = (self[name] or 0) + value end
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

---Adds values to the mean.
---@param values mx.NDArray
---@param counted? mx.NDArray 0 for each that is left out.
function EvalMetric:_add_values(values, counted)
  values = values:astype "float64"
  if counted then values = nd.where(counted, values, nd.zeros_like(values)) end
  local count = counted and math.tointeger(counted:sum():item()) or values.size
  self.sum_metric, self.num_inst = self.sum_metric + values:sum():item(), self.num_inst + count
end

---Counts one batch.
---@param label mx.NDArray
---@param pred mx.NDArray
---@param _ mx.loss.Outputs?
function EvalMetric:_add(label, pred, _) self:_add_values(self:score(label, pred)) end

---@param labels mx.NDArray|mx.NDArray[]|nil
---@param preds mx.NDArray|mx.NDArray[]
---@param loss? mx.Loss The loss that takes these predictions, from which a metric learns that they are logits.
function EvalMetric:update(labels, preds, loss)
  labels, preds = tables.as_list(labels), tables.as_list(preds)
  if #preds == 0 or #labels ~= #preds and self._needs_labels then
    errors.raise("%s: expected labels and predictions, got %d and %d arrays", self.__name, #labels, #preds)
  elseif loss ~= nil and not (type(loss) == "table" and loss._outputs) then
    errors.raise("%s: expected a loss of mx.loss after the predictions, got %s", self.__name, errors.show(loss))
  end
  local _ <close> = autograd.is_recording() and autograd.pause()
  for i, pred in ipairs(preds) do
    local label, is_array = labels[i], core.is_array(pred)
    if is_array and core.is_array(label) then label = label:as_in_context(pred.ctx) end
    if not is_array or pred.size > 0 then self:_add(label, pred, loss and loss:_outputs()) end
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
    local name, value = pair[1], pair[2] --[[@as any]]
    local shown = core.is_array(value) and errors.shape(value.shape) or value == value and ("%.4f"):format(value)
    parts[i] = ("%s %s"):format(name, shown or "nan") -- C may give NaN a sign.
  end
  return table.concat(parts, "  ")
end

return EvalMetric
