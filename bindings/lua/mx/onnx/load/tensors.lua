-- Turns the tensors of a decoded file into arrays, however they are stored.
local core = require "mx.core"
local errors = require "mx.internal.errors"
local nd = require "mx.nd"
local types = require "mx.onnx.load.types"

---A TensorProto, as the writer takes it.
---@class mx.onnx.Tensor
---@field name string?
---@field dims integer[]
---@field data_type integer
---@field raw_data mx.NDArray? Nil if we cannot read the type; the packed bytes if we only widen it.
---@field learns boolean? If the file says whether it is a parameter.

local tensors = {}

---How our exports keep `learns`, as a tensor's `doc_string`.
tensors.NOTES = { [true] = "mxlua: a parameter", [false] = "mxlua: not a parameter" }

local MOST_RANK, MOST_ELEMENTS = 8, 1 << 56
local MOST_DENSIFIED = 1 << 28 -- Elements of all a model's sparse tensors.
local EXTERNAL = 1

local FIELD_OF = { float32 = "float_data", float64 = "double_data", int64 = "int64_data" } -- Or else int32_data.

---@class mx.onnx.TensorSource
---@field file userdata|table
---@field external mx.onnx.External
---@field densified integer

local function count_elements(dims)
  if #dims > MOST_RANK then errors.raise("expected at most %d axes, got %d", MOST_RANK, #dims) end
  local count = 1
  for _, length in ipairs(dims) do
    if length < 0 or length * 1.0 * count >= MOST_ELEMENTS then
      errors.raise("its shape (%s) is impossible", table.concat(dims, ", "))
    end
    count = count * length
  end
  return count
end

local function expect_bytes(expected, found)
  if found ~= expected then errors.raise("its type and shape need %d bytes, but it has %d", expected, found) end
end

---@param source mx.onnx.TensorSource
local function read_elements(source, stored, count)
  local dtype, bits = types.dtype_of[stored.data_type], types.bits_of[stored.data_type]
  local bytes = (count * bits + 7) // 8
  local shape = dtype and stored.dims or { bytes }
  if stored.data_location == EXTERNAL then
    local file, offset = source.external:locate(stored.external_data, bytes)
    return file:elements(offset, shape, dtype or "uint8")
  end
  local file, field, raw = source.file, FIELD_OF[dtype] or "int32_data", stored.raw_data[#stored.raw_data]
  local ranges = raw and (raw.bytes > 0 or not stored[field][1]) and { raw } or stored[field]
  local are_varints = ranges == stored[field] and field:find "^int"
  if #ranges == 1 and not are_varints then
    expect_bytes(bytes, ranges[1].bytes)
    return file:elements(ranges[1].offset, shape, dtype or "uint8")
  end
  local pieces = {}
  for i, range in ipairs(ranges) do
    pieces[i] = are_varints and file:varints(range.offset, range.bytes, (bits + 7) // 8)
        or file:read(range.offset, range.bytes)
  end
  local text = table.concat(pieces)
  expect_bytes(bytes, #text)
  return core.elements_of(text, shape, dtype or "uint8")
end

---@param source mx.onnx.TensorSource
---@param stored table As it was decoded.
---@return mx.onnx.Tensor
function tensors.read(source, stored)
  if stored.segment then errors.raise "it is in segments, which are not supported" end
  local count = count_elements(stored.dims)
  local tensor = { name = stored.name, dims = stored.dims, data_type = stored.data_type or 0 }
  tensor.raw_data = types.bits_of[tensor.data_type] and read_elements(source, stored, count)
  for learns, note in pairs(tensors.NOTES) do
    if stored.doc_string == note then tensor.learns = learns end
  end
  return tensor
end

---@return mx.NDArray positions In the flattened tensor.
local function flat_positions(indices, count, dims)
  local lengths = indices.ndim == 1 and { count_elements(dims) } or dims
  if indices.dtype ~= "int64" or indices.ndim == 0 or #indices ~= count or indices.size ~= count * #lengths then
    errors.raise("expected int64 indices for its %d values, got %s", count, errors.show_array(indices))
  end
  local columns, positions = core.view(indices, 0, { count, #lengths }), 0
  for axis, length in ipairs(lengths) do
    local column = columns[{ {}, axis }]
    if column:min():item() < 0 or column:max():item() >= length then errors.raise "an index is out of range" end
    positions = column + positions * length
  end
  return positions
end

---@param source mx.onnx.TensorSource
---@param sparse table A SparseTensorProto, as it was decoded.
---@return mx.onnx.Tensor dense
function tensors.read_sparse(source, sparse)
  if not (sparse.values and sparse.indices) then errors.raise "it lacks its values or indices" end
  local values, indices = tensors.read(source, sparse.values), tensors.read(source, sparse.indices).raw_data
  local tensor = { name = values.name, dims = sparse.dims, data_type = values.data_type }
  local dtype, size = types.dtype_of[values.data_type], count_elements(sparse.dims)
  if not (dtype and indices) then return tensor end
  source.densified = source.densified + size
  if source.densified > MOST_DENSIFIED then
    errors.raise("a model's sparse tensors may have %d elements in all", MOST_DENSIFIED)
  end
  local count = values.raw_data.size
  local flat = count == 0 and nd.zeros({ size }, { dtype = dtype }) or nd.scatter_nd(
    core.view(values.raw_data, 0, { count }), flat_positions(indices, count, sparse.dims):expand_dims(0), { size })
  tensor.raw_data = core.view(flat, 0, sparse.dims)
  return tensor
end

---Little-endian pairs of bytes, or bytes that hold several elements from their lowest bits up.
local function unpack_integers(bytes, bits)
  if bits == 16 then
    local pairs_of = core.view(bytes, 0, { bytes.size // 2, 2 }):astype "int32"
    return pairs_of[{ {}, 1 }] + pairs_of[{ {}, 2 }] * 256
  end
  local fields = {}
  for shift = 0, 7, bits do table.insert(fields, bytes // (1 << shift) % (1 << bits)) end
  return nd.stack(fields, { axis = 1 })
end

---@param tensor mx.onnx.Tensor
---@return mx.NDArray? array Widened if we lack the type, and nil if we cannot read it.
function tensors.array_of(tensor)
  local wide, bits = types.widened[tensor.data_type], types.bits_of[tensor.data_type]
  if not (wide and tensor.raw_data) then return tensor.raw_data end
  if tensor.raw_data.size == 0 then return nd.zeros(tensor.dims, { dtype = wide }) end
  local values = unpack_integers(tensor.raw_data, bits):astype(wide)
  if types.name_of[tensor.data_type]:find "^int" then values = values - values // (1 << bits - 1) * (1 << bits) end
  return core.view(values, 0, tensor.dims)
end

---@param array mx.NDArray
---@param name? string
---@return mx.onnx.Tensor
function tensors.of_array(array, name)
  return { name = name, dims = array.shape, data_type = types.number_of[array.dtype], raw_data = array }
end

return tensors
