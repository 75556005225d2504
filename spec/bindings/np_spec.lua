-- Holds each function of mx.np to calls recorded from NumPy; spec/fixtures/make_numpy_fixtures.py tells how to add one.
local mx = require "mx"
local numpy = require "spec.support.numpy"
local plain = require "mx.np.publish".plain
local shell = require "spec.support.shell"
local tables = require "mx.internal.tables"

local records = numpy.records()

local function replay(line)
  local record = mx.json.decode(line)
  if record.spec then return assert(shell.read(record.spec):find(record.f:match "[%w_]+$"), "its spec leaves it out") end
  if record.fails then return numpy.check_refusal(record) end
  for _, name in ipairs(tables.sorted_keys(numpy.checks)) do
    local ok, problem = pcall(numpy.checks[name], record)
    if not ok then error(("[%s] %s"):format(name, problem), 0) end
  end
end

describe("mx.np", function()
  for _, name in ipairs(tables.sorted_keys(records)) do
    it(("agrees with NumPy in np.%s"):format(name), function()
      local problems = {}
      for _, line in ipairs(records[name]) do
        local ok, problem = pcall(replay, line)
        if not ok then problems[#problems + 1] = ("%s\n  in %s"):format(problem, line) end
      end
      if problems[1] then
        error(
        ("%d of %d calls fail:\n%s"):format(#problems, #records[name],
          table.concat(problems, "\n", 1, math.min(#problems, 3))), 0)
      end
    end)
  end

  pending("has no function without a case", function()
    local is_tested, untested = {}, {}
    for name in pairs(records) do is_tested[plain[numpy.find(name)]] = true end
    local function search(space, prefix)
      for name, member in pairs(space) do
        if type(member) == "table" then search(member, name .. ".") end
        if type(member) == "function" and not is_tested[plain[member]] then untested[#untested + 1] = prefix .. name end
      end
    end
    search(mx.np, "")
    table.sort(untested)
    assert.equal("", table.concat(untested, " "))
  end)
end)
