require "spec.support.assertions"
local mx = require "mx"
local trace = require "mx.internal.trace"
local nd, nn, autograd = mx.nd, mx.nn, mx.autograd

local GLUON_FILE = "spec/fixtures/gluon/recurrent.params"
local arrays = nd.load "spec/fixtures/gluon/arrays.params"
local function recorded(role) return arrays["recurrent/" .. role] end

local function gluon_network()
  return nn.Sequential {
    nn.LSTM(3, 2, "NTC", { bidirectional = true }),
    nn.GRU(4, 2),
    nn.RNN(3, { activation = "tanh", bidirectional = true }),
    nn.RNN(5),
  }:load_parameters(GLUON_FILE)
end

describe("recurrent layers", function()
  before_each(function() mx.random.seed(1) end)

  it("give Gluon's outputs and gradients from its file", function()
    local net, gradients = gluon_network(), {}
    local output = autograd.record(function() return net(recorded "input") end)
    output:backward()
    for _, parameter in pairs(net:collect_params()) do gradients[#gradients + 1] = parameter:grad():reshape { -1 } end
    gradients[#gradients + 1] = { dim = 0 }
    assert.close(recorded "output", output, 1e-4)
    assert.close(recorded "gradient", nd.concat(table.unpack(gradients)), 1e-4)
  end)

  it("go on from given states, and return the last, as in Gluon", function()
    local output, states = gluon_network()[1](recorded "input", { recorded "state", recorded "cell" })
    assert.close(recorded "resumed", output)
    assert.close(recorded "last_state", states[1])
    assert.close(recorded "last_cell", states[2])
  end)

  it("save under Gluon's names, and also load under their own", function()
    local path, net, by_own_name = os.tmpname(), gluon_network(), {}
    finally(function() os.remove(path) end)
    net:save_parameters(path)
    local saved = nd.load(path)
    for name, array in pairs(nd.load(GLUON_FILE)) do assert.close(array, saved[name], 0) end
    for name, parameter in pairs(net:collect_params()) do by_own_name[name] = nd.ones(parameter.shape) end
    nd.save(path, by_own_name)
    assert.close(nd.ones { 12, 6 }, net:load_parameters(path)[1].r1_i2h_weight:data())
  end)

  it("give the same a step at a time as all at once", function()
    for _, layer in ipairs { nn.LSTM(20, 2, { projection_size = 7 }), nn.GRU(20, 2), nn.RNN(20) } do
      local x, states, output = nd.random.normal { shape = { 6, 9, 5 } }, layer:initialize("xavier"):begin_state(9), nil
      for t = 0, 5 do output, states = layer(nd.slice_axis(x, 0, t, t + 1), states) end
      assert.close(nd.slice_axis(layer(x), 0, 5, 6), output)
    end
  end)

  it("hand the states through a sequence of no steps", function()
    local layer, state = nn.GRU(2):initialize(), nd.array { { { 1, 2 } } }
    state:attach_grad()
    local last = autograd.record(function() return select(2, layer(nd.zeros { 0, 1, 3 }, state))[1] end)
    last:backward()
    assert.close(state, last)
    assert.close({ { { 1, 1 } } }, state.grad)
    assert.close(nd.zeros { 6, 2 }, layer.l0_h2h_weight:grad())
  end)

  it("drop between layers, only while training, and keep the mean", function()
    local layer, x = nn.RNN(1, 2, { dropout = 0.25, input_size = 1 }):initialize "zeros", nd.ones { 50, 80, 1 }
    layer.l0_i2h_weight:set_data { { 3 } }
    layer.l1_i2h_weight:set_data { { 1 } }
    assert.close(x * 3, layer(x))
    local y = autograd.record(function() return layer(x) end)
    assert.close(y * y, y * 4)
    assert.near(3, y:mean():item(), 0.1)
  end)

  it("make zero states from the data when exported", function()
    local net, is_exporting = gluon_network(), trace.is_exporting
    finally(function() trace.is_exporting = is_exporting end)
    trace.is_exporting = function() return true end
    assert.close(recorded "output", net(recorded "input"), 1e-4)
  end)

  it("say what was wrong with a call", function()
    local layer, x = nn.LSTM(2, { input_size = 3 }):initialize(), nd.ones { 4, 1, 3 }
    assert.fails_with(function() layer(nd.ones { 4, 3 }) end, "3 axes (TNC), got (4, 3)")
    assert.fails_with(function() layer(nd.ones { 4, 1, 5 }) end, "l0_i2h_weight", "(8, 3), got (8, 5)")
    assert.fails_with(function() layer(x, nd.ones { 1, 1, 2 }) end, "a list of 2 state(s)")
    assert.fails_with(function() layer(x, layer:begin_state(2)) end, "RNN", "'state' of shape (1, 1, 2), got (1, 2, 2)")
  end)
end)
