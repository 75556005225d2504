-- What the ranks of mx.fit tell each other. Every rank makes each call.
local core = require "mx.core"
local json = require "mx.json"
local nd = require "mx.nd"
local ranks = require "mx.nd.ranks"
local tables = require "mx.internal.tables"
local values = require "mx.checkpoint.values"

local workers = {}

---@param kv mx.KVStore
---@param numbers number[]
---@return number[] sums
function workers.sum(kv, numbers)
  if kv.num_workers == 1 then return numbers end
  return kv:allreduce(nd.array(numbers, { dtype = "float64" })):totable() --[[@as number[] ]]
end

---@param kv mx.KVStore
---@param numbers number[]
---@return number[] maxima
function workers.max(kv, numbers)
  if kv.num_workers == 1 then return numbers end
  return ranks.stack(kv, nd.array(numbers, { dtype = "float64" })):max { axis = 0 }:totable() --[[@as number[] ]]
end

---@param kv mx.KVStore
---@param value any Plain data, whose arrays have the same places and dtypes on all ranks.
---@return any[] all That of each rank.
function workers.gather(kv, value)
  if kv.num_workers == 1 then return { value } end
  local arrays, all = {}, {}
  local text = json.encode(values.encode(value, "rank", arrays))
  local texts = ranks.gather(kv, core.from_bytes(text):astype "int32")
  for _, place in ipairs(tables.sorted_keys(arrays)) do arrays[place] = ranks.gather(kv, arrays[place]) end
  for i = 1, kv.num_workers do
    local own = {}
    for place, gathered in pairs(arrays) do own[place] = gathered[i] end
    all[i] = values.decode(json.decode(core.to_bytes(texts[i])), own)
  end
  return all
end

---Gives each parameter the mean of its values on the ranks.
---@param kv mx.KVStore
---@param list nn.Parameter[]
function workers.average(kv, list)
  for _, parameter in ipairs(kv.num_workers > 1 and list or {}) do
    if parameter._data and parameter.dtype:find "float" then
      parameter:set_data(kv:allreduce(parameter._data:astype "float64") / kv.num_workers)
    end
  end
end

return workers
