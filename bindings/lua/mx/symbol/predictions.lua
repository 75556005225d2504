-- A training graph without its losses: see mx.model.predictions.
local core = require "mx.core"
local facts = require "mx.symbol.facts"
local graphs = require "mx.graph"
local sym = require "mx.sym"
local tables = require "mx.tables"
local variables = require "mx.symbol.variables"

---@param symbol mx.Symbol
---@return mx.Symbol
local function without_loss_heads(symbol)
  local flat <close> = core.symbols.flatten(symbol)
  local heads = {}
  for _, node in ipairs(flat:nodes()) do heads[node.op] = facts[node.op].loss_head or nil end
  for _, op in ipairs(tables.sorted_keys(heads)) do flat:decompose("predictions", op) end
  return flat:symbol()
end

---@param symbol mx.Symbol
---@param given table<string, any>
---@return mx.Symbol
return function(symbol, given)
  local flat <close> = core.symbols.flatten(symbol)
  local is_label = {}
  for _, variable in ipairs(flat:variables()) do is_label[variable.name] = variables.is_label(variable) end
  local function lacks_label(part)
    for _, name in ipairs(part:list_arguments()) do
      if not given[name] and is_label[name] then return true end
    end
  end

  local graph, is_computed_with = graphs.new(without_loss_heads(symbol)), {}
  for _, node in ipairs(graph:nodes()) do
    for _, input in ipairs(facts[node.op].marks_head and {} or node.inputs) do is_computed_with[input.name] = true end
  end
  local whole = graph:rewrite(function(node, inputs)
    if facts[node.op].softmax_loss and not is_computed_with[node.outputs[1].name] and lacks_label(inputs[2]) then
      return sym.softmax(inputs[1], { name = node.name })
    end
  end):symbol()

  local kept = {}
  for _, head in ipairs(whole) do kept[#kept + 1] = not lacks_label(head) and head or nil end
  return kept[1] and sym.Group(kept) or whole
end
