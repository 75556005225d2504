-- A language model's key-value cache: the tokens of each conversation so far, and each layer's keys and values for
-- them. The tokens are the truth. Keys and values are only a saving, and are made again if the weights change.
local Object = require "mx.internal.class"
local core = require "mx.core"
local errors = require "mx.internal.errors"
local nd = require "mx.nd"
local tables = require "mx.internal.tables"

---@class mx.models.CacheArrays
---@field keys mx.NDArray[] For each layer, (rows, capacity, units), as are the values.
---@field values mx.NDArray[]
---@field capacity integer

---An interrupt may come between any two assignments, so their order keeps the fields consistent.
---@class mx.models.Cache: mx.Object
---@field _model mx.LanguageModel
---@field _tokens integer[][] For each row.
---@field _stored integer[] How many of a row's tokens have keys and values. What lies beyond those is never read.
---@field _arrays mx.models.CacheArrays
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
  local old = self._arrays
  self._stored = {}
  self._arrays = { keys = {}, values = {}, capacity = 0 }
  for _, array in ipairs(old and tables.join(old.keys, old.values) or {}) do local _ <close> = array end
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
    stamps[array], stamps.count = core.storage_stamp(array), (stamps.count or 0) + 1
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
  local old, decoder = self._arrays, self._model:_decoder()
  if needed <= old.capacity then return false end
  local wanted = math.max(needed, 2 * old.capacity, math.min(needed + LEAST_GROWTH, most))
  local new = { keys = {}, values = {}, capacity = math.min(wanted, decoder._size.context) }
  local function grown(array)
    local larger = nd.empty({ rows, new.capacity, decoder._size.key_units }, self._model:_placement())
    for row = 1, array and rows or 0 do array[row]:copyto(larger[row][{ { 1, old.capacity } }]) end
    return larger
  end
  for i = 1, #select(2, decoder:_parts()) do new.keys[i], new.values[i] = grown(old.keys[i]), grown(old.values[i]) end
  self._arrays = new
  return true
end

---@param row integer
---@return mx.NDArray[] keys Views of one row, as are the values.
---@return mx.NDArray[] values
function Cache:_row(row)
  local all, keys, values = self._arrays, {}, {}
  for i = 1, #all.keys do keys[i], values[i] = all.keys[i][{ { row } }], all.values[i][{ { row } }] end
  return keys, values
end

---Ends a call of `generate`.
---@param tokens integer[][]
---@param stored integer[]
function Cache:_commit(tokens, stored)
  self._stored = {}
  self._tokens = tokens
  self._stored = stored
end

return Cache
