-- What a converter writes with. `g:Clip(x, 0, 6)` adds ONNX's operator of that name and gives its result, and so does
-- arithmetic on values. Among the inputs, a number is a scalar of the others' dtype, a list is a vector of int64 and
-- false is an input left out. A last table by name holds the attributes, and in `outputs` how many results there are.
local nd = require "mx.nd"
local tables = require "mx.internal.tables"

---@class mx.onnx.Value
---@field name string It need not be unique.
---@field dtype mx.Dtype
---@field shape mx.onnx.Shape? The inputs of a converter have one; what it makes on the way does not.
---@field array mx.NDArray? Of a constant.
---@field readers integer? How many nodes of the symbol read it.
---@field wide mx.onnx.Value? Of a bfloat16 value, the same in float32.
---@field unexpanded mx.onnx.Value? Of a broadcast, its input, for an operator that broadcasts by itself.
---@field builder mx.onnx.Builder
local Value = {}

for event, kind in pairs { __add = "Add", __sub = "Sub", __mul = "Mul", __div = "Div" } do
  Value[event] = function(a, b) return (getmetatable(a) == Value and a or b).builder:add(kind, a, b) end
end

---@class mx.onnx.ExportedNode
---@field kind string
---@field inputs (mx.onnx.Value|false)[]
---@field outputs mx.onnx.Value[]
---@field attrs table<string, any>

---@class mx.onnx.Builder
---@field nodes mx.onnx.ExportedNode[]
---@field name string Of the symbol's node that is being converted.
---@field shape mx.onnx.Shape Of its first output.
---@field dtype mx.Dtype Likewise.
---@field outputs mx.Value[]
---@field holders table<string, [mx.onnx.Value, integer]> For each free length, a value and an axis that have it.
---@field shared table<string, mx.onnx.Value> Small constants and lengths, which are made once.
---@field [string] fun(...): any
local Builder = {}

-- The numbers of TensorProto.DataType.
Builder.TYPES = {
  float32 = 1, uint8 = 2, int8 = 3, int32 = 6, int64 = 7, bool = 9, float16 = 10, float64 = 11, bfloat16 = 16,
}

-- Any other operator gives the dtype of its first input, or Where that of its choices.
local RESULT_TYPES = {
  ArgMax = "int64",
  ArgMin = "int64",
  NonMaxSuppression = "int64",
  Shape = "int64",
  Size = "int64",
  Equal = "bool",
  Greater = "bool",
  GreaterOrEqual = "bool",
  IsNaN = "bool",
  Less = "bool",
  LessOrEqual = "bool",
}

-- The operators that ONNX Runtime cannot run on a CPU in each dtype, whether or not ONNX allows them.
local WINDOWS = "AveragePool Conv ConvTranspose GlobalAveragePool GlobalMaxPool "
local FOR_BYTES = tables.set(WINDOWS)
local FOR_INTEGERS = tables.set(WINDOWS .. "DepthToSpace MaxPool Resize SpaceToDepth")
local LACKING = {
  float64 = tables.set(WINDOWS .. [[Acos Acosh Asin Asinh Atan Atanh Cosh Det Elu Erf GRU HardSigmoid
    InstanceNormalization LRN LSTM LeakyRelu PRelu RNN Resize Selu Sinh Softplus Softsign Tan]]),
  int8 = FOR_BYTES,
  uint8 = FOR_BYTES,
  int32 = FOR_INTEGERS,
  int64 = FOR_INTEGERS,
  bool = FOR_INTEGERS,
}

local metatable = {
  __index = function(_, key)
    return Builder[key] or key:find "^%u" and function(self, ...) return self:add(key, ...) end or nil
  end,
}

---@return mx.onnx.Builder
function Builder.new() return setmetatable({ nodes = {}, holders = {}, shared = {} }, metatable) end

---Gives up on the node. The reason is listed with all the others.
---@param format string
---@param ... any
function Builder:refuse(format, ...) error { reason = format:format(...) } end

---@param fields table
---@return mx.onnx.Value
function Builder:value(fields)
  fields.builder = self
  return setmetatable(fields, Value)
end

---@param array mx.NDArray
---@param name? string
---@return mx.onnx.Value
function Builder:constant(array, name)
  local shape = { table.unpack(array.shape) }
  return self:value { name = name or self.name .. "_constant", dtype = array.dtype, shape = shape, array = array }
end

