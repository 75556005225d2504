local mx = require "mx"
package.path = arg[0]:match "^(.-)[^/]*$" .. "?.lua;" .. package.path
local hub, images, pretrained = require "models.hub", require "models.images", require "models.pretrained"

local flags = mx.flags.parse("Says what JPEG or PNG images show, with a ResNet.", {
  operands = "IMAGE...",
  { "model", "timm/resnet18.a1_in1k", "a folder, or a name on huggingface.co such as timm/resnet50.a1_in1k" },
  { "labels", "", "a text file with a class's name on each line, in place of the model's own" },
  { "top", 5, "how many classes to show", min = 1 },
  { "gpu", false, "run on the first GPU" },
})
local ctx = flags.gpu and mx.gpu(0) or mx.cpu()
local net, config = pretrained.resnet(flags.model)
net:reset_ctx(ctx)

local names = {}
if flags.labels ~= "" then
  for line in mx.io.read_text(flags.labels):gmatch "[^\n]*" do names[#names + 1] = line end
elseif config.label_names then
  names = config.label_names
elseif flags.model:find "_in1k$" and not hub.is_folder(flags.model) then -- timm publishes no names for ImageNet's.
  for id, name in pairs(pretrained.config "microsoft/resnet-50".id2label) do names[tonumber(id) + 1] = name end
end

local prepare = images.for_testing(config)
for _, path in ipairs(flags) do
  local chances = net(prepare(mx.image.imread(path)):expand_dims(0):as_in_context(ctx))[1]:softmax()
  print(path)
  for _, class in ipairs(chances:topk { k = math.min(flags.top, #chances), dtype = "int32" }:totable()) do
    print(("  %5.1f%%  %s"):format(100 * chances:item(class + 1), names[class + 1] or ("class " .. class)))
  end
end
