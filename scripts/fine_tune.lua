local mx = require "mx"
local autograd, nn = mx.autograd, mx.nn

local flags = mx.flags.parse("Gives an MXNet checkpoint a new head, and trains it on images in IDX files.", {
  { "model", "lenet", "the checkpoint's prefix, such as the one that train_symbolic.lua saves" },
  { "model_epoch", 3, "the checkpoint's epoch", min = 0 },
  { "layer", "features_output", "the last output to keep; a wrong name gets a suggestion" },
  { "classes", 10, "outputs of the new head", min = 1 },
  { "body_rate", 0.1, "how fast the old layers learn beside the head; 0 freezes them", min = 0 },
  { "data", "/usr/share/datasets/fashion-mnist", "the folder of IDX files" },
  { "epochs", 1, "passes over the training set", min = 1 },
  { "batch_size", 128, "images in a step", min = 1 },
  { "learning_rate", 3e-3, "Adam's rate for the head", min = 0 },
  { "seed", 1, "fixes the new weights and the order of the images" },
  { "output", "fine_tuned", "the prefix of the new checkpoint" },
  { "gpu", false, "train on the first GPU" },
})
mx.io.check_writable(flags.output .. "-symbol.json")
if mx.io.same_file(flags.output .. "-symbol.json", flags.model .. "-symbol.json") then
  error("--output would replace the graph that the weights of --model need", 0)
end
mx.random.seed(flags.seed)
local ctx = flags.gpu and mx.gpu(0) or mx.cpu()

local function load(train)
  local images = mx.data.FashionMNIST { root = flags.data, train = train }
  return mx.data.DataLoader(images, { batch_size = flags.batch_size, shuffle = train, ctx = ctx })
end
local train, test = load(true), load(false)

local old, pretrained, statistics = mx.model.load_checkpoint(flags.model, flags.model_epoch)
for name, values in pairs(statistics) do pretrained[name] = values end
local symbol = old:get_internals()[flags.layer]:FullyConnected { num_hidden = flags.classes, name = "new_head" }
local net = nn.SymbolBlock(symbol, "data", pretrained):initialize("xavier", ctx)
net:reset_ctx(ctx)

for name, parameter in pairs(net:collect_params()) do parameter.lr_mult = pretrained[name] and flags.body_rate or 1 end
if flags.body_rate == 0 then net:freeze():unfreeze "^new_head" end

local loss_fn = mx.loss.SoftmaxCrossEntropyLoss()
local trainer = mx.Trainer(net:collect_params(), "adam", { learning_rate = flags.learning_rate })

for epoch = 1, flags.epochs do
  local bar <close> = mx.progress.Bar(#train.dataset, ("epoch %d/%d"):format(epoch, flags.epochs), "images")
  local mean_loss, accuracy = mx.metric.Loss(), mx.metric.Accuracy()
  for x, y in train:batches() do
    local loss = autograd.record(function() return loss_fn(net(x), y) end)
    loss:backward()
    trainer:step(#x)
    mean_loss:update(nil, loss)
    bar:advance(#x, mean_loss)
  end
  for x, y in test:batches() do accuracy:update(y, net(x)) end
  bar:finish(("%s  test %s"):format(mean_loss, accuracy))
end

local arg_params, aux_params = {}, {}
for name, parameter in pairs(net:collect_params()) do
  local params = statistics[name] and aux_params or arg_params
  params[name] = parameter:data()
end
mx.model.save_checkpoint(flags.output, flags.epochs, symbol, arg_params, aux_params)
print(("saved %s-symbol.json and %s-%04d.params"):format(flags.output, flags.output, flags.epochs))
