-- Our side. It saves the inputs, and then the parameters in the network's order, for the peers.
local serve = require "bench.protocol"
local workload, variant, folder = ...
local nd = mx.nd

local is_jacobian = workload == "jacobian"
local net = is_jacobian and require "models.mlp" (256) or require "models.cnn" (10)
local x = nd.random.uniform { shape = is_jacobian and { 1, 256 } or { 128, 1, 1, 28, 28 } }
local y = nd.random.randint(0, 10, { 128, 1 })
net:initialize { init = mx.init.Xavier() }
net(is_jacobian and x or x[1])

local parameters, saved = net:collect_params(), { x, y }
for _, parameter in pairs(parameters) do saved[#saved + 1] = parameter:data() end
nd.save(folder .. "/arrays.npz", saved)

local loss_of = mx.loss.SoftmaxCrossEntropyLoss()
local per_sample = mx.vmap(mx.grad(function(_, image, label) return loss_of(net(image), label) end),
  { in_axes = { false, 0, 0 } })
local function work(data, labels)
  if is_jacobian then return mx.autograd.jacobian(net, data) end
  return per_sample(parameters, data, labels)
end
local run = variant == "eager" and work or mx.compile(work)
local first = pairs(parameters)(parameters)
serve(function()
  local result = run(x, y)
  return is_jacobian and result or result[first]
end)
