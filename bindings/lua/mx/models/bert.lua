-- BERT (Devlin et al., 2018), and RoBERTa and XLM-RoBERTa, which differ in their positions and their classifiers.
local Block = require "mx.nn.block"
local Dropout = require("mx.nn.basic").Dropout
local arguments = require "mx.internal.arguments"
local configuration = require "mx.models.configuration"
local encoder = require "mx.models.encoder"
local layers = require "mx.models.layers"
local nd = require "mx.nd"

local Linear = layers.Linear

---Ends each half of a layer.
local Output = Block:extend "Output"

function Output:init(s, inputs)
  self.dense = Linear(inputs, s.hidden_size)
  self.dropout = Dropout(s.hidden_dropout_prob)
  self.LayerNorm = layers.LayerNorm(s.hidden_size, s.layer_norm_eps)
end

function Output:forward(x, residual) return self.LayerNorm(self.dropout(self.dense(x)) + residual) end

local Layer = Block:extend "Layer"

function Layer:init(s)
  local units = s.hidden_size
  self.attention = {
    self = layers.SelfAttention(units, s.num_attention_heads, s.attention_probs_dropout_prob),
    output = Output(s, units),
  }
  self.intermediate = { dense = Linear(units, s.intermediate_size) }
  self.output = Output(s, s.intermediate_size)
  self._activation = layers.activation(s.hidden_act)
end

function Layer:forward(x, inputs)
  x = self.attention.output(self.attention.self(x, inputs), x)
  return self.output(self._activation(self.intermediate.dense(x)), x)
end

local Bert = encoder.Encoder:extend "Bert"

function Bert:init(s)
  self.embeddings = encoder.Embeddings({
    tokens = s.vocab_size,
    units = s.hidden_size,
    positions = s.max_position_embeddings,
    types = s.type_vocab_size,
    pad = s.pad_token_id,
    counts_from_pad = s.model_type ~= "bert",
  }, s.layer_norm_eps, s.hidden_dropout_prob)
  self.encoder = { layer = {} }
  for i = 1, s.num_hidden_layers do self.encoder.layer[i] = Layer(s) end
end

function Bert:_layers() return self.encoder.layer end

local function add_bert_head(model, units, labels, dropout)
  model.bert.pooler = { dense = Linear(units, units) }
  model.dropout, model.classifier = Dropout(dropout), Linear(units, labels)
  function model:_head(x) return self.classifier(self.dropout(nd.tanh(self.bert.pooler.dense(x)))) end
end

local function add_roberta_head(model, units, labels, dropout)
  model.dropout = Dropout(dropout)
  model.classifier = { dense = Linear(units, units), out_proj = Linear(units, labels) }
  function model:_head(x)
    return self.classifier.out_proj(self.dropout(nd.tanh(self.classifier.dense(self.dropout(x)))))
  end
end

---@return mx.models.Family
local function family(class, base, tokens, pad, add_head)
  return {
    settings = {
      { "vocab_size", arguments.count, tokens },
      { "hidden_size", arguments.count, 768 },
      { "num_hidden_layers", layers.DEPTH, 12 },
      { "num_attention_heads", arguments.count, 12 },
      { "intermediate_size", arguments.count, 3072 },
      { "hidden_act", layers.ACTIVATION, "gelu" },
      { "max_position_embeddings", arguments.count, 512 },
      { "type_vocab_size", arguments.count, 2 },
      { "layer_norm_eps", arguments.amount, 1e-12 },
      { "pad_token_id", arguments.size, pad },
      { "hidden_dropout_prob", arguments.fraction, 0.1 },
      { "attention_probs_dropout_prob", arguments.fraction, 0.1 },
      { "classifier_dropout", arguments.fraction, false },
    },
    fixed = { position_embedding_type = "absolute", is_decoder = false },
    harmless = [[directionality pooler_fc_size pooler_num_attention_heads pooler_num_fc_layers pooler_size_per_head
      pooler_type sbert_ce_default_activation_function sentence_transformers]],
    base = base,
    rename = encoder.rename,
    unused = { "^embeddings%.[%l_]+_ids$", "^pooler%.", "^cls%.", "^lm_head%.", "^qa_outputs%." },
    head = { "^classifier%.", "%.pooler%." },
    build = function(s, task)
      configuration.expect_divisor(s, "num_attention_heads", "hidden_size")
      local body, kind = Bert(s), encoder.kind(task, s.subject)
      local dropout = s.classifier_dropout or s.hidden_dropout_prob
      if kind == "Model" then body.pooler = layers.idle_pooler(task, base, s.hidden_size, s.hidden_size) end
      local function build(model) add_head(model, s.hidden_size, task.num_labels, dropout) end
      return encoder.with_head(body, task, kind, { base = base, class = class, dropout = dropout, build = build })
    end,
  }
end

return {
  variants = {
    bert = family("Bert", "bert", 30522, 0, add_bert_head),
    roberta = family("Roberta", "roberta", 50265, 1, add_roberta_head),
    ["xlm-roberta"] = family("XLMRoberta", "roberta", 30522, 1, add_roberta_head),
  },
}
