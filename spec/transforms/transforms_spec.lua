local core = require "mx.core"
local mx = require "mx"
local noise = require "spec.support.derivatives".noise
require "spec.support.assertions"

local autograd, grad, nd, nn, vmap = mx.autograd, mx.grad, mx.nd, mx.nn, mx.vmap

local function array(values) return nd.array(values, { dtype = "float64" }) end

local function refuses(text, fn, ...)
  local ok, message = pcall(fn, ...)
  assert.is_false(ok)
  assert.matches(text, message, 1, true)
end

--- What vmap stands for, over the first axis of each argument.
local function looped(fn)
  return function(...)
    local results = {}
    for i = 0, #(...) - 1 do
      local items = { ... }
      for k, batch in ipairs(items) do items[k] = batch:slice_axis(0, i, i + 1):squeeze(0) end
      results[i + 1] = fn(table.unpack(items))
    end
    return nd.stack(results)
  end
end

local function cube(x) return (x ^ 3):sum() end

describe("mx.grad", function()
  it("differentiates by an argument, a table or several", function()
    local a, b = array { 1, 2 }, array { 3, 5 }
    local function fn(x, y) return (x * x * y):sum() end
    assert.close({ 6, 20 }, grad(fn)(a, b))
    assert.close({ 1, 4 }, grad(fn, { argnums = 2 })(a, b))
    assert.close({ 1, 4 }, grad(fn, { argnums = { 2, 1 } })(a, b)[1])
    local nested = grad(function(t) return fn(t.x, t.inner[1]) end) { x = a, inner = { b, a } }
    assert.close({ 6, 20 }, nested.x)
    assert.close({ 0, 0 }, nested.inner[2])
    assert.close({ 0, 0 }, grad(function() return b:sum() end)(a))
  end)

  it("takes Lua numbers", function()
    assert.near(12, grad(grad(cube))(2):item(), 1e-6)
    assert.near(6, select(2, autograd.jvp(cube, 2, 0.5)):item(), 1e-6)
  end)

  it("passes on the value and other results, off the tape", function()
    local value, gradient, extra = mx.value_and_grad(function(x) return cube(x), { twice = x * 2 } end)(array { 1, 2 })
    assert.close({ 9 }, value)
    assert.close({ 3, 12 }, gradient)
    assert.close({ 2, 4 }, extra.twice)
    assert.is_false((core.is_on_tape(extra.twice)))
  end)

  it("tells a variable from the array that it came from", function()
    local x = array { 3 }
    local function outer(a) return a * grad(function(b) return a + b end)(a) end
    assert.close({ 1 }, grad(outer)(x))
    local function pushed(a) return a * select(2, autograd.jvp(function(b) return a * b end, a, array { 1 })) end
    assert.close({ 6 }, (select(2, autograd.jvp(pushed, x, array { 1 }))))
    assert.close({ 6 }, grad(grad(grad(cube)))(x))
  end)

  it("is recorded inside autograd.record, and leaves .grad alone", function()
    local x = array { 1, 2 }
    x:attach_grad()
    local total = autograd.record(function() return grad(function(y) return (x * y * y):sum() end)(x):sum() end)
    assert.close({ 0, 0 }, x.grad)
    total:backward()
    assert.close({ 4, 8 }, x.grad)
    assert.close({ 10, 10 }, grad(function(y) return (y * total):sum() end)(x)) -- Its graph has been freed.
  end)

  it("refuses what has no gradient", function()
    refuses("of one element", grad(nd.exp), array { 1, 2 })
    refuses("floating-point arrays", grad(cube), nd.array({ 1 }, { dtype = "int32" }))
    refuses("counted from 1", grad, cube, { argnums = 0 })
    refuses("argument 2 of 1", grad(cube, { argnums = 2 }), array { 1 })
    refuses("arrays or parameters", grad(cube), "3")
  end)
end)

