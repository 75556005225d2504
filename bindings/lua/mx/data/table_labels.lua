-- How TableEncoder turns a label into a network's targets, and the network's outputs back into labels.
local arguments = require "mx.internal.arguments"
local core = require "mx.core"
local errors = require "mx.internal.errors"
local features = require "mx.data.table_features"
local find_places = require "mx.data.table_levels"
local nd = require "mx.nd"
local text = require "mx.io.text"

local labels = {}

---@class mx.LabelCoding
---@field name string
---@field missing? string[] As for any column.
---@field classes? any[] For classification. The next three are for regression.
---@field type? "number"|"date"
---@field mean? number
---@field scale? number

local MOST_GUESSED_CLASSES, GAP, UNSEEN = 20, -1, -2
local WITHOUT_LABELS = "; filter such rows out, or to predict, use encoder:features(table)"

local CLASS = arguments.either(arguments.string, arguments.either(arguments.finite, arguments.boolean))
labels.CODING = arguments.kind("a label", function(label)
  if not arguments.table_of { name = arguments.string, missing = features.MISSING }.accepts(label) then return false end
  if label.classes ~= nil then return arguments.list_of(CLASS).accepts(label.classes) and #label.classes > 1 end
  local fields = { type = arguments.one_of("number", "date"), mean = arguments.finite, scale = arguments.finite }
  return arguments.table_of(fields).accepts(label) and label.scale > 0
end)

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

---@param name string
---@param column mx.io.Column
---@param task? "classification"|"regression"|false
---@param who string
---@return mx.LabelCoding
function labels.learn(name, column, task, who)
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

---@param coding mx.LabelCoding
---@return "classification"|"regression" task, integer num_outputs
function labels.task(coding)
  if coding.classes then return "classification", #coding.classes end
  return "regression", 1
end

---@param coding mx.LabelCoding
---@param column mx.io.Column
---@param who string
---@return mx.NDArray? targets Nil if the column is all gaps.
function labels.encode(coding, column, who)
  if #column == 0 then return nd.zeros({ 0 }, { dtype = coding.classes and "int32" or "float32" }) end
  if coding.missing then column = column:without(coding.missing) end
  local targets, is_gap
  if coding.classes then
    targets = find_places(column, coding.classes, GAP, UNSEEN, who)
    local row = features.first_row(targets:eq(UNSEEN))
    if row then
      errors.raise("%s: row %d has the label %s, which training had not%s", who, row, errors.show(column:cells()[row]),
        WITHOUT_LABELS)
    end
    is_gap = targets:eq(GAP)
  else
    targets = ((features.quantities(column, coding.type, who) - coding.mean) / coding.scale):astype "float32"
    is_gap = targets:ne(targets)
  end
  if is_gap:min():item() ~= 0 then return nil end
  local row = features.first_row(is_gap)
  if row then errors.raise("%s: row %d has no label%s", who, row, WITHOUT_LABELS) end
  return targets
end

---@return mx.NDArray outputs float64 on the host, of shape (rows, outputs).
local function check_outputs(coding, outputs, who)
  local task, expected = labels.task(coding)
  local width = core.is_array(outputs) and (outputs.ndim == 1 and 1 or outputs.ndim == 2 and outputs.shape[2])
  if width ~= expected and not (width == 1 and expected == 2) then
    local may_be_quantity = width == 1 and type(coding.classes[1]) == "number"
    errors.raise("%s: expected outputs of shape (rows, %d), as the encoder's task is %s, got %s%s", who, expected, task,
      errors.show_array(outputs),
      may_be_quantity and "; if the label is a quantity, give TableEncoder task = 'regression'" or "")
  end
  outputs = outputs:detach():as_in_context(core.cpu()):astype "float64"
  if #outputs == 0 then return outputs end
  outputs = outputs:reshape { -1, width }
  local row = features.first_row(outputs:ne(outputs):max { axis = 1 })
  if row then errors.raise("%s: the outputs of row %d hold NaN", who, row) end
  return outputs
end

---Of two classes, a lone logit is that of the second.
---@param coding mx.LabelCoding
---@param outputs mx.NDArray
---@param who string
---@return mx.NDArray logits float64, with a column for each class.
function labels.logits(coding, outputs, who)
  outputs = check_outputs(coding, outputs, who)
  if not coding.classes then errors.raise("%s: the label is a quantity, and has no classes", who) end
  return #outputs > 0 and outputs.shape[2] == 1 and nd.concat(nd.zeros_like(outputs), outputs, { dim = 1 }) or outputs
end

local function are_classes(coding, outputs)
  if not (core.is_array(outputs) and outputs.ndim == 1) then return false end
  return arguments.list_of(arguments.between(0, #coding.classes - 1)).accepts(outputs:totable())
end

---@param coding mx.LabelCoding
---@param outputs mx.NDArray A network's, or targets.
---@param who string
---@return any[]
function labels.decode(coding, outputs, who)
  if not coding.classes then
    outputs = check_outputs(coding, outputs, who)
    return #outputs > 0 and (outputs:reshape { -1 } * coding.scale + coding.mean):totable() or {}
  end
  if not are_classes(coding, outputs) then
    outputs = labels.logits(coding, outputs, who)
    if #outputs == 0 then return {} end
    outputs = outputs:argmax { axis = 1 }
  end
  local decoded = outputs:totable() --[[@as any[] ]]
  for row, class in ipairs(decoded) do decoded[row] = coding.classes[class + 1] end
  return decoded
end

return labels
