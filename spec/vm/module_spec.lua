local shell = require "spec.support.shell"

local module = shell.build .. "/mx.so"

local function output_of(command, input)
  local result = shell.run(command, input)
  assert(result.status == 0, ("status %d\n%s"):format(result.status, result.err))
  return result.out
end

local function symbols_of(library)
  local names = {}
  for name in output_of { "nm", "--dynamic", "--defined-only", "--format=just-symbols", library }:gmatch "%S+" do
    if not name:find "^__odr_asan" then table.insert(names, name) end
  end
  return names
end

-- The runtime of a sanitizer must be the first library in a process.
local sanitizer = output_of { "ldd", module }:match "%S*/libasan%S*" or ""
local stock_lua = { "env", "LD_PRELOAD=" .. sanitizer, "LUA_CPATH=" .. shell.build .. "/?.so", "lua5.4", "-" }

describe("mx.so", function()
  it("works in stock lua5.4, and leaves its globals and collector alone", function()
    local script = [[
      collectgarbage "incremental"
      setmetatable(_G, { __newindex = function(_, name) error("set the global " .. name) end })
      local a = require "mx".nd.array { 1, 2, 3 }
      print((a + a):sum():item() == 12, collectgarbage "incremental")
    ]]
    assert.are.equal("true\tincremental\n", output_of(stock_lua, script))
  end)

  it("exports only its entry point", function() assert.are.same({ "luaopen_mx" }, symbols_of(module)) end)
end)

describe("training on batches of changing shape", function()
  local steps = os.getenv "MXLUA_TRAINING_STEPS" or "2000" -- The first half must fill the caches and the heap.
  local programs = { mxlua = { shell.mxlua }, ["lua5.4"] = table.move(stock_lua, 1, #stock_lua - 1, 1, {}) }
  local ways = { "eager generational", "eager incremental", "compiled generational", "compiled incremental" }

  for name, program in pairs(programs) do
    for _, way in ipairs(ways) do
      it(("holds memory flat in %s, %s"):format(name, way), function()
        local command = "OMP_NUM_THREADS=1 %s spec/support/long_training.lua %s %s"
        local early, late = output_of(command:format(shell.quote(program), steps, way)):match "(.-)\n(.*)"
        for kind, before in early:gmatch "(%a+) (%d+)" do
          -- The sanitizer sets freed memory aside.
          local growth = kind == "process" and sanitizer ~= "" and 0 or late:match(kind .. " (%d+)") - before
          assert.is_true(growth < 1024, ("%s grew by %d KB"):format(kind, growth))
        end
      end)
    end
  end
end)

describe("libmx", function()
  it("exports what the public headers declare, and nothing else", function()
    local headers = output_of "find ndarray ops autograd -path '*/include/*.h' -exec cat {} +"
    local declared = {}
    for name in headers:gmatch "\nMX_API [^(;]-([%w_]+)%(" do
      table.insert(declared, name)
    end
    local exported = symbols_of(shell.build .. "/libmx.so")
    table.sort(declared)
    table.sort(exported)
    assert.are.same(declared, exported)
  end)
end)

describe("the libraries", function()
  it("link neither Lua nor readline", function()
    for _, library in ipairs { module, shell.build .. "/libmx.so" } do
      local needed = output_of { "ldd", library }
      assert.is_nil(needed:find "liblua" or needed:find "libreadline", needed)
    end
  end)
end)

describe("closing the state right after a threaded product", function()
  local script = [[
    local mx = require "mx"
    mx.set_num_threads(4)
    for _, dtype in ipairs { "float32", "float64" } do
      local a = mx.nd.ones({ 300, 300 }, { dtype = dtype })
      assert(mx.nd.dot(a, a):item(300, 300) == 300)
    end
  ]]

  for name, command in pairs { mxlua = { shell.mxlua, "-" }, ["lua5.4"] = stock_lua } do
    it("is clean in " .. name, function()
      -- Workers are still in our code when Lua unloads it.
      local result = shell.run(command, script)
      assert.are.same({ status = 0, out = "", err = "" }, result)
    end)
  end
end)
