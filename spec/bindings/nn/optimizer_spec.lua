require "spec.support.assertions"
local mx = require "mx"
local shell = require "spec.support.shell"
local nd, nn, autograd = mx.nd, mx.nn, mx.autograd

local function parameter(values, dtype)
  local p = nn.Parameter { dtype = dtype }
  p:set_data(values)
  return p
end

-- A step on half the sum of squares, whose gradient is the weight.
local function stepper(trainer, ...)
  local all = { ... }
  return function()
    for _, p in ipairs(all) do autograd.record(function() return p:data():square() / 2 end):backward() end
    trainer:step(1)
  end
end

local function repeated(count, fn)
  for _ = 1, count do fn() end
end

local Lion = mx.optimizer.register(mx.optimizer.Optimizer:extend("Lion", { defaults = { beta = 0.5 } }))
function Lion.create_state(_, _, weight) return nd.zeros_like(weight) end

function Lion:update(index, weight, grad, mean)
  mean[{}] = self.beta * mean + (1 - self.beta) * grad
  weight[{}] = weight - self:get_lr(index) * (mean:sign() / self:get_count(index) + self:get_wd(index) * weight)
end

describe("the optimizer", function()
  local NAMES = "sgd nag adam adamw rmsprop adagrad adadelta adamax ftrl ftml signum lamb nadam sgld dcasgd lion"
  for name in NAMES:gmatch "%S+" do
    local function start()
      local a, b = parameter { { 1, -2 }, { 3, 0.5 } }, parameter({ 0.7, -1 }, "float16")
      local trainer = mx.Trainer({ a = a, b = b }, name, {
        lr_scheduler = mx.lr_scheduler.CosineScheduler(9, 0.1, { warmup_steps = 2 }),
        wd = 0.1,
        multi_precision = true,
        clip_global_norm = 3.5,
      })
      mx.random.seed(1)
      return trainer, a, b
    end

    it(name .. " takes the same steps compiled, and from saved states", function()
      local scratch <close> = shell.scratch()
      local trainer, a, b = start()
      repeated(3, stepper(trainer, a, b))
      trainer:save_states(scratch "states")
      local halfway = { a:data():copy(), b:data():copy() }
      mx.random.seed(2)
      repeated(3, stepper(trainer, a, b))

      local compiled, c, d = start()
      local step = mx.compile(stepper(compiled, c, d))
      repeated(3, step)
      assert.close(halfway[1], c:data())
      assert.close(halfway[2], d:data(), 1e-3)

      local resumed, e, f = start()
      e:set_data(halfway[1])
      f:set_data(halfway[2])
      resumed:load_states(scratch "states")
      mx.random.seed(2)
      repeated(3, stepper(resumed, e, f))
      assert.same({ a:data():totable(), b:data():totable() }, { e:data():totable(), f:data():totable() })
    end)

    it(name .. " skips a step whose global norm is not finite", function()
      local trainer, a, b = start()
      autograd.record(function() return a:data():sum() * math.huge + b:data():sum() end):backward()
      trainer:step(1)
      assert.same({ 0.5, -1 }, { a:data():item(2, 2), b:data():item(2) })
      stepper(trainer, a, b)()
      assert.is_true(a:data():norm():item() < 10)
    end)
  end

  it("that a user writes gets its options, rate, decay and count", function()
    local p = parameter { 2 }
    p.lr_mult, p.wd_mult = 0.5, 2
    repeated(2, mx.compile(stepper(mx.Trainer({ p }, "lion", { learning_rate = 0.5, wd = 0.25, beta = 0 }), p)))
    local first = 2 - 0.25 * (1 + 0.5 * 2)
    assert.close(first - 0.25 * (1 / 2 + 0.5 * first), p:data():item())
    assert.fails_with(function() Lion { betta = 1 } end, "Lion", "did you mean 'beta'")
    assert.fails_with(function() Lion():get_lr(1) end, "inside update")
    assert.fails_with(function() mx.optimizer.register {} end, "subclass")
  end)

  it("keeps steps too small for 16 bits in a master copy, which follows set_data", function()
    local function after_steps(multi_precision)
      local p = parameter({ 1 }, "bfloat16")
      local step = stepper(mx.Trainer({ p }, "sgd", { learning_rate = 1e-3, multi_precision = multi_precision }), p)
      repeated(20, step)
      local reached = p:data():item()
      p:set_data { 8 }
      step()
      return { reached, p:data():item() }
    end
    assert.same({ 1, 8 }, after_steps(false))
    assert.close({ 0.999 ^ 20, 8 }, after_steps(true), 3e-3)
  end)

  it("sgld adds noise whose variance is the rate", function()
    mx.random.seed(1)
    local p = parameter(nd.zeros { 10000 })
    stepper(mx.Trainer({ p }, "sgld", { learning_rate = 0.25 }), p)()
    assert.near(0.25, p:data():square():mean():item(), 0.02)
  end)

  it("updates bare arrays, as MXNet's does", function()
    local options, weights = { learning_rate = 0.5, momentum = 0.5 }, { nd.ones { 1 }, nd.ones { 1 } }
    local update, sgd = mx.optimizer.get_updater(mx.optimizer.SGD(options)), mx.optimizer.SGD(options)
    local state = sgd:create_state(0, weights[2])
    repeated(2, function()
      update("weight", nd.ones { 1 }, weights[1])
      sgd:update(0, weights[2], nd.ones { 1 }, state)
    end)
    assert.same({ -0.25, -0.25, -0.75 }, { weights[1]:item(), weights[2]:item(), state[1]:item() })
  end)
end)

describe("clipping by the global norm", function()
  it("scales arrays together, only downwards, and also when compiled", function()
    local a, b = nd.array { 3, 0 }, nd.array({ { 4 } }, { dtype = "float64" })
    local clip = mx.compile(function(limit) return mx.utils.clip_global_norm({ a, b }, limit) end)
    assert.same({ 5, 5 }, { clip(10):item(), clip(1):item() })
    assert.close({ 0.6, 0.8 }, { a:item(1), b:item() })
  end)

  it("applies to the gradients of parameters, or as an option to their mean over the batch", function()
    local a, b, frozen = parameter { 3 }, parameter { 4 }, parameter { 9 }
    frozen.grad_req = "null"
    local trainer = mx.Trainer({ a, b }, "sgd", { learning_rate = 1, clip_global_norm = 1 })
    autograd.record(function() return a:data():square() + b:data():square() end):backward()
    assert.equal(10, mx.utils.global_norm { a, b, a, frozen }:item())
    trainer:step(4)
    assert.close({ 2.4, 3.2 }, { a:data():item(), b:data():item() })
  end)
end)

describe("split_data", function()
  it("cuts evenly, or unevenly when allowed", function()
    local slices = mx.utils.split_and_load(nd.arange(5), { mx.cpu(0), mx.cpu(1) }, { even_split = false })
    assert.same({ { 0, 1, 2 }, { 3, 4 }, mx.cpu(1) }, { slices[1]:totable(), slices[2]:totable(), slices[2].ctx })
    assert.fails_with(function() mx.utils.split_data(nd.arange(5), 2) end, "5 samples", "even_split")
  end)
end)
