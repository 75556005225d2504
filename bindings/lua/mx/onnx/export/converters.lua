-- Every converter, by the name of its operator. An operator that has none is exported through its decomposition.

---Is given a node's attributes and inputs, and returns its outputs, which are then cast to their dtypes.
---@alias mx.onnx.Converter fun(g: mx.onnx.Builder, attrs: table<string, any>, ...: mx.onnx.Value): ...

local FAMILIES = [[
  attention bits detection elementwise index layers products quantized random reduce sequence shape windows
]]

local converters = {} ---@type table<string, mx.onnx.Converter>
for family in FAMILIES:gmatch "%a+" do
  for name, converter in pairs(require("mx.onnx.export.operators." .. family)) do converters[name] = converter end
end

return converters
