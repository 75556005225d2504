-- A language model's key-value cache: the tokens of each conversation so far, and each layer's keys and values for
-- them. The tokens are the truth. Keys and values are only a saving, and are made again if the weights change.
local Object = require "mx.internal.class"
local core = require "mx.core"
local errors = require "mx.internal.errors"
local nd = require "mx.nd"

---@class mx.models.Cache: mx.Object
---@field _model mx.LanguageModel
---@field _tokens integer[][] For each row.
---@field _stored integer[] How many of a row's tokens have keys and values. What lies beyond those is never read.
---@field _keys mx.NDArray[] For each layer, (rows, capacity, units), as are the values.
---@field _values mx.NDArray[]
---@field _stamps table Of the weights that made them, by array, and their `count`.
---@field _turn integer Counts the calls of `generate`.
---@overload fun(model: mx.LanguageModel): mx.models.Cache
local Cache = Object:extend "Cache"

local LEAST_GROWTH = 256

function Cache:init(model)
  self._model, self._tokens, self._stamps, self._turn = model, {}, {}, 0
  self:__close()
end

---Frees the keys and values. The cache stays usable, and would read its tokens again.
function Cache:__close()
  local keys, values = self._keys or {}, self._values or {}
  self._keys, self._values, self._stored, self._capacity = {}, {}, {}, 0
  for i = 1, #values do
    local _ <close> = keys[i]
    local _ <close> = values[i]
  end
end

---@return integer length How many tokens it holds; with several rows, the most.
function Cache:__len()
  local length = 0
  for _, tokens in ipairs(self._tokens) do length = math.max(length, #tokens) end
  return length
end

---Starts a call of `generate`. The keys and values are dropped if any weight has been written, replaced, added or
---removed since they were made.
---@param rows integer
function Cache:_begin(rows)
  if self._tokens[1] and #self._tokens ~= rows then
    errors.raise("generate: the cache holds %d prompts, but got %d", #self._tokens, rows)
  end
  self._turn = self._turn + 1
  local stamps, is_same = setmetatable({}, { __mode = "k" }), self._tokens[1] ~= nil
  for _, parameter in pairs(self._model:collect_params()) do
    local array = parameter:data()
    stamps[array], stamps.count = core.stamp(array), (stamps.count or 0) + 1
    is_same = is_same and self._stamps[array] == stamps[array]
  end
  if not (is_same and stamps.count == self._stamps.count) then self:__close() end
  self._stamps = stamps
end

---Makes room. If that fails, the cache is as it was.
---@param rows integer
---@param needed integer Tokens in a row.
---@param most integer The most that this call of `generate` may come to need.
---@return boolean is_moved Whether the arrays have been replaced.
function Cache:_reserve(rows, needed, most)
  if needed <= self._capacity then return false end
  local decoder = self._model:_decoder()
  local doubled = math.max(2 * self._capacity, math.min(needed + LEAST_GROWTH, most))
  local capacity = math.min(math.max(needed, doubled), decoder._size.context)
  local placement, keys, values = self._model:_placement(), {}, {}
  local function grown(old)
    local new = nd.empty({ rows, capacity, decoder._size.key_units }, placement)
    for row = 1, old and rows or 0 do old[row]:copyto(new[row][{ { 1, self._capacity } }]) end
    return new
  end
  for i = 1, #select(2, decoder:_parts()) do keys[i], values[i] = grown(self._keys[i]), grown(self._values[i]) end
  self._keys, self._values, self._capacity = keys, values, capacity
  return true
end

---@param row integer
---@return mx.NDArray[] keys Views of one row, as are the values.
---@return mx.NDArray[] values
function Cache:_row(row)
  local keys, values = {}, {}
  for i = 1, #self._keys do keys[i], values[i] = self._keys[i][{ { row } }], self._values[i][{ { row } }] end
  return keys, values
end

return Cache
