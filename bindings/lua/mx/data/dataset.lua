-- A data set is anything with a length and `get(i)`, which returns the parts of sample i, from 1. One that can make a
-- whole batch faster also has `get_batch(indices)`, where the indices are an int64 array and so count from 0.
local Object = require "mx.internal.class"
local arguments = require "mx.internal.arguments"
local core = require "mx.core"
local errors = require "mx.internal.errors"
local nd = require "mx.nd"
local numbers = require "mx.data.numbers"
local samplers = require "mx.data.samplers"

---@class mx.Dataset: mx.Object
---@field get fun(self: mx.Dataset, i: integer): ...
---@field get_batch? fun(self: mx.Dataset, indices: mx.NDArray): ...
---@field [string] any
local Dataset = Object:extend "Dataset"

---@param i any
function Dataset:_check_index(i)
  if not (arguments.count.accepts(i) and i <= #self) then
    errors.raise("%s: expected the index of a sample, from 1 to %d, got %s", self.__name, #self, errors.show(i))
  end
end

---A copy, with some fields changed.
---@param changes table
---@return any
function Dataset:_with(changes)
  for key, value in pairs(self) do
    if changes[key] == nil then changes[key] = value end
  end
  return setmetatable(changes, getmetatable(self))
end

-- The base of the library's own, over which `ipairs` would otherwise find nothing. A user's may have numbered fields.
local BuiltIn = Dataset:extend "Dataset"

function BuiltIn:__index(key)
  if type(key) == "number" then errors.raise("%s: a data set is not a list; read a sample with get", self.__name) end
  return BuiltIn[key]
end

-- A subclass that overrides `get` alone must not be read through its parent's `get_batch`.
local function reads_batches(dataset)
  local holder = dataset
  while type(holder) == "table" and not rawget(holder, "get_batch") and not rawget(holder, "get") do
    local class = getmetatable(holder)
    holder = class and (type(class.__index) == "function" and class or class.__index)
  end
  return type(holder) == "table" and rawget(holder, "get_batch") ~= nil
end

local Subset = BuiltIn:extend "Subset"

function Subset:init(source, indices)
  self.source, self._indices = source, indices
  if reads_batches(source) then
    function self.get_batch(_, chosen) return source:get_batch(nd.take(indices, chosen, { mode = "raise" })) end
  end
end

function Subset:__len() return #self._indices end

function Subset:get(i)
  self:_check_index(i)
  return self.source:get(self._indices:item(i) + 1)
end

---@param indices mx.NDArray Valid ones, from 0.
---@return mx.Dataset
function Dataset:_subset(indices) return Subset(self, indices) end

---The samples that a sampler chooses, or a list of indices names. `RandomSampler` draws once, here.
---@param sampler mx.Sampler|integer[]
---@return mx.Dataset
function Dataset:sample(sampler)
  arguments.read("sample", { { "sampler", samplers.kinds.sampler } }, sampler, {})
  return self:_subset(samplers.check(samplers.order_of(sampler), #self))
end

---The samples for whose parts `fn` is true. It reads them all at once.
---@param fn fun(...): any
---@return mx.Dataset
function Dataset:filter(fn) return self:sample(samplers.FilterSampler(fn, self)) end

---The first samples, or all if there are fewer.
---@param count integer
---@return mx.Dataset
function Dataset:take(count)
  arguments.read("take", { { "count", arguments.size } }, count)
  return self:sample(samplers.SequentialSampler(math.min(count, #self)))
end

---One of several runs of samples, whose lengths differ by at most one.
---@param num_shards integer
---@param index integer From 0.
---@return mx.Dataset
function Dataset:shard(num_shards, index)
  arguments.read("shard", { { "num_shards", arguments.count }, { "index", arguments.size } }, num_shards, index)
  if index >= num_shards then errors.raise("shard: 'index' counts from 0 to %d, got %d", num_shards - 1, index) end
  return self:sample(samplers.SequentialSampler(samplers.divide(#self, num_shards, index)))
end

---A random split in two, as for training and validation.
---@param fraction number The share of the second.
---@return mx.Dataset
---@return mx.Dataset
function Dataset:split(fraction)
  arguments.read("split", { { "fraction", arguments.fraction } }, fraction)
  local order, kept = samplers.RandomSampler(#self):order(), #self - math.floor(#self * fraction + 0.5)
  return self:_subset(samplers.span(order, 1, kept)), self:_subset(samplers.span(order, kept + 1, #self))
end

local Transformed = BuiltIn:extend "Transformed"

function Transformed:init(source, fn) self.source, self.fn = source, fn end

function Transformed:__len() return #self.source end

function Transformed:get(i) return self.fn(self.source:get(i)) end

-- Keeps the transforms outermost, where the loader looks for them.
function Transformed:_subset(indices)
  return Transformed((self.source._subset or Subset)(self.source, indices), self.fn)
end

local TRANSFORM = { { "fn", arguments.callable } }

---A data set whose samples pass through `fn` as they are read.
---@param fn fun(...): ...
---@return mx.Dataset
function Dataset:transform(fn) return Transformed(self, arguments.read("transform", TRANSFORM, fn).fn) end

---The same for only the first part of each sample.
---@param fn fun(first: any): any
---@return mx.Dataset
function Dataset:transform_first(fn)
  arguments.read("transform_first", TRANSFORM, fn)
  return Transformed(self, function(first, ...) return fn(first), ... end)
end

---Samples along the first axis of arrays, or of nested lists. A vector's samples are numbers.
---@class mx.ArrayDataset: mx.Dataset
---@field arrays mx.NDArray[]
---@overload fun(...: mx.NDArray|table): mx.ArrayDataset
local ArrayDataset = BuiltIn:extend "ArrayDataset"

function ArrayDataset:init(...)
  self.arrays = { ... }
  for i = 1, math.max(select("#", ...), 1) do
    local array = self.arrays[i]
    if type(array) == "table" then
      array = numbers.array(self.__name, array, array.dtype, "; pass an array with a dtype that can")
    end
    if not core.is_array(array) or array.ndim == 0 then
      errors.raise("%s: expected an array of samples as argument %d, got %s", self.__name, i, errors.show(array))
    end
    self.arrays[i] = array
    if #array ~= #self then
      errors.raise("%s: array 1 has %d samples, but array %d has %d", self.__name, #self, i, #array)
    end
  end
end

function ArrayDataset:__len() return #self.arrays[1] end

function ArrayDataset:get(i)
  local parts = {}
  for k, array in ipairs(self.arrays) do parts[k] = array.ndim == 1 and array:item(i) or array[i] end
  return table.unpack(parts)
end

function ArrayDataset:get_batch(indices)
  local parts = {}
  for k, array in ipairs(self.arrays) do
    parts[k] = nd.take(array, indices:as_in_context(array.ctx), { mode = "raise" })
  end
  return table.unpack(parts)
end

---Each item of a list is a sample of one part.
---@class mx.SimpleDataset: mx.Dataset
---@overload fun(items: any[]): mx.SimpleDataset
local SimpleDataset = BuiltIn:extend "SimpleDataset"

function SimpleDataset:init(items)
  if type(items) ~= "table" then errors.raise("%s: expected a list, got %s", self.__name, errors.show(items)) end
  self.items = items
end

function SimpleDataset:__len() return #self.items end

function SimpleDataset:get(i)
  self:_check_index(i)
  return self.items[i]
end

return {
  ArrayDataset = ArrayDataset,
  BuiltIn = BuiltIn,
  Dataset = Dataset,
  SimpleDataset = SimpleDataset,
  Transformed = Transformed,
  reads_batches = reads_batches,
}
