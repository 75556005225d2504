require "spec.support.assertions"
local fixtures = require "spec.support.ops.fixtures"
local mx = require "mx"
local sparse = require "spec.support.sparse"
local tensor = require "spec.support.ops.tensor"

local nd, autograd = mx.nd, mx.autograd

local function call(op, inputs, attributes)
  local arguments = table.move(inputs, 1, #inputs, 1, {})
  arguments[#arguments + 1] = attributes
  local result = nd[op](table.unpack(arguments))
  return type(result) == "table" and result or { result }
end

describe("operators on sparse arrays", function()
  it("give MXNet's values and storage types", function()
    local arrays = nd.load "spec/fixtures/sparse/arrays.params"
    for number, case in ipairs(fixtures.read_json "spec/fixtures/sparse/calls.json") do
      local op, names, attributes = table.unpack(case)
      local inputs = tensor.map(names, function(name) return arrays[name]:copy() end)
      attributes.out = op:find "_update$" and inputs[1] or nil
      local label, expected = ("%s(%s)"):format(op, table.concat(names, ", ")), arrays[tostring(number)]
      local fell_back, results = sparse.fallbacks_in(function() return call(op, inputs, attributes) end)
      assert.equal(label .. expected.stype, label .. sparse.check(results[1]).stype)
      assert.equal(({ exp = op, _plus_scalar = op, transpose = op })[op] or "", fell_back)
      tensor.expect(label, tensor.from_array(expected), tensor.from_array(results[1]), 1e-5)
      for position = 3, attributes.out and #inputs or 0 do
        assert.close(arrays[number .. "." .. position], inputs[position])
      end
    end
  end)
end)

describe("every operator that takes arrays", function()
  -- These are defined by what is stored, and MXNet's results above cover them.
  local BY_WHAT_IS_STORED = { _scatter_plus_scalar = true, _scatter_minus_scalar = true, _scatter_elemwise_div = true }
  local CASES_EACH = 2

  -- Empties the second row of data, and its last element.
  local function with_holes(input, is_update)
    if input.index or #input.values < 3 or is_update then return input end
    local values, width = table.move(input.values, 1, #input.values, 1, {}), #input.values // input.shape[1]
    for i = width + 1, input.shape[1] > 1 and 2 * width or 0 do values[i] = 0 end
    values[#values] = 0
    return tensor.with(input, { values = values })
  end

  local function run(case, inputs, stypes)
    local arrays = tensor.map(inputs, function(input, position)
      local array, stype = tensor.to_array(input), stypes[position % #stypes + 1]
      if stype == "csr" and array.ndim ~= 2 then stype = "row_sparse" end
      return array.ndim > 0 and array:tostype(stype) or array
    end)
    mx.random.seed(1)
    local _ <close> = (case.train and autograd.train_mode or autograd.predict_mode)()
    local outputs = call(case.op, arrays, case.attributes)
    return tensor.map(table.move(arrays, 1, #arrays, #outputs + 1, outputs), function(array)
      return tensor.from_array(sparse.check(array):tostype "default")
    end)
  end

  -- Where a zero meets NaN or an infinity, a sparse product is zero, so the holes go only where the result is finite.
  local function is_finite(results)
    for _, result in ipairs(results) do
      for _, value in ipairs(result.values) do
        if value - value ~= 0 then return false end
      end
    end
    return true
  end

  local function check(case)
    local inputs = tensor.map(case.inputs, function(input) return with_holes(input, case.op:find "update") end)
    local ok, expected = pcall(run, case, inputs, { "default" })
    if not ok or #inputs > 1 and not is_finite(expected) then
      inputs, expected = case.inputs, run(case, case.inputs, { "default" })
    end
    local mixes = { { "csr" }, { "row_sparse" }, { "default", "csr" }, { "row_sparse", "default" } }
    for i = 1, #inputs == 1 and 2 or #mixes do
      local label = ("%s on %s, array"):format(fixtures.describe(case), table.concat(mixes[i], " and "))
      tensor.expect_all(label, expected, run(case, inputs, mixes[i]), 10 * case.tolerance)
    end
  end

  for _, family in ipairs(fixtures.families()) do
    it("gives the same for sparse as for dense ones, in " .. family, function()
      local counts = {}
      for _, case in ipairs(fixtures.cases(family)) do
        if case.kind == "small" and case.inputs[1] and not BY_WHAT_IS_STORED[case.op] then
          counts[case.op] = (counts[case.op] or 0) + 1
          if counts[case.op] <= CASES_EACH then check(fixtures.with_values(case)) end
        end
      end
    end)
  end
end)

describe("sparse kernels", function()
  local holed = sparse.holed
  before_each(function() mx.random.seed(1) end)

  -- The inputs are whole numbers, so most results are exact. Also writes and adds to an `out` of each storage type.
  local function agree(op, dense, stypes, attributes)
    local inputs = tensor.map(dense, function(x, position) return x:tostype(stypes[position] or "default") end)
    local expected = call(op, dense, attributes)[1]
    local label = ("%s on %s of %s"):format(op, table.concat(stypes, ", "), dense[1].shape)
    local function expect(wanted, array)
      assert.equal(wanted.dtype, array.dtype)
      tensor.expect(label, tensor.from_array(wanted), tensor.from_array(sparse.check(array)), 1e-3)
    end
    expect(expected, sparse.natively(function() return call(op, inputs, attributes)[1] end))
    local before = holed({ table.unpack(expected.shape) }, expected.dtype)
    local stype = ({ "default", "row_sparse", expected.ndim == 2 and "csr" or "default" })[math.random(3)]
    local req = ({ "write", "add" })[math.random(2)]
    local out = call(op, inputs, tensor.with(attributes or {}, { out = before:tostype(stype), req = req }))[1]
    expect(req == "add" and before + expected or expected, out)
  end

  it("multiply on either side, with any transposes", function()
    math.randomseed(1)
    for _, sizes in ipairs { { 5, 7, 1 }, { 3, 90, 3 }, { 6, 4, 127 }, { 3, 0, 2 }, { 4, 20, 6 }, { 2, 5000, 2 } } do
      local m, k, n = table.unpack(sizes)
      for flags = 0, 3 do
        local ta, tb, dtype = flags & 1 > 0, flags & 2 > 0, ({ "float32", "float64", "float16" })[math.random(3)]
        local a, b = holed(ta and { k, m } or { m, k }, dtype), holed(tb and { n, k } or { k, n }, dtype)
        for _, stypes in ipairs { { "csr" }, { "default", "csr" }, { "csr", "row_sparse" }, { "csr", "csr" } } do
          agree("dot", { a, b }, stypes, { transpose_a = ta, transpose_b = tb })
        end
      end
    end
    agree("dot", { holed { 4, 5 }, holed { 5 } }, { "csr" })
    agree("dot", { holed { 4, 5 }, holed { 4, 2, 3 } }, { "csr" }, { transpose_a = true })
    agree("dot", { holed { 2, 3, 4 }, holed { 4, 5 } }, { "default", "csr" })
    agree("dot", { nd.eye(2, 50), holed { 50, 3 } }, { "csr", "row_sparse" })
    for _, stypes in ipairs { { "csr" }, { "default", "csr" } } do
      agree("FullyConnected", { holed { 4, 9 }, holed { 3, 9 }, holed { 3 } }, stypes, { num_hidden = 3 })
    end
    agree("FullyConnected", { nd.eye(2, 50), holed { 3, 50 }, holed { 3 } }, { "csr" }, { num_hidden = 3 })
  end)

  it("give the same bits on any number of threads", function()
    local x, w, threads = nd.random.normal { shape = { 300, 200 } }:relu():tostype "csr", holed { 300, 70 }, {}
    for count = 1, 2 do
      local old = mx.features().threads
      mx.set_num_threads(count)
      threads[count] = nd.dot(x, w, { transpose_a = true }):tostype "default"
      mx.set_num_threads(old)
    end
    assert.equal(0, threads[1]:ne(threads[2]):sum():item())
    assert.close(nd.dot(x:tostype "default", w, { transpose_a = true }), threads[1], 1e-4)
  end)

  it("combine, reduce and select", function()
    math.randomseed(1)
    for _, stype in ipairs(sparse.STYPES) do
      for _, dtype in ipairs { "float32", "int32", "float16" } do
        local a, b = holed({ 6, 5 }, dtype), holed({ 6, 5 }, dtype)
        for _, op in ipairs { "broadcast_add", "elemwise_sub", "broadcast_mul", "add_n" } do
          for _, stypes in ipairs { { stype, stype }, { stype }, { "default", stype } } do
            agree(op, { a, b }, stypes)
          end
        end
        agree("broadcast_maximum", { a, b }, { stype, stype })
        for _, shape in ipairs { { 1 }, { 5 }, { 6, 1 }, { 1, 5 } } do
          agree("broadcast_mul", { holed(shape, dtype), a }, { "default", stype })
          agree("broadcast_div", { a, nd.full(shape, 2, { dtype = dtype }) }, { stype })
        end
        for _, op in ipairs { "sum", "mean", "norm", "_square_sum" } do
          for _, attributes in ipairs { {}, { axis = 0 }, { axis = -1, keepdims = true }, { axis = 1 } } do
            agree(op, { a }, { stype }, attributes)
          end
        end
        agree("norm", { a }, { stype }, { ord = 1, axis = 0 })
        agree("take", { a, nd.array { 5, -1, 0, 5, 9 } }, { stype }, { mode = "wrap" })
        agree("slice_axis", { a }, { stype }, { axis = 0, begin = 2, ["end"] = -1 })
        agree("concat", { a, nd.zeros({ 0, 5 }, { dtype = dtype }), b }, { stype, stype, stype }, { dim = 0 })
        agree("Cast", { a }, { stype }, { dtype = "float64" })
        agree("_sparse_retain", { a, nd.array { 4, 1 } }, { stype })
      end
    end
    agree("sum", { holed { 4, 3, 2 } }, { "row_sparse" }, { axis = 1, exclude = true })
    agree("slice", { holed { 6, 7 } }, { "csr" }, { begin = { 5, 1 }, ["end"] = { 0, 7 }, step = { -2, 3 } })
  end)

  it("may write over an input", function()
    for _, op in ipairs { "elemwise_add", "elemwise_sub", "elemwise_mul", "dot" } do
      for _, stypes in ipairs { { "csr", "csr" }, { "default", "row_sparse" }, { "csr", "default" } } do
        for target = 1, 2 do
          local a, b = holed { 5, 5 }, holed { 5, 5 }
          local inputs = { a:tostype(stypes[1]), b:tostype(stypes[2]) }
          assert.close(nd[op](a, b), call(op, inputs, { out = inputs[target] })[1])
        end
      end
    end
  end)

  it("keep a map sparse only if it keeps zeros", function()
    local x = nd.array({ { 0, 4 } }, { dtype = "int32" }):tostype "csr"
    local results = { x * 2, x:clip(-1, 1), x:gt(1), x:clip(1, 2), x:astype "float32" / 0, nd._power_scalar(x, 0.5) }
    assert.same({ "csr", "csr", "csr", "default", "default", "default" },
      tensor.map(results, function(y) return y.stype end))
  end)

  it("update a row_sparse weight that lacks some rows", function()
    local weight = nd.sparse.row_sparse_array({ { { 1 }, { 2 } }, { 0, 1 } }, { 4, 1 })
    local shared, state = weight:copy(), nd.sparse.zeros("row_sparse", { 4, 1 })
    local grad = nd.sparse.row_sparse_array({ { { 10 }, { 20 } }, { 1, 3 } }, { 4, 1 })
    sparse.natively(function() nd.sgd_mom_update(weight, grad, state, { lr = 1, wd = 1, out = weight }) end)
    assert.same({ { 1 }, { -10 }, { 0 }, { -20 } }, weight:totable())
    assert.same({ { 1, 3 }, { { 1 }, { 2 } } }, { state.indices:totable(), shared.data:totable() })
  end)
end)
