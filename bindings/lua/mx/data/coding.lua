-- A coding is what the numbers of a data set stand for: the order of its columns, and the texts behind its codes. Each
-- set learns it from its own files, so two sets that one model will see have to be compared.
local errors = require "mx.internal.errors"

---@class mx.Coding The field `_coding` of a data set that has one.
---@field levels? {what: string, texts: string[], advice: string}[] By place in a sample; may have gaps.
---@field names? string[] Of the features, in a form that can be compared.
---@field width? integer Of the features.
---@field checksum? integer Of the samples, so that a checkpoint can tell other data of the same size.
---@field encoder? integer The checksum of the TableEncoder that made it.
---@field task? "classification"|"regression"
---@field outputs? integer That a network needs for that task.
---@field advice? string For when the names or the width differ.

local coding = {}

---Looks through loaders, subsets and transforms.
---@param data any
---@return mx.Coding?
function coding.of(data)
  local seen = {}
  while type(data) == "table" and not seen[data] do
    if rawget(data, "_coding") then return data._coding end
    seen[data], data = true, rawget(data, "dataset") or rawget(data, "source")
  end
end

---@param a mx.Coding
---@param b mx.Coding
---@return string? difference
local function compare_columns(a, b)
  local place_of = {}
  for place, name in ipairs(a.names or {}) do place_of[name] = place end
  for place, name in ipairs(b.names or {}) do
    if place_of[name] and name ~= a.names[place] then
      return ("'%s' is feature %d in the first and %d in the second"):format(name, place_of[name], place)
    end
  end
  if a.width and b.width and a.width ~= b.width then
    return ("the first has %d features and the second %d"):format(a.width, b.width)
  end
end

---Codes agree if one list of texts starts with the other.
---@param a mx.Coding
---@param b mx.Coding
---@return string? difference
---@return string? advice
local function compare_levels(a, b)
  for place, first in pairs(a.levels or {}) do
    local second = (b.levels or {})[place]
    for i = 1, second and math.min(#first.texts, #second.texts) or 0 do
      if first.texts[i] ~= second.texts[i] then
        local form = "in %s, %d stands for %s in the first and %s in the second"
        return form:format(first.what, i - 1, errors.show(first.texts[i]), errors.show(second.texts[i])), second.advice
      end
    end
  end
end

---Raises if two data sets or loaders give the same numbers different meanings. Anything else passes.
---@param who string Starts the message, and names the two.
---@param first any
---@param second any
function coding.check(who, first, second)
  local a, b = coding.of(first), coding.of(second)
  if not (a and b) then return end
  if a.encoder and b.encoder and a.encoder ~= b.encoder then
    errors.raise("%s come from different encoders; make both with the one that learnt from the training table", who)
  end
  local difference, advice = compare_columns(a, b), b.advice
  if not difference then difference, advice = compare_levels(a, b) end
  if difference then errors.raise("%s disagree: %s; give the second %s", who, difference, advice) end
end

return coding
