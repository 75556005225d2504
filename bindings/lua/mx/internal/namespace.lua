-- Lays a table of operator functions out as MXNet does: `_contrib_X` is also `contrib.X`, and so on.
local attention = require "mx.internal.attention"
local core = require "mx.core"
local errors = require "mx.internal.errors"
local shorthands = require "mx.internal.shorthands"
local statistics = require "mx.internal.statistics"
local tables = require "mx.internal.tables"

local ROOMS = {
  _contrib_ = "contrib", _linalg_ = "linalg", _image_ = "image", _random_ = "random", _sparse_ = "sparse",
}

local TESTS = {
  ---1 where an element is NaN, and 0 elsewhere.
  isnan = function(data) return core.arithmetic.ne(data, data) end,
  ---1 where an element is infinite, and 0 elsewhere.
  isinf = function(data) return core.operators.abs(data):eq(math.huge) end,
  ---1 where an element is neither NaN nor infinite, and 0 elsewhere.
  isfinite = function(data) return core.operators.abs(data):lt(math.huge) end,
}

---What mx.np has under a name that mx.nd lacks, in the namespace that matches. It takes no symbols.
---@param title string
---@param name any
---@return any
local function from_numpy(title, name)
  if title == "nd" then return name == "fft" and require "mx.np".fft or rawget(require "mx.np", name) end
  if title == "nd.linalg" or title == "nd.random" then return rawget(require "mx.np"[title:sub(4)], name) end
end

---Finds custom operators, and then NumPy's functions. Any other name is an error with a suggestion, instead of "attempt
---to call a nil value".
---@param space table
---@param title string
---@return table space
local function guard(space, title)
  return setmetatable(space, {
    __index = function(_, name)
      local custom = not title:find "%." and require("mx.ops.custom").operator(name, title == "sym")
      local found = custom or from_numpy(title, name)
      if found then return found end
      local hint = require "mx.internal.foreign".hint(title, tostring(name), tables.sorted_keys(space))
      errors.raise("there is no %s.%s%s", title, tostring(name), hint)
    end,
  })
end

---@param title string "nd" or "sym".
---@param functions table<string, function> By operator name.
---@return table
return function(title, functions)
  local space = {}
  for _, room in pairs(ROOMS) do
    space[room] = guard({}, title .. "." .. room)
  end
  for name, operator in pairs(functions) do
    space[name] = operator
    local prefix, rest = name:match "^(_%l+_)(.+)"
    if ROOMS[prefix] then
      space[ROOMS[prefix]][rest] = operator
    end
  end
  statistics.equip(space)
  function space.Custom(...) return require("mx.ops.custom").call(title == "sym", nil, ...) end

  for _, name in ipairs { "foreach", "while_loop", "cond" } do
    space.contrib[name] = function(...) return require("mx.internal.control")[name](...) end
  end
  for name, shorthand in pairs(shorthands) do space[name] = shorthand end
  for _, name in ipairs { "attention", "self_attention" } do
    space.contrib[name] = attention(name, space.contrib[name])
  end
  for name, test in pairs(TESTS) do space.contrib[name] = test end
  return guard(space, title)
end
