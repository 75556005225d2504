-- Text files, plain or gzipped, whichever system saved them.
local arguments = require "mx.internal.arguments"
local core = require "mx.core"
local errors = require "mx.internal.errors"

local text = {}

text.encoding = arguments.kind("the name of an encoding", function(x)
  return type(x) == "string" and x:find "^%w[%w_.:-]*$"
end)

---The option, for a signature.
text.ENCODING = { "encoding", text.encoding, false }

---The contents as UTF-8, without a byte-order mark and with "\n" ending each line.
---@param path string
---@param encoding string|false|nil
---@return string
function text.read(path, encoding)
  local contents = core.read_utf8(path, encoding or nil)
  return contents:find("\r", 1, true) and contents:gsub("\r\n?", "\n") or contents
end

---Iterates over the number and the text of each line.
---@param path string
---@param encoding string|false|nil
---@return fun(): integer?, string?
function text.lines(path, encoding)
  local contents, number, position = text.read(path, encoding), 0, 1
  return function()
    if position > #contents then return nil end
    local first, stop = position, contents:find("\n", position, true) or #contents + 1
    number, position = number + 1, stop + 1
    return number, contents:sub(first, stop - 1)
  end
end

---@param line string
---@return string
function text.trim(line)
  local first = line:find "%S"
  return first and line:match(".*%S", first) or ""
end

---A name or a category without the differences that do not count: case, spacing, and Unicode's variant forms.
---@param name string
---@return string
function text.fold(name)
  local is_wide = name:find "[\128-\255]" and utf8.len(name)
  name = is_wide and core.lowercase(core.normalize_unicode(name, true, true)) or name:lower()
  return (text.trim(name):gsub("%s+", " "))
end

---@param path string
---@param number integer
---@param expected string
---@param got string
function text.refuse(path, number, expected, got)
  errors.raise("cannot load '%s': line %d: expected %s, got %s", path, number, expected, errors.show(got))
end

return text
