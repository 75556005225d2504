-- Loading and saving language models. Expected values come from transformers, through make_decoders.py.
require "spec.support.assertions"
local mx = require "mx"
local ours = require "spec.models.decoders"
local shell = require "spec.support.shell"
local json, load, nd = mx.json, mx.models.load, mx.nd

local FIXTURES = "spec/fixtures/models/decoders/"

local scratch
before_each(function() scratch = shell.scratch() end)
after_each(function() local _ <close> = scratch end)

local function assert_logits(kind, model, tolerance)
  local expected = nd.load(FIXTURES .. kind .. ".safetensors")
  assert.close(expected.logits[1], model(expected.inputs[1])[1]:astype "float32", tolerance or 1e-4)
end

---A copy of a fixture, after `change(config, arrays)`.
local function changed(kind, change)
  local config = json.decode(shell.read(FIXTURES .. kind .. "/config.json"))
  local arrays = nd.load(FIXTURES .. kind .. "/model.safetensors")
  change(config, arrays)
  shell.write(scratch "config.json", json.encode(config))
  nd.save(scratch "model.safetensors", arrays)
  return scratch.path
end

for _, kind in ipairs { "llama", "mistral", "qwen2", "qwen3", "smollm3", "gpt2" } do
  describe(kind, function()
    it("scores, generates and learns as transformers' does", function()
      local expected = nd.load(FIXTURES .. kind .. ".safetensors")
      for what, actual in pairs(ours(expected, FIXTURES .. kind)) do assert.close(expected[what], actual, 2e-4) end
    end)

    it("is saved as it was published", function()
      load(FIXTURES .. kind, { dtype = "auto" }):save(scratch "a/b")
      local expected = nd.load(FIXTURES .. kind .. "/model.safetensors")
      for name, array in pairs(nd.load(scratch "a/b/model.safetensors")) do
        assert.equal(expected[name].dtype, array.dtype)
        assert.close(expected[name], array, 0)
        expected[name] = nil
      end
      assert.is_nil(next(expected))
      assert_logits(kind, load(scratch "a/b"))
    end)
  end)
end

describe("a configuration", function()
  it("may be in transformers 4's spelling, with keys that have no effect", function()
    assert_logits("llama", load(changed("llama", function(config)
      config.rope_scaling, config.rope_theta = config.rope_parameters, config.rope_parameters.rope_theta
      config.rope_parameters, config.rope_scaling.rope_theta, config.torch_dtype = nil, nil, "bfloat16"
      config.is_llama_config, config.rope_interleaved, config._name_or_path, config.pruned_heads = true, false, "x", {}
    end)))
    assert_logits("qwen2", load(changed("qwen2", function(config)
      config.rope_scaling, config.rope_theta = { type = "linear", factor = 2 }, 100
      config.rope_parameters, config.layer_types = nil, nil
    end)))
    assert_logits("smollm3", load(changed("smollm3", function(config) config.no_rope_layers = nil end)))
  end)

  it("gives the defaults of generation if the folder has no file of those, as in transformers", function()
    local model = load(changed("gpt2", function(config) config.repetition_penalty, config.top_k = 3, json.null end))
    assert.same({ repetition_penalty = 3 }, model.generation_config)
  end)

  it("has null for no window, where an absent one has transformers' default", function()
    local config = load(changed("mistral", function(config) config.sliding_window = nil end)).config
    assert.equal(4096, config.sliding_window)
    load(FIXTURES .. "mistral", { config = { sliding_window = json.null } }):save(scratch "none")
    assert.equal(json.null, load(scratch "none").config.sliding_window)
  end)

  it("is refused for each option that would be ignored, by name", function()
    for _, case in ipairs {
      { "llama", { model_type = "mamba" }, "model_type 'mamba'" },
      { "llama", { quantization_config = { bits = 4 } }, 'quantization_config = {"bits":4}' },
      { "llama", { attn_logit_softcapping = 50 }, "attn_logit_softcapping = 50" },
      { "llama", { sliding_window = 4 }, "sliding_window = 4" },
      { "llama", { rope_interleaved = true }, "rope_interleaved = true" },
      { "llama", { partial_rotary_factor = 0.5 }, "partial_rotary_factor = 0.5" },
      { "llama", { rope_scaling = { rope_type = "yarn", factor = 4 } }, "rope_type 'yarn'" },
      { "llama", { rope_parameters = { mrope_section = { 1, 2 } } }, "'mrope_section'" },
      { "llama", { rope_theta = 7 }, "two values for rope_theta" },
      { "llama", { hidden_act = "mish" }, "hidden_act = 'mish'" },
      { "llama", { num_key_value_heads = 3 }, "num_key_value_heads = 3" },
      { "llama", { num_hidden_layers = 1 << 40 }, "num_hidden_layers" },
      { "llama", { architectures = { "LlamaForTokenClassification" } }, "LlamaForTokenClassification" },
      { "qwen2", { layer_types = { "full_attention" } }, "layer_types" },
      { "gpt2", { add_cross_attention = true }, "add_cross_attention = true" },
      { "gpt2", { pruned_heads = { ["0"] = { 1 } } }, "pruned_heads" },
      { "gpt2", { num_attention_heads = 2 }, "num_attention_heads = 2" },
    } do
      assert.fails_with(function() load(FIXTURES .. case[1], { config = case[2] }) end, FIXTURES .. case[1], case[3])
    end
    shell.write(scratch "config.json", "<html>")
    assert.fails_with(function() load(scratch.path) end, "config.json")
  end)
end)

