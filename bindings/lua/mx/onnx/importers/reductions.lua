-- Importers of reductions, running totals and orderings.
local axes = require "mx.np.axes"
local common = require "mx.onnx.importers.common"
local errors = require "mx.internal.errors"
local known = require "mx.onnx.load.known"
local nd = require "mx.nd"
local np = require "mx.np"

local importers = {} ---@type table<string, mx.onnx.Importer>

local cast, widened = common.cast, common.widened

---A reduction over a list of axes, which keeps them. `empty` gives its result over no elements.
local function over(operator, empty)
  return function(x, list)
    if #list == 0 then return x end
    if x.size > 0 or not empty then return operator(x, { axis = list, keepdims = true }) end
    local shape = common.lengths(x, 0)
    for _, axis in ipairs(list) do shape[axis + 1] = 1 end
    return common.full(shape, empty(x.dtype), x)
  end
end

local sum, mean = over(nd.sum), over(nd.mean)
local max = over(nd.max, function(dtype) return common.RANGES[dtype][1] end)
local min = over(nd.min, function(dtype) return common.RANGES[dtype][2] end)

---Pooling reads an image in the layout that a convolution leaves it in.
local function is_global_pooling(x, list)
  return x.ndim == 4 and #list == 2 and math.min(list[1], list[2]) == 2 and x.dtype == "float32" and x.size > 0
end

local REDUCTIONS = {
  L1 = function(x, list) return sum(nd.abs(x), list) end,
  L2 = widened(function(x, list) return nd.sqrt(sum(nd.square(x), list)) end),
  LogSum = widened(function(x, list) return nd.log(sum(x, list)) end),
  LogSumExp = widened(function(x, list)
    local peak = nd.stop_gradient(max(x, list))
    peak = np.where(np.isfinite(peak), peak, 0)
    return nd.log(sum(nd.exp(x - peak), list)) + peak
  end),
  Max = max,
  Mean = function(x, list)
    if is_global_pooling(x, list) then return nd.Pooling(x, { global_pool = true, pool_type = "avg" }) end
    if common.is_float(x) or #list == 0 then return mean(x, list) end
    local total = sum(x, list)
    return nd.broadcast_div(total, common.full({}, x.size // math.max(total.size, 1), total))
  end,
  Min = min,
  Prod = over(nd.prod),
  Sum = sum,
  SumSquare = function(x, list) return sum(nd.square(common.is_float(x) and common.widen(x) or x), list) end,
}

for name, reduce in pairs(REDUCTIONS) do
  importers["Reduce" .. name] = function(node)
    local chosen = common.moved_ints(node, "axes", name == "Sum" and 13 or 18, false)
    local keeps_axes, empty_means_none = node:flag("keepdims", true), node:flag "noop_with_empty_axes"
    return function(x, input)
      local list = chosen(input) or {}
      list = axes.list((#list > 0 or empty_means_none) and list or nil, x.ndim)
      local y = cast(reduce(x, list), x.dtype)
      return keeps_axes and y or axes.drop(y, list)
    end
  end
end

for name, operator in pairs { ArgMax = nd.argmax, ArgMin = nd.argmin } do
  importers[name] = function(node)
    local given, keeps_axes = node:int("axis", 0), node:flag("keepdims", true)
    local takes_last = node:flag "select_last_index"
    return function(x)
      local axis = axes.resolve(given, x.ndim)
      local y = operator(takes_last and nd.reverse(x, axis) or x, { axis = axis, keepdims = true, dtype = "int64" })
      if takes_last then y = x.shape[axis + 1] - 1 - y end
      return keeps_axes and y or axes.drop(y, { axis })
    end
  end
end

function importers.TopK(node)
  local given, preset = node:int("axis", -1), node.opset < 10 and node:int "k"
  local is_ascending = not node:flag("largest", true)
  node:ignore "sorted" -- Otherwise any order will do.
  return function(x, count)
    local axis, k = axes.resolve(given, x.ndim), preset or known.number(count)
    if k < 0 or k > x.shape[axis + 1] then errors.raise("expected a 'k' from 0 to %d, got %d", x.shape[axis + 1], k) end
    if k > 0 and x.size > 0 then
      local options = { axis = axis, k = k, ret_typ = "both", is_ascend = is_ascending, dtype = "int64" }
      return table.unpack(nd.topk(x, options))
    end
    local none = common.slice(x, axis, 0, k)
    return none, cast(none, "int64")
  end
end

---Moves the elements later along an axis, and fills the places that they leave.
local function shifted(x, axis, distance, value)
  local before, after = common.repeated(x.ndim, 0), common.repeated(x.ndim, 0)
  before[axis + 1], after[axis + 1] = distance, -distance
  return common.pad(x, before, after, value)
end

local function running(total, identity)
  return function(node)
    local is_exclusive, is_reversed = node:flag "exclusive", node:flag "reverse"
    return function(x, given)
      local axis = axes.resolve(known.number(given), x.ndim)
      if x.size == 0 then return x end
      local y = is_reversed and nd.reverse(x, axis) or x
      y = cast(total(is_exclusive and shifted(y, axis, 1, identity) or y, { axis = axis }), x.dtype)
      return is_reversed and nd.reverse(y, axis) or y
    end
  end
end

importers.CumSum = running(nd.cumsum, 0)
importers.CumProd = running(function(x, options) return np.cumprod(x, options) end, 1)

---A scan in log2(n) rounds. No one shift would keep the exponentials of every prefix in range.
function importers.LogCumSumExp(node)
  local given = node:int("axis", 0)
  return widened(function(x)
    local axis, distance = axes.resolve(given, x.ndim), 1
    while distance < x.shape[axis + 1] do
      x, distance = np.logaddexp(x, shifted(x, axis, distance, -math.huge)), 2 * distance
    end
    return x
  end)
end

return importers
