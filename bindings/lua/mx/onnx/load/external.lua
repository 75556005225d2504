-- The files that hold a model's external data. A model may name only what is in its own folder.
local core = require "mx.core"
local errors = require "mx.internal.errors"

local MOST_REUSE = 16 -- Tensors may share bytes, but not so many that a small file fills memory.

---@class mx.onnx.External
---@field folder string The model's, as it was named.
---@field path string The model's.
---@field latest? {path: string, file: userdata|table, size: integer} The only one that is open.
---@field taken table<string, integer> Bytes, by file.
local External = {}
External.__index = External

function External:__close()
  if self.latest then self.latest.file:close() end
  self.latest = nil
end

local function is_under(path, folder) return folder == "/" or path:sub(1, #folder + 1) == folder .. "/" end

---In Hugging Face's cache every file of snapshots/COMMIT, the model too, is a link into blobs/.
local function is_blob_of_same_model(self, path, folder)
  local root = (core.real_path(self.path) or ""):match "^(.*)/blobs/[^/]+$"
  return root and is_under(folder, root .. "/snapshots") and path:match "^(.*)/[^/]+$" == root .. "/blobs"
end

---@return string path With no link in it, by which a file is known whatever it is called.
local function resolve(self, location)
  local shown = errors.show(location)
  if location:find "^/" or location:find "\0" or ("/" .. location .. "/"):find "[/\\]%.%.[/\\]" then
    errors.raise("external data must be in the model's folder, got %s", shown)
  end
  local path = core.real_path(self.folder .. location)
  if not path then errors.raise("its external data, %s, is missing from the model's folder", shown) end
  local folder = core.real_path(self.folder .. ".")
  if not (is_under(path, folder) or is_blob_of_same_model(self, path, folder)) then
    errors.raise("external data must be in the model's folder, but %s is a link that leads out of it", shown)
  end
  return path
end

local function read_count(entries, key)
  local text = entries[key]
  return text and (text:find "^%d+$" and math.type(tonumber(text)) == "integer" and tonumber(text)
    or errors.raise("expected a number of bytes as the %s of external data, got %s", key, errors.show(text)))
end

---@param list {key: string?, value: string?}[] A tensor's `external_data`.
---@param bytes integer What its type and shape need.
---@return userdata|table file Open until the next call.
---@return integer offset
function External:locate(list, bytes)
  local entries = {}
  for _, entry in ipairs(list) do entries[entry.key or ""] = entry.value end
  if (entries.location or "") == "" then errors.raise "its external data has no location" end
  local path, offset = resolve(self, entries.location), read_count(entries, "offset") or 0
  local length = read_count(entries, "length") or bytes
  if length ~= bytes then errors.raise("expected %d bytes of external data, got a length of %d", bytes, length) end
  if not self.latest or self.latest.path ~= path then
    self:__close()
    local file, size = core.open_binary(self.folder .. entries.location)
    self.latest = { path = path, file = file, size = size }
  end
  local size, shown = self.latest.size, errors.show(entries.location)
  if offset > size or bytes > size - offset then
    errors.raise("expected %d bytes at offset %d of %s, which has only %d", bytes, offset, shown, size)
  end
  self.taken[path] = (self.taken[path] or 0) + bytes
  if self.taken[path] > MOST_REUSE * size then
    errors.raise("the tensors in %s add up to more than %d times its length", shown, MOST_REUSE)
  end
  return self.latest.file, offset
end

---@param path string The model's.
---@return mx.onnx.External external To be closed.
return function(path) return setmetatable({ path = path, folder = path:match "^.*/" or "./", taken = {} }, External) end
