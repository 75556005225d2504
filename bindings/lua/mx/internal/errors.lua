-- The library's error messages.
local core = require "mx.core"

local errors = {}

---Raises at the line that called the library.
---@param format string
---@param ... any
---@return any never
function errors.raise(format, ...) return core.raise(format:format(...)) end

local function unless_out_of_memory(ok, ...)
  local message = not ok and type((...)) == "string" and ... or ""
  if message:find "out of memory" or message:find "not enough memory" or message:find "stack overflow" then
    error(message, 0)
  end
  return ok, ...
end

---`pcall`, for code that concludes something from a failure. Running out of memory proves nothing, so it is raised.
---@param fn function
---@param ... any
---@return boolean ok
---@return any ...
function errors.try(fn, ...) return unless_out_of_memory(pcall(fn, ...)) end

---A caught message without its file and line, to be raised again as part of another. A line of the library itself
---stays, as it points to a fault of ours.
---@param message any
---@return string
function errors.reason(message)
  message = tostring(message)
  return message:find "^mx/" and message or (message:gsub("^[^'\n]-:%d+: ", ""))
end

---A value as a message shows it.
---@param value any
---@return string
function errors.show(value)
  if type(value) == "string" then return ("'%s'"):format(value:sub(1, 80)) end
  if type(value) ~= "table" and type(value) ~= "userdata" and type(value) ~= "function" then return tostring(value) end
  local class = getmetatable(value)
  if class or type(value) ~= "table" then return "a " .. (type(class) == "table" and class.__name or type(value)) end
  local items = {}
  for i = 1, math.min(#value, 8) do items[i] = type(value[i]) == "table" and "{...}" or errors.show(value[i]) end
  if #items == 0 and next(value) then return "a table" end
  return ("{%s%s}"):format(table.concat(items, ", "), #value > 8 and ", ..." or "")
end

---"(2, 3)", with "?" for what is not known yet.
---@param shape integer[]|false
---@return string
function errors.shape(shape)
  local lengths = {}
  for axis, length in ipairs(shape or {}) do lengths[axis] = length < 0 and "?" or ("%d"):format(length) end
  return shape and ("(%s)"):format(table.concat(lengths, ", ")) or "(?)"
end

---The same as `show`, but with an array's dtype and shape.
---@param value any
---@return string
function errors.show_array(value)
  return core.is_array(value) and value.dtype .. " " .. errors.shape(value.shape) or errors.show(value)
end

---Gives "; did you mean 'x'?" for the known name that another library calls so, or else for the nearest; or "".
---@param name any
---@param known string[]
---@return string
function errors.suggestion(name, known)
  name = tostring(name)
  local nearest = require "mx.internal.foreign".rename(name, known) or core.suggest(name, known)
  return nearest and ("; did you mean '%s'?"):format(nearest) or ""
end

---How a message about an unknown name ends: with the nearest known one, or else with them all.
---@param name any
---@param known string[]
---@return string
function errors.hint(name, known)
  local nearest = errors.suggestion(name, known)
  return (nearest ~= "" or #known == 0) and nearest or "; expected one of " .. table.concat(known, ", ")
end

return errors
