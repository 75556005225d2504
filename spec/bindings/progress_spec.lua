local mx = require "mx"
local shell = require "spec.support.shell"

-- A bar of four items, on a clock that gains ten seconds whenever it is read.
local function run_bar(is_terminal)
  local program = ([[
    local core, time = require "mx.core", 0
    function core.time() time = time + 10; return time end
    function core.terminal() return %s and 80 or nil end
    local bar = mx.progress.Bar(4, "work", "rows")
    bar:advance(1, "note")
    bar:advance(3)
    bar:finish "done"
  ]]):format(is_terminal)
  return shell.run { "env", "TERM=xterm", shell.mxlua, "-e", program }.out
end

describe("mx.progress.Bar", function()
  it("prints speed and time left as plain lines in a pipe", function()
    local lines = { " 25%  0.1 rows/s  0:30 left  note", "100%  0.2 rows/s  0:00 left", "done  0.2 rows/s  0:20" }
    assert.equal("work  " .. table.concat(lines, "\nwork  ") .. "\n", run_bar(false))
  end)

  it("redraws one line on a terminal", function()
    assert.matches("^\rwork  %[====            %]  25%%[^\n]*\rwork  done[^\n]*\n$", run_bar(true))
    local first, second, last = run_bar(true):match "^\r(.-)\r(.-)\r(.-)\n"
    assert.same({ #first, #second:match ".*%S" }, { #second, #last }) -- Each covers the one before.
  end)
end)

describe("mx.flags.parse", function()
  it("reads each flag as the type of its default", function()
    local declared = { { "dry_run", false, "" }, { "color", true, "" }, { "rate", 1.0, "" }, { "tag", "", "" } }
    local values = mx.flags.parse("", declared, { "--dry-run", "--no-color", "--rate", "-2.5", "--tag=a=b" })
    assert.same({ dry_run = true, color = false, rate = -2.5, tag = "a=b" }, values)
  end)

  it("reads a switch whose own name starts with no", function()
    assert.same({ no_cache = true }, mx.flags.parse("", { { "no_cache", false, "" } }, { "--no-cache" }))
  end)
end)
