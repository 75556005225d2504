-- nn.functional_call: a block as a function of its parameters' values.
local Parameter = require "mx.nn.parameter"
local core = require "mx.core"
local errors = require "mx.internal.errors"
local substitutes = require "mx.internal.substitutes"

---Calls a block with other arrays in place of some of its parameters, which are left as they are.
---@param block nn.Block
---@param values table<string, mx.NDArray|nn.Parameter> By the names that `collect_params` gives. A parameter with
---several names takes the value of its first.
---@param ... any The block's inputs.
---@return any ...
return function(block, values, ...)
  if type(block) ~= "table" or not block.collect_params or type(values) ~= "table" then
    errors.raise("functional_call: expected a block and a table of arrays by name, got %s and %s", errors.show(block),
      errors.show(values))
  end
  local parameters, by_own = block:collect_params(), {}
  for name in pairs(values) do
    if not rawget(parameters, name) then
      errors.raise("functional_call: the block has no parameter %s", errors.show(name))
    end
  end
  for name, parameter in pairs(parameters) do
    local array = rawget(values, name)
    if Parameter:has_instance(array) then array = array --[[@as nn.Parameter]]:data() end
    if array ~= nil then
      local shape = parameter:data().shape
      if not core.is_array(array) or array.shape ~= shape then
        errors.raise("functional_call: expected an array of shape %s for '%s', got %s", shape, name,
          core.is_array(array) and array.shape or errors.show(array))
      end
      by_own[parameter._data] = by_own[parameter._data] or array
    end
  end
  return substitutes.call(by_own, block, ...)
end
