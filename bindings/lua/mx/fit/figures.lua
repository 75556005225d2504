-- What mx.fit measures in an epoch: the loss, the objective's terms and the metrics, each of which is a figure in the
-- epoch's row. One of them, the monitor, says which epoch is best.
--
-- An objective names its terms only as it runs. So some methods take `terms`, the sorted names that have been seen,
-- which belong to the run's progress and are saved with it.
local Object = require "mx.internal.class"
local Terms = require "mx.fit.terms"
local errors = require "mx.internal.errors"
local metric = require "mx.metric"
local tables = require "mx.internal.tables"

---@class mx.fit.Figures: mx.Object
---@field names string[] Without the terms.
---@field monitor string
---@field sign integer 1 if a lower monitor is better, or else -1.
---@field rule string Such as "min val_loss".
---@field [string] any
---@overload fun(settings: table): mx.fit.Figures
local Figures = Object:extend "Figures"

---The other fields of a row.
Figures.COUNTERS = { "epoch", "step", "seconds", "learning_rate" }

function Figures:init(settings)
  self._settings, self.names = settings, {}
  self.loss, self.metrics, self.terms = metric.Loss(), metric.CompositeEvalMetric(), Terms()
  if settings.metrics then self.metrics:add(settings.metrics) end
  self.metrics:reset()
  local rises = {}
  for _, prefix in ipairs { "", settings.validation and "val_" or nil } do
    for _, each in ipairs { self.loss, table.unpack(self.metrics.metrics) } do
      local name = prefix .. each.name
      if rises[name] ~= nil then errors.raise("fit: two figures are named '%s'; give the metric a name", name) end
      rises[name] = each.higher_is_better or false
      self.names[#self.names + 1] = each._is_figure and name or nil
    end
  end
  self.monitor = settings.monitor or settings.validation and "val_loss" or "loss"
  if not settings.objective then self:_check_monitor(self.names) end -- Otherwise it may be a term.
  self.sign = (settings.mode == "max" or not settings.mode and rises[self.monitor]) and -1 or 1
  self.rule = (self.sign > 0 and "min " or "max ") .. self.monitor
end

---@param names string[]
function Figures:_check_monitor(names)
  if tables.set(names)[self.monitor] then return end
  errors.raise("fit: cannot monitor '%s'%s", self.monitor, errors.hint(self.monitor, names))
end

---@param terms string[]
---@return string[] names Of the figures, with the terms after each loss.
function Figures:columns(terms)
  local names = {}
  for _, figure in ipairs(self.names) do
    names[#names + 1] = figure
    local prefix = figure == "loss" and "" or figure == "val_loss" and "val_"
    for _, term in ipairs(prefix and terms or {}) do names[#names + 1] = prefix .. term end
  end
  return names
end

---@param by_name table<string, any>
---@param terms string[] Gains the names that it lacks.
function Figures:_note_terms(by_name, terms)
  local is_known = tables.set(terms)
  for _, name in ipairs(tables.sorted_keys(by_name)) do
    if not is_known[name] then
      local is_taken = tables.set(tables.join(Figures.COUNTERS, self.names))[name] or name:find "^val_"
      if is_taken then errors.raise("fit: the objective's term '%s' has the name of another figure", name) end
      terms[#terms + 1] = name
    end
  end
  table.sort(terms)
end

---@param outcome mx.fit.Outcome Of one batch.
---@param terms string[]
function Figures:measure(outcome, terms)
  self.loss:_merge { sum_metric = outcome.total, num_inst = outcome.count }
  if outcome.terms then
    self:_note_terms(outcome.terms, terms)
    self.terms:add(outcome.terms)
  end
  if not self._has_measured then self:_check_monitor(self:columns(terms)) end
  self._has_measured = true
  if outcome.preds and outcome.count > 0 then self.metrics:update(outcome.labels, outcome.preds, outcome.loss) end
end

---Moves what has been measured into a row, which is the same on all ranks, so that they all stop together.
---@param row table
---@param prefix string
---@param terms string[]
---@return table row
function Figures:collect(row, prefix, terms)
  local kv = self._settings.kvstore
  for _, each in ipairs { self.loss, table.unpack(self.metrics.metrics) } do
    if kv.num_workers > 1 then each:allreduce(kv) end
    row[prefix .. each.name] = select(2, each:get())
    each:reset()
  end
  local means = self._settings.objective and self.terms:take_means(kv) or {}
  self:_note_terms(means, terms)
  for name, mean in pairs(means) do row[prefix .. name] = mean end
  return row
end

function Figures:reset()
  self.loss:reset()
  self.metrics:reset()
  self.terms = Terms()
end

return Figures
