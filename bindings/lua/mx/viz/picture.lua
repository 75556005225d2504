-- What the canvases that become files share.
local Object = require "mx.internal.class"
local core = require "mx.core"
local nd = require "mx.nd"

---@class mx.Picture: mx.Object, mx.Canvas
---@field box fun(self: mx.Picture, left: number, top: number, right: number, bottom: number, rgb: integer)
local Picture = Object:extend "Picture"
Picture.STEP, Picture.FONT_SIZE, Picture.DOT_RADIUS, Picture.DOT_OPACITY = 2, 17, 3, 0.8

-- Okabe and Ito's and then some of Paul Tol's, which colour-blind readers can tell apart.
local COLOURS = {
  0x0072B2, 0xD55E00, 0x009E73, 0xCC79A7, 0xE69F00, 0x56B4E9, 0x000000,
  0x882255, 0x999933, 0x332288, 0x999999, 0x44AA99,
}
local CHANNEL_PLACES = { 1 << 16, 1 << 8, 1 }

---@param series integer From 1.
---@return integer rgb
function Picture.colour(series) return COLOURS[(series - 1) % #COLOURS + 1] end

---@param under integer As 0xRRGGBB.
---@param over integer
---@param share number Of `over`.
---@return integer rgb
function Picture.blend(under, over, share)
  local mixed = 0
  for shift = 0, 16, 8 do
    mixed = mixed | math.floor((under >> shift & 255) * (1 - share) + (over >> shift & 255) * share + 0.5) << shift
  end
  return mixed
end

---Every bar shows, however small, and wide ones stand apart.
function Picture:bar(left, top, right, bottom, series)
  local gap = right - left > 3 and 1 or 0
  self:box(left + gap, math.min(top, bottom - 1), math.max(right, left + 1), bottom, self.colour(series))
end

---@param colours integer[][] Rows of 0xRRGGBB, which share the box equally.
function Picture:grid(left, top, right, bottom, colours)
  local width, height = (right - left) / #colours[1], (bottom - top) / #colours
  for i, row in ipairs(colours) do
    for k, rgb in ipairs(row) do
      self:box(left + (k - 1) * width, top + (i - 1) * height, left + k * width, top + i * height, rgb)
    end
  end
end

---@param rows integer[][] Of 0xRRGGBB.
---@return string png
function Picture.encode(rows)
  local packed = nd.array(rows, { dtype = "int32" }):expand_dims(2)
  return core.encode_png((packed // nd.array(CHANNEL_PLACES, { dtype = "int32" }) % 256):astype "uint8")
end

return Picture
