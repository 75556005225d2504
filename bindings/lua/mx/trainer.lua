-- Applies an optimizer to a set of parameters.
local Object = require "mx.class"
local Parameter = require "mx.nn.parameter"
local arguments = require "mx.arguments"
local core = require "mx.core"
local errors = require "mx.errors"
local nd = require "mx.nd"
local optimizers = require "mx.optimizer"
local states = require "mx.optimizer.states"

local is_fresh, set_fresh = core.grad_is_fresh, core.set_grad_fresh

---@class mx.Trainer: mx.Object
---@field optimizer mx.Optimizer
---@field learning_rate number The rate of the latest step. Assigning it is `set_learning_rate`.
---@field _parameters nn.Parameter[] Each once, in the order of their names.
---@field _names string[]
---@overload fun(params: table, optimizer: string|mx.Optimizer, options?: table): mx.Trainer
local Trainer = Object:extend "Trainer"

local function list_once(params)
  if type(params) ~= "table" or params.collect_params or Parameter:has_instance(params) then
    errors.raise("Trainer: expected a table of parameters, such as net:collect_params(), got %s", errors.show(params))
  end
  local by_name, names = {}, {}
  for key, parameter in pairs(params) do
    if not Parameter:has_instance(parameter) then
      errors.raise("Trainer: expected a parameter at %s, got %s", errors.show(key), errors.show(parameter))
    end
    by_name[tostring(key)], names[#names + 1] = parameter, tostring(key)
  end
  if #names == 0 then errors.raise("Trainer: there are no parameters to train") end
  table.sort(names)
  local parameters, first_names, seen = {}, {}, {}
  for _, name in ipairs(names) do
    local parameter = by_name[name]
    if not seen[parameter] then parameters[#parameters + 1], first_names[#first_names + 1] = parameter, name end
    seen[parameter] = true
  end
  return parameters, first_names
end

---@param params table Parameters by name, or a list of them.
---@param optimizer string|mx.Optimizer
---@param options? table For the optimizer, if it is given by name.
function Trainer:init(params, optimizer, options)
  self._parameters, self._names = list_once(params)
  if not optimizers.Optimizer:has_instance(optimizer) then
    optimizer = optimizers.create(optimizer --[[@as any]], options)
  elseif options and next(options) then
    errors.raise("Trainer: options go to the optimizer's own constructor, unless it is given by name")
  end
  self.optimizer = optimizer --[[@as mx.Optimizer]]
end

function Trainer:__index(key)
  if key == "learning_rate" then return self.optimizer:current_rate() end
  return Trainer[key]
end

function Trainer:__newindex(key, value)
  if key == "learning_rate" then return self:set_learning_rate(value) end
  rawset(self, key, value)
end

---@param rate number
function Trainer:set_learning_rate(rate) self.optimizer:set_learning_rate(rate) end

local STEP = { { "batch_size", arguments.positive }, { "ignore_stale_grad", arguments.boolean, false } }
local STALE = "Trainer: no backward pass has reached '%s' since the last step. Compute the loss inside autograd.record "
    .. "and call backward; or, if only part of the network is in use, pass ignore_stale_grad = true"

---Updates the parameters from their gradients, divided by `batch_size`. A stale gradient, which no backward pass has
---written since the last step, is an error; with `ignore_stale_grad` its parameter is left alone.
---@param batch_size number
---@param options? {ignore_stale_grad: boolean}|boolean
function Trainer:step(batch_size, options)
  local is_usual = options == nil and math.type(batch_size) == "integer" and batch_size > 0
  local ignores_stale = not is_usual and arguments.read("Trainer:step", STEP, batch_size, options).ignore_stale_grad
  local due, parameters = {}, self._parameters
  for i = 1, #parameters do
    local parameter = parameters[i]
    if parameter._grad and is_fresh(parameter._data) then
      due[#due + 1] = parameter
    elseif parameter._grad_req ~= "null" and not ignores_stale then
      errors.raise(STALE, self._names[i])
    end
  end
  if #due > 0 then self.optimizer:_update(due, batch_size) end
  for i = 1, #due do set_fresh(due[i]._data, false) end
end

---Saves the optimizer's moments and counts.
---@param path string
function Trainer:save_states(path) nd.save(path, states.pack(self)) end

---Loads what `save_states` wrote with the same optimizer and parameters. Nothing changes unless the whole file fits.
---@param path string
function Trainer:load_states(path)
  local restore = states.unpack(self, nd.load(path), function(condition, problem, ...)
    if not condition then errors.raise("load_states: '%s' " .. problem, path, ...) end
  end)
  restore()
end

return Trainer
