-- mx.hub: a model's files, from a folder or from huggingface.co.
local Object = require "mx.internal.class"
local arguments = require "mx.internal.arguments"
local core = require "mx.core"
local errors = require "mx.internal.errors"

---@class mx.Repository: mx.Object
---@field name string
---@field commit? string
local Repository = Object:extend "Repository"

function Repository:init(name, revision)
  self.name, self._folder = name, name
  if core.file_kind(name) == "folder" then return end
  local home = os.getenv "HF_HOME" or (os.getenv "HOME" or "") .. "/.cache/huggingface"
  local root = ("%s/hub/models--%s"):format(home, (name:gsub("/", "--")))
  if not core.file_kind(root .. "/refs/" .. revision) then errors.raise("there is no folder or model '%s'", name) end
  self.commit = core.read_text(root .. "/refs/" .. revision)
  self._folder = root .. "/snapshots/" .. self.commit
end

---@param file string
---@return string? path
function Repository:find(file) return core.file_kind(self._folder .. "/" .. file) and self._folder .. "/" .. file end

---@param file string
---@return string path
function Repository:path(file) return self:find(file) or errors.raise("'%s' has no file '%s'", self.name, file) end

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

---@return mx.Repository
function hub.open(...)
  local given = arguments.read("hub.open", { { "name", arguments.string }, { "revision", arguments.string, "main" } },
    ...)
  return Repository(given.name, given.revision)
end

return hub
