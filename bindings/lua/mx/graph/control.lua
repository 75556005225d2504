-- Composes control-flow nodes. Each function is called once, on variables that stand for what changes from step to
-- step. Whatever else it uses becomes an input of the node.
local attributes = require "mx.ops.attributes"
local core = require "mx.core"
local errors = require "mx.internal.errors"
local subgraph = require "mx.graph.subgraph"
local sym = require "mx.sym"
local tree = require "mx.internal.tree"

local identity = core.subgraphs.identity

---A node as it is put together.
---@class mx.control.Draft
---@field who string
---@field inputs mx.Symbol[]
---@field places table<string, integer> The input that each symbol of a subgraph stands for, by its identity.
---@field stand_ins mx.Symbol[]
---@field graphs userdata[]
local Draft = {}
Draft.__index = Draft

---@param who string
---@return mx.control.Draft
local function new_draft(who)
  return setmetatable({ who = who, inputs = {}, places = {}, stand_ins = {}, graphs = {} }, Draft)
end

---Makes each symbol an input.
---@param value any
---@return any stand_ins The same tables, with a variable for each.
function Draft:take(value)
  subgraph.leaves(self.who, value)
  return value and tree.map(subgraph.expand(value), function(symbol)
    local position = #self.inputs + 1
    local stand_in = sym.var(("%s-%d"):format(symbol.name, position - 1))
    self.inputs[position], self.stand_ins[position], self.places[identity(stand_in)] = symbol, stand_in, position
    return stand_in
  end)
end

---@param heads mx.Symbol[]
---@param mark integer
---@param is_body? boolean It takes every stand-in, used or not.
---@return integer[] sources The input that each of its variables is, from 0.
function Draft:add_graph(heads, mark, is_body)
  local flat, inputs = subgraph.cut(self.who, heads, mark, is_body and self.stand_ins or nil)
  local sources = {}
  for i, input in ipairs(inputs) do
    local key = identity(input)
    if not self.places[key] then self.inputs[#self.inputs + 1], self.places[key] = input, #self.inputs + 1 end
    sources[i] = self.places[key] - 1
  end
  self.graphs[#self.graphs + 1] = flat
  return sources
end

---@param predicate any
---@param mark integer
---@return integer[] sources
function Draft:add_predicate(predicate, mark)
  if not core.symbols.is_symbol(predicate) or #predicate ~= 1 then
    errors.raise("%s: expected the predicate to be one symbol, got %s", self.who, errors.show(predicate))
  end
  return self:add_graph({ predicate }, mark)
end

---@param output any
---@param states any
---@param num_states integer
---@param mark integer
---@return integer[] sources
---@return integer num_stacked
function Draft:add_body(output, states, num_states, mark)
  local heads, new_states = subgraph.leaves(self.who, output), subgraph.leaves(self.who, states)
  local num_stacked = #heads
  if #new_states ~= num_states then
    errors.raise("%s: expected the body to return an output and %d states, got %d", self.who, num_states, #new_states)
  end
  return self:add_graph(table.move(new_states, 1, num_states, num_stacked + 1, heads), mark, true), num_stacked
end

---@param values table<string, any> The attributes.
---@param name string?
---@param ... any The forms of the results.
---@return any ... The node's outputs, in those forms.
function Draft:finish(values, name, ...)
  local texts, kind = {}, "_" .. self.who
  values.num_args = #self.inputs + #self.graphs
  for key, value in pairs(values) do texts[key] = attributes.text(self.who, key, value) end
  local descriptor = core.subgraphs.create(kind, attributes.list(texts), #self.inputs, table.unpack(self.graphs))
  local node, position = descriptor:call(kind, { name = name }, self.inputs, #self.inputs, true), 0
  local results = table.pack(...)
  for i = 1, results.n do
    results[i] = tree.map(subgraph.expand(results[i] or {}), function()
      position = position + 1
      return node[position]
    end)
  end
  return table.unpack(results, 1, results.n)
end

---@param sources integer[]
---@param first integer
---@param last integer
---@return integer[] positions Where the inputs from `first` to `last` are among a subgraph's, from 0.
local function positions_in(sources, first, last)
  local positions = {}
  for position, source in ipairs(sources) do
    if source + 1 >= first and source + 1 <= last then positions[source + 2 - first] = position - 1 end
  end
  return positions
end

local nodes = {}

function nodes.foreach(body, data, init_states, name)
  local draft = new_draft "foreach"
  local row = draft:take(data)
  local num_data = #draft.inputs
  local states = draft:take(init_states)
  local num_taken, mark = #draft.inputs, core.subgraphs.mark()
  local output, new_states = body(row, states)
  local sources, num_stacked = draft:add_body(output, new_states, num_taken - num_data, mark)
  return draft:finish({
    num_outputs = num_stacked + num_taken - num_data,
    num_out_data = num_stacked,
    in_data_locs = positions_in(sources, 1, num_data),
    in_state_locs = positions_in(sources, num_data + 1, num_taken),
    remain_locs = positions_in(sources, num_taken + 1, #draft.inputs),
  }, name, output, new_states)
end

function nodes.while_loop(cond, advance, loop_vars, max_iterations, name)
  local draft = new_draft "while_loop"
  local variables = draft:take(loop_vars)
  local num_states, mark = #draft.inputs, core.subgraphs.mark()
  local cond_sources = draft:add_predicate(cond(table.unpack(variables)), mark)
  local output, new_variables = advance(variables)
  local sources, num_stacked = draft:add_body(output, new_variables, num_states, mark)
  return draft:finish({
    num_outputs = num_stacked + num_states,
    num_out_data = num_stacked,
    max_iterations = max_iterations,
    cond_input_locs = cond_sources,
    func_input_locs = sources,
    func_var_locs = positions_in(sources, 1, num_states),
  }, name, output, new_variables)
end

function nodes.cond(pred, then_func, else_func, name)
  local draft, mark = new_draft "cond", core.subgraphs.mark()
  local values = { cond_input_locs = draft:add_predicate(pred, mark) }
  local results = table.pack(then_func())
  local then_heads = subgraph.leaves("cond", { table.unpack(results) })
  local else_heads = subgraph.leaves("cond", { else_func() })
  if #then_heads ~= #else_heads then
    errors.raise("cond: expected as many outputs from each branch, got %d and %d", #then_heads, #else_heads)
  end
  values.then_input_locs = draft:add_graph(then_heads, mark)
  values.else_input_locs = draft:add_graph(else_heads, mark)
  values.num_outputs = #then_heads
  return draft:finish(values, name, table.unpack(results, 1, results.n))
end

return nodes
