-- Only an update that is applied advances the counts, the schedule and the correction of bias.
require "spec.support.assertions"
local mx = require "mx"
local nd, nn, autograd = mx.nd, mx.nn, mx.autograd

local function schedule(update) return update / 64 end

local function start(name, options)
  local weight = nn.Parameter { shape = { 2 } }:initialize "ones"
  options.lr_scheduler = schedule
  return weight, mx.Trainer({ weight }, name, options)
end

-- The weight after that many steps with nothing in their way.
local function unbroken(name, steps)
  local weight, trainer = start(name, {})
  for _ = 1, steps do
    autograd.record(function() return weight:data():square() end):backward()
    trainer:step(1)
  end
  return weight:data()
end

local function eagerly(fn) return fn end
local function statically(fn) return mx.compile(fn, { static = true }) end

for way, wrap in pairs { eager = eagerly, compiled = mx.compile, static = statically } do
  for _, name in ipairs { "adam", "lamb", "nadam" } do
    describe(("%s, %s,"):format(name, way), function()
      local function descend(weight, trainer, factor)
        autograd.record(function()
          local loss = weight:data():square() * factor
          return trainer.optimizer.clip_global_norm and loss or mx.amp.scale_loss(loss, trainer)
        end):backward()
        trainer:step(1)
      end

      for cause, limit in pairs { ["loss scaling"] = false, clipping = 100 } do
        it("does not count a step that is skipped by " .. cause, function()
          local weight, trainer = start(name, { clip_global_norm = limit })
          if not limit then mx.amp.init_trainer(trainer) end
          local step = wrap(function(factor) descend(weight, trainer, factor) end)
          local counts = {}
          for i, factor in ipairs { math.huge, 1, 0 / 0, math.huge, 1, 1 } do
            step(nd.array { factor })
            counts[i] = trainer.optimizer.num_update
          end
          assert.same({ { 0, 1, 1, 1, 2, 3 }, schedule(3) }, { counts, trainer.learning_rate })
          assert.close(unbroken(name, 3), weight:data(), 1e-6)
        end)
      end

      it("counts the steps of one call that are not skipped", function()
        local weight, trainer = start(name, { clip_global_norm = 100 })
        local steps = wrap(function(factors)
          for i = 1, 3 do descend(weight, trainer, factors[i]) end
        end)
        steps(nd.array { math.huge, 1, 1 })
        steps(nd.array { 1, math.huge, 1 })
        assert.equal(4, trainer.optimizer.num_update)
        assert.close(unbroken(name, 4), weight:data(), 1e-6)
      end)

      it("counts a step of a call that fails only if the update came first", function()
        local weight, trainer = start(name, {})
        local step = wrap(function(before, after)
          local one = nd.pick(nd.ones { 1, 1 }, before, { strict = true })
          autograd.record(function() return weight:data():square() * one end):backward()
          trainer:step(1)
          return nd.pick(weight:data():reshape { 1, 2 }, after, { strict = true })
        end)
        local good, bad = nd.array { 0 }, nd.array { 7 }
        for steps = 0, 2, 2 do
          assert.has_error(function() step(bad, good) end)
          assert.equal(steps, trainer.optimizer.num_update)
          assert.has_error(function() step(good, bad) end)
          step(good, good)
          assert.close(unbroken(name, steps + 2), weight:data(), 1e-6)
          assert.equal(steps + 2, trainer.optimizer.num_update)
        end
      end)
    end)
  end

  it("does not count a step whose schedule or formula raises an error, " .. way, function()
    local Broken = mx.optimizer.Optimizer:extend "Broken"
    function Broken.update() error "no formula" end

    for message, optimizer in pairs {
      ["no formula"] = Broken(),
      ["no rate"] = mx.optimizer.SGD { lr_scheduler = function() error "no rate" end },
    } do
      local weight = nn.Parameter { shape = { 1 } }:initialize()
      local trainer = mx.Trainer({ weight }, optimizer)
      assert.fails_with(wrap(function()
        autograd.record(function() return weight:data():square() end):backward()
        trainer:step(1)
      end), message)
      assert.equal(0, optimizer.num_update)
    end
  end)
end

for way, wrap in pairs { eager = eagerly, compiled = mx.compile } do
  describe(("a schedule, %s,"):format(way), function()
    it("counts the steps in which any parameter learns, also across a save", function()
      local scratch <close> = require "spec.support.shell".scratch()
      local a, b = nn.Parameter { shape = 1 }:initialize "zeros", nn.Parameter { shape = 1 }:initialize "zeros"
      local function train(has_states)
        local trainer = mx.Trainer({ a, b }, "sgd", { lr_scheduler = schedule, clip_global_norm = 10 })
        if has_states then trainer:load_states(scratch "states") end
        local step = wrap(function(slope)
          autograd.record(function() return (a:data() + b:data()) * slope end):backward()
          trainer:step(1)
        end)
        for i, slope in ipairs { -1, math.huge, -1 } do
          a.frozen, b.frozen = i > 1, i == 1
          step(nd.array { slope })
        end
        trainer:save_states(scratch "states")
        return trainer.optimizer.num_update
      end
      assert.same({ 2, 4 }, { train(false), train(true) })
      assert.close({ (1 + 3) / 64, (2 + 4) / 64 }, { a:data():item(), b:data():item() })
    end)
  end)
end
