-- Runs the steps of image transforms. The edits at the start can go to C's threads, and a conversion at the end can be
-- done for a whole batch, so a chain holds those apart from what lies between.
local Object = require "mx.internal.class"
local core = require "mx.core"
local edits = require "mx.image.edits"
local errors = require "mx.internal.errors"
local nd = require "mx.nd"

---@class mx.Step One of: an edit; a function; or the conversion to float32, with maybe a normalisation.
---@field name string
---@field edit? mx.Edit
---@field fn? fun(image: any): any
---@field mean? number[]
---@field std? number[]

local TO_TENSOR = { name = "ToTensor" }

local IS_SAMPLE_TYPE = { uint8 = true, int32 = true } -- Of 8 and of 16 bits.

local function is_image(x) return core.is_array(x) and IS_SAMPLE_TYPE[x.dtype] and x.ndim == 3 end

local function to_batch(images, step)
  return core.images_to_tensor(step.name, images, step.mean or { 0 }, step.std or { 1 })
end

local function by_channel(numbers, x)
  return nd.array(numbers, { dtype = x.dtype, ctx = x.ctx }):reshape { -1, 1, 1 }
end

local function convert(x, step)
  if is_image(x) then return to_batch({ x }, step)[1] end
  if x.ndim ~= 3 and x.ndim ~= 4 then
    errors.raise("%s: expected an image, or a batch of them, got %s", step.name, errors.shape(x.shape))
  end
  if x.dtype == "uint8" then x = x:transpose { 0, 3, 1, 2 } / 255 end
  return step.mean and (x - by_channel(step.mean, x)) / by_channel(step.std, x) or x
end

---@param steps mx.Step[]
---@param x any
---@return any
local function run(steps, x)
  for _, step in ipairs(steps) do
    if step.fn then
      x = step.fn(x)
    elseif not (is_image(x) or core.is_array(x) and (x.dtype == "uint8" or step.mean)) then
      local got = core.is_array(x) and x.dtype .. " " .. errors.shape(x.shape) or errors.show(x)
      local advice = "it must come before whatever makes floats"
      errors.raise("%s: expected a uint8 image of (height, width, channels), got %s; %s", step.name, got, advice)
    elseif step.edit then
      x = core.edit_image(step.name, x, { step.edit }, edits.seed_for { step.edit })
    else
      x = convert(x, step)
    end
  end
  return x
end

---@class mx.Chain: mx.Object
---@field steps mx.Step[]
---@field edits mx.Edit[] The first steps.
---@field middle mx.Step[]
---@field last mx.Step Converts what is still an image by then.
---@overload fun(steps: mx.Step[]): mx.Chain
local Chain = Object:extend "Chain"
Chain.run = run

function Chain:init(steps)
  self.steps, self.edits, self.last = steps, {}, TO_TENSOR
  for i, step in ipairs(steps) do
    if not step.edit then break end
    self.edits[i] = step.edit
  end
  local rest = table.move(steps, #self.edits + 1, #steps, 1, {})
  local first = rest[1] and not rest[1].fn and not rest[1].mean and 2 or 1 -- Past a ToTensor.
  if #rest < first or #rest == first and rest[first].mean then self.last, rest = rest[first] or TO_TENSOR, {} end
  self.middle = rest
end

---Takes an image that has had its edits through the other steps.
---@param image mx.NDArray
---@return any
function Chain:finish(image)
  local x = run(self.middle, image)
  local is_unconverted = is_image(x) and (x.dtype == "uint8" or x.dtype == image.dtype) -- Not a cast to int32.
  return is_unconverted and convert(x, self.last) or x
end

---The same for images of one size, if no steps lie in the middle.
---@param images mx.NDArray[]
---@return mx.NDArray
function Chain:finish_batch(images) return to_batch(images, self.last) end

return Chain
