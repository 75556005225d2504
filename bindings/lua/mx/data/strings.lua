-- A long list of strings, kept in two arrays. On Lua's heap they would slow the collector down, which lets garbage
-- arrays pile up in proportion to that heap.
local Object = require "mx.internal.class"
local core = require "mx.core"
local nd = require "mx.nd"

---@class mx.Strings: mx.Object
---@overload fun(list: string[]): mx.Strings
local Strings = Object:extend "Strings"

function Strings:init(list)
  local starts = { 0 }
  for i, item in ipairs(list) do starts[i + 1] = starts[i] + #item end
  self._bytes, self._starts = core.from_bytes(table.concat(list)), nd.array(starts, { dtype = "int64" })
end

function Strings:__len() return #self._starts - 1 end

---@param i integer
---@return string
function Strings:get(i)
  local start = self._starts:item(i)
  return core.to_bytes(core.view(self._bytes, start, { self._starts:item(i + 1) - start }))
end

return Strings
