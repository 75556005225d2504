-- Reads the sections of a tokenizer.json. An error says what is wrong, and leaves it to the caller to name the file.
local arguments = require "mx.internal.arguments"
local errors = require "mx.internal.errors"
local json = require "mx.json"
local tables = require "mx.internal.tables"

local MOST_STEPS, MOST_GROWTH = 256, 64

local fields = {
  ID = arguments.between(0, (1 << 31) - 1),
  LENGTH = arguments.between(0, 1 << 24),
  TABLE = arguments.kind("a list or an object", function(x) return type(x) == "table" and x ~= json.null end),
  TEXT = arguments.kind("some text", function(x) return type(x) == "string" and utf8.len(x) end),
  CHARACTER = arguments.kind("one character", function(x) return type(x) == "string" and utf8.len(x) == 1 end),
}

---@param problem string
---@param ... any
---@return any never
function fields.refuse(problem, ...) error(problem:format(...), 0) end

---The field `key` of `section`, which must be of a kind. Null counts as absent, which only a default allows.
---@param section table
---@param key string
---@param kind mx.Kind
---@param default? any
---@return any
function fields.get(section, key, kind, default)
  local value = section[key]
  if (value == nil or value == json.null) and default ~= nil then return default end
  if value ~= nil and kind.accepts(value) then return kind.is_whole and math.tointeger(value) or value end
  fields.refuse("expected %s as '%s', got %s", kind.name, key, value == json.null and "null" or errors.show(value))
end

---@param section table
---@param key string
---@param default? boolean
---@return boolean
function fields.flag(section, key, default) return fields.get(section, key, arguments.boolean, default or false) end

---@param section table
---@param key string
---@param default? table[]
---@return table[]
function fields.sections(section, key, default)
  return fields.get(section, key, arguments.list_of(fields.TABLE), default)
end

local SEQUENCES = {
  normalizer = "normalizers", pre_tokenizer = "pretokenizers", post_processor = "processors", decoder = "decoders",
}

---The steps of one stage, such as "normalizer", in order and with every Sequence opened.
---@param file table
---@param stage string
---@return table[] steps
function fields.steps(file, stage)
  local steps = {}
  local function add(step)
    if step.type == "Sequence" then
      for _, inner in ipairs(fields.sections(step, SEQUENCES[stage])) do add(inner) end
    else
      steps[#steps + 1] = step
    end
  end
  if fields.get(file, stage, fields.TABLE, false) then add(file[stage]) end
  if #steps > MOST_STEPS then fields.refuse("expected at most %d steps as '%s', got %d", MOST_STEPS, stage, #steps) end
  return steps
end

---Makes something of each step of a stage.
---@generic T
---@param file table
---@param stage string
---@param makers table<string, fun(step: table): T> By type.
---@return T[]
function fields.build(file, stage, makers)
  local built = {}
  for i, step in ipairs(fields.steps(file, stage)) do
    local make = makers[step.type or false]
    if not make then
      local known = table.concat(tables.sorted_keys(makers), ", ")
      fields.refuse("a '%s' of type %s is not supported; expected one of %s", stage, errors.show(step.type), known)
    end
    built[i] = make(step)
  end
  return built
end

---Steps that each lengthen a text could together fill any memory.
---@param stage string
---@param size_before integer In bytes, ahead of the first step.
---@param size integer
function fields.check_growth(stage, size_before, size)
  if size <= MOST_GROWTH * (size_before + 16) then return end
  errors.raise("the tokenizer's '%s' makes a text more than %d times as long", stage, MOST_GROWTH)
end

return fields
