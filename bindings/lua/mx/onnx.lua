-- mx.onnx: saves a network's inference as an ONNX model.
local Block = require "mx.nn.block"
local Parameter = require "mx.nn.parameter"
local autograd = require "mx.autograd"
local convert = require "mx.onnx.convert"
local core = require "mx.core"
local errors = require "mx.errors"
local message = require "mx.onnx.message"
local model = require "mx.model"
local nd = require "mx.nd"
local options = require "mx.options"
local sym = require "mx.sym"
local typing = require "mx.onnx.typing"

---@class mx.onnx
local onnx = {}

---A length of -1, or a name in its place, is left free in the model. An input's first -1 is named "batch".
---@alias mx.onnx.Shape (integer|string)[]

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

---Traces a block at two sets of free lengths, since a length that `forward` reads would end up fixed in the graph.
---@param block nn.Block
---@param inputs mx.onnx.Inputs
---@return mx.Symbol, table<string, mx.NDArray>
local function trace_block(block, inputs)
  local traces, names = {}, options.sorted_keys(inputs.shapes)
  table.sort(names, function(a, b) return #a < #b or #a == #b and a < b end)
  for i, name in ipairs(names) do
    if name ~= (#names == 1 and "data" or "data" .. i - 1) then
      errors.raise("export_model: a block's inputs are 'data', or 'data0', 'data1' and so on; got '%s'", name)
    end
  end
  typing.try_samples(inputs, 2, function(shapes)
    local arguments, latest = { n = #names }, rawget(block, "_last_inputs") or {}
    for i, name in ipairs(names) do
      local like = latest[i] or {}
      arguments[i] = { shape = shapes[name], dtype = inputs.dtypes[name] or like.dtype, ctx = like.ctx }
      inputs.dtypes[name] = arguments[i].dtype
    end
    traces[#traces + 1] = { require("mx.nn.export").trace(block, arguments) }
  end)
  local first, second = traces[1][1], (traces[2] or traces[1])[1]
  local theirs = second:attr_dict()
  for name, attrs in pairs(first:attr_dict()) do
    for key, text in pairs(attrs) do
      if (theirs[name] or {})[key] ~= text then
        errors.raise("export_model: %s puts a free length into '%s' of node '%s'; fix the length, or write `forward` "
          .. "with reshape's 0 and -1 and the *_like operators", block.__name, key, name)
      end
    end
  end
  return first, traces[1][2]
end

---Writes a model for opset 17. Loss heads become their predictions, and labels vanish. If anything cannot be
---exported, one error lists it all and no file is written.
---@param net mx.Symbol|nn.Block|string Or the path of a symbol's file.
---@param params table|string|nil Arrays by name, maybe after "arg:" or "aux:"; a list of such tables; or their file.
---@param input_shapes table<string, mx.onnx.Shape> A block's inputs are "data", or "data0", "data1" and so on.
---@param path string
---@param settings? { input_types: table<string, mx.Dtype>? } An input's dtype is otherwise inferred, or float32.
---@return string path
function onnx.export_model(net, params, input_shapes, path, settings)
  local inputs = typing.read_inputs(input_shapes, options.check("export_model", settings, { "input_types" }).input_types)
  if type(path) ~= "string" then errors.raise("export_model: expected a path, got %s", errors.show(path)) end
  local _ <close> = autograd.pause()
  local symbol, arrays = type(net) == "string" and sym.load(net) or net, read_params(params or {})
  if Block:has_instance(net) then
    if next(arrays) then errors.raise "export_model: a block brings its own parameters, so expected nil for them" end
    symbol, arrays = trace_block(net --[[@as nn.Block]], inputs)
  elseif not core.symbols.is_symbol(symbol) then
    errors.raise("export_model: expected a symbol, its file or a block, got %s", errors.show(net))
  end ---@cast symbol mx.Symbol

  local names, given = symbol:list_inputs(), {}
  for _, name in ipairs(names) do given[name] = inputs.shapes[name] or arrays[name] end
  for name in pairs(inputs.shapes) do
    if not given[name] then
      errors.raise("export_model: there is no input '%s'%s", name, options.hint(name, names))
    end
  end
  core.save_onnx(path, message(convert(model.predictions(symbol, given), arrays, inputs)))
  return path
end

return onnx
