-- GPT-2 (Radford et al., 2019). It maps tokens shaped (batch, time) to scores for the next ones.
local nd, nn = mx.nd, mx.nn

---@class GPT2Size
---@field tokens integer The size of the vocabulary.
---@field context integer The most tokens that it reads at once.
---@field width integer
---@field heads integer
---@field layers integer
---@field dropout? number Of the embeddings, and of what each layer adds.

---For each layer, the keys and values of the tokens so far, shaped (batch, context, width).
---@alias GPT2Cache { keys: mx.NDArray, values: mx.NDArray }[]

local Layer = nn.Block:extend "Layer"

---@param size GPT2Size
function Layer:init(size)
  self.first_norm = nn.LayerNorm { in_channels = size.width }
  self.attention = nn.MultiHeadAttention(size.width, size.heads, { causal = true, in_units = size.width })
  self.second_norm = nn.LayerNorm { in_channels = size.width }
  self.expand = nn.Dense(4 * size.width, { flatten = false, in_units = size.width })
  self.contract = nn.Dense(size.width, { flatten = false, in_units = 4 * size.width })
  self.dropout = nn.Dropout(size.dropout or 0)
end

---Attention that adds its keys and values to the cache, and reads the earlier ones from it.
---@param x mx.NDArray
---@param cache { keys: mx.NDArray, values: mx.NDArray }
---@param past mx.NDArray
---@return mx.NDArray
function Layer:recall(x, cache, past)
  local query, key, value = table.unpack(self.attention.qkv(x):split { num_outputs = 3, axis = 2 })
  nd.contrib.cache_append(key, past, cache.keys)
  local lengths = nd.contrib.cache_append(value, past, cache.values)
  local how = { heads = self.attention.heads, causal = true, masking = "length" }
  return self.attention.out(nd.contrib.attention(query, cache.keys, cache.values, lengths, how))
end

---@param x mx.NDArray
---@param cache? table
---@param past mx.NDArray
---@return mx.NDArray
function Layer:forward(x, cache, past)
  local normal = self.first_norm(x)
  x = x + self.dropout(cache and self:recall(normal, cache, past) or self.attention(normal))
  local hidden = nd.LeakyReLU(self.expand(self.second_norm(x)), { act_type = "gelu", approximate = true })
  return x + self.dropout(self.contract(hidden))
end

local GPT2 = nn.Block:extend "GPT2"

---@param size GPT2Size
function GPT2:init(size)
  self.size = size
  self.tokens = nn.Embedding(size.tokens, size.width)
  self.positions = nn.Embedding(size.context, size.width)
  self.dropout = nn.Dropout(size.dropout or 0)
  self.layers = {}
  for i = 1, size.layers do self.layers[i] = Layer(size) end
  self.norm = nn.LayerNorm { in_channels = size.width }
end

---With a cache, this takes the tokens that follow those in it, and scores only the last.
---@param tokens mx.NDArray
---@param cache? GPT2Cache
---@param past? mx.NDArray How many tokens each sample has in the cache.
---@return mx.NDArray
function GPT2:forward(tokens, cache, past)
  local positions = nd.arange(tokens.shape[2], { ctx = tokens.ctx })
  local x = self.dropout(self.tokens(tokens) + self.positions(past and past:expand_dims(1) + positions or positions))
  for i, layer in ipairs(self.layers) do x = layer(x, cache and cache[i], past) end
  if cache then x = x[{ {}, { -1 } }] end
  local weight = self.tokens.weight:data() -- The same weights turn tokens into vectors, and back.
  return nd.FullyConnected(self.norm(x), weight, { num_hidden = self.size.tokens, flatten = false, no_bias = true })
end

---@param batch integer
---@return GPT2Cache
function GPT2:new_cache(batch)
  local cache, like = {}, self.positions.weight:data()
  local function room() return nd.empty({ batch, table.unpack(like.shape) }, { dtype = like.dtype, ctx = like.ctx }) end
  for i = 1, #self.layers do cache[i] = { keys = room(), values = room() } end
  return cache
end

return GPT2
