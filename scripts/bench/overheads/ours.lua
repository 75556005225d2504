-- Our side of the overheads.
local serve = require "bench.protocol"
local autograd, nd = mx.autograd, mx.nd

---Each gives a function that does the work once.
local workloads = {
  add = function()
    assert(mx.nn.Dense and mx.loss and mx.Trainer and mx.data) -- The heap of a real program.
    local a = nd.ones { 4 }
    return function() return a + a end
  end,
  chain = function()
    local x, w = nd.ones { 4 }, nd.full({ 4 }, 1.5)
    w:attach_grad()
    local function forward()
      local y = x
      for _ = 1, 250 do y = nd.tanh(y * w) end
      return y
    end
    return function()
      autograd.record(forward):backward()
      return w.grad
    end
  end,
  product = function()
    local a = nd.full({ 2048, 2048 }, 0.5)
    return function() return nd.dot(a, a) end
  end,
}

serve(workloads[...]())
