-- Turns the files that `run` and `convert --samples` are given into batches that fit a model.
local checkpoint = require "vm.tools.support.checkpoint"
local errors = require "mx.internal.errors"
local mx = require "mx"
local words = require "vm.tools.support.words"

local nd = mx.nd

local samples = {
  SIZE = { "size", "", "scale and crop images to this side, or to WIDTHxHEIGHT", value = "SIZE" },
  BGR = { "bgr", false, "put blue first, as OpenCV does" },
  SCALE = { "scale", "1", "a number such as 1/255, or one for each channel", value = "N" },
  MEAN = { "mean", "0", "a number, one for each channel, or a file with a mean image", value = "N" },
  STD = { "std", "1", "a number, or one for each channel", value = "N" },
}

local IS_IMAGE = { [".jpg"] = true, [".jpeg"] = true, [".png"] = true }
local BILINEAR, BY_AREA = 1, 3
local LARGEST_UNSCALED = 320 -- A classifier that takes any size was still trained on small images.

---@class tools.Slot
---@field model tools.Model
---@field name string Of the input.
---@field shapes table<string, integer[]> Of the other inputs.
---@field guess integer[]? The image size that was worked out for an earlier file.

local function try(slot, shape)
  return slot.model:try(setmetatable({ [slot.name] = shape }, { __index = slot.shapes }))
end

---@return integer[] shape The first candidate that the model takes.
local function first_fit(slot, path, candidates)
  for _, shape in ipairs(candidates) do
    if try(slot, shape) then return shape end
  end
  local shape = candidates[1]
  return errors.raise("'%s', as %s, does not fit the model: %s", path, errors.shape(shape), select(2, try(slot, shape)))
end

local function is_image(path)
  local file <close> = io.open(path, "rb")
  local head = file and file:read(4) or ""
  return head == "\x89PNG" or head:find "^\xFF\xD8\xFF" or IS_IMAGE[words.extension(path)]
end

local function image_shape(slot, path, width, height, is_required)
  local candidates = { { 1, 3, height, width }, { 1, 1, height, width } }
  for _, shape in ipairs(is_required and {} or candidates) do
    local outputs = try(slot, shape)
    if outputs and (#outputs[1] > 2 or math.max(width, height) <= LARGEST_UNSCALED) then return shape end
  end
  if not is_required and not slot.guess then
    slot.guess = slot.model:guess_image(slot.name, slot.shapes)
    local side = slot.guess and slot.guess[4]
    if side then io.stderr:write(("scaling images to %d x %d; --size sets that\n"):format(side, side)) end
  end
  if slot.guess then return slot.guess end
  if try(slot, candidates[1]) then return candidates[1] end
  local channels = (slot.model:guess_image(slot.name, slot.shapes) or candidates[1])[2]
  return first_fit(slot, path, { candidates[channels == 3 and 1 or 2], candidates[2] })
end

---Scales the largest part of the middle that has the right proportions.
local function read_image(slot, path, flags)
  local image = mx.image.imread(path)
  local size = flags.size ~= "" and words.lengths("--size", flags.size)
  if size and size[3] then words.refuse("--size expects a side or WIDTHxHEIGHT, got %s", errors.show(flags.size)) end
  local width, height = image.shape[2], image.shape[1]
  local shape = image_shape(slot, path, size and size[1] or width, size and size[#size] or height, size)
  if shape[2] == 1 then image = mx.image.imread(path, 0) end
  local zoom = math.min(width / shape[4], height / shape[3])
  local w, h = math.max(math.floor(shape[4] * zoom + 0.5), 1), math.max(math.floor(shape[3] * zoom + 0.5), 1)
  local filter = zoom > 1 and BY_AREA or BILINEAR
  image = mx.image.fixed_crop(image, (width - w) // 2, (height - h) // 2, w, h, { shape[4], shape[3] }, filter)
  local batch = image:transpose { 2, 0, 1 }:expand_dims(0)
  return flags.bgr and batch:reverse { axis = 1 } or batch
end

local function only_array(path)
  local loaded = nd.load(path)
  if type(loaded) ~= "table" then return loaded end
  local key, array = next(loaded)
  if not array or next(loaded, key) then errors.raise("expected exactly one array in '%s'", path) end
  return array
end

---It may lack the batch axis or the channels, or hold an image in each row.
local function read_array(slot, path, flags)
  local array = samples.read_plain(path)
  local shape = { table.unpack(array.shape) }
  if array.size == 0 then errors.raise("'%s' holds no numbers", path) end
  if flags.shape ~= "" then
    array = array:reshape(words.lengths("--shape", flags.shape, true))
    return array:reshape(first_fit(slot, path, { array.shape }))
  end
  local candidates = { shape, { 1, table.unpack(shape) } }
  if #shape == 2 then candidates[3] = { 1, 1, shape[1], shape[2] } end
  if #shape == 3 then candidates[3] = { shape[1], 1, shape[2], shape[3] } end
  for _, channels in ipairs(#shape <= 2 and { 1, 3 } or {}) do
    local side = math.tointeger(math.sqrt((shape[#shape] or 1) / channels))
    candidates[#candidates + 1] = side and { #shape == 2 and shape[1] or 1, channels, side, side }
  end
  return array:reshape(first_fit(slot, path, candidates))
end

---@param shape integer[]
---@return string lengths Those other than 1.
local function long_axes(shape)
  local lengths = {}
  for _, length in ipairs(shape) do lengths[#lengths + 1] = length ~= 1 and length or nil end
  return table.concat(lengths, ",")
end

---@return mx.NDArray|number operand That broadcasts over the batch.
local function per_channel(flag, text, batch)
  if text:find "[^%d.,/eE+-]" and checkpoint.kind_of(text) then
    local array = only_array(text):astype "float32"
    local sample = { 1, table.unpack(batch.shape, 2) }
    local is_like = long_axes(array.shape) == long_axes(sample) or array.ndim == 1 and array.size * #batch == batch.size
    if is_like then return array:reshape(sample) end
    errors.raise("%s: expected an array like one sample of %s, got %s", flag, batch.shape, array.shape)
  end
  local numbers = words.numbers(flag, text)
  if #numbers == 1 then return numbers[1] end
  if #numbers ~= batch.shape[2] then
    words.refuse("%s has %d numbers, but the input is %s", flag, #numbers, errors.shape(batch.shape))
  end
  local shape = { 1, #numbers }
  for axis = 3, batch.ndim do shape[axis] = 1 end
  return nd.array(numbers):reshape(shape)
end

---@param slot tools.Slot
---@param path string
---@param flags table
---@return mx.NDArray batch
function samples.read(slot, path, flags)
  local batch = (is_image(path) and read_image or read_array)(slot, path, flags)
  if flags.scale == "1" and flags.mean == "0" and flags.std == "1" then return batch end
  batch = batch:astype(batch.dtype == "float64" and "float64" or "float32")
  local scale, mean = per_channel("--scale", flags.scale, batch), per_channel("--mean", flags.mean, batch)
  return (batch * scale - mean) / per_channel("--std", flags.std, batch)
end

---An input that is given by name is taken as it is.
---@param path string
---@return mx.NDArray
function samples.read_plain(path) return words.is_csv(path) and mx.io.read_csv(path) or only_array(path) end

return samples
