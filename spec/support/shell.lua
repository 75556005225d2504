-- Files, scratch folders and child processes.
local path = require "pl.path"
local utils = require "pl.utils"

local shell = {}

-- When a child process counts as hung. It is far beyond any spec's needs, so that a busy machine fails none.
shell.PATIENCE_SECONDS = 1800

local first = 0
while arg[first - 1] do
  first = first - 1
end

-- The program that runs the specs, and the build folder around it.
shell.mxlua = path.abspath(arg[first])
shell.build = path.dirname(shell.mxlua)

shell.quote = utils.quote_arg

function shell.read(file) return assert(utils.readfile(file, true)) end

function shell.write(file, bytes)
  assert(utils.writefile(file, bytes, true))
  return file
end

-- A new folder, which goes when the value is closed. Calling the value with a name gives a path inside.
function shell.scratch()
  local maker <close> = assert(io.popen "mktemp -d")
  local folder = assert(maker:read "l")
  return setmetatable({ path = folder }, {
    __call = function(_, name) return folder .. "/" .. name end,
    __close = function() os.execute("rm -rf " .. shell.quote(folder)) end,
  })
end

-- Runs a command, given as a line for sh or as a list of words, and returns { status, out, err }. One that hangs is
-- ended, with the status 124.
function shell.run(command, input)
  local scratch <close> = shell.scratch()
  local line = type(command) == "table" and shell.quote(command) or command
  local streams = { shell.write(scratch "in", input or ""), scratch "out", scratch "err" }
  local redirections = ("<'%s' >'%s' 2>'%s'"):format(table.unpack(streams))
  local _, _, status = os.execute(
    ("timeout %d sh -c %s %s"):format(shell.PATIENCE_SECONDS, shell.quote(line), redirections))
  return { status = status, out = shell.read(streams[2]), err = shell.read(streams[3]) }
end

return shell
