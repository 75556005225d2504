require("spec.support.assertions")
local mx = require("mx")

local nd = mx.nd

local function draws(count, draw)
  local values = {}
  mx.random.seed(5)
  for i = 1, count do values[i] = draw() end
  local all = nd.array(values, { dtype = "float64" })
  local mean = all:mean():item()
  return mean, math.sqrt((all - mean):square():mean():item()), all
end

describe("the #image operators", function()
  it("resize bytes as they do real numbers, to within 1", function()
    mx.random.seed(1)
    local bytes = nd.random.randint(0, 256, { shape = { 3, 13, 9, 3 } }):astype("uint8")
    for interp = 0, 4 do
      for _, size in ipairs({ { 4, 5 }, { 20, 17 }, { 4, 17 } }) do
        local options = { size = size, interp = interp }
        local exact = nd.image.resize(bytes:astype("float32"), options):clip(0, 255)
        assert.is_true((nd.image.resize(bytes, options):astype("float32") - exact):abs():max():item() <= 1)
      end
    end
  end)

  it("flip half of the time, and send the gradient the same way", function()
    local image = nd.array({ { { 0 }, { 1 } } })
    image:attach_grad()
    local mean = draws(200, function()
      local flipped = mx.autograd.record(function() return nd.image.random_flip_left_right(image) end)
      flipped:backward(flipped:detach())
      assert.same(image:totable(), image.grad:totable())
      return flipped:item(1, 1, 1)
    end)
    assert.near(0.5, mean, 0.12)
  end)

  it("draw factors uniformly", function()
    local one = nd.ones({ 1, 1, 1 })
    for _, draw in ipairs({
      function() return nd.image.random_brightness(one, 0.5, 1.5):item() end,
      function() return nd.image.random_color_jitter(one, 0.5, 0, 0, 0):item() end,
    }) do
      local mean, deviation, all = draws(400, draw)
      assert.near(1, mean, 0.05)
      assert.near(math.sqrt(1 / 12), deviation, 0.03)
      assert.is_true(all:min():item() >= 0.5 and all:max():item() <= 1.5)
    end
  end)

  it("draw lighting with the deviation of its components", function()
    local black = nd.zeros({ 1, 1, 3 })
    local mean, deviation = draws(400, function() return nd.image.random_lighting(black, 0.1):item(1, 1, 1) end)
    assert.near(0, mean, 0.5)
    assert.near(0.1 * math.sqrt((55.46 * 0.5675) ^ 2 + (4.794 * 0.7192) ^ 2 + (1.148 * 0.4009) ^ 2), deviation, 0.35)
  end)

  it("turn red to green and blue, and leave bytes alone over a whole turn", function()
    local red = nd.array({ { { 200, 10, 10 } } })
    assert.close({ { { 10, 200, 10 } } }, nd.image.random_hue(red, 1 / 3, 1 / 3))
    assert.close({ { { 10, 10, 200 } } }, nd.image.random_hue(red, -1 / 3, -1 / 3))
    local bytes = nd.random.randint(0, 256, { shape = { 9, 9, 3 } }):astype("uint8")
    assert.same(bytes:totable(), nd.image.random_hue(bytes, 1, 1):totable())
  end)

  it("differentiate a jitter in every order that it draws", function()
    local image = nd.array({ { { 0.9, 0.2, 0.4 }, { 0.1, 0.7, 0.35 } } }, { dtype = "float64" })
    local head, direction = image:sin(), (image * 7):cos()
    image:attach_grad()
    for seed = 1, 24 do
      local function loss(x)
        mx.random.seed(seed)
        return (nd.image.random_color_jitter(x, 0.4, 0.4, 0.4, 0.5) * head):sum()
      end
      mx.autograd.record(function() return loss(image) end):backward()
      local slope = (loss(image + direction * 1e-6) - loss(image - direction * 1e-6)) / 2e-6
      assert.close(slope, (image.grad * direction):sum())
    end
  end)
end)
