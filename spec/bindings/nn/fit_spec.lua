require "spec.support.assertions"
local mx = require "mx"
local shell = require "spec.support.shell"
local nd, nn, autograd = mx.nd, mx.nn, mx.autograd

local function problem(...)
  mx.random.seed(1)
  local x = nd.random.normal { shape = { 24, 2 } }
  return nn.Sequential { nn.Dense(8, "tanh"), ... }:add(nn.Dense(2)):initialize "xavier", x, x[{ {}, 1 }]:gt(0)
end

local function loader(x, y, size, shuffle)
  return mx.data.DataLoader(mx.data.ArrayDataset(x, y), { batch_size = size, shuffle = shuffle })
end

local function weights(net)
  local all = {}
  for name, parameter in pairs(net:collect_params()) do all[name] = parameter:data():totable() end
  return all
end

local function fit(net, data, options)
  options.verbose = false
  return mx.fit(net, data, options)
end

describe("mx.fit", function()
  it("takes the steps of a hand-written loop, and reports its figures", function()
    local net, x, y = problem()
    local loss_fn, mean = mx.loss.SoftmaxCELoss(), mx.metric.Loss()
    local trainer = mx.Trainer(net:collect_params(), "adam", { learning_rate = 0.05 })
    for _ = 1, 3 do
      mean:reset()
      for inputs, labels in loader(x, y, 10):batches() do
        local losses = autograd.record(function() return loss_fn(net(inputs), labels) end)
        losses:backward()
        trainer:step(#inputs)
        mean:update(nil, losses)
      end
    end
    local fitted = problem()
    local history = fit(fitted, loader(x, y, 10), {
      epochs = 3, learning_rate = 0.05, validation = { { x, y } }, metrics = "accuracy",
    })
    assert.close(net(x), fitted(x))
    assert.same({ 3, 9, 0.05, 3 }, { #history, history[3].step, history[3].learning_rate, history.best_epoch })
    assert.close(select(2, mean:get()), history[3].loss)
    assert.close(loss_fn(net(x), y):mean():item(), history[3].val_loss)
    assert.close(net(x):argmax { axis = 1 }:eq(y):mean():item(), history[3].val_accuracy)
  end)

  it("accumulates small batches into the steps of large ones, and leaves frozen parameters alone", function()
    local results = {}
    for i, sizes in ipairs { { 10, 1 }, { 5, 2 } } do
      local net, x, y = problem()
      net[1].bias.grad_req = "null"
      local history = fit(net, loader(x, y, sizes[1]), { epochs = 2, accumulate = sizes[2], learning_rate = 0.05 })
      assert.same({ 6, "write", 0 }, { history[2].step, net[1].weight.grad_req, net[1].bias:data():norm():item() })
      results[i] = net(x)
    end
    assert.close(results[1], results[2])
  end)

  it("stops when validation gets no better, and keeps the best weights", function()
    local net, x, y = problem()
    local history = fit(net, loader(x, y, 24), { epochs = 50, validation = { { x, 1 - y } }, patience = 2 })
    assert.same({ 3, 1, true }, { #history, history.best_epoch, history.stopped_early })
    assert.close(history[1].val_loss, mx.loss.SoftmaxCELoss()(net(x), 1 - y):mean():item())
  end)

  it("takes an objective, batches from a function, and callbacks that stop it", function()
    local net, steps = nn.Dense(1, { use_bias = false, in_units = 1, weight_initializer = "ones" }), {}
    fit(net, function() return nd.ones { 1, 1 } end, {
      objective = function(x) return net(x):square() / 2 end,
      steps_per_epoch = 2,
      epochs = 9,
      optimizer = "sgd",
      learning_rate = 0.5,
      on_step = function(step, loss)
        steps[step] = loss
        return step == 3
      end,
      on_epoch = function(_, trainer) trainer.learning_rate = 0.25 end,
    })
    assert.same({ { 1 / 2, 1 / 8, 1 / 32 }, 3 / 16 }, { steps, net.weight:data():item() })
  end)

  it("writes a log and a plot, unless it is not the first worker", function()
    local scratch <close> = shell.scratch()
    local net, x, y = problem()
    local options = { epochs = 2, log = scratch "log.csv", plot = scratch "loss.svg", validation = { { x, y } } }
    options.metrics, options.trainer = mx.metric.Accuracy { name = "=a,b" }, mx.Trainer(net:collect_params(), "sgd")
    options.kvstore, options.checkpoint = mx.kv.create(), scratch "run"
    options.kvstore.rank = 1
    fit(net, { { x, y } }, options)
    assert.equal("", shell.run { "ls", "-A", scratch.path }.out)
    options.kvstore = nil
    local history = fit(net, mx.data.ArrayDataset(x, y), options)
    local values, names = mx.io.read_csv(options.log, { dtype = "float64" })
    assert.same({ "epoch", "step", "seconds", "learning_rate", "loss", "'=a,b", "val_loss", "val_=a,b" }, names)
    assert.same({ 2, history[2].val_loss }, { #values, values:item(2, 7) })
    assert.truthy(shell.read(options.plot):find "validation")
  end)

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

  it("stops at a loss that is not finite, and keeps the last checkpoint", function()
    local scratch <close> = shell.scratch()
    local net, x, y = problem()
    local options = { checkpoint = scratch "run", checkpoint_every = 1 }
    assert.fails_with(function() fit(net, { { x, y }, { x * (0 / 0), y }, { x, y } }, options) end, "step 2", "finite")
    assert.equal(1, mx.checkpoint.load(scratch "run").fit.step)
  end)

  it("explains a mistake before it trains", function()
    local net, x, y = problem()
    local function refuses(options, ...) assert.fails_with(function() fit(net, { { x, y } }, options) end, ...) end
    refuses({ epoch = 2 }, "fit_spec.lua", "did you mean 'epochs'")
    refuses({ monitor = "val_loss" }, "cannot monitor")
    refuses({ plot = "loss.jpg" }, ".svg")
    refuses({ checkpoint = "no/such/run" }, "'no/such'")
    refuses({ metrics = "acuracy" }, "did you mean 'accuracy'")
    refuses({ validation = x }, "'validation'", "a loader")
    assert.fails_with(function() fit(net, { { x } }, {}) end, "inputs and labels")
  end)
end)

describe("mx.checkpoint", function()
  it("keeps plain data exactly, and the random state", function()
    local scratch <close> = shell.scratch()
    local data = { 1, 1.0, math.mininteger, 0.1 + 0.2, -math.huge, "\xff\0", "é", false, {} }
    data[20], data["1"] = 1, { a = 2 }
    for _, path in ipairs { scratch "run", scratch "run.safetensors" } do
      mx.checkpoint.save(path, { data = data, nan = 0 / 0, manifest = nd.array { 7 }, off = false })
      local drawn = nd.random.uniform { shape = { 3 } }:totable()
      local loaded = mx.checkpoint.load(path)
      assert.same({ data, 7, false }, { loaded.data, loaded.manifest:item(), loaded.off })
      assert.same({ "integer", "float" }, { math.type(loaded.data[1]), math.type(loaded.data[2]) })
      assert.not_equal(loaded.nan, loaded.nan)
      assert.same(drawn, nd.random.uniform { shape = { 3 } }:totable())
    end
  end)

  it("restores the loss scale and an assigned rate, also under a step that is compiled already", function()
    local scratch <close> = shell.scratch()
    local net, x = problem()
    local objects = { net = net, trainer = mx.Trainer(net:collect_params(), "nadam") }
    mx.amp.init_trainer(objects.trainer, { init_scale = 4, scale_window = 2 })
    local step = mx.compile(function()
      local scaled = autograd.record(function() return mx.amp.scale_loss(net(x):square():sum(), objects.trainer) end)
      scaled:backward()
      objects.trainer:step(1)
      return scaled
    end)
    step()
    objects.trainer.learning_rate = 0.1
    mx.checkpoint.save(scratch "run", objects)
    local expected = { step():item(), step():item(), step():item() }
    objects.trainer.learning_rate = 0
    mx.checkpoint.load(scratch "run", objects)
    assert.same(expected, { step():item(), step():item(), step():item() })
  end)

  it("refuses what is not data, and a file that does not fit, and then changes nothing", function()
    local scratch <close> = shell.scratch()
    local path, net, x = scratch "run", problem()
    net(x)
    assert.fails_with(function() mx.checkpoint.save(path, { a = { b = print } }) end, "'a/b'", "function")
    assert.fails_with(function() mx.checkpoint.save(path, net) end, "{net = net}")
    net:save_parameters(path)
    assert.fails_with(function() mx.checkpoint.load(path) end, "is not a checkpoint")
    mx.checkpoint.save(path, { net = net, trainer = mx.Trainer(net:collect_params(), "adam") })
    net[1].bias:set_data(nd.ones { 8 })
    local sgd = mx.Trainer(net:collect_params(), "sgd")
    assert.fails_with(function() mx.checkpoint.load(path, { net = net, trainer = sgd }) end, "another optimizer")
    assert.fails_with(function() mx.checkpoint.load(path, { nett = net }) end, "did you mean 'net'")
    assert.fails_with(function() mx.checkpoint.load(path, { net = nn.Dense(1) }) end, "lacks 'weight'")
    assert.equal(8, net[1].bias:data():sum():item())
    local arrays = nd.load(path)
    arrays["net/0.bias"] = nil
    nd.save(path, arrays)
    assert.fails_with(function() mx.checkpoint.load(path, { net = net }) end, "is damaged")
  end)
end)
