-- A sampler chooses the order of an epoch, and a batch sampler cuts that into batches. Lua lists of indices count from
-- 1, and arrays of them from 0. Whatever is random comes from `mx.random`, which the loader seeds for the purpose.
local Object = require "mx.internal.class"
local arguments = require "mx.internal.arguments"
local core = require "mx.core"
local errors = require "mx.internal.errors"
local nd = require "mx.nd"
local numbers = require "mx.data.numbers"

local INT64 = { dtype = "int64" }

local function has_method(name)
  return function(x) return type(x) == "table" and (x[name] or not getmetatable(x)) end
end

local sampler_kind = arguments.kind("a sampler or a list of indices", has_method "order")
local batch_sampler_kind = arguments.kind("a batch sampler or a list of lists of indices", has_method "batches")
local last_batch_kind = arguments.one_of("keep", "discard", "rollover")

---@param indices mx.NDArray|integer[]
---@return mx.NDArray
local function as_array(indices)
  if core.is_array(indices) then return numbers.convert("a sampler's order", indices, "int64") end
  for i = 1, #indices do
    if not arguments.count.accepts(indices[i]) then
      errors.raise("expected the index of a sample, counted from 1, got %s", errors.show(indices[i]))
    end
  end
  return nd.array(indices, INT64) - 1
end

---@param sampler mx.Sampler|integer[]
---@return mx.NDArray
local function order_of(sampler) return as_array(sampler.order and sampler:order() or sampler) end

---@param order mx.NDArray
---@param first integer
---@param last integer
---@return mx.NDArray
local function span(order, first, last) return core.view(order, first - 1, { last - first + 1 }) end

---@param order mx.NDArray
---@param length integer Of the data set.
---@return mx.NDArray order
local function check(order, length)
  if #order == 0 then return order end
  local least, most = order:min():item(), order:max():item()
  if least >= 0 and most < length then return order end
  return errors.raise("there is no sample %d in a data set of %d", (least < 0 and least or most) + 1, length)
end

---Cuts a run into parts whose lengths differ by at most one, the longer ones first.
---@param length integer
---@param parts integer
---@param index integer From 0.
---@return integer length That of one part.
---@return integer start How much comes before it.
local function divide(length, parts, index)
  local least, longer = length // parts, length % parts
  return least + (index < longer and 1 or 0), index * least + math.min(index, longer)
end

---The base of samplers, which have a length and an `order`.
---@class mx.Sampler: mx.Object
---@field order fun(self: mx.Sampler): mx.NDArray|integer[] The indices of the next epoch.
---@field [string] any
local Sampler = Object:extend "Sampler"

function Sampler:__len() return self.length end

---Every sample in order, after passing over `start` of them.
---@class mx.SequentialSampler: mx.Sampler
---@overload fun(length: integer, start?: integer): mx.SequentialSampler
local SequentialSampler = Sampler:extend "SequentialSampler"

function SequentialSampler:init(...)
  arguments.assign(self, { { "length", arguments.size }, { "start", arguments.size, 0 } }, ...)
end

function SequentialSampler:order() return nd.arange(self.start, self.start + self.length, INT64) end

---Every sample, in a new order each epoch.
---@class mx.RandomSampler: mx.Sampler
---@overload fun(length: integer): mx.RandomSampler
local RandomSampler = Sampler:extend "RandomSampler"

function RandomSampler:init(...) arguments.assign(self, { { "length", arguments.size } }, ...) end

function RandomSampler:order() return nd.shuffle(nd.arange(0, self.length, INT64)) end

---The samples for whose parts `fn` is true, which it finds at once.
---@class mx.FilterSampler: mx.Sampler
---@overload fun(fn: function, dataset: any): mx.FilterSampler
local FilterSampler = Sampler:extend "FilterSampler"

