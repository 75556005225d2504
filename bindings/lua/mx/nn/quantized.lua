-- Parameters that hold quantized weights: the methods that change their form, and the product that layers use for them.
local arguments = require "mx.internal.arguments"
local autograd = require "mx.autograd"
local core = require "mx.core"
local errors = require "mx.internal.errors"
local nd = require "mx.nd"
local trace = require "mx.internal.trace"

local quantized = {
  FORMAT = { "format", arguments.one_of("q8_0", "q4_0") }, -- Those that we make.
  BLOCK_LENGTH = 32, -- Of both.
}

---What a quantized parameter stands for, and what it is again when it is dequantized.
---@class nn.FloatForm
---@field shape integer[]
---@field dtype string
---@field is_differentiable boolean
---@field grad_req string When it is not frozen.

---Calls `fn` at once and unrecorded. An error names the parameter.
---@return any
local function compute(parameter, fn, ...)
  local _ <close> = autograd.pause()
  local operands, ok, result = { ... }, false, nil
  trace.once(function() ok, result = errors.try(fn, table.unpack(operands)) end)
  if not ok then errors.raise("%s: %s", parameter:_label(), result) end
  return result
end

---@param parameter nn.Parameter
---@param values mx.NDArray
---@param format string
---@return mx.NDArray blocks
function quantized.encode(parameter, values, format)
  return compute(parameter, nd.contrib.quantize_weight, values, { format = format })
end

local function decode(parameter)
  return compute(parameter, nd.contrib.dequantize_weight, parameter._data, parameter.format, parameter.value_dtype)
end

-- `format` and `floats` are false for the float form. A frozen parameter stays frozen.
local function change_form(parameter, format, floats, shape)
  local was_frozen, form = parameter.frozen, floats or parameter._floats
  parameter._differentiable = not floats and form.is_differentiable
  local grad_req = parameter._differentiable and form.grad_req or "null"
  parameter._grad_req, parameter._req_when_unfrozen = was_frozen and "null" or grad_req, was_frozen and grad_req
  parameter.format, parameter._floats = format, floats
  parameter.shape, parameter.dtype, parameter.deferred = shape, floats and "uint8" or form.dtype, false
end

---@return nn.FloatForm
local function float_form(parameter, shape)
  if not parameter.value_dtype:find "float" or #shape ~= 2 then
    errors.raise("%s cannot be quantized: expected a matrix of floats, got %s %s", parameter:_label(),
      errors.shape(shape), parameter.value_dtype)
  end
  return parameter._floats or {
    shape = shape,
    dtype = parameter.dtype,
    is_differentiable = parameter._differentiable,
    grad_req = parameter._req_when_unfrozen or parameter.grad_req,
  }
end

---Quantizes the values, and leaves the parameter as it is until the result is called.
---@param parameter nn.Parameter
---@param format string
---@return fun()
function quantized.prepare(parameter, format)
  if parameter.format == format then return function() end end
  if parameter.deferred then
    errors.raise("%s cannot be quantized until its shape is known: pass the network a batch first", parameter:_label())
  end
  local floats = float_form(parameter, parameter.value_shape)
  local values = parameter._data and (parameter.format and decode(parameter) or parameter._data)
  local blocks = quantized.encode(parameter, values or nd.empty { 0, floats.shape[2] }, format)
  return function()
    change_form(parameter, format, floats, { floats.shape[1], blocks.shape[2], blocks.shape[3] })
    if values then compute(parameter, parameter._adopt_converted, parameter, blocks) end
  end
end

---@param parameter nn.Parameter
---@param blocks mx.NDArray
---@param format string
function quantized.adopt(parameter, blocks, format)
  if not core.is_array(blocks) or blocks.ndim ~= 3 then
    errors.raise("set_quantized: expected an array of shape (rows, blocks, bytes in a block), got %s",
      core.is_array(blocks) and errors.shape(blocks.shape) or errors.show(blocks))
  end
  local no_rows = nd.empty({ 0, blocks.shape[2], blocks.shape[3] }, { dtype = blocks.dtype })
  local shape = { blocks.shape[1], compute(parameter, nd.contrib.dequantize_weight, no_rows, format).shape[2] }
  parameter:_expect_shape(shape, parameter.value_shape)
  local ctx = parameter:_context()
  local placed = ctx and compute(parameter, blocks.as_in_context, blocks, ctx) or blocks
  change_form(parameter, format, float_form(parameter, shape), blocks.shape)
  compute(parameter, parameter._adopt, parameter, placed)
end

---@param parameter nn.Parameter
function quantized.revert(parameter)
  local values = parameter._data and decode(parameter)
  change_form(parameter, false, false, parameter.value_shape)
  if values then compute(parameter, parameter._adopt_converted, parameter, values) end
end

---As FullyConnected, for the data of a quantized parameter.
---@param x mx.NDArray
---@param weight mx.NDArray
---@param bias mx.NDArray|nil
---@param format string
---@param flatten boolean
---@return mx.NDArray
function quantized.dense(x, weight, bias, format, flatten)
  local attributes = { format = format, flatten = flatten, no_bias = not bias }
  if bias then return nd.contrib.quantized_dense(x, weight, bias, attributes) end
  return nd.contrib.quantized_dense(x, weight, attributes)
end

return quantized
