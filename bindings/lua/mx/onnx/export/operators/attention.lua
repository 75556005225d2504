-- Converters for MXNet's pieces of attention, which work on interleaved arrays.
local converters = {} ---@type table<string, mx.onnx.Converter>

function converters._contrib_div_sqrt_dim(g, _, x) return x / math.sqrt(g:fixed(x.shape[#x.shape])) end

---One of the `parts` in each head of `x`, which is (time, batch, units), as (batch * heads, time, width).
---@return mx.onnx.Value part, integer width
local function interleaved(g, a, x, parts, part)
  local width = g:fixed(x.shape[3]) // a.heads // parts
  local chosen = g:Gather(g:Reshape(x, { 0, -1, parts, width }), g:literal(part, "int64"), { axis = 2 })
  return g:move_axis(chosen, 3, 0, 1), width
end

local function scores_of(g, k, q, width) return g:MatMul(q / math.sqrt(width), g:move_axis(k, 3, 1, 2)) end

local function mix(g, weights, v) return g:reshape(g:move_axis(g:MatMul(weights, v), 3, 1, 0), g.shape) end

function converters._contrib_interleaved_matmul_selfatt_qk(g, a, x)
  return scores_of(g, interleaved(g, a, x, 3, 1), interleaved(g, a, x, 3, 0))
end

function converters._contrib_interleaved_matmul_encdec_qk(g, a, queries, memory)
  return scores_of(g, interleaved(g, a, memory, 2, 0), interleaved(g, a, queries, 1, 0))
end

function converters._contrib_interleaved_matmul_selfatt_valatt(g, a, x, weights)
  return mix(g, weights, (interleaved(g, a, x, 3, 2)))
end

function converters._contrib_interleaved_matmul_encdec_valatt(g, a, memory, weights)
  return mix(g, weights, (interleaved(g, a, memory, 2, 1)))
end

return converters
