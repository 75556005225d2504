-- mx.io.read_libsvm: its options, which are those of MXNet's LibSVMIter.
local arguments = require "mx.internal.arguments"
local core = require "mx.core"
local errors = require "mx.internal.errors"
local options = require "mx.internal.options"
local text = require "mx.io.text"

---@class mx.io.LibsvmOptions
---@field data_shape (integer|integer[])? The number of columns. By default, one more than the largest index.
---@field num_features integer? The same.
---@field label_libsvm string? A second file, whose rows are the labels, as a csr matrix.
---@field label_shape (integer|integer[])? The number of its columns.
---@field dtype mx.Dtype? float32 by default.
---@field weighted boolean? Settles that a line which starts with `2:1` has a label and a weight.
---@field encoding string? Of a file without a byte-order mark; "UTF-8" by default.

local OPTIONS = { "data_shape", "num_features", "label_libsvm", "label_shape", "dtype", "weighted", "encoding" }

---@param settings mx.io.LibsvmOptions
---@param name string
---@return integer?
local function width_in(settings, name)
  local given = settings[name]
  local width = type(given) == "table" and #given == 1 and given[1] or given
  if width ~= nil and not (math.type(width) and math.tointeger(width) and width > 0) then
    errors.raise("read_libsvm: expected %s to be a number of columns, got %s", name, tostring(width))
  end
  return width
end

---@param array mx.NDArray
---@return mx.NDArray?
local function if_present(array) return not core.is_freed(array) and array or nil end

---@param path string
---@param settings mx.io.LibsvmOptions?
return function(path, settings)
  settings = options.check("read_libsvm", settings, OPTIONS)
  arguments.check("read_libsvm: 'weighted'", arguments.optional(arguments.boolean), settings.weighted)
  arguments.check("read_libsvm: 'encoding'", arguments.optional(text.encoding), settings.encoding)
  local function read(file, width)
    return core.read_libsvm(file, width, settings.dtype, settings.weighted,
      settings.encoding)
  end
  local width = width_in(settings, "data_shape") or width_in(settings, "num_features")
  local data, labels, weights, queries = table.unpack(read(path, width))
  if settings.label_libsvm then
    labels = read(settings.label_libsvm, width_in(settings, "label_shape"))[1]
    if labels.shape[2] == 0 then
      errors.raise("read_libsvm: expected index:value pairs as the labels in '%s', got none", settings.label_libsvm)
    end
    if #labels ~= #data then
      errors.raise("read_libsvm: '%s' has %d samples, but '%s' has %d", path, #data, settings.label_libsvm, #labels)
    end
  end
  return data, labels, if_present(weights), if_present(queries)
end
