-- Converters for attention: our fused operators, and MXNet's products on interleaved arrays.
local converters = {} ---@type table<string, mx.onnx.Converter>

function converters._contrib_div_sqrt_dim(g, _, x) return x / math.sqrt(g:fixed(x.shape[#x.shape])) end

---True where a query sees a key, in a shape that broadcasts to (batch, heads, queries, keys); nil if all see all.
local function visibility(g, a, queries, keys, mask)
  local lengths, seen = g:length(keys), nil
  if a.masking == "length" then
    lengths = g:column(g:bounded(mask, 0, keys), 3)
    seen = g:Less(g:range(keys), lengths)
  elseif a.masking == "mask" then
    seen = g:Unsqueeze(g:cast(mask.dtype == "bool" and mask or g:bounded(mask, 0, 1), "bool"), { -3 })
  end
  if not a.causal then return seen end
  local first_step = lengths - g:length(queries) -- As mx_mask_first_step aligns them.
  first_step = g:Where(g:LessOrEqual(g:length(queries), g:length(keys)), g:Max(first_step, 0), first_step)
  local earlier = g:LessOrEqual(g:range(keys), g:range(queries, 1) + first_step)
  return seen and g:And(seen, earlier) or earlier
end

---A weight of 0 does not cancel a NaN or an infinity. So those are kept out of the values, and go into the scores of
---their keys, which are selected.
local function attend(g, a, q, k, v, mask, keys, units)
  local function by_head(x, order)
    return g:Transpose(g:Reshape(g:real(x), { 0, 0, a.heads, -1 }), { perm = order })
  end
  local scores = g:MatMul(by_head(q, { 0, 2, 1, 3 }), by_head(k, { 0, 2, 3, 1 })) / math.sqrt(units // a.heads)
  local seen, values, weights = visibility(g, a, g.shape[2], keys, mask), by_head(v, { 0, 2, 1, 3 }), nil
  if seen then
    local flaws = values - values
    scores = g:Where(seen, scores + g:move_axis(g:ReduceSum(flaws, { 3 }), 4, 3, 2), -math.huge)
    values, weights = g:Where(g:IsNaN(flaws), 0, values), g:Where(seen, g:Softmax(scores), 0) -- A query may see no key.
  end
  return g:reshape(g:move_axis(g:MatMul(weights or g:Softmax(scores), values), 4, 1, 2), g.shape)
end

function converters._contrib_attention(g, a, q, k, v, mask)
  return attend(g, a, q, k, v, mask, k.shape[2], g:fixed(q.shape[3]))
end

function converters._contrib_self_attention(g, a, x, mask)
  local q, k, v = g:Split(x, { axis = 2, outputs = 3 })
  return attend(g, a, q, k, v, mask, x.shape[2], g:fixed(g.shape[3]))
end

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
