require("spec.support.assertions")
local mx = require("mx")
local shell = require("spec.support.shell")
local nd = mx.nd

local MB = 1 << 20

local function megabytes(count) return nd.zeros({ count * MB // 4 }) end

describe("array memory", function()
  local base
  local function live() return mx.memory.stats().live - base end

  before_each(function()
    collectgarbage()
    collectgarbage()
    base = mx.memory.stats().live
  end)

  after_each(function()
    mx.memory.set_limit(0)
    collectgarbage("restart")
  end)

  it("is counted as live, then as pooled, until trimmed", function()
    mx.memory.trim()
    local a = megabytes(2)
    assert.equal(2 * MB, live())
    a:free()
    assert.same({ live = base, peak = base + 2 * MB, pooled = 2 * MB }, mx.memory.stats())
    mx.memory.trim()
    assert.same({ live = base, peak = base, pooled = 0 }, mx.memory.stats())
  end)

  it("goes at the end of a to-be-closed variable's block, even on an error", function()
    pcall(function()
      local _ <close> = megabytes(1)
      error("stop")
    end)
    assert.equal(0, live())
  end)

  it("holds few small temporaries, with the library loaded", function()
    local result = shell.run { shell.mxlua, "-e", [[
      assert(mx.nn.Dense and mx.loss and mx.Trainer and mx.data)
      local a = mx.nd.ones { 1 }
      for _ = 1, 2 do -- The first round lets the collector settle.
        mx.memory.trim()
        for _ = 1, 20000 do local _ = a + a end
      end
      io.write(mx.memory.stats().peak // 4)
    ]] }
    assert.is_true(tonumber(result.out) < 1000, result.out) -- With their headers, that many fit a core's cache.
  end)

  it("lasts as long as any view", function()
    local a = megabytes(1)
    local view = a:reshape({ 2, -1 })
    a:free()
    assert.same({ MB, 0 }, { live(), view:item(2, 1) })
    view:free()
    assert.equal(0, live())
  end)

  it("may be freed twice, and any other use is then an error", function()
    local a = nd.ones({ 2 })
    a:free()
    a:free()
    for _, use in ipairs({
      function() return a + 1 end,
      function() return a.shape end,
      function() return a[1] end,
      function() return #a end,
      function() a[1] = 0 end,
      function() a:totable() end,
      function() a:backward() end,
      function() nd.ones({ 2 }):copyto(a) end,
      function() nd.add_n({ nd.ones({ 2 }), a }) end,
    }) do
      assert.fails_with(use, "freed")
    end
  end)

  it("is not taken from an array when something that was made from it is freed", function()
    local a = nd.ones({ 2 })
    a:attach_grad()
    for _, made in ipairs({ a.T, a[{}], a:reshape({ 2 }), a:detach(), a:astype("float32"), a.grad }) do made:free() end
    assert.close({ 1, 1 }, a + a.grad)
    local scalar = nd.array(2)
    scalar[{}]:free()
    assert.equal(2, scalar:item())
  end)

  it("is released by mx.scope, but for what escapes it", function()
    local kept
    local returned, word = mx.scope(function(size)
      kept = megabytes(size) + 1
      return (kept + kept) * 2, "done"
    end, 1)
    assert.same({ 2 * MB, 1, 4, "done" }, { live(), kept:item(1), returned:item(1), word })
    assert.fails_with(function() mx.scope(function() error(megabytes(1).dtype) end) end, "float32")
    assert.equal(2 * MB, live())
  end)

  it("stops at the limit with an error that can be caught", function()
    mx.memory.set_limit(base + 3 * MB)
    local a = megabytes(2)
    assert.fails_with(function() return a + 1 end, "_plus_scalar", "out of memory", tostring(base + 3 * MB))
    assert.fails_with(function() megabytes(2) end, "zeros", "out of memory")
    a:free()
    assert.equal(0, megabytes(2):item(1))
  end)

  it("is collected before the limit is reported, whatever allocates", function()
    local a = nd.ones({ 2, 4, 32, 64 })
    local limit = base + 4 * 4 * a.size
    for _, work in ipairs({
      function() return a * 2 end,
      function() return nd.zeros(a.shape) end,
      function() return a:totable() end,
      function() return a:attach_grad() end,
      function() a[{ {}, 1 }] = nd.ones({ 64 }) end,
    }) do
      mx.memory.set_limit(0)
      collectgarbage()
      local litter = { a + 1, a + 1, a + 1 }
      mx.memory.set_limit(limit)
      table.move({}, 1, #litter, 1, litter)
      work()
    end
  end)

  it("is left alone by a stopped collector", function()
    collectgarbage("stop")
    for _ = 1, 20 do megabytes(1) end
    assert.same({ 20 * MB, false }, { live(), collectgarbage("isrunning") })
  end)

  it("survives finalizers that free and make arrays in the middle of calls", function()
    local victims = {}
    for round = 1, 2000 do
      victims[1] = nd.ones({ 1 << 12 })
      setmetatable({}, {
        __gc = function()
          victims[1]:free()
          return nd.ones({ round }) + 1
        end,
      })
      local ok, result = pcall(function() return (victims[1] + victims[1][{ { 1, 1 } }]):item(5) end)
      assert.is_true(ok and result == 2 or tostring(result):find("freed") ~= nil)
    end
  end)

  for _, mode in ipairs({ "generational", "incremental" }) do
    it("stays bounded over 10,000 throw-away arrays under the " .. mode .. " collector", function()
      local script = [[
        collectgarbage "%s"
        math.randomseed(1)
        local recent, most = {}, 0
        for i = 1, 10000 do
          recent[i %% 8] = mx.nd.empty { math.random(1 << 18) }
          local stats = mx.memory.stats()
          most = math.max(most, stats.live + stats.pooled)
        end
        print(most >> 20, collectgarbage "incremental")
      ]]
      local result = shell.run({ shell.mxlua, "-e", script:format(mode) })
      local most, final_mode = result.out:match("(%d+)%s+(%a+)")
      assert.equal(mode, final_mode, result.err)
      assert.is_true(tonumber(most) < 64, most .. " MB, of 5,000 in all")
    end)
  end
end)
