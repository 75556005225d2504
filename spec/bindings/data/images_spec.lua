require "spec.support.assertions"
local lfs = require "lfs"
local mx = require "mx"
local pictures = require "spec.support.pictures"
local shell = require "spec.support.shell"
local with_idx_images = require "spec.support.images"
local nd, data, image, T = mx.nd, mx.data, mx.image, mx.data.transforms
local tensor = pictures.tensor

local function whole(dataset, options) return data.DataLoader(dataset, #dataset, options):batches()() end

describe("mx.data.ImageFolderDataset", function()
  it("gives float32 batches in [0, 1], and labels by folder", function()
    local folder <close> = shell.scratch()
    local images = pictures.fill(folder, 6, true)
    local dataset = data.ImageFolderDataset(folder.path)
    local x, y = whole(dataset)
    assert.close(nd.stack(images):transpose { 0, 3, 1, 2 } / 255, x)
    assert.same({ { "a", "b", "c" }, { 0, 0, 1, 1, 2, 2 }, "int32" }, { dataset.synsets, y:totable(), y.dtype })
    assert.close(x[4], (dataset:get(4)))
    assert.close(x[{ { 5, 6 } }], (whole(dataset:shard(3, 2))))
    assert.same({ folder "b/03.png", 1 }, { table.unpack(dataset.items[3]) })
    assert.equal(1, whole(data.ImageFolderDataset(folder.path, { flag = 0 })).shape[2])
    local _, labels = whole(data.ImageFolderDataset(folder.path, { synsets = { "c", "other", "b", "a" } }))
    assert.same({ 3, 3, 2, 2, 0, 0 }, labels:totable())
  end)

  it("takes folders as people have them", function()
    local folder <close> = shell.scratch()
    for name in ("Zèbre cat cat/2020 cat/.thumbs .git __MACOSX empty"):gmatch "%S+" do lfs.mkdir(folder(name)) end
    for name, source in pairs {
      ["Zèbre/IMG 1.JPG"] = "cmyk.jpg",
      ["cat/b.Jpeg"] = "grey.jpg",
      ["cat/really a png.jpg"] = "palette.png",
      ["cat/2020/a.png"] = "alpha.png",
    } do shell.write(folder(name), pictures.bytes(source)) end
    local strays = "notes.txt cover.jpg cat/._b.jpg cat/Thumbs.db cat/.thumbs/a.jpg __MACOSX/a.jpg cat/c.webp"
    for name in strays:gmatch "%S+" do shell.write(folder(name), "rubbish") end
    lfs.link(folder "cat", folder "cat/2020/loop", true)
    local result = shell.run { shell.mxlua, "-e", ([[
      local images = mx.data.ImageFolderDataset %q
      local x, y = mx.data.DataLoader(images, 9):batches()()
      print(table.concat(images.synsets, " "), table.concat(x.shape, " "), table.concat(y:totable()))
    ]]):format(folder.path) }
    assert.equal("Zèbre cat empty\t4 3 17 23\t0111\n", result.out)
    assert.matches("leaving out 1 images .*cat/c.webp", result.err)
    assert.fails_with(function() data.ImageFolderDataset(folder "Zèbre") end, "for each class", "no folders")
    assert.fails_with(function() data.ImageFolderDataset(folder "dog") end, folder "dog", "No such file")
  end)

  it("names a bad image, and skips it if asked", function()
    local folder <close> = shell.scratch()
    pictures.fill(folder, 6, true)
    shell.write(folder "a/01.png", "")
    shell.write(folder "b/03.png", pictures.bytes "color.jpg":sub(1, 700))
    local dataset = data.ImageFolderDataset(folder.path)
    os.remove(folder "b/04.png")
    local iterate = data.DataLoader(dataset, 2):batches()
    assert.fails_with(iterate, folder "a/01.png", "an empty file", "skip_bad_images")
    assert.fails_with(iterate, folder "b/03.png", "cut short")
    assert.close(dataset:get(5), iterate()[1])
    assert.fails_with(function() dataset:get(4) end, folder "b/04.png", "No such file")
    for _, images in ipairs { dataset, dataset:transform_first(nd.negative) } do
      local skipped, labels = {}, {}
      local function note(message) skipped[#skipped + 1] = message:match "%d+.png" end
      local loader = data.DataLoader(images, 2, { skip_bad_images = note })
      for _, y in loader:batches() do labels[#labels + 1] = y:totable() end
      assert.same({ { "01.png", "03.png", "04.png" }, { { 0 }, { 2, 2 } } }, { skipped, labels })
    end
  end)

  it("names two images that differ in size", function()
    local folder <close> = shell.scratch()
    pictures.fill(folder, 3)
    local dataset = data.ImageFolderDataset(folder.path)
    assert.fails_with(function() whole(dataset) end, "01.png' is (13, 19, 3)", "02.png", "Resize")
  end)

  it("loads in memory that does not grow with the data set", function()
    local function peak(count)
      local folder <close> = shell.scratch()
      shell.write(folder "a.lst", ("0\t0\t%s/%s\n"):format(lfs.currentdir(), pictures.path "color.jpg"):rep(count))
      return tonumber(shell.run { shell.mxlua, "-e", ([[
        local images = mx.data.ImageListDataset(%q, "a.lst"):transform_first(mx.data.transforms.Resize(128))
        for x in mx.data.DataLoader(images, 4):batches() do x:sum() end
        print(mx.memory.stats().peak)]]):format(folder.path) }.out)
    end
    assert.is_true(peak(1200) < peak(300) + (4 << 20)) -- The images between the two take 170 MB.
  end)
end)

describe("mx.data.transforms", function()
  local color = pictures.expected["color.png.rgb"]
  local colors = data.ImageArrayDataset(nd.stack { color, color }, nd.array { 0, 1 })
  local MEAN, STD = { 0.5, 0.4, 0.3 }, { 0.2, 0.25, 0.5 }
  local function normal(x) return (x - nd.array(MEAN):reshape { 3, 1, 1 }) / nd.array(STD):reshape { 3, 1, 1 } end

  it("give the same in a loader, in a sample and when called, as mx.image does", function()
    local small = image.center_crop(image.resize_short(color, 12, "bicubic"), 9)
    local function check(expected, ...)
      local transform = T.Compose { ... }
      assert.close(expected, transform(color))
      assert.close(expected, (colors:transform_first(transform):get(1)))
      assert.close(expected, whole(colors:transform_first(transform))[2])
    end
    local to_tensor, normalize = T.ToTensor(), T.Normalize(MEAN, STD)
    check(normal(tensor(small)), T.Resize(12, true, "bicubic"), T.CenterCrop(9), to_tensor, normalize)
    check(tensor(image.imresize(color, 5, 4):flip(1)), T.Resize { 5, 4 }, T.RandomFlipLeftRight(1), to_tensor)
    check(normal(tensor(image.imresize(color:flip(0), 7, 7))), T.RandomFlipTopBottom(1), T.Resize(7), normalize)
    check(-tensor(image.fixed_crop(color, 2, 3, 8, 6, 4, 1)), T.CropResize(2, 3, 8, 6, 4), to_tensor, nd.negative)
    local function to_bgr(x) return x:flip(2) end
    check(tensor(image.center_crop(to_bgr(color), 30, 1)), to_bgr, T.CenterCrop(30), to_tensor)
    check(normal(tensor(color)), to_tensor, T.Cast "float64", normalize)
    local never, always = T.RandomApply(T.Resize(3), 0), T.RandomApply({ T.CenterCrop(9) }, 1)
    check(tensor(image.center_crop(color, 9)), never, always, to_tensor)
    local flat = image.center_crop(image.imresize(color, 20, 6, "lanczos"), { 9, 3 })
    check(tensor(flat), T.Resize({ 20, 6 }, false, "lanczos"), T.CenterCrop { 9, 3 }, to_tensor)
  end)

  it("pad with zeros before a random crop, and flip half of the time", function()
    local pair = nd.array({ { { { 255 }, { 51 } } } }, { dtype = "uint8" })
    local dots = data.ImageArrayDataset(pair:tile { 600, 1, 1, 1 }, nd.zeros { 600 })
    mx.random.seed(1)
    local shifted = whole(dots:transform_first(T.RandomCrop({ 2, 1 }, 1))):mean { axis = 0 }
    assert.close({ { { 1.2 / 9, 1.2 / 9 } } }, shifted, 0.05)
    assert.close({ { { 0.6, 0.6 } } }, whole(dots:transform_first(T.RandomFlipLeftRight())):mean { axis = 0 }, 0.06)
  end)

  it("change colours within their ranges", function()
    local grey = data.ImageArrayDataset(nd.full({ 50, 2, 2, 3 }, 100, { dtype = "uint8" }), nd.zeros { 50 })
    local function levels(transform) return whole(grey:transform_first(transform)) * 255 end
    mx.random.seed(1)
    for _, transform in ipairs { T.RandomBrightness(0.5), T.RandomColorJitter { brightness = 0.5 } } do
      assert.close({ 50, 150 }, { levels(transform):min():item(), levels(transform):max():item() }, 0.2)
    end
    for _, transform in ipairs { T.RandomContrast(1), T.RandomSaturation(1), T.RandomHue(1), T.RandomLighting(0) } do
      assert.close(nd.full({ 50, 3, 2, 2 }, 100), levels(transform), 0.02) -- Grey has none of these to change.
    end
  end)

  it("work on MNIST's bytes", function()
    local folder <close> = with_idx_images(shell.scratch())
    local digits = data.MNIST { root = folder.path, train = false }:take(5)
    local x, y = whole(digits:transform_first(T.Compose { T.RandomFlipLeftRight(1), T.ToTensor() }))
    assert.close(whole(digits):flip(3), x)
    assert.same({ { 1, 2, 3, 0, 1 }, "int32" }, { y:totable(), y.dtype })
  end)

  it("explain what is wrong", function()
    local too_late = T.Compose { T.ToTensor(), T.Resize(4) }
    assert.fails_with(function() too_late(color) end, "Resize", "float32 (3, 17, 23)", "before")
    assert.fails_with(function() whole(colors:transform_first(T.Normalize { 1, 2 })) end, "3 channels, got 2")
    assert.fails_with(function() T.Normalize(0, 1)(nd.zeros { 3 }) end, "expected an image", "(3)")
    assert.fails_with(function() T.Normalize(0, 0) end, "'std' expects a number above 0")
    assert.fails_with(function() T.RandomResizedCrop(8, { scale = { 1, 0.5 } }) end, "{least, most}")
  end)
end)

describe("mx.data.ImageListDataset", function()
  local function open(text)
    local folder <close> = shell.scratch()
    return data.ImageListDataset("spec/fixtures", shell.write(folder "a.lst", text))
  end

  it("reads lists as editors and spreadsheets save them", function()
    local dataset = open("\xef\xbb\xbf4\t1.0\timages/color.png\t\r\n\r\n"
      .. '9  2  images\\grey.jpg \r\n5\t3\t"images/alpha.png"')
    local x, y = whole(dataset)
    assert.close(tensor(pictures.expected["grey.jpg.rgb"]), x[2])
    assert.same({ { 1, 2, 3 }, 9 }, { y:totable(), dataset.items[2].id })
    assert.same({ { 0.5, 2 } }, select(2, whole(open "0\t0.5\t2\timages/color.png")):totable())
    assert.equal(7, select(2, data.ImageListDataset { imglist = { { 7, pictures.path "color.png" } } }:get(1)))
  end)

  it("names a wrong line", function()
    assert.fails_with(function() open "0\t1\ta.jpg\n1\t0,5\tb.jpg" end, "a.lst", "line 2", "'0,5'")
    assert.fails_with(function() open "a.jpg 1" end, "line 1", "an index, labels and a path")
    assert.fails_with(function() open "\n" end, "names no image")
  end)
end)

describe("data sets of records", function()
  it("read MXNet's file, with its index or without", function()
    local folder <close> = shell.scratch()
    for _, path in ipairs { pictures.path "mxnet.rec", shell.write(folder "a.rec", pictures.bytes "mxnet.rec") } do
      local images, records = data.ImageRecordDataset(path), data.RecordFileDataset(path)
      local x, y = whole(images:take(1))
      assert.close(tensor(pictures.expected["color.png.rgb"]), x[1])
      assert.same({ { 2 }, { 1.5, -2 }, 3 }, { y:totable(), select(2, images:get(2)), #images })
      assert.equal(pictures.bytes "color.jpg", select(2, mx.recordio.unpack(whole(records)[2])))
      assert.fails_with(function() images:get(3) end, path, "image 5", "expected a JPEG or PNG image")
    end
    shell.write(folder "a.idx", "")
    assert.fails_with(function() data.RecordFileDataset(folder "a.rec") end, "a.idx' is empty")
  end)
end)

describe("mx.data.CIFAR10 and CIFAR100", function()
  local planes = "\255" .. ("\0"):rep(1024 + 32) .. "\51" .. ("\0"):rep(2048 - 34)

  it("read the binary files", function()
    local folder <close> = shell.scratch()
    lfs.mkdir(folder "cifar-10-batches-bin")
    for i = 1, 5 do
      shell.write(folder(("cifar-10-batches-bin/data_batch_%d.bin"):format(i)), string.char(i) .. planes)
    end
    local x, y = whole(data.CIFAR10 { root = folder.path })
    assert.same({ { 5, 3, 32, 32 }, { 1, 2, 3, 4, 5 }, "int32" }, { { table.unpack(x.shape) }, y:totable(), y.dtype })
    assert.close({ 1, 0.2, 6 }, { x:item(5, 1, 1, 1), x:item(5, 2, 2, 2), x:sum():item() })
    shell.write(folder "test.bin", "\19\99" .. planes)
    local function label(fine)
      return select(2, data.CIFAR100 { root = folder.path, train = false, fine_label = fine }:get(1))
    end
    assert.same({ 19, 99 }, { label(false), label(true) })
  end)

  it("name a file that is missing or wrong", function()
    local folder <close> = shell.scratch()
    local function open() data.CIFAR10 { root = folder.path, train = false } end
    assert.fails_with(open, "test_batch.bin", folder.path, "binary version")
    shell.write(folder "test_batch.bin", planes)
    assert.fails_with(open, "rows of 3073 bytes", "got 3072")
    shell.write(folder "test_batch.bin", "\10" .. planes)
    assert.fails_with(open, "labels below 10")
  end)
end)
