-- Learning-rate schedules, with MXNet's names and options. One is called with the number of the update, from 1, and
-- keeps no state. An optimizer takes any function of that number as well.
local Object = require "mx.internal.class"
local arguments = require "mx.internal.arguments"
local errors = require "mx.internal.errors"
local tables = require "mx.internal.tables"

---@class mx.lr_scheduler
local lr_scheduler = {}

local BASE_LR = { "base_lr", arguments.amount, 0.01 }
local FINAL_LR = { "final_lr", arguments.amount, 0 }
local FACTOR = { "factor", arguments.fraction, 1 }
local MAX_UPDATE = { "max_update", arguments.count }
local WARM_UP = {
  { "warmup_steps", arguments.size, 0 },
  { "warmup_begin_lr", arguments.amount, 0 },
  { "warmup_mode", arguments.one_of("linear", "constant"), "linear" },
}

---@class mx.LRScheduler: mx.Object
---@field [string] any
local LRScheduler = Object:extend "LRScheduler"
LRScheduler._signature = { BASE_LR }
lr_scheduler.LRScheduler = LRScheduler

function LRScheduler:init(...)
  arguments.assign(self, tables.join(self._signature, WARM_UP), ...)
  if self.max_update and self.max_update <= self.warmup_steps then
    local message = "%s: expected max_update above warmup_steps, got %d and %d"
    errors.raise(message, self.__name, self.max_update, self.warmup_steps)
  end
end

---The rate once warm-up is over.
---@param _ integer The number of the update.
---@return number
function LRScheduler:rate(_) return self.base_lr end

---@param update integer
---@return number
function LRScheduler:__call(update)
  if update >= self.warmup_steps then return self:rate(update) end
  local share = self.warmup_mode == "linear" and update / self.warmup_steps or 0
  return self.warmup_begin_lr + (self.base_lr - self.warmup_begin_lr) * share
end

---@param name string
---@param signature mx.Argument[]
---@param rate fun(self: mx.LRScheduler, update: integer): number
---@return fun(...): mx.LRScheduler
local function define(name, signature, rate)
  return LRScheduler:extend(name, { _signature = signature, rate = rate })
end

---Multiplies the rate by `factor` after every `step` updates, down to `stop_factor_lr`.
lr_scheduler.FactorScheduler = define("FactorScheduler", {
  { "step", arguments.count },
  FACTOR,
  { "stop_factor_lr", arguments.amount, 1e-8 },
  BASE_LR,
}, function(self, update)
  local drops = (update - 1) // self.step
  return drops > 0 and math.max(self.base_lr * self.factor ^ drops, self.stop_factor_lr) or self.base_lr
end)

---Multiplies the rate by `factor` after each update that `step` lists.
lr_scheduler.MultiFactorScheduler = define("MultiFactorScheduler", {
  { "step", arguments.list_of(arguments.count) },
  FACTOR,
  BASE_LR,
}, function(self, update)
  local rate = self.base_lr
  for _, step in ipairs(self.step) do
    if update > step then rate = rate * self.factor end
  end
  return rate
end)

-- From base_lr at the end of warm-up to final_lr at max_update, along a curve that falls from 1 to 0.
local function descent(curve)
  return function(self, update)
    local progress = math.min(1, (update - self.warmup_steps) / (self.max_update - self.warmup_steps))
    return self.final_lr + (self.base_lr - self.final_lr) * curve(progress, self.pwr)
  end
end

lr_scheduler.PolyScheduler = define(
  "PolyScheduler",
  { MAX_UPDATE, BASE_LR, { "pwr", arguments.amount, 2 }, FINAL_LR },
  descent(function(progress, power) return (1 - progress) ^ power end)
)

lr_scheduler.CosineScheduler = define(
  "CosineScheduler",
  { MAX_UPDATE, BASE_LR, FINAL_LR },
  descent(function(progress) return (1 + math.cos(math.pi * progress)) / 2 end)
)

return lr_scheduler
