-- ONNX's element types, by their numbers in TensorProto.DataType.
local types = {
  ---@type table<integer, string> Ours where we have the type, and otherwise ONNX's.
  name_of = {},
  ---@type table<integer, mx.Dtype> Only for those that we have.
  dtype_of = {},
  ---@type table<integer, integer> Of the types whose tensors can be read.
  bits_of = {},
  ---@type table<mx.Dtype, integer>
  number_of = {},
  ---@type table<integer, mx.Dtype> What a stored tensor is widened to, if we lack its type.
  widened = { [4] = "int32", [5] = "int32", [21] = "uint8", [22] = "int8", [25] = "uint8", [26] = "int8" },
}

local NAMES = [[
  float32 uint8 int8 uint16 int16 int32 int64 string bool float16 float64 uint32 uint64 complex64 complex128 bfloat16
  float8e4m3fn float8e4m3fnuz float8e5m2 float8e5m2fnuz uint4 int4 float4e2m1 float8e8m0 uint2 int2 float6e2m3
  float6e3m2
]]

for name in NAMES:gmatch "%S+" do table.insert(types.name_of, name) end
for _, number in ipairs { 1, 2, 3, 6, 7, 9, 10, 11, 16 } do
  types.dtype_of[number], types.number_of[types.name_of[number]] = types.name_of[number], number
end
for number, name in ipairs(types.name_of) do
  if types.dtype_of[number] or types.widened[number] then types.bits_of[number] = tonumber(name:match "%d+" or 8) end
end

---@param number integer?
---@return string
function types.show(number) return types.name_of[number] or ("type %d"):format(number or 0) end

return types
