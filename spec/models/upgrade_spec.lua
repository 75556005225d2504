-- What the scripts of release cb790e9 stored. make.sh there recorded the files, and how that release goes on from them.
package.path = "scripts/?.lua;" .. package.path
require "spec.support.assertions"
local mx = require "mx"
local shell = require "spec.support.shell"
local nd = mx.nd

local STORED = "spec/fixtures/models/cb790e9/"

local scratch
before_each(function() scratch = shell.scratch() end)
after_each(function() local _ <close> = scratch end)

local function copy(file) return shell.write(scratch(file:match "[^/]*$"), shell.read(STORED .. file)) end

local function run(script, ...)
  local result = shell.run { shell.mxlua, "scripts/" .. script, STORED .. "text.txt", "--learning-rate=0.01", ... }
  assert.same({ 0, "" }, { result.status, result.err })
  return result.out
end

local function assert_losses(file, out)
  local function losses(text)
    local found = {}
    for loss in text:gmatch "loss (%S+)" do found[#found + 1] = tonumber(loss) end
    return nd.array(found)
  end
  assert.equal(4, losses(out).size)
  assert.is_true((losses(shell.read(STORED .. file)) - losses(out)):abs():max():item() < 3e-4, out)
end

describe("the release's", function()
  it("checkpoint of train_characters.lua goes on with the same losses", function()
    assert_losses("characters.out", run("train_characters.lua", "--layers=1", "--heads=1", "--length=7", "--write=0",
      "--epochs=3", "--checkpoint", copy "characters.safetensors"))
  end)

  it("checkpoint of fine_tune_gpt2.lua does too, from the model folder beside it", function()
    copy "tuned/checkpoint.safetensors"
    assert_losses("tuned.out", run("fine_tune_gpt2.lua", "--model", STORED .. "tuned", "--length=9", "--epochs=3",
      "--output", scratch.path, "--resume"))
  end)

  it("model folder has the weights of that checkpoint", function()
    local saved, net = mx.models.load(STORED .. "tuned"), mx.models.load "spec/fixtures/models/gpt2"
    mx.checkpoint.load(STORED .. "tuned/checkpoint.safetensors", { net = net })
    local ids = nd.array { saved.tokenizer:encode "the fox" }
    assert.close(saved(ids), net(ids), 0)
  end)

  -- Such a checkpoint is too large to keep. Each old weight must find a place of its own.
  it("names for a ResNet's weights become timm's", function()
    for _, depth in ipairs { 18, 50 } do
      local entries, count = { net = { value = {} } }, 0
      for name in pairs(require "models.resnet" (2, depth, "large"):collect_params()) do
        count = count + 1
        entries.net.value[name] = nd.array { count }
      end
      local model = mx.models.from_config { architecture = "resnet" .. depth }
      model:_upgrade_checkpoint(entries)
      local seen = 0
      for name in pairs(model:collect_params()) do seen = seen + entries.net.value[name]:item() end
      assert.equal(count * (count + 1) // 2, seen)
    end
  end)
end)
