-- A trainer's states as arrays by name: "version" and "rule:FORMULA"; for each parameter "count:NAME", "1:NAME",
-- "2:NAME"... and perhaps "master:NAME"; "steps" if no parameter has had them all; and with loss scaling, "scale" and
-- "clean_steps".
local nd = require "mx.nd"

local states = {}

local VERSION = 1

local function integer_array(value) return nd.full(1, value, { dtype = "int64" }) end

---@param trainer mx.Trainer
---@return table<string, mx.NDArray>
function states.pack(trainer)
  local optimizer = trainer.optimizer
  local arrays = { version = integer_array(VERSION), ["rule:" .. optimizer:_formula()] = integer_array(0) }
  local most = optimizer.begin_num_update
  for i, name in ipairs(trainer._names) do
    local state = optimizer._states[trainer._parameters[i]]
    most = math.max(most, state and state.count or 0)
    if state then arrays["count:" .. name], arrays["master:" .. name] = integer_array(state.count), state.master end
    for k, array in ipairs(state or {}) do arrays[k .. ":" .. name] = array end
  end
  arrays.steps = trainer._steps.count > most and integer_array(trainer._steps.count) or nil
  for name, array in pairs(optimizer._scaler and optimizer._scaler.state or {}) do arrays[name] = array end
  return arrays
end

---Checks that the arrays fit, and uses up their table.
---@param trainer mx.Trainer
---@param arrays table<string, mx.NDArray>
---@param expect fun(condition: any, problem: string, ...: any) Raises an error about the file, unless all is well.
---@return fun() restore Gives them to the trainer.
function states.unpack(trainer, arrays, expect)
  local optimizer = trainer.optimizer
  ---@return any
  local function take(key)
    local array = arrays[key]
    arrays[key] = nil
    return array
  end
  local version = type(arrays) == "table" and take "version" --[[@as any]]
  expect(version and version.size == 1, "is not a file of optimizer states")
  expect(version:item() == VERSION, "has version %s, but only %d can be read", version:item(), VERSION)
  expect(take("rule:" .. optimizer:_formula()), "holds the states of another optimizer than this %s", optimizer.__name)

  local saved, most = {}, optimizer.begin_num_update
  local size = optimizer._rule and select(2, optimizer:_rule())
  for i, name in ipairs(trainer._names) do
    local parameter, count = trainer._parameters[i], take("count:" .. name)
    if count then
      expect(count.size == 1 and count.dtype == "int64", "has no count of the updates of '%s'", name)
      local state = { count = count:item(), master = take("master:" .. name) }
      while arrays[#state + 1 .. ":" .. name] do state[#state + 1] = take(#state + 1 .. ":" .. name) end
      local fits = not state.master or parameter:_fits(state.master.shape)
      for k = 1, size or 0 do fits = fits and state[k] and parameter:_fits(state[k].shape) end
      expect(fits, "has no states of the shape of '%s'", name)
      saved[parameter], most = state, math.max(most, state.count)
    end
  end
  local steps = take "steps"
  expect(not steps or steps.size == 1 and steps.dtype == "int64", "has no count of the steps")
  most = math.max(most, steps and steps:item() or 0)
  local scaling = { scale = take "scale", clean_steps = take "clean_steps" }
  for name, array in pairs(scaling) do expect(array.size == 1, "has more than one number as '%s'", name) end
  expect(not next(arrays), "has '%s', which belongs to none of the parameters", next(arrays))

  return function()
    optimizer:_restore(saved, most)
    trainer._steps.count = most
    for name, array in pairs(optimizer._scaler and scaling or {}) do
      optimizer._scaler:state_on(trainer._parameters[1]:_context() or array.ctx)[name][1] = array:item()
    end
  end
end

return states
