local shell = require "spec.support.shell"

describe("train_clipped.lua", function()
  it("learns the spirals from clipped gradients", function()
    local result = shell.run { shell.mxlua, "scripts/train_clipped.lua", "--steps=200" }
    assert.same({ 0, "" }, { result.status, result.err })
    assert.is_true(tonumber(result.out:match "step 200  accuracy (%S+)") > 0.9, result.out)
  end)
end)
