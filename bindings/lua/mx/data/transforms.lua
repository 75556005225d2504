-- mx.data.transforms: Gluon's transforms of images. Up to ToTensor, those are uint8 (height, width, channels).
local Chain = require "mx.data.chain"
local Object = require "mx.internal.class"
local arguments = require "mx.internal.arguments"
local core = require "mx.core"
local edits = require "mx.image.edits"
local nd = require "mx.nd"
local tables = require "mx.internal.tables"

---Call one with an image, or give it to a data set's `transform_first`.
---@class mx.Transform: mx.Object
---@field _steps mx.Step[]
local Transform = Object:extend "Transform"

function Transform:__call(image) return Chain.run(self._steps, image) end

---@class mx.transforms
---@field [string] fun(...): mx.Transform
local transforms = { Transform = Transform --[[@as any]] }

---@param name string
---@param signature mx.Argument[]
---@param describe fun(given: table): table[] Gives the steps.
local function define(name, signature, describe)
  local class = Transform:extend(name)
  function class:init(...)
    self._steps = describe((arguments.read(name, signature, ...)))
    for _, step in ipairs(self._steps) do step.name = step.name or name end
  end

  transforms[name] = class
end

local function steps_of(list)
  local steps = {}
  for _, item in ipairs(list) do
    local more = Transform:has_instance(item) and item._steps or { { fn = item } }
    table.move(more, 1, #more, #steps + 1, steps)
  end
  return steps
end

local LIST = { "transforms", arguments.list_of(arguments.callable), {} }
local SIZE, INTERPOLATION = { "size", edits.size }, { "interpolation", edits.interp, 1 }
local PROBABILITY = { "p", arguments.fraction, 0.5 }

define("Compose", { LIST }, function(given) return steps_of(given.transforms) end)

define("RandomApply", { { "transforms", arguments.either(arguments.callable, LIST[2]) }, PROBABILITY }, function(given)
  local steps = steps_of(arguments.callable.accepts(given.transforms) and { given.transforms } or given.transforms)
  return { { fn = function(x) return nd.random.uniform():item() < given.p and Chain.run(steps, x) or x end } }
end)

define("Resize", { SIZE, { "keep_ratio", arguments.boolean, false }, INTERPOLATION }, function(given)
  local kind = given.keep_ratio and type(given.size) == "number" and "resize_short" or "resize"
  return { { edit = edits.of_size[kind](given.size, given.interpolation) } }
end)

define("CenterCrop", { SIZE, INTERPOLATION }, function(given)
  return { { edit = edits.of_size.center_crop(given.size, given.interpolation) } }
end)

define("RandomCrop", { SIZE, { "pad", edits.offset, 0 }, INTERPOLATION }, function(given)
  local steps = { { edit = edits.of_size.random_crop(given.size, given.interpolation) } }
  if given.pad > 0 then table.insert(steps, 1, { edit = edits.of_size.pad(given.pad) }) end
  return steps
end)

local SCALE, RATIO = { "scale", edits.range, { 0.08, 1 } }, { "ratio", edits.range, { 3 / 4, 4 / 3 } }

define("RandomResizedCrop", { SIZE, SCALE, RATIO, INTERPOLATION }, function(given)
  return { { edit = edits.random_size_crop(given.size, given.scale, given.ratio, given.interpolation) } }
end)

local BOX = { { "x", edits.offset }, { "y", edits.offset }, { "width", edits.side }, { "height", edits.side } }

define("CropResize", tables.join(BOX, { { "size", edits.size, false }, INTERPOLATION }), function(given)
  local box = { given.x, given.y, given.width, given.height }
  return { { edit = edits.fixed_crop(box, given.size, given.interpolation) } }
end)

define("RandomFlipLeftRight", { PROBABILITY }, function(given) return { { edit = edits.flip(true, given.p) } } end)
define("RandomFlipTopBottom", { PROBABILITY }, function(given) return { { edit = edits.flip(false, given.p) } } end)

define("ToTensor", {}, function() return { {} } end)

local function per_channel(kind)
  return arguments.kind(kind.name .. ", or one for each channel", function(x)
    if core.is_array(x) then x = x:totable() end
    return kind.accepts(x) or arguments.list_of(kind).accepts(x) and #x > 0
  end)
end

local function as_list(x)
  return core.is_array(x) and x:reshape { -1 }:totable() or tables.as_list(x)
end

local MOMENTS = { { "mean", per_channel(arguments.number), 0 }, { "std", per_channel(arguments.positive), 1 } }

define("Normalize", MOMENTS, function(given) return { { mean = as_list(given.mean), std = as_list(given.std) } } end)

define("Cast", { { "dtype", arguments.string, "float32" } }, function(given)
  return { { fn = function(x) return x:astype(given.dtype) end } }
end)

for _, quality in ipairs { "Brightness", "Contrast", "Saturation", "Hue" } do
  local name = quality:lower()
  define("Random" .. quality, { { name, arguments.amount } }, function(given)
    local least, most = math.max(0, 1 - given[name]), 1 + given[name]
    return { { fn = function(x) return nd.image["random_" .. name](x, least, most) end } }
  end)
end

local JITTER = {}
for i, name in ipairs { "brightness", "contrast", "saturation", "hue" } do JITTER[i] = { name, arguments.amount, 0 } end

define("RandomColorJitter", JITTER, function(given)
  return { { fn = function(x) return nd.image.random_color_jitter(x, given) end } }
end)

define("RandomLighting", { { "alpha", arguments.amount } }, function(given)
  return { { fn = function(x) return nd.image.random_lighting(x, given.alpha) end } }
end)

return transforms
