-- Turns tables into the numbers that a network takes, and its outputs back into labels.
local ArrayDataset = require("mx.data.dataset").ArrayDataset
local Object = require "mx.internal.class"
local Table = require "mx.io.table"
local arguments = require "mx.internal.arguments"
local autograd = require "mx.autograd"
local core = require "mx.core"
local errors = require "mx.internal.errors"
local features = require "mx.data.table_features"
local find_places = require "mx.data.table_levels"
local json = require "mx.json"
local nd = require "mx.nd"
local tables = require "mx.internal.tables"
local terminal = require "mx.internal.terminal"
local text = require "mx.io.text"

---@class mx.LabelCoding
---@field name string
---@field missing? string[] As for any column.
---@field classes? any[] For classification. The next three are for regression.
---@field type? "number"|"date"
---@field mean? number
---@field scale? number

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

local FORMAT, VERSION, MOST_GUESSED_CLASSES = "mxlua table encoder", 1, 20
local GAP, UNSEEN = -1, -2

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

---Text and booleans are classes, and so are two whole numbers, or a few that recur.
---@param column mx.io.Column
---@param levels any[]
local function has_classes(column, levels)
  if column.type == "text" or column.type == "boolean" then return true end
  local are_few = #levels == 2 or #levels <= math.min(MOST_GUESSED_CLASSES, #column / 2)
  return are_few and column.type ~= "date" and arguments.list_of(arguments.integer).accepts(levels)
end

local function sort_key(class)
  return type(class) == "string" and text.fold(class) or type(class) == "number" and class or class and 1 or 0
end

---@return mx.LabelCoding
local function learn_label(name, column, task)
  local who = about("TableEncoder", name)
  local levels = features.levels(column)
  if #levels < 2 then errors.raise("%s: a label needs at least two different values, got %d", who, #levels) end
  if task == "classification" or not task and has_classes(column, levels) then
    table.sort(levels, function(a, b) return sort_key(a) < sort_key(b) end)
    return { name = name, missing = column.origin.missing, classes = levels }
  end
  local type = column.type == "date" and "date" or "number"
  local statistics = features.statistics(features.quantities(column, type, who), who)
  return { name = name, missing = column.origin.missing, type = type, mean = statistics.mean, scale = statistics.scale }
end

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
  self.task = label.classes and "classification" or "regression"
  self.classes = label.classes and tables.join(label.classes)
  self.num_outputs = label.classes and #label.classes or 1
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
  self:_assign(columns, label and learn_label(t._names[label], t._columns[label], task))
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

local WITHOUT_LABELS = "; filter such rows out, or to predict, use encoder:features(table)"

---@param coding mx.LabelCoding
---@param column mx.io.Column
---@return mx.NDArray? labels Nil if the column is all gaps.
local function encode_labels(coding, column)
  if #column == 0 then return nd.zeros({ 0 }, { dtype = coding.classes and "int32" or "float32" }) end
  local who = about("dataset", coding.name)
  if coding.missing then column = column:without(coding.missing) end
  local labels, is_gap
  if coding.classes then
    labels = find_places(column, coding.classes, GAP, UNSEEN, who)
    local row = features.first_row(labels:eq(UNSEEN))
    if row then
      errors.raise("%s: row %d has the label %s, which training had not%s", who, row, errors.show(column:cells()[row]),
        WITHOUT_LABELS)
    end
    is_gap = labels:eq(GAP)
  else
    labels = ((features.quantities(column, coding.type, who) - coding.mean) / coding.scale):astype "float32"
    is_gap = labels:ne(labels)
  end
  if is_gap:min():item() ~= 0 then return nil end
  local row = features.first_row(is_gap)
  if row then errors.raise("%s: row %d has no label%s", who, row, WITHOUT_LABELS) end
  return labels
end

