local mx = require "mx"
local autograd, nd, nn = mx.autograd, mx.nd, mx.nn

local flags = mx.flags.parse("Solves u'' + 2 d u' + w^2 u = 0, u(0) = 1, u'(0) = 0 with a physics-informed network.", {
  { "damping", 0.5, "d", min = 0 },
  { "frequency", 4.0, "w, which must be above d", min = 0 },
  { "points", 64, "times in [0, 2] at which the equation is enforced", min = 2 },
  { "steps", 3000, "of Adam", min = 1 },
  { "learning_rate", 0.01, "at the start", min = 0 },
  { "seed", 1, "fixes the weights" },
  { "compile", true, "run each step eagerly" },
  { "gpu", false, "train on the first GPU" },
})
local d, w = flags.damping, flags.frequency
assert(w > d, "expected --frequency to be above --damping")
mx.random.seed(flags.seed)
local ctx = flags.gpu and mx.gpu(0) or mx.cpu()

local net = nn.Sequential { nn.Dense(32, { activation = "tanh" }), nn.Dense(32, { activation = "tanh" }), nn.Dense(1) }
net:initialize("xavier", ctx)
local schedule = mx.lr_scheduler.CosineScheduler { max_update = flags.steps, base_lr = flags.learning_rate }
local trainer = mx.Trainer(net:collect_params(), "adam", { lr_scheduler = schedule })

-- This form meets the initial conditions whatever the network gives, so the loss is the equation's alone.
local function solution(t) return 1 + (2 * t):tanh() ^ 2 * net(2 * t - 2) end

-- Each row of `u` depends on its own time only, so the gradient of their sum holds every derivative.
local function derivative(u, t) return autograd.grad(u, t, { create_graph = true })[1] end

local function step(t)
  t:attach_grad()
  local loss = autograd.record(function()
    local u = solution(t)
    local speed = derivative(u, t)
    return ((derivative(speed, t) + 2 * d * speed) / w ^ 2 + u):square():mean()
  end)
  loss:backward()
  trainer:step(1)
  return loss
end
if flags.compile then step = mx.compile(step) end

-- The exact solution is only used to report the error, at times between those that the network sees.
local function largest_error()
  local t, damped = nd.linspace(0, 2, 201, { ctx = ctx }):reshape { -1, 1 }, math.sqrt(w ^ 2 - d ^ 2)
  local exact = (-d * t):exp() * ((damped * t):cos() + d / damped * (damped * t):sin())
  return (solution(t) - exact):abs():max():item()
end

local times = nd.linspace(0, 2, flags.points, { ctx = ctx }):reshape { -1, 1 }
for done = 1, flags.steps do
  local loss = step(times:detach())
  if done % 500 == 0 or done == flags.steps then
    print(("step %d  residual %.2e  largest error %.4f"):format(done, loss:item(), largest_error()))
  end
end
