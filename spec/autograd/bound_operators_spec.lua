-- Holds every operator to its recorded cases once more: saved as a graph, loaded, and run by an executor.
local bound = require("spec.support.ops.bound")
local calls = require("spec.support.ops.calls")
local checks = require("spec.support.ops.checks")
local fixtures = require("spec.support.ops.fixtures")

local SIZED_BY_DATA = { _contrib_boolean_mask = true }

local function check_case(case)
  local call = calls.with_backward(fixtures.with_values(case))
  for _, name in ipairs({ "values", "gradients", "channels_last" }) do
    if not case.skip[name] then checks[name](bound, call) end
  end
end

describe("an executor", function()
  for _, family in ipairs(fixtures.families()) do
    it("runs the operators of " .. family .. " as MXNet does", function()
      local failures = {}
      for _, case in ipairs(fixtures.cases(family)) do
        if case.kind == "small" and not SIZED_BY_DATA[case.op] then
          local ok, message = pcall(check_case, case)
          failures[#failures + 1] = not ok and ("%s: %s"):format(fixtures.describe(case), message) or nil
        end
      end
      assert.equal("", table.concat(failures, "\n"))
    end)
  end
end)
