-- Importers of matrix products and determinants.
local axes = require "mx.np.axes"
local common = require "mx.onnx.importers.common"
local nd = require "mx.nd"
local np = require "mx.np"

local importers = {} ---@type table<string, mx.onnx.Importer>

importers.MatMul = function() return np.matmul end

function importers.Gemm(node)
  local alpha, beta = node:float("alpha", 1), node:float("beta", 1)
  local transposes_a, transposes_b = node:flag "transA", node:flag "transB"
  local function scaled(x, factor)
    if factor == 1 then return x end
    return common.is_float(x) and x * factor or common.widen(x) * factor
  end
  return function(a, b, c)
    common.check_rank("B", b, 2)
    local left = transposes_a and a.ndim > 1 and nd.swapaxes(a, a.ndim - 2, a.ndim - 1) or a
    local y = np.matmul(left, transposes_b and nd.transpose(b) or b)
    y = scaled(y, alpha)
    if c and beta ~= 0 then y = y + scaled(c, beta) end
    return common.is_float(a) and y or common.cast(y, a.dtype)
  end
end

function importers.Einsum(node)
  local equation = node:string "equation":gsub(" ", "")
  return function(...) return np.einsum(equation, ...) end
end

---Multiplies each group's weights by the rows that chose it, so no weights are copied for each row.
function importers.GroupedMatMul(node)
  local options = { transpose_b = node:flag "transB" }
  return function(x, weights, groups, bias)
    common.check_rank("weights", weights, 3)
    common.check_rank("group_indices", groups, 2)
    local count, width = weights.shape[1], weights.shape[options.transpose_b and 2 or 3]
    local shape = { groups.shape[1], groups.shape[2], width }
    if groups.size == 0 then return common.full(shape, 0, x) end
    groups = common.take(common.steps(count, x), axes.reshape(groups, { groups.size }))
    local products, places = {}, {}
    for group = 1, count do
      places[group] = np.nonzero(groups:eq(group - 1))[1]
      products[group] = nd.dot(common.take(x, places[group] // shape[2]), weights[group], options)
    end
    local y = nd.take(nd.concat(products, { dim = 0 }), nd.argsort(nd.concat(places, { dim = 0 }), { dtype = "int64" }))
    return axes.reshape(bias and y + nd.take(bias, groups) or y, shape)
  end
end

importers.Det = common.plain(common.widened(function(x)
  return axes.reshape(nd.linalg.det(x), common.lengths(x, 0, x.ndim - 2))
end))

return importers
