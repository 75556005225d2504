-- The importers of the operators that hold graphs. Each is run as `run(frame, inputs)`, and gives a list. Its control
-- flow is Lua's, so the tape and a compiled call see only the nodes that ran.
local axes = require "mx.np.axes"
local errors = require "mx.internal.errors"
local known = require "mx.onnx.load.known"
local nd = require "mx.nd"
local ports = require "mx.onnx.load.ports"
local program = require "mx.onnx.load.program"

local control = {} ---@type table<string, mx.onnx.Importer>

---@return mx.onnx.Program run, mx.onnx.ImportedGraph graph
local function subgraph(node, name, num_inputs, num_outputs)
  local graph = node.graphs[name] or node:refuse("the graph '%s' is missing", name)
  node:ignore(name)
  local run = program.new(graph)
  if #graph.inputs ~= num_inputs or #graph.outputs < num_outputs then
    node:refuse("expected '%s' to have %d inputs and %d outputs, got %d and %d", name, num_inputs, num_outputs,
      #graph.inputs, #graph.outputs)
  end
  return run, graph
end

function control.If(node)
  local if_true = subgraph(node, "then_branch", 0, #node.outputs)
  local if_false = subgraph(node, "else_branch", 0, #node.outputs)
  if not node:has(1) then node:refuse "it has no condition" end
  return function(frame, inputs) return (known.number(inputs[1]) ~= 0 and if_true or if_false)(frame, {}) end
end

---What the turns of a loop have given for one output, along a new axis. With no turns, only its declared type is left.
local function stack(frame, items, axis, port)
  for i, item in ipairs(items) do items[i] = known.on(item, frame.ctx) end
  if items[1] then return nd.stack(items, { axis = axis }) end
  local declared, shape = ports.describe(port), {}
  if not declared.dtype then errors.raise("it made no turn, and the type of %s is unknown", errors.show(port.name)) end
  for i, length in ipairs(declared.shape or {}) do shape[i] = ports.fixed(length) or 0 end
  table.insert(shape, declared.shape and axis % (#shape + 1) + 1 or 1, 0)
  return nd.zeros(shape, { dtype = declared.dtype, ctx = frame.ctx })
end

local function empty_lists(count)
  local lists = {}
  for i = 1, count do lists[i] = {} end
  return lists
end

function control.Loop(node)
  local num_states = math.max(#node.inputs - 2, 0)
  local body, graph = subgraph(node, "body", 2 + num_states, 1 + math.max(num_states, #node.outputs))
  local num_scans, yes = #graph.outputs - 1 - num_states, known.array(1, "bool")
  if not (node:has(1) or node:has(2)) and graph.outputs[1] == graph.inputs[2] then node:refuse "it never ends" end
  return function(frame, state)
    local turns, goes_on, scans = known.number(state[1]) or math.maxinteger, state[2] or yes, empty_lists(num_scans)
    local reads_condition = node:has(2) or not node:has(1) -- A count alone makes it a `for` loop.
    for turn = 0, turns - 1 do
      if reads_condition and known.number(goes_on) == 0 then break end
      state[1], state[2] = known.array(turn, "int64"), goes_on
      local results = body(frame, state)
      goes_on = results[1]
      table.move(results, 2, 1 + num_states, 3, state)
      for i, scan in ipairs(scans) do scan[#scan + 1] = results[1 + num_states + i] end
    end
    local outputs = table.move(state, 3, 2 + num_states, 1, {})
    for i, scan in ipairs(scans) do
      outputs[num_states + i] = stack(frame, scan, 0, graph.output_ports[1 + num_states + i])
    end
    return outputs
  end
end

local function sample_of(x, i) return axes.drop(axes.slice(x, 0, i - 1, i), { 0 }) end

local function reversed(list)
  local backwards = {}
  for i, value in ipairs(list) do backwards[#list + 1 - i] = value end
  return backwards
end

---Splits once, as the gradient of each slice of its own would be as large as the whole.
local function unstack(x, axis)
  axis = axes.resolve(axis, x.ndim)
  local length, items = x.shape[axis + 1], {}
  local function halve(part, count)
    if count == 1 then return table.insert(items, axes.drop(part, { axis })) end
    halve(axes.slice(part, axis, 0, count // 2), count // 2)
    halve(axes.slice(part, axis, count // 2, count), count - count // 2)
  end
  if length > 0 then halve(x, length) end
  return items
end

local function list_of(node, name, count)
  local list = node:ints(name, {})
  if list[1] and #list ~= count then node:refuse("expected %d items in '%s', got %d", count, name, #list) end
  return setmetatable({ table.unpack(list) }, { __index = function() return 0 end })
end

---@return fun(frame: mx.onnx.Frame, inputs: table, length?: integer): table scan Over the first `length` items.
local function scanner(node, num_inputs, directions_name)
  local num_scanned = node:int "num_scan_inputs"
  local num_states = num_inputs - num_scanned
  if num_scanned < 1 or num_states < 0 then node:refuse("it cannot scan %d of %d inputs", num_scanned, num_inputs) end
  local body, graph = subgraph(node, "body", num_inputs, math.max(num_states, #node.outputs))
  local num_scans = #graph.outputs - num_states
  local in_axes, directions = list_of(node, "scan_input_axes", num_scanned), list_of(node, directions_name, num_scanned)
  local out_axes = list_of(node, "scan_output_axes", num_scans)
  local out_directions = list_of(node, "scan_output_directions", num_scans)
  return function(frame, state, length)
    local sources, scans = {}, empty_lists(num_scans)
    for i = 1, num_scanned do
      local items = unstack(state[num_states + i], in_axes[i])
      if length then items = table.move(items, 1, math.min(length, #items), 1, {}) end
      sources[i] = directions[i] == 0 and items or reversed(items)
      if #items ~= #sources[1] then
        errors.raise("expected inputs of one length, got %d and %d", #sources[1], #items)
      end
    end
    for turn = 1, #sources[1] do
      for i, source in ipairs(sources) do state[num_states + i] = source[turn] end
      state = body(frame, state)
      for i, scan in ipairs(scans) do scan[turn] = state[num_states + i] end
    end
    for i, scan in ipairs(scans) do
      local port = graph.output_ports[num_states + i]
      state[num_states + i] = stack(frame, out_directions[i] == 0 and scan or reversed(scan), out_axes[i], port)
    end
    return state
  end
end

local function padded(y, length)
  if #y == length then return y end
  local zeros = nd.zeros({ length - #y, table.unpack(y.shape, 2) }, { dtype = y.dtype, ctx = y.ctx })
  return nd.concat({ y, zeros }, { dim = 0 })
end

---Opset 8 scans each sample of a batch by itself, as far as its length, and pads the results with zeros.
local function scan_batches(node)
  local num_inputs = #node.inputs - 1
  local scan, num_states = scanner(node, num_inputs, "directions"), num_inputs - node:int "num_scan_inputs"
  return function(frame, inputs)
    local lengths, outputs, last = known.list(inputs[1]), empty_lists(#node.outputs), inputs[1 + num_inputs]
    for sample = 1, #last do
      local own = {}
      for i = 1, num_inputs do own[i] = sample_of(inputs[1 + i], sample) end
      local results = scan(frame, own, lengths and lengths[sample])
      for i, output in ipairs(outputs) do
        local y = known.on(results[i], frame.ctx)
        output[sample] = i > num_states and padded(y, last.shape[2]) or y
      end
    end
    for i, output in ipairs(outputs) do outputs[i] = nd.stack(output) end
    return outputs
  end
end

function control.Scan(node)
  return node.opset < 9 and scan_batches(node) or scanner(node, #node.inputs, "scan_input_directions")
end

function control.SequenceMap(node)
  local body = subgraph(node, "body", #node.inputs, #node.outputs)
  return function(frame, inputs)
    local outputs = empty_lists(#node.outputs)
    for position = 1, #inputs[1] do
      local own = {}
      for i, input in ipairs(inputs) do
        if type(input) == "table" and #input ~= #inputs[1] then errors.raise "expected sequences of one length" end
        own[i] = type(input) == "table" and input[position] or input
      end
      local results = body(frame, own)
      for i, output in ipairs(outputs) do output[position] = known.on(results[i], frame.ctx) end
    end
    return outputs
  end
end

return control
