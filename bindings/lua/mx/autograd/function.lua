-- autograd.Function: a step of the tape with a gradient of the user's own.
local Object = require "mx.internal.class"
local casts = require "mx.internal.casts"
local core = require "mx.core"
local errors = require "mx.internal.errors"

---A subclass has `forward(...)`, from arrays to arrays, and `backward(...)`, from a gradient for each of those to one
---for each array that forward took. Neither is recorded.
---@class mx.autograd.Function: mx.Object
---@field saved_tensors mx.NDArray[] What forward passed to `save_for_backward`.
---@field higher_order boolean? Under create_graph, runs forward and backward again and records them.
---@overload fun(...): mx.autograd.Function
local Function = Object:extend "Function"

local versions = setmetatable({}, { __mode = "k" }) ---@type table<table, integer[]> Of each list of saved arrays.
local is_used = setmetatable({}, { __mode = "k" }) ---@type table<mx.autograd.Function, boolean>

---Keeps values for backward, which refuses to run if one of the arrays has changed.
---@param ... any
function Function:save_for_backward(...)
  local saved, noted = { ... }, {}
  for i, value in pairs(saved) do noted[i] = core.is_array(value) and core.stamp(value) or nil end
  self.saved_tensors, versions[saved] = saved, noted
end

---@type fun(self: mx.autograd.Function, ...): ...
Function.forward = function(self) errors.raise("%s: it has no forward method", self.__name) end

---@type fun(self: mx.autograd.Function, ...): ...
Function.backward = function(self) errors.raise("%s: it has no backward method, and so no gradient", self.__name) end

---@param self mx.autograd.Function
local function check_saved(self)
  for i, version in pairs(versions[self.saved_tensors] or {}) do
    if not core.is_as_stamped(self.saved_tensors[i], version) then
      errors.raise("%s: saved array %d was changed after it was recorded", self.__name, i)
    end
  end
end

---@return table values Packed, from several results or from one list.
---@return boolean is_list
local function gather(...)
  local first = ...
  local is_list = select("#", ...) == 1 and type(first) == "table"
  return is_list and table.move(first, 1, #first, 1, { n = #first }) or table.pack(...), is_list
end

---Each call after the first recorded one gets a copy of the instance, so that it saves values of its own.
---@param self mx.autograd.Function
---@return mx.autograd.Function
local function own_instance(self)
  if not is_used[self] then
    is_used[self] = true
    return self
  end
  local copy = {}
  for key, value in next, self do copy[key] = value end
  return setmetatable(copy, getmetatable(self))
end

---@param self mx.autograd.Function
---@param arguments table? Packed, if the function is of a higher order.
---@param positions integer[] Of the arrays among the arguments.
---@param dtypes string[] Of those arrays.
---@param count integer Of the arguments.
---@param training boolean
---@return fun(dy: mx.NDArray[], creates_graph: boolean): table, boolean
local function way_back(self, arguments, positions, dtypes, count, training)
  return function(dy, creates_graph)
    local records, instance = creates_graph and arguments ~= nil, self
    core.swap_mode(records, training) -- This coroutine ends with the call.
    check_saved(self)
    if creates_graph and arguments then
      instance = own_instance(self)
      instance:forward(table.unpack(arguments, 1, count))
    end
    local dx = gather(instance:backward(table.unpack(dy)))
    if dx.n ~= #positions and dx.n ~= count then
      errors.raise("%s: expected backward to give a gradient for each of %d inputs, got %d", self.__name,
        #positions, dx.n)
    end
    for i, position in ipairs(positions) do dx[i] = casts.to(dx[dx.n == count and position or i], dtypes[i]) end
    return dx, records
  end
end

---@param ... any Arrays, and other values that get no gradient.
---@return any ... What forward returns.
function Function:__call(...)
  local recording, training = core.swap_mode()
  local arguments, inputs, positions, dtypes, is_on_tape = table.pack(...), {}, {}, {}, false
  for i = 1, arguments.n do
    if core.is_array(arguments[i]) then
      inputs[#inputs + 1], positions[#positions + 1], dtypes[#dtypes + 1] = arguments[i], i, arguments[i].dtype
      is_on_tape = is_on_tape or core.is_on_tape(arguments[i])
    end
  end
  local _ <close> = require("mx.autograd").pause { train_mode = training }
  if not (recording and is_on_tape) then return (is_used[self] and own_instance(self) or self):forward(...) end

  self = own_instance(self)
  local outputs, is_list = gather(self:forward(...))
  for i = 1, math.max(outputs.n, 1) do
    if not core.is_array(outputs[i]) then
      errors.raise("%s: expected forward to return arrays, got %s", self.__name, errors.show(outputs[i]))
    end
  end
  local backward = way_back(self, self.higher_order and arguments or nil, positions, dtypes, arguments.n, training)
  outputs = core.record_function(self.__name, backward, inputs, outputs)
  if is_list then return outputs end
  return table.unpack(outputs)
end

return Function
