require "spec.support.assertions"
local mx = require "mx"
local shell = require "spec.support.shell"
local with_images = require "spec.support.images"
local nd, data = mx.nd, mx.data

local function ten_rows(options) return data.DataLoader(data.ArrayDataset(nd.arange(10)), options) end

local function epoch(loader)
  local announced, batches = #loader, {}
  for rows in loader:batches() do batches[#batches + 1] = table.concat(rows:astype "int32":totable()) end
  assert.equal(announced, #batches)
  return table.concat(batches, " ")
end

describe("mx.data.DataLoader", function()
  it("keeps, discards or rolls over the last batch", function()
    for last_batch, expected in pairs {
      keep = { "012 345 678 9", "012 345 678 9", "012 345 678 9" },
      discard = { "012 345 678", "012 345 678", "012 345 678" },
      rollover = { "012 345 678", "901 234 567", "890 123 456 789" },
    } do
      local loader = ten_rows { batch_size = 3, last_batch = last_batch }
      assert.same(expected, { epoch(loader), epoch(loader), epoch(loader) })
    end
  end)

  it("shuffles by the seed, and gives every row once an epoch", function()
    local loader = ten_rows { batch_size = 3, shuffle = true }
    mx.random.seed(5)
    local first, second = epoch(loader), epoch(loader)
    assert.not_equal(first, second)
    for row = 0, 9 do assert.equal(2, select(2, (first .. second):gsub(row, ""))) end
    mx.random.seed(5)
    assert.equal(first, epoch(loader))
  end)

  it("gives no batches of nothing", function()
    assert.equal("", epoch(data.DataLoader(data.ArrayDataset(nd.zeros { 0, 4 }), { batch_size = 3, shuffle = true })))
  end)

  it("reads any object with a length and get", function()
    local squares = setmetatable({}, { __len = function() return 3 end })
    function squares:get(i) return nd.full({ 2 }, i), i * i, { i, -i } end

    local x, y, z = data.DataLoader(squares, 2):batches()()
    assert.close({ { 1, 1 }, { 2, 2 } }, x)
    assert.close({ 1, 4 }, y)
    assert.close({ { 1, -1 }, { 2, -2 } }, z)
    assert.equal(2, data.DataLoader(squares, 2, { batchify_fn = rawlen }):batches()())
  end)

  it("reads through transforms, and through a subclass's get", function()
    local rows = data.ArrayDataset({ { 1 }, { 2 } }, { 3, 4 })
    local x, y = data.DataLoader(rows:transform_first(nd.negative), 2):batches()()
    assert.same({ { { -1 }, { -2 } }, { 3, 4 } }, { x:totable(), y:totable() })
    local Doubled = data.ArrayDataset:extend "Doubled"
    function Doubled:get(i) return 2 * data.ArrayDataset.get(self, i) end

    assert.equal("24", epoch(data.DataLoader(Doubled { 1, 2 }, 2)))
  end)

  it("explains a wrong argument", function()
    assert.fails_with(function() ten_rows { batchsize = 3 } end, "did you mean 'batch_size'")
    assert.fails_with(function() data.DataLoader(nd.ones { 3 }, 1) end, "expected a data set")
    assert.fails_with(function() data.ArrayDataset(nd.ones { 3 }, nd.ones { 4 }) end, "3 samples", "array 2 has 4")
  end)
end)

describe("mx.data.FashionMNIST", function()
  it("gives float32 images in [0, 1], from plain or gzipped files", function()
    local folder <close> = with_images(shell.scratch())
    assert.equal(0, shell.run { "gzip", folder "t10k-images-idx3-ubyte" }.status)
    assert.equal(160, #data.MNIST { root = folder.path })
    local images = data.FashionMNIST { root = folder.path, train = false }
    local x, y = data.DataLoader(images, 3):batches()()
    assert.same({ { 3, 1, 8, 8 }, "float32", { 1, 2, 3 } }, { { table.unpack(x.shape) }, x.dtype, y:totable() })
    assert.close({ 0, 0, 0, 0, 1, 2 / 255, 0, 0 }, x[{ 2, 1, 1 }])
    assert.close(x[2], (images:get(2)))
  end)

  it("names a file that is missing or wrong", function()
    local folder <close> = with_images(shell.scratch())
    local function open(train) return data.FashionMNIST { root = folder.path, train = train } end
    os.rename(folder "t10k-labels-idx1-ubyte", folder "train-labels-idx1-ubyte")
    assert.fails_with(function() open(false) end, "t10k-labels-idx1-ubyte", folder.path, "dataset-fashion-mnist")
    assert.fails_with(function() open(true) end, "160 images but 24 labels")
    os.rename(folder "train-labels-idx1-ubyte", folder "train-images-idx3-ubyte")
    assert.fails_with(function() open(true) end, "train-images-idx3-ubyte", "3 axes", "(24)")
  end)
end)
