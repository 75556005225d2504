-- mx.hub: a model's files, from a folder or from huggingface.co.
local Cache = require "mx.hub.cache"
local Object = require "mx.internal.class"
local arguments = require "mx.internal.arguments"
local core = require "mx.core"
local errors = require "mx.internal.errors"
local settings = require "mx.hub.settings"

---The files of one model. Those from a hub all belong to one commit, which the first that is found decides.
---@class mx.Repository: mx.Object
---@field name string
---@field commit? string
---@field _revision string
---@field _cache? mx.hub.Cache Nil for a folder.
---@field _client? mx.hub.Client
---@field _absent table<string, true> Files that the hub lacks.
---@field _has_answered? boolean Whether the hub has told of a commit.
---@field _offline? string Why only the cache is used.
---@field _was_busy? boolean Whether that is only for a status such as 503, so that asking again may help.
local Repository = Object:extend "Repository"

---Whether a path stays below the folder that it starts from.
local function is_inner_path(path)
  return type(path) == "string" and not path:find "[%c\\]" and not ("/" .. path .. "/"):find "/%.?%.?/"
end

local INNER_PATH = arguments.kind("a path within the model", is_inner_path)

local function is_model_name(name)
  local word = "[A-Za-z0-9_][A-Za-z0-9_.-]*"
  if #name > 200 or name:find "%-%-" or name:find "%.%." then return false end
  return name:find("^" .. word .. "$") or name:find("^" .. word .. "/" .. word .. "$")
end

local function go_offline(self, reason)
  self.commit, self._offline = self._cache:commit_of(self._revision), reason
  if self.commit then return end
  errors.raise("there is no folder '%s' and no such model in the cache, and %s", self.name, reason)
end

function Repository:init(name, revision)
  self.name, self._revision, self._absent = name, revision or "main", {}
  local kind, root = core.file_kind(name), settings.cache()
  if kind == "folder" then
    if revision then errors.raise("hub.open: '%s' is a folder, which has no revisions", name) end
    return
  end
  if kind or not is_model_name(name) then
    errors.raise("'%s' is neither a folder nor a name such as openai-community/gpt2", name)
  end
  if not root then errors.raise("there is no folder '%s', and no cache of models without HF_HOME or HOME", name) end
  self._cache, self.commit = Cache(root --[[@as string]], name), Cache.is_commit(revision) and revision or nil
  if settings.is_offline() then go_offline(self, "HF_HUB_OFFLINE is set") end
end

local function refuse(self, file, failure)
  local name = ("'%s'%s"):format(self.name, self._has_answered and "" or ", which is no folder,")
  errors.raise("cannot get '%s' of %s from %s: %s", file, name, self._client.host, failure.reason)
end

---Asks the hub about a file. If the first question fails and the cache has the model, this goes offline instead.
---@return mx.hub.Facts?
local function look_up(self, file)
  local Client = require "mx.hub.client"
  self._client = self._client or Client(settings.network())
  local client, is_first = self._client, not (self._has_answered or self._was_busy)
  local cached = is_first and self._cache:commit_of(self._revision)
  local function attempt() return client:look_up(client:url(self.name, self.commit or self._revision, file)) end
  local facts, failure
  if cached then facts, failure = attempt() else facts, failure = Client.retrying(attempt) end
  if cached and facts and not facts.commit and self._cache:find(cached, file) then failure = { reason = "HTTP 404" } end
  if self._was_busy then -- The cached commit stays, whatever the hub says.
    self._was_busy = false
    if failure then return nil end
    self._offline = nil
  elseif failure and cached then
    self._was_busy = failure.status and failure.may_pass
    go_offline(self, ("%s failed: %s"):format(client.host, failure.reason))
    io.stderr:write(("mx: using the cached copy of '%s', as %s\n"):format(self.name, self._offline))
    return nil
  end
  if not facts then return refuse(self, file, failure) end
  if facts.commit and self.commit and facts.commit ~= self.commit then
    refuse(self, file, { reason = "it answers for another commit than " .. self.commit })
  end
  self.commit, self._has_answered = self.commit or facts.commit, self._has_answered or facts.commit ~= nil
  return facts
end

local function fetch(self, file, facts)
  local client, cache = self._client, self._cache
  local path = cache:find(self.commit, file) or cache:store(file, facts, function(partial)
    local url = client:url(self.name, self.commit, file)
    local failure = require "mx.hub.download" (client, url, facts, partial, file)
    if failure then refuse(self, file, failure) end
  end)
  cache:set_commit(self._revision, self.commit)
  return path
end

---Downloads a file, unless it is cached. Offline, one that was never asked for counts as absent.
---@param file string Such as "1_Pooling/config.json".
---@return string? path Nil if the model has no such file.
function Repository:find(file)
  arguments.check(("'%s'"):format(self.name), INNER_PATH, file)
  local cache, commit = self._cache, self.commit
  if not cache then return core.file_kind(self.name .. "/" .. file) == "file" and self.name .. "/" .. file or nil end
  local path = commit and cache:find(commit, file)
  if commit and path and self._has_answered then cache:set_commit(self._revision, commit) end
  if path or self._absent[file] or commit and cache:is_absent(commit, file) then return path end
  if commit and self._offline and not self._was_busy then
    if not cache:is_pending(commit, file) then return nil end
    errors.raise("the download of '%s' of '%s' has not ended, and %s", file, self.name, self._offline)
  end
  local facts = look_up(self, file)
  if not facts then return self:find(file) end
  if facts.etag then return fetch(self, file, facts) end
  self._absent[file] = true
  if facts.commit then cache:set_absent(facts.commit, file) end
  return nil
end

---Like `find`, for a file that must be there.
---@param file string
---@return string path
function Repository:path(file)
  local path = self:find(file)
  if path then return path end
  if self._offline then errors.raise("the cache lacks '%s' of '%s', and %s", file, self.name, self._offline) end
  if self._cache and not self.commit then
    errors.raise("there is no folder '%s', and %s has no such model with '%s'", self.name, self._client.host, file)
  end
  return errors.raise("'%s' has no file '%s'", self.name, file)
end

---Finds the first of some files that the model has.
---@param files string[]
---@return string? path
---@return string? file
function Repository:first(files)
  for _, file in ipairs(files) do
    local path = self:find(file)
    if path then return path, file end
  end
end

---@class mx.hub
local hub = { Repository = Repository }

local OPEN = { { "name", arguments.string }, { "revision", INNER_PATH, false } }

---Nothing is downloaded until a file is asked for.
---@param name string A folder, or else a name on the hub, such as "openai-community/gpt2".
---@param options? {revision?: string} A branch, a tag or a commit. By default "main".
---@return mx.Repository
function hub.open(name, options)
  local given = arguments.read("hub.open", OPEN, name, options)
  return Repository(given.name, given.revision or nil)
end

return hub
