-- This state's custom operators, and C's: registering, finding and calling them.
local attributes = require "mx.ops.attributes"
local classes = require "mx.ops.classes"
local core = require "mx.core"
local errors = require "mx.internal.errors"
local instance = require "mx.ops.instance"
local tables = require "mx.internal.tables"

---@class mx.CustomDefinition
---@field name string
---@field doc string?
---@field class mx.CustomOpProp? An operator of C's has `names` instead.
---@field names mx.CustomNames?
---@field schema mx.AttributeInfo[]? A class takes any attribute.
---@field has_backward boolean
---@field uses table<string, mx.CustomUse> By their attributes, for as long as they are not collected.

---@alias mx.CustomUse { descriptor: userdata|table, names: mx.CustomNames }

local custom = {}

local definitions = {} ---@type table<string, mx.CustomDefinition>

---@param name any
---@return mx.CustomDefinition?
local function find(name)
  local registered = not definitions[name] and core.custom.registered()[name]
  if not registered then return definitions[name] end
  for _, attribute in ipairs(registered.attributes) do
    attribute.type, attribute.required, attribute.doc = "string", not attribute.default, ""
  end
  return {
    name = name,
    doc = registered.doc,
    names = registered,
    schema = registered.attributes,
    has_backward = registered.differentiable,
    uses = {},
  }
end

---@return string[] names In order.
function custom.list()
  local all = core.custom.registered()
  for name in pairs(definitions) do all[name] = true end
  return tables.sorted_keys(all)
end

---@param definition mx.CustomDefinition
---@param texts table<string, string>
---@return mx.CustomUse
local function use_of(definition, texts)
  local list, name = attributes.list(texts), definition.name
  local key = table.concat(list, "\0")
  local use = definition.uses[key]
  if use then return use end
  local values = attributes.values(name, definition.schema, texts)
  if definition.class then
    local descriptor, names = instance.create(name, definition.class(values), list, definition.has_backward)
    use = { descriptor = descriptor, names = names }
  else
    use = { descriptor = core.custom.create_registered(name, list), names = definition.names }
  end
  definition.uses[key] = use
  return use
end

core.custom.set_finder(function(name, list)
  local texts = {}
  for i = 1, #list, 2 do texts[list[i]] = list[i] ~= "op_type" and list[i + 1] or nil end
  return definitions[name] and use_of(definitions[name], texts).descriptor
end)

---@param who string
---@param name any
---@param source any A subclass of CustomOpProp, or a descriptor.
function custom.register(who, name, source)
  if type(name) ~= "string" or name == "" or name:find "\0" then
    errors.raise("%s: expected a name, got %s", who, errors.show(name))
  elseif type(source) ~= "table" then
    errors.raise("%s: expected a descriptor or a subclass of CustomOpProp, got %s", who, errors.show(source))
  end
  local definition = { name = name, class = source, has_backward = true, uses = setmetatable({}, { __mode = "v" }) }
  if not classes.CustomOpProp:has_instance(setmetatable({}, getmetatable(source) and source)) then
    definition.class = classes.class_of(name, source)
    definition.schema = attributes.schema(("register '%s'"):format(name), source.attributes)
    definition.has_backward = (source.backward or source.create_operator) ~= nil
    local needs_attributes = false
    for _, attribute in ipairs(definition.schema) do needs_attributes = needs_attributes or attribute.required end
    if not needs_attributes then use_of(definition, {}) end -- Mistakes show now, and not at the first call.
  end
  definition.doc = rawget(source, "doc")
  definitions[name] = definition
end

---@param name string
function custom.unregister(name)
  if not definitions[name] then
    errors.raise("unregister: Lua has registered no operator %s%s", errors.show(name),
      errors.suggestion(name, tables.sorted_keys(definitions)))
  end
  definitions[name] = nil
end

---A class that cannot do without attributes is asked with none all the same, as most ignore them here.
---@param definition mx.CustomDefinition
---@return mx.CustomNames
local function default_names(definition)
  if definition.names then return definition.names end
  local ok, prop = errors.try(function() return definition.class(attributes.values("", definition.schema, {})) end)
  local is_named, names = errors.try(instance.names, "", ok and prop or definition.class)
  return is_named and names or { arguments = {}, auxiliary_states = {}, outputs = {}, hidden_outputs = {} }
end

