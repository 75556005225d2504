-- The options of the Gradient pass, which binding shares.
local core = require "mx.core"
local errors = require "mx.internal.errors"
local variables = require "mx.symbol.variables"

local gradient = {}

---@alias mx.GradReq mx.Req|table<string|integer, mx.Req> One for all the arguments, or one each; "null" if left out.
---@alias mx.Mirror boolean|fun(node: mx.Node): boolean

---@param who string
---@param flat userdata|table A flat graph.
---@param grad_req mx.GradReq?
---@param extra? table Names to pass over, should the graph lack them.
---@return mx.Req[] reqs For each variable.
function gradient.requests(who, flat, grad_req, extra)
  local arguments, _, all = variables.of(flat)
  local each = type(grad_req) == "table" and variables.arrange(who, "argument", arguments, grad_req, extra)
  local reqs = {}
  for position in ipairs(all) do
    reqs[position] = "null"
  end
  for i, argument in ipairs(arguments) do
    reqs[argument.position] = each and (each[i] or "null") or grad_req or "write"
  end
  return reqs
end

---Marks the nodes that a function picks.
---@param who string
---@param flat userdata|table
---@param mirror mx.Mirror?
---@return boolean by_itself The pass is to pick its own checkpoints.
function gradient.choose_mirrored(who, flat, mirror)
  if type(mirror) == "function" then
    for number, node in ipairs(flat:nodes()) do
      if node.op ~= "null" and mirror(node) then
        flat:tag(number, "__force_mirroring__", "True")
      end
    end
  elseif mirror ~= nil and type(mirror) ~= "boolean" then
    errors.raise("%s: expected mirror to be a boolean or a function, got %s", who, type(mirror))
  end
  return mirror == true
end

---@param aggregate? fun(parts: mx.Symbol[]): mx.Symbol
---@return (fun(count: integer): userdata)? make A graph of so many variables, and then their sum.
function gradient.aggregator(aggregate)
  return aggregate and function(count)
    local parts = {}
    for i = 1, count do
      parts[i] = core.symbols.variable("part" .. i, {})
    end
    local heads = table.move(parts, 1, count, 1, {})
    heads[count + 1] = aggregate(parts) or false
    return core.symbols.flatten(core.symbols.group(heads))
  end
end

return gradient
