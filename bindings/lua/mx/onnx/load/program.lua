-- Imports a graph's nodes, and runs them. A node whose inputs are all known is run at once, and its results are kept
-- until those change. So arithmetic on shapes is done once for each shape, and never enters a tape, plan or trace.
local Graph = require "mx.onnx.load.graph"
local casts = require "mx.internal.casts"
local core = require "mx.core"
local errors = require "mx.internal.errors"
local known = require "mx.onnx.load.known"
local tables = require "mx.internal.tables"
local types = require "mx.onnx.load.types"

local program = {}

local CPU = core.cpu()

---One call of a model.
---@class mx.onnx.Frame
---@field values table<string, any> By name. Constants show through.
---@field ctx mx.Context
---@field node mx.onnx.Node? The one that is running.
---@field lengths mx.onnx.Lengths? While the call is traced for export.

---@class mx.onnx.Step
---@field node mx.onnx.Node
---@field run function
---@field is_pure boolean Whether its results follow from its inputs alone.
---@field last_reads string[] The values that no later step needs.
---@field keys table? Stand for the inputs that gave `results`.
---@field results table?

---Runs a graph on a packed list of inputs.
---@alias mx.onnx.Program fun(frame: mx.onnx.Frame, inputs: table): table

local function mark_all(values, count)
  for i = 1, count do
    if core.is_array(values[i]) then known.mark(values[i]) end
  end
  return values
end

local function compute_known(step, inputs, count)
  local _ <close> = casts.suspend_narrowing()
  return mark_all({ step.run(table.unpack(inputs, 1, count)) }, #step.node.outputs)
end

---@return table? keys Which tell these inputs from others. Nil unless the step's results are known.
local function keys_of(step, inputs, count)
  if not step.is_pure then return nil end
  local names = step.node.inputs
  for i = 1, step.node.reads_only_shapes and 0 or count do
    if names[i] ~= "" and not known.has(inputs[i]) then return nil end
  end
  local keys = {}
  for i = 1, count do
    local x = inputs[i]
    keys[i] = known.original(x) or core.is_array(x) and core.signature(x) or names[i] ~= "" and {}
    inputs[i] = known.original(x) or x
  end
  return keys
end

local function known_results(step, keys, inputs, count)
  local is_same = step.keys ~= nil
  for i = 1, count do is_same = is_same and rawequal(keys[i], step.keys[i]) end
  if not is_same then step.keys, step.results = keys, known.at_once(compute_known, step, inputs, count) end
  return step.results
end

---A known result is copied, as it may be an input itself, or be kept for other traces.
local function keep_lengths_free(step, frame, inputs, results, is_known)
  local own = {}
  for i = 1, #step.node.outputs do
    local x = results[i]
    own[i] = is_known and known.has(x) and known.mark(known.at_once(x.copy, x)) or x
  end
  if is_known then known.at_once(frame.lengths.follow, frame.lengths, step, inputs, own) end
  own[1] = frame.lengths:restate(step.node, inputs, own[1], frame.ctx) or own[1]
  return own
end

---@param step mx.onnx.Step
---@param frame mx.onnx.Frame
local function run_step(step, frame)
  local node, values, inputs = step.node, frame.values, {}
  local count = #node.inputs
  frame.node = node
  for i, name in ipairs(node.inputs) do inputs[i] = values[name] end
  local keys = keys_of(step, inputs, count)
  for i = 1, (keys or frame.ctx == CPU) and 0 or count do inputs[i] = known.on(inputs[i], frame.ctx) end
  local results = keys and known_results(step, keys, inputs, count)
      or next(node.graphs) and step.run(frame, inputs)
      or count == 0 and { step.run(frame.ctx) } -- A random node has no input to take its context from.
      or { step.run(table.unpack(inputs, 1, count)) }
  if frame.lengths then results = keep_lengths_free(step, frame, inputs, results, keys ~= nil) end
  for i, name in ipairs(node.outputs) do
    if name ~= "" then values[name] = results[i] end
  end
  for _, name in ipairs(step.last_reads) do values[name] = nil end
end

---@param node mx.onnx.Node
local function find_importer(node)
  if node.importer then return node.importer end
  local importer = require "mx.onnx.load.control"[node.op] or require "mx.onnx.importers"[node.op]
  if not importer then node:refuse "this operator is not supported" end
  if not node.opset then node:refuse "the model names no opset for its domain" end
  return importer
end

---@param node mx.onnx.Node
local function import_node(node)
  local run = find_importer(node)(node)
  for _, name in ipairs(tables.sorted_keys(node.attributes)) do
    if not node.is_read[name] then node:refuse("the attribute %s is not supported", errors.show(name)) end
  end
  for i, name in ipairs(node.inputs) do
    local stored = node.owner.model.stored[name]
    local number = stored and stored.tensor.data_type
    if number and not (stored.array and (types.dtype_of[number] or node.takes_widened[i])) then
      node:refuse("an input is %s, which is not supported", types.show(number))
    end
  end
  return run
end

local function note_last_reads(steps, graph)
  local last_step = {}
  for _, step in ipairs(steps) do
    for _, name in ipairs(Graph.reads_of(step.node)) do last_step[name] = last_step[name] and step end
    for _, name in ipairs(step.node.outputs) do last_step[name] = name ~= "" and step or nil end
  end
  for _, name in ipairs(graph.outputs) do last_step[name] = nil end
  for name, step in pairs(last_step) do table.insert(step.last_reads, name) end
end

---Refusals are added to the model's `problems`, and the result must then not be run.
---@param graph mx.onnx.ImportedGraph
---@return mx.onnx.Program
function program.new(graph)
  local steps, problems, input_names, output_names = {}, graph.model.problems, graph.inputs, graph.outputs
  for i, node in ipairs(graph.nodes) do
    local is_imported, run = errors.try(import_node, node)
    if not is_imported then
      problems:add(("%s: %s"):format(node.op, type(run) == "table" and run.reason or errors.reason(run)), node.name)
    end
    local is_pure = not (node.is_random or node.is_never_folded or next(node.graphs))
    steps[i] = { node = node, run = run, is_pure = is_pure, last_reads = {} }
  end
  for _, name in ipairs(output_names) do
    local number = graph.model.stored[name] and graph.model.stored[name].tensor.data_type
    if number and not types.dtype_of[number] then
      problems:add(("an output is %s, which is not supported"):format(types.show(number)), name)
    end
  end
  note_last_reads(steps, graph)
  return function(frame, inputs)
    local values, outer, outputs = frame.values, frame.node, { n = #output_names }
    for i, name in ipairs(input_names) do values[name] = inputs[i] end
    for _, step in ipairs(steps) do run_step(step, frame) end
    for i, name in ipairs(output_names) do outputs[i] = values[name] end
    for _, name in ipairs(input_names) do values[name] = nil end
    frame.node = outer
    return outputs
  end
end

return program
