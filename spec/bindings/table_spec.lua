require "spec.support.assertions"
local mx = require "mx"
local shell = require "spec.support.shell"
local nd, Table = mx.nd, mx.io.Table

local NAN = 0 / 0

local function rows_of(t)
  local rows = {}
  for i, row in t:rows() do rows[i] = row end
  return rows
end

local function people()
  return Table {
    { "name", { "Ada", "\u{6771}\u{4eac}", "", "Ada" } },
    { "Age", { 36, nil, 5, 10 } },
    { "pay", nd.array({ 1234.5, 0.25, 100000000, NAN }, { dtype = "float64" }) },
    { "since", { "31 Jan 2024", "", "1970-01-02", "1969-12-31" }, "date" },
    { "ok", { true, false, true, true } },
  }
end

describe("a table", function()
  it("gives copies of its columns, by name in any case", function()
    local t = people()
    assert.are.same({ 4, { "Ada", "\u{6771}\u{4eac}", "", "Ada" } }, { #t, t:column "NAME" })
    assert.close({ 36, NAN, 5, 10 }, t:column "age")
    assert.close({ 1706659200, NAN, 86400, -86400 }, t:column(4), 0)
    assert.are.same({ "float64", "int64", "int64" },
      { t:column "age".dtype, t:column "ok".dtype, t:head(1):column "age".dtype })
    t:column "pay"[1] = 0
    assert.are.same({ name = "Ada", Age = 36, pay = 1234.5, since = "2024-01-31", ok = true }, t:row(1))
    assert.are.same({ 1 }, Table { ["Gr\u{f6}\u{df}e"] = { 1 } }:column "GRO\u{308}\u{df}E":totable())
    assert.are.same({ 1 }, Table { ["Start\u{a0}Day"] = { 1 } }:column "start_day":totable())
    assert.fails_with(function() t:column "agee" end, "did you mean 'Age'")
    assert.fails_with(function() return t.pay end, 'column "pay"')
    assert.fails_with(function() t.column "pay" end, "colon")
  end)

  it("selects rows and columns, and adds one", function()
    local t = people()
    assert.are.same({ { "ok", "name" }, { "name", "pay", "since" } },
      { t:select("OK", 1).names, t:drop { "age", "ok" }.names })
    assert.are.same({ 10, 36, 10 }, t:take { 4, 1, 4 }:column "age":totable())
    assert.are.same({ 36, 10 }, t:filter(function(row) return row.name == "Ada" end):column "age":totable())
    assert.are.same({ 36, 10 }, t:filter(t:column "age":gt(5)):column "age":totable())
    assert.are.same({}, t:filter(function() end):column "name")
    assert.are.same({ 1, 1, 1, 1 }, t:with("p", nd.ones { 4, 1 }):column "p":totable())
    assert.are.same({ "text", "integer" }, { t:with("Age", { 1, 2, 3, 4 }, "text").types.Age, t.types.Age })
    assert.fails_with(function() t:take { 5 } end, "from 1 to 4")
    assert.fails_with(function() t:with("p", { 1 }) end, "'name' has 4 rows, but 'p' has 1")
    assert.fails_with(function() t:with("p", nd.ones { 4, 2 }) end, "one value for each row")
    assert.fails_with(function() Table { a = { 1, "x" } } end, "column 'a'", "'x' in row 2")
    assert.fails_with(function() Table { a = { (1 << 53) + 1, NAN } } end, "rounded")
    assert.fails_with(function() Table { { "a", { "x" }, "date" } } end, "column 'a'", "expected a date, got 'x'")
  end)

  it("splits by a seed, and in proportion within each stratum", function()
    local ids, kinds = {}, {}
    for i = 1, 100 do ids[i], kinds[i] = i, i % 10 == 0 and "rare" or "usual" end
    local t, seen = Table { id = ids, kind = kinds }, {}
    for seed = 1, 5 do
      local train, test = t:split(0.2, { seed = seed, stratify = "kind" })
      assert.are.same({ 80, 2 }, { #train, #test:filter(function(row) return row.kind == "rare" end) })
      assert.are.same(ids, nd.concat(train:column "id", test:column "id", { dim = 0 }):sort():totable())
      assert.are.same(rows_of(train), rows_of((t:split(0.2, { seed = seed, stratify = "kind" }))))
      local key = table.concat(test:column "id":totable(), " ")
      assert.is_nil(seen[key])
      seen[key] = true
    end
  end)

  it("describes its columns", function()
    local rows = rows_of(people():describe())
    assert.are.same(
      { name = "name", type = "text", missing = 1, distinct = 2, values = "Ada (2), \u{6771}\u{4eac} (1)" }, rows[1])
    local age = rows[2]
    assert.close({ 1, 3, 17, math.sqrt(277), 5, 10, 36 },
      { age.missing, age.distinct, age.mean, age.std, age.min, age.median, age.max })
    assert.are.same({ "1969-12-31 to 2024-01-31", "true (3), false (1)" }, { rows[4].values, rows[5].values })
  end)

  it("prints aligned by display width, with nothing for a terminal or a browser to act on", function()
    assert.equal(table.concat({
      "   name      Age           pay  since       ok",
      "   text  integer        number  date        boolean",
      "1  Ada        36       1234.50  2024-01-31  true",
      "2  \u{6771}\u{4eac}                   0.25              false",
      "3              5  100000000.00  1970-01-02  true",
      "4  Ada        10                1969-12-31  true",
      "<Table of 4 rows, 5 columns>",
    }, "\n"), tostring(people()))
    local hostile = Table { ["<b>"] = { "a\n\27[2J\u{202e}", "<script>&\"", ("x"):rep(99) } }
    assert.matches("a\\n\\x1b[2J\\u{202e}", tostring(hostile), 1, true)
    assert.matches(" " .. ("x"):rep(39) .. "\u{2026}\n", tostring(hostile), 1, true)
    local html = getmetatable(hostile).__display(hostile)["text/html"]
    assert.matches("&lt;b&gt;.*&lt;script&gt;&amp;&quot;", html)
    local long = tostring(Table { n = nd.arange(1000000, { dtype = "int32" }) })
    assert.matches("\n +5 +4\n +\u{2026} +\u{2026}\n 999996 +999995\n.*1,000,000 rows, 1 column>$", long)
  end)

  it("is saved so that it reads back the same", function()
    local scratch <close> = shell.scratch()
    local texts = { "=1+1", "+x", "-5", "@a", "'=b", ' "a", b; c ', "two\nlines", "# c", "N/A", "" }
    for _, t in ipairs {
      people(),
      Table { ["=name"] = texts, n = { 1, 2, 3, 4, 5, 6, 7, 8, 9, NAN } },
      Table { { "zip", { "12345", "54321" } }, { "flag", { "true", "NA" } }, { "x", { 0.1 + 0.2, -math.huge } } },
      Table { zip = { "12345", "" } },
      Table { ["town, county"] = { "Cork, Munster" }, ["tag; note"] = { "new; large" } },
      Table { n = nd.arange(5000, { dtype = "int32" }) },
      Table { words = { "1 2", "3 4 x" } },
      Table { { "at", { 0.25, 86400 }, "date" }, { "id", { math.maxinteger, 1 } }, { "x", { 1.234, 2.0 } } },
    } do
      for _, name in ipairs { "t.csv", "t.tsv.gz" } do
        t:save(scratch(name))
        local back = mx.io.read_table(scratch(name))
        assert.are.same({ t.names, t.types, rows_of(t) }, { back.names, back.types, rows_of(back) })
      end
    end
    Table { { "id", { "007", "=A1" } }, { "n", { -1, 2 } } }:save(scratch "t.csv")
    assert.equal("id,n\n007,-1\n'=A1,2\n", shell.read(scratch "t.csv"))
    assert.fails_with(function() people():save(scratch "t.xlsx") end, "another format")
  end)
end)
