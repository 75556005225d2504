-- mx.model: MXNet's checkpoints, which are PREFIX-symbol.json and PREFIX-0001.params, and .mxlua files.
local core = require "mx.core"
local errors = require "mx.internal.errors"
local initializers = require "mx.symbol.initializers"
local model_file = require "mx.graph.model_file"
local nd = require "mx.nd"
local save_together = require "mx.io.together"
local variables = require "mx.symbol.variables"
local weights = require "mx.io.weights"

local model = {}

---@param who string
---@param prefix string
---@param epoch any
---@return string
local function params_path(who, prefix, epoch)
  if type(prefix) ~= "string" or not math.tointeger(epoch) or epoch < 0 then
    errors.raise("%s: expected a prefix and an epoch, got %s and %s", who, prefix, epoch)
  end
  return ("%s-%04d.params"):format(prefix, epoch)
end

---The graph and the weights change together.
---@param prefix string Or the name of an .mxlua file.
---@param epoch integer? None for an .mxlua file.
---@param symbol mx.Symbol?
---@param arg_params table<string, mx.NDArray>
---@param aux_params? table<string, mx.NDArray>
function model.save_checkpoint(prefix, epoch, symbol, arg_params, aux_params)
  local who, arrays = "save_checkpoint", {}
  local path = not model_file.is_named(who, prefix, epoch) and params_path(who, prefix, epoch)
  for kind, params in pairs { arg = arg_params or false, aux = aux_params or {} } do
    if type(params) ~= "table" or #params > 0 then
      errors.raise("save_checkpoint: expected %s_params to be a table of arrays by name", kind)
    end
    for name, array in pairs(params) do
      arrays[kind .. ":" .. name] = array
    end
  end
  if not path then
    if not core.symbols.is_symbol(symbol) then
      errors.raise("%s: expected a symbol, got %s", who, errors.show(symbol))
    end
    return model_file.save(prefix, symbol --[[@as mx.Symbol]], weights.by_name(who, arrays))
  end
  if not symbol then return save_together { { path, arrays } } end
  local graph = symbol:tojson()
  local is_numpy_mode = graph:find('"is_np_shape": [', 1, true) ~= nil
  save_together { { prefix .. "-symbol.json", graph }, { path, arrays, _is_for_numpy_mode = is_numpy_mode } }
end

---@param path string
---@param arrays table What it holds.
---@param states? string[] The graph's auxiliary states, for names that have no "arg:" or "aux:".
---@return table<string, mx.NDArray> arg_params
---@return table<string, mx.NDArray> aux_params
local function split_params(path, arrays, states)
  local params, kinds = { arg = {}, aux = {} }, {}
  for _, name in ipairs(states or {}) do
    kinds[name] = "aux"
  end
  for key, array in pairs(arrays) do
    if type(key) ~= "string" then
      errors.raise("cannot load '%s': expected arrays with names, got a list", path)
    end
    local kind, name = key:match "^(%l+):(.*)"
    if not params[kind] then
      kind, name = kinds[key] or "arg", key
    end
    if params[kind][name] and not weights.are_equal(params[kind][name], array) then
      errors.raise("'%s' has different values for '%s' and '%s:%s'", path, name, kind, name)
    end
    params[kind][name] = array
  end
  return params.arg, params.aux
end

---@param prefix string Or the name of an .mxlua file.
---@param epoch integer? None for an .mxlua file.
---@return table<string, mx.NDArray> arg_params
---@return table<string, mx.NDArray> aux_params
function model.load_params(prefix, epoch)
  if model_file.is_named("load_params", prefix, epoch) then
    local _, arg_params, aux_params = model.load_checkpoint(prefix)
    return arg_params, aux_params
  end
  local path = params_path("load_params", prefix, epoch)
  return split_params(path, (nd.load(path)))
end

---@param prefix string Or the name of an .mxlua file.
---@param epoch integer? None for an .mxlua file.
---@return mx.Symbol symbol
---@return table<string, mx.NDArray> arg_params
---@return table<string, mx.NDArray> aux_params
function model.load_checkpoint(prefix, epoch)
  local path = not model_file.is_named("load_checkpoint", prefix, epoch) and
      params_path("load_checkpoint", prefix, epoch)
  local symbol, arrays = model_file.load(path and prefix .. "-symbol.json" or prefix, not path)
  return symbol, split_params(path or prefix, path and nd.load(path) or arrays or {}, symbol:list_auxiliary_states())
end

---New values for all that is neither an input nor a label. A variable's own `init` wins; then biases and statistics go
---by the ends of their names, as in MXNet; the rest come from `initializer`.
---@param symbol mx.Symbol
---@param input_shapes table<string, integer[]>
---@param initializer? any Or its name; by default uniform within 0.07.
---@return table<string, mx.NDArray> arg_params
---@return table<string, mx.NDArray> aux_params
function model.init_params(symbol, input_shapes, initializer)
  local who, arg_params, aux_params = "init_params", {}, {}
  local flat <close> = core.symbols.flatten(symbol)
  variables.declare(who, flat, "shape", input_shapes)
  flat:infer_shapes(who)
  flat:infer_types(who, false, true)
  initializer = require("mx.init").create(initializer or "uniform")
  for _, variable in ipairs(flat:variables()) do
    if not (input_shapes or {})[variable.name] and not variables.is_label(variable) then
      local array, fill = nd.zeros(variable.shape, { dtype = variable.dtype }), initializers.of(variable) or initializer
      fill(array)
      local params = variable.is_aux and aux_params or arg_params
      params[variable.name] = array
    end
  end
  return arg_params, aux_params
end

---The graph for inference. Loss heads become their predictions, under the same names; a CTCLoss or
---softmax_cross_entropy at the end becomes the softmax of its scores; and other outputs that need a label are dropped.
---@param symbol mx.Symbol
---@param given? table<string, any> By name, the labels that will be supplied after all.
---@return mx.Symbol
function model.predictions(symbol, given)
  return require "mx.graph.predictions" (symbol, given or {})
end

return model
