-- An axis of a chart whose ticks are names. Category i runs from i - 0.5 to i + 0.5.
local Axis = require "mx.viz.axis"
local terminal = require "mx.internal.terminal"

---@class mx.Categories: mx.Axis
---@overload fun(names: string[], most_ticks: integer, longest: integer, is_reversed: boolean?): mx.Categories
local Categories = Axis:extend "Categories"

---@param names string[]
---@param most_ticks integer With more names than this, only every few are shown.
---@param longest integer Labels are cut to this many columns.
---@param is_reversed? boolean The first is at the high end, which for a y axis is the top.
function Categories:init(names, most_ticks, longest, is_reversed)
  self.low, self.high, self.ticks = 0.5, math.max(#names, 1) + 0.5, {}
  if is_reversed then self.low, self.high = self.high, self.low end
  for i = 1, #names, math.max(math.ceil(#names / most_ticks), 1) do
    self.ticks[#self.ticks + 1] = { value = i, label = terminal.shortened(names[i], longest) }
  end
end

return Categories
