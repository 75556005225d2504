-- What Whisper's decoder is told before it writes: the language and the task, from the options and generation_config.
local arguments = require "mx.internal.arguments"
local configuration = require "mx.models.configuration"
local decoding = require "mx.models.whisper.decoding"
local errors = require "mx.internal.errors"
local json = require "mx.json"
local nd = require "mx.nd"
local tables = require "mx.internal.tables"

local prompt = {}

prompt.TASK = arguments.one_of("transcribe", "translate")

local FIXED = {
  num_beams = 1,
  num_beam_groups = 1,
  num_return_sequences = 1,
  do_sample = false,
  repetition_penalty = 1,
  encoder_repetition_penalty = 1,
  no_repeat_ngram_size = 0,
  encoder_no_repeat_ngram_size = 0,
  min_length = 0,
  min_new_tokens = 0,
  condition_on_prev_tokens = false,
}

-- Bookkeeping, and what only sampling, beams and assistants read. transformers' trainer saves defaults for them all.
local HARMLESS = [[
  alignment_heads is_multilingual bos_token_id pad_token_id prev_sot_token_id transformers_version _from_model_config
  _commit_hash use_cache cache_implementation output_attentions output_hidden_states output_scores output_logits
  return_dict_in_generate remove_invalid_values temperature top_k top_p min_p typical_p epsilon_cutoff eta_cutoff
  early_stopping length_penalty diversity_penalty num_assistant_tokens num_assistant_tokens_schedule
  assistant_confidence_threshold assistant_lookbehind target_lookbehind
]]

---The model's generation_config, or what older models have in its place.
---@param model mx.SpeechModel
---@return table settings
function prompt.settings(model)
  local id, config = arguments.between(0, model.config.vocab_size - 1), {}
  local function is_forced(x) return type(x) == "table" and (x[2] == json.null or id.accepts(x[2])) end
  local schema = {
    settings = {
      { "decoder_start_token_id", id },
      { "eos_token_id", arguments.either(id, arguments.list_of(id, 1)) },
      { "no_timestamps_token_id", id, false },
      { "forced_decoder_ids", arguments.list_of(arguments.kind("[place, id]", is_forced)), false },
      { "suppress_tokens", arguments.list_of(arguments.size), {} },
      { "begin_suppress_tokens", arguments.list_of(arguments.size), {} },
      { "lang_to_id", arguments.by_name(id), false },
      { "task_to_id", arguments.table_of { transcribe = id, translate = id }, false },
      { "language", arguments.string, false },
      { "task", prompt.TASK, false },
      { "return_timestamps", arguments.boolean, false },
      { "max_initial_timestamp_index", arguments.size, false },
      { "max_length", arguments.count, false },
      { "max_new_tokens", arguments.count, false },
    },
    fixed = FIXED,
    harmless = HARMLESS,
  }
  for key, value in pairs(model.generation_config or {}) do config[key] = value end
  for _, setting in ipairs(schema.settings) do
    local key = setting[1]
    local is_inherited = not model.generation_config or key == "forced_decoder_ids" or setting[3] == nil
    if is_inherited and (config[key] or json.null) == json.null then config[key] = model.config[key] end
  end
  return configuration.settings(config, schema, "transcribe: the model's generation_config")
end

---@param s table The settings.
---@param language string A code or a name, in any case, or the token itself.
---@return integer id
local function language_id(s, language)
  local name = language:lower():gsub("^<|(.*)|>$", "%1")
  local id = s.lang_to_id[("<|%s|>"):format(require "mx.models.whisper.languages"[name] or name)]
  if id then return id end
  local codes = table.concat(tables.sorted_keys(s.lang_to_id), ", "):gsub("[<|>]", "")
  return errors.raise("transcribe: the model does not know the language '%s'; expected one of %s", language, codes)
end

---The tokens that the decoder starts from, as transformers chooses them, without the one that turns timestamps off.
---@param s table The settings.
---@param language string|false
---@param task string|false
---@return (integer|false)[] ids False stands for a language that is still to be detected.
function prompt.start(s, language, task)
  local ids = { s.decoder_start_token_id } ---@type (integer|false)[]
  language, task = language or s.language, task or s.task
  if not (s.lang_to_id and s.task_to_id) then
    if task == "translate" or language and not tables.set "en english <|en|>"[language:lower()] then
      errors.raise("transcribe: the model's generation_config has no languages, so it cannot take %s",
        errors.show(task == "translate" and task or language))
    end
    language, task = false, false
  end
  if language or task then
    return { ids[1], language and language_id(s, language), s.task_to_id[task or "transcribe"] }
  end
  for place, forced in ipairs(s.forced_decoder_ids or {}) do
    if forced[1] ~= place then errors.raise "transcribe: expected the places 1, 2, ... in forced_decoder_ids" end
    local id = forced[2] ~= json.null and forced[2]
    if id ~= s.no_timestamps_token_id and (id or place == 1 and s.lang_to_id) then ids[#ids + 1] = id end
  end
  if #ids == 1 and s.lang_to_id then ids[2] = false end
  return ids
end

---@param s table The settings.
---@param next_logits fun(ids: integer[], past: integer): mx.NDArray
---@return integer id Of the language that the model finds likeliest.
function prompt.detect_language(s, next_logits)
  local logits, ids = next_logits({ s.decoder_start_token_id }, 0), {}
  for i, token in ipairs(tables.sorted_keys(s.lang_to_id)) do ids[i] = s.lang_to_id[token] end
  return ids[decoding.likeliest(logits:take(nd.array(ids, { dtype = "int32", ctx = logits.ctx }))) + 1]
end

---@param s table The settings.
---@param ids (integer|false)[] From `start`.
---@return string? code Nil while it is not detected.
function prompt.language(s, ids)
  for token, id in pairs(s.lang_to_id or {}) do
    if id == ids[2] then return (token:gsub("[<|>]", "")) end
  end
  return #ids == 1 and "en" or nil
end

---@param model mx.SpeechModel
---@param s table The settings.
---@param length integer Of the whole prompt.
---@return mx.models.WhisperRules
function prompt.rules(model, s, length)
  local size = model.config.vocab_size
  local function suppressing(ids)
    local bias = nd.zeros { size }
    for _, id in ipairs(ids) do
      if id < size then bias[id + 1] = -math.huge end
    end
    return bias:as_in_context(model:_placement().ctx)
  end
  return {
    eos = tables.as_list(s.eos_token_id)[1],
    first_timestamp = (s.no_timestamps_token_id or size) + 1,
    latest_start = s.max_initial_timestamp_index,
    most_tokens = math.min(s.max_new_tokens or s.max_length or math.huge, model.config.max_target_positions - length),
    suppressed = suppressing(s.suppress_tokens),
    suppressed_at_first = suppressing(tables.join(s.suppress_tokens, s.begin_suppress_tokens)),
  }
end

return prompt
