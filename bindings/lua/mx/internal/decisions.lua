-- Finds where a block's `forward` decides something on a free length, which a trace would freeze.
--
-- Comparing traces cannot find `time == 77`, as all may take the same branch. So this compares what each decision was
-- made on. Lengths differ from one trace to the next, and so does any number made from one, unless a step that rounds
-- has flattened it. Such steps count as decisions too.
local core = require "mx.core"
local defer = require "mx.internal.defer"
local tables = require "mx.internal.tables"

local decisions = {}

---What one instruction met during a trace: how often each value came.
---@class mx.onnx.Site
---@field place string Its file and line.
---@field operands table<number|string, integer>
---@field quotients table<number|string, integer>? Of a division that rounds.

local function count(counts, value)
  if type(value) == "string" or type(value) == "number" and value == value then
    counts[value] = (counts[value] or 0) + 1
  end
end

local function is_shape(x)
  local metatable = getmetatable(x)
  return type(metatable) == "table" and rawget(metatable, "__name") == "mx.Shape"
end

local NOTES = {}

---Only the difference matters, so that two lengths which always agree may be compared.
function NOTES.compare(site, a, b)
  if type(a) == "number" and type(b) == "number" and math.abs(a - b + 0.0) < 2 ^ 53 then
    count(site.operands, a - b)
  elseif is_shape(a) and type(b) == "table" or is_shape(b) and type(a) == "table" then
    for axis = 1, rawlen(a) == rawlen(b) and rawlen(a) or 0 do NOTES.compare(site, rawget(a, axis), rawget(b, axis)) end
  elseif type(a) == type(b) and not rawequal(a, b) or b == nil then
    NOTES.wrap(site, a, b)
  end
end

function NOTES.wrap(site, a, b)
  count(site.operands, a)
  count(site.operands, b)
end

---An array's brackets become operators, whose attributes are checked.
function NOTES.index(site, container, key)
  if type(container) == "table" then count(site.operands, key) end
end

function NOTES.divide(site, a, b)
  site.quotients = site.quotients or {}
  local is_exact = type(a) == "number" and type(b) == "number" and b ~= 0 and a % b == 0
  if not is_exact then NOTES.wrap(site, a, b) end
end

function NOTES.quotient(site, quotient) count(site.quotients, quotient) end

local function note_extreme(site, first, ...)
  for _, other in ipairs { ... } do NOTES.compare(site, first, other) end
end

local CALLS = {
  [math.abs] = NOTES.wrap,
  [math.fmod] = NOTES.wrap,
  [math.max] = note_extreme,
  [math.min] = note_extreme,
  [rawequal] = NOTES.compare,
  [rawget] = NOTES.index,
}

for _, round in ipairs { math.ceil, math.floor, math.modf } do
  CALLS[round] = function(site, x)
    if type(x) ~= "number" then return end
    NOTES.divide(site, x, 1)
    NOTES.quotient(site, (round(x)))
  end
end

function NOTES.call(site, called, ...) CALLS[called](site, ...) end

local recording ---@type table<any, mx.onnx.Site>?

---Reports a decision that library code makes for a model, as the observer sees only a script's own Lua.
---@param key any The same in every trace.
---@param place string
---@param operand number
function decisions.note(key, place, operand)
  if not recording then return end
  recording[key] = recording[key] or { place = place, operands = {} }
  count(recording[key].operands, operand)
end

---@param fn function
---@param ... any
---@return table<lightuserdata, mx.onnx.Site> sites, any ... What `fn` returns.
function decisions.record(fn, ...)
  local sites = {}
  local _ <close> = defer(function() recording = nil end)
  recording = sites
  return sites, core.observe_decisions(function(key, place, kind, first, ...)
    if kind == "call" and not CALLS[first] then return end
    sites[key] = sites[key] or { place = place, operands = {} }
    NOTES[kind](sites[key], first, ...)
  end, assert, fn, ...)
end

local function differ(a, b)
  for _, counts in ipairs { a, b } do
    for value in pairs(counts) do
      if a[value] ~= b[value] then return true end
    end
  end
  return false
end

---A quotient that follows a free length is one more free length. One that has not moved may yet do so.
---@param traces table<lightuserdata, mx.onnx.Site>[] From `record`, at different lengths.
---@param are_all boolean Whether no more will come.
---@return string[] places Of the decisions that depend on the lengths.
function decisions.dependent(traces, are_all)
  local places = {}
  for key, site in pairs(traces[1]) do
    local operands_vary, quotients_vary = false, false
    for _, trace in ipairs(traces) do
      local twin = trace[key] or site
      operands_vary = operands_vary or differ(site.operands, twin.operands)
      quotients_vary = quotients_vary or site.quotients and differ(site.quotients, twin.quotients or {}) or false
    end
    if operands_vary and (not site.quotients or are_all and not quotients_vary) then places[site.place] = true end
  end
  return tables.sorted_keys(places)
end

return decisions