describe("mx.vmap", function()
  local x, w = noise({ 3, 4 }, 1), noise({ 4 }, 2)

  it("follows in_axes and out_axes through tables", function()
    local fn = vmap(function(t, scale)
      assert.same({ 4 }, { table.unpack(t.x.shape) })
      return { product = t.x * t.w * scale }, t.w
    end, { in_axes = { { x = -1, w = false }, false }, out_axes = { 1, false } })
    local result, shared = fn({ x = x.T, w = w }, 2)
    assert.close((x * w * 2).T, result.product)
    assert.close(w, shared)
    assert.close(nd.stack(w, w, w), vmap(function() return w end)(x))
    assert.close(x * x, vmap(vmap(function(a) return a * a end))(x))
  end)

  it("maps batches of one and of none", function()
    local function fn(a) return nd.dot(a, w) + a:sort():sum() end
    assert.close(looped(fn)(x[{ { 1, 1 } }]), vmap(fn)(x[{ { 1, 1 } }]))
    assert.same({ 0, 1 }, { table.unpack(vmap(fn)(nd.zeros({ 0, 4 }, { dtype = "float64" })).shape) })
  end)

  local function edits(a)
    local own = nd.zeros({ 2, 4 }, { dtype = "float64" })
    local row = own[2]
    own[1] = a
    row[{ { 2, 3 } }] = a[{ { 4, 3, -1 } }]
    nd.elemwise_mul(row, a, { out = row, req = "add" })
    nd.exp(own, { out = own })
    own[{ 1, 1 }] = 7
    return own + a[2]
  end

  it("lets a function write its own arrays, through views too", function()
    local expected = looped(edits)(x)
    assert.close(expected, vmap(edits)(x))
    assert.close(nd.stack(expected, expected), vmap(vmap(edits))(nd.stack(x, x)))
    local compiled = mx.compile(vmap(edits))
    for _ = 1, 3 do assert.close(expected, compiled(x)) end
    local written = x:copy()
    vmap(function(a) a[1] = 0 end)(written)
    assert.close({ { 0 }, { 0 }, { 0 } }, written[{ {}, { 1, 1 } }])
  end)

  it("refuses to read, keep or overwrite what differs between items", function()
    local kept
    refuses("cannot be read", vmap(function(a) return a:sum():item() end), x)
    refuses("made outside", vmap(function(a) w[{}] = a end), x)
    refuses("depends on the data", vmap(function(a) return nd.contrib.boolean_mask(a, a) end), x)
    refuses("one length", vmap(nd.elemwise_add), x, w)
    refuses("depends on the mapped axis", vmap(nd.exp, { out_axes = false }), x)
    refuses("for each of 1 arguments", vmap(nd.exp, { in_axes = { 0, 0 } }), x)
    vmap(function(a) kept = a * w:sum():item() end)(x)
    refuses("outside its function", nd.exp, kept)
  end)

  it("keeps the checks and the rounding of each item's own call", function()
    refuses("a mask, of 0 and 1", vmap(function(mask) nd.ones { 2 }[mask] = 0 end), nd.array { { 2, 0 } })
    local weight = nd.contrib.quantize_weight(noise({ 3, 32 }, 3):astype "float32", "q8_0")
    local function fn(a) return nd.contrib.quantized_dense(a, weight, { format = "q8_0", no_bias = true }) end
    local batch = noise({ 2, 2, 32 }, 4):astype "float32"
    assert.close(looped(fn)(batch), vmap(fn)(batch))
  end)

  it("draws apart for each item, and sends gradients through each one's own mask", function()
    local draws = vmap(function() return nd.random.normal { shape = { 2 } } end)(x):totable()
    assert.are_not.equal(draws[1][1], draws[2][1])
    for _, width in ipairs { 64, 45 } do
      local gradients, outputs = vmap(function()
        return grad(function(a)
          local y = nd.Dropout(a, { mode = "always" })
          return y:sum(), y
        end)(nd.ones { width })
      end)(x)
      assert.close(outputs, gradients)
      assert.are_not.same(outputs[1]:totable(), outputs[2]:totable())
    end
  end)

  it("draws from NumPy's distributions in one call, with each item's parameters", function()
    core.take_looped()
    local gradients, draws = vmap(grad(function(scale)
      local y = mx.np.random.exponential(scale, { size = { 2, 4 } })
      return y:sum(), y
    end))(x:abs())
    assert.is_nil(core.take_looped())
    assert.close(draws:sum(1) / x:abs(), gradients)
    assert.are_not.equal(gradients[{ 1, 1 }]:item(), gradients[{ 2, 1 }]:item())
  end)

  it("searches each item's own vector without comparing every pair", function()
    local sorted = nd.stack(nd.arange(1e5), nd.arange(1e5) - 1)
    assert.is_true(mx.np.array_equal(nd.stack(sorted[1], sorted[1]), vmap(mx.np.searchsorted)(sorted, sorted)))
  end)

  it("selects with a mask that the items share", function()
    local function fn(a) return a[w:gt(0)] end
    assert.close(looped(fn)(x), vmap(fn)(x))
    for _, static in ipairs { false, true } do
      local compiled = mx.compile(function(batch, signs)
        return vmap(function(a) return (2 * a)[signs:gt(0)] end)(batch) / 2
      end, { static = static })
      for _, signs in ipairs { w, w, -w, w:abs() } do assert.close(x[{ {}, signs:gt(0) }], compiled(x, signs)) end
    end
    assert.close(looped(looped(fn))(nd.stack(x, -x)), vmap(vmap(fn))(nd.stack(x, -x)))
    assert.close({ { 6, 0 }, { 0, 0 } }, autograd.hessian(function(a) return cube(a[a:gt(0)]) end, array { 1, -1 }))
    refuses("depends on the data", vmap(function(a) return vmap(function(b) return b[a:gt(0)] end)(x) end), x)
  end)

  it("takes the tape inside and around", function()
    local function fn(a)
      a = a:detach()
      a:attach_grad()
      autograd.record(function() return cube(a) end):backward()
      return a.grad
    end
    assert.close(3 * x * x, vmap(fn)(x))
    local marked = x:copy()
    marked:attach_grad()
    autograd.record(function() return vmap(function(a) return a * a:detach() end)(marked) end):backward()
    assert.close(x, marked.grad)
    refuses("use mx.grad", autograd.record, function() vmap(function(a) cube(a):backward() end)(marked) end)
  end)

  it("calls a custom operator for each item, with a state of its own", function()
    mx.ops.register {
      name = "kept_square",
      forward = function(self, _, req, in_data, out_data)
        self.kept = in_data[1]:copy()
        self:assign(out_data[1], req[1], in_data[1] * in_data[1])
      end,
      backward = function(self, req, out_grad, _, _, in_grad)
        self:assign(in_grad[1], req[1], 2 * out_grad[1] * self.kept)
      end,
    }
    local function total(a) return nd.kept_square(a):sum() end
    assert.close(2 * x, vmap(grad(total))(x))
    assert.close(2 * x, vmap(vmap(grad(total)))(x:reshape { 3, 2, 2 }):reshape { 3, 4 })
    assert.close(2 * x, grad(function(a) return vmap(total)(a):sum() end)(x))
    assert.close((2 * w):diag(), autograd.jacobian(nd.kept_square, w))
    assert.close(2 * w * w, (select(2, autograd.jvp(nd.kept_square, w, w))))
  end)

  it("carries an autograd.Function's own gradient in and out", function()
    local Steep = autograd.Function:extend "Steep"
    function Steep:forward(a, b)
      self:save_for_backward(a, b)
      return a * b
    end

    function Steep:backward(dy) return 2 * dy * self.saved_tensors[2], 3 * dy * self.saved_tensors[1] end

    local function fn(a, b) return Steep()(a, b) end
    local mapped = vmap(fn, { in_axes = { 0, false } })
    local outside = grad(function(a, b) return mapped(a, b):sum() end, { argnums = { 1, 2 } })(x, w)
    assert.close(2 * nd.stack(w, w, w), outside[1])
    assert.close(3 * x:sum(0), outside[2])
    local twice = vmap(mapped, { in_axes = { 0, false } })
    assert.close(6 * x:sum(0), grad(function(b) return twice(nd.stack(x, x), b):sum() end)(w))
    assert.close(3 * x, vmap(function(a) return grad(function(b) return fn(a, b):sum() end)(w) end)(x))
    assert.close(2 * x * w, (select(2, autograd.jvp(function(a) return mapped(a, w) end, x, x))))
  end)
end)

