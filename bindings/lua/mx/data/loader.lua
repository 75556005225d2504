-- An epoch is fixed by one seed, from which come its order and the randomness of each place in it. So a position is
-- that seed and a count, and processes that share the seed can divide each batch between them.
local Object = require "mx.internal.class"
local arguments = require "mx.internal.arguments"
local core = require "mx.core"
local defer = require "mx.internal.defer"
local errors = require "mx.internal.errors"
local nd = require "mx.nd"
local reader = require "mx.data.reader"
local samplers = require "mx.data.samplers"

---@class mx.Epoch
---@field seed integer
---@field done integer Batches that have been handed over.
---@field rest? mx.NDArray What rolled over into it.

---Reads a data set in batches. `#loader` is the number of batches in the next epoch.
---@class mx.DataLoader: mx.Object
---@field dataset mx.Dataset
---@field batch_size integer|false Of this part.
---@field shuffle boolean The order comes from `mx.random`'s stream, or from `seed`.
---@field last_batch "keep"|"discard"|"rollover" What becomes of samples that do not fill a batch.
---@field batchify_fn false|fun(samples: table[]): ... Each sample is the list of its parts.
---@field ctx any If given, batches are copied there.
---@field sampler mx.Sampler|integer[]|false
---@field batch_sampler any
---@field num_workers integer|false Threads that load images; by default as many as operators use.
---@field prefetch integer|false How many batches they work ahead.
---@field skip_bad_images boolean|fun(message: string)
---@field seed integer|false
---@field num_parts integer How many processes share each batch.
---@field part_index integer Which of them this is, from 0.
---@field global_batch_size integer? The samples that all parts together were given in the latest batch.
---@field _epochs integer How many have begun.
---@field _epoch? mx.Epoch The one under way.
---@field _is_resumed boolean Whether `batches` goes on with that.
---@field _cutter mx.BatchSampler Used without a batch sampler.
---@overload fun(dataset: any, options: table): mx.DataLoader
local DataLoader = Object:extend "DataLoader"

local SIGNATURE = {
  { "batch_size", arguments.count, false },
  { "shuffle", arguments.boolean, false },
  { "last_batch", samplers.kinds.last_batch, "keep" },
  { "batchify_fn", arguments.callable, false },
  { "ctx", arguments.any, false },
  { "sampler", samplers.kinds.sampler, false },
  { "batch_sampler", samplers.kinds.batch_sampler, false },
  { "num_workers", arguments.size, false },
  { "prefetch", arguments.size, false },
  { "skip_bad_images", arguments.either(arguments.boolean, arguments.callable), false },
  { "seed", arguments.integer, false },
  { "num_parts", arguments.count, 1 },
  { "part_index", arguments.size, 0 },
}
local STATE_VERSION, IMAGES_PER_WORKER, MANY_SAMPLES, GOLDEN_RATIO = 1, 4, 10000, 0x9E3779B97F4A7C15

function DataLoader:init(dataset, ...)
  if type(dataset) ~= "table" or not dataset.get then
    errors.raise("DataLoader: expected a data set, with a length and a get method, got %s", errors.show(dataset))
  end
  self.dataset, self._epochs, self._is_resumed, self._named = dataset, 0, false, {}
  local given = arguments.assign(self, SIGNATURE, ...)
  for _, name in ipairs { "batch_size", "shuffle", "sampler", "last_batch" } do
    if self.batch_sampler and given[name] then errors.raise("DataLoader: '%s' is up to the batch_sampler", name) end
  end
  if self.sampler and self.shuffle then errors.raise "DataLoader: 'shuffle' is up to the sampler" end
  if not (self.batch_size or self.batch_sampler) then
    errors.raise("DataLoader: 'batch_size' (%s) is required", arguments.count.name)
  end
  if self.part_index >= self.num_parts then
    errors.raise("DataLoader: 'part_index' counts from 0 to %d, got %d", self.num_parts - 1, self.part_index)
  end
  self._cutter = samplers.BatchSampler(samplers.SequentialSampler(0), 1)
  -- Indexing a large set leaves Lua's heap full of garbage, and dead batches may pile up in proportion to that heap.
  if #dataset > MANY_SAMPLES and collectgarbage "isrunning" then collectgarbage() end
