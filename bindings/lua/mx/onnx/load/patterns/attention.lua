-- Attention: `softmax(scale * Q K' + biases) V`, with the heads on an axis of their own or in the batch.
--
-- The match goes outwards from a Softmax. It passes through the scales, masks and casts on the scores, and through the
-- transposes around the two products, since the kernel reads (batch, time, heads, width) as projections leave it.
local autograd = require "mx.autograd"
local known = require "mx.onnx.load.known"
local match = require "mx.onnx.load.patterns.match"
local nd = require "mx.nd"
local np = require "mx.np"
local parameters = require "mx.onnx.load.parameters"
local types = require "mx.onnx.load.types"

local MOST_STEPS = 6 -- Between two of the nodes that are always there.
local SWAMPS = -1e30 -- In float32, adding this to a score is the same as putting it in the score's place.

-- By rank: from the layout of each operand of the products to the kernel's.
local TO_KERNEL = {
  [3] = { query = { 0, 1, 2 }, key = { 0, 2, 1 }, value = { 0, 1, 2 } },
  [4] = { query = { 0, 2, 1, 3 }, key = { 0, 3, 1, 2 }, value = { 0, 2, 1, 3 } },
}

---What a match has found. An operand is a position among `inputs`.
---@class mx.onnx.Attention
---@field graph mx.onnx.ImportedGraph
---@field is_known table<string, boolean>
---@field inputs string[]
---@field orders table<string, integer[][]> The transposes of "query", "key", "value" and "output", in turn.
---@field scales {operand: integer, divides: boolean}[]
---@field biases {operand: integer, fill: number?, fills_where_true: boolean?}[] In order.
---@field dtypes string[] Of casts, which have to change nothing.
---@field axis integer
---@field zeroes_nan boolean? Whether the model gives 0 for a query that sees no key, as the kernel does.

local function add_input(found, name)
  table.insert(found.inputs, name)
  return #found.inputs
end

---@return string? rest The other operand, if the node multiplies or divides by what is known.
local function pass_scale(found, node)
  local at = (node.op == "Mul" or node.op == "Div") and found.is_known[node.inputs[2]] and 2
      or node.op == "Mul" and found.is_known[node.inputs[1]] and 1
  if not at then return nil end
  table.insert(found.scales, { operand = add_input(found, node.inputs[at]), divides = node.op == "Div" })
  return node.inputs[3 - at]
end

local function pass_transpose(found, node, role)
  local order = node.op == "Transpose" and node:peek "perm"
  if type(order) ~= "table" then return nil end
  table.insert(found.orders[role], 1, order)
  return node.inputs[1]
end

local function follow_operand(found, name, role, position)
  found.orders[role] = {}
  for _ = 1, MOST_STEPS do
    local node = found.graph:producer(name)
    local before = node and (pass_transpose(found, node, role) or role ~= "value" and pass_scale(found, node))
    if not before then break end
    name = before
  end
  found.inputs[position] = name
end

local ON_SCORES = { Add = { 1, 2 }, Cast = { 1 }, Div = { 1 }, Mul = { 1, 2 }, Where = { 2, 3 } }

---@return {node: mx.onnx.Node, at: integer}[]? path From a MatMul to the value, with the input that the scores take.
local function path_to_product(graph, name, steps)
  local node = graph:producer(name)
  if not node or steps == 0 then return nil end
  if node.op == "MatMul" then return { { node = node } } end
  for _, at in ipairs(ON_SCORES[node.op] or {}) do
    local path = path_to_product(graph, node.inputs[at], steps - 1)
    if path then
      table.insert(path, { node = node, at = at })
      return path
    end
  end
end

---@return boolean is_understood
local function pass_on_scores(found, node, at)
  if node.op == "Cast" then
    table.insert(found.dtypes, types.show(node:peek "to"))
  elseif node.op == "Add" and #node.inputs == 2 then
    table.insert(found.biases, { operand = add_input(found, node.inputs[3 - at]) })
  elseif node.op == "Where" and #node.inputs == 3 then
    local fill = match.number(found.graph, node.inputs[5 - at])
    if not (fill and fill <= SWAMPS) or found.biases[1] then return false end
    table.insert(found.biases, { operand = add_input(found, node.inputs[1]), fill = fill, fills_where_true = at == 3 })
  else
    return not found.biases[1] and pass_scale(found, node) == node.inputs[at]
  end
  return true
