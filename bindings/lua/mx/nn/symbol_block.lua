-- A symbol as a layer. Its variables, other than the inputs, are parameters under their own names.
local Block = require "mx.nn.block"
local Parameter = require "mx.nn.parameter"
local arguments = require "mx.internal.arguments"
local autograd = require "mx.autograd"
local core = require "mx.core"
local errors = require "mx.internal.errors"
local facts = require "mx.symbol.facts"
local model_file = require "mx.graph.model_file"
local nd = require "mx.nd"
local tables = require "mx.internal.tables"
local trace = require "mx.internal.trace"
local weights = require "mx.io.weights"

---@class nn.SymbolBlock: nn.Block
---@field symbol mx.Symbol
---@field _graph mx.BlockGraph
---@field _input_names string[] Which it keeps when it is exported as an .mxlua file.
---@overload fun(outputs: mx.Symbol|mx.Symbol[], inputs: any, params?: table<string, any>, ...): nn.SymbolBlock
local SymbolBlock = Block:extend "SymbolBlock"

---It has a metatable, so that the block does not search it for parameters.
---@class mx.BlockGraph
---@field flat userdata|table With its mutations in order.
---@field nodes mx.Node[]
---@field variables mx.Variable[]
---@field has_sources boolean Some node has no inputs, and so may owe its shape to inference.
---@field inputs mx.Variable[]
---@field labels mx.Variable[] Of loss heads, and not among the inputs: they only have to be there.
---@field parameters table<integer, nn.Parameter> By node.
---@field statistics table<integer, nn.Parameter[]> By the node that updates them.
---@field is_wide table<nn.Parameter, true> The parameters of such nodes.
---@field needs_label table<integer, string> By position, the outputs that are computed from a label that is missing.
---@field signature string? The input shapes that `shaped` was inferred for.
---@field checked string? The input shapes and dtypes that were last found to be ones that it was exported for.
---@field shaped userdata|table|nil
local BlockGraph = {}

---@param symbol mx.Symbol
---@return mx.BlockGraph
local function new_graph(symbol)
  local flat = core.symbols.flatten(symbol)
  flat:order_mutation "SymbolBlock"
  local graph = { flat = flat, nodes = flat:nodes(), variables = flat:variables() }
  graph.inputs, graph.labels, graph.parameters = {}, {}, {}
  for _, node in ipairs(graph.nodes) do
    graph.has_sources = graph.has_sources or node.op ~= "null" and #node.inputs == 0
  end
  return setmetatable(graph, BlockGraph)
end

---@param inputs any Names or variables: one, or a list.
---@return string[]
local function input_names(inputs)
  local names = {}
  local is_list = type(inputs) == "table" or core.symbols.is_symbol(inputs)
  for i, input in ipairs(is_list and inputs or { inputs }) do
    names[i] = core.symbols.is_symbol(input) and input.name or input
  end
  return names
end

---@param variable mx.Variable
---@param given nn.Parameter|mx.NDArray|nil One to share, or values to start from.
---@param takes_over? boolean The array is nobody else's, and so need not be copied.
---@return nn.Parameter
local function make_parameter(variable, given, takes_over)
  if Parameter:has_instance(given) then
    return given --[[@as nn.Parameter]]
  end
  local dtype = core.is_array(given) and given and given.dtype or variable.dtype or "float32"
  local parameter = Parameter {
    name = variable.name,
    shape = variable.shape,
    dtype = dtype,
    grad_req = variable.attrs.__grad_req__,
    lr_mult = tonumber(variable.attrs.__lr_mult__ or 1),
    wd_mult = tonumber(variable.attrs.__wd_mult__ or 1),
    init = require("mx.symbol.initializers").of(variable),
    differentiable = not (variable.is_aux or variable.attrs.__constant__) and dtype:find "float" ~= nil,
  }
  if given and takes_over and (given.stype == "default" or variable.attrs.__constant__) then
    parameter:_expect_shape(given.shape)
    parameter:_adopt(given --[[@as mx.NDArray]])
  elseif given then
    parameter:set_data(given)
  end
  return parameter
