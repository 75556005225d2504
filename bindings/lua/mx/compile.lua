-- Behind mx.compile and hybridize: traces a function once for each kind of call, and replays the plan.
local Guards = require "mx.compile.guards"
local core = require "mx.core"
local errors = require "mx.errors"
local is_callable = require("mx.arguments").callable.accepts
local options = require "mx.options"
local trace = require "mx.trace"
local tree = require "mx.compile.tree"

---@class mx.CompileOptions
---@field passes? table<string, boolean>|boolean Optimising passes to switch off by name, or `false` for all.
---@field max_plans? integer How many plans to keep; the one unused for longest goes first. 16 by default.

---@class mx.compile.Entry: mx.trace.Notes
---@field plan userdata
---@field results table The traced results, with a slot for each array.
---@field anchors any[] Objects that the key names by address.
---@field epoch integer
---@field used_at integer

---@class mx.compile.Cache
---@field who string
---@field fn function
---@field entries table<string, mx.compile.Entry>
---@field skipped_passes integer
---@field max_plans integer
---@field clock integer
---@field misses integer Calls since a plan last served again.
---@field has_warned? boolean
---@field holds_variables boolean
local Cache = {}
Cache.__index = Cache

local TRACES_BEFORE_NOTICE = 16 -- In a row, beyond those that could fill the cache.

local Slot = {} -- The metatable of `{position}`, which stands for an array among the results.

---@param self mx.compile.Cache
---@param value any
---@param recording boolean
---@return boolean
local function is_input(self, value, recording)
  -- A step that runs backward itself must reach the caller's own marked array, as it would a captured one.
  return core.is_array(value) and (recording or not self.holds_variables or value.grad == nil)
end

