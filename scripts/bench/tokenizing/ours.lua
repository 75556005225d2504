-- Our side of tokenizing. It first writes the text and the tokenizer's files.
local serve = require "bench.protocol"
local workload, variant, folder = ...
local Tokenizer = mx.text.Tokenizer

local MODELS = {
  bpe = "HuggingFaceTB/SmolLM2-135M",
  wordpiece = "distilbert/distilbert-base-uncased",
  unigram = "FacebookAI/xlm-roberta-base",
}
local job, kind = workload:match "(%a+)_(%a+)"
local path = folder .. (variant == "gguf" and "/tokenizer.gguf" or "/tokenizer.json")

local text = "The first sentence."
if job == "encode" then
  local pages = assert(io.popen(("cat '%s/../../../docs/'*.md"):format(arg[0]:match "(.*)/")))
  text = pages:read "a"
end
mx.io.save_text(folder .. "/text", text)

local published = mx.hub.open(MODELS[kind]):path "tokenizer.json"
if variant == "gguf" then
  local metadata = Tokenizer(published):to_gguf()
  metadata["general.architecture"] = "llama"
  mx.nd.save(path, {}, { metadata = metadata })
else
  mx.io.save_text(path, mx.io.read_text(published))
end

local function open()
  return variant == "gguf" and Tokenizer.from_gguf(select(2, mx.nd.load(path))) or Tokenizer(path)
end

local opened = job == "encode" and open()
serve(function()
  if not opened then collectgarbage() end -- The peers free theirs too.
  return mx.nd.array { #(opened or open()):encode(text) }
end)