end

---@param graph mx.BlockGraph
---@param is_aux table<integer, boolean> By node.
local function find_statistics(graph, is_aux)
  graph.statistics, graph.is_wide = {}, {}
  for number, node in ipairs(graph.nodes) do
    local statistics = {}
    for _, input in ipairs(node.inputs) do
      statistics[#statistics + 1] = is_aux[input.node] and graph.parameters[input.node] or nil
    end
    graph.statistics[number] = statistics[1] and statistics
    for _, input in ipairs(facts.of(node).batch_norm and node.inputs or {}) do
      if graph.parameters[input.node] then graph.is_wide[graph.parameters[input.node]] = true end
    end
  end
end

---The inputs whose values a node reads going forward. A custom operator is taken for a loss head, by convention.
---@param node mx.Node
local function inputs_read(node)
  local info, read = facts.of(node), {}
  if info.loss_head or node.op == "Custom" then return { node.inputs[1] } end
  local lends_shape = tables.set(info.shape_inputs or {})
  for position, input in ipairs(node.inputs) do read[#read + 1] = not lends_shape[position] and input or nil end
  return read
end

---@param graph mx.BlockGraph
local function find_needs_of_labels(graph)
  local label_of = {}
  for _, label in ipairs(graph.labels) do label_of[label.node] = label.name end
  for number, node in ipairs(graph.nodes) do
    for _, input in ipairs(inputs_read(node)) do
      label_of[number] = label_of[number] or label_of[input.node]
    end
  end
  graph.needs_label = {}
  for i, head in ipairs(graph.flat:heads()) do graph.needs_label[i] = label_of[head.node] end
end

---@param outputs mx.Symbol|mx.Symbol[]
---@param inputs string|mx.Symbol|(string|mx.Symbol)[]
---@param params? table<string, nn.Parameter|mx.NDArray> Parameters to share or arrays to copy. Extra ones are ignored.
---@param takes_over? boolean For `imports`: the arrays become the parameters' own.
function SymbolBlock:init(outputs, inputs, params, takes_over)
  local who, variables = "SymbolBlock", require "mx.symbol.variables"
  self.symbol = require("mx.sym").Group(outputs)
  local graph = new_graph(self.symbol)
  local flat <close> = graph.flat:copy()
  flat:check_names(who)
  flat:infer_shapes(who, true)
  flat:infer_types(who, true) -- The inputs may come in any dtype.

  local all, names, order = flat:variables(), input_names(inputs), {}
  for i, name in ipairs(names) do
    order[name] = i
  end
  order = variables.arrange(who, "variable", all, order)
  local supplied, is_aux = weights.by_name("SymbolBlock's table of parameters", params or {}), {}
  for position, variable in ipairs(all) do
    local name = variable.name
    local field = name .. ((self[name] ~= nil or name == "_graph") and "_" or "")
    local given = supplied[name] or supplied[field]
    is_aux[variable.node] = variable.is_aux
    if order[position] then
      graph.inputs[order[position]] = variable
    elseif not given and variables.is_label(variable) then
      table.insert(graph.labels, variable)
    else
      local parameter = make_parameter(variable, given, takes_over)
      graph.parameters[variable.node], self[field] = parameter, parameter
      if field ~= name and parameter ~= given then parameter._saved_as = name end
    end
  end
  if #names == 0 or not graph.inputs[1] or #graph.inputs ~= #names then
    errors.raise("%s: expected the names of the inputs, each once, got %s", who, errors.show(inputs))
  end
  find_statistics(graph, is_aux)
  find_needs_of_labels(graph)
  self._graph, self._input_names = graph, names
end

---@param parameter nn.Parameter
---@return boolean
function SymbolBlock:_keeps_wide(parameter) return self._graph.is_wide[parameter] or false end

local IMPORTS = {
  { "symbol_file", arguments.string },
  { "input_names", arguments.either(arguments.string, arguments.list_of(arguments.string)), false },
  { "param_file", arguments.string, false },
  { "ctx", arguments.any, false },
  { "allow_missing", arguments.boolean, false },
  { "ignore_extra", arguments.boolean, false },
}

---Opens an exported or checkpointed model. An .mxlua file needs no other argument. MXNet's graph needs the names of its
---inputs, and without a parameter file it has to be initialized.
---@param ... any symbol_file, input_names, param_file, ctx, allow_missing, ignore_extra
---@return nn.SymbolBlock
function SymbolBlock.imports(...)
  local o = arguments.read("SymbolBlock.imports", IMPORTS, ...)
  local symbol, arrays = model_file.load(o.symbol_file)
  local names = o.input_names or require("mx.symbol.variables").pluck(model_file.inputs_of(symbol), "name")
  if not (o.input_names or names[1]) then
    errors.raise("SymbolBlock.imports: '%s' does not list its inputs, so expected 'input_names'", o.symbol_file)
  end
  local block = SymbolBlock(symbol, names, arrays, true)
  if arrays and o.ctx then block:collect_params():reset_ctx(o.ctx) end
  if o.param_file then
    block:load_parameters(o.param_file, o.ctx, o.allow_missing, o.ignore_extra, true, "saved")
  end
  return block
end

---A label that nothing else decides, such as a language model's, gets the shape of the first input.
---@param graph mx.BlockGraph
---@param shapes table<integer, integer[]> By the node of each variable whose shape is known.
---@return userdata|table flat A copy of the graph with every shape.
local function infer_shapes(graph, shapes)
  local who, flat = "SymbolBlock", graph.flat:copy()
  for node, shape in pairs(shapes) do flat:declare(node, who, shape) end
  flat:infer_shapes(who, true)
  local nodes = flat:nodes()
  for _, label in ipairs(graph.labels) do
    flat:declare(label.node, who, nodes[label.node].outputs[1].shape or shapes[graph.inputs[1].node])
  end
  flat:infer_shapes(who)
  return flat
end

---Refuses inputs for which a traced graph could be wrong.
---@param graph mx.BlockGraph
---@param given mx.NDArray[]
local function check_inputs(graph, given)
  local keys = {}
  for i, input in ipairs(graph.inputs) do
    keys[#keys + 1] = input.attrs.__signature__ and given[i].dtype .. tostring(given[i].shape)
  end
  if not keys[1] or graph.checked == table.concat(keys) then return end
  local flat <close> = graph.flat:copy()
  for i, input in ipairs(graph.inputs) do flat:declare(input.node, "SymbolBlock", given[i].shape, given[i].dtype) end
  flat:check_inputs "SymbolBlock"
  graph.checked = table.concat(keys)
end

---Completes the parameters that wait for their shapes.
---@param graph mx.BlockGraph
---@param arrays table<integer, mx.NDArray> The inputs, by node.
---@return userdata|table flat The graph, with its shapes if it needs them.
local function settle_shapes(graph, arrays)
  local shapes, signature, is_deferred = {}, {}, false
  for i, input in ipairs(graph.inputs) do
    shapes[input.node] = arrays[input.node].shape
    signature[i] = tostring(shapes[input.node])
  end
  for node, parameter in pairs(graph.parameters) do
    shapes[node], is_deferred = parameter.shape or nil, is_deferred or parameter.deferred
  end
  if not (is_deferred or graph.has_sources or graph.labels[1]) then
    return graph.flat
  elseif is_deferred or graph.signature ~= table.concat(signature) then
    graph.shaped = infer_shapes(graph, shapes)
    graph.signature = table.concat(signature)
    for _, variable in ipairs(graph.shaped:variables()) do
      local parameter = graph.parameters[variable.node]
      if parameter and parameter.deferred then
        parameter:set_shape(variable.shape)
      end
      for _, label in ipairs(graph.labels) do
        label.shape = label.node == variable.node and variable.shape or label.shape
      end
    end
  end
  return graph.shaped
end

---@param graph mx.BlockGraph
---@return table<integer, boolean> is_frozen By node: whether it must leave its statistics alone.
local function frozen_nodes(graph)
  local is_frozen = {}
  for node, statistics in pairs(graph.statistics) do
    for _, statistic in ipairs(statistics) do is_frozen[node] = is_frozen[node] or statistic.frozen end
  end
  return is_frozen
end

---@param graph mx.BlockGraph
---@param outputs any[]
---@return any[] outputs With false for those that were computed from the zeros that stand for a label.
local function without_guesses(graph, outputs)
  local has_answer = false
  for i, output in ipairs(outputs) do
    outputs[i] = not graph.needs_label[i] and output
    has_answer = has_answer or outputs[i]
  end
  if has_answer then return outputs end
  local advice = "make it an input, or use mx.model.predictions(symbol)"
  return errors.raise("the graph's outputs are computed from '%s': %s", graph.needs_label[1], advice)
end

---For an export, in which the zeros that stand for a label would fix the batch size, and later be trained towards.
---@param flat userdata|table
---@param arrays table<integer, mx.NDArray> For its variables, by node.
---@param ctx mx.Context
---@return mx.NDArray[] outputs
local function run_without_loss_heads(flat, arrays, ctx)
  local bare <close>, by_name, operands = flat:copy(), {}, {}
  for _, variable in ipairs(flat:variables()) do by_name[variable.name] = arrays[variable.node] end
  facts.decompose("export", bare, function(op) return op.loss_head end)
  for position, variable in ipairs(bare:variables()) do operands[position] = by_name[variable.name] end
  return bare:run(operands, ctx, {})
end

---@param ... mx.NDArray|mx.Symbol One for each input.
---@return any ... One for each output; false if it needs a label that is not among the inputs.
function SymbolBlock:forward(...)
  local graph, given, arrays, by_name = self._graph, table.pack(...), {}, {}
  if given.n ~= #graph.inputs then
    errors.raise("expected %d inputs, got %d", #graph.inputs, given.n)
  end
  for i, input in ipairs(graph.inputs) do
    arrays[input.node], by_name[input.name] = given[i], given[i]
    if not core.symbols.is_symbol(given[1]) then self:_shape_of(given[i]) end -- Refuses what is not an array.
  end
  if core.symbols.is_symbol(given[1]) then
    for node, parameter in pairs(graph.parameters) do
      local name, variable = graph.nodes[node].name, parameter:var()
      by_name[name] = variable.name ~= name and variable or nil
    end
    return self.symbol(by_name)
  elseif graph.labels[1] and autograd.is_recording() then
    local advice = "make it an input, or cut the loss off with get_internals()"
    errors.raise("the graph's own loss cannot be trained without '%s': %s", graph.labels[1].name, advice)
  end
  check_inputs(graph, given)
  local flat, ctx = settle_shapes(graph, arrays), given[1].ctx
  for node, parameter in pairs(graph.parameters) do
    arrays[node] = parameter:data()
  end
  for _, label in ipairs(graph.labels) do
    local dtype = given[1].dtype:find "float" and given[1].dtype or nil
    arrays[label.node] = nd.zeros(label.shape, { dtype = dtype, ctx = ctx })
  end
  if graph.labels[1] and trace.is_exporting() then
    return table.unpack(without_guesses(graph, run_without_loss_heads(flat, arrays, ctx)))
  end
  local operands = {}
  for position, variable in ipairs(graph.variables) do operands[position] = arrays[variable.node] end
  return table.unpack(without_guesses(graph, flat:run(operands, ctx, frozen_nodes(graph))))
end

return SymbolBlock
