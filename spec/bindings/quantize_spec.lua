require("spec.support.assertions")
local mx = require("mx")
local shell = require("spec.support.shell")

local nd, nn = mx.nd, mx.nn
local ROUNDING = 4e-2 -- Of data, by the int8 kernels.

local Tied = nn.Block:extend("Tied")

function Tied:init()
  self.embed = nn.Embedding(11, 64)
  self.hidden = nn.Dense(24, { in_units = 64, flatten = false, activation = "tanh" })
  self.odd = nn.Dense(64, { in_units = 24, flatten = false })
  self.head = nn.Dense(11, { in_units = 64, flatten = false, use_bias = false })
  self.head.weight = self.embed.weight
end

function Tied:forward(ids) return self.head(self.odd(self.hidden(self.embed(ids)))) end

local function tied()
  mx.random.seed(1)
  return Tied():initialize(mx.init.Normal(0.2))
end

local function formats_of(net)
  local formats = {}
  for name, parameter in pairs(net:collect_params()) do formats[name] = parameter.format or nil end
  return formats
end

describe("nn.quantize", function()
  local ids = nd.array({ { 1, 10, 3 }, { 0, 4, 4 } }, { dtype = "int32" })

  for _, format in ipairs({ "q8_0", "q4_0" }) do
    it("gives what the rounded weights give, and keeps them shared, in " .. format, function()
      local net, floats = tied(), tied()
      for _, layer in ipairs({ floats.embed, floats.hidden }) do
        layer.weight:set_data(nd.contrib.dequantize_weight(nd.contrib.quantize_weight(layer.weight:data(), format),
          format))
      end
      assert.equal(net, nn.quantize(net, format))
      assert.same({ ["embed.weight"] = format, ["hidden.weight"] = format, ["head.weight"] = format }, formats_of(net))
      assert.equal(net.embed.weight, net.head.weight)
      assert.same({ 11, 64 }, net.head.weight.value_shape)
      assert.close(floats(ids), net(ids), ROUNDING)
      assert.close(floats(ids), nn.dequantize(net)(ids), 0)
    end)
  end

  it("takes a pattern, and leaves what is quantized already", function()
    local net = nn.quantize(nn.quantize(tied(), "q8_0", "embed"), "q4_0")
    assert.same({ ["embed.weight"] = "q8_0", ["hidden.weight"] = "q4_0", ["head.weight"] = "q8_0" }, formats_of(net))
    assert.truthy(tostring(net):find("weight (24, 64) q4_0", 1, true))
    assert.fails_with(function() nn.quantize(net, "q8_0", "odd") end, "multiple of 32", "'odd'")
    assert.fails_with(function() nn.quantize(net, "q4_k") end, "'q8_0' or 'q4_0'")
  end)

  it("leaves a weight that another kind of block shares", function()
    local net = tied()
    net.own = net.hidden.weight
    assert.is_false(nn.quantize(net, "q8_0").hidden.weight.format)
  end)

  it("changes nothing if a weight cannot be quantized", function()
    local net = tied()
    net.hidden.weight:data()[{ 1, 1 }] = 0 / 0
    assert.fails_with(function() nn.quantize(net, "q8_0") end, "'hidden.weight'", "NaN")
    assert.same({}, formats_of(net))
    assert.fails_with(function() nn.quantize(nn.Dense(3):initialize(), "q8_0") end, "until its shape is known")
  end)

  it("serves attention, with and without a memory", function()
    local layer = nn.quantize(nn.MultiHeadAttention(32, 2, { in_units = 32 }):initialize(), "q8_0")
    local x, memory = nd.random.normal({ shape = { 2, 3, 32 } }), nd.random.normal({ shape = { 2, 5, 32 } })
    local alone, across = layer(x), layer(x, memory)
    nn.dequantize(layer)
    assert.close(layer(x), alone, ROUNDING)
    assert.close(layer(x, memory), across, ROUNDING)
  end)

  it("lets the other parameters learn, through the quantized ones", function()
    local net, floats = nn.quantize(tied(), "q8_0"), nn.dequantize(nn.quantize(tied(), "q8_0"))
    local blocks = net.head.weight:data():copy()
    net:unfreeze()
    for _, one in ipairs({ net, floats }) do
      mx.autograd.record(function() return one(ids):sum() end):backward()
    end
    assert.close(floats.hidden.bias:grad(), net.hidden.bias:grad(), ROUNDING)
    mx.Trainer(net:collect_params(), "sgd"):step(1)
    assert.close(blocks, net.head.weight:data(), 0)
  end)

  it("remembers what was frozen", function()
    local net = tied():freeze("embed")
    net.hidden.weight.grad_req = "add"
    nn.dequantize(nn.quantize(net, "q4_0"))
    assert.same({ "null", "add" }, { net.embed.weight.grad_req, net.hidden.weight.grad_req })
    assert.equal("write", net:unfreeze().embed.weight.grad_req)
  end)

  it("follows casts and mixed precision, and is seen by plans", function()
    local net = tied():hybridize({ static = true })
    for _ = 1, 3 do net(ids) end
    local expected = nn.quantize(tied(), "q4_0")(ids)
    nn.quantize(net, "q4_0")
    for _ = 1, 3 do assert.close(expected, net(ids)) end
    finally(function() mx.amp.init("float32") end)
    mx.amp.init("bfloat16")
    assert.equal("bfloat16", net(ids).dtype)
    assert.close(expected, net(ids), 0.1)
    mx.amp.init("float32")
    local narrow = net:cast("bfloat16")(ids)
    assert.same({ "bfloat16", "uint8" }, { narrow.dtype, net.embed.weight.dtype })
    assert.close(expected, narrow, 0.1)
  end)

  it("rounds values that are set or initialized afterwards", function()
    local layer = nn.quantize(nn.Dense(2, { in_units = 32 }), "q4_0"):initialize("ones")
    assert.close(nd.ones({ 2, 32 }), layer.weight:dequantized())
    layer.weight:set_data(nd.full({ 2, 32 }, 4))
    assert.close({ { 128, 128 } }, layer(nd.ones({ 1, 32 })))
    assert.fails_with(function() layer.weight:set_data(nd.ones({ 2, 64 })) end, "(2, 32)", "(2, 64)")
  end)

  it("takes a file's blocks without a copy", function()
    local recorded, layer = nd.load("spec/fixtures/quantized.npz"), nn.Dense(5, { use_bias = false })
    assert.fails_with(function() layer.weight:set_quantized(recorded.q4_k_blocks, "q4_0") end, "q4_0", "18")
    layer.weight:set_quantized(recorded.q4_k_blocks, "q4_k")
    assert.equal(recorded.q4_k_blocks, layer.weight:data())
    assert.close(recorded.q4_k_values:sum({ axis = 1 }), layer(nd.ones({ 1, 512 }))[1], 1e-4)
    local other = nn.Embedding(5, 256)
    assert.fails_with(function() other.weight:set_quantized(recorded.q6_k_blocks, "q6_k") end, "(5, 256)", "(5, 512)")
  end)

  it("saves parameters that load only in the same format", function()
    local folder <close> = shell.scratch()
    local net, path, floats = nn.quantize(tied(), "q4_0"), folder("q.safetensors"), folder("f.safetensors")
    net:save_parameters(path)
    tied():save_parameters(floats)
    assert.close(net(ids), nn.quantize(Tied(), "q4_0"):load_parameters(path)(ids), 0)
    local converting = { cast_dtype = true }
    assert.fails_with(function() Tied():load_parameters(path, converting) end, "call nn.quantize")
    assert.fails_with(function() nn.quantize(Tied(), "q8_0"):load_parameters(path) end, "(11, 64) q8_0")
    assert.fails_with(function() net:load_parameters(floats, converting) end, "load floats before nn.quantize")
  end)

  it("is exported as it is to .mxlua, as floats to ONNX, and not to MXNet", function()
    local folder <close> = shell.scratch()
    local net = nn.quantize(tied(), "q8_0")
    local expected = net(ids)
    net:export(folder("net.mxlua"))
    assert.close(expected, nn.SymbolBlock.imports(folder("net.mxlua"))(ids), 0)
    mx.onnx.export_model(net, nil, { data = { -1, 3 } }, folder("net.onnx"))
    assert.fails_with(function() net:export(folder("net")) end, "MXNet", "nn.dequantize")
    assert.fails_with(function() net(mx.sym.var("data")):save(folder("net.json")) end, "MXNet has no such operator")
  end)
end)