describe("per-sample gradients of a block", function()
  local loss_of = mx.loss.SoftmaxCrossEntropyLoss()
  local labels = array { { 0 }, { 2 }, { 1 } }

  local function check(net, x, choose)
    net:initialize(mx.init.Xavier())
    net:cast "float64"
    local parameters = net:collect_params()
    local function loss(_, sample, label) return loss_of(net(sample), label) end
    if choose then net(x[1]) end
    core.take_looped()
    local per_sample = vmap(grad(loss), { in_axes = { false, 0, 0 } })
    local actual = per_sample(choose and choose(parameters) or parameters, x, labels)
    local loop = core.take_looped()
    local compiled = mx.compile(per_sample)(parameters, x, labels)
    for i = 1, #x do
      autograd.record(function() return loss(nil, x[i], labels[i]) end, { train_mode = false }):backward()
      for name, parameter in pairs(parameters) do
        if parameter.grad_req ~= "null" then
          assert.close(parameter:grad(), nd.reshape_like(actual[name][i], parameter:grad()))
          assert.close(actual[name], compiled[name])
        end
      end
    end
    return loop
  end

  local function convolutional()
    return nn.Sequential {
      nn.Conv2D(4, 3, { padding = 1, activation = "relu" }), nn.BatchNorm(), nn.MaxPool2D(2), nn.Conv2D(4, 2),
      nn.GroupNorm(2), nn.Dense(3),
    }
  end

  it("come from collect_params, even before the first call", function()
    assert.is_nil(check(convolutional(), noise({ 3, 1, 2, 6, 6 }, 1)))
  end)

  it("come from the parameters' own arrays, through a hybridized block", function()
    local net = convolutional()
    net:hybridize()
    check(net, noise({ 3, 1, 2, 6, 6 }, 1), function(parameters)
      local arrays = {}
      for name, parameter in pairs(parameters) do arrays[name] = parameter:data() end
      return arrays
    end)
  end)

  it("pass through embeddings, attention and recurrent layers", function()
    local tokens = array { { { 0, 4, 4 } }, { { 1, 2, 3 } }, { { 3, 0, 1 } } }
    local layers = { nn.Embedding(5, 4), nn.LayerNorm(), nn.MultiHeadAttention(4, 2), nn.RMSNorm(), nn.Dense(3) }
    assert.is_nil(check(nn.Sequential(layers), tokens))
    check(nn.Sequential { nn.Embedding(5, 4), nn.LSTM(3, { layout = "NTC" }), nn.Dense(3) }, tokens)
  end)

  it("refuse to mix running statistics", function()
    local net = nn.BatchNorm():initialize()
    refuses("running statistics", autograd.train_mode, function() vmap(net)(nd.ones { 2, 3, 4 }) end)
    assert.close({ 0, 0, 0, 0 }, net.running_mean:data())
  end)

  it("have a counterpart in ensembles, through functional_call", function()
    local net = nn.Dense(2, { in_units = 4, use_bias = false }):initialize()
    net:hybridize(true, { static = true })
    local x, weights = noise({ 5, 4 }, 1):astype "float32", noise({ 3, 2, 4 }, 2):astype "float32"
    local before = net(x)
    local function fn(weight) return nn.functional_call(net, { weight = weight }, x) end
    local expected = looped(function(weight) return nd.dot(x, weight.T) end)(weights)
    assert.close(expected, vmap(fn)(weights))
    assert.close(expected, looped(fn)(weights))
    assert.close(before, net(x))
  end)

  it("pass through functional_call, given parameters or tied values", function()
    local net = nn.Sequential { nn.Dense(1, { in_units = 1, use_bias = false }), nn.Dense(1, { use_bias = false }) }
    net[2].weight = net[1].weight
    net:initialize(mx.init.Constant(3))
    local function fn(values) return nn.functional_call(net, values, nd.ones { 1, 1 }) end
    assert.close({ { 6 } }, grad(fn)(net:collect_params())["1.weight"])
    assert.close({ { 4 } }, fn { ["0.weight"] = nd.array { { 2 } }, ["1.weight"] = nd.array { { 5 } } })
  end)
end)

