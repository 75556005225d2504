-- A result whose graph backward has freed never passes for a constant.
require("spec.support.assertions")
local mx = require("mx")
local nd, autograd = mx.nd, mx.autograd

local function hybridized(fn)
  local Net = mx.nn.HybridBlock:extend "Net"
  function Net.forward(_, ...) return fn(...) end

  local net = Net()
  net:hybridize()
  return net
end

describe("a result whose graph is freed", function()
  local w, h
  local function backward_of(fn, ...) autograd.record(fn):backward(...) end
  local function refused(fn) assert.fails_with(fn, "detach", "retain_graph") end

  before_each(function()
    w = nd.array { 3, 4 }
    w:attach_grad()
    h = autograd.record(function() return w * w end)
    h:backward()
  end)

  local Double = autograd.Function:extend "Double"
  function Double.forward(_, x) return x * 2 end

  function Double.backward(_, dy) return dy * 2 end

  for name, use in pairs {
    arithmetic = function(x) return x * 5 end,
    ["a row"] = function(x) return x[1] end,
    ["a reshape"] = function(x) return x:reshape { 1, 2 } end,
    ["a copy into an array"] = function(x) return x:copyto(nd.zeros { 2 }) end,
    ["a Function"] = function(x) return Double()(x) end,
    ["a hybridized block"] = function(x) return hybridized(function(y) return y * 5 end)(x) end,
  } do
    it("stops backward through " .. name .. ", which changes nothing", function()
      refused(function() backward_of(function() return use(h) + w end) end)
      refused(function() backward_of(function() return use(h) end) end)
      refused(function() autograd.grad(autograd.record(function() return use(h) + w end), w) end)
      assert.same({ 6, 8 }, w.grad:totable())
    end)
  end

  it("stops a compiled step, whether made in it, captured or passed", function()
    local function step(x) backward_of(function() return x * 5 + w end) end
    refused(mx.compile(function()
      local own = autograd.record(function() return w * w end)
      own:backward()
      step(own)
    end))
    refused(mx.compile(function() step(h) end))
    local compiled = mx.compile(step)
    compiled(h:detach())
    assert.same({ 1, 1 }, w.grad:totable())
    refused(function() compiled(h) end)
    compiled(autograd.record(function() return w * w end))
    assert.close(w * 10 + 1, w.grad)
  end)

  it("stops a hybridized block that has captured it", function()
    refused(function() backward_of(function() return hybridized(function(x) return h * 5 + x end)(w) end) end)
  end)

  it("is no obstacle where no gradient would reach it", function()
    for _, case in ipairs {
      { function(x, y) return x:detach() * y end, { 9, 16 } },
      { function(x, y) return nd.stop_gradient(x * 2) * y end, { 18, 32 } },
      { function(x, y) return x:gt(10) * y end, { 0, 1 } },
    } do
      for _, fn in ipairs { case[1], hybridized(case[1]) } do
        backward_of(function() return fn(h, w) end)
        assert.same(case[2], w.grad:totable())
      end
      mx.compile(function(x) backward_of(function() return case[1](x, w) end) end)(h)
      assert.same(case[2], w.grad:totable())
    end
    backward_of(function() return w:take(h) end)
    assert.same({ 0, 2 }, w.grad:totable())
  end)

  it("is not what a hybridized block has detached or compared", function()
    for _, stop in ipairs { function(x) return x:detach() end, nd.stop_gradient } do
      local cell, state = hybridized(function(x, old) return x * old, stop(old + x) end), nd.ones { 2 }
      for _ = 1, 3 do
        local output
        output, state = autograd.record(function() return cell(w, state) end)
        output:backward()
      end
      assert.same({ 7, 9 }, w.grad:totable())
    end
  end)

  it("may be one result of a hybridized block, and stops backward only through that", function()
    local net = hybridized(function(x)
      local square = x * x
      return x * autograd.grad(square, x)[1], square
    end)
    local live, freed = autograd.record(function() return net(w) end)
    refused(function() backward_of(function() return freed + w end) end)
    live:backward()
    assert.same({ 6, 8 }, w.grad:totable())
  end)

  it("gives constants outside recording, and is one once overwritten", function()
    local scaled = h * 2
    backward_of(function() return scaled * w end)
    assert.same({ 18, 32 }, w.grad:totable())
    h[{}] = 7
    backward_of(function() return h * w end)
    assert.same({ 7, 7 }, w.grad:totable())
  end)

  it("is not freed with retain_graph", function()
    local kept = autograd.record(function() return w * w end)
    kept:backward { retain_graph = true }
    backward_of(function() return kept * 5 + w end)
    assert.same({ 31, 41 }, w.grad:totable())
  end)

  it("can be logged while recording, which keeps nothing alive", function()
    local _ <close> = autograd.record()
    local log, total = nd.zeros { 2, 2 }, nd.zeros { 2 }
    log[1] = h
    h:copyto(log[2])
    nd.elemwise_add(total, h, { out = total })
    collectgarbage()
    local before = mx.memory.stats().live
    for _ = 1, 100 do total = total + (h * 1):square() end
    collectgarbage()
    assert.is_true(mx.memory.stats().live <= before)
    assert.same({ { { 9, 16 }, { 9, 16 } }, { 8109, 25616 } }, { log:totable(), total:totable() })
  end)
end)
