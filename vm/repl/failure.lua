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

---A syntax error has no frames, but its message names the line.
local function frame_named_in(message)
  local name, line = message:match "^(input%[%d+%]):(%d+):"
  return name and { source = "=" .. name, short_src = name, currentline = tonumber(line) }
end

---@param captured any What `capture` returned, or a bare message if Lua could not call it.
---@return string message
---@return string[] places The lines that show where it happened.
---@return boolean is_obvious They would only repeat an entry of one line.
function failure.describe(captured)
  if type(captured) ~= "table" then captured = { value = captured, frames = {} } end
  local message = captured.value
  if type(message) ~= "string" then
    local is_shown, text = host.protect(type, pretty.value, message)
    message = is_shown and "error: " .. text or "an error that cannot be shown"
  end
  local frames = captured.frames[1] and captured.frames or { frame_named_in(message) }
  return message, describe_frames(frames), #frames == 1 and #sources.lines(frames[1].source) == 1
end

return failure
