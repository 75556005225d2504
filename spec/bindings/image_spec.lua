require "spec.support.assertions"
local mx = require "mx"
local pictures = require "spec.support.pictures"
local shell = require "spec.support.shell"
local nd, image, distance = mx.nd, mx.image, pictures.distance

local color = image.imread(pictures.path "color.png")

describe("mx.image.imread", function()
  for case, expected in pairs(pictures.expected) do
    local name, colors = case:match "^(.*%.%a%ag)%.(%a+)$"
    if name then
      it(("reads %s as Pillow does (%s)"):format(name, colors), function()
        local actual = image.imread(pictures.path(name), ({ rgb = 1, grey = 0, stored = -1 })[colors])
        assert.equal("uint8", actual.dtype)
        assert.equal(0, distance(expected, actual))
      end)
    end
  end

  it("can ignore the orientation, and give BGR", function()
    assert.same({ 3, 5, 3 }, { table.unpack(image.imread(pictures.path "turned_6.jpg", { orient = false }).shape) })
    assert.equal(0, distance(color:flip(2), image.imread(pictures.path "color.png", { to_rgb = false })))
  end)

  it("decodes a string or an array of bytes", function()
    local bytes = pictures.bytes "color.png"
    assert.equal(0, distance(color, image.imdecode(bytes)))
    assert.equal(0, distance(color, image.imdecode(nd.array({ bytes:byte(1, -1) }, { dtype = "uint8" }))))
  end)

  it("reads a file that lacks only its ending, and refuses one that is cut anywhere before", function()
    for name, ending in pairs { ["color.jpg"] = 2, ["progressive.jpg"] = 2, ["palette.png"] = 19, ["deep.png"] = 19 } do
      local bytes, expected = pictures.bytes(name), pictures.expected[name .. ".rgb"]
      for length = 0, #bytes - 1 do
        local is_read, pixels = pcall(image.imdecode, bytes:sub(1, length))
        if length >= #bytes - ending then assert(is_read, pixels) end
        if is_read then assert.equal(0, distance(expected, pixels), name .. length) end
      end
    end
  end)

  it("refuses a file whose end is filler", function()
    for _, name in ipairs { "color.jpg", "progressive.jpg", "color.png" } do
      local bytes = pictures.bytes(name):sub(1, -60) .. ("\0"):rep(4096)
      assert.fails_with(function() image.imdecode(bytes) end, name:find "jpg" and "cut short" or "damaged")
    end
  end)

  it("gives the places in a palette, or the levels of grey, on request", function()
    local mask = image.imread(pictures.path "ids_palette.png", { indices = true })
    assert.same({ "uint8", { { { 0 }, { 1 }, { 2 } }, { { 3 }, { 4 }, { 5 } } } }, { mask.dtype, mask:totable() })
    local bits = image.imread(pictures.path "bilevel.png", { indices = true })
    assert.equal(0, distance(pictures.expected["bilevel.png.grey"] / 255, bits))
    for _, name in ipairs { "color.png", "color.jpg" } do
      assert.fails_with(function() image.imread(pictures.path(name), { indices = true }) end, name, "palette or grey")
    end
  end)

  it("refuses to drop an alpha channel that holds the whole picture", function()
    local strokes = image.imencode(nd.array({ { { 0, 0 }, { 0, 255 } } }, { dtype = "uint8" }), ".png")
    assert.fails_with(function() image.imdecode(strokes) end, "alpha", "flag = -1")
    local blank = image.imencode(nd.array({ { { 0, 255 }, { 0, 255 } } }, { dtype = "uint8" }), ".png")
    assert.same({ { { 0 }, { 0 } } }, image.imdecode(blank, 0):totable())
  end)

  it("survives damage anywhere, and prints nothing", function()
    local result = shell.run({ shell.mxlua, "-" }, [[
      math.randomseed(1)
      local names = "progressive.jpg cmyk.jpg turned_5.jpg turned_8.png deep.png xmp.jpg raw_profile.png"
      for name in names:gmatch "%S+" do
        local bytes = io.open("spec/fixtures/images/" .. name):read "a"
        for _ = 1, 200 do
          local at = math.random(#bytes)
          pcall(mx.image.imdecode, bytes:sub(1, at - 1) .. string.char(math.random(0, 255)) .. bytes:sub(at + 1))
        end
      end]])
    assert.same({ status = 0, out = "", err = "" }, result)
  end)

  it("names the file and the cause", function()
    local folder <close> = shell.scratch()
    local function read(bytes) return function() image.imread(shell.write(folder "cat.jpg", bytes)) end end
    local jpeg = pictures.bytes "color.jpg"
    assert.fails_with(read(jpeg:sub(1, -40)), folder "cat.jpg", "cut short")
    assert.fails_with(read "RIFF....WEBPVP8 ", folder "cat.jpg", "expected a JPEG or PNG image, got a WebP image")
    assert.fails_with(read "", "an empty file")
    local frame = jpeg:find("\xff\xc0", 1, true)
    local huge = jpeg:sub(1, frame + 4) .. "\xf0\0\xf0\0" .. jpeg:sub(frame + 9)
    assert.fails_with(read(huge), "61440 x 61440", "268435456")
    assert.fails_with(function() image.imread(folder "dog.png") end, "dog.png", "No such file")
  end)
end)

describe("mx.image.imwrite", function()
  it("keeps every bit in PNG, and is close in JPEG", function()
    local folder <close> = shell.scratch()
    local alpha = pictures.expected["alpha.png.stored"]
    image.imwrite(folder "a.PNG", alpha)
    assert.equal(0, distance(alpha, image.imread(folder "a.PNG", -1)))
    assert.equal(pictures.bytes "color.jpg", image.imencode(color, ".jpg", 75)) -- As Pillow wrote it.
    local grey = nd.random.randint(0, 256, { shape = { 300, 300, 1 } }):astype "uint8"
    assert.is_true(distance(grey, image.imdecode(image.imencode(grey, { quality = 100 }), 0)) <= 2)
    assert.fails_with(function() image.imwrite(folder "a.jpg", alpha) end, "1 or 3 channels", "got 4")
    assert.fails_with(function() image.imwrite(folder "a.gif", alpha) end, "expected .jpg, .jpeg or .png")
    assert.fails_with(function() image.imencode(alpha / 255) end, "uint8", "float32 (17, 23, 4)")
  end)
end)

describe("images of 16 bits", function()
  local steps = nd.array({ { { 0 }, { 1 }, { 2 } }, { { 3 }, { 4 }, { 5 } } }, { dtype = "int32" })
  local ramp = steps * 13107

  it("are read as int32 with a flag of -1, and otherwise keep their high byte", function()
    local stored = image.imread(pictures.path "ramp_16.png", -1)
    assert.same({ "int32", ramp:totable() }, { stored.dtype, stored:totable() })
    assert.equal(0, distance(steps * 51, image.imread(pictures.path "ids_16.png", -1)))
    assert.equal(0, distance(steps * 51, image.imread(pictures.path "ramp_16.png", 0)))
    local deep = image.imread(pictures.path "deep.png", -1)
    assert.equal(0, distance(pictures.expected["deep.png.rgb"], (deep / 256):floor()))
  end)

  it("are not turned all black", function()
    assert.fails_with(function() image.imread(pictures.path "ids_16.png") end, "ids_16.png", "16-bit", "flag = -1")
  end)

  it("are written whole, or refused", function()
    for channels = 1, 4 do
      local noise = nd.random.randint(0, 65536, { shape = { 3, 5, channels }, dtype = "int32" })
      assert.equal(0, distance(noise, image.imdecode(image.imencode(noise, ".png"), -1)))
    end
    assert.fails_with(function() image.imencode(ramp, ".jpg") end, "uint8 for JPEG")
    assert.fails_with(function() image.imencode(ramp + 1, ".png") end, "0 to 65535, got 65536")
    assert.fails_with(function() image.imencode(ramp - 1, ".png") end, "0 to 65535, got -1")
  end)

  it("are resized as floats and as bytes are", function()
    assert.equal(0, distance(ramp:take(nd.array { 0, 0, 1, 1, 2, 2 }, { axis = 1 }), image.imresize(ramp, 6, 2, 0)))
    local deep = color:astype "int32" * 257
    for interp = 1, 4 do
      local exact = image.imresize(deep:astype "float64", 15, 30, interp):clip(0, 65535)
      assert.is_true(distance(exact, image.imresize(deep, 15, 30, interp)) < 0.6)
    end
    local resized = image.imresize(deep, 40, 17, "bicubic")
    assert.is_true(distance(pictures.expected["bicubic_40x17.rgb"], resized / 257) < 0.6)
  end)

  it("go through a data set's transforms, and come out from 0 to 1", function()
    local transforms = mx.data.transforms
    local edits = transforms.Compose { transforms.RandomFlipLeftRight(1), transforms.RandomCrop({ 5, 4 }, 1) }
    local expected = { { { 0, 0, 0, 0, 0 }, { 0, 0.4, 0.2, 0, 0 }, { 0, 1, 0.8, 0.6, 0 }, { 0, 0, 0, 0, 0 } } }
    local set = mx.data.ImageListDataset(pictures.path "", { { 0, "ramp_16.png" } }, { flag = -1, transform = edits })
    assert.close(expected, (set:get(1)))
    assert.close(expected, transforms.ToTensor()(edits(ramp)))
    local batches = {}
    for batch in mx.data.DataLoader(set, 1):batches() do batches[#batches + 1] = batch:totable() end
    assert.close({ { expected } }, nd.array(batches))
  end)
end)

describe("mx.image.color_normalize", function()
  it("takes the image by name too", function()
    assert.close({ 1, 2 }, mx.image.color_normalize { src = mx.nd.array { 3, 5 }, mean = 1, std = 2 })
  end)
end)

describe("resizing and cropping", function()
  local mxnet = nd.load(pictures.path "mxnet.params")

  it("gives Pillow's bits with a named filter", function()
    for _, filter in ipairs { "box", "bilinear", "bicubic", "lanczos" } do
      for _, size in ipairs { { 7, 5 }, { 15, 30 }, { 40, 17 }, { 20, 6 } } do
        local case = ("%s_%dx%d.rgb"):format(filter, size[1], size[2])
        assert.equal(0, distance(pictures.expected[case], image.imresize(color, size[1], size[2], filter)), case)
      end
    end
  end)

  it("is within 1 of MXNet with a numbered one", function()
    for interp = 0, 4 do
      for _, size in ipairs { { 7, 5 }, { 15, 30 }, { 40, 19 } } do
        local case = ("imresize %d %d %d"):format(interp, size[1], size[2])
        assert.is_true(distance(mxnet[case], image.imresize(color, size[1], size[2], interp)) <= 1, case)
      end
    end
    assert.is_true(distance(mxnet.resize_short, image.resize_short(color, 10)) <= 1)
    assert.is_true(distance(mxnet["center_crop large"], (image.center_crop(color, { 30, 20 }, 9))) <= 1)
  end)

  it("keeps a flat image flat, at any size and with any number of channels", function()
    math.randomseed(2)
    local interps = { 0, 1, 2, 3, 4, 9, 10, "box", "bilinear", "bicubic", "lanczos" }
    local function side() return math.random(1 << math.random(0, 7)) end
    for _ = 1, 300 do
      local pixel = nd.random.randint(0, 256, { shape = { 1, 1, math.random(6) } }):astype "uint8"
      local width, height, interp = side(), side(), interps[math.random(#interps)]
      local resized = image.imresize(pixel:tile { side(), side(), 1 }, width, height, interp)
      assert.equal(0, distance(pixel:tile { height, width, 1 }, resized))
    end
  end)

  it("crops the middle, or a box that it reports", function()
    local middle, box = image.center_crop(color, { 10, 6 })
    assert.same({ 0, { 6, 5, 10, 6 } }, { distance(mxnet.center_crop, middle), box })
    assert.equal(0, distance(middle, (image.center_crop(color:astype "float32", { 10, 6 }))))
    mx.random.seed(3)
    local corners = {}
    for _ = 1, 60 do
      local part, at = image.random_crop(color, { 21, 16 })
      corners[at[1] + 3 * at[2] + 1] = true
      assert.equal(0, distance(color[{ { at[2] + 1, at[2] + 16 }, { at[1] + 1, at[1] + 21 } }], part))
      part, at = image.random_size_crop(color, 8, { 0.25, 0.5 }, { 1, 2 })
      assert.is_true(at[3] >= at[4] and math.abs(at[3] * at[4] / (23 * 17) - 0.375) < 0.17)
      assert.equal(0, distance(image.fixed_crop(color, at[1], at[2], at[3], at[4], 8), part))
    end
    assert.same({ true, true, true, true, true, true }, corners)
  end)

  it("normalises into a new array", function()
    local pixel = nd.array({ { { 10, 20, 250 } } }, { dtype = "uint8" })
    assert.close({ { { -5, 0, 10 } } }, image.color_normalize(pixel, 20, { 2, 1, 23 }))
  end)

  it("explains a wrong argument", function()
    assert.fails_with(function() image.imresize(color, 0, 5) end, "imresize: 'w' expects an integer from 1")
    assert.fails_with(function() image.imresize(color, 60000, 60000) end, "imresize", "60000 x 60000")
    assert.fails_with(function() image.imresize(color, 5, 5, "cubic") end, "'bicubic'")
    assert.fails_with(function() image.fixed_crop(color, 20, 0, 4, 4) end, "4 x 4 at (20, 0)", "23 x 17")
    assert.fails_with(function() image.resize_short(nd.zeros { 0, 4, 3 }, 5) end, "got 4 x 0")
  end)
end)
