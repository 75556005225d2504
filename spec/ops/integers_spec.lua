-- Results of integers and bools that their own dtype cannot hold.
require "spec.support.assertions"
local mx = require "mx"
local shell = require "spec.support.shell"
local nd, nn, sym = mx.nd, mx.nn, mx.sym

local INTEGERS = { "bool", "uint8", "int8", "int32", "int64" }
local BIG = (1 << 60) + 1

local function typed(x) return { x.dtype, x:reshape { -1 }:item(-1) } end
local function int64(values) return nd.array(values, { dtype = "int64" }) end

-- 300 ones and 100 zeros.
local function flags(dtype) return nd.arange(400):lt(300):reshape { 2, 200 }:astype(dtype) end

local function pool(kind)
  local settings = { kernel = { 400 }, pool_type = kind, p_value = 2 }
  return function(F, x) return F.Pooling(x:reshape { 1, 1, 400 }, settings) end
end

local ROOT = nd.array { math.sqrt(300) }:item()
local REDUCTIONS = {
  sum = { "int64", 300, function(F, x) return F.sum(x) end },
  ["sum of a comparison"] = { "int64", 300, function(_, x) return x:eq(x:ones_like()):sum() end },
  nansum = { "int64", 300, function(F, x) return F.nansum(x) end },
  cumsum = { "int64", 300, function(F, x) return F.cumsum(x) end },
  _square_sum = { "int64", 300, function(F, x) return F._square_sum(x) end },
  mean = { "float32", 0.75, function(F, x) return F.mean(x) end },
  norm = { "float32", ROOT, function(F, x) return F.norm(x) end },
  variance = { "float32", 0.75 * 0.25, function(F, x) return F.moments(x)[2] end },
  ["sum pooling"] = { "int64", 300, pool "sum" },
  ["average pooling"] = { "float32", 0.75, pool "avg" },
  ["lp pooling"] = { "float32", ROOT, pool "lp" },
}

local function evaluate(symbol, x)
  local executor <close> = symbol:bind(mx.cpu(), { data = x })
  return executor:forward()[1]:copy()
end

describe("of any integer dtype,", function()
  for name, case in pairs(REDUCTIONS) do
    local expected, reduce = { case[1], case[2] }, case[3]
    it(("%s is %s, in arrays, plans, symbols and saved graphs"):format(name, case[1]), function()
      for _, dtype in ipairs(INTEGERS) do
        local x = flags(dtype)
        assert.same(expected, typed(reduce(nd, x)))
        assert.same(expected, typed(mx.compile(function(input) return reduce(nd, input) end)(x)))
        local untyped = reduce(sym, sym.var "data")
        assert.same(expected, typed(evaluate(untyped, x)))
        assert.same(expected, typed(evaluate(sym.load_json(untyped:tojson()), x)))
        local in_mxnets_terms = reduce(sym, sym.var("data", { dtype = dtype })):tojson()
        assert.is_nil(in_mxnets_terms:find "promote")
        assert.same(expected, typed(evaluate(sym.load_json(in_mxnets_terms), x)))
      end
    end)
  end

  it("sparse arrays reduce as dense ones do", function()
    for _, stype in ipairs { "csr", "row_sparse" } do
      for _, dtype in ipairs(INTEGERS) do
        local x = flags(dtype):tostype(stype)
        for _, name in ipairs { "sum", "mean", "norm", "_square_sum" } do
          assert.same({ table.unpack(REDUCTIONS[name], 1, 2) }, typed(nd[name](x)))
        end
        assert.same({ 200, 100 }, x:sum(1):totable())
        assert.same({ 1, 0.5 }, x:mean(1):totable())
      end
      assert.equal(BIG + 1, int64 { { BIG, 0, 1 } }:tostype(stype):sum():item())
    end
  end)
end)

