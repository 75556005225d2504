-- Writes a model as a GGUF file of bfloat16: NAME PATH. The one of a billion parameters has random weights, the layers
-- of Llama 3.2 1B, and SmolLM2's tokenizer.
local name, path = ...
local model = mx.models.load("HuggingFaceTB/SmolLM2-135M", { dtype = "bfloat16" })
if name == "1b" then
  mx.random.seed(1)
  model = mx.models.from_config({
    model_type = "llama",
    vocab_size = model.config.vocab_size,
    hidden_size = 2048,
    intermediate_size = 8192,
    num_hidden_layers = 16,
    num_attention_heads = 32,
    num_key_value_heads = 8,
    tie_word_embeddings = true,
  }, { dtype = "bfloat16", tokenizer = model.tokenizer })
end
model:save(path)
