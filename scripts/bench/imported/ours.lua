-- Our side: the block that mx.onnx.load gives, called as it is.
local serve = require "bench.protocol"
local _, _, folder = ...

local net, inputs = mx.onnx.load(folder .. "/model.onnx"), mx.nd.load(folder .. "/inputs.npz")
-- Magnitudes are compared, as the mean of the outputs themselves is near 0.
serve(function() return net(inputs):abs() end)
