-- What the calls recorded from NumPy cannot show: large and degenerate inputs, costs, and symmetric gradients.
require "spec.support.assertions"
local core = require "mx.core"
local mx = require "mx"
local autograd, np = mx.autograd, mx.np
local fft, linalg, transposed = np.fft, np.linalg, np.matrix_transpose

local function normal(...) return np.random.standard_normal({ ... }, "float64") end
local function whole(...) return np.random.integers(-3, 4, { ... }) end

local function assert_same(expected, actual, tolerance)
  assert.equal(tostring(expected.shape), tostring(actual.shape))
  assert.near(0, np.max(np.abs(np.subtract(expected, actual))):item(), tolerance or 1e-10)
end

local function gradient(fn, x)
  x = x:copy()
  x:attach_grad()
  autograd.record(function() return fn(x) end):backward()
  return x.grad
end

-- The first and second derivatives of a number along a direction are the finite differences.
local function assert_derivatives(fn, x, direction)
  local function slope(y) return np.vdot(autograd.grad({ fn(y) }, { y }, { create_graph = true })[1], direction) end
  local function first(y) return np.vdot(gradient(fn, y), direction) end
  local step = direction * 1e-6
  assert_same((fn(x + step) - fn(x - step)) / 2e-6, first(x), 1e-5)
  assert_same((first(x + step) - first(x - step)) / 2e-6, np.vdot(gradient(slope, x), direction), 1e-4)
end

before_each(function() mx.random.seed(2) end)

