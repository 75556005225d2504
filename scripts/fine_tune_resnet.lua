local mx = require "mx"

local flags = mx.flags.parse("Teaches a published ResNet the classes in FOLDER, which has a folder of images for each.",
  {
    operands = "FOLDER",
    { "model", "timm/resnet18.a1_in1k", "a folder, or a name on huggingface.co such as timm/resnet50.a1_in1k" },
    { "output", "tuned_resnet", "the folder for a checkpoint, and for the model that classify.lua then takes" },
    { "epochs", 5, "passes over the images", min = 1 },
    { "batch_size", 32, "images in a step", min = 1 },
    { "size", 0, "the side of an image as the network sees it; 0 keeps the model's", min = 0 },
    { "learning_rate", 3e-3, "AdamW's first rate for the new head, which falls to zero", min = 0 },
    { "body_rate", 0.1, "how fast the old layers learn beside the head; 0 freezes them", min = 0 },
    { "validation", 0.1, "the share of the images that is held out", min = 0 },
    { "resume", false, "go on from the checkpoint" },
    { "seed", 1, "fixes the split, the order and the crops" },
    { "gpu", false, "train on the first GPU" },
  })
mx.random.seed(flags.seed)

local folder = mx.data.ImageFolderDataset(flags[1])
local train, held_out = folder:split(flags.validation)
local net = mx.models.load(flags.model, { num_labels = #folder.synsets, ctx = flags.gpu and mx.gpu(0) or nil })
net:set_labels(folder.synsets)
if flags.size > 0 then net:set_image_size(flags.size) end
net:collect_params():setattr("lr_mult", flags.body_rate)
if flags.body_rate == 0 then net:freeze() end
net:last_layer():unfreeze():initialize("zeros", { force_reinit = true }):collect_params():setattr("lr_mult", 1)

local loader = mx.data.DataLoader(train:transform_first(net:transform { training = true }), {
  batch_size = math.min(flags.batch_size, #train), shuffle = true, last_batch = "discard", skip_bad_images = true,
})
local validation = #held_out > 0 and mx.data.DataLoader(held_out:transform_first(net:transform()), {
  batch_size = flags.batch_size, skip_bad_images = true,
})

local schedule = mx.lr_scheduler.CosineScheduler(flags.epochs * #loader + 1, flags.learning_rate)
mx.io.make_folder(flags.output)
mx.fit(net, loader, {
  epochs = flags.epochs,
  optimizer = "adamw",
  optimizer_params = { lr_scheduler = schedule },
  validation = validation or nil,
  metrics = "accuracy",
  log = flags.output .. "/log.csv",
  checkpoint = flags.output .. "/checkpoint.safetensors",
  resume = flags.resume,
})
net:save(flags.output)
print("saved " .. flags.output)
