-- Quantizes a graph to int8 after training, and measures what that costs.
--
-- Every layer is tried first. If the outputs then change too much, each is tried alone, and those that add the most
-- error for the time that they save are left in float32: as few as will do, found by bisection.
--
-- Ranges always suit the samples that they came from, so the error is measured on others. Of many samples, a quarter is
-- set aside for that. Few are cross-validated: each quarter tests a graph that was calibrated on the rest.
local calibrate = require "mx.int8.calibrate"
local errors = require "mx.internal.errors"
local layers = require "mx.int8.layers"
local rewrite = require "mx.int8.rewrite"
local tables = require "mx.internal.tables"
local terminal = require "mx.internal.terminal"

local int8 = {}

int8.MAX_ERROR = 0.1

-- How many samples measure the whole model's error, and one layer's.
local MOST_FOR_MODEL, MOST_FOR_LAYER = 32, 4
local FOLDS, FEWEST_TO_SET_ASIDE = 4, 32

---@class mx.int8.OutputReport
---@field name string
---@field error number The root mean square of the change, over the standard deviation of the original.
---@field largest number The greatest change of any element.
---@field agreement number? For a matrix, the share of its rows whose greatest element is still the same one.

---@class mx.int8.Report
---@field error number The worst of the outputs'.
---@field outputs mx.int8.OutputReport[]
---@field samples integer How many measured that.
---@field is_held_out boolean False if there was only one, which then set the ranges too.
---@field quantized string[] The names of layers.
---@field kept string[] Those that stay in float32.
---@field share number Of the layers' work, how much is in int8.
local Report = {}

