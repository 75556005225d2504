-- DistilBERT (Sanh et al., 2019): BERT under other names, with no token types.
local Block = require "mx.nn.block"
local Dropout = require("mx.nn.basic").Dropout
local arguments = require "mx.internal.arguments"
local configuration = require "mx.models.configuration"
local encoder = require "mx.models.encoder"
local errors = require "mx.internal.errors"
local layers = require "mx.models.layers"
local nd = require "mx.nd"

local Linear, EPSILON = layers.Linear, 1e-12

local Layer = Block:extend "Layer"

function Layer:init(s)
  self.attention = layers.SelfAttention(s.dim, s.n_heads, s.attention_dropout, true, { "q_lin", "k_lin", "v_lin" })
  self.attention.out_lin = Linear(s.dim, s.dim)
  self.sa_layer_norm = layers.LayerNorm(s.dim, EPSILON)
  self.ffn = { lin1 = Linear(s.dim, s.hidden_dim), lin2 = Linear(s.hidden_dim, s.dim), dropout = Dropout(s.dropout) }
  self.output_layer_norm = layers.LayerNorm(s.dim, EPSILON)
  self._activation = layers.activation(s.activation)
end

function Layer:forward(x, inputs)
  local ffn = self.ffn
  x = self.sa_layer_norm(self.attention.out_lin(self.attention(x, inputs)) + x)
  return self.output_layer_norm(ffn.dropout(ffn.lin2(self._activation(ffn.lin1(x)))) + x)
end

local DistilBert = encoder.Encoder:extend "DistilBert"

function DistilBert:init(s)
  self.embeddings = encoder.Embeddings({
    tokens = s.vocab_size, units = s.dim, positions = s.max_position_embeddings, types = 0, pad = s.pad_token_id,
  }, EPSILON, s.dropout)
  self.transformer = { layer = {} }
  for i = 1, s.n_layers do self.transformer.layer[i] = Layer(s) end
end

function DistilBert:_layers() return self.transformer.layer end

---@type mx.models.Family
return {
  settings = {
    { "vocab_size", arguments.count, 30522 },
    { "dim", arguments.count, 768, alias = "hidden_size" },
    { "n_layers", layers.DEPTH, 6, alias = "num_hidden_layers" },
    { "n_heads", arguments.count, 12, alias = "num_attention_heads" },
    { "hidden_dim", arguments.count, 3072 },
    { "activation", layers.ACTIVATION, "gelu" },
    { "max_position_embeddings", arguments.count, 512 },
    { "sinusoidal_pos_embds", arguments.boolean, false },
    { "pad_token_id", arguments.size, 0 },
    { "dropout", arguments.fraction, 0.1 },
    { "attention_dropout", arguments.fraction, 0.1 },
    { "seq_classif_dropout", arguments.fraction, 0.2 },
    { "qa_dropout", arguments.fraction, 0.1 },
  },
  fixed = { is_decoder = false },
  harmless = "tie_weights_ sbert_ce_default_activation_function sentence_transformers",
  base = "distilbert",
  rename = encoder.rename,
  unused = { "^embeddings%.position_ids$", "^vocab_", "^qa_outputs%." },
  head = { "^classifier%.", "^pre_classifier%." },
  build = function(s, task)
    configuration.expect_divisor(s, "n_heads", "dim")
    if s.sinusoidal_pos_embds and not task.names then -- It is only a way to start, so a file has the values.
      errors.raise("%s has sinusoidal_pos_embds = true, which is supported only with weights", s.subject)
    end
    return encoder.with_head(DistilBert(s), task, encoder.kind(task, s.subject), {
      base = "distilbert",
      class = "DistilBert",
      dropout = s.dropout,
      answer_dropout = s.qa_dropout,
      build = function(model)
        model.pre_classifier, model.dropout = Linear(s.dim, s.dim), Dropout(s.seq_classif_dropout)
        model.classifier = Linear(s.dim, task.num_labels)
        function model:_head(x) return self.classifier(self.dropout(nd.relu(self.pre_classifier(x)))) end
      end,
    })
  end,
}
