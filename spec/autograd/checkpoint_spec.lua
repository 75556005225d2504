require "spec.support.assertions"
local mx = require "mx"

local nd, nn, autograd = mx.nd, mx.nn, mx.autograd
local checkpoint = autograd.checkpoint

local function call(fn, ...) return fn(...) end

local function variable(values)
  local x = nd.array(values)
  x:attach_grad()
  return x
end

local function live_bytes()
  collectgarbage()
  collectgarbage()
  return mx.memory.stats().live
end

local function noisy_net()
  mx.random.seed(3)
  local net = nn.Sequential()
  for _ = 1, 6 do net:add(nn.Dense(8, { in_units = 8 }), nn.BatchNorm(), nn.Activation "tanh", nn.Dropout(0.3)) end
  net:initialize()(nd.ones { 2, 8 })
  return net
end

---Takes steps that leave gradients, and gives all that they affect: those, the statistics and the random stream.
local function observe(net, step)
  local seen = {}
  mx.random.seed(4)
  for _ = 1, 4 do
    seen[#seen + 1] = step(nd.random.normal { shape = { 5, 8 } }):copy()
    for _, name in ipairs(require "mx.internal.tables".sorted_keys(net:collect_params())) do
      local data = net:collect_params()[name]:data()
      seen[#seen + 1] = (name:find "running" and data or data.grad):copy()
    end
  end
  seen[#seen + 1] = nd.random.uniform { shape = { 3 } }
  return seen
end

local function assert_all_close(expected, got, tolerance)
  assert.equal(#expected, #got)
  for i in ipairs(expected) do assert.close(expected[i], got[i], tolerance) end
end

local function stepper(forward)
  return function(x)
    local loss = autograd.record(function() return forward(x):sin():sum() end)
    loss:backward()
    return loss
  end
end

describe("autograd.checkpoint", function()
  it("gives gradients to arguments and to what the function has captured, and runs its code once", function()
    local x, w, calls, scale = variable { 1, 2 }, variable { 3, 4 }, 0, 2
    local y, note = autograd.record(function()
      return checkpoint(function(a, text)
        calls = calls + 1
        return ((a * w * scale):square() + 1):log():sum(), text
      end, x, "kept")
    end)
    scale = 100
    y:backward()
    assert.close({ 2 * 36 / 37, 2 * 128 / 257 }, x.grad)
    assert.close({ 2 * 12 / 37, 2 * 64 / 257 }, w.grad)
    assert.same({ 1, "kept" }, { calls, note })
  end)

  it("keeps only what comes from outside", function()
    local x = variable(nd.ones { 1 << 16 })
    local function deep(y)
      for _ = 1, 20 do y = y:tanh() end
      return y:sum()
    end
    local before = live_bytes()
    local y = autograd.record(function() return checkpoint(deep, x) end)
    assert.is_true(live_bytes() - before < 4 * x.size)
    y:backward()
    local slope, value = 1, 1
    for _ = 1, 20 do
      value = 1 - 2 / (math.exp(2 * value) + 1)
      slope = slope * (1 - value ^ 2)
    end
    assert.close(slope, x.grad:item(1))
    assert.is_true(live_bytes() - before < 4 * x.size)
  end)

  it("repeats random draws, and updates statistics once, however it is nested", function()
    local plain, whole, nested = noisy_net(), noisy_net(), noisy_net()
    local expected = observe(plain, stepper(plain))
    assert_all_close(expected, observe(whole, stepper(function(x) return checkpoint(whole, x) end)), 0)
    assert_all_close(expected, observe(nested, stepper(function(x)
      return checkpoint(function()
        for i = 1, #nested do x = (i % 3 == 0 and checkpoint or call)(nested[i], x) end
        return x
      end)
    end)), 0)
  end)

  it("has higher derivatives, and can be gone through twice", function()
    local x = variable { 0.5 }
    local _ <close> = autograd.record()
    local y = checkpoint(function() return (x * x):sin() end)
    local slope = autograd.grad(y, x, { create_graph = true })[1]
    assert.close({ math.cos(0.25) }, slope)
    assert.close({ math.cos(0.25) }, autograd.grad(y, x, { retain_graph = true })[1])
    assert.close({ 2 * math.cos(0.25) - math.sin(0.25) }, autograd.grad(slope, x)[1])
  end)

  it("takes a gradient from within", function()
    local x = variable { 0.5 }
    autograd.record(function()
      return checkpoint(function() return autograd.grad((x * x):sin(), x, { create_graph = true })[1]:square() end)
    end):backward()
    assert.close({ 2 * math.cos(0.25) * (2 * math.cos(0.25) - math.sin(0.25)) }, x.grad)
  end)

  it("keeps what it could not compute again, because of a write or of the user's own code", function()
    local Twice, forwards = autograd.Function:extend "Twice", 0
    function Twice.forward(_, a)
      forwards = forwards + 1
      return a * 2
    end

    function Twice.backward(_, dy) return dy * 2 end

    local x, offset = variable { 1 }, nd.array { 2 }
    autograd.record(function()
      return checkpoint(function()
        local shifted, patched = x + offset, x + 0
        offset[1] = 100
        autograd.pause(function() patched[1] = 5 end)
        return shifted:square() + patched:square() + Twice()(x * 1):square()
      end)
    end):backward()
    assert.close({ 2 * 3 + 2 * 5 + 8 }, x.grad)
    assert.equal(1, forwards)
  end)

  it("refuses to start again from an array that has changed", function()
    local x, offset = variable { 1 }, nd.array { 2 }
    local y = autograd.record(function() return checkpoint(function() return (x + offset):square() end) end)
    offset[1] = 100
    assert.fails_with(function() y:backward() end, "checkpoint", "was changed after it was recorded")
  end)

  it("is a plain call outside a recording, and passes errors on", function()
    assert.close({ 4 }, checkpoint(nd.square, nd.array { 2 }))
    assert.fails_with(function() checkpoint(error, "inside") end, "inside")
    assert.fails_with(function() checkpoint(nd.ones { 1 }) end, "checkpoint: expected a function")
  end)

  it("changes no gradient of random programs", function()
    local steps = {
      function(a) return a:tanh() end,
      function(a, b) return a * b:sigmoid() end,
      function(a, b) return nd.dot(a, b.T):softmax() end,
      function(a) return a:reshape { -1 }:Dropout { p = 0.5 }:reshape { 4, 4 } end,
      function(a, b) return nd.where(a:gt(0), a, b) end,
      function(a, b) return a:detach() * b:cos() + nd.random.uniform { shape = { 4, 4 } } end,
      function(a, b) return nd.concat(a:split { num_outputs = 2 }[2], b[{ {}, { 1, 2 } }]) end,
      function(a, b) return a:LayerNorm(b[1], b[2]) end,
      function(a, b) return a:zeros_like() + b:astype "float64":sin():astype "float32" end,
    }
    local function gradients(seed, wrap)
      math.randomseed(seed)
      mx.random.seed(seed)
      local x = variable(nd.random.normal { shape = { 4, 4 } })
      local values = { x }
      local function grow(depth)
        for _ = 1, 4 do
          if depth < 2 and math.random() < 0.4 then wrap(grow, depth + 1) end
          values[#values + 1] = steps[math.random(#steps)](values[#values], values[math.random(#values)])
        end
      end
      local _ <close> = autograd.record()
      wrap(grow, 0)
      local slope = autograd.grad(nd.add_n(table.unpack(values)):square():sum(), x, { create_graph = true })[1]
      return { slope:detach(), autograd.grad(slope:square():sum(), x)[1] }
    end
    for seed = 1, 40 do assert_all_close(gradients(seed, call), gradients(seed, checkpoint), 0) end
  end)
end)

describe("recomputation in compiled code", function()
  local expected
  setup(function()
    local net = noisy_net()
    expected = observe(net, stepper(net))
  end)

  for name, make_step in pairs {
    ["a mirrored step"] = function(net) return mx.compile(stepper(net), { mirror = true }) end,
    ["a mirrored block"] = function(net) return stepper(net:hybridize { mirror = true }) end,
    ["a checkpoint in a step"] = function(net)
      return mx.compile(stepper(function(x) return checkpoint(net, x) end))
    end,
    ["a checkpoint of a block"] = function(net)
      net:hybridize()
      return stepper(function(x) return checkpoint(net, x) end)
    end,
  } do
    it("has eager's gradients, statistics and draws in " .. name, function()
      local net = noisy_net()
      assert_all_close(expected, observe(net, make_step(net)), 1e-4)
    end)
  end

  it("repeats each draw of a static plan's replays", function()
    local function train(compile)
      local net, calls = noisy_net(), 0
      local trainer = mx.Trainer(net:collect_params(), "sgd", { learning_rate = 0.01 })
      local seen = observe(net, compile(function(x)
        calls = calls + 1
        local loss = stepper(net)(x)
        trainer:step(1)
        return loss:detach()
      end))
      return seen, calls
    end
    local seen, calls = train(function(step) return mx.compile(step, { static = true, mirror = true }) end)
    assert_all_close(train(function(step) return step end), seen, 1e-4)
    assert.is_true(calls < 4)
  end)

  it("is an option of mx.fit", function()
    local function fit(compile)
      local net = noisy_net()
      local data = mx.data.ArrayDataset(nd.random.normal { shape = { 12, 8 } }, nd.random.normal { shape = { 12, 8 } })
      mx.fit(net, data,
        { loss = mx.loss.L2Loss(), optimizer = "sgd", batch_size = 4, compile = compile, verbose = false })
      return net[1].weight:data()
    end
    assert.close(fit(false), fit { mirror = true }, 1e-4)
  end)

  ---The most array bytes that two calls add, plans included.
  local function peak_of(step, x)
    local before = live_bytes()
    mx.memory.trim()
    for _ = 1, 2 do step(x) end
    return mx.memory.stats().peak - before
  end

  it("needs at most 0.35 of the memory for a transformer of 24 layers", function()
    local Transformer = assert(loadfile("scripts/models/transformer.lua", "t",
      setmetatable({ mx = mx }, { __index = _G })))()
    local net = Transformer { tokens = 32, context = 64, width = 32, heads = 2, layers = 24 }:initialize()
    local tokens = nd.random.randint(0, 32, { 4, 64 })
    net(tokens)
    local function reads_loss(x)
      local loss = autograd.record(function() return net(x):sin():sum() end)
      loss:item()
      loss:backward()
    end
    local plain = peak_of(mx.compile(stepper(net)), tokens)
    for _, step in ipairs {
      mx.compile(stepper(net), { mirror = true }),
      mx.compile(reads_loss, { mirror = true }),
      stepper(mx.compile(net, { mirror = true })),
    } do
      local ratio = peak_of(step, tokens) / plain
      assert(ratio <= 0.35, ratio)
    end
  end)

  it("is not undone by sharing subexpressions when it is written by hand", function()
    local function segment(y)
      for _ = 1, 8 do y = nd.dot(y, y):tanh() end
      return y
    end
    local function by_hand(x)
      local _ <close> = autograd.train_mode()
      local starts, grad = { x }, nil
      for i = 2, 8 do starts[i] = segment(starts[i - 1]) end
      for i = 8, 1, -1 do
        local start = starts[i]:detach()
        start:attach_grad()
        grad = autograd.grad(autograd.record(function() return segment(start) end), start, grad)[1]
      end
      return grad
    end
    local x = nd.random.normal { shape = { 64, 64 } }
    local unshared = peak_of(mx.compile(by_hand, { passes = { ShareSubexpressions = false } }), x)
    assert.is_true(peak_of(mx.compile(by_hand), x) <= unshared)
  end)
end)
