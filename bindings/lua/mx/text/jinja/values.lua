-- Python's rules for the values in a template. None is json.null, and an empty list is marked as by json.list.
local errors = require "mx.internal.errors"
local json = require "mx.json"
local refuse = require "mx.text.jinja.lexer".refuse
local tables = require "mx.internal.tables"

local MOST_WORK, MOST_NESTING = 1 << 27, 100
local LIST = getmetatable(json.list())

local values = { UNDEFINED = setmetatable({}, { __name = "undefined value" }) }
local UNDEFINED = values.UNDEFINED

local work = 0

---A template comes with a model, from anyone, so its time and memory have a limit. A byte made counts as one unit.
---@param amount? integer Nil starts the count anew.
function values.spend(amount)
  work = amount and work + amount or 0
  if work > MOST_WORK then refuse "takes too long, or makes too much text" end
end

---@param value any
---@return "undefined"|"none"|"list"|"mapping"|"string"|"number"|"boolean"|"function"
function values.kind(value)
  if value == UNDEFINED then return "undefined" end
  if value == json.null then return "none" end
  if type(value) ~= "table" then return type(value) --[[@as any]] end
  return (value[1] ~= nil or getmetatable(value) == LIST) and "list" or "mapping"
end

local kind = values.kind

---@param value any
---@param wanted string
---@return any value
function values.expect(value, wanted)
  if kind(value) ~= wanted then refuse("expected a %s, got %s", wanted, kind(value)) end
  values.spend(1 + ((wanted == "string" or wanted == "list") and #value or 0))
  return value
end

---@param value any
---@return integer
function values.integer(value)
  return math.type(value) == "integer" and value or refuse("expected an integer, got %s", kind(value))
end

---@param value any
---@return boolean
function values.is_true(value)
  if type(value) == "table" then return next(value) ~= nil end
  return value ~= false and value ~= 0 and value ~= ""
end

-- A Lua table forgets the order of its keys, so those of tools and their calls go in the order that models learned.
local PLACES = {}
for place, key in ("type function name description parameters arguments properties required"):gmatch "()(%S+)" do
  PLACES[key] = place
end

local function keys_of(mapping)
  local keys = tables.sorted_keys(mapping, "string")
  for _, key in ipairs(keys) do values.spend(16 * #key) end
  table.sort(keys, function(a, b)
    if PLACES[a] or PLACES[b] then return (PLACES[a] or math.huge) < (PLACES[b] or math.huge) end
    return a < b
  end)
  return keys
end

---What a loop goes through: a list's items, a mapping's keys or a string's characters.
---@param value any
---@return any[] items A new list.
function values.items(value)
  local items = {}
  if kind(value) == "string" then
    values.spend(16 * #value)
    for character in value:gmatch ".[\128-\191]*" do items[#items + 1] = character end
  elseif kind(value) == "mapping" then
    items = keys_of(value)
  elseif value ~= UNDEFINED then
    items = tables.join(values.expect(value, "list"))
  end
  values.spend(16 * #items)
  return json.list(items)
end

local function deeper(depth)
  values.spend(16)
  return (depth or 0) < MOST_NESTING and (depth or 0) + 1 or refuse("has values nested more than %d deep", MOST_NESTING)
end

---@param a any
---@param b any
---@param depth? integer
---@return boolean
function values.equal(a, b, depth)
  if type(a) == "string" and type(b) == "string" and #a == #b then values.spend(#a // 16) end
  if a == b or kind(a) ~= kind(b) or type(a) ~= "table" then return a == b end
  for key, item in pairs(a) do
    if not values.equal(item, b[key], deeper(depth)) then return false end
  end
  return #values.items(a) == #values.items(b)
end

---Counts a search at its worst, which compares all of `wanted` at every byte.
---@param subject any
---@param wanted any
function values.spend_on_search(subject, wanted)
  values.spend(#values.expect(subject, "string") * #values.expect(wanted, "string") // 256)
end

---@param container any
---@param item any
---@return boolean
function values.contains(container, item)
  if kind(container) == "string" then
    values.spend_on_search(container, item)
    return container:find(item, 1, true) ~= nil
  end
  for _, member in ipairs(values.items(container)) do
    if values.equal(member, item) then return true end
  end
  return false
end

---An item or an attribute.
---@param container any
---@param key any
---@return any
function values.get(container, key)
  if container == UNDEFINED then refuse("reads %s of something undefined", errors.show(key)) end
  local item
  if kind(container) == "mapping" then
    values.spend(type(key) == "string" and #key or 0)
    item = container[key]
  elseif math.type(key) == "integer" and (kind(container) == "list" or kind(container) == "string") then
    local items = kind(container) == "list" and container or values.items(container)
    item = items[key < 0 and #items + key + 1 or key + 1]
  end
  if item == nil then return UNDEFINED end
  return item
end

---@param sequence any
---@param first any
---@param stop any
---@param step any
---@return any
function values.slice(sequence, first, stop, step)
  if kind(sequence) ~= "string" then values.expect(sequence, "list") end
  local items, part = values.items(sequence), json.list()
  step = step == json.null and 1 or values.integer(step)
  if step == 0 then refuse "slices with a step of 0" end
  local least, most = step > 0 and 0 or -1, step > 0 and #items or #items - 1
  local function bound(index, default)
    if index == json.null then return default end
    return math.max(least, math.min(values.integer(index) < 0 and index + #items or index, most))
  end
  first, stop = bound(first, step > 0 and least or most), bound(stop, step > 0 and most or least)
  for i = first, stop + (step > 0 and -1 or 1), step do part[#part + 1] = items[i + 1] end
  return kind(sequence) == "string" and table.concat(part) or part
end

---@param parts string[]
---@param separator? string
---@return string
function values.join(parts, separator)
  for _, part in ipairs(parts) do values.spend(#part + #(separator or "")) end
  return table.concat(parts, separator)
end

---@param value any
---@return string
function values.text(value)
  local name = kind(value)
  if name == "string" then return value end
  if name == "number" then return json.encode(value, { allow_nan = true }) end
  if name == "boolean" then return value and "True" or "False" end
  return name == "none" and "None" or name == "undefined" and "" or refuse("prints a %s, which is not supported", name)
end

---As Python's json.dumps writes it.
---@param value any
---@param indent? string
---@param depth? integer
---@return string
function values.to_json(value, indent, depth)
  local name, parts = kind(value), {}
  if name == "undefined" or name == "function" then refuse("writes something %s as JSON", name) end
  if name == "string" then values.spend(6 * #value) end -- The longest escape.
  if name ~= "list" and name ~= "mapping" then return json.encode(value, { allow_nan = true }) end
  depth = deeper(depth)
  for i, item in ipairs(values.items(value)) do
    if name == "list" then
      parts[i] = values.to_json(item, indent, depth)
    else
      parts[i] = json.encode(item) .. ": " .. values.to_json(value[item], indent, depth)
    end
  end
  local inner, outer = "", ""
  if indent and #parts > 0 then inner, outer = "\n" .. indent:rep(depth), "\n" .. indent:rep(depth - 1) end
  local members = values.join(parts, indent and "," .. inner or ", ")
  return (name == "list" and "[" or "{") .. inner .. members .. outer .. (name == "list" and "]" or "}")
end

return values
