-- The cells with weights. Each of three formulas gets its gates from dense products, or from convolutions.
local Cell = require "mx.nn.cells.cell"
local Parameter = require "mx.nn.parameter"
local activations = require "mx.nn.activations"
local arguments = require "mx.internal.arguments"
local core = require "mx.core"
local errors = require "mx.internal.errors"
local nd = require "mx.nd"
local tables = require "mx.internal.tables"
local window = require "mx.nn.window"

local function activate(how, x)
  if type(how) ~= "string" then return how(x) end
  return how == "leaky" and nd.LeakyReLU(x) or nd.Activation(x, how)
end

local function split(gates, count)
  local pieces = nd.split(gates, { num_outputs = count, axis = 1 })
  return pieces[1], pieces[2], pieces[3], count == 4 and pieces[4] or nil
end

---The number of gates and of states, and the step, which gives the new states. The first is also the output.
local FORMULAS = { RNN = { gates = 1, states = 1 }, LSTM = { gates = 4, states = 2 }, GRU = { gates = 3, states = 1 } }

function FORMULAS.RNN.step(cell, from_input, from_state) return activate(cell.activation, from_input + from_state) end

function FORMULAS.LSTM.step(cell, from_input, from_state, states)
  local input, forget, candidate, output = split(from_input + from_state, 4)
  local function gate(x) return activate(cell.recurrent_activation or "sigmoid", x) end
  local function squash(x) return activate(cell.activation or "tanh", x) end
  local memory = gate(forget) * states[2] + gate(input) * squash(candidate)
  local hidden, projection = gate(output) * squash(memory), cell.h2r_weight
  if not projection then return hidden, memory end
  return nd.FullyConnected(hidden, projection:data(), { num_hidden = cell.projection_size, no_bias = true }), memory
end

function FORMULAS.GRU.step(cell, from_input, from_state, states)
  local input_reset, input_update, input_candidate = split(from_input, 3)
  local state_reset, state_update, state_candidate = split(from_state, 3)
  local reset, update = nd.sigmoid(input_reset + state_reset), nd.sigmoid(input_update + state_update)
  return (1 - update) * activate(cell.activation or "tanh", input_candidate + reset * state_candidate)
      + update * states[1]
end

---@class nn.GatedCell: nn.RecurrentCell
local Gated = Cell:extend "GatedCell"

function Gated:_add_parameters(input_shape, state_shape)
  self.i2h_weight = Parameter { shape = input_shape, init = self.i2h_weight_initializer }
  self.h2h_weight = Parameter { shape = state_shape, init = self.h2h_weight_initializer }
  if self.projection_size then
    local shape = { self.projection_size, self.hidden_size }
    self.h2r_weight = Parameter { shape = shape, init = self.h2r_weight_initializer }
  end
  self.i2h_bias = Parameter { shape = { input_shape[1] }, init = self.i2h_bias_initializer }
  self.h2h_bias = Parameter { shape = { input_shape[1] }, init = self.h2h_bias_initializer }
end

function Gated:state_info(batch_size)
  local infos = {}
  for k = 1, self._formula.states do infos[k] = { shape = { batch_size or 0, self:_state_lengths(k) } } end
  return infos
end

---The formulas' arithmetic would broadcast a state of another shape.
function Gated:_expect_states(states, batch_size)
  for k, info in ipairs(self:state_info(batch_size)) do
    local shape = self:_shape_of(states[k])
    if table.concat(shape, ",") ~= table.concat(info.shape, ",") then
      errors.raise("expected state %d of shape %s, got %s", k, errors.shape(info.shape), errors.shape(shape))
    end
  end
end

---@param x mx.NDArray
---@param states mx.NDArray[]
---@return mx.NDArray output
---@return mx.NDArray[] states
function Gated:forward(x, states)
  states = Cell._check_states(states, self._formula.states)
  local weight = self.i2h_weight
  if weight.deferred and not core.symbols.is_symbol(x) then
    local shape = self:_shape_of(x)
    if #shape ~= 2 then errors.raise("expected one step, (batch, features), got shape %s", errors.shape(shape)) end
    weight:set_shape { weight.shape[1], shape[2] }
  end
  if not core.symbols.is_symbol(x) then self:_expect_states(states, self:_shape_of(x)[1]) end
  local from_input = self._operator(x, weight:data(), self.i2h_bias:data(), self._i2h)
  local from_state = self._operator(states[1], self.h2h_weight:data(), self.h2h_bias:data(), self._h2h)
  states = { self._formula.step(self, from_input, from_state, states) }
  return states[1], states
end

