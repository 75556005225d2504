-- A figure with two axes. It lays out the frame, and a subclass draws the data on one of three canvases.
local Axis = require "mx.viz.axis"
local Calendar = require "mx.viz.calendar"
local Categories = require "mx.viz.categories"
local Cells = require "mx.viz.cells"
local Figure = require "mx.viz.figure"
local Raster = require "mx.viz.raster"
local Svg = require "mx.viz.svg"
local arguments = require "mx.internal.arguments"
local errors = require "mx.internal.errors"
local tables = require "mx.internal.tables"
local terminal = require "mx.internal.terminal"
local values = require "mx.viz.values"

---What the axes must hold: on each, a range of numbers or a list of names.
---@class mx.Extent
---@field x_low? number
---@field x_high? number
---@field whole_x? boolean
---@field x_names? string[]
---@field y_low? number
---@field y_high? number
---@field whole_y? boolean
---@field y_names? string[]
---@field room_at_right? integer Pixels that the subclass draws in.

---@class mx.Chart: mx.Figure
---@field _extent mx.Extent
---@field _draw_sample fun(self: mx.Chart, canvas: mx.Canvas, left: number, right: number, y: number, series: integer)
---@field _legend string[]
---@field _draw fun(self: mx.Chart, canvas: mx.Canvas, across: (fun(x: number): number), up: (fun(y: number): number))
local Chart = Figure:extend "Chart"

---Its coordinates run right and down. `series` counts from 1, and picks the colour.
---@class mx.Canvas
---@field polyline fun(self: mx.Canvas, points: number[], series: integer) The points are x, y, x, y...
---@field dots fun(self: mx.Canvas, points: number[], series: integer)
---@field bar fun(self: mx.Canvas, left: number, top: number, right: number, bottom: number, series: integer)
---@field STEP number Dots that are closer than this look like one.

---@class mx.ChartOptions
---@field title? string
---@field xlabel? string
---@field ylabel? string
---@field width? integer Of a file, in pixels; 900 by default.
---@field height? integer 540 by default.
---@field columns? integer On a terminal; by default its width, up to 100.
---@field rows? integer 16 by default.

---@class mx.SeriesOptions: mx.ChartOptions
---@field labels? string[] The names of the series, for the legend.
---@field dates? boolean The x values are seconds since 1970, as a table's dates are.
---@field log_y? boolean A logarithmic scale, which leaves out values of 0 or less.

local INK, GRID, LINE_HEIGHT, CHARACTER_WIDTH, MARGIN = 0x333333, 0xE3E3E3, 26, 11, 16
local AVERAGE_WIDTH = 9 -- Of the characters in a sentence, which are narrower than digits.
local NOTEBOOK_SCALE = 0.75
local LONGEST_TEXT, SHORTEST_NAME = 400, 6 -- In columns. A name on an axis is cut no further.
Chart.INK, Chart.CHARACTER_WIDTH = INK, CHARACTER_WIDTH

local SIGNATURE = {
  { "title", arguments.string, "" },
  { "xlabel", arguments.string, "" },
  { "ylabel", arguments.string, "" },
  { "width", arguments.between(320, 4096), 900 },
  { "height", arguments.between(200, 4096), 540 },
  { "columns", arguments.between(30, 1000), false },
  { "rows", arguments.between(4, 1000), 16 },
}

local function widest(names)
  local length = 0
  for _, name in ipairs(names) do length = math.max(length, terminal.length(name)) end
  return length
end

---Whether these could all stand whole under a file's x axis, whatever the labels of its y axis.
function Chart:_names_fit(names) return #names * (widest(names) + 1) * CHARACTER_WIDTH <= self.width - 140 end

