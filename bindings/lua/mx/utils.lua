-- Gluon's helpers for training loops.
local arguments = require "mx.internal.arguments"
local autograd = require "mx.autograd"
local core = require "mx.core"
local errors = require "mx.internal.errors"
local nd = require "mx.nd"
local tables = require "mx.internal.tables"

---@class mx.utils
local utils = {}

-- A list of arrays as it is; of parameters, the gradients that there are, each once.
local function arrays_of(who, given)
  if type(given) ~= "table" or given.collect_params then
    errors.raise("%s: expected a list of arrays or a table of parameters, got %s", who, errors.show(given))
  end
  local arrays, seen = {}, {}
  for _, item in (given[1] and ipairs or pairs)(given) do
    local is_parameter = type(item) == "table" and item.grad_req
    if not (is_parameter or core.is_array(item)) then
      errors.raise("%s: expected arrays or parameters, got %s", who, errors.show(item))
    end
    local array = not is_parameter and item or item.grad_req ~= "null" and item:grad()
    if array and not seen[array] then arrays[#arrays + 1], seen[array] = array, true end
  end
  return #arrays > 0 and arrays or errors.raise("%s: there are no arrays", who)
end

---The Euclidean norm of all the elements together.
---@param arrays mx.NDArray[]|nn.Parameters Parameters stand for their gradients.
---@return mx.NDArray norm One float32.
function utils.global_norm(arrays)
  local _ <close> = autograd.pause()
  arrays = arrays_of("global_norm", arrays)
  return nd.multi_sum_sq(arrays, { num_arrays = #arrays }):sum():sqrt()
end

local CLIP = { { "max_norm", arguments.positive }, { "check_isfinite", arguments.boolean, true } }

---Scales the arrays down, in place, so that their global norm is at most `max_norm`. It reads no value, so it can be
---compiled; Gluon's `check_isfinite` has no effect.
---@param arrays mx.NDArray[]|nn.Parameters Parameters stand for their gradients.
---@param ... any max_norm, check_isfinite
---@return mx.NDArray norm As it was before.
function utils.clip_global_norm(arrays, ...)
  local _ <close> = autograd.pause()
  local max_norm = arguments.read("clip_global_norm", CLIP, ...).max_norm
  arrays = arrays_of("clip_global_norm", arrays)
  local norm = utils.global_norm(arrays)
  local scale = (max_norm / (norm + 1e-8)):minimum(1)
  for _, array in ipairs(arrays) do
    nd.broadcast_mul(array, scale:astype(array.dtype):reshape(array.ndim > 0 and { 1 } or {}), { out = array })
  end
  return norm
end

local SPLIT = { { "batch_axis", arguments.size, 0 }, { "even_split", arguments.boolean, true } }

---Cuts a batch into slices. With `even_split = false` the first ones may be longer by one.
---@param data mx.NDArray
---@param num_slice integer
---@param ... any batch_axis, even_split
---@return mx.NDArray[]
function utils.split_data(data, num_slice, ...)
  local o = arguments.read("split_data", tables.join({ { "num_slice", arguments.count } }, SPLIT), num_slice, ...)
  local length, slices, from = core.is_array(data) and data.shape[o.batch_axis + 1], {}, 0
  if not length then
    errors.raise("split_data: expected an array with an axis %d, got %s", o.batch_axis, errors.show(data))
  elseif length < num_slice or o.even_split and length % num_slice ~= 0 then
    local advice = length < num_slice and "" or "; pass even_split = false for slices of unequal length"
    errors.raise("split_data: cannot cut %d samples into %d slices%s", length, num_slice, advice)
  end
  for i = 1, num_slice do
    local to = from + length // num_slice + (i <= length % num_slice and 1 or 0)
    slices[i], from = data:slice_axis(o.batch_axis, from, to), to
  end
  return slices
end

---Cuts a batch into a slice for each context, and copies it there.
---@param data mx.NDArray
---@param ctx_list mx.Context[]
---@param ... any batch_axis, even_split
---@return mx.NDArray[]
function utils.split_and_load(data, ctx_list, ...)
  local slices = utils.split_data(data, #ctx_list, ...)
  for i, ctx in ipairs(ctx_list) do slices[i] = slices[i]:as_in_context(ctx) end
  return slices
end

return utils
