-- `{static = true}`: a plan for each kind of call, which runs without the function's Lua.
local core = require "mx.core"
local defer = require "mx.internal.defer"
local trace = require "mx.internal.trace"
local tree = require "mx.internal.tree"

---@class mx.compile.StaticEntry
---@field plan? userdata
---@field writes? boolean Whether the plan changes an argument or a captured array.
---@field results? table The function's, with a slot for each array.
---@field hooks? function[] What it passed to `trace.on_every_call`.
---@field anchors any[] Objects that the key names by address.
---@field attempts integer Calls that have failed to give a plan.
---@field epoch integer
---@field used_at integer

---@class mx.compile.Static
---@field compiled mx.Compiled
---@field entries table<string, mx.compile.StaticEntry>
---@field clock integer
local Static = {}
Static.__index = Static

local MOST_ATTEMPTS = 3 -- A first call may read a value that later ones do not, as when it makes parameters.

local Slot = {} -- The metatable of `{position}`, which stands for an array among the results.

---@param arguments table Packed.
---@return string? key Nil if no static plan can serve the call: the tape and sparse arguments need the Lua.
---@return mx.NDArray[] arrays
local function describe(arguments)
  local recording, training = core.swap_mode()
  local parts, arrays, is_served = { training and "t" or "-", trace.variant() }, {}, not recording
  local function mark(text) parts[#parts + 1] = text end
  local function leaf(value)
    if not core.is_array(value) then return mark(tree.identity(value)) end
    local signature, is_plain = core.signature(value)
    arrays[#arrays + 1], is_served = value, is_served and is_plain
    mark(signature)
  end
  for i = 1, arguments.n do tree.map(arguments[i], leaf, mark) end
  return is_served and table.concat(parts, ",") or nil, arrays
end

---Frees the entries that are out of date, and one more if there is no room for another.
function Static:evict()
  local count, oldest = 0, nil
  local function drop(key)
    if self.entries[key].plan then core.free_static_plan(self.entries[key].plan) end
    self.entries[key] = nil
  end
  for key, entry in pairs(self.entries) do
    if entry.epoch ~= trace.epoch() then
      drop(key)
    else
      count = count + 1
      oldest = oldest and self.entries[oldest].used_at < entry.used_at and oldest or key
    end
  end
  if count >= self.compiled.max_plans then drop(oldest) end
end

local function fill(results, arrays)
  local function leaf(value) return getmetatable(value) == Slot and arrays[value[1]] or value end
  local filled = {}
  for i = 1, results.n do filled[i] = tree.map(results[i], leaf) end
  return table.unpack(filled, 1, results.n)
end

---@return table? results With slots; nil if the tape or sparse storage is in one.
---@return mx.NDArray[] arrays Copies, which cost a plan nothing, so that each is a buffer of its own.
local function take_apart(results)
  local arrays, are_plain = {}, true
  local with_slots = tree.map(results, function(value)
    if not core.is_array(value) then return value end
    arrays[#arrays + 1], are_plain = value, are_plain and select(2, core.signature(value))
    return setmetatable({ #arrays }, Slot)
  end)
  local _ <close> = require("mx.autograd").pause() -- That module requires mx.compile.
  for i, array in ipairs(are_plain and arrays or {}) do arrays[i] = array:copy() end
  return are_plain and with_slots or nil, arrays
end

---Calls the function, and if all that it does can be replayed, gives the entry a plan.
---@param entry mx.compile.StaticEntry
---@param arguments table
---@return any ...
function Static:attempt(entry, arguments)
  local call <close> = trace.begin_call(self.compiled.skipped_passes, true)
  local aliases = {}
  local _ <close> = defer(function()
    for _, alias in ipairs(aliases) do core.end_static_argument(alias) end
  end)
  local given = tree.map(arguments, function(value)
    local list = core.is_array(value) and aliases or entry.anchors
    list[#list + 1] = list == aliases and core.static_argument(value) or value
    return value and list[#list]
  end)
  entry.attempts = entry.attempts + 1
  return core.call_compiled(self.compiled.compiler, "static", function()
    local returned = table.pack(self.compiled.fn(table.unpack(given, 1, arguments.n)))
    local results, arrays = take_apart(returned)
    if not results then return table.unpack(returned, 1, returned.n) end
    for i = 1, returned.n do returned[i] = nil end -- Or the plan would have to make the originals too.
    -- What a step updates depends on the backward passes before it, and arrays with no trainer may be marked again.
    local is_replayable = call.has_backward == call.has_step
    for _, alias in ipairs(aliases) do is_replayable = is_replayable and not core.is_freed(alias) end
    if is_replayable then entry.plan, entry.writes = core.make_static_plan(aliases, arrays) end
    entry.results, entry.hooks, entry.epoch = results, call.hooks, trace.epoch()
    return fill(results, arrays)
  end)
end

---@return any ...
function Static:call(...)
  local arguments = table.pack(...)
  local key, arrays = describe(arguments)
  if not key then return self.compiled:run(...) end
  local entry = self.entries[key]
  if not entry or entry.epoch ~= trace.epoch() then
    self:evict()
    entry = { anchors = {}, attempts = 0, epoch = trace.epoch(), used_at = 0 }
    self.entries[key] = entry
  end
  self.clock = self.clock + 1
  entry.used_at = self.clock
  if not entry.plan and entry.attempts < MOST_ATTEMPTS then return self:attempt(entry, arguments) end
  if not entry.plan or entry.writes and not core.static_plan_accepts(entry.plan, arrays) then
    return self.compiled:run(...)
  end
  local endings <close> = entry.hooks[1] and trace.new_endings()
  for _, hook in ipairs(entry.hooks) do hook(endings) end
  return fill(entry.results, core.run_static_plan(entry.plan, arrays))
end

---@param compiled mx.Compiled
---@return mx.compile.Static
return function(compiled) return setmetatable({ compiled = compiled, entries = {}, clock = 0 }, Static) end
