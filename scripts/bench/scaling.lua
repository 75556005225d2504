-- mxlua scripts/bench/scaling.lua [JOB...]: processor time and peak memory at a usual size and at ten times that.
-- Each is measured in a process of its own, after another has written the files.
local nd, sym = mx.nd, mx.sym

---@class Job
---@field name string
---@field unit string
---@field size integer
---@field write? fun(path: string, size: integer)
---@field run fun(path: string, size: integer)

---@param line fun(number: integer): string
local function lines_of(line)
  return function(path, count)
    local file <close> = assert(io.open(path, "w"))
    for number = 1, count do file:write(line(number), "\n") end
  end
end

---@param shape integer[]
local function arrays_of(shape)
  return function(path, count)
    local array, arrays = nd.ones(shape), {}
    for i = 1, count do arrays["layer" .. i] = array end
    nd.save(path, arrays)
  end
end

---@param path string
local function load_and_save(path) nd.save(path, (nd.load(path))) end

---@param x any An array or a symbol.
---@param length integer
local function chain(x, length)
  for _ = 1, length // 2 do x = x:tanh() + x end
  return x
end

---@param path string
local function load_and_step(path)
  local executor = sym.load(path):simple_bind(mx.cpu(), { data = { 1, 4 } })
  executor:backward(executor:forward { is_train = true })
end

---@type Job[]
local JOBS = {
  { name = "big.params", unit = "MB", size = 100, write = arrays_of { 250000 }, run = load_and_save },
  { name = "many.params", unit = "arrays", size = 20000, write = arrays_of { 4 }, run = load_and_save },
  { name = "many.safetensors", unit = "arrays", size = 20000, write = arrays_of { 4 }, run = load_and_save },
  { name = "many.npz", unit = "arrays", size = 5000, write = arrays_of { 4 }, run = load_and_save },
  {
    name = "csv",
    unit = "rows",
    size = 100000,
    write = lines_of(function(row) return ("%.3f,"):format(row / 7):rep(9) .. "id" .. row % 100 end),
    run = function(path) mx.io.read_csv(path, { categories = { 10 } }) end,
  },
  {
    name = "libsvm",
    unit = "rows",
    size = 100000,
    write = lines_of(function(row) return ("1 3:0.5 70:1 900:2.5 %d:1"):format(1000 + row) end),
    run = function(path) mx.io.read_libsvm(path) end,
  },
  {
    name = "records.rec",
    unit = "records",
    size = 50000,
    write = function(path, count)
      local file <close> = mx.recordio.MXIndexedRecordIO(path:gsub("rec$", "idx"), path, "w")
      for key = 1, count do file:write_idx(key, "a record") end
    end,
    run = function(path)
      local records = mx.data.RecordFileDataset(path)
      for i = 1, #records do records:get(i) end
    end,
  },
  {
    name = "checkpoint",
    unit = "rows",
    size = 5000,
    run = function(path, count)
      local history = {}
      for epoch = 1, count do history[epoch] = { epoch = epoch, loss = 1 / epoch } end
      mx.checkpoint.save(path, { history = history })
      mx.checkpoint.load(path)
    end,
  },
  {
    name = "tape",
    unit = "operators",
    size = 100000,
    run = function(_, length)
      local x = nd.ones { 4 }
      x:attach_grad()
      mx.autograd.record(function() return chain(x, length) end):backward()
    end,
  },
  {
    name = "compile",
    unit = "operators",
    size = 5000,
    run = function(_, length)
      local x = nd.ones { 4 }
      x:attach_grad()
      local step = mx.compile(function() mx.autograd.record(function() return chain(x, length) end):backward() end)
      for _ = 1, 3 do step() end
    end,
  },
  {
    name = "deep.json",
    unit = "layers",
    size = 2000,
    write = function(path, count)
      local net = sym.var "data"
      for _ = 1, count do net = net:FullyConnected { num_hidden = 4 }:BatchNorm():relu() + net end
      net:save(path)
    end,
    run = load_and_step,
  },
  {
    name = "wide.json",
    unit = "branches",
    size = 2000,
    write = function(path, count)
      local data, branches = sym.var "data", {}
      for i = 1, count do branches[i] = data:FullyConnected { num_hidden = 4 }:tanh() end
      sym.Group { sym.concat(branches), sym.Group(branches) }:save(path)
    end,
    run = load_and_step,
  },
}

---@return number megabytes
local function peak_memory()
  local status <close> = assert(io.open "/proc/self/status")
  return status:read "a":match "VmHWM:%s*(%d+)" / 1024
end

if arg[1] == "--child" then
  local job, part, path, size = JOBS[tonumber(arg[2])], arg[3], arg[4], math.tointeger(arg[5])
  local seconds, megabytes = os.clock(), peak_memory()
  job[part](path, size)
  return print(os.clock() - seconds, peak_memory() - megabytes)
end

---@param command string
---@return string
local function output_of(command)
  local child = assert(io.popen(command))
  local output = child:read "a"
  assert(child:close())
  return output
end

local folder <close> = setmetatable({ path = output_of "mktemp -d":match "[^\n]*" }, {
  __close = function(self) os.execute(("rm -r '%s'"):format(self.path)) end,
})

---@param number integer Of the job.
---@param size integer
---@return number seconds, number megabytes
local function measure(number, size)
  local function child(part)
    local command = "OMP_NUM_THREADS=1 '%s' '%s' --child %d %s '%s/%s' %d"
    return output_of(command:format(arg[-1], arg[0], number, part, folder.path, JOBS[number].name, size))
  end
  if JOBS[number].write then child "write" end
  local seconds, megabytes = child "run":match "(%S+)%s+(%S+)"
  return assert(tonumber(seconds)), assert(tonumber(megabytes))
end

local is_chosen = {}
for _, name in ipairs(arg) do is_chosen[name] = true end
for number, job in ipairs(JOBS) do
  if #arg == 0 or is_chosen[job.name] then
    local seconds, megabytes = measure(number, job.size)
    local more_seconds, more_megabytes = measure(number, 10 * job.size)
    print(("%-17s %8d %-9s %6.2f s (%4.1fx) %6.0f MB (%4.1fx)"):format(job.name, 10 * job.size, job.unit,
      more_seconds, more_seconds / seconds, more_megabytes, more_megabytes / megabytes))
  end
end
