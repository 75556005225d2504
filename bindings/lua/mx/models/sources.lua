-- Where a model comes from: a folder in transformers' layout, here or on the hub, or a GGUF file.
local Model = require "mx.models.model"
local core = require "mx.core"
local errors = require "mx.internal.errors"
local hub = require "mx.hub"
local nd = require "mx.nd"

---@class mx.models.Source
---@field config table
---@field name? string
---@field repo? mx.Repository
---@field path? string Of the weights. With a `repo`, this and the next three wait for `read_weights`.
---@field arrays? table<string, mx.NDArray> By transformers' names.
---@field formats? table<string, string> Of the arrays that are quantized blocks.
---@field tokenizer? table
---@field is_dense? boolean Whether GPT-2's weights are (outputs, inputs), like all others.

local sources = {}

local WEIGHTS = {
  "model.safetensors", "model.safetensors.index.json", "pytorch_model.bin", "pytorch_model.bin.index.json",
}

---@param source mx.models.Source
function sources.read_weights(source)
  local repo = source.repo --[[@as mx.Repository]]
  source.tokenizer = require "mx.text".Tokenizer.find(repo)
  local path = repo:first(WEIGHTS)
      or errors.raise("'%s' has no weights: expected one of %s", source.name, table.concat(WEIGHTS, ", "))
  for _, shard in ipairs(path:find "%.json$" and require "mx.io.shards".files(path) or {}) do repo:path(shard) end
  source.path, source.arrays, source.formats = path, nd.load(path), {}
end

---@param name string
---@param revision? string
---@return mx.models.Source
function sources.open(name, revision)
  if name:lower():find "%.gguf$" and core.file_kind(name) ~= "folder" then
    local owner, file = name:match "^(%w[^/]*/[^/]+)/(.+)$"
    local is_on_hub = owner and not core.file_kind(name:match "^[^/]*")
    local path = is_on_hub and hub.open(owner, { revision = revision }):path(file) or name
    return require "mx.models.gguf_load" (path, name)
  end
  local repo = hub.open(name, { revision = revision })
  return { name = name, repo = repo, config = Model.read_object(repo:path "config.json") }
end

return sources
