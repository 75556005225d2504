-- Metrics that are no mean over samples, with scikit-learn's values. Each counts in one float64 matrix, its tally, and
-- says how the tallies of two sets of samples combine. So batches, checkpoints and ranks all add up in one way.
local EvalMetric = require "mx.metric.base"
local arguments = require "mx.internal.arguments"
local core = require "mx.core"
local errors = require "mx.internal.errors"
local nd = require "mx.nd"
local predictions = require "mx.metric.predictions"
local ranks = require "mx.nd.ranks"
local terminal = require "mx.internal.terminal"

local NAN, FLOAT64, MOST_CLASSES = 0 / 0, { dtype = "float64" }, 1 << 24
local AXIS, IGNORE_LABEL = { "axis", arguments.integer, false }, { "ignore_label", arguments.integer, false }

---@class mx.TallyMetric: mx.Metric
---@field _parts mx.NDArray[] Tallies that are yet to be combined.
---@field _count fun(self: mx.TallyMetric, label: mx.NDArray, pred: mx.NDArray, outputs?: mx.loss.Outputs): mx.NDArray?
---@field _combine fun(self: mx.TallyMetric, parts: mx.NDArray[]): mx.NDArray
---@field _value fun(self: mx.TallyMetric, tally: mx.NDArray): any
---@field _width? integer Of a tally, if that is fixed.
local Tally = EvalMetric:extend "Tally"
Tally.higher_is_better = true

function Tally:reset() self._parts = {} end

