require "spec.support.assertions"
local mx = require "mx"
local pictures = require "spec.support.pictures"
local shell = require "spec.support.shell"
local nd, data, T = mx.nd, mx.data, mx.data.transforms

local function next_draw() return nd.random.uniform():item() end

-- The batches of an epoch, each as a list of its first part's rows.
local function epoch(loader)
  local batches = {}
  for x in loader:batches() do batches[#batches + 1] = x:totable() end
  return batches
end

describe("an epoch", function()
  local folder = shell.scratch()
  pictures.fill(folder, 13)
  teardown(function() local _ <close> = folder end)

  local augment = T.Compose { T.RandomResizedCrop(3), T.RandomFlipLeftRight() }
  local function noisy(x) return x + next_draw() end
  local DATASETS = {
    arrays = data.ArrayDataset(nd.arange(13)),
    ["random Lua transforms"] = data.ArrayDataset(nd.arange(13)):transform(noisy),
    images = data.ImageFolderDataset(folder.path):transform_first(augment),
    ["images and Lua"] = data.ImageFolderDataset(folder.path, { transform = augment }):transform_first(noisy),
  }

  for kind, dataset in pairs(DATASETS) do
    local function loader(options)
      options.batch_size, options.shuffle = options.batch_size or 6, true
      return data.DataLoader(dataset, options)
    end

    it("is fixed by the seed, whatever the threads and the prefetch: " .. kind, function()
      local function run(options)
        mx.random.seed(1)
        local batches, draws = loader(options), {}
        for _ in batches:batches() do draws[#draws + 1] = next_draw() end
        return { draws, epoch(batches), epoch(batches) }
      end
      local expected = run { num_workers = 0, prefetch = 0 }
      assert.not_same(expected[2], expected[3])
      assert.same(expected, run { num_workers = 1, prefetch = 1 })
      assert.same(expected, run { num_workers = 5 })
    end)

    it("goes on from a state taken anywhere: " .. kind, function()
      for _, last_batch in ipairs { "keep", "rollover" } do
        local whole, states, batches = loader { last_batch = last_batch, batch_size = 5, seed = 9 }, {}, {}
        for _ = 1, 3 do
          states[#states + 1] = { whole:state(), #batches }
          for x in whole:batches() do
            batches[#batches + 1] = x:totable()
            states[#states + 1] = { whole:state(), #batches }
          end
        end
        for _, saved in ipairs(states) do
          local resumed, rest = loader { last_batch = last_batch, batch_size = 5, seed = 9 }, {}
          resumed:load_state(saved[1])
          repeat
            for x in resumed:batches() do rest[#rest + 1] = x:totable() end
          until resumed:state().epoch == 3
          assert.same({ table.unpack(batches, saved[2] + 1) }, rest)
        end
      end
    end)

    it("is divided exactly among parts, which all get as many batches: " .. kind, function()
      mx.random.seed(2)
      local whole = epoch(loader {})
      for _, parts in ipairs { 2, 3, 6 } do
        local joined = { {}, {}, {} }
        for part = 0, parts - 1 do
          mx.random.seed(2)
          local own = loader { batch_size = 6 // parts, num_parts = parts, part_index = part }
          local batches = epoch(own)
          assert.same({ 3, 3, 1 }, { #own, #batches, own.global_batch_size })
          for i, rows in ipairs(batches) do table.move(rows, 1, #rows, #joined[i] + 1, joined[i]) end
        end
        assert.same(whole, joined)
      end
    end)
  end

  it("goes on in another process, with no seed but the state's", function()
    local loader, fields = data.DataLoader(DATASETS.images, { batch_size = 4, shuffle = true }), {}
    local iterate = loader:batches()
    iterate()
    for key, value in pairs(loader:state()) do fields[#fields + 1] = ("%s = %q"):format(key, value) end
    local result = shell.run({ shell.mxlua, "-" }, ([[
      local T = mx.data.transforms
      local images = mx.data.ImageFolderDataset(%q):transform_first(T.RandomResizedCrop(3))
      local loader = mx.data.DataLoader(images:transform_first(T.RandomFlipLeftRight()), 4, true)
      loader:load_state { %s }
      io.write(table.concat(loader:batches()():reshape { -1 }:totable(), " "))
    ]]):format(folder.path, table.concat(fields, ",")))
    assert.same({ status = 0, out = table.concat(iterate():reshape { -1 }:totable(), " "), err = "" }, result)
  end)

  it("gives an empty share the shapes and dtypes of the others", function()
    local x, y = data.DataLoader(DATASETS.images:take(1), { batch_size = 1, num_parts = 2, part_index = 1 }):batches()()
    assert.same({ { 0, 3, 3, 3 }, 0, "int32" }, { { table.unpack(x.shape) }, #y, y.dtype })
  end)

  it("leaves the random stream alone if nothing is random", function()
    mx.random.seed(4)
    local expected = next_draw()
    mx.random.seed(4)
    epoch(data.DataLoader(DATASETS.arrays, 4))
    epoch(data.DataLoader(data.ImageFolderDataset(folder.path, { transform = T.Resize(2) }), 4))
    assert.equal(expected, next_draw())
  end)

  it("ends its threads when a loop is left, or is collected", function()
    local function threads() return #require "pl.dir".getdirectories "/proc/self/task" end
    local function settles_at(count) -- The kernel lists a thread for a moment after it has been joined.
      local deadline = mx.time() + 5
      repeat until threads() == count or mx.time() > deadline
      return threads() == count
    end
    local loader = data.DataLoader(DATASETS.images, { batch_size = 1, num_workers = 3 })
    collectgarbage()
    local during
    assert.has_error(function()
      for _ in loader:batches() do
        during = threads()
        error "stop"
      end
    end)
    assert.is_true(settles_at(during - 3))
    loader:batches()()
    collectgarbage()
    collectgarbage()
    assert.is_true(settles_at(during - 3))
  end)

  it("refuses a state that is not its own", function()
    local loader = data.DataLoader(DATASETS.arrays, 4)
    loader:batches()()
    local state = loader:state()
    assert.fails_with(function() data.DataLoader(DATASETS.arrays, 5):load_state(state) end, "batches of 4", "of 5")
    assert.fails_with(function() data.DataLoader(DATASETS.arrays:take(9), 4):load_state(state) end, "13 samples", "9")
    assert.fails_with(function() loader:load_state { version = 2 } end, "of version 1, got version 2")
    state.rest = "13"
    assert.fails_with(function() loader:load_state(state) end, "no sample 14")
  end)
end)

describe("samplers", function()
  local rows = data.ArrayDataset(nd.arange(1, 8))

  it("choose the order and the batches", function()
    assert.same({ { 3, 4 }, { 5 } }, epoch(data.DataLoader(rows, 2, { sampler = data.SequentialSampler(3, 2) })))
    assert.same({ { 7, 1 }, { 1 } }, epoch(data.DataLoader(rows, 2, { sampler = { 7, 1, 1 } })))
    assert.same({ { 2 }, { 5, 4 } }, epoch(data.DataLoader(rows, { batch_sampler = { { 2 }, { 5, 4 } } })))
    assert.same({ { 1, 2, 3, 4, 5, 6, 7 } }, epoch(data.DataLoader(rows, math.maxinteger)))
    local odd = data.BatchSampler(data.FilterSampler(function(x) return x % 2 == 1 end, rows), 3, "rollover")
    local loader = data.DataLoader(rows, { batch_sampler = odd })
    assert.same({ { { 1, 3, 5 } }, { { 7, 1, 3 } } }, { epoch(loader), epoch(loader) })
    assert.same({ 5, 7, 1 }, odd:batches()())
  end)

  it("explain what is wrong", function()
    assert.fails_with(function() epoch(data.DataLoader(rows, 2, { sampler = { 0 } })) end, "counted from 1, got 0")
    assert.fails_with(function() epoch(data.DataLoader(rows, 2, { sampler = { 8 } })) end, "no sample 8", "of 7")
    assert.fails_with(function() data.DataLoader(rows, 2, { batch_sampler = { { 1 } } }) end, "'batch_size' is up to")
    assert.fails_with(function() data.DataLoader(rows, 2, { num_parts = 2, part_index = 2 }) end, "from 0 to 1")
    assert.fails_with(function() data.FixedBucketSampler({ 3, 9 }, 2, { bucket_keys = { 4 } }) end, "sample 2", "9")
  end)

  it("bucket by length, for batches with little padding", function()
    local sentences, lengths = {}, {}
    for i = 1, 40 do
      lengths[i], sentences[i] = i * 7 % 12 + 1, {}
      for k = 1, lengths[i] do sentences[i][k] = i end
    end
    local sampler = data.FixedBucketSampler(lengths, 4, { num_buckets = 3, shuffle = true })
    local pad = data.batchify.Pad { pad_val = -1, ret_length = true, round_to = 4, dtype = "int32" }
    local loader = data.DataLoader(data.SimpleDataset(sentences), { batch_sampler = sampler, batchify_fn = pad })
    assert.same({ 4, 8, 12 }, sampler.bucket_keys)
    local seen, count = {}, 0
    for x, valid in loader:batches() do
      count = count + 1
      for k, row in ipairs(x:totable()) do
        local i = row[1]
        assert.same({ nil, lengths[i], (lengths[i] + 3) // 4 * 4 }, { seen[i], valid:item(k), #row })
        for position, token in ipairs(row) do assert.equal(position <= lengths[i] and i or -1, token) end
        seen[i] = true
      end
    end
    assert.same({ 40, #loader }, { #seen, count })
    assert.not_same(epoch(loader), epoch(loader))
  end)
end)

describe("mx.data.batchify", function()
  local batchify = data.batchify

  it("joins each part in its own way", function()
    local join = batchify.Tuple(batchify.Pad { axis = 1 }, batchify.Stack "int64", table.concat)
    local function ones(length) return nd.ones { 2, length } end
    local x, y, z = join { { ones(1), 1 << 40, "a" }, { ones(2), 3, "b" }, { ones(0), 0, "" } }
    assert.same({ { { 1, 0 }, { 1, 0 } }, { { 1, 1 }, { 1, 1 } }, { { 0, 0 }, { 0, 0 } } }, x:totable())
    assert.same({ { 1 << 40, 3, 0 }, "ab" }, { y:totable(), z })
  end)

  it("says when samples do not fit together", function()
    assert.fails_with(function() batchify.Stack() { { { 1 } }, { { 1, 2 } } } end, "batchify.Pad")
    local samples = { { nd.ones { 2, 3 } }, { nd.ones { 1, 1 } } }
    assert.fails_with(function() batchify.Pad()(samples) end, "(1, 3), got (1, 1)")
  end)
end)

describe("a data set", function()
  local rows = data.ArrayDataset(nd.arange(7))
  local function values(dataset) return epoch(data.DataLoader(dataset, 9))[1] end

  it("gives parts of itself", function()
    assert.same({ 0, 1 }, values(rows:take(2)))
    assert.same({ { 0, 1, 2 }, { 5, 6 } }, { values(rows:shard(3, 0)), values(rows:shard(3, 2)) })
    assert.same({ -5, -6 }, values(rows:transform(function(x) return -x end):filter(function(x) return x < -4 end)))
    assert.same({ 6 }, values(rows:sample { 2, 7 }:sample { 2 }))
    local most, few = rows:split(0.3)
    local all = table.move(values(few), 1, 2, 6, values(most))
    table.sort(all)
    assert.same({ 0, 1, 2, 3, 4, 5, 6 }, all)
    assert.fails_with(function() few:get(3) end, "from 1 to 2, got 3")
  end)
end)
