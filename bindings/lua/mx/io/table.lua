-- Named columns of one length: the way from a file to training, and back to a file.
local Column = require "mx.io.table.column"
local Object = require "mx.internal.class"
local arguments = require "mx.internal.arguments"
local core = require "mx.core"
local errors = require "mx.internal.errors"
local nd = require "mx.nd"
local read = require "mx.io.table.read"
local tables = require "mx.internal.tables"
local text = require "mx.io.text"

---A table never changes: its methods give new ones. `#t` is its number of rows, which count from 1. A column is
---named in any case, with spaces or underscores, or by its position.
---@class mx.Table: mx.Object
---@field names string[]
---@field types table<string, mx.ColumnType> By name.
---@field _names string[]
---@field _columns mx.io.Column[]
---@field _positions table<string, integer> By name.
---@field _folded? table<string, integer|false> The same by folded name; false where several have it.
---@field _is_summary? boolean Whether it prints whole.
---@overload fun(columns: table): mx.Table
local Table = Object:extend "Table"

local INT64 = { dtype = "int64" }

local function assign(self, who, names, columns)
  self.names, self.types, self._names, self._columns, self._positions = tables.join(names), {}, names, columns, {}
  for i, name in ipairs(names) do
    if self._positions[name] then errors.raise("%s: two columns are named %s", who, errors.show(name)) end
    if #columns[i] ~= #columns[1] then
      errors.raise("%s: %s has %d rows, but %s has %d", who, errors.show(names[1]), #columns[1], errors.show(name),
        #columns[i])
    end
    self._positions[name], self.types[name] = i, columns[i].type
  end
  return self
end

---@param names string[]
---@param columns mx.io.Column[]
---@param who? string
---@return mx.Table
function Table._of(names, columns, who)
  return assign(setmetatable({}, Table --[[@as table]]), who or "read_table", names, columns)
end

local NAME = arguments.kind("a column's name", function(x) return type(x) == "string" and x:find "^[^\0]+$" end)

local function make_column(who, name, values, type)
  arguments.check(who, NAME, name)
  who = ("%s: column %s"):format(who, errors.show(name))
  arguments.check(who, arguments.optional(read.TYPE), type)
  local column = Column.of(values, who)
  return column:as(type or column.type, who)
end

local PAIRS = arguments.list_of(arguments.kind("{name, values}", function(x) return type(x) == "table" end))

function Table:init(given)
  local names, columns, is_by_name = {}, {}, arguments.by_name(arguments.any).accepts(given)
  if not is_by_name and not (PAIRS.accepts(given) and not tables.sorted_keys(given, "string")[1]) then
    errors.raise("Table: expected columns by name, or a list of {name, values}, got %s", errors.show(given))
  end
  for i, item in ipairs(is_by_name and tables.sorted_keys(given) or given) do
    if is_by_name then item = { item, given[item] } end
    names[i], columns[i] = item[1], make_column("Table", item[1], item[2], item[3])
  end
  assign(self, "Table", names, columns)
end

function Table:__len() return self._columns[1] and #self._columns[1] or 0 end

function Table:__index(key)
  if type(key) == "number" then errors.raise "Table: a table is not a list; see its methods row and rows" end
  if Table[key] == nil and rawget(self, "_positions") and self._positions[key] then
    errors.raise("Table: a column is no field; read it with :column %q", key)
  end
  return Table[key]
end

function Table:__tostring() return require "mx.io.table.show".text(self) end

---What a notebook shows.
---@return table<string, string> forms By media type.
function Table:__display() return { ["text/html"] = require "mx.io.table.show".html(self) } end

local function fold(name) return (text.fold(name):gsub("_", " ")) end

---@param name string
---@return integer? position Of the column with that name, or else of the only one that has it in another case.
function Table:_find(name)
  if self._positions[name] then return self._positions[name] end
  if not rawget(self, "_folded") then
    local folded = {}
    for position, own in ipairs(self._names) do folded[fold(own)] = folded[fold(own)] == nil and position end
    self._folded = folded
  end
  return self._folded[fold(name)] or nil
end

---@param who string
---@param column any
---@return integer position
function Table:_expect(who, column)
  Table:_expect_self(self, who)
  local position = type(column) == "string" and self:_find(column) or self._names[column] and math.tointeger(column)
  if position then return position end
  local names = table.move(self._names, 1, math.min(#self._names, 50), 1, {})
  local hint = errors.suggestion(column, self._names)
  return errors.raise("%s: the table has no column %s%s", who, errors.show(column),
    hint ~= "" and hint or "; it has " .. table.concat(names, ", "))
end

---Integers and booleans give int64, unless they have gaps. Those, other numbers and dates give float64 with NaN in the
---gaps; a date is seconds since 1970. Text gives a list, with "" in the gaps.
---@param column string|integer
---@return mx.NDArray|string[]
function Table:column(column)
  local own = self._columns[Table._expect(self, "column", column)]
  local values = own.values
  if own.type == "text" then
    local levels, list = own:levels(), own:stored()
    for row, code in ipairs(list) do list[row] = levels[code] or "" end
    return list
  end
  local is_whole = own.type == "integer" or own.type == "boolean"
  return is_whole and (#own == 0 or values:eq(values):min():item() ~= 0) and values:astype "int64" or values:copy()
end

---Iterates over the rows: `for i, row in t:rows() do`.
---@return fun(): integer?, table<string, any>?
function Table:rows()
  Table:_expect_self(self, "rows")
  local cells, number = {}, 0
  for i, column in ipairs(self._columns) do cells[i] = column:cells() end
  return function()
    if number == #self then return nil end
    local row = {}
    number = number + 1
    for i, name in ipairs(self._names) do row[name] = cells[i][number] end
    return number, row
  end
end

---@param rows mx.NDArray int64, from 0.
function Table:_take(rows)
  local columns = {}
  for i, column in ipairs(self._columns) do columns[i] = column:take(rows) end
  return Table._of(self._names, columns)
end

local function take(self, who, rows)
  Table:_expect_self(self, who)
  arguments.check(who, arguments.list_of(arguments.any), rows)
  local indices, row_number = {}, arguments.between(1, #self)
  for i, row in ipairs(rows) do
    arguments.check(who, row_number, row)
    indices[i] = row - 1
  end
  return self:_take(nd.array(indices, INT64))
end

---A row's cells by name. A gap is nil, and a date is its text.
---@param number integer
---@return table<string, any>
function Table:row(number) return select(2, take(self, "row", { number or false }):rows()()) end

---@param rows integer[] In the order wanted.
---@return mx.Table
function Table:take(rows) return take(self, "take", rows) end

---@param count? integer 5 by default.
---@return mx.Table
function Table:head(count)
  Table:_expect_self(self, "head")
  count = arguments.read("head", { { "count", arguments.size, 5 } }, count).count
  return self:_take(nd.arange(0, math.min(count, #self), INT64))
end

---The rows for which a function is true, or at which a vector is not 0.
---@param test mx.NDArray|fun(row: table<string, any>): any
---@return mx.Table
function Table:filter(test)
  Table:_expect_self(self, "filter")
  local kept = {}
  if core.is_array(test) and test.ndim == 1 and #test == #self then
    for number, flag in ipairs(test:astype "float64":totable() --[[@as number[] ]]) do
      kept[#kept + 1] = flag ~= 0 and flag == flag and number - 1 or nil
    end
  elseif arguments.callable.accepts(test) then
    for number, row in self:rows() do kept[#kept + 1] = test(row) and number - 1 or nil end
  else
    errors.raise("filter: expected a function or a vector of %d, got %s", #self, errors.show_array(test))
  end
  return self:_take(nd.array(kept, INT64))
end

local function positions_of(self, who, wanted, ...)
  local positions = {}
  for i, column in ipairs(type(wanted) == "table" and wanted or { wanted or false, ... }) do
    positions[i] = Table._expect(self, who, column)
  end
  return positions
end

local function choose(self, positions)
  local names, columns = {}, {}
  for i, position in ipairs(positions) do names[i], columns[i] = self._names[position], self._columns[position] end
  return Table._of(names, columns, "select")
end

---@param ... any Columns in the order wanted, or a list of them.
---@return mx.Table
function Table:select(...) return choose(self, positions_of(self, "select", ...)) end

---@param ... any Columns, or a list of them.
---@return mx.Table
function Table:drop(...)
  local is_dropped, kept = tables.set(positions_of(self, "drop", ...)), {}
  for position = 1, #self._names do kept[#kept + 1] = not is_dropped[position] and position or nil end
  return choose(self, kept)
end

---The table with one more column, or with these values in place of the column that has exactly this name.
---@param name string
---@param values mx.NDArray|any[] In a list, nil, NaN and "" are gaps.
---@param type? mx.ColumnType To which they are converted.
---@return mx.Table
function Table:with(name, values, type)
  Table:_expect_self(self, "with")
  local column = make_column("with", name, values, type)
  local names, columns = tables.join(self._names), tables.join(self._columns)
  local position = self._positions[name] or #names + 1
  names[position], columns[position] = name, column
  return Table._of(names, columns, "with")
end

local SPLIT = {
  { "fraction", arguments.fraction },
  { "seed", arguments.integer, false },
  { "stratify", arguments.either(arguments.string, arguments.count), false },
}

---A random split in two, in which rows keep their order. `fraction` is the share of the second. Without a `seed` it
---draws from `mx.random`. Each value of the column `stratify` is divided in that proportion too.
---@param ... any fraction, options
---@return mx.Table
---@return mx.Table
function Table:split(...)
  Table:_expect_self(self, "split")
  local options = arguments.read("split", SPLIT, ...)
  local strata = options.stratify and self._columns[self:_expect("split", options.stratify)]
  if strata and strata.type == "text" then strata = Column.of(self:column(options.stratify), "split") end -- Each once.
  if #self == 0 then return self, self end
  local order, is_second, parts = nd.arange(0, #self, INT64), {}, { {}, {} }
  core.with_seed(options.seed or core.draw_seed(), function() order = nd.shuffle(order) end)
  if strata then order = nd.take(order, nd.take(strata.values, order):argsort(INT64)) end
  for i, index in ipairs(order:totable() --[[@as integer[] ]]) do -- Spreads the second's rows evenly.
    is_second[index] = math.floor(i * options.fraction + 0.5) > math.floor((i - 1) * options.fraction + 0.5)
  end
  for index = 0, #self - 1 do table.insert(parts[is_second[index] and 2 or 1], index) end
  return self:_take(nd.array(parts[1], INT64)), self:_take(nd.array(parts[2], INT64))
end

---A table with a row for each column: its `name`, `type`, and how many values are `missing` and `distinct`; the `mean`,
---`std`, `min`, `median` and `max` of numbers; and as `values`, the commonest texts or the range of dates.
---@return mx.Table
function Table:describe()
  Table:_expect_self(self, "describe")
  local summary = Table(require "mx.io.table.describe" (self._names, self._columns))
  summary._is_summary = true
  return summary
end

---Writes CSV; with tabs to a .tsv file, and gzipped to a .gz file. If that fails, the old file is left whole.
---@param path string
function Table:save(path)
  Table:_expect_self(self, "save")
  arguments.check("save", arguments.string, path)
  require "mx.io.table.write" (path, self._names, self._columns)
end

return Table
