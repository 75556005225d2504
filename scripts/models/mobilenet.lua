-- MobileNetV2 (Sandler et al., 2018).
local nn = mx.nn

---@param channels integer
---@param kernel integer
---@param stride integer
---@param groups integer
---@return nn.Sequential
local function normalized_convolution(channels, kernel, stride, groups)
  local settings = { strides = stride, padding = kernel // 2, groups = groups, use_bias = false }
  return nn.Sequential { nn.Conv2D(channels, kernel, settings), nn.BatchNorm() }
end

---@return nn.Block
local function relu6() return nn.Lambda(function(x) return x:clip(0, 6) end) end

local InvertedResidual = nn.Block:extend "InvertedResidual"

---@param inputs integer
---@param expansion integer
---@param channels integer
---@param stride integer
function InvertedResidual:init(inputs, expansion, channels, stride)
  local wide = inputs * expansion
  self.body = nn.Sequential(expansion > 1 and { normalized_convolution(wide, 1, 1, 1), relu6() } or {})
  self.body:add(normalized_convolution(wide, 3, stride, wide), relu6(), normalized_convolution(channels, 1, 1, 1))
  self.has_shortcut = stride == 1 and inputs == channels
end

---@param x mx.NDArray
---@return mx.NDArray
function InvertedResidual:forward(x) return self.has_shortcut and x + self.body(x) or self.body(x) end

-- Expansion, channels, blocks, and the first block's stride.
local STAGES = {
  { 1, 16, 1, 1 }, { 6, 24, 2, 2 }, { 6, 32, 3, 2 }, { 6, 64, 4, 2 },
  { 6, 96, 3, 1 }, { 6, 160, 3, 2 }, { 6, 320, 1, 1 },
}

---@param classes integer
---@return nn.Block
return function(classes)
  local net, inputs = nn.Sequential { normalized_convolution(32, 3, 2, 1), relu6() }, 32
  for _, stage in ipairs(STAGES) do
    local expansion, channels, blocks, stride = table.unpack(stage)
    for i = 1, blocks do
      net:add(InvertedResidual(inputs, expansion, channels, i == 1 and stride or 1))
      inputs = channels
    end
  end
  return net:add(normalized_convolution(1280, 1, 1, 1), relu6(), nn.GlobalAvgPool2D(), nn.Dense(classes))
end
