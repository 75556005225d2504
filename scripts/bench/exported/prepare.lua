-- Draws a graph's weights and input, and saves them for both sides. It runs apart, so as not to count in our memory.
local bind_random = require "bench.inference.bind_random"
local side, graph, folder = ...

local shape = { 1, 3, tonumber(side), tonumber(side) }
if not graph:find "%.json$" then
  local net = graph == "resnet" and require "models.resnet" (1000, 50) or require "models.mobilenet" (1000)
  net:initialize()
  net(mx.nd.zeros(shape))
  net:export(folder .. "/model")
  graph = folder .. "/model-symbol.json"
end

mx.random.seed(1)
local symbol = mx.sym.load(graph)
local executor = bind_random(symbol, shape)
mx.model.save_checkpoint(folder .. "/model", 0, symbol, executor.arg_dict, executor.aux_dict)
mx.onnx.export_model(symbol, { executor.arg_dict, executor.aux_dict }, { data = shape }, folder .. "/model.onnx")
mx.nd.save(folder .. "/inputs.npz", { data = executor.arg_dict.data })
