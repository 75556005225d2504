-- What data sets of images share. A sample is a float32 image in [0, 1], shaped (channels, height, width), and a label.
-- Built-in transforms do not wrap such a set: they join its chain, and so work on the bytes, in C.
local Chain = require "mx.data.chain"
local Dataset = require("mx.data.dataset").BuiltIn
local Transform = require("mx.data.transforms").Transform
local arguments = require "mx.internal.arguments"
local core = require "mx.core"
local defer = require "mx.internal.defer"
local edits = require "mx.image.edits"
local errors = require "mx.internal.errors"
local nd = require "mx.nd"
local tables = require "mx.internal.tables"

---@class mx.ImageSource Gives edited images in the order in which they were asked for.
---@field push fun(row: integer, seed: integer)
---@field pop fun(row: integer, seed: integer): mx.NDArray?, any The label, or for a bad image a message.
---@field close fun()

---A row is an image's place in storage, from 1. In a subset it differs from the sample's index.
---@class mx.ImageDataset: mx.Dataset
---@field _count integer Of rows.
---@field _rows? mx.NDArray The rows of a subset, from 0.
---@field _label_dtype mx.Dtype
---@field _chain mx.Chain
---@field _open fun(self: mx.ImageDataset, workers: integer): mx.ImageSource
local ImageDataset = Dataset:extend "ImageDataset"
ImageDataset._chain, ImageDataset._label_dtype = Chain {}, "int32"

function ImageDataset:__len() return self._rows and #self._rows or self._count end

---@param i integer
---@return integer
function ImageDataset:_row(i)
  self:_check_index(i)
  return self._rows and self._rows:item(i) + 1 or i
end

---@param row integer
---@return string
function ImageDataset:_describe(row) return ("image %d"):format(row) end

function ImageDataset:get(i)
  local row, seed, source = self:_row(i), edits.seed_for(self._chain.edits), self:_open(0)
  local _ <close> = defer(source.close)
  source.push(row, seed)
  local image, label = source.pop(row, seed)
  if not image then return core.raise(label) end
  return self._chain:finish(image), label
end

---Whether a data set is one of these, and no subclass has changed what its samples are.
---@param dataset any
---@return boolean
function ImageDataset._is_plain(dataset) return dataset.get == ImageDataset.get end

---@param fn any
function ImageDataset:transform_first(fn)
  if not (Transform:has_instance(fn) and self:_is_plain()) then return Dataset.transform_first(self, fn) end
  return self:_with { _chain = Chain(tables.join(self._chain.steps, fn._steps)) }
end

function ImageDataset:_subset(indices)
  if not self:_is_plain() then return Dataset._subset(self, indices) end
  return self:_with { _rows = self._rows and nd.take(self._rows, indices) or indices }
end

local TRANSFORM = arguments.kind("one of mx.data.transforms (a function goes to :transform)", function(x)
  return Transform:has_instance(x)
end)

---Reads a constructor's arguments: those of the signature, `transform`, and any in the signature's field `after`.
---@param signature {[integer]: mx.Argument, after: mx.Argument[]?}
---@param ... any
---@return table
function ImageDataset:_configure(signature, ...)
  local whole = tables.join(signature, { { "transform", TRANSFORM, false } }, signature.after or {})
  local given = arguments.read(self.__name, whole, ...)
  if given.transform then self._chain = Chain(given.transform._steps) end
  return given
end

---Images that are in memory: a uint8 array of (samples, height, width, channels), and a vector of labels.
---@class mx.ImageArrayDataset: mx.ImageDataset
---@overload fun(images: mx.NDArray, labels: mx.NDArray): mx.ImageArrayDataset
local ImageArrayDataset = ImageDataset:extend "ImageArrayDataset"

function ImageArrayDataset:init(images, labels)
  local are_arrays = core.is_array(images) and core.is_array(labels)
  if not (are_arrays and images.ndim == 4 and images.dtype == "uint8" and labels.ndim > 0 and #labels == #images) then
    errors.raise("%s: expected a uint8 array of (samples, height, width, channels), and as many labels", self.__name)
  end
  self._images, self._labels = images:as_in_context(core.cpu()), labels:as_in_context(core.cpu())
  self._count, self._label_dtype = #images, labels.dtype
end

local function nothing() end

-- Without decoding, an image takes less time than handing it to a thread.
function ImageArrayDataset:_open()
  local images, labels, list = self._images, self._labels, self._chain.edits
  local shape, is_vector = { table.unpack(images.shape, 2) }, labels.ndim == 1
  local function pop(row, seed)
    local stored <close> = core.view(images, (row - 1) * shape[1] * shape[2] * shape[3], shape)
    return core.edit_image(self.__name, stored, list, seed), is_vector and labels:item(row) or labels[row]
  end
  return { push = nothing, pop = pop, close = nothing }
end

return { ImageArrayDataset = ImageArrayDataset, ImageDataset = ImageDataset }
