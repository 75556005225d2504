-- Fused attention spelt out in MXNet's operators, for export. It holds for any batch size and length.
local nd = require "mx.nd"

local function as(x, dtype) return x.dtype == dtype and x or nd.cast(x, dtype) end

---Gives `x` if all of it is whole numbers from 0 to `most`. Otherwise the graph fails, with an index out of range.
local function bounded(x, most)
  local nearest = nd.broadcast_minimum(nd.relu(nd.floor(x)), most)
  return x * nd.take(nd.ones({ 1 }, { ctx = x.ctx }), x:ne(nearest), { mode = "raise" })
end

---0, 1 and so on for the steps of `x`, in float32, as sixteen bits would round them.
local function steps_of(x) return nd._contrib_arange_like(as(x, "float32"), { axis = 1 }) end

local function count(steps) return nd.ones_like(steps):sum { axis = 0, keepdims = true } end

---1 where a query sees a key, in a shape that broadcasts to (batch, heads, queries, keys); nil if all see all.
local function visibility(q, k, attributes, mask)
  if not (mask or attributes.causal) then return nil end
  local query_steps, key_steps = steps_of(q), steps_of(k)
  local queries, keys = count(query_steps), count(key_steps)
  local lengths, seen = keys, nil
  key_steps = key_steps:reshape { 1, 1, 1, -1 }
  if attributes.masking == "length" then
    lengths = bounded(as(mask, "float32"), keys):reshape { -1, 1, 1, 1 }
    seen = key_steps:lt(lengths)
  elseif attributes.masking == "mask" then
    seen = bounded(as(mask, "float32"), nd.ones_like(keys))
    seen = (#mask.shape == 2 and seen:expand_dims(0) or seen):expand_dims(1)
  end
  if attributes.causal then -- As mx_mask_first_step aligns them.
    local first_step = lengths:maximum(queries * queries:le(keys)) - queries
    local earlier = key_steps:le(query_steps:reshape { 1, 1, -1, 1 } + first_step)
    seen = seen and seen * earlier or earlier
  end
  return as(seen, q.dtype)
end

---@param x mx.NDArray (batch, heads, keys, width)
---@return mx.NDArray finite With zeros for NaN and the infinities.
---@return mx.NDArray flaws (batch, heads, keys, 1): NaN for the keys that had one, and 0 for the rest.
local function set_flaws_aside(x)
  local flaws = nd.BlockGrad(x - x)
  return nd.where(flaws, nd.zeros_like(x), x), flaws:sum { axis = 3, keepdims = true }
end

local function score(q, k) return nd.batch_dot(nd._contrib_div_sqrt_dim(q), k, { transpose_b = true }) end

---A weight of 0 does not cancel a NaN or an infinity. So those are kept out of the products, and the queries that see
---one get NaN afterwards.
local function attend_to_seen(q, k, v, seen)
  local keys, key_flaws = set_flaws_aside(k)
  local values, value_flaws = set_flaws_aside(v)
  local scores = score(q, keys)
  seen = nd.BlockGrad(nd.broadcast_like(seen, scores))
  scores = nd.where(seen, scores, nd.zeros_like(scores) - (q.dtype == "float16" and 6e4 or 1e38))
  local weights = nd.softmax(scores, { axis = -1 }) * seen -- A query may see no key at all.
  local is_sound = nd.batch_dot(seen, (key_flaws + value_flaws):ne(0)):eq(0)
  return nd.batch_dot(weights, values) + nd.BlockGrad(0 / is_sound)
end

---@param q mx.NDArray
---@param k mx.NDArray
---@param v mx.NDArray
---@param attributes table Those of `_contrib_attention`.
---@param mask? mx.NDArray Or the lengths.
---@return mx.NDArray
return function(q, k, v, attributes, mask)
  local function by_head(x) return nd.swapaxes(nd.reshape(x, { 0, 0, attributes.heads, -1 }), 1, 2) end
  local seen = visibility(q, k, attributes, mask)
  q, k, v = by_head(q), by_head(k), by_head(v)
  local y = seen and attend_to_seen(q, k, v, seen) or nd.batch_dot(nd.softmax(score(q, k), { axis = -1 }), v)
  return nd.reshape(nd.swapaxes(y, 1, 2), { 0, 0, -1 })
end
