-- long_training.lua STEPS eager|compiled generational|incremental
-- Trains a tiny network on batches of ever-changing shape. Prints, for each half of the run, the most kilobytes seen
-- in arrays (pooled ones too), in Lua's heap and in the whole process. It never collects by hand.
local mx = require "mx"
local autograd, nd, nn = mx.autograd, mx.nd, mx.nn

local steps, mode, collector = math.tointeger(arg[1]), arg[2], arg[3]
collectgarbage(collector)
math.randomseed(1)

local net = nn.Sequential { nn.Conv2D(4, 3), nn.BatchNorm(), nn.Activation "relu", nn.GlobalAvgPool2D(), nn.Dense(3) }
local loss_of = mx.loss.SoftmaxCrossEntropyLoss()
local trainer = mx.Trainer(net:initialize():collect_params(), "adam")

local function step(x, y)
  local loss = autograd.record(function() return loss_of(net(x), y) end)
  loss:backward()
  trainer:step(#x)
  return loss:mean()
end
if mode == "compiled" then step = mx.compile(step) end

local function resident()
  local status <close> = assert(io.open "/proc/self/status")
  return tonumber(status:read "a":match "VmHWM:%s*(%d+)")
end

for _ = 1, 2 do
  local arrays, heap = 0, 0
  for i = 1, steps // 2 do
    -- Most batches have one of a few shapes, whose plans are replayed. The rest go through a thousand, in the same
    -- order in both halves: a cache may be bounded, and yet take many shapes to fill.
    local size, width = math.random(2, 9), 6
    if i % 10 == 0 then size, width = 2 + i // 10 % 40, 3 + i // 400 % 25 end
    local loss = step(nd.random.normal { shape = { size, 1, 4, width } }, nd.random.randint(0, 3, { size }))
    assert(loss:item() < 10)
    local stats = mx.memory.stats()
    arrays, heap = math.max(arrays, stats.live + stats.pooled), math.max(heap, collectgarbage "count")
  end
  print(("arrays %d heap %.0f process %d"):format(arrays >> 10, heap, resident()))
end
