-- GGUF files with their blocks still packed, and their typed metadata as Lua values. ndarray/io/gguf.c reads and
-- writes the container. It hands over each value that is not plain text as the file has it, and has checked its layout.
local core = require "mx.core"
local errors = require "mx.internal.errors"
local unread = require "mx.io.unread"

local gguf = {}

---"uint32", "float32[]" and so on; or for a list of lists, the type of each.
---@alias mx.gguf.Type string|mx.gguf.Type[]

local ARRAY, MOST_NESTING = 9, 8
local ITEMS_AT_ONCE = 200 -- For string.unpack, whose results go on the stack.

-- A name and string.pack's format, by the type's code.
local SCALARS = {
  [0] = { "uint8", "I1" },
  { "int8", "i1" },
  { "uint16", "I2" },
  { "int16", "i2" },
  { "uint32", "I4" },
  { "int32", "i4" },
  { "float32", "f" },
  { "bool", "I1" },
  { "string", "s8" },
  [10] = { "uint64", "I8" },
  [11] = { "int64", "i8" },
  [12] = { "float64", "d" },
}
local CODES = {}
for code, scalar in pairs(SCALARS) do CODES[scalar[1]] = code end

---@type table<table, table<string, mx.gguf.Type>> By the table of metadata, and then by key.
local types_of = setmetatable({}, { __mode = "k" })

---@return any[] items
---@return integer position Past them.
local function decode_scalars(bytes, at, code, count)
  local name, format, items = SCALARS[code][1], SCALARS[code][2], {}
  for first = 1, count, ITEMS_AT_ONCE do
    local length = math.min(ITEMS_AT_ONCE, count - first + 1)
    local some = { ("<" .. format:rep(length)):unpack(bytes, at) }
    at = some[length + 1]
    table.move(some, 1, length, first, items)
  end
  for i = 1, name == "bool" and count or 0 do items[i] = items[i] ~= 0 end
  return items, at
end

---@return any[] items
---@return mx.gguf.Type
---@return integer position Past them.
local function decode_array(bytes, start)
  local code, count, at = ("<I4I8"):unpack(bytes, start)
  local items, types = {}, {}
  if code ~= ARRAY then
    items, at = decode_scalars(bytes, at, code, count)
    return items, SCALARS[code][1] .. "[]", at
  end
  for i = 1, count do items[i], types[i], at = decode_array(bytes, at) end
  return items, types, at
end

---Adds the values that are not text to a file's metadata, which then remembers their types.
---@param metadata table<string, any>
---@param encoded table<string, string> Each is a type's code and a value.
function gguf.decode_metadata(metadata, encoded)
  local types = {}
  for key, bytes in pairs(encoded) do
    local code, at = ("<I4"):unpack(bytes)
    if code == ARRAY then
      metadata[key], types[key] = decode_array(bytes, at)
    else
      metadata[key], types[key] = decode_scalars(bytes, at, code, 1)[1], SCALARS[code][1]
    end
  end
  types_of[metadata] = types
end

local FLOAT32_LIMIT = 0x1.ffffffp127 -- The least number that rounds to infinity.

local function holds(name, value)
  if name == "string" or name == "bool" then return type(value) == (name == "bool" and "boolean" or name) end
  if type(value) ~= "number" then return false end
  if name == "float32" then return math.abs(value) < FLOAT32_LIMIT or value - value ~= 0 end
  if name == "float64" then return true end
  local unsigned, bits = name:match "^(u?)int(%d+)$"
  local whole, span = math.tointeger(value), 1 << tonumber(bits)
  local least = unsigned == "u" and 0 or -span // 2
  return whole ~= nil and (bits == "64" or whole >= least and whole < least + span)
end

local function holds_all(name, items)
  for i = 1, #items do
    if not holds(name, items[i]) then return false end
  end
  return true
end

local function is_list(value)
  local count = 0
  for _ in pairs(type(value) == "table" and value or {}) do count = count + 1 end
  return type(value) == "table" and count == #value
end

---The type that they had if it still holds them all, and otherwise the first that does.
---@param items any[]
---@param former? string
---@param is_array boolean
---@return string? name
local function choose_scalar(items, former, is_array)
  if CODES[former] and holds_all(former, items) then return former end
  local has_floats = false
  for i = 1, #items do has_floats = has_floats or math.type(items[i]) == "float" end
  -- The first of each kind is what llama.cpp expects of its keys.
  local names = has_floats and { "float32", "float64" } or { is_array and "int32" or "uint32", "int32", "int64" }
  for _, name in ipairs { "string", "bool", table.unpack(names) } do
    if holds_all(name, items) then return name end
  end
