-- A model's config.json. Each key is read by the model's family, known to have no effect, or refused by name.
local arguments = require "mx.internal.arguments"
local errors = require "mx.internal.errors"
local json = require "mx.json"
local tables = require "mx.internal.tables"

---A key, its kind and transformers' default, where false stands for none. With `nullable`, null also means none, and
---otherwise the default. `alias` is a second name for the key.
---@alias mx.models.Setting {[1]: string, [2]: mx.Kind, [3]: any, nullable?: boolean, alias?: string}

---The keys that a file of settings may have.
---@class mx.models.Schema
---@field settings mx.models.Setting[]
---@field fixed? table<string, any> Keys that must be absent, null or empty, or else have this value.
---@field harmless? string Keys that have no effect, with spaces between.

---What a file of mx/models/ returns.
---@class mx.models.Family: mx.models.Schema
---@field base? string The field that holds the model without its head. A file's names may leave it out.
---@field rename? fun(name: string): string For the names in old files.
---@field module_names? string[][] A pattern and its replacement, for each name that transformers 5 changes on loading.
---@field unused? string[] Patterns of the arrays that a file may hold for nothing.
---@field head? string|string[] Patterns of the parameters that `num_labels` may make anew.
---@field build fun(settings: table, task: mx.models.Task, config: table): mx.Model It may complete `config`.
---@field variants? table<string, mx.models.Family> In place of all the above: a family for each `model_type`.

---@class mx.models.Task
---@field architecture string|false The class that transformers saved.
---@field num_labels integer|false
---@field names? table<string, true> Of the arrays in the files.
---@field repo? mx.Repository

local configuration = {}

---The file for each `model_type`, or for each of timm's `architecture`s.
local FAMILIES = {
  bert = "bert",
  dinov2 = "dinov2",
  distilbert = "distilbert",
  gpt2 = "gpt2",
  llama = "llama",
  mistral = "llama",
  qwen2 = "llama",
  qwen3 = "llama",
  resnet = "resnet",
  resnet18 = "timm_resnet",
  resnet34 = "timm_resnet",
  resnet50 = "timm_resnet",
  resnet101 = "timm_resnet",
  resnet152 = "timm_resnet",
  roberta = "bert",
  smollm3 = "llama",
  vit = "vit",
  whisper = "whisper",
  ["xlm-roberta"] = "bert",
}

local SETTINGS = {
  { "initializer_range", arguments.amount, 0.02 },
}

local FIXED = { add_cross_attention = false, is_encoder_decoder = false, pruned_heads = json.null }

-- Bookkeeping, and ways of running that give the same numbers.
local HARMLESS = tables.set [[
  model_type architectures dtype torch_dtype id2label label2id num_labels problem_type finetuning_task name_or_path
  task_specific_params tokenizer_class prefix model_name transformers.js_config transformers_weights use_cache
  return_dict output_attentions output_hidden_states output_past output_scores return_dict_in_generate torchscript
  use_bfloat16 tf_legacy_loss gradient_checkpointing chunk_size_feed_forward attn_implementation tie_encoder_decoder
  cross_attention_hidden_size tie_word_embeddings is_decoder best_loss
]]

-- What belongs to generation_config.json, and is here in folders that are older than that file.
local GENERATION = tables.set [[
  max_length min_length do_sample early_stopping num_beams num_beam_groups diversity_penalty temperature top_k top_p
  typical_p repetition_penalty length_penalty no_repeat_ngram_size encoder_no_repeat_ngram_size bad_words_ids
  num_return_sequences remove_invalid_values exponential_decay_length_penalty suppress_tokens begin_suppress_tokens
  forced_bos_token_id forced_eos_token_id
]]
local HARMLESS_PATTERNS = { "^_", "_version$", "_token_ids?$", "^unsloth" }

local IS_REAL = tables.set { arguments.amount, arguments.fraction, arguments.positive }

local function is_unset(value) return value == nil or type(value) == "table" and next(value) == nil end

---@param value any From a configuration.
---@return any value Nil for null.
function configuration.value_of(value)
  if value ~= json.null then return value end
end

---@param value any From a configuration.
---@return string
function configuration.show(value)
  return type(value) == "table" and json.encode(value, { allow_nan = true }):sub(1, 200) or errors.show(value)
end

---Refuses each key that has another value than the one given for it, unless it is absent, null or empty.
---@param config table
---@param fixed table<string, any>
---@param subject string Names the configuration.
function configuration.expect(config, fixed, subject)
  for _, key in ipairs(tables.sorted_keys(fixed)) do
    local value, expected = config[key], fixed[key]
    if not is_unset(value) and value ~= expected then
      errors.raise("%s has %s = %s, but only %s is supported", subject, key, configuration.show(value),
        configuration.show(expected))
    end
  end
end

---@param config table
---@param subject string
---@return mx.models.Family
local function family_of(config, subject)
  local name = config.model_type or config.architecture
  if not FAMILIES[name] then
    errors.raise("%s has the model_type %s, but the known ones are %s", subject, configuration.show(name),
      table.concat(tables.sorted_keys(FAMILIES), ", "))
  end
  local family = require("mx.models." .. FAMILIES[name])
  return family.variants and family.variants[name] or family
end

