-- A variable's `__init__`, which is a name, or a name and settings as in `["constant", {"value": 0.25}]`.
local errors = require "mx.internal.errors"
local init = require "mx.init"

local initializers = {}

---@param initializer table One of mx.init's.
---@return string
function initializers.text(initializer)
  if not init.Initializer:has_instance(initializer) then
    errors.raise("var: expected an initializer or the name of one, got %s", errors.show(initializer))
  end
  local settings = {}
  for i, argument in ipairs(initializer.signature or {}) do
    local key, value = argument[1], initializer[argument[1]]
    if type(value) == "table" or type(value) == "userdata" then
      errors.raise("var: a graph cannot hold the initializer's '%s', which is %s", key, errors.show(value))
    end
    settings[i] = ('"%s": %s'):format(key,
      type(value) == "string" and ('"%s"'):format(value) or tostring(value):gsub(",", "."))
  end
  return ('["%s", {%s}]'):format(initializer.__name:lower(), table.concat(settings, ", "))
end

local BY_ENDING = { bias = "zeros", beta = "zeros", mean = "zeros", gamma = "ones", var = "ones" }

---@param text string
---@return any? initializer Nil for one that we do not have.
local function parse(text)
  local settings = {}
  for key, value in text:gmatch '"([%w_]+)":%s*"?([^",}]*)' do
    settings[key] = tonumber(value) or value
  end
  local is_known, initializer = errors.try(init.create, text:match "[%w_]+" or "", settings)
  return is_known and initializer or nil
end

---@param variable mx.Variable
---@return any? initializer What its attribute or else its name asks for.
function initializers.of(variable)
  local text = variable.attrs.__init__ or BY_ENDING[variable.name:match "%l*$"]
  return text and parse(text)
end

return initializers
