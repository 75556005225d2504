local shell = require "spec.support.shell"

describe("kernels that share their work as they go", function()
  for _, level in ipairs { "baseline", "avx512" } do
    it("give the same bits every time, at levels up to " .. level, function()
      local command = { "env", "MXLUA_SIMD=" .. level, "OMP_WAIT_POLICY=passive", shell.mxlua,
        "spec/support/ops/check_repeatable.lua" }
      assert.same({ status = 0, out = "", err = "" }, shell.run(command))
    end)
  end
end)