describe("a reduction of integers", function()
  it("multiplies in int64", function()
    local x = nd.full({ 5 }, 200, { dtype = "uint8" })
    assert.same({ "int64", 320000000000 }, typed(x:prod()))
    assert.same({ "int64", 320000000000 }, typed(x:nanprod()))
  end)

  it("takes a mean whose sum would overflow, and the variance of large values", function()
    assert.equal(2.0 ^ 62, int64 { 1 << 62, 1 << 62, 1 << 62 }:mean():item())
    assert.equal(1.25, nd.moments(nd.arange(4, { dtype = "int32" }) + (1 << 30))[2]:item())
  end)

  it("averages windows without truncating", function()
    local image = nd.array({ { { 255, 254, 0, 1 } } }, { dtype = "uint8" })
    assert.same({ { { 254.5, 127, 0.5 } } }, nd.Pooling(image, { kernel = { 2 }, pool_type = "avg" }):totable())
  end)

  it("gives a gradient in the input's dtype", function()
    local x = nd.array { 1, 2 }
    x:attach_grad()
    mx.autograd.record(function() return x:astype "int32":sum() + x:astype "uint8":mean() * 4 end):backward()
    assert.same({ 3, 3 }, x.grad:totable())
  end)

  it("keeps MXNet's result in MXNet's graph, also when that is saved again", function()
    local graph = sym.load_json [=[{"nodes": [{"op": "null", "name": "data", "inputs": []},
      {"op": "sum", "name": "total", "inputs": [[0, 0]]}], "heads": [[1, 0]]}]=]
    assert.same({ "uint8", 44 }, typed(evaluate(graph, flags "uint8")))
    assert.same({ "uint8", 44 }, typed(nn.SymbolBlock(graph, sym.var "data")(flags "uint8")))
    assert.is_nil(graph:tojson():find "promote")
    assert.same({ "uint8", 44 }, typed(flags "uint8":sum { promote = false }))
  end)

  it("is exported with casts that MXNet understands", function()
    local folder <close> = shell.scratch()
    local net = nn.Lambda(function(x) return x:sum() + x:mean() end)
    net(flags "uint8")
    net:export(folder "net")
    assert.is_nil(shell.read(folder "net-symbol.json"):find "promote")
    assert.same({ "float32", 300.75 }, typed(evaluate(sym.load(folder "net-symbol.json"), flags "uint8")))
  end)
end)

describe("an integer past 2^53", function()
  it("is rounded to itself", function()
    for _, name in ipairs { "ceil", "floor", "trunc", "fix", "round", "rint" } do
      assert.same({ BIG, -BIG }, nd[name](int64 { BIG, -BIG }):totable())
    end
  end)

  it("is exact as a scalar, an end of a range, or a value of one_hot", function()
    assert.equal(BIG + 2, (int64 { 2 } + BIG):item())
    assert.equal(BIG, int64 { BIG + 1 }:clip(0, BIG):item())
    assert.same({ BIG, BIG + 2, BIG + 4 }, nd.arange(BIG, BIG + 5, 2, { dtype = "int64" }):totable())
    assert.same({ BIG, BIG - 2 }, nd.arange(BIG, BIG - 4, -2, { dtype = "int64" }):totable())
    local settings = { depth = 2, on_value = BIG, off_value = -BIG, dtype = "int64" }
    assert.same({ { -BIG, BIG } }, nd.one_hot(nd.array { 1 }, settings):totable())
  end)
end)

describe("a position", function()
  it("that its dtype would round or wrap is an error that names `dtype`", function()
    for dtype, length in pairs { uint8 = 300, bfloat16 = 300, float16 = 3000 } do
      local x = nd.arange(length):eq(length - 1):astype(dtype)
      assert.fails_with(function() return x:argmax() end, "argmax", "dtype")
      assert.fails_with(function() return x:topk { dtype = dtype } end, "topk", "dtype")
      assert.fails_with(function() return x:argsort { dtype = dtype } end, "argsort", "dtype")
      assert.equal(length - 1, x:topk():item())
    end
    local long <close> = nd.zeros((1 << 24) + 2, { dtype = "uint8" })
    long[-1] = 1
    assert.fails_with(function() return long:argmax { dtype = "float32" } end, "16777217", "dtype")
  end)
end)
