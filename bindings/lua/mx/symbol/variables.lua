-- A graph's variables, and matching what users give for them, in a list or by name.
local errors = require "mx.internal.errors"

---@class mx.Value
---@field name string Such as "fc_output", or a variable's name.
---@field node integer Its position among the graph's nodes.
---@field output integer
---@field shape integer[]? With -1 for a dimension that is unknown.
---@field dtype mx.Dtype?
---@field stype mx.Stype
---@field ctx mx.Context?

---@class mx.Variable: mx.Value
---@field is_aux boolean Some operator writes to it.
---@field role "input"|"label"|"optional"|"parameter" By the rule of autograd/passes/roles.c.
---@field attrs table<string, string>
---@field position integer Among all the variables.

local variables = {}

---@param flat userdata|table A flat graph.
---@return mx.Variable[] arguments
---@return mx.Variable[] auxiliary_states
---@return mx.Variable[] all
function variables.of(flat)
  local all, arguments, states = flat:variables(), {}, {}
  for position, variable in ipairs(all) do
    variable.position = position
    table.insert(variable.is_aux and states or arguments, variable)
  end
  return arguments, states, all
end

---@param variable mx.Variable
---@return boolean
function variables.is_label(variable)
  return variable.role == "label"
end

---@param list table[]
---@param field string
---@return any[]
function variables.pluck(list, field)
  local values = {}
  for i, item in ipairs(list) do
    values[i] = item[field]
  end
  return values
end

---@param list { name: string }[]
---@return table<string, integer|false> positions False for a name that repeats.
function variables.positions(list)
  local positions = {}
  for i, item in ipairs(list) do
    positions[item.name] = positions[item.name] == nil and i
  end
  return positions
end

---@param who string
---@param name string
function variables.refuse_repeated(who, name)
  errors.raise("%s: '%s' is the name of more than one variable, so it cannot be used by name", who, name)
end

---Puts values in the order of `list`. Any may be left out.
---@param who string
---@param what string Such as "argument".
---@param list { name: string }[]
---@param given table? By position, by name, or both.
---@param extra? true|table Pass over names that are not in the list: all, or those that are keys here.
---@return table<integer, any>
function variables.arrange(who, what, list, given, extra)
  if given ~= nil and type(given) ~= "table" then
    errors.raise("%s: expected a table of values by %s, got %s", who, what, type(given))
  end
  local positions, arranged = variables.positions(list), {}
  for key, value in pairs(given or {}) do
    local position = list[key] and key or positions[key]
    if position then
      arranged[position] = value
    elseif position == false then
      variables.refuse_repeated(who, key)
    elseif type(key) ~= "string" then
      errors.raise("%s: there is no %s number %s; there are %d", who, what, tostring(key), #list)
    elseif not (extra == true or extra and extra[key]) then
      local names = variables.pluck(list, "name")
      local hint = errors.suggestion(key, names)
      if hint == "" and #names > 0 then
        hint = "; there are " .. table.concat(names, ", ", 1, math.min(#names, 10)) .. (#names > 10 and ", ..." or "")
      end
      errors.raise("%s: there is no %s '%s'%s", who, what, key, hint)
    end
  end
  return arranged
end

---Tells a graph some shapes, dtypes or storage types: a list goes by argument, and names reach auxiliary states too.
---@param who string
---@param flat userdata|table
---@param field "shape"|"dtype"|"stype"
---@param given table?
function variables.declare(who, flat, field, given)
  if given == nil then
    return
  end
  local arguments, states = variables.of(flat)
  table.move(states, 1, #states, #arguments + 1, arguments)
  for position, value in pairs(variables.arrange(who, "argument", arguments, given)) do
    local variable = arguments[position]
    local place = ("%s: '%s'"):format(who, variable.name)
    local declared = { [field] = value }
    flat:declare(variable.node, place, declared.shape, declared.dtype, declared.stype)
  end
end

local STYPES_BY_CODE = { ["0"] = "default", ["1"] = "row_sparse", ["2"] = "csr" }

---Gives each variable the storage type that is named for it, or else that of its own `stype`, or else dense storage.
---@param who string
---@param flat userdata|table
---@param given table?
---@param is_strict boolean? A variable that nothing decides is an error, as one marked as undefined always is.
function variables.declare_storage(who, flat, given, is_strict)
  local arguments, states = variables.of(flat)
  table.move(states, 1, #states, #arguments + 1, arguments)
  local stypes, undecided = variables.arrange(who, "argument", arguments, given), {}
  for position, variable in ipairs(arguments) do
    local code = variable.attrs.__storage_type__
    stypes[position] = stypes[position] or STYPES_BY_CODE[code] or variable.stype ~= "default" and variable.stype or nil
    if not stypes[position] and (code or is_strict) then undecided[#undecided + 1] = variable.name end
  end
  if undecided[1] then
    local names = table.concat(undecided, "', '", 1, math.min(#undecided, 10))
    errors.raise("%s: nothing decides the storage type of '%s'%s", who, names, #undecided > 10 and ", ..." or "")
  end
  if next(stypes) then variables.declare(who, flat, "stype", stypes) end
end

return variables
