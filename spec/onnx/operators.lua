-- The recorded cases of each operator, and its first in every other dtype that it takes.
local check = require "spec.onnx.call"
local fixtures = require "spec.support.ops.fixtures"
local judge = require "spec.onnx.judge"
local mx = require "mx"
local tensor = require "spec.support.ops.tensor"

local DTYPES = { "float64", "float16", "bfloat16", "int8", "uint8", "int32", "int64", "bool" }
local TOLERANCES = { float16 = 1e-2, bfloat16 = 2e-2 }

local function check_case(name, case, dtype)
  local call = { op = case.op, attributes = case.attributes, frees_batch = not dtype and case.kind ~= "refused" }
  local rule = { is_random = case.random and (not case.train or case.op:find "^_" ~= nil) }
  call.arrays = tensor.map(fixtures.with_values(case).inputs, function(t)
    local array = tensor.to_array(t)
    if dtype and not t.index and t.dtype == "float32" then
      array = (dtype:find "float" and array or array * 5):astype(dtype)
    end
    rule.tolerance = rule.tolerance or TOLERANCES[array.dtype]
    return array
  end)
  local arguments = tensor.with(call.arrays, { [#call.arrays + 1] = case.attributes })
  if dtype == "bfloat16" and mx.ops.info(case.op).mutates[1] then return end -- A cast cannot be written to.
  if dtype and not pcall(mx.nd[case.op], table.unpack(arguments)) then return end
  if case.kind == "refused" then -- The model must refuse too, unless it has dropped the labels.
    if case.op:find "Output$" or case.op:find "cross_entropy" then return end
    local variables = tensor.map(call.arrays, function(_, position) return mx.sym.var("input" .. position) end)
    if not pcall(mx.sym[case.op], table.unpack(tensor.with(arguments, variables))) then return end
  end
  return check(name, call, rule)
end

local is_swept = {}
for _, family in ipairs(fixtures.families()) do
  for _, case in ipairs(fixtures.cases(family)) do
    if case.kind == "small" or case.kind == "refused" or case.kind == "large" and not judge.is_quick then
      local name = ("operator %s %s"):format(family, fixtures.describe(case))
      local is_converted
      judge.case(name, function() is_converted = check_case(name, case) end)
      local sweeps = is_converted ~= false and case.kind == "small" and case.inputs[1] and
          not (judge.is_quick and is_swept[case.op])
      for _, dtype in ipairs(sweeps and DTYPES or {}) do
        judge.case(name .. " in " .. dtype, function(full_name) check_case(full_name, case, dtype) end)
        is_swept[case.op] = true
      end
    end
  end
end
