-- The post-processor of a tokenizer.json: the special tokens around a text or a pair, and the type of each token.
local arguments = require "mx.internal.arguments"
local fields = require "mx.text.fields"

---Either the ids of a special token, or the place of the first or second text.
---@alias mx.text.Part {ids?: integer[], text?: 1|2, type: integer}

---The parts for one text, and for a pair.
---@alias mx.text.Templates [mx.text.Part[], mx.text.Part[]]

local MOST_PARTS = 256
local TOKEN = arguments.kind("a token and its id", function(x)
  return type(x) == "table" and fields.ID.accepts(x[2])
end)

local function text(number, type) return { text = number, type = type } end
local function special(step, key, type)
  return { ids = { math.tointeger(fields.get(step, key, TOKEN)[2]) }, type = type }
end

local PLAIN = { { text(1, 0) }, { text(1, 0), text(2, 1) } }

---@type table<string, fun(step: table): mx.text.Templates>
local PROCESSORS = {}

function PROCESSORS.ByteLevel() return PLAIN end -- It changes only offsets.

function PROCESSORS.BertProcessing(step)
  local cls, sep = special(step, "cls", 0), special(step, "sep", 0)
  return { { cls, text(1, 0), sep }, { cls, text(1, 0), sep, text(2, 1), special(step, "sep", 1) } }
end

function PROCESSORS.RobertaProcessing(step)
  local cls, sep = special(step, "cls", 0), special(step, "sep", 0)
  return { { cls, text(1, 0), sep }, { cls, text(1, 0), sep, sep, text(2, 0), sep } }
end

local function read_part(step, piece, letters)
  local part = fields.get(piece, piece.Sequence and "Sequence" or "SpecialToken", fields.TABLE)
  local type = fields.get(part, "type_id", fields.ID, 0)
  if piece.Sequence then return text(fields.get(part, "id", letters) == "A" and 1 or 2, type) end
  local name, ids = fields.get(part, "id", fields.TEXT), {}
  local token = fields.get(fields.get(step, "special_tokens", fields.TABLE), name, fields.TABLE)
  for i, id in ipairs(fields.get(token, "ids", arguments.list_of(fields.ID))) do ids[i] = math.tointeger(id) end
  return { ids = ids, type = type }
end

function PROCESSORS.TemplateProcessing(step)
  local templates = { {}, {} }
  for count, key in ipairs { "single", "pair" } do
    local pieces, letters = fields.sections(step, key), arguments.one_of(table.unpack({ "A", "B" }, 1, count))
    if #pieces > MOST_PARTS then fields.refuse("expected at most %d parts as '%s'", MOST_PARTS, key) end
    for i, piece in ipairs(pieces) do templates[count][i] = read_part(step, piece, letters) end
  end
  return templates
end

local template = {}

---@param file table
---@return mx.text.Templates
function template.read(file)
  local chosen = PLAIN
  for _, templates in ipairs(fields.build(file, "post_processor", PROCESSORS)) do
    if templates ~= PLAIN then
      if chosen ~= PLAIN then fields.refuse "a 'post_processor' with two steps that add tokens is not supported" end
      chosen = templates
    end
  end
  return chosen
end

---@param parts mx.text.Part[]
---@return integer count Of the special tokens.
function template.count_special(parts)
  local count = 0
  for _, part in ipairs(parts) do count = count + (part.ids and #part.ids or 0) end
  return count
end

---@param parts mx.text.Part[]
---@param texts integer[][] The ids of one text, or of two.
---@param has_special boolean
---@return integer[] ids
---@return integer[] types
function template.fill(parts, texts, has_special)
  local ids, types = {}, {}
  for _, part in ipairs(parts) do
    local more = part.text and texts[part.text] or has_special and part.ids or {}
    for i = #ids + 1, #ids + #more do types[i] = part.type end
    table.move(more, 1, #more, #ids + 1, ids)
  end
  return ids, types
end

return template
