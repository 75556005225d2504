local mx = require "mx"

local flags = mx.flags.parse("Trains a small GPT on the characters of a text file, and has it write some more.", {
  operands = "FILE",
  { "epochs", 5, "passes over the text", min = 1 },
  { "length", 64, "characters in a sample", min = 1 },
  { "batch_size", 16, "samples in a step", min = 1 },
  { "layers", 4, "of the transformer", min = 1 },
  { "heads", 4, "of attention, each 32 units wide", min = 1 },
  { "learning_rate", 2e-3, "AdamW's highest rate, between a warm-up and a fall to zero", min = 0 },
  { "checkpoint", "", "a file to keep the run in, and to go on from if it exists" },
  { "write", 400, "characters to write at the end", min = 0 },
  { "prompt", "", "what to go on from; by default the start of the text" },
  { "temperature", 0.8, "higher is wilder; 0 always takes the likeliest character", min = 0 },
  { "seed", 1, "fixes the weights, the order and what is written" },
  { "gpu", false, "train on the first GPU" },
})
mx.random.seed(flags.seed)

local text = mx.data.TextDataset(flags[1], flags.length)
local prompt = (flags.prompt == "" and text.tokens[1] or text:encode(flags.prompt)):totable()
local train, held_out = text:split(0.05)
local net = mx.models.from_config({
  model_type = "gpt2",
  vocab_size = #text.vocabulary,
  n_positions = flags.length,
  n_embd = 32 * flags.heads,
  n_head = flags.heads,
  n_layer = flags.layers,
  embd_pdrop = 0,
  attn_pdrop = 0,
  resid_pdrop = 0,
}, { ctx = flags.gpu and mx.gpu(0) or mx.cpu() })

local steps = flags.epochs * math.ceil(#train / flags.batch_size)
local schedule = mx.lr_scheduler.CosineScheduler(steps + 1, flags.learning_rate, { warmup_steps = steps // 20 })
mx.fit(net, train, {
  epochs = flags.epochs,
  batch_size = flags.batch_size,
  optimizer = "adamw",
  optimizer_params = { lr_scheduler = schedule, beta2 = 0.99, clip_global_norm = 1 },
  validation = #held_out > 0 and held_out or nil,
  checkpoint = flags.checkpoint ~= "" and flags.checkpoint or nil,
})

io.write(text:decode(prompt))
net:generate(prompt, {
  max_tokens = flags.write,
  temperature = flags.temperature,
  slide = true,
  on_token = function(_, id) io.write(text:decode { id }):flush() end,
})
io.write "\n"
