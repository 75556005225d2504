require "spec.support.assertions"
local mx = require "mx"
local pictures = require "spec.support.pictures"
local shell = require "spec.support.shell"

local function im2rec(...) return shell.run { shell.mxlua, "-m", "im2rec", ... } end

describe("mxlua -m im2rec", function()
  it("packs a folder's files as they are, with their list and classes", function()
    local folder <close> = shell.scratch()
    pictures.fill(folder, 3)
    assert.equal(0, im2rec(folder.path, folder "all").status)
    local records = mx.recordio.MXIndexedRecordIO(folder "all.idx", folder "all.rec", "r")
    local header, bytes = mx.recordio.unpack(records:read_idx(2))
    assert.same({ 2, 2, shell.read(folder "c/03.png") }, { header.label, header.id, bytes })
    assert.equal("0\t0\ta/01.png\n1\t1\tb/02.png\n2\t2\tc/03.png\n", shell.read(folder "all.lst"))
    assert.equal("a\nb\nc\n", shell.read(folder "all.synsets"))
  end)

  it("packs a list, resized and cropped", function()
    local folder <close> = shell.scratch()
    local list = shell.write(folder "a.lst", "40\t1\t2.5\tcolor.png\n")
    local result = im2rec(list, folder "a", "--root", pictures.path "", "--resize=8", "--center-crop", "--encoding=png")
    assert.equal(0, result.status, result.err)
    local expected = mx.image.center_crop(mx.image.resize_short(pictures.expected["color.png.rgb"], 8, "bilinear"), 8)
    local x, label = mx.data.ImageRecordDataset(folder "a.rec"):get(1)
    assert.close(pictures.tensor(expected), x)
    assert.same({ { 1, 2.5 }, "40\t0\n" }, { label, shell.read(folder "a.idx") })
  end)

  it("keeps 16 bits, as stored or encoded again as PNG", function()
    local folder <close> = shell.scratch()
    local list = shell.write(folder "a.lst", "0\t1\tids_16.png\n")
    for _, flag in ipairs { "--shuffle", "--encoding=png" } do
      assert.equal(0, im2rec(list, folder "a", "--root", pictures.path "", flag).status)
      local records <close> = mx.recordio.MXRecordIO(folder "a.rec", "r")
      local _, pixels = mx.recordio.unpack_img(records:read())
      assert.same({ 0, 51, 102, 153, 204, 255 }, pixels:reshape { -1 }:totable())
    end
  end)

  it("stops at a bad image and leaves no file, unless told to skip it", function()
    local folder <close> = shell.scratch()
    pictures.fill(folder, 3)
    shell.write(folder "b/02.png", "<html>")
    local result = im2rec(folder.path, folder "all")
    assert.same({ 1, "a\nb\nc\n" }, { result.status, shell.run { "ls", "-A", folder.path }.out })
    assert.matches("b/02.png.*HTML.*%-%-skip%-bad%-images", result.err)
    result = im2rec(folder.path, folder "all", "--skip-bad-images", "--shuffle")
    assert.matches("b/02.png", result.err)
    assert.same({ 0, 2 }, { result.status, #mx.data.ImageRecordDataset(folder "all.rec") })
    assert.equal(2, im2rec(folder.path, folder "all", "--encoding", "gif").status)
  end)
end)