---A sample is a row's features and then its label: the number of its class from 0, or its standardised value. If the
---table lacks the label's column, or that is empty, a sample is the features alone.
---@param t mx.Table
---@return mx.ArrayDataset
function TableEncoder:dataset(t)
  check_table(self, "dataset", t)
  local position = self._label and t:_find(self._label.name)
  local labels = position and encode_labels(self._label, t._columns[position]) or nil
  local inputs = encode(self, "dataset", t)
  local dataset = labels and ArrayDataset(inputs, labels) or ArrayDataset(inputs)
  dataset._coding = {
    encoder = core.checksum(core.from_bytes(self:_text())),
    checksum = core.checksum(inputs) << 32 | (labels and core.checksum(labels) or 0),
    task = self.task,
    outputs = self.num_outputs,
  }
  return dataset
end

---@return mx.NDArray outputs float64 on the host, of shape (rows, outputs).
local function check_outputs(self, who, outputs)
  TableEncoder:_expect_self(self, who)
  if not self._label then errors.raise("%s: the encoder has no label", who) end
  local width = core.is_array(outputs) and (outputs.ndim == 1 and 1 or outputs.ndim == 2 and outputs.shape[2])
  if width ~= self.num_outputs and not (width == 1 and self.num_outputs == 2) then
    local may_be_quantity = width == 1 and type(self.classes[1]) == "number"
    errors.raise("%s: expected outputs of shape (rows, %d), as the encoder's task is %s, got %s%s", who,
      self.num_outputs, self.task, errors.show_array(outputs),
      may_be_quantity and "; if the label is a quantity, give TableEncoder task = 'regression'" or "")
  end
  outputs = outputs:detach():as_in_context(core.cpu()):astype "float64"
  if #outputs == 0 then return outputs end
  outputs = outputs:reshape { -1, width }
  local row = features.first_row(outputs:ne(outputs):max { axis = 1 })
  if row then errors.raise("%s: the outputs of row %d hold NaN", who, row) end
  return outputs
end

local function logits_of(self, who, outputs)
  outputs = check_outputs(self, who, outputs)
  if not self.classes then errors.raise("%s: the label is a quantity, and has no classes", who) end
  return #outputs > 0 and outputs.shape[2] == 1 and nd.concat(nd.zeros_like(outputs), outputs, { dim = 1 }) or outputs
end

---@param outputs mx.NDArray A network's logits: one for each class, or of two classes, that of the second.
---@return mx.NDArray probabilities float64, with a column for each of `classes`.
function TableEncoder:probabilities(outputs)
  local _ <close> = autograd.pause()
  local logits = logits_of(self, "probabilities", outputs)
  return #logits > 0 and logits:softmax { axis = 1 } or nd.zeros({ 0, self.num_outputs }, { dtype = "float64" })
end

local function are_classes(self, outputs)
  if not (self.classes and core.is_array(outputs) and outputs.ndim == 1) then return false end
  return arguments.list_of(arguments.between(0, #self.classes - 1)).accepts(outputs:totable())
end

---@param outputs mx.NDArray A network's, or a vector of labels as `dataset` gives them.
---@return any[] labels The likeliest class of each row, or its value in the label's own units.
function TableEncoder:decode(outputs)
  local _ <close> = autograd.pause()
  TableEncoder:_expect_self(self, "decode")
  if not self.classes then
    outputs = check_outputs(self, "decode", outputs)
    return #outputs > 0 and (outputs:reshape { -1 } * self._label.scale + self._label.mean):totable() or {}
  end
  if not are_classes(self, outputs) then
    outputs = logits_of(self, "decode", outputs)
    if #outputs == 0 then return {} end
    outputs = outputs:argmax { axis = 1 }
  end
  local labels = outputs:totable() --[[@as any[] ]]
  for row, class in ipairs(labels) do labels[row] = self._label.classes[class + 1] end
  return labels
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

local CLASS = arguments.either(arguments.string, arguments.either(features.FINITE, arguments.boolean))
local LABEL = arguments.kind("a label", function(label)
  if not arguments.table_of { name = arguments.string, missing = features.MISSING }.accepts(label) then return false end
  if label.classes ~= nil then return arguments.list_of(CLASS).accepts(label.classes) and #label.classes > 1 end
  local fields = { type = arguments.one_of("number", "date"), mean = features.FINITE, scale = features.FINITE }
  return arguments.table_of(fields).accepts(label) and label.scale > 0
end)
local SAVED = arguments.table_of { columns = arguments.list_of(features.CODING), label = arguments.optional(LABEL) }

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
