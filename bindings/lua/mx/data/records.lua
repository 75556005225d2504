-- Data sets over a RecordIO file, in the order of the .idx file beside it if there is one.
local Dataset = require("mx.data.dataset").BuiltIn
local ImageDataset = require("mx.data.images").ImageDataset
local arguments = require "mx.internal.arguments"
local core = require "mx.core"
local edits = require "mx.image.edits"
local index = require "mx.io.record_index"
local paths = require "mx.data.paths"
local recordio = require "mx.recordio"

local FILENAME = { "filename", arguments.string }

---Each sample is a record, as a string.
---@class mx.RecordFileDataset: mx.Dataset
---@overload fun(filename: string): mx.RecordFileDataset
local RecordFileDataset = Dataset:extend "RecordFileDataset"

function RecordFileDataset:init(...)
  self.filename = paths.expand(arguments.read(self.__name, { FILENAME }, ...).filename)
  self._offsets, self._file = index.offsets(self.filename), core.read_records(self.filename)
end

function RecordFileDataset:__len() return #self._offsets end

function RecordFileDataset:get(i)
  self:_check_index(i)
  return (select(2, self._file:read(self._offsets:item(i))))
end

---Each record holds an image and its label, which is a number or a list of them.
---@class mx.ImageRecordDataset: mx.ImageDataset
---@overload fun(filename: string, options?: {flag?: integer, transform?: mx.Transform}): mx.ImageRecordDataset
local ImageRecordDataset = ImageDataset:extend "ImageRecordDataset"
ImageRecordDataset._label_dtype = "float32"

function ImageRecordDataset:init(...)
  local given = self:_configure({ FILENAME, { "flag", edits.flag, 1 } }, ...)
  self.filename, self.flag = paths.expand(given.filename), given.flag
  self._offsets = index.offsets(self.filename)
  self._count = #self._offsets
end

function ImageRecordDataset:_describe(row)
  return ("the record at byte %d of '%s'"):format(self._offsets:item(row), self.filename)
end

function ImageRecordDataset:_open(workers)
  local queue = core.image_queue(self.filename, self.flag, true, self._chain.edits, workers)
  return {
    push = function(row, seed) queue:push(self._offsets:item(row), seed) end,
    pop = function()
      local image, header = queue:pop()
      return image, image and recordio.unpack(header).label or header
    end,
    close = function() queue:close() end,
  }
end

return { ImageRecordDataset = ImageRecordDataset, RecordFileDataset = RecordFileDataset }
