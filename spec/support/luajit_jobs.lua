-- Run by luajit, with the installed module: luajit luajit_jobs.lua FOLDER OPTIMIZER...
-- FOLDER has a network as net.mxlua, as MXNet's pair, and in bfloat16 as narrow.mxlua. This trains a copy of it with
-- each optimizer, and saves that as OPTIMIZER.mxlua.
local mx = require "mx"
local nd, folder = mx.nd, arg[1]

local function fails(text, fn, ...)
  local succeeded, message = pcall(fn, ...)
  assert(not succeeded and message:find(text, 1, true), message)
end

local x = mx.array { { 1, 2, 3 }, { 4, 5, 6 } }
assert(table.concat((2 * x - 1):totable()[2], " ") == "7 9 11")
assert(table.concat(nd.sum(x, { axis = { 0 }, keepdims = false }):totable(), " ") == "5 7 9")
assert(select("#", nd.split(x, { num_outputs = 3, axis = 1 })) == 3)
assert(mx.array({ 2 ^ 53 - 1 }, "int64"):item() == 2 ^ 53 - 1)
local zeros = mx.zeros { 2 }
require "ffi".cast("float *", zeros:data())[1] = 5
assert(nd.sum(zeros):item() == 5)
mx.record(function() return nd.sum(x:attach_grad() ^ 2) end):backward()
assert(x.grad:totable()[2][3] == 12)

fails("rows of 2", mx.array, { { 1, 2 }, { 3 } })
fails("did you mean", nd.rleu, x)
fails("expected an array", nd.relu, 1)
fails("absent.mxlua", mx.load, "absent.mxlua")

local large = mx.zeros { 1024, 1024 }
for _ = 1, 100 do large = large + 1 end
assert(mx.C.mx_memory_peak() < 64 * 2 ^ 20, "garbage arrays were kept")

local net = mx.load(folder .. "/net.mxlua")
fails("pick", function() net:trainer("softmax", "sgd"):step(x, { 1, 2 }) end)
fails("no gradient passes", mx.record, net, x)
assert(nd.norm(net(x)):item() > 0)
for name, array in pairs(net.params) do net.params[name] = array * 0 end
assert(nd.norm(net(x)):item() == 0)

local narrow = mx.load(folder .. "/narrow.mxlua")
narrow:trainer(function(output, label)
  assert(label:item() == 999)
  return nd.sum(output)
end, "sgd"):step({ { 1, 2, 3 } }, { 999 })

mx.load(folder .. "/net-symbol.json", folder .. "/net-0000.params"):save(folder .. "/pair.mxlua")

package.loaded.mx = nil
assert(require "mx".version == mx.version)

for i = 2, #arg do
  local model = mx.load(folder .. "/net.mxlua")
  local trainer = model:trainer("softmax", arg[i], { wd = 0.01 })
  for step = 1, 3 do trainer:step(step == 2 and { { 0, 1, -1 } } or x, step == 2 and { 0 } or { 1, 0 }) end
  fails("data", model, { { 1, 2 } })
  model:save(("%s/%s.mxlua"):format(folder, arg[i]))
  print(model(x):totable()[2][1])
end
