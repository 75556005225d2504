-- Importers of ONNX Runtime's own operators for attention. Their inputs grow from one release to the next under one
-- version number, so any that we do not know refuses the node.
local axes = require "mx.np.axes"
local common = require "mx.onnx.importers.common"
local errors = require "mx.internal.errors"
local heads = require "mx.onnx.importers.heads"
local known = require "mx.onnx.load.known"
local nd = require "mx.nd"

local importers = {} ---@type table<string, mx.onnx.Importer>

local along = common.along

local function limit(node, inputs, outputs)
  for i = inputs + 1, #node.inputs do
    if node:has(i) then node:refuse("input %d is not supported", i) end
  end
  for i = outputs + 1, #node.outputs do
    if node:wants(i) then node:refuse("output %d is not supported", i) end
  end
end

local function expect(node, name, value) node:choice(name, value, { [value] = true }) end

local function scale_of(node)
  local scale = node:float("scale", 0)
  return scale ~= 0 and scale or nil
end

---Which keys are seen, from a mask of each key or of each query and key; from lengths; or from ends and then starts.
local function seen_keys(mask, batch, keys)
  if mask.ndim == 2 then return common.reshape(mask:gt(0), { batch, 1, 1, mask.shape[2] }) end
  if mask.ndim == 3 then return nd.expand_dims(mask:gt(0), 1) end
  if mask.ndim ~= 1 or mask.size ~= batch and mask.size ~= 2 * batch then
    errors.raise("a mask of shape %s is not supported for a batch of %d", mask.shape, batch)
  end
  local positions = common.steps(keys, mask, mask.dtype)
  local is_seen = positions:lt(along(common.slice(mask, 0, 0, batch), 0, 4))
  return mask.size == batch and is_seen or is_seen * positions:ge(along(common.slice(mask, 0, batch, 2 * batch), 0, 4))
end

---What Attention and MultiHeadAttention share. A mask lowers a score by a finite amount.
local function attention_of(node)
  local count, scale, hidden = node:int "num_heads", scale_of(node), node:float("mask_filter_value", -10000)
  local right = node:flag "unidirectional" and 0 or nil
  return count, function(q, k, v, offset, mask, bias)
    local masking = mask and heads.bias_from(seen_keys(mask, q.shape[1], k.shape[2]), q, hidden)
    bias = bias and masking and bias + masking or bias or masking
    local how = { heads = count, kv_heads = count, scale = scale, bias = bias, offset = offset, right = right }
    return heads.attend(q, k, v, how)
  end
end

