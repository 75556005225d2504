-- The methods and metamethods of arrays, beyond the operators.
local core = require "mx.core"
local errors = require "mx.internal.errors"
local operand = require "mx.internal.operand"
local options = require "mx.internal.options"
local tables = require "mx.internal.tables"

local metatable, operators = core.array_metatable, core.operators

---@alias mx.Dtype "float32"|"float64"|"float16"|"bfloat16"|"int8"|"uint8"|"int32"|"int64"|"bool"
---@alias mx.Stype "default"|"row_sparse"|"csr"
---@alias mx.Req "write"|"add"|"null"

---@class mx.Context
---@field device_type "cpu"|"gpu"
---@field device_id integer

---@class mx.NDArray
---@field shape integer[]
---@field dtype mx.Dtype
---@field ctx mx.Context
---@field context mx.Context The same.
---@field stype mx.Stype
---@field data mx.NDArray Of a sparse array, a read-only copy of what it stores.
---@field indices mx.NDArray Likewise: the row, or for csr the column, of each item. They count from 0.
---@field indptr mx.NDArray Of a csr matrix, how many elements come before each row, and last how many there are.
---@field size integer
---@field ndim integer
---@field T mx.NDArray A read-only copy, with the axes reversed.
---@field grad mx.NDArray? The gradient, if the array is marked.
---@field [string] function Every operator.
---@field [integer|table|mx.NDArray] any
---@operator add(mx.NDArray|number): mx.NDArray
---@operator sub(mx.NDArray|number): mx.NDArray
---@operator mul(mx.NDArray|number): mx.NDArray
---@operator div(mx.NDArray|number): mx.NDArray
---@operator idiv(mx.NDArray|number): mx.NDArray
---@operator mod(mx.NDArray|number): mx.NDArray
---@operator pow(mx.NDArray|number): mx.NDArray
---@operator unm: mx.NDArray
---@operator band(mx.NDArray|integer): mx.NDArray
---@operator bor(mx.NDArray|integer): mx.NDArray
---@operator bxor(mx.NDArray|integer): mx.NDArray
---@operator bnot: mx.NDArray
---@operator len: integer
local NDArray = operand.equip(metatable)

---The only element, or the one at these positions, which count from 1.
---@type fun(self: mx.NDArray, ...: integer): number
NDArray.item = core.item
---The only element: MXNet's name for `item()`.
---@return number
function NDArray:asscalar()
  return core.item(self)
end

---Waits until the GPUs have done all that they were given. Reading an array does so by itself.
function NDArray:wait_to_read()
  core.waitall()
end

---The elements, as nested lists.
---@type fun(self: mx.NDArray): table|number
NDArray.totable = core.totable
---Lets go of the elements now. Views keep theirs.
---@type fun(self: mx.NDArray)
NDArray.free = core.free

---A new array with the same elements.
---@return mx.NDArray
function NDArray:copy()
  return operators._copy(self)
end

---A copy in another dtype.
---@param dtype mx.Dtype
---@param settings? { copy: boolean } With `copy = false`, an array that has the dtype already is returned itself.
---@return mx.NDArray
function NDArray:astype(dtype, settings)
  if settings and options.check("astype", settings, { "copy" }).copy == false and self.dtype == dtype then
    return self
  end
  return operators.Cast(self, dtype)
end

---Copies into an array of the same shape, converting the dtype, or to a new array in a context.
---@param target mx.NDArray|mx.Context
---@return mx.NDArray
function NDArray:copyto(target)
  if target == nil then
    errors.raise "copyto: expected an array or a context, got nil"
  end
  local into = core.is_array(target) and target or core.empty("copyto", self.shape, self.dtype, target, self.stype)
  return operators._copyto(self, { out = into })
end

---@param ctx mx.Context
---@return mx.NDArray array The array itself if it is there already.
function NDArray:as_in_context(ctx)
  return self.ctx == ctx and self or self:copyto(ctx)
end

---A copy in a storage type.
---@param stype mx.Stype
---@return mx.NDArray
function NDArray:tostype(stype)
  return stype == "default" and self.stype == "default" and self:copy() or operators.cast_storage(self, stype)
end

NDArray.retain = operators._sparse_retain

---@return mx.NDArray view The same elements, with no history.
function NDArray:detach()
  return core.detach(self)
end

