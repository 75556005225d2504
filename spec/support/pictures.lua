-- The images of spec/fixtures/images, and the pixels that Pillow found in them.
local mx = require "mx"
local shell = require "spec.support.shell"

local pictures = { expected = {} }

function pictures.path(name) return "spec/fixtures/images/" .. name end

function pictures.bytes(name) return shell.read(pictures.path(name)) end

local cases, position = pictures.bytes "pillow.bin", 1
while position <= #cases do
  local name, height, width, channels, first = ("<zI2I2I2"):unpack(cases, position)
  position = first + height * width * channels
  local elements = mx.nd.array({ cases:byte(first, position - 1) }, { dtype = "uint8" })
  pictures.expected[name] = elements:reshape { height, width, channels }
end

-- The largest difference between two images of one shape.
function pictures.distance(a, b)
  assert(table.concat(a.shape, " ") == table.concat(b.shape, " "), "the shapes differ")
  return (a:astype "float32" - b:astype "float32"):abs():max():item()
end

-- Fills a scratch folder with `count` noisy PNG files in three classes, "a/01.png" and so on, and lists their pixels.
function pictures.fill(folder, count, has_one_size)
  local images = {}
  for i = 1, count do
    local class = ("abc"):sub((i - 1) * 3 // count + 1):sub(1, 1)
    local shape = has_one_size and { 6, 8, 3 } or { 12 + i % 3, 20 - i % 7, 3 }
    require "lfs".mkdir(folder(class))
    images[i] = mx.nd.random.randint(0, 256, { shape = shape }):astype "uint8"
    shell.write(folder(("%s/%02d.png"):format(class, i)), mx.image.imencode(images[i], ".png"))
  end
  return images
end

-- An image as data sets give it.
function pictures.tensor(image) return image:transpose { 2, 0, 1 } / 255 end

return pictures
