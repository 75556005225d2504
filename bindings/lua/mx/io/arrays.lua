-- nd.load and nd.save, beyond what C does for one file: shards, typed metadata and members that cannot be read.
local core = require "mx.core"
local options = require "mx.internal.options"

local arrays_io = {}

local is_loaded_metadata = setmetatable({}, { __mode = "k" })

local function ends_with(path, pattern) return type(path) == "string" and path:lower():find(pattern .. "$") end

local function is_text(value) return type(value) == "string" and utf8.len(value) and not value:find "\0" end

---What another format can hold of a file's metadata.
local function portable(metadata, path)
  if ends_with(path, "%.gguf") then return metadata end
  local texts = {}
  for key, value in pairs(metadata) do texts[key] = is_text(key) and is_text(value) and value or nil end
  return ends_with(path, "%.safetensors") and texts or nil
end

---@param who string
---@param path string
---@param arrays any
---@param settings? table `{metadata = ...}`, or the second result of `nd.load`.
---@return any writer With the file's contents, for `core.commit`.
function arrays_io.stage(who, path, arrays, settings)
  if is_loaded_metadata[settings] then settings = { metadata = portable(settings, path) } end
  local metadata = options.check(who, settings, { "metadata" }).metadata
  if ends_with(path, "%.gguf") then return require "mx.io.gguf".stage(path, arrays, metadata) end
  return core.stage_arrays(path, arrays, metadata)
end

---@param path string
---@return any arrays
---@return table<string, any>? metadata
function arrays_io.load(path)
  local load = ends_with(path, "%.index%.json") and require "mx.io.shards".load or core.load
  local arrays, problems, metadata, encoded = load(path)
  if next(problems) then require "mx.io.unread".guard(arrays, problems, path) end
  if encoded and next(encoded) then require "mx.io.gguf".decode_metadata(metadata, encoded) end
  if not (metadata and next(metadata)) then return arrays end
  is_loaded_metadata[metadata] = true
  return arrays, metadata
end

return arrays_io
