-- The norms of np.linalg.
local axes = require "mx.np.axes"
local core = require "mx.core"
local errors = require "mx.internal.errors"
local operands = require "mx.np.operands"
local reductions = require "mx.np.reductions"

local operators = core.operators

local norms = {}

---The reduced axes stay, with length 1.
---@param x mx.NDArray
---@param list integer[]
---@param ord any
---@return mx.NDArray
local function of_vectors(x, list, ord)
  if type(ord) ~= "number" then errors.raise("'ord' expects a number for vectors, got %s", errors.show(ord)) end
  if ord == 0 then return reductions.sum(operands.array(x:ne(0), x.dtype), list, nil, true) end
  if #list == 0 then return operators.abs(x) end
  if ord == -math.huge then return reductions.min(operators.abs(x), list, true) end
  if ord == 1 or ord == 2 or ord > 0 and x.size == 0 then
    return operators.norm(x, ord == 1 and 1 or 2, list, nil, true)
  end
  if ord == math.huge then return reductions.max(operators.abs(x), list, true) end
  local total = reductions.sum(operators.abs(x) ^ ord, list, nil, true)
  if ord < 0 then return total ^ (1 / ord) end
  local is_zero = operators.logical_not(total) -- The root has an infinite slope there, and the norm is given none.
  return (total + is_zero) ^ (1 / ord) * operators.logical_not(is_zero)
end

local SPECTRAL = { nuc = 1, [2] = math.huge, [-2] = -math.huge }

---The reduced axes stay, with length 1.
---@param x mx.NDArray
---@param list integer[] The axis of rows, and that of columns.
---@param ord any
---@return mx.NDArray
local function of_matrices(x, list, ord)
  if ord == "fro" then return of_vectors(x, list, 2) end
  if SPECTRAL[ord] then
    local values = operators._linalg_svdvals(axes.move(x, list, { -2, -1 }))
    return axes.move(axes.surround(of_vectors(values, { x.ndim - 2 }, SPECTRAL[ord]), 0, 1), { -2, -1 }, list)
  end
  local summed = (ord == 1 or ord == -1) and 1 or (ord == math.huge or ord == -math.huge) and 2
  if not summed then
    errors.raise("'ord' expects 'fro', 'nuc', or 1, 2 or infinity with either sign for matrices, got %s",
      errors.show(ord))
  end
  return of_vectors(of_vectors(x, { list[summed] }, 1), { list[3 - summed] }, ord * math.huge)
end

---@param measure fun(x: mx.NDArray, list: integer[], ord: any): mx.NDArray
---@return mx.NDArray
local function norm_with(measure, a, axis, keepdims, ord)
  local x, dtype = operands.widened(a)
  local list = axes.list(axis, x.ndim)
  local norm = measure(x, list, ord)
  return operands.array(keepdims and norm or axes.drop(norm, list), dtype)
end

---The norm of the elements along some axes.
---@param x np.ArrayLike
---@param axis? np.Axes By default all.
---@param keepdims? boolean
---@param ord? number By default 2. 0 counts what is not zero, and infinities give the extreme magnitudes.
---@return mx.NDArray
function norms.vector_norm(x, axis, keepdims, ord) return norm_with(of_vectors, x, axis, keepdims, ord or 2) end

---The norm of each matrix.
---@param x np.ArrayLike
---@param keepdims? boolean
---@param ord? number|"fro"|"nuc" By default "fro". "nuc" sums the singular values, and 2 is the largest. 1 is the
---largest sum of magnitudes in a column, and infinity in a row. Their negatives take the least.
---@return mx.NDArray
function norms.matrix_norm(x, keepdims, ord) return norm_with(of_matrices, x, { -2, -1 }, keepdims, ord or "fro") end

---`vector_norm` along one axis, or `matrix_norm` along two. With neither `ord` nor `axis`, the 2-norm of all elements.
---@param x np.ArrayLike
---@param ord? number|"fro"|"nuc"
---@param axis? np.Axes
---@param keepdims? boolean
---@return mx.NDArray
function norms.norm(x, ord, axis, keepdims)
  if ord == nil and axis == nil then return norms.vector_norm(x, nil, keepdims) end
  x = operands.array(x)
  local count = #axes.list(axis, x.ndim)
  if count == 1 then return norm_with(of_vectors, x, axis, keepdims, ord or 2) end
  if count ~= 2 then errors.raise("expected one or two axes, got %d; vector_norm takes any number", count) end
  return norm_with(of_matrices, x, axis, keepdims, ord or "fro")
end

return norms
