require "spec.support.assertions"
local mx = require "mx"
local shell = require "spec.support.shell"

describe("mx.io.read_table", function()
  local scratch

  setup(function() scratch = shell.scratch() end)
  teardown(function() local _ <close> = scratch end)

  local function read(text, options) return mx.io.read_table(shell.write(scratch "table", text), options) end

  local function rows_of(t)
    local rows = {}
    for i, row in t:rows() do rows[i] = row end
    return rows
  end

  local function refuses(text, options, ...)
    assert.fails_with(function() read(text, options) end, "table_reading_spec.lua:", scratch "table", ...)
  end

  -- A file whose second column, x, has these cells.
  local function file_of(cells)
    local lines = { "n|x" }
    for i, cell in ipairs(cells) do lines[i + 1] = i .. "|" .. cell end
    return table.concat(lines, "\n")
  end

  -- False is a gap.
  local function gives(cells, type, values, options)
    local t, got = read(file_of(cells), options), {}
    for i, row in t:rows() do got[i] = row.x or row.x == false and "false" end
    assert.are.same({ type, values }, { t.types.x, got })
  end

  local function repeated(cell, count, ...)
    local cells = {}
    for i = 1, count do cells[i] = cell:format(i) end
    return table.move({ ... }, 1, select("#", ...), count + 1, cells)
  end

  local PEOPLE = {
    { id = "007", name = "Ada, B", age = 36, pay = 1234.5, since = "2024-01-31", ok = true },
    { id = "012", name = "Zo\u{eb}", pay = -0.25, since = "2023-02-01", ok = false },
  }
  for form, text in pairs {
    commas = 'id,name,age,pay,since,ok\n007,"Ada, B",36,1234.5,2024-01-31,true\n012,Zo\u{eb},,-0.25,2023-02-01,false\n',
    ["Excel's, in America"] = '\u{feff}Staff,,,,,\r\n,,,,,\r\nid,name,age,pay,since,ok\r\n007,"Ada, B",36,"$1,234.50 ",'
        .. "1/31/2024,TRUE\r\n,,,,,\r\n012,Zo\u{eb},#N/A,($0.25),2/1/2023,FALSE\r\n,,,,,\r\n,,,,,\r\n",
    ["Excel's, in Germany"] = "id;name;age;pay;since;ok\r007;Ada, B;36;1.234,50 \u{20ac};31.01.24;True\r"
        .. "012;Zo\u{eb};-;-0,25 \u{20ac};01.02.23;False",
    ["quotes everywhere"] = '"id","name","age","pay","since","ok"\n"007","Ada, B","36","1234.5","31 Jan 2024","true"\n'
        .. '"012","Zo\u{eb}","NA","-.25","1 Feb 2023","false"\n"","","","","",""\n',
    ["tabs and an empty column"] = "\tid\tname\tage\tpay\tsince\tok\n\t007\tAda, B\t36\t1 234.5\t2024/1/31\ttrue\n\n"
        .. "\t012\tZo\u{eb}\tnull\t\u{2212}0.25\t2023/2/1\tfalse\n",
    ["JSON Lines"] = '{"id": "007", "name": "Ada, B", "age": 36, "pay": 1234.5, "since": "2024-01-31", "ok":true}\r\n\n'
        .. '{"ok": false, "name": "Zo\\u00eb", "id": "012", "pay": -25e-2, "since": "2023-02-01T00:00:00Z"}',
    ["a JSON list"] = '[\n{"id": "007", "name": "Ada, B", "age": "36", "pay": "1234.5", "since": "Jan 31, 2024",\n'
        .. '"ok": "true"},\n{"id": "012", "name": "Zo\u{eb}", "age": null, "pay": "-0.25", "since": "2/1/23 0:00", '
        .. '"ok": "false"}]',
  } do
    it("reads " .. form, function()
      local t = read(text, form == "a JSON list" and { date_order = "mdy" } or nil)
      assert.are.same({ "id", "name", "age", "pay", "since", "ok" }, t.names)
      assert.are.same({ id = "text", name = "text", age = "integer", pay = "number", since = "date", ok = "boolean" },
        t.types)
      assert.are.same(PEOPLE, rows_of(t))
    end)
  end

  it("keeps every digit of a whole number", function()
    gives({ "9007199254740993", "-9223372036854775808" }, "integer", { 9007199254740993, math.mininteger })
    gives({ "9007199254740993", "" }, "text", { "9007199254740993", false })
    gives({ "123456789012345678901", "5" }, "text", { "123456789012345678901", "5" })
    gives(repeated("9%04d", 0, "02134", "90210"), "text", { "02134", "90210" })
    gives({ "+15551234567", "+15557654321" }, "text", { "+15551234567", "+15557654321" })
    gives({ "007", "8" }, "integer", { 7, 8 }, { types = { X = "integer" } })
    refuses(file_of { "9007199254740993", "1.5" }, nil, "line 2, column 2 ('x')", "rounded", "types = {x = 'text'}")
    refuses(file_of(repeated("%d", 40, "007")), nil, "line 42", "'007'", "types = {x = 'number'}")
    refuses(file_of { "1.5" }, { types = { x = "integer" } }, "line 2", "a whole number")
    refuses(file_of { "1e999" }, nil, "line 2", "float64")
  end)

  it("rounds a fraction as strtod does", function()
    math.randomseed(1)
    local cells, values = { "9007199254740993.0", "0.5000000000000000555", "4503599627370497.5" }, {}
    for i = 4, 3000 do cells[i] = ("%." .. math.random(1, 18) .. "f"):format(math.random() * 10 ^ math.random(0, 4)) end
    for i, cell in ipairs(cells) do values[i] = tonumber(cell) end
    gives(cells, "number", values)
  end)

  it("reads amounts", function()
    gives({ "$1,200", "-$5", "$-6", "($7)", "$ (8)", " $ - ", "9" }, "integer", { 1200, -5, -6, -7, -8, 0, 9 })
    gives({ "1 234,5 EUR", "EUR 2,25" }, "number", { 1234.5, 2.25 })
    gives({ "\u{20b9}12,34,567", "\u{20b9}1,000" }, "integer", { 1234567, 1000 })
    gives({ "1,200.50-", "6.00", "\u{2013}7", "$8.25-" }, "number", { -1200.5, 6, -7, -8.25 })
    gives({ "2-", "3-" }, "text", { "2-", "3-" })
    gives({ "\u{20ac}1,234" }, "integer", { 1234 })
    refuses(file_of { "250 \u{20ac}", "1.999 \u{20ac}" }, nil, "line 3", "decimal = ")
    gives({ "12.3%", "0", "0.5" }, "number", { 0.123, 0, 0.5 })
    refuses(file_of { "$5", "\u{20ac}6" }, nil, "line 3", "another currency than '$5'")
    refuses(file_of { "5%", "7" }, nil, "line 3", "percent sign")
  end)

  it("asks about a number with two readings", function()
    refuses(file_of { "1,234" }, nil, "'1,234'", "decimal = ")
    refuses("a;b\n1.234;5\n", nil, "'1.234'", "decimal = ")
    refuses(file_of { "1.5", "2.5", "3,5" }, nil, "line 4", "a decimal point")
    refuses(file_of { "170 180" }, nil, "one number or several", "thousands")
    gives({ "1,234" }, "integer", { 1234 }, { decimal = "." })
    gives({ "1,234", "0,5" }, "number", { 1.234, 0.5 })
    assert.are.same({ { a = 1234, b = 0.5 } }, rows_of(read "a;b\n1.234;0,5\n"))
    assert.are.same({ { a = 1.234, b = 0.5 } }, rows_of(read '{"a": 1.234, "b": "0,5"}'))
  end)

  it("reads dates in the usual spellings, as seconds in UTC", function()
    local DAY = 1709164800 -- By `date -ud 2024-02-29 +%s`.
    for cell, seconds in pairs {
      ["2024-02-29"] = 0, ["2024.2.29"] = 0, ["29/2/24"] = 0, ["02-29-2024"] = 0, ["29-FEB-24"] = 0, ["29feb2024"] = 0,
      ["Thursday, February 29th, 2024"] = 0, ["Feb. 29 2024"] = 0, ["2024\u{5e74}2\u{6708}29\u{65e5}"] = 0,
      ["2024-02-29T14:05:59.25"] = 50759.25, ["2/29/2024 12:05 AM"] = 300, ["29 Feb 2024, 2:05:00 pm"] = 50700,
      ["2024-02-29 00:30+01:00"] = -1800, ["Thu, 29 Feb 2024 01:00:00 -0530"] = 23400, ["2024-02-29 01:00 UTC"] = 3600,
      ["Thu Feb 29 01:00:00 2024"] = 3600, ["Thu Feb 29 01:00:00 +0100 2024"] = 0,
      ["29/Feb/2024:01:00:00 +0000"] = 3600,
      ["February 29, 2024 at 2 PM"] = 50400, ["29. 2. 2024"] = 0, ["29th of February 2024 1:00 a.m."] = 3600,
      ["2024/02/29 1:00:00 AM GMT+1"] = 0, ["2024-02-29 01:00 PST"] = 32400, ["2024-02-29 01:00:00 +0000 UTC"] = 3600,
    } do
      assert.are.same({ cell, DAY + seconds }, { cell, read(file_of { cell }):column "x":item() })
    end
    gives({ "20240229", "45351" }, "date", { "2024-02-29", "2024-02-29" }, { types = { x = "date" } })
    gives({ "1.2.10", "2.0.11" }, "text", { "1.2.10", "2.0.11" })
  end)

  it("agrees with the C library on the calendar", function()
    math.randomseed(2)
    local cells, seconds = {}, {}
    for i = 1, 500 do
      seconds[i] = math.random(-30000000000, 250000000000)
      cells[i] = os.date("!%Y-%m-%d %H:%M:%S", seconds[i])
    end
    gives(cells, "date", cells)
    assert.are.same(seconds, read(file_of(cells)):column "x":totable())
  end)

  it("asks about a date with two readings", function()
    refuses(file_of { "1/1/2024", "01/02/2024" }, nil, "line 3", "'01/02/2024'", "date_order = 'dmy' or 'mdy'")
    refuses(file_of { "24-01-05" }, nil, "date_order = 'dmy' or 'ymd'")
    refuses(file_of { "13/1/2024", "1/13/2024" }, nil, "line 3", "another order than '13/1/2024' on line 2")
    refuses(file_of { "13/1/2024" }, { date_order = "mdy" }, "line 2", "month first", "date_order")
    refuses(file_of { "13/1/55" }, nil, "century", "first_year")
    gives({ "13/1/55", "13/1/29" }, "date", { "1955-01-13", "2029-01-13" }, { first_year = 1930 })
    gives({ "01/02/2024" }, "date", { "2024-02-01" }, { date_order = "dmy" })
    gives({ "01/02/2024", "01/13/2024", "2024-03-04" }, "date", { "2024-01-02", "2024-01-13", "2024-03-04" })
    assert.are.same({ { a = "2024-02-01", b = "2024-02-13" } }, rows_of(read "a,b\n1/2/2024,13/2/2024\n"))
  end)

  it("lets no stray cell change a column", function()
    refuses(file_of { "1", "2", "twelve", "4" }, nil, "line 4, column 2 ('x')", "'twelve'", "missing",
      "types = {x = 'text'}")
    refuses(file_of(repeated("%d", 5000, "#DIV/0!")), nil, "line 5002", "#DIV/0!")
    refuses(file_of { "2024-01-31", "2024-02-30", "2024-03-01" }, nil, "line 3", "not a date")
    refuses(file_of { "2024-01-31", "45322", "2024-03-01" }, nil, "line 3", "45322")
    refuses(file_of { "true", "maybe", "false" }, nil, "line 3", "not true or false")
    gives({ "1", "Twelve", "-999" }, "integer", { 1, false, false }, { missing = { "twelve", "-999" } })
    gives({ "1", "2", "3+" }, "text", { "1", "2", "3+" }, { types = { [2] = "text" } })
    local tickets = { "101", "102", "103", "104", "105", "A/5 1", "PC 2", "PC 3", "SO 4" }
    gives(tickets, "text", tickets)
    gives({ "Jaws", "1984", "Alien" }, "text", { "Jaws", "1984", "Alien" })
  end)

  it("reads a column of more texts than it looks up", function()
    local t = read(file_of(repeated("n%d", 20000, "n1", "N/A", "n20000")))
    assert.are.same({ "n20000", "n1", "", "n20000" }, { table.unpack(t:column "x", 20000) })
    assert.equal(20000, t:select "x":describe():row(1).distinct)
  end)

  it("takes for a gap in text only what is no name or answer", function()
    gives({ "None", "Nan", "-", "N/A", "NA", "NULL", "" }, "text", { "None", "Nan", "-", false, false, false, false })
    gives({ "US", "NA" }, "text", { "US", "NA" })
    gives({ "x", "N/A" }, "text", { "x", "N/A" }, { types = { x = "text" } })
    gives({ "", "NA" }, "number", { false, false })
  end)

  it("finds a header above words, and gives each column a name of its own", function()
    assert.are.same({ { colour = "red", size = "S" } }, rows_of(read "Stock\n\ncolour,size\nred,S\n"))
    assert.are.same({ "colour", "size", "note" }, read "colour,size,note\nred,S,torn\nblue,M,\ngreen,L,\n".names)
    assert.are.same({ "a", "b" }, read "a,b\nx,\n1,\n".names)
    assert.are.same({ "a", "b", "c", "d" }, read "By,Ada\na,b,c,d\ne,f,g,h\n".names)
    refuses("Stock, by size\n\ncolour,size\nred,S\n", nil, "line 1 may be the header or a title", "or else 2")
    refuses("red,S\nblue,M\nred,L\n", nil, "line 1", "header = true or false")
    assert.are.same({ "column1", "column2" }, read "2024-01-31,5\n2024-02-01,6\n".names)
    assert.are.same({ "column1", "a", "a_3", "a_2" }, read ",a,a,a_2\n0,1,2,3\n".names)
    assert.are.same({ { b = 2 } }, rows_of(read("a,b,c\n1,2,01/02/2024\n", { columns = { "B" } })))
    assert.are.same({ 0, { "a", "b" } }, { #read "a,b\n", read "a,b\n".names })
  end)

  it("takes years for names above other numbers", function()
    assert.are.same({ "land", "2019", "2020" }, read "land,2019,2020\nUK,1.5,2\nFR,3,4\n".names)
    assert.equal(2, #read "Ada,1990,2020\nBo,1985,2019\n")
    refuses("land,2019\nUK,1.5\nFR,3\n", nil, "header = true or false")
  end)

  it("types the columns of an export that quotes every name", function()
    for _, text in ipairs {
      '"day";"n";\n"31.01.2024";"5";\n',
      '"day","who","n",\n"2024-01-31","Ada","5",\n',
      '"","day","n"\n"1","2024-01-31",5\n', -- R's write.csv.
    } do
      local types = read(text).types
      assert.are.same({ "date", "integer" }, { types.day, types.n })
    end
  end)

  it("takes no rule, note or total for a sample", function()
    assert.are.same({ { a = 1, b = 2 } }, rows_of(read "a,b\n,-\n1,2\n"))
    assert.are.same({ { a = "x", b = 2 }, { a = "y", b = 3 } }, rows_of(read "|a|b|\n|---|--:|\n|x|2|\n|y|3|\n"))
    local top = "a,b,c\nx,1,5\ny,2,\nz,4,6\n"
    for footer, lines in pairs {
      [',,\n"By us, in May",,\nprovisional,,\n'] = 2, ["Source: ONS,,\n"] = 1, ["\nAs of May\n"] = 1,
      ["Summe,,11\n"] = 1, [",7,\n"] = 1, ["Total,7,11\n,,\nBy us,,\n"] = 2,
    } do
      refuses(top .. footer, nil, "skip_footer")
      assert.equal(3, #read(top .. footer, { skip_footer = lines }))
    end
    for _, last in ipairs { "w,7,1\n", "w,,\n", "Sum 41,1,1\n" } do assert.equal(4, #read(top .. last)) end
    assert.equal(2, #read 'n,text\n1,a\n2,"b\n\nc"\n')
  end)

  it("refuses rows that do not fit, and asks about a blank line in a lone column", function()
    refuses("a,b\n1,2\n3\n4,5\n", nil, "line 3", "expected 2 cells")
    refuses("a,b\n1,2\n3,4\n5,6,7\n8,9\n", nil, "line 4", "only 2 columns")
    refuses("a\n1\n\n2\n", nil, "line 3", "skip_empty")
    refuses("a,b\n1,2\n", { types = { c = "text" } }, "no column 'c'")
    assert.equal(3, #read("a,b\n1,2\n,\n3,4\n", { skip_empty = false }))
    assert.fails_with(function() read("a", { types = { a = "float" } }) end, "read_table", "'number'", "types")
  end)

  it("keeps JSON's own types, and names the line of what is no JSON", function()
    local t = read '{"zip": "12345", "n": 1, "tags": ["a", {"b": "]"}] }\n{"zip": "54321", "late": "2.0"}'
    assert.are.same({ { zip = "12345", n = 1, tags = '["a", {"b": "]"}]' }, { zip = "54321", late = 2 } }, rows_of(t))
    for _, line in ipairs { '{"a":1', '{"a":x}', '{"a":1,}', "[1]", '{"a":"\\u0000"}', '{"a":1,"a":2}', '{"a":[1' } do
      refuses('{"a": 1}\n' .. line, nil, "line 2")
    end
    local sparse = {}
    for i = 1, 5000 do sparse[i] = ('{"k%d":1}'):format(i) end
    refuses(table.concat(sparse), nil, "too sparse")
  end)
end)
