local fixtures = require("spec.support.ops.fixtures")
local mx = require("mx")
local shell = require("spec.support.shell")

describe("MXNet's core operators", function()
  it("are registered under all of their names", function()
    local registered, missing = {}, {}
    for _, name in ipairs(mx.ops.list()) do registered[name] = mx.ops.info(name).name end
    for name, aliases in pairs(fixtures.read_json("spec/fixtures/operator_names.json").aliases) do
      for _, spelling in ipairs({ name, table.unpack(aliases) }) do
        if registered[spelling] ~= name then missing[#missing + 1] = spelling end
      end
    end
    table.sort(missing)
    assert.equal("", table.concat(missing, " "))
  end)
end)

describe("MXNet's other operators", function()
  it("have all of their aliases, if they are registered", function()
    local registered, missing = {}, {}
    for _, name in ipairs(mx.ops.list()) do registered[name] = true end
    for line in io.lines("spec/fixtures/mxnet_operators.txt") do
      for spelling in (registered[line:match("%S+")] and line or ""):gmatch("%S+") do
        if not (registered[spelling] or spelling:find("^_np")) then missing[#missing + 1] = spelling end
      end
    end
    assert.equal("", table.concat(missing, " "))
  end)

  it("are in docs/operators.md, which is current", function()
    local result = shell.run({ shell.mxlua, "docs/operators.lua" })
    assert.equal("", result.err)
    assert(result.out == shell.read("docs/operators.md"), "docs/operators.md is out of date: run ./dev docs")
  end)
end)
