-- CIFAR-10 and CIFAR-100, from their binary files. A row of one is its labels, a byte each, and three planes of pixels.
local ImageArrayDataset = require("mx.data.images").ImageArrayDataset
local arguments = require "mx.internal.arguments"
local core = require "mx.core"
local errors = require "mx.internal.errors"
local nd = require "mx.nd"
local paths = require "mx.data.paths"

local SIDE, PIXEL_BYTES = 32, 3 * 32 * 32

---@class mx.CifarFiles
---@field folder string That which the archive unpacks into.
---@field names string[]
---@field labels integer How many bytes of them start a row.
---@field label integer Which of those is wanted.
---@field classes integer

---@param root string
---@param files mx.CifarFiles
local function load(self, root, files)
  local images, labels, width = {}, {}, files.labels + PIXEL_BYTES
  for i, name in ipairs(files.names) do
    local path = paths.find(root, name, files.folder .. "/" .. name) or errors.raise(
      "%s: cannot open %s in '%s'. Unpack the binary version, and pass its folder as `root`", self.__name, name, root)
    local bytes <close> = core.from_bytes(core.read_text(path))
    if #bytes == 0 or #bytes % width ~= 0 then
      errors.raise("%s: expected rows of %d bytes in '%s', got %d bytes in all", self.__name, width, path, #bytes)
    end
    local rows <close> = bytes:reshape { -1, width }
    local planes <close> = rows[{ {}, { files.labels + 1, width } }]
    images[i] = planes:reshape { -1, 3, SIDE, SIDE }:transpose { 0, 2, 3, 1 }
    labels[i] = rows[{ {}, files.label }]:astype "int32"
    local most = labels[i]:max():item()
    if most >= files.classes then
      errors.raise("%s: expected labels below %d in '%s', got %d", self.__name, files.classes, path, most)
    end
    collectgarbage() -- The file's contents, as a string.
  end
  ImageArrayDataset.init(self, nd.concat(images, { dim = 0 }), nd.concat(labels, { dim = 0 }))
  for _, part in ipairs(images) do part:free() end
end

local TRAIN = { "train", arguments.boolean, true }

---@class mx.CIFAR10: mx.ImageArrayDataset
---@overload fun(options?: {root?: string, train?: boolean, transform?: mx.Transform}): mx.CIFAR10
local CIFAR10 = ImageArrayDataset:extend "CIFAR10"

function CIFAR10:init(...)
  local given = self:_configure({ { "root", arguments.string, "~/.mxnet/datasets/cifar10" }, TRAIN }, ...)
  local names = { "test_batch.bin" }
  if given.train then
    for i = 1, 5 do names[i] = ("data_batch_%d.bin"):format(i) end
  end
  load(self, given.root, { folder = "cifar-10-batches-bin", names = names, labels = 1, label = 1, classes = 10 })
end

---As in Gluon, the labels are the 20 coarse ones unless `fine_label` is set.
---@class mx.CIFAR100: mx.ImageArrayDataset
---@overload fun(options?: {root?: string, fine_label?: boolean, train?: boolean, transform?: any}): mx.CIFAR100
local CIFAR100 = ImageArrayDataset:extend "CIFAR100"

function CIFAR100:init(...)
  local ROOT = { "root", arguments.string, "~/.mxnet/datasets/cifar100" }
  local given = self:_configure({ ROOT, { "fine_label", arguments.boolean, false }, TRAIN }, ...)
  load(self, given.root, {
    folder = "cifar-100-binary",
    names = { given.train and "train.bin" or "test.bin" },
    labels = 2,
    label = given.fine_label and 2 or 1,
    classes = given.fine_label and 100 or 20,
  })
end

return { CIFAR10 = CIFAR10, CIFAR100 = CIFAR100 }
