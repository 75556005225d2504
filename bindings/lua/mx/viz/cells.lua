-- A canvas of terminal cells. Lines are Braille dots, eight to a cell, and bars are blocks.
local Object = require "mx.internal.class"
local terminal = require "mx.internal.terminal"

---@class mx.Cells: mx.Object, mx.Canvas
---@field [string] any
---@overload fun(columns: integer, rows: integer, uses_marks: boolean): mx.Cells
local Cells = Object:extend("Cells", { STEP = 0.25 })

local STYLES, MARKS = { "blue", "red", "green", "magenta", "yellow", "cyan" }, { "*", "o", "+", "x", "#", "@" }
local BRAILLE, DOTS, LOWEST_BLOCK = 0x2800, { 1, 8, 2, 16, 4, 32, 64, 128 }, 0x2581

local function pick(list, series) return list[(series - 1) % #list + 1] end

---@param uses_marks boolean Tell the series apart by their characters, for want of colour.
function Cells:init(columns, rows, uses_marks)
  self.columns, self.rows, self.uses_marks, self.codes, self.series = columns, rows, uses_marks, {}, {}
end

function Cells:_dot(x, y, series)
  local across, down = math.floor(2 * x), math.floor(4 * y)
  local cell = down // 4 * self.columns + across // 2 + 1
  local dots = (self.codes[cell] or BRAILLE) | DOTS[down % 4 * 2 + across % 2 + 1]
  self.codes[cell], self.series[cell] = self.uses_marks and pick(MARKS, series):byte() or dots, series
end

function Cells:polyline(points, series)
  self:_dot(points[1], points[2], series)
  for i = 3, #points, 2 do
    local x, y = points[i - 2], points[i - 1]
    local dx, dy = points[i] - x, points[i + 1] - y
    local steps = math.ceil(math.max(2 * math.abs(dx), 4 * math.abs(dy)))
    for step = 1, steps do self:_dot(x + dx * step / steps, y + dy * step / steps, series) end
  end
end

function Cells:dots(points, series)
  for i = 1, #points, 2 do self:_dot(points[i], points[i + 1], series) end
end

---The lowest row is the axis's zero, and a bar of any height shows in it.
function Cells:bar(left, top, right, bottom)
  local eighths = math.max(math.floor(8 * (bottom - top + 0.5) + 0.5), 1)
  if bottom - top < 0.5 then eighths = math.max(math.floor(16 * (bottom - top) + 0.5), 1) end
  for column = math.floor(left + 0.5), math.max(math.floor(right - 0.5), math.floor(left + 0.5)) do
    for row = 0, (eighths - 1) // 8 do
      local cell = (self.rows - 1 - row) * self.columns + math.min(column + 1, self.columns)
      local code = LOWEST_BLOCK + math.min(eighths - 8 * row, 8) - 1
      self.codes[cell], self.series[cell] = math.max(code, self.codes[cell] or 0), 1
    end
  end
end

---@param row integer From 1 at the top.
---@return string
function Cells:row(row)
  local parts = {}
  for cell = (row - 1) * self.columns + 1, row * self.columns do
    local code = self.codes[cell]
    parts[#parts + 1] = code and terminal.paint(pick(STYLES, self.series[cell]), utf8.char(code)) or " "
  end
  return (table.concat(parts):gsub("%f[ ] +$", ""))
end

---@param series integer
---@param character string Where series are not told apart by marks.
---@param length integer
---@return string text A line in the style of the series.
function Cells:stroke(series, character, length)
  return terminal.paint(pick(STYLES, series), (self.uses_marks and pick(MARKS, series) or character):rep(length))
end

return Cells
