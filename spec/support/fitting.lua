-- A small problem for the specs of mx.fit.
local mx = require "mx"
local nd, nn = mx.nd, mx.nn

local fitting = {}

function fitting.problem(...)
  mx.random.seed(1)
  local x = nd.random.normal { shape = { 24, 2 } }
  return nn.Sequential { nn.Dense(8, "tanh"), ... }:add(nn.Dense(2)):initialize "xavier", x, x[{ {}, 1 }]:gt(0)
end

function fitting.loader(x, y, size, shuffle)
  return mx.data.DataLoader(mx.data.ArrayDataset(x, y), { batch_size = size, shuffle = shuffle })
end

function fitting.weights(net)
  local all = {}
  for name, parameter in pairs(net:collect_params()) do all[name] = parameter:data():totable() end
  return all
end

function fitting.fit(net, data, options)
  options.verbose = false
  return mx.fit(net, data, options)
end

return fitting
