-- The arithmetic of mx.fit: a batch's loss, gradients and update, as compiled functions.
local Object = require "mx.class"
local Trainer = require "mx.trainer"
local autograd = require "mx.autograd"
local compile = require "mx.compile"
local core = require "mx.core"
local errors = require "mx.errors"
local nd = require "mx.nd"

---@class mx.fit.Learner: mx.Object
---@field trainer mx.Trainer
---@field [string] any
---@overload fun(settings: table, given: table): mx.fit.Learner
local Learner = Object:extend "Learner"

local function make_trainer(params, settings, given)
  if settings.trainer then
    if settings.kvstore.num_workers > 1 and not settings.trainer._ranks then
      errors.raise "fit: the 'trainer' must be made with the same 'kvstore'"
    end
    for _, name in ipairs { "optimizer", "optimizer_params", "learning_rate" } do
      if given[name] then errors.raise("fit: '%s' is for when no 'trainer' is given", name) end
    end
    return settings.trainer
  end
  local options = { learning_rate = settings.learning_rate or nil }
  for name, value in pairs(settings.optimizer_params or {}) do
    if options[name] then errors.raise("fit: '%s' is given twice", name) end
    options[name] = value
  end
  return Trainer(params, settings.optimizer, options, { kvstore = settings.kvstore })
end

-- The last part of a batch is its labels, and the network takes the others.
local function supervised(net, loss)
  return function(...)
    local parts = table.pack(...)
    if parts.n < 2 then errors.raise "fit: expected batches of inputs and labels; for others, give an 'objective'" end
    local preds = net(table.unpack(parts, 1, parts.n - 1))
    return loss(preds, parts[parts.n]), preds, parts[parts.n]
  end
end

function Learner:init(settings, given)
  self._params = settings.net:collect_params()
  for name, parameter in pairs(self._params) do
    if not (parameter._data or parameter._pending) then
      parameter.name = name
      parameter:initialize()
    end
    self._ctx = self._ctx or parameter:_context()
  end
  self.trainer = make_trainer(self._params, settings, given)
  self._objective = settings.objective
      or supervised(settings.net, settings.loss or require "mx.loss".SoftmaxCrossEntropyLoss())
  self._kv = settings.kvstore
  self._ignores_stale, self._keeps_preds = settings.ignore_stale_grad, settings.metrics and true
  self._accumulates, self._held, self._reqs = settings.accumulate > 1, 0, {}
  self._steps_apart = self._accumulates or self._kv.num_workers > 1 -- One batch does not give the count of losses.

  local function compiled(method)
    local function call(...) return method(self, ...) end
    if not settings.compile then return call end
    return compile.cached("fit", call, settings.compile ~= true and settings.compile or nil, true)
  end
  self._learn, self._judge = compiled(self._backward), compiled(self._forward)
end

---@return mx.NDArray losses, any preds, any labels
function Learner:_losses(...)
  local losses, preds, labels = self._objective(...)
  if not core.is_array(losses) then errors.raise("fit: expected an array of losses, got %s", errors.show(losses)) end
  if not self._keeps_preds then return losses end
  if not preds then errors.raise "fit: for metrics, the objective must return the losses, predictions and labels" end
  return losses, preds, labels
end

function Learner:_forward(...)
  local _ <close> = autograd.pause()
  return self:_losses(...)
end

function Learner:_backward(...)
  local _ <close> = autograd.record()
  local losses, preds, labels = self:_losses(...)
  local head = self.trainer.optimizer._scaler and require "mx.amp".scale_loss(losses, self.trainer) or losses
  local _ <close> = autograd.pause()
  head:backward()
  if not self._steps_apart then self.trainer:step(losses.size, self._ignores_stale or nil) end
  return losses:detach(), core.is_array(preds) and preds:detach() or preds, labels
end

function Learner:_placed(parts)
  for i = 1, self._ctx and parts.n or 0 do
    if core.is_array(parts[i]) then parts[i] = parts[i]:as_in_context(self._ctx) end
  end
  return table.unpack(parts, 1, parts.n)
end

---Takes a batch's gradients, and unless that needs other batches or ranks, a step.
---@param parts any[]
---@return mx.NDArray losses, any preds, any labels
function Learner:learn(parts)
  local losses, preds, labels = self._learn(self:_placed(parts))
  self._held = self._held + losses.size
  return losses, preds, labels
end

---Takes the step on what has accumulated.
function Learner:finish_step()
  if self._steps_apart then
    local count = self._kv:allreduce(nd.full(1, self._held, { dtype = "int64" })):item()
    self.trainer:step(count, self._ignores_stale or nil)
  end
  if self._accumulates then self._params:zero_grad() end
  self._held = 0
end

---@param parts any[]
---@return mx.NDArray losses, any preds, any labels
function Learner:judge(parts) return self._judge(self:_placed(parts)) end

---Has backward add to the gradients or overwrite them, as the run needs, until the learner is closed.
---@return mx.fit.Learner self
function Learner:open()
  local wanted = self._accumulates and "add" or "write"
  for _, parameter in pairs(self._params) do
    if parameter.grad_req ~= "null" and parameter.grad_req ~= wanted then
      self._reqs[parameter], parameter.grad_req = parameter.grad_req, wanted
    end
    if self._accumulates then parameter:zero_grad() end
  end
  return self
end

function Learner:__close()
  for parameter, req in pairs(self._reqs) do parameter.grad_req = req end
end

return Learner
