require "spec.support.assertions"
local mx = require "mx"
local autograd, nd, nn, sym = mx.autograd, mx.nd, mx.nn, mx.sym

describe("RNN in a graph", function()
  it("infers its parameters, and the batch size of begin states, from the data", function()
    local state, cell = sym.zeros { shape = { 4, -1, 2 } }, sym.var "cell"
    local attributes = { mode = "lstm", state_size = 5, projection_size = 2, num_layers = 2, bidirectional = true }
    local net = sym.RNN(sym.var "data", sym.var "flat", state, cell, attributes)
    local arguments, outputs = net:infer_shape { data = { 7, 3, 6 } }
    local each_sweep = 20 * 2 + 2 * 5 + 2 * 20
    assert.same({ { 7, 3, 6 }, { 2 * 20 * (6 + 4) + 4 * each_sweep }, { 4, 3, 5 } }, arguments)
    assert.same({ { 7, 3, 4 } }, outputs)
  end)
end)

describe("RNN on inputs whose rows repeat", function()
  local STEPS, BATCH, FEATURES = 9, 12, 70

  -- One sample has too few rows to be searched, and the gradients of samples add up.
  local function check(layer, x)
    local function run(input)
      input = input:copy()
      input:attach_grad()
      local y = autograd.record(function() return layer(input) end)
      y:backward(y:detach())
      return y, input.grad, layer.l0_i2h_weight:grad():copy(), layer.r0_i2h_weight:grad():copy()
    end
    local apart = { {}, {}, {}, {} }
    for sample = 1, BATCH do
      for i, result in ipairs { run(x[{ {}, { sample, sample } }]) } do apart[i][sample] = result end
    end
    for i, result in ipairs { run(x) } do
      assert.close(i <= 2 and nd.concat(apart[i], { dim = 1 }) or nd.add_n(apart[i]), result, 1e-4)
    end
  end

  for _, kind in ipairs { "LSTM", "GRU", "RNN" } do
    it(("gives what an %s gives sample by sample, however many differ"):format(kind), function()
      mx.random.seed(1)
      local layer = nn[kind](5, { num_layers = 2, bidirectional = true }):initialize "xavier"
      for _, distinct in ipairs { 1, 7, 81, 82 } do -- The limit is three quarters of 108.
        local tokens = nd.shuffle(nd.arange(STEPS * BATCH) % distinct):reshape { STEPS, BATCH }
        check(layer, nd.take(nd.random.normal { shape = { distinct, FEATURES } }, tokens))
        check(layer, nd.one_hot(tokens, FEATURES))
      end
    end)
  end
end)
