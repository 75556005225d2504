require("spec.support.assertions")
local nd = require("mx").nd

describe("indexing", function()
  local a
  before_each(function() a = nd.array({ { 1, 2, 3 }, { 4, 5, 6 }, { 7, 8, 9 } }) end)

  it("counts from 1, and from the end for negatives", function()
    assert.close({ 4, 5, 6 }, a[2])
    assert.close({ 7, 8, 9 }, a[-1])
    assert.close({ 4, 5, 6 }, a[4 / 2])
    assert.equal(6, a[2][3]:item())
    assert.equal(6, a[{ 2, -1 }]:item())
    assert.same({ 6, 7 }, { a:item(2, 3), a:item(-1, 1) })
  end)

  it("lets ipairs, and nothing else, go past the end", function()
    local firsts = {}
    for i, row in ipairs(a) do firsts[i] = row:item(1) end
    assert.same({ 1, 4, 7 }, firsts)
    for _ in ipairs(nd.zeros({ 0, 2 })) do error("it has no rows") end
    assert.fails_with(function() return a[4] end, "out of range")
    assert.fails_with(function() return table.unpack(a, 1, 4) end, "out of range")
  end)

  it("takes ranges that include both ends", function()
    assert.close({ 3, 6 }, a[{ { 1, 2 }, 3 }])
    assert.close({ { 2, 3 }, { 5, 6 }, { 8, 9 } }, a[{ {}, { 2, -1 } }])
    assert.close({ { 4, 5, 6 } }, a[{ { 2, 2 } }])
    assert.close(a, a[{}])
    assert.same({ 0, 3 }, a[{ { 2, 1 } }].shape)
  end)

  it("takes a step as a range's third number", function()
    assert.close({ 4, 6 }, a[{ 2, { 1, -1, 2 } }])
    assert.close({ 7, 4, 1 }, a[{ { -1, 1, -1 }, 1 }])
    a[{ 1, { 3, 1, -1 } }] = { 10, 20, 30 }
    assert.close({ 30, 20, 10 }, a[1])
    assert.fails_with(function() return a[{ { 1, 3, 0 } }] end, "step")
  end)

  it("states the rule when given 0", function()
    assert.fails_with(function() return a[0] end, "from 1")
    assert.fails_with(function() return a[{ 1, { 0, 2 } }] end, "from 1")
    assert.fails_with(function() return a:item(0, 1) end, "from 1")
    assert.fails_with(function() a[0] = 1 end, "from 1")
  end)

  it("names an index that is out of range, and the size", function()
    for _, index in ipairs({ 4, -4, math.maxinteger, math.mininteger }) do
      assert.fails_with(function() return a[index] end, tostring(index), "3")
      assert.fails_with(function() return a[{ {}, { index, index } }] end, tostring(index), "3")
      assert.fails_with(function() return a:item(1, index) end, tostring(index), "3")
      assert.fails_with(function() a[{ 1, index }] = 0 end, tostring(index), "3")
    end
  end)

  it("refuses keys that are not positions", function()
    assert.fails_with(function() return a[1.5] end, "1.5")
    assert.fails_with(function() return a[{ 1, 1, 1 }] end, "3", "2")
    assert.error(function() return a[{ "1" }] end)
    assert.error(function() return a[true] end)
    assert.error(function() return nd.array(5)[1] end)
  end)

  it("gives a number only for one element", function()
    assert.fails_with(function() a:item() end, "item", "(3, 3)")
    assert.fails_with(function() a:item(1) end, "item")
    assert.fails_with(function() nd.zeros({ 0 }):item() end, "item", "(0)")
  end)

  it("gives views of rows and of ranges of rows", function()
    local row, rows = a[2], a[{ { 2, 3 } }]
    row[1] = -4
    rows[{ 2, 3 }] = -9
    a[2][2] = -5
    assert.close({ { 1, 2, 3 }, { -4, -5, 6 }, { 7, 8, -9 } }, a)
    a:free()
    assert.close({ -4, -5, 6 }, row)
  end)

  it("assigns numbers, lists and arrays, broadcasting and converting them", function()
    a[{ {}, { 2, -1 } }] = 0
    assert.close({ { 1, 0, 0 }, { 4, 0, 0 }, { 7, 0, 0 } }, a)
    a[1] = { 3, 2, 1 }
    a[{ {}, 2 }] = nd.array({ 10, 20, 30 }, { dtype = "int32" })
    assert.close({ { 3, 10, 1 }, { 4, 20, 0 }, { 7, 30, 0 } }, a)
    a[{ { 2, 3 }, { 1, 2 } }] = nd.array({ -1, -2 })
    assert.close({ { 3, 10, 1 }, { -1, -2, 0 }, { -1, -2, 0 } }, a)
    a[{}] = nd.array({ { 1 }, { 2 }, { 3 } })
    assert.close({ { 1, 1, 1 }, { 2, 2, 2 }, { 3, 3, 3 } }, a)
  end)

  it("assigns 64-bit integers exactly", function()
    local big = nd.zeros({ 2, 2 }, { dtype = "int64" })
    big[1], big[{ 2, 2 }] = math.maxinteger, (1 << 53) + 1
    assert.same({ { math.maxinteger, math.maxinteger }, { 0, (1 << 53) + 1 } }, big:totable())
  end)

  it("leaves the array as it was when the value does not fit", function()
    assert.fails_with(function() a[1] = nd.zeros({ 2 }) end, "(2)", "(3)")
    assert.error(function() a[1] = { 0, 0, "x" } end)
    assert.error(function() a[1] = nil end)
    assert.close({ 1, 2, 3 }, a[1])
  end)

  it("assigns between overlapping views as if from a copy", function()
    a[{ { 2, 3 } }] = a[{ { 1, 2 } }]
    assert.close({ { 1, 2, 3 }, { 1, 2, 3 }, { 4, 5, 6 } }, a)
    a[{ {}, 3 }] = a[3]
    assert.close({ { 1, 2, 4 }, { 1, 2, 5 }, { 4, 5, 6 } }, a)
  end)

  it("never shows that an array is channels-last", function()
    local plain = nd.arange(24):reshape({ 2, 3, 2, 2 })
    local packed = require("mx.core").to_channels_last(plain)
    assert.equal(tostring(plain), tostring(packed))
    assert.equal(plain:item(2, 2, 1, 2), packed:item(2, 2, 1, 2))
    for _, x in ipairs({ plain, packed }) do
      x[2][1] = -1
      x[{ 1, 3, 2 }] = -2
      x:reshape({ -1 })[2] = -3
    end
    assert.same(plain:totable(), packed:totable())
  end)

  it("agrees with nested lists on random keys", function()
    local function select_from(nested, key, axis)
      local part = key[axis]
      if not part then return nested end
      if type(part) == "number" then return select_from(nested[part], key, axis + 1) end
      local chosen = {}
      for i = part[1] or 1, part[2] or #nested do chosen[#chosen + 1] = select_from(nested[i], key, axis + 1) end
      return chosen
    end
    math.randomseed(7)
    local x = nd.arange(120):reshape({ 2, 3, 4, 5 })
    for _ = 1, 200 do
      local key = {}
      for axis = 1, math.random(4) do
        local first = math.random(axis + 1)
        key[axis] = ({ first, {}, { first, math.random(first, axis + 1) } })[math.random(3)]
      end
      local expected = select_from(x:totable(), key, 1)
      assert.same(expected, type(expected) == "number" and x[key]:item() or x[key]:totable())
      local changed = x:copy()
      changed[key] = x[key] + 1
      assert.equal(x[key].size, (changed - x):sum():item())
      assert.close(x[key] + 1, changed[key])
    end
  end)
end)
