local shell = require "spec.support.shell"

describe("solve_oscillator.lua", function()
  it("finds the exact solution from the equation alone", function()
    local result = shell.run { shell.mxlua, "scripts/solve_oscillator.lua", "--steps=1000" }
    assert.same({ 0, "" }, { result.status, result.err })
    assert.is_true(tonumber(result.out:match "step 1000 .* largest error (%S+)") < 0.02, result.out)
  end)
end)
