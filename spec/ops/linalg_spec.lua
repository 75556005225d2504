require "spec.support.assertions"
local mx = require "mx"
local nd, linalg, autograd = mx.nd, mx.nd.linalg, mx.autograd

local function noise(shape, dtype) return nd.random.normal { shape = shape, dtype = dtype or "float64" } end
local function turned(a) return a:swapaxes(-2, -1) end
local function identities(like) return linalg.makediag(linalg.extractdiag(like):ones_like()) end

local function positive_definite(shape, dtype)
  local square = linalg.syrk(noise(shape, dtype)) / shape[#shape]
  return square + identities(square)
end

describe("linear algebra", function()
  before_each(function() mx.random.seed(3) end)

  -- Many small matrices go to a thread each, and a large one to all of them.
  for _, shape in ipairs { { 700, 5, 5 }, { 1, 150, 150 } } do
    it(("factorises and inverts (%s)"):format(table.concat(shape, ", ")), function()
      local threads = mx.num_threads()
      finally(function() mx.set_num_threads(threads) end)
      mx.set_num_threads(3)
      local function assert_same(expected, actual) assert.near(0, (expected - actual):abs():max():item(), 2e-4) end
      local a, b = positive_definite(shape, "float32"), noise(shape, "float32")
      local l, lq, eigen = linalg.potrf(a), linalg.gelqf(b), linalg.syevd(a)
      assert_same(a, linalg.syrk(l))
      assert_same(b, linalg.trmm(l, linalg.trsm(l, b)))
      assert_same(identities(a), linalg.gemm2(a, linalg.potri(l)))
      assert_same(identities(a), linalg.gemm2(a, linalg.inverse(a)))
      assert_same(b, linalg.gemm2(lq[2], lq[1]))
      assert_same(identities(a), linalg.syrk(lq[1]))
      assert_same(eigen[2]:expand_dims(-1) * eigen[1], linalg.gemm2(eigen[1], a))
      assert_same(2 * linalg.sumlogdiag(l), linalg.slogdet(a)[2])
    end)
  end

  for name, operator in pairs {
    potrf = linalg.potrf,
    ["an upper potrf"] = function(a) return linalg.potrf(a, { lower = false }) end,
    syevd = function(a)
      local eigen = linalg.syevd(a)
      return eigen[1] + eigen[2]:expand_dims(-1)
    end,
  } do
    it("has the first and second derivatives of " .. name .. " along symmetric directions", function()
      local shape, step = { 2, 4, 4 }, 1e-5
      local a, weights, direction = positive_definite(shape), noise(shape), noise(shape)
      direction = direction + turned(direction)
      local function derivatives_at(x)
        x:attach_grad()
        local _ <close> = autograd.record()
        local y = (operator(x) * weights):sum()
        local slope = (autograd.grad({ y }, { x }, { create_graph = true })[1] * direction):sum()
        return y:item(), slope:item(), (autograd.grad({ slope }, { x })[1] * direction):sum():item()
      end
      local here, after, before = { derivatives_at(a) }, { derivatives_at(a + step * direction) }, {}
      before[1], before[2] = derivatives_at(a - step * direction)
      for order = 1, 2 do assert.close((after[order] - before[order]) / (2 * step), here[order + 1], 1e-5) end
    end)
  end

  it("has a finite gradient where eigenvalues are equal", function()
    local a = nd.eye(3)
    a:attach_grad()
    autograd.record(function() return linalg.syevd(a)[2]:sum() end):backward()
    assert.close(nd.eye(3), a.grad)
  end)

  it("names the first matrix that it cannot factorise", function()
    local a = positive_definite { 900, 4, 4 }
    a[800], a[601] = 0, 0
    assert.fails_with(function() linalg.potrf(a) end, "_linalg_potrf: matrix 600 of the stack", "not positive definite")
    assert.fails_with(function() linalg.inverse(a[800]) end, "_linalg_inverse: the matrix is singular")
    assert.fails_with(function() linalg.trsm(a, a) end, "_linalg_trsm: matrix 600", "its diagonal holds a zero")
  end)

  it("keeps a determinant whose partial products overflow", function()
    local a = linalg.makediag(nd.array({ 1e200, -1e200, 1e-300 }, { dtype = "float64" }))
    assert.close({ -1 }, linalg.det(a) / 1e100)
    assert.close({ 100 * math.log(10) }, linalg.slogdet(a)[2])
  end)

  it("passes NaN on, and takes matrices with no elements", function()
    local a = nd.array { { 1, 0 }, { 0 / 0, 1 } }
    for _, y in ipairs { linalg.det(a), linalg.inverse(a), linalg.syevd(a)[2], linalg.gelqf(a)[2] } do
      assert.equal(0, nd.all_finite(y):item())
    end
    assert.equal(0, nd.all_finite(linalg.potri(nd.array { { 1, 0 }, { 1, 0 / 0 } })):item())
    assert.close({ { 1, 0 }, { 0, 1 } }, linalg.potri(a, { lower = false }))
    assert.close({ 1, 1 }, linalg.det(nd.zeros { 2, 0, 0 }))
    assert.close({ { 0, 0 }, { 0, 0 } }, linalg.syrk(nd.zeros { 2, 0 }))
  end)
end)
