-- Subgraphs: the nodes that a function composes, cut off from those that were there before.
local core = require "mx.core"
local errors = require "mx.internal.errors"
local tree = require "mx.internal.tree"

local subgraph = {}

---@param value any
---@return any tree With a list in the place of each symbol that has several outputs.
function subgraph.expand(value)
  return tree.map(value, function(leaf)
    return core.symbols.is_symbol(leaf) and #leaf > 1 and table.move(leaf, 1, #leaf, 1, {}) or leaf
  end)
end

---@param who string
---@param value any A symbol, nested tables of them, or nil.
---@return mx.Symbol[]
function subgraph.leaves(who, value)
  local leaves = {}
  tree.map(subgraph.expand(value or {}), function(leaf)
    if not core.symbols.is_symbol(leaf) then errors.raise("%s: expected symbols, got %s", who, errors.show(leaf)) end
    leaves[#leaves + 1] = leaf
  end)
  return leaves
end

---@param symbols mx.Symbol[]
---@return table<string, integer> positions By identity.
function subgraph.places(symbols)
  local places = {}
  for position, symbol in ipairs(symbols) do places[core.subgraphs.identity(symbol)] = position end
  return places
end

---@param who string
---@param heads mx.Symbol[]
---@param mark integer From before the function ran.
---@param kept? mx.Symbol[] Variables that are to be inputs even if nothing reads them.
---@return userdata flat
---@return mx.Symbol[] inputs What each variable of the graph stands for.
function subgraph.cut(who, heads, mark, kept)
  if #heads == 0 then errors.raise("%s: expected it to return at least one symbol", who) end
  local flat, inputs = core.subgraphs.cut(core.symbols.group(heads), mark, kept and core.symbols.group(kept))
  return flat, inputs and table.move(inputs, 1, #inputs, 1, {}) or {}
end

return subgraph
