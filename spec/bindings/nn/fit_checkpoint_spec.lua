require "spec.support.assertions"
local fitting = require "spec.support.fitting"
local mx = require "mx"
local shell = require "spec.support.shell"
local nd, nn = mx.nd, mx.nn
local fit, loader, problem, weights = fitting.fit, fitting.loader, fitting.problem, fitting.weights

describe("mx.fit with a checkpoint", function()
  for name, source in pairs {
    ["a loader"] = function(x, y) return loader(x, y, 5, true) end,
    ["a list"] = function(x, y) return { { x, y }, { -x, 1 - y }, { x * 2, y }, { x, y }, { x / 2, y } } end,
    ["a loader that keeps no state"] = function(x, y)
      local inner = loader(x, y, 5, true)
      return setmetatable({ batches = function() return inner:batches() end }, { __len = function() return #inner end })
    end,
  } do
    it(("goes on from every step with the same bits, given %s"):format(name), function()
      local scratch <close> = shell.scratch()
      local function run(max_steps, path)
        local net, x, y = problem(nn.BatchNorm(), nn.Dropout(0.5))
        local history = fit(net, source(x, y), {
          epochs = 2,
          accumulate = 2,
          max_steps = max_steps,
          checkpoint = path,
          metrics = { "acc", "f1" },
          validation = loader(x, y, 24, true),
          keep_best = true,
        })
        for _, row in ipairs(history) do row.seconds = nil end
        return { weights(net), history }
      end
      for step = 1, 5 do run(step, scratch "run") end
      local expected = run()
      assert.same(expected, run(nil, scratch "run"))
      assert.same(expected, run(nil, scratch "run"))
    end)
  end

  it("keeps what callbacks changed, and what they added to the rows", function()
    local scratch <close> = shell.scratch()
    local function run(epochs, path)
      local net, x, y = problem(nn.BatchNorm())
      net[1].weight.grad_req = "null"
      local history = fit(net, loader(x, y, 8), {
        epochs = epochs,
        checkpoint = path,
        on_epoch = function(row, trainer)
          row.seconds, row.note, row.limit = 0, { "epoch", row.epoch }, math.huge
          if row.epoch == 3 then net[2]:unfreeze() end
          if row.epoch > 1 then return end
          net[2]:freeze()
          net[1].weight.grad_req, net[3].bias.lr_mult = "write", 3
          trainer.learning_rate, trainer.optimizer.wd = 0.1, 0.5
        end,
      })
      return { weights(net), history }
    end
    for epochs = 1, 2 do run(epochs, scratch "run") end
    assert.same(run(4), run(4, scratch "run"))
  end)

  it("keeps the trainer's parameters that are outside the network", function()
    local scratch <close> = shell.scratch()
    local function run(epochs, path)
      local net, offset = nn.Dense(1, { in_units = 1 }):initialize "ones", nn.Parameter { shape = 1 }:initialize "zeros"
      fit(net, { { nd.ones { 1, 1 } }, { nd.ones { 1, 1 } * 3 } }, {
        objective = function(x) return -(net(x) + offset:data() * x) end,
        trainer = mx.Trainer({ net.weight, offset }, "sgd", { learning_rate = 1 }),
        accumulate = 2,
        epochs = epochs,
        checkpoint = path,
      })
      return offset:data():item()
    end
    assert.same({ 2, 6 }, { run(1, scratch "run"), run(3, scratch "run") })
  end)

  it("takes a rate that was edited, even if a callback had changed the old one", function()
    local scratch <close> = shell.scratch()
    local function rates(epochs, rate)
      local net, x, y = problem()
      local options, list = { epochs = epochs, learning_rate = rate, checkpoint = scratch "run" }, {}
      function options.on_epoch(_, trainer) trainer.learning_rate = trainer.learning_rate / 2 end

      for i, row in ipairs(fit(net, { { x, y } }, options)) do list[i] = row.learning_rate * 64 end
      return list
    end
    rates(1, 1 / 8)
    assert.same({ 8, 4 }, rates(2, 1 / 8))
    assert.fails_with(function() rates(2, 1) end, "has finished", "learning_rate is 0.125 there, and 1 here")
    assert.same({ 8, 4, 64, 32 }, rates(4, 1))
    assert.same({ 8, 4, 64, 32 }, rates(2, 1 / 8)) -- The first stage of a script that has reached its second.
    assert.same({ 8, 4, 64, 32, 16 }, rates(5, 1))
  end)

  it("loads a finished run from a file that it may not replace", function()
    local scratch <close> = shell.scratch()
    local function run(epochs, path)
      local net, x, y = problem()
      fit(net, { { x, y } }, { epochs = epochs, checkpoint = path })
      return weights(net)
    end
    local trained = run(1, scratch "run")
    assert(os.rename(scratch "run", scratch "run.pt"))
    assert.same(trained, run(1, scratch "run.pt"))
    assert.fails_with(function() run(2, scratch "run.pt") end, "cannot save")
  end)

  it("does not take a finished run for that of an edited script", function()
    local scratch <close> = shell.scratch()
    local _, x, y = problem()
    local function run(options, body)
      local forward = load("return function(self, x) " .. (body or "return self.dense(x * 2)") .. " end", "=script")()
      local net = nn.Block:extend("Net", { forward = forward })()
      net.dense, options.checkpoint = nn.Dense(2), scratch "run"
      if options.frozen then net:freeze "bias" end
      options.frozen = nil
      return fit(net, mx.data.ArrayDataset(x, y), options)
    end
    run {}
    assert.equal(1, #run({ loss = mx.loss.SoftmaxCELoss() }, "\n-- A comment.\nreturn self.dense(x * 2)"))
    for difference, edit in pairs {
      ["accumulate is 1 there, and 2 here"] = { { accumulate = 2 } },
      ["batch_size is 32 there, and 8 here"] = { { batch_size = 8 } },
      ["the label_smoothing of loss"] = { { loss = mx.loss.SoftmaxCELoss { label_smoothing = 0.1 } } },
      ["loss is SoftmaxCrossEntropyLoss there, and code"] = { { loss = function(preds) return preds end } },
      ["lr_scheduler is absent there"] = { { optimizer_params = { lr_scheduler = function() return 1 end } } },
      ["dense.bias:frozen is false there"] = { { frozen = true } },
      ["the forward of net"] = { {}, "return self.dense(x * 3)" },
      ["forward of net is code"] = { {}, "return self.dense(x + x * 2)" },
    } do
      assert.fails_with(function() run(edit[1], edit[2]) end, "has finished", difference)
    end
    assert.equal(1, #run { accumulate = 2, resume = "force" })
    assert.equal(2, #run({ epochs = 2 }, "return self.dense(x * 3)"))
    assert.fails_with(function() run { log = scratch "run" } end, "would replace")
  end)

  it("refuses that of another network with the same shapes, unless forced", function()
    local scratch <close> = shell.scratch()
    local _, x, y = problem()
    local function own(name, forward, heads)
      local net = nn.Block:extend(name, { forward = forward })()
      net.dense, net.heads = nn.Dense(2), heads or 1
      return net
    end
    local function with_relu(self, input) return self.dense(input:relu()) end
    local function with_tanh(self, input) return self.dense(input:tanh()) end
    local function with(operator)
      return function(self, input) return self.dense(operator(input)) end
    end
    local function layers(...) return nn.Sequential { nn.Dense(2), ... } end
    local function graph(name)
      return nn.SymbolBlock(mx.sym.var "data":FullyConnected { num_hidden = 2, name = "fc" }:Activation(name), "data")
    end
    for difference, pair in pairs {
      ["'tanh' there, and 'relu' here"] = { layers(nn.Activation "tanh"), layers(nn.Activation "relu") },
      ["'sigmoid' there, and 'relu' here"] = { nn.Dense(2, "sigmoid"), nn.Dense(2, "relu") },
      ["net.1 is absent there, and Dropout here"] = { layers(), layers(nn.Dropout(0.5)) },
      ["the fn of net.1"] = { layers(nd.relu), layers(nd.tanh) },
      ["net is A there, and B here"] = { own("A", with_relu), own("B", with_relu) },
      ["the forward of net"] = { own("A", with_relu), own("A", with_tanh) },
      ["{relu} there, and {tanh} here"] = { own("A", with(nd.relu)), own("A", with(nd.tanh)) },
      ["the heads of net is 1 there, and 2 here"] = { own("A", with_relu), own("A", with_relu, 2) },
      ["the symbol of net"] = { graph "relu", graph "tanh" },
    } do
      fit(pair[1], { { x, y } }, { checkpoint = scratch "run", resume = false })
      pair[2]:initialize()(x)
      local before = weights(pair[2])
      assert.fails_with(function() fit(pair[2], { { x, y } }, { checkpoint = scratch "run" }) end, "another network",
        difference)
      assert.same(before, weights(pair[2]))
      fit(pair[2], { { x, y } }, { checkpoint = scratch "run", resume = "force" })
      assert.same(weights(pair[1]), weights(pair[2]))
    end
  end)

  it("does not mix the figures of other metrics into an epoch, or into the choice of the best", function()
    local scratch <close> = shell.scratch()
    local function run(options)
      local net, x, y = problem()
      options.checkpoint = scratch "run"
      return fit(net, loader(x, y, 8), options)
    end
    run { epochs = 2, max_steps = 4, metrics = "accuracy" }
    assert.fails_with(function() run { epochs = 2, metrics = "ce" } end, "other metrics")
    assert.equal(2,
      run { epochs = 2, metrics = "accuracy", monitor = "accuracy", mode = "min", min_delta = 9 }.best_epoch)
  end)

  it("finds before the first step that a file cannot be written", function()
    local scratch <close> = shell.scratch()
    local net, x, y = problem()
    shell.run { "mkdir", scratch "folder.svg" }
    for _, option in ipairs { "checkpoint", "log", "plot" } do
      local options = { [option] = scratch "folder.svg", on_step = function() error "a step" end }
      assert.fails_with(function() fit(net, { { x, y } }, options) end, "cannot ", "folder.svg")
    end
  end)

  it("does as much work for a late epoch as for an early one", function()
    local scratch <close> = shell.scratch()
    local net, x, y = problem()
    local instructions, by_epoch = 0, {}
    local function note(row) by_epoch[row.epoch], instructions = instructions, 0 end
    debug.sethook(function() instructions = instructions + 1 end, "", 100)
    finally(debug.sethook)
    fit(net, { { x, y } }, { epochs = 100, checkpoint = scratch "run", log = scratch "log.csv", on_epoch = note })
    assert.is_true(by_epoch[5] > 0 and by_epoch[100] < 1.2 * by_epoch[5])
  end)
end)

describe("a step of mx.fit that is not finite", function()
  local function normalised()
    local _, x, y = problem()
    return nn.Sequential { nn.Dense(2, { in_units = 2 }), nn.BatchNorm(), nn.Dense(2) }:initialize "xavier", x, y
  end

  -- With an offset of 0, the root is 0 and its slope is infinite.
  local function with_root(net)
    local loss = mx.loss.SoftmaxCELoss()
    return function(x, y, offset)
      local sum = net[1].weight:data():sum()
      return loss(net(x), y) + (sum - sum:detach() + offset):sqrt()
    end
  end

  for _, options in ipairs { { compile = true }, { compile = false }, { accumulate = 2 } } do
    it(("changes no weight, statistic or checkpoint, with %s %s"):format(next(options)), function()
      local scratch <close> = shell.scratch()
      for problem_text, spoil in pairs {
        ["gradient of '0.weight' in step 2.*the data is finite"] = function(x, y) return { x, y, nd.zeros(1) } end,
        ["loss of step 2.*holds NaN or infinity, in part 1"] = function(x, y) return { x * (0 / 0), y, nd.ones(1) } end,
      } do
        local net, x, y = normalised()
        local good, before = { x, y, nd.ones(1) }, nil
        options.objective, options.checkpoint, options.checkpoint_every = with_root(net), scratch "run", 1
        options.resume, options.on_step = false, function() before = weights(net) end
        local batches = options.accumulate and { good, good, spoil(x, y), good } or { good, spoil(x, y), good }
        assert.error_matches(function() fit(net, batches, options) end, problem_text)
        assert.same(before, weights(net))
        local loaded = normalised()
        mx.checkpoint.load(scratch "run", { net = loaded })
        assert.same(before, weights(loaded))
      end
    end)
  end

  it("leaves new statistics as they began", function()
    local net, x, y = normalised()
    assert.fails_with(function() fit(net, { { x * (0 / 0), y } }, {}) end, "step 1")
    assert.same({ { 0, 0 }, { 1, 1 } }, { weights(net)["1.running_mean"], weights(net)["1.running_var"] })
  end)

  it("is skipped and not counted under clipping, unless a whole epoch is", function()
    local function run(offsets)
      local net, x, y = normalised()
      local batches, steps = {}, {}
      for i, offset in ipairs(offsets) do batches[i] = { x, y, nd.array { offset } } end
      local history = fit(net, batches, {
        objective = with_root(net),
        optimizer_params = { clip_global_norm = 1 },
        on_step = function(step, _, trainer) steps[step] = trainer.optimizer.num_update end,
      })
      return { history[1].step, steps, weights(net) }
    end
    assert.same(run { 1, 1 }, run { 0, 1, 0, 1 })
    assert.fails_with(function() run { 0, 0 } end, "epoch 1 has no step")
  end)

  it("is skipped while the loss scale falls", function()
    local net, x, y = problem()
    local trainer = mx.Trainer(net:collect_params(), "sgd")
    mx.amp.init_trainer(trainer, { init_scale = 2 ^ 24 })
    mx.amp.init "float16"
    finally(function() mx.amp.init "float32" end)
    local history = fit(net, { { x, y } }, { trainer = trainer, epochs = 30, max_steps = 2 })
    assert.same({ 0, 2, 2 }, { history[1].step, history[#history].step, trainer.optimizer.num_update })
  end)

  it("is not saved if only its update overflows", function()
    local scratch <close> = shell.scratch()
    local net, x, y = problem()
    local options = { checkpoint = scratch "run", optimizer = "sgd", learning_rate = 1e39 }
    assert.fails_with(function() fit(net, { { x, y } }, options) end, "is not finite after step 1")
    assert.is_false(mx.checkpoint.exists(scratch "run"))
  end)
end)
