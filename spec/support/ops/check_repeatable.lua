-- Prints the operators whose values or gradients change from one call to the next, as threads help each other.
-- Then it names the SIMD level that it ran at.
local mx = require "mx"
local autograd, nd = mx.autograd, mx.nd
mx.set_num_threads(3)

local function noise(shape) return nd.random.normal { shape = shape } * 0.1 end

local function check(operator, settings, ...)
  local inputs, first = { ... }, nil
  for _, input in ipairs(inputs) do input:attach_grad() end
  for _ = 1, 5 do
    local y = autograd.record(function() return nd[operator](inputs, settings) end)
    y:backward(y:detach())
    local all = nd.concat(y:reshape { -1 }, inputs[1].grad:reshape { -1 }, inputs[#inputs].grad:reshape { -1 },
      { dim = 0 })
    first = first or all
    if all:ne(first):sum():item() > 0 then return print(operator) end
  end
end

check("RNN", { mode = "gru", state_size = 37, num_layers = 1 },
  noise { 12, 75, 9 }, noise { 3 * 37 * (37 + 9 + 2) }, noise { 1, 75, 37 })
check("FullyConnected", { num_hidden = 301, no_bias = true }, noise { 700, 33 }, noise { 301, 33 })
check("Convolution", { num_filter = 150, kernel = { 3, 3 }, stride = { 2, 2 }, no_bias = true },
  noise { 9, 5, 25, 25 }, noise { 150, 5, 3, 3 })
check("_contrib_self_attention", { heads = 3, causal = true }, noise { 1, 150, 72 })
print("checked with " .. mx.features().simd)
