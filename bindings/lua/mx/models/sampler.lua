-- Chooses the next token from a language model's scores. The steps come in transformers' order: the repetition
-- penalty, the temperature, top-k, top-p and min-p.
local Object = require "mx.internal.class"
local core = require "mx.core"
local errors = require "mx.internal.errors"
local nd = require "mx.nd"

local TINY = 1e-30 -- Above 0 even in float32.

---One prompt's. It has a random stream of its own, so its tokens do not depend on the others in a batch.
---@class mx.models.Sampler: mx.Object
---@field _how mx.GenerationOptions
---@field _seed integer
---@field _seen integer[] The different tokens so far, if they are penalised.
---@field _is_seen table<integer, true>
---@overload fun(how: mx.GenerationOptions, tokens: integer[]): mx.models.Sampler
local Sampler = Object:extend "Sampler"

function Sampler:init(how, tokens)
  self._how, self._seen, self._is_seen = how, {}, {}
  self._seed = how.seed or how.temperature > 0 and core.draw_seed() or 0
  for _, token in ipairs(tokens) do self:_note(token) end
end

function Sampler:_note(token)
  if self._how.repetition_penalty == 1 or self._is_seen[token] then return end
  self._seen[#self._seen + 1], self._is_seen[token] = token, true
end

---@param scores mx.NDArray Changed in place.
function Sampler:_penalize(scores)
  local penalty, seen = self._how.repetition_penalty, nd.array(self._seen, { dtype = "int32" }):expand_dims(0)
  local before = nd.gather_nd(scores, seen)
  nd._scatter_set_nd(scores, nd.where(before:lt(0), before * penalty, before / penalty), seen,
    { shape = scores.shape, out = scores })
end

---@return mx.NDArray values In descending order.
---@return mx.NDArray tokens
local function largest(values, count)
  return table.unpack(values:topk { k = math.min(count, values.size), ret_typ = "both", dtype = "int32" })
end

---Enough of the likeliest tokens to hold `mass`. That is mostly a few, so the whole vocabulary is seldom sorted.
local function likeliest(probabilities, mass)
  local best, tokens = largest(probabilities, 64)
  while best.size < probabilities.size and best:sum():item() < mass do
    best, tokens = largest(probabilities, 8 * best.size)
  end
  return best, tokens
end

---@param scores mx.NDArray
---@param best number The highest.
---@return integer token
function Sampler:_draw(scores, best)
  local how, tokens = self._how, nil
  if how.top_k > 0 then scores, tokens = largest(scores, how.top_k) end
  local weights = (scores - best):softmax { temperature = math.max(how.temperature, TINY) }
  if how.top_p < 1 then
    if not tokens then weights, tokens = likeliest(weights, how.top_p) end
    weights = weights * (weights:cumsum() - weights):lt(math.max(how.top_p, TINY))
  end
  if how.min_p > 0 then weights = weights * weights:ge(how.min_p * weights:max():item()) end
  local position
  core.with_seed(self._seed, function()
    position, self._seed = nd.random.multinomial(weights):item(), core.draw_seed()
  end)
  return tokens and tokens:item(position + 1) or position
end

---@param scores mx.NDArray (tokens), in float32 on the CPU. It may be changed.
---@return integer token
function Sampler:choose(scores)
  if self._seen[1] then self:_penalize(scores) end
  local token = scores:argmax { axis = 0, dtype = "int32" }:item() --[[@as integer]]
  local best = scores:item(token + 1)
  if best - best ~= 0 then errors.raise("generate: the model gave a score of %s", best) end
  if self._how.temperature > 0 then token = self:_draw(scores, best) end
  self:_note(token)
  return token
end

return Sampler
