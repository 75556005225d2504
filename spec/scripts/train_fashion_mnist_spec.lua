local mx = require "mx"
local shell = require "spec.support.shell"
local with_images = require "spec.support.images"

local function train(...) return shell.run { shell.mxlua, "scripts/train_fashion_mnist.lua", ... } end

describe("train_fashion_mnist.lua", function()
  it("learns, prints plain lines into a pipe, and saves a model that the printed command runs", function()
    local folder <close> = with_images(shell.scratch())
    local result = train("--data", folder.path, "--epochs=3", "--batch-size=4", "--output", folder "my net.params")
    assert.same({ 0, "" }, { result.status, result.err })
    assert.matches("\nepoch 3/3  loss 0%.%d+  test accuracy 1%.0000  [%d.]+ images/s  %d+:%d%d\nsaved ", result.out)
    assert.not_matches("[\r\27]", result.out)
    assert.same({ 32, 1, 3, 3 }, { table.unpack(mx.nd.load(folder "my net.params")["0.weight"].shape) })

    local classified = shell.run(result.out:match "\n  ([^\n]* %-m run [^\n]*)\n$")
    assert.equal(0, classified.status, classified.err)
    assert.matches("^[^\n]*sample.png\n +1 +[%d.]+ +trousers\n", classified.out) -- That image has the label 1.
  end)

  it("finds that it cannot save before it trains", function()
    local result = train("--output", "no/such/folder.params")
    assert.same({ 1, "" }, { result.status, result.out })
    assert.matches("cannot save 'no/such/folder.params'", result.err)
  end)

  it("lists its flags", function()
    local result = train "--help"
    assert.equal(0, result.status)
    assert.matches("\n  %-%-batch%-size N +images in a step %(default: 128%)\n", result.out)
  end)

  it("refuses a bad flag", function()
    for flag, message in pairs {
      ["--epoch=2"] = "did you mean '--epochs'",
      ["--epochs=0"] = "--epochs expects an integer of 1 or more, got '0'",
      ["--seed=1.5"] = "--seed expects an integer, got '1.5'",
      ["--data"] = "--data expects a value, got nothing",
    } do
      local result = train(flag)
      assert.equal(2, result.status)
      assert.matches(message, result.err, 1, true)
    end
  end)
end)