---@param config table Gains the default, if it lacks the key.
---@param setting mx.models.Setting
---@param subject string
---@return any
local function read_setting(config, setting, subject)
  local key, kind, default = setting[1], setting[2], setting[3]
  local value = config[setting.alias]
  if value == nil then
    value = config[key]
  elseif config[key] ~= nil then
    configuration.expect(config, { [setting.alias] = config[key] }, ("%s, with its %s,"):format(subject, key))
  end
  if default == nil and (value == nil or value == json.null) then errors.raise("%s lacks %s", subject, key) end
  if value == nil then value = default end
  if IS_REAL[kind] and math.type(value) then value = value + 0.0 end -- transformers refuses 1 for 1.0.
  if value or kind == arguments.boolean then config[key] = value end
  if value == json.null then return not setting.nullable and default or false end
  if value ~= default and not kind.accepts(value) then
    errors.raise("%s has %s = %s, but expected %s", subject, key, configuration.show(value), kind.name)
  end
  return kind.is_whole and math.tointeger(value) or value
end

local function is_harmless(key)
  for _, pattern in ipairs(HARMLESS_PATTERNS) do
    if key:find(pattern) then return true end
  end
  return HARMLESS[key] or GENERATION[key]
end

---@param config table
---@return table settings Those of its keys that a generation_config.json would have.
function configuration.generation_settings(config)
  local settings = {}
  for key in pairs(GENERATION) do settings[key] = configuration.value_of(config[key]) end
  return settings
end

local function merged(...)
  local config = {}
  for _, keys in ipairs { ... } do
    for key, value in pairs(keys) do config[tostring(key)] = value end
  end
  return config
end

---@param config table Gains the defaults.
---@param schema mx.models.Schema
---@param subject string
---@return table settings
---@return string[] unknown The keys that are set, and that the schema lacks.
local function apply(config, schema, subject)
  local settings, known, unknown = { subject = subject }, tables.set(schema.harmless or ""), {}
  for _, setting in ipairs(schema.settings) do
    settings[setting[1]] = read_setting(config, setting, subject)
    known[setting[1]], known[setting.alias or setting[1]] = true, true
  end
  for _, key in ipairs(tables.sorted_keys(config)) do
    local expected = (schema.fixed or {})[key]
    if not known[key] and expected ~= nil then
      configuration.expect(config, { [key] = expected }, subject)
    elseif not (known[key] or is_unset(config[key])) then
      unknown[#unknown + 1] = key
    end
  end
  return settings, unknown
end

---Reads the settings of one of a model's other files, by the same rules as those of its config.json.
---@param object table
---@param schema mx.models.Schema
---@param subject string Names the file.
---@return table settings
function configuration.settings(object, schema, subject)
  local settings, unknown = apply(merged(object), schema, subject)
  local key = unknown[1]
  if key then errors.raise("%s has %s = %s, which is not supported", subject, key, configuration.show(object[key])) end
  return settings
end

---@param published table
---@param overrides table|false|nil
---@param name? string Of the model.
---@return table config A copy, with the overrides and the defaults.
---@return table settings What the family reads, with false for none. `subject` names the configuration in errors.
---@return mx.models.Family
function configuration.read(published, overrides, name)
  local config = merged(published, overrides or {})
  local subject = name and ("the configuration of '%s'"):format(name) or "the configuration"
  local family = family_of(config, subject)
  local settings, unknown = apply(config, {
    settings = tables.join(SETTINGS, family.settings),
    fixed = merged(FIXED, family.fixed or {}),
    harmless = family.harmless,
  }, subject)
  for _, key in ipairs(unknown) do
    if not is_harmless(key) then
      errors.raise("%s has %s = %s, which is not supported; if it has no effect, pass config = {%s = mx.json.null}",
        subject, key, configuration.show(config[key]), key)
    end
  end
  settings.model_type = config.model_type
  return config, settings, family
end

---Refuses settings in which one, such as a number of heads, does not divide another.
---@param settings table
---@param divisor string
---@param whole string
function configuration.expect_divisor(settings, divisor, whole)
  if settings[whole] % settings[divisor] == 0 then return end
  errors.raise("%s has %s = %d, which does not divide %s = %d", settings.subject, divisor, settings[divisor], whole,
    settings[whole])
end

local function count_labels(config)
  if not is_unset(config.id2label) and type(config.id2label) == "table" then
    return #tables.sorted_keys(config.id2label)
  end
  return arguments.count.accepts(config.num_labels) and math.tointeger(config.num_labels) or nil
end

---@param config table Its labels are replaced, if they are not `num_labels` many.
---@param num_labels integer|false
---@return mx.models.Task
function configuration.task(config, num_labels)
  local first = type(config.architectures) == "table" and config.architectures[1]
  local architecture = arguments.string.accepts(first) and first
  if not num_labels and (architecture or ""):find "Classification$" then num_labels = count_labels(config) or 2 end
  if num_labels and (num_labels ~= count_labels(config) or is_unset(config.id2label)) then
    if num_labels ~= (count_labels(config) or 2) then config.problem_type = nil end
    config.id2label, config.label2id, config.num_labels = {}, {}, nil
    for id = 0, num_labels - 1 do
      config.id2label[tostring(id)], config.label2id["LABEL_" .. id] = "LABEL_" .. id, id
    end
  end
  return { architecture = architecture, num_labels = num_labels }
end

return configuration
