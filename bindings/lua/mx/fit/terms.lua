-- The named terms of an objective, each a mean over the epoch's samples. Their names are known only once it has run,
-- and a term may be absent from some batches.
local Object = require "mx.internal.class"
local arguments = require "mx.internal.arguments"
local workers = require "mx.fit.workers"

---@class mx.fit.Terms: mx.Object
---@field sums table<string, {total: number, count: integer}>
---@overload fun(): mx.fit.Terms
local Terms = Object:extend "Terms"

Terms.SUMS = arguments.by_name(arguments.table_of { total = arguments.figure, count = arguments.size })

function Terms:init() self.sums = {} end

---@param sums table<string, {total: number, count: integer}>
function Terms:add(sums)
  for name, more in pairs(sums) do
    local own = self.sums[name] or { total = 0, count = 0 }
    self.sums[name] = { total = own.total + more.total, count = own.count + more.count }
  end
end

---Starts again. Every rank calls it.
---@param kv mx.KVStore
---@return table<string, number> means Over all ranks.
function Terms:take_means(kv)
  local all, means = Terms(), {}
  for _, sums in ipairs(workers.gather(kv, self.sums)) do all:add(sums) end
  for name, sum in pairs(all.sums) do means[name] = sum.total / sum.count end
  self.sums = {}
  return means
end

return Terms
