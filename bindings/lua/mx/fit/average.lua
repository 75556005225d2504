-- An exponential moving average of the weights that are trained. As in Adam, it is corrected for having started from
-- nothing, so the first weights have no share in it, and it is of use from the first step on.
local Object = require "mx.internal.class"
local autograd = require "mx.autograd"
local compile = require "mx.compile"
local defer = require "mx.internal.defer"
local nd = require "mx.nd"
local parameters = require "mx.nn.parameters"

---@class mx.fit.Average: mx.Object
---@field steps integer That it has seen.
---@field arrays table<string, mx.NDArray> In at least 32 bits, as a step changes them by less than 16 can show.
---@field [string] any
---@overload fun(params: nn.Parameters, decay: number): mx.fit.Average
local Average = Object:extend "Average"

local function widened(array) return array:detach():astype(array.dtype == "float64" and "float64" or "float32") end

function Average:init(params, decay)
  self._params, self._decay, self.steps, self.arrays = params, decay, 0, {}
  self._move = compile.cached("fit", function(share, arrays)
    for _, name in ipairs(parameters.names(arrays)) do
      local mean = arrays[name]
      local own_share = share:astype(mean.dtype):as_in_context(mean.ctx)
      mean[{}] = mean + (params[name]._data:detach():astype(mean.dtype) - mean) * own_share
    end
  end)
end

---Takes in the weights after a step. A parameter joins when it is first trained.
function Average:update()
  local _ <close> = autograd.pause()
  local is_seen = {}
  for name, parameter in pairs(self._params) do
    local is_new = parameter._grad and not (is_seen[parameter] or self.arrays[name])
    if is_new then self.arrays[name] = widened(parameter._data) end
    is_seen[parameter] = true
  end
  self.steps = self.steps + 1
  local share = self._decay == 1 and 1 / self.steps or (1 - self._decay) / (1 - self._decay ^ self.steps)
  self._move(nd.array(share, { dtype = "float64" }), self.arrays)
end

---@param name string
---@return mx.NDArray? values A copy in the parameter's dtype, if it has an average.
function Average:of(name) return self.arrays[name] and self.arrays[name]:astype(self._params[name].dtype) end

---Gives the network the averages.
function Average:apply()
  for name in pairs(self.arrays) do self._params[name]:set_data(self:of(name)) end
end

---The same, until the result is closed.
---@return table
function Average:lend()
  local _ <close> = autograd.pause()
  local own = {}
  for name in pairs(self.arrays) do own[name] = self._params[name]._data:copy() end
  local closer = defer(function()
    for name, values in pairs(own) do self._params[name]:set_data(values) end
  end)
  self:apply()
  return closer
end

---@param saved {steps: integer, arrays: table<string, mx.NDArray>} Whose arrays fit the parameters.
function Average:restore(saved)
  self.steps = saved.steps
  for name, array in pairs(saved.arrays) do
    local parameter = self._params[name]
    self.arrays[name] = widened(array):as_in_context(parameter:_context() or array.ctx)
  end
end

return Average
