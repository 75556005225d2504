-- Holds each function of mx.np to calls recorded from NumPy; spec/fixtures/make_numpy_fixtures.py tells how to add one.
local mx = require "mx"
local numpy = require "spec.support.numpy"
local plain = require "mx.np.publish".plain
local tables = require "mx.internal.tables"

local records = numpy.records()

describe("mx.np", function()
  for _, name in ipairs(tables.sorted_keys(records)) do
    it(("agrees with NumPy in np.%s"):format(name), function()
      local problems = numpy.replay(records[name])
      local shown = table.concat(problems, "\n", 1, math.min(#problems, 3))
      assert(#problems == 0, ("%d of %d calls fail:\n%s"):format(#problems, #records[name], shown))
    end)
  end

  it("has no function without a case", function()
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
