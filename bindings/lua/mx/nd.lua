-- mx.nd: every operator, and the ways to make an array.
local core = require "mx.core"
local errors = require "mx.internal.errors"
local options = require "mx.internal.options"
local trace = require "mx.internal.trace"
require "mx.nd.methods"

local operators = core.operators

---@class mx.Placement
---@field dtype mx.Dtype? float32 by default.
---@field ctx mx.Context? cpu(0) by default.
---@field stype mx.Stype? "default" by default. Not for `nd.array`.

local PLACEMENT, ALLOCATION = { "dtype", "ctx" }, { "dtype", "ctx", "stype" }
local KEYWORDS = { "shape", table.unpack(ALLOCATION) }

---@class mx.nd
---@field [string] any Every operator.
local nd = require "mx.internal.namespace" ("nd", operators)

---Reads a constructor's last arguments: as in MXNet, `ctx` and `dtype` may come in order before the table.
---@param who string
---@param known string[]
---@param inline any What stands in the first argument's own table.
---@return mx.Dtype?, mx.Context?, mx.Stype?
local function read_placement(who, known, inline, ctx, dtype, named)
  if ctx ~= nil and type(ctx) ~= "userdata" then
    ctx, dtype, named = nil, nil, ctx
  elseif type(dtype) == "table" then
    dtype, named = nil, dtype
  end
  named = options.check(who, named, known)
  return named.dtype or dtype or inline.dtype, named.ctx or ctx or inline.ctx, named.stype or inline.stype
end

---An array with these values, or a copy of another.
---@param values table|number|mx.NDArray Nested lists of numbers or booleans; a number gives an array of no dimensions.
---@param placement? mx.Placement|mx.Context An array that is copied keeps its own by default.
---@param ... any After a context, a dtype.
---@return mx.NDArray
function nd.array(values, placement, ...)
  local dtype, ctx = read_placement("array", PLACEMENT, type(values) == "table" and values or {}, placement, ...)
  if core.is_array(values) then
    ---@cast values mx.NDArray
    return values:copyto(core.empty("array", values.shape, dtype or values.dtype, ctx or values.ctx, values.stype))
  end
  local array = core.from_table(values, dtype, dtype and "cast" or "floats", "array")
  return ctx and array:as_in_context(ctx) or array
end

---@param who string
---@param shape any A shape, whose table may also hold MXNet's keywords.
---@return mx.NDArray array
---@return mx.Dtype? dtype If one was asked for.
local function allocate(who, shape, ...)
  local inline = {}
  for key, value in pairs(type(shape) == "table" and shape or inline) do
    if type(key) == "string" and key ~= "n" then inline[key] = value end -- `n` is table.pack's.
  end
  options.check(who, inline, KEYWORDS)
  local dtype, ctx, stype = read_placement(who, ALLOCATION, inline, ...)
  return core.empty(who, inline.shape or shape, dtype, ctx, stype), dtype
end

---An array whose contents are unspecified.
---@param shape integer[]|integer
---@param placement? mx.Placement|mx.Context
---@param ... any After a context, a dtype.
---@return mx.NDArray
function nd.empty(shape, placement, ...)
  return (allocate("empty", shape, placement, ...))
end

---@param array mx.NDArray
---@param value number|boolean
---@return mx.NDArray array
local function fill(array, value)
  return operators._full { shape = array.shape, value = value, dtype = array.dtype, out = array }
end

---An array of zeros.
---@param shape integer[]|integer
---@param placement? mx.Placement|mx.Context
---@param ... any After a context, a dtype.
---@return mx.NDArray
function nd.zeros(shape, placement, ...)
  local array = allocate("zeros", shape, placement, ...)
  return array.stype == "default" and fill(array, 0) or array
end

---An array of ones.
---@param shape integer[]|integer
---@param placement? mx.Placement|mx.Context
---@param ... any After a context, a dtype.
---@return mx.NDArray
function nd.ones(shape, placement, ...)
  return fill(allocate("ones", shape, placement, ...), 1)
end

---An array with one value throughout.
---@param shape integer[]|integer
---@param value number|boolean
---@param placement? mx.Placement|mx.Context
---@param ... any After a context, a dtype.
---@return mx.NDArray
function nd.full(shape, value, placement, ...)
  local array, dtype = allocate("full", shape, placement, ...)
  if not dtype then core.check_number(value, nil, "floats", "full") end
  return fill(array, value)
end

---Moves axes to new places, and keeps the others in order.
---@param data mx.NDArray
---@param ... any source, destination: each an axis, or a list of as many
---@return mx.NDArray
function nd.moveaxis(data, ...)
  local moved = require "mx.np".moveaxis(data, ...)
  return rawequal(moved, data) and moved:copy() or moved
end

---Writes .safetensors, .gguf, .npy or .npz by the extension, and otherwise .params. The extension of another format,
---such as .csv, is an error. A failure leaves the old file whole.
---@param path string
---@param arrays mx.NDArray|mx.NDArray[]|table<string, mx.NDArray>
---@param settings? { metadata?: table<string, any> } Text for a .safetensors file; numbers and lists too for GGUF.
function nd.save(path, arrays, settings)
  local file <close> = require "mx.io.arrays".stage("save", path, arrays, settings)
  core.commit(file)
end

---Reads a .params, .safetensors, .gguf, .npy or .npz file, PyTorch's tensors, or the weights of an .mxlua file, onto
---cpu(0), going by its content; or all the shards of a NAME.index.json. Asking for a member that no dtype can hold,
---such as text, is an error.
---@param path string
---@return any arrays A table by name if the file has names, and otherwise a list; from an .npy file, one array.
---@return table<string, any>? metadata If the file has any.
function nd.load(path) return require "mx.io.arrays".load(path) end

---Restarts the stream of random numbers.
---@param seed integer
function nd.random.seed(seed)
  if not math.tointeger(seed or false) then errors.raise("seed: expected an integer, got %s", errors.show(seed)) end
  if (trace.call() or {}).hooks then core.flush() end -- A static plan would not repeat this, so there is none.
  core.seed(seed)
end

---Evenly spaced values. Without a dtype, integers that float32 would round are an error, as in `nd.array`.
---@param ... any `stop`, or `start, stop, step, repeat`; then a table of named attributes.
---@return mx.NDArray
function nd.arange(...)
  local array, given = operators._arange(...), table.pack(...)
  local named = {}
  if type(given[given.n]) == "table" then named, given[given.n] = given[given.n], nil end
  local start, stop, step = given[1] or named.start, given[2] or named.stop, given[3] or named.step or 1
  if not stop then start, stop = 0, start end
  local is_default = array.dtype == "float32" and not named.dtype and given.n <= 5
  if is_default and math.type(start) == "integer" and math.type(step) == "integer" and math.type(stop) then
    -- Floats are sparsest at the ends, so two neighbours there stand for all.
    local count = math.ceil((stop - start) / step)
    for _, i in ipairs { 0, 1, count - 2, count - 1 } do
      if i >= 0 and i < count then core.check_number(start + i * step, nil, "floats", "arange") end
    end
  end
  return array
end

nd.eye, nd.linspace = operators._eye, operators._linspace
nd.waitall = core.waitall
for name, constructor in pairs(require "mx.nd.sparse") do nd.sparse[name] = constructor end

return nd