function Report:__tostring()
  local rows = { { "Output", "Error", "Largest change", "Same top class" } }
  for i, output in ipairs(self.outputs) do
    local change, agreement = ("%.3g"):format(output.largest), output.agreement
    rows[i + 1] = { terminal.printable(output.name), ("%.2f%%"):format(100 * output.error), change,
      agreement and ("%.1f%%"):format(100 * agreement) or "" }
  end
  local basis = self.is_held_out and ("On %d samples, each left out of the calibration"):format(self.samples)
      or "On the only sample, which also set the ranges, so new inputs may do much worse"
  local text = ("%d of %d layers are in int8, with %.0f%% of the work. %s:\n%s"):format(#self.quantized,
    #self.quantized + #self.kept, 100 * self.share, basis, table.concat(terminal.columns(rows, "lrrr"), "\n"))
  return self.kept[1] and ("%s\nIn float32: %s"):format(text, terminal.printable(table.concat(self.kept, ", "))) or text
end

---@return mx.int8.Samples others, mx.int8.Samples own Every fourth, from the one numbered `fold`.
local function split(samples, fold)
  local others, own = {}, {}
  for i = 1, samples.count do table.insert((i - fold) % FOLDS == 0 and own or others, i) end
  local function only(numbers) return { count = #numbers, get = function(i) return samples.get(numbers[i]) end } end
  return only(others), only(own)
end

---Picks evenly spread samples, and keeps the outputs that the original graph gives for each.
local function references_of(samples, most, symbol, arrays)
  local picked = { count = math.min(samples.count, most), expected = {}, names = symbol:list_outputs() }
  function picked.get(i) return samples.get((i - 1) * samples.count // picked.count + 1) end

  calibrate.run(symbol, arrays, picked, function(outputs, i)
    picked.expected[i] = {}
    for k, output in ipairs(outputs) do picked.expected[i][k] = output:copy() end
  end)
  return picked
end

local function add_difference(total, actual, expected)
  actual, expected = actual:astype "float64", expected:astype "float64"
  local change = actual - expected
  total.count, total.sum = total.count + expected.size, total.sum + expected:sum():item()
  total.squares, total.changes = total.squares + expected:norm():item() ^ 2, total.changes + change:norm():item() ^ 2
  total.largest = math.max(total.largest, change:abs():max():item())
  if expected.ndim == 2 and expected.shape[2] > 1 then
    total.rows = total.rows + #expected
    total.same = total.same + actual:argmax { axis = 1 }:eq(expected:argmax { axis = 1 }):sum():item()
  end
end

---@class mx.int8.Trial
---@field graph_with fun(chosen: mx.int8.Layer[]): mx.Symbol, table<string, mx.NDArray>
---@field work table<mx.int8.Layer, number>
---@field references table? As `references_of` gives them.

---@return mx.int8.Trial
local function calibrated(survey, samples)
  local found, weights = calibrate.data(survey, samples), {}
  for _, layer in ipairs(survey.layers) do weights[layer] = calibrate.weight(layer, found) end
  return { work = found.work, graph_with = function(chosen) return rewrite(survey, chosen, found.qparams, weights) end }
end

---@return mx.int8.Trial[] trials Those that measure the error.
---@return mx.int8.Trial final The one that makes the result.
local function make_trials(survey, symbol, samples)
  local function trial(for_ranges, for_error)
    local made = calibrated(survey, for_ranges)
    made.references = references_of(for_error, MOST_FOR_MODEL, symbol, survey.arrays)
    return made
  end
  if samples.count == 1 or samples.count >= FEWEST_TO_SET_ASIDE then
    local only = samples.count == 1 and trial(samples, samples) or trial(split(samples, FOLDS))
    return { only }, only
  end
  local trials = {}
  for fold = 1, math.min(FOLDS, samples.count) do trials[fold] = trial(split(samples, fold)) end
  return trials, calibrated(survey, samples)
end

---@return number error, mx.int8.OutputReport[] outputs
local function measure(trials, chosen)
  local names, totals, outputs, worst = trials[1].references.names, {}, {}, 0
  for k in ipairs(names) do
    totals[k] = { count = 0, sum = 0, squares = 0, changes = 0, largest = 0, rows = 0, same = 0 }
  end
  for _, trial in ipairs(trials) do
    local symbol, arrays = trial.graph_with(chosen)
    calibrate.run(symbol, arrays, trial.references, function(actual, i)
      for k, expected in ipairs(trial.references.expected[i]) do
        if expected.size > 0 then add_difference(totals[k], actual[k], expected) end
      end
    end)
  end
  for k, total in ipairs(totals) do
    local spread = total.squares - total.sum ^ 2 / math.max(total.count, 1)
    local relative = total.changes == 0 and 0 or math.sqrt(total.changes / (spread > 0 and spread or total.squares))
    relative = relative == relative and relative or math.huge
    outputs[k] = { name = names[k], error = relative, largest = total.largest }
    outputs[k].agreement, worst = total.rows > 0 and total.same / total.rows or nil, math.max(worst, relative)
  end
  return worst, outputs
end

---@return mx.int8.Layer[] layers The most worth quantizing first.
local function rank(all, work, error_of)
  local ranked, cost = tables.join(all), {}
  for _, layer in ipairs(all) do cost[layer] = error_of { layer } ^ 2 / work[layer] end
  table.sort(ranked, function(a, b) return cost[a] < cost[b] or cost[a] == cost[b] and a.last < b.last end)
  return ranked
end

local function describe(all, chosen, work, outputs)
  local report, is_chosen, done, total = { outputs = outputs, quantized = {}, kept = {}, error = 0 }, {}, 0, 0
  for _, output in ipairs(outputs) do report.error = math.max(report.error, output.error) end
  for _, layer in ipairs(chosen) do is_chosen[layer], done = true, done + work[layer] end
  for _, layer in ipairs(all) do
    table.insert(is_chosen[layer] and report.quantized or report.kept, layer.name)
    total = total + work[layer]
  end
  report.share = done / total
  return setmetatable(report, Report)
end

---@param symbol mx.Symbol For inference.
---@param arrays table<string, mx.NDArray> On the CPU.
---@param samples mx.int8.Samples
---@param max_error number
---@return mx.Symbol symbol, table<string, mx.NDArray> arrays, mx.int8.Report report
function int8.quantize(symbol, arrays, samples, max_error)
  local survey = layers.survey(symbol, arrays)
  local all = survey.layers
  if not all[1] then errors.raise "quantize: the model has no convolution or dense layer with float32 weights" end
  local trials, final = make_trials(survey, symbol, samples)
  local chosen = all
  local worst, outputs = measure(trials, all)
  if worst > max_error then
    local few = references_of(trials[1].references, MOST_FOR_LAYER, symbol, arrays)
    local probe = { graph_with = trials[1].graph_with, references = few }
    local ranked = rank(all, final.work, function(one) return (measure({ probe }, one)) end)
    local fits, too_many = 0, #ranked
    while too_many - fits > 1 do
      local count = (fits + too_many) // 2
      local tried = table.move(ranked, 1, count, 1, {})
      local own, own_outputs = measure(trials, tried)
      if own <= max_error then fits, chosen, outputs = count, tried, own_outputs else too_many = count end
    end
    if fits == 0 then
      errors.raise("quantize: no layer can be quantized within an error of %g; all of them give %.3g", max_error, worst)
    end
  end
  local report = describe(all, chosen, final.work, outputs)
  report.samples, report.is_held_out = 0, samples.count > 1
  for _, trial in ipairs(trials) do report.samples = report.samples + trial.references.count end
  local quantized, used = final.graph_with(chosen)
  return quantized, used, report
end

return int8
