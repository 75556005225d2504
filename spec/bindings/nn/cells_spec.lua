-- What spec/bindings/nn/gluon_spec.lua cannot record: random masks, export and mistakes.
require "spec.support.assertions"
local mx = require "mx"
local shell = require "spec.support.shell"
local nd, nn, autograd = mx.nd, mx.nn, mx.autograd

-- Adds its input to its state.
local Counter = nn.RecurrentCell:extend "Counter"
function Counter.state_info(_, batch_size) return { { shape = { batch_size, 1000 } } } end

function Counter.forward(_, x, states) return x + states[1], { x + states[1] } end

local function steps_of(cell)
  mx.random.seed(1)
  return cell:unroll(2, nd.ones { 4, 2, 1000 })
end

describe("a recurrent cell", function()
  it("under zoneout keeps old values in training, and only then", function()
    local cell = nn.ZoneoutCell(Counter(), 0.25, 0.5)
    local outputs, states = autograd.train_mode(function() return steps_of(cell) end)
    assert.near(0.75, outputs[1]:mean():item(), 0.03)
    assert.near(0.75 * 1.5 + 0.25 * 0.75, outputs[2]:mean():item(), 0.04)
    assert.near(1, states[1]:mean():item(), 0.04)
    assert.equal(2, steps_of(cell)[2]:min():item())
  end)

  it("under variational dropout keeps a mask for a sequence, and draws anew for the next", function()
    for _, drop_states in ipairs { 0, 1e-9 } do
      local cell = nn.VariationalDropoutCell(Counter(), 0.5, drop_states, 0.5)
      local outputs = autograd.train_mode(function() return steps_of(cell) end)
      assert.near(0.75, outputs[1]:eq(0):mean():item(), 0.03)
      assert.close(outputs[1] * 2, outputs[2])
      local again = autograd.train_mode(function() return cell:unroll(1, { nd.ones { 4, 1000 } }) end)
      assert.is_true(again[1]:ne(outputs[1]):sum():item() > 0)
    end
  end)

  it("that keeps something between steps gives the same results hybridized", function()
    local function zoneout() return nn.ZoneoutCell(Counter(), 0.25, 0.5) end
    local cells = { zoneout(), nn.VariationalDropoutCell(Counter(), 0.5, 0.5), nn.SequentialRNNCell { zoneout() } }
    for _, cell in ipairs(cells) do
      local function last() return autograd.train_mode(function() return steps_of(cell) end)[2] end
      local expected = last()
      cell:hybridize()
      assert.close(expected, last())
    end
  end)

  it("steps as the fused layer runs, and exports with its states as inputs", function()
    local scratch <close> = shell.scratch()
    local cell, layer, x = nn.LSTMCell(3), nn.LSTM(3):initialize "xavier", nd.random.normal { shape = { 1, 2, 4 } }
    local expected = layer(x)
    for name, parameter in pairs(cell:collect_params()) do parameter:set_data(layer["l0_" .. name]:data()) end
    local output, states = cell:hybridize()(x[1], cell:begin_state(2))
    assert.close(expected[1], output)
    cell:export(scratch "cell")
    local inputs = { "data0", "data1", "data2" }
    local imported = nn.SymbolBlock.imports(scratch "cell-symbol.json", inputs, scratch "cell-0000.params")
    assert.close(cell(x[1], states), (imported(x[1], states[1], states[2])))
  end)

  it("explains a mistake", function()
    local cell, x = nn.GRUCell(2):initialize(), nd.ones { 2, 3, 4 }
    assert.fails_with(function() cell:unroll(2, x) end, "expected 2 steps", "got 3")
    assert.fails_with(function() cell(x[1]) end, "1 state", "begin_state")
    assert.fails_with(function() nn.BidirectionalCell(cell, cell)(x[1], {}) end, "call unroll")
    assert.fails_with(function() nn.ResidualCell(nn.Dense(2)) end, "a recurrent cell", "Dense")
    assert.fails_with(function() nn.Conv1DGRUCell({ 1, 4 }, 2, 3, 2) end, "odd h2h_kernel")
  end)
end)
