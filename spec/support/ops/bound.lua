-- The runner for executors: see eager.lua. The call becomes a symbol, which is saved, loaded again and bound.
local eager = require("spec.support.ops.eager")
local mx = require("mx")
local tensor = require("spec.support.ops.tensor")

local bound = { STALE_GRADIENT = eager.STALE_GRADIENT }

-- Operators that MXNet lacks, and that saving cannot lower.
local NEVER_SAVED = {
  _contrib_cache_append = true,
  _contrib_dequantize_linear = true,
  _contrib_dequantize_weight = true,
  _contrib_dft = true,
  _contrib_index_add = true,
  _contrib_dynamic_quantize = true,
  _contrib_quantize_linear = true,
  _contrib_quantize_weight = true,
  _contrib_quantized_dense = true,
  _contrib_quantized_lookup = true,
  digamma = true,
  _npi_bitwise_left_shift = true,
  _npi_bitwise_right_shift = true,
  _npi_gcd = true,
  _linalg_complement = true,
  _linalg_eig = true,
  _sample_binomial = true,
}

function bound.symbol(call)
  local arguments = tensor.map(call.inputs, function(_, position) return mx.sym.var("input" .. position) end)
  arguments[#arguments + 1] = call.attributes
  local symbol = mx.sym[call.op](table.unpack(arguments))
  return NEVER_SAVED[call.op] and symbol or mx.sym.load_json(symbol:tojson())
end

function bound.run(call)
  local arrays, by_name, grads = tensor.map(call.inputs, tensor.to_array), {}, {}
  for position, array in ipairs(arrays) do by_name["input" .. position] = array end
  for _, position in ipairs(call.variables or {}) do
    grads["input" .. position] = tensor.to_array(tensor.filled(call.inputs[position], bound.STALE_GRADIENT))
  end
  local settings = { aux_states = by_name, args_grad = grads, grad_req = call.grad_req }
  local executor <close> = bound.symbol(call):bind(mx.cpu(), by_name, settings)
  if call.random then mx.random.seed(1) end
  local outputs, gradients = executor:forward({ is_train = call.train }), nil
  if call.variables then
    executor:backward(tensor.map(outputs, function(output, position)
      if not tensor.is_float(output) then return output:zeros_like() end
      return tensor.to_array(call.head(position, output.shape, output.dtype))
    end))
    gradients = {}
    for _, position in ipairs(call.variables) do gradients[position] = tensor.from_array(grads["input" .. position]) end
  end
  return {
    outputs = tensor.map(outputs, tensor.from_array),
    gradients = gradients,
    inputs = call.read_inputs and tensor.map(arrays, tensor.from_array),
  }
end

return bound
