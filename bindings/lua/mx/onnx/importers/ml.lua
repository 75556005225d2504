-- Importers of the domain ai.onnx.ml, in which scikit-learn's pipelines are saved: features, linear models and trees.
-- Their coefficients are attributes, and so are not trained. Text and maps are refused.
local axes = require "mx.np.axes"
local common = require "mx.onnx.importers.common"
local forest = require "mx.onnx.importers.forest"
local known = require "mx.onnx.load.known"
local nd = require "mx.nd"
local np = require "mx.np"

local importers = {} ---@type table<string, mx.onnx.Importer>

local cast = common.cast

---@return fun(like: mx.NDArray): mx.NDArray array The numbers, in the context of another array.
local function vector(numbers, dtype)
  local array = known.array(numbers, dtype or "float32")
  return function(like) return array:as_in_context(like.ctx) end
end

---A vector is one sample.
local function samples(x) return x.ndim == 1 and nd.expand_dims(x, 0) or x end

function importers.Scaler(node)
  local offsets, scales = vector(node:floats "offset"), vector(node:floats "scale")
  return function(x) return cast((x - offsets(x)) * scales(x), "float32") end
end

function importers.Binarizer(node)
  local threshold = node:float("threshold", 0)
  return function(x) return cast(x:gt(threshold), x.dtype) end
end

function importers.Normalizer(node)
  local options = { axis = -1, keepdims = true }
  local norm_of = node:choice("norm", "MAX", {
    MAX = function(x) return nd.max(x, options) end,
    L1 = function(x) return nd.sum(nd.abs(x), options) end,
    L2 = function(x) return nd.norm(x, options) end,
  })
  return function(x)
    x = cast(x, "float32")
    local norm = norm_of(x)
    return x / np.where(norm:eq(0), 1, norm)
  end
end

function importers.Imputer(node)
  local floats, integers = node:floats("imputed_value_floats", false), node:ints("imputed_value_int64s", false)
  local missing_float, missing_integer = node:float("replaced_value_float", 0), node:int("replaced_value_int64", 0)
  if (floats == false) == (integers == false) then node:refuse "expected either floats or integers to impute" end
  local values = vector(floats or integers, floats and "float32" or "int64")
  local missing = floats and missing_float or missing_integer
  return function(x)
    return np.where(missing ~= missing and np.isnan(x) or x:eq(missing), cast(values(x), x.dtype), x)
  end
end

importers.ArrayFeatureExtractor = common.plain(function(x, indices)
  return common.take(samples(x), axes.reshape(indices, { indices.size }), -1)
end)

function importers.OneHotEncoder(node)
  local levels = vector(node:ints "cats_int64s", "int64")
  node:choice("zeros", 1, { true })
  return function(x) return nd.expand_dims(cast(x, "int64"), -1):eq(levels(x)):astype "float32" end
end

local function probit(x) return nd.erfinv(x * 2 - 1) * math.sqrt(2) end

local TRANSFORMS = {
  NONE = function(x) return x end,
  SOFTMAX = function(x) return nd.softmax(x) end,
  LOGISTIC = function(x) return nd.sigmoid(x) end,
  PROBIT = probit,
}

