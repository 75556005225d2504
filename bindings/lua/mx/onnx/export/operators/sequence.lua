-- Converters for operators on sequences, and for recurrent layers.
local nd = require "mx.nd"

local converters = {} ---@type table<string, mx.onnx.Converter>

---The lengths and the steps, shaped to broadcast over `x`, whose time is along `axis` and batch along the other.
local function lengths_and_steps(g, x, lengths, axis)
  local rank = #x.shape
  return g:column(g:cast(lengths, "int64"), rank - 2 + axis), g:range(x.shape[axis + 1], rank - 1 - axis)
end

function converters.SequenceMask(g, a, x, lengths)
  if not lengths then return x end
  local limits, steps = lengths_and_steps(g, x, lengths, a.axis)
  return g:Where(g:Less(steps, limits), g:number(x), g:number(g:literal(a.value, x.dtype)))
end

function converters.SequenceLast(g, a, x, lengths)
  if not lengths then return g:Gather(x, g:literal(-1, "int64"), { axis = a.axis }) end
  local last = g:column(g:bounded(g:cast(lengths, "int64"), 1, x.shape[a.axis + 1]) - 1, 1)
  return g:GatherND(g:move_axis(x, #x.shape, a.axis, 1), last, { batch_dims = 1 })
end

function converters.SequenceReverse(g, a, x, lengths)
  if not lengths then return g:Slice(x, { -1 }, { math.mininteger }, { a.axis }, { -1 }) end
  lengths = g:bounded(g:cast(lengths, "int64"), 0, x.shape[a.axis + 1])
  return g:ReverseSequence(x, lengths, { time_axis = a.axis, batch_axis = 1 - a.axis })
end

-- `gates` lists MXNet's in ONNX's order.
local CELLS = {
  lstm = { kind = "LSTM", gates = { 0, 3, 1, 2 } },
  gru = { kind = "GRU", gates = { 1, 0, 2 }, linear_before_reset = 1 },
  rnn_relu = { kind = "RNN", gates = { 0 }, activation = "Relu" },
  rnn_tanh = { kind = "RNN", gates = { 0 }, activation = "Tanh" },
}

---@return table[] sweeps For each layer and direction: `input` and `recurrent` weights, `bias`, and maybe `projection`.
local function unpack_parameters(a, flat, features, directions)
  local gates, width, taken, sweeps = CELLS[a.mode].gates, a.projection_size or a.state_size, 0, {}
  local function take(rows, columns)
    taken = taken + rows * columns
    return flat:slice_axis(0, taken - rows * columns, taken):reshape { rows, columns }
  end
  local function take_gates(columns)
    return take(#gates, a.state_size * columns):take(nd.array(gates)):reshape { -1, columns }
  end
  for i = 1, a.num_layers * directions do
    sweeps[i] = { input = take_gates(i <= directions and features or directions * width) }
    sweeps[i].recurrent = take_gates(width)
    sweeps[i].projection = a.projection_size and take(width, a.state_size)
  end
  for _, sweep in ipairs(sweeps) do sweep.bias = nd.concat(take_gates(1), take_gates(1), { dim = 0 }):reshape { -1 } end
  return sweeps
end

---Runs one or two sweeps as one of ONNX's operators.
---@return mx.onnx.Value y (time, directions, batch, width), and then the last states.
local function run(g, a, x, sweeps, direction, state, cell)
  local kind, activation = CELLS[a.mode].kind, CELLS[a.mode].activation
  local function stacked(role)
    return g:constant(nd.stack { sweeps[1][role], sweeps[2] and sweeps[2][role] }, g.name .. "_" .. role)
  end
  local operands = { x, stacked "input", stacked "recurrent", stacked "bias", false, state, cell }
  operands[#operands + 1] = {
    hidden_size = a.state_size,
    direction = direction,
    activations = activation and { activation, sweeps[2] and activation },
    linear_before_reset = CELLS[a.mode].linear_before_reset,
    outputs = cell and 3 or 2,
  }
  return g:add(kind, table.unpack(operands))
end

---ONNX has no projection. It is folded into the recurrent weights, and the first state, which is projected already,
---enters as further features of the first step.
local function run_projected(g, a, x, sweep, direction, steps, state, cell)
  local order = g:range(steps, 2)
  local is_first = g:Equal(order, direction == "forward" and 0 or g:ReduceMax(order))
  local folded = {
    input = nd.concat(sweep.input, sweep.recurrent, { dim = 1 }),
    recurrent = nd.dot(sweep.recurrent, sweep.projection),
    bias = sweep.bias,
  }
  local features = g:concat({ x, g:Where(is_first, state, 0) }, 2)
  local y, last, last_cell = run(g, a, features, { folded }, direction, false, cell)
  local projection = g:constant(sweep.projection.T, g.name .. "_projection")
  return g:MatMul(y, projection), g:MatMul(last, projection), last_cell
end

function converters.RNN(g, a, x, parameters, state, cell)
  if not parameters.array then g:refuse "its weights must be parameters, and not inputs" end
  local directions, steps, states, cells = a.bidirectional and 2 or 1, x.shape[1], {}, {}
  local sweeps = unpack_parameters(a, parameters.array, g:fixed(x.shape[3]), directions)
  local function rows(all, first, count) return all and g:Slice(all, { first - 1 }, { first - 1 + count }) end
  for first = 1, #sweeps, directions do
    local outputs = {}
    if a.projection_size then
      for i = first, first + directions - 1 do
        local direction = i == first and "forward" or "reverse"
        outputs[i - first + 1], states[i], cells[i] =
            run_projected(g, a, x, sweeps[i], direction, steps, rows(state, i, 1), rows(cell, i, 1))
      end
    else
      local layer, direction = #states + 1, a.bidirectional and "bidirectional" or "forward"
      outputs[1], states[layer], cells[layer] = run(g, a, x, g:part(sweeps, first, first + directions - 1), direction,
        rows(state, first, directions), rows(cell, first, directions))
    end
    local y = g:concat(outputs, 1)
    x = a.bidirectional and g:Reshape(g:move_axis(y, 4, 1, 2), { 0, 0, -1 }) or g:Squeeze(y, { 1 })
  end
  return x, g:concat(states, 0), cell and g:concat(cells, 0)
end

return converters
