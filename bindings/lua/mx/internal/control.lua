-- contrib.foreach, while_loop and cond. On arrays they are plain Lua loops, and on symbols they make one node.
local arguments = require "mx.internal.arguments"
local core = require "mx.core"
local errors = require "mx.internal.errors"
local options = require "mx.internal.options"
local tables = require "mx.internal.tables"
local tree = require "mx.internal.tree"

local operators = core.operators

local MOST_SPLIT = 1 << 16

local control = {}

---@param who string
---@param value any
local function check_function(who, value)
  if not arguments.callable.accepts(value) then
    errors.raise("%s: expected a function, got %s", who, errors.show(value))
  end
end

---@param value any
---@return boolean
local function holds_symbols(value)
  local found = false
  tree.map(value, function(leaf) found = found or core.symbols.is_symbol(leaf) end)
  return found
end

---@param who string
---@param value any An array, nested tables of them, or nil.
---@return mx.NDArray[]
local function leaves_of(who, value)
  local leaves = {}
  tree.map(value or {}, function(leaf)
    if not core.is_array(leaf) then errors.raise("%s: expected arrays, got %s", who, errors.show(leaf)) end
    leaves[#leaves + 1] = leaf
  end)
  return leaves
end

---@param who string
---@param predicate any
---@return boolean
local function holds(who, predicate)
  if type(predicate) == "boolean" then return predicate end
  if type(predicate) == "number" then return predicate ~= 0 end
  if not core.is_array(predicate) or predicate.size ~= 1 then
    errors.raise("%s: expected a predicate of one element, got %s", who,
      core.is_array(predicate) and "shape " .. errors.shape(predicate.shape) or errors.show(predicate))
  elseif core.is_tracing() then
    errors.raise("%s: an array cannot decide while a block is traced for export, as one choice would be saved; use "
      .. "nd.where, or compose it with sym.contrib.%s", who, who)
  end
  local value = predicate:item()
  return value ~= 0 and value ~= false
end

---The outputs of a loop's steps.
---@class mx.control.Rows
---@field who string
---@field columns mx.NDArray[][] For each array of a step's output, that of every step.
---@field form any The tables around them.
local Rows = {}
Rows.__index = Rows

---@param step integer
---@param output any
function Rows:add(step, output)
  local leaves = leaves_of(self.who, output)
  if step == 1 then self.form = output end
  if step > 1 and #leaves ~= #self.columns then
    errors.raise("%s: expected %d outputs from each step, got %d from step %d", self.who, #self.columns, #leaves, step)
  end
  for i, leaf in ipairs(leaves) do
    local column = self.columns[i] or {}
    local first = column[1] or leaf
    if leaf.shape ~= first.shape then
      errors.raise("%s: expected output %d to keep its shape %s, got %s from step %d", self.who, i,
        errors.shape(first.shape), errors.shape(leaf.shape), step)
    end
    self.columns[i], column[step] = column, leaf
  end
end

---@param length integer Rows past the last step are zeros.
---@return any
function Rows:stack(length)
  local position = 0
  return tree.map(self.form or {}, function()
    position = position + 1
    local stacked = operators.stack(self.columns[position])
    local shape = stacked.shape
    if shape[1] == length then return stacked end
    shape[1] = length - shape[1]
    local padding = require("mx.nd").zeros(shape, { dtype = stacked.dtype, ctx = stacked.ctx })
    return operators.Concat(stacked, padding, { dim = 0 })
  end)
end

---One split serves all the steps, which costs less than a slice for each.
---@param array mx.NDArray
---@return fun(step: integer): mx.NDArray
local function rows_of(array)
  local length, is_flat = array.shape[1], array.ndim == 1
  if length < 2 or length > MOST_SPLIT then
    return function(step) return is_flat and array[{ { step, step } }] or array[step] end
  end
  local rows = operators.SliceChannel(array, { num_outputs = length, axis = 0, squeeze_axis = not is_flat })
  return function(step) return rows[step] end
end

---Calls `body(row, states)` for each row of the data, and stacks the outputs. It returns an output and the new states.
---The data, the outputs and the states are each an array or a symbol, or nested tables of them.
---@param body fun(row: any, states: any): any, any
---@param data any
---@param init_states any
---@param settings? string|{ name: string? } The node's name.
---@return any outputs
---@return any states
function control.foreach(body, data, init_states, settings)
  check_function("foreach", body)
  settings = options.check("foreach", type(settings) == "string" and { name = settings } or settings, { "name" })
  if holds_symbols(data) then return require("mx.graph.control").foreach(body, data, init_states, settings.name) end
  local arrays, rows = leaves_of("foreach", data), {}
  if #arrays == 0 then errors.raise "foreach: expected data to go through" end
  local length = arrays[1].shape[1]
  for _, array in ipairs(arrays) do
    if array.ndim == 0 or array.shape[1] ~= length then
      errors.raise("foreach: expected data with %s rows throughout, got shape %s", length or "some",
        errors.shape(array.shape))
    end
    rows[array] = rows[array] or rows_of(array)
  end
  local outputs, states = setmetatable({ who = "foreach", columns = {} }, Rows), init_states
  for step = 1, length do
    local output
    output, states = body(tree.map(data, function(array) return rows[array](step) end), states)
    outputs:add(step, output)
  end
  return outputs:stack(length), states
end

---Calls `func(vars...)` while `cond(vars...)` holds. It returns an output and the new variables. The outputs are
---stacked, and padded with zeros to `max_iterations` rows.
---@param cond fun(...): any
---@param func fun(...): any, any
---@param loop_vars any A list, or just one.
---@param settings integer|{ max_iterations: integer, name: string? }
---@return any outputs
---@return any loop_vars
function control.while_loop(cond, func, loop_vars, settings)
  check_function("while_loop", cond)
  check_function("while_loop", func)
  if type(settings) ~= "table" then settings = { max_iterations = settings } end
  options.check("while_loop", settings, { "max_iterations", "name" })
  local most = settings.max_iterations ---@type any
  most = core.is_array(most) and most:item() or most
  most = type(most) == "number" and math.tointeger(most) or -1
  if most < 0 then
    errors.raise("while_loop: expected max_iterations of 0 or more, got %s", errors.show(settings.max_iterations))
  end
  local is_single = type(loop_vars) ~= "table"
  local variables = is_single and { loop_vars } or loop_vars
  if #variables == 0 then errors.raise "while_loop: expected a list of at least one loop variable" end
  local function advance(current)
    local output, changed = func(table.unpack(current))
    changed = tables.as_list(changed)
    if #changed ~= #current then
      errors.raise("while_loop: expected func to return an output and %d loop variables, got %d", #current, #changed)
    end
    return output, changed
  end

  local stacked
  if holds_symbols(variables) then
    stacked, variables = require("mx.graph.control").while_loop(cond, advance, variables, most, settings.name)
  else
    local outputs = setmetatable({ who = "while_loop", columns = {} }, Rows)
    for step = 1, most do
      if not holds("while_loop", cond(table.unpack(variables))) then break end
      local output
      output, variables = advance(variables)
      outputs:add(step, output)
    end
    stacked = outputs:stack(most)
  end
  return stacked, is_single and variables[1] or variables
end

---Gives what `then_func()` does if the predicate is not 0, and otherwise what `else_func()` does.
---@param pred any Of one element.
---@param then_func fun(): any
---@param else_func fun(): any
---@param settings? string|{ name: string? }
---@return any ...
function control.cond(pred, then_func, else_func, settings)
  check_function("cond", then_func)
  check_function("cond", else_func)
  settings = options.check("cond", type(settings) == "string" and { name = settings } or settings, { "name" })
  if core.symbols.is_symbol(pred) then
    return require("mx.graph.control").cond(pred, then_func, else_func, settings.name)
  end
  return (holds("cond", pred) and then_func or else_func)()
end

return control
