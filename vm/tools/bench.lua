-- Times a model's inference, and shows where the time goes.
local Model = require "vm.tools.support.model"
local errors = require "mx.internal.errors"
local mx = require "mx"
local tables = require "mx.internal.tables"
local terminal = require "mx.internal.terminal"

local flags = mx.flags.parse([[
Runs a model on random input, and prints its latency, its throughput and its profile by operator. MODEL is a prefix,
a file or a folder. A graph with no weights gets random ones.]], {
  operands = "MODEL",
  { "shape", "", "of the input, as in 1,3,224,224 or 'ids=1,128 mask=1,128'", value = "SHAPE" },
  Model.EPOCH,
  Model.LAYER,
  { "seconds", 2.0, "how long to run it, for three runs at least", min = 0 },
  { "threads", mx.num_threads(), "how many an operator may use", min = 1 },
  { "gpu", false, "run on the first GPU" },
  { "json", false, "print JSON" },
})
mx.set_num_threads(flags.threads)

local model = Model.open(flags[1], flags)
local shapes = model:require_shapes(flags.shape)
if model.weights_file then
  model:require_weights()
else
  local function draw(array) (array.ndim > 1 and mx.init.Xavier() or mx.init.Uniform())(array) end
  local arguments, states = mx.model.init_params(model.symbol, shapes, draw)
  for name, array in pairs(states) do arguments[name] = array end
  model.arrays = arguments
end

local executor = model:bind(shapes, flags.gpu and mx.gpu(0) or mx.cpu())
local names = tables.sorted_keys(shapes)
for _, name in ipairs(model.inputs) do executor.arg_dict[name][{}] = 0 end
for _, name in ipairs(names) do mx.np.random.uniform(0, 1, shapes[name]):copyto(executor.arg_dict[name]) end

---@return number[] seconds Of each run, in order of size.
local function time_runs(least_runs, least_seconds)
  local times, began = {}, mx.time()
  while #times < least_runs or mx.time() - began < least_seconds do
    local start = mx.time()
    executor:forward()
    mx.waitall()
    times[#times + 1] = mx.time() - start
  end
  table.sort(times)
  return times
end

local first, times = time_runs(1, 0)[1], time_runs(3, flags.seconds)
local function quantile(share) return times[math.ceil(share * #times)] end
mx.profiler.start()
local profiled = #time_runs(1, flags.seconds / 4)
mx.profiler.stop()

local report = {
  graph = terminal.printable(model.graph_file),
  shapes = shapes,
  threads = mx.num_threads(),
  runs = #times,
  seconds = { first = first, least = times[1], median = quantile(0.5), p90 = quantile(0.9), p99 = quantile(0.99) },
  samples_per_second = ((shapes[model.inputs[1]] or shapes[names[1]] or {})[1] or 1) / quantile(0.5),
  flops = 0,
  peak_bytes = mx.memory.stats().peak,
  operators = mx.json.list(),
}
local total = 0
for i, row in ipairs(mx.profiler.stats()) do
  local seconds, flops = row.seconds / profiled, row.flops / profiled
  report.operators[i] = { name = row.name, calls = row.calls // profiled, seconds = seconds, flops = flops }
  total, report.flops = total + seconds, report.flops + flops
end
if flags.json then return print(mx.json.encode(report, { indent = 2 })) end

local function ms(seconds) return ("%.3f"):format(seconds * 1e3) end
local function rate(flops, seconds) return ("%.1f"):format(flops / math.max(seconds * 1e9, 1)) end

local latency, rows = report.seconds, { { "graph", report.graph } }
for _, name in ipairs(names) do
  rows[#rows + 1] = { "input", terminal.printable(name) .. " " .. errors.shape(shapes[name]) }
end
rows[#rows + 1] = { "runs", ("%d on %s"):format(#times, flags.gpu and "gpu(0)" or report.threads .. " thread(s)") }
rows[#rows + 1] = { "latency", ("%s ms median; least %s, 90%% %s, 99%% %s, first %s"):format(ms(latency.median),
  ms(latency.least), ms(latency.p90), ms(latency.p99), ms(latency.first)) }
rows[#rows + 1] = { "throughput", ("%.1f samples/s, %s GFLOP/s"):format(report.samples_per_second,
  rate(report.flops, latency.median)) }
rows[#rows + 1] = { "memory", ("%.1f MB of arrays at the peak"):format(report.peak_bytes / 1e6) }
print(table.concat(terminal.columns(rows), "\n") .. "\n")

rows = { { "operator", "calls", "ms", "share", "GFLOP/s" } }
for i, row in ipairs(report.operators) do
  local share = ("%.1f%%"):format(100 * row.seconds / math.max(total, 1e-9))
  local speed = row.flops > 0 and rate(row.flops, row.seconds) or ""
  rows[i + 1] = { row.name, tostring(row.calls), ms(row.seconds), share, speed }
end
print(table.concat(terminal.columns(rows, "lrrrr"), "\n"))
