-- The constructors in nd.sparse. MXNet tells their forms apart by Python's tuples; here the tables' contents do.
local core = require "mx.core"
local errors = require "mx.internal.errors"
local options = require "mx.internal.options"

local operators = core.operators

---@class mx.SparseOptions: mx.Placement
---@field shape integer[]? By default, just large enough for the indices.

---@class mx.nd.sparse
local sparse = {}

local OPTIONS = { "shape", "dtype", "ctx" }

---Takes `shape, options`, or only the options, which may also stand in the source's table.
---@return mx.SparseOptions
local function read_options(who, source, shape, settings)
  if type(shape) == "table" and #shape == 0 and settings == nil then shape, settings = nil, shape end
  local all = { shape = shape }
  for _, given in ipairs { type(source) == "table" and source or {}, options.check(who, settings, OPTIONS) } do
    for key, value in pairs(given) do
      if type(key) == "string" then all[key] = value end
    end
  end
  if math.type(all.shape) then all.shape = { all.shape } end
  if all.shape and type(all.shape) ~= "table" then
    errors.raise("%s: expected a shape such as {2, 3}, got %s", who, type(all.shape))
  end
  return options.check(who, all, OPTIONS)
end

local function as_array(values, dtype)
  if not core.is_array(values) then return core.from_table(values, dtype, dtype and "cast" or "floats", "array") end
  return dtype and values:astype(dtype, { copy = false }) or values
end

---Tables go through float64, so that an index with a fraction is noticed.
local function as_positions(values)
  return core.is_array(values) and values or core.from_table(values, "float64", "cast", "array")
end

---@return integer length The least that has room for these positions.
local function extent(positions)
  return positions.size > 0 and math.tointeger(math.max(0, positions:max():item() // 1 + 1)) or 0
end

local function is_flat(list) return type(list) == "table" and type(list[1]) == "number" end

---@return boolean is_matrix Whether every item is a list of numbers, and all have one length.
local function is_matrix(lists)
  for _, list in ipairs(lists) do
    if not is_flat(list) or #list ~= #lists[1] then return false end
  end
  return true
end

---Zeros if the source is a shape, and otherwise a copy of its values.
local function convert(who, stype, source, settings)
  if type(source) ~= "table" and not core.is_array(source) then
    errors.raise("%s: expected an array, its parts or a shape, got %s", who, type(source))
  end
  local values = not is_flat(source) and as_array(source, settings.dtype) or nil
  local dtype, ctx = settings.dtype or values and values.dtype, settings.ctx or values and values.ctx
  local array = core.empty(who, values and values.shape or source, dtype, ctx, stype)
  if settings.shape and array.shape ~= settings.shape then
    errors.raise("%s: expected shape (%s), got %s", who, table.concat(settings.shape, ", "), array.shape)
  end
  return values and values:copyto(array) or array
end

local function is_compressed(source, settings)
  if #source ~= 3 or is_flat(source) then return false end
  if settings.shape or not is_matrix(source) then return true end
  local indptr = source[3]
  if indptr[1] ~= 0 or indptr[#indptr] ~= #indptr then return false end
  errors.raise("csr_matrix: three lists of one length could be {data, indices, indptr} or a matrix; give the shape, " ..
    "or make the matrix with nd.array")
end

---A csr matrix, from `{data, indices, indptr}`, from `{data, {rows, columns}}`, from a matrix, or of zeros from a
---shape. Indices count from 0, and are checked.
---@param source table|mx.NDArray
---@param shape? integer[]|mx.SparseOptions
---@param settings? mx.SparseOptions
---@return mx.NDArray
function sparse.csr_matrix(source, shape, settings)
  local who, parts = "csr_matrix", type(source) == "table" and source or {}
  settings = read_options(who, source, shape, settings)
  local places = #parts == 2 and type(parts[2]) == "table" and #parts[2] == 2 and not is_flat(parts[2]) and parts[2]
  if not places and not is_compressed(parts, settings) then return convert(who, "csr", source, settings) end
  local first, second = as_positions(places and places[1] or parts[2]), as_positions(places and places[2] or parts[3])
  shape = settings.shape or places and { extent(first), extent(second) } or
      { math.max(second.size - 1, 0), extent(first) }
  local data = as_array(parts[1], settings.dtype)
  return core.assemble_sparse(who, places and "coordinates" or "compressed", shape, settings.ctx, data, first, second)
end

---A row_sparse array, from `{data, indices}`, from an array, or of zeros from a shape. Indices count from 0, ascend,
---and are checked.
---@param source table|mx.NDArray
---@param shape? integer[]|mx.SparseOptions
---@param settings? mx.SparseOptions
---@return mx.NDArray
function sparse.row_sparse_array(source, shape, settings)
  local who, parts = "row_sparse_array", type(source) == "table" and source or {}
  settings = read_options(who, source, shape, settings)
  local has_indices = #parts == 2 and not is_flat(parts) and (type(parts[2]) ~= "table" or type(parts[2][1]) ~= "table")
  if not has_indices or is_matrix(parts) and not (settings.shape and #settings.shape == 1) then
    return convert(who, "row_sparse", source, settings)
  end
  local data, indices = as_array(parts[1], settings.dtype), as_positions(parts[2])
  shape = settings.shape or { extent(indices), table.unpack(data.shape, 2) }
  return core.assemble_sparse(who, "rows", shape, settings.ctx, data, indices)
end

---An array that stores nothing.
---@param stype mx.Stype
---@param shape integer[]|integer
---@param placement? mx.Placement
---@return mx.NDArray
function sparse.zeros(stype, shape, placement)
  placement = options.check("zeros", placement, { "dtype", "ctx" })
  local array = core.empty("zeros", shape, placement.dtype, placement.ctx, stype)
  return array.stype == "default" and operators.zeros_like(array, { out = array }) or array
end

sparse.empty = sparse.zeros

---A copy of a sparse array.
---@param source mx.NDArray
---@param placement? mx.Placement
---@return mx.NDArray
function sparse.array(source, placement)
  if not core.is_array(source) or source.stype == "default" then
    errors.raise "sparse.array: expected a sparse array; make one with csr_matrix, row_sparse_array or tostype"
  end
  return convert("sparse.array", source.stype, source, options.check("sparse.array", placement, { "dtype", "ctx" }))
end

---How many calls of each operator have fallen back to dense copies in this process.
---@type fun(): table<string, integer>
sparse.fallbacks = core.fallbacks

---Switches the notice of each operator's first fallback on or off, for the process, and gives the old setting.
---@type fun(is_on: boolean): boolean
sparse.report_fallbacks = core.report_fallbacks

sparse.add, sparse.subtract = core.arithmetic.add, core.arithmetic.sub
sparse.multiply, sparse.divide = core.arithmetic.mul, core.arithmetic.div

return sparse
