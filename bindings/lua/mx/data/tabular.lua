-- Data sets over tables of numbers in text files. A sample is a row's features, and then its label.
local ArrayDataset = require("mx.data.dataset").ArrayDataset
local CsvFile = require "mx.io.csv"
local arguments = require "mx.internal.arguments"
local errors = require "mx.internal.errors"
local paths = require "mx.data.paths"
local readers = require "mx.io"
local tables = require "mx.internal.tables"
local text = require "mx.io.text"

local function check(self, filename, options)
  arguments.read(self.__name, { { "filename", arguments.string } }, filename)
  if options ~= nil and type(options) ~= "table" then
    errors.raise("%s: expected a table of options, got %s", self.__name, errors.show(options))
  end
  return paths.expand(filename)
end

---Takes the options of `mx.io.read_csv`, and `label`: a column, or a list of them. The features are `columns`, or else
---all the others but an index, which is a first column that the header leaves unnamed.
---@class mx.CSVDataset: mx.ArrayDataset
---@field names? string[] Of the features, if the file has a header.
---@field levels? table<string|integer, string[]> For each of `categories`, the texts that 0, 1, ... stand for.
---@overload fun(filename: string, options?: table): mx.CSVDataset
local CSVDataset = ArrayDataset:extend "CSVDataset"

---@param path string
---@param file mx.io.CsvFile
---@param labels integer[]
---@return integer[]
local function other_columns(path, file, labels)
  local is_label, is_used, others = tables.set(labels), tables.set(file.columns), {}
  for _, position in ipairs(labels) do
    if not is_used[position] then errors.raise("CSVDataset: the label column %d of '%s' is empty", position, path) end
  end
  for _, position in ipairs(file.columns) do
    local is_index = position == 1 and file.names and file.names[1] == "" and not file.levels_at[1]
    if not (is_label[position] or is_index) then others[#others + 1] = position end
  end
  return others
end

---@param file mx.io.CsvFile
---@param features integer[]
---@param labels integer[]
---@return mx.Coding
local function coding_of(file, features, labels)
  local coding = { levels = {}, names = file.names and {}, width = #features, advice = "columns = first.names" }
  for place, position in ipairs(tables.join(features, labels)) do
    local name, texts = file.names and file.names[position], file.levels_at[position]
    if name and place <= #features then coding.names[place] = text.fold(name) end
    local what = "column " .. errors.show(name or position)
    coding.levels[place] = texts and { what = what, texts = texts, advice = "levels = first.levels" }
  end
  return coding
end

function CSVDataset:init(filename, options)
  local path, settings = check(self, filename, options), {}
  for key, value in pairs(options or {}) do settings[key] = value end
  local label, labels = settings.label, {}
  settings.label = nil
  local wanted = label and tables.as_list(label) or {}
  local file = CsvFile(path, settings, wanted)
  for i, column in ipairs(wanted) do labels[i] = file.find(column) end
  local columns = settings.columns and file.columns or other_columns(path, file, labels)
  local features
  features, self.names = file:read(columns)
  self.levels, self._coding = file.levels, coding_of(file, columns, labels)
  if not label then return ArrayDataset.init(self, features) end
  local values = file:read(labels)
  ArrayDataset.init(self, features, type(label) == "table" and values or values:reshape { #values })
end

---Takes the options of `mx.io.read_libsvm`. A batch of features is a csr matrix. If the file has weights, they are a
---third part.
---@class mx.LibSVMDataset: mx.ArrayDataset
---@field num_features integer
---@overload fun(filename: string, options?: table): mx.LibSVMDataset
local LibSVMDataset = ArrayDataset:extend "LibSVMDataset"

function LibSVMDataset:init(filename, options)
  local features, labels, weights = readers.read_libsvm(check(self, filename, options), options)
  self.num_features = features.shape[2]
  self._coding = { width = self.num_features, advice = "num_features = first.num_features, or both the larger" }
  ArrayDataset.init(self, table.unpack { features, labels, weights })
end

return { CSVDataset = CSVDataset, LibSVMDataset = LibSVMDataset }
