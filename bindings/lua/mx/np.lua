-- mx.np: NumPy's functions, on the same arrays as mx.nd. Axes and indices count from 0, and floats default to float32.
local errors = require "mx.internal.errors"
local publish = require "mx.np.publish"
local tables = require "mx.internal.tables"

local SUBJECTS = {
  "types", "creation", "logic", "elementwise", "shapes", "joining", "padding", "indexing", "reductions", "quantiles",
  "statistics", "sorting", "series", "products",
}

-- These load on first use.
local ROOMS = { "fft", "linalg", "random" }

---@class mx.np
---@field [string] any
local np = {}

for _, subject in ipairs(SUBJECTS) do publish.into(np, "np", require("mx.np." .. subject)) end

---@param space table
---@param title string
---@param name any
local function refuse(space, title, name)
  local known = tables.join(tables.sorted_keys(space), space == np and ROOMS or {})
  name = tostring(name)
  errors.raise("there is no %s.%s%s", title, name, require "mx.internal.foreign".hint(title, name, known))
end

---@param name string
---@return table room
local function open_room(name)
  local title = "np." .. name
  np[name] = setmetatable(publish.into({}, title, require("mx." .. title)), {
    __index = function(room, key) refuse(room, title, key) end,
  })
  return np[name]
end

return setmetatable(np, {
  __index = function(_, name) return tables.set(ROOMS)[name] and open_room(name) or refuse(np, "np", name) end,
  __pairs = function()
    for _, name in ipairs(ROOMS) do local _ = np[name] end
    return next, np
  end,
})
