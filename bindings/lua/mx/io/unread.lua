-- The members of a file of arrays that no dtype can hold, such as text. They are not in the table that nd.load gives,
-- but are not forgotten: asking for one is an error, and so is saving the table until each has been assigned to.
local core = require "mx.core"

local unread = {}

---@param arrays table By name, or a list.
---@param problems table<string|integer, string> By the same keys.
---@param path string
function unread.guard(arrays, problems, path)
  local guard = { unread = {} } -- bindings/c/io/files.c looks for this field.
  for key, problem in pairs(problems) do guard.unread[key] = ("cannot load '%s': %s"):format(path, problem) end

  function guard.__index(_, key) return guard.unread[key] and core.raise(guard.unread[key]) end

  function guard.__newindex(_, key, value)
    guard.unread[key] = nil
    rawset(arrays, key, value)
  end

  function guard.__len()
    local length = 0
    while rawget(arrays, length + 1) ~= nil or guard.unread[length + 1] do length = length + 1 end
    return length
  end

  setmetatable(arrays, guard)
end

---@param loaded any What `nd.load` gave.
---@return table messages By name or position.
function unread.of(loaded) return type(loaded) == "table" and (getmetatable(loaded) or {}).unread or {} end

return unread
