-- Histograms.
local Chart = require "mx.viz.chart"
local arguments = require "mx.internal.arguments"
local values = require "mx.viz.values"

---@class mx.HistogramOptions: mx.ChartOptions
---@field bins? integer 30 by default.
---@field range? number[] The outer edges; by default the lowest and highest values. Values beyond are left out.

---@class mx.Histogram: mx.Chart
---@field counts integer[] A bin has its lower edge, and the last has both.
---@field edges number[]
---@overload fun(given: any, options: mx.HistogramOptions?): mx.Histogram
local Histogram = Chart:extend "Histogram"

local SIGNATURE = { { "bins", arguments.between(1, 10000), 30 }, { "range", values.RANGE, false } }

function Histogram:init(given, options)
  self:_configure("histogram", SIGNATURE, options)
  local numbers, bins = values.list("histogram", given), self.bins
  local low, high = values.extent(self.range or numbers)
  if low > high then low, high = 0, 1 end
  if low / 2 == high / 2 then
    local margin = math.max(0.5, math.abs(low) * 1e-9)
    low, high = low - margin, high + margin
  end

  local counts, edges, half_span = {}, { [bins + 1] = high }, high / 2 - low / 2 -- A whole span may overflow.
  for bin = 1, bins do counts[bin], edges[bin] = 0, 2 * (low / 2 + (bin - 1) * (half_span / bins)) end
  for _, x in ipairs(numbers) do
    if x >= low and x <= high then
      local bin = math.min(math.floor((x / 2 - low / 2) / half_span * bins) + 1, bins)
      bin = x < edges[bin] and bin - 1 or bin < bins and x >= edges[bin + 1] and bin + 1 or bin -- Mends rounding.
      counts[bin] = counts[bin] + 1
    end
  end
  local _, most = values.extent(counts, 0, 1)
  self.counts, self.edges = counts, edges
  self._extent = { x_low = low, x_high = high, y_low = 0, y_high = most, whole_y = true }
end

function Histogram:_draw(canvas, across, up)
  for bin, count in ipairs(self.counts) do
    if count > 0 then canvas:bar(across(self.edges[bin]), up(count), across(self.edges[bin + 1]), up(0), 1) end
  end
end

return Histogram
