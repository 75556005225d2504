-- Our side beside ONNX Runtime: a bound executor, on the checkpoint that prepare.lua saved with its input.
local serve = require "bench.protocol"
local _, _, folder = ...

local symbol, arguments, states = mx.model.load_checkpoint(folder .. "/model", 0)
local executor = symbol:bind(mx.cpu(), arguments, { aux_states = states })
serve(function() return executor:forward()[1] end)
