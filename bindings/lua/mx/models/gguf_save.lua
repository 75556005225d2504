-- Writes a language model as a GGUF file. What llama.cpp would compute differently is refused.
local configuration = require "mx.models.configuration"
local errors = require "mx.internal.errors"
local gguf = require "mx.io.gguf"
local names = require "mx.models.gguf_names"
local nd = require "mx.nd"
local tables = require "mx.internal.tables"

local SUBJECT = "save: for GGUF, the model"

local function check_gpt2(s)
  local is_usual = s.activation_function == "gelu_pytorch_tanh" or s.activation_function == "gelu_fast"
  configuration.expect(s, {
    activation_function = is_usual and s.activation_function or "gelu_new",
    scale_attn_weights = true,
    scale_attn_by_inverse_layer_idx = false,
  }, SUBJECT)
end

local function check_llama(s, architecture)
  local fixed = { hidden_act = s.hidden_act == "swish" and "swish" or "silu" }
  if architecture ~= "llama" then fixed.attention_bias, fixed.mlp_bias = false, false end
  if architecture == "qwen2" then fixed.head_dim = s.hidden_size // s.num_attention_heads end
  configuration.expect(s, fixed, SUBJECT)
  for depth = 1, s.num_hidden_layers do
    if (s.windows[depth] or math.huge) < s.max_position_embeddings then
      errors.raise("%s has sliding_window = %d, which llama.cpp would ignore", SUBJECT, s.windows[depth])
    elseif architecture == "smollm3" and s.has_rope[depth] ~= (depth % 4 > 0) then
      errors.raise("%s has no_rope_layers that are not every fourth one, as llama.cpp assumes", SUBJECT)
    end
  end
end

---@param keys table Gains the settings.
---@param arrays table<string, mx.NDArray> May gain the divisors of the frequencies.
local function write_rope(rope, architecture, keys, arrays)
  local divisors = rope:divisors()
  if divisors and architecture ~= "llama" then
    errors.raise("%s has the rope_type '%s', which llama.cpp would ignore for %s", SUBJECT, rope.kind, architecture)
  end
  arrays["rope_freqs.weight"], keys["rope.freq_base"] = divisors and nd.array(divisors), rope.base
  local width = keys["attention.key_length"]
  keys["rope.dimension_count"], keys["attention.value_length"] = width, width
  if rope.kind == "linear" then
    keys["rope.scaling.type"], keys["rope.scaling.factor"] = "linear", rope.settings.factor + 0.0
  end
end

local FILE_TYPES = { -- llama.cpp's numbers for what most of a file holds.
  float32 = 0,
  float16 = 1,
  q4_0 = 2,
  q4_1 = 3,
  q8_0 = 7,
  q5_0 = 8,
  q5_1 = 9,
  q4_k = 15,
  q5_k = 17,
  q6_k = 18,
  bfloat16 = 32,
}

---@return table<string, mx.NDArray> arrays
---@return table<string, string> formats
---@return integer? file_type
local function collect_arrays(model, architecture, s)
  local stems = names.stems(names.LAYOUTS[architecture], #select(2, model:_decoder():_parts()))
  local arrays, formats, seen, file_type = {}, {}, {}, nil
  local conv1d = model:_conv1d_layers()
  for name, parameter in pairs(model:collect_params()) do
    if not seen[parameter] then
      local stem, ending = name:match "^(.*)(%.%a+)$"
      local own = (stems[stem] or errors.raise("%s has '%s', which llama.cpp lacks", SUBJECT, name)) .. ending
      local array = parameter:data()
      if conv1d[name] and conv1d[name].transposed then array = array.T end
      -- llama.cpp reads vectors only as float32.
      if array.ndim == 1 or array.dtype == "float64" then array = array:astype "float32" end
      arrays[own] = names.reorder(array, own, architecture, s.head_dim, "gguf")
      formats[own], seen[parameter] = parameter.format or nil, true
      if own == "blk.0.ffn_up.weight" then file_type = FILE_TYPES[parameter.format or array.dtype] end
    end
  end
  return arrays, formats, file_type
end

---Adds the end tokens that the tokenizer has not named, as far as there are keys for them.
local function write_special_tokens(model, metadata)
  local written = {}
  for _, key in ipairs(names.END_TOKENS) do written[metadata[key] or false] = true end
  for _, id in ipairs(tables.as_list(model:_special_token "eos")) do
    for _, key in ipairs(names.END_TOKENS) do
      if not (metadata[key] or written[id]) then metadata[key], written[id] = id, true end
    end
  end
  metadata["tokenizer.ggml.bos_token_id"] = metadata["tokenizer.ggml.bos_token_id"] or model:_special_token "bos"
end

---@param model mx.LanguageModel
---@param path? string Without one, it only raises what a save would, so that a long job can fail first.
return function(model, path)
  local s = model:_decoder()._configuration
  local architecture = s.model_type == "mistral" and "llama" or s.model_type
  local check = architecture == "gpt2" and check_gpt2 or check_llama
  check(s, architecture)
  local keys, arrays, formats, file_type = {}, collect_arrays(model, architecture, s)
  for key, setting in pairs(names.LAYOUTS[architecture].keys) do keys[key] = s[setting] end
  if architecture ~= "gpt2" then write_rope(model:_decoder()._rope, architecture, keys, arrays) end

  local metadata = model.tokenizer and model.tokenizer:to_gguf(s.vocab_size) or { ["tokenizer.ggml.model"] = "none" }
  write_special_tokens(model, metadata)
  for key, value in pairs(keys) do metadata[architecture .. "." .. key] = value end
  metadata["general.architecture"], metadata["general.file_type"] = architecture, file_type
  metadata["general.quantization_version"] = 2
  if path then gguf.save(path, arrays, metadata, formats) end
end