describe("derivatives as linear maps", function()
  local x, m = array { 1, 2 }, array { { 1, 2 }, { 3, 4 }, { 5, 6 } }
  local function fn(a) return nd.dot(m, a * a) end
  local slopes = { { 2, 8 }, { 6, 16 }, { 10, 24 } }

  it("push a tangent, and pull a cotangent", function()
    local y, tangent = autograd.jvp(fn, x, array { 1, -1 })
    assert.close({ 9, 19, 29 }, y)
    assert.close({ -6, -10, -14 }, tangent)
    local _, pull = autograd.vjp(fn, x)
    assert.close(slopes[1], pull(array { 1, 0, 0 }))
    assert.close(slopes[3], pull(array { 0, 0, 1 }))
    assert.close(slopes[2], (select(2, autograd.vjp(fn, x, array { 0, 1, 0 }))))
    refuses("tangent of shape (2)", autograd.jvp, fn, x, m)
    refuses("that of a loss", autograd.jvp, nd.MakeLoss, x, x)
  end)

  it("give Jacobians by rows and by columns, and Hessians", function()
    assert.close(slopes, autograd.jacobian(fn, x))
    local tall = autograd.jacobian(function(t) return { y = nd.stack(fn(t.a), fn(t.a), fn(t.a)) } end, { a = x })
    assert.close({ slopes, slopes, slopes }, tall.y.a)
    assert.close({ { 6, 0 }, { 0, 12 } }, autograd.hessian(cube, x))
    local long = nd.arange(600, { dtype = "float64" })
    assert.close(2 * long, autograd.jacobian(nd.square, long):diag())
  end)
end)

