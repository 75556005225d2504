-- ResNet-18 and ResNet-50 (He et al., 2015), and ResNeXt-50 (Xie et al., 2016).
local nn = mx.nn

---@param channels integer
---@param kernel integer
---@param stride integer
---@param groups? integer
---@return nn.Block
local function normalized_convolution(channels, kernel, stride, groups)
  return nn.Sequential {
    nn.Conv2D(channels, kernel, { strides = stride, padding = kernel // 2, groups = groups, use_bias = false }),
    nn.BatchNorm(),
  }
end

local Residual = nn.Block:extend "Residual"

---@param channels integer
---@param stride integer
function Residual:init(channels, stride)
  self.first = normalized_convolution(channels, 3, stride)
  self.second = normalized_convolution(channels, 3, 1)
  self.shortcut = stride > 1 and normalized_convolution(channels, 1, stride) or nil
end

---@param x mx.NDArray
---@return mx.NDArray
function Residual:forward(x)
  local change = self.second(self.first(x):relu())
  return (change + (self.shortcut and self.shortcut(x) or x)):relu()
end

local Bottleneck = Residual:extend "Bottleneck"

---@param channels integer A quarter of what the block puts out.
---@param stride integer
---@param widens boolean
---@param groups? integer
function Bottleneck:init(channels, stride, widens, groups)
  local inner = groups and groups * channels // 16 or channels
  self.first = nn.Sequential {
    normalized_convolution(inner, 1, 1), nn.Activation "relu", normalized_convolution(inner, 3, stride, groups),
  }
  self.second = normalized_convolution(4 * channels, 1, 1)
  self.shortcut = widens and normalized_convolution(4 * channels, 1, stride) or nil
end

---@param classes integer
---@param depth? 18|50 By default 18.
---@param images? "small"|"large" Whether the stem suits 32 x 32, as by default at depth 18, or 224 x 224.
---@param groups? integer At depth 50, makes a ResNeXt whose groups start 4 channels wide. The usual one has 32.
---@return nn.Block
return function(classes, depth, images, groups)
  local is_large = images == "large" or not images and depth == 50
  local stem = is_large and normalized_convolution(64, 7, 2) or normalized_convolution(64, 3, 1)
  local net = nn.Sequential { stem, nn.Activation "relu" }
  if is_large then net:add(nn.MaxPool2D(3, { strides = 2, padding = 1 })) end
  for stage, count in ipairs(depth == 50 and { 3, 4, 6, 3 } or { 2, 2, 2, 2 }) do
    for i = 1, count do
      local channels, stride = 32 << stage, i == 1 and stage > 1 and 2 or 1
      net:add(depth == 50 and Bottleneck(channels, stride, i == 1, groups) or Residual(channels, stride))
    end
  end
  return net:add(nn.GlobalAvgPool2D(), nn.Dense(classes))
end
