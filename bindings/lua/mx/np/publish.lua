-- Turns the plain functions of a subject into those that users call. These also take their parameters by name, in a
-- last table; they check the common ones, and put their own name before any error.
local arguments = require "mx.internal.arguments"
local core = require "mx.core"
local errors = require "mx.internal.errors"
local spelling = require "mx.internal.spelling"
local tables = require "mx.internal.tables"

local publish = {}

---@type table<function, function> The plain function behind each published one, for the prompt's help.
publish.plain = {}

---@type table<function, string[]> The names that each plain function is published under.
publish.names = {}

local boolean, integer = arguments.boolean, arguments.integer
local AXES = arguments.either(integer, arguments.list_of(integer))
AXES.is_whole = true

-- The optional parameters that mean one thing wherever they appear.
local KINDS = {
  axis = AXES,
  axis1 = integer,
  axis2 = integer,
  ctx = arguments.kind("a context", function(x) return type(x) == "userdata" and not core.is_array(x) end),
  ddof = arguments.number,
  decimals = integer,
  dtype = arguments.one_of(table.unpack(spelling.DTYPES)),
  offset = integer,
}

-- Python's 0 is false and Lua's is true, so a flag takes only a boolean.
for flag in pairs(tables.set [[assume_unique bias compute_uv copy density descending endpoint equal_nan full_matrices
  hermitian include_initial inplace invert keepdims real replace retstep return_counts return_index return_inverse
  returned rowvar stable upper]]) do
  KINDS[flag] = boolean
end

-- The parameters that are lists of arrays.
local LISTS = tables.set "arrays choicelist condlist keys multi_index tup"

-- What the array API standard and PyTorch call the same parameters.
local SYNONYMS = {
  axes = "axis",
  axis = "axes",
  correction = "ddof",
  device = "ctx",
  dim = "axis",
  dims = "shape",
  keepdim = "keepdims",
  data = "a",
  max = "a_max",
  min = "a_min",
  newshape = "shape",
}

---@class np.Signature
---@field [integer] string The names of the parameters.
---@field positions table<string, integer>

---@param names string[]
---@return np.Signature
local function new_signature(names)
  local signature = { positions = {} }
  for i, name in ipairs(names) do
    signature[i] = name:gsub("_$", "") -- `end_` stands for the keyword.
    signature.positions[signature[i]] = i
  end
  return signature
end

---Takes the named arguments out of the last one. As for operators, its list part is then one more argument, and
---`np.sum { x, axis = 0 }` sums x itself. An empty table could be a shape or a list, so it counts as no options only
---where neither is expected.
---@param signature np.Signature
---@param given table Packed.
---@return table<string, any>?
local function take_named(signature, given)
  local last = given[given.n]
  if type(last) ~= "table" or getmetatable(last) then return nil end
  local named
  for key, value in next, last do
    if type(key) == "string" and not (key == "n" and last[1] ~= nil and value == #last) then -- That is table.pack's.
      named = named or {}
      named[key] = value
    end
  end
  if named and #last == 1 and core.is_array(last[1]) and not LISTS[signature[given.n]] then
    given[given.n] = last[1]
  elseif last[1] ~= nil then
    given[given.n] = named and table.move(last, 1, #last, 1, {}) or last
  elseif named or next(last) == nil and (given.n > #signature or KINDS[signature[given.n]]) then
    given[given.n] = nil
  end
  return named
end

---@param signature np.Signature
---@param given table
---@param named table<string, any>
local function place_named(signature, given, named)
  for name, value in pairs(named) do
    local position = signature.positions[name] or signature.positions[SYNONYMS[name]]
    if position then
      if given[position] ~= nil then errors.raise("'%s' is given twice", signature[position]) end
      given[position] = value
    elseif name ~= "out" then
      errors.raise("unknown option '%s'%s", name, errors.hint(name, signature))
    end
  end
end

---@param result any
---@param out any
---@return mx.NDArray out
local function deliver(result, out)
  if not (core.is_array(result) and core.is_array(out) and result.shape == out.shape) then
    errors.raise("'out' expects an array like the result, which is %s, got %s", errors.show_array(result),
      errors.show_array(out))
  elseif result.dtype:find "float" and not out.dtype:find "float" then
    errors.raise("'out' is %s, which cannot hold a result in %s", out.dtype, result.dtype)
  end
  return result:copyto(out)
end

---@param plain function
---@param signature np.Signature
local function call(plain, signature, ...)
  local given = table.pack(...)
  local named = take_named(signature, given)
  for surplus = given.n, #signature + 1, -1 do
    if given[surplus] ~= nil then
      errors.raise("expected at most %d arguments (%s), got %d", #signature, table.concat(signature, ", "), surplus)
    end
  end
  if named then place_named(signature, given, named) end
  for position, name in ipairs(signature) do
    local value, kind = given[position], KINDS[name]
    if name == "axis" and (value == "None" or value == false) then
      given[position] = false -- Where the default is an axis, this asks for none.
    elseif value ~= nil and kind then
      if not kind.accepts(value) then errors.raise("'%s' expects %s, got %s", name, kind.name, errors.show(value)) end
      if kind.is_whole then given[position] = math.tointeger(value) or value end
    end
  end
  if named and named.out then return deliver(plain(table.unpack(given, 1, #signature)), named.out) end
  return plain(table.unpack(given, 1, #signature))
end

---Passes on a protected call's results, or its error with the function's name after the position.
---@param title string
---@param ok boolean
local function conclude(title, ok, ...)
  if ok then return ... end
  local failure = ...
  if type(failure) == "string" then
    local position, message = failure:match "^([^\n]-:%d+: )(.*)"
    failure = ("%s%s: %s"):format(position or "", title, message or failure)
  end
  error(failure, 0)
end

---@param space string
---@param name string
---@param plain function
---@return function
local function wrap(space, name, plain)
  local title, names, is_variadic = space .. "." .. name, core.parameters(plain)
  local signature = new_signature(names)
  local function published(...)
    if is_variadic then return conclude(title, pcall(plain, ...)) end
    return conclude(title, pcall(call, plain, signature, ...))
  end
  publish.plain[published], publish.names[plain] = plain, tables.join(publish.names[plain] or {}, { name })
  return published
end

---Gives a namespace the members of a subject, but for those whose names start with an underscore.
---@param space table
---@param title string What users call the namespace.
---@param subject table<string, any>
---@return table space
function publish.into(space, title, subject)
  for name, member in pairs(subject) do
    if not name:find "^_" then space[name] = type(member) == "function" and wrap(title, name, member) or member end
  end
  return space
end

return publish
