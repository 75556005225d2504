-- A run for spec/bindings/nn/resume_spec.lua to stop: mxlua resumable_run.lua FOLDER [MOMENT NUMBER SIGNAL].
-- It sends itself the signal at that step, at that batch of validation, or it dies within that save.
local mx = require "mx"
local nd, nn = mx.nd, mx.nn
local folder, moment, number, signal = ...

local function reached(place, count)
  if place == moment and count == tonumber(number) then io.popen(("kill -%s $PPID"):format(signal)):close() end
end

mx.random.seed(7)
local x = nd.random.normal { shape = { 40, 1, 4, 4 } }
local samples = mx.data.ArrayDataset(x, x:sum { axis = 0, exclude = true }:gt(0))
local net = nn.Sequential { nn.Conv2D(4, 3), nn.BatchNorm(), nn.Activation "relu", nn.Dropout(0.3), nn.Dense(2) }

-- The kernel's signal for a file that grows past its limit is as deadly as SIGKILL, and comes in the middle of a write.
local save, saves = nd.save, 0
function nd.save(...)
  saves = saves + 1
  if moment == "save" and saves == tonumber(number) then
    assert(os.execute "prlimit --pid $PPID --fsize=999 --core=0")
  end
  save(...)
end

if moment == "sight" then -- As soon as a temporary file is seen.
  local look = ('for f in %q/.mx-*; do test -e "$f" && kill -KILL $PPID && exit; done'):format(folder)
  os.execute(("while kill -0 $PPID; do %s; done 2>/dev/null &"):format(look))
end

local judged = 0
local history = mx.fit(net, mx.data.DataLoader(samples, { batch_size = 8, shuffle = true }), {
  epochs = 4,
  optimizer_params = { lr_scheduler = mx.lr_scheduler.CosineScheduler(20, 0.05, { warmup_steps = 3 }) },
  metrics = "accuracy",
  validation = function(batch)
    judged = judged + 1
    reached("validation", judged)
    return samples:get_batch(nd.arange(8 * batch - 8, 8 * batch, { dtype = "int64" }))
  end,
  validation_steps = 2,
  checkpoint = folder .. "/run.checkpoint",
  checkpoint_every = 2,
  log = folder .. "/log.csv",
  on_step = function(step) reached("step", step) end,
})
net:save_parameters(folder .. "/net.params")
for _, row in ipairs(history) do print(("result %a %a %a"):format(row.loss, row.accuracy, row.val_loss)) end
