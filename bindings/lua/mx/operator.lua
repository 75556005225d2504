-- mx.operator: custom operators as MXNet's classes.
local classes = require "mx.ops.classes"
local custom = require "mx.ops.custom"

local operator = { CustomOp = classes.CustomOp, CustomOpProp = classes.CustomOpProp }

---Makes `name` an op_type of Custom. Unlike `mx.ops.register`, it takes the name of a built-in operator too.
---@param name string
---@param class? mx.CustomOpProp|mx.OperatorDescriptor Without it, a function is returned that takes it.
---@return any class
function operator.register(name, class)
  if class == nil then return function(late) return operator.register(name, late or false) end end
  custom.register("register", name, class)
  return class
end

---@type fun(): string[]
operator.get_all_registered_operators = custom.list

return operator
