-- mx for LuaJIT: arrays, operators, models and training steps, through the FFI and libmx. It is one file, to copy
-- into a program if that suits. The build fills in the declarations from the C headers.
local ffi = require "ffi"

local unpack = rawget(_G, "unpack") -- The type checker knows only Lua 5.4, which has moved it.

-- Declarations outlive a module that is reloaded, and may not be repeated.
if not pcall(ffi.typeof, "mx_trainer *") then ffi.cdef [==[@MX_DECLARATIONS@]==] end

-- The library that was installed with this file, or else the system's.
local folder = debug.getinfo(1, "S").source:match "^@(.*/)" or "./"
local is_beside, beside = pcall(ffi.load, folder .. "@MX_LIBRARY_FOLDER@/@MX_LIBRARY@")
local C = is_beside and beside or ffi.load "@MX_LIBRARY@"

local mx = { version = ffi.string(C.mx_version()), C = C }

local CPU = ffi.new("mx_context", C.MX_CPU, 0)
local LEAST_COLLECTED_BYTES, MOST_EXECUTORS = 32 * 2 ^ 20, 8
local DTYPES = {}
for name in ("float32 float64 float16 bfloat16 uint8 int8 int32 int64 bool"):gmatch "%S+" do
  DTYPES[name], DTYPES[C["MX_" .. name:upper()]] = C["MX_" .. name:upper()], name
end

local function refuse(format, ...) error(format:format(...), 0) end

local function check(status)
  if status ~= C.MX_OK then refuse("%s", ffi.string(C.mx_last_error())) end
end

---Calls a function whose last parameter receives a new object, which the collector then frees.
local function create(kind, free, fn, ...)
  local arguments, count, out = { ... }, select("#", ...), ffi.new(kind .. " *[1]")
  arguments[count + 1] = out
  check(fn(unpack(arguments, 1, count + 1)))
  return ffi.gc(out[0], free)
end

local function text_of(value)
  if type(value) == "boolean" then return value and "True" or "False" end
  if type(value) == "number" then return ("%.17g"):format(value) end
  if type(value) ~= "table" then return tostring(value) end
  local items = {}
  for i, item in ipairs(value) do items[i] = text_of(item) end
  return "(" .. table.concat(items, ", ") .. ")"
end

