-- Turns tables into the numbers that a network takes, and its outputs back into labels.
local ArrayDataset = require("mx.data.dataset").ArrayDataset
local Object = require "mx.internal.class"
local Table = require "mx.io.table"
local arguments = require "mx.internal.arguments"
local autograd = require "mx.autograd"
local core = require "mx.core"
local errors = require "mx.internal.errors"
local features = require "mx.data.table_features"
local json = require "mx.json"
local labels = require "mx.data.table_labels"
local nd = require "mx.nd"
local tables = require "mx.internal.tables"
local terminal = require "mx.internal.terminal"
local text = require "mx.io.text"

---Learns levels, fill values and scales from a training table, and applies them to any table with those columns.
---Numbers and dates are standardised, with the median in their gaps, and text gives a feature for each level.
---@class mx.TableEncoder: mx.Object
---@field feature_names string[]
---@field num_features integer
---@field task? "classification"|"regression" Nil without a label.
---@field classes? any[] The labels that the outputs stand for, in order.
---@field num_outputs? integer That a network needs: one for each class, or 1.
---@field _columns mx.ColumnCoding[] Those that give features.
---@field _label? mx.LabelCoding
---@overload fun(table: mx.Table, options?: table): mx.TableEncoder
local TableEncoder = Object:extend "TableEncoder"

local FORMAT, VERSION = "mxlua table encoder", 1

local TABLE = arguments.kind("a table from mx.io.read_table", function(x) return Table:has_instance(x) end)
local COLUMN = arguments.kind("a name or a position", arguments.either(arguments.string, arguments.count).accepts)
local COLUMNS = arguments.kind("a list of columns", arguments.either(arguments.list_of(COLUMN), COLUMN).accepts)

local SIGNATURE = {
  { "table", TABLE },
  { "label", COLUMN, false },
  { "drop", COLUMNS, false },
  { "categories", COLUMNS, false },
  { "task", arguments.one_of("classification", "regression"), false },
  { "max_levels", arguments.count, 100 },
}

local function about(who, name) return ("%s: column %s"):format(who, errors.show(name)) end

