-- mx.fit: a whole training run in one call.
local Block = require "mx.nn.block"
local Optimizer = require("mx.optimizer").Optimizer
local Run = require "mx.fit.run"
local Trainer = require "mx.trainer"
local arguments = require "mx.internal.arguments"
local errors = require "mx.internal.errors"
local objective = require "mx.fit.objective"

---A row for each epoch, with `epoch`, `step`, `seconds`, `learning_rate`, `loss`, each metric, and the last two again
---with "val_" before them.
---@class mx.History
---@field [integer] table<string, number>
---@field best_epoch? integer
---@field stopped_early boolean

local function instance_of(class, name)
  return arguments.kind(name, function(x) return class:has_instance(x) end)
end

local TABLE = arguments.kind("a table", function(x) return type(x) == "table" end)
local PICTURE = arguments.kind("a path that ends in .svg or .png", function(x)
  return type(x) == "string" and (x:lower():find "%.svg$" or x:lower():find "%.png$")
end)

local function optional(name, kind) return { name, kind, false } end

local SIGNATURE = {
  { "net", instance_of(Block, "a block") },
  { "data", arguments.any },
  optional("loss", arguments.callable),
  optional("objective", arguments.callable),
  { "epochs", arguments.count, 1 },
  optional("max_steps", arguments.count),
  optional("steps_per_epoch", arguments.count),
  { "batch_size", arguments.count, 32 },
  { "accumulate", arguments.count, 1 },
  { "optimizer", arguments.either(arguments.string, instance_of(Optimizer, "an optimizer")), "adam" },
  optional("learning_rate", arguments.amount),
  optional("optimizer_params", TABLE),
  optional("trainer", instance_of(Trainer, "a trainer")),
  optional("kvstore", arguments.any),
  { "ignore_stale_grad", arguments.boolean, false },
  { "compile", arguments.either(arguments.boolean, TABLE), true },
  optional("validation", arguments.any),
  optional("validation_steps", arguments.count),
  optional("metrics", arguments.any),
  optional("monitor", arguments.string),
  optional("mode", arguments.one_of("min", "max")),
  optional("patience", arguments.count),
  { "min_delta", arguments.amount, 0 },
  optional("keep_best", arguments.boolean),
  optional("log", arguments.string),
  optional("plot", PICTURE),
  optional("checkpoint", arguments.string),
  optional("checkpoint_every", arguments.count),
  { "resume", arguments.either(arguments.boolean, arguments.one_of "force"), true },
  { "verbose", arguments.boolean, true },
  optional("on_step", arguments.callable),
  optional("on_epoch", arguments.callable),
}

---@param ... any
---@return mx.History
return function(...)
  local settings, given = arguments.read("fit", SIGNATURE, ...)
  if settings.loss and settings.objective then errors.raise "fit: give a 'loss' or an 'objective', not both" end
  settings.loss = settings.loss or not settings.objective and objective.default_loss(settings.net)
  if settings.checkpoint and settings.checkpoint == settings.log then
    errors.raise("fit: the 'log' would replace the 'checkpoint', as both are '%s'", settings.log)
  end
  if settings.checkpoint_every and not settings.checkpoint then
    errors.raise "fit: 'checkpoint_every' needs a path as 'checkpoint'"
  end
  local store = settings.kvstore or settings.trainer and settings.trainer._kvstore or "local"
  settings.kvstore = require("mx.kv.store").of("fit", store)
  if given.keep_best == nil then settings.keep_best = settings.patience and true end
  return Run(settings, given):carry_out()
end
