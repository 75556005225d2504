-- A model's inputs and outputs: what the file declares, and holding a call's arguments to that.
local core = require "mx.core"
local errors = require "mx.internal.errors"
local tables = require "mx.internal.tables"
local types = require "mx.onnx.load.types"

local ports = {}

---@class mx.onnx.Port
---@field name string
---@field dtype mx.Dtype? Nil if the file does not say.
---@field shape mx.onnx.Shape? With a name or -1 for a free length. Nil if even the rank is free.
---@field is_sequence boolean? It is a list of such arrays.
---@field is_optional boolean? It may be nil.

---@param proto table A ValueInfoProto.
---@return mx.onnx.Port port
---@return string? unsupported Its type, if we lack that.
function ports.describe(proto)
  local port, declared = { name = proto.name or "" }, proto.type or {}
  if declared.optional_type then port.is_optional, declared = true, declared.optional_type.elem_type or {} end
  if declared.sequence_type then port.is_sequence, declared = true, declared.sequence_type.elem_type or {} end
  local tensor = declared.tensor_type
  if not tensor then return port, next(declared) and "a " .. next(declared):gsub("_type$", ""):gsub("_", " ") end
  port.dtype, port.shape = types.dtype_of[tensor.elem_type], tensor.shape and {}
  for axis, dim in ipairs(tensor.shape and tensor.shape.dim or {}) do
    port.shape[axis] = dim.dim_value and math.max(dim.dim_value, -1) or dim.dim_param ~= "" and dim.dim_param or -1
  end
  return port, not port.dtype and (tensor.elem_type or 0) ~= 0 and types.show(tensor.elem_type) or nil
end

---@param port mx.onnx.Port
---@return string text Such as "int64 (batch, 128)".
function ports.show(port)
  local lengths = {}
  for axis, length in ipairs(port.shape or {}) do lengths[axis] = length == -1 and "?" or length end
  local shape = port.shape and (" (%s)"):format(table.concat(lengths, ", ")) or ""
  return (port.is_sequence and "a list of " or "") .. (port.dtype or "an array") .. shape
end

-- The dtypes that are taken in place of a declared one, as it holds all their values.
local NARROWER = {
  int64 = tables.set "int32",
  float32 = tables.set "float16 bfloat16",
}

---@param length integer|string As it is declared.
---@return integer? length Nil if it is free.
function ports.fixed(length) return type(length) == "number" and length >= 0 and length or nil end

---@param shape integer[]
---@param declared mx.onnx.Shape?
---@return boolean
function ports.fits(shape, declared)
  for axis, length in ipairs(declared or {}) do
    if (ports.fixed(length) or shape[axis]) ~= shape[axis] then return false end
  end
  return not declared or #declared == #shape
end

local function check_array(port, x)
  local dtype = core.is_array(x) and (port.dtype or x.dtype)
  if not (dtype and (x.dtype == dtype or (NARROWER[dtype] or {})[x.dtype]) and ports.fits(x.shape, port.shape)) then
    errors.raise("expected %s as the input %s, got %s", ports.show(port), errors.show(port.name), errors.show_array(x))
  end
  if x.stype ~= "default" then x = x:tostype "default" end
  return x.dtype == dtype and x or x:astype(dtype)
end

local function check(port, x)
  if x == nil and port.is_optional then return nil end
  if not port.is_sequence then return check_array(port, x) end
  if type(x) ~= "table" then
    errors.raise("expected %s as the input %s, got %s", ports.show(port), errors.show(port.name), errors.show_array(x))
  end
  local items = {}
  for i, item in ipairs(x) do items[i] = check_array({ name = port.name, dtype = port.dtype }, item) end
  return items
end

---@param list mx.onnx.Port[]
---@return string[]
function ports.names_of(list)
  local names = {}
  for i, port in ipairs(list) do names[i] = port.name end
  return names
end

local function in_order(list, by_name)
  local names, given = ports.names_of(list), {}
  local is_input = tables.set(names)
  for name in pairs(by_name) do
    if not is_input[name] then errors.raise("there is no input %s%s", errors.show(name), errors.hint(name, names)) end
  end
  for i, name in ipairs(names) do given[i] = by_name[name] end
  return given
end

---@param list mx.onnx.Port[]
---@param ... any The inputs in order, or one table of them by name.
---@return table inputs Packed, in the declared dtypes.
function ports.read_arguments(list, ...)
  local count, first = select("#", ...), ...
  if count > math.max(#list, 1) or #list == 0 and core.is_array(first) then
    errors.raise("expected %d inputs (%s), got %d", #list, table.concat(ports.names_of(list), ", "), count)
  end
  local is_by_name = count == 1 and type(first) == "table" and not getmetatable(first) and type(next(first)) == "string"
  local inputs = is_by_name and in_order(list, first) or { ... } ---@type table
  for i, port in ipairs(list) do inputs[i] = check(port, inputs[i]) end
  inputs.n = #list
  return inputs
end

return ports
