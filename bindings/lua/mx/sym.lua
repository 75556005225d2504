-- mx.sym: every operator as a way to compose symbols, and the ways to start one.
local core = require "mx.core"
local errors = require "mx.internal.errors"
local options = require "mx.internal.options"
local scopes = require "mx.symbol.scopes"
local tables = require "mx.internal.tables"
require "mx.symbol.methods"

local operators = core.symbol_operators()

---@class mx.sym
---@field [string] any Every operator.
local sym = require "mx.internal.namespace" ("sym", operators)

local DTYPE_CODES = {
  float32 = 0, float64 = 1, float16 = 2, uint8 = 3, int32 = 4, int8 = 5, int64 = 6, bool = 7, bfloat16 = 12,
}
local STYPE_CODES = { undefined = -1, default = 0, row_sparse = 1, csr = 2 }
local HIDDEN_OPTIONS = tables.sorted_keys(scopes.hidden_keys)
local VARIABLE_OPTIONS = tables.join({ "shape", "dtype", "stype", "init", "attr" }, HIDDEN_OPTIONS)

---@param what string
---@param codes table<string, integer>
---@param name any
---@return integer?
local function code_of(what, codes, name)
  if name ~= nil and not codes[name] then
    local known = table.concat(tables.sorted_keys(codes), ", ")
    errors.raise("var: expected %s among %s, got %s", what, known, tostring(name))
  end
  return codes[name]
end

---@class mx.VariableOptions
---@field shape? integer[] A hint for inference, with -1 for a dimension that is unknown.
---@field dtype? mx.Dtype
---@field stype? mx.Stype|"undefined" The last has to be decided when the symbol is bound.
---@field init? string|table An initializer, or its name.
---@field lr_mult? number
---@field wd_mult? number
---@field attr? table<string, any> Keys such as `__mood__` may also be given directly.

---@param name string
---@param settings? mx.VariableOptions
---@return mx.Symbol
function sym.var(name, settings)
  local plain = type(settings) == "table" and {} or settings
  for key, value in pairs(type(settings) == "table" and settings or {}) do
    plain[key] = not tostring(key):find "^__.+__$" and value or nil
  end
  plain = options.check("var", plain, VARIABLE_OPTIONS)
  local tags = scopes.merge("var", scopes.tags("var", settings or {}), {
    __shape__ = plain.shape,
    __dtype__ = code_of("a dtype", DTYPE_CODES, plain.dtype),
    __storage_type__ = code_of("a storage type", STYPE_CODES, plain.stype),
    __init__ = type(plain.init) == "table" and require("mx.symbol.initializers").text(plain.init) or plain.init,
  })
  return core.symbols.variable(scopes.check_name("var", name), tags)
end

sym.Variable = sym.var

---One symbol with the outputs of several.
---@param first mx.Symbol[]|mx.Symbol
---@param ... mx.Symbol
---@return mx.Symbol
function sym.Group(first, ...)
  return core.symbols.group(type(first) == "table" and table.move(first, 1, #first, 1, {}) or { first, ... })
end

---Reads a -symbol.json file of any version of MXNet, or the graph of an .mxlua file.
---@param path string
---@return mx.Symbol
function sym.load(path)
  local flat <close> = core.load_graph(path)
  return flat:symbol()
end

---@param text string
---@return mx.Symbol
function sym.load_json(text)
  local flat <close> = core.graphs.from_json(text)
  return flat:symbol()
end

---@param shape integer[]|integer With -1 for a dimension that inference will find.
---@param value number
---@param settings? { dtype: mx.Dtype?, name: string? }
---@return mx.Symbol
function sym.full(shape, value, settings)
  local named = { shape = shape, value = value }
  for key, setting in pairs(settings or {}) do
    named[key] = setting
  end
  return operators._full(named)
end

sym.zeros, sym.ones = operators._zeros, operators._ones
sym.arange, sym.eye, sym.linspace = operators._arange, operators._eye, operators._linspace

return sym