describe("np.einsum", function()
  -- Integers take plain loops, which the recorded calls cover, and small whole numbers are exact in floats too.
  it("gives through matrix products what it does through loops, in any layout, with the same gradients", function()
    local lengths = { a = 2, b = 3, c = 5, d = 9, e = 17 }
    local function term(letters, count)
      local picked = {}
      for i, at in ipairs(np.random.choice(#letters, count, #letters == 5 and count == 3):totable()) do
        picked[i] = letters[at + 1]
      end
      return picked
    end
    for turn = 1, 150 do
      local terms, integers, floats, used = {}, {}, {}, {}
      for i = 1, 2 + turn % 5 // 4 do
        local letters, shape = term({ "a", "b", "c", "d", "e" }, 2 + (turn + i) % 3), {}
        for axis, letter in ipairs(letters) do
          shape[axis] = lengths[letter]
          if not table.concat(used):find(letter) then used[#used + 1] = letter end
        end
        terms[i], integers[i] = table.concat(letters), whole(table.unpack(shape))
        floats[i] = integers[i]:astype(turn % 3 == 0 and "float64" or "float32")
      end
      local subscripts = table.concat(terms, ",") ..
          "->" .. table.concat(term(used, math.min(#used - 1, 2 + turn % 2 * 2)))
      local expected = np.einsum(subscripts, table.unpack(integers))
      assert_same(expected, mx.nd._npi_einsum(floats, subscripts), 0)
      local head, direction = whole(table.unpack(expected.shape)), whole(table.unpack(integers[1].shape))
      local function project(x) return np.vdot(np.einsum(subscripts, x, table.unpack(floats, 2)), head) end
      assert_same(project(direction), np.vdot(gradient(project, floats[1]), direction), 0)
    end
  end)

  it("takes the cheapest order of a few operands, and a good one of many", function()
    local order = core.einsum_order("ij,jk,kl,lm->im", { { 40, 20 }, { 20, 30 }, { 30, 10 }, { 10, 30 } })
    assert.same({ { 2, 3, "ab,bc->ac" }, { 1, 5, "ab,bc->ac" }, { 6, 4, "ab,bc->ac" } }, order)
    local turn, terms, operands = np.array { { 0, 1 }, { 1, 1 } }, {}, {}
    for i = 1, 24 do -- A chain out of order, which from left to right would have more axes than an array can.
      local link = i * 7 % 24
      terms[i], operands[i] = string.char(97 + link, 98 + link), turn
    end
    local fibonacci = { { 28657, 46368 }, { 46368, 75025 } }
    assert.same(fibonacci, np.einsum(table.concat(terms, ","), table.unpack(operands)):totable())
    assert.same(fibonacci, mx.nd._npi_einsum(operands, table.concat(terms, ",")):totable())
  end)

  it("keeps every bit of an int64", function()
    assert.equal((1 << 60) + 3, np.matmul({ 1 << 30, 1 }, { 1 << 30, 3 }):item())
  end)

  it("says what is wrong with its subscripts", function()
    local x = np.ones { 2, 3 }
    for subscripts, message in pairs {
      ["ij,jk"] = "cannot multiply (2, 3) and (2, 3): axes that must match have lengths 3 and 2",
      ["ij"] = "expected subscripts for 2 operands",
      ["ijk,ij"] = "expected 3 axes for the subscripts 'ijk', got (2, 3)",
      ["i1,ij"] = "expected letters",
      ["ij,ij->k"] = "'k' is in no operand",
      ["ij,ij->ii"] = "'i' is repeated",
      ["...j,...j->j"] = "expected '...' in the result",
    } do
      assert.error_matches(function() np.einsum(subscripts, x, x) end, message, 1, true)
    end
  end)
end)

describe("np.linalg", function()
  it("factorises matrices that are large enough for LAPACK's blocked methods", function()
    for _, shape in ipairs { { 2, 150, 70 }, { 40, 130 }, { 80, 90 } } do
      local a = normal(table.unpack(shape))
      local rows, columns = table.unpack(shape, #shape - 1)
      local u, s, vh = table.unpack(linalg.svd(a))
      local q, r = table.unpack(linalg.qr(a, "complete"))
      local sigma = np.multiply(np.eye(rows, math.min(rows, columns)), np.expand_dims(s, -2))
      assert_same(a, np.einsum("...ij,...jk,kl,...lm", u, sigma, np.eye(math.min(rows, columns), columns), vh))
      assert_same(a, np.matmul(q, r))
      assert_same(s, linalg.svdvals(a))
      assert_same(a, np.matmul(a, np.matmul(linalg.pinv(a), a)))
      for _, x in ipairs { u, vh, q } do
        assert_same(np.broadcast_to(np.eye(x.shape[x.ndim]), x.shape), np.matmul(x, transposed(x)))
      end
    end
    local a, b = normal(90, 90), normal(3, 90, 2)
    local values, vectors = table.unpack(linalg.eigh(a + transposed(a)))
    assert_same(a + transposed(a), np.einsum("ij,j,kj", vectors, values, vectors))
    assert_same(values, linalg.eigvalsh(a + transposed(a)))
    assert_same(b, np.matmul(a, linalg.solve(a, b)), 1e-8)
    values, vectors = table.unpack(linalg.eig(a))
    local times = np.array { { { 1, 0 }, { 0, 1 } }, { { 0, 1 }, { -1, 0 } } } -- Multiplies complex numbers.
    assert_same(np.einsum("ij,jkc->ikc", a, vectors), np.einsum("ika,kb,abc->ikc", vectors, values, times))
  end)

  it("gives NaN for a matrix that is not finite, and leaves the rest of the stack alone", function()
    for _, bad in ipairs { 0 / 0, math.huge } do
      local a = np.array { { { 1, 0 }, { bad, 1 } }, { { 2, 1 }, { 1, 3 } } }
      assert.has_error(function() linalg.matrix_rank(a) end)
      for name in ("solve svd svdvals pinv eigh eigvalsh eig"):gmatch "%a+" do
        local result = name == "solve" and linalg.solve(a, { 1, 2 }) or linalg[name](a)
        for _, x in ipairs(core.is_array(result) and { result } or result) do
          assert.same({ 1, 1 }, { np.all(np.isnan(x[1])):item(), np.all(np.isfinite(x[2])):item() })
        end
      end
    end
  end)

  it("has symmetric gradients for symmetric matrices", function()
    local root, noise, weights = normal(2, 3, 3), normal(2, 3, 3), normal(2, 3, 3)
    local a = np.matmul(root, transposed(root)) + np.eye(3, { dtype = "float64" })
    for _, fn in ipairs {
      function(x) return np.vdot(linalg.cholesky(x), weights) end,
      function(x) return np.vdot(linalg.cholesky(x, true), weights) end,
      function(x) return np.vdot(linalg.eigh(x, "U")[2], weights) + np.sum(np.sin(linalg.eigh(x)[1])) end,
      function(x) return np.sum(np.sin(linalg.eigvalsh(x))) end,
    } do
      assert_derivatives(fn, a, noise + transposed(noise))
      assert_same(gradient(fn, a), transposed(gradient(fn, a)))
    end
  end)

  it("differentiates what does not depend on a choice of vectors", function()
    local weights = normal(5, 5)
    local function null_projection(basis)
      return np.einsum("ia,ja,ij", basis[{ {}, { 3, 5 } }], basis[{ {}, { 3, 5 } }],
        weights)
    end
    assert_derivatives(function(x) return null_projection(linalg.svd(x)[1]) end, normal(5, 2), normal(5, 2))
    assert_derivatives(function(x) return null_projection(linalg.qr(x, "complete")[1]) end, normal(5, 2), normal(5, 2))
  end)

  it("has a gradient at equal values, but for NaN where it would depend on their vectors", function()
    local a = np.diag { 1.0, 1, 3 }
    local function largest(x) return np.sum(linalg.eigh(x)[2][{ {}, 3 }]) end
    assert_same(np.array { { 0, 0, 0.25 }, { 0, 0, 0.25 }, { 0.25, 0.25, 0 } }, gradient(largest, a))
    assert_same(np.eye(3), gradient(function(x) return linalg.norm(x, "nuc") end, a))
    assert_same(np.eye(3), gradient(function(x) return np.sum(linalg.eigh(x)[1]) end, a))
    for _, rebuilt in ipairs {
      function(x) return np.einsum("ia,a,aj->", table.unpack(linalg.svd(x))) end,
      function(x) return np.einsum("a,ia,ja->", linalg.eigh(x)[1], linalg.eigh(x)[2], linalg.eigh(x)[2]) end,
    } do
      assert.equal(1, np.any(np.isnan(gradient(rebuilt, a))):item())
    end
  end)

  it("takes rounding errors in float32 for zeros", function()
    local a = np.matmul(normal(6, 2), normal(2, 5))
    assert.equal(2, linalg.matrix_rank(a:astype "float32"):item())
    assert_same(linalg.pinv(a, 1e-9), linalg.pinv(a:astype "float32"), 1e-4)
    local fit = linalg.lstsq(a:astype "float32", np.ones(6))
    assert.same({ 0, 2 }, { fit[2].size, fit[3]:item() })
  end)

  it("gives a singular matrix an infinite condition number, and a norm no slope at zero", function()
    for _, p in ipairs { 2, 1, "fro" } do assert.equal(math.huge, linalg.cond({ { 1, 0 }, { 0, 0 } }, p):item()) end
    for _, ord in ipairs { 1, 2, 3, math.huge } do
      assert.same({ 0, 0 }, gradient(function(x) return linalg.norm(x, ord) end, np.zeros(2)):totable())
    end
  end)
end)

describe("np.fft", function()
  local function by_definition(x, frequencies)
    local n = x.shape[2]
    local angles = np.outer(frequencies, np.arange(n)) % n
    angles = angles:astype "float64" * (-2 * math.pi / n)
    local cosines, sines = np.cos(angles), np.sin(angles)
    local turns = np.stack { np.stack { cosines, sines }, np.stack { -sines, cosines } }
    return np.einsum("bja,ackj->bkc", x, turns)
  end

  it("is the sum that defines it, at every kind of length", function()
    for _, n in ipairs { 7, 16, 49, 60, 97, 128, 210, 243, 625, 1001, 20011 } do
      local x, frequencies = normal(n > 1000 and 2 or 19, n, 2), np.random.choice(n, 7, false)
      local expected = by_definition(x, frequencies)
      for dtype, tolerance in pairs { float32 = 3e-6, float64 = 1e-13 } do
        local spectrum = fft.fft(x:astype(dtype))
        assert_same(expected, np.take(spectrum, frequencies, 1), tolerance * n ^ 0.5)
        assert_same(x, fft.ifft(spectrum), tolerance)
        assert_same(x, fft.irfft(fft.rfft(x:astype(dtype), { axis = 1 }), n, 1), tolerance)
      end
    end
  end)

  it("takes a last axis of 2 for complex values, unless it is told that they are real", function()
    local x = { { 1, 2 }, { 3, 5 } }
    assert.same({ { 4, 7 }, { -2, -3 } }, fft.fft(x):totable())
    assert.same({ { { 3, 0 }, { -1, 0 } }, { { 8, 0 }, { -2, 0 } } }, fft.fft(x, { real = true }):totable())
    assert.same({ { 3, 0 }, { -1, 0 } }, fft.fft { 1, 2 }:totable())
    assert.error_matches(function() fft.fft({ 1, 2, 3 }, { real = false }) end, "a last axis of 2, got shape (3)", 1,
      true)
  end)
end)
