-- The filters, tests, methods and functions that chat templates use.
local characters = require "mx.text.characters"
local errors = require "mx.internal.errors"
local json = require "mx.json"
local normalizers = require "mx.text.normalizers"
local refuse = require "mx.text.jinja.lexer".refuse
local tables = require "mx.internal.tables"
local values = require "mx.text.jinja.values"

local UNDEFINED, expect, kind, text = values.UNDEFINED, values.expect, values.kind, values.text

---The arguments of a call: in order, and by name.
---@alias mx.jinja.Arguments table<integer|string, any>

---By group and name: the names of the parameters after the subject, and a function. "..." passes on any number.
---@type table<string, table<string, [string, function]>>
local BUILTINS = { filter = {}, test = {}, ["string method"] = {}, ["mapping method"] = {}, ["function"] = {} }
local FILTERS, TESTS, FUNCTIONS = BUILTINS.filter, BUILTINS.test, BUILTINS["function"]
local STRING_METHODS, MAPPING_METHODS = BUILTINS["string method"], BUILTINS["mapping method"]

local builtins = { NAMESPACE = {} } -- The metatable of the only values that a template may change.

---Puts arguments in the order of some parameters.
---@param name string Of what is called.
---@param parameters string[]
---@param given mx.jinja.Arguments
---@return any[] ordered With gaps for those that were not given.
function builtins.bind(name, parameters, given)
  local ordered, places = {}, {}
  for i, parameter in ipairs(parameters) do places[i], places[parameter] = i, i end
  for key, value in pairs(given) do
    ordered[places[key] or refuse("gives '%s' the argument %s, which is not supported", name, errors.show(key))] = value
  end
  return ordered
end

