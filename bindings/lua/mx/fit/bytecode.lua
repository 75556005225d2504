-- Reads a function as Lua 5.4 dumps it, leaving out its comments, its names of locals and its place in the file.
local errors = require "mx.internal.errors"

local bytecode = {}

local HEADER_BYTES, INSTRUCTION_BYTES, NUMBER_BYTES, UPVALUE_BYTES, EMPTY_DEBUG_BYTES = 32, 4, 8, 3, 4
local NUMBER, STRING = 3, 4 -- The low four bits of a constant's tag.
local FNV_BASIS, FNV_PRIME = 0x811c9dc5, 0x01000193

---@class mx.fit.Code
---@field strings string[] Its constants, among which are the names of the methods and fields that it uses.
---@field checksum integer Of its instructions and constants.

---@param dump string Stripped.
---@return mx.fit.Code
local function parse(dump)
  local at, code = HEADER_BYTES + 1, { strings = {}, checksum = FNV_BASIS }
  local function take(count)
    for i = at, at + count - 1 do code.checksum = (code.checksum ~ dump:byte(i)) * FNV_PRIME & 0xffffffff end
    at = at + count
    return dump:sub(at - count, at - 1)
  end
  local function size() -- Seven bits to a byte, and the last byte has its eighth set.
    local value = 0
    repeat
      local byte = dump:byte(at)
      value, at = value << 7 | byte & 0x7f, at + 1
    until byte >= 0x80
    return value
  end
  local function read_function()
    for _ = 1, 3 do size() end -- The source, which is absent, and the first and last lines.
    take(3) -- The counts of parameters and registers.
    take(size() * INSTRUCTION_BYTES)
    for _ = 1, size() do
      local kind = take(1):byte() & 0xf
      if kind == NUMBER then take(NUMBER_BYTES) end
      if kind == STRING then table.insert(code.strings, take(size() - 1)) end
    end
    local upvalues = size()
    at = at + upvalues * UPVALUE_BYTES
    for _ = 1, size() do read_function() end
    at = at + EMPTY_DEBUG_BYTES
  end
  read_function()
  return code
end

---@param fn function
---@return mx.fit.Code? code With that of inner functions. Nil for C, and for this library, whose releases differ.
function bytecode.read(fn)
  local is_lua, dump = errors.try(string.dump, fn)
  return is_lua and not dump:find("@mx/", 1, true) and parse(string.dump(fn, true)) or nil
end

return bytecode
