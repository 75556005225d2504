-- Reads the arguments of `generate`: its prompts, and its options over the model's own defaults.
local Cache = require "mx.models.cache"
local arguments = require "mx.internal.arguments"
local configuration = require "mx.models.configuration"
local core = require "mx.core"
local errors = require "mx.internal.errors"
local json = require "mx.json"
local options = require "mx.internal.options"
local tables = require "mx.internal.tables"

---Defaults come from `model.generation_config`, and otherwise leave the scores as they are.
---@class mx.GenerationOptions
---@field max_tokens? integer 256 by default.
---@field temperature? number 0 is greedy, as is the default unless `top_k`, `top_p` or `min_p` is given.
---@field top_k? integer Keeps so many of the likeliest tokens; 0 keeps all.
---@field top_p? number Keeps the fewest of the likeliest tokens that have this probability together.
---@field min_p? number Keeps the tokens that have this share of the likeliest one's probability.
---@field repetition_penalty? number Above 1, lowers the scores of the tokens that have come before.
---@field seed? integer Without it, the draws follow `mx.random.seed`.
---@field stop? (string|integer)[] The texts and ids that end it; by default the model's end tokens.
---@field on_token? fun(text: string, id: integer, prompt: integer): boolean? Called for each; false ends that prompt.
---@field cache? mx.models.Cache From `new_cache`. The prompt then follows what it holds.
---@field slide? boolean When the context is full, forgets its earlier half and goes on.

local request = {}

local STOP = arguments.either(arguments.size, arguments.kind("a text that is not empty", function(x)
  return type(x) == "string" and x ~= ""
end))
local CACHE = arguments.kind("what new_cache gives", function(x) return Cache:has_instance(x) end)

local OPTIONS = {
  { "max_tokens", arguments.size, 256 },
  { "temperature", arguments.amount, 0 },
  { "top_k", arguments.size, 0 },
  { "top_p", arguments.fraction, 1 },
  { "min_p", arguments.fraction, 0 },
  { "repetition_penalty", arguments.positive, 1 },
  { "seed", arguments.integer, false },
  { "stop", arguments.either(arguments.list_of(STOP), STOP), false },
  { "on_token", arguments.callable, false },
  { "cache", CACHE, false },
  { "slide", arguments.boolean, false },
}
local NAMES = {}
for i, option in ipairs(OPTIONS) do NAMES[i] = option[1] end

---What else in a generation_config.json would change transformers' tokens.
local FIXED = {
  num_beams = 1,
  no_repeat_ngram_size = 0,
  min_length = 0,
  min_new_tokens = 0,
  typical_p = 1,
  epsilon_cutoff = 0,
  eta_cutoff = 0,
  guidance_scale = 1,
  penalty_alpha = 0,
  top_h = json.null,
  bad_words_ids = json.null,
  suppress_tokens = json.null,
  begin_suppress_tokens = json.null,
  sequence_bias = json.null,
  forced_bos_token_id = json.null,
  forced_eos_token_id = json.null,
  exponential_decay_length_penalty = json.null,
}

local value_of = configuration.value_of

---@param model mx.LanguageModel
---@return (string|integer)[]
local function default_stop(model)
  local texts = value_of(model.generation_config.stop_strings)
  return tables.join(tables.as_list(model:_special_token "eos"), tables.as_list(texts))
end

---@param model mx.LanguageModel
---@param given? mx.GenerationOptions
---@return mx.GenerationOptions how With every field.
---@return mx.models.Ending
function request.options(model, given)
  local own = model.generation_config
  configuration.expect(own, FIXED, "generate: model.generation_config")
  local merged = { max_tokens = value_of(own.max_new_tokens), repetition_penalty = value_of(own.repetition_penalty) }
  for _, key in ipairs(own.do_sample == true and { "temperature", "top_k", "top_p", "min_p" } or {}) do
    merged[key] = value_of(own[key])
  end
  for key, value in pairs(options.check("generate", given, NAMES)) do merged[key] = value end
  if not merged.temperature and (own.do_sample == true or merged.top_k or merged.top_p or merged.min_p) then
    merged.temperature = 1
  end
  local how, ending = arguments.read("generate", OPTIONS, merged), { ids = {}, texts = {} }
  if how.cache and how.cache._model ~= model then errors.raise "generate: the cache was made by another model" end
  for _, stop in ipairs(how.stop and tables.as_list(how.stop) or default_stop(model)) do
    if type(stop) == "string" then table.insert(ending.texts, stop) else ending.ids[stop] = true end
  end
  if ending.texts[1] and not model.tokenizer then errors.raise "generate: a stop text needs a tokenizer" end
  return how, ending
end

---@param prompt any
---@return any[] prompts
---@return boolean is_batch
function request.prompts(prompt)
  if core.is_array(prompt) then prompt = prompt:totable() end
  local is_batch = type(prompt) == "table" and prompt[1] ~= nil and type(prompt[1]) ~= "number"
  return is_batch and prompt or { prompt }, is_batch
end

---@param model mx.LanguageModel
---@param prompt any
---@param before integer[] What the cache holds.
---@param may_overflow boolean
---@return integer[] tokens Those, and then the prompt's.
function request.tokens(model, prompt, before, may_overflow)
  local size = model:_decoder()._size
  if type(prompt) == "string" then
    local tokenizer = model.tokenizer or errors.raise "generate: the model has no tokenizer, so expected a list of ids"
    prompt = tokenizer:encode(prompt, { special = #before == 0 })
  end
  if core.is_array(prompt) then prompt = prompt:totable() end
  if type(prompt) ~= "table" or #prompt == 0 and next(prompt) ~= nil then
    errors.raise("generate: expected a text or a list of ids as the prompt, got %s", errors.show(prompt))
  end
  local tokens, id_kind = tables.join(before), arguments.between(0, size.tokens - 1)
  if #prompt + #before == 0 then
    prompt = { model:_special_token "bos" }
    if not prompt[1] then errors.raise "generate: the prompt is empty, and the model has no start token" end
  end
  for i = 1, #prompt do
    arguments.check("generate: in the prompt", id_kind, prompt[i])
    tokens[#tokens + 1] = math.tointeger(prompt[i])
  end
  if #tokens > size.context and not may_overflow then
    local cached = #before > 0 and (", after the cache's %d"):format(#before) or ""
    errors.raise("generate: the prompt has %d tokens%s, but the model's context is %d", #prompt, cached, size.context)
  end
  return tokens
end

return request
