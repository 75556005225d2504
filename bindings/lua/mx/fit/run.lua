-- The loop of mx.fit. Between any two steps, all that decides what happens next is in the objects that `save` names.
local Bar = require("mx.progress").Bar
local Learner = require "mx.fit.learner"
local Object = require "mx.class"
local Source = require "mx.fit.source"
local checkpoint = require "mx.checkpoint"
local coding = require "mx.data.coding"
local core = require "mx.core"
local errors = require "mx.errors"
local metric = require "mx.metric"
local parameters = require "mx.nn.parameters"
local report = require "mx.fit.report"
local saved_progress = require "mx.fit.progress"

local SECONDS_BETWEEN_SAVES, POINTS_ON_CURVE = 300, 400

---@class mx.fit.Run: mx.Object
---@field [string] any
---@overload fun(settings: table, given: table): mx.fit.Run
local Run = Object:extend "Run"

function Run:init(settings, given)
  self.settings, self.learner = settings, Learner(settings, given)
  self.data = Source("data", settings.data, settings)
  self.validation = settings.validation and Source("validation", settings.validation, settings)
  coding.check("fit: 'data' and 'validation'", settings.data, settings.validation)
  self.is_chief = settings.kvstore.rank == 0
  self.is_shown = settings.verbose and self.is_chief
  self.loss, self.metrics = metric.Loss(), metric.CompositeEvalMetric()
  if settings.metrics then self.metrics:add(settings.metrics) end
  self:choose_figures()
  self.progress = saved_progress.new()
end