function Chart:_x_axis(characters)
  local extent, most_ticks = self._extent, 10
  if extent.x_names then
    local longest = math.max(characters // math.max(#extent.x_names, 1) - 1,
      math.min(widest(extent.x_names), SHORTEST_NAME))
    return Categories(extent.x_names, math.max(characters // (longest + 1), 1), longest)
  end
  local axis
  repeat
    axis = self.dates and Calendar(extent.x_low, extent.x_high, most_ticks)
        or Axis(extent.x_low, extent.x_high, most_ticks, { is_whole = extent.whole_x })
    most_ticks = most_ticks - 1
  until #axis.ticks * (axis:widest_label() + 3) <= characters or most_ticks == 0
  return axis
end

---@param lines integer Of text, that would fit beside it.
function Chart:_y_axis(most_ticks, lines)
  local extent = self._extent
  if extent.y_names then return Categories(extent.y_names, lines, self.width // 3 // CHARACTER_WIDTH, true) end
  return Axis(extent.y_low, extent.y_high, most_ticks, { is_log = self.log_y, is_whole = extent.whole_y })
end

---Rows of a legend, as lists of series, each of which takes its name and `padding` characters.
local function legend_rows(names, characters, padding)
  local rows, used = {}, math.huge
  for series, name in ipairs(names) do
    local length = terminal.length(name) + padding
    if used + length > characters then rows[#rows + 1], used = {}, 0 end
    table.insert(rows[#rows], series)
    used = used + length
  end
  return rows
end

local function fitted(text, pixels) return terminal.shortened(text, math.max(pixels // AVERAGE_WIDTH, 1)) end

---It takes at most a third of the height, and counts the series that have no room.
---@param canvas mx.Svg|mx.Raster
---@param top integer
---@return integer bottom
function Chart:_paint_legend(canvas, top)
  local characters, names = (self.width - 2 * MARGIN) // CHARACTER_WIDTH, {}
  for series, name in ipairs(self._legend) do names[series] = terminal.shortened(name, characters - 5) end
  local rows = legend_rows(names, characters, 5)
  for number, row in ipairs(rows) do
    local x, y = self.width - MARGIN, top + LINE_HEIGHT // 2
    top = top + LINE_HEIGHT
    if top > self.height / 3 and rows[number + 1] then
      canvas:text(x, y, ("and %d more"):format(#names - row[1] + 1), "end", INK)
      break
    end
    for i = #row, 1, -1 do
      local name = names[row[i]]
      x = x - (terminal.length(name) + 5) * CHARACTER_WIDTH
      self:_draw_sample(canvas, x + CHARACTER_WIDTH, x + 3.3 * CHARACTER_WIDTH, y, row[i])
      canvas:text(x + 4 * CHARACTER_WIDTH, y, name, "start", INK)
    end
  end
  return top
end

---@param canvas mx.Svg|mx.Raster
---@return string contents
function Chart:_paint(canvas)
  local width, height = self.width, self.height
  canvas:text(width / 2, MARGIN + LINE_HEIGHT // 2, fitted(self.title, width - 2 * MARGIN), "middle", INK)
  local cursor = self:_paint_legend(canvas, MARGIN + (self.title == "" and 0 or LINE_HEIGHT))
  local top, bottom = cursor + MARGIN // 2, height - MARGIN - LINE_HEIGHT * (self.xlabel == "" and 1 or 2)
  local y_axis = self:_y_axis(math.max((bottom - top) // 50, 2), math.max((bottom - top) // 18, 1))
  local left = MARGIN + (self.ylabel == "" and 0 or LINE_HEIGHT) + (y_axis:widest_label() + 1) * CHARACTER_WIDTH
  local extent = self._extent
  local edge = width - (extent.room_at_right or 0)
  local x_axis = self:_x_axis((edge - left) // CHARACTER_WIDTH)
  local overhang = extent.x_names and 0 or x_axis:widest_label() * CHARACTER_WIDTH // 2
  local right = math.max(edge - MARGIN - overhang, left + 1)
  local function across(x) return left + x_axis:share(x) * (right - left) end
  local function up(y) return bottom - y_axis:share(y) * (bottom - top) end

  for _, tick in ipairs(y_axis.ticks) do
    if not extent.y_names then canvas:box(left, up(tick.value), right, up(tick.value) + 1, GRID) end
    canvas:text(left - CHARACTER_WIDTH * 0.7, up(tick.value), tick.label, "end", INK)
  end
  for _, tick in ipairs(x_axis.ticks) do
    if not extent.x_names then canvas:box(across(tick.value), top, across(tick.value) + 1, bottom, GRID) end
    canvas:text(across(tick.value), bottom + LINE_HEIGHT * 0.7, tick.label, "middle", INK)
  end
  canvas:box(left, top, left + 1, bottom, INK)
  canvas:box(left, bottom, right + 1, bottom + 1, INK)
  canvas:text((left + right) / 2, bottom + LINE_HEIGHT * 1.7, fitted(self.xlabel, right - left), "middle", INK)
  local ylabel = fitted(self.ylabel, bottom - top + 2 * MARGIN)
  canvas:text(MARGIN + LINE_HEIGHT / 3, (top + bottom) / 2, ylabel, "middle", INK, true)
  self:_draw(canvas, across, up)
  return canvas:finish()
end

Chart._formats = {
  [".svg"] = function(chart) return chart:_paint(Svg(chart.width, chart.height)) end,
  [".png"] = function(chart) return chart:_paint(Raster(chart.width, chart.height)) end,
}

---A notebook's text is smaller than a file's labels, so the chart is shrunk to match.
function Chart:__display()
  return { ["image/svg+xml"] = self:_paint(Svg(self.width, self.height, NOTEBOOK_SCALE)) }
end

local function centred(text, margin, columns)
  return (" "):rep(margin + math.max((columns - terminal.length(text)) // 2, 0)) .. text
end

---The bottom of the frame, and the labels under it.
local function ruler(axis, margin, columns)
  local marks, labels = {}, ""
  for column = 1, columns do marks[column] = "─" end
  for _, tick in ipairs(axis.ticks) do
    local column = math.floor(axis:share(tick.value) * (columns - 1) + 1.5)
    local gap = margin + column - (#tick.label + 1) // 2 - #labels
    marks[column], labels = "┬", labels .. (" "):rep(math.max(gap, 1)) .. tick.label
  end
  return (" "):rep(margin - 1) .. "└" .. table.concat(marks), labels
end

function Chart:_terminal_width() return self.columns or math.min(terminal.width(), 100) end

---@return string[] lines
function Chart:_terminal_legend(cells, margin, columns)
  local lines = legend_rows(self._legend, columns, 6)
  for number, row in ipairs(lines) do
    for i, series in ipairs(row) do row[i] = cells:stroke(series, "─", 2) .. " " .. self._legend[series] end
    lines[number] = centred(table.concat(row, "   "), margin, columns)
  end
  return lines
end

function Chart:__tostring()
  local y_axis = self:_y_axis(math.max(self.rows // 3, 2), self.rows)
  local margin, width = y_axis:widest_label() + 2, self:_terminal_width()
  local x_axis = self:_x_axis(width - margin)
  local columns = math.max(width - margin - x_axis:widest_label() // 2 - 1, 2)
  -- A whole number of rows between ticks keeps them evenly spaced.
  local spacing = math.max((self.rows - 1) // (#y_axis.ticks - 1), 1)
  local rows = spacing * (#y_axis.ticks - 1) + 1
  local cells = Cells(columns, rows, #self._legend > 1 and not terminal.has_colour())
  self:_draw(cells, function(x) return 0.5 + x_axis:share(x) * (columns - 1) end,
    function(y) return rows - 0.5 - y_axis:share(y) * (rows - 1) end)

  local lines = {}
  lines[#lines + 1] = self.title ~= "" and centred(terminal.paint("bold", self.title), margin, columns) or nil
  lines[#lines + 1] = self.ylabel ~= "" and self.ylabel or nil
  for row = 1, rows do
    local tick = (rows - row) % spacing == 0 and y_axis.ticks[(rows - row) // spacing + 1]
    local label = tick and tick.label or ""
    lines[#lines + 1] = ("%s%s %s%s"):format((" "):rep(margin - 2 - #label), label, tick and "┤" or "│", cells:row(row))
  end
  lines[#lines + 1], lines[#lines + 2] = ruler(x_axis, margin, columns)
  lines[#lines + 1] = self.xlabel ~= "" and centred(self.xlabel, margin, columns) or nil
  return table.concat(tables.join(lines, self:_terminal_legend(cells, margin, columns)), "\n")
end

---Reads options into fields.
---@param who string
---@param signature mx.Argument[] The subclass's own.
---@param options? table
function Chart:_configure(who, signature, options)
  for name, value in pairs(values.options(who, tables.join(SIGNATURE, signature), options)) do
    self[name] = type(value) == "string" and terminal.shortened(terminal.printable(value), LONGEST_TEXT) or value
  end
  self._legend = {}
end

---Reads series of y values. It sets the legend, and the extent's range of y.
---@param who string
---@param given any
---@param xs? any[] Each series must be as long.
---@return number[][] series On the scale of the axis.
function Chart:_read_series(who, given, xs)
  local series, names = values.series(who, given)
  names = self.labels or names
  if self.labels and #names ~= #series then errors.raise("%s: expected %d labels, got %d", who, #series, #names) end
  for i = 1, #series > 1 and #series or #names do self._legend[i] = terminal.printable(names[i] or tostring(i)) end
  local low, high = values.extent {}
  for _, ys in ipairs(series) do
    if xs and #xs ~= #ys then errors.raise("%s: expected a y for each of %d x values, got %d", who, #xs, #ys) end
    for i = 1, self.log_y and #ys or 0 do ys[i] = math.log(ys[i], 10) end
    low, high = values.extent(ys, low, high)
  end
  self._extent = { y_low = low, y_high = high }
  return series
end

return Chart
