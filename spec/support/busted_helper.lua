-- Starts each file from one seed, and ends a run with one plain line of totals.
local busted = require "busted"
require "spec.support.assertions"
local random = require "mx".random

busted.subscribe({ "file", "start" }, function()
  random.seed(1)
  math.randomseed(1)
  return nil, true
end)

local passed, failed, skipped = 0, 0, 0

busted.subscribe({ "test", "end" }, function(_, _, status)
  if status == "success" then passed = passed + 1 end
  if status == "pending" then skipped = skipped + 1 end
  return nil, true
end)

-- These also come from files that do not load, and from set-up code.
for _, event in ipairs { "failure", "error" } do
  busted.subscribe({ event }, function()
    failed = failed + 1
    return nil, true
  end)
end

busted.subscribe({ "exit" }, function()
  print(("%d passed, %d failed, %d skipped"):format(passed, failed, skipped))
  -- busted exits with the number of failures, and 256 of them would look like none.
  if failed > 0 then os.exit(1, true) end
  return nil, true
end)
