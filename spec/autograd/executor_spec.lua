require "spec.support.assertions"
local mx = require "mx"

local nd, sym, cpu = mx.nd, mx.sym, mx.cpu

local function classifier()
  return sym.var "data":FullyConnected { num_hidden = 6, name = "fc1" }:BatchNorm { name = "bn" }:tanh { name = "act" }
      :FullyConnected { num_hidden = 3, name = "fc2" }:SoftmaxOutput { name = "softmax" }
end

local function randomize(executor)
  mx.random.seed(1)
  for _, array in ipairs(executor.arg_arrays) do nd.random.uniform(0, 1, { out = array }) end
  return executor
end

local function product(settings)
  local arrays = { a = nd.array { 1, 2 }, b = nd.array { 3, 4 } }
  return (sym.var "a" * sym.var "b"):exp():log():bind(cpu(), arrays, settings), arrays
end

describe("an executor", function()
  it("takes MXNet's first arguments by position", function()
    local dropped, x = sym.Dropout(sym.var "x", { p = 0.5 }), nd.ones { 100 }
    assert.close(x, dropped:eval(mx.cpu(), { x = x })[1])
    assert.equal(mx.cpu(1), dropped:eval { ctx = mx.cpu(1), x = x:copyto(mx.cpu(1)) }[1].ctx)
    assert.fails_with(function() dropped:eval(x) end, "eval: expected a table of arrays")
    assert.equal(2, dropped:bind(mx.cpu(), { x }):forward(true)[1]:max():item())
  end)

  it("runs on the caller's arrays, and writes the same outputs each time", function()
    local executor, arrays = product()
    local output = executor:forward()[1]
    assert.close({ 3, 8 }, output)
    arrays.a[1] = 2
    assert.equal(output, executor:forward { b = { 1, 1 } }[1])
    assert.close({ 2, 2 }, output)
    assert.equal(arrays.a, executor.arg_dict.a)
    assert.same({ false, false }, executor.grad_arrays)
  end)

  it("honours each argument's gradient request", function()
    local grads = { a = nd.ones { 2 }, b = nd.ones { 2 } }
    local function run(grad_req)
      local executor = product { args_grad = grads, grad_req = grad_req }
      executor:forward { is_train = true }
      executor:backward { nd.array { 1, 10 } }
      return { grads.a:totable(), grads.b:totable() }
    end
    assert.close({ { 4, 41 }, { 1, 1 } }, run { a = "add" })
    assert.close({ { 4, 41 }, { 1, 20 } }, run { "null", "write" })
    assert.close({ { 3, 40 }, { 1, 20 } }, run(nil))
    assert.fails_with(function() run "overwrite" end, "overwrite")
  end)

  it("sums any number of uses, whether it writes or adds", function()
    for uses = 1, 12 do
      local x = sym.var "x"
      local sum = x
      for _ = 2, uses do sum = sum + x end
      for _, grad_req in ipairs { "write", "add" } do
        local executor = sum:simple_bind(cpu(), { x = { 2 } }, { grad_req = grad_req })
        executor:forward()
        executor:backward(nd.ones { 2 })
        assert.close({ uses, uses }, executor.grad_dict.x)
      end
    end
  end)

  it("gives a head that is a variable, a view or a repeat an array of its own", function()
    local x = sym.var "x"
    local y = x * 2
    local executor = sym.Group { x, x:reshape { 2, 1 }, y, y }:simple_bind(cpu(), { x = { 2 } })
    local outputs = executor:forward { x = { 1, 2 } }
    executor.arg_dict.x[{}] = 0
    assert.same({ { 1, 2 }, { { 1 }, { 2 } }, { 2, 4 }, { 2, 4 } },
      { outputs[1]:totable(), outputs[2]:totable(), outputs[3]:totable(), outputs[4]:totable() })
    executor:backward(outputs)
    assert.close({ 10, 20 }, executor.grad_dict.x)
  end)

  it("needs a head gradient of the right shape for all but a loss", function()
    local x = sym.var "x"
    local executor = sym.Group { x:square():MakeLoss(), x:relu { name = "r" } }:simple_bind(cpu(), { x = { 2 } })
    assert.fails_with(function() executor:backward() end, "forward has to run first")
    executor:forward { x = { 1, 2 } }
    assert.fails_with(function() executor:backward() end, "'r' is not a loss")
    assert.fails_with(function() executor:backward { false, nd.ones { 3 } } end, "'r'", "(2", "(3")
    executor:backward { r_output = nd.ones { 2 } }
    assert.close({ 3, 5 }, executor.grad_dict.x)
  end)

  it("repeats forward when a second backward or another executor has used its memory", function()
    local net = sym.var "x":BatchNorm { name = "bn" }:Dropout { p = 0.5 }:tanh():square():sum():MakeLoss()
    local first = randomize(net:simple_bind(cpu(), { x = { 20, 4 } }))
    first:forward { is_train = true }
    first:backward()
    local grad, mean = first.grad_dict.x:copy(), first.aux_dict.bn_moving_mean:copy()
    first:backward()
    assert.close(grad, first.grad_dict.x, 0)
    net:simple_bind(cpu(), { x = { 200, 4 } }, { shared_exec = first }):forward()
    first:backward()
    assert.close(grad, first.grad_dict.x, 0)
    assert.close(mean, first.aux_dict.bn_moving_mean, 0)
  end)

  it("updates statistics only in training", function()
    local executor = sym.var "x":BatchNorm { name = "bn", momentum = 0.5 }:simple_bind(cpu(), { x = { 2, 1 } })
    executor:forward { x = { { 2 }, { 6 } } }
    assert.close({ 0 }, executor.aux_dict.bn_moving_mean)
    executor:forward { is_train = true }
    assert.close({ 2, 2 }, { executor.aux_arrays[1]:item(), executor.aux_arrays[2]:item() })
  end)

  it("reads a state as it was when the reader was composed, in backward too", function()
    local x, mean = sym.var "x", sym.var "mean"
    local before = x * mean:reshape { 1, 1 }
    local norm = x:BatchNorm { moving_mean = mean, momentum = 0.5 }
    local executor = sym.Group { mean + 0, norm, before }:simple_bind(cpu(), { x = { 2, 1 } })
    executor.aux_dict.mean[{}] = 10
    local outputs = executor:forward { is_train = true, x = { { 2 }, { 6 } } }
    assert.close({ 7 }, outputs[1])
    assert.close({ { 20 }, { 60 } }, outputs[3])
    executor:backward { nd.zeros { 1 }, nd.zeros { 2, 1 }, nd.ones { 2, 1 } }
    assert.close({ { 10 }, { 10 } }, executor.grad_dict.x)
  end)

  it("allocates no array memory in a step, and follows a change of threads or of layout", function()
    local net = sym.var "x":Convolution { kernel = { 3, 3 }, num_filter = 16 }:BatchNorm():relu():sum():MakeLoss()
    local x = nd.random.normal { shape = { 8, 16, 12, 12 } }
    local threads = mx.num_threads()
    finally(function() mx.set_num_threads(threads) end)
    mx.set_num_threads(1)
    local executor = randomize(net:simple_bind(cpu(), { x = x.shape }))
    collectgarbage()
    mx.memory.set_limit(mx.memory.stats().live)
    local ok, message = pcall(function() return executor:forward { is_train = true, x = x }, executor:backward() end)
    mx.memory.set_limit(nil)
    assert(ok, message)

    local arrays = { require "mx.core".to_channels_last(x), table.unpack(executor.arg_arrays, 2) }
    local grad = require "mx.core".to_channels_last(x)
    local other = net:bind(cpu(), arrays, { aux_states = executor.aux_arrays, args_grad = { grad } })
    other:forward { is_train = true }
    mx.set_num_threads(4)
    arrays[1]:reshape { -1 }
    other:backward()
    assert.close(executor.outputs[1], other.outputs[1], 1e-4)
    assert.close(executor.grad_dict.x, grad, 1e-4)
  end)

  it("checks what it is given, by name", function()
    local net, x = sym.var "x":FullyConnected { num_hidden = 1, no_bias = true, name = "f" }, nd.ones { 1, 2 }
    local function bind(arrays, settings) return function() net:bind(cpu(), arrays, settings) end end
    assert.fails_with(bind { x = x }, "lack 'f_weight'")
    assert.fails_with(bind { x, 1 }, "expected an array for the argument 'f_weight'")
    assert.fails_with(bind { x, nd.ones { 1, 3 } }, "node 'f'", "(1, 3)")
    assert.fails_with(bind { x, x:as_in_context(cpu(1)) }, "'f_weight' on cpu(0), got it on cpu(1)")
    assert.fails_with(bind({ x, x }, { args_grad = { x = nd.ones { 2 } } }), "gradient of 'x'", "(1, 2)")
    assert.fails_with(bind({ x, x }, { args_grad = { x = x:as_in_context(cpu(2)) } }), "gradient of 'x'", "cpu(2)")
    assert.fails_with(bind({ x, x }, { grad_reqs = "add" }), "did you mean 'grad_req'")
    assert.fails_with(function() net:simple_bind(cpu(), {}) end, "simple_bind", "shape of 'x'")
    local executor = net:bind(cpu(), { x, x:copy() })
    assert.fails_with(function() executor:forward { xx = x } end, "no argument 'xx'")
    assert.fails_with(function() executor:forward { x = nd.ones { 2, 2 } } end, "'x' of shape (1, 2), got (2, 2)")
    assert.fails_with(function() executor:copy_params_from { f_weight = x * 2, other = x } end, "'other'")
    assert.close({ { 2 } }, executor:forward()[1])
    executor:copy_params_from({ f_weight = x * 2, other = x }, nil, { allow_extra_params = true })
    assert.close({ { 4 } }, executor:forward()[1])
    executor:free()
    assert.fails_with(function() executor:forward() end, "freed")
  end)

  it("takes a whole checkpoint's arrays, and does not infer without its statistics", function()
    local executor = sym.var "x":BatchNorm { name = "bn", eps = 0 }:simple_bind(cpu(), { x = { 1, 1 } })
    local function copy(params) executor:copy_params_from(params, nil, { allow_extra_params = true }) end
    assert.fails_with(function() copy { other_beta = { 1 } } end, "none of the names", "'other_beta'")
    copy { bn_beta = { 1 } }
    assert.fails_with(function() executor:forward() end, "gave values to 'bn_moving_mean', 'bn_moving_var'")
    assert.fails_with(function() executor:reshape { x = { 1, 1 } }:forward() end, "'bn_moving_var'")
    copy { ["arg:bn_beta"] = { 5 }, ["aux:bn_moving_mean"] = { 1 }, ["aux:bn_moving_var"] = { 4 } }
    assert.close({ { (7 - 1) / 2 + 5 } }, executor:forward { x = { { 7 } } }[1])
  end)

  it("does not predict from parameters that were left out of a copy, until they have been written", function()
    local net = sym.var "x":FullyConnected { num_hidden = 1, name = "body" }
        :FullyConnected { num_hidden = 1, name = "head" }:LinearRegressionOutput { name = "out" }
    local names = { "body_weight", "body_bias", "head_weight", "head_bias" }
    local executor = net:simple_bind(cpu(), { x = { 1, 1 } })
    local bucket = net:simple_bind(cpu(), { x = { 2, 1 } }, { shared_exec = executor, shared_arg_names = names })
    assert.close({ { 0 } }, executor:forward()[1])
    executor:copy_params_from { body_weight = { { 2 } }, body_bias = { 1 } }
    assert.fails_with(function() executor:forward() end, "gave values to 'head_weight', 'head_bias'")
    assert.fails_with(function() bucket:forward() end, "'head_weight', 'head_bias'")
    assert.close({ { 0 } }, executor:forward { is_train = true }[1])
    executor.arg_dict.head_weight[1] = 3
    assert.fails_with(function() executor:forward() end, "gave values to 'head_bias'")
    bucket.arg_dict.head_bias[{}] = 0
    assert.close({ { 3 } }, executor:forward()[1])
    assert.close({ { (2 * 5 + 1) * 3 } }, executor:forward { x = { { 5 } } }[1])
  end)

  it("refuses a backward that needs an argument which has changed since forward", function()
    local executor = (sym.var "a" * sym.var "b" + sym.var "c"):simple_bind(cpu(), { a = { 1 } })
    executor:forward { is_train = true, a = { 2 }, b = { 3 } }
    executor.arg_dict.c[{}] = 9
    executor:backward(nd.ones { 1 })
    assert.close({ 3 }, executor.grad_dict.a)
    assert.fails_with(function() executor:backward(nd.ones { 1 }) end, "changed after forward: 'c'")
    executor:forward { is_train = true }
    executor.arg_dict.b[{}] = 4
    assert.fails_with(function() executor:backward(nd.ones { 1 }) end, "changed after forward: 'b'")
    executor:forward { is_train = true }
    executor:backward(nd.ones { 1 })
    assert.close({ 4 }, executor.grad_dict.a)
  end)

  it("lets a label, or an output, be written between forward and backward", function()
    local executor = sym.LinearRegressionOutput(sym.var "x", sym.var "y"):simple_bind(cpu(), { x = { 1, 1 } })
    executor:forward { is_train = true, x = { { 5 } } }
    executor.arg_dict.y[{}] = 2
    executor:backward()
    assert.close({ { 5 - 2 } }, executor.grad_dict.x)
    executor = sym.var "x":exp():simple_bind(cpu(), { x = { 1 } })
    executor:forward { is_train = true, x = { 1 } }[1][{}] = 10
    executor:backward(executor.outputs)
    assert.close({ 10 * math.exp(1) }, executor.grad_dict.x)
  end)

  it("takes dtypes, and gives an integer argument a zero gradient", function()
    local net = sym.var "ids":Embedding { input_dim = 3, output_dim = 1, dtype = "float64", name = "e" }:MakeLoss()
    local executor = net:simple_bind(cpu(), { ids = { 2 } }, { type_dict = { ids = "int32" } })
    assert.equal("float64", executor:forward { ids = { 2, 2 } }[1].dtype)
    executor:backward()
    assert.same({ { { 0 }, { 0 }, { 2 } }, { 0, 0 } },
      { executor.grad_arrays[2]:totable(), executor.grad_arrays[1]:totable() })
  end)

  it("is reshaped over the same memory", function()
    local large = randomize(classifier():simple_bind(cpu(), { data = { 8, 4 } }))
    local expected = large:forward()[1][{ { 1, 2 } }]
    local small = large:reshape { data = { 2, 4 } }
    assert.close(expected, small:forward()[1])
    assert.equal(large.arg_dict.fc1_weight, small.arg_dict.fc1_weight)
    small.arg_dict.data[{}] = 7
    assert.equal(7, large.arg_dict.data:item(2, 4))
    assert.fails_with(function() large:reshape { data = { 9, 4 } } end, "'data'", "allow_up_sizing")
    assert.same({ 9, 3 }, large:reshape({ data = { 9, 4 } }, { allow_up_sizing = true }):forward()[1].shape)
    assert.fails_with(function() large:reshape { data = { 8, 2 } } end, "'fc1_weight'", "partial_shaping")
    assert.same({ 6, 2 }, large:reshape { data = { 8, 2 }, partial_shaping = true }.arg_dict.fc1_weight.shape)
  end)

  it("shares parameters, buffers and intermediates among buckets", function()
    local buffer, names = {}, { "fc1_weight", "fc1_bias", "bn_gamma", "bn_beta", "fc2_weight", "fc2_bias" }
    local function bind(shape, other)
      return classifier():simple_bind(cpu(), { data = shape },
        { shared_exec = other, shared_arg_names = names, shared_buffer = buffer })
    end
    local long = bind { 4000, 4 }
    collectgarbage()
    local before = mx.memory.stats().live
    local short = bind({ 2000, 4 }, long)
    assert.equal(2000 * 3 * 4, mx.memory.stats().live - before)
    assert.equal(long.grad_dict.fc2_bias, short.grad_dict.fc2_bias)
    assert.equal(long.aux_dict.bn_moving_var, short.aux_dict.bn_moving_var)
    assert.equal(5000, #bind({ 5000, 4 }, long).arg_dict.data and #buffer.data)
    assert.fails_with(function() bind({ 10, 5 }, long) end, "'fc1_weight'", "(6, 5)", "(6, 4)")
  end)

  it("shows a monitor every output as written, and survives one that misbehaves", function()
    local executor, seen = randomize(classifier():simple_bind(cpu(), { data = { 2, 4 } })), {}
    local expected = executor:forward()[1]:copy()
    executor:set_monitor_callback(function(name, array) seen[#seen + 1], seen[name] = name, array end)
    assert.close(expected, executor:forward()[1])
    assert.equal("fc1_output bn_output act_output fc2_output softmax_output", table.concat(seen, " "))
    assert.close(seen.bn_output:tanh(), seen.act_output)
    executor:set_monitor_callback(function(name, array) seen[name] = array end, true)
    executor:forward()
    assert.close(seen.bn_output, seen.act_data)
    for _, mischief in ipairs { executor.forward, executor.free, executor.set_monitor_callback } do
      executor:set_monitor_callback(function() mischief(executor) end)
      assert.fails_with(function() executor:forward() end, "middle of a run")
    end
    executor:set_monitor_callback(nil)
    assert.close(expected, executor:forward()[1])
  end)

  it("describes itself", function()
    local executor = classifier():simple_bind(cpu(), { data = { 2, 4 } })
    assert.matches("fc1 = FullyConnected%(.*float32 %(2, 6%) on cpu%(0%).*bytes planned", executor:debug_str())
    assert.matches("arena +%d+ +48  fc1_output float32 %(2, 6%)", tostring(executor:memory_plan()))
    assert.matches("dense +default +bn %(BatchNorm%)", tostring(executor:storage_plan()))
  end)
end)

describe("group2ctx", function()
  local groups = { near = cpu(1), far = cpu(2) }
  local function split()
    local hidden = mx.AttrScope({ ctx_group = "near" }, function()
      return sym.var "data":FullyConnected { num_hidden = 4, name = "fc1" }
    end)
    local _ <close> = mx.AttrScope { ctx_group = "far" }
    return (hidden:FullyConnected { num_hidden = 4, name = "fc2" } * hidden):MakeLoss()
  end

  it("places arrays and nodes, copies each value once, and changes no result", function()
    local whole = randomize(split():simple_bind(cpu(), { data = { 2, 3 } }))
    local placed = randomize(split():simple_bind(cpu(), { data = { 2, 3 } }, { group2ctx = groups }))
    for _, executor in ipairs { whole, placed } do
      executor:forward()
      executor:backward()
    end
    assert.same({ cpu(1), cpu(2), cpu(2) },
      { placed.grad_dict.data.ctx, placed.arg_dict.fc2_bias.ctx, placed.outputs[1].ctx })
    for name, grad in pairs(whole.grad_dict) do assert.close(grad, placed.grad_dict[name]) end
    assert.equal(2, select(2, placed:debug_str():gsub("_CrossDeviceCopy", "")))
    assert.not_matches("_CrossDeviceCopy", whole:debug_str())
  end)

  it("names an unknown group, a misplaced array and a state that would cross", function()
    local shapes = { data = { 2, 3 } }
    assert.fails_with(function() split():simple_bind(cpu(), shapes, { group2ctx = { near = cpu(1) } }) end, "'far'")
    local arrays = split():simple_bind(cpu(), shapes).arg_dict
    assert.fails_with(function() split():bind(cpu(), arrays, { group2ctx = groups }) end, "'data' on cpu(1)")
    local crossed = sym.var "data":BatchNorm { moving_mean = sym.var("m", { ctx_group = "near" }), ctx_group = "far" }
    assert.fails_with(function() crossed:simple_bind(cpu(), shapes, { group2ctx = groups }) end, "cannot write to 'm'")
  end)
end)

describe("a memory plan", function()
  local function deep_mlp(settings)
    local net = sym.var "data"
    for _ = 1, 64 do net = net:FullyConnected { num_hidden = 64 }:Activation { act_type = "relu" } end
    return net:SoftmaxOutput():simple_bind(cpu(), { data = { 256, 64 } }, settings):memory_plan()
  end

  it("needs a few layers' worth for inference, and all of them when told not to reuse", function()
    local layer = 256 * 64 * 4
    local plan = deep_mlp { grad_req = "null" }
    assert.equal(128 * layer, plan.unshared_bytes)
    assert.is_true(plan.planned_bytes <= 4 * layer)
    local as_written = deep_mlp { grad_req = "null", reuse_memory = false, passes = false }
    assert.is_true(as_written.planned_bytes >= plan.unshared_bytes)
  end)

  it("is at most 0.4 as large when 64 layers are mirrored", function()
    local plain, mirrored = deep_mlp(), deep_mlp { mirror = true }
    assert(mirrored.planned_bytes <= 0.4 * plain.planned_bytes, mirrored.planned_bytes / plain.planned_bytes)
    assert.equal(plain.unshared_bytes, mirrored.unshared_bytes)
  end)

  it("neither keeps nor computes a value that only lends its shape", function()
    local plan = sym.var "x":exp():ones_like():simple_bind(cpu(), { x = { 1000 } }):memory_plan()
    assert.equal(0, plan.planned_bytes)
  end)
end)

describe("a chain of 100,000 nodes", function()
  it("is loaded, bound, differentiated, mirrored and freed without recursion", function()
    local nodes = { '{"op": "null", "name": "x", "inputs": []}' }
    for i = 1, 100000 do
      nodes[i + 1] = ('{"op": "%s", "name": "n%d", "inputs": [[%d, 0]]}'):format(i % 2 == 0 and "abs" or "negative", i,
        i - 1)
    end
    local chain = sym.load_json(('{"nodes": [%s], "heads": [[100000, 0]]}'):format(table.concat(nodes, ",")))
    local executor <close> = chain:simple_bind(cpu(), { x = { 1 } }, { mirror = true })
    assert.close({ 3 }, executor:forward { x = { -3 } }[1])
    executor:backward(nd.ones { 1 })
    assert.close({ -1 }, executor.grad_dict.x)
  end)

  after_each(function() collectgarbage() end)
end)
