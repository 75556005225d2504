-- Text examples as the batches that a language model or a classifier learns from.
local arguments = require "mx.internal.arguments"
local batchify = require "mx.data.batchify"
local datasets = require "mx.data.dataset"
local errors = require "mx.internal.errors"
local nd = require "mx.nd"

local IGNORED, INT32 = -100, { dtype = "int32" }
local USUAL_WINDOW = 256

-- Batches are padded to a multiple of this, so that few shapes occur and compiled steps are used again.
local ROUNDING = 16

---A sample is tokens, and for each the one that follows it, or -100 where that is not to be learnt.
---@class mx.LanguageDataset: mx.Dataset
local LanguageDataset = datasets.BuiltIn:extend "LanguageDataset"

---@param limit integer The most tokens in a sample, padding included.
function LanguageDataset:init(limit)
  local rounding = math.min(limit & -limit, ROUNDING) -- A power of 2 that divides the limit.
  local function pad(value) return batchify.Pad { pad_val = value, round_to = rounding } end
  self._inputs, self._targets, self._join = {}, {}, batchify.Tuple(pad(0), pad(IGNORED))
end

---@param ids integer[]
---@param first integer
---@param last integer
---@param unlearnt integer How many tokens at the start of `ids` are only read.
function LanguageDataset:_add(ids, first, last, unlearnt)
  local targets = table.move(ids, first + 1, last, 1, {})
  for i = 1, unlearnt - first do targets[i] = IGNORED end
  table.insert(self._inputs, nd.array(table.move(ids, first, last - 1, 1, {}), INT32))
  table.insert(self._targets, nd.array(targets, INT32))
end

function LanguageDataset:__len() return #self._inputs end

function LanguageDataset:get(i)
  self:_check_index(i)
  return self._inputs[i], self._targets[i]
end

---No token sees the padding that follows it, so any id will do for that.
function LanguageDataset:get_batch(indices)
  local samples = {}
  for i, index in ipairs(indices:totable()) do samples[i] = { self:get(index + 1) } end
  return self._join(samples)
end

---A prompt's last token may merge with the start of its completion, and is then learnt with that.
local function shared_length(a, b)
  local length = 0
  while a[length + 1] and a[length + 1] == b[length + 1] do length = length + 1 end
  return length
end

