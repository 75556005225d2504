-- Carries out `mxlua -m`. A tool is a script in vm/tools whose first line, a comment, is its entry in the list. It
-- reads its words with mx.flags, fails by raising an error, and may require the modules in this folder.
local errors = require "mx.internal.errors"
local tables = require "mx.internal.tables"
local terminal = require "mx.internal.terminal"

local sources = ... ---@type table<string, string> By the names of their modules.

local function compile(module)
  return assert(load(sources[module], ("@%s.lua"):format(module:gsub("%.", "/")), "t"))
end

local names, rows = {}, {}
for _, module in ipairs(tables.sorted_keys(sources)) do
  local name = module:match "^vm%.tools%.([^.]+)$"
  if name then
    names[#names + 1], rows[#rows + 1] = name, { "  " .. name, sources[module]:match "^%-%- ([^\n]*)" }
  else
    package.preload[module] = function() return compile(module)() end
  end
end

local function quit(status, who, message)
  io.stdout:flush()
  io.stderr:write(("mxlua %s: %s\n"):format(who, message))
  os.exit(status, true)
end

local name = arg[0]
if name == nil or name == "--help" or name == "-h" then
  local list = table.concat(terminal.columns(rows), "\n")
  return print(("usage: mxlua -m TOOL [arguments]\n\n%s\n\n`mxlua -m TOOL --help` says more."):format(list))
elseif name:find "%." or not sources["vm.tools." .. name] then
  quit(2, "-m", ("there is no tool %s%s"):format(errors.show(name), errors.hint(name, names)))
end

rawset(arg, 0, "-m " .. name) -- For mx.flags to show.
local succeeded, problem = pcall(compile("vm.tools." .. name), table.unpack(arg))
if not succeeded and type(problem) == "table" and problem.mistake then
  quit(2, arg[0], problem.mistake .. "\nTry --help.")
end
if not succeeded then quit(1, arg[0], (tostring(problem):gsub("^[%w/_]+%.lua:%d+: ", ""))) end
