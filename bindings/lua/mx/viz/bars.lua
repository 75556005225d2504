-- Bar charts.
local Cells = require "mx.viz.cells"
local Chart = require "mx.viz.chart"
local arguments = require "mx.internal.arguments"
local tables = require "mx.internal.tables"
local terminal = require "mx.internal.terminal"
local values = require "mx.viz.values"

---@class mx.BarOptions: mx.ChartOptions
---@field labels? string[] The names of the series, for the legend.
---@field horizontal? boolean By default bars stand upright if every name fits under them.

---@class mx.Bars: mx.Chart
---@overload fun(names: any, heights: any, options: mx.BarOptions?): mx.Bars
local Bars = Chart:extend "Bars"

local SIGNATURE = {
  { "labels", arguments.list_of(arguments.string), false },
  { "horizontal", arguments.boolean, false },
}
local GROUP_WIDTH = 0.8 -- Of a category's room.

local function has_names(heights)
  if type(heights) ~= "table" then return false end
  for key in pairs(heights) do
    if math.type(key) ~= "integer" or key < 1 or key > 1 and heights[key - 1] == nil then return true end
  end
  return false
end

---A table of single heights names its bars, even with keys that are numbers. One of lists names its series.
---@return any names
---@return any heights
local function split_by_name(by_name)
  if not has_names(by_name) or values.is_series(select(2, next(by_name))) then return nil, by_name end
  local names, heights = {}, {}
  for name in pairs(by_name) do names[#names + 1] = name end
  table.sort(names, values.precedes)
  for i, name in ipairs(names) do heights[i] = by_name[name] end
  return names, heights
end

function Bars:init(names, heights, options)
  if options == nil and (heights == nil or values.are_options(heights)) then
    options, names, heights = heights, split_by_name(names)
  end
  self:_configure("bar", SIGNATURE, options)
  names = names and values.names("bar", names)
  self._series = self:_read_series("bar", heights, names)
  local longest = 0
  for _, series in ipairs(self._series) do longest = math.max(longest, #series) end
  self._names = names or values.counting(longest)
  local low, high = math.min(self._extent.y_low, 0), math.max(self._extent.y_high, 0)
  if (options or {}).horizontal == nil then self.horizontal = not self:_names_fit(self._names) end
  if self.horizontal then
    self._extent = { y_names = self._names, x_low = low, x_high = high }
  else
    self._extent = { x_names = self._names, y_low = low, y_high = high }
  end
  -- `xlabel` belongs to the names, unless the caller chose which way they run.
  self._names_label, self._values_label = self.xlabel, self.ylabel
  if (options or {}).horizontal then self._names_label, self._values_label = self.ylabel, self.xlabel end
  if self.horizontal then self.xlabel, self.ylabel = self._values_label, self._names_label end
end

function Bars:_draw_sample(canvas, left, right, y, series) canvas:bar(left, y - 6, right, y + 6, series) end

function Bars:_draw(canvas, across, up)
  local width = GROUP_WIDTH / #self._series
  for series, heights in ipairs(self._series) do
    for i, height in ipairs(heights) do
      local start, low, high = i - GROUP_WIDTH / 2 + (series - 1) * width, math.min(height, 0), math.max(height, 0)
      if values.is_finite(height) and height ~= 0 and self.horizontal then
        canvas:bar(across(low), up(start), across(high), up(start + width), series)
      elseif values.is_finite(height) and height ~= 0 then
        canvas:bar(across(start), up(high), across(start + width), up(low), series)
      end
    end
  end
end

---On a terminal each bar is a line, with its value.
function Bars:__tostring()
  local extent, width, rows = self._extent, self:_terminal_width(), {}
  local low, high = extent.x_low or extent.y_low, extent.x_high or extent.y_high
  local room = width // 2
  local function column(x) return math.floor(values.share(x, low, high) * room + 0.5) end
  local cells = Cells(room, 1, #self._series > 1 and not terminal.has_colour())
  for i, name in ipairs(self._names) do
    for series, heights in ipairs(self._series) do
      local height = heights[i] ~= nil and values.is_finite(heights[i]) and heights[i]
      local first, last = column(math.min(height or 0, 0)), column(math.max(height or 0, 0))
      local bar = (" "):rep(first) .. cells:stroke(series, "█", last - first)
      rows[#rows + 1] = { series == 1 and terminal.shortened(name, width // 3) or "", values.label(height), "│" .. bar }
    end
  end
  local header = { self._names_label, self._values_label }
  if table.concat(header) ~= "" then table.insert(rows, 1, header) end
  local lines = terminal.columns(rows, "lr")
  if self.title ~= "" then table.insert(lines, 1, terminal.paint("bold", self.title)) end
  return table.concat(tables.join(lines, self:_terminal_legend(cells, 0, width)), "\n")
end

return Bars
