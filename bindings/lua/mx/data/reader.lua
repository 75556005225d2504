-- Turns indices into batches, by the fastest way that a data set offers. Sample k of a batch is read on the random
-- stream of `seed + k`, so what is done to it depends on neither threads nor sharding, nor on what was read before.
local ImageDataset = require("mx.data.images").ImageDataset
local batchify = require "mx.data.batchify"
local core = require "mx.core"
local datasets = require "mx.data.dataset"
local edits = require "mx.image.edits"
local errors = require "mx.internal.errors"

---@class mx.Reader
---@field is_random boolean Whether it needs seeds.
---@field request? fun(indices: mx.NDArray, seed: integer) Starts on a batch. Batches are read in the same order.
---@field read fun(indices: mx.NDArray, seed: integer): table? Its parts, packed; nil if every sample was skipped.
---@field close fun() Drops what was requested. The reader can be used again.

local stack = batchify.Stack()

local function nothing() end

local RESTORE = { __close = function(saved) core.random_position(saved[1], saved[2]) end }

---Moves to a seed's stream, until the result is closed.
local function on_stream(seed)
  local saved = setmetatable({ 0, 0 }, RESTORE)
  saved[1], saved[2] = core.random_position(seed, 0)
  return saved
end

-- A nil would end the list of parts, and so drop those after it.
local function check_sample(index, ...)
  local sample, count = { ... }, select("#", ...)
  while count > 0 and sample[count] == nil do count = count - 1 end
  if count == 0 then errors.raise("DataLoader: the data set returned nothing for sample %d", index + 1) end
  for k = 1, count do
    if sample[k] == nil then errors.raise("DataLoader: part %d of sample %d is nil", k, index + 1) end
  end
  return sample
end

---@return mx.Reader
local function by_samples(dataset, join)
  local function read(indices, seed)
    local _ <close> = on_stream(seed)
    local samples = {}
    for k, index in ipairs(indices:totable()) do
      core.random_position(seed + k, 0)
      samples[k] = check_sample(index, dataset:get(index + 1))
    end
    return table.pack(join(samples))
  end
  return { is_random = true, read = read, close = nothing }
end

local function check_sizes(dataset, images, rows)
  local first = images[1].shape
  for k, image in ipairs(images) do
    if image.shape ~= first then
      errors.raise("DataLoader: a batch needs images of one size, but %s is %s and %s is %s; add a Resize or a crop",
        dataset:_describe(rows[1]), first, dataset:_describe(rows[k]), image.shape)
    end
  end
end

---@param dataset mx.ImageDataset
---@param fns function[] What has been wrapped around it, innermost first.
---@return mx.Reader
local function of_images(dataset, fns, batchify_fn, workers, on_bad_image)
  local source ---@type any Open from the first request on.
  local chain, stack_labels = dataset._chain, batchify.Stack { dtype = dataset._label_dtype }
  local runs_lua = #chain.middle > 0 or #fns > 0 or batchify_fn

  local function request(indices, seed)
    source = source or dataset:_open(workers)
    for k, index in ipairs(indices:totable()) do source.push(dataset:_row(index + 1), seed + k) end
  end

  local function receive(indices, seed, take)
    for k, index in ipairs(indices:totable()) do
      local row = dataset:_row(index + 1)
      local image, label = source.pop(row, seed + k)
      if image then take(image, label, row, k) else on_bad_image(label) end
    end
  end

  local function read_whole(indices, seed)
    local images, labels, rows = {}, {}, {}
    receive(indices, seed, function(image, label, row)
      images[#images + 1], labels[#labels + 1], rows[#rows + 1] = image, label, row
    end)
    if #images == 0 then return nil end
    local is_joined, batch = pcall(chain.finish_batch, chain, images)
    if not is_joined then
      check_sizes(dataset, images, rows)
      error(batch, 0)
    end
    for _, image in ipairs(images) do image:free() end
    return table.pack(batch, stack_labels:_join(labels, 2))
  end

  local function read_each(indices, seed)
    local _ <close> = on_stream(seed)
    local samples = {}
    receive(indices, seed, function(image, label, row, k)
      core.random_position(seed + k, 0)
      local sample = { chain:finish(image), label }
      for _, fn in ipairs(fns) do sample = check_sample(row - 1, fn(table.unpack(sample))) end
      samples[#samples + 1] = sample
    end)
    local join = batchify_fn or #fns == 0 and batchify.Tuple(stack, stack_labels) or stack
    return samples[1] and table.pack(join(samples))
  end

  return {
    is_random = runs_lua or edits.are_random(chain.edits),
    request = request,
    read = runs_lua and read_each or read_whole,
    close = function()
      if source then source.close() end
      source = nil
    end,
  }
end

---@param dataset any
---@param batchify_fn function|false
---@param workers integer
---@param on_bad_image fun(message: string)
---@return mx.Reader
local function open(dataset, batchify_fn, workers, on_bad_image)
  if not batchify_fn and datasets.reads_batches(dataset) then
    local function read(indices) return table.pack(dataset:get_batch(indices)) end
    return { is_random = false, read = read, close = nothing }
  end
  local inner, fns = dataset, {}
  while getmetatable(inner) == datasets.Transformed do
    table.insert(fns, 1, inner.fn)
    inner = inner.source
  end
  if ImageDataset._is_plain(inner) then return of_images(inner, fns, batchify_fn, workers, on_bad_image) end
  return by_samples(dataset, batchify_fn or stack)
end

return { on_stream = on_stream, open = open }
