-- The gradient of a value that has many consumers: it is added up in float32, and a part costs only its own size.
require("spec.support.assertions")
local mx = require("mx")
local nd, sym, autograd = mx.nd, mx.sym, mx.autograd

local function sum_of(count, term)
  local terms = {}
  for i = 1, count do terms[i] = term(i) end
  return (require("mx.core").is_array(terms[1]) and nd or sym).add_n(terms)
end

local function marked(x, req)
  x = x:copy()
  x:attach_grad(req)
  return x
end

-- Each takes a function of arrays or symbols, and gives the gradient of the sum of its result by its first argument.
local WAYS = {
  eager = function(fn, x, other)
    x = marked(x)
    autograd.record(function() return fn(x, other) end):backward()
    return x.grad
  end,
  ["with create_graph"] = function(fn, x, other)
    x = marked(x)
    return autograd.grad(autograd.record(function() return fn(x, other) end), x, { create_graph = true })[1]
  end,
  compiled = function(fn, x, other)
    x = marked(x)
    mx.compile(function() autograd.record(function() return fn(x, other) end):backward() end)()
    return x.grad
  end,
  hybridized = function(fn, x, other)
    x = marked(x)
    local Net = mx.nn.HybridBlock:extend "Net"
    function Net.forward(_, ...) return fn(...) end

    local net = Net()
    net:hybridize()
    autograd.record(function() return net(x, other) end):backward()
    return x.grad
  end,
  bound = function(fn, x, other)
    local y, args, grad = fn(sym.var "x", sym.var "other"), {}, x:zeros_like()
    for _, name in ipairs(y:list_arguments()) do args[name] = name == "x" and x or other end
    local executor = y:bind(mx.cpu(), args, { args_grad = { x = grad } })
    executor:backward { executor:forward { is_train = true }[1]:ones_like() }
    return grad
  end,
}

describe("a 16-bit value with many consumers", function()
  local CASES = { { "bfloat16", 512 }, { "float16", 2560 } } -- Ones stop adding up at 256 and at 2048.

  for way, differentiate in pairs(WAYS) do
    it("has their whole gradient, " .. way, function()
      for _, case in ipairs(CASES) do
        local dtype, count = table.unpack(case)
        local function uses(x) return sum_of(count, function() return x:astype "float32" end) end
        local function rows(x) return sum_of(count, function() return x:slice_axis(0, 0, 1) end) end
        local grad = differentiate(function(x) return uses(x * 1) end, nd.ones({ 2 }, { dtype = dtype }))
        assert.same({ dtype, { count, count } }, { grad.dtype, grad:totable() })
        assert.same({ count, 0 }, differentiate(rows, nd.ones({ 2 }, { dtype = dtype })):totable())
      end
    end)
  end

  it("has it under mx.amp", function()
    finally(function() mx.amp.init "float32" end)
    mx.amp.init "bfloat16"
    for _, way in ipairs { "eager", "compiled", "hybridized" } do
      assert.same({ { 1000 } }, WAYS[way](function(w, x)
        local h = nd.dot(x, w)
        return sum_of(1000, function() return h:sum() end)
      end, nd.ones { 1, 1 }, nd.ones { 1, 1 }):totable())
    end
  end)

  it("has it from every step of a loop", function()
    for _, case in ipairs(CASES) do
      local dtype, count = table.unpack(case)
      local function loop(w, data)
        return (sym.contrib.foreach(function(row) return row * w, {} end, data, {}))
      end
      local placement = { dtype = dtype }
      assert.same({ count }, WAYS.bound(loop, nd.ones({ 1 }, placement), nd.ones({ count, 1 }, placement)):totable())
    end
  end)

  it("has it added to its buffer, and in sparse rows", function()
    local table_of = nd.ones({ 3, 1 }, { dtype = "bfloat16" })
    table_of:attach_grad("add", "row_sparse")
    for round = 1, 2 do
      autograd.record(function()
        return sum_of(600,
          function(i) return nd.Embedding(nd.array { i % 2 }, table_of, 3, 1, { sparse_grad = true }) end)
      end):backward()
      assert.same({ { 300 * round }, { 300 * round }, { 0 } }, table_of.grad:totable())
      assert.same({ 0, 1 }, table_of.grad.indices:totable())
    end
  end)
end)

