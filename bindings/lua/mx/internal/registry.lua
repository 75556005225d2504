-- Finds initializers, optimizers and metrics by name, in any case.
local Object = require "mx.internal.class"
local errors = require "mx.internal.errors"
local tables = require "mx.internal.tables"

---@class mx.Registry: mx.Object
---@field what string For messages.
---@field base mx.Object
---@field classes table<string, any> By lower-case name.
---@overload fun(what: string, base: mx.Object): mx.Registry
local Registry = Object:extend "Registry"

function Registry:init(what, base) self.what, self.base, self.classes = what, base, {} end

---@param class any
---@param ... string Names for it, beside its own.
---@return any class
function Registry:add(class, ...)
  if type(class) ~= "table" or not self.base:has_instance(setmetatable({}, class)) then
    errors.raise("register: expected a subclass of %s, got %s", self.base.__name, errors.show(class))
  end
  for _, name in ipairs { class.__name, ... } do self.classes[name:lower()] = class end
  return class
end

---@param name any
---@return any class
function Registry:find(name)
  local class = type(name) == "string" and self.classes[name:lower()]
  if class then return class end
  errors.raise("unknown %s %s%s", self.what, errors.show(name), errors.hint(name, tables.sorted_keys(self.classes)))
end

return Registry