---@param columns mx.ColumnCoding[]
---@param label? mx.LabelCoding
function TableEncoder:_assign(columns, label)
  self._columns, self._label, self.feature_names = {}, label, {}
  for _, coding in ipairs(columns) do
    local names = features.names(coding)
    self._columns[#self._columns + 1] = names[1] and coding or nil
    table.move(names, 1, #names, #self.feature_names + 1, self.feature_names)
  end
  self.num_features = #self.feature_names
  if not label then return end
  self.task, self.num_outputs = labels.task(label)
  self.classes = label.classes and tables.join(label.classes)
end

function TableEncoder:init(...)
  local o = arguments.read("TableEncoder", SIGNATURE, ...)
  local t = o.table --[[@as mx.Table]]
  if #t == 0 then errors.raise "TableEncoder: the table has no rows to learn from" end
  if o.task and not o.label then errors.raise "TableEncoder: 'task' needs a 'label'" end
  local function positions_of(columns)
    local is_listed = {}
    for _, column in ipairs(tables.as_list(columns or {})) do is_listed[t:_expect("TableEncoder", column)] = true end
    return is_listed
  end
  local is_dropped, is_category, label = positions_of(o.drop), positions_of(o.categories), next(positions_of(o.label))
  local columns = {}
  for position, name in ipairs(t._names) do
    local column = t._columns[position]
    if not (is_dropped[position] or position == label or column.origin.is_index) then
      local max_levels = (column.type == "text" or is_category[position]) and o.max_levels or false
      columns[#columns + 1] = features.learn(name, column, max_levels, about("TableEncoder", name))
    end
  end
  local task = o.task or is_category[label] and "classification"
  local name = t._names[label]
  self:_assign(columns, label and labels.learn(name, t._columns[label], task, about("TableEncoder", name)))
  if self.num_features == 0 then
    errors.raise "TableEncoder: no column gives a feature, as each is dropped, constant or a text that never recurs"
  end
end

local function check_table(self, who, t)
  TableEncoder:_expect_self(self, who)
  arguments.check(who, TABLE, t)
end

local function encode(self, who, t)
  local parts = {}
  for _, coding in ipairs(self._columns) do
    local column = t._columns[t:_expect(who, coding.name)]
    local own = #t > 0 and features.encode(coding, column, about(who, coding.name)) or {}
    table.move(own, 1, #own, #parts + 1, parts)
  end
  return #t > 0 and nd.concat(parts, { dim = 1 }) or nd.zeros { 0, self.num_features }
end

---A table's columns are found by name, in any case and order, and others are passed over.
---@param t mx.Table
---@return mx.NDArray features float32, of shape (rows, num_features).
function TableEncoder:features(t)
  check_table(self, "features", t)
  return encode(self, "features", t)
end

---A sample is a row's features and then its label: the number of its class from 0, or its standardised value. If the
---table lacks the label's column, or that is empty, a sample is the features alone.
---@param t mx.Table
---@return mx.ArrayDataset
function TableEncoder:dataset(t)
  check_table(self, "dataset", t)
  local label = self._label
  local position = label and t:_find(label.name)
  local targets = label and position and labels.encode(label, t._columns[position], about("dataset", label.name))
  local inputs = encode(self, "dataset", t)
  local dataset = targets and ArrayDataset(inputs, targets) or ArrayDataset(inputs)
  dataset._coding = {
    encoder = core.checksum(core.from_bytes(self:_text())),
    checksum = core.checksum(inputs) << 32 | (targets and core.checksum(targets) or 0),
    task = self.task,
    outputs = self.num_outputs,
  }
  return dataset
end

---@return mx.LabelCoding
local function label_of(self, who)
  TableEncoder:_expect_self(self, who)
  return self._label or errors.raise("%s: the encoder has no label", who)
end

---@param outputs mx.NDArray A network's logits: one for each class, or of two classes, that of the second.
---@return mx.NDArray probabilities float64, with a column for each of `classes`.
function TableEncoder:probabilities(outputs)
  local _ <close> = autograd.pause()
  local logits = labels.logits(label_of(self, "probabilities"), outputs, "probabilities")
  return #logits > 0 and logits:softmax { axis = 1 } or nd.zeros({ 0, self.num_outputs }, { dtype = "float64" })
end

---@param outputs mx.NDArray A network's, or a vector of labels as `dataset` gives them.
---@return any[] labels The likeliest class of each row, or its value in the label's own units.
function TableEncoder:decode(outputs)
  local _ <close> = autograd.pause()
  return labels.decode(label_of(self, "decode"), outputs, "decode")
end

function TableEncoder:_text()
  for _, coding in ipairs(self._columns) do
    json.list(coding.levels or coding.cycles) -- It may be empty.
  end
  local saved = { format = FORMAT, version = VERSION, columns = self._columns, label = self._label }
  return json.encode(saved, { indent = 2 }) .. "\n"
end

---Writes all that it has learnt as JSON. If that fails, the old file is left whole.
---@param path string
function TableEncoder:save(path)
  TableEncoder:_expect_self(self, "save")
  core.save_text(path, self:_text(), ".json .txt .gz")
end

local SAVED = arguments.table_of {
  columns = arguments.list_of(features.CODING),
  label = arguments.optional(labels.CODING),
}

---@param path string
---@return mx.TableEncoder
function TableEncoder.load(path)
  arguments.check("TableEncoder.load", arguments.string, path)
  local is_json, saved = errors.try(json.decode, text.read(path))
  if not (is_json and type(saved) == "table" and saved.format == FORMAT) then
    errors.raise("cannot load '%s': expected a saved TableEncoder%s", path, is_json and "" or ", but it is no JSON")
  elseif saved.version ~= VERSION then
    errors.raise("cannot load '%s': it has version %s, but only %d can be read", path, errors.show(saved.version),
      VERSION)
  end
  local encoder = setmetatable({ num_features = 0 }, TableEncoder --[[@as table]]) --[[@as mx.TableEncoder]]
  if SAVED.accepts(saved) then encoder:_assign(saved.columns, saved.label) end
  if encoder.num_features == 0 then errors.raise("cannot load '%s': the encoder is damaged", path) end
  return encoder
end

function TableEncoder:__tostring()
  local rows = {}
  for i, coding in ipairs(self._columns) do
    rows[i] = { "", tostring(#features.names(coding)), "from", terminal.printable(coding.name) }
  end
  local lines = terminal.columns(rows, "lr")
  table.insert(lines, 1, ("TableEncoder of %d features"):format(self.num_features))
  if self._label then
    local outputs = self.classes and "one of " .. errors.show(self.classes) or "a quantity"
    lines[#lines + 1] = terminal.printable(("The label %s is %s"):format(errors.show(self._label.name), outputs))
  end
  return table.concat(lines, "\n")
end

return TableEncoder
