-- One model's folder in Hugging Face's cache, which huggingface_hub shares with us:
--
--   blobs/ETAG              A file's contents; ETAG.incomplete while they arrive.
--   snapshots/COMMIT/FILE   A link to a blob.
--   refs/BRANCH             The commit that it last named.
--   .no_exist/COMMIT/FILE   Empty. The hub has said that there is no such file.
--   .pending/COMMIT/FILE    Empty, and ours alone. There is such a file, but its download has not ended.
local Object = require "mx.internal.class"
local core = require "mx.core"
local errors = require "mx.internal.errors"

---@class mx.hub.Cache: mx.Object
---@field _folder string
---@field _locks string
---@overload fun(root: string, name: string): mx.hub.Cache
local Cache = Object:extend "Cache"

function Cache:init(root, name)
  local folder = "models--" .. name:gsub("/", "--")
  self._folder, self._locks = root .. "/" .. folder, root .. "/.locks/" .. folder
end

---@param text string?
---@return boolean
function Cache.is_commit(text) return text ~= nil and #text == 40 and not text:find "[^0-9a-f]" end

local function path_of(self, ...) return table.concat({ self._folder, ... }, "/") end

local function exists(path) return core.file_kind(path) == "file" end

local function with_folder(path)
  core.make_folder(path:match "^(.*)/")
  return path
end

---@param revision string
---@return string? commit The one that it names, if some of its files are here.
function Cache:commit_of(revision)
  local ref = path_of(self, "refs", revision)
  local commit = Cache.is_commit(revision) and revision or exists(ref) and core.read_text(ref):match "%x+" or nil
  return Cache.is_commit(commit) and core.file_kind(path_of(self, "snapshots", commit)) and commit or nil
end

---Notes that merely save a request later are left out where the cache is read-only.
local function try_to_save(path, text)
  local is_saved, problem = errors.try(function() core.save_text(with_folder(path), text) end)
  if not is_saved and not tostring(problem):find "cannot " then error(problem, 0) end
end

---@param revision string
---@param commit string
function Cache:set_commit(revision, commit)
  if revision == commit or self:commit_of(revision) == commit then return end
  try_to_save(path_of(self, "refs", revision), commit)
end

---@param commit string
---@param file string
---@return string? path
function Cache:find(commit, file)
  local path = path_of(self, "snapshots", commit, file)
  return exists(path) and path or nil
end

---@param commit string
---@param file string
---@return boolean
function Cache:is_absent(commit, file) return exists(path_of(self, ".no_exist", commit, file)) end

---@param commit string
---@param file string
function Cache:set_absent(commit, file) try_to_save(path_of(self, ".no_exist", commit, file), "") end

---@param commit string
---@param file string
---@return boolean
function Cache:is_pending(commit, file) return exists(path_of(self, ".pending", commit, file)) end

local function lock(self, etag, file)
  local path = with_folder(("%s/%s.lock"):format(self._locks, etag))
  for waits = 0, math.maxinteger do
    local held = core.try_lock(path)
    if held then return held end
    if waits == 100 then io.stderr:write(("mx: waiting for another process to download '%s'\n"):format(file)) end
    core.pause()
  end
end

---Puts a file in a snapshot.
---@param file string
---@param facts mx.hub.Facts
---@param download fun(path: string) Completes that file or raises. It is not called if the blob is already here.
---@return string path
function Cache:store(file, facts, download)
  local _ <close> = lock(self, facts.etag, file)
  local path, blob = path_of(self, "snapshots", facts.commit, file), path_of(self, "blobs", facts.etag)
  if exists(path) then return path end
  local pending = path_of(self, ".pending", facts.commit, file)
  if not exists(blob) then
    core.save_text(with_folder(pending), "")
    download(with_folder(blob .. ".incomplete"))
    core.move_file(blob .. ".incomplete", blob)
  end
  local target = ("../"):rep(2 + select(2, file:gsub("/", ""))) .. "blobs/" .. facts.etag
  if not core.make_link(target, with_folder(path)) then core.move_file(blob, path) end
  os.remove(pending)
  return path
end

return Cache
