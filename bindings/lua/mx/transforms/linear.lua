-- A function's derivative at a point, as a linear map: autograd.vjp, jvp, jacobian and hessian.
--
-- A backward pass multiplies by the transpose of the Jacobian J. Recorded for a cotangent u, it is the linear function
-- u -> J^T u, and a backward pass through that multiplies by J itself. So forward mode needs no rules of its own. Where
-- a gradient has no gradient, J v comes from the rows of J instead, at the price of a backward pass for each.
local Recording = require "mx.transforms.recording"
local core = require "mx.core"
local errors = require "mx.internal.errors"
local grad = require "mx.transforms.grad"
local tree = require "mx.internal.tree"
local vmap = require "mx.transforms.vmap"

local operators, pull_back = core.operators, Recording.pull_back

local linear = {}

local MOST_ROWS = 512 -- Of a Jacobian in one pass, whose memory grows with them.

---@param who string
---@param fn function|nn.Block
---@param x any
---@return mx.transforms.Recording call
---@return mx.NDArray[] outputs The arrays in the function's first result.
---@return any slots That result, with each array's position among them.
local function record(who, fn, x)
  local call, outputs = Recording.new(who, fn, { x, n = 1 }, 1), {}
  return call, outputs, (tree.map(call.results[1], function(leaf)
    if not core.is_array(leaf) then
      errors.raise("%s: expected the function to return an array or a table of arrays, got %s", who, type(leaf))
    end
    outputs[#outputs + 1] = leaf
    return #outputs
  end))
end

---@param slots any
---@param values table
---@return any
local function arrange(slots, values)
  return (tree.map(slots, function(slot) return values[slot] end))
end

---Lists the arrays that `given` has in the places of `slots`. Each must be like its entry in `arrays`.
---@param who string
---@param what string
---@param given any
---@param slots any
---@param arrays mx.NDArray[]
---@param list? mx.NDArray[]
---@return mx.NDArray[] list
local function list_like(who, what, given, slots, arrays, list)
  list = list or {}
  if type(slots) == "table" then
    if type(given) ~= "table" then
      errors.raise("%s: expected a table of %ss, got %s", who, what, core.is_array(given) and "an array" or type(given))
    end
    for key in next, given do
      if not slots[key] then errors.raise("%s: there is a %s %s for nothing", who, what, errors.show(key)) end
    end
    for key, slot in pairs(slots) do list_like(who, what, given[key], slot, arrays, list) end
    return list
  end
  local like = arrays[slots]
  if type(given) == "number" and like.size == 1 then given = operators.ones_like(like) * given end
  if not core.is_array(given) or given.shape ~= like.shape then
    errors.raise("%s: expected a %s of shape %s, got %s", who, what, like.shape,
      core.is_array(given) and given.shape or type(given))
  end
  list[slots] = given:astype(like.dtype, { copy = false })
  return list
end

---@param array mx.NDArray
---@param first integer[]
---@param second? integer[]
---@return mx.NDArray array In the two shapes joined.
local function reshape(array, first, second)
  local shape = table.move(second or {}, 1, #(second or {}), #first + 1, { table.unpack(first) })
  return operators._np_reshape(array, { newshape = shape })
end

---Maps `fn` over the arrays like `like` that have a single 1.
---@param like mx.NDArray
---@param fn fun(unit: mx.NDArray): mx.NDArray[]?
---@return mx.NDArray[]? results With a first axis for the positions of the 1; nil if `fn` gives that.
local function map_basis(like, fn)
  local size, parts = like.size, {}
  local settings = { M = size, dtype = like.dtype, ctx = like.ctx }
  for first = 0, math.max(size, 1) - 1, MOST_ROWS do
    settings.N, settings.k = math.min(MOST_ROWS, size - first), first
    local results = vmap(fn)(reshape(operators._eye(settings), { settings.N }, like.shape))
    if not results then return nil end
    for i, result in ipairs(results) do
      parts[i] = parts[i] or {}
      table.insert(parts[i], result)
    end
  end
  for i, list in ipairs(parts) do parts[i] = list[2] and operators.Concat(list, { dim = 0 }) or list[1] end
  return parts
end

---@param call mx.transforms.Recording
---@param outputs mx.NDArray[]
---@return fun(tangents: (mx.NDArray|false)[]): mx.NDArray[]? push Gives nil if a gradient has no gradient.
local function transpose(call, outputs)
  local cotangents = {}
  for i, y in ipairs(outputs) do cotangents[i] = core.new_variable(operators.zeros_like(y)) end
  local _ <close> = Recording.record()
  local gradients = pull_back(outputs, cotangents, call.variables, "again")
  return function(tangents) return pull_back(gradients, tangents, cotangents, "transpose") end
end

---@param call mx.transforms.Recording
---@param y mx.NDArray
---@param tangents (mx.NDArray|false)[]
---@return mx.NDArray
local function push_by_rows(call, y, tangents)
  return reshape(assert(map_basis(y, function(unit)
    local total = operators.zeros_like(unit):sum()
    for i, row in ipairs(pull_back({ y }, { unit }, call.variables, "again")) do
      if tangents[i] then total = total + (row * tangents[i]):sum() end
    end
    return { total:astype(y.dtype, { copy = false }) }
  end))[1], y.shape)
end

function linear.vjp(fn, x, cotangent)
  local call, outputs, slots = record("vjp", fn, x)
  local function pull(given)
    return call:like_arguments(pull_back(outputs, list_like("vjp", "cotangent", given, slots, outputs), call.variables,
      "again"))
  end
  return call:values(1), cotangent == nil and pull or pull(cotangent), call:values(2)
end

function linear.jvp(fn, x, tangent)
  local call, outputs, slots = record("jvp", fn, x)
  local tangents = list_like("jvp", "tangent", tangent, call.slots, call.variables) ---@type (mx.NDArray|false)[]
  local is_seen = {} -- A parameter with two names is one variable.
  for i, variable in ipairs(call.variables) do
    tangents[i], is_seen[variable] = not is_seen[variable] and tangents[i], true
  end
  local pushed = transpose(call, outputs)(tangents)
  if not pushed then
    pushed = {}
    for i, y in ipairs(outputs) do pushed[i] = push_by_rows(call, y, tangents) end
  end
  return call:values(1), arrange(slots, pushed), call:values(2)
end

---@param arrays mx.NDArray[]
---@return integer
local function count_elements(arrays)
  local count = 0
  for _, array in ipairs(arrays) do count = count + array.size end
  return count
end

---@param call mx.transforms.Recording
---@param outputs mx.NDArray[]
---@return mx.NDArray[][]? blocks By output and then variable; nil if a gradient has no gradient.
local function by_columns(call, outputs)
  local push, blocks = transpose(call, outputs), {}
  for i in ipairs(outputs) do blocks[i] = {} end
  for j, x in ipairs(call.variables) do
    local columns = map_basis(x, function(unit)
      local tangents = {}
      for k in ipairs(call.variables) do tangents[k] = k == j and unit end
      return push(tangents)
    end)
    if not columns then return nil end
    for i, y in ipairs(outputs) do
      blocks[i][j] = operators.transpose(reshape(columns[i], { x.size, y.size })):astype(x.dtype, { copy = false })
    end
  end
  return blocks
end

---@param call mx.transforms.Recording
---@param outputs mx.NDArray[]
---@return mx.NDArray[][] blocks
local function by_rows(call, outputs)
  local blocks = {}
  for i, y in ipairs(outputs) do
    blocks[i] = map_basis(y, function(unit) return pull_back({ y }, { unit }, call.variables, "again") end)
  end
  return blocks
end

---Forward mode costs two passes more to set up, so it is taken only for far fewer columns than rows.
---@param who string
local function jacobian(who, fn, x)
  local call, outputs, slots = record(who, fn, x)
  local is_tall = 2 * count_elements(call.variables) + 2 < count_elements(outputs)
  local blocks = is_tall and by_columns(call, outputs) or by_rows(call, outputs)
  for i, y in ipairs(outputs) do
    for j, variable in ipairs(call.variables) do blocks[i][j] = reshape(blocks[i][j], y.shape, variable.shape) end
    blocks[i] = call:like_arguments(blocks[i])
  end
  return arrange(slots, blocks), call:values(2)
end

function linear.jacobian(fn, x) return jacobian("jacobian", fn, x) end

function linear.hessian(fn, x) return jacobian("hessian", grad("hessian", fn), x) end

return linear
