-- How far a run of mx.fit has come, and the form in which its checkpoint holds that.
--
-- Version 1, which has no `version`, is the table itself. In version 2 each row's finite numbers are JSON that is
-- written once, and the curve is two arrays, so that a save does no work in Lua for the epochs that are past.
local arguments = require "mx.internal.arguments"
local core = require "mx.core"
local errors = require "mx.internal.errors"
local json = require "mx.json"
local nd = require "mx.nd"
local parameters = require "mx.nn.parameters"
local values = require "mx.checkpoint.values"

local progress = {}

local VERSION = 2

---@return table<string, any>
function progress.new()
  return {
    step = 0,
    skipped = 0, -- Steps of this epoch that the optimizer skipped.
    seconds = 0, -- Of this epoch, up to the last save.
    history = {},
    terms = {}, -- The names that the objective has given its terms, in order.
    curve = { steps = {}, losses = {}, sum = 0, count = 0 },
    row = nil, -- This epoch's training figures, while it waits for validation.
    best = nil, -- The epoch, its value, the rule that chose it, and perhaps its weights.
  }
end

local packed_rows = setmetatable({}, { __mode = "k" }) -- By history.

local function pack_rows(history)
  local packed = packed_rows[history] or { texts = {}, extras = {} }
  for epoch = #packed.texts + 1, #history do
    local numbers, extras = {}, {}
    for key, value in pairs(history[epoch]) do
      local is_plain = type(value) == "number" and value - value == 0 and type(key) == "string" and utf8.len(key)
      local part = is_plain and numbers or extras
      part[key] = value
    end
    packed.texts[epoch], packed.extras[epoch] = json.encode(numbers), next(extras) and extras
  end
  packed_rows[history] = packed
  return core.from_bytes("[" .. table.concat(packed.texts, ",") .. "]"), packed.extras
end

---@param current table<string, any>
---@return table<string, any> saved
function progress.pack(current)
  local curve = current.curve
  local rows, extras = pack_rows(current.history)
  return {
    version = VERSION,
    step = current.step,
    skipped = current.skipped,
    seconds = current.seconds,
    terms = current.terms,
    rows = rows,
    extras = extras,
    curve = {
      steps = nd.array(curve.steps, { dtype = "int64" }),
      losses = nd.array(curve.losses, { dtype = "float64" }),
      sum = curve.sum,
      count = curve.count,
    },
    row = current.row,
    best = current.best,
  }
end

local function list_in(array)
  assert(array.stype == "default" and array.ndim == 1)
  return array:totable()
end

local function unpack_in_place(saved)
  if saved.version then
    saved.history = setmetatable(json.decode(values.text_of(saved.rows)), nil)
    for epoch, extras in pairs(saved.extras) do
      for key, value in pairs(extras) do saved.history[epoch][key] = value end
    end
    saved.curve.steps, saved.curve.losses = list_in(saved.curve.steps), list_in(saved.curve.losses)
  end
  saved.skipped, saved.terms = saved.skipped or 0, saved.terms or {}
end

local list_of, optional, size, table_of = arguments.list_of, arguments.optional, arguments.size, arguments.table_of
local figure = arguments.figure

---@param saved any From a file.
---@param figures string[] The names of the run's figures.
---@param params nn.Parameters
---@return table<string, any>? current Nil if a run cannot go on from it.
function progress.unpack(saved, figures, params)
  if type(saved) ~= "table" or saved.version and saved.version ~= VERSION then return nil end
  if not errors.try(unpack_in_place, saved) then return nil end
  local past = { epoch = size, step = size, seconds = figure, learning_rate = optional(figure) }
  local waiting = { epoch = size, step = size, learning_rate = optional(figure) }
  for _, name in ipairs(figures) do
    past[name], waiting[name] = optional(figure), name:find "^val_" and optional(figure) or figure
  end
  for _, name in ipairs(list_of(arguments.string).accepts(saved.terms) and saved.terms or {}) do
    for _, key in ipairs { name, "val_" .. name } do past[key], waiting[key] = optional(figure), optional(figure) end
  end
  local weights = arguments.kind("the network's weights", function(arrays)
    return arguments.arrays.accepts(arrays) and not parameters.find_problem(params, arrays, { allow_missing = true })
  end)
  local fits = table_of {
    step = size,
    skipped = size,
    seconds = figure,
    history = list_of(table_of(past)),
    terms = list_of(arguments.string),
    curve = table_of { steps = list_of(size), losses = list_of(figure), sum = figure, count = size },
    row = optional(table_of(waiting)),
    best = optional(table_of { epoch = size, value = figure, weights = optional(weights) }),
  }.accepts(saved) and #saved.curve.steps == #saved.curve.losses
  return fits and (not saved.row or saved.row.epoch == #saved.history + 1) and saved or nil
end

return progress
