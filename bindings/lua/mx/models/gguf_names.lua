-- What llama.cpp calls the settings and weights of the families that it shares with transformers.
local names = {}

---@class mx.models.GgufLayout
---@field keys table<string, string> transformers' settings by GGUF's keys, less the architecture.
---@field layer string How the names of a layer's weights begin, before its number.
---@field outer table<string, string> transformers' names by GGUF's, less ".weight" or ".bias", as are the next.
---@field inner table<string, string> Within a layer.

---@type mx.models.GgufLayout
local LLAMA = {
  keys = {
    vocab_size = "vocab_size",
    block_count = "num_hidden_layers",
    context_length = "max_position_embeddings",
    embedding_length = "hidden_size",
    feed_forward_length = "intermediate_size",
    ["attention.head_count"] = "num_attention_heads",
    ["attention.head_count_kv"] = "num_key_value_heads",
    ["attention.key_length"] = "head_dim",
    ["attention.layer_norm_rms_epsilon"] = "rms_norm_eps",
    ["rope.freq_base"] = "rope_theta",
  },
  layer = "model.layers.",
  outer = { token_embd = "model.embed_tokens", output_norm = "model.norm", output = "lm_head" },
  inner = {
    attn_norm = "input_layernorm",
    attn_q = "self_attn.q_proj",
    attn_k = "self_attn.k_proj",
    attn_v = "self_attn.v_proj",
    attn_output = "self_attn.o_proj",
    attn_q_norm = "self_attn.q_norm",
    attn_k_norm = "self_attn.k_norm",
    ffn_norm = "post_attention_layernorm",
    ffn_gate = "mlp.gate_proj",
    ffn_up = "mlp.up_proj",
    ffn_down = "mlp.down_proj",
  },
}

---@type mx.models.GgufLayout
local GPT2 = {
  keys = {
    vocab_size = "vocab_size",
    block_count = "n_layer",
    context_length = "n_positions",
    embedding_length = "n_embd",
    feed_forward_length = "n_inner",
    ["attention.head_count"] = "n_head",
    ["attention.layer_norm_epsilon"] = "layer_norm_epsilon",
  },
  layer = "transformer.h.",
  outer = {
    token_embd = "transformer.wte",
    position_embd = "transformer.wpe",
    output_norm = "transformer.ln_f",
    output = "lm_head",
  },
  inner = {
    attn_norm = "ln_1",
    attn_qkv = "attn.c_attn",
    attn_output = "attn.c_proj",
    ffn_norm = "ln_2",
    ffn_up = "mlp.c_fc",
    ffn_down = "mlp.c_proj",
  },
}

---By GGUF's architecture, which is also transformers' `model_type`.
names.LAYOUTS = { gpt2 = GPT2, llama = LLAMA, qwen2 = LLAMA, qwen3 = LLAMA, smollm3 = LLAMA }

---The keys of the tokens that end a text, a turn and a message.
names.END_TOKENS = { "tokenizer.ggml.eos_token_id", "tokenizer.ggml.eot_token_id", "tokenizer.ggml.eom_token_id" }

---@param layout mx.models.GgufLayout
---@param name string GGUF's.
---@return string name transformers', or the same if it has none.
function names.published(layout, name)
  local stem, ending = name:match "^(.*)(%.%a+)$"
  local number, part = (stem or ""):match "^blk%.(%d+%.)(.*)$"
  if layout.inner[part] then return layout.layer .. number .. layout.inner[part] .. ending end
  return layout.outer[stem] and layout.outer[stem] .. ending or name
end

---@param layout mx.models.GgufLayout
---@param depth integer The number of layers.
---@return table<string, string> stems GGUF's names by transformers', less ".weight" or ".bias".
function names.stems(layout, depth)
  local stems = {}
  for stem, published in pairs(layout.outer) do stems[published] = stem end
  for number = 0, depth - 1 do
    for stem, published in pairs(layout.inner) do
      stems[("%s%d.%s"):format(layout.layer, number, published)] = ("blk.%d.%s"):format(number, stem)
    end
  end
  return stems
end

---For some architectures llama.cpp turns neighbouring units of a head together, where transformers turns unit i with
---unit i + width / 2. So its query and key projections have their rows in another order, which this changes.
---@param array mx.NDArray A weight, a bias or quantized blocks.
---@param name string GGUF's.
---@param architecture string
---@param width integer Of a head.
---@param order "gguf"|"transformers" The one to give.
---@return mx.NDArray array The same one, if it is not such a projection's.
function names.reorder(array, name, architecture, width, order)
  local is_paired = (architecture == "llama" or architecture == "smollm3") and name:find "%.attn_[qk]%."
  if not is_paired or array.ndim == 0 or array.size == 0 or array.shape[1] % width ~= 0 then return array end
  local heads, half = array.shape[1] // width, width // 2
  local split = order == "gguf" and { heads, 2, half, -1 } or { heads, half, 2, -1 }
  return array:reshape(split):swapaxes(1, 2):reshape(array.shape)
end

return names
