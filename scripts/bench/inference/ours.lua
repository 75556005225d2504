-- Our side of inference. The graph's weights are drawn here, and saved for the peer.
local serve = require "bench.protocol"
local workload, graph, folder = ...
local nd = mx.nd

local side = workload == "resnet20" and 32 or 224
local executor = mx.sym.load(graph):simple_bind(mx.cpu(), { data = { 1, 3, side, side } }, { grad_req = "null" })
local saved = {}
for prefix, arrays in pairs { arg = executor.arg_dict, aux = executor.aux_dict } do
  for name, array in pairs(arrays) do
    local reach = array.ndim > 1 and name ~= "data" and math.sqrt(3 * array.shape[1] / array.size) or 0.1
    local middle = (name:find "_gamma$" or name:find "_var$") and 1 or 0
    saved[prefix .. ":" .. name] = nd.random.uniform(middle - reach, middle + reach, { out = array })
  end
end
nd.save(folder .. "/weights.params", saved)
serve(function() return executor:forward()[1]:max() end)
