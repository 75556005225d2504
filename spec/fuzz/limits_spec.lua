-- The limits of docs/limits.md that only a bomb or a false header meets. The rest are in each format's own spec.
require "spec.support.assertions"
local mx = require "mx"
local shell = require "spec.support.shell"

local nd, sym = mx.nd, mx.sym

local function gzip(bytes) return shell.run({ "gzip" }, bytes).out end

describe("a small file that claims to be a large one", function()
  local scratch

  before_each(function()
    scratch = shell.scratch()
    collectgarbage()
    mx.memory.set_limit(mx.memory.stats().live + (160 << 20))
  end)

  after_each(function()
    local _ <close> = scratch
    mx.memory.set_limit(0)
  end)

  local function refuses(read, bytes, ...)
    local path = shell.write(scratch "bomb", bytes)
    assert.fails_with(function() read(path) end, path, ...)
  end

  it("is refused as gzipped text, long before its 16 GiB are unpacked", function()
    refuses(mx.io.read_csv, gzip(("1,1\n"):rep(1 << 18)):rep(1 << 14), "over 256 MiB and over 100 times its size")
  end)

  it("is refused as gzipped IDX at the first byte past what its header says", function()
    local zeros = gzip(("\0"):rep(1 << 20)):rep(1 << 12)
    refuses(mx.io.read_idx, gzip((">I4I4"):pack(0x801, 5)) .. zeros, "end after 13 bytes, but more follow")
  end)

  it("is refused as CSV whose header is wide and whose rows are many but short", function()
    local function read(path) return mx.io.read_csv(path, { separator = ",", header = true }) end
    refuses(read, ("a,"):rep(9999) .. "a\n" .. ("1\n"):rep(100000), "line 2: expected 10000 cells, got 1")
  end)

  it("is refused as csr matrices of zeros, whose rows count together", function()
    local function zeros(rows)
      return ("<I4i4 i4i8 i4i8i8 i4i4i4 i4i4i8 i4i4i8"):pack(0xF993FAC9, 2, 1, 0, 2, rows, 1, 1, 0, 0, 6, 1, 0, 6, 1, 0)
    end
    local function file_of(...)
      return ("<I8I8I8"):pack(0x112, 0, select("#", ...)) .. table.concat { ... } .. ("<I8"):pack(0)
    end
    assert.close({ { 0 }, { 0 } }, nd.load(shell.write(scratch "zeros", file_of(zeros(2))))[1]:tostype "default")
    refuses(nd.load, file_of(zeros(2), zeros((1 << 24) - 1)), "array 2 of 2", "16777216 rows in all, got 16777217")
  end)

  it("is refused as a graph whose nodes have many outputs", function()
    local split = ',{"op": "split", "name": "s", "attrs": {"num_outputs": "65536"}, "inputs": [[0, 0]]}'
    local function graph(splits)
      return ('{"nodes": [{"op": "null", "name": "x", "inputs": []}%s], "heads": [[1, 0]]}'):format(split:rep(splits))
    end
    assert.are.equal(1, #sym.load_json(graph(1)))
    refuses(sym.load, graph(250), "node 5", "more outputs")
  end)

  it("is refused as JSON that nests without end", function()
    local nested = '{"a":' .. ("["):rep(1000000)
    refuses(sym.load, nested, "maximum parsing depth")
    refuses(nd.load, ("<s8"):pack(nested), "maximum parsing depth")
  end)

  it("is refused as a checkpoint that uses one array many times", function()
    local path = scratch "run"
    mx.checkpoint.save(path, { a = "\xff", b = "\xff" })
    local arrays = nd.load(path)
    local manifest = string.char(table.unpack(arrays.manifest:totable())):gsub('"text":"b"', '"text":"a"')
    arrays.manifest = nd.array({ manifest:byte(1, -1) }, { dtype = "uint8" })
    nd.save(path, arrays)
    assert.fails_with(function() mx.checkpoint.load(path) end, path, "is damaged")
  end)
end)
