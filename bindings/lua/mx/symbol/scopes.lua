-- Where a new node gets its name and its attributes from. Scopes belong to a coroutine.
local core = require "mx.core"
local errors = require "mx.internal.errors"
local spelling = require "mx.internal.spelling"

local scopes = {}

---@class mx.NodeScope
---@field tags table<string, string>
---@field prefix string
---@field counts table<string, integer> How many nodes have been named after each operator.

---@type mx.NodeScope
local outermost = { tags = {}, prefix = "", counts = {} }

---@type table<thread, mx.NodeScope>
local innermost = setmetatable({}, { __mode = "k" })

---@return mx.NodeScope
local function current()
  return innermost[coroutine.running()] or outermost
end

local Exit = { __name = "mx.Scope" }

function Exit:__close()
  innermost[self.thread] = self.outer
end

---@param who string
---@param changes table The fields that differ from the scope around.
---@param fn function?
---@return any ... The results of `fn`, or without it a scope to close.
function scopes.within(who, changes, fn)
  if fn ~= nil and type(fn) ~= "function" then
    errors.raise("%s: expected a function, got %s", who, type(fn))
  end
  local outer, thread = current(), coroutine.running()
  local exit = setmetatable({ thread = thread, outer = outer }, Exit) -- First, in case memory runs out.
  innermost[thread] = {
    tags = changes.tags or outer.tags,
    prefix = changes.prefix or outer.prefix,
    counts = changes.counts or outer.counts,
  }
  if not fn then
    return exit
  end
  local _ <close> = exit
  return fn()
end

local HIDDEN = { "ctx_group", "lr_mult", "wd_mult", "force_mirroring", "mirror_stage" }

---The key under which each of MXNet's five hidden attributes is kept.
---@type table<string, string>
scopes.hidden_keys = {}
for _, key in ipairs(HIDDEN) do
  scopes.hidden_keys[key] = "__" .. key .. "__"
end

---@param who string
---@param tags table<string, string>
---@param given table<string, any>?
---@return table<string, string> tags
function scopes.merge(who, tags, given)
  if given ~= nil and type(given) ~= "table" then
    errors.raise("%s: expected a table of attributes, got %s", who, type(given))
  end
  for key, value in pairs(given or {}) do
    if type(key) ~= "string" then
      errors.raise("%s: expected attributes by name, got a key that is a %s", who, type(key))
    end
    tags[scopes.hidden_keys[key] or key] = spelling.of(value)
        or errors.raise("%s: expected an attribute to be text, a number, a boolean or a list of numbers", who)
  end
  return tags
end

---The scope's attributes, then those under `attr`, then options such as `lr_mult` and `__mood__`.
---@param who string
---@param given table<any, any>
---@return table<string, string>
function scopes.tags(who, given)
  local tags = scopes.merge(who, scopes.merge(who, {}, current().tags), given.attr)
  for key, value in pairs(given) do
    if scopes.hidden_keys[key] or type(key) == "string" and key:find "^__.+__$" then
      scopes.merge(who, tags, { [key] = value })
    end
  end
  return tags
end

---@param who string
---@param name any
---@return string name
function scopes.check_name(who, name)
  if type(name) ~= "string" or name:find "\0" then
    errors.raise("%s: expected a name, got %s", who, type(name) == "string" and "a zero byte" or type(name))
  end
  return name
end

-- What MXNet calls the nodes that arithmetic makes, where that is not the operator's name less "broadcast".
local ARITHMETIC = { broadcast_add = "_plus", broadcast_sub = "_minus" }
for _, name in ipairs { "plus", "minus", "rminus", "mul", "div", "rdiv", "mod", "rmod", "power", "rpower" } do
  ARITHMETIC["_" .. name .. "_scalar"] = "_" .. name .. "scalar"
end
ARITHMETIC._maximum_scalar, ARITHMETIC._minimum_scalar = "_maximumscalar", "_minimumscalar"

local ROOMS = { contrib = true, linalg = true, image = true }

---@param called string The operator, as it was called.
---@param is_arithmetic boolean
---@return string
local function stem_of(called, is_arithmetic)
  if is_arithmetic then
    return ARITHMETIC[called] or called:gsub("^broadcast", ""):lower()
  end
  local room, rest = called:match "^_(%l+)_(.+)"
  return (ROOMS[room] and rest or called):lower()
end

core.symbols.set_node_describer(function(called, is_arithmetic, given)
  given = given or {}
  if given.out ~= nil or given.req ~= nil then
    errors.raise("%s: 'out' and 'req' are for arrays, not symbols", called)
  end
  local scope, name, tags = current(), given.name, scopes.tags(called, given)
  if name == nil then
    local stem = stem_of(called, is_arithmetic)
    name = stem .. (scope.counts[stem] or 0)
    scope.counts[stem] = (scope.counts[stem] or 0) + 1
  end
  if is_arithmetic and called:find "^broadcast" then
    tags.__arithmetic__ = "True"
  end
  return scope.prefix .. scopes.check_name(called, name), tags
end)

---@param attributes table<string, any>
---@return table<string, string> tags The scope's, and these.
function scopes.with_tags(attributes)
  return scopes.merge("AttrScope", scopes.merge("AttrScope", {}, current().tags), attributes)
end

return scopes