---@param name any
---@return mx.OperatorInfo?
function custom.info(name)
  local definition = find(name)
  if not definition then return nil end
  local names, mutates, schema = default_names(definition), {}, {}
  for i in ipairs(names.auxiliary_states) do mutates[i] = #names.arguments + i end
  for i, attribute in ipairs(definition.schema or {}) do
    schema[i] = {}
    for key, value in pairs(attribute) do schema[i][key] = value end
  end
  return {
    name = name,
    aliases = {},
    family = "custom",
    doc = definition.doc or "",
    inputs = tables.join(names.arguments, names.auxiliary_states),
    variadic = false,
    outputs = tables.join(names.outputs, names.hidden_outputs),
    attributes = schema,
    mutates = mutates,
    differentiable = definition.has_backward or definition.class ~= nil and definition.class.gradient ~= nil,
    random = false,
  }
end

---@param value any
---@return boolean
local function is_operand(value) return core.is_array(value) or core.symbols.is_symbol(value) end

---As for any operator: inputs or a list of them, positional attributes, and a table of named ones.
---@param arguments table Packed.
---@return table inputs Packed.
---@return table positional Packed.
---@return table named
local function split_arguments(arguments)
  local first, last, count = arguments[1], arguments[arguments.n], arguments.n
  local named = type(last) == "table" and last or {}
  if type(last) == "table" and #last == 0 then count = count - 1 end
  if type(first) == "table" and is_operand(first[1]) then
    return table.pack(table.unpack(first)), table.pack(table.unpack(arguments, 2, count)), named
  end
  local num_inputs = 0
  while num_inputs < count and (arguments[num_inputs + 1] == nil or is_operand(arguments[num_inputs + 1])) do
    num_inputs = num_inputs + 1
  end
  local inputs = table.pack(table.unpack(arguments, 1, num_inputs))
  return inputs, table.pack(table.unpack(arguments, num_inputs + 1, count)), named
end

---@param definition mx.CustomDefinition
---@param positional table Packed.
---@param named table
---@return table<string, string> texts
local function gather_attributes(definition, positional, named)
  local who, texts = definition.name, {}
  local hidden_keys = require("mx.symbol.scopes").hidden_keys
  for key, value in pairs(named) do
    local is_option = type(key) ~= "string" or attributes.RESERVED[key] or hidden_keys[key] or key:find "^__.+__$"
    if not is_option and not is_operand(value) then texts[key] = attributes.text(who, key, value) end
  end
  for i = 1, positional.n do
    local attribute, value = (definition.schema or {})[i], positional[i]
    if value ~= nil and (not attribute or is_operand(value)) then
      errors.raise("%s: unexpected argument %s; the order is inputs, attributes, and a table of named ones", who,
        errors.show(value))
    elseif value ~= nil then
      if texts[attribute.name] then errors.raise("%s: attribute '%s' is given twice", who, attribute.name) end
      texts[attribute.name] = attributes.text(who, attribute.name, value)
    end
  end
  return texts
end

---@param who string
---@param names mx.CustomNames
---@param inputs table Gets those that are named.
---@param named table
---@return integer count
local function gather_inputs(who, names, inputs, named)
  local all, positions = tables.join(names.arguments, names.auxiliary_states), {}
  for position, name in ipairs(all) do positions[name] = position end
  local count = inputs.n
  for key, value in pairs(named) do
    if type(key) == "string" and key ~= "out" and is_operand(value) then
      local position = positions[key]
          or errors.raise("%s: there is no input called '%s'%s", who, key, errors.hint(key, all))
      if inputs[position] ~= nil then errors.raise("%s: input '%s' is given twice", who, key) end
      inputs[position], count = value, math.max(count, position)
    end
  end
  while count > 0 and inputs[count] == nil do count = count - 1 end
  return count
end

---@param composes boolean It makes a symbol even with no inputs.
---@param name string? Nil for Custom, whose `op_type` says.
---@param ... any
---@return any
function custom.call(composes, name, ...)
  local inputs, positional, named = split_arguments(table.pack(...))
  local op_type = name or named.op_type
  if op_type == nil and type(positional[1]) == "string" then
    op_type, positional = positional[1], table.pack(table.unpack(positional, 2, positional.n))
  end
  if op_type == nil then errors.raise "Custom: attribute 'op_type' is required" end
  local definition = find(op_type) or errors.raise("Custom: no operator %s is registered%s", errors.show(op_type),
    errors.hint(op_type, custom.list()))
  local use = use_of(definition, gather_attributes(definition, positional, named))
  local count = gather_inputs(definition.name, use.names, inputs, named)
  composes = composes or core.symbols.is_symbol(inputs[count])
  return use.descriptor:call(name or "Custom", named, inputs, count, composes)
end

---@param name any
---@param composes? boolean
---@return function? operator For mx.nd, mx.sym and methods.
function custom.operator(name, composes)
  return find(name) and function(...) return custom.call(composes or false, name, ...) end
end

return custom
