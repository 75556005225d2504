-- scripts/models and the scripts that use them. Expected values come from make_fixtures.py.
package.path = "scripts/?.lua;" .. package.path
require "spec.support.assertions"
local mx = require "mx"
local pretrained = require "models.pretrained"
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
