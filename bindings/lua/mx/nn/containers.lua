-- Blocks with no arithmetic of their own.
local Block = require "mx.nn.block"
local arguments = require "mx.internal.arguments"
local errors = require "mx.internal.errors"
local nd = require "mx.nd"

---@class nn.Identity: nn.Block
---@overload fun(): nn.Identity
local Identity = Block:extend "Identity"

function Identity:init(...) self:_configure({}, ...) end

function Identity:forward(...) return ... end

---A function, or the name of an operator, as a layer.
---@class nn.Lambda: nn.Block
---@overload fun(fn: function|string): nn.Lambda
local Lambda = Block:extend "Lambda"

function Lambda:init(...)
  self:_configure({ { "fn", arguments.either(arguments.callable, arguments.string) } }, ...)
  if type(self.fn) == "string" then self.fn = nd[self.fn] end
end

function Lambda:forward(...) return self.fn(...) end

---Layers in a row: `net[1]` is the first and `#net` their number. Each is passed all that the one before returns.
---@class nn.Sequential: nn.Block
---@overload fun(layers?: (nn.Block|function)[]): nn.Sequential
local Sequential = Block:extend "Sequential"

function Sequential:init(...)
  local layers = ...
  if select("#", ...) ~= 1 or type(layers) ~= "table" or getmetatable(layers) then layers = table.pack(...) end
  local count = 0
  for key in pairs(layers) do
    if math.type(key) == "integer" then
      count = math.max(count, key)
    elseif layers == ... then
      errors.raise("%s: expected a list of layers, got the key %s", self.__name, errors.show(key))
    end
  end
  self:add(table.unpack(layers, 1, count))
end

---@param ... nn.Block|function
---@return nn.Sequential self
function Sequential:add(...)
  Sequential:_expect_self(self, "add")
  local layers = table.pack(...)
  for i = 1, layers.n do
    if type(layers[i]) == "function" then layers[i] = Lambda(layers[i]) end
    if not Block:has_instance(layers[i]) then
      errors.raise("%s: expected a block or a function as item %d, got %s", self.__name, i, errors.show(layers[i]))
    end
  end
  table.move(layers, 1, layers.n, #self + 1, self)
  return self
end

local function forward_from(self, position, ...)
  local layer = self[position]
  if not layer then return ... end
  return forward_from(self, position + 1, layer(...))
end

function Sequential:forward(...) return forward_from(self, 1, ...) end

---Layers side by side: each is passed the input, and their outputs are joined along `axis`.
---@class nn.Concurrent: nn.Sequential
---@overload fun(axis?: integer): nn.Concurrent
local Concurrent = Sequential:extend "Concurrent"

function Concurrent:init(...) self:_configure({ { "axis", arguments.integer, -1 } }, ...) end

function Concurrent:forward(...)
  local outputs = {}
  for i = 1, #self do outputs[i] = self[i](...) end
  return nd.concat(outputs, { dim = self.axis })
end

return { Concurrent = Concurrent, Identity = Identity, Lambda = Lambda, Sequential = Sequential }
