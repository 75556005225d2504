-- Checks that any runner can meet. Each takes a runner and a call (see eager.lua), and raises when it fails.
local calls = require("spec.support.ops.calls")
local mx = require("mx")
local tensor = require("spec.support.ops.tensor")

local with, map, expect, expect_all = tensor.with, tensor.map, tensor.expect, tensor.expect_all
local checks = {}

local function expect_same_result(what, expected, actual, tolerance)
  expect_all(what .. "output", expected.outputs, actual.outputs, tolerance)
  expect_all(what .. "gradient of input", expected.gradients, actual.gradients or {}, tolerance)
  expect_all(what .. "final value of input", expected.inputs, actual.inputs, tolerance)
end

function checks.values(runner, call)
  local result = runner.run(with(calls.forward_only(call), { read_inputs = true }))
  assert(#result.outputs == #call.outputs, ("expected %d outputs, got %d"):format(#call.outputs, #result.outputs))
  for position, expected in ipairs(call.outputs) do
    local dtype = result.outputs[position].dtype
    assert(dtype == expected.dtype, ("output %d: expected %s, got %s"):format(position, expected.dtype, dtype))
  end
  expect_all("output", call.outputs, result.outputs, call.tolerance)
  if call.random then return end
  for position, input in ipairs(call.inputs) do
    local expected = call.mutated and call.mutated[position] or tensor.from_array(tensor.to_array(input))
    expect("final value of input " .. position, expected, result.inputs[position], call.tolerance)
  end
end

local function expected_gradients(call, variables, offset)
  local expected = {}
  for _, position in ipairs(variables) do
    local gradient = call.gradients[position] or tensor.filled(call.inputs[position], 0)
    expected[position] = with(gradient, { values = map(gradient.values, function(x) return x + offset end) })
  end
  return expected
end

function checks.gradients(runner, call)
  if not (call.gradients and call.variables) then return end
  local function check(what, changes, offset)
    local varied = with(call, changes)
    local result = runner.run(varied)
    expect_all(what .. "output", call.outputs, result.outputs, call.tolerance)
    local expected = expected_gradients(call, varied.variables, offset)
    expect_all(what .. "gradient of input", expected, result.gradients, call.tolerance)
  end
  check("", {}, 0)
  check("with grad_req add, ", { grad_req = "add" }, runner.STALE_GRADIENT)
  for _, position in ipairs(#call.variables > 1 and call.variables or {}) do
    check("as the only variable, ", { variables = { position } }, 0)
  end
end

local function weighted_sum(call, outputs)
  local total = 0
  for position, output in ipairs(outputs) do
    if tensor.is_float(output) then
      local weights = call.head(position, output.shape, output.dtype).values
      for i, y in ipairs(output.values) do total = total + weights[i] * y end
    end
  end
  return total
end

function checks.differences(runner, call)
  local step = 1e-6
  call = calls.in_dtype(call, "float64")
  local gradients = call.variables and runner.run(call).gradients
  for _, position in ipairs(gradients and calls.smooth_variables(call) or {}) do
    local input = call.inputs[position]
    local function loss_at(i, x)
      local moved = calls.with_input(call, position, { values = with(input.values, { [i] = x }) })
      return weighted_sum(call, runner.run(calls.forward_only(moved)).outputs)
    end
    if input.dtype == "float64" then
      local slopes = map(input.values, function(x, i)
        return (loss_at(i, x + step) - loss_at(i, x - step)) / (2 * step)
      end)
      local expected = with(input, { values = slopes })
      expect("gradient of input " .. position, expected, gradients[position], call.tolerance / 10)
    end
  end
end

local function has_value(tensors, is_wanted)
  for _, t in pairs(tensors or {}) do
    for _, x in ipairs(t.values) do
      if is_wanted(x) then return true end
    end
  end
  return false
end

local EXTREMES = {
  ["all zeros"] = function() return 0 end,
  ["some zeros"] = function(x, i) return i % 2 == 0 and 0 or x end,
  ["1e4 and -1e4"] = function(_, i) return i % 2 == 0 and 1e4 or -1e4 end,
}

local function is_not_finite(x) return x - x ~= 0 end

--- An operator may refuse such inputs, or have no finite value there.
function checks.extremes(runner, call)
  if not call.variables or has_value(call.inputs, is_not_finite) then return end
  for name, fill in pairs(EXTREMES) do
    local extreme = call
    for _, position in ipairs(calls.smooth_variables(call)) do
      extreme = calls.with_input(extreme, position, { values = map(call.inputs[position].values, fill) })
    end
    local ok, result = pcall(runner.run, extreme)
    if ok and not has_value(result.outputs, is_not_finite) then
      assert(not has_value(result.gradients, function(x) return x ~= x end), "a gradient is NaN at " .. name)
    end
  end
end

local function fits_half(tensors)
  return not has_value(tensors, function(x) return math.abs(x) > 6e4 and math.abs(x) < math.huge end)
end

function checks.half(runner, call)
  if call.random or not fits_half(call.inputs) then return end
  for dtype, tolerance in pairs({ float16 = 0.01, bfloat16 = 0.08 }) do
    local narrow = calls.in_dtype(call, dtype, call.half)
    if narrow == call then return end
    local rounded = map(narrow.inputs, function(t, position)
      return with(call.inputs[position], { values = tensor.from_array(tensor.to_array(t)).values })
    end)
    local expected = runner.run(with(call, { inputs = rounded }))
    if fits_half(expected.outputs) and fits_half(expected.gradients) then
      expect_same_result(dtype .. " ", expected, runner.run(narrow), math.max(tolerance, call.tolerance * 100))
    end
  end
end

function checks.channels_last(runner, call)
  local variants, all = {}, call
  for position, input in ipairs(call.inputs) do
    if #input.shape == 4 then
      variants["input " .. position] = calls.with_input(call, position, { channels_last = true })
      all = calls.with_input(all, position, { channels_last = true })
    end
  end
  if all == call or call.random then return end
  variants["every input and head gradient"] = with(all, {
    head = call.head and function(position, shape, dtype)
      return with(call.head(position, shape, dtype), { channels_last = #shape == 4 })
    end,
  })
  local expected = runner.run(with(call, { read_inputs = true }))
  for name, variant in pairs(variants) do
    local actual = runner.run(with(variant, { read_inputs = true }))
    expect_same_result(name .. " channels-last, ", expected, actual, call.tolerance)
  end
end

--- The call gives a result, or an error that names the operator. Only a forward pass is bound to name it.
function checks.survives(runner, call)
  local ok, message = pcall(runner.run, calls.forward_only(call))
  assert(ok or calls.names_operator(message, call.op), "the error does not name the operator: " .. tostring(message))
  if ok and call.variables then pcall(runner.run, call) end
end

function checks.empty(runner, call)
  local batch, all = call.inputs[1] and call.inputs[1].shape[1], call
  for position, input in ipairs(call.inputs) do
    if input.shape[1] then
      local emptied = { shape = with(input.shape, { 0 }), values = {} }
      checks.survives(runner, calls.with_input(call, position, emptied))
      if input.shape[1] == batch then all = calls.with_input(all, position, emptied) end
    end
  end
  checks.survives(runner, all)
end

function checks.refusal(runner, call)
  local ok, message = pcall(runner.run, calls.forward_only(call))
  assert(not ok, "the call succeeded")
  assert(calls.names_operator(message, call.op), "the error does not name the operator: " .. tostring(message))
end

local function run_on_threads(count, runner, call)
  local previous = mx.features().threads
  local _ <close> = setmetatable({}, { __close = function() mx.set_num_threads(previous) end })
  mx.set_num_threads(count)
  return runner.run(call)
end

--- float32 takes the vector code, the threads and the libraries; float64 on one thread takes the plain kernels.
function checks.precision(runner, call)
  call = with(call, { read_inputs = true })
  local expected = run_on_threads(1, runner, call.random and call or calls.in_dtype(call, "float64"))
  for _, threads in ipairs({ 1, 3 }) do
    local actual = run_on_threads(threads, runner, call)
    expect_same_result(("on %d threads, "):format(threads), expected, actual, call.tolerance)
  end
end

return checks
