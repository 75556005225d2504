-- Numbers on their way into arrays, and through Lua's arithmetic, are not rounded, wrapped or dropped unasked.
require("spec.support.assertions")
local nd = require("mx").nd

local ODD = (1 << 24) + 1 -- The least integer that float32 cannot hold.

local function typed(dtype, ...) return nd.array({ ... }, { dtype = dtype }) end

describe("making an array", function()
  it("refuses an integer that the default dtype would round", function()
    assert.fails_with(function() nd.array { { 1, ODD } } end, "float32", "16777217", "dtype")
    assert.fails_with(function() nd.array(-ODD) end, "-16777217", "dtype")
    assert.fails_with(function() nd.full({ 2 }, ODD) end, "full", "16777217", "dtype")
    assert.same({ 1 << 24, 1 << 40, -1000000000 }, nd.array { 1 << 24, 1 << 40, -1000000000 }:totable())
  end)

  it("refuses a range of integers that the default dtype would round", function()
    assert.fails_with(function() nd.arange(ODD - 3, ODD + 2) end, "arange", "16777217", "dtype")
    assert.fails_with(function() nd.arange { start = -ODD, stop = 0, step = 1 << 23 } end, "-16777217")
    assert.same({ ODD - 2, ODD - 1 }, nd.arange(ODD - 2, ODD):totable())
    assert.same({ 0, 1 << 40 }, nd.arange(0, 1 << 41, 1 << 40):totable())
    assert.same({ ODD }, nd.arange(ODD, ODD + 1, { dtype = "int32" }):totable())
    assert.same({ ODD - 1 }, nd.arange(ODD, ODD + 1, { dtype = "float32" }):totable())
  end)

  it("refuses a float that the default dtype would make infinite", function()
    assert.fails_with(function() nd.array { 1, 1e300 } end, "float32", "1e+300", "dtype")
    assert.fails_with(function() nd.full({ 2 }, -1e39) end, "full", "-1e+39", "dtype")
    assert.same({ math.huge, 2 ^ 127 }, nd.array { math.huge, 2 ^ 127 }:totable())
    assert.equal(math.huge, typed("float32", 1e300):item())
  end)

  it("refuses an option that it would ignore", function()
    assert.fails_with(function() nd.array { 1, dtyp = "int32" } end, "key dtyp", "dtype and ctx")
    assert.fails_with(function() nd.array { { 1, dtype = "int32" } } end, "values[1]", "key dtype")
    assert.equal("int32", nd.array { 1, dtype = "int32", ctx = require("mx").cpu() }.dtype)
    assert.same({ 1, 2 }, nd.array(setmetatable({ 1, 2, unit = "m" }, {})):totable())
  end)

  it("rounds a float, or to a dtype that is asked for", function()
    assert.equal(1 << 24, nd.array { ODD + 0.0 }:item())
    assert.equal(1 << 24, typed("float32", ODD):item())
    assert.equal(1 << 24, nd.full({ 1 }, ODD, { dtype = "float32" }):item())
    assert.equal(math.maxinteger - 1, nd.full({ 1 }, math.maxinteger - 1, { dtype = "int64" }):item())
  end)

  it("refuses a table whose values it would miss", function()
    assert.fails_with(function() nd.array { [0] = 1, 2, 3 } end, "from 1", "key 0")
    assert.fails_with(function() nd.array { { 1 }, { 2, [3] = 4 } } end, "values[2]", "key 3")
    assert.fails_with(function() nd.array { { 1, 2, 3 }, { 1, nil, 3 } } end, "values[2][2]", "nil")
    assert.fails_with(function() nd.array { loss = 0.5 } end, "key loss")
    assert.fails_with(function() nd.array(setmetatable({}, { __len = function() return 2 end })) end, "plain list")
    assert.same({ 1, 2, 3 }, nd.array { [3] = 3, [1] = 1, [2] = 2 }:totable())
    assert.same({ 1, 2 }, nd.array(table.pack(1, 2)):totable())
    assert.same({ 0 }, nd.array(table.pack()).shape)
  end)
end)

describe("assigning a number", function()
  it("refuses one that the dtype cannot hold, and changes nothing", function()
    for _, case in ipairs {
      { "uint8", 300 }, { "uint8", -1 }, { "uint8", 1.5 }, { "int8", 128 }, { "int32", 1 << 31 }, { "int32", 0 / 0 },
      { "int64", 2 ^ 63 }, { "bool", 2 }, { "float32", ODD }, { "float32", 1e39 }, { "float64", (1 << 53) + 1 },
    } do
      local x = typed(case[1], 1, 1)
      assert.fails_with(function() x[1] = case[2] end, case[1], "cannot hold")
      assert.fails_with(function() x[{}] = { 0, case[2] } end, case[1], "cannot hold")
      assert.same({ 1, 1 }, x:totable())
    end
  end)

  it("takes whole floats, booleans and the ends of the range", function()
    local x = typed("int8", 0, 0, 0, 0)
    x[1], x[2], x[{ { 3, 4 } }] = 2.0, true, { -128, 127 }
    assert.same({ 2, 1, -128, 127 }, x:totable())
  end)
end)

describe("an index", function()
  it("may not be nil, or hold what would be passed over", function()
    local m, missing = nd.ones { 2, 3 }, nil
    assert.fails_with(function() return m[missing] end, "nil")
    assert.fails_with(function() m[missing] = 0 end, "nil")
    assert.fails_with(function() m[{ missing, 2 }] = 0 end, "nil")
    assert.fails_with(function() return m[{ {}, { 1, 3, step = 2 } }] end, "named")
    assert.equal(6, m:sum():item())
  end)
end)

describe("integers beside floats", function()
  it("are compared exactly, in the usual dtype", function()
    local equal = typed("int32", ODD, 1 << 24):eq(nd.array { 1 << 24 })
    assert.same({ "float32", { 0, 1 } }, { equal.dtype, equal:totable() })
    local less = typed("bfloat16", 256):lt(typed("int64", 256, 257))
    assert.same({ "bfloat16", { 0, 1 } }, { less.dtype, less:totable() })
    assert.same({ 0, 1 }, { nd.array { 1 << 24 }:eq(ODD):item(), typed("float16", 2048):lt(2049):item() })
    assert.equal(1, nd.array { 0.1 }:eq(0.1):item())
  end)

  it("leave a number as it is for the logical functions and hypot", function()
    local one = typed("uint8", 1)
    assert.same({ 1, 1 }, { nd.logical_and(one, 256):item(), nd.logical_and(0.5, one):item() })
    assert.equal(1.25, nd.hypot(one, 0.75):item())
  end)

  it("are not rounded before they cancel", function()
    local times = typed("int64", 1700006399, 1700006401)
    assert.same({ "float32", { 6399, 6401 } }, { (times - 1.7e9).dtype, (times - 1.7e9):totable() })
    assert.same({ 1700006399 % 2 ^ 8, 1700006401 % 2 ^ 8 }, (times % 2 ^ 8):totable())
    assert.same({ 1700006399 // 86400.0, 1700006401 // 86400.0 }, (times // 86400.0):totable())
  end)
end)
