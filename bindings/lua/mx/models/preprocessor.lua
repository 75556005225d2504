-- How a model's images are resized, cropped and normalised, as transformers' preprocessor_config.json or timm's
-- pretrained_cfg says. The pixels are those that Pillow gives.
local arguments = require "mx.internal.arguments"
local configuration = require "mx.models.configuration"
local edits = require "mx.image.edits"
local errors = require "mx.internal.errors"
local image = require "mx.image"
local nd = require "mx.nd"
local tables = require "mx.internal.tables"
local transforms = require "mx.data.transforms"

---@alias mx.models.Size {height: integer, width: integer}|{shortest_edge: integer}

---@class mx.models.Recipe
---@field resize mx.models.Size|false
---@field crop mx.models.Size|false Of the middle.
---@field rounds_to_even? boolean Whether a crop's margins are rounded so, and not down.
---@field filter mx.Interp
---@field mean number[] Of values from 0 to 1, as is `std`.
---@field std number[]

local preprocessor = {}

local AREAS = { 0.4, 1 } -- The least and the most of an image that training takes.

local function square(side) return { height = side, width = side } end

local function margin(length, kept, rounds_to_even)
  return (length - kept) // 2 + (rounds_to_even and (length - kept) % 4 == 3 and 1 or 0)
end

---Cuts out the middle, and fills with black what the image does not cover.
---@param recipe mx.models.Recipe
---@param pixels mx.NDArray
local function crop_middle(recipe, pixels)
  local height, width, rows, columns = recipe.crop.height, recipe.crop.width, pixels.shape[1], pixels.shape[2]
  local top, left = margin(rows, height, recipe.rounds_to_even), margin(columns, width, recipe.rounds_to_even)
  rows, columns = math.min(rows, height), math.min(columns, width)
  local part = image.fixed_crop(pixels, math.max(left, 0), math.max(top, 0), columns, rows)
  if rows == height and columns == width then return part end
  local canvas = nd.zeros({ height, width, pixels.shape[3] }, { dtype = pixels.dtype })
  top, left = math.max(-top, 0), math.max(-left, 0)
  canvas[{ { top + 1, top + rows }, { left + 1, left + columns } }] = part
  return canvas
end

