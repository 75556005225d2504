require "spec.support.assertions"
local mx = require "mx"
local shell = require "spec.support.shell"
local trace = require "mx.internal.trace"
local nd, nn, autograd = mx.nd, mx.nn, mx.autograd

local function parameter(value, dtype)
  return nn.Parameter { shape = { 1 }, dtype = dtype }:initialize(mx.init.Constant(value))
end

-- Gives each parameter its own value as a gradient.
local function backward(...)
  for _, p in ipairs { ... } do autograd.record(function() return p:data():square() / 2 end):backward() end
end

local function descend(trainer, p, steps)
  for _ = 1, steps do
    backward(p)
    trainer:step(1)
  end
  return p:data():item()
end

describe("mx.Trainer", function()
  it("teaches a small network exclusive or", function()
    mx.random.seed(1)
    local x, y = nd.array { { 0, 0 }, { 0, 1 }, { 1, 0 }, { 1, 1 } }, nd.array { 0, 1, 1, 0 }
    local net, loss_fn = nn.Sequential { nn.Dense(8, "tanh"), nn.Dense(2) }:initialize "xavier", mx.loss.SoftmaxCELoss()
    local trainer = mx.Trainer(net:collect_params(), "adam", { learning_rate = 0.05 })
    for _ = 1, 100 do
      autograd.record(function() return loss_fn(net(x), y) end):backward()
      trainer:step(#x)
    end
    assert.is_true(loss_fn(net(x), y):max():item() < 0.05)
  end)

  it("refuses a stale gradient before changing anything, or skips it when told to", function()
    local used, unused = parameter(1), parameter(1)
    local trainer = mx.Trainer({ a = used, b = unused }, "sgd", { learning_rate = 0.5, wd = 0.5 })
    backward(used)
    assert.fails_with(function() trainer:step(1) end, "trainer_spec.lua", "'b'", "ignore_stale_grad")
    trainer:step(1, { ignore_stale_grad = true })
    assert.same({ 0.25, 1 }, { used:data():item(), unused:data():item() })
    assert.fails_with(function() trainer:step(1) end, "'a'")
  end)

  it("updates a shared parameter once, and a frozen one never", function()
    local shared, frozen = parameter(1), parameter(1)
    local trainer = mx.Trainer({ shared, shared, frozen }, mx.optimizer.SGD { learning_rate = 0.5, wd = 0.5 })
    frozen.grad_req = "null"
    assert.same({ 0.25, 1 }, { descend(trainer, shared, 1), frozen:data():item() })
  end)

  it("may step while recording", function()
    local p = parameter(1)
    local trainer = mx.Trainer({ p }, "sgd", { learning_rate = 0.5 })
    assert.equal(0.25, autograd.record(function() return descend(trainer, p, 2) end))
  end)

  it("counts Adam's steps for each parameter", function()
    local early, late = parameter(1), parameter(1)
    local trainer = mx.Trainer({ early, late }, "adam", { learning_rate = 0.25 })
    for _, p in ipairs { early, early, late } do
      backward(p)
      trainer:step(1, true)
    end
    assert.close(0.75, late:data():item())
  end)

  it("follows AdamW's published formulas", function()
    local p, w, m, v = parameter(2), 2, 0, 0
    for t = 1, 4 do
      m, v = 0.9 * m + 0.1 * w, 0.999 * v + 0.001 * w * w
      w = w * (1 - 0.1 * 0.3) - 0.1 * (m / (1 - 0.9 ^ t)) / (math.sqrt(v / (1 - 0.999 ^ t)) + 0.5)
    end
    assert.close(w, descend(mx.Trainer({ p }, "AdamW", { learning_rate = 0.1, wd = 0.3, epsilon = 0.5 }), p, 4))
  end)

  it("takes its rate from an assignment or a schedule", function()
    local p = parameter(1)
    local trainer = mx.Trainer({ p }, "sgd")
    trainer.learning_rate = 0.5
    assert.equal(0.5, descend(trainer, p, 1))
    trainer = mx.Trainer({ p }, "sgd", { learning_rate = 0.5, lr_scheduler = mx.lr_scheduler.FactorScheduler(1, 0.5) })
    assert.same({ 0.5 * 0.5 * 0.75, 0.25 }, { descend(trainer, p, 2), trainer.learning_rate })
    assert.fails_with(function() trainer:set_learning_rate(1) end, "lr_scheduler")
  end)

  it("keeps all that changes between steps in the part that a replay repeats", function()
    local p, host_part, inputs = parameter(1), nil, nil
    local trainer = mx.Trainer({ p }, "sgd", { lr_scheduler = function(update) return update / 8 end })
    local on_every_call, operator = trace.on_every_call, nd._step_sgd
    finally(function() trace.on_every_call, nd._step_sgd = on_every_call, operator end)
    trace.on_every_call = function(fn)
      host_part = fn; fn {}
    end
    nd._step_sgd = function(given)
      inputs = table.move(given, 1, #given, 1, {}); return operator(given)
    end
    descend(trainer, p, 1)
    host_part {}
    operator(inputs)
    assert.equal(1 - 1 / 8 - 2 / 8, p:data():item())
  end)

  it("keeps wide moments for 16-bit weights, and follows a cast", function()
    local p = parameter(2 ^ -10, "float16")
    local trainer = mx.Trainer({ p }, "adam", { learning_rate = 2 ^ -12 })
    assert.near(3 * 2 ^ -12, descend(trainer, p, 1), 1e-6)
    p:cast "float64"
    assert.near(2 * 2 ^ -12, descend(trainer, p, 1), 1e-5)
  end)

  it("resumes from saved states with the same bits", function()
    local scratch <close> = shell.scratch()
    local path, schedule = scratch "states", mx.lr_scheduler.CosineScheduler(9)
    local function adam(p) return mx.Trainer({ p = p }, "adam", { lr_scheduler = schedule }) end
    local first = parameter(1)
    local trainer = adam(first)
    local halfway = descend(trainer, first, 3)
    trainer:save_states(path)
    local expected, second = descend(trainer, first, 3), parameter(0)
    for p, resumed in pairs { [first] = trainer, [second] = adam(second) } do
      p:set_data { halfway }
      resumed:load_states(path)
      assert.equal(expected, descend(resumed, p, 3))
    end
    assert.fails_with(function() mx.Trainer({ p = first }, "sgd"):load_states(path) end, "another optimizer")
    assert.fails_with(function() mx.Trainer({ q = first }, "adam"):load_states(path) end, ":p'")
  end)

  it("explains a wrong argument", function()
    local net = nn.Dense(1)
    assert.fails_with(function() mx.Trainer(net, "sgd") end, "net:collect_params()")
    assert.fails_with(function() mx.Trainer({}, "sgd") end, "no parameters")
    assert.fails_with(function() mx.Trainer(net:collect_params(), "adma") end, "did you mean 'adam'")
    assert.fails_with(function() mx.Trainer(net:collect_params(), "sgd", { lr = 1 }) end, "'lr'", "learning_rate")
    assert.fails_with(function() mx.Trainer(net:collect_params(), "sgd"):step(0) end, "'batch_size'", "above 0")
  end)
end)
