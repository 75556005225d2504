-- Line plots.
local Chart = require "mx.viz.chart"
local arguments = require "mx.internal.arguments"
local values = require "mx.viz.values"

---@class mx.Plot: mx.Chart
---@overload fun(x: any, y: any, settings: mx.SeriesOptions?): mx.Plot
local Plot = Chart:extend "Plot"

local SIGNATURE = {
  { "labels", arguments.list_of(arguments.string), false },
  { "dates", arguments.boolean, false },
  { "log_y", arguments.boolean, false },
}

function Plot:init(x, y, settings)
  if settings == nil and (y == nil or values.are_options(y)) then x, y, settings = nil, x, y end
  self:_configure("plot", SIGNATURE, settings)
  self._xs = x and values.list("plot", x)
  self._lines = self:_read_series("plot", y, self._xs)
  local extent, longest = self._extent, 0
  for _, line in ipairs(self._lines) do longest = math.max(longest, #line) end
  extent.whole_x, extent.x_low, extent.x_high = x == nil, values.extent(self._xs or { 1, longest })
end

function Plot:_draw_sample(canvas, left, right, y, series) canvas:polyline({ left, y, right, y }, series) end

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
        local points = path.take()
        if #points == 2 then canvas:dots(points, series) else canvas:polyline(points, series) end
      end
      has_points = is_point
    end
  end
end

return Plot
