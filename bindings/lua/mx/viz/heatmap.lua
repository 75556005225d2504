-- Heat maps.
local Axis = require "mx.viz.axis"
local Chart = require "mx.viz.chart"
local Picture = require "mx.viz.picture"
local arguments = require "mx.internal.arguments"
local autograd = require "mx.autograd"
local core = require "mx.core"
local errors = require "mx.internal.errors"
local nd = require "mx.nd"
local tables = require "mx.internal.tables"
local terminal = require "mx.internal.terminal"
local values = require "mx.viz.values"

---@class mx.HeatmapOptions: mx.ChartOptions
---@field xticks? (string|number)[] A name for each column; by default they count from 0.
---@field yticks? (string|number)[] A name for each row.
---@field range? number[] The values at the ends of the colour scale.
---@field annotate? boolean Writes each value in its cell, if they fit; true by default.

---@class mx.Heatmap: mx.Chart
---@field _matrix mx.NDArray In float64.
---@overload fun(matrix: any, options: mx.HeatmapOptions?): mx.Heatmap
local Heatmap = Chart:extend "Heatmap"

local SIGNATURE = {
  { "xticks", arguments.any, false },
  { "yticks", arguments.any, false },
  { "range", values.RANGE, false },
  { "annotate", arguments.boolean, true },
}
-- Three colours each, between which the scale runs. Lightness carries the size, so they also work in grey.
local RISING, DIVERGING = { 0xF3F8FD, 0x62A8D6, 0x08306B }, { 0x1F5FA8, 0xF7F7F7, 0xB2182B }
local MISSING, DARK_INK, LIGHT_INK = 0xBBBBBB, 0x222222, 0xFFFFFF
local SHADES = { " ", "░", "▒", "▓", "█" }
local SCALE_WIDTH, GAP = 18, 8

local function read_ticks(option, given, count)
  local names = given and values.names(("heatmap: '%s'"):format(option), given) or values.counting(count, 0)
  if #names ~= count then errors.raise("heatmap: expected %d names as '%s', got %d", count, option, #names) end
  return names
end

function Heatmap:init(given, options)
  self:_configure("heatmap", SIGNATURE, options)
  local _ <close> = autograd.pause()
  local matrix = type(given) == "table" and nd.array(given, { dtype = "float64" }) or given
  if not core.is_array(matrix) or matrix.ndim ~= 2 or matrix.size == 0 then
    errors.raise("heatmap: expected a matrix, got %s", errors.show_array(matrix))
  end
  self._matrix = matrix:as_in_context(core.cpu()):astype "float64":copy()
  local low, high = values.array_extent(self._matrix)
  if low > high then low, high = 0, 1 end
  if low < 0 and high > 0 then low, high = math.min(low, -high), math.max(high, -low) end
  if self.range then low, high = self.range[1], self.range[2] end
  if low == high then low, high = math.min(low, 0), low == 0 and 1 or math.max(high, 0) end
  self._low, self._high, self._colours = low, high, low == -high and DIVERGING or RISING
  self._scale = Axis(low, high, 5, {})
  self._extent = {
    x_names = read_ticks("xticks", self.xticks, matrix.shape[2]),
    y_names = read_ticks("yticks", self.yticks, matrix.shape[1]),
    room_at_right = SCALE_WIDTH + 3 * GAP + self._scale:widest_label() * Chart.CHARACTER_WIDTH,
  }
end

function Heatmap:_share(x) return values.share(x, self._low, self._high) end

---@return integer rgb
function Heatmap:_colour(x)
  if x ~= x then return MISSING end
  local share, colours = 2 * self:_share(x), self._colours
  return share < 1 and Picture.blend(colours[1], colours[2], share) or Picture.blend(colours[2], colours[3], share - 1)
end

---@return any[][] rows At most that many each way, by taking the nearest.
function Heatmap:_sampled(height, width)
  local shape = self._matrix.shape
  return values.resized(self._matrix, math.min(height, shape[1]), math.min(width, shape[2])):totable() --[[@as any]]
