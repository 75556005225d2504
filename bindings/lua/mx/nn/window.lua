-- The arguments of layers that slide a window over 1, 2 or 3 axes.
local arguments = require "mx.internal.arguments"

local window = {}

---The kind of an argument that is one number for all axes, or one for each.
---@param item mx.Kind
---@param rank integer
---@return mx.Kind
function window.per_axis(item, rank) return arguments.either(item, arguments.list_of(item, rank)) end

---@param value integer|integer[]
---@param rank integer
---@return integer[]
function window.expand(value, rank)
  local each = {}
  for axis = 1, rank do each[axis] = type(value) == "table" and value[axis] or value end
  return each
end

---Arrays always have their channels on axis 1: the runtime picks how they are stored.
---@param rank integer
---@return mx.Argument
function window.layout(rank)
  local layout = ({ "NCW", "NCHW", "NCDHW" })[rank]
  return { "layout", arguments.one_of(layout), layout }
end

return window
