-- DINOv2 (Oquab et al., 2023): a vision transformer whose layers scale what they add.
local Block = require "mx.nn.block"
local Dropout = require("mx.nn.basic").Dropout
local Parameter = require "mx.nn.parameter"
local Patches = require "mx.models.patches"
local arguments = require "mx.internal.arguments"
local configuration = require "mx.models.configuration"
local init = require "mx.init"
local layers = require "mx.models.layers"
local nd = require "mx.nd"
local vision = require "mx.models.vision"
local window = require "mx.nn.window"

local Linear = layers.Linear

local MLP = Block:extend "MLP"

function MLP:init(s, width)
  self.fc1, self.fc2 = Linear(s.hidden_size, width), Linear(width, s.hidden_size)
  self._activation = layers.activation(s.hidden_act)
end

function MLP:forward(x) return self.fc2(self._activation(self.fc1(x))) end

local SwiGLU = Block:extend "SwiGLU"

function SwiGLU:init(s, width)
  width = (width * 2 // 3 + 7) // 8 * 8 -- As many weights as the MLP has, in a multiple of 8.
  self.weights_in, self.weights_out = Linear(s.hidden_size, 2 * width), Linear(width, s.hidden_size)
end

function SwiGLU:forward(x)
  return self.weights_out(nd.contrib.swiglu(table.unpack(self.weights_in(x):split { num_outputs = 2, axis = 2 })))
end

local LayerScale = Block:extend "LayerScale"

function LayerScale:init(s)
  self.lambda1 = Parameter { shape = s.hidden_size, init = init.Constant(s.layerscale_value) }
  self.drop_path = Dropout(s.drop_path_rate, { axes = { 1, 2 } })
end

function LayerScale:forward(x) return self.drop_path(x * self.lambda1:data()) end

local Layer = Block:extend "Layer"

function Layer:init(s)
  local units = s.hidden_size
  self.norm1 = layers.LayerNorm(units, s.layer_norm_eps)
  self.attention = {
    attention = layers.SelfAttention(units, s.num_attention_heads, s.attention_probs_dropout_prob, s.qkv_bias),
    output = { dense = Linear(units, units) },
  }
  self.layer_scale1 = LayerScale(s)
  self.norm2 = layers.LayerNorm(units, s.layer_norm_eps)
  self.mlp = (s.use_swiglu_ffn and SwiGLU or MLP)(s, units * s.mlp_ratio)
  self.layer_scale2 = LayerScale(s)
end

function Layer:forward(x)
  x = x + self.layer_scale1(self.attention.output.dense(self.attention.attention(self.norm1(x))))
  return x + self.layer_scale2(self.mlp(self.norm2(x)))
end

local Dinov2 = vision.Encoder:extend("Dinov2", { _usual_processor = "Bit" })

function Dinov2:init(s)
  self._channels, self.embeddings, self.encoder = s.num_channels, Patches(s), { layer = {} }
  self.embeddings.mask_token = s.use_mask_token and layers.idle_parameter { 1, s.hidden_size }
  for i = 1, s.num_hidden_layers do self.encoder.layer[i] = Layer(s) end
  self.layernorm = layers.LayerNorm(s.hidden_size, s.layer_norm_eps)
end

function Dinov2:_encode(pixels)
  local x = self.embeddings(pixels)
  for _, layer in ipairs(self.encoder.layer) do x = layer(x) end
  return self.layernorm(x)
end

function Dinov2._pool(states) return states[{ {}, 1 }] end

local function class_token_and_mean(states)
  return nd.concat(states[{ {}, 1 }], states[{ {}, { 2, -1 } }]:mean(1), { dim = 1 })
end

local NAMES = { base = "dinov2", class = "Dinov2" }

---@type mx.models.Family
return {
  settings = {
    { "hidden_size", arguments.count, 768 },
    { "num_hidden_layers", layers.DEPTH, 12 },
    { "num_attention_heads", arguments.count, 12 },
    { "mlp_ratio", arguments.count, 4 },
    { "use_swiglu_ffn", arguments.boolean, false },
    { "hidden_act", layers.ACTIVATION, "gelu" },
    { "layer_norm_eps", arguments.amount, 1e-6 },
    { "layerscale_value", arguments.amount, 1 },
    { "image_size", window.per_axis(arguments.count, 2), 224 },
    { "patch_size", window.per_axis(arguments.count, 2), 14 },
    { "num_channels", arguments.count, 3 },
    { "qkv_bias", arguments.boolean, true },
    { "use_mask_token", arguments.boolean, true },
    { "hidden_dropout_prob", arguments.fraction, 0 },
    { "attention_probs_dropout_prob", arguments.fraction, 0 },
    { "drop_path_rate", arguments.fraction, 0 },
  },
  harmless = "out_features out_indices stage_names apply_layernorm reshape_hidden_states", -- They are a backbone's.
  base = NAMES.base,
  module_names = {
    { "attention%.attention%.([qkv])%l+", "attention.%1_proj" },
    { "attention%.output%.dense", "attention.o_proj" },
    { "weights_out", "down_proj" },
  },
  head = "^classifier%.",
  build = function(s, task)
    configuration.expect_divisor(s, "num_attention_heads", "hidden_size")
    local function head(labels) return Linear(2 * s.hidden_size, labels) end
    local model = vision.with_head(Dinov2(s), task, NAMES, head)
    model._features = class_token_and_mean
    return model
  end,
}