end

---@return string[][]? labels Nil unless each fits in so many columns.
function Heatmap:_labels(columns)
  if not self.annotate or columns < 1 then return nil end
  local labels = self._matrix:totable() --[[@as any]]
  for _, row in ipairs(labels) do
    for k, x in ipairs(row) do
      row[k] = values.label(x)
      if #row[k] > columns then return nil end
    end
  end
  return labels
end

function Heatmap:_draw_scale(canvas, left, top, bottom)
  local colours, low, high = {}, self._low, self._high
  for y = 1, 128 do colours[y] = { self:_colour(high - (y - 1) / 127 * high + (y - 1) / 127 * low) } end
  canvas:grid(left, top, left + SCALE_WIDTH, bottom, colours)
  for _, tick in ipairs(self._scale.ticks) do
    if tick.value >= low and tick.value <= high then
      local y = bottom - self:_share(tick.value) * (bottom - top)
      canvas:text(left + SCALE_WIDTH + GAP, y, tick.label, "start", Chart.INK)
    end
  end
end

function Heatmap:_draw(canvas, across, up)
  local height, width = table.unpack(self._matrix.shape)
  local left, top, right, bottom = across(0.5), up(0.5), across(width + 0.5), up(height + 0.5)
  local colours = self:_sampled(math.ceil(bottom - top), math.ceil(right - left))
  for _, row in ipairs(colours) do
    for k, x in ipairs(row) do row[k] = self:_colour(x) end
  end
  canvas:grid(left, top, right, bottom, colours)
  local has_room = (bottom - top) / height >= 20
  for i, row in ipairs(has_room and self:_labels((right - left) / width // Chart.CHARACTER_WIDTH) or {}) do
    for k, label in ipairs(row) do
      canvas:text(across(k), up(i), label, "middle", colours[i][k] >> 8 & 255 < 140 and LIGHT_INK or DARK_INK)
    end
  end
  self:_draw_scale(canvas, right + 2 * GAP, top, bottom)
end

function Heatmap:_shade(x) return x ~= x and "?" or SHADES[math.floor(self:_share(x) * (#SHADES - 1) + 1.5)] end

---@return string[] lines
function Heatmap:_shaded_lines(width)
  local names, rows = self._extent.y_names, {}
  for i, row in ipairs(self:_sampled(self.rows, width * 2 // 3)) do
    local repeats = 2 * #row <= width * 2 // 3 and 2 or 1
    for k, x in ipairs(row) do row[k] = self:_shade(x):rep(repeats) end
    local name = names[(2 * i - 1) * #names // (2 * math.min(self.rows, #names)) + 1]
    rows[i] = { terminal.shortened(name, width // 4), "│" .. table.concat(row) .. "│" }
  end
  local scale = ("%s │%s│ %s"):format(values.label(self._low), table.concat(SHADES), values.label(self._high))
  rows[#rows + 1] = { "", scale }
  return terminal.columns(rows, "r")
end

---On a terminal, a small one is a table of its values.
function Heatmap:__tostring()
  local width, extent, lines = self:_terminal_width(), self._extent, nil
  local room = width * 3 // 4 // #extent.x_names - 2
  local rows = #extent.y_names <= self.rows and self:_labels(room)
  if rows then
    local header = { self.ylabel }
    for k, name in ipairs(extent.x_names) do header[k + 1] = terminal.shortened(name, room) end
    for i, row in ipairs(rows) do table.insert(row, 1, terminal.shortened(extent.y_names[i], width // 4)) end
    lines = terminal.columns(tables.join({ header }, rows), "l" .. ("r"):rep(#header))
  end
  lines = lines or self:_shaded_lines(width)
  if self.xlabel ~= "" then table.insert(lines, 1, self.xlabel) end
  if self.title ~= "" then table.insert(lines, 1, terminal.paint("bold", self.title)) end
  return table.concat(lines, "\n")
end

return Heatmap
