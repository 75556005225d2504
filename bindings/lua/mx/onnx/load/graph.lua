-- A model's graphs in the form that patterns rewrite. A value's name is unique across all of them, and Constant and
-- Identity nodes are gone.
local Node = require "mx.onnx.load.node"
local Problems = require "mx.onnx.problems"
local errors = require "mx.internal.errors"
local nd = require "mx.nd"
local restore_duplicates = require "mx.onnx.load.duplicates"
local tables = require "mx.internal.tables"
local tensors = require "mx.onnx.load.tensors"

local MOST_NODES = 1 << 20
local MOST_DEPTH = 32

---An initializer, or the value of a Constant.
---@class mx.onnx.Stored
---@field name string In the file.
---@field tensor mx.onnx.Tensor
---@field array mx.NDArray? Nil if we cannot read its type, and once it is a parameter's.
---@field is_initializer boolean?
---@field is_pinned boolean? An importer takes it for a constant.
---@field is_statistic boolean?
---@field layer mx.onnx.Dense? The one whose weight it is.

---What a model's graphs share.
---@class mx.onnx.ImportedModel
---@field opsets table<string, integer>
---@field stored table<string, mx.onnx.Stored>
---@field stored_names string[] In order.
---@field taken table<string, integer> How often each name has been asked for.
---@field graphs mx.onnx.ImportedGraph[] The outermost first.
---@field producers table<string, mx.onnx.Node>
---@field consumers table<string, mx.onnx.Node[]>
---@field num_nodes integer
---@field problems mx.onnx.Problems

---@class mx.onnx.ImportedGraph
---@field model mx.onnx.ImportedModel
---@field nodes mx.onnx.Node[] Each after those that it reads.
---@field inputs string[]
---@field outputs string[]
---@field input_ports table[] As they were decoded, as are `output_ports`.
---@field output_ports table[]
---@field captures string[] The values of outer graphs that it reads.
local Graph = {}
Graph.__index = Graph

local OUTPUT = Node.new { op = "", name = "", inputs = {}, outputs = {} } -- The consumer of every output.
local NONE = {}

local function unique(model, wanted)
  local name = wanted
  while model.taken[name] do
    model.taken[wanted] = model.taken[wanted] + 1
    name = ("%s#%d"):format(wanted, model.taken[wanted])
  end
  model.taken[name] = 1
  return name
end

local function store(model, name, tensor, is_initializer)
  local own = unique(model, name)
  local array = tensors.array_of(tensor)
  model.stored[own] = { name = name, tensor = tensor, array = array, is_initializer = is_initializer }
  table.insert(model.stored_names, own)
  return own
end

local function op_of(proto)
  local domain = proto.domain ~= "ai.onnx" and proto.domain or ""
  return (domain == "" and "" or domain .. ".") .. (proto.op_type or ""), domain
end

local CONSTANT_FIELDS = {
  value_float = { "f", "float32" },
  value_floats = { "floats", "float32" },
  value_int = { "i", "int64" },
  value_ints = { "ints", "int64" },
}

---@return mx.onnx.Tensor
local function tensor_of_constant(proto)
  local attribute = #proto.attribute == 1 and proto.attribute[1] or {}
  local form = CONSTANT_FIELDS[attribute.name]
  if form then return tensors.of_array(nd.array(attribute[form[1]] or 0, { dtype = form[2] })) end
  if attribute.name == "value_string" or attribute.name == "value_strings" then return { dims = {}, data_type = 8 } end
  return attribute.name == "value" and attribute.t
      or errors.raise("expected one value in the Constant %s", errors.show(proto.output[1]))
end

