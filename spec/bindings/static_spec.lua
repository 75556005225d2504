require "spec.support.assertions"
local mx = require "mx"
local autograd, nd, nn = mx.autograd, mx.nd, mx.nn

local function static(fn, max_plans)
  local counter = { calls = 0 }
  return mx.compile(function(...)
    counter.calls = counter.calls + 1
    return fn(...)
  end, { static = true, max_plans = max_plans }), counter
end

describe("a static function", function()
  it("runs its Lua once for each shape, dtype and plain argument", function()
    local compiled, counter = static(function(x, factor) return x * factor + x.shape[1] + nd.array { 0 } end)
    assert.close({ 4, 6 }, compiled(nd.array { 1, 2 }, 2))
    assert.close({ 8, 10 }, compiled(nd.arange(5)[{ { 4, 5 } }], 2))
    assert.equal(1, counter.calls)
    assert.close({ 11, 14 }, compiled(nd.array { 3, 4 }, 3))
    assert.close({ 3 }, compiled(nd.array { 1 }, 2))
    assert.equal("float64", compiled(nd.array({ 1 }, { dtype = "float64" }), 2).dtype)
    assert.equal(4, counter.calls)
  end)

  it("keeps no more plans than its cap", function()
    local compiled, counter = static(function(x) return x + 1 end, 2)
    for _, size in ipairs { 1, 2, 1, 3, 1, 2 } do compiled(nd.zeros { size }) end
    assert.equal(4, counter.calls)
  end)

  it("takes and gives tables, whose arrays are new", function()
    local compiled, counter = static(function(batch)
      return { sum = batch.a + batch[1], batch.a, batch.a }, nil, false
    end)
    local results = {}
    for i = 1, 3 do results[i] = table.pack(compiled { nd.array { i }, a = nd.array { 10 * i }, off = false }) end
    for i, each in ipairs(results) do
      each[1][1][1] = 0
      assert.same({ 11 * i, 10 * i, 3, false }, { each[1].sum:item(), each[1][2]:item(), each.n, each[3] })
    end
    assert.equal(1, counter.calls)
    local cycle = {}
    cycle[1] = cycle
    assert.fails_with(function() compiled(cycle) end, "cycle")
  end)

  it("tells an argument from a captured array that was the same at first", function()
    local captured = nd.array { 2 }
    local compiled = static(function(x) return x * 10 + captured end)
    assert.same({ 22, 52 }, { compiled(captured):item(), compiled(nd.array { 5 }):item() })
  end)

  it("writes to arguments and captured arrays, even if they are the same", function()
    local total = nd.zeros { 1 }
    local compiled, counter = static(function(x)
      total[{}] = total + 1
      x[{}] = x * 2
      return total + x
    end)
    local x = nd.ones { 1 }
    assert.same({ 3, 6, 4, 1 }, { compiled(x):item(), compiled(x):item(), x:item(), counter.calls })
    assert.same({ 12, 6 }, { compiled(total):item(), total:item() })
  end)

  it("reshapes an argument in any layout", function()
    local compiled = static(function(x) return x:reshape { -1 } * 1 end)
    local x = nd.arange(8):reshape { 1, 2, 2, 2 }
    for _ = 1, 2 do assert.close(nd.arange(8), compiled(require "mx.core".to_channels_last(x))) end
  end)

  it("makes its parameters, draws anew, trains, and follows a parameter that is replaced", function()
    local function train(wrap)
      mx.random.seed(1)
      local net = nn.Sequential { nn.Dense(4), nn.BatchNorm(), nn.Dropout(0.5), nn.Dense(1) }:initialize()
      local schedule = mx.lr_scheduler.CosineScheduler(9, 0.1)
      local trainer = mx.Trainer(net:collect_params(), "sgd", { lr_scheduler = schedule, momentum = 0.5 })
      local step, counter = wrap(function(x)
        autograd.record(function() return (net(x) - 1):square() end):backward()
        trainer:step(#x)
      end)
      for i = 1, 6 do
        if i == 4 then net[1]:freeze() end
        step(nd.random.normal { shape = { 4, 2 } })
      end
      return net(nd.ones { 1, 2 }), counter
    end
    local result, counter = train(static)
    assert.close(train(function(fn) return fn end), result)
    assert.equal(2, counter.calls)
  end)

  it("goes on running its Lua if a replay would be wrong", function()
    local w, limit = nd.array { 3 }, nd.array { 1 }
    w:attach_grad()
    local reads = static(function(x) return x * limit:item() end)
    local counts = static(function(x) return nd._plus_scalar(x, 1, { out = nd.array { 5 }, req = "add" }) end)
    local square = static(function(x) return x * x end)
    local seeded = static(function()
      mx.random.seed(1)
      return nd.random.uniform { shape = { 1 } }
    end)
    local first = seeded():item()
    for i = 1, 5 do
      limit[1], w.grad[1] = i, 0
      autograd.record(function() return square(w) end):backward()
      assert.same({ i, 7, 6, first },
        { reads(nd.ones(1)):item(), counts(nd.ones(1)):item(), w.grad:item(), seeded():item() })
    end
  end)

  it("leaves gradients fresh or stale for the trainers outside it, as eager code does", function()
    local function unit()
      local net = nn.Dense(1, { in_units = 1, use_bias = false, weight_initializer = "zeros" }):initialize()
      return net, mx.Trainer(net:collect_params(), "sgd", { learning_rate = 1 })
    end
    local a, a_trainer = unit()
    local b, b_trainer = unit()
    local function backward(x) autograd.record(function() return a(x) + b(x) end):backward() end
    local steps_a, counter = static(function(x)
      backward(x)
      a_trainer:step(1)
    end)
    for i = 1, 5 do
      backward(nd.ones { 1, 1 })
      b_trainer:step(1)
      steps_a(nd.ones { 1, 1 })
      a_trainer:step(1, { ignore_stale_grad = true })
      b_trainer:step(1)
      assert.same({ -i, -2 * i }, { a.weight:data():item(), b.weight:data():item() })
    end
    assert.equal(1, counter.calls)
  end)

  it("may free its argument", function()
    local compiled = static(function(x)
      local _ <close> = x
      return x * 2
    end)
    for i = 1, 5 do assert.equal(2 * i, compiled(nd.array { i }):item()) end
  end)

  it("does not collect the whole heap for each new shape", function()
    local compiled, was_collected = static(function(x) return (x * 2):tanh() + 1 end), false
    local old = setmetatable({}, { __gc = function() was_collected = true end }) -- luacheck: ignore 231
    collectgarbage "generational"
    compiled(nd.ones(1))
    collectgarbage()
    old = nil
    for size = 2, 5 do compiled(nd.ones(size)) end
    assert.is_false(was_collected)
  end)

  it("may be a block", function()
    local calls, dense = 0, nn.Dense(1, { weight_initializer = "ones" })
    local net = nn.Sequential { dense, function(x)
      calls = calls + 1
      return x
    end }:initialize():hybridize { static = true }
    for i = 1, 3 do assert.equal(2 * i, net(nd.full({ 1, 2 }, i)):item()) end
    dense.weight:set_data { { 5, 5 } }
    assert.same({ 10, 1 }, { net(nd.ones { 1, 2 }):item(), calls })
  end)
end)
