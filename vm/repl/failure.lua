-- An error as the prompt reports it: the message, and the frames that are the user's.
local host = require "vm.repl.host"
local pretty = require "vm.repl.pretty"
local sources = require "vm.repl.sources"
local terminal = require "mx.internal.terminal"

local failure = {}

local MOST_LEVELS, MOST_FRAMES = 200, 12

local function paint(style, text) return terminal.paint(style, text, terminal.STDERR) end

---A message handler. It does little, since it may run on a stack that has overflowed.
---@param value any
---@return { value: any, frames: debuginfo[] }
function failure.capture(value)
  local frames = {}
  for level = 2, MOST_LEVELS do
    local frame = debug.getinfo(level, "Slnf")
    if not frame or frame.func == host.protect then break end
    if frame.currentline > 0 and not sources.is_built_in(frame.source) then frames[#frames + 1] = frame end
  end
  return { value = value, frames = frames }
end

local function describe_frames(frames)
  local lines, shown, position = {}, 0, 1
  while frames[position] and shown < MOST_FRAMES do
    local frame, first = frames[position], position
    repeat
      position = position + 1
      local following = frames[position]
    until not following or following.source ~= frame.source or following.currentline ~= frame.currentline
    local place = paint("cyan", ("%s:%d"):format(frame.short_src, frame.currentline))
    local name = frame.name and frame.name ~= "?" and frame.name ~= "entry" and " in " .. frame.name or ""
    local code = sources.lines(frame.source)[frame.currentline]
    lines[#lines + 1] = ("  at %s%s%s"):format(place, name, position - first > 2 and " (repeatedly)" or "")
    lines[#lines + 1] = code and "      " .. paint("dim", terminal.printable(code:match "^%s*(.*)":sub(1, 200)))
    shown = shown + 1
  end
  lines[#lines + 1] = frames[position] and "  ..."
  return lines
end

---@param captured any What `capture` returned, or a bare message if Lua could not call it.
function failure.report(captured)
  if type(captured) ~= "table" then captured = { value = captured, frames = {} } end
  local value, frames = captured.value, captured.frames
  local message = type(value) == "string" and value or "error: " .. pretty.value(value)
  -- A lone frame in a one-line entry would only repeat what was typed.
  local is_obvious = #frames == 1 and #sources.lines(frames[1].source) == 1
  local lines = is_obvious and {} or describe_frames(frames)
  table.insert(lines, 1, paint("red", message))
  if message:find "interrupted!$" then table.insert(lines, 1, "") end -- The terminal has echoed ^C.
  io.stdout:flush()
  io.stderr:write(table.concat(lines, "\n"), "\n")
end

return failure
