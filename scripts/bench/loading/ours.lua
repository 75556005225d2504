-- Our side of loading. It first writes the files, which compress about as well as ImageNet's photographs.
local serve = require "bench.protocol"
local workload, _, folder = ...
local nd, T = mx.nd, mx.data.transforms

local CLASSES, IMAGES_PER_CLASS = 16, 32

local function picture()
  local sum = 0
  for scale, weight in pairs { [125] = 0.55, [25] = 0.25, [5] = 0.12, [1] = 0.08 } do
    local noise = nd.random.randint(0, 256, { shape = { 375 // scale, 500 // scale, 3 } }):astype "uint8"
    sum = sum + weight * mx.image.imresize(noise, 500, 375)
  end
  return mx.image.imencode(sum:astype "uint8", ".jpg", 95)
end

for class = 1, CLASSES do
  assert(os.execute(("mkdir '%s/%02d'"):format(folder, class)))
  local bytes = mx.scope(picture)
  for i = 1, IMAGES_PER_CLASS do
    local file <close> = assert(io.open(("%s/%02d/%02d.jpg"):format(folder, class, i), "wb"))
    assert(file:write(bytes))
  end
end

local geometry = workload == "load_center" and { T.Resize(256, true, "bilinear"), T.CenterCrop(224) }
    or { T.RandomResizedCrop(224, { interpolation = "bilinear" }), T.RandomFlipLeftRight() }
local normalize = T.Normalize({ 0.485, 0.456, 0.406 }, { 0.229, 0.224, 0.225 })
local transform = T.Compose { T.Compose(geometry), T.ToTensor(), normalize }
local images = mx.data.ImageFolderDataset(folder):transform_first(transform)
local loader = mx.data.DataLoader(images, { batch_size = 32, shuffle = workload == "load_random" })

serve(function()
  local last
  for x in loader:batches() do last = x end
  return last
end)
