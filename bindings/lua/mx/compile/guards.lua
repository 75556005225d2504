-- What a trace took for granted. Its plan serves only while all of that holds.
local Object = require "mx.class"
local errors = require "mx.errors"

---@class mx.compile.Guards: mx.Object
---@field _copies table<table, table> Of each watched table.
---@field _sizes table<table, integer>
---@field _silent table<table, true> Those of them that can gain a field without a call of `note_addition`.
---@field _listed { holder: table, keys: any[], values: any[] }[] The others.
---@field _additions integer As of the last walk over them all.
---@field _readings table<function, table>
---@overload fun(): mx.compile.Guards
local Guards = Object:extend "Guards"

-- For each table that has been watched, the keys that may change freely. Those that traced code writes are among them:
-- otherwise two plans of a `forward` that keeps its latest result would each outdate the other.
local free_keys = setmetatable({}, { __mode = "k" })

-- Walking a table takes several times as long as looking up its known keys, so it waits until this has risen.
local additions = 0

function Guards.note_addition() additions = additions + 1 end

local function differ(a, b) return a ~= b and (a == a or b == b) end

local function copy_of(holder)
  local copy, size, is_free = {}, 0, free_keys[holder]
  for key, value in next, holder do
    if not is_free[key] then copy[key], size = value, size + 1 end
  end
  return copy, size
end

local function list_of(holder, copy)
  local keys, values = {}, {}
  for key, value in next, copy do keys[#keys + 1], values[#values + 1] = key, value end
  return { holder = holder, keys = keys, values = values }
end

function Guards:init() self._copies, self._sizes, self._silent, self._listed, self._readings = {}, {}, {}, {}, {} end

---Assumes that no field of a table is added, replaced or removed.
---@param holder table
---@param exceptions table<any, true>
---@param notes_additions boolean Whether its `__newindex` calls `note_addition`.
function Guards:watch(holder, exceptions, notes_additions)
  if not free_keys[holder] then
    free_keys[holder] = {}
    for key in pairs(exceptions) do free_keys[holder][key] = true end
  end
  self._copies[holder] = self._copies[holder] or copy_of(holder)
  self._silent[holder] = not notes_additions or nil
end

---@param holder table
---@return boolean
function Guards:is_watching(holder) return self._copies[holder] ~= nil end

---Assumes that `read` goes on returning the values that it does now.
---@param what string Those values, in words.
---@param read function
function Guards:assume(what, read) self._readings[read] = { what = what, values = table.pack(read()) } end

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
    if not self._silent[holder] then table.insert(self._listed, list_of(holder, self._copies[holder])) end
  end
  self._additions = additions
end

local function are_in_place(listed)
  for position = 1, #listed do
    local list = listed[position]
    local holder, keys, values = list.holder, list.keys, list.values
    for i = 1, #keys do
      if holder[keys[i]] ~= values[i] then return false end
    end
  end
  return true
end

local function change_in(holder, copy, size)
  local is_free = free_keys[holder]
  for key, value in next, holder do
    local known = copy[key]
    if known ~= nil then size = size - 1 end
    if known ~= value and not is_free[key] and differ(known, value) then
      return ("the field %s of %s"):format(errors.show(key), errors.show(holder))
    end
  end
  return size > 0 and "a field of " .. errors.show(holder) or nil
end

---@return string? what Nil if all still holds.
function Guards:find_change()
  local walked = self._additions == additions and are_in_place(self._listed) and self._silent or self._copies
  for holder in next, walked do
    local change = change_in(holder, self._copies[holder], self._sizes[holder])
    if change then return change end
  end
  self._additions = additions
  for read, known in next, self._readings do
    local values = table.pack(read())
    for i = 1, known.values.n do
      if differ(known.values[i], values[i]) then return known.what end
    end
  end
end

return Guards
