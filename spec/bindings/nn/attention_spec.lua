require "spec.support.assertions"
local decomposed = require "spec.support.ops.decomposed"
local defer = require "mx.internal.defer"
local mx = require "mx"
local nd, nn, autograd = mx.nd, mx.nn, mx.autograd

local function normal(...) return nd.random.normal { shape = { ... } } end
local function coin(...) return nd._greater_scalar(normal(...), 0) end

-- Runs `fn` with attention as it is exported, in operators that are held to MXNet.
local function spelt_out(fn, ...)
  local contrib, by_name = nd.contrib, require "mx.internal.attention"
  local attention, self_attention = contrib.attention, contrib.self_attention
  local _ <close> = defer(function() contrib.attention, contrib.self_attention = attention, self_attention end)
  for _, name in ipairs { "attention", "self_attention" } do
    contrib[name] = by_name(name,
      decomposed("_contrib_" .. name))
  end
  return fn(...)
end

local function assert_agree(fn, ...)
  local fused = { fn(...) }
  for i, expected in ipairs { spelt_out(fn, ...) } do assert.close(expected, fused[i], 2e-4) end
end

local function train(layer, head, x, ...)
  local rest = { ... }
  x:attach_grad()
  local y = autograd.record(function() return layer(x, table.unpack(rest)) end)
  y:backward(head)
  return y, x.grad:copy(), layer.qkv.weight:grad():copy(), layer.qkv.bias:grad():copy()
end

