-- ResNet, as transformers has it.
local arguments = require "mx.internal.arguments"
local containers = require "mx.nn.containers"
local errors = require "mx.internal.errors"
local layers = require "mx.models.layers"
local residual = require "mx.models.residual"
local vision = require "mx.models.vision"

local function named(unit) return unit and { convolution = unit[1], normalization = unit[2] } end

local Layer = residual.Block:extend "Layer"

function Layer:_keep(path, shortcut)
  self.layer, self.shortcut = {}, named(shortcut)
  for i, unit in ipairs(path) do self.layer[i] = named(unit) end
end

function Layer:_unit(i) return self.layer[i].convolution, self.layer[i].normalization end

function Layer:_shortcut() return self.shortcut.convolution, self.shortcut.normalization end

local ResNet = vision.Encoder:extend("ResNet", { _usual_processor = "ConvNext", _pool = residual.pool })

function ResNet:init(s)
  local kind, inputs = { is_bottleneck = s.layer_type == "bottleneck" }, s.embedding_size
  self._channels = s.num_channels
  self.embedder = { embedder = named(residual.unit(s.num_channels, inputs, 7, 2)) }
  self.encoder = { stages = {} }
  for i, outputs in ipairs(s.hidden_sizes) do
    local stage, stride = containers.Sequential(), (i > 1 or s.downsample_in_first_stage) and 2 or 1
    kind.strides_first = i > 1 and s.downsample_in_bottleneck
    for k = 1, s.depths[i] do stage:add(Layer(kind, k == 1 and inputs or outputs, outputs, k == 1 and stride or 1)) end
    self.encoder.stages[i], inputs = { layers = stage }, outputs
  end
end

function ResNet:_encode(pixels)
  local x = residual.stem(self.embedder.embedder.convolution, self.embedder.embedder.normalization, pixels)
  for _, stage in ipairs(self.encoder.stages) do x = stage.layers(x) end
  return x
end

local NAMES, MOST_STAGES = { base = "resnet", class = "ResNet" }, 16

---@type mx.models.Family
return {
  settings = {
    { "num_channels", arguments.count, 3 },
    { "embedding_size", arguments.count, 64 },
    { "hidden_sizes", arguments.list_of(arguments.count), { 256, 512, 1024, 2048 } },
    { "depths", arguments.list_of(layers.DEPTH), { 3, 4, 6, 3 } },
    { "layer_type", arguments.one_of("basic", "bottleneck"), "bottleneck" },
    { "downsample_in_first_stage", arguments.boolean, false },
    { "downsample_in_bottleneck", arguments.boolean, false },
  },
  fixed = { hidden_act = "relu" },
  harmless = "out_features out_indices stage_names", -- They are a backbone's.
  base = NAMES.base,
  unused = { "%.num_batches_tracked$" },
  head = "^classifier%.",
  build = function(s, task)
    local stages = #s.hidden_sizes
    if stages ~= #s.depths or stages < 1 or stages > MOST_STAGES then
      errors.raise("%s has %d hidden_sizes and %d depths, but expected as many of each, from 1 to %d", s.subject,
        stages, #s.depths, MOST_STAGES)
    end
    return vision.with_head(ResNet(s), task, NAMES, function(labels)
      return containers.Sequential { containers.Identity(), layers.Linear(s.hidden_sizes[stages], labels) }
    end)
  end,
}
