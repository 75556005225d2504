-- Describes resizes, crops and flips for C (ndarray/image/augment.h), and checks their arguments.
local arguments = require "mx.internal.arguments"
local core = require "mx.core"

local edits = {}

---@alias mx.Interp integer|"box"|"bilinear"|"bicubic"|"lanczos" A number is one of OpenCV's filters, a name Pillow's.
---@alias mx.Size integer|integer[] One side, or the width and the height.

---@class mx.Edit
---@field is_random? boolean
---@field [string] number|boolean

local RESIZE, RESIZE_SHORT, PAD, FLIP_LEFT_RIGHT, FLIP_TOP_BOTTOM = 0, 1, 2, 3, 4
local FIXED_CROP, CENTER_CROP, RANDOM_CROP, RANDOM_SIZE_CROP = 5, 6, 7, 8
local AT_RANDOM, LONGEST_SIDE = 10, 1 << 16
local INTERPS = { [0] = 0, 1, 2, 3, 4, box = 5, bilinear = 6, bicubic = 7, lanczos = 8, [9] = 9, [10] = AT_RANDOM }

edits.side, edits.offset = arguments.between(1, LONGEST_SIDE), arguments.between(0, LONGEST_SIDE)
edits.size = arguments.kind(edits.side.name .. ", or {width, height}", function(x)
  return edits.side.accepts(x) or arguments.list_of(edits.side, 2).accepts(x)
end)
edits.range = arguments.kind("{least, most}, both above 0", function(x)
  return arguments.list_of(arguments.positive, 2).accepts(x) and x[1] <= x[2]
end)
edits.interp = arguments.kind("0 to 4, 9, 10, 'box', 'bilinear', 'bicubic' or 'lanczos'", function(x)
  return INTERPS[x]
end)
edits.flag = arguments.kind("1 for colour, 0 for grey or -1 for what is stored", function(x)
  return x == 1 or x == 0 or x == -1
end)

---@return mx.Edit
local function sized(kind, size, interp, is_random)
  if type(size) == "number" then size = { size, size } end
  is_random = is_random or interp == AT_RANDOM
  return { kind = kind, width = size[1], height = size[2], interp = INTERPS[interp], is_random = is_random }
end

---@type table<string, fun(size: mx.Size, interp?: mx.Interp): mx.Edit>
edits.of_size = {
  resize = function(size, interp) return sized(RESIZE, size, interp) end,
  resize_short = function(size, interp) return sized(RESIZE_SHORT, size, interp) end,
  pad = function(size) return sized(PAD, size) end,
  center_crop = function(size, interp) return sized(CENTER_CROP, size, interp) end,
  random_crop = function(size, interp) return sized(RANDOM_CROP, size, interp, true) end,
}

---@param box integer[] Left, top, width and height.
---@param size mx.Size|false
---@param interp mx.Interp
---@return mx.Edit
function edits.fixed_crop(box, size, interp)
  local edit = sized(FIXED_CROP, size or { box[3], box[4] }, interp)
  edit.left, edit.top, edit.columns, edit.rows = table.unpack(box)
  return edit
end

---@param size mx.Size
---@param area number|number[]
---@param ratio number[]
---@param interp mx.Interp
---@return mx.Edit
function edits.random_size_crop(size, area, ratio, interp)
  local edit = sized(RANDOM_SIZE_CROP, size, interp, true)
  if type(area) == "number" then area = { area, 1 } end
  edit.least_area, edit.most_area = table.unpack(area)
  edit.least_ratio, edit.most_ratio = table.unpack(ratio)
  return edit
end

---@param is_sideways boolean
---@param probability number
---@return mx.Edit
function edits.flip(is_sideways, probability)
  return { kind = is_sideways and FLIP_LEFT_RIGHT or FLIP_TOP_BOTTOM, probability = probability, is_random = true }
end

---@param list mx.Edit[]
---@return boolean
function edits.are_random(list)
  for _, edit in ipairs(list) do
    if edit.is_random then return true end
  end
  return false
end

---Takes a seed from `mx.random`'s stream, if the edits need one.
---@param list mx.Edit[]
---@return integer
function edits.seed_for(list) return edits.are_random(list) and core.draw_seed() or 0 end

return edits
