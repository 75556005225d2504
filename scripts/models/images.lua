-- How timm's models expect their images, as the `pretrained_cfg` of a config.json says.
local transforms = mx.data.transforms

local images = {}

---@param cfg table
---@param steps (mx.Transform|function)[]
---@return mx.Transform
local function then_normalize(cfg, steps)
  local normalize = transforms.Normalize(cfg.mean, cfg.std)
  return transforms.Compose { transforms.Compose(steps), transforms.ToTensor(), normalize }
end

---@param cfg table
---@return integer
local function side_of(cfg)
  local channels, height, width = table.unpack(cfg.input_size)
  if channels == 3 and height == width then return width end
  error(("expected a model whose input_size is a square in colour, got %s"):format(mx.json.encode(cfg.input_size)), 0)
end

---The middle of the image, with the same pixels as timm takes.
---@param config table
---@return mx.Transform
function images.for_testing(config)
  local cfg = config.pretrained_cfg
  local side = side_of(cfg)
  if (cfg.crop_mode or "center") ~= "center" then
    error(("expected a model whose crop_mode is center, got %s"):format(cfg.crop_mode), 0)
  end
  local function margin(length) return (length - side) // 2 + ((length - side) % 4 == 3 and 1 or 0) end -- Half to even.
  local function crop(image) return mx.image.fixed_crop(image, margin(image.shape[2]), margin(#image), side, side) end
  return then_normalize(cfg, { transforms.Resize(math.floor(side / cfg.crop_pct), true, cfg.interpolation), crop })
end

---A random part, mirrored half the time.
---@param config table
---@return mx.Transform
function images.for_training(config)
  local cfg = config.pretrained_cfg
  local side = side_of(cfg)
  local crop = transforms.RandomResizedCrop(side, { scale = { 0.4, 1 }, interpolation = cfg.interpolation })
  return then_normalize(cfg, { crop, transforms.RandomFlipLeftRight() })
end

return images
