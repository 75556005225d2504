-- What the calls that np_spec.lua replays leave out: arguments, messages, ties, large integers and export.
local mx = require "mx"
local shell = require "spec.support.shell"

local autograd, nd, nn, np = mx.autograd, mx.nd, mx.nn, mx.np

local function described(x) return { x.dtype, x:totable() } end

local function gradient(fn, values)
  local x = np.array(values, "float64")
  x:attach_grad()
  autograd.record(function() return np.sum(fn(x)) end):backward()
  return x.grad
end

describe("mx.np", function()
  local x = np.array { { 1.0, 2, 3 }, { 4, 5, 9 } }

  it("has every name of the array API standard that needs no complex or missing dtype", function()
    local missing = {}
    for name in ([[
      e inf nan newaxis pi bool int8 int32 int64 uint8 float32 float64 arange asarray empty empty_like eye full
      full_like linspace meshgrid ones ones_like tril triu zeros zeros_like astype can_cast finfo iinfo isdtype
      result_type abs acos acosh add asin asinh atan atan2 atanh bitwise_and bitwise_left_shift bitwise_invert
      bitwise_or bitwise_right_shift bitwise_xor ceil clip conj copysign cos cosh divide equal exp expm1 floor
      floor_divide greater greater_equal hypot imag isfinite isinf isnan less less_equal log log1p log2 log10
      logaddexp logical_and logical_not logical_or logical_xor maximum minimum multiply negative nextafter not_equal
      positive pow real reciprocal remainder round sign signbit sin sinh square sqrt subtract tan tanh trunc take
      take_along_axis matmul matrix_transpose tensordot vecdot broadcast_arrays broadcast_to concat expand_dims flip
      moveaxis permute_dims repeat reshape roll squeeze stack tile unstack argmax argmin count_nonzero nonzero
      searchsorted where unique_all unique_counts unique_inverse unique_values argsort sort cumulative_prod
      cumulative_sum max mean min prod std sum var all any diff
    ]]):gmatch "%S+" do
      missing[#missing + 1] = rawget(np, name) == nil and name or nil
    end
    assert.same({}, missing)
  end)

  it("loads on first use", function()
    local result = shell.run { shell.mxlua, "-e", "mx.nd.ones(2):sum() print(package.loaded['mx.np'])" }
    assert.equal("nil\n", result.out)
  end)

  it("describes each function at the prompt", function()
    local questions = {}
    for name, member in pairs(np) do
      if type(member) == "function" and name ~= "repeat" then table.insert(questions, "?mx.np." .. name) end
    end
    local scratch <close> = shell.scratch()
    shell.write(scratch "questions", table.concat(questions, "\n") .. "\n")
    local answers = shell.run(("%s -i < %s"):format(shell.quote(shell.mxlua), shell.quote(scratch "questions"))).out
    local count = 0
    for prose in answers:gmatch "\nmx%.np%.[%w_]+%b()\n\n([^\n]+)" do
      count = count + ((prose == "Parameters" or prose:find "^mx/") and 0 or 1)
    end
    assert.equal(#questions, count)
    assert.matches("mx.np.amax(a, axis, keepdims, initial, where)\n\nThe largest element", answers, 1, true)
  end)

  it("takes arguments in order, by name, or in the table of the last", function()
    for _, total in ipairs {
      np.sum(x, 1, nil, true), np.sum(x, 1.0, { keepdims = true }), np.sum { a = x, axis = -1, keepdims = true },
      np.sum(x, { 1, keepdims = true }), np.sum(x, 1, nil, true, nil, nil, {}),
    } do
      assert.same({ { 6 }, { 18 } }, total:totable())
    end
    assert.same(24, np.sum(x, {}):totable())
    assert.same({ "int8", { 0, 0 } }, described(np.zeros { 2, dtype = np.int8 }))
    assert.same({ "float32", 0 }, described(np.zeros {}))
    assert.same({ 9, 5, 4, 3, 2, 1 }, np.sort(x, { axis = "None", descending = true }):totable())
    assert.same({ 2, 0, 1 }, np.argsort({ 1, 1, 2 }, { descending = true }):totable())
    assert.same({ { 0, 0, 0 }, { 0, 0, 0 } }, np.zeros(x.shape):totable())
  end)

  it("reads one array before named arguments as itself, unless a list is expected", function()
    assert.same({ 5, 7, 12 }, np.sum { x, axis = 0 }:totable())
    assert.equal("(2, 1, 3)", tostring(np.stack { x, axis = 1 }.shape))
    assert.same({ 0 }, np.diff { 1, 2, 3, n = 2 }:totable())
    assert.same({ 1, 1 }, np.diff(table.pack(1, 2, 3)):totable())
  end)

  it("deletes by a mask, and never takes one for positions", function()
    assert.same({ 1, 2 }, np.delete(x[1], x[1]:gt(2)):totable())
    assert.same({ { 2 }, { 5 } }, np.delete(x, { true, false, true }, 1):totable())
    assert.fails_with(function() np.delete(x, { true }, 1) end, "a mask of 3 elements")
    assert.fails_with(function() np.delete(np.arange(3), np.arange(3):gt(1)) end, "a mask or positions")
  end)

  it("sums many weights into one bin without drift", function()
    local places, weights = np.zeros(1 << 16, "int64"), np.full(1 << 16, 0.1)
    local exact = { "float32", { weights[1]:item() * (1 << 16) } }
    assert.same(exact, described(np.bincount(places, weights)))
    assert.same(exact, described(np.histogram(places, 1, { weights = weights })[1]))
  end)

  it("writes into 'out'", function()
    local out = np.zeros(3, "float64")
    assert.equal(out, np.sum(x, { axis = 0, out = out }))
    assert.same({ 5, 7, 12 }, out:totable())
    assert.fails_with(function() np.sum(x, { out = out }) end, "np.sum: 'out'", "float32 ()", "float64 (3)")
    assert.fails_with(function() np.sqrt(x[1], { out = np.arange(3) }) end, "int64", "cannot hold")
  end)

  it("names itself and the caller's line in an error", function()
    for advice, fn in pairs {
      ["np.sum: axis 2 is out of range"] = function() np.sum(x, 2) end,
      ["np.sum: 'axis' is given twice"] = function() np.sum(x, 0, { axis = 1 }) end,
      ["np.mean: unknown option 'axsi'; did you mean 'axis'?"] = function() np.mean(x, { axsi = 0 }) end,
      ["np.mean: 'dtype' expects"] = function() np.mean(x, 0, true) end,
      ["np.cov: 'rowvar' expects"] = function() np.cov(x, { rowvar = 0 }) end,
      ["np.digitize: 'right' expects"] = function() np.digitize(x, { 1 }, 0) end,
      ["np.exp: expected at most 1 arguments"] = function() np.exp(x, x) end,
      ["np.add: expected an array, a number or a table of numbers, got nil"] = function() np.add(x) end,
      ["np.abs: expected an array, a number or a table of numbers, got 'a'"] = function() np.abs { 1, "a" } end,
      ["np.array: array: expected a table of 2"] = function() np.array { { 1, 2 }, { 3 } } end,
      ["np.add: array: int8 cannot hold 300"] = function() np.add(np.ones(1, "int8"), 300) end,
      ["index -7 is out of range"] = function() np.take(x, -7) end,
      ["np.take: expected positions, got booleans"] = function() np.take(x, { true }) end,
      ["whole numbers, got 0.5"] = function() np.take(x, { 0.5 }) end,
      ["expected quantiles from 0 to 1, got 50"] = function() np.quantile(x, 50) end,
      ["np.meshgrid: unknown option 'index'"] = function() np.meshgrid(x, { index = "ij" }) end,
    } do
      assert.fails_with(fn, "np_calls_spec.lua:", advice)
    end
  end)

  it("rounds no integer, and no table beside float64", function()
    local big = (1 << 60) + 1
    assert.same({ "int64", big + 2 }, described(np.sum { big, 2 }))
    assert.same({ big, 3 * big }, np.cumprod { big, 3 }:totable())
    assert.same({ big - 1, big }, np.unique { big, big - 1, big }:totable())
    assert.same(big, np.quantile({ big, 0 }, 1, { method = "lower" }):totable())
    assert.same({ big, 2 * big, big }, np.convolve({ big, big }, { 1, 1 }):totable())
    assert.same({ "float32", 0.5 }, described(np.std { 1700000000, 1700000001 }))
    assert.same({ "float32", { 1.5 } }, described(np.subtract(np.array { 16777217 }, 16777215.5)))
    assert.same({ 0 }, np.equal(np.array { 16777217 }, np.array { 16777216.0 }):totable())
    assert.same({ 0.1 }, np.add(np.zeros(1, "float64"), { 0.1 }):totable())
  end)

  it("takes bfloat16, sparse and channels-last arrays", function()
    assert.same({ "bfloat16", 3.5 }, described(np.median(x:astype "bfloat16")))
    assert.same({ "float32", { 2 } }, described(np.add(np.ones(1, "bfloat16"), np.ones(1, "float16"))))
    assert.same({ 5, 7, 12 }, np.sum(x:tostype "csr", 0):totable())
    local image = np.reshape(np.arange(24.0), { 2, 3, 2, 2 })
    local stored = require "mx.core".to_channels_last(image)
    assert.close(np.where(image[1]:gt(4), image, -1), np.where(image[1]:gt(4), stored, -1))
  end)

  it("has the gradients that finite differences cannot see", function()
    assert.close({ 0.5, 0, 0.5 }, gradient(np.max, { 3, 1, 3 }))
    assert.close({ 1, 2 + 2 * 3, 0 }, gradient(np.cumprod, { 2, 0, 3 }))
    local function binned(weights) return np.histogram({ 0, 9, 1 }, { 0, 1, 2 }, { weights = weights })[1] ^ 2 end
    assert.close({ 2, 0, 6 }, gradient(binned, { 1, 2, 3 }))
    assert.close({ 0, 0 }, gradient(np.std, { 2, 2 }))
    assert.close({ -0.5, 0, 0.5 }, gradient(np.nanstd, { 1, np.nan, 3 }))
    assert.close({ 0, 1 }, gradient(np.logsumexp, { -np.inf, 1000 }))
    assert.close({ 2, 3 }, gradient(function(v) return v * np.astype(v, "int32") end, { 2.5, 3.5 }))
    assert.fails_with(function() gradient(function(v) return np.put_along_axis(v, { 0 }, 1) end, { 1 }) end,
      "recording", "inplace = false")
  end)

  it("follows numbers that change between compiled calls", function()
    local compiled = mx.compile(function(v, fill) return np.where(v:gt(4), np.pad(v, 0), fill) + np.full({}, fill) end)
    for fill = 1, 4 do assert.same({ 2 * fill, 5 + fill, 9 + fill }, compiled(x[2], fill):totable()) end
  end)

  it("exports with a free batch", function()
    local Net = nn.Block:extend "Net"
    function Net.forward(_, rows)
      local scaled = (rows - np.mean(rows, 1, nil, true)) / np.std(rows, { axis = 1, ddof = 1, keepdims = true })
      local ordered = np.take_along_axis(np.where(scaled:gt(0), scaled, 0), np.argsort(rows), 1)
      local padded = np.pad(np.roll(ordered, 1, 1), { { 0, 0 }, { 1, 0 } })
      return np.logsumexp(padded, 1) + np.median(rows, 1) + np.max(np.cumprod(rows, 1), -1)
    end

    local scratch <close>, net, other = shell.scratch(), Net(), nd.random.normal { shape = { 5, 3 } }
    net(x)
    net:export(scratch "net.mxlua")
    assert.close(net(other), nn.SymbolBlock.imports(scratch "net.mxlua")(other))
    mx.onnx.export_model(net, nil, { data = { "batch", 3 } }, scratch "net.onnx")
    assert.close(net(other), mx.onnx.load(scratch "net.onnx")(other))
  end)
end)
