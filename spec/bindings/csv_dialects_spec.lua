-- Writes random tables in random dialects, and reads them back.
require "spec.support.assertions"
local mx = require "mx"
local shell = require "spec.support.shell"

local TEXTS = { "red", "dark blue", 'say "hi"', "a,b", "c;d", "e|f", "two\nlines", "caf\u{e9}", '5" disk', "No. 7" }
local TITLES = { "Results", "Sales, by region; final", "2024 survey" }

local function any(list) return list[math.random(#list)] end

local function chance(share) return math.random() < share end

-- Rows of numbers, with at most one column of text. False is a missing value.
local function random_table()
  local width, rows, gaps = math.random(2, 5), {}, any { 0, 0.2 }
  local text_column = chance(0.5) and math.random(width)
  for i = 1, math.random(4, 80) do
    local is_empty = i > 1 and chance(gaps / 2)
    rows[i] = {}
    for column = 1, width do
      rows[i][column] = not (is_empty or chance(gaps))
          and (column == text_column and any(TEXTS) or math.random(-9999, 9999) / 4)
    end
  end
  for column = 1, width do rows[#rows][column] = column == text_column and "red" or 0.25 end -- No column is empty.
  return rows, text_column
end

local function random_dialect()
  local separator = any { ",", ";", "\t", "|" }
  return {
    separator = separator,
    decimal = separator == "," and "." or any { ".", "," },
    newline = any { "\n", "\r\n", "\r" },
    missing = any { "", "", "NA", "nan" },
    padding = any { "", "", " " },
    ending = any { "", "", separator },
    quotes_all = chance(0.3),
  }
end

local function line_of(row, dialect, text_column)
  local cells = {}
  for column, value in ipairs(row) do
    local text = type(value) == "number" and ("%.2f"):format(value):gsub("%.", dialect.decimal)
        or value or column == text_column and "" or dialect.missing
    if dialect.quotes_all or text:find('["\n' .. dialect.separator .. "]") then
      text = '"' .. text:gsub('"', '""') .. '"'
    end
    cells[column] = text
  end
  return table.concat(cells, dialect.separator .. dialect.padding) .. dialect.ending
end

local function text_of(rows, names, text_column)
  local dialect, lines = random_dialect(), {}
  if names and chance(0.5) then
    local title, empty = { any(TITLES) }, {}
    local is_padded = chance(0.5)
    for column = 1, #names do title[column], empty[column] = title[column] or is_padded and "" or nil, "" end
    lines = { line_of(title, dialect), chance(0.7) and (is_padded and line_of(empty, dialect) or "") or nil }
  end
  lines[#lines + 1] = names and line_of(names, dialect) or nil
  for _, row in ipairs(rows) do
    lines[#lines + 1] = line_of(row, dialect, text_column)
    if chance(0.05) then lines[#lines + 1] = "" end
  end
  return any { "", "\u{feff}" } .. table.concat(lines, dialect.newline) .. dialect.newline:rep(math.random(0, 2))
end

describe("mx.io.read_csv", function()
  it("reads random tables back from random dialects", function()
    local scratch <close> = shell.scratch()
    math.randomseed(7)
    for _ = 1, 150 do
      local rows, text_column = random_table()
      local names = chance(0.6) and { table.unpack({ "a", "b c", "d", "e", "f" }, 1, #rows[1]) } or nil
      local text = text_of(rows, names, text_column)
      local array, got_names, levels =
          mx.io.read_csv(shell.write(scratch "table.csv", text), { categories = { text_column or nil } })
      local got = array:totable()
      for _, row in ipairs(got) do
        for column, value in ipairs(row) do
          row[column] = value == value and (column == text_column and levels[column][value + 1] or value)
        end
      end
      assert.are.same({ rows, names }, { got, got_names }, text)
    end
  end)
end)
