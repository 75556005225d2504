-- Gathers arrays from all the ranks of a store. Every rank makes each call.
local core = require "mx.core"
local nd = require "mx.nd"

local ranks = {}

local MAX_RANK = 8

---@param kv mx.KVStore
---@param array mx.NDArray Of one shape on all ranks.
---@return mx.NDArray stacked With a row for each rank.
function ranks.stack(kv, array)
  local rows = nd.zeros({ kv.num_workers, table.unpack(array.shape) }, { dtype = array.dtype })
  rows[kv.rank + 1] = array:as_in_context(rows.ctx)
  return kv:allreduce(rows)
end

---@param kv mx.KVStore
---@param array mx.NDArray Of one dtype on all ranks, but of any shape.
---@return mx.NDArray[] arrays That of each rank, on the host.
function ranks.gather(kv, array)
  local header = { array.size, array.ndim, table.unpack(array.shape) }
  for i = #header + 1, MAX_RANK + 2 do header[i] = 0 end
  local headers, starts = ranks.stack(kv, nd.array(header, { dtype = "float64" })):astype "int64":totable(), { 0 }
  for i, each in ipairs(headers --[[@as integer[][] ]]) do starts[i + 1] = starts[i] + each[1] end
  local joined, arrays = nd.zeros({ starts[#starts] + 1 }, { dtype = array.dtype }), {}
  if array.size > 0 then array:copyto(core.view(joined, starts[kv.rank + 1], array.shape)) end
  joined = kv:allreduce(joined)
  for i, each in ipairs(headers --[[@as integer[][] ]]) do
    arrays[i] = core.view(joined, starts[i], { table.unpack(each, 3, 2 + each[2]) })
  end
  return arrays
end

return ranks
