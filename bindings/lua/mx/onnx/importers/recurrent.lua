-- Importers of RNN, GRU and LSTM. The usual options run on our fused `RNN`, and the others a step at a time.
local axes = require "mx.np.axes"
local common = require "mx.onnx.importers.common"
local errors = require "mx.internal.errors"
local functions = require "mx.onnx.importers.functions"
local known = require "mx.onnx.load.known"
local nd = require "mx.nd"

local importers = {} ---@type table<string, mx.onnx.Importer>

---One direction of a layer.
---@class mx.onnx.Sweep
---@field weight mx.NDArray (gates * units, features)
---@field recurrent mx.NDArray (gates * units, units)
---@field bias mx.NDArray (2, gates * units): that of the input, and the recurrent one.
---@field peepholes mx.NDArray? (3, units)
---@field activations function[]

---@class mx.onnx.Cell
---@field gates integer[] ONNX's gates, in the order of `nd.RNN`.
---@field activations string[] The default ones.
---@field modes table<string, string> The mode of `nd.RNN` for each list of activations that it has.
---@field step fun(s: mx.onnx.Sweep, how: table, input: mx.NDArray, h: mx.NDArray, c: mx.NDArray?): ...

local function dense(x, weight, bias)
  return nd.FullyConnected(x, weight, bias, { num_hidden = #weight, flatten = false })
end

local function split(x, count) return table.unpack(nd.split(x, count, 1)) end

local function rnn_step(s, how, input, h)
  return s.activations[1](how.clip(input + dense(h, s.recurrent, s.bias[2])))
end

local function gru_step(s, how, input, h)
  local f, g = table.unpack(s.activations)
  local update, reset, candidate = split(input, 3)
  local past_update, past_reset, past = split(dense(h, s.recurrent, s.bias[2]), 3)
  update, reset = f(how.clip(update + past_update)), f(how.clip(reset + past_reset))
  if how.resets_last then
    past = reset * past
  else
    local first, stop = 2 * h.shape[2], 3 * h.shape[2]
    past = dense(reset * h, common.slice(s.recurrent, 0, first, stop), common.slice(s.bias[2], 0, first, stop))
  end
  return (1 - update) * g(how.clip(candidate + past)) + update * h
end

local function lstm_step(s, how, input, h, c)
  local f, g, squash = table.unpack(s.activations)
  local function gate(x, peephole, cell) return f(how.clip(s.peepholes and x + s.peepholes[peephole] * cell or x)) end
  local admit, emit, keep, candidate = split(input + dense(h, s.recurrent, s.bias[2]), 4)
  admit = gate(admit, 1, c)
  c = (how.couples_gates and 1 - admit or gate(keep, 3, c)) * c + admit * g(how.clip(candidate))
  return gate(emit, 2, c) * squash(c), c
end

---@type table<string, mx.onnx.Cell>
local CELLS = {
  RNN = { gates = { 0 }, activations = { "Tanh" }, modes = { Tanh = "rnn_tanh", Relu = "rnn_relu" }, step = rnn_step },
  GRU = { gates = { 1, 0, 2 }, activations = { "Sigmoid", "Tanh" }, modes = { SigmoidTanh = "gru" }, step = gru_step },
  LSTM = {
    gates = { 0, 2, 3, 1 },
    activations = { "Sigmoid", "Tanh", "Tanh" },
    modes = { SigmoidTanhTanh = "lstm" },
    step = lstm_step,
  },
}

---The coefficients are used up in order, by the functions that take them.
---@return function[][] activations For each direction.
---@return string? mode Of `nd.RNN`, if one has these.
local function read_activations(node, cell, directions)
  local names, count = node:strings("activations", false), #cell.activations
  if names and #names < directions * count then
    node:refuse("expected %d activations, got %d", directions * count, #names)
  end
  local alphas = { table.unpack(node:floats("activation_alpha", {})) }
  local betas = { table.unpack(node:floats("activation_beta", {})) }
  local lists, keys = {}, {}
  for d = 1, directions do
    lists[d], keys[d] = {}, ""
    for i = 1, count do
      local name = names and names[(d - 1) * count + i] or cell.activations[i]
      local activation = functions[name] or node:refuse("the activation '%s' is not supported", name)
      local alpha = activation.alpha and table.remove(alphas, 1) or activation.alpha
      local beta = activation.beta and table.remove(betas, 1) or activation.beta
      lists[d][i], keys[d] = function(x) return activation.apply(x, alpha, beta) end, keys[d] .. name
    end
  end
  return lists, keys[1] == keys[directions] and cell.modes[keys[1]] or nil
end

---Past a sequence's length its states stay as they are, and its outputs are zero.
---@return mx.NDArray outputs (time, batch, units)
---@return mx.NDArray ... The last states.
local function run_steps(cell, how, s, is_reversed, x, counts, states)
  local inputs, outputs, steps = dense(x, s.weight, s.bias[1]), {}, x.shape[1]
  for i = 1, steps do
    local t = is_reversed and steps + 1 - i or i
    local next_states, is_live = { cell.step(s, how, inputs[t], table.unpack(states)) }, counts and counts:ge(t)
    outputs[t] = is_live and nd.where(is_live, next_states[1], nd.zeros_like(states[1])) or next_states[1]
    for k, state in ipairs(next_states) do states[k] = is_live and nd.where(is_live, state, states[k]) or state end
  end
  return nd.stack(outputs), table.unpack(states)
end

local function run_fused(cell, how, x, weight, recurrent, bias, states)
  local steps, batch, directions, units = x.shape[1], x.shape[2], #weight, recurrent.shape[3]
  local order = known.array(cell.gates, "int64", x.ctx)
  local function reordered(y, rows)
    return common.as_matrix(nd.take(axes.reshape(y, { rows, #cell.gates, y.size // rows // #cell.gates }), order, 1), 1)
  end
  local weights = nd.concat(reordered(weight, directions), reordered(recurrent, directions), { dim = 1 })
  local parameters = nd.concat(weights:reshape { -1 }, reordered(bias, 2 * directions):reshape { -1 }, { dim = 0 })
  local inputs = { how.is_reversed and nd.reverse(x, 0) or x, parameters, table.unpack(states) }
  inputs[#inputs + 1] =
  { mode = how.mode, state_size = units, num_layers = 1, bidirectional = directions == 2, state_outputs = true }
  local results = nd.RNN(table.unpack(inputs))
  local y = how.is_reversed and nd.reverse(results[1], 0) or results[1]
  results[1] = axes.move(axes.reshape(y, { steps, batch, directions, units }), 2, 1)
  return results
end

---@return mx.NDArray? counts Unless every sequence is whole.
local function check_lengths(counts, steps)
  local is_ragged = false
  for _, count in ipairs(known.list(counts) or {}) do
    if count < 0 or count > steps then errors.raise("expected lengths from 0 to %d, got %d", steps, count) end
    is_ragged = is_ragged or count < steps
  end
  return is_ragged and counts or nil
end

---@return mx.NDArray[] results The outputs as (time, directions, batch, units), and then the last states.
local function run(cell, how, x, weight, recurrent, bias, counts, states, peepholes)
  local directions, units = #how.activations, recurrent.shape[3]
  if #weight ~= directions or #recurrent ~= directions or (how.units or units) ~= units then
    errors.raise("expected weights for %d directions of %d, got %s", directions, how.units or units, recurrent.shape)
  end
  bias = bias or common.full({ directions, 2 * #cell.gates * units }, 0, x)
  for k = 1, cell == CELLS.LSTM and 2 or 1 do
    states[k] = states[k] or common.full({ directions, x.shape[2], units }, 0, x)
  end
  if x.shape[1] == 0 then return { common.full({ 0, directions, x.shape[2], units }, 0, x), table.unpack(states) } end
  if how.mode and not counts and not peepholes then return run_fused(cell, how, x, weight, recurrent, bias, states) end
  local sweeps = {}
  for d = 1, directions do
    local s = { weight = weight[d], recurrent = recurrent[d], activations = how.activations[d] }
    s.bias, s.peepholes = bias[d]:reshape { 2, -1 }, peepholes and peepholes[d]:reshape { 3, -1 }
    local own = { states[1][d], states[2] and states[2][d] }
    sweeps[d] = { run_steps(cell, how, s, how.is_reversed or d == 2, x, counts, own) }
  end
  local results = {}
  for k, first in ipairs(sweeps[1]) do
    results[k] = nd.stack({ first, sweeps[2] and sweeps[2][k] }, { axis = k == 1 and 1 or 0 })
  end
  return results
end

for name, cell in pairs(CELLS) do
  importers[name] = function(node)
    local direction = node:choice("direction", "forward", common.words "bidirectional forward reverse")
    local is_batch_first, limit = node:choice("layout", 0, { [0] = 0, [1] = 1 }) == 1, node:float("clip", false)
    local how = {
      units = node:int("hidden_size", false),
      is_reversed = direction == "reverse",
      resets_last = name == "GRU" and node:flag "linear_before_reset",
      couples_gates = name == "LSTM" and node:flag "input_forget",
      clip = function(x) return limit and nd.clip(x, -limit, limit) or x end,
    }
    how.activations, how.mode = read_activations(node, cell, direction == "bidirectional" and 2 or 1)
    if limit or how.couples_gates or name == "GRU" and not how.resets_last then how.mode = nil end
    local function swapped(x) return x and is_batch_first and nd.swapaxes(x, 0, 1) or x end
    return function(x, weight, recurrent, bias, counts, h, c, peepholes)
      common.check_rank("X", x, 3)
      common.check_rank("R", recurrent, 3)
      x = swapped(x)
      counts = check_lengths(counts, x.shape[1])
      local results = run(cell, how, x, weight, recurrent, bias, counts, { swapped(h), swapped(c) }, peepholes)
      return is_batch_first and axes.move(results[1], 2, 0) or results[1], swapped(results[2]), swapped(results[3])
    end
  end
end

return importers
