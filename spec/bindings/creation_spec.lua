require("spec.support.assertions")
local mx = require("mx")
local nd = mx.nd

local DTYPES = { "float32", "float64", "float16", "bfloat16", "int8", "uint8", "int32", "int64", "bool" }

describe("nd.array", function()
  it("makes float32 from nested lists, and describes itself", function()
    local a = nd.array({ { 1, 2, 3 }, { 4, 5, 6 } })
    assert.same({ { 1, 2, 3 }, { 4, 5, 6 } }, a:totable())
    assert.same({ 2, 3 }, a.shape)
    assert.same({ "float32", "default", 6, 2, 2 }, { a.dtype, a.stype, a.size, a.ndim, #a })
    assert.equal(mx.cpu(), a.ctx)
    assert.equal("cpu(0)", tostring(a.ctx))
    assert.same({ { 1, 4 }, { 2, 5 }, { 3, 6 } }, a.T:totable())
  end)

  it("makes every dtype, and casts between every pair", function()
    for _, from in ipairs(DTYPES) do
      local a = nd.array({ 1, 0 }, { dtype = from })
      assert.equal(from, a.dtype)
      for _, to in ipairs(DTYPES) do
        assert.equal(to, a:astype(to).dtype)
        assert.close({ 1, 0 }, a:astype(to), 0)
      end
    end
  end)

  it("keeps 64-bit integers and doubles exact", function()
    local integers = { math.maxinteger, math.mininteger, (1 << 53) + 1 }
    assert.same(integers, nd.array(integers, { dtype = "int64" }):totable())
    assert.equal(0.1, nd.array({ 0.1 }, { dtype = "float64" }):item())
    assert.equal((1 << 53) + 1, nd.full({ 1 }, (1 << 53) + 1, { dtype = "int64" }):item())
  end)

  it("gives Lua integers for integer dtypes, and floats for the others", function()
    assert.equal("integer", math.type(nd.array({ 3 }, { dtype = "uint8" }):item()))
    assert.equal("float", math.type(nd.array({ 3 }):item()))
  end)

  it("rounds to the nearest float16 and bfloat16", function()
    assert.same({ 2048, 2052, math.huge }, nd.array({ 2049, 2051, 1e5 }, { dtype = "float16" }):totable())
    assert.same({ 256, 260 }, nd.array({ 257, 259 }, { dtype = "bfloat16" }):totable())
  end)

  it("takes booleans", function()
    assert.close({ 1, 0 }, nd.array({ true, false }, { dtype = "bool" }))
  end)

  it("makes empty and rank-0 arrays", function()
    assert.same({ 0 }, nd.array({}).shape)
    assert.same({ 2, 0 }, nd.array({ {}, {} }).shape)
    assert.same({ {}, {} }, nd.zeros({ 2, 0 }):totable())
    local scalar = nd.array(5)
    assert.same({ {}, 0, 1, 5 }, { scalar.shape, scalar.ndim, scalar.size, scalar:item() })
  end)

  it("copies another array", function()
    local source = nd.array({ 1, 2 }, { dtype = "int32" })
    local copy = nd.array(source)
    source[1] = 9
    assert.same({ "int32", { 1, 2 } }, { copy.dtype, copy:totable() })
  end)

  it("refuses ragged lists and what is not a number", function()
    assert.fails_with(function() nd.array({ { 1, 2 }, { 3 } }) end, "array", "2", "1")
    assert.fails_with(function() nd.array({ { 1 }, { 2, 3 } }) end, "array")
    assert.fails_with(function() nd.array({ 1, { 2 } }) end, "array", "table")
    assert.fails_with(function() nd.array({ { 1 }, 2 }) end, "array", "number")
    assert.fails_with(function() nd.array({ 1, "2" }) end, "array", "string")
    assert.fails_with(function() nd.array() end, "array")
  end)

  it("refuses a list that contains itself, or whose shared rows are too many to hold", function()
    local loop = {}
    loop[1] = loop
    assert.fails_with(function() nd.array(loop) end, "array")
    local nested = 1
    for _ = 1, 6 do
      local level = {}
      for i = 1, 2000 do level[i] = nested end
      nested = level
    end
    assert.error(function() nd.array(nested) end)
  end)

  it("refuses an unknown dtype or option", function()
    assert.fails_with(function() nd.array({ 1 }, { dtype = "float33" }) end, "float33", "float32")
    assert.fails_with(function() nd.array({ 1 }, { dtyp = "int32" }) end, "dtyp", "dtype")
  end)
end)

describe("the constructors", function()
  it("take a context and a dtype in MXNet's order", function()
    assert.equal("int32", nd.array({ 1, 2 }, mx.cpu(), "int32").dtype)
    assert.equal("int8", nd.zeros({ 2 }, nil, "int8").dtype)
    assert.equal("uint8", nd.full(2, 7, mx.cpu(), { dtype = "uint8" }).dtype)
    assert.equal(mx.cpu(1), nd.ones({ 2 }, mx.cpu(1)).ctx)
  end)

  it("never pass over an option in the first table", function()
    assert.equal("int32", nd.array({ 1, 2, dtype = "int32" }).dtype)
    assert.equal("int32", nd.zeros({ 2, 3, dtype = "int32" }, { ctx = mx.cpu() }).dtype)
    assert.fails_with(function() nd.zeros({ 2, 3, dtyp = "int32" }) end, "zeros", "'dtyp'", "'dtype'")
    assert.same({ 2, 3 }, nd.zeros(table.pack(2, 3)).shape)
  end)

  it("fill a shape", function()
    local z = nd.zeros({ 2, 1 }, { dtype = "int64", ctx = mx.cpu(1) })
    assert.same({ { { 0 }, { 0 } }, "int64", "cpu(1)" }, { z:totable(), z.dtype, tostring(z.ctx) })
    assert.close({ 1, 1, 1 }, nd.ones(3))
    assert.close({ { 2.5, 2.5 } }, nd.full({ 1, 2 }, 2.5))
    assert.same({ 3, 0, 2 }, nd.empty({ 3, 0, 2 }).shape)
    assert.same({}, nd.ones({}).shape)
  end)

  it("count", function()
    assert.close({ 0, 1, 2 }, nd.arange(3))
    assert.close({ 2, 3 }, nd.arange(2, 4))
    assert.close({ 1, 0.5 }, nd.arange(1, 0, -0.5))
    assert.equal("int32", nd.arange(3, { dtype = "int32" }).dtype)
    assert.close({ { 1, 0 }, { 0, 1 } }, nd.eye(2))
    assert.close({ { 0, 1, 0 }, { 0, 0, 1 } }, nd.eye(2, 3, 1))
  end)

  it("refuse shapes that are negative, fractional, too deep or too large", function()
    assert.fails_with(function() nd.zeros({ 2, -3 }) end, "zeros", "-3")
    assert.fails_with(function() nd.zeros({ 2.5 }) end, "zeros", "2.5")
    assert.fails_with(function() nd.ones({ ("\1"):rep(40):byte(1, -1) }) end, "ones")
    assert.fails_with(function() nd.zeros({ 1 << 40, 1 << 40 }) end, "zeros")
    assert.fails_with(function() nd.empty({ 1 << 55 }) end, "memory")
  end)
end)

describe("an array", function()
  it("has a shape that compares by value", function()
    local shape = nd.zeros({ 2, 3 }).shape
    assert.is_true(shape == nd.ones({ 2, 3 }).shape and shape == { 2, 3 } and { 2.0, 3 } == shape)
    assert.is_false(shape == { 3, 2 } or shape == { 2 } or shape == { 2, 3, 1 } or shape == { "2", "3" })
    assert.is_false(nd.array(1).shape == mx.json.null)
  end)

  it("cannot be changed through its shape or fields", function()
    local a = nd.zeros({ 2, 3 })
    pcall(function() a.shape[1] = 7 end)
    assert.same({ 2, 3 }, a.shape)
    assert.fails_with(function() a.dtype = "int32" end, "dtype")
  end)

  it("shares memory with a reshape, and not with a copy", function()
    local a = nd.array({ 1, 2, 3, 4 })
    local view, copy, cast = a:reshape({ 2, -1 }), a:copy(), a:astype("float32")
    a[4] = 9
    assert.same({ 9, 4, 4 }, { view:item(2, 2), copy:item(4), cast:item(4) })
  end)

  it("copies into another, converting the dtype, or to a context", function()
    local a, target = nd.array({ 1.5, 2.5 }), nd.zeros({ 2 }, { dtype = "int32" })
    assert.equal(target, a:copyto(target))
    assert.same({ 1, 2 }, target:totable())
    assert.equal(mx.cpu(1), a:copyto(mx.cpu(1)).ctx)
    assert.fails_with(function() a:copyto(nd.zeros({ 3 })) end, "(2)", "(3)")
  end)

  it("moves between contexts, and is never mixed across them", function()
    local a = nd.array({ 1, 2 })
    assert.equal(a, a:as_in_context(mx.cpu()))
    local moved = a:as_in_context(mx.cpu(1))
    assert.same({ "cpu(1)", { 2, 4 } }, { tostring((moved * 2).ctx), (moved * 2):totable() })
    assert.fails_with(function() return a + moved end, "cpu(0)", "cpu(1)")
    assert.fails_with(function() a:as_in_context(mx.gpu(mx.num_gpus())) end, "gpu(")
  end)
end)
