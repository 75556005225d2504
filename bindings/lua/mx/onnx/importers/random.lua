-- Importers of operators that draw random numbers. ONNX names no generator, so they all draw from the stream of
-- `mx.random.seed`, whatever `seed` a node has.
local axes = require "mx.np.axes"
local common = require "mx.onnx.importers.common"
local errors = require "mx.internal.errors"
local known = require "mx.onnx.load.known"
local nd = require "mx.nd"

local importers = {} ---@type table<string, mx.onnx.Importer>

local function draws(node)
  node:ignore "seed"
  node.is_random = true
end

local function uniform(like) return nd.random.uniform_like(common.widen(like)) end

for name, distribution in pairs {
  Normal = function(node) return nd.random.normal, node:float("mean", 0), node:float("scale", 1) end,
  Uniform = function(node) return nd.random.uniform, node:float("low", 0), node:float("high", 1) end,
} do
  local function sampler(node)
    draws(node)
    local operator, first, second = distribution(node)
    return function(shape, dtype, ctx)
      return common.reshape(operator(first, second, { shape = { axes.size(shape) }, dtype = dtype, ctx = ctx }), shape)
    end
  end
  importers["Random" .. name] = function(node)
    local sample, shape, dtype = sampler(node), node:ints "shape", node:dtype("dtype", "float32")
    return function(ctx) return sample(shape, dtype, ctx) end
  end
  importers["Random" .. name .. "Like"] = function(node)
    local sample, dtype = sampler(node), node:dtype("dtype", false)
    common.settings(node, 1)
    return function(x) return sample(x.shape, dtype or x.dtype, x.ctx) end
  end
end

function importers.Bernoulli(node)
  draws(node)
  local dtype = node:dtype("dtype", false)
  return function(chances) return common.cast(uniform(chances):lt(chances), dtype or chances.dtype) end
end

function importers.Multinomial(node)
  draws(node)
  local options = { shape = { node:int("sample_size", 1) }, dtype = node:dtype("dtype", "int32") }
  return function(scores)
    common.check_rank("input", scores, 2)
    return common.reshape(nd.sample_multinomial(nd.softmax(scores), options), { scores.shape[1] }, options.shape)
  end
end

---Only its `training_mode` input makes it drop anything.
function importers.Dropout(node)
  local wants_mask, has_bool_mask = node:wants(2), node.opset >= 10
  node:ignore("ratio", "seed")
  common.settings(node, 2)
  node.is_random = node:has(3)
  return function(x, stated, is_training)
    local ratio = (known.number(is_training) or 0) ~= 0 and (known.number(stated) or 0.5) or 0
    if not (ratio >= 0 and ratio < 1) then errors.raise("expected a 'ratio' from 0 to below 1, got %s", ratio) end
    if not wants_mask then return ratio == 0 and x or nd.Dropout(x, { p = ratio, mode = "always" }) end
    local mask = ratio == 0 and nd.ones_like(x) or uniform(x):ge(ratio):astype(x.dtype)
    return ratio == 0 and x or x * mask / (1 - ratio), has_bool_mask and mask:astype "bool" or mask
  end
end

return importers
