-- Plain data as a tree that JSON can hold, and the arrays in it by name.
local core = require "mx.core"
local errors = require "mx.internal.errors"

local MAX_DEPTH = 32
local NOT_FINITE = { nan = 0 / 0, inf = math.huge, ["-inf"] = -math.huge }

---A sparse array could claim any size.
local function text_of(array)
  assert(array.stype == "default" and array.dtype == "uint8")
  return core.to_bytes(array)
end

---A value as JSON can hold it. Arrays go into `arrays`, under their place in the tree.
local function encode(value, place, arrays, depth)
  local kind = type(value)
  if core.is_array(value) then
    while arrays[place] ~= nil do place = place .. "_" end
    arrays[place] = value
    return { array = place }
  elseif kind == "number" and value - value ~= 0 then
    return { number = value ~= value and "nan" or value > 0 and "inf" or "-inf" }
  elseif kind == "string" and not utf8.len(value) then
    return { text = encode(core.from_bytes(value), place, arrays, depth).array }
  elseif kind == "number" or kind == "string" or kind == "boolean" then
    return value
  elseif kind ~= "table" or getmetatable(value) and getmetatable(value).__name ~= "mx.Shape" then
    errors.raise("checkpoint.save: '%s' is %s, which is not data and has no state method", place, errors.show(value))
  elseif depth == MAX_DEPTH then
    errors.raise("checkpoint.save: tables may nest %d deep, and not in a cycle", MAX_DEPTH)
  end
  local node = {}
  for key, item in pairs(value) do
    local group = type(key) == "string" and "fields" or math.type(key) == "integer" and "items"
        or errors.raise("checkpoint.save: '%s' has a key that is %s", place, errors.show(key))
    node[group] = node[group] or {}
    node[group][tostring(key)] = encode(item, place .. "/" .. key, arrays, depth + 1)
  end
  return node
end

---The JSON reader limits the depth. Each array is used up, so that a short file cannot make many copies of one.
local function decode(node, arrays)
  if type(node) ~= "table" then return node end
  if node.number then return assert(NOT_FINITE[node.number]) end
  local name = node.array or node.text
  if name then
    local array = assert(arrays[name])
    arrays[name] = nil
    return node.array and array or text_of(array)
  end
  local value = {}
  for key, item in pairs(node.fields or {}) do value[key] = decode(item, arrays) end
  for key, item in pairs(node.items or {}) do value[math.tointeger(tonumber(key))] = decode(item, arrays) end
  return value
end

return {
  text_of = text_of,
  decode = decode,
  encode = function(value, place, arrays) return encode(value, place, arrays, 0) end,
}
