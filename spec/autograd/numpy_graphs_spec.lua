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
    for _, y in ipairs { block(table.unpack(inputs)) } do
      total = total +
          (y * numpy_graphs.head_gradient(y)):sum():item()
    end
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
        message = type(message) == "table" and message.message or message
        failures[#failures + 1] = not succeeded and ("%s: %s"):format(case.text, message) or nil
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

describe("a composite operator", function()
  local x = nd.array { { 1, -2, 3 }, { -4, 5, 6 } }

  it("writes or adds to `out`, and checks it", function()
    local out = nd.ones { 2 }
    nd._np_max(x, { axis = 1, out = out, req = "add" })
    assert.same({ 4, 7 }, out:totable())
    assert.fails_with(function() nd._np_max(x, { out = nd.zeros { 5 } }) end, "_np_max", "(5)")
  end)

  it("names itself in an error, in a call and in a graph", function()
    assert.fails_with(function() nd._np_max(x, { axis = 2 }) end, "_np_max", "axis 2")
    local graph = sym.var "x":_np_moveaxis { source = 0, destination = 5, name = "moved" }
    assert.fails_with(function() graph:infer_shape { x = { 2, 3 } } end, "node 'moved' (_np_moveaxis)")
    assert.fails_with(function() nd._npx_constraint_check(x:gt(0)) end, "a constraint of the graph does not hold")
  end)

  it("survives attributes at their limits", function()
    local extremes = { 0, -1, 9, 1 << 40, math.maxinteger, math.mininteger + 1 }
    for _, name in ipairs(mx.ops.list()) do
      local info = mx.ops.info(name)
      for _, attribute in ipairs(info.composite and info.inputs[1] and info.attributes or {}) do
        for _, value in ipairs(attribute.type:find "integer" and extremes or {}) do
          local settings = {}
          for _, other in ipairs(info.attributes) do settings[other.name] = not other.default and 1 or nil end
          settings[attribute.name] = value
          for _, input in ipairs { x, nd._npi_zeros(), nd.zeros { 0, 3 } } do
            local succeeded, problem = pcall(nd[name], input, settings)
            assert(succeeded or problem:find(name, 1, true), problem)
          end
        end
      end
    end
  end)

  it("picks an infinite percentile, pads an empty axis, and inverts no floats", function()
    for _, how in ipairs { "lower", "higher", "nearest" } do
      local top = nd._npi_percentile(nd.array { 1, math.huge }, { q_scalar = 100, interpolation = how })
      assert.equal(math.huge, top:item())
    end
    assert.same({ 7, 7, 7 }, nd._npi_pad(nd.zeros { 0 }, { pad_width = "((1, 2))", constant_value = 7 }):totable())
    assert.fails_with(function() nd._npi_bitwise_not(nd.array { 1.5 }) end, "expected integers or bools, got float32")
  end)

  it("keeps its name in a file, beside parameters that MXNet's NumPy mode reads", function()
    local scratch <close> = shell.scratch()
    local net = nn.SymbolBlock(sym.var "x":_npi_multiply(sym.var "w"):_npi_argmax(), "x", { w = nd.ones { 3 } })
    net(x)
    net:export(scratch "net")
    assert.matches('"op": "_npi_argmax"', shell.read(scratch "net-symbol.json"), 1, true)
    assert.equal(0xF993FACA, (("<I4"):unpack(shell.read(scratch "net-0000.params"), 25)))
  end)
end)

describe("a graph from another release or build", function()
  ---Loads one node, whose inputs are variables.
  local function load(version, op, attrs, ...)
    local nodes, inputs = {}, {}
    for i, name in ipairs { ... } do
      nodes[i], inputs[i] = ('{"op": "null", "name": "%s", "inputs": []},'):format(name), ("[%d, 0, 0]"):format(i - 1)
    end
    return sym.load_json(([[{"nodes": [%s {"op": "%s", "name": "n", "attrs": %s, "inputs": [%s]}],
      "heads": [ [%d, 0, 0] ], "attrs": {"mxnet_version": ["int", %d], "is_np_shape": ["int", 1]}}]])
      :format(table.concat(nodes), op, mx.json.encode(attrs), table.concat(inputs, ","), #inputs, version))
  end

  it("may have attributes that only tune a back end, or are unset", function()
    local tuning = { num_hidden = "2", cublas_algo_fwd_prec = "float32", cudnn_tensor_core = "1", act_type = "None" }
    assert.same({ "x", "w", "b" }, load(10600, "FullyConnected", tuning, "x", "w", "b"):list_inputs())
    local embedding = { input_dim = "3", output_dim = "2", deterministic = "True" }
    assert.same({ "x", "w" }, load(10100, "_contrib_SparseEmbedding", embedding, "x", "w"):list_inputs())
    tuning.act_type = "relu"
    assert.fails_with(function() load(10600, "FullyConnected", tuning, "x", "w", "b") end, "'act_type'")
  end)

  it("has the spellings and the argmax of 1.6, and the adaptive pooling of 2.0", function()
    local x = nd.arange(4):reshape { 1, 1, 2, 2 }
    assert.same({ 1, 2, 2, 2 }, { table.unpack(load(10600, "_npi_concatenate", { dim = "1" }, "a", "b")
      :eval { a = x, b = x }[1].shape) })
    assert.equal("float32",
      sym.load_json(load(10600, "_npi_argmax", { axis = "0" }, "x"):tojson()):eval { x = x }[1].dtype)
    local pooling = { kernel = "[1,1]", output_size = "[1,1]", pool_type = "max", stride = "[1,1]", layout = "None" }
    assert.equal(1.5, load(20000, "_contrib_AdaptiveAvgPooling2D", pooling, "x"):eval { x = x }[1]:item())
  end)

  it("infers the -1 in the shape of a first state", function()
    local state = load(10901, "_npi_zeros", { shape = "(1, -1, 3)" })
    local net = sym.RNN(sym.var "x", sym.var "w", state, { mode = "gru", state_size = 3, num_layers = 1 })
    assert.same({ { 5, 2, 3 } }, (select(2, net:infer_shape { x = { 5, 2, 4 } })))
  end)

  it("is refused for an empty tuple of axes, which we could not tell from all", function()
    assert.fails_with(function() load(10901, "_np_sum", { axis = "()" }, "x") end, "empty tuple of axes")
  end)
end)
