-- nn.functional_call: a block as a function of its parameters' values.
local core = require "mx.core"
local errors = require "mx.internal.errors"
local substitutes = require "mx.internal.substitutes"

---Calls a block with other arrays in place of some of its parameters, which are left as they are.
---@param block nn.Block
---@param values table<string, mx.NDArray> By the names that `collect_params` gives.
---@param ... any The block's inputs.
---@return any ...
return function(block, values, ...)
  if type(block) ~= "table" or not block.collect_params or type(values) ~= "table" then
    errors.raise("functional_call: expected a block and a table of arrays by name, got %s and %s", errors.show(block),
      errors.show(values))
  end
  local parameters, by_own = block:collect_params(), {}
  for name, array in pairs(values) do
    local parameter = rawget(parameters, name)
    if not parameter then errors.raise("functional_call: the block has no parameter %s", errors.show(name)) end
    local own = parameter:data()
    if not core.is_array(array) or array.shape ~= own.shape then
      errors.raise("functional_call: expected an array of shape %s for '%s', got %s", own.shape, name,
        core.is_array(array) and array.shape or errors.show(array))
    end
    by_own[parameter._data] = array
  end
  return substitutes.call(by_own, block, ...)
end
