-- Our side of generation. It saves the weights and the prompt for the peers.
local GPT2, sample, serve = require "models.gpt2", require "models.sampling", require "bench.protocol"
local folder = select(3, ...)
local nd = mx.nd

local net = GPT2 { tokens = 50257, context = 1024, width = 768, heads = 12, layers = 12 }
net:freeze()
net:initialize(mx.init.Normal(0.05)):save_parameters(folder .. "/weights.params")
local prompt = nd.random.randint(0, net.size.tokens, { 16 })
nd.save(folder .. "/prompt.params", { prompt = prompt })

serve(function()
  local next_token, tokens = sample(net, prompt:totable(), { temperature = 0 }), {}
  for i = 1, 64 do tokens[i] = next_token() end
  return nd.array(tokens)
end)
