local mx = require "mx"
local nd, nn = mx.nd, mx.nn

local flags = mx.flags.parse("Trains a classifier of spirals with each sample's gradient clipped, as DP-SGD does.", {
  { "clip", 1.0, "the largest norm of one sample's gradient", min = 0 },
  { "noise", 0.5, "the deviation of the noise on a batch's sum, as a multiple of the clip", min = 0 },
  { "batch_size", 128, "samples in a step", min = 1 },
  { "steps", 600, "of Adam", min = 1 },
  { "learning_rate", 0.01, "of Adam", min = 0 },
  { "seed", 1, "fixes the weights, the data and the noise" },
})
mx.random.seed(flags.seed)

local CLASSES = 3

local function spirals(count)
  local labels = nd.random.randint(0, CLASSES, { count }):astype "float32"
  local radius = nd.random.uniform(0.2, 2, { count })
  local angle = 2 * radius + labels * (2 * math.pi / CLASSES) + nd.random.normal(0, 0.15, { count })
  return nd.stack(radius * angle:cos(), radius * angle:sin(), { axis = 1 }), labels
end

local net = nn.Sequential { nn.Dense(32, "tanh"), nn.Dense(32, "tanh"), nn.Dense(CLASSES) }
net:initialize "xavier"
local parameters, loss_of = net:collect_params(), mx.loss.SoftmaxCrossEntropyLoss()
local trainer = mx.Trainer(parameters, "adam", { learning_rate = flags.learning_rate })

-- Written for one sample. A block takes a batch, so the sample is a batch of one.
local gradient_of = mx.grad(function(_, x, label) return loss_of(net(x:expand_dims(0)), label:expand_dims(0)) end)

local function clipped_gradient(x, label)
  local gradients, squares = gradient_of(parameters, x, label), 0
  for name in pairs(parameters) do squares = squares + gradients[name]:square():sum() end
  local scale = nd.minimum(flags.clip / (squares:sqrt() + 1e-12), 1)
  for name in pairs(parameters) do gradients[name] = gradients[name] * scale end
  return gradients
end

local step = mx.compile(function(x, labels)
  local gradients = mx.vmap(clipped_gradient)(x, labels)
  for name, parameter in pairs(parameters) do
    local total = gradients[name]:sum(0)
    parameter:set_grad(total + nd.random.normal(0, flags.noise * flags.clip, total.shape))
  end
  trainer:step(#x)
end)

local test_x, test_labels = spirals(1000)
for i = 1, flags.steps do
  step(spirals(flags.batch_size))
  if i % 100 == 0 or i == flags.steps then
    print(("step %d  accuracy %.3f"):format(i, net(test_x):argmax(1):eq(test_labels):mean():item()))
  end
end