function importers.Attention(node)
  limit(node, 6, 2)
  expect(node, "do_rotary", 0)
  expect(node, "past_present_share_buffer", 0)
  node:ignore "rotary_embedding_dim"
  local sizes, wants_cache = node:ints("qkv_hidden_sizes", false), node:wants(2)
  local count, attend = attention_of(node)
  return function(x, weight, bias, mask, past, score_bias)
    common.check_rank("weights", weight, 2)
    local units = weight.shape[2]
    local options = { num_hidden = units, flatten = false }
    local all = nd.FullyConnected(x, nd.transpose(weight), bias or common.full({ units }, 0, weight), options)
    local q, k, v = table.unpack(common.split(all, 2, sizes or common.repeated(3, units // 3)))
    k, v = heads.after(past and past[1], k), heads.after(past and past[2], v)
    local y = attend(q, k, v, k.shape[2] - q.shape[2], mask, score_bias)
    return y, wants_cache and nd.stack { heads.split(k, count), heads.split(v, count) } or nil
  end
end

---Keys and values with 4 axes are a cache for cross-attention, to which their bias has been added already.
function importers.MultiHeadAttention(node)
  limit(node, 8, 3)
  local wants_cache = node:wants(2) or node:wants(3)
  local count, attend = attention_of(node)
  return function(q, k, v, bias, mask, score_bias, past_key, past_value)
    local function unpacked(x)
      common.check_rank("packed heads", x, 5)
      local parts = nd.split(x, x.shape[4], 3, true)
      for i, part in ipairs(parts) do parts[i] = heads.merge(part) end
      return table.unpack(parts)
    end
    if not k then q, k, v = unpacked(q) elseif not v then k, v = unpacked(k) end
    local is_cached = k.ndim == 4
    if is_cached then k, v = heads.join(k), heads.join(v) end
    if bias then
      local parts = common.split(bias, 0, { q.shape[3], k.shape[3], v.shape[3] })
      q, k, v = q + parts[1], is_cached and k or k + parts[2], is_cached and v or v + parts[3]
    end
    k, v = heads.after(past_key, k), heads.after(past_value, v)
    local y = attend(q, k, v, past_key and past_key.shape[3] or 0, mask, score_bias)
    if wants_cache then return y, heads.split(k, count), heads.split(v, count) end
    return y, nil, nil
  end
end

---One number for the positions is that of the first token.
local function positions_of(given, steps)
  if given.size ~= 1 then return given end
  return axes.reshape(given, { 1, 1 }) + common.steps(steps, given)
end

function importers.RotaryEmbedding(node)
  limit(node, 4, 1)
  expect(node, "is_packed_batching", 0)
  if node:float("scale", 1) ~= 1 then node:refuse "a 'scale' is not supported" end
  local stated, units = node:int("num_heads", 0), node:int("rotary_embedding_dim", 0)
  local is_interleaved = node:flag "interleaved"
  common.settings(node, 3, 4)
  return function(x, positions, cos, sin)
    common.check_rank("cos_cache", cos, 2)
    local is_split, half = x.ndim == 4, units > 0 and units // 2 or cos.shape[2]
    local count = is_split and x.shape[2] or stated > 0 and stated or x.shape[3] // (2 * cos.shape[2])
    x = is_split and heads.join(x) or x
    positions = positions_of(positions, x.shape[2])
    local function angles(cache) return common.slice(common.take(cache, positions), 2, 0, half) end
    local y = heads.rotate(x, count, angles(cos), angles(sin), is_interleaved)
    return is_split and heads.split(y, count) or y
  end
end

---Each sample's new keys go after those that it has. The cache grows to `total`, unless it has room already. If all the
---tokens are new, then they are padded prompts.
function importers.GroupQueryAttention(node)
  limit(node, 11, 3)
  local usual = { causal = 1, qk_output = 0, sliding_window_cache = 0, k_quant_type = "NONE", v_quant_type = "NONE" }
  for name, value in pairs(usual) do
    expect(node, name, value)
  end
  node:ignore "qk_norm_epsilon" -- It goes with inputs that are refused.
  if node:int("smooth_softmax", 0) > 0 then node:refuse "'smooth_softmax' is not supported" end
  local q_heads, kv_heads, window = node:int "num_heads", node:int "kv_num_heads", node:int("local_window_size", -1)
  local scale, softcap = scale_of(node), node:float("softcap", 0)
  local rotates, is_interleaved = node:flag "do_rotary", node:flag "rotary_interleaved"
  if math.min(q_heads, kv_heads) < 1 then node:refuse "expected at least one head" end
  common.settings(node, 8, 9)
  return function(q, k, v, past_key, past_value, lasts, total, cos, sin, positions, bias)
    common.check_rank("query", q, 3)
    if not k then
      local width = q.shape[3] // (q_heads + 2 * kv_heads)
      q, k, v = table.unpack(common.split(q, 2, { q_heads * width, kv_heads * width, kv_heads * width }))
    end
    local batch, steps, length = q.shape[1], q.shape[2], known.number(total)
    local counts = axes.reshape(common.cast(lasts, "int64"), { batch }) + 1
    local offsets = steps == length and nd.zeros_like(counts) or counts - steps
    local places = nd.expand_dims(offsets, 1) + common.steps(steps, q)
    if rotates then
      if positions and steps == length then positions = axes.flatten(positions)[1] end -- Prompts all count from this.
      positions = positions and positions_of(positions, steps) or places
      cos, sin = common.take(cos, positions), common.take(sin, positions)
      q, k = heads.rotate(q, q_heads, cos, sin, is_interleaved), heads.rotate(k, kv_heads, cos, sin, is_interleaved)
    end
    local function appended(past, x)
      past = past and heads.join(past) or common.slice(x, 1, 0, 0)
      local room = math.max(length - past.shape[2], 0)
      return common.write_steps(common.pad(past, { 0, 0, 0 }, { 0, room, 0 }, 0), x, places)
    end
    k, v = appended(past_key, k), appended(past_value, v)
    local how = { heads = q_heads, kv_heads = kv_heads, scale = scale, softcap = softcap }
    how.offset, how.counts, how.is_padded = offsets, counts, true
    how.left, how.right, how.bias = window > 0 and window - 1 or nil, 0, bias and common.slice(bias, 3, 0, length)
    local y = heads.attend(q, common.slice(k, 1, 0, length), common.slice(v, 1, 0, length), how)
    return y, heads.split(k, kv_heads), heads.split(v, kv_heads)
  end
end

return importers
