-- scripts/models and the scripts that use them. make_fixtures.py made the GPT-2.
package.path = "scripts/?.lua;" .. package.path
require "spec.support.assertions"
local mx = require "mx"
local shell = require "spec.support.shell"
local nd = mx.nd

local GPT2 = "spec/fixtures/models/gpt2"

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