describe("a value whose parts are used one by one", function()
  local ROWS, WIDTH = 40, 3
  local function place(positions, i) return positions:slice_axis(0, i - 1, i) end

  -- Each gives row i of x, in some shape.
  local ROW = {
    slice = function(x, i) return x:slice({ i - 1 }, { i }) end,
    slice_axis = function(x, i) return x:slice_axis(0, i - 1, i) end,
    take = function(x, i, positions) return x:take(place(positions, i)) end,
    Embedding = function(x, i, positions) return place(positions, i):Embedding(x, ROWS, WIDTH) end,
    gather_nd = function(x, i, positions) return x:gather_nd(place(positions, i):reshape { 1, 1 }) end,
    pick = function(x, i, positions) return x:pick(place(positions, i):tile { WIDTH }, { axis = 0 }) end,
  }

  local function wholes_made_by(fn)
    mx.profiler.reset()
    mx.profiler.start()
    local result = fn()
    mx.profiler.stop()
    local count = 0
    for _, row in ipairs(mx.profiler.stats()) do
      if ROW[row.name:match "^_backward_(.*)"] then count = count + row.calls end
    end
    mx.profiler.reset()
    return count, result
  end

  local x, positions = nd.arange(ROWS * WIDTH):reshape { ROWS, WIDTH }, nd.arange(ROWS)
  local weights = nd.arange(1, ROWS + 1):reshape { ROWS, 1 }

  for way, differentiate in pairs(WAYS) do
    it("has one array made for its gradient, " .. way, function()
      for name, row in pairs(ROW) do
        local count, grad = wholes_made_by(function()
          return differentiate(function(leaf, at)
            local doubled = leaf * 2
            local function term(i) return (row(leaf, i, at) + row(doubled, i, at)):square():sum() * i end
            return sum_of(ROWS, term) + leaf:sum() + doubled:sum()
          end, x, positions)
        end)
        assert.close(18 * x * weights + 3, grad)
        assert(count <= 2, name)
      end
    end)
  end

  it("has one for brackets, ranges and ipairs", function()
    local count, grad = wholes_made_by(function()
      return WAYS.eager(function(leaf)
        local total = leaf[{ { -1, 1, -2 }, 2 }]:sum()
        for i, row in ipairs(leaf) do total = total + (row:sum() + leaf[{ { i, i } }]:sum()) * i end
        return total
      end, x)
    end)
    local expected = nd.ones { ROWS, WIDTH } * weights * 2
    expected[{ { 2, -1, 2 }, 2 }] = expected[{ { 2, -1, 2 }, 2 }] + 1
    assert.close(expected, grad)
    assert.equal(1, count)
  end)

  it("has one for all the steps of a loop", function()
    local count, grad = wholes_made_by(function()
      return WAYS.bound(function(leaf, at)
        return (sym.contrib.foreach(function(i) return leaf:take(i) * (i + 1), {} end, at, {}))
      end, x, positions)
    end)
    assert.close(nd.ones { ROWS, WIDTH } * weights, grad)
    assert.equal(0, count)
  end)

  it("adds rows that repeat, and leaves a shared gradient as it was", function()
    local a, b = marked(nd.zeros { 3, 1 }), marked(nd.zeros { 3, 1 })
    autograd.record(function()
      local rows = sum_of(3, function() return a:take(nd.array { 2, 0, 2 }):sum() end)
      return rows + (a + b):sum()
    end):backward()
    assert.same({ { { 4 }, { 1 }, { 7 } }, { { 1 }, { 1 }, { 1 } } }, { a.grad:totable(), b.grad:totable() })
  end)

  it("has a second derivative", function()
    for _, row in pairs(ROW) do
      local leaf = marked(x)
      autograd.record(function()
        local y = sum_of(ROWS, function(i) return (row(leaf, i, positions) ^ 3):sum() * i end)
        return autograd.grad(y, leaf, { create_graph = true })[1]
      end):backward()
      assert.close(6 * x * weights, leaf.grad)
    end
  end)

  it("may be stored channels-last", function()
    local images = nd.arange(48):reshape { 2, 3, 2, 4 }
    local leaf = require("mx.core").to_channels_last(images)
    leaf:attach_grad()
    autograd.record(function() return sum_of(3, function(i) return leaf[{ {}, { i } }]:square() end) end):backward()
    assert.close(2 * images, leaf.grad)
  end)
end)
