-- Holds every operator's cases under the transforms: vmap to a loop, in both directions, and jvp to finite differences.
-- `--tags=FAMILY` picks one fixture file.
local calls = require "spec.support.ops.calls"
local core = require "mx.core"
local eager = require "spec.support.ops.eager"
local fixtures = require "spec.support.ops.fixtures"
local mx = require "mx"
local tensor = require "spec.support.ops.tensor"

local autograd, nd, map = mx.autograd, mx.nd, tensor.map

local MOST_CASES = 3 -- Of one operator, spread over all that it has.

-- These families must be batched for real, with the backward operators that they call.
local IS_BATCHED = {}
for family in ([[attention broadcast elementwise index linalg matrix nn order reduce scalar sequence
  shape]]):gmatch "%S+" do
  IS_BATCHED[family] = true
end
local MAY_LOOP = {}
for name in ([[_contrib_allclose _contrib_cache_append _histogram _ravel_multi_index _unravel_index
  _contrib_searchsorted IdentityAttachKLSparseReg khatri_rao]]):gmatch "%S+" do
  MAY_LOOP[name] = true
end

local function may_loop(call, info)
  local drops_weights = call.train and tonumber(call.attributes.dropout or 0) > 0
  local is_bilinear = call.attributes.sample_type == "bilinear"
  local has_factors = call.attributes.scaling == "factors"
  return not IS_BATCHED[info.family] or MAY_LOOP[info.name] or drops_weights or is_bilinear or has_factors
end

local function expect_close(what, expected, actual, tolerance)
  assert(expected.shape == actual.shape and expected.dtype == actual.dtype, ("%s: expected %s %s, got %s %s"):format(
    what, expected.dtype, expected.shape, actual.dtype, actual.shape))
  if expected.size == 0 or nd.contrib.allclose(actual:astype "float64", expected:astype "float64",
        { rtol = tolerance, atol = tolerance, equal_nan = true }):item() == 1 then
    return
  end
  tensor.expect(what, tensor.from_array(expected), tensor.from_array(actual), tolerance)
end

local function copies(arrays) return map(arrays, function(array) return array:copy() end) end

local function noise(like, seed)
  local values = (nd.arange(0, like.size, { dtype = "float64" }) * 1.7 + seed * 2.3):sin()
  return nd.reshape_like(values:astype(like.dtype), like)
end

--- A second member's input: indices in another order, or values that are a little nearer to 0.
local function varied(input, name, array)
  if array.size == 0 or name == "sorted" then return array end
  if tensor.is_float(input) and not input.index then return array * 0.9375 end
  return nd.reshape_like(array:reshape { -1 }:flip(0), array)
end

