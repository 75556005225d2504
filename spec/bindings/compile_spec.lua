require "spec.support.assertions"
local counts = require("mx.compile").counts
local mx = require "mx"
local autograd, nd, nn = mx.autograd, mx.nd, mx.nn

describe("mx.compile", function()
  it("plans its first call, and any other once it has come back", function()
    local compiled = mx.compile(function(x) return x * 2 + x.shape[1] end)
    assert.close({ 4, 6 }, compiled(nd.array { 1, 2 }))
    assert.close({ 8, 10 }, compiled(nd.array { 3, 4 }))
    assert.close({ 3 }, compiled(nd.array { 1 }))
    assert.equal("float64", compiled(nd.array({ 1 }, { dtype = "float64" })).dtype)
    assert.same({ 1, 2, 2 }, { counts(compiled) })
    assert.close({ 5 }, compiled(nd.array { 2 }))
    assert.same({ 2, 3, 2 }, { counts(compiled) })
  end)

  it("makes one more plan in all for numbers that keep changing", function()
    for _, dtype in ipairs { "float32", "float64", "bfloat16" } do
      local function fn(x, n)
        local filled = nd.zeros({ 2 }, { dtype = dtype })
        filled[{}] = n
        return x * n, n - x, x ^ n, n / x, x:gt(n), x:maximum(n), nd.full({ 2 }, n, { dtype = dtype }), filled
      end
      local compiled, x = mx.compile(fn), nd.array({ 0.3, 2 }, { dtype = dtype })
      for _, n in ipairs { 0.1, 2, 1, 0, -0.7, 3, 0.3 } do
        local results = { compiled(x, n) }
        for i, expected in ipairs { fn(x, n) } do assert.close(expected, results[i]) end
      end
      assert.same({ 2, 7, 0 }, { counts(compiled) })
    end
  end)

  it("serves rows of a larger array, wherever they lie, with one plan", function()
    local data = nd.arange(12):reshape { 6, 2 }
    local compiled = mx.compile(function(rows) return rows[2] * 10 + rows[1] + rows:sum() end)
    for first = 1, 5 do
      local rows = data[{ { first, first + 1 } }]
      assert.close(rows[2] * 10 + rows[1] + rows:sum(), compiled(rows))
    end
    assert.equal(1, (counts(compiled)))
  end)

  it("keeps no more plans than its cap, and drops the one unused for longest", function()
    local compiled = mx.compile(function(x) return x + 1 end, { max_plans = 2 })
    for _, size in ipairs { 1, 2, 2, 1, 3, 3, 1 } do compiled(nd.zeros { size }) end
    assert.equal(3, (counts(compiled)))
    compiled(nd.zeros { 2 })
    assert.equal(4, (counts(compiled)))
  end)

  it("stops putting kernels off while shapes do not come back, and tries again later", function()
    local compiled = mx.compile(function(x) return x:sum() end)
    for size = 1, 1000 do assert.equal(size, compiled(nd.ones { size }):item()) end
    local plans, _, eager = counts(compiled)
    assert.same({ 1, true }, { plans, eager < 60 })
    for _ = 1, 2000 do compiled(nd.ones { 2, 2 }) end
    assert.equal(2, (counts(compiled)))
  end)

  it("takes and gives tables, and passes other values through", function()
    local compiled = mx.compile(function(batch)
      return { sum = batch.a + batch[1], both = { batch.a } }, nil, "text"
    end)
    for i = 1, 2 do
      local result, nothing, text = compiled { nd.array { i }, a = nd.array { 10 } }
      assert.close({ 10 + i }, result.sum)
      assert.close({ 10 }, result.both[1])
      assert.same({ nil, "text" }, { nothing, text })
    end
  end)

  it("never overwrites an earlier result, and returns an argument as itself", function()
    local compiled = mx.compile(function(x) return x * 2, x end)
    local x = nd.array { 1 }
    local first, same = compiled(x)
    compiled(nd.array { 5 })
    x[1] = 7
    assert.close({ 2 }, first)
    assert.equal(x, same)
  end)

  it("reads captured arrays afresh, and writes into them on every call", function()
    local scale, total, last = nd.array { 2 }, nd.zeros { 2, 2 }, nd.zeros { 2 }
    local compiled = mx.compile(function(x)
      nd.broadcast_mul(x, scale, { out = last })
      nd.elemwise_add(last, last, { out = total[2], req = "add" })
      return total:sum()
    end)
    assert.close({ 12 }, compiled(nd.array { 1, 2 }))
    scale[1] = 1
    assert.close({ 18 }, compiled(nd.array { 1, 2 }))
    assert.close({ { 0, 0 }, { 6, 12 } }, total)
    assert.close({ 1, 2 }, last)
  end)

  it("follows writes through views of temporaries and of arguments", function()
    local function fn(x)
      local y, count = x * 1, nd.array { 0 }
      local row, before = y[2], y:copy()
      row[1] = 9
      x:reshape { -1 }[4] = 5
      nd._plus_scalar(count, 1, { out = count })
      return y, before, x:sum(), count
    end
    local compiled = mx.compile(fn)
    for _ = 1, 2 do
      local x = nd.array { { 1, 2 }, { 3, 4 } }
      local y, before, sum, count = compiled(x)
      assert.close({ { 1, 2 }, { 9, 4 } }, y)
      assert.close({ { 1, 2 }, { 3, 4 } }, before)
      assert.close({ { 1, 2 }, { 3, 5 } }, x)
      assert.close({ 11 }, sum)
      assert.close({ 1 }, count)
    end
  end)

  it("lets an operator mutate an argument", function()
    local compiled = mx.compile(function(w, g, m) nd.sgd_mom_update(w, g, m, { lr = 1, momentum = 0.5, out = w }) end)
    local w, m = nd.array { 1 }, nd.array { 0 }
    for _ = 1, 2 do compiled(w, nd.array { 2 }, m) end
    assert.close({ -3 }, m)
    assert.close({ -4 }, w)
  end)

  it("copies between contexts", function()
    local result = mx.compile(function(x) return (x + 1):as_in_context(mx.cpu(1)) * 2 end)(nd.array { 1 })
    assert.close({ 4 }, result)
    assert.equal(mx.cpu(1), result.ctx)
  end)

  it("draws what eager code draws, anew on every call", function()
    local function fn(x) return nd.Dropout(x, { mode = "always" }) + nd.random.uniform { shape = { 8 } } end
    local compiled, x = mx.compile(fn), nd.ones { 8 }
    mx.random.seed(3)
    local expected = { fn(x), fn(x) }
    mx.random.seed(3)
    assert.close(expected[1], compiled(x))
    assert.close(expected[2], compiled(x))
  end)

  it("may read values, print them and decide by them", function()
    local total = nd.zeros { 1 }
    local compiled = mx.compile(function(x)
      total[{}] = total + x:sum()
      local kept = nd.contrib.boolean_mask(x, x:gt(0))
      return total:item() > 5 and kept * 2 or kept, tostring(x + 1)
    end)
    for _, expected in ipairs { { 3 }, { 3 }, { 6 }, { 6 } } do
      local result, text = compiled(nd.array { 3, -1 })
      assert.close(expected, result)
      assert.equal(tostring(nd.array { 4, 0 }), text)
    end
  end)

  it("gives values to what it keeps, even if it keeps it only now and then", function()
    local kept, state = {}, nil
    local compiled = mx.compile(function(x, keeps)
      local inner = (x + 1):reshape { 2, 1 }
      kept[#kept + 1] = keeps and inner or nil
      state = state or nd.zeros { 2, 1 }
      return nd.elemwise_add(state, inner, { out = state }):sum()
    end)
    for i = 1, 6 do assert.equal(5 * i, compiled(nd.array { 1, 2 }, i % 3 == 0):item()) end
    assert.same({ { { 2 }, { 3 } }, { { 2 }, { 3 } } }, { kept[1]:totable(), kept[2]:totable() })
  end)

  it("runs what came before an error, and marks what a failed kernel left without values", function()
    local total, kept = nd.zeros { 1 }, nil
    local compiled = mx.compile(function(index, message)
      total[{}] = total + 1
      kept = nd.pick(nd.ones { 1, 2 }, index, { strict = true })
      assert(not message, message)
    end)
    assert.fails_with(function() compiled(nd.array { 0 }, "stop") end, "stop")
    assert.same({ 1, 1 }, { total:item(), kept:item() })
    assert.fails_with(function() compiled(nd.array { 2 }, "stop") end, "pick")
    assert.fails_with(function() return kept + 1 end, "has no values", "failed")
  end)

  it("finds its plan again whatever the padding of attributes holds", function()
    local x = nd.ones({ 2, 2, 2 }, { dtype = "float16" })
    x:attach_grad()
    local compiled = mx.compile(function()
      autograd.record(function() return nd.concat(nd.batch_dot(x, x):sqrt() + 1, x:radians(), { dim = 0 }) end)
          :backward()
    end)
    local function at_depth(depth) return depth == 0 and compiled() or depth > 0 and pcall(at_depth, depth - 1) end
    for depth = 0, 5 do at_depth(depth) end
    assert.same({ 1, 6, 0 }, { counts(compiled) })
  end)

  describe("in a long call", function()
    local MIB = 1 << 20
    local function peak_of(fn, x)
      collectgarbage()
      mx.memory.trim()
      local before = mx.memory.stats().live
      return mx.compile(fn)(x):item(1), mx.memory.stats().peak - before
    end

    it("makes no garbage when it has to run what it has put off", function()
      local value, peak = peak_of(function(x)
        for _ = 1, 70000 do x = x + 1 end
        return x
      end, nd.zeros { 1024 })
      assert.equal(70000, value)
      assert.is_true(peak < MIB)
    end)

    it("lets go of the arrays that it has loaded", function()
      local scratch <close> = require("spec.support.shell").scratch()
      nd.save(scratch.path .. "/part", { nd.ones { MIB } })
      local value, peak = peak_of(function(total)
        for _ = 1, 50 do total = total + nd.load(scratch.path .. "/part")[1]:max() end
        return total
      end, nd.zeros { 1 })
      assert.equal(50, value)
      assert.is_true(peak < 100 * MIB)
    end)

    it("collects its temporaries to stay under a memory limit", function()
      local heap = {}
      for i = 1, 100000 do heap[i] = {} end
      finally(function() return mx.memory.set_limit(0), collectgarbage "generational" end)
      collectgarbage "incremental"
      peak_of(nd.negative, nd.ones { 1 }) -- A heap that has doubled is collected in any case.
      mx.memory.set_limit(mx.memory.stats().live + 16 * MIB)
      assert.equal(1, (peak_of(function(x)
        for _ = 1, 64 do x = x:flip(0) end
        return x
      end, nd.ones { MIB // 8 })))
      assert.equal(100000, #heap)
    end)
  end)

  it("leaves a graph that it records, or is given, to a later backward", function()
    local w = nd.array { 3 }
    w:attach_grad()
    local record = mx.compile(function() return autograd.record(function() return (w * w):exp():log() end) end)
    local go_back = mx.compile(function(y) y:backward() end)
    for _ = 1, 3 do
      w.grad[1] = 0
      go_back(record())
      assert.close({ 6 }, w.grad)
    end
  end)

  it("runs an executor and a custom operator in their turn", function()
    local x, order = nd.ones { 1 }, {}
    local executor = (mx.sym.var "x" * 10):bind(mx.cpu(), { x = x })
    local Note = autograd.Function:extend("Note", { forward = function(_, y) return y + #order end })
    local compiled = mx.compile(function()
      x[{}] = x + 1
      local before = executor:forward()[1] * 1
      x[{}] = x + 1
      order[#order + 1] = true
      return Note()(executor:forward()[1] - before + before / 10)
    end)
    assert.same({ 13, 16, 19 }, { compiled():item(), compiled():item(), compiled():item() })
  end)

  it("suggests the pass that was meant", function()
    assert.fails_with(function() mx.compile(print, { passes = { FusePointwize = false } }) end, "FusePointwise")
    assert.fails_with(function() mx.compile(print, { passes = { FusePointwise = 0 } }) end, "expected true or false")
  end)
end)

local function network()
  mx.random.seed(5)
  local net = nn.Sequential {
    nn.Conv2D(4, 3, { padding = 1, activation = "relu" }),
    nn.MaxPool2D(2),
    nn.Conv2D(6, 3, { padding = 1, use_bias = false }),
    nn.BatchNorm(),
    nn.Activation "relu",
    nn.Dropout(0.25),
    nn.Dense(3),
  }
  net:initialize { init = mx.init.Xavier() }
  return net
end

local function batch(size) return nd.random.normal { shape = { size, 2, 6, 6 } }, nd.random.randint(0, 3, { size }) end

describe("a compiled training step", function()
  local function train(wrap, optimizer)
    local net, loss_of, losses = network(), mx.loss.SoftmaxCrossEntropyLoss(), {}
    local trainer = mx.Trainer(net:collect_params(), optimizer, { learning_rate = 0.01, wd = 0.01 })
    net(batch(2))
    local step = wrap(function(x, y)
      local loss = autograd.record(function() return loss_of(net(x), y) end)
      loss:backward()
      trainer:step(x.shape[1])
      return loss:mean()
    end, net)
    for i, size in ipairs { 4, 4, 3, 4, 4 } do
      if i == 4 then trainer:set_learning_rate(0.002) end
      losses[i] = step(batch(size)):item()
    end
    return losses, net:collect_params()
  end

  local ways = {
    ["with every pass"] = function(step) return mx.compile(step) end,
    ["with no pass"] = function(step) return mx.compile(step, { passes = false }) end,
    ["around a hybridized block"] = function(step, net) return net:hybridize() and mx.compile(step) end,
    ["or just its block, hybridized,"] = function(step, net) return net:hybridize() and step end,
  }
  for title, wrap in pairs(ways) do
    for _, optimizer in ipairs { "sgd", "adam" } do
      it(title .. " follows eager " .. optimizer, function()
        local expected, eager = train(function(step) return step end, optimizer)
        local losses, compiled = train(wrap, optimizer)
        assert.close(expected, losses, 1e-4)
        for name, parameter in pairs(eager) do
          assert.close(parameter:data(), compiled[name]:data(), 1e-4)
          if parameter.grad_req ~= "null" then assert.close(parameter:grad(), compiled[name]:grad(), 1e-4) end
        end
      end)
    end
  end

  local function regression()
    local net = nn.Dense(1, { use_bias = false, weight_initializer = "ones" }):initialize()
    local function differentiate(x) autograd.record(function() return net(x) end):backward() end
    return net, mx.Trainer(net:collect_params(), "sgd", { learning_rate = 0.5 }), differentiate
  end

  it("makes deferred parameters once, and leaves gradients fresh for a trainer outside", function()
    local net, trainer, differentiate = regression()
    local compiled = mx.compile(differentiate)
    for _ = 1, 3 do
      compiled(nd.ones { 1, 1 })
      trainer:step(1)
    end
    assert.close({ { -0.5 } }, net.weight:data())
  end)

  it("follows a parameter whose array is replaced", function()
    local net, trainer, differentiate = regression()
    local step = mx.compile(function(x)
      differentiate(x)
      trainer:step(1)
    end)
    step(nd.ones { 1, 1 })
    net.weight.grad_req = "add"
    for _ = 1, 2 do step(nd.ones { 1, 1 }) end
    assert.close({ { 2 } }, net.weight:grad())
    assert.close({ { -1 } }, net.weight:data())
  end)

  it("reaches a marked argument", function()
    local compiled = mx.compile(function(w) autograd.record(function() return w * w end):backward() end)
    for _, value in ipairs { 2, 5 } do
      local w = nd.array { value }
      w:attach_grad()
      compiled(w)
      assert.close({ 2 * value }, w.grad)
    end
  end)

  it("takes in a second derivative through an argument that it marks", function()
    local w = nd.array { 3 }
    w:attach_grad()
    local compiled = mx.compile(function(x)
      x:attach_grad()
      local penalty = autograd.record(function()
        return autograd.grad({ w * x * x }, { x }, { create_graph = true })[1] ^ 2
      end)
      penalty:backward { retain_graph = true }
      return penalty
    end)
    for _, x in ipairs { 1, 2 } do
      assert.close({ (2 * 3 * x) ^ 2 }, compiled(nd.array { x }))
      assert.close({ 8 * 3 * x ^ 2 }, w.grad)
    end
  end)

  it("names a bad label, and takes the next batch", function()
    local loss_of = mx.loss.SoftmaxCrossEntropyLoss()
    local compiled = mx.compile(function(x, y) return loss_of(x, y) end)
    assert.fails_with(function() compiled(nd.zeros { 1, 2 }, nd.array { 2 }) end, "label")
    assert.close({ math.log(2) }, compiled(nd.zeros { 1, 2 }, nd.array { 1 }))
  end)

  it("holds no more array memory after warming up", function()
    local net, loss_of = network(), mx.loss.SoftmaxCrossEntropyLoss()
    local trainer, x, y = mx.Trainer(net:collect_params(), "adam"), batch(16)
    local step = mx.compile(function(data, labels)
      autograd.record(function() return loss_of(net(data), labels) end):backward()
      trainer:step(16)
    end)
    for _ = 1, 2 do step(x, y) end
    for _ = 1, 3 do collectgarbage() end -- Finalizers of earlier specs let go of more.
    mx.memory.trim()
    local before = mx.memory.stats()
    for _ = 1, 5 do step(x, y) end
    collectgarbage()
    local after = mx.memory.stats()
    assert.same({ before.live, 0 }, { after.live, after.pooled })
  end)
end)

describe("a hybridized block", function()
  local Cell = nn.Block:extend "Cell"
  function Cell:init() self.dense = nn.Dense(3, { in_units = 3, activation = "tanh" }) end

  function Cell:forward(x) return self.dense(x) * x:detach(), x * 2 end

  local function gradients(hybridize)
    mx.random.seed(1)
    local cell, x = Cell():initialize { init = "xavier" }:hybridize(hybridize), nd.random.normal { shape = { 2, 3 } }
    x:attach_grad "add"
    local y = autograd.record(function() return cell((cell(x))):sum() end)
    y:backward { retain_graph = true }
    y:backward()
    return { y, x.grad, cell.dense.weight:grad() }
  end

  it("is differentiated through several calls, an unused output, a detach and a retained graph", function()
    local eager, hybrid = gradients(false), gradients(true)
    for i = 1, #eager do assert.close(eager[i], hybrid[i]) end
  end)

  it("notices a saved value that has changed", function()
    local cell, x = Cell():initialize():hybridize(), nd.ones { 2, 3 }
    local y = autograd.record(function() return (cell(x)) end)
    x[1] = 3
    assert.fails_with(function() y:backward() end, "changed after it was recorded")
  end)

  it("folds and packs its weights again when they change", function()
    local eager, hybrid, x = network(), network():hybridize(), batch(3)
    for _, net in ipairs { eager, hybrid } do
      mx.random.seed(2)
      net(x)
    end
    for _, name in ipairs { "0.weight", "3.running_var", "3.beta", "6.weight" } do
      for _, net in ipairs { eager, hybrid } do
        local parameter = net:collect_params()[name]
        parameter:set_data(parameter:data() * 1.5 + 0.125)
      end
      assert.close(eager(x), hybrid(x), 1e-4)
    end
  end)

  it("keeps one copy of its packed weights for all shapes, and never another layer's", function()
    local layers = { nn.Dense(256, { in_units = 256 }):initialize(), nn.Dense(256, { in_units = 256 }):initialize() }
    local run = mx.compile(function(which, x) return layers[which](x) end)
    local function check(which, rows)
      local x = nd.random.normal { shape = { rows, 256 } }
      for _ = 1, 2 do assert.near(0, (layers[which](x) - run(which, x)):abs():max():item(), 1e-4) end
      collectgarbage()
      return mx.memory.stats().live
    end
    local first = check(1, 20)
    check(1, 19)
    assert.near(first, check(1, 18), 256 * 256) -- A quarter of one copy.
    check(2, 19)
    check(1, 18)
    layers[1].weight:set_data(layers[1].weight:data() * 2)
    for _, rows in ipairs { 20, 18, 19, 17 } do check(1, rows) end
  end)
end)

describe("Block:export", function()
  it("saves a graph that serves any batch size", function()
    local scratch <close> = require("spec.support.shell").scratch()
    local net, x = network(), batch(5)
    assert.fails_with(function() net:export(scratch "net") end, "call the block once")
    autograd.train_mode(function() net(batch(2)) end)
    net:export(scratch "net")
    local symbol = mx.model.load_checkpoint(scratch "net", 0)
    assert.same({ "3.running_mean", "3.running_var" }, symbol:list_auxiliary_states())
    assert.close(net(x), nn.SymbolBlock.imports(scratch "net-symbol.json", { "data" }, scratch "net-0000.params")(x))
  end)

  it("keeps several inputs and outputs, constants and slices", function()
    local scratch <close> = require("spec.support.shell").scratch()
    local net = nn.Lambda(function(a, b) return a[1] + nd.array { 1, 2 } + nd.ones { 2 }, b * a end)
    local a, b = nd.array { { 1, 2 }, { 3, 4 } }, nd.array { 10 }
    net(a, b)
    net:export(scratch "net", 3)
    local first, second = nn.SymbolBlock.imports(scratch "net-symbol.json", { "data0", "data1" },
      scratch "net-0003.params")(a, b)
    assert.close({ 3, 5 }, first)
    assert.close({ { 10, 20 }, { 30, 40 } }, second)
  end)
end)
