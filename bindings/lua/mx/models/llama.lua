-- Llama (Touvron et al., 2023), and the families that differ from it in a few settings: Mistral, Qwen2, Qwen3 and
-- SmolLM3. The earlier SmolLMs are plain Llamas.
local Block = require "mx.nn.block"
local Embedding = require("mx.nn.basic").Embedding
local Rope = require "mx.models.rope"
local arguments = require "mx.internal.arguments"
local attention = require "mx.models.attention"
local autograd = require "mx.autograd"
local errors = require "mx.internal.errors"
local language = require "mx.models.language"
local layers = require "mx.models.layers"
local nd = require "mx.nd"
local tables = require "mx.internal.tables"

local Attention = Block:extend "Attention"

function Attention:init(s, depth, rope)
  local heads, kv_heads, width = s.num_attention_heads, s.num_key_value_heads, s.head_dim
  local has_bias = s.attention_bias or s.model_type == "qwen2"
  self.q_proj = layers.Linear(s.hidden_size, heads * width, has_bias)
  self.k_proj = layers.Linear(s.hidden_size, kv_heads * width, has_bias)
  self.v_proj = layers.Linear(s.hidden_size, kv_heads * width, has_bias)
  self.o_proj = layers.Linear(heads * width, s.hidden_size, s.attention_bias or false)
  if s.model_type == "qwen3" then
    self.q_norm = layers.RMSNorm(width, s.rms_norm_eps)
    self.k_norm = layers.RMSNorm(width, s.rms_norm_eps)
  end
  self._rope = s.has_rope[depth] and rope
  self._attributes = { heads = heads, kv_heads = kv_heads, window = s.windows[depth], dropout = s.attention_dropout }
end

---Normalises each head, if there is a norm, and turns it by its position.
function Attention:_place(x, norm, heads, positions)
  if norm then x = norm(x:reshape { 0, 0, heads, -1 }):reshape { 0, 0, -1 } end
  return self._rope and self._rope:turn(x, positions, heads) or x
end

function Attention:forward(x, state)
  local how = self._attributes
  local query = self:_place(self.q_proj(x), self.q_norm, how.heads, state.positions)
  local key = self:_place(self.k_proj(x), self.k_norm, how.kv_heads, state.positions)
  return self.o_proj(attention.attend(query, key, self.v_proj(x), state, how))
end

local MLP = Block:extend "MLP"

function MLP:init(s)
  self.gate_proj = layers.Linear(s.hidden_size, s.intermediate_size, s.mlp_bias or false)
  self.up_proj = layers.Linear(s.hidden_size, s.intermediate_size, s.mlp_bias or false)
  self.down_proj = layers.Linear(s.intermediate_size, s.hidden_size, s.mlp_bias or false)
  self._activation = s.hidden_act ~= "silu" and layers.activation(s.hidden_act)
end

function MLP:forward(x)
  local gate, up = self.gate_proj(x), self.up_proj(x)
  return self.down_proj(self._activation and self._activation(gate) * up or nd.contrib.swiglu(gate, up))
end

local Layer = Block:extend "Layer"

function Layer:init(s, depth, rope)
  self.input_layernorm = layers.RMSNorm(s.hidden_size, s.rms_norm_eps)
  self.self_attn = Attention(s, depth, rope)
  self.post_attention_layernorm = layers.RMSNorm(s.hidden_size, s.rms_norm_eps)
  self.mlp = MLP(s)
end

function Layer:forward(x, state)
  x = x + self.self_attn(self.input_layernorm(x), state)
  if state.is_last_only then x = x[{ {}, { -1 } }] end
  return x + self.mlp(self.post_attention_layernorm(x))
end

local Llama = language.Decoder:extend "Llama"

function Llama:init(s)
  self._size = {
    tokens = s.vocab_size,
    context = s.max_position_embeddings,
    units = s.hidden_size,
    key_units = s.num_key_value_heads * s.head_dim,
  }
  self._configuration, self._rope = s, Rope(s, s.model_type == "smollm3" and 2e6 or 1e4)
  self.embed_tokens = Embedding(s.vocab_size, s.hidden_size)
  self.layers = {}
  for depth = 1, s.num_hidden_layers do self.layers[depth] = Layer(s, depth, self._rope) end
  self.norm = layers.RMSNorm(s.hidden_size, s.rms_norm_eps)
end

function Llama:_parts() return self.embed_tokens, self.layers, self.norm end

---As in transformers, the padding token's embedding learns nothing from being looked up.
function Llama:_embed(ids)
  local x, pad = self.embed_tokens(ids), self._configuration.pad_token_id
  if not (pad and autograd.is_recording() and self.embed_tokens.weight.grad_req ~= "null") then return x end
  return nd.where(ids:eq(pad):expand_dims(2):broadcast_like(x), nd.BlockGrad(x), x)
end

---Whether a layer has a sliding window, by transformers' rule for each family.
local function slides(s, depth)
  if s.model_type == "mistral" then return true end
  if s.layer_types then return s.layer_types[depth] == "sliding_attention" end
  if s.model_type == "smollm3" then return s.use_sliding_window and not s.has_rope[depth] end
  return s.use_sliding_window and depth > s.max_window_layers
end