end

---Whether a node is `where(max(bias) == -infinity, 0, weights)`, as in ONNX's own definition of Attention.
local function zeroes_blind_queries(found, node, weights)
  local graph, only_bias = found.graph, found.biases[1]
  if #found.biases ~= 1 or only_bias.fill then return false end
  local function number(name)
    local cast = graph:producer(name, "CastLike")
    return match.number(graph, cast and cast.inputs[1] or name)
  end
  local test = node.op == "Where" and node.inputs[3] == weights and graph:producer(node.inputs[1], "Equal")
  if not test or number(test.inputs[2]) ~= -math.huge or number(node.inputs[2]) ~= 0 then return false end
  local bias, axis = match.reduced(graph, test.inputs[1], "ReduceMax")
  return axis == -1 and bias == found.inputs[only_bias.operand]
end

---@return mx.onnx.Node? product The one that takes the weights.
local function follow_weights(found, softmax)
  local graph, node = found.graph, softmax
  local readers = graph:consumers(node.outputs[1])
  for _, test in ipairs(#readers == 2 and readers or {}) do
    local guard = test.op == "IsNaN" and match.after(test, "Where")
    if guard and guard.inputs[3] == softmax.outputs[1] and match.is(graph, guard.inputs[2], 0) then
      found.zeroes_nan, node = true, guard
    end
  end
  for _ = 1, MOST_STEPS do
    local cast = match.after(node, "Cast")
    if cast then node, found.dtypes[#found.dtypes + 1] = cast, types.show(cast:peek "to") end
  end
  for _, guard in ipairs(graph:consumers(node.outputs[1])) do
    if zeroes_blind_queries(found, guard, node.outputs[1]) then found.zeroes_nan, node = true, guard end
  end
  local product = match.after(node, "MatMul")
  return product and product.inputs[1] == node.outputs[1] and product or nil
end

---@return mx.NDArray? turned By each order in turn, with one copy at most. Nil if an order does not fit.
local function transposed(x, orders, last)
  local axes, is_moved = {}, false
  for i = 1, x.ndim do axes[i] = i - 1 end
  for step = 1, #orders + 1 do
    local order, before = orders[step] or last, axes
    if #order ~= x.ndim then return nil end
    axes = {}
    for i, axis in ipairs(order) do
      if not before[axis + 1] then return nil end
      axes[i], before[axis + 1] = before[axis + 1], nil
    end
  end
  for i, axis in ipairs(axes) do is_moved = is_moved or axis ~= i - 1 end
  return is_moved and nd.transpose(x, axes) or x
end

local function total_scale(found, arrays, rank)
  local scale = 1
  for _, factor in ipairs(found.scales) do
    local x = arrays[factor.operand]
    if not (known.has(x) and x.size == 1 and x.ndim <= rank) then return nil end
    scale = factor.divides and scale / known.number(x) or scale * known.number(x)
  end
  return math.abs(scale) < math.huge and scale or nil
end

local function broadcasts_to(shape, whole)
  for i, length in ipairs(shape) do
    if length ~= 1 and length ~= whole[#whole - #shape + i] then return false end
  end
  return #shape <= #whole
end

---@return mx.NDArray|false|nil bias With the kernel's four axes; false for none, and nil if it cannot be one.
local function total_bias(found, arrays, scores, dtype)
  local total = false ---@type mx.NDArray|false
  for _, bias in ipairs(found.biases) do
    local x = arrays[bias.operand]
    if not broadcasts_to(x.shape, scores) then return nil end
    if bias.fill then
      if autograd.is_recording() or dtype ~= "float32" then return nil end -- A filled score would get a gradient.
      x = np.where(x, bias.fills_where_true and bias.fill or 0.0, bias.fills_where_true and 0.0 or bias.fill)
    end
    total = total and total + x or x
  end
  if not total then return false end
  for _ = total.ndim + 1, #scores do total = total:expand_dims(0) end
  return #scores == 3 and total:expand_dims(1) or total
end

local function merge_heads(x) return x.ndim == 3 and x or nd.reshape(x, { shape = { 0, 0, -3 } }) end

---@param found mx.onnx.Attention
---@param arrays mx.NDArray[]
local function attend(found, arrays)
  local rank, dtype = arrays[1].ndim, arrays[1].dtype
  local to_kernel, orders = TO_KERNEL[rank], found.orders
  if not to_kernel or not dtype:find "float" or found.axis ~= -1 and found.axis ~= rank - 1 then return nil end
  for _, cast in ipairs(found.dtypes) do
    if cast ~= dtype then return nil end
  end
  local q, k = transposed(arrays[1], orders.query, to_kernel.query), transposed(arrays[2], orders.key, to_kernel.key)
  local v = transposed(arrays[3], orders.value, to_kernel.value)
  if not (q and k and v) or q.size == 0 or k.size == 0 or v.size == 0 then return nil end
  local heads = rank == 4 and q.shape[3] or 1
  local has_own_heads = rank == 3 or k.shape[3] == heads and v.shape[3] == heads
  if not has_own_heads or #k ~= #q or #v ~= #q then return nil end
  local scores = rank == 4 and { #q, heads, q.shape[2], k.shape[2] } or { #q, q.shape[2], k.shape[2] }
  local scale, bias = total_scale(found, arrays, rank), total_bias(found, arrays, scores, dtype)
  if not scale or bias == nil then return nil end

  local options = { heads = heads, scale = scale, bias = bias or nil }
  local y = nd.contrib.attention(merge_heads(q), merge_heads(k), merge_heads(v), options)
  if rank == 4 then y = nd.reshape(y, { shape = { 0, 0, heads, -1 } }) end
  if bias and not found.zeroes_nan then -- A query that sees no key gets NaN from Softmax, and here from -infinity * 0.
    local nan_or_zero = nd.stop_gradient(bias):max { axis = 3, keepdims = true } * 0
    nan_or_zero = rank == 4 and nd.transpose(nan_or_zero, to_kernel.query) or nan_or_zero:squeeze { axis = 1 }
    y = y + nan_or_zero:astype(y.dtype, { copy = false })
  end
  return transposed(y, { to_kernel.query }, orders.output or rank == 4 and { 0, 1, 2, 3 } or { 0, 1, 2 })
end

local function fuse(graph, softmax, is_known)
  local found = { graph = graph, is_known = is_known, inputs = { "", "", "" } }
  found.orders, found.scales, found.biases, found.dtypes = {}, {}, {}, {}
  found.axis = softmax:peek "axis" or (softmax.opset or 0) >= 13 and -1 or 1
  local path = path_to_product(graph, softmax.inputs[1], MOST_STEPS)
  if not (path and #path[1].node.inputs == 2) then return end
  for i = 2, #path do
    if not pass_on_scores(found, path[i].node, path[i].at) then return end
  end
  local last = follow_weights(found, softmax)
  if not (last and #last.inputs == 2) then return end
  follow_operand(found, path[1].node.inputs[1], "query", 1)
  follow_operand(found, path[1].node.inputs[2], "key", 2)
  follow_operand(found, last.inputs[2], "value", 3)
  local transpose = match.after(last, "Transpose")
  found.orders.output = transpose and type(transpose:peek "perm") == "table" and transpose:peek "perm" or nil
  local function kernel(...) return attend(found, { ... }) end
  match.fuse(found.orders.output and transpose or last, "Attention", found.inputs, kernel)
  found.graph, found.is_known = nil, nil
end

---The values that will be known when the model runs, as far as they follow from shapes and small constants.
local function foresee_known(graph)
  local is_known = setmetatable({}, {
    __index = function(_, name)
      local stored = graph.model.stored[name]
      return stored and stored.array and stored.array.size <= 8 and not parameters.may_learn(stored)
    end,
  })
  for _, node in ipairs(graph.nodes) do
    local are_all = node.inputs[1] ~= nil
    for _, name in ipairs(node.inputs) do are_all = are_all and (is_known[name] or name == "") end
    for _, name in ipairs(node.outputs) do is_known[name] = are_all or node.op == "Shape" end
  end
  return is_known
end

---@param graph mx.onnx.ImportedGraph
return function(graph)
  local is_known
  for _, node in ipairs(graph.nodes) do
    if node.op == "Softmax" then
      is_known = is_known or foresee_known(graph)
      fuse(graph, node, is_known)
    end
  end
end
