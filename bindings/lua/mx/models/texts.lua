-- A model's methods that take texts. Any number of them are run in batches of like length, so that little is padding
-- and memory is bounded.
local Model = require "mx.models.model"
local arguments = require "mx.internal.arguments"
local autograd = require "mx.autograd"
local core = require "mx.core"
local errors = require "mx.internal.errors"
local labels = require "mx.models.labels"
local nd = require "mx.nd"
local sentences = require "mx.models.sentences"

---What a model's `_text_limits` gives.
---@class mx.models.TextLimits
---@field context integer The most tokens in a sample.
---@field pad integer
---@field has_types boolean

---@alias mx.Texts string|(string|string[])[] One text, or a list in which each item is a text or a pair of them.

---@class mx.models.Sample
---@field ids integer[]
---@field types? integer[]
---@field row? integer Its place among the texts that are sorted together.

local texts = {}

---The members that an encoder takes, and those that a classifier of whole texts does.
texts.methods, texts.classifier = {}, { labels = labels.methods.labels, set_labels = labels.methods.set_labels }

local SORTED_TOGETHER, BATCH_TOKENS = 4096, 2048

-- There is a plan for each length. They share one copy of the packed weights, as long as they fold no constants.
local PLANS = { max_plans = 64, passes = { FoldConstants = false } }

local TEXT_OR_PAIR = arguments.either(arguments.string, arguments.list_of(arguments.string, 2))

---@param who string
---@param model mx.Model
---@param given mx.Texts
---@return (string|string[])[]
local function read_texts(who, model, given)
  Model:_expect_self(model, who)
  if not model.tokenizer then errors.raise("%s: this model has no tokenizer, so call it with ids", who) end
  if type(given) == "string" then return { given } end
  if type(given) ~= "table" or #given == 0 and next(given) then
    errors.raise("%s: expected a text or a list of them, got %s", who, errors.show(given))
  end
  for i = 1, #given do
    if not TEXT_OR_PAIR.accepts(given[i]) then
      errors.raise("%s: expected a text or a pair of them as item %d, got %s", who, i, errors.show(given[i]))
    end
  end
  return given
end

---@param model mx.Model
---@param item string|string[]
---@param prompt string
---@param most? integer|false Tokens, in place of the folder's limit.
---@return mx.models.Sample
local function encode(model, item, prompt, most)
  local folder, is_pair = sentences.of(model), type(item) == "table"
  most = most or folder.max_length or model.tokenizer.max_length or math.huge
  local ids, types = model.tokenizer:encode(prompt .. (is_pair and item[1] or item), {
    pair = is_pair and item[2] or nil,
    max_length = math.min(most, model:_text_limits().context),
    lowercase = folder.lowercase,
  })
  if #ids == 0 then errors.raise("the text %s has no tokens", errors.show(item)) end
  return { ids = ids, types = types }
end

---@param model mx.Model
---@param samples mx.models.Sample[]
---@return mx.NDArray ids
---@return mx.NDArray lengths
---@return mx.NDArray? types Only for pairs, and a model that tells their halves apart.
local function pad(model, samples)
  local limits, lengths, longest, has_types = model:_text_limits(), {}, 0, false
  for i, sample in ipairs(samples) do
    lengths[i], longest = #sample.ids, math.max(longest, #sample.ids)
    has_types = has_types or sample.types ~= nil
  end
  local how = { dtype = "int32", ctx = model:_placement().ctx }
  local function stack(field, filler)
    local rows = {}
    for i, sample in ipairs(samples) do
      rows[i] = sample[field] or {}
      for position = #rows[i] + 1, longest do rows[i][position] = filler end
    end
    return nd.array(rows, how)
  end
  return stack("ids", limits.pad), nd.array(lengths, how), limits.has_types and has_types and stack("types", 0) or nil
end