local HOW = arguments.either(activations.OPTION[2], arguments.either(arguments.one_of "leaky", arguments.callable))
local ACTIVATION = { { "activation", HOW, "tanh" } }
local HIDDEN_SIZE = { { "hidden_size", arguments.count } }
local INPUT_SIZE = { { "input_size", arguments.size, 0 } }

local function initializer(role, default) return { role .. "_initializer", arguments.initializer, default } end

local WEIGHTS = { initializer("i2h_weight", false), initializer("h2h_weight", false) }
local BIASES = { initializer("i2h_bias", "zeros"), initializer("h2h_bias", "zeros") }

---@class nn.DenseCell: nn.GatedCell
local Dense = Gated:extend("DenseCell", { _operator = nd.FullyConnected })

function Dense:init(...)
  self:_configure(self._signature, ...)
  local rows = self._formula.gates * self.hidden_size
  self._i2h, self._h2h = { num_hidden = rows }, { num_hidden = rows }
  self:_add_parameters({ rows, self.input_size > 0 and self.input_size or -1 }, { rows, self:_state_lengths(1) })
end

function Dense:_state_lengths(k) return k == 1 and self.projection_size or self.hidden_size end

---@class nn.ConvolutionCell: nn.GatedCell
local Convolution = Gated:extend("ConvolutionCell", { _operator = nd.Convolution })

local function convolution_signature(rank)
  local counts, layout = window.per_axis(arguments.count, rank), window.layout(rank)
  return tables.join({
    { "input_shape", arguments.list_of(arguments.count, rank + 1) },
    { "hidden_channels", arguments.count },
    { "i2h_kernel", counts },
    { "h2h_kernel", counts },
    { "i2h_pad", window.per_axis(arguments.size, rank), 0 },
    { "i2h_dilate", counts, 1 },
    { "h2h_dilate", counts, 1 },
  }, WEIGHTS, BIASES, { { "conv_layout", layout[2], layout[3] } }, ACTIVATION)
end

function Convolution:init(...)
  self:_configure(convolution_signature(self._rank), ...)
  local function each(name) return window.expand(self[name], self._rank) end
  local rows, lengths = self._formula.gates * self.hidden_channels, {}
  local i2h = { num_filter = rows, kernel = each "i2h_kernel", dilate = each "i2h_dilate", pad = each "i2h_pad" }
  local h2h = { num_filter = rows, kernel = each "h2h_kernel", dilate = each "h2h_dilate", pad = {} }
  for axis, size in ipairs(h2h.kernel) do
    if size % 2 == 0 then errors.raise("%s: expected an odd h2h_kernel, got %d", self.__name, size) end
    h2h.pad[axis] = h2h.dilate[axis] * (size - 1) // 2
    lengths[axis] = self.input_shape[axis + 1] + 2 * i2h.pad[axis] - i2h.dilate[axis] * (i2h.kernel[axis] - 1)
    if lengths[axis] < 1 then errors.raise("%s: i2h_kernel is larger than the padded input", self.__name) end
  end
  self._i2h, self._h2h, self._lengths = i2h, h2h, lengths
  self:_add_parameters({ rows, self.input_shape[1], table.unpack(i2h.kernel) },
    { rows, self.hidden_channels, table.unpack(h2h.kernel) })
end

function Convolution:_state_lengths() return self.hidden_channels, table.unpack(self._lengths) end

---@return fun(hidden_size: integer, ...): nn.RecurrentCell
local function dense(name, formula, ...)
  return Dense:extend(name, { _formula = formula, _signature = tables.join(HIDDEN_SIZE, ...) })
end

local cells = {
  RNNCell = dense("RNNCell", FORMULAS.RNN, ACTIVATION, WEIGHTS, BIASES, INPUT_SIZE),
  GRUCell = dense("GRUCell", FORMULAS.GRU, WEIGHTS, BIASES, INPUT_SIZE),
  LSTMCell = dense("LSTMCell", FORMULAS.LSTM, WEIGHTS, BIASES, INPUT_SIZE, ACTIVATION,
    { { "recurrent_activation", HOW, "sigmoid" } }),
  LSTMPCell = dense("LSTMPCell", FORMULAS.LSTM, { { "projection_size", arguments.count } }, WEIGHTS,
    { initializer("h2r_weight", false) }, BIASES, INPUT_SIZE),
}

for kind, formula in pairs(FORMULAS) do
  for rank = 1, 3 do
    local name = ("Conv%dD%sCell"):format(rank, kind)
    cells[name] = Convolution:extend(name, { _formula = formula, _rank = rank })
  end
end

return cells