---@param group string
---@param name any
---@param subject any
---@param given mx.jinja.Arguments
---@return any
function builtins.call(group, name, subject, given)
  local builtin = BUILTINS[group] and BUILTINS[group][name]
      or refuse("uses the %s %s, which is not supported", group, errors.show(name))
  values.spend(16)
  if builtin[1] == "..." then return builtin[2](subject, given) end
  local parameters = {}
  for parameter in builtin[1]:gmatch "%S+" do parameters[#parameters + 1] = parameter end
  return builtin[2](subject, table.unpack(builtins.bind(name, parameters, given), 1, #parameters))
end

---@param name string
---@return function? call
function builtins.global(name)
  return FUNCTIONS[name] and function(given) return builtins.call("function", name, nil, given) end
end

-- Strings.

local function is_absent(value) return value == nil or value == json.null end

local function stripping(is_left, is_right)
  return function(subject, removed)
    subject = expect(subject, "string")
    local function is_removed(character)
      if character == "" then return false end
      values.spend(64)
      if not is_absent(removed) then return values.contains(removed, character) end
      return characters.skip_blanks(character, 1) > 1 or character:find "[\28-\31]"
    end
    local first, last = 1, #subject
    while is_left and is_removed(characters.starting(subject, first)) do
      first = first + #characters.starting(subject, first)
    end
    while is_right and last >= first and is_removed(characters.ending(subject, last)) do
      last = last - #characters.ending(subject, last)
    end
    return subject:sub(first, last)
  end
end

local function split(subject, separator, most)
  if is_absent(separator) or separator == "" then refuse "splits at no separator, which is not supported" end
  values.spend_on_search(subject, separator)
  local parts, from = json.list(), 1
  while #parts ~= values.integer(most or -1) do
    local first, last = subject:find(separator, from, true)
    if not first then break end
    values.spend(64)
    parts[#parts + 1], from = subject:sub(from, first - 1), last + 1
  end
  parts[#parts + 1] = subject:sub(from)
  return parts
end

local function replace(subject, old, new, count)
  return values.join(split(subject, old, count), expect(new, "string"))
end

local function having(part_of)
  return function(subject, wanted)
    for _, affix in ipairs(kind(wanted) == "list" and values.items(wanted) or { wanted }) do
      if part_of(subject, #expect(affix, "string")) == affix then return true end
    end
    return false
  end
end

local function lower(subject) return normalizers.lowercase(expect(subject, "string")) end

local function upper(subject)
  if not characters.is_ascii(expect(subject, "string")) then refuse "raises the case of text that is not ASCII" end
  return (subject:gsub("[a-z]", function(letter) return string.char(letter:byte() - 32) end))
end

local function capitalize(subject) return upper(characters.starting(subject, 1)) .. lower(subject:sub(2)) end

STRING_METHODS.strip = { "chars", stripping(true, true) }
STRING_METHODS.lstrip = { "chars", stripping(true, false) }
STRING_METHODS.rstrip = { "chars", stripping(false, true) }
STRING_METHODS.split = { "sep maxsplit", split }
STRING_METHODS.replace = { "old new count", replace }
STRING_METHODS.startswith = { "prefix", having(function(subject, size) return subject:sub(1, size) end) }
STRING_METHODS.endswith = { "suffix", having(function(subject, size) return subject:sub(#subject - size + 1) end) }
STRING_METHODS.lower = { "", lower }
STRING_METHODS.upper = { "", upper }
STRING_METHODS.capitalize = { "", capitalize }

for _, name in ipairs { "trim", "replace", "lower", "upper", "capitalize" } do
  local parameters, call = table.unpack(STRING_METHODS[name == "trim" and "strip" or name])
  FILTERS[name] = { parameters, function(subject, ...) return call(text(subject), ...) end }
end

-- Lists and mappings.

local function map(subject, change)
  local items = values.items(subject)
  for i, item in ipairs(items) do items[i] = change(item) end
  return items
end

local function items_of(mapping)
  if mapping ~= UNDEFINED then expect(mapping, "mapping") end
  return map(mapping, function(key) return { key, mapping[key] } end)
end

local function attribute_of(item, path)
  for key in expect(path, "string"):gmatch "[^.]+" do item = values.get(item, math.tointeger(tonumber(key)) or key) end
  return item
end

---The arguments are perhaps an attribute, and then a test and its own.
local function selecting(is_wanted, has_attribute)
  return function(subject, given)
    local kept, test = json.list(), has_attribute and 2 or 1
    for _, item in ipairs(values.is_true(subject) and values.items(subject) or {}) do
      local value = item
      if has_attribute then value = attribute_of(item, given[1]) end
      if given[test] then value = builtins.call("test", given[test], value, { given[test + 1] }) end
      if values.is_true(value) == is_wanted then kept[#kept + 1] = item end
    end
    return kept
  end
end

MAPPING_METHODS.items = { "", items_of }
MAPPING_METHODS.keys = { "", values.items }
MAPPING_METHODS.values = { "", function(mapping) return map(mapping, function(key) return mapping[key] end) end }
MAPPING_METHODS.get = { "key default", function(mapping, key, default)
  local item = values.get(mapping, key)
  if item ~= UNDEFINED then return item end
  return default == nil and json.null or default
end }

FILTERS.items = { "", items_of }
FILTERS.list = { "", values.items }
FILTERS.string = { "", text }
FILTERS.length = { "", function(subject)
  if kind(subject) == "string" then return utf8.len(expect(subject, "string")) or #values.items(subject) end
  return kind(subject) == "list" and #subject or #values.items(subject)
end }
FILTERS.count = FILTERS.length
FILTERS.first = { "", function(subject) return values.get(values.items(subject), 0) end }
FILTERS.last = { "", function(subject) return values.get(values.items(subject), -1) end }
FILTERS.reverse = { "", function(subject) return values.slice(subject, json.null, json.null, -1) end }
FILTERS.join = { "d", function(subject, separator) return values.join(map(subject, text), text(separator or "")) end }
FILTERS.select = { "...", selecting(true, false) }
FILTERS.reject = { "...", selecting(false, false) }
FILTERS.selectattr = { "...", selecting(true, true) }
FILTERS.rejectattr = { "...", selecting(false, true) }

FILTERS.map = { "filter attribute", function(subject, filter, attribute)
  return map(subject, function(item)
    if filter then return builtins.call("filter", filter, item, { attribute }) end
    return attribute_of(item, attribute)
  end)
end }

FILTERS.default = { "default_value boolean", function(subject, default, is_for_false)
  if subject ~= UNDEFINED and (not is_for_false or values.is_true(subject)) then return subject end
  return default == nil and "" or default
end }

FILTERS.tojson = { "ensure_ascii indent", function(subject, is_ascii, indent)
  if is_ascii then refuse "gives 'tojson' the argument 'ensure_ascii', which is not supported" end
  return values.to_json(subject, not is_absent(indent) and (" "):rep(math.min(values.integer(indent), 100)) or nil)
end }

-- Tests.

local KINDS = {
  defined = "none list mapping string number boolean function",
  iterable = "undefined list mapping string",
  sequence = "undefined list mapping string",
  number = "number boolean",
}
for kind_name in ("undefined none mapping string boolean"):gmatch "%S+" do KINDS[kind_name] = kind_name end
for name, kinds in pairs(KINDS) do
  local is_among = tables.set(kinds)
  TESTS[name] = { "", function(subject) return is_among[kind(subject)] or false end }
end

TESTS["true"] = { "", function(subject) return subject == true end }
TESTS["false"] = { "", function(subject) return subject == false end }
TESTS.integer = { "", function(subject) return math.type(subject) == "integer" end }
TESTS.even = { "", function(subject) return values.integer(subject) % 2 == 0 end }
TESTS.odd = { "", function(subject) return values.integer(subject) % 2 == 1 end }
TESTS["in"] = { "seq", function(subject, container) return values.contains(container, subject) end }
TESTS.ne = { "other", function(subject, other) return not values.equal(subject, other) end }
for _, name in ipairs { "equalto", "eq", "==" } do TESTS[name] = { "other", values.equal } end

-- Functions.

FUNCTIONS.raise_exception = { "message", function(_, message) refuse("says: %s", text(message or "")) end }
FUNCTIONS.namespace = { "...", function(_, given)
  if given[1] ~= nil then refuse "gives 'namespace' an argument with no name, which is not supported" end
  return setmetatable(given, builtins.NAMESPACE)
end }

FUNCTIONS.strftime_now = { "format", function(_, format)
  values.spend(64 * #expect(format, "string"))
  local is_known, date = errors.try(os.date, format)
  return is_known and type(date) == "string" and date or refuse("has the unknown date format '%s'", format)
end }

FUNCTIONS.range = { "start stop step", function(_, start, stop, step)
  if stop == nil then start, stop = 0, start end
  step = values.integer(step or 1)
  if step == 0 then refuse "counts with a step of 0" end
  local numbers = json.list()
  for number = values.integer(start), values.integer(stop) + (step > 0 and -1 or 1), step do
    values.spend(64)
    numbers[#numbers + 1] = number
  end
  return numbers
end }

return builtins
