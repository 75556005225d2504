local mx = require "mx"

local flags = mx.flags.parse("Says what JPEG or PNG images show, with a ResNet, a ViT or another classifier.", {
  operands = "IMAGE...",
  { "model", "timm/resnet18.a1_in1k", "a folder, or a name on huggingface.co such as timm/resnet50.a1_in1k" },
  { "labels", "", "a text file with a class's name on each line, in place of the model's own" },
  { "top", 5, "how many classes to show", min = 1 },
  { "gpu", false, "run on the first GPU" },
})
local model = mx.models.load(flags.model, { ctx = flags.gpu and mx.gpu(0) or nil })

local names = {}
if flags.labels ~= "" then
  for line in mx.io.read_text(flags.labels):gmatch "[^\n]*" do names[#names + 1] = line end
elseif model.labels and (model.config.label_names or model.config.id2label) then
  names = model:labels()
elseif flags.model:find "_in1k$" and mx.hub.open(flags.model).commit then -- timm publishes no names for ImageNet's.
  local config = mx.json.decode(mx.io.read_text(mx.hub.open "microsoft/resnet-50":path "config.json"))
  for id, name in pairs(config.id2label) do names[tonumber(id) + 1] = name end
end

for _, path in ipairs(flags) do
  local chances = select(2, model:classify(path))[1]
  print(path)
  for _, class in ipairs(chances:topk { k = math.min(flags.top, #chances), dtype = "int32" }:totable()) do
    print(("  %5.1f%%  %s"):format(100 * chances:item(class + 1), names[class + 1] or ("class " .. class)))
  end
end