---Converts as operators convert their attributes.
local function array_of(numbers, dtype)
  local is_whole = math.type(type(numbers) == "table" and (numbers[1] or 0) or numbers) == "integer"
  local exact = is_whole and not dtype:find "float" and "int64" or "float64"
  return nd.array(numbers, { dtype = exact }):astype(dtype, { copy = false })
end

---@param numbers any A number, or a list of them.
---@param dtype mx.Dtype
---@return mx.onnx.Value
function Builder:literal(numbers, dtype)
  local is_list, key = type(numbers) == "table", { dtype }
  for i, number in ipairs(is_list and numbers or { numbers }) do key[i + 1] = ("%q"):format(number) end
  local text = table.concat(key, is_list and "," or " ") .. (is_list and "," or "")
  self.shared[text] = self.shared[text] or self:constant(array_of(numbers, dtype), "constant")
  return self.shared[text]
end

---A vector of int64, in which a free length is read from a value that has it.
---@param lengths mx.onnx.Shape
---@return mx.onnx.Value
function Builder:ints(lengths)
  local parts, is_fixed = {}, true
  for _, length in ipairs(lengths) do is_fixed = is_fixed and type(length) == "number" end
  if is_fixed then return self:literal(lengths, "int64") end
  for i, length in ipairs(lengths) do
    if type(length) == "string" and not self.shared[length] then
      local holder = self.holders[length] or self:refuse "it needs a free length that no earlier value has"
      self.shared[length] = self:Shape(holder[1], { start = holder[2], ["end"] = holder[2] + 1 })
    end
    parts[i] = self.shared[length] or self:literal({ length }, "int64")
  end
  return self:concat(parts, 0)
end

---Records the shape of an input or of a converter's result.
---@param value mx.onnx.Value
---@param shape mx.onnx.Shape
function Builder:set_shape(value, shape)
  value.shape = shape
  for axis, length in ipairs(shape) do
    if type(length) == "string" then self.holders[length] = self.holders[length] or { value, axis - 1 } end
  end
end

