require("spec.support.assertions")
local mx = require("mx")

local nd = mx.nd
local NAN = 0 / 0

describe("#product operators", function()
  for _, dtype in ipairs({ "float32", "float64" }) do
    local options = { dtype = dtype }

    it("sum over nothing to zero, whatever the output held, in " .. dtype, function()
      for _, transposed in ipairs({ false, true }) do
        local a, out = nd.zeros(transposed and { 0, 7 } or { 7, 0 }, options), nd.full({ 7, 20 }, NAN, options)
        nd.dot(a, nd.zeros({ 0, 20 }, options), { transpose_a = transposed, out = out })
        assert.close(nd.zeros({ 7, 20 }), out)
      end
    end)

    it("give a dense layer without features its bias, in " .. dtype, function()
      local x, w = nd.zeros({ 2, 0 }, options), nd.zeros({ 2, 0 }, options)
      assert.close({ { 1, 2 }, { 1, 2 } }, nd.FullyConnected(x, w, nd.array({ 1, 2 }, options), { num_hidden = 2 }))
    end)

    it("keep a NaN to its row, even times zero, in " .. dtype, function()
      local a = nd.ones({ 9, 33 }, options)
      a[{ 2, 5 }] = NAN
      local sums = nd.dot(a, nd.zeros({ 33, 17 }, options)):sum({ axis = 1 }):totable()
      for row, sum in ipairs(sums) do assert.equal(row == 2, sum ~= sum) end
    end)
  end

  it("give an empty batch a zero weight gradient", function()
    local w = nd.ones({ 2, 3 })
    w:attach_grad()
    w.grad[{}] = NAN
    local y = mx.autograd.record(function()
      return nd.FullyConnected(nd.zeros({ 0, 3 }), w, { num_hidden = 2, no_bias = true })
    end)
    y:backward()
    assert.close(nd.zeros({ 2, 3 }), w.grad)
  end)

  it("keep a long dot product accurate", function()
    assert.close({ 4e5 }, nd.dot(nd.full({ 4000000 }, 0.1), nd.ones({ 4000000 })), 1e-4)
  end)

  it("multiply large matrices", function()
    local column = nd.arange(1024):reshape({ 1024, 1 })
    local product = nd.dot(column:broadcast_to({ 1024, 1024 }), nd.ones({ 1024, 1024 }))
    assert.equal(0, (product - column * 1024):abs():max():item())
  end)

  it("name the shapes that do not fit", function()
    assert.fails_with(function() nd.dot(nd.ones({ 2, 3 }), nd.ones({ 4, 5 })) end, "dot", "(2, 3) and (4, 5)")
    assert.fails_with(function() nd.batch_dot(nd.ones({ 2, 1, 1 }), nd.ones({ 3, 1, 1 })) end, "equal batch dimensions")
    assert.fails_with(
      function() nd.FullyConnected(nd.ones({ 2, 3, 2 }), nd.ones({ 4, 3 }), { num_hidden = 4, no_bias = true }) end,
      "FullyConnected", "'weight' of shape (4, 6), got (4, 3)", "(2, 3, 2)")
  end)

  it("do not lose all the small terms that follow a large one", function()
    local a = nd.ones { 8, 1000 }
    a[{ {}, 1 }] = 2 ^ 24 -- In float32, adding 1 to this changes nothing.
    assert.is_true(nd.dot(a, nd.ones { 1000, 16 }):min():item() >= 2 ^ 24 + 500)
  end)
end)
