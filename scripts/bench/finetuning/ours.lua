-- Our side of a LoRA step: mx.fit itself, which waits after each one.
local serve = require "bench.protocol"
local _, dtype, folder = ...

local batch, metadata = mx.nd.load(folder .. "/batch.safetensors")
local model = mx.models.load(metadata.model, { dtype = dtype }):load_adapter(folder .. "/adapter")

serve(coroutine.wrap(function()
  mx.fit(model, function() return batch.inputs, batch.labels end, {
    steps_per_epoch = math.maxinteger,
    learning_rate = 2e-4,
    verbose = false,
    on_step = function(_, loss) coroutine.yield(mx.nd.array { loss }) end,
  })
end))
