require "spec.support.assertions"
local mx = require "mx"
local shell = require "spec.support.shell"
local autograd, nd, nn = mx.autograd, mx.nd, mx.nn

local x = nd.array { { 1 }, { 3 } }

local function snapshot(block)
  local values = {}
  for name, parameter in pairs(block:collect_params()) do values[name] = parameter:data():totable() end
  return values
end

local function norm()
  return nn.BatchNorm { epsilon = 0, in_channels = 1, running_variance_initializer = mx.init.Constant(4) }
end

local function imported(block)
  local folder <close> = shell.scratch()
  block:initialize()(x)
  block:export(folder "a")
  return nn.SymbolBlock.imports(folder "a-symbol.json", "data", folder "a-0000.params")
end

-- Each standardises x by the batch's mean of 2 and variance of 1, or by its own 0 and 4.
local BODIES = {
  BatchNorm = norm,
  SymbolBlock = function() return imported(norm()) end,
  ["SymbolBlock exported frozen"] = function() return imported(norm():freeze()) end,
}

describe("freeze", function()
  for name, make in pairs(BODIES) do
    for _, mode in ipairs { "eager", "hybridized", "compiled" } do
      it(("stops and restarts a %s's statistics and gradients, %s"):format(name, mode), function()
        local body, input = make():initialize(), x:copy()
        local net = nn.Sequential { body, nn.Dense(1, { weight_initializer = "ones" }) }:initialize()
        local trainer = mx.Trainer(net:collect_params(), "sgd", { learning_rate = 0 })
        input:attach_grad()
        if mode == "hybridized" then net:hybridize() end
        local function step()
          local y = autograd.record(function() return net(input) end)
          y:backward()
          trainer:step(2)
          return y:detach()
        end
        if mode == "compiled" then step = mx.compile(step) end
        local params, mean, variance = body:collect_params(), 0, 4
        for _ = 1, 2 do
          body:freeze()
          for _ = 1, 2 do assert.close((x - mean) / math.sqrt(variance), step()) end
          assert.close(nd.ones { 2, 1 } / math.sqrt(variance), input.grad)
          assert.close({ mean }, params.running_mean:data())
          assert.close({ variance }, params.running_var:data())
          assert.fails_with(function() params.beta:grad() end, "no gradient")
          body:unfreeze()
          assert.close({ { -1 }, { 1 } }, step())
          assert.close({ 2 }, params.beta:grad())
          mean, variance = 0.9 * mean + 0.2, 0.9 * variance + 0.1
          assert.close({ mean }, params.running_mean:data())
        end
      end)
    end
  end

  it("is seen by a plan when only the statistics are chosen", function()
    local net = norm():initialize():hybridize()
    autograd.record(function() net(x) end)
    net:freeze "running_"
    autograd.record(function() return net(x) end):backward()
    assert.close({ 0.2 }, net.running_mean:data())
    assert.close({ 2 }, net.beta:grad())
  end)

  for _, accumulate in ipairs { 1, 2 } do
    it("can be toggled between the epochs of mx.fit, with accumulate = " .. accumulate, function()
      mx.random.seed(1)
      local body = nn.Sequential { nn.Dense(4), nn.BatchNorm(), nn.BatchNormReLU(), nn.SyncBatchNorm(), nn.LayerNorm() }
      local net, data = nn.Sequential { body, nn.Dense(1) }:initialize(), nd.random.normal { shape = { 16, 3 } }
      net(data)
      local history = { [0] = snapshot(body:freeze()) }
      mx.fit(net, mx.data.ArrayDataset(data, data:sum { axis = 1 }), {
        loss = mx.loss.L2Loss(),
        epochs = 3,
        batch_size = 4,
        accumulate = accumulate,
        verbose = false,
        on_epoch = function()
          history[#history + 1] = snapshot(body)
          if #history == 1 then body:unfreeze() else body:freeze() end
        end,
      })
      assert.same(history[0], history[1])
      for _, name in ipairs { "0.weight", "1.running_mean", "2.running_var", "3.running_mean", "4.gamma" } do
        assert.are_not.same(history[1][name], history[2][name])
      end
      assert.same(history[2], history[3])
      assert.equal("write", body:unfreeze()[1].weight.grad_req)
    end)
  end

  it("is undone exactly, however often either is called", function()
    local net = nn.Sequential { nn.Dense(1), nn.BatchNorm { scale = false }, nn.InstanceNorm(), nn.GroupNorm() }
    net[1].weight.grad_req = "add"
    local function reqs()
      local list = {}
      for _, parameter in pairs(net:collect_params()) do list[#list + 1] = parameter.grad_req end
      return table.concat(list, " ")
    end
    net:freeze():freeze "weight|gamma"
    assert.equal(("null"):rep(10, " "), reqs())
    net:unfreeze():unfreeze()
    assert.equal("add write null write null null null write write write", reqs())
    net:freeze()[1].weight.grad_req = "write"
    assert.same({ false, "write" }, { net[1].weight.frozen, net:unfreeze()[1].weight.grad_req })
  end)

  it("refuses a pattern that matches nothing", function()
    assert.fails_with(function() nn.Dense(1):freeze "wieght" end, "freeze", "'wieght'")
    assert.fails_with(function() nn.Dense(1).unfreeze "weight" end, "colon")
  end)
end)
