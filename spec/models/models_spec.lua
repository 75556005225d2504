-- scripts/models and the scripts that use them. Expected values come from make_fixtures.py.
require "spec.support.assertions"
local mx = require "mx"
local ours = require "spec.models.ours"
local pretrained, sample = require "models.pretrained", require "models.sampling"
local shell = require "spec.support.shell"
local json, nd = mx.json, mx.nd

local FIXTURES = "spec/fixtures/models/"
local GPT2 = FIXTURES .. "gpt2"

local scratch
before_each(function() scratch = shell.scratch() end)
after_each(function() local _ <close> = scratch end)

local function run(script, ...)
  local result = shell.run { shell.mxlua, "scripts/" .. script, ... }
  assert.same({ 0, "" }, { result.status, result.err })
  return result.out
end

describe("GPT-2", function()
  it("scores, generates and learns as transformers' does", function()
    local expected = nd.load(FIXTURES .. "gpt2.safetensors")
    local results = ours.gpt2(GPT2, expected)
    assert.close(expected.logits, results.logits, 1e-4)
    assert.close(expected.generated, results.generated, 0)
    assert.close(expected.losses, results.losses, 1e-4)
  end)

  it("gives a batch the same scores through a cache as without", function()
    local net, tokens = pretrained.gpt2(GPT2), nd.array { { 5, 9, 2, 7 }, { 1, 1, 8, 3 } }
    local cache, whole = net:new_cache(2), net(tokens)
    assert.close(whole[{ {}, { 3 } }], net(tokens[{ {}, { 1, 3 } }], cache, nd.zeros { 2 }))
    assert.close(whole[{ {}, { 4 } }], net(tokens[{ {}, { 4 } }], cache, nd.full({ 2 }, 3)))
  end)

  it("goes on from the later half of a full context", function()
    local net, history = pretrained.gpt2(GPT2), nd.arange(20):totable()
    local next_token = sample(net, history, { temperature = 0 })
    for _, length in ipairs { 16, 8, 9 } do
      history[#history + 1] = net(nd.array { { table.unpack(history, #history - length + 1) } })[1][-1]:argmax(0):item()
      assert.equal(history[#history], next_token())
    end
  end)

  it("chooses a token that bfloat16 cannot count to", function()
    local net = require "models.gpt2" { tokens = 400, context = 2, width = 2, heads = 1, layers = 1 }:initialize "zeros"
    net.norm.beta:set_data { 1, 1 }
    net.tokens.weight:data()[302] = 1
    assert.equal(301, sample(net:cast "bfloat16", { 0 }, { temperature = 0 })())
  end)

  it("draws among the likeliest tokens only", function()
    local net, drawn = pretrained.gpt2(GPT2), {}
    local best = net(nd.array { { 3, 4 } })[1][-1]:topk { k = 2, dtype = "int32" }:totable()
    mx.random.seed(1)
    for _ = 1, 12 do drawn[sample(net, { 3, 4 }, { temperature = 100, top_k = 2 })()] = true end
    assert.same({ [best[1]] = true, [best[2]] = true }, drawn)
  end)

  it("is saved as it was published, and refuses other architectures", function()
    local net, config = pretrained.gpt2(GPT2)
    pretrained.save_gpt2(net, config, scratch "copy")
    assert.equal(shell.read(GPT2 .. "/model.safetensors"), shell.read(scratch "copy/model.safetensors"))
    config.n_layer = 3
    pretrained.save_gpt2(net, config, scratch "copy")
    assert.fails_with(function() pretrained.gpt2(scratch "copy") end, "lacks the array 'transformer.h.2.")
    config.activation_function = "relu"
    pretrained.save_gpt2(net, config, scratch "copy")
    assert.fails_with(function() pretrained.gpt2(scratch "copy") end, "activation_function is gelu_new", "is relu")
    assert.fails_with(function() pretrained.resnet(GPT2) end, "resnet18 or resnet50")
  end)

  it("refuses by name each setting that would make it another network", function()
    local net = pretrained.gpt2(GPT2)
    for key, value in pairs {
      n_inner = 16, add_cross_attention = true, num_attention_heads = 4, pruned_heads = { ["0"] = { 1 } },
      quantization_config = { bits = 4 }, model_type = "llama",
    } do
      local config = pretrained.config(GPT2)
      config[key] = value
      pretrained.save_gpt2(net, config, scratch "copy")
      assert.fails_with(function() pretrained.gpt2(scratch "copy") end, "whose " .. key)
    end
    local config = pretrained.config(GPT2)
    config.n_inner, config.dtype, config.best_loss = 32, "float16", math.huge
    pretrained.save_gpt2(net, config, scratch "copy")
    config = select(2, pretrained.gpt2(scratch "copy"))
    assert.same({ "float32", math.huge }, { config.dtype, config.best_loss })

    local arrays = nd.load(GPT2 .. "/model.safetensors")
    arrays["lm_head.weight"] = arrays["transformer.wte.weight"] + 1
    nd.save(scratch "copy/model.safetensors", arrays)
    assert.fails_with(function() pretrained.gpt2(scratch "copy") end, "another 'lm_head.weight'")
  end)

  it("learns a text through fine_tune_gpt2.lua, and repeats it through generate.lua", function()
    local text = shell.write(scratch "text", ("xyz😀"):rep(150))
    run("fine_tune_gpt2.lua", text, "--model", GPT2, "--output", scratch "tuned", "--length=9", "--epochs=6",
      "--learning-rate=0.05", "--dropout=0.01")
    assert.matches("^xyz😀xyz😀xyz", run("generate.lua", "xy", "--model", scratch "tuned", "--temperature=0"))
  end)
end)

describe("ResNet", function()
  local expected, metadata = nd.load(FIXTURES .. "resnets.safetensors")

  local function write_model(architecture)
    local arrays, pattern = {}, expected.pattern
    for name, recipe in pairs(json.decode(metadata.recipes)[architecture]) do
      local shape, start, scale, shift = table.unpack(recipe)
      local size = nd.array(shape, { dtype = "int64" }):prod():item()
      local repeated = (pattern * scale + shift):tile { (start + size) // #pattern + 1 }
      arrays[name] = repeated[{ { start + 1, start + size } }]:reshape(shape)
    end
    nd.save(scratch "model.safetensors", arrays)
    shell.write(scratch "config.json", json.encode {
      architecture = architecture,
      num_classes = 5,
      pretrained_cfg = { input_size = { 3, 32, 32 }, crop_pct = 0.9, interpolation = "bicubic", mean = 0.5, std = 1 },
    })
    return scratch.path
  end

  it("is refused with settings that timm would apply", function()
    for key, value in pairs { global_pool = "max", model_args = { act_layer = "silu" } } do
      shell.write(scratch "config.json", json.encode { architecture = "resnet18", [key] = value })
      assert.fails_with(function() pretrained.resnet(scratch.path) end, "whose " .. key)
    end
    local for_testing = require "models.images".for_testing
    assert.fails_with(function() for_testing { pretrained_cfg = { input_size = { 3, 8, 9 } } } end, "input_size")
    local squashed = { input_size = { 3, 8, 8 }, crop_mode = "squash" }
    assert.fails_with(function() for_testing { pretrained_cfg = squashed } end, "crop_mode")
  end)

  it("-50 scores as timm's does", function()
    assert.close(expected.resnet50, pretrained.resnet(write_model "resnet50")(expected.inputs), 1e-4)
  end)

  it("-18 does too, learns a folder through fine_tune_resnet.lua, and names its classes in classify.lua", function()
    local model = write_model "resnet18"
    assert.close(expected.resnet18, pretrained.resnet(model)(expected.inputs), 1e-4)
    for class, colour in pairs { red = { 255, 0, 0 }, blue = { 0, 0, 255 } } do
      assert(os.execute(shell.quote { "mkdir", "-p", scratch("images/" .. class) }))
      local image = nd.array({ { colour } }, { dtype = "uint8" }):tile { 40, 36, 1 }
      for i = 1, 2 do mx.image.imwrite(scratch(("images/%s/%d.png"):format(class, i)), image) end
    end
    run("fine_tune_resnet.lua", scratch "images", "--model", model, "--output", scratch "tuned", "--epochs=1",
      "--body-rate=0", "--validation=0")
    local tuned, config = pretrained.resnet(scratch "tuned")
    assert.same({ "blue", "red" }, config.label_names)
    assert.close(nd.load(scratch "model.safetensors")["conv1.weight"], tuned[1][1].weight:data(), 0)
    assert.is_true(tuned[#tuned].weight:data():abs():max():item() > 0)
    local shown = run("classify.lua", "--model", scratch "tuned", scratch "images/red/1.png")
    assert.matches("1.png\n +[%d.]+%%  %l+\n +[%d.]+%%  %l+\n$", shown)
  end)
end)

describe("the small models", function()
  it("have the parameters that their layers add up to", function()
    local function count(net, shape)
      local total = 0
      net:initialize()(nd.zeros(shape))
      for _, parameter in pairs(net:collect_params()) do total = total + parameter:data().size end
      return total
    end
    assert.equal(20 * 26 + 50 * 501 + 500 * 801 + 10 * 501, count(require "models.lenet" (10), { 1, 1, 28, 28 }))
    assert.equal(256 * 785 + 128 * 257 + 10 * 129, count(require "models.mlp" (10), { 1, 784 }))
    assert.equal(7 * 3 + 2 * 12 * 8 + 7 * 4, count(require "models.lstm" (7, 3), { 5, 2 }))
  end)

  it("learn characters through train_characters.lua", function()
    local out = run("train_characters.lua", shell.write(scratch "text", ("añb "):rep(400)), "--layers=1", "--heads=1",
      "--length=7", "--epochs=3", "--learning-rate=0.01", "--write=14", "--prompt=ñb", "--temperature=0")
    assert.matches("\nñb añb añb añb a\n$", out)
  end)

  it("learn lines of several lengths through train_bucketed.lua", function()
    local text = shell.write(scratch "text", ("a b\nc d e f g\nh i j k l m n o p q\n"):rep(21))
    local out = run("train_bucketed.lua", text, "--bucket=4", "--batch-size=4", "--width=16", "--layers=1",
      "--epochs=6", "--learning-rate=0.03", "--output", scratch "lstm")
    -- Chance gives 20. Only a line's first word is in doubt, so the best is 3 ^ (3 / 20), or 1.18.
    assert.is_true(tonumber(out:match "epoch 6/6  perplexity (%S+)") < 1.5)
    local shared, apart = out:match "6 executors share (%S+) MB, where they would take (%S+) MB"
    assert.is_true(tonumber(shared) < tonumber(apart))
    assert.same({ 20, 16 }, select(2, mx.model.load_checkpoint(scratch "lstm", 6)).embedding_weight.shape)
  end)
end)
