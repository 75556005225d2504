-- Leaves what every side starts from: the model's path, an untrained adapter, and a batch.
local workload, folder = ...
mx.random.seed(1)

local path = folder .. "/model"
if workload:find "1b" then -- The shape of Llama 3.2 1B.
  mx.models.from_config({
    model_type = "llama",
    vocab_size = 128256,
    hidden_size = 2048,
    intermediate_size = 8192,
    num_hidden_layers = 16,
    num_attention_heads = 32,
    num_key_value_heads = 8,
    tie_word_embeddings = true,
  }, { dtype = "bfloat16" }):save(path)
else
  path = mx.hub.open "HuggingFaceTB/SmolLM2-135M":path "model.safetensors":match "^(.*)/"
  mx.models.load("HuggingFaceTB/SmolLM2-135M", { dtype = "auto" }) -- Fetches its other files.
end

local model = mx.models.load(path, { dtype = "auto" })
mx.nn.lora(model, "q_proj|v_proj", { rank = 8, alpha = 16 }):save_adapter(folder .. "/adapter")
local ids = mx.nd.random.randint(0, model.config.vocab_size, { 4, 129 })
local batch = { inputs = ids[{ {}, { 1, -2 } }], labels = ids[{ {}, { 2, -1 } }] }
mx.nd.save(folder .. "/batch.safetensors", batch, { metadata = { model = path } })
