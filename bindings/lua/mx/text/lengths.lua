-- The truncation and padding of a tokenizer.json.
local arguments = require "mx.internal.arguments"
local errors = require "mx.internal.errors"
local fields = require "mx.text.fields"

---@alias mx.text.Truncation {length: integer|false, strategy: string, is_left: boolean}
---@alias mx.text.Padding {length: integer, multiple: integer, id: integer, type: integer, is_left: boolean}

local SIDE, STRATEGY = arguments.one_of("Left", "Right"), arguments.one_of("LongestFirst", "OnlyFirst", "OnlySecond")

local lengths = {}

---@param source mx.text.Source
---@return mx.text.Truncation
function lengths.read_truncation(source)
  local section = fields.get(source.file, "truncation", fields.TABLE, {})
  local usual_side = source.config.truncation_side == "left" and "Left" or "Right"
  return {
    length = next(section) ~= nil and fields.get(section, "max_length", arguments.size),
    strategy = fields.get(section, "strategy", STRATEGY, "LongestFirst"),
    is_left = fields.get(section, "direction", SIDE, usual_side) == "Left",
  }
end

---@param file table
---@return mx.text.Padding?
function lengths.read_padding(file)
  local section = fields.get(file, "padding", fields.TABLE, false)
  if not section then return nil end
  local strategy = fields.get(section, "strategy", arguments.either(arguments.one_of "BatchLongest", fields.TABLE))
  return {
    length = strategy == "BatchLongest" and 0 or fields.get(strategy, "Fixed", fields.LENGTH),
    multiple = math.max(fields.get(section, "pad_to_multiple_of", fields.LENGTH, 1), 1),
    id = fields.get(section, "pad_id", fields.ID),
    type = fields.get(section, "pad_type_id", fields.ID, 0),
    is_left = fields.get(section, "direction", SIDE, "Right") == "Left",
  }
end

---How many tokens each text keeps, when together they have more than `room`.
local function share(first, second, room, strategy)
  if room == 0 then return 0, 0 end
  if strategy == "LongestFirst" then
    local shorter = math.min(first, second, room // 2)
    if first > second then return room - shorter, shorter end
    return shorter, room - shorter
  end
  local whole = strategy == "OnlyFirst" and second or first
  if whole >= room then
    errors.raise("encode: truncating by '%s' cannot fit %d and %d tokens into %d", strategy, first, second, room)
  end
  if strategy == "OnlyFirst" then return room - whole, whole end
  return whole, room - whole
end

---@param texts integer[][] The ids of one text or two, which are replaced.
---@param room integer For both together.
---@param truncation mx.text.Truncation
function lengths.truncate(texts, room, truncation)
  local first, second = #texts[1], texts[2] and #texts[2] or 0
  if first + second <= room then return end
  local kept = { share(first, second, room, truncation.strategy) }
  for i, ids in ipairs(texts) do
    local from = truncation.is_left and #ids - kept[i] + 1 or 1
    texts[i] = table.move(ids, from, from + kept[i] - 1, 1, {})
  end
end

---@param values integer[] Extended in place.
---@param filler integer
---@param padding mx.text.Padding
---@param most integer|false
function lengths.pad(values, filler, padding, most)
  local length = padding.length > 0 and padding.length or #values
  local missing = math.min(length + -length % padding.multiple, most or math.maxinteger) - #values
  if missing <= 0 then return end
  local before = padding.is_left and 0 or #values
  if padding.is_left then table.move(values, 1, #values, missing + 1) end
  for i = before + 1, before + missing do values[i] = filler end
end

return lengths
