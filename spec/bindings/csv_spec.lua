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
    ["titles and blank rows"] = "Sales, by region; final\nYear,2024\n\na,b c,d\n\n1.5,-2,1234.25\n\n4,0.05,6\n \n",
    ["CR CR LF"] = "a,b c,d\r\r\n1.5,-2,1234.25\r\r\n4,.05,6\r\r\n",
    ["groups above the names"] = "Sizes,,Cost\na,b c,d\n1.5,-2,1234.25\n4,0.05,6\n",
    ["padded notes"] = "Year,2024,\nBy,Ada,\n,,\na,b c,d\n1.5,-2,1234.25\n4,0.05,6\n",
    ["a title that is as wide"] = "Sales, by region, final\n\na,b c,d\n1.5,-2,1234.25\n4,0.05,6\n",
    ["comments"] = "# one, two, three\n#\na,b c,d\n1.5,-2,1234.25\n4,0.05,6\n",
    ["thousands after spaces"] = "a;b c;d\n1,5;-2;1 234,25\n4;0,05;6\n",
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
    gives("A title,,\n,,\n1.5,2,3\n", nil, { { 1.5, 2, 3 } })
    gives("7\n8\n", nil, { { 7 }, { 8 } })
  end)

  it("reads one column, and a header alone", function()
    gives("My data\n\nx y\n1 000\n2.5\n", nil, { { 1000 }, { 2.5 } }, { "x y" })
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

  it("takes a quote as special only at the start of a cell, as Python's csv module does", function()
    for _, separator in ipairs { ",", "\t" } do
      local text = 'text,label\n"Jaws" is good,1\nplain,0\nsaw "Alien",1\n5" disk,0\n"a ""b""",1\n'
      local array, _, levels = read(text:gsub(",", separator), { categories = { "text" } })
      assert.are.same({ "Jaws is good", "plain", 'saw "Alien"', '5" disk', 'a "b"' }, levels.text)
      assert.are.same({ { 0, 1 }, { 1, 0 }, { 2, 1 }, { 3, 0 }, { 4, 1 } }, array:totable())
    end
  end)

  it("lets no stray quote swallow rows", function()
    local closed_late, closed_well = 't,y\n"Jaws,1\nplain,0\nsaw "Alien",1\n', 't\ty\n"Jaws\t1\nplain\t0\nsize 5"\t1\n'
    for _, text in ipairs { closed_late, closed_well, 't;y\n"Jaws;1\nplain;0\nlast;1\n' } do
      refuses(text, { columns = { "y" } }, "line 2", "quote = ")
      gives(text, { columns = { "y" }, quote = false }, { { 1 }, { 0 }, { 1 } }, { "y" })
    end
    gives(closed_well, { columns = { "y" }, quote = true }, { { 1 } }, { "y" })
  end)

  it("takes the first row that spans the table for the header, and drops no later one", function()
    local text = "colour,size,note\nred,S,\nblue,M,\nred,L,torn\nblue,S,\nred,M,\nblue,L,\n"
    local values = { { 0, 0 }, { 1, 1 }, { 0, 2 }, { 1, 0 }, { 0, 1 }, { 1, 2 } }
    for _, title in ipairs { "", "Stock\n", "Stock,,\n,,\n" } do
      gives(title .. text, { header = true, columns = { 1, 2 }, categories = { 1, 2 } }, values, { "colour", "size" })
      local names = { "colour", "size" }
      gives(title .. text, { columns = names, categories = names }, values, names)
    end
    gives("a,b,\nx,y,\nx,z,note\n", { header = true, columns = { 2 }, categories = { 2 } }, { { 0 }, { 1 } }, { "b" })
    gives("a,,c\n1,2,3\n", { header = true }, { { 1, 2, 3 } }, { "a", "", "c" })
  end)

  it("treats the first row of data as any other", function()
    for header, names in pairs { [""] = false, ["a,b\n"] = { "a", "b" } } do
      local line = names and "line 2" or "line 1"
      gives(header .. "nan,nan\n1,2\n", nil, { { NAN, NAN }, { 1, 2 } }, names or nil)
      gives(header .. "red,\nblue,2\n", { categories = { 1 } }, { { 0, NAN }, { 1, 2 } }, names or nil)
      for _, cell in ipairs { "-", "\u{2013}", "#DIV/0!", "#WERT!", "<0.1", "\u{20ac}5", "5 kg", "n.d.", "missing" } do
        refuses(("%s%s,%s\n1,2\n3,4\n"):format(header, cell, cell), nil, line, cell)
        refuses(("%s%s,\n1,2\n3,4\n"):format(header, cell), nil, line, cell)
        refuses(("%sA,%s\nB,2\nC,4\n"):format(header, cell), { categories = { 1 } }, line, cell)
      end
      refuses(header .. "A,pending\nB,2\nA,4\n", { categories = { 1 } }, line, "pending")
      refuses(header .. "2024-01-31,pending\n2024-02-01,2\n", { columns = { 2 } }, line, "pending")
    end
    gives("# 1 hit,5\nflop,6\n", { columns = { 2 } }, { { 5 }, { 6 } })
    refuses("a,b\n,\nsick,absent\n1,2\n", nil, "line 3", "sick")
    refuses("A,1\nB,pending\nC,3\nD,4\n", { categories = { 1 } }, "line 2", "pending")
    refuses("error,error\n1,2\n", nil, "line 1", "header = true or false")
    refuses("2024-01-31,late,lost\n2024-02-01,1,2\n", { columns = { 2, 3 } }, "line 1", "header = true or false")
    refuses("x\nabsent\n1\n2\n", nil, "line 2", "absent")
    refuses("a,b\nkg,m\n1,2\n", nil, "line 2", "header_rows")
    gives("a,b\nkg,m\n1,2\n", { header_rows = 2 }, { { 1, 2 } }, { "a", "b" })
  end)

  it("tells a title from the header, or asks", function()
    gives("Year,2024\na,b\n1,2\n", nil, { { 1, 2 } }, { "a", "b" })
    gives("Sales, by region\n\na,b\n1,2\n", { header = true }, { { 1, 2 } }, { "a", "b" })
    refuses("Sales, by region\na,b\n1,2\n", nil, "line 2", "skip_rows = 1")
    refuses("a,\n1,2\n3,4\n", { header = true }, "line 1 may be the header or a title", "skip_rows = 0")
    gives("a,\n1,2\n3,4\n", { header = true, skip_rows = 0 }, { { 1, 2 }, { 3, 4 } }, { "a", "" })
    gives("a,\n1,2\n3,4\n", { header = true, skip_rows = 1 }, { { 3, 4 } }, { "1", "2" })
  end)

  it("reads names that start with a digit", function()
    gives("label,1x1,1x2\n5,0,255\n", nil, { { 5, 0, 255 } }, { "label", "1x1", "1x2" })
    gives("1st name,age\nAda,36\n", { columns = { 2 } }, { { 36 } }, { "age" })
    gives("id,2024-01,2024-02\n1,2,3\n", nil, { { 1, 2, 3 } }, { "id", "2024-01", "2024-02" })
  end)

  it("asks whether a first row is a header if nothing shows it", function()
    refuses("colour,size\nred,S\nblue,M\n", { categories = { 1, 2 } }, "line 1", "header = true or false")
    refuses("colour,2nd size\nred,S\nblue,M\n", { categories = { 1, 2 } }, "line 1", "header = true or false")
    gives("red,S\nblue,M\nred,L\n", { categories = { 1, 2 } }, { { 0, 0 }, { 1, 1 }, { 0, 2 } })
    refuses("id,2020,2021\n1,5,6\n2,7,8\n", { columns = { 2, 3 } }, "line 1, column 1", "header = true or false")
    gives("id,2020,2021\n1,5,6\n", { columns = { "2021" } }, { { 6 } }, { "2021" })
    for _, rows in ipairs { "0\n0.5\n1.0\n", "0,1\n0.5,1.0\n", "0,1,2,3,4\n7,0,9,8,8\n" } do -- pandas's names.
      refuses(rows, nil, "line 1", "header = true or false")
    end
    gives("0,1\n1,0\n", nil, { { 0, 1 }, { 1, 0 } })
    gives("0,1,2\n0,2,3\n", nil, { { 0, 1, 2 }, { 0, 2, 3 } })
  end)

  it("keeps a row of empty cells wherever it is, as pandas does", function()
    local names = { "a", "b" }
    gives("a,b\n1,2\n,\n3,4\n", nil, { { 1, 2 }, { NAN, NAN }, { 3, 4 } }, names)
    gives(",\n\na,b\n,\n1,2\n\n,\n\n", nil, { { NAN, NAN }, { 1, 2 }, { NAN, NAN } }, names)
    gives("\t\n1\t2\n", nil, { { NAN, NAN }, { 1, 2 } })
    gives('x\n""\n1\n""\n\n', nil, { { NAN }, { 1 }, { NAN } }, { "x" })
    assert.equal(101, #read("a,b\n" .. (",\n"):rep(100) .. "1,2\n"))
    gives("a,b\n1,2\n,\n3,4\n,\n", { skip_empty = true }, { { 1, 2 }, { 3, 4 } }, names)
  end)

  it("asks about what a spreadsheet may have put below the table", function()
    local names = { "a", "b" }
    gives("a,b\n1,2\n,\n,\n", { dtype = "int32" }, { { 1, 2 } }, names)
    refuses("a,b\n1.0,2.0\n,\n,\n", nil, "line 3", "skip_empty")
    refuses("a,b\n,\n1,2\n,\n,\n", nil, "line 4", "skip_empty")
    gives("a,b\n1,2\n,\n,\n", { skip_empty = false }, { { 1, 2 }, { NAN, NAN }, { NAN, NAN } }, names)
    gives('x\n1\n""\n""\n', nil, { { 1 }, { NAN }, { NAN } }, { "x" })
    local totals = "a,b\r\nx,1\r\ny,2\r\nTOTAL,3\r\n\r\n"
    refuses(totals, { columns = { "b" } }, "'TOTAL'", "skip_footer")
    gives(totals, { columns = { "b" }, skip_footer = 1 }, { { 1 }, { 2 } }, { "b" })
    gives(totals, { columns = { "b" }, skip_footer = 0 }, { { 1 }, { 2 }, { 3 } }, { "b" })
  end)

  it("asks what a blank line is where a row of empty cells would look the same", function()
    refuses("x\n1\n\n3\n", nil, "line 3", "skip_empty")
    gives("x\n1\n\n3\n", { skip_empty = false }, { { 1 }, { NAN }, { 3 } }, { "x" })
    gives("x\n1\n\n3\n", { skip_empty = true }, { { 1 }, { 3 } }, { "x" })
    refuses("a b\n1 2\n \n3 4\n", nil, "line 3", "skip_empty")
    gives("1 2\n\n3 4\n", nil, { { 1, 2 }, { 3, 4 } })
  end)

  it("neither joins nor splits a cell that lists numbers", function()
    local cells = { "170 180 182", "170 180", "17 180 182", "170 180 182.5", '"1 2 3 4"', "1 2 3 4", "10;20;30;40" }
    for _, cell in ipairs(cells) do
      refuses(("y,pixels\n0,%s\n1,%s\n"):format(cell, cell), nil, "line 2, column 2", (cell:gsub('"', "")))
      refuses(("id,pixels\na,%s\nb,%s\n"):format(cell, cell), { columns = { 2 } }, "line 2, column 2")
    end
    refuses('"1 2 3 4"\n"5 6 7 8"\n', nil, "line 1", "1 2 3 4")
    refuses("pixels\n170 180 182\n171 181 183\n", nil, "line 2", "one cell or several")
    gives("170 180 182\n", nil, { { 170, 180, 182 } })
    gives("a;b\n170 180;1\n2 345;2\n", nil, { { 170180, 1 }, { 2345, 2 } }, { "a", "b" })
    gives("a;b\n170 180;1\n", { thousands = " " }, { { 170180, 1 } }, { "a", "b" })
  end)

  it("reads the headers of NumPy, pandas and R", function()
    local numbers = "1.000000000000000000e+00 2.000000000000000000e+00\n"
    gives("# a b\n" .. numbers, nil, { { 1, 2 } }, { "a", "b" })
    gives("# Run 7, seed 3\n# a b\n" .. numbers, { header = true }, { { 1, 2 } }, { "a", "b" })
    gives("# no names are here\n" .. numbers, nil, { { 1, 2 } })
    gives("# a b c\n0 1 2\n7 8 9\n", nil, { { 0, 1, 2 }, { 7, 8, 9 } }, { "a", "b", "c" })
    gives("# x\n1\n2\n", nil, { { 1 }, { 2 } }, { "x" })
    gives(",0,1\n0,0.5,7.0\n1,2.5,8.0\n", nil, { { 0, 0.5, 7 }, { 1, 2.5, 8 } }, { "", "0", "1" })
    gives('"a" "b"\n"1" 5 NA\n"2" 6 7\n', { columns = { "b", "a" } }, { { NAN, 5 }, { 7, 6 } }, { "b", "a" })
  end)

  it("reads the encoding of the mark or of the option, and guesses no other", function()
    local text, names = "gr\u{f6}\u{df}e\t\u{20ac}\r\n1\t2\r\n", { "gr\u{f6}\u{df}e", "\u{20ac}" }
    local function encoded(form, whole)
      return (whole:gsub(utf8.charpattern, function(character) return form:pack(utf8.codepoint(character)) end))
    end
    for _, form in ipairs { "<I2", ">I2", "<I4" } do
      gives(encoded(form, "\u{feff}" .. text), nil, { { 1, 2 } }, names)
    end
    gives(encoded("<I2", text), { encoding = "UTF-16LE" }, { { 1, 2 } }, names)
    gives("gr\xf6\xdfe\t\x80\n1\t2\n", { encoding = "windows-1252" }, { { 1, 2 } }, names)
    gives("\u{feff}" .. text, { encoding = "windows-1252" }, { { 1, 2 } }, names)
    refuses("a,b\r\n1,2\r\ncaf\xe9,3\r\n", nil, "line 3", "0xe9", "encoding = ")
    refuses(encoded("<I2", text), nil, "encoding = ")
    refuses("\xff\xfea\0b", nil, "UTF-16LE", "0x62")
    refuses("PK\3\4\20\0\xe9", nil, "zip archive", "workbook")
    refuses("1", { encoding = "klingon" }, "unknown encoding 'klingon'")
  end)

  it("rounds no whole number unless it is told to", function()
    for _, id in ipairs { "16777217", "-16777217", "16777217.0", "1.67772170e+07", "123456789012345678901" } do
      refuses("id\n1\n" .. id, nil, "line 3, column 1 ('id')", "float32", "dtype = 'int64'")
    end
    assert.are.same({ { 16777217 } }, read("16777217", { dtype = "float64" }):totable())
    assert.are.same({ { 16777216 } }, read("16777217", { dtype = "float32" }):totable())
    refuses("9007199254740993", { dtype = "float64" }, "9007199254740993", "dtype = 'int64'")
    refuses("9007199254740993.0", { dtype = "int64" }, "int64")
    local texts = {}
    for i = 0, 257 do texts[i + 1] = "c" .. i end
    refuses(table.concat(texts, "\n"), { header = false, categories = { 1 }, dtype = "bfloat16" }, "line 258", "dtype")
    refuses("1e39", nil, "float32", "dtype")
    refuses("70000", { dtype = "float16" }, "float16", "dtype")
    gives("16777218,1.5e10,6.02e23,1.2345679e+09\n", nil, { { 16777218, 1.5e10, 6.02e23, 1.2345679e+09 } })
  end)

  it("numbers categories as they first appear, or as the levels say", function()
    local yes_first, no_first = "y,x\nyes,1\nno,2\n", "y,x\nno,2\nyes,1\n"
    gives(yes_first, { categories = { "y" } }, { { 0, 1 }, { 1, 2 } }, { "y", "x" })
    gives(no_first, { categories = { "y" } }, { { 0, 2 }, { 1, 1 } }, { "y", "x" })
    local levels = { Y = { "yes", "maybe", "no" } }
    gives(no_first, { levels = levels }, { { 2, 2 }, { 0, 1 } }, { "y", "x" })
    assert.are.same(levels, select(3, read(no_first, { levels = levels })))
    refuses(no_first, { levels = { y = { "no" } } }, "line 3, column 1 ('y')", "levels", "'yes'")
    assert.fails_with(function() read(no_first, { levels = { y = { "no", "no" } } }) end, "different texts", "levels")
  end)

  it("asks whether texts that differ only in case are one category", function()
    local function codes(options)
      options.categories = { "y" }
      return read("y\nyes\nno\nYes\n", options):reshape { -1 }:totable()
    end
    assert.fails_with(function() codes {} end, "'yes' and 'Yes'", "ignore_case")
    assert.are.same({ 0, 1, 2 }, codes { ignore_case = false })
    assert.are.same({ 0, 1, 0 }, codes { ignore_case = true })
    assert.are.same({ 1, 0, 1 }, codes { ignore_case = true, levels = { y = { "NO", "YES" } } })
  end)
end)
