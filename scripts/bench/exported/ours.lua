-- Our side beside ONNX Runtime: a bound executor, whose graph and weights are exported for the peer.
local bind_random = require "bench.inference.bind_random"
local serve = require "bench.protocol"
local workload, graph, folder = ...

local side = ({ ["onnx-resnet50"] = 224, ["onnx-mobilenet"] = 112, ["onnx-resnet20"] = 32 })[workload]
local shape = { 1, 3, side, side }
if graph == "" then
  local net = require "models.resnet" (1000, 50):initialize()
  net(mx.nd.zeros(shape))
  net:export(folder .. "/net")
  graph = folder .. "/net-symbol.json"
end

local symbol = mx.sym.load(graph)
local executor, arrays = bind_random(symbol, shape)
mx.onnx.export_model(symbol, arrays, { data = shape }, folder .. "/model.onnx")
mx.nd.save(folder .. "/data.npy", executor.arg_dict.data)
serve(function() return executor:forward()[1] end)