end

local function encode_scalars(items, name)
  local format, parts = "<" .. SCALARS[CODES[name]][2], {}
  for i = 1, #items do parts[i] = format:pack(name == "bool" and (items[i] and 1 or 0) or items[i]) end
  return table.concat(parts)
end

---@return string? bytes Nil if GGUF cannot hold it.
local function encode_array(items, former, depth)
  if depth > MOST_NESTING or not is_list(items) then return nil end
  if type(items[1]) ~= "table" and (items[1] ~= nil or type(former) ~= "table") then
    local name = choose_scalar(items, type(former) == "string" and former:match "^(.*)%[%]$" or nil, true)
    return name and ("<I4I8"):pack(CODES[name], #items) .. encode_scalars(items, name)
  end
  local parts = {}
  for i = 1, #items do
    parts[i] = encode_array(items[i], type(former) == "table" and former[i] or nil, depth + 1)
    if not parts[i] then return nil end
  end
  return ("<I4I8"):pack(ARRAY, #items) .. table.concat(parts)
end

local function encode(key, value, former)
  local name = type(value) ~= "table" and choose_scalar({ value }, former, false)
  if name then return ("<I4"):pack(CODES[name]) .. encode_scalars({ value }, name) end
  local array = encode_array(value, former, 1)
  return array and ("<I4"):pack(ARRAY) .. array or errors.raise(
    "save: metadata '%s': expected a string, a number, a boolean or a list of one kind of these, got %s",
    key, errors.show(value))
end

---Sets a key, with the type that it is to be saved as.
---@param metadata table<string, any>
---@param key string
---@param value any
---@param kind string "uint64", "float32[]" and so on.
function gguf.set(metadata, key, value, kind)
  types_of[metadata] = types_of[metadata] or {}
  metadata[key], types_of[metadata][key] = value, kind
end

---@param path string
---@param arrays any As for `nd.save`.
---@param metadata? table<string, any>
---@param formats? table<string, string> Of the arrays that hold blocks.
---@return any writer With the file's contents, for `core.commit`.
function gguf.stage(path, arrays, metadata, formats)
  if metadata ~= nil and type(metadata) ~= "table" then
    errors.raise("save: expected a table as metadata, got %s", errors.show(metadata))
  end
  local encoded, types = {}, types_of[metadata] or {}
  for key, value in pairs(metadata or {}) do encoded[key] = encode(key, value, types[key]) end
  return core.stage_arrays(path, arrays, nil, encoded, formats)
end

---@param path string
---@param arrays table<string, mx.NDArray>
---@param metadata? table<string, any>
---@param formats? table<string, string> Of the arrays that hold blocks.
function gguf.save(path, arrays, metadata, formats)
  local file <close> = gguf.stage(path, arrays, metadata, formats)
  core.commit(file)
end

---@param path string
---@param count any What the file gives as "split.count".
---@return string[] paths Of the other files of a model that is split into NAME-00001-of-00003.gguf and so on.
local function other_parts(path, count)
  if math.type(count) ~= "integer" or count < 2 then return {} end
  local stem, total = path:match "^(.*)%-00001%-of%-(%d%d%d%d%d)%.gguf$"
  if tonumber(total) ~= count then
    errors.raise("cannot load '%s': it is one of a model's %d files; expected NAME-00001-of-%05d.gguf", path, count,
      count)
  end
  local paths = {}
  for part = 2, count do paths[part - 1] = ("%s-%05d-of-%s.gguf"):format(stem, part, total) end
  return paths
end

---Reads a whole model, from the first of its files if it has several.
---@param path string
---@return table<string, mx.NDArray> arrays Blocks are uint8, shaped (..., blocks in a row, bytes in a block).
---@return table<string, any> metadata
---@return table<string, string> formats Of the arrays that hold blocks.
function gguf.load(path)
  local arrays, problems, metadata, encoded, formats = core.load_gguf(path)
  gguf.decode_metadata(metadata, encoded)
  local others = other_parts(path, metadata["split.count"])
  for _, other in ipairs(others) do
    local more, more_problems, _, _, more_formats = core.load_gguf(other)
    for name, array in pairs(more) do
      if arrays[name] then errors.raise("cannot load '%s': an earlier file has '%s' too", other, name) end
      arrays[name], formats[name] = array, more_formats[name]
    end
    for name, problem in pairs(more_problems) do problems[name] = problem end
  end
  metadata["split.no"], metadata["split.count"], metadata["split.tensors.count"] = nil, nil, nil
  if next(problems) then unread.guard(arrays, problems, path) end
  return arrays, metadata, formats
end

return gguf
