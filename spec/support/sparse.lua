-- Sparse inputs for specs. Requiring this file also silences the notices of fallbacks.
local nd = require("mx").nd

local sparse = { STYPES = { "csr", "row_sparse" } }

nd.sparse.report_fallbacks(false)

--- A dense array in which some rows, and some elements of the others, are zero.
function sparse.holed(shape, dtype)
  local values = nd.random.randint(-9, 10, { shape = shape }):astype "float32"
  local rows = { shape[1] }
  for axis = 2, #shape do rows[axis] = 1 end
  values = values * nd.random.uniform { shape = shape }:lt(0.5) * nd.random.uniform { shape = rows }:lt(0.7)
  return values:astype(dtype or "float32")
end

--- Calls `fn`, and gives the names of the operators that fell back meanwhile, and then its results.
function sparse.fallbacks_in(fn)
  local before, results, names = nd.sparse.fallbacks(), table.pack(fn()), {}
  for name, calls in pairs(nd.sparse.fallbacks()) do
    if calls ~= before[name] then names[#names + 1] = name end
  end
  table.sort(names)
  return table.concat(names, " "), table.unpack(results, 1, results.n)
end

--- Calls `fn`, which must use sparse kernels alone.
function sparse.natively(fn)
  local results = table.pack(sparse.fallbacks_in(fn))
  if results[1] ~= "" then error("fell back in " .. results[1], 2) end
  return table.unpack(results, 2, results.n)
end

--- Raises unless a sparse array's parts are in order, which making it again checks.
function sparse.check(array)
  if array.stype == "csr" then nd.sparse.csr_matrix({ array.data, array.indices, array.indptr }, array.shape) end
  if array.stype == "row_sparse" then nd.sparse.row_sparse_array({ array.data, array.indices }, array.shape) end
  return array
end

return sparse
