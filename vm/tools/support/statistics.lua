-- What `inspect` says of each array in a file.
local mx = require "mx"
local tables = require "mx.internal.tables"
local terminal = require "mx.internal.terminal"
local unread = require "mx.io.unread"

local function count(flags) return flags:astype "int64":sum():item() end

local function is_finite(number) return number - number == 0 end

---The range and mean are those of the finite elements.
local function describe(name, array)
  local row = { name = terminal.printable(name), nans = 0, infinities = 0 }
  if not array then return row end
  row.shape = mx.json.list { table.unpack(array.shape) }
  row.dtype, row.stype, row.size = array.dtype, array.stype, array.size
  local x = (array.stype == "default" and array or array.data):reshape { -1 }
  if x.size == 0 then return row end
  x = x.dtype:find "float16" and x:astype "float32" or x.dtype == "bool" and x:astype "uint8" or x
  local least, most, finite = x:min():item(), x:max():item(), x.size
  if not (is_finite(least) and is_finite(most)) then
    local is_kept = (x - x):eq(0)
    finite, row.nans = count(is_kept), count(x:ne(x))
    row.infinities = x.size - finite - row.nans
    local function kept_or(number) return mx.nd.where(is_kept, x, mx.nd.full(x.shape, number, { dtype = x.dtype })) end
    least, most, x = kept_or(math.huge):min():item(), kept_or(-math.huge):max():item(), kept_or(0)
  end
  if finite > 0 then
    local mean = (x.dtype == "float32" and x or x:astype "float64"):mean():item() * (x.size / finite)
    row.min, row.max, row.mean = least, most, is_finite(mean) and mean or nil
  end
  return row
end

---@param loaded mx.NDArray|table What `nd.load` gave.
---@return table[] rows In order. Those of a sparse array are of its stored elements.
return function(loaded)
  local arrays, rows = tables.as_list(loaded), mx.json.list()
  local messages = unread.of(loaded)
  local keys = tables.join(tables.sorted_keys(arrays), tables.sorted_keys(messages))
  table.sort(keys)
  for i, key in ipairs(keys) do
    rows[i] = describe(tostring(key), rawget(arrays, key))
    rows[i].problem = messages[key] and terminal.printable(messages[key]:match "^.*': (.*)")
  end
  return rows
end
