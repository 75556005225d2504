-- The script of search.c. The encoder stays as it is, and each command's vector moves towards the queries for which
-- the user picked it, so a step of learning is one small product.
local nd = mx.nd

local SHARPNESS, RATE, ENOUGH_LOSS, MOST_STEPS, MOST_PICKS = 20, 0.0025, 0.2, 60, 256

local model, vectors, query, steps
local queries, picks = {}, {}

local function embed(texts) return nd.L2Normalization(model:embed(texts)) end

---@param name string
---@param ... string The commands.
function _G.load_index(name, ...)
  model = mx.models.load(name)
  vectors = embed { ... }
  vectors:attach_grad()
end

---@param text string
---@param count integer
---@return integer ... The best commands, from 1.
function _G.search(text, count)
  query = embed { text }
  local best = nd.dot(query, vectors, { transpose_b = true })[1]:topk { k = count, dtype = "int64" }
  return table.unpack((best + 1):totable())
end

---@param command integer The one that the latest query was meant to find.
function _G.pick(command)
  if #picks == MOST_PICKS then queries, picks = { table.unpack(queries, 2) }, { table.unpack(picks, 2) } end
  queries[#queries + 1], picks[#picks + 1], steps = query, command - 1, 0
end

---One step over every pick so far. The update is a single operator, so a frame's time limit never leaves half of one.
---@return boolean is_done
function _G.learn_a_little()
  local losses = mx.autograd.record(function()
    local scores = SHARPNESS * nd.dot(nd.concat(queries, { dim = 0 }), vectors, { transpose_b = true })
    return -scores:log_softmax():pick(nd.array(picks))
  end)
  losses:backward()
  nd.sgd_update(vectors, vectors.grad, { lr = RATE, out = vectors })
  steps = steps + 1
  return steps >= MOST_STEPS or losses:max():item() < ENOUGH_LOSS
end
