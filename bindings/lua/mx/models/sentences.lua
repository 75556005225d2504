-- What sentence-transformers adds to a model's folder: how texts are prepared, and the modules that turn the hidden
-- states of a text into one vector.
local arguments = require "mx.internal.arguments"
local configuration = require "mx.models.configuration"
local errors = require "mx.internal.errors"
local layers = require "mx.models.layers"
local nd = require "mx.nd"
local tables = require "mx.internal.tables"

---@class mx.models.Sentences
---@field max_length? integer|false In tokens.
---@field lowercase? boolean
---@field prompts table<string, string>
---@field default_prompt? string|false A name among those.
---@field includes_prompt boolean Whether its tokens are pooled too.
---@field modes string[] Of pooling, whose results are joined.
---@field steps (fun(x: mx.NDArray): mx.NDArray)[] What follows the pooling.

local sentences = {}

---@return mx.models.Sentences
local function plain() return { prompts = {}, includes_prompt = true, modes = { "mean" }, steps = {} } end

---@param model mx.Model
---@return mx.models.Sentences
function sentences.of(model)
  model._sentences = model._sentences or plain()
  return model._sentences
end

---@param folder mx.models.Sentences
---@param name? string|false By default, the folder's choice.
---@return string
function sentences.prompt(folder, name)
  name = name or folder.default_prompt
  if not name or folder.prompts[name] then return folder.prompts[name] or "" end
  local hint = errors.hint(name, tables.sorted_keys(folder.prompts))
  return errors.raise("the model has no prompt named '%s'%s", name, hint)
end

local function weighted_sum(states, weights) return (states * weights):sum(1) end

local function mean(states, weights) return weighted_sum(states, weights) / weights:sum(1) end

---Each takes the states, and (batch, time, 1) arrays: 1 for the tokens that count, and their positions from 1.
---@type table<string, fun(states: mx.NDArray, mask: mx.NDArray, positions: mx.NDArray): mx.NDArray>
local POOLING = {
  cls = function(states, mask) return weighted_sum(states, mask * mask:cumsum { axis = 1 }:eq(1)) end,
  max = function(states, mask) return (states + mask:log()):max(1) end,
  mean = mean,
  mean_sqrt_len_tokens = function(states, mask) return weighted_sum(states, mask) / mask:sum(1):sqrt() end,
  weightedmean = function(states, mask, positions) return mean(states, mask * positions) end,
  lasttoken = function(states, mask, positions)
    return weighted_sum(states, positions:eq((mask * positions):max { axis = 1, keepdims = true }))
  end,
}

---@param folder mx.models.Sentences
---@param states mx.NDArray (batch, time, units)
---@param lengths mx.NDArray
---@param skipped integer How many of the first tokens do not count. The last one always does.
---@return mx.NDArray
function sentences.pool(folder, states, lengths, skipped)
  if states.dtype:find "16" then states = states:astype "float32" end
  local positions = nd.arange(1, states.shape[2] + 1, { dtype = states.dtype, ctx = states.ctx }):reshape { 1, -1, 1 }
  local last = lengths:astype(states.dtype):reshape { -1, 1, 1 }
  local mask, parts = positions:le(last), {}
  if skipped > 0 then mask = mask * positions:ge(last:minimum(skipped + 1)) end
  for i, mode in ipairs(folder.modes) do parts[i] = POOLING[mode](states, mask, positions) end
  local x = parts[2] and nd.concat(parts, { dim = 1 }) or parts[1]
  for _, step in ipairs(folder.steps) do x = step(x) end
  return x
end

local ACTIVATIONS = {
  Identity = function(x) return x end,
  Sigmoid = nd.sigmoid,
  Tanh = nd.tanh,
  ReLU = nd.relu,
  GELU = layers.activation "gelu",
  SiLU = layers.activation "silu",
}

local function activation_of(class) return ACTIVATIONS[tostring(class):match "^torch%.nn%..-(%w+)$"] end

local ACTIVATION = arguments.kind("torch.nn's " .. table.concat(tables.sorted_keys(ACTIVATIONS), " or "), activation_of)

---One entry of modules.json, as its reader gets it.
---@class mx.models.Module
---@field settings fun(file: string, schema: mx.models.Schema): table Of one of its files, which may be absent.
---@field first fun(files: string[]): string The first of these that the model has, or else the first of all.
---@field arrays fun(): table<string, mx.NDArray>, string Its weights, and their path.

---@type table<string, fun(folder: mx.models.Sentences, module: mx.models.Module)>
local MODULES = {}

-- The first releases named the file after the family.
local TRANSFORMER_FILES = {
  "sentence_bert_config.json", "sentence_roberta_config.json", "sentence_distilbert_config.json",
  "sentence_xlm-roberta_config.json",
}

function MODULES.Transformer(folder, module)
  local s = module.settings(module.first(TRANSFORMER_FILES), {
    settings = {
      { "max_seq_length", arguments.count, false },
      { "do_lower_case", arguments.boolean, false },
      { "transformer_task", arguments.one_of("feature-extraction", "sequence-classification"), false },
    },
    harmless = "modality_config module_output_name unpad_inputs",
  })
  folder.max_length, folder.lowercase = s.max_seq_length, s.do_lower_case
end

-- Older files have a flag for each mode, and join the results in this order.
local FLAGS = {
  { "cls_token", "cls" }, { "max_tokens", "max" }, { "mean_tokens", "mean" },
  { "mean_sqrt_len_tokens", "mean_sqrt_len_tokens" }, { "weightedmean_tokens", "weightedmean" },
  { "lasttoken", "lasttoken" },
}

