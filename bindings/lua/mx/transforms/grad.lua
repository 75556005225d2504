-- mx.grad and mx.value_and_grad.
local Recording = require "mx.transforms.recording"
local arguments = require "mx.internal.arguments"
local core = require "mx.core"
local errors = require "mx.internal.errors"
local options = require "mx.internal.options"

---@class mx.GradOptions
---@field argnums? integer|integer[] Which argument, counted from 1; or a list, for a list of gradients. 1 by default.

---@param who string
---@param settings? mx.GradOptions
---@return integer|integer[] argnums
---@return integer highest
local function read_argnums(who, settings)
  local argnums, highest, is_listed = options.check(who, settings, { "argnums" }).argnums, 0, {}
  if argnums == nil then argnums = 1 end
  for _, position in ipairs(type(argnums) == "table" and argnums or { argnums }) do
    if not arguments.count.accepts(position) or is_listed[position] then
      highest = 0
      break
    end
    highest, is_listed[position] = math.max(highest, position), true
  end
  if highest == 0 then
    errors.raise("%s: expected 'argnums' to be an argument's position, counted from 1, or a list of distinct ones, " ..
      "got %s", who, errors.show(argnums))
  end
  return argnums, highest
end

---@param who "grad"|"value_and_grad"|"hessian"
---@param fn function|nn.Block
---@param settings? mx.GradOptions
---@return function
return function(who, fn, settings)
  if not arguments.callable.accepts(fn) then errors.raise("%s: expected a function, got %s", who, type(fn)) end
  local argnums, highest = read_argnums(who, settings)
  return function(...)
    local given = table.pack(...)
    if highest > given.n then errors.raise("%s: 'argnums' names argument %d of %d", who, highest, given.n) end
    local call = Recording.new(who, fn, given, argnums)
    local value = call.results[1]
    if not core.is_array(value) or value.size ~= 1 or not value.dtype:find "float" then
      local got = core.is_array(value) and ("%s of shape %s"):format(value.dtype, value.shape) or type(value)
      errors.raise("%s: expected the function to return a floating-point array of one element, such as a sum or a " ..
        "mean, got %s", who, got)
    end
    local gradient = call:like_arguments(Recording.pull_back({ value }, {}, call.variables, "last"))
    if who ~= "value_and_grad" then return gradient, call:values(2) end
    return call:values(1), gradient, call:values(2)
  end
end
