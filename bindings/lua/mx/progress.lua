-- Progress on standard output: a bar that is redrawn on a terminal or in a notebook, and else a line now and then.
local Object = require "mx.internal.class"
local arguments = require "mx.internal.arguments"
local core = require "mx.core"
local display = require "mx.internal.display"
local terminal = require "mx.internal.terminal"

local now = core.time

local STDOUT, STDERR, BAR_WIDTH, LINE_WIDTH = 1, 2, 16, 79

---@class mx.ProgressBar: mx.Object
---@field total integer
---@field label string
---@field unit string
---@field interval number Seconds between reports.
---@field done integer As an option, what was done before the bar began.
---@field stderr boolean Whether it goes to standard error instead.
---@field [string] any
---@overload fun(total: integer, label?: string, unit?: string|table, options?: table): mx.ProgressBar
local Bar = Object:extend "Bar"

function Bar:init(...)
  arguments.assign(self, {
    { "total", arguments.size },
    { "label", arguments.string, "" },
    { "unit", arguments.string, "samples" },
    { "interval", arguments.amount, false },
    { "done", arguments.size, 0 },
    { "stderr", arguments.boolean, false },
  }, ...)
  local is_terminal = core.terminal(self.stderr and STDERR or STDOUT) ~= nil and os.getenv "TERM" ~= "dumb"
  self._redraws, self._drawn = is_terminal or display.notebook ~= nil, 0
  self.interval = self.interval or self._redraws and 0.1 or 10
  self._done_before, self._started = self.done, now()
  self._reported, self._advanced = self._started, self._started
end

local function clock(seconds)
  seconds = math.floor(seconds + 0.5)
  if seconds < 3600 then return ("%d:%02d"):format(seconds // 60, seconds % 60) end
  return ("%d:%02d:%02d"):format(seconds // 3600, seconds // 60 % 60, seconds % 60)
end

local function write(self, ...) (self.stderr and io.stderr or io.stdout):write(...):flush() end

---Writes over the last bar. Spaces wipe the rest of it, as notebooks know no code for that.
local function redraw(self, line, ending)
  local length = terminal.length(line)
  write(self, "\r", line, (" "):rep(self._drawn - length), ending)
  self._drawn = ending == "" and length or 0
end

local function show(self, text, ending)
  local line = self.label == "" and text or self.label .. "  " .. text
  if not self._redraws then return write(self, line, ending) end
  redraw(self, ending == "" and line:sub(1, LINE_WIDTH) or line, ending)
end

local function speed(self, elapsed)
  local rate = (self.done - self._done_before) / math.max(elapsed, 1e-9)
  return (rate < 100 and "%.1f %s/s" or "%.0f %s/s"):format(rate, self.unit)
end

---@param amount? integer By default 1.
---@param note? any Shown after the figures. It becomes text only when a report is due, so a metric is cheap here.
function Bar:advance(amount, note)
  local time = now()
  self.done, self._advanced = self.done + (amount or 1), time
  if time - self._reported < self.interval or self.done <= self._done_before then return end
  self._reported = time
  local elapsed, share = time - self._started, math.min(self.done / self.total, 1)
  local filled = math.floor(share * BAR_WIDTH)
  local bar = self._redraws and ("[%s%s] "):format(("="):rep(filled), (" "):rep(BAR_WIDTH - filled)) or ""
  local left = clock(elapsed * math.max(self.total - self.done, 0) / (self.done - self._done_before))
  local figures = ("%s%3.0f%%  %s  %s left"):format(bar, 100 * share, speed(self, elapsed), left)
  show(self, note and ("%s  %s"):format(figures, note) or figures, self._redraws and "" or "\n")
end

---Replaces the bar with a line that stays. The speed in it is that up to the last `advance`.
---@param note? any
function Bar:finish(note)
  local elapsed = self._advanced - self._started
  show(self, ("%s%s  %s"):format(note and ("%s  "):format(note) or "", speed(self, elapsed), clock(elapsed)), "\n")
end

---Wipes a bar that an error leaves behind.
function Bar:__close()
  if self._drawn > 0 then redraw(self, "", "\r") end
end

---@class mx.progress
return { Bar = Bar }
