-- A symbol bound to arrays. mx/graph/bind.lua makes these.
local autograd = require "mx.autograd"
local core = require "mx.core"
local errors = require "mx.internal.errors"
local nd = require "mx.nd"
local options = require "mx.internal.options"
local printing = require "mx.graph.print"
local tables = require "mx.internal.tables"
local variables = require "mx.symbol.variables"

---@class mx.Executor
---@field outputs mx.NDArray[] Every forward writes these same arrays.
---@field arg_arrays mx.NDArray[]
---@field grad_arrays (mx.NDArray|false)[] False for an argument that has no gradient.
---@field aux_arrays mx.NDArray[]
---@field arg_dict table<string, mx.NDArray>
---@field grad_dict table<string, mx.NDArray>
---@field aux_dict table<string, mx.NDArray>
---@field output_dict table<string, mx.NDArray>
---@field bound mx.Bound Private.
local Executor = { __name = "mx.Executor" }

---@class mx.Bound
---@field handle userdata|table
---@field symbol mx.Symbol
---@field ctx mx.Context
---@field settings mx.BindOptions
---@field reqs mx.Req[] For each variable.
---@field arguments mx.Variable[]
---@field states mx.Variable[]
---@field heads mx.Value[]
---@field monitor function?
---@field monitors_inputs boolean?

-- The dictionaries are made on first use, since a graph whose names repeat can still be run by position.
local DICTIONARIES = {
  arg_dict = { "arguments", "arg_arrays" },
  grad_dict = { "arguments", "grad_arrays" },
  aux_dict = { "states", "aux_arrays" },
  output_dict = { "heads", "outputs" },
}

function Executor:__index(key)
  local sources = DICTIONARIES[key]
  if not sources then
    return Executor[key]
  end
  local dictionary, arrays = {}, self[sources[2]]
  for name, position in pairs(variables.positions(self.bound[sources[1]])) do
    dictionary[name] = arrays[position or variables.refuse_repeated(key, name)] or nil
  end
  rawset(self, key, dictionary)
  return dictionary
end

---@param who string
---@param name string
---@param target mx.NDArray
---@param value any An array in any context and dtype, or nested lists.
---@return mx.NDArray value
local function check_value(who, name, target, value)
  value = type(value) == "table" and nd.array(value, { dtype = target.dtype }) or value
  if not core.is_array(value) then
    errors.raise("%s: expected an array for '%s', got %s", who, name, type(value))
  elseif value.shape ~= target.shape then
    errors.raise("%s: expected '%s' of shape %s, got %s", who, name, target.shape, value.shape)
  end
  return value
end

---@param target mx.NDArray
---@param value mx.NDArray
local function assign(target, value)
  local _ <close> = autograd.is_recording() and autograd.pause()
  value:copyto(target)
end

---@param who string
---@param what string
---@param name any
---@param dictionary table<string, mx.NDArray>
local function refuse_name(who, what, name, dictionary)
  errors.raise("%s: there is no %s '%s'%s", who, what, name, errors.suggestion(name, tables.sorted_keys(dictionary)))
end

---Copies the arguments that are given by name, and runs.
---@param settings? boolean|{ is_train: boolean?, [string]: mx.NDArray } A boolean is `is_train`.
---@return mx.NDArray[] outputs
function Executor:forward(settings)
  if type(settings) == "boolean" then settings = { is_train = settings } end
  if settings ~= nil and type(settings) ~= "table" then
    errors.raise("forward: expected a table such as {is_train = true, data = x}, got %s", type(settings))
  end
  for name, value in pairs(settings or {}) do
    if name ~= "is_train" then
      local target = self.arg_dict[name] or refuse_name("forward", "argument", name, self.arg_dict)
      assign(target, check_value("forward", name, target, value))
    end
  end
  local bound = self.bound
  bound.handle:forward(settings and settings.is_train, bound.monitor, bound.monitors_inputs)
  return self.outputs
end

---@param head_grads? mx.NDArray|(mx.NDArray|false)[] One for each output that is not a loss.
function Executor:backward(head_grads)
  if type(head_grads) == "table" and type(next(head_grads)) == "string" then
    head_grads = variables.arrange("backward", "output", self.bound.heads, head_grads)
  end
  local bound = self.bound
  bound.handle:backward(tables.as_list(head_grads), bound.monitor,
    bound.monitors_inputs)
end

---Copies all of them or, if one does not fit, none. Parameters that are left out must be written before inference.
---@param arg_params table<string, mx.NDArray> Or all that `nd.load` gives for a checkpoint, with its prefixes.
---@param aux_params? table<string, mx.NDArray>
---@param settings? boolean|{ allow_extra_params: boolean } Pass over names that the graph does not have.
function Executor:copy_params_from(arg_params, aux_params, settings)
  local who, copies = "copy_params_from", {}
  local allows_extra = settings
  if type(settings) == "table" then
    allows_extra = options.check(who, settings, { "allow_extra_params" }).allow_extra_params
  end
  local function gather(what, targets, params)
    if type(params) ~= "table" then
      errors.raise("%s: expected a table of arrays by name, got %s", who, type(params))
    end
    for name, value in pairs(params) do
      local plain = tostring(name):gsub("^arg:", ""):gsub("^aux:", "")
      local target = targets[name] or targets[plain] or self.aux_dict[plain]
      if target then
        copies[target] = check_value(who, name, target, value)
      elseif not allows_extra then
        refuse_name(who, what, name, targets)
      end
    end
  end
  gather("argument", self.arg_dict, arg_params)
  gather("auxiliary state", self.aux_dict, aux_params or {})
  if next(arg_params) and not next(copies) then
    errors.raise("%s: none of the names, such as '%s', is in the graph", who, (next(arg_params)))
  end
  for target, value in pairs(copies) do
    assign(target, value)
  end
  self.bound.handle:await_blanks()
end

---A new executor for other shapes, over the same memory.
---@param shapes table<string, integer[]>
---@param settings? { partial_shaping: boolean?, allow_up_sizing: boolean? }
---@return mx.Executor
function Executor:reshape(shapes, settings)
  return require("mx.graph.bind").reshape(self, shapes, settings)
end

---Has `callback` called with the name and a copy of each output of each node of the graph as written. Nil ends that.
---@param callback? fun(name: string, array: mx.NDArray)
---@param monitor_all? boolean Inputs too.
function Executor:set_monitor_callback(callback, monitor_all)
  if callback ~= nil and type(callback) ~= "function" then
    errors.raise("set_monitor_callback: expected a function, got %s", type(callback))
  end
  self.bound.handle:replan(callback, monitor_all)
  self.bound.monitor, self.bound.monitors_inputs = callback, monitor_all
end

---@return mx.MemoryPlan
function Executor:memory_plan()
  return printing.memory_plan(self.bound.handle:plan())
end

---@return mx.StoragePlan plan Printable: each node's storage type and dispatch mode.
function Executor:storage_plan()
  local flat <close> = self.bound.handle:graph()
  return printing.storage_plan(flat)
end

---@return string text The graph as it runs, and the size of its plan.
function Executor:debug_str()
  local flat <close> = self.bound.handle:graph()
  return printing.ir(flat) .. "\n" .. printing.plan_summary(self:memory_plan())
end

---Lets go of the plan and its memory now. The arrays live on.
function Executor:free()
  self.bound.handle:free()
end

Executor.__close = Executor.free

function Executor:__tostring()
  return ("<Executor of %s on %s>"):format(self.bound.symbol, self.bound.ctx)
end

return Executor
