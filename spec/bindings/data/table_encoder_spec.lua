require "spec.support.assertions"
local mx = require "mx"
local shell = require "spec.support.shell"
local nd, Table, TableEncoder = mx.nd, mx.io.Table, mx.data.TableEncoder

local NAN = 0 / 0

describe("mx.data.TableEncoder", function()
  local train = Table {
    { "id", { 1, 2, 3, 4 } },
    { "age", { 10, NAN, 20, 60 } },
    { "kids", { "2", "3+", "3+", "01" } },
    { "city", { "Z\u{fc}rich", "cork", "Cork", "Cork" } },
    { "same", { 7, 7, 7, 7 } },
    { "left", { "yes", "no", "No ", "no" } },
  }
  local encoder = TableEncoder(train, { label = "left", drop = { "id" } })
  local SCALE = math.sqrt((17.5 ^ 2 + 2 * 7.5 ^ 2 + 32.5 ^ 2) / 4) -- Of 10, 20, 20 and 60, about 27.5.

  it("fills, scales and numbers as the training table says", function()
    assert.are.same({ "age", "age: missing", "kids=01", "kids=2", "kids=3+", "city=Cork", "city=Z\u{fc}rich" },
      encoder.feature_names)
    assert.are.same({ "classification", { "no", "yes" }, 2 }, { encoder.task, encoder.classes, encoder.num_outputs })
    local features, labels = table.unpack(encoder:dataset(train:head(2)).arrays)
    assert.close({ { -17.5 / SCALE, 0, 0, 1, 0, 0, 1 }, { -7.5 / SCALE, 1, 0, 0, 1, 1, 0 } }, features)
    assert.are.same({ 1, 0 }, labels:totable())
    assert.are.same({ 0, 7 }, { table.unpack(encoder:dataset(train:head(0)).arrays[1].shape) })
  end)

  it("takes columns in any order, case and type, and levels that it has not seen", function()
    local other = Table { { "CITY", { "Z\u{dc}RICH", "Porto" } }, { "Kids", { 1, 5 } }, { "Age", { "060", "n/a" } } }
    local parts = encoder:dataset(other).arrays
    assert.close({ { 32.5 / SCALE, 0, 1, 0, 0, 0, 1 }, { -7.5 / SCALE, 1, 0, 0, 0, 0, 0 } }, parts[1])
    assert.equal(1, #parts)
    local empty = Table { city = { NAN }, kids = { NAN }, age = { NAN }, left = { NAN } }
    assert.close({ { -7.5 / SCALE, 1, 0, 0, 0, 0, 0 } }, encoder:dataset(empty).arrays[1])
    assert.equal(1, #encoder:dataset(empty).arrays)
  end)

  it("gives a row the same features whatever else its file holds", function()
    local scratch <close> = shell.scratch()
    local function read(cells, options)
      return mx.io.read_table(shell.write(scratch "t.csv", "n,x\n1," .. table.concat(cells, "\n1,")), options)
    end
    for _, cells in ipairs {
      { "NA", "US", "", "FR" }, { "007", "7", "07", "a", "b", "c", "d" }, { "true", "1", "a", "b", "c" },
    } do
      local own = TableEncoder(read(cells))
      local all = own:features(read(cells)):totable()
      for row, cell in ipairs(cells) do assert.are.same({ all[row] }, own:features(read { cell }):totable()) end
    end
    local codes = TableEncoder(read { "1.0", "2.0", "" }, { categories = "x" })
    assert.are.same({ { 1, 0, 0 }, { 0, 0, 0 }, { 0, 0, 1 }, { 0, 0, 0 } },
      codes:features(read { "1", "a", "None", "b" }):totable())
    local versions = TableEncoder(read { "1.1", "1.10", "NA", "US", "b" })
    assert.fails_with(function() versions:features(read { "1.10" }) end, "'1.1' or '1.10'", "types")
    assert.fails_with(function() versions:features(read { "NA", "" }) end, "'NA'", "types")
    TableEncoder(read({ "1", "-999", "3", "2" }, { missing = { "-999", "unknown" } })):save(scratch "e.json")
    for _, cell in ipairs { "-999", "unknown" } do
      assert.are.same({ { 0, 1 } }, TableEncoder.load(scratch "e.json"):features(read { cell }):totable())
    end
  end)

  it("trains one logit for two classes", function()
    local net = mx.nn.Sequential { mx.nn.Dense(1) }
    mx.fit(net, encoder:dataset(train), { epochs = 10, learning_rate = 0.3, verbose = false })
    assert.are.same({ "yes", "no", "no", "no" }, encoder:decode(mx.predict(net, encoder:dataset(train))))
  end)

  it("names what it cannot encode", function()
    assert.fails_with(function() encoder:dataset(train:drop "city") end, "no column 'city'")
    assert.fails_with(function() encoder:features(train:with("age", { "1", "old", "", "" })) end, "'age'", "'old'")
    assert.fails_with(function() encoder:features(train:with("age", { 1, 2, 3, 4 }, "date")) end, "'age'", "got dates")
    assert.fails_with(function() encoder:features(train:with("age", { 1, 2, math.huge, 4 })) end, "'age'", "row 3")
    assert.fails_with(function() encoder:dataset(train:with("left", { "no", "", "no", "no" })) end, "row 2 has no")
    assert.fails_with(function() encoder:dataset(train:with("left", { "no", "no", "hm", "no" })) end, "row 3", "'hm'")
    assert.fails_with(function() TableEncoder(train, { label = "lef" }) end, "did you mean 'left'")
    assert.fails_with(function() TableEncoder(train, { label = "same" }) end, "two different values")
    assert.fails_with(function() encoder:decode(nd.zeros { 2, 3 }) end, "(rows, 2)", "(2, 3)")
    assert.fails_with(function() encoder:decode(nd.array { { 0, 1 }, { NAN, 0 } }) end, "row 2", "NaN")
  end)

  it("pools rare levels, passes over ids, and gives a date its place in the week and year", function()
    local names, kinds, days = {}, {}, {}
    for i = 1, 400 do names[i], kinds[i], days[i] = "n" .. i, "k" .. math.floor(math.log(i, 2)), i * 86400 end
    local t = Table { { "name", names }, { "kind", kinds }, { "day", days, "date" } }
    local pooled = TableEncoder(t, { max_levels = 2 })
    assert.are.same({ "kind=k7", "kind=k8", "kind: other", "day", "day: sine of year", "day: cosine of year",
      "day: sine of week", "day: cosine of week" }, pooled.feature_names)
    local row = pooled:features(Table { { "kind", { "new" } }, { "day", { "1970-01-08" } } })[1]
    local angle = 2 * math.pi * 7 / 365.2425
    assert.close({ 0, 0, 1, (7 - 200.5) / math.sqrt((400 ^ 2 - 1) / 12), math.sin(angle), math.cos(angle), 0, 1 }, row)
  end)

  it("decodes logits, classes and quantities", function()
    assert.are.same({ "yes", "no" }, encoder:decode(nd.array { { 0, 2 }, { 1, -1 } }))
    assert.are.same({ "yes", "no" }, encoder:decode(nd.array { { 0.5 }, { -3 } }))
    assert.are.same({ "yes", "no", "no", "no" }, encoder:decode(encoder:dataset(train).arrays[2]))
    assert.close({ { 0.25, 0.75 } }, encoder:probabilities(nd.array { { math.log(3) } }))
    local flags = TableEncoder(train:with("left", { true, false, true, true }), { label = "left" })
    assert.are.same({ false, true }, flags:decode(nd.array { { 1, 0 }, { 0, 1 } }))
    local prices = train:with("price", { 1e5, 3e5, 2e5, 6e5 })
    local regression = TableEncoder(prices, { label = "price" })
    local labels = regression:dataset(prices).arrays[2]
    assert.close({ 0, 1 }, { labels:mean():item(), labels:square():mean():item() })
    assert.close({ 1e5, 3e5, 2e5, 6e5 }, regression:decode(labels:reshape { 4, 1 }))
    assert.equal(4, TableEncoder(prices, { label = "price", task = "classification" }).num_outputs)
  end)

  it("is saved with a version, and mx.fit knows it from another", function()
    local scratch <close> = shell.scratch()
    encoder:save(scratch "encoder.json")
    local loaded, text = TableEncoder.load(scratch "encoder.json"), shell.read(scratch "encoder.json")
    assert.are.same(encoder:features(train):totable(), loaded:features(train):totable())
    assert.are.same(encoder.classes, loaded.classes)
    local function fit(other)
      return mx.fit(mx.nn.Dense(2), encoder:dataset(train), { validation = other:dataset(train), verbose = false })
    end
    assert.equal(1, #fit(loaded))
    assert.fails_with(function() fit(TableEncoder(train:head(3), { label = "left", drop = "id" })) end,
      "different encoders")
    for message, changed in pairs {
      ["version 2"] = text:gsub('"version": 1', '"version": 2'),
      damaged = text:gsub('"scale"', '"x"'),
      ["no JSON"] = text:sub(1, 99),
    } do
      assert.fails_with(function() TableEncoder.load(shell.write(scratch "bad.json", changed)) end, "bad.json", message)
    end
  end)
end)

describe("predict_from_table.lua", function()
  local function run(scratch, ...)
    local script = "scripts/predict_from_table.lua"
    local result = shell.run { shell.mxlua, script, "--epochs=6", "--output", scratch.path, ... }
    assert(result.status == 0, result.err)
    return result.out, mx.io.read_table(scratch "predictions.csv")
  end

  it("goes from an untidy file to saved predictions", function()
    local scratch <close> = shell.scratch()
    local out, predictions = run(scratch)
    assert.is_true(tonumber(out:match "AUC ([%d.]+)") > 0.9, out)
    assert.are.same({ 40, "00801", "text" }, { #predictions, predictions:row(1).ID, predictions.types.prediction })
    assert.is_true(predictions:column "probability":min():item() >= 0.5)
  end)

  it("predicts a quantity in its own units", function()
    local scratch <close> = shell.scratch()
    local _, predictions = run(scratch, "--label=yearly_bill", "--drop=id,left")
    assert.is_true((predictions:column "prediction" - predictions:column "yearly_bill"):abs():mean():item() < 150)
  end)
end)
