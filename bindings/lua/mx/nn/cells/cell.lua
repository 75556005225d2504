-- A recurrent cell takes one step: `output, states = cell(x, states)`. `unroll` takes it along a sequence.
local Block = require "mx.nn.block"
local arguments = require "mx.internal.arguments"
local checked = require "mx.nn.checked"
local core = require "mx.core"
local defer = require "mx.internal.defer"
local errors = require "mx.internal.errors"
local nd = require "mx.nd"
local trace = require "mx.internal.trace"

---@class nn.RecurrentCell: nn.Block
local Cell = Block:extend "RecurrentCell"

---Describes each state. A subclass overrides it.
---@param batch_size? integer
---@return { shape: integer[] }[]
function Cell:state_info(batch_size) return {} end -- luacheck: no unused args

---Forgets the masks and outputs that the cell keeps from step to step. `unroll` does so itself.
function Cell:reset()
  self:apply(function(block) rawset(block, "_kept", nil) end)
end

---What `reset` forgets. It has a metatable, so that the block does not search it for parameters.
---@return table
function Cell:_memory()
  if not rawget(self, "_kept") then rawset(self, "_kept", setmetatable({}, {})) end
  return self._kept
end

Cell._BEGIN_STATE = {
  { "batch_size", arguments.size },
  { "func", arguments.callable, false },
  { "ctx", arguments.any, false },
  { "dtype", arguments.string, false },
}

---The states before the first step.
---@param ... any batch_size, func (by default `nd.zeros`), ctx, dtype
---@return mx.NDArray[]
function Cell:begin_state(...)
  local o, states = arguments.read("begin_state", Cell._BEGIN_STATE, ...), {}
  local weight
  for _, parameter in pairs(self:collect_params()) do weight = weight or parameter end
  local placement = { ctx = o.ctx or weight and weight:_context() or nil, dtype = o.dtype or weight and weight.dtype }
  for i, info in ipairs(self:state_info(o.batch_size)) do states[i] = (o.func or nd.zeros)(info.shape, placement) end
  return states
end

---Zeros for the batch of `x`. A graph takes its size from the data.
---@param block nn.Block One with `begin_state`.
---@param x mx.NDArray
---@param axis integer The batch's, in `x` and in the states.
---@return mx.NDArray[]
function Cell._zero_states(block, x, axis)
  local is_symbol = core.symbols.is_symbol(x)
  if not (is_symbol or trace.is_exporting()) then return block:begin_state(x.shape[axis + 1], nil, x.ctx, x.dtype) end
  local states = is_symbol and block:begin_state(1, function(shape, placement)
    return require "mx.sym".zeros { shape = shape, dtype = placement.dtype }
  end) or block:begin_state(1, nil, x.ctx, x.dtype)
  for i, state in ipairs(states) do states[i] = nd.broadcast_like(state, x, { lhs_axes = axis, rhs_axes = axis }) end
  return states
end

---@param states any
---@param count integer
---@return mx.NDArray[]
function Cell._check_states(states, count)
  if core.is_array(states) or core.symbols.is_symbol(states) then states = { states } end
  if type(states) == "table" and #states == count then return states end
  return errors.raise("expected a list of %d state(s), as begin_state gives, got %s", count, errors.show(states))
end

---Runs over a list of steps.
---@param steps mx.NDArray[]
---@param states mx.NDArray[]
---@param valid_length? mx.NDArray
---@return mx.NDArray[] outputs
---@return mx.NDArray[] states Each sample's, after its last valid step.
function Cell:_scan(steps, states, valid_length)
  local outputs, histories = {}, {}
  for t, x in ipairs(steps) do
    outputs[t], states = self(x, states)
    for k, state in ipairs(valid_length and states or {}) do
      histories[k] = histories[k] or {}
      histories[k][t] = state
    end
  end
  for k, history in ipairs(histories) do
    states[k] = nd.SequenceLast(nd.stack(history), valid_length, { use_sequence_length = true })
  end
  return outputs, states
end

---@param sequence mx.NDArray
---@param length integer
---@param axis integer
---@return mx.NDArray[]
function Cell._split_steps(sequence, length, axis)
  local pieces, steps = nd.split(sequence, { num_outputs = length, axis = axis, squeeze_axis = true }), {}
  for t = 1, length do steps[t] = length == 1 and pieces or pieces[t] end
  return steps
end

local UNROLL = {
  { "length", arguments.count },
  { "inputs", arguments.any },
  { "begin_state", arguments.any, false },
  { "layout", arguments.one_of("NTC", "TNC"), "NTC" },
  { "merge_outputs", arguments.boolean, false },
  { "valid_length", arguments.any, false },
}

---`inputs` is a list of steps, or an array in the layout. Outputs past a sample's `valid_length` are zeros.
---@param ... any length, inputs, begin_state, layout, merge_outputs, valid_length
---@return mx.NDArray|mx.NDArray[] outputs A list of steps, or with `merge_outputs` an array in the layout.
---@return mx.NDArray[] states
function Cell:unroll(...)
  local o = arguments.read("unroll", UNROLL, ...)
  local axis, steps, valid_length = o.layout:find "T" - 1, o.inputs, checked(o.valid_length or nil, "lengths")
  local found = type(steps) == "table" and #steps or core.symbols.is_symbol(steps) and o.length
      or self:_shape_of(steps)[axis + 1]
  if found ~= o.length then errors.raise("unroll: expected %d steps (%s), got %s", o.length, o.layout, found) end
  if type(steps) ~= "table" then steps = Cell._split_steps(steps, o.length, axis) end

  local _ <close> = core.symbols.is_symbol(steps[1]) and self:_compose()
  local _ <close> = defer(function() self:reset() end)
  self:reset()
  local states = Cell._check_states(o.begin_state or Cell._zero_states(self, steps[1], 0), #self:state_info())
  local outputs, last = self:_scan(steps, states, valid_length)
  if not (o.merge_outputs or valid_length) then return outputs, last end
  local merged = nd.stack(outputs, { axis = axis })
  if valid_length then merged = nd.SequenceMask(merged, valid_length, { use_sequence_length = true, axis = axis }) end
  return o.merge_outputs and merged or Cell._split_steps(merged, o.length, axis), last
end

return Cell
