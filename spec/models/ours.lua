-- Our side of reference.py. As a script, it takes a kind, a model, the reference's file and a file for the results.
package.path = "scripts/?.lua;" .. package.path
local mx = require "mx"
local pretrained = require "models.pretrained"
local nd = mx.nd

local ours = {}

local function losses_of(net, given, optimizer, settings)
  local losses = {}
  mx.fit(net, function(step) return given.inputs[step], given.labels[step] end, {
    steps_per_epoch = #given.inputs,
    optimizer = optimizer,
    learning_rate = given.rate:item(),
    optimizer_params = settings,
    on_step = function(step, loss) losses[step] = loss end,
    verbose = false,
  })
  return nd.array(losses)
end

function ours.resnet(model, given)
  local logits = pretrained.resnet(model)(given.inputs[1])
  local net = pretrained.resnet(model, given.labels:max():item() + 1)
  return { logits = logits, losses = losses_of(net, given, "sgd", { momentum = 0.9 }) }
end

local kind, model, reference, output = ...
if output then nd.save(output, ours[kind](model, (nd.load(reference)))) end
return ours
