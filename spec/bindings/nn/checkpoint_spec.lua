require "spec.support.assertions"
local fitting = require "spec.support.fitting"
local mx = require "mx"
local shell = require "spec.support.shell"
local nd, nn, autograd = mx.nd, mx.nn, mx.autograd
local problem = fitting.problem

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

  it("leaves a trainer the rate that it was made with, if the saved one was made with another", function()
    local scratch <close> = shell.scratch()
    local params = nn.Dense(1, { in_units = 1 }):initialize():collect_params()
    local function made_with(rate) return { trainer = mx.Trainer(params, "sgd", { learning_rate = rate }) } end
    local saved = made_with(0.5)
    saved.trainer.learning_rate = 0.25
    mx.checkpoint.save(scratch "run", saved)
    for rate, expected in pairs { [0.5] = 0.25, [0.1] = 0.1 } do
      local objects = made_with(rate)
      mx.checkpoint.load(scratch "run", objects)
      assert.equal(expected, objects.trainer.learning_rate)
    end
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