end

-- The options are fields, which may have changed, and so may the length of the data set.
local function batch_sampler(self)
  if self.batch_sampler then return self.batch_sampler end
  local cutter, default = self._cutter, self.shuffle and samplers.RandomSampler or samplers.SequentialSampler
  cutter.sampler = self.sampler or default(#self.dataset)
  cutter.batch_size, cutter.last_batch = self.batch_size * self.num_parts, self.last_batch
  return cutter
end

function DataLoader:__len() return #batch_sampler(self) end

function DataLoader.__index(_, key)
  if type(key) == "number" then errors.raise "DataLoader: a loader is not a list; loop over loader:batches()" end
  return DataLoader[key]
end

function DataLoader.__call() errors.raise "DataLoader: a loader is not an iterator; loop over loader:batches()" end

local function on_bad_image(self, message)
  local skip = self.skip_bad_images
  if not skip then errors.raise("%s (the loader's option skip_bad_images leaves such images out)", message) end
  if skip ~= true then return skip(message) end
  if not self._named[message] then io.stderr:write(("DataLoader: skipping an image: %s\n"):format(message)) end
  self._named[message] = true
end

local function open_reader(self, workers)
  return reader.open(self.dataset, self.batchify_fn, workers, function(message) on_bad_image(self, message) end)
end

-- A loader that leaves nothing to chance leaves the random stream alone too.
local function draw_seed(self, is_random)
  if self.seed then
    local _ <close> = reader.on_stream(math.tointeger(self.seed) + self._epochs * GOLDEN_RATIO)
    return core.draw_seed()
  end
  return (is_random or self.shuffle or self.sampler or self.batch_sampler) and core.draw_seed() or 0
end

---@return mx.Epoch
---@return mx.Plan
local function begin_epoch(self, is_random)
  local cutter = batch_sampler(self)
  if not self._is_resumed then
    self._epochs = self._epochs + 1
    self._epoch = { seed = draw_seed(self, is_random), done = 0, rest = cutter._rest }
  end
  self._is_resumed = false
  local _ <close> = reader.on_stream(self._epoch.seed)
  local plan = samplers.plan_of(cutter)
  if self.sampler or self.batch_sampler then samplers.check(plan.order, #self.dataset) end
  return self._epoch, plan
end

-- This part's share of a batch, the seed that comes before its first sample's, and the size of the whole.
local function share(self, epoch, plan, batch)
  local start = plan.ends(batch - 1)
  local size = plan.ends(batch) - start
  local length, before = samplers.divide(size, self.num_parts, self.part_index)
  return samplers.span(plan.order, start + before + 1, start + before + length), epoch.seed + start + before, size
end

local function emptied(part)
  return core.is_array(part) and nd.take(part, nd.zeros({ 0 }, { dtype = "int64", ctx = part.ctx })) or {}
end

-- A part with no samples must still take its turn, so it gets arrays of no rows, shaped after the first good sample.
local function empty_batch(self)
  local probe = open_reader(self, 0)
  local _ <close> = defer(probe.close)
  for index = 0, #self.dataset - 1 do
    local indices = nd.full({ 1 }, index, { dtype = "int64" })
    if probe.request then probe.request(indices, 0) end
    local parts = probe.read(indices, 0)
    if parts then
      for i = 1, parts.n do parts[i] = emptied(parts[i]) end
      return parts
    end
  end
  errors.raise "DataLoader: no sample can be read"
end

local function moved(ctx, parts)
  for i = 1, ctx and parts.n or 0 do
    if core.is_array(parts[i]) then parts[i] = parts[i]:as_in_context(ctx) end
  end
  return parts
end

---One epoch: `for x, y in loader:batches() do ... end`. After `load_state`, what was left of one.
---@return fun(): ...
---@return nil
---@return nil
---@return table closer With which a `for` loop stops the threads, however it ends.
function DataLoader:batches()
  DataLoader:_expect_self(self, "batches")
  local workers = math.tointeger(self.num_workers or core.num_threads())
  local source = open_reader(self, workers)
  local epoch, plan = begin_epoch(self, source.is_random)
  local at, requested, is_reading = epoch.done, epoch.done, false
  local usual_size = math.max(#plan.order // math.max(plan.count * self.num_parts, 1), 1)
  local ahead = self.prefetch or math.max(2, IMAGES_PER_WORKER * workers // usual_size)
  local function close()
    source.close()
    requested = at
  end

  local function read_next()
    if is_reading then close() end -- An error has left the last batch half read.
    at, is_reading = at + 1, true
    while source.request and requested < math.min(at + ahead, plan.count) do
      requested = requested + 1
      source.request(share(self, epoch, plan, requested))
    end
    local indices, seed, size = share(self, epoch, plan, at)
    local parts = #indices > 0 and source.read(indices, seed) or self.num_parts > 1 and empty_batch(self)
    parts = parts and moved(self.ctx, parts)
    epoch.done, self.global_batch_size, is_reading = at, size, false
    return parts
  end

  local function iterate()
    while at < plan.count do
      local parts = read_next()
      if parts then return table.unpack(parts, 1, parts.n) end
    end
    close()
    if self._epoch == epoch then self._epoch = nil end
  end
  return iterate, nil, nil, defer(close)
end

---@class mx.LoaderState
---@field version integer
---@field epoch integer How many epochs have begun.
---@field batch integer How many batches the one under way has given.
---@field seed? string Of that epoch; absent between epochs.
---@field rest string The indices that roll over into that epoch, or into the next.
---@field samples integer
---@field batch_size integer Over all parts; 0 with a batch sampler.

---Where the loader is, as numbers and strings. It is the same in every part.
---@return mx.LoaderState
function DataLoader:state()
  local epoch, cutter = self._epoch, batch_sampler(self)
  local rest = (epoch or {}).rest or not epoch and cutter._rest
  return {
    version = STATE_VERSION,
    epoch = self._epochs,
    batch = epoch and epoch.done or 0,
    seed = epoch and ("%016x"):format(epoch.seed),
    rest = rest and table.concat(rest:totable() --[[@as table]], " ") or "",
    samples = #self.dataset,
    batch_size = self.batch_sampler and 0 or cutter.batch_size,
  }
end

local function text_like(name, pattern)
  return arguments.kind(name, function(x) return type(x) == "string" and x:find(pattern) end)
end

local STATE = {
  { "version", arguments.integer },
  { "epoch", arguments.size },
  { "batch", arguments.size },
  { "seed", text_like("hexadecimal digits", "^%x+$"), false },
  { "rest", text_like("indices", "^[%d ]*$") },
  { "samples", arguments.size },
  { "batch_size", arguments.size },
}

---Makes the next `batches()` go on from a `state()`.
---@param state mx.LoaderState
function DataLoader:load_state(state)
  if type(state) ~= "table" or state.version ~= STATE_VERSION then
    local got = type(state) == "table" and "version " .. errors.show(state.version) or errors.show(state)
    errors.raise("load_state: expected a loader's state of version %d, got %s", STATE_VERSION, got)
  end
  local saved, own, indices = arguments.read("load_state", STATE, state), self:state(), {}
  if saved.samples ~= own.samples or saved.seed and saved.batch_size ~= own.batch_size then
    errors.raise("load_state: the state is of %d samples in batches of %d, but the loader has %d in batches of %d",
      saved.samples, saved.batch_size, own.samples, own.batch_size)
  end
  for index in saved.rest:gmatch "%d+" do indices[#indices + 1] = tonumber(index) end
  local rest = indices[1] and samplers.check(nd.array(indices, { dtype = "int64" }), own.samples)
  batch_sampler(self)._rest = rest
  self._epochs, self._epoch, self._is_resumed = math.floor(saved.epoch), nil, saved.seed ~= false
  if not saved.seed then return end
  self._epoch = { seed = tonumber(saved.seed, 16), done = math.floor(saved.batch), rest = rest }
end

return DataLoader
