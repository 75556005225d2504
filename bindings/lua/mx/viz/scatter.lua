-- Scatter plots.
local Chart = require "mx.viz.chart"
local arguments = require "mx.internal.arguments"
local errors = require "mx.internal.errors"
local values = require "mx.viz.values"

---@class mx.ScatterOptions: mx.SeriesOptions
---@field groups? (string|number)[]|mx.NDArray A group for each point, which gives it its colour and legend.

---@class mx.Scatter: mx.Chart
---@overload fun(x: any, y: any, options: mx.ScatterOptions?): mx.Scatter
local Scatter = Chart:extend "Scatter"

local MOST_GROUPS = 40
local SIGNATURE = {
  { "labels", arguments.list_of(arguments.string), false },
  { "groups", arguments.any, false },
  { "dates", arguments.boolean, false },
  { "log_y", arguments.boolean, false },
}

---@return { xs: number[], ys: number[] }[] clouds One for each group, in order.
---@return string[] names
local function split_by_group(xs, ys, groups)
  if #groups ~= #xs then errors.raise("scatter: expected a group for each of %d points, got %d", #xs, #groups) end
  local by_name, names, clouds = {}, {}, {}
  for i, name in ipairs(groups) do
    if not by_name[name] then by_name[name], names[#names + 1] = { xs = {}, ys = {} }, name end
    table.insert(by_name[name].xs, xs[i])
    table.insert(by_name[name].ys, ys[i])
  end
  if #names > MOST_GROUPS then errors.raise("scatter: expected at most %d groups, got %d", MOST_GROUPS, #names) end
  table.sort(names, values.precedes)
  for i, name in ipairs(names) do clouds[i], names[i] = by_name[name], name == "" and "(none)" or name end
  return clouds, names
end

function Scatter:init(x, y, options)
  self:_configure("scatter", SIGNATURE, options)
  local xs, clouds = values.list("scatter", x), {}
  for i, ys in ipairs(self:_read_series("scatter", y, xs)) do clouds[i] = { xs = xs, ys = ys } end
  self._extent.x_low, self._extent.x_high = values.extent(xs)
  if self.groups then
    if #clouds ~= 1 then errors.raise("scatter: expected one series with 'groups', got %d", #clouds) end
    clouds, self._legend = split_by_group(xs, clouds[1].ys, values.names("scatter: 'groups'", self.groups))
  end
  self._clouds = clouds
end

function Scatter:_draw_sample(canvas, left, right, y, series) canvas:dots({ (left + right) / 2, y }, series) end

---Points that fall within one step of the canvas are drawn once, so that a million make a small file.
function Scatter:_draw(canvas, across, up)
  for series, cloud in ipairs(self._clouds) do
    local points, taken = {}, {}
    for i, x in ipairs(cloud.xs) do
      if values.is_finite(x) and values.is_finite(cloud.ys[i]) then
        local left, top = across(x), up(cloud.ys[i])
        local place = left // canvas.STEP * 65536 + top // canvas.STEP
        if not taken[place] then taken[place], points[#points + 1], points[#points + 2] = true, left, top end
      end
    end
    canvas:dots(points, series)
  end
end

return Scatter
