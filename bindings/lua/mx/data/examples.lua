-- The examples that a model is fine-tuned on, as a file has them. mx/data/tokenized.lua makes a data set of them.
local Object = require "mx.internal.class"
local arguments = require "mx.internal.arguments"
local core = require "mx.core"
local errors = require "mx.internal.errors"
local fields = require "mx.io.fields"
local json = require "mx.json"
local paths = require "mx.data.paths"
local tables = require "mx.internal.tables"
local text = require "mx.io.text"

---@class mx.TextExample
---@field place? string In the file, such as "line 7".
---@field text? string
---@field pair? string
---@field label? string
---@field prompt? string
---@field completion? string
---@field messages? {role: string, content: string}[]

---Text to fine-tune on: a plain file, or the records of a CSV, TSV or JSON Lines file. Their fields decide the `kind`.
---@class mx.TextExamples: mx.Object
---@field kind "label"|"completion"|"messages"|"text"
---@field labels? string[] Those that occur, in order.
---@field filename string
---@field _items mx.TextExample[]
---@field [string] any
---@overload fun(filename: string, options?: table): mx.TextExamples
local TextExamples = Object:extend "TextExamples"

local ROLES = { "text", "pair", "label", "prompt", "completion", "messages" }

local SIGNATURE = {
  { "filename", arguments.string },
  text.ENCODING,
  { "separator", arguments.string, false },
  { "quote", arguments.boolean, true },
}
local FIELD = arguments.kind("a field's name or false", function(x) return type(x) == "string" or x == false end)
for _, role in ipairs(ROLES) do SIGNATURE[#SIGNATURE + 1] = { role, FIELD, role } end

-- The first whose fields the file has. Each lists the fields that it needs.
local KINDS = {
  { name = "label", "text", "label", optional = "pair" },
  { name = "completion", "prompt", "completion" },
  { name = "messages", "messages" },
  { name = "text", "text" },
}

---@param records mx.io.Records
---@param options table
---@param given table Only the options that the caller gave, each of which must be used.
---@return string kind
---@return table<string, string> field_of By role.
local function choose_kind(records, options, given)
  local found, listed = {}, table.concat(records.names, ", ", 1, math.min(#records.names, 50))
  for _, role in ipairs(ROLES) do
    found[role] = options[role] and fields.find(records, options[role], options.filename) or nil
    if given[role] and not found[role] then
      errors.raise("cannot load '%s': it has no field '%s'; it has %s", options.filename, given[role], listed)
    end
  end
  for _, kind in ipairs(KINDS) do
    local field_of, fits = {}, true
    for _, role in ipairs(kind) do field_of[role], fits = found[role], fits and found[role] end
    if kind.optional then field_of[kind.optional] = found[kind.optional] end
    for _, role in ipairs(ROLES) do fits = fits and (field_of[role] or not given[role]) end
    if fits then return kind.name, field_of end
  end
  local problem = "cannot load '%s': expected the fields text and label, prompt and completion, messages, or text; "
      .. "got %s. Options of those names choose other fields"
  return errors.raise(problem, options.filename, listed), {}
end

---A whole number is one label however it is written, as pandas writes 1 as 1.0.
---@return string? label
local function read_label(value)
  if type(value) == "table" then return nil end
  local written = text.trim(tostring(value))
  local number = type(value) == "number" and value or written:find "^[-+]?[%d.]+$" and tonumber(written)
  if not number then return written ~= "" and written or nil end
  return math.tointeger(number) and ("%d"):format(number) or nil
end

local function read_text(value)
  if math.type(value) == "integer" then return tostring(value) end
  return type(value) == "string" and value:find "%S" and value or nil
end

local MESSAGES = arguments.list_of(arguments.table_of { role = arguments.string, content = arguments.string })

local function read_messages(value)
  return MESSAGES.accepts(value) and value[2] and value[#value].role == "assistant" and value or nil
end

-- What a field should hold, and the function that gives nil for anything else.
local TEXT = { "text", read_text }
local READERS = {
  label = { "a name or a whole number", read_label },
  messages = { "messages with a role and content, of which the last is the assistant's", read_messages },
}

---@param row table<string, any>
---@param field_of table<string, string>
---@param place string
---@param filename string
---@return mx.TextExample
local function read_item(row, field_of, place, filename)
  local item = { place = place }
  for _, role in ipairs(ROLES) do
    local field, reader = field_of[role], READERS[role] or TEXT
    local value = field and row[field]
    if value ~= nil then item[role] = reader[2](value) end
    if field and not item[role] then
      errors.raise("cannot load '%s': %s: expected %s as '%s', got %s", filename, place, reader[1], field,
        value == nil and "nothing" or errors.show(value))
    end
  end
  return item
end

---@param items mx.TextExample[]
---@param filename string
---@return string[] labels Numbers in order of size, and names in byte order.
local function list_labels(items, filename)
  local spelling_of, are_numbers = {}, true
  for _, item in ipairs(items) do
    local label = item.label --[[@as string]]
    local known = spelling_of[label:lower()]
    if known and known ~= label then
      errors.raise("cannot load '%s': %s: the labels '%s' and '%s' differ only in case", filename, item.place, known,
        label)
    end
    spelling_of[label:lower()], are_numbers = label, are_numbers and label:find "^%-?%d+$" ~= nil
  end
  local labels = tables.sorted_keys(spelling_of)
  for i, folded in ipairs(labels) do labels[i] = spelling_of[folded] end
  if are_numbers then table.sort(labels, function(a, b) return tonumber(a) < tonumber(b) end) end
  return labels
end

function TextExamples:_read_records(options, given)
  options.quote = given.quote
  local records = fields.read(paths.expand(self.filename), options)
  if not records.rows[1] then return end
  local field_of
  self.kind, field_of = choose_kind(records, options, given)
  for i, row in ipairs(records.rows) do
    local plain = self.kind == "text" and row[field_of.text]
    local is_blank_line = type(plain) == "string" and not plain:find "%S" -- A corpus may have a record for each line.
    if not is_blank_line then table.insert(self._items, read_item(row, field_of, records.places[i], self.filename)) end
  end
  if self.kind == "label" then self.labels = list_labels(self._items, self.filename) end
end

function TextExamples:init(...)
  local options, given = arguments.read(self.__name, SIGNATURE, ...)
  self.filename, self.kind, self._items = options.filename, "text", {}
  if fields.format_of(self.filename) then
    self:_read_records(options, given)
  else
    given.filename, given.encoding = nil, nil
    if next(given) then
      errors.raise("%s: '%s' is for a .csv, .tsv or .jsonl file, got '%s'", self.__name, next(given), self.filename)
    end
    local contents = text.read(paths.expand(self.filename), options.encoding)
    self._items[1] = contents:find "%S" and { text = contents } or nil
  end
  if not self._items[1] then errors.raise("cannot load '%s': it has no examples", self.filename) end
end

---@param items mx.TextExample[]
---@return integer
local function checksum_of(items)
  local parts = {}
  for _, item in ipairs(items) do
    for _, role in ipairs(ROLES) do
      parts[#parts + 1] = role == "messages" and item[role] and json.encode(item[role]) or item[role]
    end
  end
  local bytes <close> = core.from_bytes(table.concat(parts, "\0"))
  return core.checksum(bytes)
end

function TextExamples:__len() return #self._items end

---The examples as a model's tokens, for `mx.fit`.
---@param model mx.Model A classifier for labels, whose own are then named after these; otherwise a language model.
---@param options? {length?: integer} The most tokens in a sample.
---@return mx.Dataset
function TextExamples:dataset(model, options)
  TextExamples:_expect_self(self, "dataset")
  local dataset = require "mx.data.tokenized" (self, self._items, model, options)
  dataset._coding = { checksum = checksum_of(self._items) }
  return dataset
end

return TextExamples
