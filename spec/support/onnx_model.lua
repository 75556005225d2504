-- Writes ONNX files for specs, with an encoder that shares no code with the library.
--
--   model.load { opset = 17, inputs = { "x" }, outputs = { "y" }, initializers = { w = array },
--                nodes = { { "Gemm", { "x", "w" }, { "y" }, transB = 1 } } }
--
-- An attribute is typed by its value: an integer, a float, a string, a list of one of those, an array, or a graph,
-- which is a table with `nodes`. A port is a name, or `{name, dtype, shape}`. A domain goes before an operator's name.
local mx = require "mx"

local model = {}

local TYPES = { float32 = 1, uint8 = 2, int8 = 3, int32 = 6, int64 = 7, bool = 9, float16 = 10, float64 = 11 }
local FORMATS = { float32 = "f", uint8 = "B", int8 = "b", int32 = "i4", int64 = "i8", bool = "B", float64 = "d" }

function model.varint(n)
  local bytes = {}
  repeat
    bytes[#bytes + 1], n = n & 0x7f | (n >> 7 ~= 0 and 0x80 or 0), n >> 7
  until n == 0
  return string.char(table.unpack(bytes))
end

-- Encodes `number, value, number, value...`. A list is repeated, and a string may be a message.
function model.fields(...)
  local given, parts = table.pack(...), {}
  for i = 1, given.n, 2 do
    local key, values = given[i] << 3, given[i + 1]
    for _, value in ipairs(type(values) == "table" and values or { values }) do
      parts[#parts + 1] = math.type(value) == "integer" and model.varint(key) .. model.varint(value)
          or math.type(value) == "float" and model.varint(key | 5) .. ("<f"):pack(value)
          or model.varint(key | 2) .. model.varint(#value) .. value
    end
  end
  return table.concat(parts)
end

local fields = model.fields

local function map(list, fn)
  local mapped = {}
  for i, item in ipairs(list or {}) do mapped[i] = fn(item) end
  return mapped
end

local function sorted_names(by_name)
  local names = {}
  for name in pairs(by_name or {}) do names[#names + 1] = type(name) == "string" and name or nil end
  table.sort(names)
  return names
end

function model.bytes(array)
  local format = "<" .. FORMATS[array.dtype]
  return array.size == 0 and "" or
      table.concat(map(array:reshape { -1 }:totable(), function(x) return format:pack(x) end))
end

-- A string is the rest of a TensorProto, already encoded.
function model.tensor(array, name)
  if type(array) == "string" then return fields(8, name) .. array end
  return fields(1, { table.unpack(array.shape) }, 2, TYPES[array.dtype], 8, name, 9, model.bytes(array))
end

local function port(given)
  if type(given) == "string" then return fields(1, given) end
  local dims = map(given[3], function(length) return fields(type(length) == "string" and 2 or 1, length) end)
  local declared = fields(1, fields(1, TYPES[given[2]] or given[2], 2, given[3] and fields(1, dims)))
  return fields(1, given[1], 2, given.is_sequence and fields(4, fields(1, declared)) or declared)
end

local function attribute(name, value)
  local kinds = { float = { 1, 2, 6, 7 }, integer = { 2, 3, 7, 8 }, string = { 3, 4, 8, 9 } }
  if type(value) == "userdata" then return fields(1, name, 20, 4, 5, model.tensor(value)) end
  if type(value) == "table" and value.nodes then return fields(1, name, 20, 5, 6, model.graph(value)) end
  if type(value) == "table" and value.ref then return fields(1, name, 21, value.ref) end
  local is_list = type(value) == "table"
  local first = is_list and (value[1] or 0) or value
  local number, field = table.unpack(kinds[math.type(first) or "string"], is_list and 3 or 1)
  return fields(1, name, 20, number, field, value)
end

local IS_FIELD = { name = true, overload = true, rest = true }

local function attributes(by_name)
  local encoded = {}
  for _, name in ipairs(sorted_names(by_name)) do
    if not IS_FIELD[name] then table.insert(encoded, attribute(name, by_name[name])) end
  end
  return encoded
end

local function node(given)
  local domain, op = given[1]:match "^(.-)%.?([^.]*)$"
  return fields(1, given[2], 2, given[3], 3, given.name, 4, op, 5, attributes(given), 7, domain, 8, given.overload)
      .. (given.rest or "")
end

-- Its `rest` is more fields, already encoded.
function model.graph(given)
  local stored = map(sorted_names(given.initializers),
    function(name) return model.tensor(given.initializers[name], name) end)
  return fields(1, map(given.nodes, node), 2, "graph", 5, stored, 11, map(given.inputs, port), 12,
    map(given.outputs, port), 15, given.sparse) .. (given.rest or "")
end

-- A function is `{name, inputs, outputs, nodes, defaults, overload}`, in the domain "local".
function model.encode(given)
  local opsets = { fields(2, given.opset or 17), fields(1, "com.microsoft", 2, 1), fields(1, "local", 2, 1) }
  for _, domain in ipairs(sorted_names(given.domains)) do
    table.insert(opsets, fields(1, domain, 2, given.domains[domain]))
  end
  local functions = map(given.functions, function(f)
    return fields(1, f.name, 4, f.inputs, 5, f.outputs, 7, map(f.nodes, node), 9, opsets, 10, "local", 11,
      attributes(f.defaults), 13, f.overload)
  end)
  return fields(1, 10, 7, model.graph(given), 8, opsets, 25, functions)
end

function model.write(path, given)
  local file <close> = assert(io.open(path, "wb"))
  assert(file:write(type(given) == "string" and given or model.encode(given)))
  return path
end

function model.load(given)
  local path = os.tmpname()
  local is_loaded, net = pcall(mx.onnx.load, model.write(path, given))
  os.remove(path)
  return is_loaded and net or error(net, 0)
end

return model
