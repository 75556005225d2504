require "spec.support.assertions"
local json = require "mx".json

describe("mx.json", function()
  it("decodes every kind of value", function()
    local value = json.decode '\xef\xbb\xbf{"a":[1, 2.0, -1e-5, true, false, null],"\\u00e9": "\\ud83d\\ude00\\u0000"}'
    assert.are.same({ a = { 1, 2, -1e-5, true, false, json.null }, ["é"] = "😀\0" }, value)
    assert.are.same({ "integer", "float" }, { math.type(value.a[1]), math.type(value.a[2]) })
    assert.are.equal(json.null, value.a[6])
    assert.are.equal(math.maxinteger, json.decode "9223372036854775807")
  end)

  it("encodes with keys in order, and keeps text as text", function()
    local value = { b = { 1, 2.0, 0.1, false, json.null }, a = '"\n\0é', B = {}, ab = json.list() }
    local text = '{"B":{},"a":"\\"\\n\\u0000é","ab":[],"b":[1,2.0,0.1,false,null]}'
    assert.are.equal(text, json.encode(value))
    assert.are.equal(text, json.encode(json.decode(text)))
    assert.are.equal('{\n  "a": [\n    1\n  ],\n  "b": {}\n}', json.encode({ a = { 1 }, b = {} }, { indent = 2 }))
  end)

  it("gives back every number exactly", function()
    for _, number in ipairs { 1 / 3, 1e300, 5e-324, 2.0 ^ 53, 1e15, math.mininteger } do
      local back = json.decode(json.encode(number))
      assert.are.same({ number, math.type(number) }, { back, math.type(back) })
    end
  end)

  it("reads the numbers that Python writes, and keeps the integers beside them exact", function()
    local value = json.decode [[{"model_max_length": 1000000000000000019884624838656, "limits": [-Infinity,Infinity],
      "loss":NaN, "NaN": "\" NaN \\", "ids": [9007199254740993, 1000000000000000001, -9223372036854775808]}]]
    assert.are.same({ 1e30, { -math.huge, math.huge } }, { value.model_max_length, value.limits })
    assert.are.equal('" NaN \\', value.NaN)
    assert.are.same({ 9007199254740993, 1000000000000000001, math.mininteger }, value.ids)
    assert.is_true(value.loss ~= value.loss)
    assert.are.same({ 2.0 ^ 63, -2.0 ^ 64 }, json.decode "[9223372036854775808, -18446744073709551616]")
    assert.are.equal(0.5, json.decode "5000000000000000000000e-22")
    assert.are.equal("[NaN,-Infinity]", json.encode(json.decode "[NaN, -Infinity]", { allow_nan = true }))
    for _, text in ipairs { "-NaN", "Infinity1", "{NaN: 1}", "NaN NaN", "01000000000000000000", "[nan]" } do
      assert.fails_with(function() json.decode(text) end, "not valid JSON")
    end
    assert.fails_with(function() json.decode(("9"):rep(400)) end, "400 digits")
  end)

  it("keeps the last value of a repeated key, in objects of any size", function()
    for _, count in ipairs { 1, 7, 8, 9, 16, 17, 20000 } do
      local members, expected = {}, {}
      for i = 1, 2 * count do members[i], expected["k" .. i % count] = ('"k%d":%d'):format(i % count, i), i end
      assert.are.same(expected, json.decode("{" .. table.concat(members, ",") .. "}"))
    end
  end)

  it("rounds to the nearest float", function()
    assert.are.same({ 0x1p53, 0x1.0000000000001p53, 0x1p-1074, 0.0, 0x0.fffffffffffffp-1022, 0x1.fffffffffffffp1023 },
      json.decode [[ [9007199254740993.0, 9007199254740993.0000000000000000000001, 2.4703282292062328e-324, 1e-999,
        2.2250738585072011e-308, 1.7976931348623158E+308] ]])
  end)

  it("refuses what RFC 8259 does, and text that is not Unicode", function()
    for _, text in ipairs { "01", "-", "+1", ".5", "1.", "1.e1", "1e", "1e+", "0x1", "1e999", "tru", "True", "1,", ",",
      "'a'", "{a:1}", '{"a"}', '{"a":1,}', '{"a\\u0000":1}', "/**/1", "\f1", "1\0", '"\t"', '"\0"', '"\\x"', '"\\u12"',
      '"\\ud800"', '"\\udc00\\ud800"', '"\x80"', '"\xc0\xaf"', '"\xe2\x82"', '"\xe0\x9f\xbf"', '"\xed\xa0\x80"',
      '"\xf4\x90\x80\x80"', '"\xf8\x88\x80\x80"' } do
      assert.fails_with(function() json.decode("[\n\n" .. text .. "]") end, "not valid JSON: line 3")
    end
  end)

  it("says that a text is cut short, wherever it is cut", function()
    local text = '{"a": [true, null, -1.5e+3, NaN, -Infinity], "\\ud83d\\ude00\\n€": {}}'
    for size = 0, #text - 1 do assert.fails_with(function() json.decode(text:sub(1, size)) end, "cut short") end
  end)

  it("says what is wrong", function()
    local loop = {}
    loop[1] = loop
    assert.fails_with(function() json.decode '{\n"a": }' end, "json_spec.lua", "not valid JSON: line 2")
    assert.fails_with(function() json.decode(("["):rep(101) .. ("]"):rep(101)) end, "more than 100 deep")
    assert.fails_with(function() json.decode(("["):rep(1000000)) end, "depth")
    for _, text in ipairs { "", "[1", '{"a": 1', '"a' } do
      assert.fails_with(function() json.decode(text) end, "cut short")
    end
    for _, text in ipairs { "1, 2", "1]", "[]]", "1], [2", "1 2" } do
      assert.fails_with(function() json.decode(text) end, "not valid JSON")
    end
    assert.fails_with(function() json.decode(5) end, "got number")
    assert.fails_with(function() json.encode(loop) end, "holds itself")
    assert.fails_with(function() json.encode { 0 / 0 } end, "NaN")
    assert.fails_with(function() json.encode { print } end, "function")
    assert.fails_with(function() json.encode "\xff" end, "UTF-8")
    assert.fails_with(function() json.encode { 1, a = 2 } end, "mixed keys")
  end)
end)