---@param arguments table
---@return string key, mx.NDArray[] inputs
function Cache:describe(arguments)
  local recording, training = core.swap_mode()
  local parts, inputs = { recording and "r" or "-", training and "t" or "-", trace.variant() }, {}
  local function mark(text) parts[#parts + 1] = text end
  local function leaf(value)
    if not is_input(self, value, recording) then return mark(tree.identity(value)) end
    local signature, req = core.signature(value)
    inputs[#inputs + 1] = value
    mark(recording and req or "array")
    mark(signature)
  end
  for i = 1, arguments.n do tree.map(arguments[i], leaf, mark) end
  return table.concat(parts, ","), inputs
end

---Runs under a trace.
---@param arguments table
---@param reqs table<mx.NDArray, mx.Req>
---@param endings mx.trace.Endings
---@return mx.compile.Entry
function Cache:trace(arguments, reqs, endings)
  local recording = core.swap_mode()
  local entry = { anchors = {}, hooks = {}, guards = Guards(), skipped_passes = self.skipped_passes }
  entry.endings = endings
  local stand_ins, traced, arrays = {}, {}, {}
  local function stand_in_for(value)
    if not is_input(self, value, recording) then
      entry.anchors[#entry.anchors + 1] = value
      return value
    end
    local stand_in = core.trace_argument(value)
    if recording and reqs[value] then stand_in:attach_grad(reqs[value]) end
    stand_ins[#stand_ins + 1] = stand_in
    return stand_in
  end
  for i = 1, arguments.n do traced[i] = tree.map(arguments[i], stand_in_for) end

  entry.results = trace.with_notes(entry, self.fn, table.unpack(traced, 1, arguments.n))
  entry.guards:settle()
  entry.results = tree.map(entry.results, function(value)
    if not core.is_array(value) then return value end
    arrays[#arrays + 1] = value
    return setmetatable({ #arrays }, Slot)
  end)
  collectgarbage() -- What the function made and still holds after this, it means to keep.
  local _, sibling = next(self.entries)
  entry.plan = core.make_plan(stand_ins, arrays, self.skipped_passes, sibling and sibling.plan)
  entry.epoch, entry.endings = trace.epoch(), nil
  return entry
end

---@param entry mx.compile.Entry
---@return string? what Nil if the plan is current.
local function find_change(entry)
  if entry.epoch ~= trace.epoch() then return "a parameter or a hook" end
  if not core.plan_is_current(entry.plan) then return "the gradient array of a marked array" end
  return entry.guards:find_change()
end

---Frees the plans that are out of date, and one more if there is no room for another.
function Cache:evict()
  local count, oldest = 0, nil
  local function drop(key)
    core.free_plan(self.entries[key].plan)
    self.entries[key] = nil
  end
  for key, entry in pairs(self.entries) do
    if find_change(entry) then
      drop(key)
    else
      count = count + 1
      oldest = oldest and self.entries[oldest].used_at < entry.used_at and oldest or key
    end
  end
  if count >= self.max_plans then drop(oldest) end
end

---@param arguments table
---@param inputs mx.NDArray[]
---@param endings mx.trace.Endings
---@return mx.compile.Entry
function Cache:compile(arguments, inputs, endings)
  self:evict()
  local reqs = {}
  for _, input in ipairs(inputs) do reqs[input] = select(2, core.signature(input)) end
  local recorder <close> = core.new_trace()
  return core.under(recorder, self.trace, self, arguments, reqs, endings)
end

---@param change string
function Cache:note_miss(change)
  self.misses = self.misses + 1
  if self.has_warned or self.misses < self.max_plans + TRACES_BEFORE_NOTICE then return end
  self.has_warned = true
  local notice = "%s: each of the last %d calls was traced anew, which is slow; %s keeps changing\n"
  io.stderr:write(notice:format(self.who, self.misses, change))
end

---@return any ...
function Cache:call(...)
  if core.is_tracing() then return self.fn(...) end
  local arguments = table.pack(...)
  local key, inputs = self:describe(arguments)
  local entry = self.entries[key]
  local change = not entry and "an argument's shape or value" or find_change(entry)
  local endings <close> = (change or entry.hooks[1]) and trace.new_endings()
  if change then
    entry = self:compile(arguments, inputs, endings) -- Tracing has run the hooks.
    self.entries[key] = entry
    self:note_miss(change)
  else
    self.misses = 0
    for _, hook in ipairs(entry.hooks) do hook(endings) end
  end
  self.clock = self.clock + 1
  entry.used_at = self.clock

  local arrays, results = core.run_plan(entry.plan, inputs), {}
  local function fill(value) return getmetatable(value) == Slot and arrays[value[1]] or value end
  for i = 1, entry.results.n do results[i] = tree.map(entry.results[i], fill) end
  return table.unpack(results, 1, entry.results.n)
end

local compile = {}

---@param who string
---@param passes? table<string, boolean>|boolean
---@return integer mask Of the passes that are switched off.
function compile.skipped_passes(who, passes)
  local chosen = type(passes) ~= "boolean" and options.check(who .. ": passes", passes, core.optimizing_passes) or {}
  local mask = 0
  for position, name in ipairs(core.optimizing_passes) do
    if type(chosen[name] or false) ~= "boolean" then
      errors.raise("%s: expected true or false for the pass %s, got %s", who, name, errors.show(chosen[name]))
    end
    if passes == false or chosen[name] == false then mask = mask | 1 << position - 1 end
  end
  return mask
end

---@param who string
---@param fn function
---@param settings? mx.CompileOptions
---@param holds_variables boolean Whether marked arguments are part of the plan, instead of inputs to it.
---@return function
function compile.cached(who, fn, settings, holds_variables)
  if not is_callable(fn) then errors.raise("%s: expected a function, got %s", who, type(fn)) end
  settings = options.check(who, settings, { "passes", "max_plans" })
  local max_plans = settings.max_plans or 16
  if math.type(max_plans) ~= "integer" or max_plans < 1 then
    errors.raise("%s: expected max_plans of 1 or more, got %s", who, tostring(max_plans))
  end
  local cache = setmetatable({
    who = who,
    fn = fn,
    entries = {},
    skipped_passes = compile.skipped_passes(who, settings.passes),
    max_plans = max_plans,
    clock = 0,
    misses = 0,
    holds_variables = holds_variables,
  }, Cache)
  return function(...) return cache:call(...) end
end

return compile
