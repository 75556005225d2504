-- Our side of inference. The graph's weights are drawn here, and saved for the peer.
local bind_random = require "bench.inference.bind_random"
local serve = require "bench.protocol"
local workload, graph, folder = ...

local side = workload == "resnet20" and 32 or 224
local executor, arrays = bind_random(mx.sym.load(graph), { 1, 3, side, side })
mx.nd.save(folder .. "/weights.params", arrays)
serve(function() return executor:forward()[1]:max() end)
