-- A helper for busted, which ends the run by naming the operators whose kernels ran.
local busted = require "busted"
local mx = require "mx"

mx.profiler.start()

busted.subscribe({ "exit" }, function()
  for _, row in ipairs(mx.profiler.stats()) do print("\nRAN " .. row.name:match "%S+") end -- Custom has a second word.
  return nil, true
end)
