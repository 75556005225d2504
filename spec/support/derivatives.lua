-- Checks derivatives of any order against finite differences of the order below.
local assert = require "luassert"
local mx = require "mx"
require "spec.support.assertions"

local autograd, nd = mx.autograd, mx.nd
local derivatives = {}

--- float64 numbers in (-1, 1) that do not come from the random stream.
function derivatives.noise(shape, seed)
  local size = 1
  for _, length in ipairs(shape) do size = size * length end
  return (nd.arange(0, size, { dtype = "float64" }) * 1.7 + seed * 2.3 + 0.4):sin():reshape(shape) * 0.9
end

local function score(arrays)
  local total = 0
  for i, y in ipairs(type(arrays) == "table" and arrays or { arrays }) do
    total = total + (y * derivatives.noise(y.shape, 10 + i) + y * y):sum()
  end
  return total
end

-- A number that depends on the derivatives of `order`, and its gradient.
local function evaluate(fn, inputs, marked, order)
  mx.random.seed(7)
  local xs, variables = {}, {}
  for i, input in ipairs(inputs) do xs[i] = input:copy() end
  for i, position in ipairs(marked) do
    variables[i] = xs[position]
    variables[i]:attach_grad()
  end
  local _ <close> = autograd.record()
  local value = score(fn(table.unpack(xs)))
  for _ = 1, order do value = score(autograd.grad(value, variables, { create_graph = true })) end
  return value:item(), autograd.grad(value, variables)
end

--- `fn` takes float64 arrays, and gives one or a list. `marked` has the positions to differentiate by; all by default.
function derivatives.check(order, fn, inputs, marked)
  marked = marked or table.move({ 1, 2, 3, 4, 5, 6 }, 1, #inputs, 1, {})
  local step, slope = 1e-6, 0
  local function value_at(distance)
    local moved = table.move(inputs, 1, #inputs, 1, {})
    for _, i in ipairs(marked) do moved[i] = inputs[i] + derivatives.noise(inputs[i].shape, 20 + i) * distance end
    return (evaluate(fn, moved, marked, order - 1))
  end
  for i, gradient in ipairs(select(2, evaluate(fn, inputs, marked, order - 1))) do
    slope = slope + (gradient * derivatives.noise(gradient.shape, 20 + marked[i])):sum():item()
  end
  assert(math.abs(slope) > 1e-6, "the derivative is zero, which shows nothing")
  assert.close((value_at(step) - value_at(-step)) / (2 * step), slope, 1e-5)
end

return derivatives
