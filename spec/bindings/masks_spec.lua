local mx = require "mx"

local autograd, nd, np = mx.autograd, mx.nd, mx.np

local function matrix() return nd.array { { 1, -2, 3 }, { -4, 5, -6 } } end

describe("a mask in brackets", function()
  it("selects elements, whatever its dtype", function()
    local x = matrix()
    for _, mask in ipairs { x:gt(0), np.greater(x, 0), x:gt(0):astype "int64", x:gt(0):tostype "csr" } do
      assert.same({ 1, 3, 5 }, x[mask]:totable())
    end
    assert.same({ 0 }, { table.unpack(x[x:gt(9)].shape) })
    assert.same({ 1, 3, 5 }, x:tostype "csr"[x:gt(0)]:totable())
  end)

  it("covers leading axes, or those where it stands", function()
    local x, cube = matrix(), nd.arange(8):reshape { 2, 2, 2 }
    assert.same({ { -4, 5, -6 } }, x[np.array { false, true }]:totable())
    assert.same({ { 0, 1 }, { 6, 7 } }, cube[nd.eye(2)]:totable())
    assert.same({ { 1, 3 }, { -4, -6 } }, x[{ {}, nd.array { 1, 0, 1 } }]:totable())
    assert.same({ -4, -6 }, x[{ 2, nd.array { 1, 0, 1 } }]:totable())
    assert.same({ x:totable() }, x[np.array(true)]:totable())
    assert.same({ 7 }, np.array(7)[np.array(true)]:totable())
  end)

  it("is never positions, even if those are all 0 and 1", function()
    local x, positions = nd.array { 10, 20, 30 }, np.array { 1, 0, 1 }
    assert.same({ 10, 30 }, x[positions]:totable())
    assert.same({ 20, 10, 20 }, np.take(x, positions):totable())
    for _, key in ipairs { np.array { 2, 0, 1 }, np.array { 0, 1 }, nd.array { 0.5, 1, 0 }, nd.array { 0 / 0, 1, 0 },
      np.array { -1, 0, 1 }, np.argmin(x), nd.ones { 3, 1 }, { { positions } } } do
      assert.fails_with(function() return x[key] end, "take")
      assert.fails_with(function() x[key] = 0 end, "take")
    end
    assert.same({ 10, 20, 30 }, x:totable())
  end)

  it("passes gradients of any order", function()
    local x = matrix()
    x:attach_grad()
    autograd.record(function()
      autograd.grad({ (x[x:gt(0)] ^ 3):sum() }, { x }, { create_graph = true })[1]:sum():backward()
    end)
    assert.same({ { 6, 0, 18 }, { 0, 30, 0 } }, x.grad:totable())
    assert.fails_with(function() autograd.record(function() x[x:gt(0)] = 0 end) end, "recording", "np.where")
  end)

  it("gives a copy that cannot be written", function()
    local x = matrix()
    assert.fails_with(function() x[x:gt(0)][1] = 0 end, "one bracket")
  end)

  for name, case in pairs {
    ["a number"] = { function(x) x[x:lt(0)] = 0 end, { { 1, 0, 3 }, { 0, 5, 0 } } },
    ["a value for each place"] = { function(x) x[x:lt(0)] = { 7, 8, 9 } end, { { 1, 7, 3 }, { 8, 5, 9 } } },
    ["its own selection"] = { function(x) x[x:lt(0)] = -x[x:lt(0)] end, { { 1, 2, 3 }, { 4, 5, 6 } } },
    ["nothing"] = { function(x) x[x:gt(9)] = x[x:gt(9)] end, { { 1, -2, 3 }, { -4, 5, -6 } } },
    ["a row"] = { function(x) x[nd.array { 0, 1 }] = np.arange(3) end, { { 1, -2, 3 }, { 0, 1, 2 } } },
    ["a number to a row"] = { function(x) x[nd.array { 1, 1 }] = { { 7 }, { 8 } } end, { { 7, 7, 7 }, { 8, 8, 8 } } },
    ["columns"] = { function(x) x[{ {}, nd.array { 1, 0, 1 } }] = { 7, 8 } end, { { 7, -2, 8 }, { 7, 5, 8 } } },
    ["part of a row"] = { function(x) x[{ 2, x[2]:lt(0) }] = true end, { { 1, -2, 3 }, { 1, 5, 1 } } },
    ["through a view"] = { function(x) x[1][x[1]:gt(0)] = 0 end, { { 0, -2, 0 }, { -4, 5, -6 } } },
  } do
    it("assigns " .. name, function()
      local compiled = mx.compile(case[1])
      for _, assign in ipairs { case[1], compiled, compiled } do
        for _, dtype in ipairs { "float32", "int8" } do
          local x = matrix():astype(dtype)
          assign(x)
          assert.same(case[2], x:totable())
        end
      end
    end)
  end

  it("assigns a number in one static plan", function()
    local calls = 0
    local zero_negatives = mx.compile(function(x)
      calls, x[x:lt(0)] = calls + 1, 0
    end, { static = true })
    for _, sign in ipairs { 1, -1, 1, -1 } do
      local x = matrix() * sign
      zero_negatives(x)
      assert.same(nd.relu(matrix() * sign):totable(), x:totable())
    end
    assert.equal(1, calls)
  end)

  it("assigns into sparse arrays and those of no dimensions", function()
    local sparse, scalar = matrix():tostype "csr", np.array(5)
    sparse[matrix():lt(0)], scalar[np.greater(scalar, 0)] = 0, 1
    assert.same({ "csr", { { 1, 0, 3 }, { 0, 5, 0 } }, 1 }, { sparse.stype, sparse:totable(), scalar:totable() })
  end)

  it("refuses values that do not fit, and changes nothing", function()
    local x = matrix():astype "int8"
    assert.fails_with(function() x[x:gt(0)] = { 1, 2 } end, "cannot broadcast shape (2) to (3)")
    assert.fails_with(function() x[x:gt(0)] = x end, "cannot broadcast shape (2, 3) to (3)")
    assert.fails_with(function() x[x:gt(0)] = 300 end, "int8 cannot hold 300")
    assert.same(matrix():totable(), x:totable())
  end)

  it("combines with others through & | and ~", function()
    local x = matrix()
    assert.same({ 1, 3 }, x[x:gt(0) & x:lt(4)]:totable())
    assert.same({ 5, -6 }, x[x:gt(4) | np.less(x, -5)]:totable())
    assert.same({ -2, -4, -6 }, x[~x:gt(0)]:totable())
    assert.same({ 5, 7, 2, 12, 3 }, np.stack { np.array(6) ~ 3, np.array(6) | 3, 3 & np.array(6), np.array(6) << 1,
      np.array(6) >> 1 }:totable())
    assert.fails_with(function() return ~np.arange(3):gt(0) end, "np.logical_not", "np.invert")
  end)
end)

describe("np.newaxis in brackets", function()
  it("adds an axis", function()
    local x, new = matrix(), np.newaxis
    assert.same({ { 1, 2, 3 }, { 2, 1, 3 }, { 3, 1, 1 }, { 1 } }, {
      { table.unpack(x[{ new }].shape) }, { table.unpack(x[{ {}, new }].shape) },
      { table.unpack(x[{ 1, {}, new, new }].shape) }, { table.unpack(x[{ 1, 2, new }].shape) },
    })
  end)
end)