---Marks the array as a variable, with a gradient that starts at zero.
---@param req? mx.Req|{ grad_req: mx.Req?, stype: mx.Stype? }
---@param stype? mx.Stype|{ stype: mx.Stype? } Of the gradient; the array's own by default.
function NDArray:attach_grad(req, stype)
  if type(req) == "table" then
    req, stype = options.check("attach_grad", req, { "grad_req", "stype" }).grad_req, req.stype
  elseif type(stype) == "table" then
    stype = options.check("attach_grad", stype, { "stype" }).stype
  end
  if core.is_tracing() and core.is_array(self) and not core.is_stand_in(self) then
    return core.under(nil, NDArray.attach_grad, self, req, stype) -- A real array's gradient must outlive the trace.
  end
  local mapped = (stype or "default") == "default" and core.mapped_zeros_like(self)
  if mapped then return core.mark(self, mapped, req) end
  local grad = stype and core.empty("attach_grad", self.shape, self.dtype, self.ctx, stype)
  core.mark(self, operators.zeros_like(self:detach(), grad and { out = grad }), req)
end

---Sends the gradient of this array to every marked array that it was recorded from.
---@param head_grad? mx.NDArray|mx.BackwardOptions Ones by default.
---@param settings? mx.BackwardOptions
function NDArray:backward(head_grad, settings)
  require("mx.autograd").backward(self, head_grad, settings)
end

-- Writing `x.detach()` for `x:detach()` is an easy slip, and deserves better than an error from inside this file.
for _, name in ipairs { "astype", "copyto", "as_in_context", "tostype", "detach", "attach_grad" } do
  local method = NDArray[name]
  NDArray[name] = function(self, ...)
    if not core.is_array(self) then
      errors.raise("%s: expected an array, got %s; call a method with a colon", name, type(self))
    end
    return method(self, ...)
  end
end

local PARTS = {
  default = {},
  row_sparse = { data = true, indices = true },
  csr = { data = true, indices = true, indptr = true },
}

-- The functions of mx.np that are methods in NumPy, or mean the same as PyTorch's.
local NUMPY_METHODS = tables.set [[acos acosh all allclose amax amin any argpartition argwhere asin asinh atan atan2
  atanh compress conj count_nonzero cumprod diagonal diff isclose isfinite isinf isnan logaddexp logsumexp matmul median
  moveaxis nan_to_num nanmean nonzero outer ptp quantile ravel roll searchsorted std trace tril triu unique var]]

---What is neither a method nor one of the fields that C reads.
local function find_other(array, key)
  if key == "T" then
    return core.as_selection(operators.transpose(array))
  elseif key == "context" then
    return array.ctx
  elseif type(key) ~= "string" then
    return require("mx.nd.index").get(array, key)
  elseif PARTS[array.stype][key] then
    return core.as_selection(core.sparse_part(array, key))
  end
  local custom = require("mx.ops.custom").operator(key)
  if custom or NUMPY_METHODS[key] then return custom or require "mx.np"[key] end
  local fields = { "shape", "dtype", "ctx", "stype", "size", "ndim", "grad", "T" }
  local names = tables.join(tables.sorted_keys(NDArray), fields, tables.sorted_keys(NUMPY_METHODS))
  errors.raise("an array has no field or method '%s'%s", key, require "mx.internal.foreign".hint("array", key, names))
end

metatable.__index = core.array_indexer(NDArray, find_other, (ipairs {}))

function metatable.__newindex(array, key, value)
  require("mx.nd.index").set(array, key, value)
end

-- The comparison methods give masks in floats too, for which these are logic.
for event, name in pairs { __band = "and", __bor = "or", __bxor = "xor" } do
  metatable[event] = function(a, b)
    local np = require "mx.np"
    return np[(np.result_type(a, b):find "float" and "logical_" or "bitwise_") .. name](a, b)
  end
end

function metatable.__shl(a, b) return require "mx.np".left_shift(a, b) end

function metatable.__shr(a, b) return require "mx.np".right_shift(a, b) end

function metatable.__bnot(array)
  if array.dtype:find "int" then
    errors.raise("~: %s may be a mask or bits; call np.logical_not for the first, or np.invert", array.dtype)
  end
  return require "mx.np".logical_not(array)
end

function metatable.__tostring(array)
  return require "mx.nd.format" (array)
end

---@param x mx.NDArray|number
---@param comparison string
---@return number
local function only_element(x, comparison)
  if not core.is_array(x) then
    return x --[[@as number]]
  elseif x.size ~= 1 then
    local advice = "%s: expected an array of one element, got shape %s; lt, le, gt and ge compare elementwise"
    errors.raise(advice, comparison, x.shape)
  end
  return core.item(x)
end

function metatable.__lt(a, b)
  return only_element(a, "<") < only_element(b, "<")
end

function metatable.__le(a, b)
  return only_element(a, "<=") <= only_element(b, "<=")
end

return NDArray
