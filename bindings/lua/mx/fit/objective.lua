-- What mx.fit minimises unless it is given an objective: a loss of the network's outputs and of a batch's last part.
local Dense = require("mx.nn.basic").Dense
local Sequential = require("mx.nn.containers").Sequential
local coding = require "mx.data.coding"
local errors = require "mx.internal.errors"
local losses = require "mx.loss"

local objective = {}

---Whether a network's outputs are `output_layer()` applied to `hidden_states(...)`, as a language model's are.
local function has_output_layer(net) return net.output_layer and net.hidden_states and not rawget(net, "forward") end

---@param net any
local function ends_in_one_logit(net)
  while getmetatable(net) == Sequential and #net > 0 do net = net[#net] end
  return getmetatable(net) == Dense and net.units == 1 and not net.activation
end

---@param net nn.Block
---@param data any
---@return mx.Loss
function objective.default_loss(net, data)
  local known = coding.of(data) or {}
  if known.task == "regression" then return losses.L2Loss() end
  if known.outputs == 2 and ends_in_one_logit(net) then return losses.SigmoidBCELoss() end
  return losses.SoftmaxCrossEntropyLoss { ignore_label = has_output_layer(net) and -100 or nil }
end

---The network's last layer, if it is a plain product, and nothing else is to see its outputs.
---@return nn.Dense?
local function fusable_layer(net)
  if not has_output_layer(net) or rawget(net, "_hooks") then return nil end
  local layer = net:output_layer() --[[@as nn.Dense]]
  if getmetatable(layer) ~= Dense or rawget(layer, "_hooks") or rawget(layer, "forward") then return nil end
  return not (layer.activation or layer.flatten or layer.lora_A or layer.weight.deferred) and layer or nil
end

---A language model's logits are its largest array by far, so its last product is fused with the loss where it can be.
---@param net nn.Block
---@param loss any
---@param needs_outputs boolean For metrics.
---@param weigh? fun(preds: mx.NDArray, labels: mx.NDArray): mx.NDArray Gives the samples' weights.
---@return function
function objective.supervised(net, loss, needs_outputs, weigh)
  local may_fuse = not (needs_outputs or weigh) and getmetatable(loss) == losses.SoftmaxCrossEntropyLoss
  return function(...)
    local parts = table.pack(...)
    if parts.n < 2 then errors.raise "fit: expected batches of inputs and labels; for others, give an 'objective'" end
    local layer, labels = may_fuse and loss:_can_fuse() and fusable_layer(net), parts[parts.n]
    if layer then return loss:_fused(layer, net:hidden_states(table.unpack(parts, 1, parts.n - 1)), labels) end
    local preds = net(table.unpack(parts, 1, parts.n - 1))
    if weigh then return loss(preds, labels, weigh(preds, labels)), preds, labels end
    return loss(preds, labels), preds, labels
  end
end

return objective
