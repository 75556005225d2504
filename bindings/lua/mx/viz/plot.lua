-- Line plots.
local Chart = require "mx.viz.chart"
local arguments = require "mx.internal.arguments"
local core = require "mx.core"
local errors = require "mx.internal.errors"
local tables = require "mx.internal.tables"
local terminal = require "mx.internal.terminal"
local values = require "mx.viz.values"

---@class mx.PlotOptions: mx.ChartOptions
---@field labels? string[] The names of the lines, for the legend.
---@field log_y? boolean A logarithmic scale, on which values of 0 or less leave gaps.

---@class mx.Plot: mx.Chart
---@overload fun(x: any, y: any, settings: mx.PlotOptions?): mx.Plot
local Plot = Chart:extend "Plot"

local SIGNATURE = { { "labels", arguments.list_of(arguments.string), false }, { "log_y", arguments.boolean, false } }

local function is_line(value)
  return type(value) == "table" or core.is_array(value) and value.ndim > 0 and value.size ~= 1
end

---Whether a table is of options, and not of lines by name.
local function are_options(value)
  if type(value) ~= "table" or value[1] ~= nil then return false end
  for name, item in pairs(value) do
    if name ~= "labels" and (type(item) == "table" or core.is_array(item)) then return false end
  end
  return true
end

---@return number[][] lines
---@return string[] names
local function read_lines(given)
  local lines, names = {}, {}
  if core.is_array(given) and given.ndim > 2 then
    errors.raise("plot: expected a vector or a matrix, got shape %s", given.shape)
  elseif core.is_array(given) and given.ndim == 2 and #given > 1 then
    local flat, count = values.list("plot", given), given.shape[2]
    for column = 1, count do lines[column] = {} end
    for i, y in ipairs(flat) do lines[(i - 1) % count + 1][(i - 1) // count + 1] = y end
  elseif type(given) == "table" and is_line(given[1]) then
    for i, line in ipairs(given) do lines[i] = values.list("plot", line) end
  elseif type(given) == "table" and given[1] == nil and type(next(given)) == "string" then
    local by_name = {}
    for name, line in pairs(given) do by_name[tostring(name)] = line end
    names = tables.sorted_keys(by_name)
    for i, name in ipairs(names) do lines[i] = values.list(("plot: '%s'"):format(name), by_name[name]) end
  else
    lines[1] = values.list("plot", given)
  end
  return lines, names
end

function Plot:init(x, y, settings)
  if settings == nil and (y == nil or are_options(y)) then x, y, settings = nil, x, y end
  self:_configure("plot", SIGNATURE, settings)
  local lines, names = read_lines(y)
  names = self.labels or names
  if self.labels and #names ~= #lines then errors.raise("plot: expected %d labels, got %d", #lines, #names) end
  for i = 1, #lines > 1 and #lines or #names do self._legend[i] = terminal.printable(names[i] or tostring(i)) end

  local xs, extent, longest = x and values.list("plot", x), { whole_x = x == nil }, 0
  extent.y_low, extent.y_high = values.extent {}
  for _, line in ipairs(lines) do
    if xs and #xs ~= #line then errors.raise("plot: expected a y for each of %d x values, got %d", #xs, #line) end
    for i = 1, self.log_y and #line or 0 do line[i] = math.log(line[i], 10) end
    extent.y_low, extent.y_high = values.extent(line, extent.y_low, extent.y_high)
    longest = math.max(longest, #line)
  end
  extent.x_low, extent.x_high = values.extent(xs or { 1, longest })
  self._xs, self._lines, self._extent = xs, lines, extent
end

---Collects points for a polyline. Of a run that falls in one narrow column it keeps the ends and the extremes, so
---that a million points cost no more to draw or store than the canvas is wide.
local function thinned_path()
  local path, points, column, first, lowest, highest, last_x, last_y = {}, {}, nil, 0, 0, 0, 0, 0
  local function append(x, y)
    if points[#points - 1] ~= x or points[#points] ~= y then points[#points + 1], points[#points + 2] = x, y end
  end
  local function close_column()
    if not column then return end
    if lowest < math.min(first, last_y) then append(last_x, lowest) end
    if highest > math.max(first, last_y) then append(last_x, highest) end
    append(last_x, last_y)
  end
  function path.add(x, y)
    if x // 0.5 ~= column then
      close_column()
      append(x, y)
      column, first, lowest, highest = x // 0.5, y, y, y
    end
    lowest, highest, last_x, last_y = y < lowest and y or lowest, y > highest and y or highest, x, y
  end

  function path.take()
    close_column()
    local taken = points
    points, column = {}, nil
    return taken
  end

  return path
end

function Plot:_draw(canvas, across, up)
  local xs, is_finite = self._xs, values.is_finite
  for series, line in ipairs(self._lines) do
    local path, has_points = thinned_path(), false
    for i = 1, #line + 1 do
      local x, y = xs and xs[i] or i, line[i]
      local is_point = y ~= nil and is_finite(y) and is_finite(x)
      if is_point then
        path.add(across(x), up(y))
      elseif has_points then
        canvas:polyline(path.take(), series)
      end
      has_points = is_point
    end
  end
end

return Plot
