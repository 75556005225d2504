-- MNIST and Fashion-MNIST, from their IDX files. Images stay as bytes until they are read: then they are float32 in
-- [0, 1], shaped (1, height, width), and labels are int32.
local ArrayDataset = require("mx.data.dataset").ArrayDataset
local ImageArrayDataset = require("mx.data.images").ImageArrayDataset
local Transform = require("mx.data.transforms").Transform
local arguments = require "mx.internal.arguments"
local errors = require "mx.internal.errors"
local paths = require "mx.data.paths"
local read_idx = require("mx.io").read_idx

---@class mx.MNIST: mx.ArrayDataset
---@overload fun(options?: {root?: string, train?: boolean}): mx.MNIST
local MNIST = ArrayDataset:extend "MNIST"
MNIST._root = "~/.mxnet/datasets/mnist"
MNIST._advice = "Pass the folder that holds the files as `root`"

---@class mx.FashionMNIST: mx.MNIST
---@overload fun(options?: {root?: string, train?: boolean}): mx.FashionMNIST
local FashionMNIST = MNIST:extend "FashionMNIST"
FashionMNIST._root = "/usr/share/datasets/fashion-mnist"
FashionMNIST._advice = "Install Debian's dataset-fashion-mnist, or name the folder that holds the files"

local function read(self, part, rank)
  local name = ("%s-%s-idx%d-ubyte"):format(self.train and "train" or "t10k", part, rank)
  local folder = paths.expand(self.root)
  local path = paths.find(folder, name, name .. ".gz")
      or errors.raise("%s: cannot open %s or %s.gz in '%s'. %s", self.__name, name, name, folder, self._advice)
  local array = read_idx(path)
  if array.ndim == rank and array.dtype == "uint8" then return array end
  local message = "%s: expected %s of %d axes and dtype uint8 in '%s', got %s %s"
  errors.raise(message, self.__name, part, rank, path, errors.shape(array.shape), array.dtype)
end

function MNIST:init(...)
  arguments.assign(self, { { "root", arguments.string, self._root }, { "train", arguments.boolean, true } }, ...)
  local images, labels = read(self, "images", 3), read(self, "labels", 1)
  if #images ~= #labels then
    errors.raise("%s: '%s' has %d images but %d labels", self.__name, self.root, #images, #labels)
  end
  ArrayDataset.init(self, images:expand_dims(1), labels:astype "int32")
end

local function scaled(images, labels) return images / 255, labels end

function MNIST:get(i) return scaled(ArrayDataset.get(self, i)) end

function MNIST:get_batch(indices) return scaled(ArrayDataset.get_batch(self, indices)) end

-- Built-in transforms work on the bytes.
function MNIST:transform_first(fn)
  if not Transform:has_instance(fn) or self.get ~= MNIST.get then return ArrayDataset.transform_first(self, fn) end
  local images, labels = table.unpack(self.arrays)
  return ImageArrayDataset(images:reshape { #images, images.shape[3], images.shape[4], 1 }, labels):transform_first(fn)
end

function MNIST:_subset(indices)
  if self.get ~= MNIST.get then return ArrayDataset._subset(self, indices) end
  return self:_with { arrays = { ArrayDataset.get_batch(self, indices) } }
end

return { FashionMNIST = FashionMNIST, MNIST = MNIST }
