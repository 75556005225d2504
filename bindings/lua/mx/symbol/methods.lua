-- The methods of a symbol, beside those that it shares with arrays.
local core = require "mx.core"
local errors = require "mx.internal.errors"
local operand = require "mx.internal.operand"
local scopes = require "mx.symbol.scopes"
local variables = require "mx.symbol.variables"

local symbols, metatable = core.symbols, core.symbols.metatable
local flatten = symbols.flatten

---A list of outputs of a graph. `s[1]` and `s["fc_output"]` pick one, and `s{data = x}` puts `x` in a variable's place.
---@class mx.Symbol
---@field name string? Of its node; a group has none.
---@field [string|integer] any
---@operator add(any): mx.Symbol
---@operator sub(any): mx.Symbol
---@operator mul(any): mx.Symbol
---@operator div(any): mx.Symbol
---@operator len: integer
---@overload fun(...): mx.Symbol
local Symbol = operand.equip(metatable)

---@type fun(self: mx.Symbol): string[]
Symbol.list_outputs = symbols.list_outputs

---Every variable and every visible output, as a group.
---@type fun(self: mx.Symbol): mx.Symbol
Symbol.get_internals = symbols.get_internals

---@param symbol mx.Symbol
---@param which integer Which of the results of `variables.of`.
---@return string[]
local function list_names(symbol, which)
  local flat <close> = flatten(symbol)
  return variables.pluck((select(which, variables.of(flat))), "name")
end

---@return string[]
function Symbol:list_arguments()
  return list_names(self, 1)
end

---@return string[]
function Symbol:list_auxiliary_states()
  return list_names(self, 2)
end

---@return string[] names Of arguments and auxiliary states alike.
function Symbol:list_inputs()
  return list_names(self, 3)
end

---Raises an error if two variables have one name.
---@return mx.Symbol self
function Symbol:check_names()
  local flat <close> = flatten(self)
  flat:check_names "check_names"
  return self
end