describe("weights", function()
  it("are refused by name if they are missing, extra, misshapen or not floats", function()
    local NORM = "model.norm.weight"
    for message, change in pairs {
      ["lacks 'model.norm.weight'"] = function(_, arrays) arrays[NORM] = nil end,
      ["has 'model.extra'"] = function(_, arrays) arrays["model.extra"] = nd.ones { 1 } end,
      ["'model.norm.weight' of shape (3)"] = function(_, arrays) arrays[NORM] = nd.ones { 3 } end,
      ["'model.norm.weight' as int8"] = function(_, arrays) arrays[NORM] = arrays[NORM]:astype "int8" end,
      ["both 'model.norm.weight' and 'norm.weight'"] = function(_, arrays) arrays["norm.weight"] = arrays[NORM] end,
      ["'lm_head.weight' and 'model.embed_tokens.weight'"] = function(config) config.tie_word_embeddings = true end,
    } do
      assert.fails_with(function() load(changed("llama", change)) end, "model.safetensors", message)
    end
  end)

  it("may lack the base's prefix, repeat a tied head, and come with old buffers", function()
    assert_logits("qwen3", load(changed("qwen3", function(_, arrays)
      for name, array in pairs(nd.load(FIXTURES .. "qwen3/model.safetensors")) do
        arrays[name], arrays[name:gsub("^model%.", "")] = nil, array
      end
      arrays["lm_head.weight"], arrays["layers.0.self_attn.rotary_emb.inv_freq"] = arrays["embed_tokens.weight"],
          nd.ones { 8 }
    end)))
  end)

  it("stay mapped, and their gradients take no memory until they are written", function()
    mx.models.from_config({ model_type = "gpt2", vocab_size = 4000, n_embd = 64, n_head = 1, n_layer = 1 },
      { dtype = "bfloat16" }):save(scratch.path)
    local function bytes_of(dtype)
      collectgarbage()
      local before = mx.memory.stats().live
      local model = load(scratch.path, { dtype = dtype })
      collectgarbage()
      return mx.memory.stats().live - before, model
    end
    local elements = 64 * (4000 + 1024 + 12 * 64)
    assert.is_true(bytes_of "bfloat16" < elements / 2)
    assert.is_true(bytes_of "float32" < 4.5 * elements)
  end)

  it("may be narrow or quantized, and are then saved as floats", function()
    assert_logits("qwen3", load(FIXTURES .. "qwen3", { dtype = "bfloat16" }), 0.15)
    for _, kind in ipairs { "qwen3", "gpt2" } do
      local model = load(FIXTURES .. kind, { quantize = "q8_0" })
      for _, parameter in pairs(model:collect_params "weight") do
        assert.equal(#parameter.value_shape == 2 and "q8_0", parameter.format)
      end
      assert_logits(kind, model, 0.25)
      assert.close(model(nd.ones { 1, 2 }), mx.nn.quantize(load(FIXTURES .. kind), "q8_0")(nd.ones { 1, 2 }), 0)
      model:save(scratch(kind))
      assert_logits(kind, load(scratch(kind)), 0.25)
    end
    local small = load(FIXTURES .. "llama", { quantize = "q4_0" })
    assert.same({ "q8_0", "q4_0" }, { small.lm_head.weight.format, small.model.layers[1].mlp.up_proj.weight.format })
  end)
end)

describe("a classifier", function()
  local expected = nd.load(FIXTURES .. "classifier.safetensors")

  it("scores the last token before the padding, as transformers' does", function()
    local model = load(FIXTURES .. "classifier")
    assert.close(expected.scores, model(expected.inputs), 1e-4)
    model.config.pad_token_id = nil
    assert.close(expected.scores, model(expected.inputs, nd.array { 4, 3, 1 }), 1e-4)
    assert.fails_with(function() model:generate { 1 } end, "a language model", "Qwen3ForSequenceClassification")
  end)

  it("keeps a head of the right size, and otherwise gets a new one", function()
    assert.close(expected.scores, load(FIXTURES .. "classifier", { num_labels = 3 })(expected.inputs), 1e-4)
    for _, kind in ipairs { "classifier", "llama", "gpt2" } do
      local model = load(FIXTURES .. kind, { num_labels = 5, quantize = "q8_0" })
      assert.same({ { 3, 5 }, "write" }, { model(expected.inputs).shape, model.score.weight.grad_req })
      model:save(scratch(kind))
      assert.close(model.score.weight:data(), load(scratch(kind)).score.weight:data(), 0)
    end
  end)
end)

describe("a model", function()
  it("compiles and exports like any block", function()
    for _, name in ipairs { "qwen2", "gpt2", "llama.gguf" } do
      local kind, model = name:match "%w+", load(FIXTURES .. name)
      assert_logits(kind, model:hybridize())
      model(nd.ones({ 2, 3 }, { dtype = "int64" })) -- The graph takes other lengths too.
      model:export(scratch "net.mxlua")
      assert_logits(kind, mx.nn.SymbolBlock.imports(scratch "net.mxlua"))
    end
  end)

  it("has random weights from a configuration", function()
    mx.random.seed(1)
    local model = mx.models.from_config {
      model_type = "llama", vocab_size = 500, hidden_size = 32, intermediate_size = 8, num_hidden_layers = 1,
      num_attention_heads = 2, initializer_range = 0.5,
    }
    assert.close(0.25, model.lm_head.weight:data():square():mean():item(), 0.02)
    assert.close(nd.ones { 32 }, model.model.norm.weight:data(), 0)
    assert.same({ 16, 2, 2048 },
      { model.config.head_dim, model.config.num_key_value_heads, model.config.max_position_embeddings })
  end)

  it("says what is wrong with its input", function()
    local model = load(FIXTURES .. "gpt2")
    assert.fails_with(function() model { 1, 2 } end, "ids shaped (batch, time)")
    assert.fails_with(function() model(nd.ones { 1, 33 }) end, "context's 32 tokens, got 33")
    assert.fails_with(function() model(nd.ones { 2, 3 }, { valid_length = nd.ones { 3 } }) end, "shaped (2)")
    assert.fails_with(function() model(nd.ones { 1, 3 }, { valid_length = nd.array { 4 } }) end, "0 to 3, got 4")
    assert.fails_with(function() model(nd.ones { 2, 3 }, { mask = 1 }) end, "unknown option 'mask'")
  end)
end)

describe("a GGUF model", function()
  local GGUF = FIXTURES .. "llama.gguf"

  it("scores as the model that it was made from, and can be saved as a folder", function()
    local model = load(GGUF)
    assert_logits("llama", model)
    assert.equal(2, model.config.eos_token_id)
    model:save(scratch.path)
    assert_logits("llama", load(scratch.path))
  end)

  it("is written with llama.cpp's names, order of rows and divisors of frequencies", function()
    load(FIXTURES .. "llama", { dtype = "auto" }):save(scratch "ours.gguf")
    local expected, expected_metadata = nd.load(GGUF)
    local actual, metadata = nd.load(scratch "ours.gguf")
    for name, array in pairs(expected) do
      assert.equal(array.dtype, actual[name].dtype)
      assert.close(array, actual[name], 1e-5)
    end
    for key, value in pairs(expected_metadata) do assert.equal(value, metadata[key]) end
  end)

  it("keeps its scores, its blocks and its tokenizer through a file", function()
    local ids = nd.array { { 3, 1, 4, 1, 5 } }
    for name, config in pairs {
      qwen2 = { sliding_window = json.null },
      qwen3 = {},
      smollm3 = {},
      gpt2 = { scale_attn_by_inverse_layer_idx = false },
      ["../gpt2"] = {},
    } do
      local model = load(FIXTURES .. name, { config = config, quantize = name ~= "../gpt2" and "q4_0" or nil })
      model:save(scratch "model.gguf")
      local again = load(scratch "model.gguf")
      assert.close(model(ids), again(ids), 1e-5)
      assert.equal(model.lm_head.weight.format, again.lm_head.weight.format)
      if model.tokenizer then assert.same(model.tokenizer:encode "It's 😀", again.tokenizer:encode "It's 😀") end
    end
  end)

  it("is not written if llama.cpp would compute something else", function()
    local function save(kind, options) return function() load(FIXTURES .. kind, options):save(scratch "x.gguf") end end
    assert.fails_with(save "mistral", "hidden_act")
    assert.fails_with(save "qwen2", "sliding_window")
    assert.fails_with(save "gpt2", "scale_attn_by_inverse_layer_idx")
    assert.fails_with(save("smollm3", { config = { no_rope_layers = { 1, 0, 1, 0 } } }), "no_rope_layers")
    assert.fails_with(save "classifier", "only a language model")
    assert.same({}, mx.io.list_folder(scratch.path))
  end)

  it("is refused for what would be ignored, by name", function()
    for key, value in pairs {
      ["general.architecture"] = "mamba",
      ["llama.expert_count"] = 8,
      ["llama.rope.scaling.type"] = "yarn",
      ["llama.rope.dimension_count"] = 4,
      ["llama.attention.scale"] = 0.5,
      ["llama.block_count"] = false,
    } do
      local arrays, metadata = nd.load(GGUF)
      metadata[key] = value or nil
      nd.save(scratch "x.gguf", arrays, { metadata = metadata })
      assert.fails_with(function() load(scratch "x.gguf") end, "x.gguf", key:match "[^.]*$")
    end
  end)
end)
