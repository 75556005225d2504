-- Shows what is in a file of arrays, or in a model.
local Model = require "vm.tools.support.model"
local checkpoint = require "vm.tools.support.checkpoint"
local describe_arrays = require "vm.tools.support.statistics"
local errors = require "mx.internal.errors"
local layers = require "mx.viz.layers"
local model_file = require "mx.graph.model_file"
local mx = require "mx"
local tables = require "mx.internal.tables"
local terminal = require "mx.internal.terminal"
local words = require "vm.tools.support.words"

local json, printable, grouped = mx.json, terminal.printable, terminal.grouped

local flags = mx.flags.parse([[
Lists the arrays in a .params, .safetensors, .gguf, .npy, .npz or PyTorch file, with their ranges and any NaNs.
Given a model's .mxlua or .onnx file, graph, prefix or folder, lists its layers, parameters, FLOPs, planned memory and
unsupported operators.]], {
  operands = "FILE",
  { "shape", "", "of the input, as in 1,3,224,224 or 'ids=1,128 mask=1,128'", value = "SHAPE" },
  Model.EPOCH,
  { "json", false, "print JSON" },
  { "dot", false, "print the graph for Graphviz" },
})
if flags.json and flags.dot then words.refuse "expected --json or --dot, got both" end

local function print_rows(rows, alignment) print(table.concat(terminal.columns(rows, alignment), "\n")) end

