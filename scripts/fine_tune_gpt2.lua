local mx = require "mx"

local flags = mx.flags.parse("Fine-tunes a published GPT-2 on a text file.", {
  operands = "FILE",
  { "model", "distilbert/distilgpt2", "a folder, or a name on huggingface.co such as openai-community/gpt2" },
  { "output", "tuned_gpt2", "the folder for a checkpoint, and for the model that generate.lua then takes" },
  { "epochs", 1, "passes over the text", min = 1 },
  { "length", 128, "tokens in a sample", min = 1 },
  { "batch_size", 4, "samples in a batch", min = 1 },
  { "accumulate", 1, "batches in a step", min = 1 },
  { "learning_rate", 5e-5, "AdamW's highest rate, between a warm-up and a fall to zero", min = 0 },
  { "dropout", 0.1, "of the embeddings, and of what each layer adds", min = 0 },
  { "validation", 0.05, "the share of the samples that is held out", min = 0 },
  { "resume", false, "go on from the checkpoint" },
  { "seed", 1, "fixes the split, the order and dropout" },
  { "gpu", false, "train on the first GPU" },
})
mx.random.seed(flags.seed)

local net = mx.models.load(flags.model, {
  ctx = flags.gpu and mx.gpu(0) or mx.cpu(),
  config = { embd_pdrop = flags.dropout, resid_pdrop = flags.dropout, attn_pdrop = 0 },
})
local function encode(all) return net.tokenizer:encode(all) end
local text = mx.data.TextDataset(flags[1], flags.length, { tokenizer = encode })
local train, held_out = text:split(flags.validation)
for _, parameter in pairs(net:collect_params()) do parameter.wd_mult = #parameter.shape > 1 and 1 or 0 end

local steps = flags.epochs * math.ceil(#train / flags.batch_size / flags.accumulate)
local schedule = mx.lr_scheduler.CosineScheduler(steps + 1, flags.learning_rate, { warmup_steps = steps // 20 })
mx.io.make_folder(flags.output)
mx.fit(net, train, {
  epochs = flags.epochs,
  batch_size = flags.batch_size,
  accumulate = flags.accumulate,
  optimizer = "adamw",
  optimizer_params = { lr_scheduler = schedule, wd = 0.01, clip_global_norm = 1 },
  validation = #held_out > 0 and held_out or nil,
  log = flags.output .. "/log.csv",
  checkpoint = flags.output .. "/checkpoint.safetensors",
  resume = flags.resume,
})
net:save(flags.output)
print("saved " .. flags.output)
