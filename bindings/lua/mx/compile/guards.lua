-- What a trace took for granted. Its plan serves only while all of that holds.
local Object = require "mx.class"

---@class mx.compile.Guards: mx.Object
---@field _copies table<table, table> Of each watched table.
---@field _sizes table<table, integer>
---@field _readings table<function, table>
---@overload fun(): mx.compile.Guards
local Guards = Object:extend "Guards"

-- For each table that has been watched, the keys that may change freely. Those that traced code writes are among them:
-- otherwise two plans of a `forward` that keeps its latest result would each outdate the other.
local free_keys = setmetatable({}, { __mode = "k" })

local function differ(a, b) return a ~= b and (a == a or b == b) end

local function copy_of(holder)
  local copy, size, is_free = {}, 0, free_keys[holder]
  for key, value in next, holder do
    if not is_free[key] then copy[key], size = value, size + 1 end
  end
  return copy, size
end

function Guards:init() self._copies, self._sizes, self._readings = {}, {}, {} end

---Assumes that no field of a table is added, replaced or removed.
---@param holder table
---@param exceptions table<any, true>
function Guards:watch(holder, exceptions)
  if not free_keys[holder] then
    free_keys[holder] = {}
    for key in pairs(exceptions) do free_keys[holder][key] = true end
  end
  self._copies[holder] = self._copies[holder] or copy_of(holder)
end

---@param holder table
---@return boolean
function Guards:is_watching(holder) return self._copies[holder] ~= nil end

---Assumes that `read` goes on returning the values that it does now.
---@param read function
function Guards:assume(read) self._readings[read] = table.pack(read()) end

---Ends the trace. A child or parameter that it made is watched like any other.
function Guards:settle()
  for holder, before in pairs(self._copies) do
    local is_free = free_keys[holder]
    for _, side in ipairs { before, holder } do
      for key in next, side do
        local value = rawget(holder, key)
        if differ(before[key], value) and not Object:has_instance(value) then is_free[key] = true end
      end
    end
    self._copies[holder], self._sizes[holder] = copy_of(holder)
  end
end

---@return boolean
function Guards:hold()
  for holder, copy in next, self._copies do
    local missing, is_free = self._sizes[holder], free_keys[holder]
    for key, value in next, holder do
      local known = copy[key]
      if known ~= nil then missing = missing - 1 end
      if known ~= value and not is_free[key] and differ(known, value) then return false end
    end
    if missing > 0 then return false end
  end
  for read, known in next, self._readings do
    local values = table.pack(read())
    for i = 1, known.n do
      if differ(known[i], values[i]) then return false end
    end
  end
  return true
end

return Guards
