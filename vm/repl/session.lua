-- A run of entries that share their variables: what the prompt and a notebook have in common.
local Scope = require "vm.repl.scope"
local core = require "mx.core"
local failure = require "vm.repl.failure"
local host = require "vm.repl.host"
local pretty = require "vm.repl.pretty"
local sources = require "vm.repl.sources"

local COLLECT_ABOVE_BYTES = 16 << 20

---@class repl.Session
---@field scope repl.Scope
---@field entries string[] As they were typed.
---@field help fun(...: any)
---@field number? integer What messages call the entry that is running; by default they count entries of Lua.
---@field is_over? boolean
local Session = {}
Session.__index = Session

---@return repl.Session
function Session.new()
  local session = setmetatable({ scope = Scope.new(), entries = {} }, Session)
  function session.help(...) require "vm.repl.help".print(session.scope, ...) end

  if rawget(_G, "help") == nil then session.scope:declare("help", session.help) end
  return session
end

---@param ... any The values of an expression.
function Session:present(...) io.stdout:write(pretty.values(...), "\n") end

---@param is_silenced boolean
---@param ... any Values, of which the first becomes `_`.
function Session:show(is_silenced, ...)
  if ... ~= nil then self.scope:declare("_", ...) end
  if not is_silenced and select("#", ...) > 0 then self:present(...) end
end

---@param code string
---@param show? fun(is_silenced: boolean, ...: any) By default values are presented.
---@return fun() run
function Session:compile(code, show)
  show = show or function(...) self:show(...) end
  local entry = self.scope:load(code, sources.add_entry(code, self.number), show)
  return function() show(false, entry()) end
end

---@param text string
---@return string? code The part of an entry that is Lua.
function Session.code_in(text)
  local is_command = text:find "^%s*[%%!?]" or text:find "^[%w_.:%[%] ]+%?%??%s*$"
  return text:match "^%s*%%time%a*%s(.*)" or not is_command and text or nil
end

function Session:run(text)
  local word = text:match "^%s*(%a+)%s*$" or text:match "^%s*(%a+)%(%)%s*$"
  if (word == "exit" or word == "quit") and self.scope:get(word) == nil then
    self.is_over = true
  elseif word == "help" and self.scope:get(word) == self.help then
    self.help()
  elseif Session.code_in(text) == text then
    self:compile(text)()
  else
    require "vm.repl.commands".run(self, text)
  end
end

---Runs an entry that can be interrupted. After an error, recording and training mode are off.
---@param text string
---@param number? integer
---@return boolean succeeded
---@return any captured For `failure.describe`.
function Session:attempt(text, number)
  self.number = number
  local succeeded, captured = host.protect(failure.capture, self.run, self, text)
  if not succeeded then core.swap_mode(false, false) end
  return succeeded, captured
end

---For the end of an entry, as nothing else would prompt the collector while the user thinks.
function Session.collect()
  if core.memory_stats().live > COLLECT_ABOVE_BYTES and collectgarbage "isrunning" then collectgarbage() end
end

return Session
