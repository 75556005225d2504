require "spec.support.assertions"
local mx = require "mx"
local shell = require "spec.support.shell"
local amp, autograd, nd, nn = mx.amp, mx.autograd, mx.nd, mx.nn

describe("mx.amp", function()
  after_each(function() amp.init "float32" end)

  it("narrows products, widens sums and mixtures, and has plans of its own", function()
    local a = nd.ones { 2, 2 }
    local compiled = mx.compile(function(x) return nd.dot(x, x) end)
    assert.equal("float32", compiled(a).dtype)
    amp.init "bfloat16"
    local product = compiled(a)
    assert.same({ "bfloat16", "bfloat16" }, { product.dtype, product:relu().dtype })
    assert.same({ "float32", "float32" }, { product:sum().dtype, nd.concat(product, a).dtype })
    assert.equal("float32", nd.linalg.trsm(a, product).dtype)
  end)

  it("widens what meets float32 in any operator, and what holds indices", function()
    amp.init "bfloat16"
    local scores = nd.dot(nd.one_hot(nd.array { 301 }, 400), nd.eye(400))
    assert.same({ 301, 301 }, { scores:argmax(1):item(), nd.contrib.arange_like(scores, { axis = 1 }):item(302) })
    local image = nd.ones({ 1, 1, 2, 2 }, { dtype = "bfloat16" })
    assert.equal(1, nd.BilinearSampler(image, nd.zeros { 1, 2, 1, 1 }):item())
    local cache = nd.zeros { 1, 2, 2 }
    nd.contrib.cache_append(image[1], nd.zeros(1), cache)
    assert.equal(4, cache:sum():item())
  end)

  it("leaves a shuffled array's dtype, and a state that the operator writes", function()
    amp.init "bfloat16"
    local x, average = nd.full({ 2, 1 }, 0.5, { dtype = "bfloat16" }), nd.zeros(1, { dtype = "bfloat16" })
    assert.equal("bfloat16", nd.shuffle(x).dtype)
    x:attach_grad()
    autograd.record(function() return nd.IdentityAttachKLSparseReg(x, average, { momentum = 0.5 }) end):backward()
    assert.equal(0.25, average:item())
  end)

  it("leaves attention's lengths and sparse products exact", function()
    amp.init "bfloat16"
    local values = nd.one_hot(nd.array { 256 }, 300):reshape { 1, 300, 1 } * 257 -- bfloat16 rounds 257 to 256.
    local how = { heads = 1, masking = "length" }
    local mean = nd.contrib.attention(nd.ones { 1, 1, 1 }, nd.ones { 1, 300, 1 }, values, nd.array { 257 }, how)
    assert.near(1, mean:item(), 0.01)
    assert.equal(257, nd.dot(nd.eye(1):tostype "csr", nd.full({ 1, 1 }, 257)):item())
  end)

  it("does not widen data for the sake of its indices or masks", function()
    amp.init "bfloat16"
    local x, one = nd.ones({ 2 }, { dtype = "bfloat16" }), nd.ones(2)
    assert.same({ "bfloat16", "bfloat16" }, { nd.take(x, one).dtype, nd.where(one, x, x).dtype })
    assert.equal("float32", nd.where(one, x, one).dtype)
  end)

  it("gives inputs the dtype of `out`", function()
    amp.init "bfloat16"
    local one, total = nd.ones { 1, 1 }, nd.zeros { 1, 1 }
    local product = nd.dot(one, one)
    nd.elemwise_add(product, one, { out = product })
    nd.dot(product, one, { out = total, req = "add" })
    nd.elemwise_add(total, product, { out = total })
    assert.equal(4, total:item())
  end)

  it("keeps losses and their labels in float32", function()
    amp.init "float16"
    local pred = nd.dot(nd.eye(1), nd.eye(1))
    assert.equal(99999, mx.loss.L1Loss()(pred, nd.array { 1e5 }):item())
    assert.equal(0, mx.loss.KLDivLoss()(pred, nd.array { 0 }):item())
  end)

  it("takes a product as a Function's gradient", function()
    amp.init "bfloat16"
    local Triple, x = autograd.Function:extend "Triple", nd.ones { 1, 1 }
    function Triple.forward(_, input) return input * 3 end

    function Triple.backward(_, grad) return nd.dot(grad, nd.full({ 1, 1 }, 3)) end

    x:attach_grad()
    autograd.record(function() return Triple()(x) end):backward()
    assert.equal(3, x.grad:item())
  end)

  it("stays out of an exported graph", function()
    amp.init "bfloat16"
    local net, scratch <close> = nn.Dense(2):initialize(), shell.scratch()
    net(nd.ones { 1, 3 })
    net:export(scratch "net")
    assert.is_nil(shell.read(scratch "net-symbol.json"):find "bfloat16")
  end)

  it("refuses a bad trainer or scale", function()
    local trainer = mx.Trainer(nn.Dense(1):collect_params(), "sgd")
    assert.fails_with(function() amp.init_trainer(trainer, { init_scale = 0 }) end, "'init_scale' expects a number")
    assert.fails_with(function() amp.scale_loss(nd.ones(1)) end, "'trainer' (a trainer) is required")
  end)

  it("gives float32 parameters gradients near the float32 ones", function()
    mx.random.seed(1)
    local net = nn.Sequential { nn.Conv2D(4, 3), nn.BatchNorm(), nn.Activation "tanh", nn.Dense(3) }:initialize()
    local x, y, loss_of = nd.random.normal { shape = { 8, 2, 5, 5 } }, nd.zeros(8), mx.loss.SoftmaxCrossEntropyLoss()
    local function gradient()
      autograd.record(function() return loss_of(net(x), y) end):backward()
      return net:collect_params()["0.weight"]:grad():copy()
    end
    local exact = gradient()
    amp.init "bfloat16"
    local mixed = gradient()
    local error = ((mixed - exact):norm() / exact:norm()):item()
    assert.equal("float32", mixed.dtype)
    assert.is_true(error > 0 and error < 0.03)
  end)

  for way, wrap in pairs { eagerly = function(step) return step end, compiled = mx.compile } do
    it("skips steps that overflow float16, and adapts the scale, " .. way, function()
      amp.init "float16"
      local net = nn.Dense(1, { use_bias = false, weight_initializer = "ones" }):initialize()
      local trainer = mx.Trainer(net:collect_params(), "sgd", { learning_rate = 0.25 })
      amp.init_trainer(trainer, { init_scale = 2 ^ 17, scale_window = 2 })
      local step = wrap(function(x)
        autograd.record(function() return amp.scale_loss(net(x), trainer) end):backward()
        trainer:step(1)
      end)
      -- float16 ends at 65504. The scales are 2^17, 2^16, 2^15, 2^15, 2^16 and 2^15.
      for _, weight in ipairs { 1, 1, 0.75, 0.5, 0.5, 0.25 } do
        step(nd.ones { 1, 1 })
        assert.equal(weight, net.weight:data():item())
      end
    end)
  end
end)

