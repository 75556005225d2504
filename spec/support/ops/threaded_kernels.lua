-- Runs each family's threaded kernels, forward and backward, on inputs just large enough to be shared out. Sanitizers
-- and small stacks watch it. It checks only that the results are finite, and prints how many there were.
local mx = require "mx"
local autograd, nd, nn = mx.autograd, mx.nd, mx.nn
mx.set_num_threads(3)

local count = 0

local function expect_finite(array)
  assert((array:astype "float32" * 0):sum():item() == 0)
  count = count + 1
end

local function noise(shape, dtype) return (nd.random.normal { shape = shape } * 0.1):astype(dtype or "float32") end

local function differentiate(operator, settings, ...)
  local inputs = { ... }
  for _, input in ipairs(inputs) do input:attach_grad() end
  local y = autograd.record(function() return nd[operator](inputs, settings) end)
  y:backward()
  expect_finite(y)
  expect_finite(inputs[1].grad)
end

local function convolve(settings, data, weight, dtype)
  settings.num_filter, settings.no_bias, settings.kernel = weight[1], true, { table.unpack(weight, 3) }
  differentiate("Convolution", settings, noise(data, dtype), noise(weight, dtype))
end

for _, dtype in ipairs { "float32", "float64", "bfloat16" } do
  for _, rows in ipairs { 2, 600 } do
    differentiate("FullyConnected", { num_hidden = 100, no_bias = true }, noise({ rows, 1200 // rows * 4 }, dtype),
      noise({ 100, 1200 // rows * 4 }, dtype))
  end
  convolve({ stride = { 2, 2 } }, { 4, 3, 25, 25 }, { 40, 3, 3, 3 }, dtype)
end
convolve({ pad = { 1, 1 } }, { 2, 16, 16, 16 }, { 16, 16, 3, 3 })
convolve({ num_group = 2, dilate = { 2, 2 } }, { 2, 16, 16, 16 }, { 16, 8, 3, 3 })
convolve({ num_group = 32 }, { 2, 32, 26, 26 }, { 32, 1, 3, 3 })
convolve({}, { 2, 4, 8, 8, 8 }, { 8, 4, 3, 3, 3 })
differentiate("RNN", { mode = "lstm", state_size = 16, num_layers = 1 }, noise { 6, 48, 8 },
  noise { 4 * 16 * (16 + 8 + 2) }, noise { 1, 48, 16 }, noise { 1, 48, 16 })
differentiate("_contrib_self_attention", { heads = 2, causal = true }, noise { 2, 70, 96 })
differentiate("LayerNorm", {}, noise { 300, 128 }, noise { 128 }, noise { 128 })
differentiate("Pooling", { kernel = { 2, 2 }, stride = { 2, 2 } }, noise { 4, 16, 32, 32 })
for _, operator in ipairs { "softmax", "tanh", "sum", "transpose", "cumsum" } do
  differentiate(operator, {}, noise { 300, 128 })
end
expect_finite(nd.sort(noise { 64, 256 }))
expect_finite(nd.dot(nd.relu(noise { 200, 64 }):tostype "csr", noise { 64, 32 }))
for _, dtype in ipairs { "float32", "float64" } do
  local a = noise({ 6, 40, 40 }, dtype)
  local positive = nd.linalg.syrk(a) + nd.eye(40):astype(dtype)
  expect_finite(nd.linalg.inverse(nd.linalg.potrf(positive)))
  expect_finite(nd.linalg.syevd(positive)[2])
end

-- A compiled step, with its fused kernels and its optimizer, and then quantized inference.
local net = nn.Sequential { nn.Conv2D(16, 1), nn.BatchNorm(), nn.Activation "relu", nn.Dropout(0.5), nn.Dense(8) }
local trainer = mx.Trainer(net:initialize():collect_params(), "adam")
local step = mx.compile(function(x)
  local loss = autograd.record(function() return (net(x):tanh() * 2 + 1):square() end)
  loss:backward()
  trainer:step(8)
  return loss
end)
for _ = 1, 2 do expect_finite(step(noise { 8, 2, 16, 16 })) end
local dense = nn.Dense(256, { in_units = 256 }):initialize()
nn.quantize(dense, "q8_0")
for _, rows in ipairs { 1, 16 } do expect_finite(dense(noise { rows, 256 })) end

print(count .. " results")
