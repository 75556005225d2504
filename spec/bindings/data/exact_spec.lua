-- What goes into a batch comes out unchanged, or is refused.
require "spec.support.assertions"
local mx = require "mx"
local shell = require "spec.support.shell"
local nd, data = mx.nd, mx.data
local Pad, Stack, Tuple = data.batchify.Pad, data.batchify.Stack, data.batchify.Tuple

local ID = (1 << 24) + 1

local function batch_of(items, batchify_fn)
  return data.DataLoader(data.SimpleDataset(items), #items, { batchify_fn = batchify_fn }):batches()()
end

local function refuses(items, batchify_fn, ...) assert.fails_with(function() batch_of(items, batchify_fn) end, ...) end

describe("a batch", function()
  it("holds integers exactly, or is an error that names dtype", function()
    for _, items in ipairs { { 1, ID }, { 1, -ID }, { 1, ID + 0.0 }, { { 1, 2 }, { 3, ID } }, { { { ID } } } } do
      refuses(items, nil, "16777217", "dtype")
      refuses(items, Pad(), "16777217", "dtype")
      assert.same(items, batch_of(items, Stack { dtype = "int64" }):totable())
    end
    assert.same({ { ID, 0 }, { 1, math.maxinteger } },
      batch_of({ { ID }, { 1, math.maxinteger } }, Pad { dtype = "int64" }):totable())
    assert.same({ ID - 1 }, batch_of({ ID }, Stack { dtype = "float32" }):totable())
    assert.close({ ID + 1, 1e12, 0.1, -1e30 }, batch_of { ID + 1, 1e12, 0.1, -1e30 })
  end)

  it("does not round ids on their way through a data set", function()
    assert.fails_with(function() data.ArrayDataset { 1, ID } end, "16777217", "dtype")
    local ids = data.ArrayDataset(nd.ones { 1, 2 }, nd.array({ ID }, { dtype = "int64" }))
    assert.same({ ID }, select(2, data.DataLoader(ids, 1):batches()()):totable())
    assert.fails_with(function() data.DataLoader(ids:transform_first(nd.negative), 1):batches()() end, "dtype")
  end)

  it("does not round the labels of a list of images", function()
    local folder <close> = shell.scratch()
    mx.image.imwrite(folder "\u{e9}.png", nd.zeros({ 2, 2, 3 }, { dtype = "uint8" }))
    shell.write(folder "all.lst", "0\t16777217\t\xe9.png\n")
    assert.fails_with(function() data.ImageListDataset(folder.path, "all.lst") end, "all.lst", "encoding")
    assert.fails_with(function() data.ImageListDataset(folder.path, { { ID, "a.png" } }) end, "16777217", "dtype")
    local images = data.ImageListDataset(folder.path, "all.lst", { dtype = "int32", encoding = "latin1" })
    assert.same({ ID }, select(2, data.DataLoader(images, 1):batches()()):totable())
  end)

  it("neither wraps nor truncates", function()
    refuses({ 1, 256 }, Stack { dtype = "uint8" }, "uint8", "256")
    refuses({ { 1.5 } }, Pad { dtype = "int32" }, "int32", "1.5")
    refuses({ 1e39 }, nil, "float32", "dtype")
    refuses({ nd.array({ 1 << 40 }, { dtype = "int64" }) }, Stack { dtype = "int32" }, "int32", "int64")
    refuses({ nd.array({ -1 }, { dtype = "int8" }) }, Pad { dtype = "uint8" }, "uint8", "int8")
    refuses({ nd.ones({ 1 }, { dtype = "uint8" }) }, Pad { pad_val = -1 }, "pad_val", "uint8", "-1")
    local halves = setmetatable({ order = function() return nd.array { 0.5 } end }, { __len = function() return 1 end })
    assert.fails_with(function() data.ArrayDataset { 1, 2 }:sample(halves) end, "order", "int64")
  end)

  it("refuses samples that differ in kind or dtype", function()
    local whole, real = nd.array({ 1 }, { dtype = "int32" }), nd.array { 0.5 }
    for _, join in ipairs { Stack(), Pad() } do
      refuses({ whole, real }, join, "int32 in one sample", "float32 in another")
      refuses({ whole, { 0.5 } }, join, "int32", "0.5")
      refuses({ "one", 2 }, join, "a string in one sample", "a number in another")
      refuses({ { x = 1 }, { x = 2 } }, join, "a table by name")
    end
    assert.same({ { 1 }, { 0.5 } }, batch_of({ whole, real }, Stack { dtype = "float64" }):totable())
  end)

  it("loses no part to a nil", function()
    local holed = data.SimpleDataset { 1 }:transform(function(x) return x, nil, x end)
    assert.fails_with(function() data.DataLoader(holed, 1):batches()() end, "part 2 of sample 1 is nil")
    refuses({ 1 }, Tuple(function() end), "part 1 returned nothing")
  end)
end)

describe("data and validation in mx.fit", function()
  local folder

  setup(function() folder = shell.scratch() end)
  teardown(function() local _ <close> = folder end)

  local function open(class, text, ...) return data[class](shell.write(folder "input.txt", text), ...) end

  local function fit(train, validation)
    local net = mx.nn.Dense(3)
    net:initialize()
    return mx.fit(net, train, { validation = validation, epochs = 1, verbose = false })
  end

  local function disagree(train, validation, ...)
    assert.fails_with(function() fit(train, validation) end, "'data' and 'validation' disagree", ...)
  end

  local function csv(text, levels, columns)
    return open("CSVDataset", text, { label = "y", categories = { "y" }, levels = levels, columns = columns })
  end

  it("must give a text one code, under any wrapping", function()
    local train = csv "a,b,y\n1,2,yes\n3,4,no\n5,6,maybe\n"
    fit(train, csv "A,B,Y\n1,2,yes\n3,4,no\n")
    local reordered = "a,b,y\n3,4,no\n1,2,yes\n"
    disagree(train, csv(reordered), "column 'y'", "0 stands for 'yes' in the first and 'no' in the second", "levels =")
    local wrapped = data.DataLoader(csv(reordered):split(0.5):transform_first(nd.negative):take(1), 1)
    disagree(data.DataLoader(train:shard(1, 0), 2), wrapped, "levels =")
    assert.same({ 1, 0 }, csv(reordered, train.levels).arrays[2]:totable())
    fit(train, csv(reordered, train.levels))
  end)

  it("must have their features in one order", function()
    local train, swapped = csv "a,b,y\n1,2,yes\n", "y,b,a\nyes,2,1\n"
    disagree(train, csv(swapped), "'b' is feature 2 in the first and 1 in the second", "columns =")
    fit(train, csv(swapped, nil, train.names))
    disagree(open("LibSVMDataset", "1 5:1"), open("LibSVMDataset", "1 3:1"), "6 features", "num_features =")
  end)

  it("must share their vocabulary and their classes", function()
    disagree(open("TextDataset", "abc", 1), open("TextDataset", "acc", 1), "1 stands for 'b'", "vocabulary =")
    for _, class in ipairs { "train/cat", "train/dog", "test/dog" } do
      assert(shell.run { "mkdir", "-p", folder(class) }.status == 0)
      shell.write(folder(class .. "/1.png"), "")
    end
    disagree(data.ImageFolderDataset(folder "train"), data.ImageFolderDataset(folder "test"):take(1), "synsets =")
  end)
end)
