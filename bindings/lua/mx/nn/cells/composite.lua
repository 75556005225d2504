-- Cells that are made of other cells.
local Cell = require "mx.nn.cells.cell"
local Dropout = require("mx.nn.basic").Dropout
local Sequential = require("mx.nn.containers").Sequential
local arguments = require "mx.internal.arguments"
local autograd = require "mx.autograd"
local core = require "mx.core"
local errors = require "mx.internal.errors"
local nd = require "mx.nd"
local tables = require "mx.internal.tables"

local CELL = arguments.kind("a recurrent cell", function(x) return Cell:has_instance(x) end)

local function append(list, items) return table.move(items, 1, #items, #list + 1, list) end

local function joined_info(cells, batch_size)
  local infos = {}
  for _, cell in ipairs(cells) do append(infos, cell:state_info(batch_size)) end
  return infos
end

---Calls `step(cell, its_states)` for each cell in turn, and joins the states that it returns.
local function share_states(cells, states, step)
  local joined = {}
  states = Cell._check_states(states, #joined_info(cells))
  for _, cell in ipairs(cells) do
    append(joined, step(cell, table.move(states, #joined + 1, #joined + #cell:state_info(), 1, {})))
  end
  return joined
end

---Cells on top of each other. Their states form one list.
---@class nn.SequentialRNNCell: nn.RecurrentCell
---@overload fun(cells?: nn.RecurrentCell[]): nn.SequentialRNNCell
local Stack = Cell:extend("SequentialRNNCell", { init = Sequential.init, state_info = joined_info })

---@param ... nn.RecurrentCell
---@return nn.SequentialRNNCell self
function Stack:add(...)
  for i = 1, select("#", ...) do
    self[#self + 1] = arguments.read(self.__name, { { "cell", CELL } }, (select(i, ...))).cell
  end
  return self
end

function Stack:forward(x, states)
  states = share_states(self, states, function(cell, own)
    x, own = cell(x, own)
    return own
  end)
  return x, states
end

function Stack:_scan(steps, states, valid_length)
  states = share_states(self, states, function(cell, own)
    steps, own = cell:_scan(steps, own, valid_length)
    return own
  end)
  return steps, states
end

---One cell reads forwards and the other backwards, and their outputs are joined. It can only be unrolled.
---@class nn.BidirectionalCell: nn.RecurrentCell
---@overload fun(l_cell: nn.RecurrentCell, r_cell: nn.RecurrentCell): nn.BidirectionalCell
local Bidirectional = Cell:extend "BidirectionalCell"

function Bidirectional:init(...) arguments.assign(self, { { "l_cell", CELL }, { "r_cell", CELL } }, ...) end

function Bidirectional:state_info(batch_size) return joined_info({ self.l_cell, self.r_cell }, batch_size) end

function Bidirectional.forward() errors.raise "a bidirectional cell cannot take one step; call unroll" end

local function reversed(steps, valid_length)
  local list = {}
  if valid_length then
    local sequence = nd.SequenceReverse(nd.stack(steps), valid_length, { use_sequence_length = true })
    return Cell._split_steps(sequence, #steps, 0)
  end
  for t = 1, #steps do list[t] = steps[#steps + 1 - t] end
  return list
end

function Bidirectional:_scan(steps, states, valid_length)
  local passes = {}
  states = share_states({ self.l_cell, self.r_cell }, states, function(cell, own)
    passes[#passes + 1], own = cell:_scan(passes[1] and reversed(steps, valid_length) or steps, own, valid_length)
    return own
  end)
  local outputs = reversed(passes[2], valid_length)
  for t = 1, #steps do outputs[t] = nd.concat(passes[1][t], outputs[t], { dim = 1 }) end
  return outputs, states
end

---Dropout between the cells of a stack.
---@class nn.DropoutCell: nn.RecurrentCell
---@overload fun(rate: number, options?: table): nn.DropoutCell
local DropoutCell = Cell:extend("DropoutCell", { init = Dropout.init, _drop = Dropout.forward })

function DropoutCell:forward(x) return self:_drop(x), {} end

---A cell that changes what another does, and has its states.
---@class nn.ModifierCell: nn.RecurrentCell
---@overload fun(base_cell: nn.RecurrentCell): nn.ModifierCell
local Modifier = Cell:extend("ModifierCell", { _signature = {} })

function Modifier:init(...) arguments.assign(self, tables.join({ { "base_cell", CELL } }, self._signature), ...) end

function Modifier:state_info(batch_size) return self.base_cell:state_info(batch_size) end

---Adds the input to the output.
---@class nn.ResidualCell: nn.ModifierCell
---@overload fun(base_cell: nn.RecurrentCell): nn.ResidualCell
local Residual = Modifier:extend "ResidualCell"

local function add_input(output, x)
  if core.is_array(x) and table.concat(output.shape, ",") ~= table.concat(x.shape, ",") then
    local shapes = { errors.shape(output.shape), errors.shape(x.shape) }
    errors.raise("expected an input of the output's shape, %s, got %s", table.unpack(shapes))
  end
  return output + x
end

function Residual:forward(x, states)
  local output, new = self.base_cell(x, states)
  return add_input(output, x), new
end

function Residual:_scan(steps, states, valid_length)
  local outputs, last = self.base_cell:_scan(steps, states, valid_length)
  for t, x in ipairs(steps) do outputs[t] = add_input(outputs[t], x) end
  return outputs, last
end

local function rate(name) return { name, arguments.fraction, 0 } end

-- Zeros with this probability, and 1 / (1 - p) elsewhere; nil where nothing would be dropped.
local function mask_like(x, p)
  return p > 0 and (core.symbols.is_symbol(x) or autograd.is_training()) and nd.Dropout(nd.ones_like(x), p) or nil
end

---In training, each element of the output and the states keeps its old value with some probability.
---@class nn.ZoneoutCell: nn.ModifierCell
---@overload fun(base_cell: nn.RecurrentCell, zoneout_outputs?: number, zoneout_states?: number): nn.ZoneoutCell
local Zoneout = Modifier:extend("ZoneoutCell", {
  _signature = { rate "zoneout_outputs", rate "zoneout_states" },
})

function Zoneout:forward(x, states)
  local function zone(new, old, p)
    local mask = mask_like(new, p)
    return mask and nd.where(mask, new, old or nd.zeros_like(new)) or new
  end
  local memory, output, new = self:_memory(), self.base_cell(x, states)
  for k, old in ipairs(Cell._check_states(states, #new)) do new[k] = zone(new[k], old, self.zoneout_states) end
  memory.output = zone(output, memory.output, self.zoneout_outputs)
  return memory.output, new
end

---Dropout of the input, the first state and the output, with masks that last until `reset`.
---@class nn.VariationalDropoutCell: nn.ModifierCell
---@overload fun(base_cell: nn.RecurrentCell, ...): nn.VariationalDropoutCell
local Variational = Modifier:extend("VariationalDropoutCell", {
  _signature = { rate "drop_inputs", rate "drop_states", rate "drop_outputs" },
})

function Variational:_drop(option, x)
  local masks = self:_memory()
  masks[option] = masks[option] or mask_like(x, self[option])
  return masks[option] and x * masks[option] or x
end

function Variational:forward(x, states)
  states = append({}, Cell._check_states(states, #self:state_info()))
  states[1] = states[1] and self:_drop("drop_states", states[1])
  local output, new = self.base_cell(self:_drop("drop_inputs", x), states)
  return self:_drop("drop_outputs", output), new
end

-- With the states left alone, the cell within need not take single steps, so it may be bidirectional.
function Variational:_scan(steps, states, valid_length)
  if self.drop_states > 0 then return Cell._scan(self, steps, states, valid_length) end
  local function drop_each(option, list)
    local dropped = {}
    for t, x in ipairs(list) do dropped[t] = self:_drop(option, x) end
    return dropped
  end
  local outputs, last = self.base_cell:_scan(drop_each("drop_inputs", steps), states, valid_length)
  return drop_each("drop_outputs", outputs), last
end

return {
  BidirectionalCell = Bidirectional,
  DropoutCell = DropoutCell,
  ModifierCell = Modifier,
  ResidualCell = Residual,
  SequentialRNNCell = Stack,
  VariationalDropoutCell = Variational,
  ZoneoutCell = Zoneout,
}
