-- Products of vectors, matrices and tensors. Integers stay exact.
local axes = require "mx.np.axes"
local core = require "mx.core"
local errors = require "mx.internal.errors"
local operands = require "mx.np.operands"

local operators = core.operators

local products = {}

local MOST_ORDERS = 256

---The matrix product. The axes before the last two broadcast, and a vector stands for a row on the left and for a
---column on the right.
---@param a np.ArrayLike
---@param b np.ArrayLike
---@return mx.NDArray
function products.matmul(a, b) return operators._npi_matmul(operands.promoted(a, b)) end

---Sums over the last axis of `a`, and the last but one of `b` or its only one.
---@param a np.ArrayLike
---@param b np.ArrayLike
---@return mx.NDArray
function products.dot(a, b) return operators._np_dot(operands.promoted(a, b)) end

---The dot product of the two arrays, flattened.
---@param a np.ArrayLike
---@param b np.ArrayLike
---@return mx.NDArray
function products.vdot(a, b)
  local x, y = operands.promoted(a, b)
  return operators._npi_matmul(axes.flatten(x), axes.flatten(y))
end

---Sums over pairs of axes. The result has the other axes of `a`, and then those of `b`.
---@param a np.ArrayLike
---@param b np.ArrayLike
---@param axes? integer|np.Axes[] How many of the last of `a` and the first of `b`, by default 2; or the axes of each.
---@return mx.NDArray
function products.tensordot(a, b, axes) -- luacheck: ignore 431
  local x, y = operands.promoted(a, b)
  if type(axes) ~= "table" then
    return operators._npi_tensordot_int_axes(x, y, operands.integer(axes or 2, "axes", 0))
  elseif #axes ~= 2 then
    errors.raise("'axes' expects a count, or the axes of a and those of b, got %s", errors.show(axes))
  end
  local of_a, of_b = operands.integers(axes[1], "axes"), operands.integers(axes[2], "axes")
  return operators._npi_tensordot(x, y, { a_axes_summed = of_a, b_axes_summed = of_b })
end

---Sums over the last axis of both.
---@param a np.ArrayLike
---@param b np.ArrayLike
---@return mx.NDArray
function products.inner(a, b)
  local x, y = operands.promoted(a, b)
  return products.tensordot(x, y, (x.ndim == 0 or y.ndim == 0) and 0 or { -1, -1 })
end

---The matrix of each element of `a` times each of `b`.
---@param a np.ArrayLike
---@param b np.ArrayLike
---@return mx.NDArray
function products.outer(a, b)
  local x, y = operands.promoted(a, b)
  return products.tensordot(axes.flatten(x), axes.flatten(y), 0)
end

---The dot products of the vectors along an axis. The other axes broadcast.
---@param x1 np.ArrayLike
---@param x2 np.ArrayLike
---@param axis? integer By default the last.
---@return mx.NDArray
function products.vecdot(x1, x2, axis)
  local x, y = operands.promoted(x1, x2)
  x, y = axes.move(x, axis or -1, -1), axes.move(y, axis or -1, -1)
  local m, n = x.shape[x.ndim], y.shape[y.ndim]
  if m ~= n then errors.raise("expected vectors of one length, got %d and %d", m, n) end
  return operators._npi_einsum(x, y, "...i,...i->...")
end

---Exchanges the last two axes.
---@param x np.ArrayLike
---@return mx.NDArray
function products.matrix_transpose(x)
  x = operands.array(x)
  if x.ndim < 2 then errors.raise("expected a matrix or a stack of them, got shape %s", errors.shape(x.shape)) end
  return operators.SwapAxis(x, -2, -1)
end