-- Names the figures of an epoch, and finds the one that says which epoch is best.
function Run:choose_figures()
  local names, rises, settings = {}, {}, self.settings
  for _, prefix in ipairs { "", self.validation and "val_" or nil } do
    for _, each in ipairs { self.loss, table.unpack(self.metrics.metrics) } do
      local name = prefix .. each.name
      if rises[name] ~= nil then errors.raise("fit: two figures are named '%s'; give the metric a name", name) end
      names[#names + 1], rises[name] = name, each.higher_is_better or false
    end
  end
  self.figures, self.monitor = names, settings.monitor or self.validation and "val_loss" or "loss"
  if rises[self.monitor] == nil then
    errors.raise("fit: cannot monitor '%s'%s", self.monitor, errors.hint(self.monitor, names))
  end
  self.sign = (settings.mode == "max" or not settings.mode and rises[self.monitor]) and -1 or 1
end

function Run:say(format, ...)
  if self.is_shown then io.stdout:write(format:format(...), "\n"):flush() end
end

function Run:objects()
  local trainer = self.learner.trainer
  local schedule = trainer.optimizer.lr_scheduler
  schedule = type(schedule) == "table" and schedule.load_state and schedule or nil
  return { net = self.settings.net, trainer = trainer, data = self.data, schedule = schedule }
end

function Run:count_time()
  local now = core.time()
  self.progress.seconds, self.counted_at = self.progress.seconds + now - self.counted_at, now
end

function Run:save()
  self:count_time()
  self.saved_at = self.counted_at
  if not (self.settings.checkpoint and self.is_chief) then return end
  local entries = self:objects()
  entries.fit, entries.loss, entries.metrics = self.progress, self.loss:state(), self.metrics:state()
  checkpoint.save(self.settings.checkpoint, entries)
end

function Run:resume()
  local path = self.settings.checkpoint
  local data = checkpoint.load(path, self:objects())
  if not (data.fit and data.loss and data.metrics) then errors.raise("fit: '%s' was not saved by mx.fit", path) end
  if not saved_progress.fits(data.fit, self.figures, self.settings.net) then
    errors.raise("fit: '%s' is damaged, or stopped within an epoch of other metrics", path)
  end
  self.progress = data.fit
  self.loss:load_state(data.loss)
  self.metrics:load_state(data.metrics)
  local message = self:is_over() and "%s has finished this run, at step %d; to start again, pass resume = false"
      or "resuming from %s at step %d"
  self:say(message, path, self.progress.step)
end

---Whether a signal waits for the checkpoint. Other workers go on until the first one, which saves it, ends the job.
function Run:is_signalled() return self.signals and self.is_chief and core.deferred_signal() end

function Run:is_out_of_steps() return self.is_halted or self.progress.step >= (self.settings.max_steps or math.huge) end

function Run:has_lost_patience()
  local progress, patience = self.progress, self.settings.patience
  return patience and progress.best and #progress.history - progress.best.epoch >= patience or false
end

function Run:is_over()
  local is_between_epochs = self.data.done == 0 and not self.progress.row
  return #self.progress.history >= self.settings.epochs or self:has_lost_patience()
      or is_between_epochs and self:is_out_of_steps()
end

function Run:measure(losses, preds, labels)
  if losses.size == 0 then return end -- One rank's part of a short batch.
  self.loss:update(nil, losses)
  if preds then self.metrics:update(labels, preds) end
end

---Moves what has been measured into a row, which is the same on all ranks, so that they all stop together.
function Run:collect(row, prefix)
  local kv = self.settings.kvstore
  for _, each in ipairs { self.loss, table.unpack(self.metrics.metrics) } do
    if kv.num_workers > 1 then each:allreduce(kv) end
    row[prefix .. each.name] = select(2, each:get())
    each:reset()
  end
  return row
end

function Run:close_point()
  local curve = self.progress.curve
  if curve.count == 0 then return end
  table.insert(curve.steps, self.progress.step)
  table.insert(curve.losses, curve.sum / curve.count)
  curve.sum, curve.count = 0, 0
end

function Run:finish_step(loss)
  local settings, progress, curve = self.settings, self.progress, self.progress.curve
  self.learner:finish_step()
  progress.step = progress.step + 1
  curve.sum, curve.count = curve.sum + loss, curve.count + 1
  local steps = math.min(self.data.length / settings.accumulate * settings.epochs, settings.max_steps or math.huge)
  if curve.count >= steps / POINTS_ON_CURVE then self:close_point() end
  if settings.on_step and settings.on_step(progress.step, loss, self.learner.trainer) == true then
    self.is_halted = true
  end
end

function Run:is_save_due()
  local every = self.settings.checkpoint_every
  return every and self.progress.step % every == 0 or core.time() - self.saved_at > SECONDS_BETWEEN_SAVES
end

---Trains on the batches of one step.
---@return boolean has_more
function Run:step(bar)
  local mean, sum, count = self.loss, self.loss.sum_metric, self.loss.num_inst
  local parts, has_learnt
  for _ = 1, self.settings.accumulate do
    parts = self.data:next()
    if not parts then break end
    self:measure(self.learner:learn(parts))
    has_learnt = true
    if bar then bar:advance(1, mean) end
  end
  if mean.sum_metric - mean.sum_metric ~= 0 then
    errors.raise("fit: the loss of step %d is not finite; check the data, or lower the rate", self.progress.step + 1)
  end
  if has_learnt then self:finish_step((mean.sum_metric - sum) / math.max(mean.num_inst - count, 1)) end
  return parts ~= nil
end

---@return boolean is_whole False if the run has to stop within the epoch.
function Run:train(bar)
  local data = self.data
  -- A position is saved only strictly within an epoch, where every loader agrees on what comes next.
  local function is_within() return data.done > 0 and data.done < data.length end
  while not (is_within() and (self:is_signalled() or self:is_out_of_steps())) do
    if not self:step(bar) then return true end
    if is_within() and self:is_save_due() then self:save() end
  end
  return false
end

---Always draws the same random numbers, and leaves training's alone.
---@return boolean is_whole
function Run:validate(row)
  local source, is_whole = self.validation, false
  core.with_seed(0, function()
    local _ <close> = source:open()
    while not (is_whole or self:is_signalled()) do
      local parts = source:next()
      if parts then self:measure(self.learner:judge(parts)) else is_whole = true end
    end
  end)
  if is_whole then self:collect(row, "val_") end
  return is_whole
end

function Run:note_best(row)
  local best, value, settings = self.progress.best, row[self.monitor], self.settings
  if value ~= value or best and self.sign * (best.value - value) <= settings.min_delta then return end
  best = { epoch = row.epoch, value = value, weights = settings.keep_best and {} or nil }
  for name, array in pairs(best.weights and parameters.arrays(settings.net:collect_params()) or {}) do
    best.weights[name] = array:copy()
  end
  self.progress.best = best
end

function Run:write_files()
  local settings, progress = self.settings, self.progress
  if settings.log and self.is_chief then
    local columns = table.move(self.figures, 1, #self.figures, 5, { "epoch", "step", "seconds", "learning_rate" })
    report.save_log(settings.log, columns, progress.history)
  end
  if settings.plot and self.is_chief and progress.curve.steps[1] and progress.history[1] then
    report.save_plot(settings.plot, progress.curve, progress.history)
  end
end

function Run:finish_epoch(row, bar)
  local settings, progress = self.settings, self.progress
  self:count_time()
  row.seconds, progress.seconds, progress.row = progress.seconds, 0, nil
  progress.history[row.epoch] = row
  self:note_best(row)
  local line = report.line(self.figures, row)
  if bar then bar:finish(line) else self:say("epoch %d/%d  %s", row.epoch, settings.epochs, line) end
  if settings.on_epoch and settings.on_epoch(row, self.learner.trainer) == true then self.is_halted = true end
  self:write_files()
end

---An epoch that is cut short is saved as unfinished, so that a longer run goes on within it.
---@return boolean goes_on
function Run:epoch()
  local progress, data, is_whole = self.progress, self.data, true
  local number = #progress.history + 1
  local _ <close> = not progress.row and data:open() or nil
  local label = ("epoch %d/%d"):format(number, self.settings.epochs)
  local has_bar = self.is_shown and not progress.row
  local bar <close> = has_bar and Bar(data.length, label, "batches", { done = data.done }) or nil
  if not progress.row then
    is_whole = self:train(bar)
    if not is_whole then self:save() end
    if not is_whole and self:is_signalled() then return false end
    self:close_point()
    progress.row = self:collect({ epoch = number, step = progress.step }, "")
    progress.row.learning_rate = self.learner.trainer.learning_rate
  end
  if not self.validation or self:validate(progress.row) then
    self:finish_epoch(progress.row, bar)
  else -- The next run validates from the start.
    self.loss:reset()
    self.metrics:reset()
  end
  if is_whole then self:save() end
  return is_whole and not self:is_signalled()
end

---@return mx.History
function Run:carry_out()
  local settings = self.settings
  local _ <close> = self.learner:open()
  if settings.checkpoint and settings.resume and checkpoint.exists(settings.checkpoint) then self:resume() end
  self:write_files()
  -- Only the mxlua program has this. Closing it delivers the signal that came meanwhile.
  local signals <close> = settings.checkpoint and core.defer_signals and core.defer_signals()
  self.signals, self.counted_at, self.saved_at = signals, core.time(), core.time()
  local goes_on = true
  while goes_on and not self:is_over() do goes_on = self:epoch() end

  local history, best = self.progress.history, self.progress.best
  history.best_epoch, history.stopped_early = best and best.epoch, self:has_lost_patience()
  if self:is_signalled() then
    self:say("saved %s at step %d; run again to go on", settings.checkpoint, self.progress.step)
  elseif settings.keep_best and best and best.weights then
    parameters.take(settings.net:collect_params(), best.weights)
    self:say("keeping the weights of epoch %d, with %s %.4f", best.epoch, self.monitor, best.value)
  end
  return history
end

return Run
