-- What Lua's table library lacks.
local tables = {}

---@param map table<any, any>
---@param kind? type Leaves out keys of any other type.
---@return any[] keys In order.
function tables.sorted_keys(map, kind)
  local keys = {}
  for key in pairs(map) do
    if not kind or type(key) == kind then keys[#keys + 1] = key end
  end
  table.sort(keys)
  return keys
end

---@param members any[]|string A list, or words with spaces between.
---@return table<any, true>
function tables.set(members)
  local set = {}
  if type(members) == "string" then
    for word in members:gmatch "%S+" do set[word] = true end
  else
    for _, member in ipairs(members) do set[member] = true end
  end
  return set
end

---A new list, with the items of each in turn.
---@generic T
---@param ... T[]
---@return T[]
function tables.join(...)
  local joined = {}
  for _, list in ipairs { ... } do table.move(list, 1, #list, #joined + 1, joined) end
  return joined
end

---@param numbers number[] Such as a shape.
---@return number
function tables.product(numbers)
  local product = 1
  for _, number in ipairs(numbers) do product = product * number end
  return product
end

---@param value any
---@return any[] list The value itself if it is a table.
function tables.as_list(value) return type(value) == "table" and value or { value } end

return tables
