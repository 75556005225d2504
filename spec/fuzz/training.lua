-- Trains a tiny network with a checkpoint at `path`, going on from that file if it is there.
local mx = require "mx"

local nd, nn = mx.nd, mx.nn

return function(path, steps)
  local net = nn.Sequential { nn.Dense(2, { in_units = 1 }) }:initialize()
  local samples = mx.data.ArrayDataset(nd.ones { 4, 1 }, nd.zeros { 4 })
  local left = steps -- The file may say that the run is any number of steps from its end.
  return mx.fit(net, samples, {
    epochs = 3,
    batch_size = 2,
    validation = samples,
    metrics = "accuracy",
    patience = 2,
    compile = false,
    checkpoint = path,
    log = path .. ".csv",
    verbose = false,
    on_step = function()
      left = left - 1
      return left == 0
    end,
  })
end
