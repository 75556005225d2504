-- mx.models: published models, as blocks. A family is one file of mx/models/, and keeps the published names.
local arguments = require "mx.internal.arguments"
local configuration = require "mx.models.configuration"
local errors = require "mx.internal.errors"
local init = require "mx.init"
local sources = require "mx.models.sources"
local weights = require "mx.models.weights"

---@class mx.models
local models = {}

local TABLE = arguments.kind("a table", function(x) return type(x) == "table" end)
local FLOATS = { "float32", "bfloat16", "float16", "float64" }
local CTX, NUM_LABELS = { "ctx", arguments.any, false }, { "num_labels", arguments.count, false }

---@param source mx.models.Source
---@param options table
---@return mx.Model model Its parameters have no values yet.
---@return mx.models.Family
local function build(source, options)
  local config, settings, family = configuration.read(source.config, options.config, source.name)
  local task = configuration.task(config, options.num_labels)
  task.repo, task.names = source.repo, source.arrays and weights.names(source.arrays)
  local model = family.build(settings, task, config)
  model.name, model.config, model.tokenizer = source.name, config, source.tokenizer
  model._base_name, model._initializer = family.base, init.Normal(settings.initializer_range)
  model._module_names, model._unused = family.module_names, family.unused
  return model, family
end

local LOAD = {
  { "name", arguments.string },
  { "dtype", arguments.one_of("auto", table.unpack(FLOATS)), "float32" },
  { "quantize", arguments.one_of("q8_0", "q4_0"), false },
  CTX,
  NUM_LABELS,
  { "revision", arguments.string, false },
  { "config", TABLE, false },
}

---@class mx.models.Options
---@field dtype? string "float32" by default, whatever the files hold; "auto" takes theirs.
---@field quantize? "q8_0"|"q4_0" Packs the matrices that are not packed already.
---@field ctx? mx.Context
---@field num_labels? integer Gives a classifier, with a new head unless the files have one of that size.
---@field revision? string A branch, tag or commit on the hub.
---@field config? table Keys that replace the configuration's.

---Opens a published model, with its `config` and `tokenizer`.
---@param name string A folder, a .gguf file, or a name on huggingface.co.
---@param options? mx.models.Options
---@return mx.Model
function models.load(name, options)
  local given = arguments.read("models.load", LOAD, name, options)
  local source = sources.open(given.name, given.revision or nil)
  if source.repo then
    configuration.read(source.config, given.config, source.name) -- Refuses before gigabytes are downloaded.
    sources.read_weights(source)
  end
  local model, family = build(source, given)
  weights.adopt(model, family, source, given)
  if source.repo then model:_read_files(source.repo) end
  return model
end

local FROM_CONFIG = {
  { "dtype", arguments.one_of(table.unpack(FLOATS)), "float32" }, CTX, NUM_LABELS, { "tokenizer", TABLE, false },
}

---A model with random weights, to be trained from scratch.
---@param config table As in a config.json: a `model_type`, and the settings that are not to have their defaults.
---@param options? {dtype?: string, ctx?: mx.Context, num_labels?: integer, tokenizer?: table}
---@return mx.Model
function models.from_config(config, options)
  if not TABLE.accepts(config) then
    errors.raise("models.from_config: expected a table of settings, got %s", errors.show(config))
  end
  local given = arguments.read("models.from_config", FROM_CONFIG, options)
  local model = build({ config = config, tokenizer = given.tokenizer or nil }, given)
  return model:cast(given.dtype):initialize(model._initializer, given.ctx or nil) --[[@as mx.Model]]
end

return models
