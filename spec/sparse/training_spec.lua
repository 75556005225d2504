require "spec.support.assertions"
local mx = require "mx"
local shell = require "spec.support.shell"
local sparse = require "spec.support.sparse"

local nd, nn, autograd = mx.nd, mx.nn, mx.autograd
local TABLE = { input_dim = 5, output_dim = 2, sparse_grad = true }

before_each(function() mx.random.seed(1) end)

describe("the tape", function()
  it("gives an embedding the rows that were looked up, from any number of uses", function()
    local weight = nd.ones { 5, 2 }
    weight:attach_grad { grad_req = "add", stype = "row_sparse" }
    for _, ids in ipairs { { 3, 1, 3 }, { 0, 9 } } do
      sparse.natively(function()
        autograd.record(function()
          return nd.Embedding(nd.array(ids), weight, TABLE):sum() +
              10 * nd.Embedding(nd.array { 1 }, weight, TABLE):sum()
        end):backward()
      end)
    end
    assert.same({ 0, 1, 3, 4 }, weight.grad.indices:totable())
    assert.same({ { 1, 1 }, { 21, 21 }, { 2, 2 }, { 1, 1 } }, weight.grad.data:totable())
  end)

  it("gathers the rows of a large table in order", function()
    local weight, ids = nd.zeros({ 5000000, 1 }, { stype = "row_sparse" }), nd.array { 4999999, 2048, 7, 4194311, 2048 }
    weight:attach_grad()
    local settings = { input_dim = #weight, output_dim = 1 }
    autograd.record(function() return nd.contrib.SparseEmbedding(ids, weight, settings) end):backward()
    assert.same({ 7, 2048, 4194311, 4999999 }, weight.grad.indices:totable())
    assert.same({ { 1 }, { 2 }, { 1 }, { 1 } }, weight.grad.data:totable())
  end)

  it("gives the dense gradients, in whichever storage type is asked for", function()
    local x, w = sparse.holed { 4, 6 }, sparse.holed { 6, 3 }
    local function gradients(x_stype, grad_stype)
      local a, b = x:tostype(x_stype), w:copy()
      a:attach_grad()
      b:attach_grad("write", grad_stype)
      local y = autograd.record(function() return (nd.dot(a * 2, b):square() + nd.dot(a:square(), b)):sum() end)
      y:backward()
      assert.same({ x_stype, grad_stype }, { a.grad.stype, b.grad.stype })
      return { a.grad:totable(), b.grad:totable() }
    end
    for _, stypes in ipairs { { "csr", "row_sparse" }, { "csr", "default" }, { "row_sparse", "csr" } } do
      assert.same(gradients("default", "default"), gradients(table.unpack(stypes)))
    end
  end)

  it("differentiates twice through a sparse gradient", function()
    local weight = nd.ones { 5, 2 } * 3
    weight:attach_grad { stype = "row_sparse" }
    autograd.record(function()
      local cubes = nd.Embedding(nd.array { 2 }, weight, TABLE) ^ 3
      return autograd.grad({ cubes }, { weight }, { create_graph = true })[1]:sum()
    end):backward()
    assert.same({ { 2 }, { { 18, 18 } } }, { weight.grad.indices:totable(), weight.grad.data:totable() })
  end)

  it("notices that a saved sparse array has changed", function()
    local x, w = nd.eye(2):tostype "csr", nd.ones { 2, 2 }
    w:attach_grad()
    local y = autograd.record(function() return nd.dot(x, w) end)
    x[{}] = 0
    assert.fails_with(function() y:backward() end, "changed after it was recorded")
  end)
end)

describe("a trainer", function()
  local BATCHES = { { { 1, 2 }, { 2, 5 } }, { { 0, 2 }, { 0, 0 } }, { { 5, 5 }, { 1, 6 } } }

  local function train(mode, is_sparse, optimizer, options)
    mx.random.seed(1)
    local net = nn.Sequential { nn.Embedding(8, 3, { sparse_grad = is_sparse }), nn.Dense(1) }:initialize "normal"
    local trainer, weight = mx.Trainer(net:collect_params(), optimizer, options), net[1].weight
    local first = weight:data():copy()
    local function step(ids)
      autograd.record(function() return (net(ids) - 1):square() end):backward()
      trainer:step(2)
    end
    if mode == "hybridized" then net:hybridize() end
    step = mode == "compiled" and mx.compile(step) or step
    sparse.natively(function()
      for _, ids in ipairs(BATCHES) do step(nd.array(ids)) end
    end)
    return weight, first
  end

  it("leaves other rows alone with a lazy optimizer, eager or not", function()
    local lazy = { sgd = { momentum = 0.9 }, adam = { clip_global_norm = 1 }, adagrad = {}, ftrl = {} }
    for optimizer, options in pairs(lazy) do
      options.wd = 0.1
      local weight, first = train("eager", true, optimizer, options)
      assert.same({ 1, 5, 6 }, weight:grad().indices:totable())
      assert.same({ 3, 3, 3, 0, 0, 3, 3, 0 }, weight:data():ne(first):sum(1):totable())
      for _, mode in ipairs { "hybridized", "compiled" } do
        local other = train(mode, true, optimizer, options)
        assert.close(weight:data(), other:data())
        assert.same({ 1, 5, 6 }, other:grad().indices:totable())
      end
    end
  end)

  it("otherwise trains as it does on dense gradients", function()
    for optimizer, options in pairs { sgd = {}, adam = { lazy_update = false }, rmsprop = {}, nadam = {}, lamb = {} } do
      local expected = train("eager", false, optimizer, options):data()
      for _, mode in ipairs { "eager", "compiled" } do
        assert.close(expected, train(mode, true, optimizer, options):data())
      end
    end
  end)

  it("touches no memory in proportion to the table", function()
    local layer = nn.Embedding(200000, 16, { sparse_grad = true }):initialize "zeros"
    local trainer = mx.Trainer(layer:collect_params(), "sgd")
    local step = mx.compile(function(ids)
      autograd.record(function() return layer(ids) end):backward()
      trainer:step(1)
      layer.weight:zero_grad()
    end)
    collectgarbage()
    mx.memory.set_limit(mx.memory.stats().live + 100000)
    finally(function() mx.memory.set_limit(0) end)
    step(nd.array { 7, 199999 })
    assert.close(-0.01, layer.weight:data():item(200000, 1))
  end)
end)

describe("a compiled function", function()
  it("takes and returns sparse arrays, whatever they store, with one plan for each storage type", function()
    local function fn(x, w)
      local total = nd.sparse.zeros(x.stype, x.shape)
      nd.square(x, { out = total, req = "add" })
      return nd.dot(x:abs() * 2, w):relu(), total, x[{ { 2, 3 } }], x:exp(), w:tostype "row_sparse"
    end
    local compiled = mx.compile(fn)
    for _, stype in ipairs { "csr", "csr", "row_sparse", "row_sparse", "default", "default", "csr" } do
      local x, w = sparse.holed { 4, 5 }:tostype(stype), sparse.holed { 5, 2 }
      local results = { compiled(x, w) }
      for i, expected in ipairs { fn(x, w) } do
        assert.same({ expected.stype, expected:totable() }, { results[i].stype, results[i]:totable() })
      end
    end
    assert.same({ 3, 5, 2 }, { require "mx.compile".counts(compiled) })
  end)

  it("writes into sparse arrays that it is given or holds", function()
    local held, given = nd.sparse.zeros("csr", { 2, 2 }), nd.sparse.zeros("row_sparse", { 2, 2 })
    local compiled = mx.compile(function(x, target)
      nd.negative(x, { out = held, req = "add" })
      nd.sgd_mom_update(x, x, target, { lr = 1, momentum = 1 })
    end)
    for _ = 1, 2 do compiled(nd.array { { 0, 0 }, { 0, 3 } }, given) end
    assert.same({ { -6 }, { { 0, -6 } } }, { held.data:totable(), given.data:totable() })
  end)

  it("lets a hybridized dense layer read csr data", function()
    local net, x = nn.Dense(3, { activation = "relu" }):initialize(), sparse.holed { 4, 6 }
    autograd.record(function() return net(x) end):backward()
    local expected, gradient = net(x), net.weight:grad():copy()
    net:hybridize()
    sparse.natively(function()
      assert.close(expected, net(x:tostype "csr"))
      autograd.record(function() return net(x:tostype "csr") end):backward()
    end)
    assert.close(gradient, net.weight:grad())
  end)
end)

describe("factorization_machine.lua", function()
  it("learns what no linear model could", function()
    local scratch <close> = shell.scratch()
    local result = shell.run {
      shell.mxlua, "scripts/factorization_machine.lua", "--samples=6000", "--epochs=4", "--output", scratch "fm.params",
    }
    assert.same({ 0, "" }, { result.status, result.err })
    assert.is_true(tonumber(result.out:match "epoch 4/4.-test accuracy ([%d.]+)") > 0.9)
  end)
end)
