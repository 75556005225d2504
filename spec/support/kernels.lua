-- Which operators a call runs, by the profiler.
local mx = require "mx"

---@param fn function
---@return table<string, integer> calls By operator.
---@return any result The first.
return function(fn, ...)
  local counts = {}
  mx.profiler.reset()
  mx.profiler.start()
  local result = fn(...)
  mx.profiler.stop()
  for _, row in ipairs(mx.profiler.stats()) do counts[row.name] = row.calls end
  return counts, result
end
