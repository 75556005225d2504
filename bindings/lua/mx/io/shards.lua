-- Arrays that are spread over several files, with an index: JSON whose "weight_map" gives the file of each name.
local core = require "mx.core"
local errors = require "mx.internal.errors"
local json = require "mx.json"
local tables = require "mx.internal.tables"

local shards = {}

local function refuse(path, problem, ...) errors.raise("cannot load '%s': " .. problem, path, ...) end

---@param path string
---@return table<string, string> file_of By the array's name.
---@return string[] files In order.
local function read_index(path)
  local text = core.read_utf8(path)
  local is_json, index = errors.try(function() return json.decode(text) end)
  if not is_json then refuse(path, "expected an index of shards: %s", index) end
  local map = type(index) == "table" and index.weight_map or nil
  if type(map) ~= "table" or map == json.null or map[1] ~= nil then
    refuse(path, "expected an index of shards, got JSON text with no 'weight_map' of files by name")
  end
  ---@cast map table
  local files = {}
  for name, file in pairs(map) do
    -- An index comes from a stranger, so it may not lead out of its folder.
    if type(file) ~= "string" or file:find "[/\0]" or file:find "^%.*$" then
      refuse(path, "expected the name of a file in the same folder for '%s', got %s", name, errors.show(file))
    end
    files[file] = true
  end
  return map, tables.sorted_keys(files)
end

---@param path string Of an index.
---@return string[] files The names of its shards, in order.
function shards.files(path) return (select(2, read_index(path))) end

---An array that several shards hold is taken from the one that the index gives.
---@param path string Of an index.
---@return table<string, mx.NDArray> arrays
---@return table<string, string> problems Why the others were not read.
function shards.load(path)
  local file_of, files = read_index(path)
  local folder, arrays, problems = path:match "^(.*/)" or "", {}, {}
  for _, file in ipairs(files) do
    local function take(members, into)
      for name, member in pairs(type(members) == "table" and members or {}) do
        if (file_of[name] or file) == file then
          if arrays[name] or problems[name] then refuse(path, "it does not say which shard's '%s' to take", name) end
          into[name] = member
        end
      end
    end
    local found, unread = core.load(folder .. file)
    take(found, arrays)
    take(unread, problems)
  end
  for name, file in pairs(file_of) do
    if not (arrays[name] or problems[name]) then refuse(path, "it puts '%s' in '%s', which lacks it", name, file) end
  end
  return arrays, problems
end

return shards
