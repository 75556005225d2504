-- The expected values are MXNet's.
require "spec.support.assertions"
local mx = require "mx"
local nd, sym = mx.nd, mx.sym

describe("MXNet's functions over operators", function()
  local x = nd.array { 0, 1, 2 }

  for name, expected in pairs {
    add = { 1, 2, 3 }, subtract = { -1, 0, 1 }, multiply = { 0, 1, 2 }, divide = { 0, 1, 2 }, modulo = { 0, 0, 0 },
    equal = { 0, 1, 0 }, not_equal = { 1, 0, 1 }, greater = { 0, 0, 1 }, greater_equal = { 0, 1, 1 },
    lesser = { 1, 0, 0 }, lesser_equal = { 1, 1, 0 }, logical_and = { 0, 1, 1 }, logical_or = { 1, 1, 1 },
    logical_xor = { 1, 0, 0 }, hypot = { 1, 2 ^ 0.5, 5 ^ 0.5 },
  } do
    it(name .. " takes a number, a broadcast array or a symbol", function()
      assert.close(expected, nd[name](x, 1))
      assert.close(expected, nd[name](x, nd.ones { 1 }))
      assert.close(expected, sym[name](sym.var "x", 1):eval { x = x }[1])
    end)
  end

  it("take a number on the left", function()
    assert.close({ 1, 0, 0 }, nd.greater(1, x))
    assert.close({ 0, 1, 1 }, nd.logical_xor(0, x))
  end)

  it("find what is not finite", function()
    local y = nd.array { 1, 0 / 0, math.huge, -math.huge }
    assert.close({ 0, 1, 0, 0 }, nd.contrib.isnan(y))
    assert.close({ 0, 0, 1, 1 }, nd.contrib.isinf(y))
    assert.close({ 1, 0, 0, 0 }, nd.contrib.isfinite(y))
  end)

  it("split and join along axis 0 by default", function()
    local parts = nd.arange(6):split_v2 { 1, 4 }
    assert.same({ { 0 }, { 1, 2, 3 }, { 4, 5 } }, { parts[1]:totable(), parts[2]:totable(), parts[3]:totable() })
    assert.close({ 3, 4, 5 }, nd.split_v2(nd.arange(6), 2)[2])
    assert.same({ 2 }, nd.split_v2(nd.ones { 2, 3 }, 3, { axis = 1, squeeze_axis = true })[3].shape)
    assert.same({ 4, 3 }, nd.concatenate { nd.ones { 2, 3 }, nd.ones { 2, 3 } }.shape)
    assert.same({ 2, 6 }, nd.concatenate({ nd.ones { 2, 3 }, nd.ones { 2, 3 } }, 1).shape)
  end)

  it("move axes", function()
    local y = nd.zeros { 2, 3, 4 }
    assert.same({ 3, 4, 2 }, nd.moveaxis(y, 0, -1).shape)
    assert.same({ 4, 3, 2 }, nd.moveaxis(y, { 0, 1 }, { -1, -2 }).shape)
    assert.fails_with(function() nd.moveaxis(y, 3, 0) end, "moveaxis", "axis 3", "3 dimensions")
    assert.fails_with(function() nd.moveaxis(y, { 0, -3 }, { 1, 2 }) end, "distinct")
    assert.fails_with(function() nd.moveaxis(y, { 0, 1 }, 2) end, "a destination for each")
  end)

  it("read an array under MXNet's names", function()
    x:wait_to_read()
    assert.equal(3, x:sum():asscalar())
    assert.equal(mx.cpu(), x.context)
  end)
end)
