-- A symbol's graph as people think of it: layers, which have weights, fed by inputs.
local core = require "mx.core"
local errors = require "mx.internal.errors"
local variables = require "mx.symbol.variables"
require "mx.sym"

local layers = {}

---For a graph that cannot be loaded, of which only the names are known.
---@param name string
---@return boolean
function layers.is_named_like_a_weight(name)
  local flat <close> = core.symbols.flatten(core.symbols.variable(name, {}))
  return flat:variables()[1].role == "parameter"
end

---@alias mx.Role "input"|"label"|"weight"|"state"

---With shapes, the variables that were given one are the inputs. Without, weights are known by their uses and names.
---@param who string
---@param symbol any
---@param shapes? table<string, integer[]>
---@return mx.Node[] nodes With the shapes that can be inferred.
---@return table<integer, mx.Role> roles Of the variables, by node.
---@return userdata|table flat
function layers.of(who, symbol, shapes)
  if not core.symbols.is_symbol(symbol) then errors.raise("%s: expected a symbol, got %s", who, errors.show(symbol)) end
  local flat = core.symbols.flatten(symbol)
  variables.declare(who, flat, "shape", shapes)
  flat:infer_shapes(who, shapes == nil)
  local roles = {}
  for position, variable in ipairs(flat:variables()) do
    local is_weight = variable.role == "parameter" or
        shapes ~= nil and not shapes[variable.name] and not shapes[position]
    roles[variable.node] = variable.is_aux and "state" or variables.is_label(variable) and "label"
        or is_weight and "weight" or "input"
  end
  return flat:nodes(), roles, flat
end

return layers
