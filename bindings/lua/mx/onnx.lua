-- mx.onnx: opens ONNX models as blocks, and saves a network's inference as one.
local Block = require "mx.nn.block"
local Parameter = require "mx.nn.parameter"
local autograd = require "mx.autograd"
local convert = require "mx.onnx.export.convert"
local core = require "mx.core"
local errors = require "mx.internal.errors"
local message = require "mx.onnx.message"
local model = require "mx.model"
local model_file = require "mx.graph.model_file"
local nd = require "mx.nd"
local options = require "mx.internal.options"
local save = require "mx.onnx.save"
local tables = require "mx.internal.tables"
local typing = require "mx.onnx.export.typing"

---@class mx.onnx
local onnx = {}

---A length of -1, or a name in its place, is left free in the model. An input's first -1 is named "batch".
---@alias mx.onnx.Shape (integer|string)[]

---Opens a model as a block that trains, compiles and exports. If anything cannot be imported, one error lists it all.
---@param path string
---@return mx.onnx.Model net It takes its inputs in the graph's order or in one table by name, and gives each output.
function onnx.load(path) return require "mx.onnx.load".load(path) end

---@param params any
---@return table<string, mx.NDArray> arrays By plain name.
local function read_params(params)
  if type(params) == "string" then params = nd.load(params) end
  if type(params) ~= "table" then
    errors.raise("export_model: expected parameters by name, or a file of them, got %s", errors.show(params))
  end
  local arrays = {}
  for _, group in ipairs(type(params[1]) == "table" and params or { params }) do
    for key, value in pairs(group) do
      local array = Parameter:has_instance(value) and value:data() or value
      if type(key) ~= "string" or not core.is_array(array) then
        errors.raise("export_model: expected arrays by name, got %s under %s", errors.show(value), errors.show(key))
      end
      arrays[key:match "^arg:(.*)" or key:match "^aux:(.*)" or key] = array
    end
  end
  return arrays
end

---@param block nn.Block
---@param inputs mx.onnx.Inputs Gains the dtypes of the block's latest call.
---@return mx.onnx.Source
local function source_of_block(block, inputs)
  local names, latest = tables.sorted_keys(inputs.shapes), rawget(block, "_last_inputs") or {}
  for i in ipairs(names) do
    local name = #names == 1 and "data" or "data" .. i - 1
    if not inputs.shapes[name] then
      errors.raise("export_model: a block's inputs are 'data', or 'data0', 'data1' and so on; '%s' has no shape", name)
    end
    names[i], inputs.dtypes[name] = name, inputs.dtypes[name] or (latest[i] or {}).dtype
  end
  return function(shapes)
    local arguments = { n = #names }
    for i, name in ipairs(names) do
      arguments[i] = { shape = shapes[name], dtype = inputs.dtypes[name], ctx = (latest[i] or {}).ctx }
    end
    local symbol, arrays = require("mx.nn.export").trace(block, arguments)
    local used = tables.set(symbol:list_inputs())
    for _, name in ipairs(names) do
      if not used[name] then errors.raise("export_model: %s does not use its input '%s'", block.__name, name) end
    end
    return model.predictions(symbol, used), arrays
  end
end

---@param symbol mx.Symbol
---@param arrays table<string, mx.NDArray>
---@param inputs mx.onnx.Inputs
---@return mx.onnx.Source
local function source_of_symbol(symbol, arrays, inputs)
  local names, given = symbol:list_inputs(), {}
  for _, name in ipairs(names) do given[name] = inputs.shapes[name] or arrays[name] end
  for name in pairs(inputs.shapes) do
    if not given[name] then
      errors.raise("export_model: there is no input '%s'%s", name, errors.suggestion(name, names))
    end
  end
  local predictions = model.predictions(symbol, given)
  return function() return predictions, arrays end
end

---Writes a model for opset 17. Loss heads become their predictions, and labels vanish. If anything cannot be
---exported, one error lists it all and no file is written. An .mxlua file brings its own parameters and shapes,
---and a block from `load` is written as the graph that it came from.
---@param net mx.Symbol|nn.Block|string Or the path of a symbol's file, or of an .mxlua file.
---@param params table|string|nil Arrays by name, maybe after "arg:" or "aux:"; a list of such tables; or their file.
---@param input_shapes table<string, mx.onnx.Shape>? A block's inputs are "data", or "data0", "data1" and so on.
---@param path string
---@param settings? { input_types: table<string, mx.Dtype>?, output_names: string[]? } An input's dtype is otherwise
---inferred, or float32, and an output is named after its node.
---@return string path
function onnx.export_model(net, params, input_shapes, path, settings)
  settings = options.check("export_model", settings, { "input_types", "output_names" })
  if type(net) == "string" then
    local own_params
    net, own_params = model_file.load(net)
    params, input_shapes = params or own_params, input_shapes or model_file.shapes_of(model_file.inputs_of(net))
  end
  local is_imported = Block:has_instance(net) and rawget(net --[[@as table]], "_proto") ~= nil
  local inputs = typing.read_inputs(input_shapes or is_imported and {} or nil, settings.input_types)
  if type(path) ~= "string" then errors.raise("export_model: expected a path, got %s", errors.show(path)) end
  local _ <close> = autograd.pause()
  local arrays = read_params(params or {})
  local source
  if Block:has_instance(net) then
    if next(arrays) then errors.raise "export_model: a block brings its own parameters, so expected nil for them" end
    if is_imported then
      local message_of = require "mx.onnx.export.imported"
      save.model(path, message_of(net --[[@as mx.onnx.Model]], inputs, settings.output_names))
      return path
    end
    source = source_of_block(net --[[@as nn.Block]], inputs)
  elseif core.symbols.is_symbol(net) then
    source = source_of_symbol(net --[[@as mx.Symbol]], arrays, inputs)
  else
    return errors.raise("export_model: expected a symbol, its file or a block, got %s", errors.show(net))
  end
  local graph = convert(typing.infer(source, inputs), inputs)
  if Block:has_instance(net) then -- In the order of its arguments: data0, data1, ..., data10.
    table.sort(graph.inputs, function(a, b) return #a.name < #b.name or #a.name == #b.name and a.name < b.name end)
  end
  for i, output in ipairs(graph.outputs) do output.name = (settings.output_names or {})[i] or output.name end
  save.model(path, message(graph))
  return path
end

return onnx
