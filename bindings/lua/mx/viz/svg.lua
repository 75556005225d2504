-- A canvas that is an SVG document.
local Picture = require "mx.viz.picture"
local terminal = require "mx.internal.terminal"

---@class mx.Svg: mx.Picture
---@field parts string[]
---@overload fun(width: integer, height: integer, scale: number?): mx.Svg
local Svg = Picture:extend "Svg"

local MOST_BOXES = 1024

---To a tenth, with a point in any locale.
local function decimal(x) return (("%.1f"):format(x):gsub("[^%d-]+", "."):gsub("%.0$", "")) end

function Svg:_add(format, ...) self.parts[#self.parts + 1] = format:format(...) end

function Svg:init(width, height, scale)
  self.parts, scale = {}, scale or 1
  self:_add('<svg xmlns="http://www.w3.org/2000/svg" xmlns:xlink="http://www.w3.org/1999/xlink" width="%d" height="%d" '
    .. 'viewBox="0 0 %d %d" font-family="sans-serif" font-size="%d">',
    math.ceil(scale * width), math.ceil(scale * height), width, height, self.FONT_SIZE)
  self:box(0, 0, width, height, 0xFFFFFF)
end

function Svg:box(left, top, right, bottom, rgb)
  left, top, right, bottom = math.floor(left), math.floor(top), math.floor(right), math.floor(bottom)
  self:_add('<rect x="%d" y="%d" width="%d" height="%d" fill="#%06x" shape-rendering="crispEdges"/>',
    left, top, right - left, bottom - top, rgb)
end

function Svg:polyline(points, series)
  local pairs_of = {}
  for i = 1, #points, 2 do pairs_of[#pairs_of + 1] = decimal(points[i]) .. "," .. decimal(points[i + 1]) end
  self:_add('<polyline points="%s" fill="none" stroke="#%06x" stroke-width="2" stroke-linejoin="round"/>',
    table.concat(pairs_of, " "), self.colour(series))
end

function Svg:dots(points, series)
  self:_add('<g fill="#%06x" fill-opacity="%s">', self.colour(series), decimal(self.DOT_OPACITY))
  for i = 1, #points, 2 do
    self:_add('<circle cx="%s" cy="%s" r="%d"/>', decimal(points[i]), decimal(points[i + 1]), self.DOT_RADIUS)
  end
  self:_add "</g>"
end

---A large one is a bitmap, which is far smaller than its boxes would be.
function Svg:grid(left, top, right, bottom, colours)
  if #colours * #colours[1] > MOST_BOXES then return self:bitmap(self.encode(colours), left, top, right, bottom) end
  Picture.grid(self, left, top, right, bottom, colours)
end

---@param x number
---@param y number Of the middle of the letters.
---@param text string Printable.
---@param anchor "start"|"middle"|"end"
---@param rgb integer
---@param runs_up? boolean
function Svg:text(x, y, text, anchor, rgb, runs_up)
  if text == "" then return end
  self:_add('<text transform="translate(%s %s)%s" y="6" text-anchor="%s" fill="#%06x">%s</text>',
    decimal(x), decimal(y), runs_up and " rotate(-90)" or "", anchor, rgb, terminal.markup(text))
end

---@param png string Is stretched over the box.
function Svg:bitmap(png, left, top, right, bottom)
  local escaped = png:gsub("[^0-9A-Za-z]", function(byte) return ("%%%02X"):format(byte:byte()) end)
  self:_add('<image x="%s" y="%s" width="%s" height="%s" preserveAspectRatio="none" image-rendering="pixelated" '
    .. 'xlink:href="data:image/png,%s"/>', decimal(left), decimal(top), decimal(right - left), decimal(bottom - top),
    escaped)
end

---@return string
function Svg:finish() return table.concat(self.parts, "\n") .. "\n</svg>\n" end

return Svg
