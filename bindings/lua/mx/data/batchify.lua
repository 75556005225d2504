-- mx.data.batchify: ways to join samples into a batch, for the loader's `batchify_fn`.
local Object = require "mx.internal.class"
local arguments = require "mx.internal.arguments"
local core = require "mx.core"
local errors = require "mx.internal.errors"
local nd = require "mx.nd"
local numbers = require "mx.data.numbers"

local ADVICE = "; give that part a dtype, as in batchify_fn = batchify.Tuple(Stack(), Stack { dtype = 'int64' })"

---@param value any
---@return string
local function kind_of(value)
  if type(value) == "table" and value[1] == nil and next(value) ~= nil then return "a table by name" end
  if type(value) == "table" or core.is_array(value) then return "an array or a list" end
  return type(value) == "boolean" and "a number" or "a " .. type(value)
end

---Refuses what has no place in an array, and values that only a silent conversion could join.
---@param values any[] One part of every sample.
---@param k integer Which part that is.
---@param dtype mx.Dtype|false The one that the user asked for.
---@return mx.NDArray? first The first of them that is an array.
local function check_alike(values, k, dtype)
  local first_kind, first = kind_of(values[1]), nil
  for _, value in ipairs(values) do
    local kind = kind_of(value)
    if kind == "a table by name" then
      errors.raise("DataLoader: part %d is a table by name; return its fields as parts, or give a batchify_fn", k)
    elseif kind ~= first_kind then
      errors.raise("DataLoader: part %d is %s in one sample, and %s in another", k, first_kind, kind)
    elseif core.is_array(value) then
      first = first or value
      if not dtype and value.dtype ~= first.dtype then
        errors.raise("DataLoader: part %d has dtype %s in one sample, and %s in another", k, first.dtype, value.dtype)
      end
    end
  end
  return first
end

---Stacks each part of the samples. Numbers and nested lists become float32 unless told, and strings stay a list.
---@class mx.batchify.Stack: mx.Object
---@field dtype mx.Dtype|false
---@overload fun(options?: {dtype?: mx.Dtype}): mx.batchify.Stack
local Stack = Object:extend "Stack"

local DTYPE = { "dtype", arguments.string, false }

function Stack:init(...) arguments.assign(self, { DTYPE }, ...) end

---Makes arrays of the values, all of one dtype.
---@param values (mx.NDArray|table)[]
---@param first mx.NDArray? As `check_alike` gives it.
---@return mx.Dtype|false dtype As `numbers.array` takes it.
function Stack:_convert(values, first)
  local dtype = self.dtype or first and first.dtype ~= "float32" and first.dtype or false
  for i, value in ipairs(values) do
    if not core.is_array(value) then
      values[i] = numbers.array(self.__name, value, dtype)
    elseif self.dtype then
      values[i] = numbers.convert(self.__name, value, self.dtype)
    end
  end
  return dtype
end

---@param values any[] One part of every sample.
---@param k integer Which part that is.
---@return any ...
function Stack:_join(values, k)
  local first = check_alike(values, k, self.dtype)
  if type(values[1]) == "string" then return values end
  for _, value in ipairs(not first and type(values[1]) == "table" and values or {}) do
    if #value ~= #values[1] then
      local advice = "mx.data.batchify.Pad can join those"
      errors.raise("DataLoader: one sample has a list of %d, and another of %d; %s", #values[1], #value, advice)
    end
  end
  if not first then return numbers.array("DataLoader", values, self.dtype, not self.dtype and ADVICE or nil) end
  self:_convert(values, first)
  -- A row of a csr matrix keeps both axes.
  return values[1].stype == "csr" and #values[1] == 1 and nd.concat(values, { dim = 0 }) or nd.stack(values)
end

---@param samples any[][]
---@return any ...
function Stack:__call(samples)
  local parts = {}
  for k = 1, #samples[1] do
    local values = {}
    for i, sample in ipairs(samples) do
      if #sample ~= #samples[1] then
        errors.raise("DataLoader: one sample has %d parts, and another %d", #samples[1], #sample)
      end
      values[i] = sample[k]
    end
    for _, joined in ipairs { self:_join(values, k) } do parts[#parts + 1] = joined end
  end
  return table.unpack(parts)
end

---Pads sequences at their ends to the longest of the batch, or on to a multiple of `round_to`, and stacks them. With
---`ret_length`, their int32 lengths follow. Parts that are not sequences are stacked.
---@class mx.batchify.Pad: mx.batchify.Stack
---@field axis integer
---@field pad_val number
---@field ret_length boolean
---@field round_to integer
---@overload fun(options?: table): mx.batchify.Pad
local Pad = Stack:extend "Pad"

local PADDING = {
  { "axis", arguments.size, 0 },
  { "pad_val", arguments.number, 0 },
  { "ret_length", arguments.boolean, false },
  DTYPE,
  { "round_to", arguments.count, 1 },
}

function Pad:init(...) arguments.assign(self, PADDING, ...) end

function Pad:_join(values, k)
  if type(values[1]) == "number" or type(values[1]) == "string" then return Stack._join(self, values, k) end
  local dtype = self:_convert(values, check_alike(values, k, self.dtype))
  numbers.array("Pad's pad_val", self.pad_val, dtype) -- Only as a check.
  local axis, lengths, shape, most = self.axis + 1, {}, nil, 0
  for i = 1, #values do
    lengths[i] = values[i].shape[axis]
        or errors.raise("Pad: a sample of shape %s has no axis %d", errors.shape(values[i].shape), self.axis)
    if not shape or lengths[i] > most then shape, most = { table.unpack(values[i].shape) }, lengths[i] end
  end
  shape[axis] = (most + self.round_to - 1) // self.round_to * self.round_to
  local placement = { dtype = values[1].dtype, ctx = values[1].ctx }
  local batch = nd.full({ #values, table.unpack(shape) }, self.pad_val, placement)
  for i, value in ipairs(values) do
    local place = { i } ---@type any[]
    shape[axis] = lengths[i]
    for a, length in ipairs(shape) do place[a + 1] = { 1, length } end
    if value.size > 0 and value.shape ~= shape then
      errors.raise("Pad: expected a sample of shape %s, got %s", errors.shape(shape), errors.shape(value.shape))
    end
    if value.size > 0 then batch[place] = value end
  end
  return batch, self.ret_length and nd.array(lengths, { dtype = "int32" }) or nil
end

---Joins each part in its own way: `Tuple(Pad(), Stack())`. A function is given the list of its part's values.
---@class mx.batchify.Tuple: mx.batchify.Stack
---@overload fun(...: mx.batchify.Stack|function): mx.batchify.Tuple
local Tuple = Stack:extend "Tuple"

function Tuple:init(...)
  self._joiners = { ... }
  arguments.read(self.__name, { { "parts", arguments.list_of(arguments.callable) } }, self._joiners, {})
end

function Tuple:_join(values, k)
  local joiner = self._joiners[k] or errors.raise("Tuple: expected samples of %d parts, got more", #self._joiners)
  if Stack:has_instance(joiner) then return joiner:_join(values, k) end
  local joined = table.pack(joiner(values))
  if joined[1] == nil then errors.raise("Tuple: the function for part %d returned nothing", k) end
  return table.unpack(joined)
end

---@class mx.batchify
return { Pad = Pad, Stack = Stack, Tuple = Tuple }
