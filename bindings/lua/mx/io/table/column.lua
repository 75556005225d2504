-- One column of a table. It never changes, so tables share their columns.
local Object = require "mx.internal.class"
local core = require "mx.core"
local dates = require "mx.io.table.dates"
local errors = require "mx.internal.errors"
local json = require "mx.json"
local nd = require "mx.nd"
local tables = require "mx.internal.tables"

local NAN, MOST_EXACT = 0 / 0, 1 << 53
local FIRST_SECOND, LAST_SECOND = -62167219200, 253402300799 -- Of the years 0 to 9999.

---@alias mx.ColumnType "integer"|"number"|"boolean"|"date"|"text"

---@class mx.io.ColumnOrigin What reading a file showed, beyond the values.
---@field is_index? boolean Whether it came first in its file and had no name, as pandas's index does.
---@field gap_word? string The first word that was taken for a gap.
---@field has_blanks? boolean Whether any cell was empty.
---@field missing? string[] The option of that name.

---@class mx.io.Column: mx.Object
---@field type mx.ColumnType
---@field values mx.NDArray float64 with NaN in the gaps, or int64. For text, int32 places among the levels, or 0.
---@field origin mx.io.ColumnOrigin
---@field _dictionary? {levels: string[]?, texts: string?} A file's texts stay in one buffer until they are needed.
---@overload fun(type: mx.ColumnType, values: mx.NDArray, dictionary?: table): mx.io.Column
local Column = Object:extend "Column"

function Column:init(type, values, dictionary)
  self.type, self.values, self._dictionary, self.origin = type, values, dictionary, {}
end

function Column:__len() return #self.values end

