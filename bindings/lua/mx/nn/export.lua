-- Block:export: traces a block's inference, and saves it as an .mxlua file or as MXNet's checkpoint.
local autograd = require "mx.autograd"
local casts = require "mx.internal.casts"
local core = require "mx.core"
local defer = require "mx.internal.defer"
local errors = require "mx.internal.errors"
local find_signatures = require "mx.nn.signatures"
local model = require "mx.model"
local model_file = require "mx.graph.model_file"
local sym = require "mx.sym"
local tables = require "mx.internal.tables"
local trace = require "mx.internal.trace"
local tree = require "mx.internal.tree"

---@param input table `{shape, dtype, ctx}` for an array, `{items}` for several, or else `{value}`.
---@param make fun(input: table): any Is called for each array, in the order of the graph's inputs.
local function build_argument(input, make)
  if input.shape then return make(input) end
  if not input.items then return input.value end
  local items = {}
  for _, key in ipairs(tree.ordered_keys(input.items)) do items[key] = build_argument(input.items[key], make) end
  return items
end

local function arrays_among(inputs)
  local found = {}
  for i = 1, inputs.n do build_argument(inputs[i], function(input) table.insert(found, input) end) end
  return found
end

---@class mx.ExportOptions
---@field shapes? integer[][] For the input arrays in order, in place of their own.
---@field is_for_mxlua? boolean The block may then write into arrays that outlive the call.

