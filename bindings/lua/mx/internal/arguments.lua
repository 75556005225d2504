-- Reads the arguments of a constructor the way that operators take theirs: in order, and then a table of named ones.
local core = require "mx.core"
local errors = require "mx.internal.errors"
local tables = require "mx.internal.tables"

local arguments = {}

---@class mx.Kind
---@field name string What a message says was expected.
---@field accepts fun(value: any): any
---@field is_whole? boolean A float that it accepts, such as the result of `n / 2`, is made an integer.

---A name, a kind and a default. Without a default it is required; a default of false stands for "none".
---@alias mx.Argument {[1]: string, [2]: mx.Kind, [3]: any}

---@param name string
---@param accepts fun(value: any): any
---@return mx.Kind
function arguments.kind(name, accepts) return { name = name, accepts = accepts } end

local kind = arguments.kind

local function is_number(x) return type(x) == "number" and x == x end

---@param name string
---@param least number
---@param most number
---@return mx.Kind
local function whole(name, least, most)
  local function accepts(x) return is_number(x) and math.tointeger(x) and x >= least and x <= most end
  return { name = name, accepts = accepts, is_whole = true }
end

arguments.any = kind("a value", function() return true end)
arguments.boolean = kind("true or false", function(x) return type(x) == "boolean" end)
arguments.string = kind("a string", function(x) return type(x) == "string" end)
arguments.number = kind("a number", is_number)
arguments.finite = kind("a finite number", function(x) return is_number(x) and x - x == 0 end)
arguments.figure = kind("a number or NaN", function(x) return type(x) == "number" end)
arguments.amount = kind("a number of 0 or more", function(x) return is_number(x) and x >= 0 end)
arguments.positive = kind("a number above 0", function(x) return is_number(x) and x > 0 end)
arguments.fraction = kind("a number from 0 to 1", function(x) return is_number(x) and x >= 0 and x <= 1 end)
arguments.integer = whole("an integer", -math.huge, math.huge)
arguments.size = whole("an integer of 0 or more", 0, math.huge)
arguments.count = whole("an integer above 0", 1, math.huge)
arguments.callable = kind("a function", function(x)
  return type(x) == "function" or type(x) == "table" and getmetatable(x) and getmetatable(x).__call
end)
arguments.initializer = kind("an initializer or the name of one", function(x)
  return type(x) == "string" or arguments.callable.accepts(x)
end)

---@param least integer
---@param most integer
---@return mx.Kind
function arguments.between(least, most) return whole(("an integer from %d to %d"):format(least, most), least, most) end

---@param ... string
---@return mx.Kind
function arguments.one_of(...)
  local set = tables.set { ... }
  return kind(("'%s'"):format(table.concat({ ... }, "' or '")), function(x) return set[x] end)
end

---@param item mx.Kind
---@param length? integer
---@return mx.Kind
function arguments.list_of(item, length)
  return kind(("a list%s, each %s"):format(length and " of " .. length or "", item.name), function(list)
    if type(list) ~= "table" or length and #list ~= length then return false end
    for i = 1, #list do
      if not item.accepts(list[i]) then return false end
    end
    return true
  end)
end

---@param item mx.Kind
---@return mx.Kind
function arguments.by_name(item)
  return kind("a table by name, each " .. item.name, function(map)
    if type(map) ~= "table" then return false end
    for name, x in pairs(map) do
      if type(name) ~= "string" or not item.accepts(x) then return false end
    end
    return true
  end)
end

arguments.arrays = arguments.by_name(kind("an array", core.is_array))

---A table with these fields, and perhaps others.
---@param fields table<string, mx.Kind>
---@return mx.Kind
function arguments.table_of(fields)
  return kind("a table with " .. table.concat(tables.sorted_keys(fields), ", "), function(x)
    if type(x) ~= "table" then return false end
    for name, field in pairs(fields) do
      if not field.accepts(x[name]) then return false end
    end
    return true
  end)
end

---@param some mx.Kind
---@return mx.Kind
function arguments.optional(some)
  return kind(some.name .. " or nil", function(x) return x == nil or some.accepts(x) end)
end

---@param owner string Starts the message.
---@param expected mx.Kind
---@param value any
function arguments.check(owner, expected, value)
  if expected.accepts(value) then return end
  errors.raise("%s: expected %s, got %s", owner, expected.name, errors.show(value))
end

---@param a mx.Kind
---@param b mx.Kind
---@return mx.Kind
function arguments.either(a, b)
  return kind(a.name .. " or " .. b.name, function(x) return a.accepts(x) or b.accepts(x) end)
end

---@param owner string Starts each message.
---@param signature mx.Argument[]
---@param ... any
---@return table<string, any> values By name, defaults included.
---@return table<string, any> given Only what the caller passed.
function arguments.read(owner, signature, ...)
  local passed, names, given, values = table.pack(...), {}, {}, {}
  local last = passed[passed.n]
  local named = type(last) == "table" and not getmetatable(last) and last[1] == nil and last
  local in_order = named and passed.n - 1 or passed.n
  while in_order > 0 and passed[in_order] == nil do in_order = in_order - 1 end
  if in_order > #signature then
    errors.raise("%s: expected at most %d arguments, got %d", owner, #signature, in_order)
  end
  for position, argument in ipairs(signature) do
    local name = argument[1]
    names[position], values[name] = name, false
    if position <= in_order then given[name] = passed[position] end
  end
  for name, value in pairs(named or {}) do
    if values[name] == nil then
      errors.raise("%s: unknown option %s%s", owner, errors.show(name), errors.hint(name, names))
    end
    if given[name] ~= nil then errors.raise("%s: '%s' is given twice", owner, name) end
    given[name] = value
  end
  for _, argument in ipairs(signature) do
    local name, expected, default = argument[1], argument[2], argument[3]
    local value = given[name]
    if value == nil then value = default end
    if value == nil then errors.raise("%s: '%s' (%s) is required", owner, name, expected.name) end
    if value ~= default and not expected.accepts(value) then
      errors.raise("%s: '%s' expects %s, got %s", owner, name, expected.name, errors.show(value))
    end
    values[name] = expected.is_whole and math.tointeger(value) or value
  end
  return values, given
end

---Reads arguments into the fields of an object.
---@param object mx.Object
---@param signature mx.Argument[]
---@param ... any
---@return table<string, any> given Only what the caller passed.
function arguments.assign(object, signature, ...)
  local values, given = arguments.read(object.__name, signature, ...)
  for _, argument in ipairs(signature) do object[argument[1]] = values[argument[1]] end
  return given
end

return arguments
