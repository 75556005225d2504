require "spec.support.assertions"
local fitting = require "spec.support.fitting"
local mx = require "mx"
local shell = require "spec.support.shell"
local nd, nn, autograd = mx.nd, mx.nn, mx.autograd
local fit, loader, problem = fitting.fit, fitting.loader, fitting.problem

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

  for _, accumulate in ipairs { 1, 2 } do
    it(("follows a callback that freezes and thaws, accumulating %d"):format(accumulate), function()
      local net = nn.Block()
      for _, name in ipairs { "a", "b" } do net[name] = nn.Parameter { shape = { 1 }, init = "zeros" } end
      net.b.grad_req = "null"
      fit(net, { { nd.array { 1 } }, { nd.array { 3 } } }, {
        objective = function(x) return -(net.a:data() + net.b:data()) * x end,
        epochs = 2,
        accumulate = accumulate,
        optimizer = "sgd",
        learning_rate = 1,
        on_epoch = function() net.a.grad_req, net.b.grad_req = "null", "write" end,
      })
      assert.same({ 4 / accumulate, 4 / accumulate }, { net.a:data():item(), net.b:data():item() })
      assert.same({ "null", "write" }, { net.a.grad_req, net.b.grad_req })
      for _ = 1, 2 do autograd.record(function() return net.b:data() * 1 end):backward() end
      assert.equal(1, net.b:grad():item())
    end)
  end

  it("refuses a parameter that joins during the run", function()
    local net, x, y = problem()
    local options = { epochs = 2, on_epoch = function() net:add(nn.Dense(2):initialize()) end }
    assert.fails_with(function() fit(net, { { x, y } }, options) end, "'2.weight'", "joined")
  end)

  it("weighs a batch's mean loss by its samples", function()
    local net, x, y = problem()
    local each, expected = mx.loss.SoftmaxCELoss(), problem()
    local options = { accumulate = 2, optimizer = "sgd", learning_rate = 1, validation = loader(x, y, 20) }
    options.loss = function(...) return each(...):mean() end
    local row = fit(net, loader(x, y, 20), options)[1]
    local whole = fit(expected, { { x, y } }, { optimizer = "sgd", learning_rate = 1, validation = { { x, y } } })[1]
    assert.close({ whole.loss, whole.val_loss }, { row.loss, row.val_loss })
    assert.close(expected(x), net(x))
  end)

  for _, compile in ipairs { true, false } do
    it("averages over the labels that are not ignored, " .. (compile and "compiled" or "eagerly"), function()
      local function model()
        mx.random.seed(1)
        return nn.Embedding(5, 4):initialize "xavier"
      end
      local function run(net, batches, loss)
        local options = { loss = loss, accumulate = #batches, optimizer = "sgd", learning_rate = 1, compile = compile }
        options.validation, options.metrics = batches, { "accuracy", "perplexity" }
        local row = fit(net, batches, options)[1]
        return { row.step, row.loss, row.accuracy, row.perplexity, row.val_loss, row.val_accuracy }
      end
      local padded, packed = model(), model()
      local figures = run(padded, {
        { nd.array { { 0, 1, 2 }, { 3, 4, 4 } }, nd.array { { 1, 2, 3 }, { 0, -1, -1 } } },
        { nd.array { { 1 } }, nd.array { { -1 } } },
        { nd.array { { 2, 4 } }, nd.array { { 1, -1 } } },
      }, mx.loss.SoftmaxCELoss { ignore_label = -1 })
      assert.close(run(packed, { { nd.array { 0, 1, 2, 3, 2 }, nd.array { 1, 2, 3, 0, 1 } } }), figures)
      assert.close(math.exp(figures[2]), figures[4])
      assert.close(packed.weight:data(), padded.weight:data())
    end)
  end

  it("takes no step on labels that are all ignored, and refuses an epoch of them", function()
    local net, x, y = problem()
    local function run(batches) return fit(net, batches, { loss = mx.loss.SoftmaxCELoss { ignore_label = 7 } }) end
    assert.equal(1, run { { x, y * 0 + 7 }, { x, y } }[1].step)
    assert.fails_with(function() run { { x, y * 0 + 7 } } end, "ignored")
  end)

  it("has its metrics read what the loss takes", function()
    local x, y = nd.array { { 2 }, { -1 }, { 0.25 }, { -3 } }, nd.array { 1, 0, 1, 1 }
    local net, bce = nn.Dense(1, { weight_initializer = "ones" }), mx.loss.SigmoidBCELoss()
    local stale = mx.metric.Accuracy()
    stale:update(y, y)
    for _, options in ipairs {
      { loss = bce },
      { loss = function(...) return bce(...) * 1 end },
      { objective = function(inputs, labels)
        local logits = net(inputs)
        return bce(logits, labels), logits, labels
      end },
      { objective = function(inputs, labels) return bce(net(inputs), labels), net(inputs):sigmoid(), labels end },
    } do
      options.learning_rate, options.metrics = 0, { stale, "f1", "ce" }
      local row = fit(net, loader(x, y, 1), options)[1]
      assert.close({ 3 / 4, 4 / 5, row.loss }, { row.accuracy, row.f1, row["cross-entropy"] })
    end
  end)

  it("explains a mistake before it trains", function()
    local net, x, y = problem()
    local function refuses(options, ...) assert.fails_with(function() fit(net, { { x, y } }, options) end, ...) end
    refuses({ epoch = 2 }, "fit_spec.lua", "did you mean 'epochs'")
    refuses({ monitor = "val_loss" }, "cannot monitor")
    refuses({ plot = "loss.jpg" }, ".svg")
    refuses({ checkpoint = "no/such/run" }, "'no/such/run'")
    refuses({ metrics = "acuracy" }, "did you mean 'accuracy'")
    refuses({ validation = x }, "'validation'", "a loader")
    assert.fails_with(function() fit(net, { { x } }, {}) end, "inputs and labels")
  end)
end)

