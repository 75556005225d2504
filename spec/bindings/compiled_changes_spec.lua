-- Whatever changes between calls, a compiled function must do as eager code does.
require "spec.support.assertions"
local counts = require("mx.compile").counts
local mx = require "mx"
local autograd, nd, nn = mx.autograd, mx.nd, mx.nn

local function times(factor)
  return nn.Dense(1, { in_units = 1, use_bias = false, weight_initializer = mx.init.Constant(factor) }):initialize()
end

local Product = nn.Block:extend "Product"

function Product:init()
  self.first, self.rest, self.stages, self.spare = times(2), nn.Sequential { times(3) }, { { times(5) } }, {}
  self.factor = 1
end

function Product:forward(x)
  x = self.rest(self.first and self.first(x) or x) * self.factor
  for _, layer in ipairs(self.stages[1]) do x = layer(x) end
  for _, layer in pairs(self.spare) do x = layer(x) end
  return self.last and self.last(x) or x
end

local CHANGES = {
  ["a replaced child"] = { 105, function(net) net.first = times(7) end },
  ["a removed child"] = { 15, function(net) net.first = nil end },
  ["a new child"] = { 210, function(net) net.last = times(7) end },
  ["a replaced parameter"] = { 70, function(net) net.rest[1].weight = times(7).weight end },
  ["a replaced layer of a Sequential"] = { 70, function(net) net.rest[1] = times(7) end },
  ["an added layer"] = { 210, function(net) net.rest:add(times(7)) end },
  ["a replaced item of an inner list"] = { 42, function(net) net.stages[1][1] = times(7) end },
  ["a replaced inner list"] = { 6, function(net) net.stages[1] = {} end },
  ["the first item of a table"] = { 210, function(net) net.spare.head = times(7) end },
  ["a changed number"] = { 210, function(net) net.factor = 7 end },
}

for way, wrap in pairs { ["a hybridized block"] = nn.Block.hybridize, ["a compiled function"] = mx.compile } do
  describe(way, function()
    for name, change in pairs(CHANGES) do
      it("follows " .. name, function()
        local net, x = Product(), nd.ones { 1, 1 }
        local run = wrap(net)
        assert.equal(30, run(x):item())
        change[2](net)
        for _ = 1, 3 do assert.equal(change[1], run(x):item()) end
      end)
    end
  end)
end

describe("a seed in a compiled function", function()
  local function draw(seed)
    mx.random.seed(seed)
    return nd.random.uniform(0, 1, { 3 })
  end

  it("acts on every call", function()
    local run, expected = mx.compile(draw), draw(5):totable()
    for _ = 1, 3 do assert.same(expected, run(5):totable()) end
  end)

  it("acts between two draws", function()
    local run = mx.compile(function() return draw(5) - draw(6), nd.random.uniform(0, 1, { 1 }) end)
    local expected = { (draw(5) - draw(6)):totable(), nd.random.uniform(0, 1, { 1 }):totable() }
    for _ = 1, 3 do
      local difference, next_draw = run()
      assert.same(expected, { difference:totable(), next_draw:totable() })
    end
  end)
end)

describe("a compiled step", function()
  local x = nd.full({ 1, 1 }, 4)
  local function backward(net) autograd.record(function() return net(x) end):backward() end

  for _, case in ipairs {
    { "sgd", "momentum", 0.9 },
    { "sgd", "clip_global_norm", 0.5 },
    { "rmsprop", "centered", true },
    { "lamb", "upper_bound", 0.1 },
    { "dcasgd", "momentum", 0.9 },
    { "dcasgd", "clip_gradient", 0.5 },
    { "adam", "beta1", 0.5 },
    { "dcasgd", "learning_rate", 0.5 },
  } do
    local optimizer, option, value = table.unpack(case)
    it(("follows a change of %s's %s"):format(optimizer, option), function()
      local function train(wrap)
        local net = times(1)
        local trainer = mx.Trainer(net:collect_params(), optimizer, { learning_rate = 0.1 })
        local step = wrap(function()
          backward(net)
          trainer:step(1)
        end)
        step()
        trainer.optimizer[option] = value
        for _ = 1, 2 do step() end
        return net.weight:data()
      end
      assert.close(train(function(step) return step end), train(mx.compile))
    end)
  end

  it("sets the learning rate on every call", function()
    local net = times(0)
    local trainer = mx.Trainer(net:collect_params(), "sgd")
    local step = mx.compile(function(rate)
      backward(net)
      trainer:set_learning_rate(rate)
      trainer:step(4)
    end)
    for _, rate in ipairs { 1, 10, 1 } do step(rate) end
    assert.equal(-12, net.weight:data():item())
  end)

  it("updates what the backward passes outside it have reached", function()
    local a, b = times(0), times(0)
    local trainer = mx.Trainer({ a.weight, b.weight }, "sgd", { learning_rate = 1 })
    local update = mx.compile(function(ignores_stale) trainer:step(4, ignores_stale) end)
    for _, net in ipairs { a, a, b } do
      backward(net)
      update(true)
    end
    assert.same({ -2, -1 }, { a.weight:data():item(), b.weight:data():item() })
    for _ = 1, 2 do
      backward(nn.Sequential { a, b })
      update(false)
    end
    assert.fails_with(function() update(false) end, "no backward pass has reached")
  end)
end)

