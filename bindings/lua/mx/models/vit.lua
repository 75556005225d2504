-- The Vision Transformer (Dosovitskiy et al., 2020).
local Block = require "mx.nn.block"
local Dropout = require("mx.nn.basic").Dropout
local Patches = require "mx.models.patches"
local arguments = require "mx.internal.arguments"
local configuration = require "mx.models.configuration"
local layers = require "mx.models.layers"
local vision = require "mx.models.vision"
local window = require "mx.nn.window"

local Linear = layers.Linear

local Layer = Block:extend "Layer"

function Layer:init(s)
  local units = s.hidden_size
  self.layernorm_before = layers.LayerNorm(units, s.layer_norm_eps)
  self.attention = {
    attention = layers.SelfAttention(units, s.num_attention_heads, s.attention_probs_dropout_prob, s.qkv_bias),
    output = { dense = Linear(units, units) },
  }
  self.layernorm_after = layers.LayerNorm(units, s.layer_norm_eps)
  self.intermediate = { dense = Linear(units, s.intermediate_size) }
  self.output = { dense = Linear(s.intermediate_size, units) }
  self.dropout, self._activation = Dropout(s.hidden_dropout_prob), layers.activation(s.hidden_act)
end

function Layer:forward(x)
  x = x + self.dropout(self.attention.output.dense(self.attention.attention(self.layernorm_before(x))))
  return x + self.dropout(self.output.dense(self._activation(self.intermediate.dense(self.layernorm_after(x)))))
end

local ViT = vision.Encoder:extend("ViT", { _usual_processor = "ViT" })

function ViT:init(s)
  self._channels, self.embeddings, self.encoder = s.num_channels, Patches(s), { layer = {} }
  for i = 1, s.num_hidden_layers do self.encoder.layer[i] = Layer(s) end
  self.layernorm = layers.LayerNorm(s.hidden_size, s.layer_norm_eps)
end

function ViT:_encode(pixels)
  local x = self.embeddings(pixels)
  for _, layer in ipairs(self.encoder.layer) do x = layer(x) end
  return self.layernorm(x)
end

function ViT._pool(states) return states[{ {}, 1 }] end

local NAMES = { base = "vit", class = "ViT" }

---@type mx.models.Family
return {
  settings = {
    { "hidden_size", arguments.count, 768 },
    { "num_hidden_layers", layers.DEPTH, 12 },
    { "num_attention_heads", arguments.count, 12 },
    { "intermediate_size", arguments.count, 3072 },
    { "hidden_act", layers.ACTIVATION, "gelu" },
    { "layer_norm_eps", arguments.amount, 1e-12 },
    { "image_size", window.per_axis(arguments.count, 2), 224 },
    { "patch_size", window.per_axis(arguments.count, 2), 16 },
    { "num_channels", arguments.count, 3 },
    { "qkv_bias", arguments.boolean, true },
    { "pooler_output_size", arguments.count, false },
    { "hidden_dropout_prob", arguments.fraction, 0 },
    { "attention_probs_dropout_prob", arguments.fraction, 0 },
  },
  harmless = "encoder_stride pooler_act",
  base = NAMES.base,
  unused = { "^pooler%.", "^embeddings%.mask_token$", "^decoder%." },
  module_names = {
    { "encoder%.layer%.", "layers." },
    { "attention%.attention%.([qkv])%l+", "attention.%1_proj" },
    { "attention%.output%.dense", "attention.o_proj" },
    { "intermediate%.dense", "mlp.fc1" },
    { "output%.dense", "mlp.fc2" },
  },
  head = "^classifier%.",
  build = function(s, task)
    configuration.expect_divisor(s, "num_attention_heads", "hidden_size")
    local body, units = ViT(s), s.hidden_size
    body.pooler = not task.num_labels and layers.idle_pooler(task, NAMES.base, units, s.pooler_output_size or units)
    return vision.with_head(body, task, NAMES, function(labels) return Linear(units, labels) end)
  end,
}
