-- np.linalg: linear algebra on matrices, or on stacks of them that lie in the last two axes.
local axes = require "mx.np.axes"
local core = require "mx.core"
local creation = require "mx.np.creation"
local errors = require "mx.internal.errors"
local indexing = require "mx.np.indexing"
local norms = require "mx.np.norms"
local operands = require "mx.np.operands"
local products = require "mx.np.products"
local reductions = require "mx.np.reductions"
local tables = require "mx.internal.tables"
local types = require "mx.np.types"

local matmul, transposed, operators = products.matmul, products.matrix_transpose, core.operators

local linalg = {
  matmul = matmul,
  matrix_norm = norms.matrix_norm,
  matrix_transpose = transposed,
  norm = norms.norm,
  tensordot = products.tensordot,
  vecdot = products.vecdot,
  vector_norm = norms.vector_norm,
}

---@param x mx.NDArray
---@return integer rows, integer columns
local function sides(x)
  if x.ndim < 2 then errors.raise("expected a matrix or a stack of them, got shape %s", errors.shape(x.shape)) end
  return x.shape[x.ndim - 1], x.shape[x.ndim]
end

---@param x mx.NDArray
---@return integer side
local function square_side(x)
  local rows, columns = sides(x)
  if rows ~= columns then errors.raise("expected square matrices, got shape %s", errors.shape(x.shape)) end
  return rows
end

