-- The functions that MXNet's Python puts in front of its samplers and its histogram, for both mx.nd and mx.sym.
local core = require "mx.core"
local errors = require "mx.internal.errors"
local options = require "mx.internal.options"

local statistics = {}

---@type table<function, function> For the prompt's help.
statistics.operator_behind = {}

-- The parameters of each distribution, and where it differs what _sample_X calls them.
local PARAMETERS = {
  uniform = { "low", "high" },
  normal = { "loc", "scale", loc = "mu", scale = "sigma" },
  exponential = { "lam" },
  gamma = { "alpha", "beta" },
  poisson = { "lam" },
  negative_binomial = { "k", "p" },
  generalized_negative_binomial = { "mu", "alpha" },
}

---@param named table
---@param names table<string|integer, string>
---@return table copy
local function renamed(named, names)
  local copy = {}
  for key, value in pairs(named) do copy[type(key) == "string" and names[key] or key] = value end
  return copy
end

---Takes the parameters as numbers, or as arrays or symbols.
---@param of_numbers function
---@param of_arrays function
---@param names table<string|integer, string>
---@return function
local function sampler(of_numbers, of_arrays, names)
  return function(...)
    local first, second = ...
    if type(first) == "table" and type(first[names[1]]) == "userdata" then return of_arrays(renamed(first, names)) end
    if type(first) ~= "userdata" then return of_numbers(...) end
    return of_arrays(first, type(second) == "table" and renamed(second, names) or second, select(3, ...))
  end
end

---@param scale any
---@return any rate
local function rate_of(scale)
  if type(scale) == "userdata" or type(scale) == "number" and scale > 0 then return 1 / scale end
  errors.raise("exponential: expected a scale above 0, got %s", tostring(scale))
end

---@param space table mx.nd or mx.sym, with its operators in place.
function statistics.equip(space)
  local random = space.random
  for name, names in pairs(PARAMETERS) do
    random[name] = sampler(space["_random_" .. name], space["_sample_" .. name], names)
    statistics.operator_behind[random[name]] = space["_random_" .. name]
  end
  random.multinomial, random.shuffle = space._sample_multinomial, space._shuffle
  local by_rate = random.exponential

  ---Numbers drawn from an exponential distribution. Unlike the operators, which take a rate, it takes the mean.
  ---@param ... any `scale`, a number or an array, which is 1 by default; then as for `_random_exponential`.
  ---@return any
  function random.exponential(...)
    local given = table.pack(...)
    local named = given[given.n]
    if given[1] ~= nil and type(given[1]) ~= "table" then
      given[1] = rate_of(given[1])
    elseif type(named) == "table" and named.scale then
      given[given.n] = renamed(named, { scale = "lam" })
      given[given.n].lam = rate_of(named.scale)
    end
    return by_rate(table.unpack(given, 1, given.n))
  end

  ---`normal`, with the dimensions one by one and then any named arguments.
  ---@param ... integer|table
  ---@return any
  function random.randn(...)
    local shape = { ... }
    local named = type(shape[#shape]) == "table" and renamed(table.remove(shape), {}) or {}
    named.shape = #shape > 0 and shape or named.shape
    if named[1] then errors.raise "randn: expected the dimensions one by one, got a list" end
    return random.normal(named)
  end

  ---Counts the elements in each bin. Only the last bin includes its upper edge.
  ---@param data mx.NDArray|mx.Symbol
  ---@param bins? any How many equal bins, 10 by default, or an array of their edges. Or a table of `bins` and `range`.
  ---@param range? table The outer edges of equal bins; by default an array's least and greatest elements.
  ---@return any results The counts, and the edges.
  function space.histogram(data, bins, range)
    local named = type(bins) == "table" and bins or type(range) == "table" and range.range and range or nil
    if named then
      options.check("histogram", named, { "bins", "range" })
      bins, range = named.bins or bins ~= named and bins or nil, named.range
    end
    if type(bins) == "userdata" then return space._histogram(data, bins) end
    if not range and core.is_array(data) then
      range = data.size > 0 and { data:min():item(), data:max():item() } or { 0, 1 }
    end
    return space._histogram(data, { bin_cnt = bins or 10, range = range })
  end
end

return statistics
