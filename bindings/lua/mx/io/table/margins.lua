-- Rows at the edges of a spreadsheet that would pass for samples: a rule below the header, notes, and totals.
local core = require "mx.core"
local errors = require "mx.internal.errors"
local tables = require "mx.internal.tables"

local margins = {}

local TAIL_BYTES, LEAST_TERMS = 4096, 3
local NOTE_STARTS = { "^sources?:", "^notes?:", "^%*+ ?%a" }
local IS_TOTAL = tables.set "total totals totale totaal totalt subtotal grand sum suma summa summe somme gesamt"

local function says_total(text) return IS_TOTAL[text:lower():match '^"?(%a*)'] end

---Passes over a first row that has only dashes, such as `---,---`, or `-,-` for units.
---@param source mx.io.CsvSource
function margins.skip_rule(source)
  local row = core.csv_sample(source, 1)[1]
  if not row or source.width < 2 then return end
  for column = 1, row.width do
    if row[column] and not row[column]:find "^:?%-+:?$" then return end
  end
  source.first_line = row.next_line
end

---A line that has words in its first cell, and no other.
---@return string? text
local function lone_text(line, separator)
  local cell = line:match '^"(.*)"[%s,;|]*$'
  if cell and cell:gsub('""', ""):find '"' then return nil end
  cell = cell or line:match(('^([^"%s]*)[%%s,;|]*$'):format(separator:gsub("%p", "%%%0")))
  return cell and cell:find "%a" and core.csv_kind(cell) == "text" and cell or nil
end

---Notes are last lines of one cell each, which an empty row sets off or which start like a note. Totals directly
---above them are counted too, as skip_footer ends the search for those.
---@param source mx.io.CsvSource
function margins.check_no_notes(source)
  if source.width < 2 or source.separator == " " then return end
  local lines, count, notes, first = {}, 0, nil, nil
  local tail = source.text:sub(math.max(#source.text - TAIL_BYTES, 1), #source.text)
  for line in (tail:gsub("\r\n?", "\n") .. "\n"):gmatch "(.-)\n" do lines[#lines + 1] = line end
  for i = #lines, 2, -1 do
    if lines[i]:find '[^%s,;|"]' then
      local text = lone_text(lines[i], source.separator)
      if not text then
        if notes == count and says_total(lines[i]) then notes, first = count + 1, lines[i] end
        break
      end
      local is_marked = not lines[i - 1]:find '[^%s,;|"]'
      for _, start in ipairs(NOTE_STARTS) do is_marked = is_marked or text:lower():find(start) ~= nil end
      count = count + 1
      if is_marked then notes, first = count, text end
    end
  end
  if not notes then return end
  errors.raise("cannot load '%s': the last rows, from %s on, may be notes; give skip_footer = %d if so, or else 0",
    source.path, errors.show(first), notes)
end

---@param column mx.io.Column
---@return "sum"|"clear sum"|"other"|nil verdict On its last number. A clear sum has several terms, and exceeds each.
local function judge_last(column)
  local values = column.values
  local last = (column.type == "integer" or column.type == "number") and values:item(#column)
  if not last or last == 0 or last - last ~= 0 then return nil end
  local sum = values.dtype == "float64" and values:nansum() or values:sum()
  if math.abs(sum:item() - 2.0 * last) > 1e-9 * math.abs(last) then return "other" end
  local terms, is_largest, above = 0, true, column:stored()
  above[#above] = nil
  for _, value in ipairs(above) do
    if math.abs(value) > 0 then terms, is_largest = terms + 1, is_largest and math.abs(value) < math.abs(last) end
  end
  return terms >= LEAST_TERMS and is_largest and "clear sum" or terms > 1 and "sum" or "other"
end

---Small tables have sums by chance. So unless the last row's title says that it holds totals, most of its numbers must
---be clear sums, and one alone counts only if the title is absent.
---@param source mx.io.CsvSource
---@param columns mx.io.Column[]
function margins.check_no_sums(source, columns)
  if source.rows < 3 or #columns < 2 then return end
  local counts = { sum = 0, ["clear sum"] = 0, other = 0 }
  for _, column in ipairs(columns) do
    local verdict = judge_last(column)
    if verdict then counts[verdict] = counts[verdict] + 1 end
  end
  local clear = counts["clear sum"]
  if counts.sum + clear == 0 then return end
  local title = columns[1]:cells()[source.rows]
  if not (says_total(tostring(title)) or clear > counts.other and clear >= (title == nil and 1 or 2)) then return end
  errors.raise("cannot load '%s': the last row has the sums of those above, so it may hold totals; leave it out with "
    .. "skip_footer, which counts lines, or keep it with skip_footer = 0", source.path)
end

return margins
