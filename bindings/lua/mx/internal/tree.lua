-- Arguments and results as trees: plain tables are branches, and everything else is a leaf.
local errors = require "mx.internal.errors"

local MAX_DEPTH = 32

local tree = {}

---@param value any
---@return boolean
local function is_branch(value)
  if type(value) ~= "table" then return false end
  local metatable = getmetatable(value)
  return metatable == nil or type(metatable) == "table" and metatable.__name == "mx.Shape"
end

tree.is_branch = is_branch

---Text that only an equal value has; for objects, only the same one.
---@param value any
---@return string
function tree.identity(value)
  local kind = type(value)
  local is_literal = kind == "number" or kind == "string" or kind == "boolean" or kind == "nil"
  return (is_literal and "%q" or "<%p>"):format(value)
end

---@param branch table
---@return any[] keys The list part, and then the other keys, in an order that depends on nothing but the keys.
function tree.ordered_keys(branch)
  local keys, others = {}, {}
  while branch[#keys + 1] ~= nil do keys[#keys + 1] = #keys + 1 end
  for key in next, branch do
    if math.type(key) ~= "integer" or key < 1 or key > #keys then others[#others + 1] = key end
  end
  table.sort(others, function(a, b) return tree.identity(a) < tree.identity(b) end)
  return table.move(others, 1, #others, #keys + 1, keys)
end

---Calls `leaf` on each leaf in order, and `mark`, if given, on each key and at each branch's end.
---@param value any
---@param leaf fun(value: any): any
---@param mark? fun(text: string)
---@param depth? integer
---@return any copy The same branches, with what `leaf` returned.
function tree.map(value, leaf, mark, depth)
  if not is_branch(value) then return leaf(value) end
  if depth == MAX_DEPTH then
    errors.raise("arguments and results may nest tables %d deep, and not in a cycle", MAX_DEPTH)
  end
  local copy = {}
  for _, key in ipairs(tree.ordered_keys(value)) do
    if mark then mark(tree.identity(key) .. "=") end
    copy[key] = tree.map(value[key], leaf, mark, (depth or 0) + 1)
  end
  if mark then mark "}" end
  return setmetatable(copy, getmetatable(value))
end

return tree
