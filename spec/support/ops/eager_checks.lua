-- Checks of what only eager calls have: `out`, aliases and gradients of gradients. They take what checks.lua's take.
local calls = require("spec.support.ops.calls")
local mx = require("mx")
local tensor = require("spec.support.ops.tensor")

local autograd = mx.autograd
local with, map, expect_all = tensor.with, tensor.map, tensor.expect_all
local checks = {}

local IS_CORE = {}
for line in io.lines("spec/fixtures/core_operators.txt") do
  for name in line:gmatch("%S+") do IS_CORE[name] = true end
end

local function plain_outputs(eager, call) return eager.run(calls.forward_only(call)).outputs end

local function invoke_into(eager, call, arrays, out, req)
  local returned = eager.invoke(call, arrays, { out = #out == 1 and out[1] or out, req = req })
  for position, array in ipairs(out) do assert(rawequal(array, returned[position]), "`out` was not returned") end
  return map(out, tensor.from_array)
end

-- NaN shows a kernel that clears its output by scaling it.
local function garbage(like) return tensor.filled(like, tensor.is_float(like) and 0 / 0 or 1) end

local function plus_one(t)
  local wrapped = ({ bool = { 1, 1 }, uint8 = { 255, 0 }, int8 = { 127, -128 } })[t.dtype] or {}
  return with(t, { values = map(t.values, function(x) return x == wrapped[1] and wrapped[2] or x + 1 end) })
end

function checks.requests(eager, call)
  local outputs = plain_outputs(eager, call)
  local ones = map(outputs, function(t) return tensor.filled(t, 1) end)
  local function check(req, before, after, channels_last)
    local out = map(before, function(t)
      return tensor.to_array(with(t, { channels_last = channels_last and #t.shape == 4 }))
    end)
    local what = ("with req %s, %soutput"):format(req, channels_last and "channels-last " or "")
    local tolerance = outputs[1].dtype == "float16" and 1e-3 or call.tolerance
    expect_all(what, after, invoke_into(eager, call, map(call.inputs, tensor.to_array), out, req), tolerance)
  end
  if #outputs == 0 then return end
  for _, channels_last in ipairs(#outputs[1].shape == 4 and { false, true } or { false }) do
    check("write", map(outputs, garbage), outputs, channels_last)
    check("add", ones, map(outputs, plus_one), channels_last)
  end
  check("null", ones, ones)
end

function checks.in_place(eager, call)
  local outputs, mutable = plain_outputs(eager, call), calls.mutable_positions(call)
  for position, input in ipairs(outputs[1] and call.inputs or {}) do
    if not mutable[position] and tensor.describe(input) == tensor.describe(outputs[1]) then
      local arrays = map(call.inputs, tensor.to_array)
      local out = map(outputs, function(t, i) return i == 1 and arrays[position] or tensor.to_array(garbage(t)) end)
      local what = ("written over input %d, output"):format(position)
      expect_all(what, outputs, invoke_into(eager, call, arrays, out, "write"), call.tolerance)
    end
  end
end

function checks.aliases(eager, call)
  local info, outputs = mx.ops.info(call.op), plain_outputs(eager, call)
  for _, alias in ipairs(info.aliases) do
    assert(mx.ops.info(alias).name == info.name, alias .. " names another operator")
    expect_all(alias .. " output", outputs, plain_outputs(eager, with(call, { op = alias })), 0)
  end
end

-- The gradient of <direction, gradient> with respect to the variables, and to the head gradients.
local function differentiate_twice(eager, call, positions, direction)
  local arrays = map(call.inputs, tensor.to_array)
  local variables = map(positions, function(position) return arrays[position] end)
  for _, x in ipairs(variables) do x:attach_grad() end
  local _ <close> = autograd.record()
  local heads, head_gradients = eager.heads(call, eager.invoke(call, arrays))
  for _, head_gradient in ipairs(head_gradients) do head_gradient:attach_grad() end
  local options = { head_grads = head_gradients, create_graph = true, train_mode = call.train == true }
  local gradients = autograd.grad(heads, variables, options)
  -- A constant gradient has no history, so each gets a term that does, and whose own gradient is zero.
  local tracked = map(gradients, function(gradient, i) return gradient + variables[i] * 0 end)
  autograd.backward(tracked, map(direction, tensor.to_array), { train_mode = call.train == true })
  local function read_gradient(x) return tensor.from_array(x.grad) end
  return map(variables, read_gradient), map(head_gradients, read_gradient)
end

--- Along a direction v, the second derivatives are the slopes of the gradient (H v) and of the outputs (J v).
function checks.second_order(eager, call)
  local step = 1e-5
  call = calls.in_dtype(call, "float64")
  local positions = calls.smooth_variables(call)
  if call.skip.differences or #positions == 0 or not eager.run(call).gradients then return end
  local direction = map(positions,
    function(position) return tensor.noise(call.inputs[position], 200 + position, -1, 1) end)
  local ok, by_input, by_head = pcall(differentiate_twice, eager, call, positions, direction)
  if not ok then
    local message = tostring(by_input)
    assert(not IS_CORE[mx.ops.info(call.op).name], "a core operator has every order: " .. message)
    local named = calls.names_operator(message, call.op) or message:find("_backward")
    return assert(named and message:find("gradient"), "expected an operator that has no gradient: " .. message)
  end
  local function run_at(distance)
    local moved = call
    for i, position in ipairs(positions) do
      local values = map(call.inputs[position].values, function(x, j) return x + distance * direction[i].values[j] end)
      moved = calls.with_input(moved, position, { values = values })
    end
    return eager.run(moved)
  end
  local function slope(after, before)
    return with(after, { values = map(after.values, function(x, i) return (x - before.values[i]) / (2 * step) end) })
  end
  local after, before, output_slopes = run_at(step), run_at(-step), {}
  for i, position in ipairs(positions) do
    local expected = slope(after.gradients[position], before.gradients[position])
    tensor.expect("second derivative by input " .. position, expected, by_input[i], call.tolerance)
  end
  for position, output in ipairs(after.outputs) do
    if tensor.is_float(output) then output_slopes[#output_slopes + 1] = slope(output, before.outputs[position]) end
  end
  expect_all("derivative of the gradient by head gradient", output_slopes, by_head, call.tolerance)
end

return checks