---@return string[] levels Of text. Some may be in no row, and among very many, one may be listed again.
function Column:levels()
  local dictionary = self._dictionary --[[@as table]]
  if not dictionary.levels then
    local levels = {}
    for level in dictionary.texts:sub(1, #dictionary.texts):gmatch "([^\0]*)\0" do levels[#levels + 1] = level end
    dictionary.levels, dictionary.texts = levels, nil
  end
  return dictionary.levels
end

---@return any[] list The elements of `values`.
function Column:stored() return self.values:totable() --[[@as any[] ]] end

---@param rows mx.NDArray int64, from 0.
---@return mx.io.Column
function Column:take(rows)
  local values = #rows > 0 and nd.take(self.values, rows) or nd.zeros({ 0 }, { dtype = self.values.dtype })
  local taken = Column(self.type, values, self._dictionary)
  taken.origin = self.origin
  return taken
end

---@return boolean has_time Whether it is of dates, and any is not a midnight.
function Column:has_time()
  return self.type == "date" and #self > 0 and (self.values % dates.DAY):gt(0):max():item() ~= 0
end

---@param has_time? boolean Whether dates are to show a time; by default, if any has one.
---@param days? table<number, string> The texts of dates with no time, kept from call to call.
---@return any[] cells Numbers, booleans and strings, with nil in the gaps. A date is its text.
function Column:cells(has_time, days)
  local cells, kind = self:stored(), self.type
  local levels = kind == "text" and self:levels()
  has_time, days = has_time or self:has_time(), days or {}
  for row = 1, #self do
    local value = cells[row]
    if levels then
      cells[row] = levels[value]
    elseif value ~= value then
      cells[row] = nil
    elseif kind == "date" then
      cells[row] = days[value] or dates.format(value, has_time)
      if not has_time then days[value] = cells[row] end
    elseif kind ~= "number" then
      cells[row] = math.tointeger(value)
      if kind == "boolean" then cells[row] = value ~= 0 end
    end
  end
  return cells
end

---The same values, with gaps where a file had these words and was read without them as `missing`.
---@param words string[]
---@return mx.io.Column
function Column:without(words)
  local values = self.values
  if self.type == "text" then
    local is_listed, codes = tables.set(words), { 0 }
    for code, level in ipairs(self:levels()) do codes[code + 1] = is_listed[level] and 0 or code end
    values = nd.take(nd.array(codes, { dtype = "int32" }), values)
  end
  for _, word in ipairs((self.type == "integer" or self.type == "number") and words or {}) do
    local is_listed = tonumber(word) and values:astype "float64":eq(tonumber(word))
    if is_listed and is_listed:max():item() ~= 0 then
      values = nd.where(is_listed, nd.full({ #self }, NAN, { dtype = "float64" }), values:astype "float64")
    end
  end
  local column = Column(self.type, values, self._dictionary)
  column.origin = self.origin
  return column
end

---A bucket sort, as a column may have a million values, but has few different counts.
---@param values any[]
---@param counts table<any, integer>
---@return any[] values The commonest first, and otherwise in the same order.
function Column.commonest_first(values, counts)
  local buckets, sorted = {}, {}
  for _, value in ipairs(values) do
    local key = -counts[value]
    buckets[key] = buckets[key] or {}
    table.insert(buckets[key], value)
  end
  for _, key in ipairs(tables.sorted_keys(buckets)) do
    table.move(buckets[key], 1, #buckets[key], #sorted + 1, sorted)
  end
  return sorted
end

---The values that occur, commonest first, and those as common in the order of their rows.
---@return any[] distinct As `cells` gives them.
---@return table<any, integer> counts
---@return integer gaps
function Column:tally()
  local cells, distinct, counts, gaps = self:cells(), {}, {}, 0
  for row = 1, #self do
    local cell = cells[row]
    if cell == nil then
      gaps = gaps + 1
    elseif counts[cell] then
      counts[cell] = counts[cell] + 1
    else
      distinct[#distinct + 1], counts[cell] = cell, 1
    end
  end
  return Column.commonest_first(distinct, counts), counts, gaps
end

---@return mx.NDArray? values Those that are not gaps, in order of size; nil if there are none. Not for text.
function Column:sorted()
  local is_filled = self.values:eq(self.values)
  if #self == 0 or is_filled:max():item() == 0 then return nil end
  return nd.contrib.boolean_mask(self.values, is_filled):sort()
end

---@param sorted mx.NDArray
---@return number
function Column.median(sorted) return sorted:item((#sorted + 1) // 2) / 2 + sorted:item(#sorted // 2 + 1) / 2 end

---@param array mx.NDArray
---@param who string
local function of_array(array, who)
  if array.ndim == 0 or array.size ~= #array then
    errors.raise("%s: expected one value for each row, got shape %s", who, errors.shape(array.shape))
  end
  local kind = array.dtype:find "float" and "number" or array.dtype == "bool" and "boolean" or "integer"
  local dense = array:detach():tostype "default":as_in_context(core.cpu())
  return Column(kind, core.view(dense:astype(kind == "number" and "float64" or "int64"), 0, { #array }))
end

local function is_gap(value) return value == nil or value ~= value or value == "" or value == json.null end

local TYPES = { integer = "integer", float = "number", boolean = "boolean", string = "text" }

---@return mx.ColumnType type
---@return boolean has_gaps
local function type_of(list, length, who)
  local found, first, has_gaps = nil, nil, false
  for row = 1, length do
    local value = list[row]
    local kind = TYPES[math.type(value) or type(value)]
    if is_gap(value) then
      has_gaps = true
    elseif not kind or kind == "text" and value:find "\0" then
      errors.raise("%s: expected numbers, booleans or text, got %s in row %d", who, errors.show(value), row)
    elseif not found or found == "integer" and kind == "number" then
      found, first = kind, first or value
    elseif type(value) ~= type(first) then
      errors.raise("%s: expected values like %s, got %s in row %d", who, errors.show(first), errors.show(value), row)
    end
  end
  return found or "number", has_gaps
end

local function of_texts(list, length)
  local codes, levels, code_of = {}, {}, {}
  for row = 1, length do
    local value = list[row]
    if not (is_gap(value) or code_of[value]) then levels[#levels + 1], code_of[value] = value, #levels + 1 end
    codes[row] = code_of[value] or 0
  end
  return Column("text", nd.array(codes, { dtype = "int32" }), { levels = levels })
end

---@param values any A vector, or a list, in which nil, NaN, "" and JSON's null are gaps.
---@param who string Starts a message.
---@return mx.io.Column
function Column.of(values, who)
  if core.is_array(values) then return of_array(values, who) end
  if type(values) ~= "table" then errors.raise("%s: expected a list or an array, got %s", who, errors.show(values)) end
  local length, numbers = math.tointeger(values.n) or 0, {}
  for key in pairs(values) do
    if key ~= "n" and not (math.type(key) == "integer" and key > 0) then
      errors.raise("%s: expected a list, got the key %s", who, errors.show(key))
    end
    if key ~= "n" then length = math.max(length, key) end
  end
  local kind, has_gaps = type_of(values, length, who)
  if kind == "text" then return of_texts(values, length) end
  local dtype = (has_gaps or kind == "number") and "float64" or "int64"
  for row = 1, length do
    local value = values[row]
    numbers[row] = is_gap(value) and NAN or value == true and 1 or value or 0
    if dtype == "float64" and math.type(value) == "integer" and (value > MOST_EXACT or value < -MOST_EXACT) then
      errors.raise("%s: %d in row %d would be rounded beside gaps or fractions; give it as text", who, value, row)
    end
  end
  return Column(kind, nd.array(numbers, { dtype = dtype }))
end

local FITS = {
  number = function() return true end,
  integer = function(value) return math.tointeger(value) end,
  boolean = function(value) return value == 0 or value == 1 end,
  date = function(value) return value >= FIRST_SECOND and value <= LAST_SECOND end,
}

---@param cell number|boolean|string
---@return string text Which reads back as the same value.
function Column.spell(cell)
  if math.type(cell) ~= "float" then return tostring(cell) end
  return cell - cell == 0 and core.encode_json_float(cell) or cell > 0 and "inf" or "-inf"
end

---The same values as another type. Text is read as in a file, and numbers become dates as seconds.
---@param type mx.ColumnType
---@param who string
---@return mx.io.Column
function Column:as(type, who)
  if type == self.type then return self end
  if self.type == "text" then return require "mx.io.table.read".texts(self, type, who) end
  if type == "text" then
    local cells = self:cells()
    for row, cell in pairs(cells) do cells[row] = Column.spell(cell) end
    return of_texts(cells, #self)
  end
  for row, value in ipairs(self:stored()) do
    if value == value and not FITS[type](value) then
      errors.raise("%s: %s in row %d is no %s", who, Column.spell(value), row, type)
    end
  end
  return Column(type, (type == "number" or type == "date") and self.values:astype "float64" or self.values)
end

return Column
