-- Gives a notebook the place of the terminal.
local display = require "mx.internal.display"
local errors = require "mx.internal.errors"
local failure = require "vm.repl.failure"
local host = require "vm.repl.host"

local SIGINT = 2
local READERS = { l = tostring, L = function(line) return line .. "\n" end, n = tonumber }

---@param notebook jupyter.Notebook
local function redirect_output(notebook)
  function display.notebook(value)
    notebook:display(value)
    notebook.shown = value
  end

  if rawget(_G, "display") == nil then
    notebook.scope:declare("display", function(...)
      for i = 1, select("#", ...) do notebook:display((select(i, ...))) end
    end)
  end
  io.stdout:setvbuf "no"
end

---@param notebook jupyter.Notebook
local function redirect_input(notebook)
  local function ask_for(format, ...)
    local convert = READERS[tostring(format or "l"):match "^%*?(.)"]
    if not convert then errors.raise("io.read: a notebook asks for a line or a number, not %s", errors.show(format)) end
    local line = notebook:ask ""
    local value = line and convert(line)
    if value == nil or select("#", ...) == 0 then return value end
    return value, ask_for(...)
  end
  local read = io.read
  rawset(io, "read", function(...) return (io.input() == io.stdin and ask_for or read)(...) end)

  -- For mx.repl, which would ignore an interrupt outside `protect`.
  function host.read(prompt)
    local succeeded, line = host.protect(failure.capture, notebook.ask, notebook, (prompt:gsub("\1.-\2", "")))
    if not succeeded then error(line.value or line, 0) end
    return line
  end
end

---While os.execute waits, only its child gets the signal, so the cell would carry on.
local function pass_on_interrupts()
  local execute = os.execute
  rawset(os, "execute", function(command)
    if command == nil then return execute() end
    local succeeded, how, code = execute(command)
    if how == "signal" and code == SIGINT then error("interrupted!", 0) end
    return succeeded, how, code
  end)
end

---@param notebook jupyter.Notebook
return function(notebook)
  redirect_output(notebook)
  redirect_input(notebook)
  pass_on_interrupts()
end
