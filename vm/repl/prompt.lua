-- The prompt at a terminal: read an entry, run it, show its values.
local Scope = require "vm.repl.scope"
local Session = require "vm.repl.session"
local core = require "mx.core"
local failure = require "vm.repl.failure"
local host = require "vm.repl.host"
local terminal = require "mx.internal.terminal"

local STDIN = 0

---A string in the global `variable` replaces the usual prompt.
local function prompt(variable, usual)
  local custom = rawget(_G, variable)
  if type(custom) == "string" then return custom end
  return (terminal.paint("green", usual):gsub("\27%[%d+m", "\1%0\2")) -- These tell readline what takes no room.
end

---A pasted script may start with #!, and a pasted transcript has prompts and output.
local function tidy(text)
  if not text:find "^> " then return (text:gsub("^#![^\n]*", "")) end
  local typed = {}
  for line in ("\n" .. text):gmatch "\n>>? ([^\n]*)" do typed[#typed + 1] = line end
  return table.concat(typed, "\n")
end

---@param session repl.Session
---@return string? entry Nil if it was dropped.
local function read(session)
  local text
  local function complete(line, word)
    return require "vm.repl.complete" (session.scope, (text and text .. "\n" or "") .. line, word)
  end
  repeat
    local line = host.read(text and prompt("_PROMPT2", ">> ") or prompt("_PROMPT", "> "), complete)
    if line == nil then
      io.stdout:write "\n"
      session.is_over = not (text and core.terminal(STDIN)) -- A person may only mean to end this entry.
    end
    if not line then return line == nil and text or nil end
    text = text and text .. "\n" .. line or tidy(line)
    local code = Session.code_in(text)
  until not (code and Scope.is_unfinished(code))
  return text
end

local function report(captured)
  local message, places, is_obvious = failure.describe(captured)
  local lines = { terminal.paint("red", message, terminal.STDERR), table.unpack(is_obvious and {} or places) }
  if message:find "interrupted!$" then table.insert(lines, 1, "") end -- The terminal has echoed ^C.
  io.stdout:flush()
  io.stderr:write(table.concat(lines, "\n"), "\n")
end

---@param session repl.Session
local function serve_entry(session)
  local text = read(session)
  if not (text and text:find "%S") then return end
  session.entries[#session.entries + 1] = text
  host.remember(text:match "^(.*%S)")
  local succeeded, captured = session:attempt(text)
  if not succeeded then host.protect(tostring, report, captured) end
end

local function greet(caller)
  if not core.terminal(STDIN) then return end
  local home = os.getenv "HOME"
  local history = os.getenv "MXLUA_HISTORY" or home and home .. "/.mxlua_history" or ""
  if history ~= "" then host.use_history(history) end
  local greeting = "Type ? for help, and Ctrl-D to leave."
  if caller then
    greeting = ("Stopped at %s:%d. %%who lists the variables, and Ctrl-D carries on.")
        :format(caller.short_src, caller.currentline)
  end
  io.stdout:write(terminal.paint("dim", greeting), "\n")
end

---@param on_caller boolean Take in the variables of the Lua function that called mx.repl.
local function open(on_caller)
  local session = Session.new()
  local level, caller = 1, nil
  while on_caller and (not caller or caller.what == "C") do
    level = level + 1
    caller = debug.getinfo(level, "Sl")
    on_caller = caller ~= nil
  end
  local synchronize = caller and session.scope:adopt(level)
  local was_recording, was_training = core.swap_mode()

  greet(caller)
  while not session.is_over do
    serve_entry(session)
    if synchronize then synchronize(level) end
    Session.collect()
  end
  core.swap_mode(was_recording, was_training)
end

return { open = open }
