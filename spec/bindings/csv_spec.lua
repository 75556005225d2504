require "spec.support.assertions"
local mx = require "mx"
local shell = require "spec.support.shell"

describe("mx.io.read_csv", function()
  local scratch

  setup(function() scratch = shell.scratch() end)
  teardown(function() local _ <close> = scratch end)

  local function read(text, options) return mx.io.read_csv(shell.write(scratch "table.csv", text), options) end

  local function gives(text, options, values, names)
    local array, got_names = read(text, options)
    assert.close(values, array)
    assert.are.same(names, got_names)
  end

  local function refuses(text, options, ...)
    assert.fails_with(function() read(text, options) end, "csv_spec.lua:", scratch "table.csv", ...)
  end

  local NAN, VALUES, NAMES = 0 / 0, { { 1.5, -2, 1234.25 }, { 4, 0.05, 6 } }, { "a", "b c", "d" }

  for form, text in pairs {
    ["commas"] = "a,b c,d\n1.5,-2,1234.25\n4,5.0E-02,6\n",
    ["a byte-order mark, CRLF and no last newline"] = "\u{feff}a,b c,d\r\n1.5,-2,1234.25\r\n4,.05,6",
    ["CR alone"] = "a,b c,d\r1.5,-2,1234.25\r4,.05,6\r",
    ["quotes and thousands"] = '"a","b c","d"\n"1.5","-2","1,234.25"\n"4","5%","+6"\n',
    ["tabs"] = "a\tb c\td\n1.5\t-2\t1,234.25\n4\t0.05\t6\n",
    ["semicolons and decimal commas"] = "a;b c;d\n1,5;\u{2212}2;1.234,25\n4;0,05;6\n",
    ["semicolons and decimal points"] = "a;b c;d\n1.5;-2;1'234.25\n4;0.05;6\n",
    ["commas and quoted decimal commas"] = 'a,b c,d\n"1,5",-2,"1\u{a0}234,25"\n4,"5 %",6\n',
    ["bars and padding"] = " a | b c | d \n 1.5 | -2 | 1234.25\n4 | 0.05 | 6\n",
    ["runs of spaces"] = 'a   "b c"  d\n1.5  -2    1234.25\n  4  0.05  6\n',
    ["Excel's sep line"] = "sep=;\na;b c;d\n1,5;-2;1234,25\n4;0,05;6\n",
    ["titles and blank rows"] = "Sales, by region; final\nYear,2024\n\na,b c,d\n\n1.5,-2,1234.25\n,,\n4,0.05,6\n \n",
    ["a row of units"] = "a,b c,d\n-,kg,kg\n1.5,-2,1234.25\n4,0.05,6\n",
    ["a padded title"] = "Sales,,\n,,\na,b c,d\n1.5,-2,1234.25\n4,0.05,6\n",
    ["empty columns at both edges"] = ",a,b c,d,\n,1.5,-2,1234.25,\n,4,0.05,6,\n",
    ["NumPy's header"] = "# a,b c,d\n1.5,-2,1234.25\n4,0.05,6\n",
    ["gzip"] = shell.run({ "gzip" }, "a,b c,d\n1.5,-2,1234.25\n4,0.05,6\n").out,
  } do
    it("reads " .. form, function() gives(text, nil, VALUES, NAMES) end)
  end

  it("gives no names without a header", function()
    gives("\u{feff}1,2\n3,4\n", nil, { { 1, 2 }, { 3, 4 } })
    gives("A title\n\n1.5;2;3\n", nil, { { 1.5, 2, 3 } })
    gives("1,5;2,5\n3,5;4,5\n", nil, { { 1.5, 2.5 }, { 3.5, 4.5 } })
    gives("7\n8\n", nil, { { 7 }, { 8 } })
  end)

  it("reads one column, and a header alone", function()
    gives("My data\nx y\n1 000\n2.5\n", nil, { { 1000 }, { 2.5 } }, { "x y" })
    local array, names = read "a,b\n"
    assert.are.same({ 0, 2, { "a", "b" } }, { array.shape[1], array.shape[2], names })
  end)

  it("reads empty cells as NaN, or as told", function()
    gives("1,2,\nNA,,#N/A\n4,5,6\n", nil, { { 1, 2, NAN }, { NAN, NAN, NAN }, { 4, 5, 6 } })
    gives("a,b,c\n,,3\n1,2,3\n", { missing = -1.5 }, { { -1.5, -1.5, 3 }, { 1, 2, 3 } }, { "a", "b", "c" })
    gives(",x\n0,TRUE\n1,false\n", nil, { { 0, 1 }, { 1, 0 } }, { "", "x" })
  end)

  local people = 'name,Age,note,kind\nAda,36,"a, ""b""\nc",x\nBo,5,,y\nCy,7,d;e,x\n'

  it("chooses columns by name or position, and numbers categories", function()
    gives(people, { columns = { "age", 2 } }, { { 36, 36 }, { 5, 5 }, { 7, 7 } }, { "Age", "Age" })
    local array, _, levels = read(people, { columns = { "kind", "Age" }, categories = { "kind" } })
    assert.are.same({ { { 0, 36 }, { 1, 5 }, { 0, 7 } }, { kind = { "x", "y" } } }, { array:totable(), levels })
    refuses(people, { columns = { "Agee" } }, "no column 'Agee'", "did you mean 'Age'")
    refuses(people, { columns = { 0 } }, "from 1 to 4")
    refuses("a,a\n1,2\n", { columns = { "a" } }, "several")
    refuses("1,2\n", { columns = { "a" } }, "no header")
  end)

  it("reads integers exactly", function()
    local array = read("20000001,9007199254740993\n1e3,-2.0\n", { dtype = "int64" })
    assert.are.same({ { 20000001, 9007199254740993 }, { 1000, -2 } }, array:totable())
    refuses("1,2\n3,256\n", { dtype = "uint8" }, "line 2, column 2", "uint8", "256")
    refuses("1,2.5\n", { dtype = "int32" }, "line 1, column 2", "2.5")
    refuses("1,2\n,3\n", { dtype = "int32" }, "line 2, column 1", "missing")
  end)

  it("names the line, column and cause", function()
    refuses(people, nil, "line 2, column 1 ('name')", "got 'Ada'", "columns")
    refuses(people .. "Di,old,,x\n", { columns = { "Age" } }, "line 6, column 2 ('Age')", "got 'old'")
    refuses("1,x,3\n4,5,6\n7,8,9\n", nil, "line 1, column 2", "header")
    refuses("a,b,c\n1,x,3\n4,5,6\n7,8,9\n", nil, "line 2, column 2 ('b')")
    refuses("1,2,3\n4,5,6\n7,8\n", nil, "line 3", "expected 3 cells, got 2")
    refuses("1\n2,3,4\n5,6,7\n", nil, "line 2, column 2")
    refuses("1,2\n3,4,5\n6,7,8\n", nil, "line 2, column 3")
    refuses("a,b\n1,2\n3,4,5\n", nil, "line 3, column 3", "only 2 columns")
    refuses('a,b\n1,"2\n3,4\n', nil, "line 2", "never closed")
    refuses('1,"' .. ("x"):rep(2 << 20), nil, "line 1", "1 MiB")
    refuses("\n,\n", nil, "no cells")
    refuses("\xff\xfea\0,\0b\0", nil, "UTF-16")
    assert.fails_with(function() read("1", { separator = "::" }) end, "read_csv", "one character", "::")
  end)

  it("does not guess between two readings", function()
    refuses("a;b\n1.234;5\n", nil, "line 2, column 1", "1.234", "decimal")
    gives("a;b\n1.234;5\n", { decimal = "," }, { { 1234, 5 } }, { "a", "b" })
    gives("a;b\n1.234;0.5\n", nil, { { 1.234, 0.5 } }, { "a", "b" })
    refuses("a;b\n1,5;2.5\n", nil, "line 2, column 2", "decimal comma")
    refuses("x\n1,5\n2,5\n", nil, "line 2", "one number or two")
    gives("x\n1,5\n2,5\n", { decimal = "," }, { { 1.5 }, { 2.5 } }, { "x" })
    refuses("id,2020\n1,2\n3,4\n", nil, "line 1, column 1", "header")
    gives("id,2020\n1,2\n3,4\n", { header = true }, { { 1, 2 }, { 3, 4 } }, { "id", "2020" })
    gives("9,9\n1,2\n", { skip_rows = 1 }, { { 1, 2 } })
  end)

  it("gives one result for random tables in random dress", function()
    math.randomseed(7)
    local function any(list) return list[math.random(#list)] end
    for _ = 1, 150 do
      local separator, newline, quote = any { ",", ";", "\t" }, any { "\n", "\r\n" }, any { "", '"' }
      local decimal, width = separator == "," and "." or any { ".", "," }, math.random(2, 5)
      local values, names, lines = {}, any { false, {} } or nil, { any { "", "Results" .. newline } }
      for column = 1, names and width or 0 do names[column] = "c" .. column end
      lines[2] = names and table.concat(names, separator) or ""
      for row = 1, math.random(2, 80) do
        local cells = {}
        values[row] = {}
        for column = 1, width do
          values[row][column] = math.random(-9999, 9999) / 4
          cells[column] = quote .. ("%.2f"):format(values[row][column]):gsub("%.", decimal) .. quote
        end
        lines[#lines + 1] = table.concat(cells, separator) .. any { "", "", newline }
      end
      gives(table.concat(lines, newline), nil, values, names)
    end
  end)
end)
