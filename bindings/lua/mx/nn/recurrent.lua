-- Stacks of recurrent layers, run by the fused RNN operator.
local Block = require "mx.nn.block"
local Cell = require "mx.nn.cells.cell"
local Parameter = require "mx.nn.parameter"
local arguments = require "mx.internal.arguments"
local core = require "mx.core"
local errors = require "mx.internal.errors"
local nd = require "mx.nd"
local tables = require "mx.internal.tables"

---@class nn.Recurrent: nn.Block
---@field _mode string
---@field _names string[] Of the parameters, in the order of the operator's flat vector.
local Recurrent = Block:extend "Recurrent"

local GATES = { lstm = 4, gru = 3, rnn_relu = 1, rnn_tanh = 1 }

local SIZES = { { "hidden_size", arguments.count }, { "num_layers", arguments.count, 1 } }
local STACKING = {
  { "layout", arguments.one_of("TNC", "NTC"), "TNC" },
  { "dropout", arguments.fraction, 0 },
  { "bidirectional", arguments.boolean, false },
}
local INPUT_SIZE = { { "input_size", arguments.size, 0 } }
local INITIALIZERS = {
  { "i2h_weight_initializer", arguments.initializer, false },
  { "h2h_weight_initializer", arguments.initializer, false },
  { "i2h_bias_initializer", arguments.initializer, "zeros" },
  { "h2h_bias_initializer", arguments.initializer, "zeros" },
}
local DTYPE = { { "dtype", arguments.string, "float32" } }

function Recurrent:_directions() return self.bidirectional and { "l", "r" } or { "l" } end

---The width of what a layer puts out in one direction.
function Recurrent:_width() return self.projection_size or self.hidden_size end

---Gluon's files name a parameter as if the stack were made of cells.
---@return string name
function Recurrent:_add_parameter(layer, direction, role, shape)
  local name = ("%s%d_%s"):format(direction, layer, role)
  self[name] = Parameter { shape = shape, dtype = self.dtype, init = self[role .. "_initializer"] }
  self[name]._saved_as = ("_unfused.%d.%s%s"):format(layer, self.bidirectional and direction .. "_cell." or "", role)
  return name
end

---@param mode string
function Recurrent:_build(mode)
  local gates, width, directions = GATES[mode] * self.hidden_size, self:_width(), self:_directions()
  local matrices, biases = {}, {}
  for layer = 0, self.num_layers - 1 do
    local inputs = layer > 0 and #directions * width or self.input_size > 0 and self.input_size or -1
    for _, direction in ipairs(directions) do
      local function add(list, ...) list[#list + 1] = self:_add_parameter(layer, direction, ...) end
      add(matrices, "i2h_weight", { gates, inputs })
      add(matrices, "h2h_weight", { gates, width })
      add(biases, "i2h_bias", { gates })
      add(biases, "h2h_bias", { gates })
      if self.projection_size then add(matrices, "h2r_weight", { width, self.hidden_size }) end
    end
  end
  self._mode, self._names = mode, table.move(biases, 1, #biases, #matrices + 1, matrices)
end

---The states before the first step, each (layers * directions, batch, width): the output, and an LSTM's cell.
---@param ... any batch_size, func (by default `nd.zeros`), ctx, dtype
---@return mx.NDArray[]
function Recurrent:begin_state(...)
  local o, weight, states = arguments.read("begin_state", Cell._BEGIN_STATE, ...), self.l0_h2h_weight, {}
  local placement = { ctx = o.ctx or weight:_context() or nil, dtype = o.dtype or weight.dtype }
  for i, width in ipairs { self:_width(), self._mode == "lstm" and self.hidden_size or nil } do
    local shape = { self.num_layers * #self:_directions(), o.batch_size, width }
    states[i] = (o.func or nd.zeros)(shape, placement)
  end
  return states
end

function Recurrent:_flat_parameters(features)
  for _, direction in ipairs(self:_directions()) do
    local weight = self[direction .. "0_i2h_weight"]
    if features and weight.shape[2] ~= features then weight:set_shape { weight.shape[1], features } end
  end
  local pieces = {}
  for i, name in ipairs(self._names) do pieces[i] = nd.reshape(self[name]:data(), { -1 }) end
  pieces[#pieces + 1] = { dim = 0 }
  return nd._rnn_param_concat(table.unpack(pieces))
end

---@param x mx.NDArray (time, batch, features), or with layout "NTC" (batch, time, features).
---@param states? mx.NDArray|mx.NDArray[] Zeros by default.
---@return mx.NDArray output The last layer's at every step, in the same layout.
---@return mx.NDArray[]? states Those after the last step, if any were given.
function Recurrent:forward(x, states)
  local shape = not core.symbols.is_symbol(x) and self:_shape_of(x)
  if shape and #shape ~= 3 then
    errors.raise("expected an input of 3 axes (%s), got %s", self.layout, errors.shape(shape))
  end
  if states ~= nil then states = Cell._check_states(states, self._mode == "lstm" and 2 or 1) end
  local function in_layout(array) return self.layout == "NTC" and nd.swapaxes(array, 0, 1) or array end
  x = in_layout(x)
  local inputs = { x, self:_flat_parameters(shape and shape[3]), table.unpack(states or Cell._zero_states(self, x, 1)) }
  local attributes = {
    mode = self._mode,
    state_size = self.hidden_size,
    projection_size = self.projection_size or nil,
    num_layers = self.num_layers,
    bidirectional = self.bidirectional,
    p = self.dropout,
    state_outputs = states ~= nil,
  }
  table.insert(inputs, attributes)
  local outputs = nd.RNN(table.unpack(inputs))
  if not states then return in_layout(outputs) end
  return in_layout(outputs[1]), { table.unpack(outputs, 2, #states + 1) }
end

---Layers of h = activation(W x + U h + b).
---@class nn.RNN: nn.Recurrent
---@overload fun(hidden_size: integer, ...): nn.RNN
local RNN = Recurrent:extend "RNN"

local ACTIVATION = { { "activation", arguments.one_of("relu", "tanh"), "relu" } }

function RNN:init(...)
  self:_configure(tables.join(SIZES, ACTIVATION, STACKING, INITIALIZERS, INPUT_SIZE, DTYPE), ...)
  self:_build("rnn_" .. self.activation)
end

---Layers of long short-term memory, with gates in the order input, forget, candidate, output.
---@class nn.LSTM: nn.Recurrent
---@overload fun(hidden_size: integer, ...): nn.LSTM
local LSTM = Recurrent:extend "LSTM"

local PROJECTION = {
  { "projection_size", arguments.count, false },
  { "h2r_weight_initializer", arguments.initializer, false },
}

function LSTM:init(...)
  self:_configure(tables.join(SIZES, STACKING, INPUT_SIZE, INITIALIZERS, PROJECTION, DTYPE), ...)
  self:_build "lstm"
end

---Layers of gated recurrent units, with gates in the order reset, update, candidate.
---@class nn.GRU: nn.Recurrent
---@overload fun(hidden_size: integer, ...): nn.GRU
local GRU = Recurrent:extend "GRU"

function GRU:init(...)
  self:_configure(tables.join(SIZES, STACKING, INPUT_SIZE, INITIALIZERS, DTYPE), ...)
  self:_build "gru"
end

return { GRU = GRU, LSTM = LSTM, RNN = RNN }