---Adds the settings that follow from the others, and refuses those that disagree.
local function complete(s)
  local function expect(holds, key, what)
    if not holds then errors.raise("%s has %s = %s, but expected %s", s.subject, key, errors.show(s[key]), what) end
  end
  local heads, depth = s.num_attention_heads, s.num_hidden_layers
  s.head_dim, s.num_key_value_heads = s.head_dim or s.hidden_size // heads, s.num_key_value_heads or heads
  expect(heads % s.num_key_value_heads == 0, "num_key_value_heads", "a divisor of num_attention_heads")
  expect(s.head_dim > 0 and s.head_dim % 2 == 0, "head_dim", "an even number")
  expect(not s.layer_types or #s.layer_types == depth, "layer_types", "one for each layer")
  expect(not s.no_rope_layers or #s.no_rope_layers >= depth, "no_rope_layers", "one for each layer")
  s.has_rope, s.windows = {}, {}
  for i = 1, depth do
    local skips = s.no_rope_layer_interval and i % s.no_rope_layer_interval == 0
    if s.no_rope_layers then skips = s.no_rope_layers[i] == 0 end
    s.has_rope[i] = not skips
    s.windows[i] = slides(s, i) and s.sliding_window or nil
    expect(not (s.layer_types and slides(s, i)) or s.use_sliding_window, "layer_types", "use_sliding_window to be true")
  end
  return s
end

---@param name string How transformers' classes begin.
---@param defaults table Those that are not Llama's.
---@param own mx.models.Setting[] Those that not all of the families have.
---@param fixed table Those of the others that it may have, as long as they change nothing.
---@return mx.models.Family
local function variant(name, defaults, own, fixed)
  local settings = {
    { "vocab_size", arguments.count, 32000 },
    { "hidden_size", arguments.count, 4096 },
    { "intermediate_size", arguments.count, 11008 },
    { "num_hidden_layers", layers.DEPTH, 32 },
    { "num_attention_heads", arguments.count, 32 },
    { "num_key_value_heads", arguments.count, false, nullable = true },
    { "head_dim", arguments.count, false },
    { "hidden_act", layers.ACTIVATION, "silu" },
    { "max_position_embeddings", arguments.count, 2048 },
    { "rms_norm_eps", arguments.amount, 1e-6 },
    { "rope_theta", arguments.positive, false },
    { "rope_scaling", arguments.by_name(arguments.any), false },
    { "rope_parameters", arguments.by_name(arguments.any), false },
    { "attention_dropout", arguments.fraction, 0 },
    { "tie_word_embeddings", arguments.boolean, false },
    { "pad_token_id", arguments.integer, false },
  }
  for _, setting in ipairs(settings) do setting[3] = defaults[setting[1]] or setting[3] end
  fixed.rope_interleaved, fixed.partial_rotary_factor, fixed.use_mrope = false, 1, false
  local names = {
    base = "model",
    language_model = name .. "ForCausalLM",
    classifier = name .. "ForSequenceClassification",
  }
  return {
    settings = tables.join(settings, own),
    fixed = fixed,
    harmless = "is_llama_config pretraining_tp max_sequence_length max_window_layers",
    base = names.base,
    unused = { "%.rotary_emb%.inv_freq$", "^lm_head%.weight$" },
    head = "^score%.",
    build = function(s, task, config)
      local decoder = Llama(complete(s))
      config.head_dim, config.num_key_value_heads = s.head_dim, s.num_key_value_heads
      config.rope_theta = decoder._rope.base
      return language.with_head(decoder, task, names, s.tie_word_embeddings)
    end,
  }
end

local ATTENTION_BIAS = { "attention_bias", arguments.boolean, false }
local MLP_BIAS = { "mlp_bias", arguments.boolean, false }
local WINDOW = { "sliding_window", arguments.count, 4096, nullable = true }
local USE_WINDOW = { "use_sliding_window", arguments.boolean, false }
local FULL_LAYERS = { "max_window_layers", arguments.size, 28 }
local LAYER_TYPES = { "layer_types", arguments.list_of(arguments.one_of("full_attention", "sliding_attention")), false }

local function qwen_defaults(head_dim)
  return {
    vocab_size = 151936,
    intermediate_size = 22016,
    num_key_value_heads = 32,
    max_position_embeddings = 32768,
    head_dim = head_dim,
  }
end

local variants = {}

variants.llama = variant("Llama", {}, { ATTENTION_BIAS, MLP_BIAS }, { bias = false, use_sliding_window = false })

variants.mistral = variant("Mistral",
  { intermediate_size = 14336, num_key_value_heads = 8, max_position_embeddings = 131072 },
  { WINDOW }, { attention_bias = false, mlp_bias = false, use_sliding_window = false })

variants.qwen2 = variant("Qwen2", qwen_defaults(nil), { WINDOW, USE_WINDOW, FULL_LAYERS, LAYER_TYPES },
  { attention_bias = true, mlp_bias = false })

variants.qwen3 = variant("Qwen3", qwen_defaults(128), { ATTENTION_BIAS, WINDOW, USE_WINDOW, FULL_LAYERS, LAYER_TYPES },
  { mlp_bias = false })

variants.smollm3 = variant("SmolLM3", {
  vocab_size = 128256,
  hidden_size = 2048,
  num_hidden_layers = 36,
  num_attention_heads = 16,
  num_key_value_heads = 4,
  max_position_embeddings = 32768,
  tie_word_embeddings = true,
}, {
  ATTENTION_BIAS, MLP_BIAS, USE_WINDOW, LAYER_TYPES,
  { "sliding_window", arguments.count, false },
  { "no_rope_layers", arguments.list_of(arguments.between(0, 1)), false },
  { "no_rope_layer_interval", arguments.count, 4 },
}, {})

return { variants = variants }
