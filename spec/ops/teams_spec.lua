-- OpenMP's environment can make a team smaller than the one that a library has cut its work for.
local shell = require "spec.support.shell"

local PROGRAM = [[
  mx.set_num_threads(8)
  local nd = mx.nd
  local x, w = nd.ones { 8, 32, 10, 10 }, nd.ones { 64, 16, 3, 3 }
  w:attach_grad()
  local attributes = { num_filter = 64, kernel = { 3, 3 }, num_group = 2, no_bias = true }
  mx.autograd.record(function() return nd.Convolution(x, w, attributes) end):backward()
  local square = nd.ones({ 200, 200 }, { dtype = "float64" })
  io.write(("%d %d %d"):format(w.grad:min():item(), w.grad:max():item(), nd.dot(square, square):min():item()))
]]

describe("oneDNN and OpenBLAS", function()
  for _, setting in ipairs { "OMP_THREAD_LIMIT=2", "OMP_DYNAMIC=true" } do
    it("do all of their work under " .. setting, function()
      local result = shell.run { "env", setting, "OMP_WAIT_POLICY=passive", shell.mxlua, "-e", PROGRAM }
      assert.equal("512 512 200", result.out)
    end)
  end
end)
