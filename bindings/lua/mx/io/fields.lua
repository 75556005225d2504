-- Files of records whose fields are text: CSV or TSV with a header, JSON Lines, or one JSON list of objects.
local CsvFile = require "mx.io.csv"
local errors = require "mx.internal.errors"
local json = require "mx.json"
local tables = require "mx.internal.tables"
local text = require "mx.io.text"

local fields = {}

---@class mx.io.Records
---@field names string[] Of the fields that any record has.
---@field rows table<string, any>[] An empty cell and a null are absent.
---@field places string[] Of each row, for messages: "line 7".

---@param path string
---@return "csv"|"json"|nil format By the extension, which .gz may follow.
function fields.format_of(path)
  local extension = path:lower():gsub("%.gz$", ""):match "%.(%w+)$"
  return ({ csv = "csv", tsv = "csv", json = "json", jsonl = "json", ndjson = "json" })[extension]
end

---@return mx.io.Records
local function read_csv(path, options)
  local file = CsvFile(path, {
    header = true,
    columns = {},
    skip_empty = true,
    skip_footer = 0,
    encoding = options.encoding or nil,
    separator = options.separator or nil,
    quote = options.quote,
  })
  local records = { names = file.names, rows = {}, places = {} }
  for i, cells in ipairs(file:read_texts()) do
    local row = {}
    for position, name in ipairs(file.names) do row[name] = cells[position] end
    records.rows[i], records.places[i] = row, "line " .. cells.line
  end
  return records
end

---@return mx.io.Records
local function read_json(path, options)
  local records, is_named = { rows = {}, places = {} }, {}
  local function decode(source, number)
    local is_json, value = errors.try(json.decode, source)
    if is_json then return value end
    local problem = value:gsub("^.*json%.decode: ", "")
    if number then problem = problem:gsub("line 1", "line " .. number, 1) end
    return errors.raise("cannot load '%s': %s", path, problem)
  end
  local function add(row, place)
    if type(row) ~= "table" or row == json.null or row[1] ~= nil then
      errors.raise("cannot load '%s': %s: expected an object, got %s", path, place, errors.show(row))
    end
    for name, value in pairs(row) do
      is_named[name] = true
      if value == json.null then row[name] = nil end
    end
    table.insert(records.rows, row)
    table.insert(records.places, place)
  end
  local contents, number = text.read(path, options.encoding), 0
  if contents:find "^%s*%[" then
    for i, row in ipairs(decode(contents)) do add(row, "item " .. i) end
  else
    for line in contents:gmatch "([^\n]*)\n?" do
      number = number + 1
      if line:find "%S" then add(decode(line, number), "line " .. number) end
    end
  end
  records.names = tables.sorted_keys(is_named)
  return records
end

---@param path string With an extension that `format_of` knows.
---@param options {encoding: string|false, separator: string|false, quote: boolean?}
---@return mx.io.Records
function fields.read(path, options)
  return (fields.format_of(path) == "csv" and read_csv or read_json)(path, options)
end

---Finds a field by its exact name, or else by its name in any case.
---@param records mx.io.Records
---@param wanted string
---@param path string
---@return string? name
function fields.find(records, wanted, path)
  local exact, loose = {}, {}
  for _, name in ipairs(records.names) do
    if name == wanted then exact[#exact + 1] = name end
    if text.fold(name) == text.fold(wanted) then loose[#loose + 1] = name end
  end
  local found = exact[1] and exact or loose
  if found[2] then errors.raise("cannot load '%s': several fields are named '%s'", path, wanted) end
  return found[1]
end

return fields
