-- Exports one call of an operator, and offers it to the judge.
local judge = require "spec.onnx.judge"
local mx = require "mx"
local tensor = require "spec.support.ops.tensor"

local sym = mx.sym

---@class Call
---@field op string
---@field attributes table
---@field arrays mx.NDArray[] All are the model's inputs, so that nothing is computed beforehand, but RNN's weights.
---@field frees_batch boolean? Also exports it with a free first length.

-- NumPy has no bfloat16, so such arrays enter and leave the model as float32.
local function symbol_of(call)
  local operands, arrays, is_narrow = {}, {}, false
  for position, array in ipairs(call.arrays) do
    local key, is_bfloat16 = "input" .. position, array.dtype == "bfloat16"
    arrays[key] = is_bfloat16 and array:astype "float32" or array
    operands[position] = is_bfloat16 and sym.var(key):Cast "bfloat16" or sym.var(key)
    is_narrow = is_narrow or is_bfloat16
  end
  operands[#operands + 1] = call.attributes
  local symbol, outputs = sym[call.op](table.unpack(operands)), {}
  if not is_narrow and call.attributes.dtype ~= "bfloat16" then return symbol, arrays end
  for i in ipairs(symbol:list_outputs()) do outputs[i] = symbol[i]:Cast "float32" end
  return sym.Group(outputs), arrays
end

---If our own call fails, so must the export or the runtime.
---@param name string
---@param call Call
---@param rule table
---@return false? is_converted
return function(name, call, rule)
  local symbol, params = symbol_of(call)
  local inputs, shapes, free, types, axis = {}, {}, {}, {}, call.op == "RNN" and 2 or 1
  local batch = call.arrays[1] and call.arrays[1].shape[axis] or 0
  for key, array in pairs(params) do
    if call.op ~= "RNN" or key ~= "input2" then
      inputs[key], shapes[key], types[key] = array, array.shape, array.dtype
      free[key] = batch > 1 and array.shape[axis] == batch and tensor.with(array.shape, { [axis] = -1 }) or array.shape
    end
  end
  local function export(lengths)
    return pcall(mx.onnx.export_model, symbol, params, lengths, judge.path, { input_types = types })
  end

  local computed, outputs = pcall(symbol.eval, symbol, params)
  local exported, problem = export(shapes)
  if not exported and problem:find "no converter" then
    judge.report(name, "unconverted", call.op)
    return false
  end
  if not exported and (not computed or problem:find "ONNX Runtime has no") then
    return judge.report(name, "refused", problem)
  end
  assert(exported, problem)
  local runs = { { inputs, computed and outputs or {} } }
  rule.must_fail = not computed
  judge.offer(name, runs, rule)
  -- Few cases make sense for any first length; one that exports must be right.
  if call.frees_batch and export(free) then judge.offer(name .. ", free batch", runs, rule) end
end
