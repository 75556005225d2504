-- Reads a GGUF file as the configuration, arrays and tokenizer that transformers would have for the model.
local arguments = require "mx.internal.arguments"
local configuration = require "mx.models.configuration"
local errors = require "mx.internal.errors"
local gguf = require "mx.io.gguf"
local json = require "mx.json"
local names = require "mx.models.gguf_names"
local tables = require "mx.internal.tables"
local unread = require "mx.io.unread"

---Takes from `keys` the settings of rotary positions, and from `arrays` their divisors.
local function read_rope(config, keys, arrays, subject)
  local kind, factor = keys["rope.scaling.type"] or "linear", keys["rope.scaling.factor"] or keys["rope.scale_linear"]
  if kind ~= "none" then configuration.expect(keys, { ["rope.scaling.type"] = "linear" }, subject) end
  config.rope_theta = config.rope_theta or 10000.0
  if kind == "linear" and factor and factor ~= 0 and factor ~= 1 then
    config.rope_scaling = { rope_type = "linear", factor = factor }
  end
  local divisors = arrays["rope_freqs.weight"]
  if divisors and not config.rope_scaling then
    divisors, arrays["rope_freqs.weight"] = divisors:reshape { -1 }:totable(), nil
    config.rope_scaling = {
      rope_type = "longrope",
      short_factor = divisors,
      long_factor = divisors,
      factor = 1.0,
      attention_factor = 1.0,
      original_max_position_embeddings = config.max_position_embeddings,
    }
  end
  for _, key in ipairs { "type", "factor", "finetuned", "original_context_length" } do
    keys["rope.scaling." .. key] = nil
  end
  keys["rope.scale_linear"] = nil
end

---@return table fixed The values that further keys must have.
local function read_llama(config, keys, arrays, subject)
  for _, key in ipairs { "hidden_size", "num_attention_heads", "head_dim" } do
    arguments.check(("%s: %s"):format(subject, key), arguments.optional(arguments.count), config[key])
  end
  config.num_key_value_heads = config.num_key_value_heads or config.num_attention_heads
  config.head_dim = math.tointeger(config.head_dim or config.hidden_size // config.num_attention_heads)
  if config.head_dim % 2 ~= 0 or config.head_dim == 0 then
    errors.raise("%s has heads of %d units, but expected an even number", subject, config.head_dim)
  end
  config.attention_bias = arrays["blk.0.attn_output.bias"] and true
  config.mlp_bias = arrays["blk.0.ffn_up.bias"] and true
  read_rope(config, keys, arrays, subject)
  return { ["attention.value_length"] = config.head_dim, ["rope.dimension_count"] = config.head_dim }
end

local OPTIONAL = tables.set "vocab_size attention.head_count_kv attention.key_length rope.freq_base"

---@param metadata table
---@param arrays table<string, mx.NDArray> Loses those that become settings.
---@param subject string
---@return table config
local function read_config(metadata, arrays, subject)
  local architecture = metadata["general.architecture"]
  local layout = names.LAYOUTS[architecture] or errors.raise("%s has the architecture %s, but the known ones are %s",
    subject, errors.show(architecture), table.concat(tables.sorted_keys(names.LAYOUTS), ", "))
  local config, keys = { model_type = architecture, tie_word_embeddings = not arrays["output.weight"] }, {}
  for key, value in pairs(metadata) do
    if key:sub(1, #architecture + 1) == architecture .. "." then keys[key:sub(#architecture + 2)] = value end
  end
  for _, key in ipairs(tables.sorted_keys(layout.keys)) do
    if not (keys[key] or OPTIONAL[key]) then errors.raise("%s lacks %s.%s", subject, architecture, key) end
    config[layout.keys[key]], keys[key] = keys[key], nil
  end
  config.vocab_size = arrays["token_embd.weight"] and arrays["token_embd.weight"].shape[1]
  local fixed = architecture == "gpt2" and { ["attention.head_count_kv"] = config.n_head }
      or read_llama(config, keys, arrays, subject)
  fixed.expert_count, fixed.expert_used_count, fixed["attention.causal"] = 0, 0, true
  configuration.expect(keys, fixed, subject)
  for _, key in ipairs(tables.sorted_keys(keys)) do
    if fixed[key] == nil then
      errors.raise("%s has %s.%s = %s, which is not supported", subject, architecture, key, errors.show(keys[key]))
    end
  end

  local ends = {}
  for _, key in ipairs(names.END_TOKENS) do ends[#ends + 1] = metadata[key] end
  config.eos_token_id = ends[2] and ends or ends[1] or json.null
  config.bos_token_id = metadata["tokenizer.ggml.bos_token_id"] or json.null
  config.pad_token_id = metadata["tokenizer.ggml.padding_token_id"] or json.null
  return config
end

---@param path string
---@param name string What `load` was given.
---@return mx.models.Source
return function(path, name)
  local arrays, metadata, formats = gguf.load(path)
  local _, problem = next(unread.of(arrays))
  if problem then errors.raise("%s", problem) end
  local config = read_config(metadata, arrays, ("'%s'"):format(path))
  local source = { name = name, path = path, config = config, arrays = {}, formats = {}, is_dense = true }
  for own, array in pairs(arrays) do
    local published = names.published(names.LAYOUTS[config.model_type], own)
    source.arrays[published] = names.reorder(array, own, config.model_type, config.head_dim, "transformers")
    source.formats[published] = formats[own]
    if source.arrays[published] ~= array then local _ <close> = array end
  end
  if metadata["tokenizer.ggml.tokens"] then source.tokenizer = require "mx.text".Tokenizer.from_gguf(metadata) end
  return source
end