describe("nn.MultiHeadAttention", function()
  before_each(function() mx.random.seed(1) end)

  it("hides the future from an exported bfloat16 graph, past the positions that bfloat16 counts", function()
    local layer = nn.MultiHeadAttention(1, 1, { causal = true, use_bias = false }):initialize "ones"
    local x = nd.zeros { 1, 258, 1 }
    x[{ 1, 258 }] = 100
    layer(x)
    assert.equal(0, spelt_out(layer:cast "bfloat16", x:astype "bfloat16"):item(1, 257, 1))
  end)

  it("exports lengths as an input, and wants them in an array", function()
    local layer, x = nn.MultiHeadAttention(2, 1):initialize(), normal(2, 3, 2)
    layer(x, { valid_length = nd.array { 1, 2 } })
    local scratch <close> = require("spec.support.shell").scratch()
    layer:export(scratch "net")
    local loaded = nn.SymbolBlock.imports(scratch "net-symbol.json", { "data0", "data1" }, scratch "net-0000.params")
    assert.close(layer(x), loaded(x, nd.array { 3, 3 }))
    assert.fails_with(function() layer(x, { valid_length = { 1, 2 } }) end, "expected an array as 'valid_length'")
  end)

  it("stays fused in a traced graph, until that is saved for MXNet", function()
    local layer, x = nn.MultiHeadAttention(2, 1, { causal = true }):initialize(), normal(2, 3, 2)
    local symbol = require("mx.nn.export").trace(layer, { { shape = x.shape, dtype = x.dtype }, n = 1 })
    assert.matches("_contrib_self_attention", mx.graph.new(symbol):ir())
    assert.is_nil(symbol:tojson():find '"op": "_contrib_self_attention"')
  end)

  it("has two dense layers, the first with rows for queries, keys and then values", function()
    local layer, names = nn.MultiHeadAttention(1, 1, { use_bias = false }), {}
    for name in pairs(layer:collect_params()) do names[#names + 1] = name end
    assert.same({ "qkv.weight", "out.weight" }, names)
    layer.out.weight:set_data { { 2 } }
    -- Queries 1 and 0, keys 0 and log 3, values 4 and 12: weights 1/4 and 3/4, and then a half each.
    local x = nd.array { { { 1, 0 }, { 0, 1 } } }
    layer.qkv.weight:set_data { { 1, 0 }, { 0, math.log(3) }, { 4, 12 } }
    assert.close({ { { 20 }, { 16 } } }, layer(x))
  end)

  for _, causal in ipairs { false, true } do
    it(("is what it is spelt out as, over several tiles, with causal = %s"):format(causal), function()
      local layer = nn.MultiHeadAttention(12, 3, { causal = causal }):initialize "xavier"
      local head, x, memory = normal(2, 133, 12), normal(2, 133, 5) * 3, normal(2, 261, 5) * 3
      assert_agree(train, layer, head, x)
      assert_agree(train, layer, head, x, { mask = coin(133, 133) })
      assert_agree(train, layer, head, x, { valid_length = nd.array { 0, 130 } })
      assert_agree(train, layer, head, x, memory)
      assert_agree(train, layer, head, x, memory, { mask = coin(2, 1, 261):astype "bool" })
      assert_agree(train, layer, head, x, memory, { mask = coin(2, 133, 261) })
    end)
  end

  it("is so with grouped keys, a window, a scale, a key mask and a bias, which gets its gradient", function()
    local layer = nn.MultiHeadAttention(12, 6, { kv_heads = 2, window = 140, scale = 0.3 }):initialize "xavier"
    local head, x, memory, shown = normal(2, 70, 12), normal(2, 70, 5) * 3, normal(2, 200, 5) * 3, coin(2, 200)
    shown[{ 2, { 150, 200 } }] = 0
    for _, shape in ipairs { { 6, 70, 200 }, { 2, 1, 1, 200 } } do
      local bias = normal(table.unpack(shape))
      bias:attach_grad()
      assert_agree(function()
        local results = { train(layer, head, x, memory, { key_mask = shown, bias = bias }) }
        return bias.grad:copy(), table.unpack(results)
      end)
    end
    assert.same({ 20, 5 }, layer.qkv.weight.shape)
    assert_agree(train, layer, head, x, { key_mask = coin(2, 70) })
  end)

  it("drops weights only in training", function()
    local layer, plain = nn.MultiHeadAttention(4, 2, { dropout = 1 }), nn.MultiHeadAttention(4, 2):initialize()
    layer.qkv, layer.out = plain.qkv, plain.out
    local x = normal(2, 5, 4)
    assert.close(plain(x), layer(x))
    assert.close(x:zeros_like(), autograd.record(function() return layer(x) end))
  end)

  it("has second derivatives", function()
    local layer, x = nn.MultiHeadAttention(4, 2, { causal = true }):initialize "xavier", normal(2, 5, 4)
    assert_agree(function()
      x:attach_grad()
      autograd.record(function()
        local y = layer(x, { valid_length = nd.array { 3, 0 } })
        return autograd.grad(y * y, { x }, { create_graph = true })[1] ^ 2
      end):backward()
      return x.grad:copy()
    end)
  end)

  it("attends to zeros when there is no key, and passes NaN on when there is one", function()
    local queries, none = nd.array { { { 1 }, { 0 / 0 } } }, nd.zeros { 1, 0, 1 }
    assert.close({ { { 0 }, { 0 } } }, nd._contrib_attention(queries, none, none, { heads = 1 }))
    local y = nd._contrib_attention(queries, nd.ones { 1, 3, 1 }, nd.ones { 1, 3, 1 }, { heads = 1 }):totable()[1]
    assert.near(1, y[1][1], 1e-6)
    assert.is_true(y[2][1] ~= y[2][1])
  end)

  it("says what was wrong with a call", function()
    local layer, x = nn.MultiHeadAttention(4, 2):initialize(), nd.ones { 2, 3, 4 }
    assert.fails_with(function() nn.MultiHeadAttention(5, 2) end, "2 heads cannot share 5 units")
    assert.fails_with(function() nn.MultiHeadAttention(4, 4, { kv_heads = 3 }) end, "divides the 4 heads, got 3")
    assert.fails_with(function() layer(x, { mask = x, key_mask = x }) end, "'mask' or 'key_mask', got both")
    assert.fails_with(function() layer(x, { bias = x }) end,
      "(batch, heads, queries, keys) = (2, 2, 3, 3), got (2, 3, 4)")
    assert.fails_with(function() layer(nd.ones { 3, 4 }) end, "(batch, time, units), got (3, 4)")
    assert.fails_with(function() layer(x, { maks = x }) end, "did you mean 'mask'?")
    assert.fails_with(function() layer(x, { mask = nd.ones { 2, 3 } }) end, "broadcasts to (2, 3, 3), got (2, 3)")
    assert.fails_with(function() layer(x, { valid_length = nd.array { 1, 4 } }) end, "lengths from 0 to 3, got 4")
    assert.fails_with(function() layer(x, nd.ones { 2, 3, 5 }) end, "qkv.weight", "(12, 4), got (12, 5)")
  end)
end)
