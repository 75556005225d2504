-- Keeps a trainer's parameters the same on all ranks: first values come from rank 0, and gradients are summed.
local autograd = require "mx.autograd"
local core = require "mx.core"
local replicas = require "mx.nn.replicas"
local tables = require "mx.internal.tables"
local trace = require "mx.internal.trace"

local HOST = core.cpu()

---@class mx.kv.Ranks
---@field parameters nn.Parameter[] Last layer first, as backward reaches them.
---@field numbers table<nn.Parameter, integer> Their positions there.
---@field positions table<nn.Parameter, integer> From 0, among those that have gradients.
---@field reducer userdata
local Ranks = {}
Ranks.__index = Ranks

---@param parameter nn.Parameter
function Ranks:share_values(parameter)
  trace.once(function()
    local _ <close> = autograd.pause()
    core.cluster_broadcast({ parameter._data }, self.numbers[parameter])
    replicas.spread(parameter)
  end)
end

---Has backward hand the gradient over at once, where that is likely to be the one that the step will use.
---@param parameter nn.Parameter
function Ranks:listen_to(parameter)
  local grad = parameter:_req() == "write" and not parameter._copies and parameter._grad
  if grad and grad.ctx == HOST and grad.stype == "default" then
    core.offer_grad_to(parameter._data, self.reducer, self.positions[parameter])
  end
end

function Ranks:listen_to_all()
  local count = 0
  self.positions = {}
  for _, parameter in ipairs(self.parameters) do
    if parameter._grad_req ~= "null" then self.positions[parameter], count = count, count + 1 end
    self:listen_to(parameter)
  end
end

---For a parameter that has a new array, and may have been frozen or thawed.
---@param parameter nn.Parameter
function Ranks:note_change(parameter)
  local keeps_position = (self.positions[parameter] == nil) == (parameter._grad_req == "null")
  if keeps_position then self:listen_to(parameter) else self:listen_to_all() end
end

---@param due nn.Parameter[] At least one, all in one context.
---@param batch_size? number Ranks that divided by different numbers would drift apart, so they must agree on it.
function Ranks:sum_gradients(due, batch_size)
  local is_due, grads, label = tables.set(due), {}, string.unpack("j", string.pack("n", batch_size or 0))
  for number, parameter in ipairs(self.parameters) do
    if is_due[parameter] then grads[#grads + 1], label = parameter._grad, label * 31 + number end
  end
  core.cluster_sum(grads, label, grads[1].ctx == HOST and self.reducer or nil)
end

---@param in_order nn.Parameter[] Each once, in the order of the network.
---@return mx.kv.Ranks
return function(in_order)
  local self = setmetatable({ parameters = {}, numbers = {}, reducer = core.new_reducer() }, Ranks)
  for number = 1, #in_order do
    local parameter = in_order[#in_order + 1 - number]
    self.parameters[number], self.numbers[parameter], parameter._ranks = parameter, number, self
    if parameter._data then self:share_values(parameter) end
  end
  self:listen_to_all()
  trace.invalidate()
  return self
end
