-- Initializers, with Gluon's names and defaults. One is called with an array, and fills it. So may any function be.
local Object = require "mx.internal.class"
local Registry = require "mx.internal.registry"
local arguments = require "mx.internal.arguments"
local errors = require "mx.internal.errors"
local nd = require "mx.nd"

---@class mx.init
local init = {}

---@class mx.Initializer: mx.Object
---@field fill fun(self: mx.Initializer, array: mx.NDArray)
---@field signature mx.Argument[]
---@field [string] any
local Initializer = Object:extend "Initializer"
Initializer.signature = {}
init.Initializer = Initializer

function Initializer:init(...) arguments.assign(self, self.signature, ...) end

---@param array mx.NDArray
function Initializer:__call(array) self:fill(array) end

local registry = Registry("initializer", Initializer)

---Lets a subclass of `Initializer`, which has a method `fill(array)`, be given by its name, in any case.
---@generic C
---@param class C
---@return C
function init.register(class) return registry:add(class) end

---@param name string
---@param signature mx.Argument[]
---@param fill fun(self: mx.Initializer, array: mx.NDArray)
---@return fun(...): mx.Initializer
local function define(name, signature, fill)
  return registry:add(Initializer:extend(name, { signature = signature, fill = fill }))
end

local function draw(array, distribution, scale)
  if distribution == "uniform" then
    nd._random_uniform { low = -scale, high = scale, out = array }
  else
    nd._random_normal { scale = scale, out = array }
  end
end

local function assign(array, value)
  if type(value) == "table" then value = nd.array(value, { dtype = array.dtype }) end
  array[{}] = value
end

---@return integer fan_in
---@return integer fan_out
local function fans(self, array)
  local shape = array.shape
  if #shape < 2 then errors.raise("%s: expected a weight of 2 or more axes, got %d", self.__name, #shape) end
  return array.size // shape[1], array.size // shape[2]
end

local function draw_by_fan(self, array, distribution, magnitude)
  local fan_in, fan_out = fans(self, array)
  local fan = ({ ["in"] = fan_in, out = fan_out, avg = (fan_in + fan_out) / 2 })[self.factor_type]
  draw(array, distribution, math.sqrt(magnitude / fan))
end

local FACTOR_TYPE = { "factor_type", arguments.one_of("avg", "in", "out"), "avg" }

init.Zero = define("Zero", {}, function(_, array) assign(array, 0) end)
init.One = define("One", {}, function(_, array) assign(array, 1) end)
registry:add(init.Zero, "zeros")
registry:add(init.One, "ones")

---A number, or nested lists or an array that broadcast to the parameter.
init.Constant = define("Constant", { { "value", arguments.any } }, function(self, array) assign(array, self.value) end)

init.Uniform = define("Uniform", { { "scale", arguments.amount, 0.07 } }, function(self, array)
  draw(array, "uniform", self.scale)
end)

init.Normal = define("Normal", { { "sigma", arguments.amount, 0.01 } }, function(self, array)
  draw(array, "gaussian", self.sigma)
end)

init.Xavier = define("Xavier", {
  { "rnd_type", arguments.one_of("uniform", "gaussian"), "uniform" },
  FACTOR_TYPE,
  { "magnitude", arguments.amount, 3 },
}, function(self, array) draw_by_fan(self, array, self.rnd_type, self.magnitude) end)

init.MSRAPrelu = define("MSRAPrelu", { FACTOR_TYPE, { "slope", arguments.number, 0.25 } }, function(self, array)
  draw_by_fan(self, array, "gaussian", 2 / (1 + self.slope ^ 2))
end)

---Orthonormal rows, or columns if there are fewer of those, by Gram and Schmidt's method.
init.Orthogonal = define("Orthogonal", {
  { "scale", arguments.number, 1.414 },
  { "rand_type", arguments.one_of("uniform", "normal"), "uniform" },
}, function(self, array)
  local rows, columns = array.shape[1], fans(self, array)
  local basis = nd.empty({ math.min(rows, columns), math.max(rows, columns) }, { dtype = "float64", ctx = array.ctx })
  draw(basis, self.rand_type, 1)
  for i = 1, #basis do
    local row = basis[{ { i, i } }]
    if i > 1 then
      local done = basis[{ { 1, i - 1 } }]
      row = row - nd.dot(nd.dot(row, done, { transpose_b = true }), done)
    end
    basis[{ { i, i } }] = row / row:norm()
  end
  assign(array, ((rows > columns and basis.T or basis) * self.scale):reshape(array.shape))
end)

---The weights with which a transposed convolution interpolates.
init.Bilinear = define("Bilinear", {}, function(_, array)
  local shape = array.shape
  if #shape ~= 4 then errors.raise("Bilinear: expected a weight of 4 axes, got %d", #shape) end
  local reach = (shape[4] + 1) // 2
  local centre = (2 * reach - 1 - reach % 2) / (2 * reach)
  local function tent(length) return 1 - (nd.arange(0, length, { ctx = array.ctx }) / reach - centre):abs() end
  assign(array, tent(shape[3]):reshape { -1, 1 } * tent(shape[4]))
end)

---Zeros, but for the second quarter: an LSTM's forget gate.
init.LSTMBias = define("LSTMBias", { { "forget_bias", arguments.number, 1 } }, function(self, array)
  assign(array, 0)
  array[{ { #array // 4 + 1, #array // 2 } }] = self.forget_bias
end)

---@param initializer string|mx.Initializer|fun(array: mx.NDArray) A name such as "xavier" is looked up.
---@param ... any The arguments, for a name.
---@return mx.Initializer|fun(array: mx.NDArray)
function init.create(initializer, ...)
  if type(initializer) == "string" then return registry:find(initializer)(...) end
  if type(initializer) == "table" and rawget(initializer, "__name") then
    errors.raise("expected an initializer, got its class: call it, as in %s()", initializer.__name)
  end
  return initializer
end

return init