function FilterSampler:init(fn, dataset)
  arguments.read(self.__name, { { "fn", arguments.callable } }, fn)
  local kept = {}
  for i = 1, #dataset do
    if fn(dataset:get(i)) then kept[#kept + 1] = i end
  end
  self._kept, self.length = as_array(kept), #kept
end

function FilterSampler:order() return self._kept end

---@class mx.Plan The batches of one epoch.
---@field order mx.NDArray
---@field count integer
---@field ends fun(batch: integer): integer How many samples have come by the end of a batch; 0 for batch 0.

---Cuts a sampler's order into batches of one size.
---@class mx.BatchSampler: mx.Object
---@field sampler mx.Sampler|integer[]
---@field batch_size integer
---@field last_batch "keep"|"discard"|"rollover"
---@field _rest? mx.NDArray The indices that roll over.
---@overload fun(sampler: mx.Sampler|integer[], batch_size: integer, last_batch?: string): mx.BatchSampler
local BatchSampler = Object:extend "BatchSampler"

local BATCHING = {
  { "sampler", sampler_kind },
  { "batch_size", arguments.count },
  { "last_batch", last_batch_kind, "keep" },
}

function BatchSampler:init(...) arguments.assign(self, BATCHING, ...) end

local function count_batches(self, samples)
  return math.tointeger(self.last_batch == "keep" and -(-samples // self.batch_size) or samples // self.batch_size)
end

function BatchSampler:__len() return count_batches(self, #self.sampler + (self._rest and #self._rest or 0)) end

---@return mx.Plan
function BatchSampler:_plan()
  local order, size = order_of(self.sampler), math.tointeger(self.batch_size)
  if self._rest then order = nd.concat(self._rest, order, { dim = 0 }) end
  local count = count_batches(self, #order)
  local rolls = self.last_batch == "rollover" and count * size < #order
  self._rest = rolls and span(order, count * size + 1, #order):copy() or nil
  return { order = order, count = count, ends = function(batch) return math.min(batch * size, #order) end }
end

---One epoch, as lists of indices.
---@return fun(): integer[]?
function BatchSampler:batches()
  local plan, done = self:_plan(), 0
  return function()
    if done == plan.count then return nil end
    done = done + 1
    return (span(plan.order, plan.ends(done - 1) + 1, plan.ends(done)) + 1):totable() --[[@as table]]
  end
end

---@param batch_sampler any
---@return mx.Plan
local function plan_of(batch_sampler)
  if batch_sampler.batches == BatchSampler.batches then return batch_sampler:_plan() end
  local order, ends, listed = {}, { [0] = 0 }, 0
  local function next_listed()
    listed = listed + 1
    return batch_sampler[listed]
  end
  for batch in batch_sampler.batches and batch_sampler:batches() or next_listed do
    if type(batch) ~= "table" then errors.raise("expected a batch as a list of indices, got %s", errors.show(batch)) end
    table.move(batch, 1, #batch, #order + 1, order)
    ends[#ends + 1] = #order
  end
  return { order = as_array(order), count = #ends, ends = function(batch) return ends[batch] end }
end

---Makes batches of samples that are about equally long, so that little padding is needed.
---@class mx.FixedBucketSampler: mx.Object
---@field batch_size integer
---@field num_buckets integer
---@field bucket_keys integer[] The greatest length in each bucket, ascending. By default they are evenly spaced.
---@field shuffle boolean
---@overload fun(lengths: integer[]|mx.NDArray, batch_size: integer, options?: table): mx.FixedBucketSampler
local FixedBucketSampler = Object:extend "FixedBucketSampler"

local BUCKETING = {
  { "batch_size", arguments.count },
  { "num_buckets", arguments.count, 10 },
  { "bucket_keys", arguments.list_of(arguments.size), false },
  { "shuffle", arguments.boolean, false },
}

local function even_keys(lengths, count)
  local least, most, keys = math.huge, -1, {}
  for _, length in ipairs(lengths) do least, most = math.min(least, length), math.max(most, length) end
  local width = math.max((most - least + count) // count, 1)
  for key = most, least, -width do keys[#keys + 1] = math.tointeger(key) end
  return keys
end

function FixedBucketSampler:init(lengths, ...)
  if core.is_array(lengths) then lengths = lengths:totable() end
  if not arguments.list_of(arguments.size).accepts(lengths) then
    errors.raise("%s: expected the length of each sample, got %s", self.__name, errors.show(lengths))
  end
  arguments.assign(self, BUCKETING, ...)
  local keys = self.bucket_keys and { table.unpack(self.bucket_keys) } or even_keys(lengths, self.num_buckets)
  table.sort(keys)
  local members, bucket_of = {}, {}
  for bucket = 1, #keys do members[bucket] = {} end
  for i, length in ipairs(lengths) do
    local bucket = bucket_of[length] or 1
    while keys[bucket] and keys[bucket] < length do bucket = bucket + 1 end
    if not keys[bucket] then errors.raise("%s: no bucket holds sample %d, of length %d", self.__name, i, length) end
    bucket_of[length] = bucket
    table.insert(members[bucket], i)
  end
  self.bucket_keys, self._buckets = keys, {}
  for bucket, indices in ipairs(members) do self._buckets[bucket] = as_array(indices) end
end

function FixedBucketSampler:__len()
  local count = 0
  for _, bucket in ipairs(self._buckets) do count = count + math.ceil(#bucket / self.batch_size) end
  return count
end

---One epoch, as lists of indices.
---@return fun(): integer[]?
function FixedBucketSampler:batches()
  local batches = {}
  for _, bucket in ipairs(self._buckets) do
    local members = (self.shuffle and nd.shuffle(bucket) or bucket) + 1
    for first = 1, #members, self.batch_size do
      batches[#batches + 1] = span(members, first, first + math.min(self.batch_size - 1, #members - first))
    end
  end
  local order, done = (self.shuffle and RandomSampler or SequentialSampler)(#batches):order(), 0
  return function()
    done = done + 1
    return batches[done] and batches[order:item(done) + 1]:totable()
  end
end

return {
  BatchSampler = BatchSampler,
  FilterSampler = FilterSampler,
  FixedBucketSampler = FixedBucketSampler,
  RandomSampler = RandomSampler,
  Sampler = Sampler,
  SequentialSampler = SequentialSampler,
  check = check,
  divide = divide,
  kinds = { batch_sampler = batch_sampler_kind, last_batch = last_batch_kind, sampler = sampler_kind },
  order_of = order_of,
  plan_of = plan_of,
  span = span,
}
