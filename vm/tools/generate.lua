-- Goes on from a prompt with a language model.
local published = require "vm.tools.support.published"
local words = require "vm.tools.support.words"

local flags = published.parse([[
Prints PROMPT and then what a language model writes after it, as it comes. MODEL is a folder, a .gguf file or a name on
huggingface.co. A PROMPT of - is read from standard input. How tokens are chosen is by default up to the model's
generation_config.json, and without one it is always the likeliest.]], {
  operands = "MODEL PROMPT",
  { "max_tokens", 256, "the most tokens to add", min = 0 },
  { "temperature", "", "higher is wilder; 0 always takes the likeliest token", value = "N" },
  { "top_k", "", "choose among so many of the likeliest tokens", value = "N" },
  { "top_p", "", "choose among the likeliest tokens that have this probability together", value = "N" },
  { "min_p", "", "choose among the tokens that have this share of the likeliest one's probability", value = "N" },
  { "repetition_penalty", "", "above 1, makes the tokens that have come before less likely", value = "N" },
  { "seed", "", "fixes the choices", value = "N" },
  { "stop", "", "a text that ends it, as the model's end token does" },
  { "chat", false, "put the prompt to the model as a user's message, and print only the answer" },
  { "echo", true, "leave out the prompt" },
})

local options = { max_tokens = flags.max_tokens }
for _, name in ipairs { "temperature", "top_k", "top_p", "min_p", "repetition_penalty", "seed" } do
  options[name] = tonumber(flags[name])
  if flags[name] ~= "" and not options[name] then
    words.refuse("--%s expects a number, got '%s'", name:gsub("_", "-"), flags[name])
  end
end
options.seed = options.seed or math.random(0)
local prompt = flags[2] == "-" and io.read "a" or flags[2]

local model = published.load(flags)
if flags.stop ~= "" and model.generation_config then model.generation_config.stop_strings = flags.stop end

-- The echo waits for the first token, so that an error is all that is printed.
local echo = flags.echo and not flags.chat and prompt or ""
function options.on_token(text)
  assert(io.write(echo, text):flush())
  echo = ""
end

local tokenizer = model.tokenizer or error(("'%s' has no tokenizer"):format(flags[1]))
local turn = flags.chat and tokenizer:chat { { role = "user", content = prompt } }
local ids = turn and tokenizer:encode(turn, { special = false, truncation = false, padding = false })
local _, _, reason = model:generate(ids or prompt, options)
options.on_token "\n"
if reason == "context" then io.stderr:write "mxlua -m generate: stopped, as the model's context is full\n" end