---The names that one graph defines. An Identity's output is `{alias = its input}`.
local function new_scope(outer)
  local scope = { names = {} }
  function scope.define(name, meaning)
    if scope.names[name] then errors.raise("the value %s is defined twice", errors.show(name)) end
    scope.names[name] = meaning
    return meaning
  end

  function scope.find(name)
    local meaning, aliases = scope.names[name], {}
    while type(meaning) == "table" do
      if meaning.is_followed then errors.raise("the value %s depends on itself", errors.show(name)) end
      meaning.is_followed, aliases[#aliases + 1] = true, name
      name = meaning.alias
      meaning = scope.names[name]
    end
    meaning = name == "" and name or meaning or outer and outer.find(name)
        or errors.raise("the value %s is read, but nothing defines it", errors.show(name))
    for _, alias in ipairs(aliases) do scope.names[alias] = meaning end
    return meaning
  end

  return scope
end

local build

local function add_node(graph, proto, scope)
  local model, op, domain = graph.model, op_of(proto)
  model.num_nodes = model.num_nodes + 1
  if model.num_nodes > MOST_NODES then errors.raise("it has more than %d nodes", MOST_NODES) end
  if (op == "Constant" or op == "Identity" and #proto.input == 1) and #proto.output == 1 then
    local name = proto.output[1]
    scope.define(name, op == "Identity" and { alias = proto.input[1] } or store(model, name, tensor_of_constant(proto)))
    return
  end
  local node = Node.new { op = op, domain = domain, owner = graph, proto = proto, inputs = {}, outputs = {} }
  node.name = (proto.name or "") ~= "" and proto.name or proto.output[1] or ""
  node.opset = proto.opset or model.opsets[domain]
  for i, name in ipairs(proto.output) do
    node.outputs[i] = name == "" and name or scope.define(name, unique(model, name))
  end
  for _, attribute in ipairs(proto.attribute) do node.attributes[attribute.name or ""] = attribute end
  table.insert(graph.nodes, node)
end

function build(model, proto, outer, depth)
  if depth > MOST_DEPTH then errors.raise("its graphs are nested more than %d deep", MOST_DEPTH) end
  local graph = { model = model, nodes = {}, inputs = {}, outputs = {}, input_ports = {}, output_ports = proto.output }
  local scope = new_scope(outer)
  table.insert(model.graphs, setmetatable(graph, Graph))
  restore_duplicates(proto)
  for _, tensor in ipairs(proto.initializer) do
    scope.define(tensor.name or "", store(model, tensor.name or "", tensor, true))
  end
  for _, port in ipairs(proto.input) do
    local name = port.name or ""
    if not model.stored[scope.names[name]] then -- Older files list their initializers here too.
      table.insert(graph.inputs, scope.define(name, unique(model, name)))
      table.insert(graph.input_ports, port)
    end
  end
  for _, node in ipairs(proto.node) do add_node(graph, node, scope) end
  for _, node in ipairs(graph.nodes) do
    for i, name in ipairs(node.proto.input) do node.inputs[i] = scope.find(name) end
    for _, attribute in ipairs(node.proto.attribute) do
      node.graphs[attribute.name or ""] = attribute.g and build(model, attribute.g, scope, depth + 1)
    end
  end
  for i, port in ipairs(proto.output) do graph.outputs[i] = scope.find(port.name or "") end
  return graph
end

---@param node mx.onnx.Node
---@return string[] names Its inputs, and what its subgraphs read from outside.
function Graph.reads_of(node)
  local names = node.inputs
  for _, key in ipairs(next(node.graphs) and tables.sorted_keys(node.graphs) or NONE) do
    names = tables.join(names, node.graphs[key].captures)
  end
  return names
end

---Also notes the graph's captures.
---@return table<mx.onnx.Node, string[]> reads Of each node that an output needs.
local function find_needed(graph, producers)
  local reads, is_seen, waiting = {}, tables.set(graph.inputs), tables.join(graph.outputs)
  graph.captures = {}
  while waiting[1] do
    local name = table.remove(waiting)
    local node = producers[name]
    if node and not reads[node] then
      reads[node] = Graph.reads_of(node)
      table.move(reads[node], 1, #reads[node], #waiting + 1, waiting)
    elseif not (node or is_seen[name] or name == "") then
      is_seen[name], graph.captures[#graph.captures + 1] = true, name
    end
  end
  return reads
end

---Drops the nodes that no output needs. The others keep their order, unless one comes before what it reads.
local function arrange(graph)
  local producers, sorted = {}, {}
  for _, node in ipairs(graph.nodes) do
    for _, name in ipairs(node.outputs) do producers[name] = name ~= "" and node or nil end
  end
  local reads, position = find_needed(graph, producers), {} -- A number while a node is on the stack, and then false.
  for _, root in ipairs(graph.nodes) do
    local stack = {}
    if reads[root] and position[root] == nil then stack[1] = root end
    while stack[1] do
      local node = stack[#stack]
      position[node] = (position[node] or 0) + 1
      local name = reads[node][position[node]]
      local source = producers[name]
      if source and position[source] then errors.raise("the value %s depends on itself", errors.show(name)) end
      if source and position[source] == nil then stack[#stack + 1] = source end
      if not name then sorted[#sorted + 1], position[node], stack[#stack] = node, false, nil end
    end
  end
  graph.nodes = sorted
end

local function note_links(model, node)
  for _, name in ipairs(node.outputs) do model.producers[name] = name ~= "" and node or nil end
  for _, name in ipairs(node.inputs) do
    model.consumers[name] = model.consumers[name] or {}
    table.insert(model.consumers[name], node)
  end
end

local function index(graph)
  local model = graph.model
  table.insert(model.graphs, graph)
  for _, node in ipairs(graph.nodes) do
    note_links(model, node)
    for _, key in ipairs(next(node.graphs) and tables.sorted_keys(node.graphs) or NONE) do index(node.graphs[key]) end
  end
  for _, name in ipairs(graph.outputs) do
    model.consumers[name] = model.consumers[name] or {}
    table.insert(model.consumers[name], OUTPUT)
  end
end

---Brings all of a model's graphs up to date after they have been rewritten.
---@param model mx.onnx.ImportedModel
function Graph.tidy(model)
  local main = model.graphs[1]
  for i = #model.graphs, 1, -1 do arrange(model.graphs[i]) end
  model.graphs, model.producers, model.consumers = {}, {}, {}
  index(main)
end

---@param proto table A ModelProto with no functions.
---@return mx.onnx.ImportedModel
function Graph.of_model(proto)
  local model = { opsets = {}, stored = {}, stored_names = {}, taken = { [""] = 1 }, graphs = {} }
  model.num_nodes, model.problems = 0, Problems.new()
  for _, opset in ipairs(proto.opset_import) do model.opsets[select(2, op_of(opset))] = opset.version end
  build(model, proto.graph, nil, 1)
  Graph.tidy(model)
  return model
end

---@param name string?
---@param op? string
---@return mx.onnx.Node? node The one in this graph that makes the value, if it is an `op` or none is given.
function Graph:producer(name, op)
  local node = self.model.producers[name]
  return node and node.owner == self and node.op == (op or node.op) and node or nil
end

---@param name string
---@return mx.onnx.Node[] nodes In any graph, once for each input. One whose `op` is "" stands for an output.
function Graph:consumers(name) return self.model.consumers[name] or NONE end

---@param name string
---@param op? string
---@return mx.onnx.Node? node The only one that reads the value, if it is in this graph and is an `op`.
function Graph:sole_consumer(name, op)
  local nodes = self:consumers(name)
  return #nodes == 1 and nodes[1].owner == self and nodes[1].op == (op or nodes[1].op) and nodes[1] or nil
end

---@param name string?
---@return mx.NDArray? array Of an initializer or a Constant.
function Graph:tensor(name) return (self.model.stored[name] or NONE).array end

---@param array mx.NDArray
---@return string name
function Graph:add_constant(array) return store(self.model, "constant", tensors.of_array(array)) end

---Makes a node another, in place. What only the old one read is dropped when the pattern ends.
---@param node mx.onnx.Node
---@param fields {op: string, inputs: string[], outputs: string[]?, attributes: table?, importer: mx.onnx.Importer?}
function Graph:replace(node, fields)
  for _, name in ipairs(node.inputs) do
    local readers = self:consumers(name)
    for i = #readers, math.max(#readers - 64, 1), -1 do -- A longer list stays long, which only prevents a rewrite.
      if readers[i] == node then table.remove(readers, i) end
    end
  end
  node.attributes, node.importer = {}, nil
  for key, value in pairs(fields) do node[key] = value end
  note_links(self.model, node)
end

return Graph