---@param recipe mx.models.Recipe
---@param is_training boolean Takes a random part, and mirrors it half the time.
---@return mx.Transform
function preprocessor.transform(recipe, is_training)
  local steps, last = {}, recipe.crop or recipe.resize
  local function add(step) steps[#steps + 1] = step end
  local function sides(size) return size.shortest_edge or { size.width, size.height } end
  if is_training then
    if last then add(transforms.RandomResizedCrop(sides(last), { scale = AREAS, interpolation = recipe.filter })) end
    add(transforms.RandomFlipLeftRight())
  else
    if recipe.resize then add(transforms.Resize(sides(recipe.resize), true, recipe.filter)) end
    if recipe.crop then add(function(pixels) return crop_middle(recipe, pixels) end) end
  end
  add(transforms.ToTensor())
  add(transforms.Normalize(recipe.mean, recipe.std))
  return transforms.Compose(steps)
end

local function per_channel(kind) return arguments.either(kind, arguments.list_of(kind)) end

local MEAN, STD = per_channel(arguments.number), per_channel(arguments.positive)

local function scaled(numbers, factor)
  local result = {}
  for i, number in ipairs(tables.as_list(numbers)) do result[i] = number * factor end
  return result
end

local TIMM = {
  settings = {
    { "input_size", arguments.list_of(edits.side, 3), { 3, 224, 224 } },
    { "interpolation", arguments.one_of("box", "bilinear", "bicubic", "lanczos"), "bicubic" },
    { "crop_pct", arguments.positive, 0.875 },
    { "mean", MEAN, { 0.485, 0.456, 0.406 } },
    { "std", STD, { 0.229, 0.224, 0.225 } },
  },
  fixed = { crop_mode = "center", custom_load = false },
  harmless = [[tag architecture source url file hf_hub_id hf_hub_filename test_input_size test_crop_pct min_input_size
    fixed_input_size num_classes label_offset label_names label_descriptions pool_size test_pool_size first_conv
    classifier license description notes origin_url paper_name paper_ids]],
}

---@param config table A pretrained_cfg.
---@param subject string
---@return mx.models.Recipe
function preprocessor.from_timm(config, subject)
  local s = configuration.settings(config, TIMM, subject)
  local channels, height, width = table.unpack(s.input_size)
  if channels ~= 3 or height ~= width then
    errors.raise("%s has input_size = %s, but only a square in colour is supported", subject, errors.show(s.input_size))
  end
  return {
    resize = { shortest_edge = math.floor(width / s.crop_pct) },
    crop = square(width),
    rounds_to_even = true,
    filter = s.interpolation,
    mean = scaled(s.mean, 1),
    std = scaled(s.std, 1),
  }
end

local FILTERS = { "lanczos", "bilinear", "bicubic", "box" } -- By Pillow's numbers.
local BOTH_SIDES = arguments.table_of { height = edits.side, width = edits.side }
local ONE_SIDE = arguments.table_of { shortest_edge = edits.side }
local CROP_SIZE = arguments.kind("a side, or a height and a width", function(x)
  return edits.side.accepts(x) or BOTH_SIDES.accepts(x) and #tables.sorted_keys(x) == 2
end)
local SIZE = arguments.kind("a side, a shortest_edge, or a height and a width", function(x)
  return CROP_SIZE.accepts(x) or ONE_SIDE.accepts(x) and #tables.sorted_keys(x) == 1
end)

local CLIP_MEAN, CLIP_STD = { 0.48145466, 0.4578275, 0.40821073 }, { 0.26862954, 0.26130258, 0.27577711 }

---The defaults of transformers' classes.
local KINDS = {
  ViT = { size = 224, is_square = true, resample = 2 },
  DeiT = { size = 256, is_square = true, crops = true },
  Bit = { size = 224, crops = true, mean = CLIP_MEAN, std = CLIP_STD },
  ConvNext = { size = 384, crop_pct = 224 / 256 },
}
local CONVNEXT_SQUASHES_FROM = 384

---@param config table
---@param subject string
---@param usual string The family's kind.
---@return table settings
local function read_settings(config, subject, usual)
  local class = config.image_processor_type or config.feature_extractor_type or usual
  local kind = KINDS[tostring(class):gsub("ImageProcessor%a*$", ""):gsub("FeatureExtractor$", "")]
  if not kind then
    local known = table.concat(tables.sorted_keys(KINDS), ", ")
    errors.raise("%s is for a %s, but only those of %s are supported", subject, class, known)
  end
  return configuration.settings(config, {
    settings = {
      { "do_resize", arguments.boolean, true },
      { "size", SIZE, kind.size },
      { "default_to_square", arguments.boolean, kind.is_square or false },
      { "resample", arguments.between(1, #FILTERS), kind.resample or 3 },
      { "do_center_crop", arguments.boolean, kind.crops or false },
      { "crop_size", CROP_SIZE, 224 },
      { "do_rescale", arguments.boolean, true },
      { "rescale_factor", arguments.positive, 1 / 255 },
      { "do_normalize", arguments.boolean, true },
      { "image_mean", MEAN, kind.mean or 0.5 },
      { "image_std", STD, kind.std or 0.5 },
      kind.crop_pct and { "crop_pct", arguments.positive, kind.crop_pct },
    },
    fixed = { do_pad = false, data_format = "channels_first" },
    harmless = [[image_processor_type feature_extractor_type processor_class do_convert_rgb disable_grouping
      return_tensors _processor_class _valid_processor_keys]],
  }, subject)
end

---@param config table A preprocessor_config.json.
---@param subject string
---@param usual string The kind of processor, if the file names none.
---@return mx.models.Recipe
function preprocessor.from_transformers(config, subject, usual)
  local s = read_settings(config, subject, usual)
  local size, crop = s.size, type(s.crop_size) == "number" and square(s.crop_size) or s.crop_size
  if type(size) == "number" then size = s.default_to_square and square(size) or { shortest_edge = size } end
  local recipe = { resize = s.do_resize and size, crop = s.do_center_crop and crop, filter = FILTERS[s.resample] }
  if s.crop_pct and s.do_resize then -- ConvNeXt's size is that of a crop, which is this share of the resized image.
    configuration.expect(config, { do_center_crop = false }, subject)
    local side = size.shortest_edge or errors.raise("%s has a size that lacks shortest_edge", subject)
    recipe.crop = side < CONVNEXT_SQUASHES_FROM and square(side)
    recipe.resize = recipe.crop and { shortest_edge = math.floor(side / s.crop_pct) } or square(side)
  end
  local factor = 1 / (255 * (s.do_rescale and s.rescale_factor or 1))
  recipe.mean = scaled(s.do_normalize and s.image_mean or 0, factor)
  recipe.std = scaled(s.do_normalize and s.image_std or 1, factor)
  return recipe
end

---Has a preprocessor_config.json give squares of another side, which show the same part of an image.
---@param config table
---@param recipe mx.models.Recipe What it gives so far.
---@param side integer
function preprocessor.set_side(config, recipe, side)
  config.do_resize = true
  if config.crop_pct then
    config.size = { shortest_edge = side }
  elseif recipe.crop and recipe.resize then
    config.size, config.crop_size = {}, square(side)
    for key, length in pairs(recipe.resize) do
      config.size[key] = length * side // (recipe.crop[key] or recipe.crop.width)
    end
  else
    config.size, config.do_center_crop = square(side), false
  end
end

return preprocessor