---@param block nn.Block
---@param inputs table Packed, each as for `build_argument`.
---@param options mx.ExportOptions
---@return mx.Symbol symbol, table[] ports For each variable, its name, and its array or its number among the arguments.
local function trace_inference(block, inputs, options)
  local recorder <close> = core.new_trace()
  local _ <close> = autograd.pause()
  local _ <close> = casts.suspend_narrowing()
  local count = 0
  local function stand_in(input)
    count = count + 1
    local shape = options.shapes and options.shapes[count] or input.shape
    return core.trace_argument(core.empty("export", shape, input.dtype, input.ctx))
  end
  return core.under(recorder, function()
    local arguments, outputs = {}, {}
    for i = 1, inputs.n do arguments[i] = build_argument(inputs[i], stand_in) end
    tree.map({ trace.as_export(block, table.unpack(arguments, 1, inputs.n)) }, function(value)
      outputs[#outputs + 1] = core.is_array(value) and value or nil
    end)
    if #outputs == 0 then errors.raise("export: %s returned no array", block.__name) end
    return core.traced_symbol(outputs, options.is_for_mxlua)
  end)
end

---@return string storage, integer first Where the array's elements start there.
local function locate(array)
  local storage, offset = core.place_of(array):match "^(.-)%+(%d+)"
  return storage, tonumber(offset) * 8 // tonumber(array.dtype:match "%d+" or 8)
end

---What a file says of a parameter, beyond its type. Freezing belongs to one training run, and is left out.
---@param parameter? nn.Parameter None for a constant.
---@return table<string, any>
local function training_tags(parameter)
  if not (parameter and parameter._differentiable) then return { __constant__ = "True" } end
  local tags = { __grad_req__ = (parameter._req_when_unfrozen or parameter.grad_req) == "null" and "null" or nil }
  for _, key in ipairs { "lr_mult", "wd_mult" } do tags[key] = parameter[key] ~= 1 and parameter[key] or nil end
  return tags
end

---Names the real arrays that a trace has reached, and makes their variables.
---@param block nn.Block
---@param is_for_mxlua? boolean
---@return fun(array: mx.NDArray, is_written: boolean): mx.Symbol symbol_of
---@return table<string, mx.NDArray> arrays Those that it has made variables for.
local function name_weights(block, is_for_mxlua)
  local parameters, names, by_storage, variables, arrays, count = block:collect_params(), {}, {}, {}, {}, 0
  for name, parameter in pairs(parameters) do
    local array = parameter._data
    if array and not names[core.place_of(array)] then
      names[core.place_of(array)] = name
      by_storage[locate(array)] = array
    end
  end

  local function variable_of(array)
    local name = names[core.place_of(array)]
    if variables[name] then return variables[name] end
    local tags = is_for_mxlua and training_tags(name and parameters[name]) or {}
    tags.shape, tags.dtype = array.shape, array.dtype
    tags.stype = tags.__constant__ and array.stype ~= "default" and array.stype or nil
    while not name do -- An imported model has its constants among its parameters.
      name, count = not parameters["constant" .. count] and "constant" .. count or nil, count + 1
    end
    variables[name], arrays[name] = sym.var(name, tags), array
    return variables[name]
  end

  -- A view of a parameter is taken in the graph, so that it follows the parameter when that is trained or loaded.
  return function(array, is_written)
    local storage, start = locate(array)
    local whole = is_for_mxlua and not (is_written or names[core.place_of(array)]) and by_storage[storage]
    local first = whole and start - select(2, locate(whole))
    if not whole or first < 0 or first + array.size > whole.size or array.size == 0 then return variable_of(array) end
    local variable = variable_of(whole)
    local name = ("%s_view%d"):format(variable.name, first)
    local part = variable:reshape { shape = { -1 }, name = name .. "_all" }
        :slice_axis { axis = 0, begin = first, ["end"] = first + array.size, name = name .. "_part" }
    name = name .. "_" .. table.concat(array.shape, "x")
    if array.ndim == 0 then return part:squeeze { name = name } end
    return part:reshape { shape = array.shape, name = name }
  end, arrays
end

---@class mx.TracedInput: mx.ListedInput
---@field argument integer Its number among the arrays that the block is given.
---@field dtype mx.Dtype

local export = {}

---@param block nn.Block
---@param inputs table As for `trace_inference`.
---@param options? mx.ExportOptions
---@return mx.Symbol symbol
---@return table<string, mx.NDArray> arrays Its parameters and constants.
---@return mx.TracedInput[] inputs Those that it uses.
function export.trace(block, inputs, options)
  options = options or {}
  local traced, ports = trace_inference(block, inputs, options)
  local used, is_written = tables.set(traced:list_inputs()), tables.set(traced:list_auxiliary_states())
  local variables, arguments, symbol_of, arrays = {}, {}, name_weights(block, options.is_for_mxlua)
  for _, port in ipairs(ports) do
    if used[port.name] and port.argument then table.insert(arguments, port) end
    if used[port.name] and port.array then variables[port.name] = symbol_of(port.array, is_written[port.name]) end
  end
  local examples, own_names = arrays_among(inputs), options.is_for_mxlua and block._input_names or {}
  for i, port in ipairs(arguments) do
    local name = own_names[port.argument] or #arguments == 1 and "data" or "data" .. port.argument - 1
    local dtype = examples[port.argument].dtype
    variables[port.name] = sym.var(name, { dtype = options.is_for_mxlua and dtype or nil })
    arguments[i] = { name = name, argument = port.argument, dtype = dtype }
  end
  local symbol, output_names = traced(variables), options.is_for_mxlua and block._output_names
  return output_names and model_file.with_output_names(symbol, output_names) or symbol, arrays, arguments
end

---Tracing runs `forward`, which may leave stand-ins in the fields of blocks, or in plain tables there.
---@param root nn.Block
---@return table undo Closing it puts back what those held.
local function preserve_fields(root)
  local saved, waiting = {}, {}
  root:apply(function(block) table.insert(waiting, block) end)
  while waiting[1] do
    local owner, fields = table.remove(waiting), {}
    saved[owner] = fields
    for key, value in next, owner do
      fields[key] = value
      if type(value) == "table" and not getmetatable(value) and not saved[value] then table.insert(waiting, value) end
    end
  end
  return defer(function()
    for owner, fields in pairs(saved) do
      for key in next, owner do rawset(owner, key, fields[key]) end
      for key, value in pairs(fields) do rawset(owner, key, value) end
    end
  end)
end

---How sums are written for MXNet depends on the inputs' dtypes, which the saved graph leaves open.
---@param symbol mx.Symbol
---@param arguments mx.TracedInput[]
---@return mx.Symbol
local function lower_for_mxnet(symbol, arguments)
  local flat <close>, dtypes = core.symbols.flatten(symbol), {}
  for _, argument in ipairs(arguments) do dtypes[argument.name] = argument.dtype end
  for _, variable in ipairs(flat:variables()) do flat:declare(variable.node, "export", nil, dtypes[variable.name]) end
  flat:lower_for_mxnet "export"
  return flat:symbol()
end

---A length of 1 broadcasts, and so may trace unlike any other. This makes it 2 where a block declares it free.
---@return integer[][]? shapes Nil if there is no such length.
local function without_ones(block, shapes)
  local wider, has_changed = {}, false
  for i, shape in ipairs(shapes) do
    local declared = (block._input_shapes or {})[i] or {}
    wider[i] = { table.unpack(shape) }
    for axis, length in ipairs(shape) do
      if length == 1 and (declared[axis] or 1) ~= 1 then wider[i][axis], has_changed = 2, true end
    end
  end
  return has_changed and wider or nil
end

local function takes(signatures, shapes)
  for i, signature in ipairs(signatures) do
    for axis, length in ipairs(signature) do
      if length >= 0 and length ~= shapes[i][axis] then return false end
    end
  end
  return true
end

---The graph that an .mxlua file holds.
---@param block nn.Block
---@param inputs table As for `trace_inference`.
---@return mx.Symbol symbol, table<string, mx.NDArray> arrays
---@return mx.TracedInput[] inputs With their shapes and signatures.
function export.trace_with_signatures(block, inputs)
  local shapes = {}
  for i, input in ipairs(arrays_among(inputs)) do shapes[i] = input.shape end
  local function tracer(given) return export.trace(block, inputs, { shapes = given, is_for_mxlua = true }) end
  local function trace_at(given)
    local symbol, arrays, listed = tracer(given)
    return find_signatures(tracer, given, symbol, arrays), symbol, arrays, listed
  end
  local wider, is_traced, signatures, symbol, arrays, listed = without_ones(block, shapes), false, nil, nil, nil, nil
  if wider then is_traced, signatures, symbol, arrays, listed = errors.try(trace_at, wider) end
  if not (is_traced and takes(signatures, shapes)) then signatures, symbol, arrays, listed = trace_at(shapes) end
  for _, input in ipairs(listed) do
    input.shape, input.signature = shapes[input.argument], signatures[input.argument]
  end
  return symbol, arrays, listed
end

---@param block nn.Block
---@param path string An .mxlua file, or else the prefix of MXNet's pair.
---@param epoch integer
function export.save(block, path, epoch)
  local inputs = rawget(block, "_last_inputs")
      or errors.raise("export: call the block once first, so that the shapes of its inputs are known")
  local _ <close> = preserve_fields(block)
  if model_file.is_named("export", path, epoch) then
    return model_file.save(path,
      export.trace_with_signatures(block, inputs))
  end
  for name, parameter in pairs(block:collect_params()) do
    if parameter.format then
      errors.raise("export: MXNet cannot read '%s' as %s; export an .mxlua file, or call nn.dequantize first", name,
        parameter.format)
    end
  end
  local states, symbol, arrays, arguments = {}, export.trace(block, inputs)
  for _, name in ipairs(symbol:list_auxiliary_states()) do states[name], arrays[name] = arrays[name], nil end
  model.save_checkpoint(path, epoch, lower_for_mxnet(symbol, arguments), arrays, states)
end

return export
