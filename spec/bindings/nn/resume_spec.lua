-- Stops real processes. The run is spec/support/resumable_run.lua.
local shell = require "spec.support.shell"

local KILLED, TERMINATED, FILE_TOO_LARGE = 128 + 9, 128 + 15, 128 + 25

local function run(folder, ...)
  local command = shell.quote { shell.mxlua, "spec/support/resumable_run.lua", folder.path, ... }
  -- Through a pipe, which no limit on the size of files applies to.
  local result = shell.run(("(%s; echo status $?) 2>&1 | cat"):format(command))
  return tonumber(result.out:match "status (%d+)"), result.out
end

local function outcome(folder)
  local status, out = run(folder)
  assert(status == 0, out)
  local _, log_lines = shell.read(folder "log.csv"):gsub("\n", "")
  return { out:match "result.*", shell.read(folder "net.params"), log_lines, shell.run { "ls", "-A", folder.path }.out }
end

describe("a run of mx.fit", function()
  local expected
  lazy_setup(function()
    local folder <close> = shell.scratch()
    expected = outcome(folder)
  end)

  it("ends with the same bits after being killed again and again, also while saving", function()
    local folder <close> = shell.scratch()
    assert.equal(KILLED, (run(folder, "step", "1", "KILL")))
    assert.equal(KILLED, (run(folder, "step", "4", "KILL")))
    assert.equal(KILLED, (run(folder, "validation", "2", "KILL")))
    for _, save in ipairs { "2", "1", "3" } do assert.equal(FILE_TOO_LARGE, (run(folder, "save", save))) end
    assert.equal(1, select(2, shell.run { "ls", "-A", folder.path }.out:gsub("%.tmp", "")))
    local status, out = run(folder, "step", "16", "KILL")
    assert.equal(KILLED, status)
    assert.matches("resuming from .* at step 8", out)
    run(folder, "sight")
    assert.same(expected, outcome(folder))
  end)

  it("saves on Ctrl-C and SIGTERM, which then take their course", function()
    local folder <close> = shell.scratch()
    local status, out = run(folder, "step", "3", "TERM")
    assert.same({ TERMINATED, "3" }, { status, out:match "saved .* at step (%d+)" })
    status, out = run(folder, "validation", "1", "TERM")
    assert.same({ TERMINATED, "5" }, { status, out:match "saved .* at step (%d+)" })
    status, out = run(folder, "step", "11", "INT")
    assert.same({ 1, "11", "interrupted!" }, { status, out:match "saved .* at step (%d+)", out:match "interrupted!" })
    assert.same(expected, outcome(folder))
  end)
end)
