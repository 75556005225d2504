-- What keeps a graph from being imported or exported, gathered for one message.
local errors = require "mx.internal.errors"

local MOST_NAMED = 3

---@class mx.onnx.Problems
---@field [integer] string
---@field names table<string, string[]> Of the nodes that have each.
local Problems = {}
Problems.__index = Problems

---@return mx.onnx.Problems
function Problems.new() return setmetatable({ names = {} }, Problems) end

---@param text string
---@param name string
function Problems:add(text, name)
  if not self.names[text] then self[#self + 1], self.names[text] = text, {} end
  table.insert(self.names[text], errors.show(name))
end

---@return string lines Each after a line break.
function Problems:list()
  local lines = {}
  for i, text in ipairs(self) do
    local names = self.names[text]
    local more = #names > MOST_NAMED and (" and %d more"):format(#names - MOST_NAMED) or ""
    lines[i] = ("\n  %s (%s%s)"):format(text, table.concat(names, ", ", 1, math.min(#names, MOST_NAMED)), more)
  end
  return table.concat(lines)
end

return Problems
