-- Our side of reference.py. As a script, it takes a kind, a model, the reference's file and a file for the results.
package.path = "scripts/?.lua;" .. package.path
local mx = require "mx"
local pretrained, sample = require "models.pretrained", require "models.sampling"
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

function ours.gpt2(model, given)
  local net, generated = pretrained.gpt2(model), {}
  local next_token = sample(net, given.inputs[{ 1, 1, { 1, 4 } }]:totable(), { temperature = 0 })
  for i = 1, #given.generated do generated[i] = next_token() end
  local results = { logits = net(given.inputs[1]), generated = nd.array(generated) }
  results.losses = losses_of(net, given, "adamw", { wd = 0.01, clip_global_norm = 1 })
  return results
end

function ours.resnet(model, given)
  local logits = pretrained.resnet(model)(given.inputs[1])
  local net = pretrained.resnet(model, given.labels:max():item() + 1)
  return { logits = logits, losses = losses_of(net, given, "sgd", { momentum = 0.9 }) }
end

local kind, model, reference, output = ...
if output then nd.save(output, ours[kind](model, (nd.load(reference)))) end
return ours
