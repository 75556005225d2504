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

return pictures
