-- Holds operators on gpu(0) to the CPU. Each check takes a call (see eager.lua), and raises when it fails.
local calls = require("spec.support.ops.calls")
local eager = require("spec.support.ops.eager")
local eager_checks = require("spec.support.ops.eager_checks")
local mx = require("mx")
local tensor = require("spec.support.ops.tensor")

local with, map, expect_all = tensor.with, tensor.map, tensor.expect_all
local gpu = {}

local function on_gpu(fn, ...)
  local _ <close> = setmetatable({}, { __close = function() tensor.context = nil end })
  tensor.context = mx.gpu(0)
  return fn(...)
end

-- One seed gives both devices the same bits, so random calls are compared too.
local function compare(call, tolerance)
  call = with(call, { read_inputs = true })
  local expected, actual = eager.run(call), on_gpu(eager.run, call)
  expect_all("output", expected.outputs, actual.outputs, tolerance)
  expect_all("gradient of input", expected.gradients, actual.gradients or {}, tolerance)
  expect_all("final value of input", expected.inputs, actual.inputs, tolerance)
end

-- Wherever the CPU takes the dtype.
local function in_dtype(dtype, tolerance)
  return function(call)
    local retyped = calls.in_dtype(call, dtype, dtype ~= "float64" and call.half or nil)
    if retyped == call or (call.skip.half and dtype ~= "float64") then return end
    if pcall(eager.run, retyped) then compare(retyped, math.max(tolerance, call.tolerance)) end
  end
end

function gpu.values(call) compare(call, call.tolerance) end

gpu.float64 = in_dtype("float64", 0)
gpu.float16 = in_dtype("float16", 0.005)
gpu.bfloat16 = in_dtype("bfloat16", 0.04)

function gpu.channels_last(call)
  local function turned(t) return with(t, { channels_last = #t.shape == 4 }) end
  if call.skip.channels_last or not (call.inputs[1] and #call.inputs[1].shape == 4) then return end
  local head = call.head and function(...) return turned(call.head(...)) end
  compare(with(call, { inputs = map(call.inputs, turned), head = head }), call.tolerance)
end

--- Outputs that hold NaN, that are added to, and that are inputs.
function gpu.requests(call)
  if call.variables then compare(with(call, { grad_req = "add" }), call.tolerance) end
  if not call.skip.requests then on_gpu(eager_checks.requests, eager, call) end
  if not call.skip.in_place then on_gpu(eager_checks.in_place, eager, call) end
end

local function switched(switches)
  return function(call)
    local before = mx.cuda.set(switches)
    local _ <close> = setmetatable({}, { __close = function() mx.cuda.set(before) end })
    gpu.values(call)
  end
end

gpu.deterministic = switched { deterministic = true }
gpu.plain = switched { libraries = false }

--- Wherever the CPU takes an empty first axis.
function gpu.empty(call)
  local batch = call.inputs[1] and call.inputs[1].shape[1]
  local function emptied(t)
    return t.shape[1] == batch and with(t, { shape = with(t.shape, { 0 }), values = {} }) or t
  end
  if not batch or call.skip.empty then return end
  call = with(call, { inputs = map(call.inputs, emptied) })
  if pcall(eager.run, call) then compare(call, call.tolerance) end
end

return gpu
