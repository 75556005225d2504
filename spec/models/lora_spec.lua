-- LoRA and its files. The models, adapters and expected values come from PEFT: see make_finetuning.py.
require "spec.support.assertions"
local mx = require "mx"
local shell = require "spec.support.shell"
local nd, nn = mx.nd, mx.nn

local FIXTURES, RATE = "spec/fixtures/finetuning/", 1e-2
local LLAMA, GPT2, BERT = FIXTURES .. "llama", FIXTURES .. "gpt2", FIXTURES .. "distilbert"
local OPTIONS = { [BERT] = { num_labels = 3 } }

local scratch
before_each(function() scratch = shell.scratch() end)
after_each(function() local _ <close> = scratch end)

local function expected_of(folder) return (nd.load(folder .. "/expected.safetensors")) end

local function adapted(folder, options)
  return mx.models.load(folder, options or OPTIONS[folder]):load_adapter(folder .. "/adapter")
end

---@return number[] losses
local function train(model, expected, options)
  local batches, losses = {}, {}
  for i = 1, #expected.inputs do batches[i] = { expected.inputs[i], expected.labels[i] } end
  options = options or {}
  options.learning_rate, options.verbose = RATE, false
  options.on_step = options.on_step or function(_, loss) losses[#losses + 1] = loss end
  mx.fit(model, batches, options)
  return losses
end

local function learners(block)
  local names = {}
  for name, parameter in pairs(block:collect_params()) do
    names[#names + 1] = parameter.grad_req ~= "null" and name or nil
  end
  return names
end

describe("an adapter from PEFT", function()
  for _, folder in ipairs { LLAMA, GPT2, BERT } do
    it(("for %s computes, trains, saves and merges as it does there"):format(folder:match "%w+$"), function()
      local model, expected = adapted(folder), expected_of(folder)
      local ids = expected.inputs[1]
      assert.close(expected.before, model(ids), 1e-4)
      model:save_adapter(scratch "start")
      local theirs = nd.load(folder .. "/adapter/adapter_model.safetensors")
      for name, array in pairs(nd.load(scratch "start/adapter_model.safetensors")) do
        assert.close(theirs[name], array, 0)
        theirs[name] = nil
      end
      assert.are.same({}, theirs)

      assert.close(expected.losses, train(model, expected), 1e-4)
      assert.close(expected.after, model(ids), 1e-3)
      model:save_adapter(scratch "end")
      assert.close(expected.after, mx.models.load(folder, OPTIONS[folder]):load_adapter(scratch "end")(ids), 1e-3)
      assert.fails_with(function() model:save(scratch "model") end, "call nn.merge_lora first")
      nn.merge_lora(model):save(scratch "model")
      assert.close(expected.after, mx.models.load(scratch "model")(ids), 1e-3)
    end)
  end

  it("is described to PEFT as it was", function()
    local function config_of(folder)
      adapted(folder):save_adapter(scratch.path)
      return mx.json.decode(shell.read(scratch "adapter_config.json"))
    end
    local llama, bert = config_of(LLAMA), config_of(BERT)
    assert.are.same({ "CAUSAL_LM", 4, 6, true, { "down_proj", "q_proj", "v_proj" } },
      { llama.task_type, llama.r, llama.lora_alpha, llama.use_rslora, llama.target_modules })
    assert.are.same({ ["^model.layers.1.self_attn.v_proj"] = 3 }, llama.alpha_pattern)
    assert.are.same({ "SEQ_CLS", { "pre_classifier", "classifier" } }, { bert.task_type, bert.modules_to_save })
    assert.is_true(config_of(GPT2).fan_in_fan_out)
  end)

  it("works over quantized and bfloat16 weights, and stays float32 itself", function()
    for _, folder in ipairs { LLAMA, GPT2 } do
      for _, options in ipairs { { quantize = "q8_0" }, { dtype = "bfloat16" } } do
        local model, expected = adapted(folder, options), expected_of(folder)
        assert.close(expected.losses, train(model, expected, { compile = false }), 2e-2)
        assert.are.equal("float32", select(2, next(model:collect_params "lora_A")).dtype)
        local before = model(expected.inputs[1]):astype "float32"
        assert.close(before, nn.merge_lora(model)(expected.inputs[1]):astype "float32", 5e-2)
      end
    end
  end)

  it("names a ViT's layers as transformers 5 does, and is read with those of version 4 too", function()
    local function load() return mx.models.load "spec/fixtures/models/encoders/vit_classifier" end
    local model, path = nn.lora(load(), "layer%.0.*query|layer%.0%.output"), scratch "adapter_model.safetensors"
    local function up_of(block) return block.vit.encoder.layer[1].output.dense.lora_B.weight end
    local up = up_of(model)
    up:set_data(nd.ones(up.shape))
    model:save_adapter(scratch ".")
    assert.are.same({ "vit.layers.0.attention.q_proj", "vit.layers.0.mlp.fc2" },
      mx.json.decode(shell.read(scratch "adapter_config.json")).target_modules)
    assert.close(up:data(), up_of(load():load_adapter(scratch ".")):data(), 0)

    local older = {}
    for _, ending in ipairs { ".lora_A.weight", ".lora_B.weight" } do
      local values = assert(nd.load(path)["base_model.model.vit.layers.0.mlp.fc2" .. ending])
      older["base_model.model.vit.encoder.layer.0.output.dense" .. ending] = values * 2
      older["base_model.model.pooler.dense" .. ending] = values -- No result depends on a pooler.
    end
    nd.save(path, older)
    assert.close(up:data() * 2, up_of(load():load_adapter(scratch ".")):data(), 0)
  end)

  it("may have the spare copies that PEFT keeps of a head's bias", function()
    local arrays, ids = nd.load(BERT .. "/adapter/adapter_model.safetensors"), expected_of(BERT).inputs[1]
    for _, copy in ipairs { "modules_to_save", "original_module" } do
      arrays[("base_model.model.classifier.%s.bias"):format(copy)] = nd.arange(3)
    end
    nd.save(scratch "adapter_model.safetensors", arrays)
    shell.write(scratch "adapter_config.json", shell.read(BERT .. "/adapter/adapter_config.json"))
    assert.close(adapted(BERT)(ids), mx.models.load(BERT, OPTIONS[BERT]):load_adapter(scratch ".")(ids), 0)
  end)

  it("takes the place of an earlier one", function()
    local model, expected = nn.lora(mx.models.load(LLAMA), "k_proj|q_proj"), expected_of(LLAMA)
    train(model, expected, { max_steps = 1, compile = false })
    assert.close(expected.before, model:load_adapter(LLAMA .. "/adapter")(expected.inputs[1]), 1e-4)

    local gpt2 = nn.lora(mx.models.load(GPT2), "c_fc")
    gpt2:save_adapter(scratch.path)
    gpt2:load_adapter(GPT2 .. "/adapter")
    assert.fails_with(function() gpt2:load_adapter(scratch.path) end, "the earlier adapter has changed", "bias")
  end)

  it("is refused by name, and changes nothing, if it needs what we lack or does not fit", function()
    local model = mx.models.load(LLAMA)
    local before = learners(model)
    local function refuses(changes, arrays, ...)
      local config = mx.json.decode(shell.read(LLAMA .. "/adapter/adapter_config.json"))
      local all = nd.load(LLAMA .. "/adapter/adapter_model.safetensors")
      for key, value in pairs(changes) do config[key] = value end
      for name, array in pairs(arrays) do all["base_model.model." .. name] = array or nil end
      mx.io.save_text(scratch "adapter_config.json", mx.json.encode(config))
      nd.save(scratch "adapter_model.safetensors", all)
      assert.fails_with(function() model:load_adapter(scratch.path) end, scratch.path, ...)
      assert.are.same(before, learners(model))
    end
    refuses({ use_dora = true }, {}, "use_dora = true, which is not supported")
    refuses({ new_option = { 1 } }, {}, "new_option")
    refuses({ peft_type = "IA3", feedforward_modules = { "a" } }, {}, "peft_type = 'IA3'")
    refuses({ init_lora_weights = "pissa" }, {}, "init_lora_weights = 'pissa'")
    refuses({ alpha_pattern = { ["[qv]_proj"] = 1 } }, {}, "'[qv]_proj' in alpha_pattern")
    refuses({ r = 5 }, {}, "q_proj.lora_A.weight' as (4, 32), but the model needs (5, 32)")
    refuses({}, { ["model.layers.1.mlp.down_proj.lora_B.weight"] = false }, "lora_B.weight' as nothing")
    refuses({}, { ["model.layers.2.mlp.up_proj.lora_A.weight"] = nd.ones { 4, 32 } }, "which the model lacks")
    refuses({}, { ["model.embed_tokens.lora_embedding_A"] = nd.ones { 4, 258 } }, "lora_embedding_A")
    refuses({}, { ["score.weight"] = nd.ones { 2, 32 } }, "num_labels")
  end)

  it("may change the head of a model whose embedding is that head too", function()
    local model, expected = mx.models.load(LLAMA), expected_of(LLAMA)
    local arrays = nd.load(LLAMA .. "/adapter/adapter_model.safetensors")
    arrays["base_model.model.lm_head.weight"] = model.lm_head.weight:data() * 2
    nd.save(scratch "adapter_model.safetensors", arrays)
    shell.write(scratch "adapter_config.json", shell.read(LLAMA .. "/adapter/adapter_config.json"))
    nn.merge_lora(model:load_adapter(scratch.path)):save(scratch "model")
    assert.close(expected.before * 2, mx.models.load(scratch "model")(expected.inputs[1]), 1e-4)
  end)
end)

describe("nn.lora", function()
  local function dense(weight, options)
    local layer = nn.Dense(#weight, options)
    layer.weight:set_data(weight)
    return layer:initialize()
  end

  it("adds alpha / rank times B A before the activation, and freezes the rest until it is merged", function()
    local net, x = nn.Sequential { dense({ { 1, 0 }, { 0, 1 } }, { activation = "relu" }), dense { { 1, 1 } } },
        nd.array { { { 1 }, { 2 } } }
    net:freeze "1.bias"
    nn.lora(net, "^0", { rank = 2, alpha = 1 })
    assert.are.same({ "0.lora_A.weight", "0.lora_B.weight" }, learners(net))
    assert.close({ { 3 } }, net(x))
    net[1].lora_A.weight:set_data { { 2, 2 }, { 0, 1 } }
    net[1].lora_B.weight:set_data { { 1, 0 }, { 0, -4 } }
    assert.close({ { 4 } }, net(x)) -- relu(1 + 3) + relu(2 - 4)
    assert.close({ { 2, 1 }, { 0, -1 } }, nn.merge_lora(net)[1].weight:data())
    assert.are.same({ "0.weight", "0.bias", "1.weight" }, learners(net))
  end)

  it("drops only its own inputs, and only in training", function()
    local layer, x = nn.lora(dense { { 1 } }, { rank = 1, alpha = 1, dropout = 0.5 }), nd.ones { 64, 1 }
    layer.lora_A.weight:set_data { { 1 } }
    layer.lora_B.weight:set_data { { 1 } }
    local y = mx.autograd.record(function() return layer(x) end)
    assert.are.same({ 1, 3, 2 }, { y:min():item(), y:max():item(), layer(x):mean():item() })
  end)

  it("acts in attention over a memory, which reads a part of its layer at a time", function()
    local attention = nn.MultiHeadAttention(4, 2, { in_units = 4 }):initialize()
    local x = nd.random.normal { shape = { 1, 3, 4 } }
    nn.lora(attention, "qkv").qkv.lora_B.weight:set_data(nd.random.normal { shape = { 12, 8 } })
    assert.close(attention(x), attention(x, x))
  end)

  it("leaves a new head to learn whole, and saves what was unfrozen at any time", function()
    local model = nn.lora(mx.models.load(BERT, { num_labels = 2 }), "q_lin|classifier"):set_labels { "no", "yes" }
    assert.are.equal(6, #learners(model))
    assert.is_nil(model.classifier.lora_A)
    model:unfreeze "sa_layer_norm.bias"
    model.distilbert.transformer.layer[1].sa_layer_norm.bias:data()[1] = 5
    model:freeze():save_adapter(scratch.path)
    local again, ids = mx.models.load(BERT, { num_labels = 2 }):load_adapter(scratch.path), nd.array { { 1, 2, 3 } }
    assert.close(model(ids), again(ids))
    assert.are.same({ "no", "yes" }, again:labels())
  end)

  it("merges into a head without changing the embedding that shared its weight", function()
    local model, expected = nn.lora(mx.models.load(LLAMA), "lm_head"), expected_of(LLAMA)
    train(model, expected, { compile = false })
    local logits = model(expected.inputs[1])
    nn.merge_lora(model):save(scratch "model.gguf")
    assert.close(logits, mx.models.load(scratch "model.gguf")(expected.inputs[1]), 1e-4)
  end)

  it("names what it cannot adapt", function()
    local model = mx.models.load(GPT2)
    assert.fails_with(function() nn.lora(model, "q_proj") end, "'q_proj'", "c_attn, c_proj, c_fc")
    assert.fails_with(function() nn.merge_lora(model) end, "no adapter")
    assert.fails_with(function() model:save_adapter(scratch.path) end, "no adapter")
    assert.fails_with(function() nn.lora(nn.lora(model), "c_fc") end, "has an adapter already")
    assert.is_nil(model.lm_head.lora_A)
    assert.fails_with(function() nn.lora(nn.Dense(1)) end, "no values yet")
  end)
end)

describe("mx.fit on a pretrained model", function()
  local expected = expected_of(LLAMA)

  it("leaves its frozen weights out of the checkpoint, and goes on only with the same ones", function()
    local path = scratch "run.safetensors"
    train(adapted(LLAMA), expected, { checkpoint = path, max_steps = 3, keep_best = true })
    for name in pairs(nd.load(path)) do assert.is_falsy(name:find "_proj%.weight" or name:find "embed_tokens") end

    local other = adapted(LLAMA)
    other.model.norm.weight:data()[1] = 7
    assert.fails_with(function() train(other, expected, { checkpoint = path }) end, path, "'model.norm.weight'")
    assert.fails_with(function() train(adapted(LLAMA, { quantize = "q8_0" }), expected, { checkpoint = path }) end,
      "q8_0")
    assert.close(expected.losses[{ { 4, 6 } }], train(adapted(LLAMA), expected, { checkpoint = path }), 1e-4)
  end)

  it("resumes to the same bits in bfloat16, where a step may run with a plan or without", function()
    local ids = expected.inputs[1]
    local function run(options)
      local model = adapted(LLAMA, { dtype = "bfloat16" })
      options.epochs, options.learning_rate, options.verbose = 2, RATE, false
      local shorter = ids[{ {}, { 1, 3 } }]:copy()
      mx.fit(model, { { ids, ids }, { shorter, shorter } }, options)
      return model(ids)
    end
    run { checkpoint = scratch "run", max_steps = 2 }
    assert.close(run {}, run { checkpoint = scratch "run" }, 0)
  end)

  it("saves a frozen weight that is no longer as it was loaded", function()
    local model = mx.models.load(LLAMA):cast "bfloat16":freeze()
    model.model.norm.weight:data()[1] = 7
    mx.checkpoint.save(scratch "run", { net = model })
    assert.are.same({ "manifest", "net/model.norm.weight" },
      require "mx.internal.tables".sorted_keys((nd.load(scratch "run"))))
    local again = mx.models.load(LLAMA):cast "bfloat16"
    mx.checkpoint.load(scratch "run", { net = again })
    assert.are.equal(7, again.model.norm.weight:data():item(1))
  end)

  it("restores from the best epoch a weight that was frozen then", function()
    local model, loaded = adapted(LLAMA), mx.models.load(LLAMA).model.norm.weight:data()
    local function unfreeze() model:unfreeze "^model.norm" end
    train(model, expected, { epochs = 2, keep_best = true, mode = "max", on_epoch = unfreeze, compile = false })
    assert.close(loaded, model.model.norm.weight:data(), 0)
  end)

  it("adds up steps that are too small for its bfloat16 weights", function()
    local model, ids = mx.models.load(LLAMA, { dtype = "bfloat16" }):freeze():unfreeze "^model.norm", expected.inputs[1]
    model.model.norm.weight:set_data(nd.full({ 32 }, 1.5))
    mx.fit(model, { { ids, ids } }, { epochs = 8, learning_rate = 2 ^ -10, verbose = false })
    assert.close(2 ^ -7, (model.model.norm.weight:data():astype "float32" - 1.5):abs():max():item(), 0)
  end)

  it("never holds all of a language model's logits", function()
    local tokens, time = 1 << 14, 1024
    local model = mx.models.from_config {
      model_type = "llama", vocab_size = tokens, hidden_size = 4, intermediate_size = 4, num_hidden_layers = 1,
      num_attention_heads = 1,
    }
    local ids = nd.arange(time):reshape { 64, -1 }
    collectgarbage()
    mx.memory.set_limit(mx.memory.stats().live + tokens * time * 4 // 2)
    finally(function() mx.memory.set_limit(0) end)
    assert.close(math.log(tokens), mx.fit(model, { { ids, ids } }, { verbose = false })[1].loss, 1e-2)
  end)

  it("gives the same losses with the logits, which metrics need", function()
    local loss = mx.loss.SoftmaxCrossEntropyLoss { ignore_label = -100, label_smoothing = 0.2, weight = 3 }
    local function losses(metrics)
      return train(adapted(LLAMA), expected, { max_steps = 2, compile = false, loss = loss, metrics = metrics })
    end
    assert.close(losses "accuracy", losses())
  end)
end)