local function floats_of(outputs)
  local floats = {}
  for _, output in ipairs(outputs) do floats[#floats + 1] = tensor.is_float(output) and output or nil end
  return floats
end

--- The call as a function of the inputs at `positions`, which gives its floating-point outputs.
local function partial(call, arrays, positions)
  return function(variables)
    local all = table.move(arrays, 1, #arrays, 1, {})
    for i, position in ipairs(positions) do all[position] = variables[i] end
    return floats_of(eager.invoke(call, all))
  end, map(positions, function(position) return arrays[position] end)
end

local function weighted_sum(outputs)
  local total = nd.zeros({ 1 }, { dtype = "float64" })
  for i, y in ipairs(outputs) do total = total + (y * noise(y, i)):astype "float64":sum() end
  return total
end

--- The outputs, the gradients, and what became of the inputs that the operator writes.
local function run(call, arrays)
  local mutable, own = calls.mutable_positions(call), {}
  for position, array in ipairs(arrays) do own[position] = mutable[position] and array:copy() or array end
  local results = eager.invoke(call, own)
  for position in ipairs(own) do results[#results + 1] = mutable[position] and own[position] or nil end
  if call.variables then
    local fn, variables = partial(call, own, call.variables)
    for _, gradient in ipairs(mx.grad(function(xs) return weighted_sum(fn(xs)) end)(variables)) do
      results[#results + 1] = gradient:tostype "default"
    end
  end
  return map(results, function(result) return result:tostype "default" end)
end

--- Each input alone, and all together.
local function subsets(count)
  local all, sets = {}, {}
  for position = 1, count do all[position], sets[position] = true, { [position] = true } end
  if count > 1 then sets[count + 1] = all end
  return sets
end

local function check_vmap(call, arrays, is_mapped)
  local second, batches, in_axes, names = {}, {}, {}, mx.ops.info(call.op).inputs or {}
  for position, array in ipairs(arrays) do
    second[position] = is_mapped[position] and varied(call.inputs[position], names[position], array) or array
  end
  local expected = run(call, arrays)
  local is_valid, others = pcall(run, call, second)
  if not is_valid then second, others = arrays, expected end
  for position, array in ipairs(arrays) do
    in_axes[position] = is_mapped[position] and 0 or false
    batches[position] = is_mapped[position] and nd.stack(array, second[position], array) or array
  end
  local actual = mx.vmap(function(...) return run(call, { ... }) end, { in_axes = in_axes })(table.unpack(batches))
  for i, result in ipairs(expected) do
    local stacked = nd.stack(result, others[i], result)
    if call.random then
      assert(stacked.shape == actual[i].shape and stacked.dtype == actual[i].dtype, "a draw has another type")
    else
      expect_close("result " .. i, stacked, actual[i], result.dtype:find "16" and 2e-2 or 10 * call.tolerance)
    end
  end
end

local function check_jvp(call)
  call = calls.in_dtype(call, "float64")
  local positions, step = {}, 1e-6
  for _, position in ipairs(calls.smooth_variables(call)) do
    positions[#positions + 1] = call.inputs[position].dtype == "float64" and position or nil
  end
  if not positions[1] then return end
  local arrays = map(call.inputs, tensor.to_array)
  local function fn(variables) return partial(call, copies(arrays), positions)(variables) end
  local _, point = partial(call, arrays, positions)
  local direction = map(point, noise)
  local function at(distance) return fn(map(point, function(x, i) return x + direction[i] * distance end)) end
  local _, tangents = autograd.jvp(fn, point, direction)
  local after, before = at(step), at(-step)
  for i, tangent in ipairs(tangents) do
    local slope = (after[i] - before[i]):tostype "default" / (2 * step)
    expect_close("tangent " .. i, slope, tangent:tostype "default", call.tolerance)
  end
end

local function check_case(case)
  local call, info = calls.with_backward(fixtures.with_values(case)), mx.ops.info(case.op)
  local arrays = map(call.inputs, tensor.to_array)
  core.take_looped()
  for _, is_mapped in ipairs(subsets(#arrays)) do
    local ok, message = pcall(check_vmap, call, arrays, is_mapped)
    assert(ok or tostring(message):find "its shape depends on the data", message)
  end
  local looped = core.take_looped()
  assert(not looped or may_loop(call, info), ("%s is called in a loop"):format(looped))
  if call.variables and not case.skip.differences then check_jvp(call) end
end

local function check_cases(cases)
  local stride = os.getenv "MXLUA_EVERY_CASE" and 1 or math.ceil(#cases / MOST_CASES)
  for i = 1, #cases, stride do
    local ok, message = pcall(check_case, cases[i])
    if not ok then error(("%s: %s"):format(fixtures.describe(cases[i]), message), 0) end
  end
end

local tags = table.concat(arg, " "):match "%-%-tags=(%S+)"

for _, family in ipairs(fixtures.families()) do
  if not tags or tags:find(family, 1, true) then
    describe("transforms of #" .. family, function()
      local by_op = {}
      for _, case in ipairs(fixtures.cases(family)) do
        if case.kind == "small" and not by_op[case.op] then
          by_op[case.op] = {}
          it(case.op, function() check_cases(by_op[case.op]) end)
        end
        if case.kind == "small" then table.insert(by_op[case.op], case) end
      end
    end)
  end
end
