-- The settings that a script chooses and a callback may change: the optimizer's options, and how each parameter is
-- trained. A resumed run repeats no callback, so its checkpoint keeps their changes. A change is restored only where
-- the script still asks for the value that was changed, so an edit of the script takes effect.
local LRScheduler = require("mx.lr_scheduler").LRScheduler
local Object = require "mx.internal.class"
local arguments = require "mx.internal.arguments"
local errors = require "mx.internal.errors"

---@alias mx.fit.Changes table<string, {from: any, to: any}> By the setting's name.

---@class mx.fit.Hyperparameters: mx.Object
---@field asked table<string, any> The settings by name, as the script has them.
---@field _places {name: string, holder: table, key: string}[]
---@overload fun(learner: mx.fit.Learner): mx.fit.Hyperparameters
local Hyperparameters = Object:extend "Hyperparameters"

local OF_PARAMETERS = { "frozen", "grad_req", "lr_mult", "wd_mult" } -- Freezing sets grad_req, so it comes first.
local SIMPLE = arguments.either(arguments.number, arguments.either(arguments.boolean, arguments.string))

function Hyperparameters:init(learner)
  self._places, self.asked = {}, {}
  local function add(name, holder, key)
    if not SIMPLE.accepts(holder[key]) then return end
    table.insert(self._places, { name = name, holder = holder, key = key })
    self.asked[name] = holder[key]
  end
  local optimizer = learner.trainer.optimizer
  for _, option in ipairs(optimizer:_list_options()) do add(option[1], optimizer, option[1]) end
  local schedule = optimizer.lr_scheduler
  for _, option in ipairs(LRScheduler:has_instance(schedule) and schedule._signature or {}) do
    add("lr_scheduler." .. option[1], schedule, option[1])
  end
  for name, parameter in pairs(learner.params) do
    for _, key in ipairs(OF_PARAMETERS) do add(name .. ":" .. key, parameter, key) end
  end
end

---@return mx.fit.Changes
function Hyperparameters:list_changes()
  local changes = {}
  for _, place in ipairs(self._places) do
    local asked, value = self.asked[place.name], place.holder[place.key]
    if value ~= asked and SIMPLE.accepts(value) then changes[place.name] = { from = asked, to = value } end
  end
  return changes
end

---Gives each setting the script's value, or the one that a callback put in its place.
---@param changes mx.fit.Changes
function Hyperparameters:restore(changes)
  for _, place in ipairs(self._places) do
    local change, value = changes[place.name], self.asked[place.name]
    -- In one process, the objects may still hold what the callback gave them.
    if change and (value == change.from or value == change.to) then
      self.asked[place.name], value = change.from, change.to
    end
    place.holder[place.key] = value
  end
end

---@param saved table<string, any> The `asked` of an earlier run.
---@return string? edit In words.
function Hyperparameters:find_edit(saved)
  for _, place in ipairs(self._places) do
    local before, asked = saved[place.name], self.asked[place.name]
    if before ~= nil and before ~= asked then
      return ("%s is %s there, and %s here"):format(place.name, errors.show(before), errors.show(asked))
    end
  end
end

Hyperparameters.CHANGES = arguments.by_name(arguments.table_of { from = SIMPLE, to = SIMPLE })

return Hyperparameters