local function linear(node, rows)
  local coefficients = node:floats "coefficients"
  local intercepts = node:floats("intercepts", false) or common.repeated(rows or 0, 0)
  rows = rows or #intercepts
  if rows < 1 or #coefficients % rows ~= 0 or #intercepts ~= rows then
    node:refuse("expected coefficients and intercepts for %d rows, got %d and %d", rows, #coefficients, #intercepts)
  end
  local weights, biases = vector(coefficients), vector(intercepts)
  return rows, function(x)
    local weight = weights(x):reshape { rows, -1 }
    return nd.FullyConnected(cast(samples(x), "float32"), weight, biases(x), { num_hidden = rows })
  end
end

function importers.LinearRegressor(node)
  local targets = node:int("targets", 1)
  if targets > #node:floats "coefficients" then node:refuse("expected coefficients for %d targets", targets) end
  node:choice("post_transform", "NONE", { NONE = true })
  return select(2, linear(node, targets))
end

local function best_label(labels, scores)
  return nd.take(labels(scores), nd.argmax(scores, { axis = 1, dtype = "int64" }))
end

function importers.LinearClassifier(node)
  local classes, transform = node:ints "classlabels_ints", node:choice("post_transform", "NONE", TRANSFORMS)
  local labels, _, score = vector(classes, "int64"), linear(node, #classes)
  node:ignore "multi_class" -- It says how the model was fitted.
  return function(x)
    local scores = score(x)
    return best_label(labels, scores), transform(scores)
  end
end

---An attribute of floats that has a twin for tensors, which may be float64.
local function reals(node, name, default)
  local tensor = node:tensor(name .. "_as_tensor", false)
  return tensor and known.list(tensor) or node:floats(name, default)
end

---Reads the trees of the two older operators, in which nodes are named by their tree and a number within it.
---@param prefix string Of the attributes that give the leaves' votes.
---@return mx.onnx.Trees
local function read_named_trees(node, prefix, targets)
  local owners, numbers, modes = node:ints "nodes_treeids", node:ints "nodes_nodeids", node:strings "nodes_modes"
  local trees = { roots = {}, modes = modes, features = node:ints "nodes_featureids", targets = targets }
  trees.thresholds, trees.missing = reals(node, "nodes_values"), node:ints("nodes_missing_value_tracks_true", {})
  node:ignore("nodes_hitrates", "nodes_hitrates_as_tensor")
  local places = {}
  for i, owner in ipairs(owners) do
    if not places[owner] then places[owner], trees.roots[#trees.roots + 1] = {}, i end
    places[owner][numbers[i] or node:refuse "expected a number for each node"] = i
  end
  local function located(name, their_owners)
    local list = {}
    for i, number in ipairs(node:ints(name)) do list[i] = (places[their_owners[i]] or {})[number] or 0 end
    return list
  end
  trees.if_true, trees.if_false = located("nodes_truenodeids", owners), located("nodes_falsenodeids", owners)
  trees.voters = located(prefix .. "_nodeids", node:ints(prefix .. "_treeids"))
  trees.candidates, trees.votes = node:ints(prefix .. "_ids"), reals(node, prefix .. "_weights")
  return trees
end

local function base_values(node)
  local values = reals(node, "base_values", {})
  return vector(#values > 0 and values or { 0 }, "float64"), #values
end

function importers.TreeEnsembleRegressor(node)
  local aggregate = node:choice("aggregate_function", "SUM", common.words "AVERAGE SUM")
  local score = forest.compile(node, read_named_trees(node, "target", node:int "n_targets"), aggregate)
  local base = base_values(node)
  local transform = node:choice("post_transform", "NONE", { NONE = TRANSFORMS.NONE, PROBIT = probit })
  return function(x) return cast(transform(score(samples(x)) + base(x)), "float32") end
end

---Trees for two classes vote only on the second, as runtimes disagree on anything else. The total is its probability if
---no vote is negative, and otherwise a margin.
function importers.TreeEnsembleClassifier(node)
  local classes, transform = node:ints "classlabels_int64s", node:choice("post_transform", "NONE", TRANSFORMS)
  local trees, labels = read_named_trees(node, "class", #classes), vector(classes, "int64")
  local is_binary, is_probability = #classes == 2, transform == TRANSFORMS.NONE
  for i, candidate in ipairs(trees.candidates) do
    if is_binary and candidate ~= trees.candidates[1] then node:refuse "expected votes on just one of two classes" end
    is_probability = is_probability and (trees.votes[i] or 0) >= 0
  end
  local base, bases = base_values(node)
  if is_binary then
    if bases > 1 or transform ~= TRANSFORMS.NONE and transform ~= TRANSFORMS.LOGISTIC then
      node:refuse "votes on one of two classes need one base value at most, and 'post_transform' NONE or LOGISTIC"
    end
    trees.targets, trees.candidates = 1, common.repeated(#trees.candidates, 0)
  end
  local score = forest.compile(node, trees, "SUM")
  return function(x)
    local scores = cast(score(samples(x)) + base(x), "float32") -- Five votes of 0.1 then tie with the other five.
    if is_binary then scores = nd.concat(is_probability and 1 - scores or -scores, scores, { dim = 1 }) end
    return best_label(labels, scores), transform(scores)
  end
end

return importers
