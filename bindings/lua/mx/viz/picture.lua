-- What the canvases that become files share.
local Object = require "mx.internal.class"

---@class mx.Picture: mx.Object, mx.Canvas
---@field box fun(self: mx.Picture, left: number, top: number, right: number, bottom: number, rgb: integer)
local Picture = Object:extend "Picture"

-- Okabe and Ito's, which colour-blind readers can tell apart.
local COLOURS = { 0x0072B2, 0xD55E00, 0x009E73, 0xCC79A7, 0xE69F00, 0x56B4E9, 0x000000 }

---@param series integer From 1.
---@return integer rgb
function Picture.colour(series) return COLOURS[(series - 1) % #COLOURS + 1] end

---Every bar shows, however small, and wide ones stand apart.
function Picture:bar(left, top, right, bottom)
  local gap = right - left > 3 and 1 or 0
  self:box(left + gap, math.min(top, bottom - 1), math.max(right, left + 1), bottom, COLOURS[1])
end

return Picture