---Parts are combined once they have doubled the work, so that one that grows with the samples takes linear time.
---@param part? mx.NDArray
function Tally:_include(part)
  local parts = self._parts
  parts[#parts + 1] = part and part.size > 0 and part:as_in_context(core.cpu()) or nil
  while #parts > 1 and 2 * parts[#parts].size > parts[#parts - 1].size do
    local both = self:_combine { parts[#parts - 1], parts[#parts] }
    parts[#parts] = nil
    parts[#parts] = both
  end
end

function Tally:_add(label, pred, outputs) self:_include(self:_count(label, pred, outputs)) end

---@return mx.NDArray? tally
function Tally:_total()
  if #self._parts > 1 then self._parts = { self:_combine(self._parts) } end
  return self._parts[1]
end

---@return {tally: mx.NDArray}
function Tally:state() return { tally = self:_total() or nd.zeros({ 0, 0 }, FLOAT64) } end

function Tally:_merge(state)
  local tally = type(state) == "table" and state.tally ---@type any
  local is_matrix = core.is_array(tally) and tally.stype == "default" and tally.dtype == "float64" and tally.ndim == 2
  if tally ~= nil and not (is_matrix and (tally.size == 0 or tally.shape[2] == (self._width or tally.shape[2]))) then
    errors.raise("load_state: expected the state of %s, got %s", self.__name, errors.show(state))
  end
  self:_include(tally)
end

function Tally:load_state(state)
  self:reset()
  self:_merge(state)
end

function Tally:allreduce(kv)
  local all = ranks.gather(kv, self:state().tally)
  self:reset()
  for _, tally in ipairs(all) do self:_include(tally) end
end

function Tally:get()
  local tally = self:_total()
  return self.name, tally and self:_value(tally) or NAN
end

local function define(class_name, name, ...)
  return Tally:extend(class_name, { _signature = { { "name", arguments.string, name }, ... } })
end

local function list_of(array) return array:reshape { -1 }:totable() end

local function check_same(self, what, a, b)
  if a ~= b then errors.raise("%s: expected %d %s, as before, got %d", self.__name, a, what, b) end
end

---The sum of tallies that have a row for each class. A batch of guesses may not reach the last classes.
local function add_up(_, parts)
  local shape = { 0, 0 }
  for _, part in ipairs(parts) do shape = { math.max(shape[1], part.shape[1]), math.max(shape[2], part.shape[2]) } end
  local sum = nd.zeros(shape, FLOAT64)
  for _, part in ipairs(parts) do
    local corner = { { 1, part.shape[1] }, { 1, part.shape[2] } }
    sum[corner] = sum[corner] + part
  end
  return sum
end

---Calls `visit(label, guess)` for each sample that counts, with classes from 0.
---@return integer? classes Nil if a prediction is NaN.
local function each_guess(self, label, pred, outputs, visit)
  local labels, guesses, counted, classes = predictions.guesses(self, label, pred, outputs)
  labels, guesses, counted, classes = list_of(labels), list_of(guesses), counted and list_of(counted), classes or 2
  for i, guess in ipairs(guesses) do
    if not counted or counted[i] ~= 0 then
      if guess ~= guess then return nil end
      local truth = math.tointeger(labels[i])
      if not truth or math.min(truth, guess) < 0 or math.max(truth, guess) >= MOST_CLASSES then
        errors.raise("%s: expected classes from 0, got %g for the label %g", self.__name, guess, labels[i])
      end
      visit(truth, math.floor(guess))
      classes = math.max(classes, truth + 1, math.floor(guess) + 1)
    end
  end
  return classes
end

---@param counts table<integer, table<integer, integer>> By row and column, from 0.
local function matrix_of(counts, shape)
  local rows, columns, values = {}, {}, {}
  for row, own in pairs(counts) do
    for column, count in pairs(own) do
      rows[#rows + 1], columns[#columns + 1], values[#values + 1] = row, column, count
    end
  end
  if not values[1] then return nil end
  local places = nd.array({ rows, columns } --[[@as table]], { dtype = "int64" })
  return nd.scatter_nd(nd.array(values, FLOAT64), places, { shape = shape })
end

local function count_in(counts, row, column)
  counts[row] = counts[row] or {}
  counts[row][column] = (counts[row][column] or 0) + 1
end

-- Precision and recall. A class's row has its right guesses, all its guesses, and its labels.

local HITS, GUESSES, LABELS = 1, 2, 3
local AVERAGE = { "average", arguments.one_of("binary", "macro", "weighted", "micro"), false }

local function count_hits(self, label, pred, outputs)
  local counts = {}
  local classes = each_guess(self, label, pred, outputs, function(truth, guess)
    if truth == guess then count_in(counts, truth, HITS - 1) end
    count_in(counts, guess, GUESSES - 1)
    count_in(counts, truth, LABELS - 1)
  end)
  if self.average == "binary" and classes and classes > 2 then
    errors.raise("%s: expected two classes, got %d; see the option 'average'", self.__name, classes)
  end
  return not classes and nd.full({ 2, 3 }, NAN, FLOAT64) or matrix_of(counts, { classes, 3 })
end

---@param whole integer The column that the hits are a share of.
local function share_of(class_name, name, whole)
  local class = define(class_name, name, AVERAGE, AXIS, IGNORE_LABEL)
  class._count, class._combine, class._width = count_hits, add_up, 3
  function class:_value(tally)
    local average, sum, weights = self.average or #tally == 2 and "binary" or "macro", 0, 0
    for number, row in ipairs(tally:totable()) do
      local weight = average == "binary" and (number == 2 and 1 or 0) or average == "micro" and row[whole]
          or average == "weighted" and row[LABELS] or row[GUESSES] + row[LABELS] == 0 and 0 or 1
      sum, weights = sum + weight * (row[whole] == 0 and 0 or row[HITS] / row[whole]), weights + weight
    end
    return sum / weights
  end

  return class
end

---Of the samples that were guessed to be of a class, the share that are. Of two classes it is that of class 1, and of
---more the mean over those that occur, unless `average` is one of scikit-learn's.
local Precision = share_of("Precision", "precision", GUESSES)

---Of the samples of a class, the share that were guessed to be. Classes are averaged as for `Precision`.
local Recall = share_of("Recall", "recall", LABELS)

---Counts the samples of each class (a row) by the class that was guessed (a column). Its value is that matrix.
local ConfusionMatrix = define("ConfusionMatrix", "confusion", AXIS, IGNORE_LABEL)
ConfusionMatrix._combine, ConfusionMatrix._is_figure = add_up, false

function ConfusionMatrix:_count(label, pred, outputs)
  local counts = {}
  local classes = each_guess(self, label, pred, outputs, function(truth, guess) count_in(counts, truth, guess) end)
  if not classes then errors.raise("%s: a prediction is NaN", self.__name) end
  return matrix_of(counts, { classes, classes })
end

---@return mx.NDArray counts int64, of shape (classes, classes).
function ConfusionMatrix:matrix() return self:state().tally:astype "int64" end

function ConfusionMatrix:get() return self.name, self:matrix() end

---@param classes? any[] Their names; by default their numbers.
---@return string
function ConfusionMatrix:format(classes)
  local rows = { { "true \\ guessed" } }
  for i, counts in ipairs(self:matrix():totable() --[[@as integer[][] ]]) do
    local name = tostring(i - 1)
    if classes and classes[i] ~= nil then name = terminal.printable(tostring(classes[i])) end
    rows[1][i + 1], rows[i + 1] = name, { name }
    for k, count in ipairs(counts) do rows[i + 1][k + 1] = tostring(count) end
  end
  return table.concat(terminal.columns(rows, "l" .. ("r"):rep(#rows)), "\n")
end

function ConfusionMatrix:__tostring() return self:format() end

---The area under the ROC curve: the chance that a sample of class 1 scores above one of class 0, with a tie as half.
---Of more classes it is the mean of each against the rest. It is exact, so it keeps every sample's scores.
local AUC = define("AUC", "auc", AXIS, IGNORE_LABEL)

-- A sample's row has its class, or -1 if it is ignored, and then its scores.
function AUC:_count(label, pred, outputs)
  local labels, scores, counted = predictions.rankings(self, label, pred, outputs)
  if counted then labels = labels - counted:eq(0) end
  return nd.concat(labels:reshape { -1, 1 }, scores, { dim = 1 })
end

function AUC:_combine(parts)
  for _, part in ipairs(parts) do check_same(self, "scores", parts[1].shape[2] - 1, part.shape[2] - 1) end
  return nd.concat(parts, { dim = 0 })
end

---Goes up the scores, and counts for each group of equal ones the negatives that lie below it.
local function area(labels, scores, class)
  local order = scores:argsort { dtype = "int64" }
  labels, scores = list_of(nd.take(labels, order)), list_of(nd.take(scores, order))
  local pairs_in_order, positives, negatives, tied_positives, tied_negatives = 0, 0, 0, 0, 0
  for i, score in ipairs(scores) do
    if labels[i] >= 0 and score ~= score then return NAN end
    if labels[i] == class then
      tied_positives = tied_positives + 1
    elseif labels[i] >= 0 then
      tied_negatives = tied_negatives + 1
    end
    if scores[i + 1] ~= score then
      pairs_in_order = pairs_in_order + tied_positives * (negatives + tied_negatives / 2)
      positives, negatives = positives + tied_positives, negatives + tied_negatives
      tied_positives, tied_negatives = 0, 0
    end
  end
  return positives > 0 and pairs_in_order / (positives * 1.0 * negatives) or nil
end

function AUC:_value(tally) -- luacheck: no self
  local columns, sum, count = tally.T, 0, 0
  for i = 2, #columns do
    local own = area(columns[1], columns[i], #columns == 2 and 1 or i - 2)
    if own then sum, count = sum + own, count + 1 end
  end
  return sum / count
end

---1 less the squared error as a share of the labels' variance. Of several outputs it is the mean of each one's.
local R2 = define("R2", "r2")
R2._width = 4

-- An output's row has its count, its labels' mean, their squares about that mean, and the squared errors.
function R2:_count(label, pred, outputs)
  local labels, estimates = predictions.numbers(self, label, pred, outputs)
  local shape, along = { -1, labels.ndim > 1 and labels.shape[labels.ndim] or 1 }, { axis = 0 }
  labels, estimates = labels:reshape(shape), estimates:reshape(shape)
  local means = (labels - labels[1]):mean(along) + labels[1] -- Exact where they are all alike.
  local spread, error = (labels - means):square():sum(along), (labels - estimates):square():sum(along)
  return nd.stack(nd.zeros_like(means) + #labels, means, spread, error, { axis = 1 })
end

-- Chan's formula, in which nothing cancels when the labels lie far from 0.
function R2:_combine(parts)
  local rows = parts[1]:totable()
  for i = 2, #parts do
    check_same(self, "outputs", #rows, #parts[i])
    for output, b in ipairs(parts[i]:totable()) do
      local a = rows[output]
      local count, step = a[1] + b[1], b[2] - a[2]
      rows[output] = { count, a[2] + step * b[1] / count, a[3] + b[3] + step ^ 2 * a[1] * b[1] / count, a[4] + b[4] }
    end
  end
  return nd.array(rows, FLOAT64)
end

function R2:_value(tally) -- luacheck: no self
  local sum = 0
  for _, row in ipairs(tally:totable()) do
    local count, spread, error = row[1], row[3], row[4]
    sum = sum + (count < 2 and NAN or error == 0 and 1 or spread == 0 and 0 * error or 1 - error / spread)
  end
  return sum / #tally
end

return { AUC = AUC, ConfusionMatrix = ConfusionMatrix, Precision = Precision, R2 = R2, Recall = Recall }
