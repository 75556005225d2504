-- Our side of generation. It saves the weights and the prompt for the peers.
local serve = require "bench.protocol"
local folder = select(3, ...)
local nd = mx.nd

local model = mx.models.from_config { model_type = "gpt2", initializer_range = 0.05 }
model:save_parameters(folder .. "/weights.params", { deduplicate = true })
local prompt = nd.random.randint(0, model.config.vocab_size, { 16 })
nd.save(folder .. "/prompt.params", { prompt = prompt })

serve(function()
  local _, ids = model:generate(prompt, { max_tokens = 64, stop = {} })
  return nd.array(ids)
end)