describe("mx.fit", function()
  it("follows a weight of the loss that a callback raises, a random choice and a state in a field", function()
    local function train(compile)
      math.randomseed(1)
      mx.random.seed(1)
      local net, config = nn.Block(), { beta = 0 }
      net.cell, net.head = nn.LSTM(3), nn.Dense(1, { flatten = false })
      function net:forward(x)
        local output, state = self.cell(x, self.state or self.cell:begin_state(2))
        self.state = { state[1]:detach(), state[2]:detach() }
        return self.head(math.random() < 0.5 and output * 2 or output)
      end

      local history = mx.fit(net, function() return nd.random.normal { shape = { 4, 2, 1 } } end, {
        objective = function(x) return (net(x) - x):square() + config.beta * net.head.weight:data():square():sum() end,
        on_epoch = function() config.beta = config.beta + 1 end,
        steps_per_epoch = 6,
        epochs = 4,
        compile = compile,
        verbose = false,
      })
      return { history[1].loss, history[4].loss, table.unpack(net.state[1]:totable()[1][1]) }
    end
    assert.close(train(false), train(true))
  end)
end)

-- A world that a function reads and changes in every way that it can, and a caller that changes it between calls.
local function new_world(seed)
  mx.random.seed(seed)
  local world = { log = {}, config = { inner = { weight = 0.5, shift = 1 } }, depth = 1, total = nd.zeros { 3 } }
  local Net = nn.Block:extend "Net"
  local scale, captured = 1, nd.ones { 3 }
  function Net:init()
    self.dense, self.norm, self.drop = nn.Dense(3, { in_units = 3 }), nn.BatchNorm(), nn.Dropout(0.25)
  end

  function Net.activate(_, x) return x:tanh() end

  function Net:forward(x)
    local h = self.norm(self.dense(x)) * world.config.inner.weight + captured
    for _ = 1, world.depth do h = self:activate(h * scale) end
    if world.keeps then world.kept = h end
    if math.random() < 0.3 then h = self.drop(h) end
    if world.reads and h:sum():item() > 0 then h = h - _G.SPEC_OFFSET end
    h = h + (self.state or nd.full({ 3 }, world.config.inner.shift))
    self.state = h:detach():mean { axis = 0 } / 2
    world.total[2] = world.total[2] + x:sum():detach()
    table.insert(world.log, #x)
    return h
  end

  world.net = Net():initialize "xavier"
  world.trainer = mx.Trainer(world.net:collect_params(), "sgd", { learning_rate = 0.05, momentum = 0.5 })
  world.changes = {
    function() scale = math.random() end,
    function() captured = nd.random.normal { shape = { 3 } } end,
    function() captured[1] = math.random() end,
    function() _G.SPEC_OFFSET = math.random() end,
    function() world.config.inner.weight = math.random() end,
    function() world.config = { inner = { weight = 1, shift = math.random() } } end,
    function() world.depth = math.random(0, 2) end,
    function() world.keeps = not world.keeps end,
    function() world.reads = not world.reads end,
    function() world.rows = math.random(2, 4) end,
    function() world.net.state = nil end,
    function() world.net.activate = math.random() < 0.5 and function(_, x) return x:sin() end or nil end,
    function() Net.activate = math.random() < 0.5 and function(_, x) return x:cos() end or Net.activate end,
    function() world.net.norm:freeze() end,
    function() world.net:unfreeze() end,
    function() world.trainer.optimizer.clip_global_norm = math.random() < 0.5 and 0.5 end,
  }
  return world
end

describe("a function whose world keeps changing", function()
  local function live(seed, way)
    math.randomseed(seed)
    _G.SPEC_OFFSET = 0
    local world, seen = new_world(seed), {}
    local function see(array) seen[#seen + 1] = array and array:detach():copy():reshape { -1 } end
    local function step(x)
      local loss = autograd.record(function() return world.net(x):square():mean() end)
      loss:backward()
      world.trainer:step(1)
      return loss
    end
    if way == "compiled" then step = mx.compile(step) end
    if way == "hybridized" then world.net:hybridize() end
    for _ = 1, 60 do
      if math.random() < 0.35 then world.changes[math.random(#world.changes)]() end
      local x = nd.random.normal { shape = { world.rows or 4, 3 } }
      x:attach_grad()
      for _, array in ipairs { step(x), x.grad, world.net.dense.weight:grad(), world.net.state, world.total } do
        see(array)
      end
      see(world.kept)
    end
    for _, parameter in pairs(world.net:collect_params()) do see(parameter:data()) end
    return nd.concat(seen, { dim = 0 }), world.log, way == "compiled" and step or world.net._compiled
  end

  after_each(function() _G.SPEC_OFFSET = nil end)

  for _, way in ipairs { "compiled", "hybridized" } do
    it(("gives eager results, gradients and side effects when %s"):format(way), function()
      local planned = 0
      for seed = 1, 12 do
        local expected, expected_log = live(seed)
        local values, log, fn = live(seed, way)
        assert.close(expected, values, 1e-4)
        assert.same(expected_log, log)
        planned = planned + select(2, counts(fn))
      end
      assert.is_true(planned > 12 * 60 / 4)
    end)
  end

  it("does so under an incremental collector, and under none", function()
    local expected = live(1)
    finally(function() return collectgarbage "restart", collectgarbage "generational" end)
    for _, mode in ipairs { "incremental", "stop" } do
      collectgarbage(mode)
      assert.close(expected, (live(1, "compiled")), 1e-4)
    end
  end)
end)