---@return mx.Symbol? inputs Of the nodes that make the outputs, as a group.
function Symbol:get_children()
  local children = {}
  for i = 1, symbols.describe(self) and 1 or #self do
    children[#children + 1] = symbols.children(self[i])
  end
  return children[1] and symbols.group(children)
end

---An output by position or by name. Unlike `s[name]`, this also finds one that is named like a method.
---@param key integer|string
---@return mx.Symbol
function Symbol:get(key)
  if math.type(key) == "integer" then
    if key == 0 then
      errors.raise "index: brackets count from 1, so a symbol has no output 0"
    elseif key > #self or key + #self < 0 then
      errors.raise("index: output %d is out of range: the symbol has %d", key, #self)
    end
    return symbols.output(self, key > 0 and key or #self + 1 + key)
  end
  local names, found = self:list_outputs(), nil
  for position, name in ipairs(names) do
    if name == key and found then
      errors.raise("index: more than one output is named '%s'", key)
    end
    found = name == key and position or found
  end
  if not found then
    local hint = errors.suggestion(tostring(key) .. "_output", names)
    hint = hint ~= "" and hint or errors.suggestion(key, names)
    errors.raise("a symbol has no output or method '%s'%s", tostring(key), hint)
  end
  return symbols.output(self, found)
end

---@param attrs table<string, string>
---@return table<string, string> attrs With the hidden ones under their plain keys too.
local function with_plain_keys(attrs)
  for plain, hidden in pairs(scopes.hidden_keys) do
    attrs[plain] = attrs[hidden]
  end
  return attrs
end

---@return table<string, string> attributes Of the symbol's own node.
function Symbol:list_attr()
  return with_plain_keys(select(2, symbols.describe(self)) or {})
end

---@param key string
---@return string?
function Symbol:attr(key)
  return self:list_attr()[key]
end

---@return table<string, table<string, string>> attributes Of every node that has any, by its name.
function Symbol:attr_dict()
  local flat <close> = flatten(self)
  local by_name = {}
  for _, node in ipairs(flat:nodes()) do
    by_name[node.name] = next(node.attrs) and with_plain_keys(node.attrs) or by_name[node.name]
  end
  return by_name
end

---Changes the node itself, for every symbol that shares it.
---@param attributes table<string, any>
---@return mx.Symbol self
function Symbol:set_attr(attributes)
  symbols.amend(self, scopes.merge("set_attr", {}, attributes))
  return self
end

---@return mx.Symbol copy With new nodes and variables throughout.
function Symbol:copy()
  local flat <close> = flatten(self)
  return flat:symbol()
end

---@param dtype mx.Dtype
---@return mx.Symbol
function Symbol:astype(dtype)
  return core.operators.Cast(self, { dtype = dtype })
end

---@return string
function Symbol:tojson()
  local flat <close> = flatten(self)
  return flat:to_json()
end

---@param path string
function Symbol:save(path)
  local flat <close> = flatten(self)
  flat:save(path)
end

---@return string
function Symbol:debug_str()
  local flat <close> = flatten(self)
  return require("mx.graph.print").ir(flat)
end

---@param who string
---@param field "shape"|"dtype"
---@param is_partial boolean
---@return fun(self: mx.Symbol, given?: table): any[], any[], any[]
local function inference(who, field, is_partial)
  local function known(values)
    local list = {}
    for i, value in ipairs(values) do
      list[i] = value[field] or field == "shape" and {}
    end
    return list
  end
  return function(self, given)
    local flat <close> = flatten(self)
    variables.declare(who, flat, field, given)
    flat[field == "shape" and "infer_shapes" or "infer_types"](flat, who, is_partial)
    local arguments, states = variables.of(flat)
    return known(arguments), known(flat:heads()), known(states)
  end
end

-- Each gives lists for the arguments, the outputs and the auxiliary states. The partial ones give -1 for an unknown
-- dimension, {} for an unknown rank and false for an unknown dtype, where the others raise an error.
Symbol.infer_shape = inference("infer_shape", "shape", false)
Symbol.infer_shape_partial = inference("infer_shape_partial", "shape", true)
Symbol.infer_type = inference("infer_type", "dtype", false)
Symbol.infer_type_partial = inference("infer_type_partial", "dtype", true)

---An executor over the caller's arrays.
---@param ctx mx.Context
---@param args table<string|integer, mx.NDArray>
---@param settings? mx.BindOptions
---@return mx.Executor
function Symbol:bind(ctx, args, settings)
  return require("mx.graph.bind").bind(self, ctx, args, settings)
end

---An executor over new arrays of zeros.
---@param ctx mx.Context
---@param shapes table<string, integer[]>
---@param settings? mx.SimpleBindOptions
---@return mx.Executor
function Symbol:simple_bind(ctx, shapes, settings)
  return require("mx.graph.bind").simple_bind(self, ctx, shapes, settings)
end

---Binds and runs once, for inference.
---@param arrays table<string, mx.NDArray>|mx.Context Arguments and auxiliary states, and perhaps `ctx`.
---@param ctx? mx.Context|table<string, mx.NDArray> It may also come first, as in MXNet.
---@return mx.NDArray[] outputs
function Symbol:eval(arrays, ctx)
  if type(arrays) == "userdata" and type(ctx) == "table" then arrays, ctx = ctx, arrays end
  arrays = arrays or {}
  if type(arrays) ~= "table" then errors.raise("eval: expected a table of arrays by name, got %s", type(arrays)) end
  local place = ctx or not core.is_array(arrays.ctx) and arrays.ctx or core.cpu() ---@type any
  local executor <close> = self:bind(place, arrays, { aux_states = #arrays == 0 and arrays or nil })
  return executor:forward()
end

function metatable.__index(self, key)
  if Symbol[key] ~= nil then
    return Symbol[key]
  elseif key == "name" then
    return (symbols.describe(self))
  elseif key == "T" then
    return core.operators.transpose(self)
  elseif key == #self + 1 then
    return nil -- Where ipairs stops.
  end
  local custom = type(key) == "string" and require("mx.ops.custom").operator(key)
  for _, name in ipairs(custom and self:list_outputs() or {}) do
    custom = name ~= key and custom
  end
  return custom or Symbol.get(self, key)
end

function metatable.__call(self, ...)
  local given = ...
  local flat <close> = flatten(self)
  local _, _, all = variables.of(flat)
  local inputs = variables.arrange("compose", "input", all, type(given) == "table" and given or { ... })
  return symbols.substitute(self, inputs, #all)
end

function metatable.__tostring(self)
  if self.name then
    return ("<Symbol %s>"):format(self.name)
  end
  local names = self:list_outputs()
  return ("<Symbol group [%s%s]>"):format(table.concat(names, ", ", 1, math.min(#names, 8)), names[9] and ", ..." or "")
end

return Symbol
