-- Whatever changes between calls, a compiled function must do as eager code does.
require "spec.support.assertions"
local mx = require "mx"
local autograd, nd, nn = mx.autograd, mx.nd, mx.nn

local function times(factor)
  return nn.Dense(1, { in_units = 1, use_bias = false, weight_initializer = mx.init.Constant(factor) }):initialize()
end

local Product = nn.Block:extend "Product"

function Product:init()
  self.first, self.rest, self.stages, self.spare = times(2), nn.Sequential { times(3) }, { { times(5) } }, {}
  self.factor, self.traces = 1, 0
end

function Product:forward(x)
  self.traces, self.latest = self.traces + 1, x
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
        assert.same({ change[1], change[1], 2 }, { run(x):item(), run(x):item(), net.traces })
      end)
    end

    it("follows a field that comes back, and a new one of a class with its own __newindex", function()
      for _, class in ipairs { Product, Product:extend("Raw", { __newindex = rawset }) } do
        local net, x = class(), nd.ones { 1, 1 }
        local run, last = wrap(net), times(7)
        for _ = 1, 2 do
          net.last = nil
          assert.equal(30, run(x):item())
          net.last = last
          assert.equal(210, run(x):item())
        end
      end
    end)

    it("says once what keeps it tracing", function()
      local stderr, said = io.stderr, {}
      finally(function() rawset(io, "stderr", stderr) end)
      rawset(io, "stderr", { write = function(_, text) said[#said + 1] = text end })
      local net, x = Product(), nd.ones { 1, 1 }
      local run = wrap(net, { max_plans = 1 })
      for i = 1, 18 do
        net.factor = i
        run(x)
      end
      assert.equal(1, #said)
      assert.matches("last 17 calls was traced anew.*the field 'factor' of a Product keeps changing", said[1])
    end)

    it("is not traced again for fields that it sets itself, for lists of numbers or for NaN", function()
      local net = Product()
      net.history, net.best = { 1 }, 0 / 0
      local run = wrap(net)
      for i = 1, 6 do
        run(nd.ones { 1 + i % 2, 1 })
        table.insert(net.history, i)
      end
      assert.equal(2, net.traces)
    end)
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

  it("is refused after a draw", function()
    assert.fails_with(mx.compile(function() return draw(5), draw(6) end), "must call it first")
  end)
end)

describe("a compiled step", function()
  local x = nd.full({ 1, 1 }, 4)
  local function backward(net) autograd.record(function() return net(x) end):backward() end

  for _, case in ipairs {
    { "sgd", "momentum", 0.9, 2 },
    { "sgd", "clip_global_norm", 0.5, 2 },
    { "rmsprop", "centered", true, 2 },
    { "lamb", "upper_bound", 0.1, 2 },
    { "dcasgd", "momentum", 0.9, 2 },
    { "dcasgd", "clip_gradient", 0.5, 2 },
    { "adam", "beta1", 0.5, 1 },
    { "dcasgd", "learning_rate", 0.5, 1 },
  } do
    local optimizer, option, value, expected_traces = table.unpack(case)
    it(("follows a change of %s's %s"):format(optimizer, option), function()
      local function train(wrap)
        local net, traces = times(1), 0
        local trainer = mx.Trainer(net:collect_params(), optimizer, { learning_rate = 0.1 })
        local step = wrap(function()
          traces = traces + 1
          backward(net)
          trainer:step(1)
        end)
        step()
        trainer.optimizer[option] = value
        for _ = 1, 2 do step() end
        return net.weight:data(), traces
      end
      local weight, traces = train(mx.compile)
      assert.close(train(function(step) return step end), weight)
      assert.equal(expected_traces, traces)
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
    local a, b, traces = times(0), times(0), 0
    local trainer = mx.Trainer({ a.weight, b.weight }, "sgd", { learning_rate = 1 })
    local update = mx.compile(function(ignores_stale)
      traces = traces + 1
      trainer:step(4, ignores_stale)
    end)
    for _, net in ipairs { a, a, b } do
      backward(net)
      update(true)
    end
    assert.same({ -2, -1, 2 }, { a.weight:data():item(), b.weight:data():item(), traces })
    for _ = 1, 2 do
      backward(nn.Sequential { a, b })
      update(false)
    end
    assert.fails_with(function() update(false) end, "no backward pass has reached")
  end)
end)
