-- Lets attention's optional arrays come by name, in place of the attributes that announce them.
local errors = require "mx.internal.errors"

local MASKS = { { "mask", "mask" }, { "key_mask", "keys" }, { "valid_length", "length" } }

---@param options table Loses the entry.
---@return any operand An array or a symbol, or nil.
local function take(who, options, name)
  local operand = options[name] or nil
  options[name] = nil
  if operand == nil or type(operand) == "userdata" then return operand end
  errors.raise("%s: expected an array as '%s', got %s", who, name, errors.show(operand))
end

---@param who string
---@param operator function
---@return function
return function(who, operator)
  return function(...)
    local count = select("#", ...)
    local given = count > 0 and select(count, ...)
    if type(given) ~= "table" or not (given.mask or given.key_mask or given.valid_length or given.bias) then
      return operator(...)
    end
    local operands, options, masked_by = table.move({ ... }, 1, count - 1, 1, {}), {}, nil
    for name, value in pairs(given) do options[name] = value end
    for _, kind in ipairs(MASKS) do
      local mask = take(who, options, kind[1])
      if mask and masked_by then errors.raise("%s: expected '%s' or '%s', got both", who, masked_by, kind[1]) end
      if mask then operands[count], count, masked_by = mask, count + 1, kind[1] end
      if mask then options.masking = options.masking or kind[2] end
    end
    local bias = take(who, options, "bias")
    if bias then operands[count], count, options.use_bias = bias, count + 1, true end
    operands[count] = options
    return operator(table.unpack(operands, 1, count))
  end
end
