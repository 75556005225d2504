require "spec.support.assertions"
local mx = require "mx"
local nd, sym, autograd = mx.nd, mx.sym, mx.autograd

local function doubles(values) return nd.array(values, { dtype = "float64" }) end

describe("special functions", function()
  it("invert erf to the last digits, near 0 and near 1", function()
    local x = doubles { 1e-300, -1e-9, 0.3, 0.5, -0.9, 1 - 1e-9 }
    assert.close(x:ones_like(), x:erfinv():erf() / x, 1e-14)
    assert.close({ 5.8635847487551676 }, doubles { 1 - 2 ^ -53 }:erfinv(), 1e-14) -- From mpmath.
    local single = nd.array { 1e-30, -0.3, 0.9, 0.9966, -0.9967, 1 - 1e-5, 1 - 2 ^ -24 }
    assert.close(single:ones_like(), single:erfinv() / single:astype "float64":erfinv(), 5e-7)
  end)

  it("give gammaln its derivatives at 1/2 and at -1/2", function()
    local euler, zeta3, x = 0.5772156649015329, 1.2020569031595942, doubles { 0.5, -0.5 }
    x:attach_grad()
    local _ <close> = autograd.record()
    local y = x:gammaln()
    for _, expected in ipairs {
      { -euler - math.log(4), 2 }, { math.pi ^ 2 / 2, 4 }, { -14 * zeta3, 16 }, { math.pi ^ 4, 96 },
    } do
      y = autograd.grad({ y }, { x }, { create_graph = true })[1]
      assert.close({ expected[1], expected[1] + expected[2] }, y, 1e-13)
    end
  end)

  it("keep a straight-through gradient when compiled", function()
    local x = nd.array { 0.2, 1.7 }
    x:attach_grad()
    local f = mx.compile(function(v) return nd.contrib.round_ste(v * 2) * 3 + nd.contrib.sign_ste(v) end)
    local y = autograd.record(function() return f(x) end)
    y:backward()
    assert.close({ 1, 10 }, y)
    assert.close({ 7, 7 }, x.grad)
  end)
end)

describe("histogram", function()
  it("takes a number of bins, a range or edges", function()
    local x = nd.array { 1, 2, 2, 5, 0 / 0 }
    assert.close({ 3, 1 }, nd.histogram(x[{ { 1, 4 } }], 2)[1])
    assert.close({ 1, 3, 5 }, nd.histogram(x[{ { 1, 4 } }], { bins = 2 })[2])
    assert.close({ 1, 2 }, nd.histogram(x, 2, { 0, 4 })[1])
    assert.close({ 1, 2 }, nd.histogram(x, 2, { range = { 0, 4 } })[1])
    assert.close({ 1, 3 }, nd.histogram(x, nd.array { 0, 2, 9 })[1])
    local counted = sym.histogram(sym.var "x", { range = { 0, 1 } })
    assert.same({ { 10 }, { 11 } }, (select(2, counted:infer_shape { x = { 5 } })))
  end)

  it("counts integers against edges that their dtype cannot hold", function()
    assert.close({ 2, 2 }, nd.histogram(nd.array({ 0, 127, 128, 255 }, { dtype = "uint8" }), 2, { 0, 256 })[1])
  end)
end)

describe("boolean_mask", function()
  local data = nd.array { { 1, 2 }, { 3, 4 }, { 5, 6 } }

  it("keeps rows for any number but 0, or none", function()
    assert.close({ { 1, 2 }, { 5, 6 } }, nd.contrib.boolean_mask(data, nd.array { 0.5, 0, -1 }))
    local x = data:copy()
    x:attach_grad()
    local none = autograd.record(function() return nd.contrib.boolean_mask(x, nd.zeros({ 3 }, { dtype = "bool" })) end)
    none:backward()
    assert.same({ 0, 2 }, none.shape)
    assert.close(x:zeros_like(), x.grad)
  end)

  it("follows the data in a compiled function", function()
    local compiled = mx.compile(function(x) return nd.contrib.boolean_mask(x, x:gt(4)) end)
    assert.same({ 5 }, compiled(nd.array { 1, 5, 2 }):totable())
    assert.same({ 7, 6 }, compiled(nd.array { 7, 1, 6 }):totable())
  end)

  it("is refused where shapes must be known beforehand", function()
    local masked = sym.contrib.boolean_mask(sym.var "x", sym.var "mask")
    assert.fails_with(function() masked:simple_bind(mx.cpu(), { x = { 3, 2 } }) end, "_contrib_boolean_mask", "shape")
  end)

  it("is checked in a graph that decides its shape", function()
    local mask = nd.array { 0, 1, 1 }
    local sum = sym.elemwise_add(sym.contrib.boolean_mask(sym.var "x", sym.var "mask"), sym.ones { 2, 2 })
    local executor = sum:bind(mx.cpu(), { x = data, mask = mask })
    assert.close({ { 4, 5 }, { 6, 7 } }, executor:forward()[1])
    mask[1] = 1
    assert.fails_with(function() executor:forward() end, "keeps 3 slices, but the graph has room for 2")
  end)
end)

describe("SyncBatchNorm", function()
  it("is saved with the key that MXNet requires", function()
    assert.matches('"key": "norm"', sym.contrib.SyncBatchNorm(sym.var "x", { name = "norm" }):tojson())
  end)
end)
