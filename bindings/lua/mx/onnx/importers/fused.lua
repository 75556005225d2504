-- Importers of the fused layers that ONNX Runtime's optimizers write into models, but for attention.
local axes = require "mx.np.axes"
local common = require "mx.onnx.importers.common"
local convolution = require "mx.onnx.importers.convolution"
local functions = require "mx.onnx.importers.functions"
local nd = require "mx.nd"
local np = require "mx.np"
local products = require "mx.onnx.importers.products"

local importers = {} ---@type table<string, mx.onnx.Importer>

local plain = common.plain

local function plus(x, bias) return bias and x + bias or x end

local function gelu(x) return nd.LeakyReLU(x, { act_type = "gelu" }) end

importers.Gelu = plain(gelu)
importers.BiasGelu = plain(function(x, bias) return gelu(x + bias) end)
importers.BiasAdd = plain(function(x, bias, skip) return x + bias + skip end)

importers.FastGelu = plain(function(x, bias)
  return nd.LeakyReLU(plus(x, bias), { act_type = "gelu", approximate = true })
end)

importers.BiasSplitGelu = plain(function(x, bias)
  local value, gate = table.unpack(nd.split(x + bias, 2, -1))
  return value * gelu(gate)
end)

function importers.QuickGelu(node)
  local alpha = node:float("alpha", 1.702)
  return function(x) return functions.Swish.apply(x, alpha) end
end

local function activation_of(node, alpha, beta)
  local name = node:string("activation", "")
  if name == "" then return function(x) return x end end
  if name == "Clip" and alpha and beta then return function(x) return nd.clip(x, alpha, beta) end end
  local activation = functions[name] or node:refuse("the activation '%s' is not supported", name)
  return function(x) return activation.apply(x, alpha or activation.alpha, beta or activation.beta) end
end

function importers.FusedConv(node)
  local convolve = convolution.Conv(node)
  local activate = activation_of(node, table.unpack(node:floats("activation_params", {})))
  return function(x, weight, bias, residual) return activate(plus(convolve(x, weight, bias), residual)) end
end

function importers.FusedGemm(node)
  local multiply = products.Gemm(node)
  local activate = activation_of(node, node:float("activation_alpha", false), node:float("activation_beta", false))
  return function(a, b, c) return activate(multiply(a, b, c)) end
end

function importers.FusedMatMul(node)
  local alpha = node:float("alpha", 1)
  local function arrangement(name)
    local moves_batch, transposes = node:flag("transBatch" .. name), node:flag("trans" .. name)
    return function(x)
      if moves_batch then x = axes.move(x, 0, x.ndim - 2) end
      return transposes and x.ndim > 1 and nd.swapaxes(x, x.ndim - 2, x.ndim - 1) or x
    end
  end
  local left, right = arrangement "A", arrangement "B"
  return function(a, b)
    local y = np.matmul(left(a), right(b))
    return alpha == 1 and y or y * alpha
  end
end

importers.TransposeMatMul = importers.FusedMatMul

local function refuse_statistics(node)
  if node:wants(2) or node:wants(3) then node:refuse "its statistics are not supported as outputs" end
end

local function layer_norm(node)
  local options = { eps = node:float("epsilon", 1e-12) }
  return function(x, gamma, beta) return nd.LayerNorm(x, gamma, beta or nd.zeros_like(gamma), options) end
end

function importers.SkipLayerNormalization(node)
  refuse_statistics(node)
  local normalize = layer_norm(node)
  return function(x, skip, gamma, beta, bias)
    local sum = plus(x, bias) + skip
    return normalize(sum, gamma, beta), nil, nil, sum
  end
end

function importers.SkipSimplifiedLayerNormalization(node)
  refuse_statistics(node)
  local options = { eps = node:float("epsilon", 1e-12) }
  return function(x, skip, gamma, bias)
    local sum = plus(x, bias) + skip
    return nd.contrib.rms_norm(sum, gamma, options), nil, nil, sum
  end
end

---Its second output is the number of tokens that the mask keeps in each sample.
function importers.EmbedLayerNormalization(node)
  local normalize, wants_counts = layer_norm(node), node:wants(2)
  node:ignore "mask_index_type" -- It only says whether there is that output.
  return function(ids, segments, words, places, kinds, gamma, beta, mask, positions)
    common.check_rank("input_ids", ids, 2)
    local sum = common.take(words, ids) + common.take(places, positions or common.steps(ids.shape[2], ids))
    if segments then sum = sum + common.take(kinds, segments) end
    local counts = wants_counts and nd.sum(mask and mask:eq(1) or ids * 0, { axis = 1 }):astype "int32" or nil
    return normalize(sum, gamma, beta), counts, sum
  end
end

function importers.GroupNorm(node)
  local options = { num_groups = node:int "groups", eps = node:float("epsilon", 1e-5) }
  local is_gated = node:choice("activation", nil, { [0] = false, [1] = true })
  local is_channels_last = node:flag("channels_last", true)
  return function(x, gamma, beta)
    local axis = is_channels_last and x.ndim - 1 or 1
    local y = axes.move(common.group_norm(axes.move(x, axis, 1), gamma, beta, options), 1, axis)
    return is_gated and nd.contrib.silu(y) or y
  end
end

importers.Inverse = plain(common.widened(function(x) return nd.linalg.inverse(x) end))

return importers
