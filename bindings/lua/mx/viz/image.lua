-- Arrays as pictures.
local Figure = require "mx.viz.figure"
local Svg = require "mx.viz.svg"
local arguments = require "mx.internal.arguments"
local autograd = require "mx.autograd"
local core = require "mx.core"
local errors = require "mx.internal.errors"
local nd = require "mx.nd"
local terminal = require "mx.internal.terminal"
local values = require "mx.viz.values"

---@class mx.ImageOptions
---@field range? number[] The values for black and white. By default 0 and 255 (uint8), 0 and 1, or the extremes.
---@field layout? "CHW"|"HWC" Where the channels are, if the shape leaves doubt; first by default.
---@field per_row? integer Of a batch; by default the grid is square.
---@field scale? integer A file's pixels for each of the array's, each way; by default 1 in a PNG.
---@field columns? integer The most that it may take on a terminal; by default its width, up to 100.

---@class mx.Image: mx.Figure
---@field _pixels mx.NDArray (height, width, channels) in uint8.
---@overload fun(pixels: any, options: mx.ImageOptions?): mx.Image
local Image = Figure:extend "Image"

local SIGNATURE = {
  { "range", values.RANGE, false },
  { "layout", arguments.one_of("CHW", "HWC"), false },
  { "per_row", arguments.count, false },
  { "scale", arguments.between(1, 64), false },
  { "columns", arguments.between(1, 1000), false },
}
local CHANNELS, SHADES, SVG_SIZE, MOST_PIXELS = { true, [3] = true, [4] = true }, " .:-=+*#%@", 512, 1 << 28

---@return mx.NDArray? batch (count, height, width, channels)
local function as_batch(array, layout)
  local shape = array.shape
  if #shape == 2 then return array:reshape { 1, shape[1], shape[2], 1 } end
  if #shape == 3 then return as_batch(array:expand_dims(0), layout) end
  if #shape == 4 and CHANNELS[shape[2]] and layout ~= "HWC" then return array:transpose { 0, 2, 3, 1 } end
  return #shape == 4 and CHANNELS[shape[4]] and layout ~= "CHW" and array or nil
end

---NaN is black, and an infinity is black or white.
local function to_bytes(batch, range)
  if batch.dtype == "uint8" and not range then return batch end
  local x = batch:astype "float64"
  local low, high = values.array_extent(x)
  if range then
    low, high = range[1], range[2]
  elseif low >= 0 and high <= 1 or low == high then
    low, high = 0, 1
  end
  local levels = (nd.where(x:eq(x), x, nd.zeros_like(x) + low) / 2 - low / 2) / (high / 2 - low / 2) * 255
  return (levels:clip(0, 255) + 0.5):floor():astype "uint8"
end

---Tiles a batch, with a grey line between the pictures.
local function grid(batch, per_row)
  local count, height, width, channels = table.unpack(batch.shape)
  if count == 1 then return batch[1]:copy() end
  per_row = math.min(per_row or math.ceil(count ^ 0.5), count)
  local rows = (count + per_row - 1) // per_row
  local cells = nd.full({ rows * per_row, height + 1, width + 1, channels }, 128, { dtype = "uint8" })
  cells[{ { 1, count }, { 1, height }, { 1, width } }] = batch
  local tiled = cells:reshape { rows, per_row, height + 1, -1 }:transpose { 0, 2, 1, 3 }
  return tiled:reshape { rows * (height + 1), -1, channels }[{ { 1, -2 }, { 1, -2 } }]
end

function Image:init(pixels, options)
  self._options = values.options("image", SIGNATURE, options)
  local _ <close> = autograd.pause()
  local array = type(pixels) == "table" and nd.array(pixels) or pixels
  if not core.is_array(array) then errors.raise("image: expected an array, got %s", errors.show(pixels)) end
  local batch = array.size > 0 and as_batch(array:as_in_context(core.cpu()), self._options.layout)
  if not batch then
    local expected = "(height, width), or that with 1, 3 or 4 channels, or a batch of those with channels"
    return errors.raise("image: expected %s, got shape %s", expected, array.shape)
  end
  self._pixels = grid(to_bytes(batch, self._options.range), self._options.per_row)
end

function Image:_png(scale)
  local height, width = scale * self._pixels.shape[1], scale * self._pixels.shape[2]
  if height * width > MOST_PIXELS then
    errors.raise("save: expected at most %d pixels, got %d by %d", MOST_PIXELS, width, height)
  end
  return core.encode_png(scale == 1 and self._pixels or values.resized(self._pixels, height, width))
end

Image._formats = {
  [".png"] = function(image) return image:_png(image._options.scale or 1) end,
  [".svg"] = function(image)
    local height, width = table.unpack(image._pixels.shape)
    local scale = image._options.scale or math.max(SVG_SIZE // math.max(height, width), 1)
    local canvas = Svg(scale * width, scale * height)
    -- Enlarged here, as some viewers would blur it.
    canvas:bitmap(image:_png(scale), 0, 0, scale * width, scale * height)
    return canvas:finish()
  end,
}

local function rgb(pixel) return pixel[1], pixel[2] or pixel[1], pixel[3] or pixel[1] end

local function coloured_cell(upper, lower)
  local background = lower and ("\27[48;2;%d;%d;%dm"):format(rgb(lower)) or ""
  return background .. ("\27[38;2;%d;%d;%dm▀"):format(rgb(upper))
end

local function shaded_cell(upper, lower)
  local total = 0
  for _, pixel in ipairs { upper, lower or upper } do
    local red, green, blue = rgb(pixel)
    total = total + 0.3 * red + 0.59 * green + 0.11 * blue
  end
  local shade = math.floor(total / 512 * #SHADES) + 1
  return SHADES:sub(shade, shade)
end

---A cell shows two pixels, one above the other.
function Image:__tostring()
  local height, width = table.unpack(self._pixels.shape)
  local ratio = math.min((self._options.columns or math.min(terminal.width(), 100)) / math.max(width, height), 1)
  height, width = math.ceil(height * ratio - 1e-9), math.ceil(width * ratio - 1e-9)
  local rows = values.resized(self._pixels, height, width):totable()
  local has_colour, lines = terminal.has_colour(), {}
  for y = 1, #rows, 2 do
    local cells = {}
    for x, upper in ipairs(rows[y]) do
      cells[x] = (has_colour and coloured_cell or shaded_cell)(upper, rows[y + 1] and rows[y + 1][x])
    end
    lines[#lines + 1] = table.concat(cells) .. (has_colour and "\27[0m" or "")
  end
  return table.concat(lines, "\n")
end

return Image
