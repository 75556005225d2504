-- The patterns that mx.onnx.load puts on fused kernels. Each is compared with its own nodes, run as they are written.
require "spec.support.assertions"
local model = require "spec.support.onnx_model"
local mx = require "mx"
local patterns = require "mx.onnx.load.patterns"

local nd = mx.nd

local function normal(...) return nd.random.normal { shape = { ... } } end

-- Statements such as `d = Sub x 0.5 axis:1`, in which a number is a constant. The last one gives the output.
local function parse(text, inputs, initializers)
  local graph = { inputs = inputs, initializers = initializers or {}, nodes = {} }
  for output, op, rest in text:gmatch "(%w+) = (%w+)([^;]*)" do
    local node = { op, {}, { output } }
    for word in rest:gmatch "%S+" do
      local name, value = word:match "(.*):(.*)"
      local number = tonumber(word) or word == "-inf" and -math.huge
      if name then node[name] = load("return " .. value)() else table.insert(node[2], word) end
      graph.initializers[word] = number and nd.array(number + 0.0) or graph.initializers[word]
    end
    graph.outputs, graph.nodes[#graph.nodes + 1] = { output }, node
  end
  return graph
end

local function load_unfused(graph)
  local all = { table.unpack(patterns) }
  for i in ipairs(all) do patterns[i] = nil end
  local _, net = pcall(model.load, graph)
  table.move(all, 1, #all, 1, patterns)
  return net
end

local function gradients(net, inputs)
  local first = inputs[1]:copy()
  first:attach_grad()
  mx.autograd.record(function() return net(first, table.unpack(inputs, 2)):sin() end):backward()
  local all = { first.grad }
  for name, parameter in pairs(net:collect_params()) do all[name] = parameter:grad() end
  return all
end

---@return boolean is_fused Whether the kernel ran.
local function check(kernel, graph, ...)
  local net, plain, has_run = model.load(graph), load_unfused(graph), false
  mx.profiler.start()
  local result = net(...)
  mx.profiler.stop()
  for _, row in ipairs(mx.profiler.stats()) do has_run = has_run or row.name:find(kernel) ~= nil end
  mx.profiler.reset()
  assert.close(plain(...), result, 2e-5)
  assert.close(result, net(...))
  local ours = gradients(net, { ... })
  for key, expected in pairs(result:eq(result):min():item() == 1 and gradients(plain, { ... }) or {}) do
    assert.close(expected, ours[key], 1e-4)
  end
  return has_run
end

describe("mx.onnx.load fuses", function()
  before_each(function() mx.random.seed(1) end)

  it("GELU in both forms and any order, SiLU and hard swish, but nothing that is merely like them", function()
    local erf = "s = Div x 1.4142135; e = Erf s; g = Add e 1; "
    local tanh = "c = Mul p 0.044715; t = Add x c; s = Mul 0.7978846 t; e = Tanh s; g = Add 1 e; "
    for text, is_fused in pairs {
      [erf .. "a = Mul x g; y = Mul a 0.5"] = true,
      [erf .. "a = Mul x 0.5; y = Mul a g"] = true,
      [erf .. "a = Mul 0.5 g; y = Mul x a"] = true,
      ["p = Pow x 3; " .. tanh .. "a = Mul x 0.5; y = Mul a g"] = true,
      ["q = Mul x x; p = Mul x q; " .. tanh .. "a = Mul x g; y = Div a 2"] = true,
      [erf .. "a = Mul x g; y = Mul a 0.501"] = false,
      [erf .. "a = Mul s g; y = Mul a 0.5"] = false,
      ["p = Pow x 2; " .. tanh .. "a = Mul x 0.5; y = Mul a g"] = false,
    } do
      assert.equal(is_fused, check("LeakyReLU", parse(text, { "x" }), normal(3, 4)), text)
    end
    assert.is_true(check("silu", parse("s = Sigmoid x; y = Mul s x", { "x" }), normal(3)))
    assert.is_true(check("hard_swish", parse("s = HardSigmoid x alpha:1/6; y = Mul x s", { "x" }), normal(9) * 3))
    assert.is_false(check("hard_swish", parse("s = HardSigmoid x; y = Mul x s", { "x" }), normal(9) * 3))
  end)

  it("LayerNorm and RMSNorm over the last axis only", function()
    local function norm(kernel, text, axis, gamma)
      local root = "q = Pow d 2; v = ReduceMean q AXES; e = Add v 1e-3; r = Sqrt e; "
      text = text:gsub("ROOT", root):gsub("AXES", ("axes:{%d}"):format(axis))
      return check(kernel, parse(text, { "x" }, { w = gamma or normal(4), b = normal(4) }), normal(4, 4))
    end
    local layer = "m = ReduceMean x AXES; d = Sub x m; ROOT n = Div d r"
    assert.is_true(norm("LayerNorm", layer, 1))
    assert.is_true(norm("LayerNorm", layer .. "; s = Mul n w; y = Add b s", -1))
    assert.is_true(norm("LayerNorm", layer .. "; y = Mul n w", -1, normal(4, 1)))
    assert.is_false(norm("LayerNorm", layer .. "; s = Mul n w; y = Add b s", 0))
    assert.is_true(norm("rms_norm", "d = Neg x; ROOT i = Div 1 r; n = Mul d i; c = Cast n to:1; y = Mul w c", -1))
    assert.is_false(norm("rms_norm", "d = Neg x; ROOT n = Div x r", -1))
  end)

  describe("attention", function()
    local HEADS = "a = Transpose q perm:{0,2,1,3}; b = Transpose k perm:{0,2,3,1}; c = Transpose v perm:{0,2,1,3}; "
    local END = "o = MatMul w c; y = Transpose o perm:{0,2,1,3}"
    local ADDED = HEADS .. "p = MatMul a b; d = Div p 1.5; s = Add mask d; w = Softmax s; "

    local function attends(text, mask, kv_heads)
      local graph = parse(text, { "q", "k", "v", "mask" })
      local k, v = normal(2, 5, kv_heads or 2, 4), normal(2, 5, kv_heads or 2, 6)
      return check("attention", graph, normal(2, 3, 2, 4), k, v, mask or normal(5))
    end

    local function hiding(value)
      local mask = nd.zeros { 2, 1, 3, 5 }
      mask[{ 1, 1, 2 }], mask[{ 2, 1, {}, { 4, 5 } }] = value, value
      return mask
    end

    it("with its scales, masks and transposes wherever they are", function()
      assert.is_true(attends(ADDED .. END))
      assert.is_true(attends(ADDED .. "y = MatMul w c", normal(2, 2, 3, 5)))
      assert.is_true(attends(HEADS .. "e = Mul a 0.7; f = Mul 0.7 b; s = MatMul e f; w = Softmax s axis:3; " .. END))
      local filled = HEADS .. "p = MatMul a b; s = Where mask p -1e38; w = Softmax s; "
      assert.is_true(attends(filled .. END, hiding(1):eq(0)))
      local flat = parse("t = Transpose k perm:{0,2,1}; p = MatMul q t; s = Add p m; w = Softmax s; y = MatMul w k",
        { "q", "k", "m" })
      assert.is_true(check("attention", flat, normal(2, 3, 4), normal(2, 5, 4), normal(2, 1, 5)))
    end)

    it("and gives the specification's answer for a query that sees no key", function()
      assert.is_true(attends(ADDED .. END, hiding(-3.4028234e38)))
      assert.is_true(attends(ADDED .. END, hiding(-math.huge)))
      local guarded = parse(ADDED .. "n = IsNaN w; g = Where n 0 w; y = MatMul g c", { "q", "k", "v", "mask" })
      local inputs = { normal(2, 3, 2, 4), normal(2, 5, 2, 4), normal(2, 5, 2, 4), hiding(-math.huge) }
      assert.close(load_unfused(guarded)(table.unpack(inputs)), model.load(guarded)(table.unpack(inputs)))
    end)

    it("but not where the kernel would compute something else", function()
      assert.is_false(attends(ADDED .. END, nil, 1))
      assert.is_false(attends(ADDED:gsub("Softmax s", "%0 axis:2") .. END))
      assert.is_false(attends(HEADS .. "p = MatMul a b; d = Add p mask; s = Div d 2; w = Softmax s; " .. END))
      assert.is_false(attends(HEADS .. "p = MatMul a b; s = Where mask p -2; w = Softmax s; " .. END, hiding(1):eq(0)))
    end)
  end)
end)
