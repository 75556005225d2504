require("spec.support.assertions")
local mx = require("mx")

local autograd, nd = mx.autograd, mx.nd
local NAN = 0 / 0
local WILD = { NAN, math.huge, -math.huge, 3e38, -3e38, 1e10, -1e10 }

local function backward_through(x, f)
  x:attach_grad()
  local y = autograd.record(f)
  y:backward()
  return y
end

describe("#vision: pooling regions", function()
  local POOLS = {
    function(x, rois) return nd.ROIPooling(x, rois, { 2, 2 }, 1) end,
    function(x, rois) return nd.contrib.ROIAlign(x, rois, { 2, 2 }, 1) end,
    function(x, rois) return nd.contrib.ROIAlign(x, rois, { 2, 2 }, 1, { aligned = true, sample_ratio = 2 }) end,
    function(x, rois) return nd.contrib.PSROIPooling(x, rois, 1, 1, 2) end,
    function(x, rois) return nd.contrib.DeformablePSROIPooling(x, rois, nd.ones({ #rois, 2, 2, 2 }), 1, 1, 2, 2) end,
  }

  it("gives zeros, and no gradient, for a region that names no image or is not finite", function()
    local rois = nd.array({ { -1, 0, 0, 2, 2 }, { 1, 0, 0, 2, 2 }, { NAN, 0, 0, 2, 2 }, { 1e30, 0, 0, 2, 2 },
      { 0, NAN, 0, 2, 2 }, { 0, 0, 0, 2, math.huge } })
    for _, pool in ipairs(POOLS) do
      local x = nd.ones({ 1, 4, 3, 3 })
      assert.equal(0, backward_through(x, function() return pool(x, rois) end):abs():sum():item())
      assert.equal(0, x.grad:abs():sum():item())
    end
  end)

  it("stays within the image's range for any pair of coordinates", function()
    local rows = {}
    for _, a in ipairs({ 1, table.unpack(WILD) }) do
      for _, b in ipairs({ 2, table.unpack(WILD) }) do
        rows[#rows + 1] = { 0, a, 0, b, 2 }
        rows[#rows + 1] = { 0, a, a, b, b }
      end
    end
    for _, pool in ipairs(POOLS) do
      local x = nd.ones({ 1, 4, 3, 3 })
      local y = backward_through(x, function() return pool(x, nd.array(rows)) end)
      assert.is_true(y:min():item() >= 0 and y:max():item() <= 1 + 1e-6)
    end
  end)

  it("passes NaN on as a maximum", function()
    assert.close({ { { { NAN } } } },
      nd.ROIPooling(nd.array({ { { { 1, NAN, 3 } } } }), nd.array({ { 0, 0, 0, 2, 0 } }), { 1, 1 }, 1))
  end)
end)

describe("#vision: sampling", function()
  it("reads zero far from the image, and NaN at NaN", function()
    local expected = { { { { NAN, 0, 0, 0, 0, 0, 0 } } } }
    local points, x = nd.array({ { { WILD }, { WILD } } }), nd.ones({ 1, 1, 2, 7 })
    local mask = nd.ones({ 1, 1, 1, 7 })
    local weight, window = nd.ones({ 1, 1, 1, 1 }),
        { kernel = { 1, 1 }, stride = { 2, 1 }, num_filter = 1, no_bias = true }
    for _, sample in ipairs({
      function() return nd.BilinearSampler(x, points) end,
      function() return nd.contrib.DeformableConvolution(x, points, weight, window) end,
      function() return nd.contrib.ModulatedDeformableConvolution(x, points, mask, weight, window) end,
    }) do
      points:attach_grad()
      assert.close(expected, backward_through(x, sample))
      assert.close({ { expected[1][1], expected[1][1] } }, points.grad)
    end
  end)

  it("is a convolution when nothing is moved, in a batch that takes several bands", function()
    mx.random.seed(1)
    local x, weight, bias = nd.random.randn(3, 4, 29, 31), nd.random.randn(6, 2, 3, 3), nd.random.randn(6)
    local window = { kernel = { 3, 3 }, pad = { 1, 1 }, num_filter = 6, num_group = 2 }
    local moved = nd.contrib.DeformableConvolution(x, nd.zeros({ 3, 18, 29, 31 }), weight, bias, window)
    assert.near(0, (moved - nd.Convolution(x, weight, bias, window)):abs():max():item(), 1e-4)
  end)

  it("puts a lone row of a grid at the centre", function()
    local grid = nd.GridGenerator(nd.array({ { 1, 0, 0, 0, 1, 0 } }), "affine", { 1, 3 })
    assert.close({ { { { -1, 0, 1 } }, { { 0, 0, 0 } } } }, grid)
  end)

  it("names the operator that has no second derivative", function()
    local x = nd.random.randn(1, 1, 3, 3)
    x:attach_grad()
    local _ <close> = autograd.record()
    local y = nd.Correlation(x, x:square(), { is_multiply = false })
    local gradient = autograd.grad({ y }, { x }, { create_graph = true })[1]
    assert.fails_with(function() gradient:backward() end, "Correlation", "no gradient")
  end)
end)

describe("#vision: boxes", function()
  it("are suppressed in a batch as they are one image at a time", function()
    mx.random.seed(2)
    local rows = nd.random.uniform(0, 1, { shape = { 7, 300, 6 } })
    local options = { in_format = "center", out_format = "center" }
    local together = nd.contrib.box_nms(rows, options)
    for i = 1, #rows do assert.equal(0, (nd.contrib.box_nms(rows[i], options) - together[i]):abs():max():item()) end
  end)

  it("drop a score of NaN, and keep coordinates of NaN", function()
    local rows = nd.array({ { 0, NAN, 0, 0, 1, 1 }, { 0, 0.5, 0, 0, 1, 1 }, { 0, 0.9, NAN, 0, 1, 1 } })
    assert.close({ { 0, 0.9, NAN, 0, 1, 1 }, { 0, 0.5, 0, 0, 1, 1 }, { -1, -1, -1, -1, -1, -1 } },
      nd.contrib.box_nms(rows))
  end)

  it("are proposed whatever the offsets and the image's size", function()
    for _, value in ipairs(WILD) do
      local offsets, info = nd.full({ 2, 48, 2, 2 }, value), nd.array({ { 32, 32, 1 }, { value, value, value } })
      local regions = nd.contrib.MultiProposal(nd.ones({ 2, 24, 2, 2 }), offsets, info, { rpn_post_nms_top_n = 2 })
      assert.close({ { 0 }, { 0 }, { 1 }, { 1 } }, regions:slice_axis(1, 0, 1))
    end
  end)
end)
