-- A write into something that looks like a view either lands, or is an error.
require("spec.support.assertions")
local mx = require("mx")
local nd, autograd = mx.nd, mx.autograd

local WRITES = {
  brackets = function(x) x[1] = 5 end,
  ["a whole assignment"] = function(x) x[{}] = x + 1 end,
  copyto = function(x) x:ones_like():copyto(x) end,
  out = function(x) nd.square(x, { out = x }) end,
  ["req = add"] = function(x) nd.square(x, { out = x, req = "add" }) end,
  ["a sampler"] = function(x) nd.random.uniform { out = x } end,
  ["an optimizer's state"] = function(x)
    local weight = x:ones_like()
    nd.sgd_mom_update(weight, weight:copy(), x, { lr = 1, out = weight })
  end,
}

local COPIES = {
  ["a column"] = function(m) return m[{ {}, 2 }] end,
  ["a range with a step"] = function(m) return m[{ { 1, 3, 2 } }] end,
  ["a row of a box"] = function(m) return m[{ { 1, 2 }, { 1, 2 } }][1] end,
  ["a reshaped column"] = function(m) return m[{ {}, 2 }]:reshape { 3, 1 }:detach() end,
  ["the transpose"] = function(m) return m.T end,
  ["a row of the transpose"] = function(m) return m.T[4] end,
}

local function matrix() return nd.arange(12):reshape { 3, 4 } end
local function refused(fn) assert.fails_with(fn, "one bracket", "copy()") end

describe("a write", function()
  for how, write in pairs(WRITES) do
    it("by " .. how .. " is refused by a copy that looks like a view", function()
      local m = matrix()
      for _, select in pairs(COPIES) do
        refused(function() write(select(m)) end)
        refused(function() mx.compile(function(x) write(select(x)) end)(m) end)
        refused(mx.compile(function() write(select(m)) end))
        refused(function() mx.compile(write)(select(m)) end)
        write(select(m):copy())
      end
      assert.close(matrix(), m)
    end)

    it("by " .. how .. " lands through a view", function()
      for _, run in ipairs { function(x) write(x[2]) end, mx.compile(function(x) write(x[2]) end) } do
        local m, row = matrix(), matrix()[2]:copy()
        mx.random.seed(1)
        write(row)
        mx.random.seed(1)
        run(m)
        assert.close(row, m[2])
      end
    end)
  end

  it("is refused by a selection that was made while recording", function()
    local m = matrix()
    m:attach_grad()
    local row = autograd.record(function() return m[2] end)
    refused(function() row[1] = 5 end)
  end)

  it("is refused by the parts, rows and reshapes of a sparse array", function()
    local reported = nd.sparse.report_fallbacks(false)
    finally(function() nd.sparse.report_fallbacks(reported) end)
    for _, stype in ipairs { "csr", "row_sparse" } do
      local x = matrix():tostype(stype)
      refused(function() x.data[1] = 5 end)
      refused(function() x.indices[1] = 2 end)
      refused(function() x[2][{}] = 0 end)
      refused(function() x[{ { 1, 2 } }][{}] = 0 end)
      refused(function() x[{ {}, 2 }][1] = 5 end)
      refused(function() x:reshape { 4, 3 }[1] = 5 end)
      x[{}] = 0
      assert.equal(0, x:item(2, 1))
    end
  end)

  it("is refused when backward, an optimizer or an executor makes it", function()
    local m, x = matrix(), nd.ones { 3 }
    autograd.mark_variables(x, m[{ {}, 1 }])
    refused(function() autograd.record(function() return x * 2 end):backward() end)
    refused(function() nd.sgd_update(m[{ {}, 1 }], x, { lr = 1, out = m[{ {}, 1 }] }) end)
    local executor = (mx.sym.var "x" * 2):bind(mx.cpu(), { x = m[{ {}, 2 }] })
    assert.close({ 2, 10, 18 }, executor:forward()[1])
    refused(function() executor:forward { x = x } end)
    assert.close(matrix(), m)
  end)

  it("is refused when an initializer makes it", function()
    refused(function() mx.init.One()(matrix().T) end)
  end)

  it("leaves the source of such a copy writable", function()
    local v = nd.array { 1, 2 }
    assert.close({ 1, 2 }, v.T)
    v[1] = 5
    assert.close({ 5, 2 }, v)
  end)
end)
