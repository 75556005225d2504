local shell = require "spec.support.shell"

-- The sanitizer's frames are several times larger.
local it_unsanitized = shell.run { "ldd", shell.mxlua }.out:find "libasan" and pending or it

local function run_on_96_kb(script)
  return shell.run(("ulimit -s 96 && exec env -i %s"):format(shell.quote { shell.mxlua, script }))
end

describe("a stack of 96 KB", function()
  it_unsanitized("holds every family's kernels", function()
    local result = run_on_96_kb "spec/support/ops/threaded_kernels.lua"
    assert.same({ 0, "" }, { result.status, result.err })
    assert.matches("^%d+ results", result.out)
  end)

  it_unsanitized("holds the parser of a graph's file, however that nests", function()
    local scratch <close> = shell.scratch()
    local result = run_on_96_kb(shell.write(scratch "load.lua", [[
      for _, depth in ipairs { 256, 2000 } do
        print(select(2, pcall(mx.sym.load_json, ('{"a":'):rep(depth) .. 1 .. ("}"):rep(depth))))
      end
    ]]))
    assert.equal(0, result.status)
    assert.matches("nodes.*\n.*depth of 256", result.out)
  end)
end)