---Names and values in turn, as C takes them. The list points into strings that live as long as it does.
local function pairs_of(attributes)
  local texts = {}
  for name, value in pairs(attributes or {}) do
    texts[#texts + 1], texts[#texts + 2] = tostring(name), text_of(value)
  end
  local list = ffi.new("const char *[?]", #texts + 1)
  for i, text in ipairs(texts) do list[i - 1] = text end
  return ffi.gc(list, function() return texts end)
end

-- Arrays.

---@class luajit.Array
---@field shape integer[]
---@field dtype string
---@field size integer
---@field grad? luajit.Array
---@field handle any An `mx_ndarray *`, for calls through `mx.C`.
local Array = {}
Array.__index = Array

local collect_above = LEAST_COLLECTED_BYTES

local function shape_of(rank, dims)
  local shape = {}
  for axis = 1, rank do shape[axis] = tonumber(dims[axis - 1]) end
  return rank >= 0 and shape or nil
end

---Takes over a reference. The collector cannot see an array's bytes, so it is run whenever they have doubled.
---@return luajit.Array
local function adopt(handle)
  local array = setmetatable({
    handle = ffi.gc(handle, C.mx_ndarray_release),
    shape = shape_of(C.mx_ndarray_rank(handle), C.mx_ndarray_dims(handle)),
    dtype = DTYPES[tonumber(C.mx_ndarray_dtype(handle))],
    size = tonumber(C.mx_ndarray_size(handle)),
  }, Array)
  if C.mx_memory_live() > collect_above then
    collectgarbage()
    collect_above = math.max(2 * tonumber(C.mx_memory_live()), LEAST_COLLECTED_BYTES)
  end
  return array
end

local function is_array(value) return getmetatable(value) == Array end

local function empty(shape, dtype)
  local code = type(dtype) == "string" and DTYPES[dtype] or refuse("expected a dtype, got %s", tostring(dtype))
  local out = ffi.new "mx_ndarray *[1]"
  check(C.mx_ndarray_create(ffi.new("int64_t[?]", #shape, shape), #shape, code, CPU, out))
  return adopt(out[0])
end

local function flatten(value, shape, axis, numbers, at)
  if axis > #shape then
    if type(value) ~= "number" then refuse("array: expected a number, got %s", type(value)) end
    numbers[at] = value
    return at + 1
  end
  if type(value) ~= "table" or #value ~= shape[axis] then refuse("array: expected rows of %d items", shape[axis]) end
  for i = 1, #value do at = flatten(value[i], shape, axis + 1, numbers, at) end
  return at
end

---@param values number|table A number, or nested lists.
---@param dtype? string float32 by default.
---@return luajit.Array
function mx.array(values, dtype)
  local shape, inner = {}, values
  while type(inner) == "table" and #shape <= 8 do shape[#shape + 1], inner = #inner, inner[1] end
  local array = empty(shape, dtype or "float32")
  local numbers = ffi.new("double[?]", array.size)
  flatten(values, shape, 1, numbers, 0)
  check(C.mx_ndarray_write(array.handle, numbers, C.MX_FLOAT64, array.size))
  return array
end

---@return number|table values Nested lists, or a number for an array of no axes.
function Array:totable()
  local numbers, at = ffi.new("double[?]", self.size), -1
  check(C.mx_ndarray_read(self.handle, numbers, C.MX_FLOAT64, self.size))
  local function nest(axis)
    if axis > #self.shape then
      at = at + 1
      return numbers[at]
    end
    local list = {}
    for i = 1, self.shape[axis] do list[i] = nest(axis + 1) end
    return list
  end
  return nest(1)
end

---@return number
function Array:item()
  local number = ffi.new "double[1]"
  check(C.mx_ndarray_read(self.handle, number, C.MX_FLOAT64, 1))
  return number[0]
end

---The row-major elements, to read or write through `ffi.cast`. Keep the array for as long as you use them.
---@return any pointer
function Array:data()
  local out = ffi.new "void *[1]"
  check(C.mx_ndarray_data(self.handle, out))
  return out[0]
end

function Array:__tostring() return ("<NDArray %s %s>"):format(text_of(self.shape), self.dtype) end

local function invoke(name, inputs, attributes, out)
  local list, count = pairs_of(attributes), ffi.new "int[1]"
  check(C.mx_count_outputs(name, list, count))
  local handles, outputs = ffi.new("mx_ndarray *[?]", #inputs), ffi.new("mx_ndarray *[?]", count[0])
  for i, input in ipairs(inputs) do
    handles[i - 1] = is_array(input) and input.handle or refuse("%s: expected an array, got %s", name, type(input))
  end
  if out then outputs[0] = out end
  check(C.mx_invoke(name, handles, #inputs, list, outputs, count[0]))
  for i = 1, out and 0 or count[0] do inputs[-i] = adopt(outputs[i - 1]) end -- This also keeps the inputs until now.
  local results = {}
  for i = 1, count[0] do results[i] = inputs[-i] end
  return unpack(results)
end

---Every operator, by its MXNet name: arrays, and then any attributes by name.
---@type table<string, fun(...: any): luajit.Array>
mx.nd = setmetatable({}, {
  __index = function(nd, name)
    nd[name] = function(...)
      local inputs = { ... }
      local has_attributes = type(inputs[#inputs]) == "table" and not is_array(inputs[#inputs])
      return invoke(name, inputs, has_attributes and table.remove(inputs) or nil)
    end
    return nd[name]
  end,
})

---@param shape integer[]
---@param dtype? string
---@return luajit.Array
function mx.zeros(shape, dtype) return mx.nd.zeros_like(empty(shape, dtype or "float32")) end

for event, names in pairs {
  __add = { "broadcast_add", "_plus_scalar", "_plus_scalar" },
  __sub = { "broadcast_sub", "_minus_scalar", "_rminus_scalar" },
  __mul = { "broadcast_mul", "_mul_scalar", "_mul_scalar" },
  __div = { "broadcast_div", "_div_scalar", "_rdiv_scalar" },
  __pow = { "broadcast_power", "_power_scalar", "_rpower_scalar" },
} do
  Array[event] = function(a, b)
    if type(b) == "number" then return invoke(names[2], { a }, { scalar = b }) end
    if type(a) == "number" then return invoke(names[3], { b }, { scalar = a }) end
    return invoke(names[1], { a, b })
  end
end

function Array:__unm() return mx.nd.negative(self) end

---Makes the array a variable. Each backward pass that reaches it overwrites its `grad`.
---@return luajit.Array self
function Array:attach_grad()
  local out = ffi.new "mx_ndarray *[1]"
  check(C.mx_autograd_attach_grad(self.handle, out))
  self.grad = adopt(out[0])
  return self
end

function Array:backward() check(C.mx_autograd_backward(self.handle, nil, false)) end

---Calls a function while recording, in training mode.
---@param fn fun(...: any): luajit.Array
---@param ... any
---@return luajit.Array
function mx.record(fn, ...)
  local was_recording, was_training = C.mx_autograd_set_recording(true), C.mx_autograd_set_training(true)
  local succeeded, result = pcall(fn, ...)
  C.mx_autograd_set_recording(was_recording)
  C.mx_autograd_set_training(was_training)
  if not succeeded then error(result, 0) end
  return result
end

---@param seed integer
function mx.seed(seed) C.mx_random_seed(seed) end

-- Models.

---@class luajit.Model
---@field inputs { name: string, dtype: string, shape: integer[]? }[] And after them any labels.
---@field params table<string, luajit.Array>
---@field [string] any
local Model = {}
Model.__index = Model

local function new_list(arrays)
  local list = create("mx_array_list", C.mx_array_list_free, C.mx_array_list_create)
  for name, array in pairs(arrays) do check(C.mx_array_list_append(list, name, array.handle)) end
  return list
end

---@param path string An .mxlua file, or MXNet's graph.
---@param params_path? string With MXNet's graph, its weights.
---@return luajit.Model
function mx.load(path, params_path)
  local symbol, list = ffi.new "mx_symbol *[1]", ffi.new "mx_array_list *[1]"
  check(params_path and C.mx_symbol_load(path, symbol) or C.mx_model_load(path, symbol, list))
  local model = setmetatable({ inputs = {}, params = {}, _executors = {}, _num_executors = 0 }, Model)
  model._symbol = ffi.gc(symbol[0], C.mx_symbol_free)
  if params_path then check(C.mx_arrays_load(params_path, list)) end
  local loaded = ffi.gc(list[0], C.mx_array_list_free)
  for i = 0, tonumber(C.mx_array_list_count(loaded)) - 1 do
    local name, handle = C.mx_array_list_name(loaded, i), C.mx_array_list_array(loaded, i)
    if name == nil or handle == nil then refuse("%s: expected arrays with names", params_path) end
    model.params[(ffi.string(name):gsub("^a[ru][gx]:", ""))] = adopt(C.mx_ndarray_retain(handle))
  end
  model._signature = create("mx_signature", C.mx_signature_free, C.mx_symbol_signature, model._symbol, nil, 0)
  for _, kind in ipairs { C.MX_VALUE_INPUT, C.MX_VALUE_LABEL } do
    for i = 0, math.huge do
      local info = C.mx_signature_at(model._signature, i)
      if info == nil then break end
      local name, shape = ffi.string(info.name), shape_of(info.rank, info.dims)
      if info.kind == kind and not model.params[name] then
        table.insert(model.inputs, { name = name, dtype = DTYPES[tonumber(info.dtype)], shape = shape })
      end
    end
  end
  model._loaded = loaded
  return model
end

local function is_recording()
  local was_recording = C.mx_autograd_set_recording(false)
  C.mx_autograd_set_recording(was_recording)
  return was_recording
end

local function are_same(a, b)
  for name, array in pairs(a) do
    if b[name] ~= array then return false end
  end
  return true
end

---Runs the executor for these inputs' shapes, which is bound when they first come, or a parameter has been replaced.
function Model:_forward(is_train, ...)
  local given, key, count = {}, tostring(is_train), select("#", ...)
  if is_recording() then refuse "no gradient passes through a model: call it outside mx.record, or use its trainer" end
  if count > #self.inputs then refuse("expected at most %d inputs, got %d", #self.inputs, count) end
  for i, value in ipairs { ... } do
    given[self.inputs[i].name] = is_array(value) and value or mx.array(value, self.inputs[i].dtype)
    key = key .. tostring(given[self.inputs[i].name])
  end
  if not (self._executors[key] and are_same(self.params, self._executors[key].params)) then
    if self._num_executors == MOST_EXECUTORS then self._executors, self._num_executors = {}, 0 end
    local bound = { inputs = {}, params = {} }
    for name, array in pairs(self.params) do
      bound.params[name] = is_array(array) and array or refuse("expected an array as '%s', got %s", name, type(array))
    end
    for name, array in pairs(given) do bound.inputs[name] = empty(array.shape, array.dtype) end
    bound.exec = create("mx_exec", C.mx_exec_free, C.mx_exec_bind, self._symbol, CPU, new_list(bound.inputs),
      new_list(self.params), is_train and C.MX_EXEC_PARAM_GRADS or 0)
    self._executors[key], self._num_executors = bound, self._num_executors + 1
  end
  local bound, outputs = self._executors[key], {}
  for name, array in pairs(given) do invoke("_copy", { array }, nil, bound.inputs[name].handle) end
  check(C.mx_exec_forward(bound.exec, is_train))
  local list = C.mx_exec_outputs(bound.exec)
  for i = 1, tonumber(C.mx_array_list_count(list)) do
    outputs[i] = invoke("_copy", { adopt(C.mx_ndarray_retain(C.mx_array_list_array(list, i - 1))) })
  end
  return bound.exec, outputs
end

---@param ... luajit.Array|table The inputs, in order.
---@return luajit.Array ... The outputs.
function Model:__call(...) return unpack((select(2, self:_forward(false, ...)))) end

---@param path string Ends in .mxlua.
function Model:save(path) check(C.mx_model_save(path, self._symbol, new_list(self.params))) end

---Each is the mean over a batch, as mx.loss has it.
---@type table<string, fun(output: luajit.Array, label: luajit.Array): luajit.Array>
local LOSSES = {}

function LOSSES.softmax(scores, label)
  return mx.nd.mean(-mx.nd.pick(mx.nd.log_softmax(scores), label, { strict = true }))
end

function LOSSES.l2(output, label) return mx.nd.mean((output - mx.nd.reshape_like(label, output)) ^ 2 / 2) end

function LOSSES.sigmoid(logit, label)
  return mx.nd.mean(mx.nd.Activation(logit, { act_type = "softrelu" }) - logit * mx.nd.reshape_like(label, logit))
end

---Losses are taken in float32 at least. In bfloat16, class 999 would become 1000.
local function widened(array)
  return array.dtype:find "float16" and mx.nd.Cast(array, { dtype = "float32" }) or array
end

---@class luajit.Trainer
---@field [string] any
local Trainer = {}
Trainer.__index = Trainer

---@param loss "softmax"|"l2"|"sigmoid"|fun(output: luajit.Array, label: luajit.Array): luajit.Array
---@param optimizer string Such as "sgd" or "adam".
---@param settings? table<string, number>
---@return luajit.Trainer
function Model:trainer(loss, optimizer, settings)
  local loss_of = type(loss) == "function" and loss or LOSSES[loss]
  if not loss_of then refuse("trainer: expected 'softmax', 'l2', 'sigmoid' or a function, got %s", tostring(loss)) end
  local handle = create("mx_trainer", C.mx_trainer_free, C.mx_trainer_create, optimizer, pairs_of(settings))
  return setmetatable({ _model = self, _loss_of = loss_of, _handle = handle }, Trainer)
end

---@param setting string Such as "learning_rate".
---@param value number
function Trainer:set(setting, value) check(C.mx_trainer_set(self._handle, setting, value)) end

---One step on a batch.
---@param ... luajit.Array|table The model's inputs, and then the labels.
---@return number loss Before the step.
function Trainer:step(...)
  local inputs = { ... }
  local label = table.remove(inputs)
  local exec, outputs = self._model:_forward(true, unpack(inputs))
  if C.mx_array_list_count(C.mx_exec_labels(exec)) > 0 then
    refuse "step: this graph has a loss of its own; save it only as far as its scores, or train it through mx.C"
  end
  local heads = ffi.new("mx_ndarray *[?]", #outputs)
  for i, output in ipairs(outputs) do
    outputs[-i] = i == 1 and output:attach_grad().grad or mx.nd.zeros_like(output)
    heads[i - 1] = outputs[-i].handle
  end
  local loss = mx.record(function()
    local output = widened(outputs[1])
    return self._loss_of(output, is_array(label) and widened(label) or mx.array(label, output.dtype))
  end)
  if not (is_array(loss) and loss.size == 1) then refuse("step: expected one loss, got %s", tostring(loss)) end
  loss:backward()
  check(C.mx_exec_backward(exec, heads, #outputs))
  check(C.mx_trainer_step(self._handle, exec, 1))
  return loss:item()
end

return mx
