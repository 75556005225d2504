-- The host's part of an optimizer's step: counting it, and writing the settings that follow from the counts.
--
-- The rate is a Lua function of the count, so a step is counted before its kernels run. If they skip it or fail, the
-- count is taken back. They say which in a receipt: an array that stays 0 unless the update is applied.
local core = require "mx.core"
local layout = require "mx.optimizer.layout"
local nd = require "mx.nd"
local trace = require "mx.trace"

local counts = {}

local RATE, FOR_ALL, FOR_EACH = layout.RATE, layout.FOR_ALL, layout.FOR_EACH
local NOT_APPLIED = { 0 }

---@class mx.OptimizerStep
---@field settings mx.NDArray
---@field receipt mx.NDArray|false Without one, the update is applied unless there is an error.
---@field endings? mx.trace.Endings Of an eager step: close them after the update.

---Appends the settings of the next step, for the case that `skipped` of those already counted are skipped.
---@return integer num_update After that step.
local function list_settings(values, optimizer, parameters, states, batch_size, skipped)
  local first, most = #values, optimizer.num_update - skipped
  local for_all = { 0, optimizer.wd, optimizer.rescale_grad / batch_size, optimizer.clip_gradient or -1,
    optimizer:_coefficients() }
  table.move(for_all, 1, FOR_ALL, first + 1, values)
  local at = first + FOR_ALL
  for i = 1, #parameters do
    local parameter, count = parameters[i], states[i].count + 1 - skipped
    if count > most then most = count end
    values[at + 1], values[at + 2], values[at + 3], at = parameter.lr_mult, parameter.wd_mult, count, at + FOR_EACH
  end
  values[first + RATE] = optimizer:_rate_of(most)
  return most
end

local function take_back(optimizer, states)
  for i = 1, #states do states[i].count = states[i].count - 1 end
  local most = optimizer.begin_num_update
  for _, state in pairs(optimizer._states) do most = math.max(most, state.count) end
  optimizer.num_update = most
end

-- For each trace, the receipts of the steps in it that may be skipped, by optimizer.
local receipts_in_trace = setmetatable({}, { __mode = "k" })

local function earlier_receipts(optimizer)
  local current = trace.guards()
  if not (current and optimizer:_may_skip()) then return {} end
  local by_optimizer = receipts_in_trace[current] or {}
  receipts_in_trace[current], by_optimizer[optimizer] = by_optimizer, by_optimizer[optimizer] or {}
  return by_optimizer[optimizer]
end

-- Eager steps share one array. A traced one has its own, as a plan may hold several.
local function settings_array(optimizer, size, ctx)
  local settings, is_traced = optimizer._settings, core.is_tracing()
  if is_traced or not settings or settings.size ~= size or settings.ctx ~= ctx then
    trace.once(function() settings = nd.empty(size, { dtype = "float64", ctx = ctx }) end)
    if not is_traced then optimizer._settings = settings end
  end
  return settings
end

---Counts a step: now, and in a compiled function on every call.
---@param optimizer mx.Optimizer
---@param parameters nn.Parameter[]
---@param states mx.OptimizerState[]
---@param batch_size number
---@return mx.OptimizerStep
function counts.begin_step(optimizer, parameters, states, batch_size)
  local ctx, may_skip, earlier = parameters[1]._data.ctx, optimizer:_may_skip(), earlier_receipts(optimizer)
  local num_earlier, size = #earlier, FOR_ALL + FOR_EACH * #parameters
  local settings = settings_array(optimizer, (num_earlier + 1) * size, ctx)
  local receipt = false ---@type mx.NDArray|false
  if may_skip or core.is_tracing() then trace.once(function() receipt = nd.empty(1, { ctx = ctx }) end) end

  local function finish(has_failed)
    local is_applied = not (has_failed or may_skip) or receipt and receipt:item() ~= 0
    optimizer._has_skipped = not is_applied
    if not is_applied then take_back(optimizer, states) end
  end

  local endings = trace.on_every_call(function(endings)
    local values = {}
    local num_update = list_settings(values, optimizer, parameters, states, batch_size, 0)
    for skipped = 1, num_earlier do list_settings(values, optimizer, parameters, states, batch_size, skipped) end
    core.overwrite(settings, values)
    if receipt then core.overwrite(receipt, NOT_APPLIED) end
    endings[#endings + 1] = finish
    for i = 1, #states do states[i].count = states[i].count + 1 end
    optimizer.num_update = num_update
  end)

  local step = { settings = settings, receipt = receipt, endings = endings }
  if num_earlier > 0 then -- Only the plan can know how many of its earlier steps were skipped.
    step.settings = nd.take(settings:reshape { -1, size }, num_earlier - nd.add_n(earlier)):reshape { size }
  end
  earlier[num_earlier + 1] = receipt
  return step
end

return counts
