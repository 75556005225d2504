local shell = require "spec.support.shell"

local function output_under(settings, program)
  local command = { "env", "-u", "OMP_NUM_THREADS", "-u", "OMP_THREAD_LIMIT", table.unpack(settings) }
  table.move({ shell.mxlua, "-e", program }, 1, 3, #command + 1, command)
  local result = shell.run(command)
  assert.equal("", result.err)
  return result.out
end

local function default_count(...) return tonumber(output_under({ ... }, "io.write(mx.num_threads())")) end

describe("the number of threads", function()
  it("is OMP_NUM_THREADS, or the first of a list", function()
    assert.equal(5, default_count "OMP_NUM_THREADS=5")
    assert.equal(7, default_count "OMP_NUM_THREADS= 7 ,2,1")
  end)

  it("ignores a setting that is no count", function()
    local usual = default_count()
    for _, text in ipairs { "", "0", "-3", "many", "77 threads" } do
      assert.equal(usual, default_count("OMP_NUM_THREADS=" .. text))
    end
  end)

  it("is capped by OMP_THREAD_LIMIT", function()
    assert.equal("3", output_under({ "OMP_THREAD_LIMIT=3" }, "mx.set_num_threads(8) io.write(mx.num_threads())"))
  end)

  it("is all that the process has, once OpenBLAS is at work", function()
    assert.equal("200 3", output_under({ "OMP_NUM_THREADS=3" }, [[
      local square = mx.nd.ones({ 200, 200 }, { dtype = "float64" })
      local least = mx.nd.dot(square, square):min():item()
      io.write(("%d %s"):format(least, io.open "/proc/self/status":read "a":match "Threads:%s*(%d+)"))
    ]]))
  end)
end)

describe("a float64 product", function()
  local mx = require "mx"
  local nd = mx.nd

  -- Small whole numbers, so that every sum is exact in float32, whose kernels are our own.
  local function matrix(rows, columns) return nd.floor(nd.random.uniform(-4, 4, { rows, columns })) end

  it("is right however it is cut among threads", function()
    local before = mx.num_threads()
    finally(function() mx.set_num_threads(before) end)
    for case = 0, 15 do
      mx.set_num_threads(2 + case % 3)
      local m, n = table.unpack(case & 4 == 0 and { 197, 53 } or { 53, 197 })
      local turns = { transpose_a = case & 1 ~= 0, transpose_b = case & 2 ~= 0 }
      local a = turns.transpose_a and matrix(61, m) or matrix(m, 61)
      local b = turns.transpose_b and matrix(n, 61) or matrix(61, n)
      local wide = nd.dot(a:astype "float64", b:astype "float64", turns)
      assert.equal(0, nd.abs(wide - nd.dot(a, b, turns):astype "float64"):max():item())
    end
  end)
end)