---@param kind string
---@param ... any
---@return mx.onnx.Value ...
function Builder:add(kind, ...)
  local inputs, attrs, dtype = { ... }, {}, nil
  local last = inputs[#inputs]
  if type(last) == "table" and not getmetatable(last) and type(next(last)) == "string" then
    attrs = table.remove(inputs)
  end
  for i = #inputs, kind == "Where" and 2 or 1, -1 do
    dtype = getmetatable(inputs[i]) == Value and inputs[i].dtype or dtype
  end
  dtype = dtype or self.dtype
  if (LACKING[dtype] or {})[kind] then self:refuse("ONNX Runtime has no %s in %s; use float32", kind, dtype) end
  for i, input in ipairs(inputs) do
    if type(input) == "number" then
      inputs[i] = self:literal(input, dtype)
    elseif input and not getmetatable(input) then
      inputs[i] = self:ints(input)
    end
  end
  local outputs = {}
  for i = 1, attrs.outputs or 1 do
    outputs[i] = self:value { name = self.name .. "_" .. kind:lower(), dtype = RESULT_TYPES[kind] or dtype }
  end
  if kind == "TopK" then outputs[2].dtype = "int64" end
  self.nodes[#self.nodes + 1] = { kind = kind, inputs = inputs, outputs = outputs, attrs = attrs }
  return table.unpack(outputs)
end

local function plain_cast(g, x, dtype)
  if x.dtype == dtype then return x end
  local result = g:Cast(x, { to = Builder.TYPES[dtype] })
  result.dtype = dtype
  return result
end

---ONNX leaves a float that no integer holds undefined. Ours stop at the ends of int64, and NaN is 0.
local function saturate(g, x)
  local beyond = g:Where(g:Greater(x, 0), g:literal(math.maxinteger, "int64"), math.mininteger)
  return g:Where(g:Less(g:Abs(x), 2.0 ^ 63), plain_cast(g, x, "int64"), g:Where(g:IsNaN(x), 0, beyond))
end

---@param x mx.onnx.Value
---@param dtype mx.Dtype
---@return mx.onnx.Value
function Builder:cast(x, dtype)
  if x.dtype == dtype then return x end
  if x.array and x.array.size == 1 then return self:constant(x.array:astype(dtype), x.name) end
  local result = x.dtype:find "float" and dtype:find "int" and saturate(self, self:real(x)) or x
  result = plain_cast(self, result, dtype)
  result.shape = x.shape
  return result
end

---`x` in a dtype that ONNX's arithmetic takes.
function Builder:number(x) return (x.dtype == "bool" or x.dtype:find "int8") and self:cast(x, "int32") or x end

---`x` in the dtype in which we compute real functions of it.
function Builder:real(x)
  return self:cast(x, (x.dtype == "float32" or x.dtype:find "float16") and "float32" or "float64")
end

---Gives `x`, after making the model fail wherever `is_valid` is false. ONNX has no assertion, but an index that is out
---of range is an error.
---@param x mx.onnx.Value Numbers.
---@param is_valid mx.onnx.Value In the same shape.
function Builder:assert(x, is_valid)
  local name = self.name
  self.name = name .. "_check"
  local checked = x + self:Gather(self:literal({ 0 }, x.dtype), self:cast(self:Not(is_valid), "int64"))
  self.name, checked.shape = name, x.shape
  return checked
end

---`x` in int64. The model fails unless all of it is whole numbers from `least` to `most`.
---@param x mx.onnx.Value
---@param least integer
---@param most integer|string
function Builder:bounded(x, least, most)
  local whole = self:cast(x, "int64")
  local is_valid = self:And(self:GreaterOrEqual(whole, least), self:LessOrEqual(whole, self:length(most)))
  if x.dtype:find "float" then is_valid = self:And(is_valid, self:Equal(self:Floor(x), x)) end
  return self:assert(whole, is_valid)
end

---A length, fixed or free, as a scalar.
---@param length integer|string
---@return mx.onnx.Value
function Builder:length(length)
  return type(length) == "string" and self:Squeeze(self:ints { length }) or self:literal(length, "int64")
end

---@return integer axis Counted from the front, and from 0.
function Builder:axis(x, axis) return axis < 0 and axis + #x.shape or axis end

---@param length integer|string
---@return integer
function Builder:fixed(length)
  if type(length) == "string" then self:refuse("it needs a fixed length where '%s' is free", length) end
  return length --[[@as integer]]
end

---@param parts mx.onnx.Value[]
---@param axis integer
function Builder:concat(parts, axis)
  if #parts == 1 then return parts[1] end
  local result, node = self:Concat(parts[1], { axis = axis }), self.nodes[#self.nodes]
  node.inputs = parts -- There may be more than fit on Lua's stack.
  return result
end

---@param x mx.onnx.Value
---@param shape mx.onnx.Shape
function Builder:reshape(x, shape)
  if x.shape and table.concat(x.shape, ",") == table.concat(shape, ",") then return x end
  local target, inferred = table.move(shape, 1, #shape, 1, {}), nil
  for axis, length in ipairs(shape) do
    if length == 0 then return self:Reshape(x, shape, { allowzero = 1 }) end
    if type(length) == "string" and x.shape and x.shape[axis] == length then
      target[axis] = 0
    elseif type(length) == "string" and not (inferred and self.holders[length]) then
      inferred = axis
    end
  end
  if inferred then target[inferred] = -1 end
  return self:Reshape(x, target)
end

---Moves one axis of `rank`, and leaves the rest in order.
function Builder:move_axis(x, rank, from, to)
  if from == to then return x end
  local order = {}
  for axis = 0, rank - 1 do order[#order + 1] = axis ~= from and axis or nil end
  table.insert(order, to + 1, from)
  return self:Transpose(x, { perm = order })
end

---Gives `x` so many axes of length 1 after its own.
function Builder:column(x, count)
  local axes = {}
  for axis = 1, count do axes[axis] = axis - 1 - count end
  return count > 0 and self:Unsqueeze(x, axes) or x
end

---0, 1 and so on in int64, shaped to broadcast along an axis that has `trailing` axes after it.
---@param length integer|string|mx.onnx.Value
---@param trailing? integer
function Builder:range(length, trailing)
  local limit = type(length) == "string" and self:length(length) or length
  return self:column(self:Range(self:literal(0, "int64"), limit, 1), trailing or 0)
end

---@param number number
---@param shape mx.onnx.Shape|mx.onnx.Value
---@param dtype? mx.Dtype By default the result's.
function Builder:full(number, shape, dtype) return self:Expand(self:literal(number, dtype or self.dtype), shape) end

---The items of `list` from `first` to `last`, which count from 1.
function Builder:part(list, first, last) return table.move(list, first, last or #list, 1, {}) end

return Builder
