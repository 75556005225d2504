-- mx.image: reading, resizing, cropping and writing images, which are arrays of (height, width, channels) in RGB order.
local arguments = require "mx.internal.arguments"
local core = require "mx.core"
local edits = require "mx.image.edits"
local errors = require "mx.internal.errors"
local nd = require "mx.nd"
local tables = require "mx.internal.tables"

---@class mx.image
local image = {}

local array = arguments.kind("an image, as an array of (height, width, channels)", function(x)
  return core.is_array(x) and x.ndim == 3
end)
local SRC, SIZE, INTERP = { "src", array }, { "size", edits.size }, { "interp", edits.interp, 2 }
local LAST_PLAIN_FILTER, AS_INDICES = 4, -2

---@class mx.Decoding
---@field flag? integer 1 gives three channels (the default), 0 one, and -1 the file's own, with its alpha and 16 bits.
---@field indices? boolean If true, the one channel holds places in the palette, as a mask of classes stores them.
---@field to_rgb? boolean|integer If false, colours come as BGR.
---@field orient? boolean If false, the file's orientation is ignored.

local DECODING = {
  { "flag", edits.flag, 1 },
  { "to_rgb", arguments.either(arguments.boolean, arguments.size), true },
  { "orient", arguments.boolean, true },
  { "indices", arguments.boolean, false },
}
local IMREAD = tables.join({ { "filename", arguments.string } }, DECODING)
local IMDECODE = tables.join({
  { "buf", arguments.kind("a string or a uint8 array", function(x)
    return type(x) == "string" or core.is_array(x) and x.dtype == "uint8"
  end) },
}, DECODING)

local function colors(given) return given.indices and AS_INDICES or given.flag end

local function in_order(pixels, to_rgb)
  local channels = pixels.shape[3]
  if to_rgb and to_rgb ~= 0 or channels < 3 then return pixels end
  return pixels:take(nd.array(channels == 3 and { 2, 1, 0 } or { 2, 1, 0, 3 }), { axis = 2 })
end

---Reads a JPEG or PNG file as uint8. With a `flag` of -1, 16 bits come as int32.
---@param filename string
---@param ... integer|boolean|mx.Decoding
---@return mx.NDArray
function image.imread(filename, ...)
  local given = arguments.read("imread", IMREAD, filename, ...)
  return in_order(core.load_image(given.filename, colors(given), given.orient), given.to_rgb)
end

---The same, from the bytes of such a file.
---@param buf string|mx.NDArray
---@param ... integer|boolean|mx.Decoding
---@return mx.NDArray
function image.imdecode(buf, ...)
  local given = arguments.read("imdecode", IMDECODE, buf, ...)
  local bytes = type(given.buf) == "string" and given.buf or core.to_bytes(given.buf)
  return in_order(core.decode_image("imdecode", bytes, colors(given), given.orient), given.to_rgb)
end

local IS_JPEG = { jpg = true, jpeg = true, png = false }
local PIXELS = { "src", arguments.kind("an array", core.is_array) }
local QUALITY = { "quality", arguments.between(1, 100), 95 }

local function encode(who, src, format, quality)
  local is_jpeg = IS_JPEG[format:lower():match "[^.]*$"]
  if is_jpeg == nil then errors.raise("%s: expected .jpg, .jpeg or .png, got %s", who, errors.show(format)) end
  if src.ndim == 2 then src = src:expand_dims(2) end
  return core.encode_image(who, src:as_in_context(core.cpu()), is_jpeg and quality or nil)
end

---The bytes of a file with this uint8 image: `imencode(src, ".jpg", 95)`, or ".png", which stores int32 in 16 bits.
---@param src mx.NDArray
---@param ... string|integer|{img_fmt?: string, quality?: integer}
---@return string
function image.imencode(src, ...)
  local given = arguments.read("imencode", { PIXELS, { "img_fmt", arguments.string, ".jpg" }, QUALITY }, src, ...)
  return encode("imencode", given.src, given.img_fmt, given.quality)
end

---Writes such an image in the format that the extension names. If it fails, the old file is left whole.
---@param filename string
---@param src mx.NDArray
---@param ... integer|{quality?: integer}
function image.imwrite(filename, src, ...)
  local given = arguments.read("imwrite", { { "filename", arguments.string }, PIXELS, QUALITY }, filename, src, ...)
  core.save_text(given.filename, encode("imwrite", given.src, given.filename, given.quality))
end

