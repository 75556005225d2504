-- Our side of a step. It saves the batch, and the first weights in the network's order, for the peers.
local serve = require "bench.protocol"
local workload, variant, folder = ...
local nd = mx.nd

local net = workload == "resnext" and require "models.resnet" (1000, 50, "large", 32) or
    require "models.mobilenet" (1000)
local batch = workload == "resnext" and 8 or 16
local x, y = nd.random.uniform { shape = { batch, 3, 224, 224 } }, nd.random.randint(0, 1000, { batch })
net:initialize { init = mx.init.Xavier() }
net(x:slice_axis(0, 0, 1))

local saved = { x, y }
for name, parameter in pairs(net:collect_params()) do
  if not name:find "running" then saved[#saved + 1] = parameter:data() end
end
nd.save(folder .. "/arrays.npz", saved)

local loss_of = mx.loss.SoftmaxCrossEntropyLoss()
-- At a usual rate, rounding alone would take the sides' first losses apart.
local trainer = mx.Trainer(net:collect_params(), "sgd", { learning_rate = 1e-6, momentum = 0.9 })
local function step(data, labels)
  local loss = mx.autograd.record(function() return loss_of(net(data), labels) end)
  loss:backward()
  trainer:step(batch)
  return loss:mean()
end
local run = variant == "eager" and step or mx.compile(step)
serve(function() return run(x, y) end)
