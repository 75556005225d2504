-- mx.io.read_libsvm: its options, which are those of MXNet's LibSVMIter.
local core = require "mx.core"
local errors = require "mx.errors"
local options = require "mx.options"

---@class mx.io.LibsvmOptions
---@field data_shape (integer|integer[])? The number of columns. By default, one more than the largest index.
---@field num_features integer? The same.
---@field label_libsvm string? A second file, whose rows are the labels, as a csr matrix.
---@field label_shape (integer|integer[])? The number of its columns.
---@field dtype mx.Dtype? float32 by default.

local OPTIONS = { "data_shape", "num_features", "label_libsvm", "label_shape", "dtype" }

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
  local width = width_in(settings, "data_shape") or width_in(settings, "num_features")
  local data, labels, weights, queries = table.unpack(core.read_libsvm(path, width, settings.dtype))
  if settings.label_libsvm then
    labels = core.read_libsvm(settings.label_libsvm, width_in(settings, "label_shape"), settings.dtype)[1]
    if #labels ~= #data then
      errors.raise("read_libsvm: '%s' has %d samples, but '%s' has %d", path, #data, settings.label_libsvm, #labels)
    end
  end
  return data, labels, if_present(weights), if_present(queries)
end
