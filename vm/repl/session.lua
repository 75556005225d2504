-- The loop: read an entry, run it, show its values.
local Scope = require "vm.repl.scope"
local core = require "mx.core"
local failure = require "vm.repl.failure"
local host = require "vm.repl.host"
local pretty = require "vm.repl.pretty"
local sources = require "vm.repl.sources"
local terminal = require "mx.internal.terminal"

local STDIN, COLLECT_ABOVE_BYTES = 0, 16 << 20

---@class repl.Session
---@field scope repl.Scope
---@field entries string[] As they were typed.
---@field help fun(...: any)
---@field is_over? boolean
local Session = {}
Session.__index = Session

---@param is_silenced boolean
---@param ... any Values, of which the first becomes `_`.
function Session:show(is_silenced, ...)
  if ... ~= nil then self.scope:declare("_", ...) end
  if not is_silenced and select("#", ...) > 0 then io.stdout:write(pretty.values(...), "\n") end
end

---@param code string
---@param show? fun(is_silenced: boolean, ...: any) By default values are printed.
---@return fun() run
function Session:compile(code, show)
  show = show or function(...) self:show(...) end
  local entry = self.scope:load(code, sources.add_entry(code), show)
  return function() show(false, entry()) end
end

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

---@return string? code The part of an entry that is Lua.
local function code_in(text)
  local is_command = text:find "^%s*[%%!?]" or text:find "^[%w_.:%[%] ]+%?%??%s*$"
  return text:match "^%s*%%time%a*%s(.*)" or not is_command and text or nil
end

---@return string? entry Nil if it was dropped.
function Session:read()
  local text
  local function complete(line, word)
    return require "vm.repl.complete" (self.scope, (text and text .. "\n" or "") .. line, word)
  end
  repeat
    local line = host.read(text and prompt("_PROMPT2", ">> ") or prompt("_PROMPT", "> "), complete)
    if line == nil then
      io.stdout:write "\n"
      self.is_over = not (text and core.terminal(STDIN)) -- A person may only mean to end this entry.
    end
    if not line then return line == nil and text or nil end
    text = text and text .. "\n" .. line or tidy(line)
    local code = code_in(text)
  until not (code and Scope.is_unfinished(code))
  return text
end

function Session:run(text)
  local word = text:match "^%s*(%a+)%s*$" or text:match "^%s*(%a+)%(%)%s*$"
  if (word == "exit" or word == "quit") and self.scope:get(word) == nil then
    self.is_over = true
  elseif word == "help" and self.scope:get(word) == self.help then
    self.help()
  elseif code_in(text) == text then
    self:compile(text)()
  else
    require "vm.repl.commands".run(self, text)
  end
end

function Session:serve_entry()
  local text = self:read()
  if not (text and text:find "%S") then return end
  self.entries[#self.entries + 1] = text
  host.remember(text:match "^(.*%S)")
  local succeeded, captured = host.protect(failure.capture, self.run, self, text)
  if succeeded then return end
  core.swap_mode(false, false)
  if not host.protect(tostring, failure.report, captured) then io.stderr:write "an error that cannot be shown\n" end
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
return function(on_caller)
  local session = setmetatable({ scope = Scope.new(), entries = {} }, Session)
  function session.help(...) require "vm.repl.help".print(session.scope, ...) end

  if rawget(_G, "help") == nil then session.scope:declare("help", session.help) end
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
    session:serve_entry()
    if synchronize then synchronize(level) end
    -- Nothing else would prompt the collector while the user thinks.
    if core.memory_stats().live > COLLECT_ABOVE_BYTES and collectgarbage "isrunning" then collectgarbage() end
  end
  core.swap_mode(was_recording, was_training)
end
