-- Where the records of a RecordIO file start.
local core = require "mx.core"
local errors = require "mx.internal.errors"
local nd = require "mx.nd"
local text = require "mx.io.text"

local index = {}

local function integer(word) return word and word:find "^%-?%d+$" and math.tointeger(tonumber(word)) end

---Iterates over the keys and offsets of an .idx file.
---@param path string
---@param has_integer_keys boolean
---@return fun(): any, integer?
function index.entries(path, has_integer_keys)
  local lines = text.lines(path, "bytes") -- A key is any string.
  return function()
    for number, line in lines do
      if line:find "%S" then
        local key, offset = text.trim(line):match(line:find "\t" and "^([^\t]+)\t%s*(%d+)$" or "^(%S+) +(%d+)$")
        if key and has_integer_keys then key = integer(text.trim(key)) end
        if not (key and integer(offset)) then text.refuse(path, number, "a key, a tab and an offset", line) end
        return key, integer(offset)
      end
    end
    return nil
  end
end

---@param path string Of the records.
---@return string path Of the index that is read with them, if there is one.
function index.beside(path) return path:gsub("%.[^./]*$", "") .. ".idx" end

---The offsets from the .idx file beside the records, or, if there is none, from a pass over them.
---@param path string
---@return mx.NDArray
function index.offsets(path)
  local records <close> = core.read_records(path)
  local index_path, offsets = index.beside(path), {}
  local index_file <close> = io.open(index_path, "rb")
  if index_file then
    for _, offset in index.entries(index_path, false) do offsets[#offsets + 1] = offset end
    if #offsets == 0 and records:size() > 0 then
      errors.raise("cannot load '%s': its index '%s' is empty; the records can be read without one", path, index_path)
    end
  else
    local offset = 0
    while offset < records:size() do offsets[#offsets + 1], offset = offset, records:read(offset, true) end
  end
  return nd.array(offsets, { dtype = "int64" })
end

return index
