-- A symbol as a layer. Its variables, other than the inputs, are parameters under their own names.
local Block = require "mx.nn.block"
local Parameter = require "mx.nn.parameter"
local arguments = require "mx.arguments"
local autograd = require "mx.autograd"
local core = require "mx.core"
local errors = require "mx.errors"
local nd = require "mx.nd"

---@class nn.SymbolBlock: nn.Block
---@field symbol mx.Symbol
---@field _graph mx.BlockGraph
---@overload fun(outputs: mx.Symbol|mx.Symbol[], inputs: any, params?: table<string, any>): nn.SymbolBlock
local SymbolBlock = Block:extend "SymbolBlock"

---It has a metatable, so that the block does not search it for parameters.
---@class mx.BlockGraph
---@field interpreter mx.Interpreter
---@field inputs mx.Variable[]
---@field labels mx.Variable[] Of loss heads, and not among the inputs: they only have to be there.
---@field parameters table<integer, nn.Parameter> By node.
---@field signature string? The input shapes that `shaped` was inferred for.
---@field shaped userdata|table|nil
local BlockGraph = {}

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
---@return nn.Parameter
local function make_parameter(variable, given)
  if Parameter:has_instance(given) then
    return given --[[@as nn.Parameter]]
  end
  local dtype = core.is_array(given) and given and given.dtype or variable.dtype or "float32"
  local parameter = Parameter {
    name = variable.name,
    shape = variable.shape,
    dtype = dtype,
    lr_mult = tonumber(variable.attrs.__lr_mult__ or 1),
    wd_mult = tonumber(variable.attrs.__wd_mult__ or 1),
    init = require("mx.symbol.initializers").of(variable),
    differentiable = not variable.is_aux and dtype:find "float" ~= nil,
  }
  if given then
    parameter:set_data(given)
  end
  return parameter
end

---@param outputs mx.Symbol|mx.Symbol[]
---@param inputs string|mx.Symbol|(string|mx.Symbol)[]
---@param params? table<string, nn.Parameter|mx.NDArray> Parameters to share or arrays to copy. Extra ones are ignored.
function SymbolBlock:init(outputs, inputs, params)
  local who, variables = "SymbolBlock", require "mx.symbol.variables"
  self.symbol = require("mx.sym").Group(outputs)
  local interpreter = require("mx.symbol.interpreter").new(self.symbol)
  local flat <close> = interpreter.flat:copy()
  flat:check_names(who)
  flat:infer_shapes(who, true)
  flat:infer_types(who, false, true)

  local graph = setmetatable({ interpreter = interpreter, inputs = {}, labels = {}, parameters = {} }, BlockGraph)
  local all, names, order = flat:variables(), input_names(inputs), {}
  for i, name in ipairs(names) do
    order[name] = i
  end
  order = variables.arrange(who, "variable", all, order)
  for position, variable in ipairs(all) do
    local given = params and rawget(params, variable.name)
    if order[position] then
      graph.inputs[order[position]] = variable
    elseif not given and variables.is_label(variable) then
      table.insert(graph.labels, variable)
    else
      local parameter = make_parameter(variable, given)
      local is_taken = self[variable.name] ~= nil or variable.name == "_graph"
      graph.parameters[variable.node], self[variable.name .. (is_taken and "_" or "")] = parameter, parameter
    end
  end
  if #names == 0 or not graph.inputs[1] or #graph.inputs ~= #names then
    errors.raise("%s: expected the names of the inputs, each once, got %s", who, errors.show(inputs))
  end
  self._graph = graph
end

local IMPORTS = {
  { "symbol_file", arguments.string },
  { "input_names", arguments.either(arguments.string, arguments.list_of(arguments.string)) },
  { "param_file", arguments.string, false },
  { "ctx", arguments.any, false },
  { "allow_missing", arguments.boolean, false },
  { "ignore_extra", arguments.boolean, false },
}

---Opens an exported or checkpointed model. Without a parameter file, it has to be initialized.
---@param ... any symbol_file, input_names, param_file, ctx, allow_missing, ignore_extra
---@return nn.SymbolBlock
function SymbolBlock.imports(...)
  local o = arguments.read("SymbolBlock.imports", IMPORTS, ...)
  local block = SymbolBlock(require("mx.sym").load(o.symbol_file), o.input_names)
  if o.param_file then
    block:load_parameters(o.param_file, o.ctx, o.allow_missing, o.ignore_extra, true, "saved")
  end
  return block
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
  if not (is_deferred or graph.interpreter.has_sources or graph.labels[1]) then
    return graph.interpreter.flat
  elseif is_deferred or graph.signature ~= table.concat(signature) then
    graph.shaped = graph.interpreter:infer(shapes, graph.labels, shapes[graph.inputs[1].node])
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

---@param ... mx.NDArray|mx.Symbol One for each input.
---@return any ... One for each output.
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
    return self.symbol(by_name)
  elseif graph.labels[1] and autograd.is_recording() then
    local advice = "make it an input, or cut the loss off with get_internals()"
    errors.raise("the graph's own loss cannot be trained without '%s': %s", graph.labels[1].name, advice)
  end
  local flat, ctx = settle_shapes(graph, arrays), given[1].ctx
  for node, parameter in pairs(graph.parameters) do
    arrays[node] = parameter:data()
  end
  for _, label in ipairs(graph.labels) do
    local dtype = given[1].dtype:find "float" and given[1].dtype or nil
    arrays[label.node] = nd.zeros(label.shape, { dtype = dtype, ctx = ctx })
  end
  return table.unpack(graph.interpreter:run(flat, arrays, ctx))
end

return SymbolBlock
