-- A canvas of pixels, which becomes a PNG file.
local Picture = require "mx.viz.picture"
local core = require "mx.core"

local floor, max, min = math.floor, math.max, math.min

---@class mx.Raster: mx.Picture
---@field width integer
---@field height integer
---@field rows integer[][] Of 0xRRGGBB.
---@field font any
---@overload fun(width: integer, height: integer): mx.Raster
local Raster = Picture:extend "Raster"

local LINE_RADIUS = 1
local ANCHORS = { start = 0, middle = 0.5, ["end"] = 1 }

function Raster:init(width, height)
  self.width, self.height, self.rows, self.font = width, height, {}, core.open_font(self.FONT_SIZE)
  for y = 1, height do self.rows[y] = {} end
  self:box(0, 0, width, height, 0xFFFFFF)
end

function Raster:box(left, top, right, bottom, rgb)
  for y = max(floor(top), 0) + 1, min(floor(bottom), self.height) do
    local row = self.rows[y]
    for x = max(floor(left), 0) + 1, min(floor(right), self.width) do row[x] = rgb end
  end
end

function Raster:_blend(x, y, rgb, share)
  local row = self.rows[y + 1]
  if row and row[x + 1] then row[x + 1] = self.blend(row[x + 1], rgb, share) end
end

---A round pen is drawn along the line in short steps. Each pixel takes the most that it was covered, which smooths
---edges.
function Raster:_stroke(points, rgb, radius, opacity)
  local covered, width = {}, self.width
  local function press(at_x, at_y)
    for y = max(floor(at_y - radius), 0), min(floor(at_y + radius), self.height - 1) do
      for x = max(floor(at_x - radius), 0), min(floor(at_x + radius), width - 1) do
        local share = radius + 0.5 - ((x + 0.5 - at_x) ^ 2 + (y + 0.5 - at_y) ^ 2) ^ 0.5
        if share > (covered[y * width + x] or 0) then covered[y * width + x] = share end
      end
    end
  end
  press(points[1], points[2])
  for i = 3, #points, 2 do
    local x, y = points[i - 2], points[i - 1]
    local dx, dy = points[i] - x, points[i + 1] - y
    local steps = math.ceil(1.5 * max(math.abs(dx), math.abs(dy)))
    for step = 1, steps do press(x + dx * step / steps, y + dy * step / steps) end
  end
  for pixel, share in pairs(covered) do self:_blend(pixel % width, pixel // width, rgb, opacity * min(share, 1)) end
end

function Raster:polyline(points, series) self:_stroke(points, self.colour(series), LINE_RADIUS, 1) end

function Raster:dots(points, series)
  for i = 1, #points, 2 do
    self:_stroke({ points[i], points[i + 1] }, self.colour(series), self.DOT_RADIUS, self.DOT_OPACITY)
  end
end

---As the SVG canvas's.
function Raster:text(x, y, text, anchor, rgb, runs_up)
  if text == "" then return end
  local characters = {}
  for _, code in utf8.codes(text) do characters[#characters + 1] = string.pack("I4", code) end
  local ink = self.font:draw(table.concat(characters), max(self.width, self.height))
  local height, width = ink.shape[1], ink.shape[2]
  local start, left, top = -floor(ANCHORS[anchor] * width), floor(x), floor(y)
  for i, level in ipairs(ink:reshape { -1 }:totable()) do
    local forward, down = start + (i - 1) % width, (i - 1) // width - height // 2
    if level > 0 then
      self:_blend(left + (runs_up and down or forward), top + (runs_up and -forward or down), rgb, level / 255)
    end
  end
end

---@return string png
function Raster:finish()
  local _ <close> = self.font
  return self.encode(self.rows)
end

return Raster