describe("mx.amp on a bound executor", function()
  local sym = mx.sym
  after_each(function() amp.init "float32" end)

  local function dense(x, weight) return sym.FullyConnected(x, weight, { num_hidden = 1, no_bias = true }) end

  it("rounds a product's operands, forward and backward, and keeps the arrays' dtypes", function()
    local symbol = dense(sym.var "x", sym.var "w")
    local function bind() -- bfloat16 rounds 257 to 256, and 259 to 260.
      return symbol:bind(mx.cpu(), { x = nd.array { { 257 } }, w = nd.array { { 259 } } },
        { args_grad = { x = nd.zeros { 1, 1 }, w = nd.zeros { 1, 1 } } })
    end
    local function run(executor)
      local y = executor:forward(true)[1]
      executor:backward(nd.ones { 1, 1 })
      return { y.dtype, y:item(), executor.grad_dict.x:item(), executor.grad_dict.w:item() }
    end
    local exact = bind()
    amp.init "bfloat16"
    local mixed = bind()
    assert.same({ "float32", 257 * 259, 259, 257 }, run(exact))
    amp.init "float32"
    assert.same({ "float32", 256 * 260, 260, 256 }, run(mixed))
  end)

  it("adds up sums, and the gradients of a shared weight, in float32", function()
    amp.init "bfloat16"
    local w, terms = sym.var "w", {}
    for i = 1, 2 do terms[i] = dense(sym.var("x" .. i), w):sum() end
    local executor = sym.add_n(terms):bind(mx.cpu(),
      { x1 = nd.array { { 256 } }, x2 = nd.ones { 1, 1 }, w = nd.ones { 1, 1 } },
      { args_grad = { w = nd.zeros { 1, 1 } } })
    assert.equal(257, executor:forward(true)[1]:item())
    executor:backward(nd.ones(executor.outputs[1].shape))
    assert.equal(257, executor.grad_dict.w:item())
  end)

  it("sets the precision of a recurrent layer", function()
    amp.init "bfloat16"
    local settings = { mode = "rnn_relu", state_size = 1, num_layers = 1 }
    local arrays = { nd.ones { 1, 1, 1 }, nd.ones(4), nd.ones { 1, 1, 1 } }
    local executor = sym.RNN(sym.var "x", sym.var "w", sym.var "h", settings):bind(mx.cpu(), arrays)
    assert.equal(4, executor:forward()[1]:item())
    assert.matches("precision=bfloat16", executor:debug_str())
  end)

  it("leaves a sparse product exact", function()
    amp.init "bfloat16"
    local arguments = { a = nd.eye(1):tostype "csr", b = nd.full({ 1, 1 }, 257) }
    assert.equal(257, sym.dot(sym.var "a", sym.var "b"):bind(mx.cpu(), arguments):forward()[1]:item())
  end)

  for _, narrow in ipairs { "bfloat16", "float16" } do
    it("trains a network with a loss head and statistics near float32, in " .. narrow, function()
      local x = sym.Convolution(sym.var "data", { num_filter = 4, kernel = { 3, 3 }, no_bias = true, name = "conv" })
      x = sym.BatchNorm(x, { name = "norm" }):tanh()
      x = sym.concat(x:flatten(), sym.var "extra", { dim = 1 })
      local net = sym.SoftmaxOutput(sym.FullyConnected(x, { num_hidden = 3, name = "fc" }), { name = "softmax" })
      local function results()
        local executor = net:simple_bind(mx.cpu(), { data = { 8, 2, 5, 5 }, extra = { 8, 2 } })
        mx.random.seed(1)
        for _, array in ipairs(executor.arg_arrays) do nd.random.uniform(-0.5, 0.5, array.shape):copyto(array) end
        nd.ones(8):copyto(executor.arg_dict.softmax_label)
        for _, array in ipairs(executor.aux_arrays) do nd.zeros_like(array):copyto(array) end
        local trained = executor:forward(true)[1]:copy()
        executor:backward()
        local grads = executor.grad_dict
        return { trained, grads.conv_weight, grads.fc_weight, grads.data, executor.aux_dict.norm_moving_var }
      end
      local exact = results()
      amp.init(narrow)
      for i, mixed in ipairs(results()) do
        local error = ((mixed - exact[i]):norm() / exact[i]:norm()):item()
        assert.equal("float32", mixed.dtype)
        assert.is_true(error > 0 and error < 0.03, ("result %d is off by %g"):format(i, error))
      end
    end)
  end
end)
