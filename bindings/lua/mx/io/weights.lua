-- A network's arrays by name, as files hold them.
local core = require "mx.core"
local errors = require "mx.internal.errors"
local nd = require "mx.nd"
local tables = require "mx.internal.tables"

local weights = {}

---Whether two arrays hold the same values, counting NaN as equal to NaN.
---@param a mx.NDArray
---@param b mx.NDArray
---@return boolean
function weights.are_equal(a, b)
  if table.concat(a.shape, ",") ~= table.concat(b.shape, ",") then return false end
  if a.size == 0 then return true end
  if a.stype ~= "default" or b.stype ~= "default" then a, b = a:tostype "default", b:tostype "default" end
  if a.dtype ~= b.dtype then a, b = a:astype "float64", b:astype "float64" end
  local differs = a:ne(b)
  if differs:max():item() == 0 then return true end
  return nd.broadcast_logical_and(differs, nd.broadcast_logical_or(a:eq(a), b:eq(b))):max():item() == 0
end

---Takes MXNet's "arg:" and "aux:" off the names. Two keys for one name must agree.
---@generic T
---@param source string Names the file or table in an error.
---@param by_key table<string, T>
---@param aliases? table<string, string> Further names to replace.
---@return table<string, T> by_name
function weights.by_name(source, by_key, aliases)
  if type(by_key) ~= "table" or by_key[1] ~= nil then errors.raise("the arrays in %s have no names", source) end
  local by_name, key_of = {}, {}
  for _, key in ipairs(tables.sorted_keys(by_key, "string")) do
    local name, value = key:match "^arg:(.*)" or key:match "^aux:(.*)" or key, by_key[key]
    name = aliases and aliases[name] or name
    local known = by_name[name] or value
    if known ~= value and not (core.is_array(known) and core.is_array(value) and weights.are_equal(known, value)) then
      errors.raise("%s has different values for '%s', as '%s' and as '%s'", source, name, key_of[name], key)
    end
    by_name[name], key_of[name] = value, key
  end
  return by_name
end

return weights
