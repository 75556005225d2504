local mx = require "mx"
package.path = arg[0]:match "^(.-)[^/]*$" .. "?.lua;" .. package.path
local hub, pretrained, sample = require "models.hub", require "models.pretrained", require "models.sampling"

local flags = mx.flags.parse("Goes on from a prompt with GPT-2.", {
  operands = "PROMPT",
  { "model", "openai-community/gpt2", "a folder, or a name on huggingface.co such as distilbert/distilgpt2" },
  { "tokens", 100, "the most tokens to add", min = 0 },
  { "temperature", 0.8, "higher is wilder; 0 always takes the likeliest token", min = 0 },
  { "top_k", 40, "how many of the likeliest tokens to choose among", min = 1 },
  { "seed", 1, "fixes the choices" },
  { "gpu", false, "run on the first GPU" },
})
mx.random.seed(flags.seed)

local net, config = pretrained.gpt2(flags.model, { frozen = true })
net:reset_ctx(flags.gpu and mx.gpu(0) or mx.cpu())
local tokenizer = mx.text.BPETokenizer(hub.path(flags.model, "tokenizer.json"))
local prompt = tokenizer:encode(flags[1], { truncation = false, padding = false })
local next_token = sample(net, #prompt == 0 and { config.bos_token_id } or prompt, flags)

io.write(flags[1])
for _ = 1, flags.tokens do
  local token = next_token()
  if token == config.eos_token_id then break end
  io.write(tokenizer:decode { token }):flush()
end
io.write "\n"