describe("random compositions", function()
  local m = noise({ 3, 3 }, 5)
  local BASES = {
    function(x) return nd.dot(m, x):tanh() * x end,
    function(x) return x:softmax() + x:flip(0):sin() * x[2] end,
    function(x) return autograd.checkpoint(function() return (x:cumsum(0) * x):cos() end) / (1 + x:square():sum()) end,
  }
  local function slope(fn, x, direction)
    local step = 1e-3
    local function across(distance) return fn(x + direction * distance) - fn(x - direction * distance) end
    return (8 * across(step) - across(2 * step)) / (12 * step)
  end
  local basis = nd.eye(3):astype "float64"
  local function slopes(fn, x) return looped(function(unit) return slope(fn, x, unit) end)(basis) end
  local function total(fn) return function(x) return fn(x):sum() end end
  local function spread(map, fn, x) return map(function(row) return fn(row * x) + x end)(m):mean(0) end

  -- Each turns a function from three numbers to three into another, beside the same by loops and differences.
  local STEPS = {
    { function(f, x) return grad(total(f))(x) end, function(f, x) return slopes(f, x):sum(1) end },
    { function(f, x) return (select(2, autograd.jvp(f, x, -x))) end, function(f, x) return slope(f, x, -x) end },
    { function(f, x) return (select(2, autograd.vjp(f, x, x))) end, function(f, x) return nd.dot(slopes(f, x), x) end },
    { function(f, x) return autograd.jacobian(f, x)[1] end, function(f, x) return slopes(f, x).T[1] end },
    { function(f, x) return spread(vmap, f, x) end, function(f, x) return spread(looped, f, x) end },
    { function(f, x) return mx.compile(f)(x) end, function(f, x) return f(x) end },
  }

  it("agree with differences of the level below", function()
    math.randomseed(19)
    for trial = 1, 60 do
      local fn, path = BASES[trial % #BASES + 1], {}
      for depth = 1, 4 do
        local inner, x = fn, noise({ 3 }, trial + depth)
        path[depth] = math.random(#STEPS)
        local step = STEPS[path[depth]]
        fn = function(a) return step[1](inner, a) end
        if depth == 4 then
          local ok, message = pcall(function() assert.close(step[2](inner, x), fn(x), 1e-6) end)
          assert(ok, ("trial %d, steps %s: %s"):format(trial, table.concat(path, " "), message))
        end
      end
    end
  end)
end)
