-- ResNet, as timm and torchvision have it.
local Sequential = require("mx.nn.containers").Sequential
local arguments = require "mx.internal.arguments"
local configuration = require "mx.models.configuration"
local json = require "mx.json"
local layers = require "mx.models.layers"
local preprocessor = require "mx.models.preprocessor"
local residual = require "mx.models.residual"
local vision = require "mx.models.vision"

local Layer = residual.Block:extend "Layer"

function Layer:_keep(path, shortcut)
  for i, unit in ipairs(path) do self["conv" .. i], self["bn" .. i] = table.unpack(unit) end
  self.downsample = shortcut
end

function Layer:_unit(i) return self["conv" .. i], self["bn" .. i] end

function Layer:_shortcut() return table.unpack(self.downsample) end

local STEM_CHANNELS = 64

local ResNet = vision.Encoder:extend("ResNet", { _channels = 3, _pool = residual.pool })

function ResNet:init(kind, classes)
  local inputs = STEM_CHANNELS
  self.conv1, self.bn1 = table.unpack(residual.unit(self._channels, inputs, 7, 2))
  for i, depth in ipairs(kind.depths) do
    local stage, outputs = Sequential(), (STEM_CHANNELS << i - 1) * (kind.is_bottleneck and 4 or 1)
    for k = 1, depth do stage:add(Layer(kind, k == 1 and inputs or outputs, outputs, k == 1 and i > 1 and 2 or 1)) end
    self["layer" .. i], inputs = stage, outputs
  end
  self.fc = classes > 0 and layers.Linear(inputs, classes)
end

function ResNet:_encode(pixels)
  return self.layer4(self.layer3(self.layer2(self.layer1(residual.stem(self.conv1, self.bn1, pixels)))))
end

function ResNet:_recipe()
  return preprocessor.from_timm(self.config.pretrained_cfg, ("the pretrained_cfg of '%s'"):format(self.name))
end

function ResNet._read_files() end -- config.json says it all.

function ResNet:_set_side(side) self.config.pretrained_cfg.input_size = { self._channels, side, side } end

local Classifier = ResNet:extend("ResNet", vision.classifier)

function Classifier:last_layer() return self.fc end

local MODEL_ARGS = { settings = {}, fixed = { in_chans = 3, global_pool = "avg" }, harmless = "num_classes" }

---timm keeps the number of classes in up to three places, and has no `id2label`.
local function set_classes(config, classes)
  if classes ~= config.num_classes then config.label_names, config.label_descriptions = nil, nil end
  config.num_classes, config.id2label, config.label2id, config.initializer_range = classes, nil, nil, nil
  for _, key in ipairs { "pretrained_cfg", "model_args" } do
    local copy = {}
    for name, value in pairs(config[key] or {}) do copy[name] = name == "num_classes" and classes or value end
    config[key] = (config[key] and config[key] ~= json.null or key == "pretrained_cfg") and copy or nil
  end
end

local OBJECT = arguments.by_name(arguments.any)

---@return mx.models.Family
local function family(depths, is_bottleneck)
  return {
    settings = {
      { "num_classes", arguments.size, 1000 },
      { "pretrained_cfg", OBJECT, false },
      { "model_args", OBJECT, false },
    },
    fixed = { global_pool = "avg" },
    harmless = "architecture num_features label_names label_descriptions",
    unused = { "%.num_batches_tracked$" },
    head = "^fc%.",
    build = function(s, task, config)
      configuration.settings(s.model_args or {}, MODEL_ARGS, s.subject .. ", in its model_args,")
      preprocessor.from_timm(s.pretrained_cfg or {}, s.subject .. ", in its pretrained_cfg,")
      local classes = task.num_labels or s.num_classes
      set_classes(config, classes)
      return (classes > 0 and Classifier or ResNet)({ depths = depths, is_bottleneck = is_bottleneck }, classes)
    end,
  }
end

return {
  variants = {
    resnet18 = family({ 2, 2, 2, 2 }, false),
    resnet34 = family({ 3, 4, 6, 3 }, false),
    resnet50 = family({ 3, 4, 6, 3 }, true),
    resnet101 = family({ 3, 4, 23, 3 }, true),
    resnet152 = family({ 3, 8, 36, 3 }, true),
  },
}
