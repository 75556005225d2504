-- Importers of attention and rotary positions.
local axes = require "mx.np.axes"
local common = require "mx.onnx.importers.common"
local errors = require "mx.internal.errors"
local heads = require "mx.onnx.importers.heads"
local nd = require "mx.nd"

local importers = {} ---@type table<string, mx.onnx.Importer>

local function window_side(node, name)
  local size = node:int(name, -1)
  if size < -1 then node:refuse("expected '%s' of -1 or more, got %d", name, size) end
  return size >= 0 and size or nil
end

---A mask that is shorter than the keys hides the rest.
local function bias_of(mask, q, keys)
  local bias = mask.dtype == "bool" and heads.bias_from(mask, q) or common.cast(mask, q.dtype)
  local before, after = common.repeated(bias.ndim, 0), common.repeated(bias.ndim, 0)
  after[bias.ndim] = math.max(keys - bias.shape[bias.ndim], 0)
  return common.pad(bias, before, after, -math.huge)
end

function importers.Attention(node)
  local q_heads, kv_heads = node:int("q_num_heads", false), node:int("kv_num_heads", false)
  local scale, softcap = node:float("scale", false) or nil, node:float("softcap", 0)
  local left, right = window_side(node, "left_window_size"), window_side(node, "right_window_size")
  local stage = node:choice("qk_matmul_output_mode", 0, { [0] = 0, 1, 2, 3 })
  local wants_cache, wants_scores = node:wants(2) or node:wants(3), node:wants(4)
  local is_double = node:dtype("softmax_precision", false) == "float64" -- Ours is never below float32.
  if node:flag "is_causal" then right = 0 end
  if node:has(5) ~= node:has(6) then node:refuse "expected both 'past_key' and 'past_value', or neither" end
  if node:has(5) and node:has(7) then node:refuse "expected 'past_key' or 'nonpad_kv_seqlen', got both" end
  return function(q, k, v, mask, past_key, past_value, counts)
    local how = { scale = scale, softcap = softcap, left = left, right = right, stage = wants_scores and stage or nil }
    local is_split, dtype = q.ndim == 4, q.dtype
    how.heads, how.kv_heads = is_split and q.shape[2] or q_heads, is_split and k.shape[2] or kv_heads
    if not (how.heads and how.kv_heads) then errors.raise "expected 'q_num_heads' and 'kv_num_heads' for 3 axes" end
    if is_split then q, k, v = heads.join(q), heads.join(k), heads.join(v) end
    k, v = heads.after(past_key, k), heads.after(past_value, v)
    how.counts, how.offset = counts, counts and counts - q.shape[2] or past_key and past_key.shape[3] or 0
    how.bias = mask and bias_of(mask, q, k.shape[2])
    local function operand(x) return common.cast(x, is_double and "float64" or dtype) end
    local y, scores = heads.attend(operand(q), operand(k), operand(v), how)
    local function present(x) return wants_cache and heads.split(x, how.kv_heads) or nil end
    y = common.cast(is_split and heads.split(y, how.heads) or y, dtype)
    return y, present(k), present(v), scores and common.cast(scores, dtype)
  end
end

function importers.RotaryEmbedding(node)
  local count, units = node:int("num_heads", 0), node:int("rotary_embedding_dim", 0)
  local is_interleaved = node:flag "interleaved"
  common.settings(node, 2, 3)
  return function(x, cos, sin, positions)
    local is_split = x.ndim == 4
    local own_count, joined = is_split and x.shape[2] or count, is_split and heads.join(x) or x
    local half = (units > 0 and units or heads.separate(joined, own_count).shape[4]) // 2
    if cos.shape[cos.ndim] ~= half then errors.raise("expected caches of %d angles, got shape %s", half, cos.shape) end
    if positions then cos, sin = common.take(cos, positions), common.take(sin, positions) end
    local y = heads.rotate(joined, own_count, cos, sin, is_interleaved)
    return is_split and heads.split(y, own_count) or y
  end
end

---The recurrence, a token at a time, in float32. Vectors are (batch, time, heads, width), and a state is (batch, heads,
---key width, value width).
local function recur(q, k, v, state, decay, beta, keeps_states)
  local outputs, states = {}, {}
  local function at(x, t) return axes.drop(common.slice(x, 1, t - 1, t), { 1 }) end
  for t = 1, q.shape[2] do
    local key, update = nd.expand_dims(at(k, t), 2), nd.expand_dims(at(v, t), 2)
    if decay then state = state * nd.expand_dims(nd.exp(at(decay, t)), 3) end
    if beta then update = (update - nd.batch_dot(key, state)) * nd.expand_dims(at(beta, t), 3) end
    state = state + nd.batch_dot(key, update, { transpose_a = true })
    local queries = axes.reshape(at(q, t), { state.shape[1], state.shape[2], q.shape[3] // state.shape[2], q.shape[4] })
    outputs[t], states[t] = common.as_matrix(nd.batch_dot(queries, state), 1), keeps_states and state or nil
  end
  return outputs, state, states
end

function importers.LinearAttention(node)
  local q_heads, k_heads, v_heads = node:int "q_num_heads", node:int "kv_num_heads", node:int("v_num_heads", 0)
  local rule = node:choice("update_rule", "gated_delta", common.words "delta gated gated_delta linear")
  local scale, wants_states = node:float("scale", 0), node:wants(3)
  node:ignore "chunk_size"
  if node:has(5) ~= (rule:find "gated" ~= nil) or node:has(6) ~= (rule:find "delta" ~= nil) then
    node:refuse "expected 'decay' for the gated rules alone, and 'beta' for the delta rules alone"
  end
  local groups_values = v_heads > 0 and q_heads == k_heads
  if k_heads < 1 or (groups_values and v_heads or q_heads) % k_heads ~= 0 or v_heads ~= 0 and not groups_values then
    node:refuse("cannot group %d query, %d key and %d value heads", q_heads, k_heads, v_heads)
  end
  v_heads = v_heads > 0 and v_heads or k_heads
  return function(query, key, value, past, decay, beta)
    local function vectors(x, count) return x and heads.separate(common.cast(x, "float32"), count) end
    local function shared(x) return nd["repeat"](x, v_heads // k_heads, 2) end
    local q, k, v = shared(vectors(query, q_heads)), shared(vectors(key, k_heads)), vectors(value, v_heads)
    local batch, shape, dtype = q.shape[1], { v_heads, k.shape[4], v.shape[4] }, (past or query).dtype
    local first = past and common.cast(past, "float32") or common.full({ batch, table.unpack(shape) }, 0, q)
    local outputs, last, states =
        recur(q, k, v, first, vectors(decay, v_heads), beta and vectors(beta, beta.shape[3]), wants_states)
    local function in_time(list, ...)
      return list[1] and nd.stack(list, { axis = 1 }) or common.full({ batch, 0, ... }, 0, q)
    end
    local y = in_time(outputs, q.shape[3] * v.shape[4]) * (scale ~= 0 and scale or k.shape[4] ^ -0.5)
    local history = wants_states and common.cast(in_time(states, table.unpack(shape)), dtype) or nil
    return common.cast(y, query.dtype), common.cast(last, dtype), history
  end
end

return importers
