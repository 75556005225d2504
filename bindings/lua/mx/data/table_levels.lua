-- Finds a column's cells among the levels that training saw. Each file is typed by its own cells, so the level "7" may
-- come as a number in the next file, and the level "NA" as a gap. A row must get the same place either way.
local Column = require "mx.io.table.column"
local errors = require "mx.internal.errors"
local nd = require "mx.nd"
local read = require "mx.io.table.read"
local text = require "mx.io.text"
local typing = require "mx.io.table.typing"

local INT32, EXACT_DIGITS = { dtype = "int32" }, 15
local TRUTH = { ["false"] = 0, ["true"] = 1 }
local AS_TEXT = "; read the column as text, with read_table's option types"

local IS_GAP = { [""] = true }
for _, word in ipairs(typing.GAPS) do IS_GAP[text.fold(word)] = true end

local function value_of(key) return TRUTH[key] or #key <= EXACT_DIGITS and key:find "^[+.%d-]+$" and tonumber(key) end

---A text that is no level may still be one's number, as "1.0" is that of "1", or a word for a gap.
local function place_texts(column, spellings, gap, other)
  local by_text, by_value, places = {}, {}, { gap }
  for place = #spellings, 1, -1 do
    local key = text.fold(spellings[place])
    local value = value_of(key)
    by_text[key] = place - 1
    if value then by_value[value] = by_value[value] == nil and place - 1 end
  end
  for code, level in ipairs(column:levels()) do
    local key = text.fold(level)
    places[code + 1] = by_text[key] or IS_GAP[key] and gap or by_value[value_of(key)] or other
  end
  return places
end

---Of several levels with one value, the one that a file can have given as that type: "7" and not "007".
---@param places integer[] From 1.
---@return integer? place
local function only_fit(places, spellings, type)
  if not places[2] then return places[1] end
  local fits = {}
  for _, place in ipairs(places) do
    local is_read, alone = read.lines { read.quoted(spellings[place]) }
    local is_fit = is_read and (alone.type == type or alone.type == "integer" and type == "number")
    fits[#fits + 1] = is_fit and place or nil
  end
  return not fits[2] and fits[1] or nil
end

local function place_values(column, spellings, gap, other, who)
  local alike, place_of, places = {}, {}, {}
  for place, spelling in ipairs(spellings) do
    local is_read, typed = read.lines({ read.quoted(spelling) }, column.type)
    local value = is_read and typed.values:item()
    if value and value == value then
      alike[value] = alike[value] or {}
      table.insert(alike[value], place)
    end
  end
  for row, value in ipairs(column:stored()) do
    local own = alike[value]
    if own and not place_of[value] then
      place_of[value] = (only_fit(own, spellings, column.type) or errors.raise("%s: row %d may be the level %s or %s%s",
        who, row, errors.show(spellings[own[1]]), errors.show(spellings[own[2]]), AS_TEXT)) - 1
    end
    places[row] = value ~= value and gap or place_of[value] or other
  end
  return places
end

---@param column mx.io.Column
---@param levels any[]
---@param gap integer
---@param other integer
---@param who string
---@return mx.NDArray places From 0, or else `gap` or `other`.
return function(column, levels, gap, other, who)
  local spellings, of_gaps = {}, gap
  for place, level in ipairs(levels) do
    spellings[place] = Column.spell(level)
    if level == column.origin.gap_word then of_gaps = place - 1 end
  end
  if of_gaps ~= gap and column.origin.has_blanks then
    errors.raise("%s: the level %s was read as a gap, like the empty cells%s", who, errors.show(levels[of_gaps + 1]),
      AS_TEXT)
  end
  if column.type ~= "text" then return nd.array(place_values(column, spellings, of_gaps, other, who), INT32) end
  local places = place_texts(column, spellings, gap, other)
  places[1] = of_gaps
  return nd.take(nd.array(places, INT32), column.values)
end
