-- Our side beside ONNX Runtime and OpenVINO: a bound executor, on the checkpoint that prepare.lua saved with its input.
local serve = require "bench.protocol"
local _, variant, folder = ...

local symbol, arguments, states = mx.model.load_checkpoint(folder .. "/model", 0)
if variant == "bfloat16" then mx.amp.init "bfloat16" end
local executor = symbol:bind(mx.cpu(), arguments, { aux_states = states })
-- Magnitudes are compared, as the mean of the scores themselves is near 0.
serve(function() return executor:forward()[1]:abs() end)
