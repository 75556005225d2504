-- Reads an ONNX file by way of protobuf's own decoder, which shares no code with our writer.
local shell = require "spec.support.shell"

local INCLUDES = '"$(pkg-config --variable=includedir libprotobuf-c)"'
local DECODE = ("protoc-c --decode=onnx.ModelProto -I%s onnx/onnx.proto"):format(INCLUDES)
local REPEATED = {}
for key in ("attribute dim dims initializer input ints node opset_import output"):gmatch "%S+" do
  REPEATED[key] = true
end
local ESCAPES = { n = "\n", r = "\r", t = "\t" }

local function scalar(text)
  if not text:find '^"' then return tonumber(text) or text end
  return (text:sub(2, -2):gsub("\\(.)(%d?%d?)", function(first, rest)
    return first:find "%d" and string.char(tonumber(first .. rest, 8)) or (ESCAPES[first] or first) .. rest
  end))
end

local function parse(text)
  local open = { {} }
  for line in text:gmatch "[^\n]+" do
    local key, rest = line:match "^%s*([%w_]+):? (.*)"
    local message, value = open[#open], rest == "{" and {} or rest and scalar(rest)
    if REPEATED[key] then
      message[key] = message[key] or {}
      table.insert(message[key], value)
    elseif key then
      message[key] = value
    end
    if rest == "{" then table.insert(open, value) elseif not key then table.remove(open) end
  end
  return open[1]
end

-- Each port as "name type (lengths)".
local function describe(ports)
  local described = {}
  for i, port in ipairs(ports or {}) do
    local tensor, lengths = port.type.tensor_type, {}
    for axis, dim in ipairs(tensor.shape.dim or {}) do lengths[axis] = dim.dim_value or dim.dim_param end
    described[i] = ("%s %d (%s)"):format(port.name, tensor.elem_type, table.concat(lengths, ", "))
  end
  return described
end

-- The model, with `inputs`, `outputs`, its `operators` in a line, its `constants` by name, and each node's `attrs`.
-- Raises unless every value is made once, and before it is read.
return function(path)
  local decoded = shell.run(DECODE .. " <" .. shell.quote(path))
  assert(decoded.status == 0, decoded.err)
  local model, made, kinds = parse(decoded.out), { [""] = true }, {}
  local function make(name)
    assert(not made[name], "made twice: " .. name)
    made[name] = true
  end
  model.inputs, model.outputs, model.constants = describe(model.graph.input), describe(model.graph.output), {}
  for _, port in ipairs(model.graph.input or {}) do make(port.name) end
  for _, tensor in ipairs(model.graph.initializer or {}) do
    make(tensor.name)
    local format, values = ({ [1] = "f", [7] = "i8" })[tensor.data_type], {}
    for at = 1, #tensor.raw_data, format:packsize() do values[#values + 1] = format:unpack(tensor.raw_data, at) end
    model.constants[tensor.name] = values
  end
  for i, node in ipairs(model.graph.node) do
    for _, name in ipairs(node.input) do assert(made[name], "read before it is made: " .. name) end
    for _, name in ipairs(node.output) do make(name) end
    kinds[i], node.attrs = node.op_type, {}
    for _, a in ipairs(node.attribute or {}) do node.attrs[a.name] = a.i or a.f or a.s or a.ints end
  end
  for _, port in ipairs(model.graph.output) do assert(made[port.name], "never made: " .. port.name) end
  model.operators = table.concat(kinds, " ")
  return model
end
