-- Decodes protobuf's wire format from a file, by a schema.
--
-- protobuf-c, which writes our models, cannot read a stranger's: it copies every tensor, stops at 2 GiB, and recurses
-- as deeply as the file asks. Here the bytes of a tensor are not read at all, and only their place is noted.
local errors = require "mx.internal.errors"

---A field is `{name, kind, is_repeated}`. Its kind is "int", "float", "string", "range", or the name of a message.
---A range is `{offset, bytes}`, and is always repeated. Fields that are not listed are skipped.
---@alias mx.onnx.Schema table<string, table<integer, [string, string, boolean?]>>

local VARINT, FIXED64, DELIMITED, FIXED32 = 0, 1, 2, 5
local FIXED_BYTES = { [FIXED64] = 8, [FIXED32] = 4 }
local WIRE_OF = { int = VARINT, float = FIXED32 }

local WINDOW = 8192 -- Bytes that are read at a time.
local MOST_DEPTH = 100

---@param file userdata|table From `core.open_binary`.
---@param size integer
---@param schema mx.onnx.Schema
---@param root string
---@return table message In which every repeated field is a list.
return function(file, size, schema, root)
  local window, start, position = "", 0, 0

  local function damaged(why) errors.raise("it is damaged, or is not an ONNX file: %s at byte %d", why, position) end

  local function advance(bytes, limit)
    if bytes < 0 or bytes > limit - position then damaged "a field runs past its end" end
    position = position + bytes
  end

  local function text(bytes, limit)
    local first = position
    advance(bytes, limit)
    if position > start + #window then
      window, start = file:read(first, math.max(bytes, math.min(WINDOW, size - first))), first
    end
    return window:sub(first - start + 1, position - start)
  end

  local function varint(limit)
    local value = 0
    for shift = 0, 63, 7 do
      local byte = position < limit and window:byte(position - start + 1)
      if byte then position = position + 1 else byte = text(1, limit):byte() end
      value = value | (byte & 0x7f) << shift
      if byte < 0x80 then return value end
    end
    return damaged "an integer does not end"
  end

  local function number(kind, limit) return kind == "int" and varint(limit) or (("<f"):unpack(text(4, limit))) end

  ---@return integer first Where the value's own bytes start.
  local function skip(wire, limit)
    if wire ~= VARINT and wire ~= DELIMITED and not FIXED_BYTES[wire] then damaged "a field is of no known kind" end
    local first = position
    local bytes = FIXED_BYTES[wire] or varint(limit)
    if wire == VARINT then return first end
    advance(bytes, limit)
    return position - bytes
  end

  local decode

  local function read_field(message, field, wire, limit, depth)
    local name, kind = field[1], field[2]
    local list, value = field[3] and message[name], nil
    if kind == "range" then
      local first = skip(wire, limit)
      value = { offset = first, bytes = position - first }
    elseif wire == WIRE_OF[kind] then
      value = number(kind, limit)
    elseif wire ~= DELIMITED or WIRE_OF[kind] and not list then
      damaged(("'%s' is of the wrong kind"):format(name))
    else
      local bytes = varint(limit)
      if bytes < 0 or bytes > limit - position then damaged(("'%s' runs past its end"):format(name)) end
      local last = position + bytes
      if WIRE_OF[kind] then -- Packed.
        while position < last do list[#list + 1] = number(kind, last) end
        return
      end
      value = kind == "string" and text(bytes, last) or decode(kind, last, depth + 1, not list and message[name])
    end
    if list then list[#list + 1] = value else message[name] = value end
  end

  ---@param earlier table|false|nil A message that comes twice is merged.
  function decode(kind, limit, depth, earlier)
    if depth > MOST_DEPTH then errors.raise("its messages are nested more than %d deep", MOST_DEPTH) end
    local fields, message = schema[kind], earlier or {}
    for _, field in pairs(fields) do
      if field[3] and not earlier then message[field[1]] = {} end
    end
    while position < limit do
      local key = varint(limit)
      local field = fields[key >> 3]
      if key >> 3 == 0 then damaged "a field has no number" end
      if field then read_field(message, field, key & 7, limit, depth) else skip(key & 7, limit) end
    end
    return message
  end

  return decode(root, size, 1)
end