local function flaws_of(array)
  local flaws = {}
  flaws[#flaws + 1] = array.nans > 0 and grouped(array.nans) .. " NaN" or nil
  flaws[#flaws + 1] = array.infinities > 0 and grouped(array.infinities) .. " infinite" or nil
  return table.concat(flaws, ", ")
end

local function inspect_arrays(path)
  local loaded, metadata = mx.nd.load(path)
  local report = { file = printable(path), arrays = describe_arrays(loaded), elements = 0, metadata = metadata }
  local rows, flawed = { { "name", "shape", "dtype", "min", "max", "mean" } }, 0
  local function figure(number)
    return number and (math.type(number) == "float" and "%.4g" or "%d"):format(number) or ""
  end
  for i, array in ipairs(report.arrays) do
    local flaws, dtype = flaws_of(array), array.dtype or array.problem and "unread" or "absent"
    if array.stype and array.stype ~= "default" then dtype = dtype .. " " .. array.stype end
    rows[i + 1] = { array.name, array.shape and errors.shape(array.shape) or "", dtype, figure(array.min),
      figure(array.max), figure(array.mean), terminal.paint("red", array.problem or flaws) }
    report.elements, flawed = report.elements + (array.size or 0), flawed + (flaws ~= "" and 1 or 0)
  end
  if flags.json then return print(json.encode(report, { indent = 2 })) end
  print_rows(rows, "lllrrrl")
  local warning = flawed > 0 and terminal.paint("red", ("; %d with NaN or infinity"):format(flawed)) or ""
  print(("\n%d array%s, %s elements%s"):format(#rows - 1, #rows == 2 and "" or "s", grouped(report.elements), warning))
  for _, key in ipairs(tables.sorted_keys(metadata or {})) do
    local value = metadata[key]
    print(printable(key .. ": " .. (type(value) == "string" and value or errors.show(value))))
  end
end

---@param file file*
---@return string text, integer? version Of an .mxlua file, whose layout docs/files.md gives.
local function read_graph_text(file)
  local head = file:read(32)
  if not head:find "^\x89MXLUA" then return ((head .. file:read "a"):gsub("^\xEF\xBB\xBF", "")) end
  local version, length = ("<I4 xxxx xxxxxxxx I8"):unpack(head, 9)
  assert(length <= file:seek "end" and file:seek("set", #head))
  return file:read(length), version
end

---What the text of a graph says, which is all that is known of one with operators that we lack.
---@return table? report Nil if it is not a graph at all.
local function read_graph(path)
  local file <close> = assert(io.open(path, "rb"))
  local is_graph, report = pcall(function()
    local text, version = read_graph_text(file)
    local graph, is_known, lacking = json.decode(text), { null = true, _store = version ~= nil }, {}
    for _, name in ipairs(mx.ops.list()) do is_known[name] = name ~= "Custom" end
    local found = { graph = printable(path), layers = json.list(), inputs = json.list(), outputs = json.list() }
    for _, node in ipairs(graph.nodes) do
      local name, op = printable(node.name), printable(node.op)
      local custom = (node.attrs or node.attr or node.param or {}).op_type
      if op ~= "null" then
        table.insert(found.layers, { name = name, type = op })
      elseif not layers.is_named_like_a_weight(name) then
        table.insert(found.inputs, { name = name })
      end
      if not is_known[op] then lacking[custom and ("%s (%s)"):format(op, printable(custom)) or op] = true end
    end
    for i, head in ipairs(graph.heads) do found.outputs[i] = { name = printable(graph.nodes[head[1] + 1].name) } end
    found.format_version = version
    local stamp = not version and ((graph.attrs or {}).mxnet_version or {})[2] or nil
    found.version = stamp and ("%d.%d.%d"):format(stamp // 10000, stamp // 100 % 100, stamp % 100)
    if next(lacking) and pcall(model_file.load, path) then lacking = {} end -- MXNet's fused nodes are read.
    found.unsupported = json.list(tables.sorted_keys(lacking))
    return found
  end)
  return is_graph and report or nil
end

local function check_weights(report, model)
  local is_used, unused = tables.set(model.saved:list_inputs()), json.list()
  for _, name in ipairs(tables.sorted_keys(model.arrays)) do
    unused[#unused + 1] = not is_used[name] and printable(name) or nil
  end
  report.missing, report.unused, report.not_finite = json.list(), unused, json.list()
  for i, name in ipairs(model.missing) do report.missing[i] = printable(name) end
  for _, array in ipairs(describe_arrays(model.arrays)) do
    report.not_finite[#report.not_finite + 1] = flaws_of(array) ~= "" and array.name or nil
  end
end

---@return mx.Symbol symbol The saved graph if its labels' shapes follow from these, or else its predictions.
local function symbol_for(model, shapes)
  return pcall(model.saved.infer_shape, model.saved, shapes) and model.saved or model.symbol
end

local function measure(report, model, shapes)
  local outputs, problem = model:try(shapes)
  if not outputs then errors.raise("%s", problem) end
  local summary = mx.viz.summary(symbol_for(model, shapes), shapes)
  local graph = mx.graph.new(model.symbol):apply("InferShape", { shapes = shapes })
  if model.weights_file then
    graph = graph:apply("InferType", { dtypes = model:with_weights("dtype", {}), partial = true })
  end
  local plan = graph:apply "PlanMemory":attr "memory_plan"
  local function plain(shape) return json.list { table.unpack(shape) } end
  for i, input in ipairs(report.inputs) do input.shape = plain(graph.attrs.shapes[model.inputs[i]]) end
  for i, output in ipairs(report.outputs) do output.shape = plain(outputs[i]) end
  report.layers = json.list()
  for i, layer in ipairs(summary.layers) do
    local row = { name = printable(layer.name), type = layer.type, parameters = layer.params, flops = layer.flops }
    row.shapes = json.list()
    for k, shape in ipairs(layer.shapes) do row.shapes[k] = plain(shape) end
    report.layers[i] = row
  end
  report.parameters, report.flops = summary.params, summary.flops
  report.planned_bytes, report.unshared_bytes = plan.planned_bytes, plan.unshared_bytes
  return summary
end

local function print_model(report, summary)
  local rows = { { "layer", "type" } }
  for i, layer in ipairs(report.layers) do rows[i + 1] = { layer.name, layer.type } end
  if summary then print(summary) else print_rows(rows) end
  rows = { {} }
  local function add(key, text) rows[#rows + 1] = text and text ~= "" and { key, text } or nil end
  add("graph", report.graph)
  add("version", report.opset and ("ONNX opset %d, from %s"):format(report.opset, report.producer)
    or report.format_version and ".mxlua " .. report.format_version
    or report.version and "MXNet " .. report.version or "none stated, as before MXNet 0.9")
  add("weights", report.weights or "none found")
  for _, kind in ipairs { "input", "output" } do
    for _, port in ipairs(report[kind .. "s"]) do
      local note = kind == "input" and port.shape and report.shapes_are_guessed and ", a guess: --shape sets it" or ""
      if port.dtype then note = (" %s%s"):format(port.dtype, note) end
      if port.takes then
        note = ("%s; it %s (%s)"):format(note, kind == "input" and "takes" or "is",
          table.concat(port.takes, ", "))
      end
      add(kind, port.name .. (port.shape and " " .. errors.shape(port.shape) or "") .. note)
    end
  end
  add("parameters", report.parameters and grouped(report.parameters))
  add("FLOPs", report.flops and grouped(report.flops))
  add("memory", report.planned_bytes and ("%s bytes planned for intermediates, of %s unshared"):format(
    grouped(report.planned_bytes), grouped(report.unshared_bytes)))
  add("missing weights", terminal.paint("red", Model.list(report.missing or {})))
  add("unused weights", Model.list(report.unused or {}))
  add("NaN or infinity", terminal.paint("red", Model.list(report.not_finite or {})))
  add("unsupported", report.unsupported[1] and terminal.paint("red", table.concat(report.unsupported, ", ")) or "none")
  print_rows(rows)
  if report.untraced then return print("\n" .. report.untraced) end
  if not summary and not report.unsupported[1] then print "\n--shape adds shapes, parameters, FLOPs and memory." end
end

local function describe_listed_inputs(report, model)
  local shapes = model_file.shapes_of(model.listed)
  if not shapes then return end
  local dtypes, position = model.symbol:infer_type_partial {}, {}
  for i, name in ipairs(model.symbol:list_arguments()) do position[name] = i end
  for i, input in ipairs(model.listed) do
    report.inputs[i].dtype = dtypes[position[input.name]] or nil
    report.inputs[i].takes = input.signature and json.list(shapes[input.name])
  end
end

local function inspect_model(name, graph_file, weights_file)
  local report, summary = read_graph(graph_file), nil
  if flags.dot or not (report and report.unsupported[1]) then
    local model = Model.open(name, flags)
    local shapes, is_guess = model:input_shapes(flags.shape)
    if flags.dot then
      return print(mx.viz.plot_network(shapes and symbol_for(model, shapes) or model.saved, { shape = shapes }))
    end
    report = report or errors.raise("cannot read '%s' as a graph", graph_file)
    report.inputs, report.outputs = json.list(), json.list()
    for i, input in ipairs(model.inputs) do report.inputs[i] = { name = printable(input) } end
    describe_listed_inputs(report, model)
    for i, output in ipairs(model.symbol:list_outputs()) do report.outputs[i] = { name = printable(output) } end
    if weights_file then check_weights(report, model) end
    if shapes then summary, report.shapes_are_guessed = measure(report, model, shapes), is_guess end
  elseif report.format_version then
    mx.nd.load(graph_file) -- An unknown operator may be a sign of damage, or of a later version.
  end ---@cast report table
  report.weights = weights_file and printable(weights_file)
  if flags.json then print(json.encode(report, { indent = 2 })) else print_model(report, summary) end
end

local function describe_ports(list)
  local described = json.list()
  for i, port in ipairs(list) do
    local takes = port.shape and json.list()
    for axis, length in ipairs(port.shape or {}) do takes[axis] = math.type(length) and length or printable(length) end
    described[i] = { name = printable(port.name), dtype = port.dtype, takes = takes }
  end
  return described
end

---@param survey mx.onnx.Survey
local function describe_onnx(path, survey)
  local proto, report = survey.proto, { graph = printable(path), weights = printable(path), opset = 0 }
  report.producer, report.layers, report.unsupported = printable(proto.producer_name or "?"), json.list(), json.list()
  report.inputs, report.outputs = describe_ports(survey.inputs), describe_ports(survey.outputs)
  for _, opset in ipairs(proto.opset_import) do
    if (opset.domain or "") == "" or opset.domain == "ai.onnx" then report.opset = opset.version or 0 end
  end
  for i, node in ipairs(proto.graph.node) do
    report.layers[i] = { name = printable(node.name or node.output[1] or ""), type = printable(node.op_type or "") }
  end
  for i, problem in ipairs(survey.problems) do report.unsupported[i] = printable(problem) end
  return report
end

---@param model tools.OnnxModel
---@return mx.Summary? summary If there are shapes at which it can be traced.
local function measure_onnx(report, model)
  report.parameters, report.not_finite = 0, json.list()
  for _, array in ipairs(describe_arrays(model.arrays)) do
    report.parameters = report.parameters + array.size
    if flaws_of(array) ~= "" then table.insert(report.not_finite, array.name) end
  end
  local shapes, is_guess = model:input_shapes(flags.shape)
  if not shapes then return nil end
  model:check(shapes)
  local is_traced, graph = pcall(model.traced, model, shapes)
  report.untraced = not is_traced and printable(errors.reason(graph)) or nil
  if not is_traced or #graph.inputs < #model.inputs then return nil end
  report.shapes_are_guessed = is_guess
  return measure(report, graph, shapes)
end

local function inspect_onnx(path)
  local Onnx = require "vm.tools.support.onnx"
  if flags.dot then
    local model = Onnx.open(path, flags)
    local shapes = model:require_shapes(flags.shape)
    return print(mx.viz.plot_network(model:traced(shapes).symbol, { shape = shapes }))
  end
  local survey = require "mx.onnx.load".survey(path)
  local report = describe_onnx(path, survey)
  local summary = survey.net and measure_onnx(report, Onnx.open(path, flags, survey.net))
  if flags.json then print(json.encode(report, { indent = 2 })) else print_model(report, summary) end
end

local name = flags[1]
if checkpoint.kind_of(name) == "file" and not flags.dot and flags.shape == "" then return inspect_arrays(name) end
local graph_file, weights_file = checkpoint.find(name, Model.epoch_of(flags))
if graph_file and checkpoint.is_onnx(graph_file) then return inspect_onnx(graph_file) end
if graph_file then return inspect_model(name, graph_file, weights_file) end
if flags.dot then errors.raise("--dot needs a graph, and there is none beside '%s'", weights_file) end
inspect_arrays(weights_file)
