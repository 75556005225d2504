-- Data sets over tables of numbers in text files. A sample is a row's features, and then its label.
local ArrayDataset = require("mx.data.dataset").ArrayDataset
local arguments = require "mx.arguments"
local errors = require "mx.errors"
local nd = require "mx.nd"
local paths = require "mx.data.paths"
local readers = require "mx.io"
local tables = require "mx.tables"

local function check(self, filename, options)
  arguments.read(self.__name, { { "filename", arguments.string } }, filename)
  if options ~= nil and type(options) ~= "table" then
    errors.raise("%s: expected a table of options, got %s", self.__name, errors.show(options))
  end
  return paths.expand(filename)
end

---Takes the options of `mx.io.read_csv`, and `label`: a column, or a list of them. The features are `columns`, or else
---all the others.
---@class mx.CSVDataset: mx.ArrayDataset
---@field names? string[] Of the features, if the file has a header.
---@field levels? table<string|integer, string[]> For each of `categories`, the texts that 0, 1, ... stand for.
---@overload fun(filename: string, options?: table): mx.CSVDataset
local CSVDataset = ArrayDataset:extend "CSVDataset"

local function same(a, b) return #a == 0 or (a:eq(b) + a:ne(a) * b:ne(b)):min():item() ~= 0 end

-- The places in the whole table, from 0, of all but the labels. A label's position counts empty columns, which that
-- table lacks, so its values are compared too: a label among the features would go unnoticed.
local function other_columns(path, whole, names, wanted, labels, label_names)
  local is_label, kept, kept_names = {}, {}, names and {}
  for k, column in ipairs(wanted) do
    local function holds_label(place)
      return not (names and names[place] ~= label_names[k]) and same(whole[{ {}, place }], labels[{ {}, k }])
    end
    local place = math.min(type(column) == "number" and column or math.huge, whole.shape[2])
    while place > 0 and not holds_label(place) do place = place - 1 end
    if place == 0 then errors.raise("CSVDataset: the label column %s of '%s' is empty", errors.show(column), path) end
    is_label[place] = true
  end
  for place = 1, whole.shape[2] do
    if not is_label[place] then
      kept[#kept + 1] = place - 1
      if names then kept_names[#kept] = names[place] end
    end
  end
  return nd.take(whole, nd.array(kept, { dtype = "int64" }), { axis = 1 }), kept_names
end

function CSVDataset:init(filename, options)
  local path, settings = check(self, filename, options), {}
  for key, value in pairs(options or {}) do settings[key] = value end
  local label = settings.label
  settings.label = nil
  local features
  features, self.names, self.levels = readers.read_csv(path, settings)
  if not label then return ArrayDataset.init(self, features) end

  local has_columns = settings.columns ~= nil
  settings.columns = tables.as_list(label)
  local labels, label_names = readers.read_csv(path, settings)
  if not has_columns then
    features, self.names = other_columns(path, features, self.names, settings.columns, labels, label_names)
  end
  ArrayDataset.init(self, features, type(label) == "table" and labels or labels:reshape { #labels })
end

---Takes the options of `mx.io.read_libsvm`. A batch of features is a csr matrix. If the file has weights, they are a
---third part.
---@class mx.LibSVMDataset: mx.ArrayDataset
---@overload fun(filename: string, options?: table): mx.LibSVMDataset
local LibSVMDataset = ArrayDataset:extend "LibSVMDataset"

function LibSVMDataset:init(filename, options)
  local features, labels, weights = readers.read_libsvm(check(self, filename, options), options)
  ArrayDataset.init(self, table.unpack { features, labels, weights })
end

return { CSVDataset = CSVDataset, LibSVMDataset = LibSVMDataset }
