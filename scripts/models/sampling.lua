-- Text from GPT-2, a token at a time.
local nd = mx.nd

---@alias Sampling { temperature: number, top_k?: integer } At a temperature of 0, the likeliest token always wins.

---@param scores mx.NDArray Shaped (1, tokens).
---@param how Sampling
---@return integer token
local function choose(scores, how)
  if how.temperature == 0 then return scores:argmax { axis = 1, dtype = "int32" }:item() --[[@as integer]] end
  local count = math.min(how.top_k or scores.size, scores.size)
  local best, tokens = table.unpack(scores:topk { k = count, ret_typ = "both", dtype = "int32" })
  return tokens:item(1, 1 + nd.random.multinomial(best:softmax { temperature = how.temperature }):item())
end

---An endless iterator over the tokens that follow a prompt. When the context is full, it goes on from the later half.
---@param net nn.Block
---@param prompt integer[] At least one token.
---@param how Sampling
---@return fun(): integer
return function(net, prompt, how)
  local cache, context = net:new_cache(1), net.size.context
  local placement = { dtype = "int32", ctx = cache[1].keys.ctx }
  local function read(tokens, past) return net(tokens, cache, past)[1] end
  -- For one token, a packed copy of the weights is no faster.
  local step = mx.compile(read, { static = true, passes = { PackWeights = false } })
  local history, past, unread = table.move(prompt, 1, #prompt, 1, {}), 0, math.min(#prompt, context)
  return function()
    if past == context then past, unread = 0, (context + 1) // 2 end
    local tokens = nd.array({ table.move(history, #history - unread + 1, #history, 1, {}) }, placement)
    local scores = (unread == 1 and step or read)(tokens, nd.array({ past }, placement))
    history[#history + 1], past, unread = choose(scores, how), past + unread, 1
    return history[#history]
  end
end