function MODULES.Pooling(folder, module)
  local mode = arguments.one_of(table.unpack(tables.sorted_keys(POOLING)))
  local settings = {
    { "embedding_dimension", arguments.count, alias = "word_embedding_dimension" },
    { "pooling_mode", arguments.either(mode, arguments.list_of(mode)), false },
    { "include_prompt", arguments.boolean, true },
  }
  for _, flag in ipairs(FLAGS) do settings[#settings + 1] = { "pooling_mode_" .. flag[1], arguments.boolean, false } end
  local s, flagged = module.settings("config.json", { settings = settings }), {}
  for _, flag in ipairs(FLAGS) do flagged[#flagged + 1] = s["pooling_mode_" .. flag[1]] and flag[2] or nil end
  local modes = tables.as_list(s.pooling_mode or flagged)
  folder.modes, folder.includes_prompt = modes[1] and modes or folder.modes, s.include_prompt
end

local ON_EMBEDDINGS = { module_input_name = "sentence_embedding", module_output_name = "sentence_embedding" }

function MODULES.Dense(folder, module)
  local s = module.settings("config.json", {
    settings = {
      { "in_features", arguments.count },
      { "out_features", arguments.count },
      { "bias", arguments.boolean, true },
      { "activation_function", ACTIVATION, "torch.nn.Tanh" },
      { "use_residual", arguments.boolean, false },
    },
    fixed = ON_EMBEDDINGS,
  })
  local arrays, path = module.arrays()
  local function take(name, ...)
    if arrays[name] and arrays[name].shape == { ... } then return arrays[name]:copy() end
    errors.raise("'%s' lacks an array '%s' shaped %s", path, name, errors.shape { ... })
  end
  local inputs, outputs = s.in_features, s.out_features
  local weight, bias = take("linear.weight", outputs, inputs), s.bias and take("linear.bias", outputs)
  local shortcut = s.use_residual and inputs ~= outputs and take("residual.weight", outputs, inputs)
  table.insert(folder.steps, function(x)
    local function like_x(array) return array:as_in_context(x.ctx):astype(x.dtype) end
    local function times(matrix) return nd.dot(x, like_x(matrix), { transpose_b = true }) end
    local y = activation_of(s.activation_function)(bias and times(weight) + like_x(bias) or times(weight))
    return s.use_residual and y + (shortcut and times(shortcut) or x) or y
  end)
end

function MODULES.Normalize(folder, module)
  module.settings("config.json", { settings = {}, fixed = ON_EMBEDDINGS })
  table.insert(folder.steps, function(x) return nd.L2Normalization(x, { eps = 1e-24 }) end)
end

---@param model mx.Model
---@param repo mx.Repository
---@param path string Of the module's folder, within the model's.
---@return mx.models.Module
local function open_module(model, repo, path)
  local prefix, module = path == "" and "" or path .. "/", {}
  function module.settings(file, schema)
    local subject = ("%s%s of '%s'"):format(prefix, file, repo.name)
    return configuration.settings(model:_read_json(repo, prefix .. file) or {}, schema, subject)
  end

  function module.first(files) return select(2, repo:first(files)) or files[1] end

  function module.arrays()
    local found, file = repo:first { prefix .. "model.safetensors", prefix .. "pytorch_model.bin" }
    if not found then errors.raise("'%s' has no weights in %s", repo.name, path) end
    local arrays = nd.load(found --[[@as string]])
    model._files[prefix .. "model.safetensors"] = arrays
    return arrays, file
  end

  return module
end

local LISTING = arguments.list_of(arguments.table_of {
  type = arguments.string,
  path = arguments.kind("a plain name", function(x) return type(x) == "string" and x:find "^[%w_]*$" end),
})

local function read_modules(model, repo, listing)
  if not LISTING.accepts(listing) then
    errors.raise("modules.json of '%s' must list modules, each with a type and a folder's plain name as its path",
      repo.name)
  end
  for i, entry in ipairs(listing) do
    local kind = entry.type:match "^sentence_transformers%..-(%w+)$"
    local is_in_place = (kind == "Transformer") == (i == 1) and (kind == "Pooling") == (i == 2)
    if not (MODULES[kind] and is_in_place and (i > 1 or entry.path == "")) then
      errors.raise("modules.json of '%s' has %s as module %d, but only a Transformer at the top of the folder, then " ..
        "Pooling, and then Dense and Normalize are supported", repo.name, entry.type, i)
    end
    MODULES[kind](sentences.of(model), open_module(model, repo, entry.path))
  end
end

local OVERALL = {
  settings = {
    { "prompts", arguments.by_name(arguments.string), {} },
    { "default_prompt_name", arguments.string, false },
    { "truncate_dim", arguments.count, false },
    { "activation_fn", ACTIVATION, false },
    { "model_type", arguments.one_of("SentenceTransformer", "CrossEncoder"), false },
  },
  harmless = "__version__ similarity_fn_name",
}

---Reads these files, if the model's folder has them.
---@param model mx.Model
---@param repo mx.Repository
function sentences.read(model, repo)
  local folder, config, listing = sentences.of(model), model.config, model:_read_json(repo, "modules.json")
  local activation = type(config.sentence_transformers) == "table" and config.sentence_transformers.activation_fn
      or config.sbert_ce_default_activation_function
  if listing then
    read_modules(model, repo, listing)
    local s = open_module(model, repo, "").settings("config_sentence_transformers.json", OVERALL)
    folder.prompts, folder.default_prompt, activation = s.prompts, s.default_prompt_name, s.activation_fn or activation
    if s.truncate_dim then
      table.insert(folder.steps, function(x) return x[{ {}, { 1, math.min(s.truncate_dim, x.shape[2]) } }] end)
    end
  end
  if type(activation) == "string" then
    arguments.check(("the activation of '%s'"):format(repo.name), ACTIVATION, activation)
    model._score_activation = activation_of(activation)
  end
end

return sentences
