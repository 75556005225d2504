-- What descriptors say of the operators in a graph.
local core = require "mx.core"

local facts = {}

local known = {} ---@type table<string, mx.OperatorInfo|table>

---@param node mx.Node
---@return mx.OperatorInfo|table info Empty for a variable, and for an operator that users cannot name.
function facts.of(node)
  known[node.op] = known[node.op] or core.operators[node.op] and core.op_info(node.op) or {}
  return known[node.op]
end

---Replaces calls with their decompositions, in place.
---@param who string
---@param flat userdata|table
---@param is_chosen fun(info: mx.OperatorInfo): any
function facts.decompose(who, flat, is_chosen)
  local is_done = {}
  for _, node in ipairs(flat:nodes()) do
    local info = facts.of(node)
    if info.decomposable and not is_done[info] and is_chosen(info) then flat:decompose(who, info.name) end
    is_done[info] = true
  end
end

return facts
