-- mx.json: JSON text to and from Lua values.
local arguments = require "mx.internal.arguments"
local core = require "mx.core"
local errors = require "mx.internal.errors"
local options = require "mx.internal.options"

local MAX_DEPTH = 100
local LIST = {} -- The metatable that tells an empty list from an empty object.

---@class mx.json
---@field null table Stands for null, which as nil would leave a gap in a list.
local json = { null = setmetatable({}, { __tostring = function() return "null" end }) }

---Marks a table to be encoded as a list even when it is empty.
---@param items? any[]
---@return any[] items
function json.list(items) return setmetatable(items or {}, LIST) end

---Integers of up to 64 bits stay integers, and null becomes `json.null`. Python's NaN and Infinity are read too.
---@param text string
---@return any
function json.decode(text)
  if type(text) ~= "string" then errors.raise("json.decode: expected a string, got %s", type(text)) end
  return core.decode_json(text, json.null, LIST, MAX_DEPTH)
end

---@param value any
---@param allow_nan? boolean
---@return string
local function encode_scalar(value, allow_nan)
  if value == nil or value == json.null then return "null" end
  if type(value) == "boolean" or math.type(value) == "integer" then return tostring(value) end
  if type(value) == "string" then
    return core.encode_json_text(value) or errors.raise("json.encode: expected UTF-8 text, got other bytes")
  end
  if type(value) ~= "number" then errors.raise("json.encode: JSON has no %s", type(value)) end
  if value - value == 0 then return core.encode_json_float(value) end
  if not allow_nan then errors.raise "json.encode: JSON has no NaN or infinity, unless allow_nan is set" end
  return value ~= value and "NaN" or value > 0 and "Infinity" or "-Infinity"
end

---By bytes, where Lua's own comparison would follow the locale.
---@param a string
---@param b string
local function precedes(a, b)
  local i = 1
  while i <= #a and a:byte(i) == b:byte(i) do i = i + 1 end
  return (a:byte(i) or -1) < (b:byte(i) or -1)
end

---@param container table
---@return string[]? keys In order; nil for a list.
local function keys_of(container)
  local keys, count, length = {}, 0, 0
  for key in pairs(container) do
    count = count + 1
    if type(key) == "string" then keys[#keys + 1] = key end
  end
  while container[length + 1] ~= nil do length = length + 1 end
  if length == count and (count > 0 or getmetatable(container) == LIST) then return nil end
  if #keys < count then errors.raise "json.encode: expected a list or a table by name, got gaps or mixed keys" end
  table.sort(keys, precedes)
  return keys
end

---@param value any
---@param indent? string
---@param allow_nan? boolean
---@param depth integer
---@return string
local function encode(value, indent, allow_nan, depth)
  if type(value) ~= "table" or value == json.null then return encode_scalar(value, allow_nan) end
  if depth > MAX_DEPTH then
    errors.raise("json.encode: tables are nested more than %d deep, or one holds itself", MAX_DEPTH)
  end
  local keys, items = keys_of(value), {}
  for i, item in ipairs(keys or value) do
    local label = keys and encode_scalar(item) .. (indent and ": " or ":") or ""
    items[i] = label .. encode(value[keys and item or i], indent, allow_nan, depth + 1)
  end
  local inner, outer = "", ""
  if indent and #items > 0 then inner, outer = "\n" .. indent:rep(depth), "\n" .. indent:rep(depth - 1) end
  return (keys and "{" or "[") .. inner .. table.concat(items, "," .. inner) .. outer .. (keys and "}" or "]")
end

---@class mx.JsonStyle
---@field indent? integer Gives each item a line, indented by that many spaces a level.
---@field allow_nan? boolean Writes NaN and Infinity as Python does, though other programs refuse them.

---Keys are written in byte order, and numbers read back exactly. An empty table is an object: see `json.list`.
---@param value any
---@param settings? mx.JsonStyle
---@return string
function json.encode(value, settings)
  local style = options.check("json.encode", settings, { "indent", "allow_nan" })
  local indent = style.indent
  arguments.check("json.encode: 'allow_nan'", arguments.optional(arguments.boolean), style.allow_nan)
  if indent ~= nil and (math.type(indent) ~= "integer" or indent < 0) then
    errors.raise("json.encode: expected a count of spaces as 'indent', got %s", tostring(indent))
  end
  return encode(value, indent and (" "):rep(indent), style.allow_nan, 1)
end

return json
