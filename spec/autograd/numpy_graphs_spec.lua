-- Graphs from MXNet's NumPy mode, against what MXNet 1.9.1 and 2.0 made of them.
require "spec.support.assertions"
local mx = require "mx"
local numpy_graphs = require "spec.support.numpy_graphs"
local shell = require "spec.support.shell"

local autograd, nd, nn, sym = mx.autograd, mx.nd, mx.nn, mx.sym

-- MXNet gives these a gradient of zero, or a wrong one, so ours is held to finite differences.
local BY_DIFFERENCES = {
  "np.arctan2(-0.7", "np.atleast", "np.fmod", "np.percentile", "np.repeat", "np.rot90", "np.std", "np.var",
  "np.where(b, x, -", "npx.index_",
}

local function is_float(array) return array.dtype:find "float" ~= nil end

local function check_outputs(expected, actual)
  assert.equal(#expected, #actual)
  for i, output in ipairs(expected) do
    assert.equal(output.dtype, actual[i].dtype)
    assert.close(output, actual[i])
  end
end

local function has_wrong_gradients(case)
  for _, call in ipairs(BY_DIFFERENCES) do
    if case.text:find(call, 1, true) then return true end
  end
  return false
end

---The gradient for one input, by central differences in float64.
local function differences(block, case, position)
  local inputs, slopes, STEP = {}, {}, 1e-5
  for i, input in ipairs(case.inputs) do inputs[i] = is_float(input) and input:astype "float64" or input end
  local origin = inputs[position]
  local function loss(element, step)
    inputs[position] = origin + nd.arange(origin.size):eq(element - 1):astype "float64":reshape_like(origin) * step
    local total = 0
    for _, y in ipairs { block(table.unpack(inputs)) } do total = total +
      (y * numpy_graphs.head_gradient(y)):sum():item() end
    return total
  end
  for element = 1, origin.size do slopes[element] = (loss(element, STEP) - loss(element, -STEP)) / (2 * STEP) end
  return nd.array(slopes):reshape_like(origin)
end

local function run_bound(symbol, case)
  local arrays, grads, head_grads = {}, {}, {}
  for i, name in ipairs(case.names) do
    arrays[name], grads[name] = case.inputs[i], case.gradients[i] and case.inputs[i]:zeros_like() or nil
  end
  local executor = symbol:bind(mx.cpu(), arrays, { args_grad = next(grads) and grads })
  check_outputs(case.outputs, executor:forward { is_train = true })
  if not next(grads) then return end
  for i, output in ipairs(case.outputs) do
    head_grads[i] = is_float(output) and numpy_graphs.head_gradient(output) or output:zeros_like()
  end
  executor:backward(head_grads)
  for i, name in ipairs(case.names) do
    if grads[name] then assert.close(case.gradients[i], grads[name]) end
  end
end

local function check_expression(case)
  local symbol = sym.load_json(case.json)
  local block = nn.SymbolBlock(symbol, case.names)
  for i, gradient in ipairs(has_wrong_gradients(case) and case.gradients or {}) do
    case.gradients[i] = gradient and differences(block, case, i)
  end
  check_outputs(case.outputs, { block(table.unpack(case.inputs)) })
  local is_savable = not (case.text:find "gcd" or case.text:find "_shift" or case.text:find "digamma") -- Not in 1.9.1.
  run_bound(is_savable and sym.load_json(symbol:tojson()) or symbol, case)
end

for _, release in ipairs(numpy_graphs.RELEASES) do
  describe("NumPy mode of MXNet " .. release, function()
    it("gives the values and gradients of each expression, after saving too", function()
      local failures = {}
      for _, case in ipairs(numpy_graphs.expressions(release)) do
        local succeeded, message = pcall(check_expression, case)
        if not succeeded then
          failures[#failures + 1] = ("%s: %s"):format(case.text, type(message) == "table" and message.message or message)
        end
      end
      assert(not failures[1], table.concat(failures, "\n"))
    end)

    for _, name in ipairs(numpy_graphs.MODELS) do
      local prefix = ("%s%s/%s"):format(numpy_graphs.FOLDER, release, name)
      local function imports(from)
        return nn.SymbolBlock.imports(from .. "-symbol.json", { "data" }, from .. "-0000.params")
      end

      it("runs, exports and trains its " .. name, function()
        local net, recorded = imports(prefix), nd.load(prefix .. ".npz")
        local expected = { recorded.output0, recorded.output1 }
        check_outputs(expected, { net(recorded.data) })
        local scratch <close> = shell.scratch()
        local again = scratch "again"
        net:export(again)
        check_outputs(expected, { imports(again)(recorded.data) })

        net:hybridize()
        for _ = 1, 2 do
          local output = autograd.record(function() return (net(recorded.data)) end)
          output:backward(numpy_graphs.head_gradient(output))
          for key, parameter in pairs(net:collect_params()) do
            if parameter.grad_req ~= "null" then assert.close(recorded["grad:" .. key], parameter:grad(), 1e-4) end
          end
        end
      end)
    end
  end)
end
