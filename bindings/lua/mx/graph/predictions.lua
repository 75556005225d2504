-- A training graph without its losses: see mx.model.predictions.
local core = require "mx.core"
local facts = require "mx.symbol.facts"
local graphs = require "mx.graph"
local sym = require "mx.sym"
local variables = require "mx.symbol.variables"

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

  facts.decompose("predictions", flat, function(op) return op.loss_head end)
  local graph, is_computed_with = graphs.new(flat:symbol()), {}
  for _, node in ipairs(graph:nodes()) do
    for _, input in ipairs(facts.of(node).marks_head and {} or node.inputs) do is_computed_with[input.name] = true end
  end
  local whole = graph:rewrite(function(node, inputs)
    if facts.of(node).softmax_loss and not is_computed_with[node.outputs[1].name] and lacks_label(inputs[2]) then
      return sym.softmax(inputs[1], { name = node.name })
    end
  end):symbol()

  local kept = {}
  for _, head in ipairs(whole) do kept[#kept + 1] = not lacks_label(head) and head or nil end
  return kept[1] and sym.Group(kept) or whole
end
