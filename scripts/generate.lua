local mx = require "mx"

local flags = mx.flags.parse("Goes on from a prompt with a language model, past the end of its context if need be.", {
  operands = "PROMPT",
  { "model", "openai-community/gpt2", "a folder, or a name on huggingface.co such as distilbert/distilgpt2" },
  { "tokens", 100, "the most tokens to add", min = 0 },
  { "temperature", 0.8, "higher is wilder; 0 always takes the likeliest token", min = 0 },
  { "top_k", 40, "how many of the likeliest tokens to choose among", min = 1 },
  { "seed", 1, "fixes the choices" },
  { "gpu", false, "run on the first GPU" },
})

local model = mx.models.load(flags.model, { ctx = flags.gpu and mx.gpu(0) or mx.cpu() })
io.write(flags[1])
model:generate(flags[1], {
  max_tokens = flags.tokens,
  temperature = flags.temperature,
  top_k = flags.top_k,
  seed = flags.seed,
  slide = true,
  on_token = function(text) io.write(text):flush() end,
})
io.write "\n"
