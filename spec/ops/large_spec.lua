-- Sizes at which 32 bits or float32 give out. Elements that are never written take no memory.
require "spec.support.assertions"
local mx = require "mx"
local nd = mx.nd

describe("a #large array", function()
  after_each(mx.memory.trim)

  it("is indexed, sliced and gathered from past 2^31 elements, eagerly and compiled", function()
    local rows = (1 << 29) + 2
    local x <close> = nd.empty({ rows, 4 }, { dtype = "uint8" })
    x[rows] = { 1, 2, 3, 4 }
    assert.same({ 4 * rows, 4 }, { x.size, x:reshape { -1 }:item(4 * rows) })
    local function ends(a, last)
      return nd.concat(a:take(last), a:slice_axis { axis = 0, begin = rows - 1, ["end"] = rows }, { dim = 0 })
    end
    for _, fn in ipairs { ends, mx.compile(ends) } do
      assert.close({ { 1, 2, 3, 4 }, { 1, 2, 3, 4 } }, fn(x, nd.array({ rows - 1 }, { dtype = "int64" })))
    end
  end)

  it("of 10^8 ones has an exact sum", function()
    local ones <close> = nd.ones { 100000000 }
    assert.same({ 1e8, 1e8 }, { ones:sum():item(), mx.compile(nd.sum)(ones):item() })
  end)
end)