---@param shape integer[]
---@param ... integer
---@return integer[] # The shape of the stack, and then these lengths.
local function stack_shape(shape, ...) return tables.join({ table.unpack(shape, 1, #shape - 2) }, { ... }) end

---A float array to factorise. Large integers and 16-bit floats are widened.
---@param a np.ArrayLike
---@return mx.NDArray wide
---@return fun(...: mx.NDArray): mx.NDArray ... narrowed Gives results their dtype.
---@return mx.Dtype dtype
local function widened(a)
  local x, dtype = operands.widened(a)
  sides(x)
  local function narrowed(...)
    local results = { ... }
    for i, result in ipairs(results) do results[i] = operands.array(result, dtype) end
    return table.unpack(results)
  end
  return x, narrowed, dtype
end

---The lower triangular L with `a = L L'`. One triangle is read, and the matrix must be positive definite.
---@param a np.ArrayLike
---@param upper? boolean Reads the upper triangle, and gives L'.
---@return mx.NDArray
function linalg.cholesky(a, upper)
  local x, narrowed = widened(a)
  return narrowed(operators._linalg_potrf(x, not upper))
end

---The determinant.
---@param a np.ArrayLike
---@return mx.NDArray
function linalg.det(a)
  local x, narrowed = widened(a)
  return narrowed(axes.reshape(operators._linalg_det(x), stack_shape(x.shape)))
end

---The sign of the determinant, and the logarithm of its size.
---@param a np.ArrayLike
---@return mx.NDArray[] # {sign, logabsdet}
function linalg.slogdet(a)
  local x, narrowed = widened(a)
  local results, shape = operators._linalg_slogdet(x), stack_shape(x.shape)
  return { narrowed(axes.reshape(results[1], shape), axes.reshape(results[2], shape)) }
end

---The inverse. A singular matrix is an error.
---@param a np.ArrayLike
---@return mx.NDArray
function linalg.inv(a)
  local x, narrowed = widened(a)
  return narrowed(operators._linalg_inverse(x))
end

---Solves `a x = b`. A singular matrix is an error.
---@param a np.ArrayLike
---@param b np.ArrayLike A vector, if it has one axis; otherwise matrices, whose stack broadcasts with that of `a`.
---@return mx.NDArray x
function linalg.solve(a, b)
  local dtype, ctx = operands.result_type(a, b)
  local working, result = operands.float_types(dtype)
  local x, y = operands.array(a, working, ctx), operands.array(b, working, ctx)
  local n, is_vector = square_side(x), y.ndim == 1
  if y.ndim == 0 or y.shape[is_vector and 1 or y.ndim - 1] ~= n then
    errors.raise("expected b with %d rows, got shape %s", n, errors.shape(y.shape))
  end
  if is_vector then y = axes.surround(y, 0, 1) end
  local solution
  if x.ndim == 2 and y.ndim > 2 then -- One factorisation serves the columns of the whole stack.
    local rows_first = axes.move(y, -2, 0)
    local columns = axes.reshape(rows_first, { n, axes.size(stack_shape(y.shape, y.shape[y.ndim])) })
    solution = axes.move(axes.reshape(operators._npi_solve(x, columns), rows_first.shape), 0, -2)
  else
    local stack = stack_shape(axes.broadcast_shapes(stack_shape(x.shape, 1, 1), y.shape), n, n)
    solution = operators._npi_solve(axes.broadcast(x, stack), axes.broadcast(y, stack_shape(stack, n, y.shape[y.ndim])))
  end
  return operands.array(is_vector and axes.drop(solution, { -1 }) or solution, result)
end

---Orthonormal columns, with as many more as make them a square.
---@param q mx.NDArray
---@return mx.NDArray
local function completed(q)
  local rows, columns = sides(q)
  return rows == columns and q or operators.Concat(q, operators._linalg_complement(q), { dim = -1 })
end

---Q with orthonormal columns and an upper triangular R, where `a = Q R`.
---@param a np.ArrayLike
---@param mode? "reduced"|"complete"|"r" "complete" makes Q square, and "r" gives R alone.
---@return mx.NDArray[]|mx.NDArray # {Q, R}
function linalg.qr(a, mode)
  mode = operands.choice(mode, "mode", "reduced", "complete", "r")
  local x, narrowed = widened(a)
  local rows, columns = sides(x)
  local lq = operators._linalg_gelqf(transposed(rows < columns and axes.slice(x, -1, 0, rows) or x))
  local q, r = transposed(lq[1]), transposed(lq[2])
  if rows < columns then r = operators.Concat(r, matmul(lq[1], axes.slice(x, -1, rows)), { dim = -1 }) end
  if mode == "r" then return narrowed(r) end
  if mode == "complete" and rows > columns then
    local zeros = operators.zeros_like(axes.slice(x, -2, columns))
    q, r = completed(q), operators.Concat(r, zeros, { dim = -2 })
  end
  return { narrowed(q, r) }
end

---The singular values, falling.
---@param x np.ArrayLike
---@return mx.NDArray
function linalg.svdvals(x)
  local wide, narrowed = widened(x)
  return narrowed(operators._linalg_svdvals(wide))
end

---The symmetric matrix that has this one's lower triangle.
---@param x mx.NDArray
---@return mx.NDArray
local function mirrored(x)
  return operators._npi_where(creation.tri(square_side(x), nil, 0, "bool", x.ctx), x, transposed(x))
end

---The singular value decomposition, `a = U diag(S) Vh`.
---@param a np.ArrayLike
---@param full_matrices? boolean U and Vh are square, by default. Otherwise they have a vector for each of S.
---@param compute_uv? boolean False gives S alone.
---@param hermitian? boolean Only the lower triangle is read.
---@return mx.NDArray[]|mx.NDArray # {U, S, Vh}
function linalg.svd(a, full_matrices, compute_uv, hermitian)
  local x, narrowed = widened(a)
  if hermitian then x = mirrored(x) end
  if compute_uv == false then return narrowed(operators._linalg_svdvals(x)) end
  local u, s, vh = table.unpack(operators._npi_svd(x))
  if full_matrices ~= false then
    local rows, columns = sides(x)
    u, vh = completed(u), rows < columns and transposed(completed(transposed(vh))) or vh
  end
  return { narrowed(u, s, vh) }
end

---The eigenvalues of a symmetric matrix, rising, and its eigenvectors, as columns.
---@param a np.ArrayLike
---@param UPLO? "L"|"U" The triangle that is read.
---@return mx.NDArray[] # {eigenvalues, eigenvectors}
function linalg.eigh(a, UPLO)
  local x, narrowed = widened(a)
  return { narrowed(table.unpack(operators._npi_eigh(x, UPLO))) }
end

---The eigenvalues of a symmetric matrix, rising.
---@param a np.ArrayLike
---@param UPLO? "L"|"U"
---@return mx.NDArray
function linalg.eigvalsh(a, UPLO)
  local x, narrowed = widened(a)
  return narrowed(operators._npi_eigvalsh(x, UPLO))
end

---The eigenvalues of any square matrix, and its eigenvectors, as columns. Both are complex: a last axis of 2.
---@param a np.ArrayLike
---@return mx.NDArray[] # {eigenvalues, eigenvectors}
function linalg.eig(a)
  local x, narrowed = widened(a)
  local parts = operators._linalg_eig(x)
  return { narrowed(operators.stack(parts[1], parts[2], { axis = -1 }),
    operators.stack(parts[3], parts[4], { axis = -1 })) }
end

---The eigenvalues of any square matrix. They are complex: a last axis of 2.
---@param a np.ArrayLike
---@return mx.NDArray
function linalg.eigvals(a) return linalg.eig(a)[1] end

---The fraction of the largest singular value that rounding can account for.
---@param x mx.NDArray
---@param dtype mx.Dtype
---@return number
local function rounding_of(x, dtype)
  local working = types.finfo(dtype == "float64" and dtype or "float32").eps
  return math.max(types.finfo(dtype).eps, math.max(sides(x)) * working)
end

---@param x mx.NDArray
---@param rcond np.ArrayLike
---@return mx.NDArray
local function pseudo_inverse(x, rcond)
  local rows, columns = sides(x)
  if rows < columns then return transposed(pseudo_inverse(transposed(x), rcond)) end -- The gradient is cheaper so.
  if type(rcond) == "number" then return operators._npi_pinv_scalar_rcond(x, rcond) end
  return operators._npi_pinv(x, axes.broadcast(operands.array(rcond, x.dtype, x.ctx), stack_shape(x.shape)))
end

---The Moore-Penrose inverse.
---@param a np.ArrayLike
---@param rcond? np.ArrayLike Singular values up to this fraction of the largest count as 0. By default it is 1e-15 for
---float64, and otherwise the longer side times the dtype's epsilon.
---@param hermitian? boolean Only the lower triangle is read.
---@param rtol? np.ArrayLike Another name for `rcond`.
---@return mx.NDArray
function linalg.pinv(a, rcond, hermitian, rtol)
  if rcond and rtol then errors.raise "expected 'rcond' or 'rtol', got both" end
  local x, narrowed, dtype = widened(a)
  if hermitian then x = mirrored(x) end
  return narrowed(pseudo_inverse(x, rcond or rtol or x.dtype == "float64" and 1e-15 or rounding_of(x, dtype)))
end

---@param s mx.NDArray Singular values.
---@param tolerance np.ArrayLike One for each matrix.
---@param is_relative boolean
---@return mx.NDArray rank
local function count_above(s, tolerance, is_relative)
  local cutoff = axes.surround(operands.array(tolerance, s.dtype, s.ctx), 0, 1)
  if is_relative and s.shape[s.ndim] > 0 then cutoff = cutoff * axes.slice(s, -1, 0, 1) end
  return reductions.sum(operands.array(operators.logical_not(s:le(cutoff)), "int64"), -1)
end

---The number of singular values above a tolerance.
---@param A np.ArrayLike
---@param tol? np.ArrayLike
---@param hermitian? boolean Only the lower triangle is read.
---@param rtol? np.ArrayLike As a fraction of the largest; by default the longer side times the dtype's epsilon.
---@return mx.NDArray
function linalg.matrix_rank(A, tol, hermitian, rtol)
  if tol and rtol then errors.raise "expected 'tol' or 'rtol', got both" end
  local x = operands.array(A)
  if x.ndim < 2 then return operands.array(reductions.any(x), "int64") end
  local wide, _, dtype = widened(x)
  if hermitian then wide = mirrored(wide) end
  local rounding = rounding_of(x, wide.dtype == "float64" and "float64" or dtype)
  local s = operators._linalg_svdvals(wide:detach())
  return count_above(s + operators._contrib_checked(s * 0, "found"), tol or rtol or rounding, not tol) -- Refuses NaN.
end

---The least-squares solution of `a x = b`; of several, the shortest.
---@param a np.ArrayLike A matrix.
---@param b np.ArrayLike A vector, or a matrix with one in each column.
---@param rcond? number As for `pinv`; by default the longer side times the dtype's epsilon.
---@return mx.NDArray[] # {x, residuals, rank, singular values}. The residuals are the squared error of each column, or
---empty unless `a` has more rows than columns, and full rank.
function linalg.lstsq(a, b, rcond)
  local dtype, ctx = operands.result_type(a, b)
  local x, y = operands.array(a, "float64", ctx), operands.array(b, "float64", ctx)
  if x.ndim ~= 2 or y.ndim < 1 or y.ndim > 2 or y.shape[1] ~= x.shape[1] then
    errors.raise("expected a matrix, and a vector or matrix with as many rows, got shapes %s and %s",
      errors.shape(x.shape), errors.shape(y.shape))
  elseif type(rcond or 0) ~= "number" then
    errors.raise("'rcond' expects a number, got %s", errors.show_array(rcond))
  end
  local own = operands.result_type(a)
  local cutoff = rcond or rounding_of(x, operands.is_float(own) and own or "float64")
  if cutoff < 0 then cutoff = types.finfo "float64".eps end
  local solution, s = matmul(pseudo_inverse(x, cutoff), y), operators._linalg_svdvals(x)
  local rank, rows, columns = count_above(s, cutoff, true), sides(x)
  local residuals = axes.slice(s, 0, 0, 0)
  if rows > columns and rank:item() == columns then
    residuals = axes.flatten(reductions.sum(operators.square(matmul(x, solution) - y), 0))
  end
  local _, result = operands.float_types(dtype)
  return { operands.array(solution, result), operands.array(residuals, result), rank, operands.array(s, result) }
end

---The condition number: the norm of a matrix times that of its inverse. It is infinite for a singular one.
---@param x np.ArrayLike
---@param p? number|"fro"|"nuc" The norm; by default 2.
---@return mx.NDArray
function linalg.cond(x, p)
  local wide, narrowed = widened(x)
  if math.min(sides(wide)) == 0 then
    errors.raise("expected a matrix with elements, got shape %s",
      errors.shape(wide.shape))
  end
  local ratio, is_singular
  if p == nil or p == 2 or p == -2 then
    local s = operators._linalg_svdvals(wide)
    local largest, least = axes.drop(axes.slice(s, -1, 0, 1), { -1 }), axes.drop(axes.slice(s, -1, -1), { -1 })
    ratio, is_singular = p == -2 and least / largest or largest / least, largest:eq(0)
  else
    is_singular = linalg.slogdet(wide)[1]:eq(0)
    local identity = creation.identity(square_side(wide), wide.dtype, wide.ctx)
    local regular = operators._npi_where(axes.surround(is_singular, 0, 2), identity, wide)
    ratio = norms.matrix_norm(regular, false, p) * norms.matrix_norm(operators._linalg_inverse(regular), false, p)
  end
  return narrowed(operators._npi_where(is_singular, operands.array(math.huge, wide.dtype, wide.ctx), ratio))
end

---A square matrix to a whole power, by repeated squaring. Integers stay exact, unless the power is negative.
---@param a np.ArrayLike
---@param n integer
---@return mx.NDArray
function linalg.matrix_power(a, n)
  local base, left = operands.array(a), operands.integer(n, "n")
  local side = square_side(base)
  if left == 0 then return axes.broadcast(creation.identity(side, base.dtype, base.ctx), base.shape) end
  if left < 0 then base, left = linalg.inv(base), -left end
  local power = left & 1 == 1 and base or nil
  while left >> 1 ~= 0 do
    base, left = matmul(base, base), left >> 1
    if left & 1 == 1 then power = power and matmul(power, base) or base end
  end
  return operands.unshared(power --[[@as mx.NDArray]], a)
end

---The product of a chain of matrices, in the order that takes the fewest operations.
---@param arrays np.ArrayLike[] The first and the last may be vectors.
---@return mx.NDArray
function linalg.multi_dot(arrays)
  if type(arrays) ~= "table" or #arrays < 2 then
    errors.raise("expected a list of two or more arrays, got %s", errors.show_array(arrays))
  end
  local chain, lengths = { operands.promoted(table.unpack(arrays)) }, {}
  local count = #chain
  if count == 2 then return products.dot(chain[1], chain[2]) end
  for i, x in ipairs(chain) do
    local is_vector = x.ndim == 1 and (i == 1 or i == count)
    if x.ndim ~= 2 and not is_vector then errors.raise("expected matrices, got shape %s", errors.shape(x.shape)) end
    lengths[i] = is_vector and i == 1 and 1.0 or x.shape[1] + 0.0
    lengths[i + 1] = is_vector and i == count and 1.0 or x.shape[x.ndim] + 0.0
  end
  -- The classic dynamic program: costs[i][j] is the least for matrices i to j, which are split after splits[i][j].
  local costs, splits = {}, {}
  for i = count, 1, -1 do
    costs[i], splits[i] = { [i] = 0 }, {}
    for j = i + 1, count do
      for k = i, j - 1 do
        local cost = costs[i][k] + costs[k + 1][j] + lengths[i] * lengths[k + 1] * lengths[j + 1]
        if k == i or cost < costs[i][j] then costs[i][j], splits[i][j] = cost, k end
      end
    end
  end
  local function product(i, j)
    return i == j and chain[i] or
        matmul(product(i, splits[i][j]), product(splits[i][j] + 1, j))
  end
  return product(1, count)
end

---The inverse for `tensordot` over `ind` axes.
---@param a np.ArrayLike Its first `ind` axes hold as many elements as the others.
---@param ind? integer By default 2.
---@return mx.NDArray
function linalg.tensorinv(a, ind)
  local x, split = operands.array(a), operands.integer(ind or 2, "ind", 1)
  split = math.min(split, x.ndim)
  local shape = { table.unpack(x.shape, split + 1) }
  local matrix = axes.reshape(x, { axes.size { table.unpack(x.shape, 1, split) }, axes.size(shape) })
  return axes.reshape(linalg.inv(matrix), table.move(x.shape, 1, split, #shape + 1, shape))
end

---@param x mx.NDArray
---@param moved np.Axes
---@return mx.NDArray
local function moved_to_end(x, moved)
  local last = {}
  for i in ipairs((axes.list(moved, x.ndim))) do table.insert(last, 1, -i) end
  return axes.move(x, moved, last)
end

---@param x mx.NDArray
---@param y mx.NDArray
---@return mx.NDArray
local function solve_flattened(x, y)
  local shape = { table.unpack(x.shape, y.ndim + 1) }
  if axes.size(shape) ~= y.size or x.size ~= y.size * y.size then
    errors.raise("expected as many equations as unknowns, got shapes %s and %s", errors.shape(x.shape),
      errors.shape(y.shape))
  end
  return axes.reshape(linalg.solve(axes.reshape(x, { y.size, y.size }), axes.flatten(y)), shape)
end

---Solves `tensordot(a, x, x.ndim) = b`.
---@param a np.ArrayLike Its shape is that of `b` and then that of x, which hold equally many elements.
---@param b np.ArrayLike
---@param axes? np.Axes Axes of `a` to move to the end first.
---@return mx.NDArray x
function linalg.tensorsolve(a, b, axes) -- luacheck: ignore 431
  local x, y = operands.promoted(a, b)
  return solve_flattened(moved_to_end(x, axes or {}), y)
end

---The cross products of vectors of 3 components.
---@param x1 np.ArrayLike
---@param x2 np.ArrayLike
---@param axis? integer By default the last.
---@return mx.NDArray
function linalg.cross(x1, x2, axis)
  local x, y = operands.promoted(x1, x2)
  local m, n = x.shape[axes.resolve(axis or -1, x.ndim) + 1], y.shape[axes.resolve(axis or -1, y.ndim) + 1]
  if m ~= 3 or n ~= 3 then errors.raise("expected vectors of 3 components, got %d and %d", m, n) end
  return products.cross(x, y, axis, axis, axis)
end

---The matrix of each element of one vector times each of another.
---@param x1 np.ArrayLike
---@param x2 np.ArrayLike
---@return mx.NDArray
function linalg.outer(x1, x2)
  local x, y = operands.promoted(x1, x2)
  if x.ndim ~= 1 or y.ndim ~= 1 then
    errors.raise("expected two vectors, got shapes %s and %s", errors.shape(x.shape), errors.shape(y.shape))
  end
  return products.outer(x, y)
end

---A diagonal of each matrix.
---@param x np.ArrayLike
---@param offset? integer How far above the main one.
---@return mx.NDArray
function linalg.diagonal(x, offset) return indexing.diagonal(x, offset, -2, -1) end

---The sum along a diagonal of each matrix.
---@param x np.ArrayLike
---@param offset? integer How far above the main one.
---@param dtype? mx.Dtype
---@return mx.NDArray
function linalg.trace(x, offset, dtype) return reductions.sum(linalg.diagonal(x, offset), -1, dtype) end

return linalg
