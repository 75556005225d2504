-- Single inheritance. Calling a class makes an instance, and passes the arguments to its `init`.
local errors = require "mx.internal.errors"

---@class mx.Object
---@field __name string The name of the class.
local Object = { __name = "Object" }
Object.__index = Object

local function construct(class, ...)
  local instance = setmetatable({}, class)
  instance:init(...)
  return instance
end

function Object:init() end

---A subclass. It takes its parent's metamethods as they are now.
---@param name string
---@param members? table<string, any> Its first fields and methods.
---@return any
function Object:extend(name, members)
  if type(name) ~= "string" then errors.raise("extend: expected a class name, as in Block:extend \"Name\"") end
  local class = {}
  for key, value in pairs(self) do
    if key:find("^__") then class[key] = value end
  end
  for key, value in pairs(members or {}) do class[key] = value end
  class.__name, class.__index = name, class
  local computed = self.__index
  if type(computed) == "function" then -- The parent computes some fields.
    function class.__index(instance, key) return class[key] or computed(instance, key) end
  end
  return setmetatable(class, { __index = self, __call = construct, __name = "class " .. name })
end

---Whether a value is an instance of this class, or of a subclass.
---@param value any
---@return boolean
function Object:has_instance(value)
  local class = type(value) == "table" and getmetatable(value)
  while type(class) == "table" and class ~= self do
    local link = getmetatable(class)
    class = type(link) == "table" and link.__call == construct and link.__index
  end
  return class == self
end

---For the methods that people first call: `net.add(layer)` for `net:add(layer)` is an easy slip, and would do nothing.
---@param value any What the method got as `self`.
---@param method string
function Object:_expect_self(value, method)
  if self:has_instance(value) then return end
  errors.raise("%s: expected a %s, got %s; call a method with a colon", method, self.__name, errors.show(value))
end

return Object
