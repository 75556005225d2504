local mx = require "mx"
local nd, sym = mx.nd, mx.sym

local flags = mx.flags.parse("Trains LeNet on Fashion-MNIST with a symbol and an executor, and saves checkpoints.", {
  { "data", "/usr/share/datasets/fashion-mnist", "the folder of IDX files" },
  { "epochs", 3, "the epoch to stop after", min = 1 },
  { "resume", 0, "the epoch of a checkpoint to go on from", min = 0 },
  { "batch_size", 128, "images in a step", min = 1 },
  { "learning_rate", 0.05, "of SGD with momentum", min = 0 },
  { "seed", 1, "fixes the weights and the order of the images" },
  { "output", "lenet", "the prefix of the checkpoints" },
  { "gpu", false, "train on the first GPU" },
})
mx.io.check_writable(flags.output .. "-symbol.json")
mx.random.seed(flags.seed)
local ctx = flags.gpu and mx.gpu(0) or mx.cpu()

local function load(train)
  local images = mx.data.FashionMNIST { root = flags.data, train = train }
  return mx.data.DataLoader(images, { batch_size = flags.batch_size, shuffle = train, ctx = ctx })
end
local train, test = load(true), load(false)

local net = sym.var "data"
for stage, filters in ipairs { 16, 32 } do
  net = net:Convolution { kernel = { 5, 5 }, pad = { 2, 2 }, num_filter = filters, name = "conv" .. stage }
      :Pooling { kernel = { 2, 2 }, stride = { 2, 2 } }
      :BatchNorm { fix_gamma = false, name = "norm" .. stage }
      :relu()
end
net = net:FullyConnected { num_hidden = 128, name = "hidden" }:relu { name = "features" }
    :FullyConnected { num_hidden = 10, name = "scores" }
    :SoftmaxOutput { normalization = "batch", name = "softmax" }

local image = test:batches()().shape
local function shapes(batch_size) return { data = { batch_size, table.unpack(image, 2) } } end

local arg_params, aux_params = mx.model.init_params(net, shapes(1), "xavier")
if flags.resume > 0 then arg_params, aux_params = mx.model.load_params(flags.output, flags.resume) end
local grad_req, momenta = {}, {}
for name, values in pairs(arg_params) do
  grad_req[name], momenta[name] = "write", nd.zeros(values.shape, { ctx = ctx })
end

local full = net:simple_bind(ctx, shapes(flags.batch_size), { grad_req = grad_req })
full:copy_params_from(arg_params, aux_params)
for name in pairs(arg_params) do arg_params[name] = full.arg_dict[name] end

-- A short last batch gets an executor of its own, over the same weights and memory.
local executors = { [flags.batch_size] = full }
local function executor_for(x)
  executors[#x] = executors[#x] or full:reshape(shapes(#x))
  return executors[#x]
end

for epoch = flags.resume + 1, flags.epochs do
  local bar <close> = mx.progress.Bar(#train.dataset, ("epoch %d/%d"):format(epoch, flags.epochs), "images")
  local train_accuracy, test_accuracy = mx.metric.Accuracy(), mx.metric.Accuracy()
  for x, y in train:batches() do
    local executor = executor_for(x)
    train_accuracy:update(y, executor:forward { is_train = true, data = x, softmax_label = y }[1])
    executor:backward()
    for name, weight in pairs(arg_params) do
      local settings = { lr = flags.learning_rate / epoch, momentum = 0.9, out = weight }
      nd.sgd_mom_update(weight, executor.grad_dict[name], momenta[name], settings)
    end
    bar:advance(#x, train_accuracy)
  end
  for x, y in test:batches() do test_accuracy:update(y, executor_for(x):forward { data = x }[1]) end
  bar:finish(("train %s  test %s"):format(train_accuracy, test_accuracy))
  mx.model.save_checkpoint(flags.output, epoch, net, arg_params, full.aux_dict)
end
print(("saved %s-symbol.json and %s-%04d.params"):format(flags.output, flags.output, flags.epochs))
