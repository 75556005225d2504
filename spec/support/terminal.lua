-- A program on a real pseudo-terminal, which util-linux's `script` provides.
local shell = require "spec.support.shell"
local system = require "system"

local PATIENCE_SECONDS = 120 -- For each expected text. A spec that fails waits this long.

local Terminal = {}
Terminal.__index = Terminal

-- `variables`, such as "TERM=xterm", go before the command.
function Terminal.open(words, variables)
  local scratch = shell.scratch()
  local screen = shell.write(scratch "screen", "")
  local script = { "script", "--quiet", "--flush", "--return", "--command", "exec " .. shell.quote(words), "/dev/null" }
  local line = "SHELL=/bin/sh TERM=dumb INPUTRC=/dev/null HOME=%s %s timeout %d %s >%s"
  line = "unset NO_COLOR MXLUA_HISTORY; " .. line:format(shell.quote(scratch.path), variables or "",
    shell.PATIENCE_SECONDS, shell.quote(script), shell.quote(screen))
  return setmetatable({ scratch = scratch, keyboard = assert(io.popen(line, "w")), seen = 0 }, Terminal)
end

function Terminal:type(keys)
  assert(self.keyboard:write(keys):flush())
  return self
end

function Terminal:screen() return (shell.read(self.scratch "screen"):gsub("\r", "")) end

-- Waits for `text` to appear after whatever was last waited for.
function Terminal:expect(text)
  local deadline = system.monotime() + PATIENCE_SECONDS
  while true do
    local screen = self:screen()
    local _, last = screen:find(text, self.seen + 1, true)
    if last then
      self.seen = last
      return self
    end
    if system.monotime() > deadline then error(("expected %q, but the screen shows:\n%s"):format(text, screen), 2) end
    system.sleep(0.005)
  end
end

-- Ends the input, and returns the program's exit status.
function Terminal:finish() return select(3, self.keyboard:close()) end

function Terminal:__close()
  local _ <close> = self.scratch
  if io.type(self.keyboard) == "file" then self:finish() end
end

return Terminal
