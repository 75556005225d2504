-- An imported model as a block. Its `forward` walks the nodes, so the tape, compiling, mixed precision and GPUs need
-- nothing more.
local Block = require "mx.nn.block"
local autograd = require "mx.autograd"
local compile = require "mx.compile"
local core = require "mx.core"
local errors = require "mx.internal.errors"
local known = require "mx.onnx.load.known"
local parameters = require "mx.onnx.load.parameters"
local ports = require "mx.onnx.load.ports"
local trace = require "mx.internal.trace"

---@class mx.onnx.Model: nn.Block
---@field inputs mx.onnx.Port[]
---@field outputs mx.onnx.Port[]
---@field metadata table<string, string> The file's `metadata_props`.
---@field _proto table The file, without its parameters' values.
---@field _found mx.onnx.FoundParameter[]
---@field _program mx.onnx.Program
---@field _is_quantized boolean?
---@field _replay function|false The walk as a static function.
---@overload fun(parts: table): mx.onnx.Model
local Model = Block:extend "OnnxModel"

local AS_IT_IS = { copy = false }
local MOST_PLANS = 32
local MOST_REMEMBERED = 1024 -- Kinds of input that have come only once.

---A name that is neither taken nor that of a method or of a private field.
local function free_name(self, name)
  local wanted, count = name, 1
  while self[name] ~= nil or name:find "^_" and not name:find "%." or self._is_name[name] do
    name, count = ("%s.%d"):format(wanted, count), (self._is_name[wanted] or count) + 1
    self._is_name[wanted] = count
  end
  self._is_name[name] = self._is_name[name] or 1
  return name
end

---Plain assignment would take quadratic time.
local function add_member(self, name, member)
  rawset(self, name, member)
  table.insert(self._fields, name)
end

---A layer holds its weight if that is named after it. Otherwise the model does, under the file's name.
---@param found mx.onnx.FoundParameter
local function add_parameter(self, found)
  local layer, parameter = found.stored.layer, found.parameter
  local layer_name = layer and free_name(self, layer._name)
  if layer then add_member(self, layer_name, layer) end
  if layer and found.name == layer._name .. ".weight" and not self._is_name[layer_name .. ".weight"] then
    layer.weight, parameter.name = parameter, free_name(self, layer_name .. ".weight")
    return
  end
  if layer then rawset(layer, "weight", parameter) end
  parameter.name = free_name(self, found.name)
  add_member(self, parameter.name, parameter)
end

---@return string[] names Of the outputs before any that may be several arrays, or none.
local function names_of_arrays(outputs)
  local names = {}
  for i, port in ipairs(outputs) do
    if port.is_sequence or port.is_optional then break end
    names[i] = port.name
  end
  return names
end

function Model:init(parts)
  self._is_name = { output_layer = 1 } -- A method that `nn.lora` and `mx.fit` call if a block has it.
  for key, value in pairs(parts) do rawset(self, key, value) end -- They are not members.
  rawset(self, "_input_names", ports.names_of(self.inputs))
  rawset(self, "_output_names", names_of_arrays(self.outputs))
  rawset(self, "_input_shapes", {})
  for i, port in ipairs(self.inputs) do self._input_shapes[i] = port.shape end
  for _, found in ipairs(self._found) do add_parameter(self, found) end
  self:_start_replaying()
end

function Model:_start_replaying()
  local function walk(...) return self:_walk(table.pack(...)) end
  rawset(self, "_replay", compile.cached("onnx", walk, { static = true, max_plans = MOST_PLANS }))
  rawset(self, "_kinds", { is_planned = {}, is_seen = {}, planned = 0, seen = 0 })
end

Model._shared_with_clones = { _program = true, _constants = true, _replay = true }

function Model:_finish_clone(original)
  Block._finish_clone(self, original)
  if self._replay then self:_start_replaying() end
end

local function context_of(self, inputs)
  for i = 1, inputs.n do
    local first = type(inputs[i]) == "table" and inputs[i][1] or inputs[i]
    if core.is_array(first) then return first.ctx end
  end
  return self._found[1] and self._found[1].parameter:data().ctx or core.cpu()
end

---A copy, as the value may be an input, a parameter or a constant. Under mixed precision it may also be narrower.
local function hand_over(value, port, ctx)
  if core.is_array(value) then
    local is_float = port.dtype and port.dtype:find "float" and value.dtype:find "float"
    return known.on(value, ctx):astype(is_float and port.dtype or value.dtype)
  end
  local items = value and {}
  for i, item in ipairs(value or {}) do items[i] = hand_over(item, port, ctx) end
  return items
end

function Model:_walk(inputs)
  local frame = { values = setmetatable({}, self._constants), ctx = context_of(self, inputs) }
  frame.lengths = trace.is_exporting() and require "mx.onnx.load.lengths".new() or nil
  for _, found in ipairs(self._found) do
    local array = found.parameter:data()
    parameters.layer_of[array] = found.stored.layer
    frame.values[found.value] = found.stored.layer and array or array:astype(found.dtype, AS_IT_IS)
  end
  local has_run, outputs = pcall(self._program, frame, inputs)
  if not has_run then
    local node = type(outputs) == "string" and frame.node
    error(node and ("%s\n\tin the %s node %s"):format(outputs, node.op, errors.show(node.name)) or outputs, 0)
  end
  for i, port in ipairs(self.outputs) do outputs[i] = hand_over(outputs[i], port, frame.ctx) end
  return table.unpack(outputs, 1, #self.outputs)
end

---Shapes earn a plan when they come a second time. Once the plans are all taken they stay, so that a stream of many
---lengths does not make and drop one for each call.
local function has_earned_plan(kinds, inputs)
  local parts = {}
  for i = 1, inputs.n do parts[i] = core.is_array(inputs[i]) and core.signature(inputs[i]) or "" end
  local kind = table.concat(parts, ",")
  if kinds.is_planned[kind] or kinds.planned == MOST_PLANS then return kinds.is_planned[kind] end
  if kinds.is_seen[kind] then
    kinds.is_planned[kind], kinds.planned = true, kinds.planned + 1
    return true
  end
  if kinds.seen == MOST_REMEMBERED then kinds.is_seen, kinds.seen = {}, 0 end
  kinds.is_seen[kind], kinds.seen = true, kinds.seen + 1
  return false
end

---@param ... any The inputs in the graph's order, or one table of them by name.
---@return any ... One result for each output.
function Model:forward(...)
  local inputs = ports.read_arguments(self.inputs, ...)
  local may_replay = self._replay and not (core.is_intercepted() or autograd.is_recording())
  -- Only a plan runs on the int8 kernels, and it may round a value the other way, so a quantized model always has one.
  may_replay = may_replay and (self._is_quantized or has_earned_plan(self._kinds, inputs))
  if may_replay then return self._replay(table.unpack(inputs, 1, inputs.n)) end
  return self:_walk(inputs)
end

---As any block's, but static unless told otherwise, since the walk is pure. With `false`, no call is compiled.
---@param ... any
---@return nn.Block self
function Model:hybridize(...)
  if select("#", ...) == 0 or ... == true then return self:hybridize { static = true } end
  Block.hybridize(self, ...)
  rawset(self, "_replay", false)
  return self
end

return Model
