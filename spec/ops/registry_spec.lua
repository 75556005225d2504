-- Holds every registered operator to its cases; spec/fixtures/make_operator_fixtures.py tells how to add one.
-- `--tags=FAMILY` picks one fixture file, and `--filter=NAME` one operator.
local calls = require("spec.support.ops.calls")
local checks = require("spec.support.ops.checks")
local eager = require("spec.support.ops.eager")
local eager_checks = require("spec.support.ops.eager_checks")
local fixtures = require("spec.support.ops.fixtures")
local hostile = require("spec.support.ops.hostile")
local mx = require("mx")
local shell = require("spec.support.shell")
local tensor = require("spec.support.ops.tensor")

local CHECKS_BY_KIND = {
  small = {
    "values", -- outputs and mutated inputs are MXNet's
    "gradients", -- are MXNet's, whether written, added, or asked of one input alone
    "differences", -- gradients are the float64 finite differences
    "second_order", -- so are gradients of gradients, or an error names the operator that has none
    "extremes", -- at zeros and at large values, finite outputs have no NaN in their gradients
    "requests", -- `out` with write, add and null
    "in_place", -- `out` is an input
    "half", -- float16 and bfloat16 are near float32
    "channels_last", -- the physical layout changes nothing
    "empty", -- an empty first axis gives a result or a clear error
    "aliases",
  },
  large = { "precision", "in_place", "channels_last" },
  refused = { "refusal" },
}

local function prepare(case) return calls.with_backward(fixtures.with_values(case)) end

local function check_case(case)
  local call = prepare(case)
  for _, name in ipairs(CHECKS_BY_KIND[case.kind]) do
    if not case.skip[name] then
      local ok, message = pcall(checks[name] or eager_checks[name], eager, call)
      if not ok then error(("[%s] %s"):format(name, message), 0) end
    end
  end
end

-- Runs the spec that stands in for the cases of some operators, to see that it does call them.
local function check_covered(case)
  local helper = "--helper=spec/support/ops/list_operators.lua"
  local result = shell.run({ shell.mxlua, arg[0], helper, case.spec })
  local missing = {}
  for _, name in ipairs(case.ops) do
    if not result.out:find("\nRAN " .. name .. "\n", 1, true) then missing[#missing + 1] = name end
  end
  assert.equal("", table.concat(missing, " "))
end

local function describe_family(family)
  local small_by_op, has_large = {}, false
  for number, case in ipairs(fixtures.cases(family)) do
    if case.kind == "covered" then
      it(("are run by %s: %s"):format(case.spec, table.concat(case.ops, ", ")), function() check_covered(case) end)
    else
      it(("%s, %s case %d"):format(fixtures.describe(case), case.kind, number), function() check_case(case) end)
      has_large = has_large or case.kind == "large"
    end
    if case.kind == "small" and not small_by_op[case.op] then
      small_by_op[case.op] = {}
      it(case.op .. " survives hostile calls", function() hostile(eager, tensor.map(small_by_op[case.op], prepare)) end)
    end
    if case.kind == "small" then table.insert(small_by_op[case.op], case) end
  end
  if not has_large then return end
  it("passes its large cases without vector instructions", function()
    local command = { "env", "MXLUA_SIMD=baseline", shell.mxlua, "spec/support/ops/check_precision.lua", family }
    assert.same({ status = 0, out = "checked with baseline\n", err = "" }, shell.run(command))
  end)
end

-- busted takes seconds to declare thousands of tests that it then filters out, so other families are never declared.
local tags = table.concat(arg, " "):match("%-%-tags=(%S+)")

for _, family in ipairs(fixtures.families()) do
  if not tags or tags:find(family, 1, true) then
    describe("operators of #" .. family, function() describe_family(family) end)
  end
end

describe("the #registry", function()
  it("has no operator without a case", function()
    local tested, untested = {}, {}
    for _, family in ipairs(fixtures.families()) do
      for _, case in ipairs(fixtures.cases(family)) do
        for _, name in ipairs(case.kind == "small" and { case.op } or case.ops or {}) do
          tested[mx.ops.info(name).name] = true
        end
      end
    end
    for _, name in ipairs(mx.ops.list()) do
      local info = mx.ops.info(name) -- numpy_graphs_spec.lua has the cases of composites.
      if info.name == name and not (tested[name] or info.composite) then untested[#untested + 1] = name end
    end
    assert.equal("", table.concat(untested, " "))
  end)

  it("documents every operator and attribute", function()
    local undocumented = {}
    for _, name in ipairs(mx.ops.list()) do
      local info = mx.ops.info(name)
      if (info.doc or "") == "" then undocumented[#undocumented + 1] = name end
      for _, attribute in ipairs(info.attributes) do
        if (attribute.doc or "") == "" then undocumented[#undocumented + 1] = name .. "." .. attribute.name end
      end
    end
    assert.equal("", table.concat(undocumented, " "))
  end)
end)
