-- Text files, plain or gzipped, whichever system saved them.
local core = require "mx.core"
local errors = require "mx.errors"

local text = {}

---The contents, without a byte-order mark and with "\n" ending each line.
---@param path string
---@return string
function text.read(path)
  local contents = core.read_text(path)
  if contents:find("\0", 1, true) then
    errors.raise("cannot load '%s': expected text in UTF-8, got UTF-16 or binary data", path)
  end
  if contents:sub(1, 3) == "\xef\xbb\xbf" then contents = contents:sub(4) end
  return contents:find("\r", 1, true) and contents:gsub("\r\n?", "\n") or contents
end

---Iterates over the number and the text of each line.
---@param path string
---@return fun(): integer?, string?
function text.lines(path)
  local contents, number, position = text.read(path), 0, 1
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

---@param path string
---@param number integer
---@param expected string
---@param got string
function text.refuse(path, number, expected, got)
  errors.raise("cannot load '%s': line %d: expected %s, got %s", path, number, expected, errors.show(got))
end

return text
