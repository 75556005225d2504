-- Runs an ensemble of decision trees. Every sample goes down every tree at once, a level for each round of gathers. A
-- leaf leads to itself, so the deepest tree sets the number of rounds.
local axes = require "mx.np.axes"
local common = require "mx.onnx.importers.common"
local known = require "mx.onnx.load.known"
local nd = require "mx.nd"

local forest = {}

local MOST_VOTES = 1 << 27 -- Nodes times targets, which is the size of the table of votes.

---The nodes of all trees, as lists in which a node's place counts from 1.
---@class mx.onnx.Trees
---@field roots integer[]
---@field modes string[]
---@field features integer[]
---@field thresholds number[]
---@field missing integer[] 1 where NaN takes the true branch.
---@field if_true integer[]
---@field if_false integer[]
---@field targets integer How many scores there are.
---@field voters integer[] For each vote, its leaf.
---@field candidates integer[] The score that it adds to, from 0.
---@field votes number[]

-- Whether the true branch is taken by a feature below the threshold, at it, above it, and NaN.
local OUTCOMES = {
  BRANCH_LT = { true, false, false, false },
  BRANCH_LEQ = { true, true, false, false },
  BRANCH_EQ = { false, true, false, false },
  BRANCH_NEQ = { true, false, true, true },
  BRANCH_GTE = { false, true, true, false },
  BRANCH_GT = { false, false, true, false },
}

---@return integer[] successors Four for each node, from 0, in the order of the outcomes.
local function successors_of(node, trees)
  local successors, count = {}, #trees.modes
  for i, mode in ipairs(trees.modes) do
    local outcomes = OUTCOMES[mode]
    if not outcomes and mode ~= "LEAF" then node:refuse("the mode '%s' is not supported", mode) end
    for outcome = 1, 4 do
      local is_true = outcomes and (outcomes[outcome] or outcome == 4 and trees.missing[i] == 1)
      local successor = not outcomes and i or (is_true and trees.if_true or trees.if_false)[i] or 0
      if successor < 1 or successor > count then node:refuse("node %d has a branch that leads nowhere", i - 1) end
      successors[4 * (i - 1) + outcome] = successor - 1
    end
  end
  return successors
end

local function depth_of(node, trees)
  local level, depth, visits = trees.roots, -1, 0
  while #level > 0 do
    local below = {}
    for _, i in ipairs(level) do
      if trees.modes[i] ~= "LEAF" then
        below[#below + 1] = trees.if_true[i]
        below[#below + 1] = trees.if_false[i] ~= trees.if_true[i] and trees.if_false[i] or nil
      end
    end
    level, depth, visits = below, depth + 1, visits + #level
    if visits > #trees.modes then node:refuse "expected trees, got branches that join or loop" end
  end
  return depth
end

local function votes_of(node, trees)
  local count, targets, places = #trees.modes, trees.targets, {}
  if targets < 1 or targets > MOST_VOTES // count then node:refuse("cannot hold %d scores for each node", targets) end
  for i, voter in ipairs(trees.voters) do
    local candidate = trees.candidates[i] or -1
    if trees.modes[voter] ~= "LEAF" or candidate < 0 or candidate >= targets or #trees.votes ~= #trees.voters then
      node:refuse("vote %d names no leaf or no score", i - 1)
    end
    places[i] = (voter - 1) * targets + candidate
  end
  local zeros, votes = nd.zeros({ count * targets }, { dtype = "float64" }), known.array(trees.votes, "float64")
  return nd.contrib.index_add(zeros, known.array(places, "int64"):reshape { 1, -1 }, votes):reshape { count, targets }
end

---@param node mx.onnx.Node Is refused unless these are trees.
---@param trees mx.onnx.Trees
---@param aggregate "SUM"|"AVERAGE"
---@return fun(x: mx.NDArray): mx.NDArray score From (samples, features) to (samples, targets) in float64.
function forest.compile(node, trees, aggregate)
  local count, features, roots = #trees.modes, {}, {}
  if count == 0 or #trees.features ~= count or #trees.thresholds ~= count or #trees.if_true ~= count then
    node:refuse("expected a feature, a threshold and branches for each of %d nodes", count)
  end
  for i, mode in ipairs(trees.modes) do features[i] = mode == "LEAF" and 0 or trees.features[i] end
  for i, root in ipairs(trees.roots) do roots[i] = root <= count and root - 1 or node:refuse "a tree has no root" end
  local stored = {
    successors = known.array(successors_of(node, trees), "int64"),
    roots = known.array(roots, "int64"),
    features = known.array(features, "int64"),
    thresholds = known.array(trees.thresholds, "float64"),
    votes = votes_of(node, trees),
  }
  local depth = depth_of(node, trees)
  return function(x)
    common.check_rank("X", x, 2)
    local function look_up(name, places) return nd.take(stored[name]:as_in_context(x.ctx), places) end
    local shape, wide = { x.shape[1], #roots }, common.cast(x, "float64")
    local places = axes.broadcast(stored.roots:as_in_context(x.ctx), shape)
    local rows = axes.broadcast(common.along(common.steps(shape[1], x), 0, 2), shape)
    for _ = 1, depth do
      local values = nd.gather_nd(wide, nd.stack { rows, look_up("features", places) })
      local thresholds = look_up("thresholds", places)
      local outcomes = values:ge(thresholds) + values:gt(thresholds) + values:ne(values) * 3
      places = look_up("successors", places * 4 + outcomes:astype "int64")
    end
    return (aggregate == "SUM" and nd.sum or nd.mean)(look_up("votes", places), { axis = 1 })
  end
end

return forest
