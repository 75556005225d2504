-- The attributes of a custom operator. Like those in a graph file, they are kept as text, and read from that.
local errors = require "mx.internal.errors"
local options = require "mx.internal.options"
local spelling = require "mx.internal.spelling"
local tables = require "mx.internal.tables"

local attributes = {}

---Options of a call, which no attribute may be named after.
attributes.RESERVED = { name = true, out = true, req = true, ctx = true, attr = true, op_type = true }

---@param who string
---@param name string
---@param value any
---@return string
function attributes.text(who, name, value)
  return spelling.of(value) or errors.raise(
    "%s: expected attribute '%s' to be text, a number, a boolean or a list of numbers, got %s", who, name,
    errors.show(value))
end

local BOOLEANS = { ["true"] = true, ["false"] = false, ["1"] = true, ["0"] = false }

local read_number = spelling.read_number

local function read_integer(text) return read_number(text) and math.tointeger(read_number(text)) end

local function list_reader(read_item)
  return function(text)
    local list = {}
    for item in (text:match "^%s*[(%[](.*)[)%]]%s*$" or text):gmatch "[^%s,]+" do
      local number = read_item(item)
      if not number then return nil end
      list[#list + 1] = number
    end
    return list
  end
end

local function is_among(list, wanted)
  for _, item in ipairs(list) do
    if item == wanted then return true end
  end
  return false
end

---How each type is described, and read; nil is a failure.
---@type table<string, {[1]: string, [2]: fun(text: string, attribute: table?): any}>
local TYPES = {
  boolean = { "a boolean", function(text) return BOOLEANS[text:lower()] end },
  integer = { "an integer", read_integer },
  number = { "a number", read_number },
  integers = { "a tuple of integers", list_reader(read_integer) },
  numbers = { "a tuple of numbers", list_reader(read_number) },
  string = { "text", function(text) return text end },
  dtype = { "a dtype", function(text) return is_among(spelling.DTYPES, text) and text or nil end },
  choice = { "one of ", function(text, attribute) return is_among(attribute.choices, text) and text or nil end },
}

---An attribute of no declared type is what its text looks like.
---@param text string
---@return any
local function guess(text)
  if text == "True" or text == "False" then return text == "True" end
  return read_number(text) or text:find "^[(%[].*[)%]]$" and TYPES.numbers[2](text) or text
end

---@param who string
---@param attribute mx.AttributeInfo
---@param text string
---@return any value Nil for None.
local function read(who, attribute, text)
  if text == "None" and attribute.default == "None" then return nil end
  local kind = TYPES[attribute.type]
  local value = kind[2](text, attribute)
  if value == nil then
    errors.raise("%s: attribute '%s' expects %s%s, got %s", who, attribute.name, kind[1],
      table.concat(attribute.choices or {}, ", "), errors.show(text))
  end
  return value
end

local TYPE_OF_DEFAULT = { boolean = "boolean", number = "number", string = "string", table = "numbers" }

---@param who string
---@param name any
---@param given any A table of fields, a type's name, or just a default.
---@return mx.AttributeInfo
local function declare(who, name, given)
  if type(name) ~= "string" or attributes.RESERVED[name] then
    errors.raise("%s: an attribute cannot be named %s", who, errors.show(name))
  end
  if type(given) ~= "table" or type(given[1]) == "number" then
    given = TYPES[given] and { type = given } or { default = given }
  end
  options.check(who .. ": " .. name, given, { "name", "type", "default", "doc", "choices", "required" })
  local kind = given.type or given.choices and "choice" or TYPE_OF_DEFAULT[type(given.default)] or "number"
  if not TYPES[kind] or (kind == "choice") ~= (type(given.choices) == "table") then
    errors.raise("%s: attribute '%s' cannot have the type %s%s", who, name, errors.show(kind),
      TYPES[kind] and "; 'choice' and `choices` go together" or errors.hint(kind, tables.sorted_keys(TYPES)))
  end
  local default = given.default ~= nil and attributes.text(who, name, given.default)
      or given.required == false and "None"
  local attribute = {
    name = name,
    type = kind,
    default = default or nil,
    required = not default,
    choices = given.choices,
    doc = given.doc or "",
  }
  if default then read(who, attribute, default) end
  return attribute
end

---@param who string
---@param given table? A list of attributes in positional order, or a table by name, whose order is the alphabet's.
---@return mx.AttributeInfo[]
function attributes.schema(who, given)
  if given ~= nil and type(given) ~= "table" then
    errors.raise("%s: expected a table of attributes, got %s", who, errors.show(given))
  end
  local schema, by_name, seen = {}, {}, {}
  for key, attribute in pairs(given or {}) do
    if math.type(key) then
      schema[key] = declare(who, type(attribute) == "table" and attribute.name or nil, attribute)
    else
      by_name[tostring(key)] = declare(who, key, attribute)
    end
  end
  for _, name in ipairs(tables.sorted_keys(by_name)) do schema[#schema + 1] = by_name[name] end
  for _, attribute in ipairs(schema) do
    if seen[attribute.name] then errors.raise("%s: two attributes are named '%s'", who, attribute.name) end
    seen[attribute.name] = true
  end
  return schema
end

---@param who string
---@param schema mx.AttributeInfo[]? Without one, any attribute is taken.
---@param texts table<string, string>
---@return table<string, any> values With the defaults.
function attributes.values(who, schema, texts)
  local values, names = {}, {}
  for i, attribute in ipairs(schema or {}) do names[i] = attribute.name end
  for name, text in pairs(texts) do
    if not schema then
      values[name] = guess(text)
    elseif not is_among(names, name) then
      errors.raise("%s: unknown attribute '%s'%s", who, name, errors.hint(name, names))
    end
  end
  for _, attribute in ipairs(schema or {}) do
    local text = texts[attribute.name] or attribute.default
    if not text then errors.raise("%s: attribute '%s' is required", who, attribute.name) end
    values[attribute.name] = read(who, attribute, text)
  end
  return values
end

---@param texts table<string, string>
---@return string[] list Names and values in turn, in the order of the names.
function attributes.list(texts)
  local list = {}
  for i, name in ipairs(tables.sorted_keys(texts)) do list[2 * i - 1], list[2 * i] = name, texts[name] end
  return list
end

return attributes