---@param model mx.Model
---@param samples mx.models.Sample[]
---@param fn fun(ids: mx.NDArray, lengths: mx.NDArray, types?: mx.NDArray): mx.NDArray
---@return mx.NDArray rows In the order in which the samples were.
local function run_sorted(model, samples, fn)
  table.sort(samples, function(a, b) return #a.ids > #b.ids or #a.ids == #b.ids and a.row < b.row end)
  local places, outputs, first = {}, {}, 1
  for place, sample in ipairs(samples) do places[sample.row] = place - 1 end
  while first <= #samples do
    local last = math.min(first + math.max(BATCH_TOKENS // #samples[first].ids, 1) - 1, #samples)
    outputs[#outputs + 1] = fn(pad(model, table.move(samples, first, last, 1, {})))
    first = last + 1
  end
  return nd.concat(outputs, { dim = 0 }):take(nd.array(places, { dtype = "int32", ctx = outputs[1].ctx }))
end

---@param model mx.Model
---@param items (string|string[])[]
---@param prompt string
---@param fn fun(ids: mx.NDArray, lengths: mx.NDArray, types?: mx.NDArray): mx.NDArray Gives a row for each sample.
---@return mx.NDArray rows In float32.
local function map(model, items, prompt, fn)
  local _ <close> = autograd.pause()
  local function rows_of(samples) return run_sorted(model, samples, fn):astype "float32" end
  if #items == 0 then return rows_of { { ids = { 0 }, row = 1 } }:slice_axis(0, 0, 0) end -- For the width.
  local result
  for first = 1, #items, SORTED_TOGETHER do
    local last, samples = math.min(first + SORTED_TOGETHER - 1, #items), {}
    for row = 1, last - first + 1 do
      samples[row] = encode(model, items[first + row - 1], prompt)
      samples[row].row = row
    end
    local rows = rows_of(samples)
    if #rows == #items then return rows end
    result = result or nd.empty({ #items, rows.shape[2] }, { ctx = rows.ctx })
    result[{ { first, last } }] = rows
  end
  return result
end

function texts.methods:_read_files(repo) sentences.read(self, repo) end

---Gives the inputs for a call of the model, or for training it. A text that is too long for it is cut.
---@param given mx.Texts
---@param options? {max_length?: integer}
---@return mx.NDArray ids (texts, longest), padded on the right.
---@return mx.NDArray lengths
---@return mx.NDArray? types Only for pairs, and a model that tells their halves apart.
function texts.methods:tokenize(given, options)
  local items, samples = read_texts("tokenize", self, given), {}
  local most = arguments.read("tokenize", { { "max_length", arguments.count, false } }, options).max_length
  for i, item in ipairs(items) do samples[i] = encode(self, item, sentences.prompt(sentences.of(self)), most) end
  if #samples == 0 then errors.raise "tokenize: expected at least one text" end
  return pad(self, samples)
end

texts.classifier.tokenize = texts.methods.tokenize

---How many of a text's first tokens are not pooled: maybe those of its prompt, and any special ones before that.
---@param model mx.Model
---@param prompt string
---@return integer
local function count_skipped(model, prompt)
  if prompt == "" or sentences.of(model).includes_prompt then return 0 end
  local ids = encode(model, "", prompt).ids
  return #ids - (model.tokenizer.special[model.tokenizer:token(ids[#ids])] and 1 or 0)
end

---Makes embeddings of hidden states, as `embed` does. Gradients pass through it.
---@param states mx.NDArray (batch, time, units)
---@param lengths mx.NDArray (batch)
---@return mx.NDArray
function texts.methods:pool(states, lengths)
  Model:_expect_self(self, "pool")
  if not (core.is_array(states) and core.is_array(lengths) and states.ndim == 3 and lengths.shape == { #states }) then
    errors.raise("pool: expected states shaped (batch, time, units) and lengths shaped (batch), got %s and %s",
      errors.show_array(states), errors.show_array(lengths))
  end
  local folder = sentences.of(self)
  return sentences.pool(folder, states, lengths, count_skipped(self, sentences.prompt(folder)))
end

local EMBED = { { "prompt", arguments.string, false }, { "prompt_name", arguments.string, false } }

---A vector for each text, pooled and normalised as the model's folder says, or else the mean of its tokens' states.
---@param given mx.Texts
---@param options? {prompt?: string, prompt_name?: string} What goes before each text, or the folder's name for that.
---@return mx.NDArray embeddings (texts, units)
function texts.methods:embed(given, options)
  local items, o, folder = read_texts("embed", self, given), arguments.read("embed", EMBED, options), sentences.of(self)
  if o.prompt and o.prompt_name then errors.raise "embed: expected 'prompt' or 'prompt_name', got both" end
  local prompt = o.prompt or sentences.prompt(folder, o.prompt_name)
  local skipped = count_skipped(self, prompt)
  local run = self:_compiled_once("embed", function(first, ids, lengths, types)
    return sentences.pool(folder, self:hidden_states(ids, lengths, types), lengths, first)
  end, PLANS)
  return map(self, items, prompt, function(...) return run(skipped, ...) end)
end

local function logits_of(model, items)
  return map(model, items, sentences.prompt(sentences.of(model)), model:_compiled_once("classify", model, PLANS))
end

---The best label for each text, or for each pair.
---@param given mx.Texts
---@return mx.Prediction[] predictions
---@return mx.NDArray scores (texts, labels)
function texts.classifier:classify(given)
  return labels.predict(self, logits_of(self, read_texts("classify", self, given)))
end

---Orders documents by how well they answer a query, with a model that gives one score to a pair.
---@param query string
---@param documents string[]
---@return {index: integer, score: number, text: string}[] ranking The best first. `index` counts from 1.
function texts.classifier:rank(query, documents)
  read_texts("rank", self, {})
  arguments.check("rank: 'query'", arguments.string, query)
  arguments.check("rank: 'documents'", arguments.list_of(arguments.string), documents)
  if #self:labels() ~= 1 then errors.raise("rank: expected a model with one label, got %d", #self:labels()) end
  local items, ranking = {}, {}
  for i, document in ipairs(documents) do items[i] = { query, document } end
  local logits = logits_of(self, items)
  local predictions, raw = labels.predict(self, logits), logits:totable() -- A sigmoid would round the best to a tie.
  for i, found in ipairs(predictions) do ranking[i] = { index = i, score = found.score, text = documents[i] } end
  table.sort(ranking, function(a, b)
    local x, y = raw[a.index][1], raw[b.index][1]
    return x > y or x == y and a.index < b.index
  end)
  return ranking
end

return texts
