-- Data sets, samplers, transforms, and the loader that batches them.
local cifar = require "mx.data.cifar"
local datasets = require "mx.data.dataset"
local image_files = require "mx.data.image_files"
local mnist = require "mx.data.mnist"
local records = require "mx.data.records"
local samplers = require "mx.data.samplers"
local tabular = require "mx.data.tabular"
local text = require "mx.data.text"

---@class mx.data
local data = {
  ArrayDataset = datasets.ArrayDataset,
  BatchSampler = samplers.BatchSampler,
  CIFAR10 = cifar.CIFAR10,
  CIFAR100 = cifar.CIFAR100,
  CSVDataset = tabular.CSVDataset,
  DataLoader = require "mx.data.loader",
  Dataset = datasets.Dataset,
  FashionMNIST = mnist.FashionMNIST,
  FilterSampler = samplers.FilterSampler,
  FixedBucketSampler = samplers.FixedBucketSampler,
  ImageArrayDataset = require("mx.data.images").ImageArrayDataset,
  ImageFolderDataset = image_files.ImageFolderDataset,
  ImageListDataset = image_files.ImageListDataset,
  ImageRecordDataset = records.ImageRecordDataset,
  LibSVMDataset = tabular.LibSVMDataset,
  MNIST = mnist.MNIST,
  RandomSampler = samplers.RandomSampler,
  RecordFileDataset = records.RecordFileDataset,
  Sampler = samplers.Sampler,
  SequentialSampler = samplers.SequentialSampler,
  SimpleDataset = datasets.SimpleDataset,
  TableEncoder = require "mx.data.table_encoder",
  TextDataset = text.TextDataset,
  TextExamples = require "mx.data.examples",
  TextLineDataset = text.TextLineDataset,
  batchify = require "mx.data.batchify",
  transforms = require "mx.data.transforms",
}

-- Gluon's place for them.
---@type table<string, any>
data.vision = { transforms = data.transforms }
for name, class in pairs(data) do
  if name:find "^CIFAR" or name:find "^Image" or name:find "MNIST$" then data.vision[name] = class end
end

return data