---@param model mx.LanguageModel
---@param item mx.TextExample
---@return integer[] ids
---@return integer unlearnt
local function encode(model, item)
  local tokenizer = model.tokenizer --[[@as table]]
  local prompt, whole = item.prompt or "", item.text
  local how = { special = not item.messages }
  if item.messages then
    prompt = tokenizer:chat({ table.unpack(item.messages, 1, #item.messages - 1) }, { prompt = true })
    whole = tokenizer:chat(item.messages, { prompt = false })
  end
  local ids = tokenizer:encode(whole or prompt .. item.completion, how)
  local unlearnt = item.text and 0 or shared_length(tokenizer:encode(prompt, how), ids)
  local ending = model:_special_token "eos"
  ending = type(ending) == "table" and (tokenizer.eos_id or ending[1]) or ending
  if not item.messages and ids[#ids] ~= ending then ids[#ids + 1] = ending end -- A chat template has its own.
  return ids, unlearnt
end

---Plain text is cut into windows that overlap by one token, so that every token but the first is learnt once.
local function for_language_model(examples, items, model, length)
  local context = model:_decoder()._size.context
  if length and length > context then
    errors.raise("dataset: expected a 'length' of at most the model's context, %d, got %d", context, length)
  end
  local limit = length or examples.kind == "text" and math.min(USUAL_WINDOW, context) or context
  local dataset = LanguageDataset(limit)
  for _, item in ipairs(items) do
    local ids, unlearnt = encode(model, item)
    if not item.text and #ids - 1 > limit then
      errors.raise("dataset: '%s': %s has %d tokens, but %s is %d", examples.filename, item.place, #ids - 1,
        length and "'length'" or "the model's context", limit)
    end
    for first = 1, #ids - 1, limit do dataset:_add(ids, first, math.min(first + limit, #ids), unlearnt) end
  end
  return dataset
end

---A label is the model's class of that name, or else of that number. Failing both, a model whose classes have no names
---yet takes these.
---@param examples mx.TextExamples
---@param model mx.Model
---@return table<string, integer> class_of
local function match_labels(examples, model)
  local labels = examples.labels --[[@as string[] ]]
  local own, by_name, by_number, is_unnamed = model:labels(), {}, {}, true
  for i, name in ipairs(own) do
    by_name[name:lower()], by_number[tostring(i - 1)] = i - 1, i - 1
    is_unnamed = is_unnamed and name == "LABEL_" .. i - 1
  end
  local function classes_in(known)
    local class_of = {}
    for _, label in ipairs(labels) do
      class_of[label] = known[label:lower()]
      if not class_of[label] then return nil end
    end
    return class_of
  end
  local has_numbered_names = own[1]:find "^%-?%d+$"
  local class_of = classes_in(by_name) or not has_numbered_names and classes_in(by_number)
  if class_of then return class_of end
  if not (is_unnamed and #own == #labels) then
    errors.raise("dataset: '%s' has the %d labels %s, but the model has the %d labels %s", examples.filename,
      #labels, errors.show(labels), #own, errors.show(own))
  end
  return match_labels(examples, model:set_labels(labels))
end

---A sample is a text, or a pair of them, and its class. A batch is what the model's `tokenize` gives, and the classes.
---@class mx.LabelledTextDataset: mx.Dataset
local LabelledTextDataset = datasets.BuiltIn:extend "LabelledTextDataset"

function LabelledTextDataset:init(examples, items, model, length)
  self._examples, self._items, self._model, self._length = examples, items, model, length
  self:_classes()
end

---They follow the model's labels, which the data set of a later file may have named.
---@return table<string, integer> class_of
function LabelledTextDataset:_classes()
  local names = self._model.config.id2label
  if not self._class_of or names ~= self._names then
    self._class_of = match_labels(self._examples, self._model)
    self._names = self._model.config.id2label
  end
  return self._class_of
end

function LabelledTextDataset:__len() return #self._items end

function LabelledTextDataset:get(i)
  self:_check_index(i)
  local item = self._items[i]
  return item.pair and { item.text, item.pair } or item.text, self:_classes()[item.label]
end

function LabelledTextDataset:get_batch(indices)
  local texts, classes = {}, {}
  for i, index in ipairs(indices:totable()) do texts[i], classes[i] = self:get(index + 1) end
  local parts = { self._model:tokenize(texts, { max_length = self._length or nil }) }
  parts[#parts + 1] = nd.array(classes, INT32)
  return table.unpack(parts)
end

---@param examples mx.TextExamples
---@param items mx.TextExample[]
---@param model any
---@param options? table
---@return mx.Dataset
return function(examples, items, model, options)
  local length = arguments.read("dataset", { { "length", arguments.count, false } }, options).length
  if type(model) ~= "table" or not model.tokenizer then
    errors.raise("dataset: expected a model that has a tokenizer, got %s", errors.show(model))
  end
  if examples.kind ~= "label" then
    if model._special_token then return for_language_model(examples, items, model, length) end
    errors.raise("dataset: '%s' has no labels, so expected a language model, got %s", examples.filename,
      errors.show(model))
  elseif not (model.set_labels and model.tokenize) then
    errors.raise("dataset: '%s' has labels, so expected a classifier, got %s; load it with num_labels = %d, or read "
      .. "the file with label = false", examples.filename, errors.show(model), #examples.labels)
  elseif #model:labels() < 2 then
    errors.raise "dataset: expected a classifier with 2 labels or more, got one with 1"
  end
  return LabelledTextDataset(examples, items, model, length)
end