---@param who string
---@param src mx.NDArray
---@param edit mx.Edit
---@return mx.NDArray image
---@return integer[] box The part of `src` that it shows.
local function apply(who, src, edit)
  local seed = edits.seed_for { edit }
  local x, y, w, h, width, height, filter = core.choose_edit(who, edit, src.shape[2], src.shape[1], seed)
  local is_resized = w ~= width or h ~= height
  if src.dtype == "uint8" or src.dtype == "int32" and is_resized then
    return core.edit_image(who, src:as_in_context(core.cpu()), { edit }, seed):as_in_context(src.ctx), { x, y, w, h }
  end
  local part = src:slice { begin = { y, x }, ["end"] = { y + h, x + w } }
  if not is_resized then return part, { x, y, w, h } end
  if filter > LAST_PLAIN_FILTER then errors.raise("%s: a named filter needs uint8 or int32, got %s", who, src.dtype) end
  return nd.image.resize(part, { size = { width, height }, interp = filter }), { x, y, w, h }
end

local IMRESIZE = { SRC, { "w", edits.side }, { "h", edits.side }, { "interp", edits.interp, 1 } }

---Resizes to a width and a height: `imresize(src, w, h, interp)`.
---@param src mx.NDArray
---@param ... mx.Interp|table
---@return mx.NDArray
function image.imresize(src, ...)
  local given = arguments.read("imresize", IMRESIZE, src, ...)
  return (apply("imresize", given.src, edits.of_size.resize({ given.w, given.h }, given.interp)))
end

---Brings the shorter side to a length, and keeps the proportions: `resize_short(src, size, interp)`.
---@param src mx.NDArray
---@param ... mx.Interp|table
---@return mx.NDArray
function image.resize_short(src, ...)
  local given = arguments.read("resize_short", { SRC, { "size", edits.side }, INTERP }, src, ...)
  return (apply("resize_short", given.src, edits.of_size.resize_short(given.size, given.interp)))
end

local FIXED_CROP = {
  SRC, { "x0", edits.offset }, { "y0", edits.offset }, { "w", edits.side }, { "h", edits.side },
  { "size", edits.size, false }, INTERP,
}

---Cuts out a box, counted from 0, and resizes it if given a size: `fixed_crop(src, x0, y0, w, h, size, interp)`.
---@param src mx.NDArray
---@param ... mx.Size|mx.Interp|table
---@return mx.NDArray
function image.fixed_crop(src, ...)
  local given = arguments.read("fixed_crop", FIXED_CROP, src, ...)
  local edit = edits.fixed_crop({ given.x0, given.y0, given.w, given.h }, given.size, given.interp)
  return (apply("fixed_crop", given.src, edit))
end

local function crop(who, ...)
  local given = arguments.read(who, { SRC, SIZE, INTERP }, ...)
  return apply(who, given.src, edits.of_size[who](given.size, given.interp))
end

---Cuts out the middle: `center_crop(src, size, interp)`. From a smaller image it cuts what fits, and enlarges that.
---@param src mx.NDArray
---@param ... mx.Size|mx.Interp|table
---@return mx.NDArray image
---@return integer[] box `{x0, y0, w, h}`, as `fixed_crop` takes them.
function image.center_crop(src, ...) return crop("center_crop", src, ...) end

---The same, at a random place.
---@param src mx.NDArray
---@param ... mx.Size|mx.Interp|table
---@return mx.NDArray image
---@return integer[] box
function image.random_crop(src, ...) return crop("random_crop", src, ...) end

local RANDOM_SIZE_CROP = {
  SRC, SIZE, { "area", arguments.either(arguments.fraction, edits.range) }, { "ratio", edits.range }, INTERP,
}

---Resizes a box of random area and proportions: `random_size_crop(src, size, {0.08, 1}, {3 / 4, 4 / 3}, interp)`.
---@param src mx.NDArray
---@param ... mx.Size|mx.Interp|table
---@return mx.NDArray image
---@return integer[] box
function image.random_size_crop(src, ...)
  local given = arguments.read("random_size_crop", RANDOM_SIZE_CROP, src, ...)
  local edit = edits.random_size_crop(given.size, given.area, given.ratio, given.interp)
  return apply("random_size_crop", given.src, edit)
end

local by_channel = arguments.kind("a number, a list or an array", function(x)
  return core.is_array(x) or arguments.number.accepts(x) or arguments.list_of(arguments.number).accepts(x)
end)
local COLOR_NORMALIZE = { PIXELS, { "mean", by_channel, false }, { "std", by_channel, false } }

---`(src - mean) / std` as a new array, which is float32 for integers: `color_normalize(src, mean, std)`.
---@param src mx.NDArray
---@param ... number|table|mx.NDArray
---@return mx.NDArray
function image.color_normalize(src, ...)
  local given = arguments.read("color_normalize", COLOR_NORMALIZE, src, ...)
  local pixels = given.src.dtype:find "float" and given.src or given.src:astype "float32"
  local function operand(x) return type(x) == "table" and nd.array(x, { ctx = pixels.ctx }) or x end
  return (pixels - operand(given.mean or 0)) / operand(given.std or 1)
end

return image
