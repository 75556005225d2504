-- Attention and rotary positions on (batch, time, units) arrays, for ONNX's operators and for ONNX Runtime's.
local axes = require "mx.np.axes"
local common = require "mx.onnx.importers.common"
local errors = require "mx.internal.errors"
local nd = require "mx.nd"
local np = require "mx.np"

local heads = {}

---@param x mx.NDArray (batch, time, count * width)
---@param count integer
---@return mx.NDArray (batch, time, count, width)
function heads.separate(x, count)
  if x.ndim ~= 3 or count < 1 or x.shape[3] % count ~= 0 then
    errors.raise("expected (batch, time, units) that %d heads can share, got shape %s", count, x.shape)
  end
  return axes.reshape(x, { x.shape[1], x.shape[2], count, x.shape[3] // count })
end

---@param x mx.NDArray (batch, time, count, width)
---@return mx.NDArray (batch, time, count * width)
function heads.merge(x) return axes.reshape(x, { x.shape[1], x.shape[2], x.shape[3] * x.shape[4] }) end

---@param x mx.NDArray (batch, time, count * width)
---@param count integer
---@return mx.NDArray (batch, count, time, width), which is how caches are laid out.
function heads.split(x, count) return axes.move(heads.separate(x, count), 2, 1) end

---The inverse of `split`.
---@param x mx.NDArray
---@return mx.NDArray
function heads.join(x)
  common.check_rank("heads", x, 4)
  return heads.merge(axes.move(x, 1, 2))
end

---@param past mx.NDArray? (batch, count, time, width)
---@param x mx.NDArray (batch, time, count * width)
---@return mx.NDArray all The past and then `x`, laid out as `x` is.
function heads.after(past, x) return past and nd.concat(heads.join(past), x, { dim = 1 }) or x end

---@class mx.onnx.Attending
---@field heads integer
---@field kv_heads integer
---@field scale number?
---@field softcap number? Unless 0, scores are squashed to within this before the bias is added.
---@field bias mx.NDArray? Broadcasts to (batch, heads, queries, keys).
---@field offset integer|mx.NDArray The position among the keys of the first query, for all samples or for each.
---@field left integer? How many keys a query sees before its own position; all by default.
---@field right integer? And after it: 0 is causal.
---@field counts mx.NDArray? The number of keys in each sample.
---@field is_padded boolean? Promises that `offset` puts the last query at the last key, or is 0 for a padded prompt.
---@field stage integer? Asks for the scores too: 0 as scaled, 1 capped, 2 with the bias, 3 as probabilities.

---@param is_seen mx.NDArray
---@param like mx.NDArray
---@param hidden? number Minus infinity by default.
---@return mx.NDArray bias
function heads.bias_from(is_seen, like, hidden)
  return np.where(is_seen, common.full({}, 0, like), common.full({}, hidden or -math.huge, like))
end

---The bias, with all that hides keys added to it.
local function whole_bias(q, k, how)
  local keys, is_seen = common.steps(k.shape[2], k), nil
  local function restrict(allowed) is_seen = is_seen and is_seen * allowed or allowed end
  if how.left or how.right then
    local offset = type(how.offset) == "number" and how.offset or common.along(how.offset, 0, 4)
    local lags = common.along(common.steps(q.shape[2], q), 0, 2) + offset - keys
    if how.left then restrict(lags:le(how.left)) end
    if how.right then restrict(lags:ge(-how.right)) end
  end
  if how.counts then restrict(keys:lt(common.along(how.counts, 0, 4))) end
  if not is_seen then return how.bias end
  return how.bias and how.bias + heads.bias_from(is_seen, how.bias) or heads.bias_from(is_seen, q)
end

---Attention with its scores stored, for those who want them capped or returned.
local function attend_plainly(q, k, v, how)
  local function each_head(x)
    return nd["repeat"](heads.split(common.widen(x), how.kv_heads), how.heads // how.kv_heads, 1)
  end
  local bias, queries = whole_bias(q, k, how), heads.split(common.widen(q), how.heads)
  local scores = nd.batch_dot(queries, each_head(k), { transpose_b = true }) * (how.scale or queries.shape[4] ^ -0.5)
  local capped = (how.softcap or 0) > 0 and nd.tanh(scores / how.softcap) * how.softcap or scores
  local biased = bias and capped + bias or capped
  local is_blind = bias and bias.size > 0 and nd.max(bias, { axis = -1, keepdims = true }):eq(-math.huge)
  local weights = nd.softmax(is_blind and np.where(is_blind, 0, biased) or biased)
  if is_blind then weights = np.where(is_blind, 0, weights) end
  local shown = how.stage and ({ scores, capped, biased, weights })[how.stage + 1]
  return common.cast(heads.join(nd.batch_dot(weights, each_head(v))), q.dtype), shown and common.cast(shown, q.dtype)
end

---A query that sees no key gives zeros.
---@param q mx.NDArray
---@param k mx.NDArray
---@param v mx.NDArray
---@param how mx.onnx.Attending
---@return mx.NDArray y
---@return mx.NDArray? scores
function heads.attend(q, k, v, how)
  if how.kv_heads < 1 or how.heads % how.kv_heads ~= 0 then
    errors.raise("expected key heads that divide the %d query heads, got %d", how.heads, how.kv_heads)
  end
  if how.stage or (how.softcap or 0) > 0 then return attend_plainly(q, k, v, how) end
  local options = { heads = how.heads, kv_heads = how.kv_heads, scale = how.scale }
  if how.right == 0 and (how.is_padded or not how.counts and how.offset == k.shape[2] - q.shape[2]) then
    options.causal, options.bias, options.valid_length = true, how.bias, how.counts
    options.window = how.left and how.left < k.shape[2] and how.left + 1 or nil
  else
    options.bias = whole_bias(q, k, how)
  end
  return nd.contrib.attention(q, k, v, options)
end

---Turns the first pairs of each head's units, as many as there are angles.
---@param x mx.NDArray (batch, time, count * width)
---@param count integer
---@param cos mx.NDArray (batch or 1, time, pairs)
---@param sin mx.NDArray
---@param is_interleaved boolean Whether a pair is two neighbours, or else one from each half.
---@return mx.NDArray
function heads.rotate(x, count, cos, sin, is_interleaved)
  x, cos, sin = heads.separate(x, count), nd.expand_dims(cos, 2), nd.expand_dims(sin, 2)
  local half, width, side = cos.shape[4], x.shape[4], is_interleaved and 4 or 3
  if 2 * half > width then errors.raise("expected at most %d angles for each head, got %d", width // 2, half) end
  local leading = common.lengths(x, 0, 3)
  local both = common.reshape(common.slice(x, 3, 0, 2 * half), leading, is_interleaved and { half, 2 } or { 2, half })
  local real, imaginary = table.unpack(nd.split(both, 2, side, true))
  local turned = nd.stack({ real * cos - imaginary * sin, real * sin + imaginary * cos }, { axis = side })
  turned = common.reshape(turned, leading, { 2 * half })
  if 2 * half < width then turned = nd.concat(turned, common.slice(x, 3, 2 * half, width), { dim = 3 }) end
  return heads.merge(turned)
end

return heads
