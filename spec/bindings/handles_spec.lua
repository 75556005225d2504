-- Lua code that runs in the midst of a C function, and frees what that is using. vm/hostile_test.c does this at random.
local core = require "mx.core"
local mx = require "mx"
require "spec.support.assertions"

local nd, sym = mx.nd, mx.sym

-- As the collector does to a handle that another finalizer has brought back to life.
local function finalize(handle) debug.getmetatable(handle).__gc(handle) end

-- Calls `fn` for each of its first allocations, with `harm` running as a finalizer at that one.
local function at_each_allocation(make, fn, harm)
  local mode = collectgarbage("generational", 256) -- Stored in a byte, so it is 0: a collection at every allocation.
  local _ <close> = setmetatable({}, {
    __close = function()
      collectgarbage("generational", 20)
      collectgarbage(mode)
    end,
  })
  local harmed = 0
  for nth = 1, 12 do
    local value, left, class = make(), nil, {}
    function class.__gc()
      left = left and left - 1
      if left == 0 then harmed = harmed + 1 end
      if left == 0 then pcall(harm, value) elseif not left or left > 0 then setmetatable({}, class) end
    end

    setmetatable({}, class)
    collectgarbage "step"
    left = nth
    fn(value)
    left = -1
  end
  assert(harmed > 0, "no finalizer ran")
end

local function net() return sym.var "x":FullyConnected { num_hidden = 2, name = "fc" }:relu { name = "out" } end
local function executor() return net():simple_bind(mx.cpu(), { x = { 1, 3 } }) end

describe("a handle that a call is using", function()
  it("outlasts its finalizer", function()
    at_each_allocation(function() return core.symbols.flatten(net()) end, function(flat)
      local ok, nodes = pcall(flat.nodes, flat)
      assert(ok and nodes[5].name == "out" or nodes:find "freed") -- The latter, just before the call.
    end, finalize)
  end)

  it("cannot be changed meanwhile", function()
    at_each_allocation(function() return core.symbols.flatten(net()) end, function(flat)
      assert.equal("out", flat:nodes()[5].name)
    end, function(flat) flat:tag(5, "note", "late") end)
    at_each_allocation(net, function(symbol) assert.equal("out", (core.symbols.describe(symbol))) end,
      function(symbol) symbol:set_attr { note = "late" } end)
  end)

  it("gives a result or an error, if a finalizer frees its executor", function()
    at_each_allocation(executor, function(exe)
      local ok, plan = pcall(exe.memory_plan, exe)
      assert(ok and plan.planned_bytes or plan:find "freed")
    end, function(exe) exe:free() end)
  end)

  it("is freed later, if it is closed in a callback", function()
    local trace = core.new_trace()
    local shape = core.under(trace, function()
      finalize(trace)
      return (nd.ones { 2, 3 } + 1).shape
    end)
    assert.same({ 2, 3 }, { table.unpack(shape) })
    finalize(trace)
    assert.fails_with(function() core.under(trace, print) end, "freed")
  end)
end)
