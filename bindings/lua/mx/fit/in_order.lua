-- Goes once through all the samples of some data, in their own order.
local DataLoader = require "mx.data.loader"
local core = require "mx.core"
local errors = require "mx.internal.errors"

local function slices(array, batch_size)
  local first = 1
  return function()
    if first > math.max(#array, 1) then return nil end
    local last = math.min(first + batch_size - 1, #array)
    local slice = #array <= batch_size and array or array[{ { first, last } }]
    first = first + batch_size
    return { slice, n = 1 }
  end
end

---A DataLoader may shuffle, divide or leave out samples, so its data set gets a loader that does not.
local function plain_loader(data, batch_size)
  local given = DataLoader:has_instance(data) and data or { dataset = data }
  return DataLoader(given.dataset, {
    batch_size = batch_size or given.batch_size or 256,
    batchify_fn = given.batchify_fn or nil,
    num_workers = given.num_workers or nil,
  })
end

---@param who string
---@param data any An array, a data set, a loader or a list of batches.
---@param batch_size integer|false By default a loader's own, or 256.
---@return fun(): table? next_batch Gives its parts, packed.
---@return nil, nil, table? closer
return function(who, data, batch_size)
  if core.is_array(data) and data.ndim > 0 then return slices(data, batch_size or 256) end
  local is_table = type(data) == "table"
  local is_dataset = is_table and not data.batches and data.get
  if is_dataset or DataLoader:has_instance(data) then data = plain_loader(data, batch_size) end
  if is_table and data.batches then
    local iterate, _, _, closer = data:batches()
    return function()
      local parts = table.pack(iterate())
      return parts[1] ~= nil and parts or nil
    end, nil, nil, closer
  elseif not (is_table and type(rawget(data, 1)) == "table") then
    errors.raise("%s: expected an array, a data set, a loader or a list of batches, got %s", who, errors.show(data))
  end
  local done = 0
  return function()
    done = done + 1
    return data[done] and table.pack(table.unpack(data[done]))
  end
end
