require("spec.support.assertions")
local derivatives = require("spec.support.derivatives")
local mx = require("mx")

local nd = mx.nd

describe("#index operators", function()
  it("name a strict index that is one past either end", function()
    local weight = nd.ones({ 4, 2 })
    for _, index in ipairs({ -1, 4 }) do
      local ids, message = nd.array({ 0, index }), ("index %d is out of range: expected 0 to 3"):format(index)
      local options = { input_dim = 4, output_dim = 2, strict = true }
      assert.fails_with(function() nd.Embedding(ids, weight, options) end, "Embedding", message)
      assert.fails_with(function() nd.pick(weight, ids, { axis = 0, strict = true }) end, "pick", message)
    end
  end)

  it("sum an embedding's gradient in one order on any number of threads", function()
    local threads = mx.features().threads
    finally(function() mx.set_num_threads(threads) end)
    local ids, scale = nd.arange(4000) * 7 % 13, nd.sin(nd.arange(4000 * 16)):reshape({ 4000, 16 })
    local function on(count)
      mx.set_num_threads(count)
      local weight = nd.zeros({ 13, 16 })
      weight:attach_grad()
      mx.autograd.record(function()
        return nd.Embedding(ids, weight, { input_dim = 13, output_dim = 16 }) * scale
      end):backward()
      return weight.grad:totable()
    end
    assert.same(on(1), on(3))
  end)
end)

describe("a write that a later one overwrites", function()
  local twice, rows = nd.array({ { 1, 0, -2, 1 } }), nd.array({ 1, 0, 1, 1 })
  local writers = {
    scatter_nd = function(new) return nd.scatter_nd(new, twice, { shape = { 3, 2 } }) end,
    _scatter_set_nd = function(new, old) return nd._scatter_set_nd(old, new, twice, { shape = { 3, 2 } }) end,
    index_copy = function(new, old) return nd.contrib.index_copy(old, rows, new) end,
  }

  it("gets no gradient", function()
    local x = nd.array({ 1, 2 })
    x:attach_grad()
    local y = mx.autograd.record(function() return nd.scatter_nd(x, nd.array({ { 1, 1 } }), { shape = { 3 } }) end)
    y:backward()
    assert.same({ 0, 2, 0 }, y:totable())
    assert.same({ 0, 1 }, x.grad:totable())
  end)

  for name, write in pairs(writers) do
    it("has the derivatives of " .. name .. ", to the third order", function()
      local inputs = { derivatives.noise({ 4, 2 }, 1), derivatives.noise({ 3, 2 }, 2) }
      for order = 1, 3 do
        derivatives.check(order, function(new, old) return write(new:sin(), old):sin() + old end, inputs)
      end
    end)
  end
end)
