-- mx.vmap. This file finds the arrays among arguments and results; autograd/vmap/vmap.h explains the rest.
local arguments = require "mx.internal.arguments"
local core = require "mx.core"
local errors = require "mx.internal.errors"
local nd = require "mx.nd"
local options = require "mx.internal.options"
local tree = require "mx.internal.tree"

---An axis, `false` for none, or a table of these that follows a table of arrays.
---@alias mx.Axes integer|false|table

---@class mx.VmapOptions
---@field in_axes? mx.Axes For all the arguments, or a list with an entry for each. 0 by default.
---@field out_axes? mx.Axes Likewise for the results.

---Calls `visit` on each leaf of `value` with its axis, and gives the same tables with what that returned.
---@param what string "in_axes" or "out_axes".
---@param value any
---@param axes any
---@param visit fun(leaf: any, axis: integer|false): any
---@return any
local function map_with_axes(what, value, axes, visit)
  if type(axes) ~= "table" then
    local axis = type(axes) == "number" and math.tointeger(axes) or false
    if not axis and axes ~= false then
      errors.raise("vmap: expected an axis or false in '%s', got %s", what, errors.show(axes))
    end
    if not axis and what == "in_axes" then return value end
    return (tree.map(value, function(leaf) return visit(leaf, axis) end))
  end
  if not tree.is_branch(value) then
    errors.raise("vmap: '%s' has a table where there is %s", what, core.is_array(value) and "an array" or type(value))
  end
  for key in next, axes do
    if value[key] == nil then errors.raise("vmap: '%s' has an entry %s for nothing", what, errors.show(key)) end
  end
  local copy = {}
  for _, key in ipairs(tree.ordered_keys(value)) do
    if axes[key] == nil then errors.raise("vmap: '%s' has no entry for %s", what, errors.show(key)) end
    copy[key] = map_with_axes(what, value[key], axes[key], visit)
  end
  return copy
end

---The same over packed arguments or results. The axes of a lone table need no list around them.
---@param what string
---@param values table
---@param axes mx.Axes
---@param visit fun(leaf: any, axis: integer|false): any
---@return table
local function map_packed(what, values, axes, visit)
  local is_listed = type(axes) == "table" and not (values.n == 1 and #axes ~= 1 and tree.is_branch(values[1]))
  if is_listed and #axes ~= values.n then
    errors.raise("vmap: expected an entry in '%s' for each of %d %s, got %d", what, values.n,
      what == "in_axes" and "arguments" or "results", #axes)
  end
  local mapped = { n = values.n }
  for i = 1, values.n do
    local own = axes ---@type any
    if is_listed then own = own[i] end
    mapped[i] = map_with_axes(what, values[i], own, visit)
  end
  return mapped
end

---@param what string
---@param axis integer
---@param rank integer
---@return integer axis Counted from the front.
local function resolve(what, axis, rank)
  if axis < -rank or axis >= rank then
    errors.raise("vmap: '%s' names axis %d of an array with %d axes", what, axis, rank)
  end
  return axis % rank
end

---@return mx.NDArray
local function move_axis(array, from, to) return from == to and array or nd.moveaxis(array, from, to) end

---@param given table
---@param in_axes mx.Axes
---@return mx.NDArray[] batches Each with its mapped axis first.
local function find_batches(given, in_axes)
  local batches = {}
  map_packed("in_axes", given, in_axes, function(leaf, axis)
    if not core.is_array(leaf) then return end
    local batch = move_axis(leaf, resolve("in_axes", axis --[[@as integer]], leaf.ndim), 0)
    if batches[1] and #batch ~= #batches[1] then
      errors.raise("vmap: expected mapped axes of one length, got %d and then %d, along axis %d of shape %s",
        #batches[1], #batch, axis, leaf.shape)
    end
    batches[#batches + 1] = batch
  end)
  if not batches[1] then errors.raise "vmap: expected at least one array to map among the arguments" end
  return batches
end

---@param given table
---@param in_axes mx.Axes
---@param members mx.NDArray[]
---@return table
local function with_members(given, in_axes, members)
  local count = 0
  return map_packed("in_axes", given, in_axes, function(leaf, axis)
    if not core.is_array(leaf) then return leaf end
    count = count + 1
    -- Along another axis the batch is a copy, which a write would not leave.
    return axis % leaf.ndim == 0 and members[count] or core.as_selection(members[count])
  end)
end

local Slot = {} -- The metatable of a result's place among the batches.

---@param results table
---@param out_axes mx.Axes
---@return table slots
---@return mx.NDArray[] members
local function find_results(results, out_axes)
  local members = {}
  return map_packed("out_axes", results, out_axes, function(leaf, axis)
    if not core.is_array(leaf) then return leaf end
    if not axis then
      if not core.is_member(leaf) then return leaf end
      return errors.raise("vmap: 'out_axes' is false for a result of shape %s, which depends on the mapped axis",
        leaf.shape)
    end
    members[#members + 1] = leaf
    return setmetatable({ #members, resolve("out_axes", axis, leaf.ndim + 1) }, Slot)
  end), members
end

---@param fn function|nn.Block
---@param settings? mx.VmapOptions
---@return function
return function(fn, settings)
  if not arguments.callable.accepts(fn) then errors.raise("vmap: expected a function, got %s", type(fn)) end
  settings = options.check("vmap", settings, { "in_axes", "out_axes" })
  local in_axes, out_axes = settings.in_axes, settings.out_axes
  if in_axes == nil then in_axes = 0 end
  if out_axes == nil then out_axes = 0 end
  return function(...)
    local given, slots = table.pack(...), nil
    local inputs = find_batches(given, in_axes)
    local outputs = core.vmap(#inputs[1], inputs, function(members)
      local results = table.pack(fn(table.unpack(with_members(given, in_axes, members), 1, given.n)))
      slots, members = find_results(results, out_axes)
      return members
    end)
    ---@cast slots table
    local function fill(leaf) return getmetatable(leaf) == Slot and move_axis(outputs[leaf[1]], 0, leaf[2]) or leaf end
    for i = 1, slots.n do slots[i] = tree.map(slots[i], fill) end
    return table.unpack(slots, 1, slots.n)
  end
end