describe("mx.fit's metrics", function()
  it("learn of a loss that took a reshape of the predictions, and of no other", function()
    local x, y, bce = nd.array { { 0.2 }, { -3 }, { 4 } }, nd.array { 1, 0, 0 }, mx.loss.SigmoidBCELoss()
    local net = nn.Dense(1):initialize "ones"
    for _, reported in ipairs { nd.identity, nd.sigmoid } do
      local function objective(inputs, labels)
        local logits = net(inputs)
        return bce(logits:reshape { -1 }, labels), reported(logits), labels
      end
      local history = fit(net, { { x, y } }, { objective = objective, metrics = "f1", learning_rate = 0, epochs = 2 })
      assert.close(2 / 3, history[2].f1)
    end

    local tokens, ce = nd.array { { 2, -1 } }, mx.loss.SoftmaxCELoss { ignore_label = -1 }
    local history = fit(nn.Dense(3, { flatten = false }):initialize "zeros", { { nd.ones { 1, 2, 4 }, tokens } }, {
      loss = function(logits, labels) return ce(logits:reshape { -1, 3 }, labels:reshape { -1 }) end,
      metrics = "perplexity",
    })
    assert.close(3, history[1].perplexity)
  end)
end)

describe("a step that mx.fit refuses", function()
  it("leaves the statistics of a graph whose shapes came with the first batch", function()
    local net = nn.SymbolBlock(mx.sym.var "data":BatchNorm { name = "bn", momentum = 0.5 }, "data"):initialize()
    local batches = { { nd.full({ 1, 2 }, 4), nd.array { 0 } }, { nd.full({ 1, 2 }, 0 / 0), nd.array { 0 } } }
    assert.fails_with(function() fit(net, batches, {}) end, "holds NaN")
    assert.close({ 2, 2 }, net.bn_moving_mean:data())
  end)
end)
