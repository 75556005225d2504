-- What its descriptor says of a node's operator, by name. A variable, or an operator that users cannot name, has no facts.
local core = require "mx.core"

---@type table<string, mx.OperatorInfo|table>
return setmetatable({}, {
  __index = function(self, op)
    self[op] = core.operators[op] and core.op_info(op) or {}
    return self[op]
  end,
})
