local mx = require "mx"
local nd, nn, autograd = mx.nd, mx.nn, mx.autograd

local flags = mx.flags.parse("Trains a factorization machine on LibSVM data with two classes, and saves it.", {
  { "data", "", "a LibSVM file, whose labels above 0 are the positive class; without one, ratings are made up" },
  { "samples", 50000, "how many to make up", min = 10 },
  { "factors", 8, "the length of a feature's vector", min = 1 },
  { "epochs", 5, "passes over the training set, which is the first nine tenths", min = 1 },
  { "batch_size", 100, "samples in a step", min = 1 },
  { "learning_rate", 0.05, "Adam's rate", min = 0 },
  { "seed", 1, "fixes the weights, the made-up data and the order of the samples" },
  { "output", "factorization_machine.params", "where to save the weights" },
  { "gpu", false, "train on the first GPU, where batches and gradients are dense" },
})
mx.io.check_writable(flags.output)
mx.random.seed(flags.seed)
local ctx = flags.gpu and mx.gpu(0) or mx.cpu()

-- A user likes the items of their own kind. No feature tells anything alone, so a linear model could only guess.
local function make_up_ratings()
  local path, users, items = os.tmpname(), flags.samples // 50 + 2, flags.samples // 100 + 2
  local _ <close> = setmetatable({}, { __close = function() os.remove(path) end })
  local file = assert(io.open(path, "w"))
  math.randomseed(flags.seed)
  for _ = 1, flags.samples do
    local user, item = math.random(users), math.random(items)
    assert(file:write(("%d %d:1 %d:1\n"):format(user % 2 == item % 2 and 1 or -1, user, users + item)))
  end
  assert(file:close())
  return mx.io.read_libsvm(path)
end

local features, labels
if flags.data == "" then features, labels = make_up_ratings() else features, labels = mx.io.read_libsvm(flags.data) end
labels = labels:gt(0)

---A linear model, plus a term for each pair of features: their product, times the inner product of their vectors.
local Machine = nn.Block:extend "FactorizationMachine"

function Machine:init(width, factors)
  self.bias = nn.Parameter { shape = { 1 }, init = "zeros" }
  self.weight = nn.Parameter { shape = { width, 1 }, init = "zeros", grad_stype = "row_sparse" }
  self.vectors = nn.Parameter { shape = { width, factors }, init = "normal", grad_stype = "row_sparse" }
end

function Machine:forward(x)
  -- Only the vectors of the features that occur are read, so a step costs the same however many there are in all.
  local vectors = self.vectors:data()
  local used = x.stype == "csr" and vectors:retain(x.indices) or vectors
  local pairs_twice = nd.dot(x, vectors):square() - nd.dot(x:square(), used:square())
  return nd.dot(x, self.weight:data()):sum(1) + pairs_twice:sum(1) / 2 + self.bias:data()
end

local function load(first, last, shuffle)
  local rows = { { first, last } }
  local samples = mx.data.ArrayDataset(features[rows], labels[rows])
  return mx.data.DataLoader(samples, { batch_size = flags.batch_size, shuffle = shuffle })
end
local split = #features * 9 // 10
local train, test = load(1, split, true), load(split + 1, #features, false)

local net = Machine(features.shape[2], flags.factors):initialize { ctx = ctx }
local loss_fn = mx.loss.SigmoidBinaryCrossEntropyLoss()
local trainer = mx.Trainer(net:collect_params(), "adam", { learning_rate = flags.learning_rate })
local function predict(x) return net(flags.gpu and x:tostype "default":as_in_context(ctx) or x) end

for epoch = 1, flags.epochs do
  local bar <close> = mx.progress.Bar(split, ("epoch %d/%d"):format(epoch, flags.epochs), "samples")
  local mean_loss, accuracy = mx.metric.Loss(), mx.metric.Accuracy()
  for x, y in train:batches() do
    local loss = autograd.record(function() return loss_fn(predict(x), y:as_in_context(ctx)) end)
    loss:backward()
    trainer:step(#x)
    mean_loss:update(nil, loss)
    bar:advance(#x, mean_loss)
  end
  for x, y in test:batches() do accuracy:update(y:as_in_context(ctx), predict(x):gt(0)) end
  bar:finish(("%s  test %s"):format(mean_loss, accuracy))
end
net:save_parameters(flags.output)
print("saved " .. flags.output)
