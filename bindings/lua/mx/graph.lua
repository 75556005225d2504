-- mx.graph: graphs with attributes, and the registry of passes that turn one into another.
local core = require "mx.core"
local errors = require "mx.internal.errors"
local passes = require "mx.graph.passes"
local printing = require "mx.graph.print"
local tables = require "mx.internal.tables"
require "mx.sym"

local symbols = core.symbols

---@class mx.Node
---@field name string
---@field op string "null" for a variable.
---@field attrs table<string, string>
---@field inputs mx.Value[] The same tables as the outputs of earlier nodes.
---@field outputs mx.Value[] Hidden ones too.
---@field control_deps integer[] Nodes that must run first.
---@field ctx mx.Context?
---@field dispatch ("dense"|"sparse"|"fallback")? How an operator runs on the storage types that its values have so far.
---@field origin integer? The node that this one differentiates or mirrors.

---@alias mx.Pass fun(graph: mx.Graph, settings: table): mx.Graph|mx.Symbol|nil

---@class mx.Graph
---@field attrs table<string, any> What passes have found.
---@field flat userdata|table Private.
local Graph = { __name = "mx.Graph" }
Graph.__index = Graph

local graphs = {}

---@param symbol? mx.Symbol Without one the graph is empty, for LoadJSON to fill.
---@return mx.Graph
function graphs.new(symbol)
  return setmetatable({ flat = symbol == nil and core.graphs.empty() or symbols.flatten(symbol), attrs = {} }, Graph)
end

---Adds a pass. It is given a copy of the graph, and returns a graph, a symbol, or nothing to mean that copy.
---@param name string
---@param pass mx.Pass
function graphs.register_pass(name, pass)
  if type(name) ~= "string" or type(pass) ~= "function" then
    errors.raise("register_pass: expected a name and a function, got %s and %s", type(name), type(pass))
  elseif passes[name] then
    errors.raise("register_pass: there is already a pass '%s'", name)
  end
  passes[name] = pass
end

---@return string[]
function graphs.list_passes()
  return tables.sorted_keys(passes)
end

---@return mx.Graph
function Graph:copy()
  local copy = setmetatable({ flat = self.flat:copy(), attrs = {} }, Graph)
  for key, value in pairs(self.attrs) do
    copy.attrs[key] = value
  end
  return copy
end

---@param name string
---@param settings? table
---@return mx.Graph result This graph is left as it was.
function Graph:apply(name, settings)
  if not passes[name] then
    errors.raise("apply: there is no pass '%s'%s", tostring(name), errors.suggestion(name, graphs.list_passes()))
  end
  local copy = self:copy()
  local result = passes[name](copy, settings or {}) or copy
  if symbols.is_symbol(result) then
    return graphs.new(result --[[@as mx.Symbol]])
  elseif getmetatable(result) ~= Graph then
    errors.raise("%s: expected the pass to return a graph, got %s", name, type(result))
  end
  return result --[[@as mx.Graph]]
end

---An attribute that has to be there.
---@param key string
---@return any
function Graph:attr(key)
  if self.attrs[key] == nil then
    local keys = table.concat(tables.sorted_keys(self.attrs), ", ")
    errors.raise("the graph has no attribute '%s'; it has %s", tostring(key), keys ~= "" and keys or "none")
  end
  return self.attrs[key]
end

---@return mx.Node[] nodes Each after its inputs. Changing these tables does not change the graph.
function Graph:nodes()
  return self.flat:nodes()
end

---@return mx.Value[]
function Graph:heads()
  return self.flat:heads()
end

---@return mx.Symbol
function Graph:symbol()
  return self.flat:symbol()
end

---@return string
function Graph:ir()
  return printing.ir(self.flat)
end

Graph.__tostring = Graph.ir

---A new graph, node by node. `rule` is given each operator node and its inputs as they now are, and returns a symbol
---to take its place, or nothing to keep it.
---@param rule fun(node: mx.Node, inputs: mx.Symbol[]): mx.Symbol?
---@return mx.Graph
function Graph:rewrite(rule)
  local flat <close> = self.flat:copy()
  flat:order_mutation "rewrite"
  local made, heads = {}, {}
  for number, node in ipairs(flat:nodes()) do
    local inputs = {}
    for i, input in ipairs(node.inputs) do
      inputs[i] = made[input.node]:get(input.output)
    end
    made[number] = node.op ~= "null" and rule(node, inputs) or symbols.compose(flat, number, inputs, made)
  end
  for i, head in ipairs(flat:heads()) do
    heads[i] = made[head.node]:get(head.output)
  end
  return graphs.new(symbols.group(heads))
end

return graphs