---The Kronecker product: a block for each element of `a`, which is that element times `b`.
---@param a np.ArrayLike
---@param b np.ArrayLike
---@return mx.NDArray
function products.kron(a, b)
  local x, y = operands.promoted(a, b)
  local rank = math.max(x.ndim, y.ndim)
  x, y = axes.surround(x, rank - x.ndim), axes.surround(y, rank - y.ndim)
  local x_shape, y_shape, shape = {}, {}, {}
  for axis = 1, rank do
    local outer, inner = x.shape[axis], y.shape[axis]
    shape[axis] = outer * inner
    if outer ~= 1 and inner ~= 1 then -- The axis is split in two.
      x_shape[#x_shape + 1], y_shape[#y_shape + 1], outer = outer, 1, 1
    end
    x_shape[#x_shape + 1], y_shape[#y_shape + 1] = outer, inner
  end
  return axes.reshape(operators.broadcast_mul(axes.reshape(x, x_shape), axes.reshape(y, y_shape)), shape)
end

---@param x mx.NDArray
---@param axis integer
---@return mx.NDArray[] components Each has a last axis of length 1.
---@return boolean is_planar
local function components(x, axis)
  x = axes.move(x, axis, -1)
  local length, parts = x.shape[x.ndim], {}
  if length ~= 2 and length ~= 3 then errors.raise("expected vectors of 2 or 3 components, got %d", length) end
  for i = 1, length do parts[i] = axes.slice(x, -1, i - 1, i) end
  parts[3] = parts[3] or operators.zeros_like(parts[1])
  return parts, length == 2
end

---The cross products of vectors, which broadcast. Two vectors of 2 components give only the third of their product.
---@param a np.ArrayLike
---@param b np.ArrayLike
---@param axisa? integer Where the vectors of `a` lie. All three are by default the last axis.
---@param axisb? integer
---@param axisc? integer Where those of the result do.
---@param axis? integer Sets all three.
---@return mx.NDArray
function products.cross(a, b, axisa, axisb, axisc, axis)
  local x, y = operands.promoted(a, b)
  local u, u_is_planar = components(x, axis or axisa or -1)
  local v, v_is_planar = components(y, axis or axisb or -1)
  local function minor(i, j)
    return operators.broadcast_sub(operators.broadcast_mul(u[i], v[j]), operators.broadcast_mul(u[j], v[i]))
  end
  if u_is_planar and v_is_planar then return axes.drop(minor(1, 2), { -1 }) end
  return axes.move(operators.Concat(minor(2, 3), minor(3, 1), minor(1, 2), { dim = -1 }), -1, axis or axisc or -1)
end

local orders, num_orders = {}, 0

---@param subscripts string
---@param arrays mx.NDArray[]
---@return [integer, integer, string][] order Each product's operands, among the arrays and the products before it.
local function order_for(subscripts, arrays)
  local shapes, parts = {}, { subscripts }
  for i, array in ipairs(arrays) do
    shapes[i] = array.shape
    parts[i + 1] = table.concat(shapes[i], " ")
  end
  local key = table.concat(parts, ";")
  if not orders[key] then
    if num_orders == MOST_ORDERS then orders, num_orders = {}, 0 end
    orders[key], num_orders = core.einsum_order(subscripts, shapes), num_orders + 1
  end
  return orders[key]
end

---Sums of products in Einstein's notation: `np.einsum("bij,bjk->bik", a, b)`. Three or more operands are multiplied
---two at a time, in the cheapest order that is found, so NumPy's option `optimize` changes nothing.
---@param subscripts string
---@param ... np.ArrayLike|{ dtype?: mx.Dtype, optimize?: any }
---@return mx.NDArray
function products.einsum(subscripts, ...)
  if type(subscripts) ~= "string" then
    errors.raise("expected subscripts such as 'ij,jk->ik' first, got %s", errors.show_array(subscripts))
  end
  local given, options = operands.split_options({ "dtype", "optimize" }, ...)
  if given.n == 0 then errors.raise "expected at least one operand" end
  local dtype, ctx = operands.result_type(table.unpack(given, 1, given.n))
  for i = 1, given.n do given[i] = operands.array(given[i], options.dtype or dtype, ctx) end
  if given.n <= 2 then return operators._npi_einsum(given, subscripts) end
  for _, step in ipairs(order_for(subscripts, given)) do
    local left, right = step[1], step[2]
    given[#given + 1] = operators._npi_einsum(given[left], given[right], step[3])
    given[left], given[right] = false, false
  end
  return given[#given]
end

return products
