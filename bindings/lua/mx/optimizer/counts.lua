-- The host's part of an optimizer's step: counting it, and writing the settings that follow from the counts.
--
-- The rate is a Lua function of the count, so a step is counted before its kernels run. If they skip it or fail, the
-- count is taken back. They say which in a receipt: an array that stays 0 unless the update is applied.
local core = require "mx.core"
local layout = require "mx.optimizer.layout"
local nd = require "mx.nd"
local trace = require "mx.internal.trace"

local counts = {}

local RATE, FOR_ALL, FOR_EACH = layout.RATE, layout.FOR_ALL, layout.FOR_EACH
local NOT_APPLIED = { 0 }

---@class mx.OptimizerStep
---@field settings mx.NDArray
---@field receipt mx.NDArray|false Without one, the update is applied unless there is an error.
---@field endings? mx.trace.Endings Of an eager step: close them after the update.

---The steps that a trainer has applied. No parameter need have had them all, as some may have been frozen.
---@alias mx.StepCount {count: integer}

---@return number[] settings Of the next step.
---@return integer num_update After it.
local function list_settings(optimizer, parameters, states, batch_size, steps)
  local values = { 0, optimizer.wd, optimizer.rescale_grad / batch_size, optimizer.clip_gradient or -1,
    optimizer:_coefficients() }
  local at, most = FOR_ALL, math.max(optimizer.num_update, steps.count + 1)
  for i = 1, #parameters do
    local parameter, count = parameters[i], states[i].count + 1
    if count > most then most = count end
    values[at + 1], values[at + 2], values[at + 3], at = parameter.lr_mult, parameter.wd_mult, count, at + FOR_EACH
  end
  values[RATE] = optimizer:_rate_of(most)
  return values, most
end

local function add_to_counts(states, steps, change)
  for i = 1, #states do states[i].count = states[i].count + change end
  steps.count = steps.count + change
end

local function arrays_for(optimizer, size, ctx)
  local settings = optimizer._settings
  if not settings or settings.size ~= size or settings.ctx ~= ctx then
    trace.once(function()
      optimizer._settings, optimizer._receipt = nd.empty(size, { dtype = "float64", ctx = ctx }),
          nd.empty(1, { ctx = ctx })
    end)
  end
  return optimizer._settings, optimizer._receipt
end

---Counts a step: now, and in a static plan on every call.
---@param optimizer mx.Optimizer
---@param parameters nn.Parameter[]
---@param states mx.OptimizerState[]
---@param batch_size number
---@param steps mx.StepCount
---@return mx.OptimizerStep
function counts.begin_step(optimizer, parameters, states, batch_size, steps)
  if optimizer._finish_step then optimizer._finish_step(true) end -- That of an earlier step in this compiled call.
  local may_skip = optimizer:_may_skip()
  local settings, receipt = arrays_for(optimizer, FOR_ALL + FOR_EACH * #parameters, parameters[1]._data.ctx)
  receipt = (may_skip or core.is_deferring()) and receipt

  local num_update_before
  local function finish(is_in_doubt)
    if optimizer._finish_step ~= finish then return end
    local is_applied = not (is_in_doubt or may_skip) or receipt and receipt:item() ~= 0
    optimizer._finish_step, optimizer._has_skipped = false, not is_applied
    if is_applied then return end
    add_to_counts(states, steps, -1)
    optimizer.num_update = num_update_before
  end

  local endings = trace.on_every_call(function(endings)
    local values, num_update = list_settings(optimizer, parameters, states, batch_size, steps)
    core.overwrite(settings, values)
    if receipt then core.overwrite(receipt, NOT_APPLIED) end
    endings[#endings + 1] = finish
    add_to_counts(states, steps, 1)
    num_update_before = optimizer.num_update
    optimizer.num_update, optimizer._finish_step = num_update, finish
  end)
  return { settings = settings, receipt = receipt, endings = endings }
end

---@param optimizer mx.Optimizer
---@param step mx.OptimizerStep
---@param applied? mx.NDArray 1 or 0. Nil if the formula cannot skip.
function counts.end_step(optimizer, step, applied)
  if step.receipt then (applied or nd.ones_like(step.receipt)):copyto(step.receipt) end
  local call = trace.call()
  -- The rest of a compiled function may read the counts, so it waits to learn whether the step was skipped.
  if call and not call.hooks and optimizer:_may_skip() then optimizer._finish_step(false) end
end

return counts
