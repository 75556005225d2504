local mx = require "mx"
local nn, autograd = mx.nn, mx.autograd

local flags = mx.flags.parse("Trains a small convolutional network on Fashion-MNIST, and saves it.", {
  { "data", "/usr/share/datasets/fashion-mnist", "the folder of IDX files" },
  { "epochs", 2, "passes over the training set", min = 1 },
  { "batch_size", 128, "images in a step", min = 1 },
  { "learning_rate", 3e-3, "Adam's first rate, which falls to zero", min = 0 },
  { "seed", 1, "fixes the weights and the order of the images" },
  { "output", "fashion_mnist.params", "where to save the weights; the whole model goes beside them" },
  { "gpu", false, "train on the first GPU" },
})
mx.io.check_writable(flags.output)
mx.random.seed(flags.seed)
local ctx = flags.gpu and mx.gpu(0) or mx.cpu()

local function load(train)
  local images = mx.data.FashionMNIST { root = flags.data, train = train }
  return mx.data.DataLoader(images, { batch_size = flags.batch_size, shuffle = train, ctx = ctx })
end
local train, test = load(true), load(false)

local net = nn.Sequential {
  nn.Conv2D(32, 3, { padding = 1 }), nn.MaxPool2D(2), nn.BatchNorm(), nn.Activation "relu",
  nn.Conv2D(64, 3, { padding = 1 }), nn.MaxPool2D(2), nn.BatchNorm(), nn.Activation "relu",
  nn.Dense(128), nn.BatchNorm(), nn.Activation "relu",
  nn.Dense(10),
}:initialize("xavier", ctx)

local loss_fn = mx.loss.SoftmaxCrossEntropyLoss()
local schedule = mx.lr_scheduler.CosineScheduler(flags.epochs * #train, flags.learning_rate)
local trainer = mx.Trainer(net:collect_params(), "adam", { lr_scheduler = schedule })

local prefix = flags.output:gsub("%.%a+$", "")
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
  net:save_parameters(flags.output)
  net:export(prefix)
end

-- An image to try the model on, and the names of the classes.
local sample, labels = prefix .. "-sample.png", prefix .. "-labels.txt"
local classes = { "top", "trousers", "pullover", "dress", "coat", "sandal", "shirt", "sneaker", "bag", "ankle boot" }
local image, label = test.dataset:get(1)
mx.image.imwrite(sample, (image[1] * 255):round():astype "uint8")
mx.io.save_text(labels, table.concat(classes, "\n") .. "\n")

local first = 0
while arg[first - 1] do first = first - 1 end
local command = { arg[first], "-m", "run", prefix, sample, "--scale=1/255", "--softmax", "--labels", labels }
for i, word in ipairs(command) do
  if word:find "[^%w/=._-]" then command[i] = "'" .. word:gsub("'", [['\'']]) .. "'" end
end
print(("saved %s, and the model %s. To run it on a test image (%s):"):format(flags.output, prefix, classes[label + 1]))
print("  " .. table.concat(command, " "))
