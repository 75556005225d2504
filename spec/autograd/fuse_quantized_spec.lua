-- FuseQuantized against the eager operators. Scales are powers of 2, so float32 is exact and the two must be equal.
local kernels = require "spec.support.kernels"
local mx = require "mx"
local nd, contrib = mx.nd, mx.nd.contrib

local function integers(shape, dtype, reach)
  local low = dtype == "uint8" and 0 or -(reach or 128)
  return nd.random.randint(low, low + 2 * (reach or 128), { shape = shape }):astype(dtype)
end

local function form(scale, zero_point, dtype)
  return { nd.array(scale, { dtype = "float32" }), nd.array(zero_point, { dtype = dtype or "uint8" }) }
end

local function reals(x, f) return contrib.dequantize_linear(x, f[1], f[2]) end
local function bytes(x, f) return contrib.quantize_linear(x, f[1], f[2]) end

local INPUT, WIDE, SIGNED, WEIGHT = form(1 / 16, 120), form(0.5, 100), form(0.25, -7, "int8"), form(1 / 64, 0, "int8")

---A layer with a scale for each filter, on reals.
local function layer(shape, options, dtype)
  local column = { shape[1], 1, 1, 1, 1 }
  local scales = (2 ^ nd.random.randint(-7, -4, { shape = { table.unpack(column, 1, #shape) } }):astype "float32")
  local weight, zero = integers(shape, dtype or "int8"), nd.array(dtype and 131 or 0, { dtype = dtype or "int8" })
  local bias = integers({ shape[1] }, "int8", 8):astype "float32"
  options[options.kernel and "num_filter" or "num_hidden"] = shape[1]
  return function(x)
    return nd[options.kernel and "Convolution" or "FullyConnected"](x, reals(weight, { scales, zero }), bias, options)
  end
end

local function image_layer(filters) return layer({ filters or 5, 5, 3, 3 }, { kernel = { 3, 3 }, pad = { 1, 1 } }) end

describe("FuseQuantized", function()
  ---`expected` lists every operator that runs once the weights are packed.
  local function runs(what, expected, shape, fn)
    it(what, function()
      local compiled = mx.compile(fn)
      compiled(integers(shape, "uint8"))
      local x = integers(shape, "uint8")
      local counts, y = kernels(compiled, x)
      assert.same(fn(x):totable(), y:totable())
      assert.same(expected, counts)
    end)
  end

  local IMAGE, conv, other = { 2, 5, 6, 7 }, image_layer(), image_layer()
  local ONE, TWO = { _int8_layer = 1 }, { _int8_layer = 2 }

  runs("gives floats from a layer", ONE, IMAGE, function(x) return conv(reals(x, INPUT)) end)
  runs("keeps bytes between layers", TWO, IMAGE, function(x)
    return bytes(other(reals(bytes(conv(reals(x, INPUT)):clip(0, 6), SIGNED), SIGNED)):relu(), WIDE)
  end)
  runs("adds a residual after rounding", ONE, IMAGE, function(x)
    return bytes((reals(x, INPUT) + reals(bytes(conv(reals(x, INPUT)), WIDE), WIDE)):relu(), SIGNED)
  end)
  it("does not take bytes that are read in another form for a layer's rounding", function()
    local function fn(x)
      return reals(x, WIDE) + reals(bytes(reals(bytes(conv(reals(x, INPUT)), WIDE), INPUT), INPUT), INPUT)
    end
    local compiled, x = mx.compile(fn), integers(IMAGE, "uint8")
    for _ = 1, 2 do assert.same(fn(x):totable(), compiled(x):totable()) end
  end)
  runs("adds a residual of floats", TWO, IMAGE, function(x) return conv(reals(x, INPUT)) + other(reals(x, INPUT)) end)
  runs("makes one table of a chain of functions", ONE, IMAGE, function(x)
    local y = reals(bytes(conv(reals(x, INPUT)), SIGNED), SIGNED)
    return bytes(y * reals(bytes(y:sigmoid(), INPUT), INPUT) + 1, WIDE)
  end)
  runs("looks up bytes that no layer made", { _int8_look_up = 1 }, IMAGE, function(x)
    return bytes(reals(x, INPUT):tanh() * 20, SIGNED)
  end)
  local WHOLE = form(0.125, 3, "int32")
  runs("rounds to int32 on the way", ONE, IMAGE, function(x)
    return bytes(reals(bytes(conv(reals(x, INPUT)), WHOLE), WHOLE), WIDE)
  end)
  runs("joins bytes", { _int8_layer = 1, _int8_look_up = 1, Concat = 1 }, IMAGE, function(x)
    return bytes(nd.concat({ conv(reals(x, INPUT)), reals(x, INPUT), reals(x, WIDE) }, { dim = 1 }), WIDE)
  end)
  for name, f in pairs { positive = INPUT, negative = form(-0.5, 9) } do
    runs(("pools bytes with a %s scale"):format(name), { _int8_max_pooling = 1 }, IMAGE, function(x)
      local options = { kernel = { 3, 2 }, stride = { 2, 2 }, pad = { 1, 0 }, pooling_convention = "full" }
      return bytes(nd.Pooling(reals(x, f), options), f)
    end)
  end

  local dense, line = layer({ 9, 210 }, {}, "uint8"), layer({ 4, 2, 3 }, { kernel = { 3 }, num_group = 2, pad = { 1 } })
  local last = layer({ 4, 2, 2, 5 }, { kernel = { 2, 2 }, layout = "NHWC", stride = { 2, 1 } })
  runs("flattens bytes for a weight with a zero point", ONE, IMAGE,
    function(x) return dense(reals(x, INPUT):flatten()) end)
  runs("convolves along one axis", ONE, { 2, 4, 9 }, function(x) return line(reals(x, INPUT)) + reals(x, WIDE) end)
  runs("convolves with the channels last", ONE, { 2, 6, 7, 5 }, function(x) return last(reals(x, INPUT)) end)

  local matrix, shift = integers({ 3, 8 }, "int8"), nd.array { 1, 2, 3 }
  local function product(x)
    return nd.FullyConnected(x, reals(matrix, WEIGHT),
      { num_hidden = 3, no_bias = true, flatten = false })
  end
  runs("takes an added vector as the bias", ONE, { 2, 4, 8 }, function(x) return shift + product(reals(x, INPUT)) end)
  runs("dequantizes a weight once for float data", { Cast = 1, _fused_FullyConnected = 1 }, { 6, 8 }, function(x)
    return product(x:astype "float32")
  end)

  it("follows a weight or a scale that is written", function()
    local scale, weight, x = nd.array(1, { dtype = "float32" }), nd.ones({ 2, 4 }, { dtype = "int8" }), nd.ones { 1, 4 }
    local compiled = mx.compile(function(data)
      local f = { scale, INPUT[2] }
      return nd.FullyConnected(reals(bytes(data, f), f), reals(weight, { scale, WEIGHT[2] }),
        { num_hidden = 2, no_bias = true })
    end)
    for _ = 1, 2 do assert.same({ { 4, 4 } }, compiled(x):totable()) end
    weight[1], scale[{}] = 3, 0.5
    assert.same({ { 6, 2 } }, compiled(x):totable())
  end)

  it("packs once although the scale changes with the data", function()
    local compiled = mx.compile(function(x)
      local made = contrib.dynamic_quantize(x)
      return product(contrib.dequantize_linear(made[1], made[2], made[3]))
    end)
    compiled(nd.ones { 1, 8 })
    local counts, y = kernels(compiled, nd.full({ 1, 8 }, 255))
    assert.same({ _contrib_dynamic_quantize = 1, _int8_layer = 1 }, counts)
    assert.same((matrix:astype "float32":sum { axis = 1 } * 255 / 64):totable(), y[1]:totable())
    y = compiled(nd.array { { 1, 0 / 0, 1, 1, 1, 1, 1, 1 } })
    assert.equal(3, y:ne(y):sum():item())
  end)
end)
