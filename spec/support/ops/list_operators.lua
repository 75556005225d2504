-- A helper for busted, which names the operators whose kernels ran in each test. A test may use the profiler too.
local busted = require "busted"
local mx = require "mx"

busted.subscribe({ "test", "start" }, function()
  mx.profiler.start()
  return nil, true
end)

busted.subscribe({ "test", "end" }, function()
  for _, row in ipairs(mx.profiler.stats()) do print("\nRAN " .. row.name:match "%S+") end -- Custom has a second word.
  mx.profiler.reset()
  return nil, true
end)
