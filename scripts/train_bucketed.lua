local mx = require "mx"
local nd, sym = mx.nd, mx.sym

local flags = mx.flags.parse("Trains an LSTM on the words of a text's lines, with an executor for each length.", {
  operands = "FILE",
  { "epochs", 3, "passes over the lines", min = 1 },
  { "batch_size", 32, "lines in a step", min = 1 },
  { "bucket", 8, "lines are padded to a multiple of this many words", min = 1 },
  { "longest", 63, "the words of a line after so many are left out", min = 1 },
  { "words", 10000, "the size of the vocabulary; rarer words count as one", min = 4 },
  { "width", 200, "of the embedding and of each layer", min = 1 },
  { "layers", 2, "of the LSTM", min = 1 },
  { "learning_rate", 3e-3, "of Adam", min = 0 },
  { "seed", 1, "fixes the weights and the order of the lines" },
  { "output", "bucketed", "the prefix of the checkpoints and of the list of words" },
  { "gpu", false, "train on the first GPU" },
})
mx.random.seed(flags.seed)
local ctx = flags.gpu and mx.gpu(0) or mx.cpu()

local PADDING, BOUNDARY, RARE = 0, 1, 2
local lines, counts, found = mx.data.TextLineDataset(flags[1]), {}, {}
if #lines == 0 then error(("'%s' has no words"):format(flags[1]), 0) end
for i = 1, #lines do
  for word in lines:get(i):gmatch "%S+" do
    if not counts[word] then found[#found + 1] = word end
    counts[word] = (counts[word] or 0) + 1
  end
end
table.sort(found, function(a, b) return counts[a] > counts[b] or counts[a] == counts[b] and a < b end)
local words, ids = { "<padding>", "<boundary>", "<rare>" }, {}
for i = 1, math.min(#found, flags.words - #words) do ids[found[i]], words[#words + 1] = #words, found[i] end

local sentences = lines:transform(function(line)
  local inputs = { BOUNDARY }
  for word in line:gmatch "%S+" do
    if #inputs <= flags.longest then inputs[#inputs + 1] = ids[word] or RARE end
  end
  return inputs, table.move(inputs, 2, #inputs, 1, { [#inputs] = BOUNDARY })
end)
local lengths, keys = {}, {}
for i = 1, #sentences do
  lengths[i] = #sentences:get(i)
  while (keys[#keys] or 0) < lengths[i] do keys[#keys + 1] = (#keys + 1) * flags.bucket end
end
local loader = mx.data.DataLoader(sentences, {
  batch_sampler = mx.data.FixedBucketSampler(lengths, flags.batch_size, { bucket_keys = keys, shuffle = true }),
  batchify_fn = mx.data.batchify.Pad { pad_val = PADDING, round_to = flags.bucket },
})

-- Inputs are (batch, time), and the LSTM's (time, batch). The output is each word's loss, and 0 for padding.
local data, label = sym.var "data":transpose(), sym.var "label":transpose()
local scores = data:Embedding { input_dim = #words, output_dim = flags.width, name = "embedding" }
    :RNN { mode = "lstm", state_size = flags.width, num_layers = flags.layers, name = "lstm" }
    :FullyConnected { num_hidden = #words, flatten = false, name = "scores" }
local net = (-scores:log_softmax():pick(label, { axis = -1 }) * sym.stop_gradient(label:sign())):MakeLoss()

local largest = { data = { flags.batch_size, keys[#keys] }, label = { flags.batch_size, keys[#keys] } }
local trained, grad_req = { "embedding_weight", "lstm_parameters", "scores_weight", "scores_bias" }, {}
for _, name in ipairs(trained) do grad_req[name] = "write" end

-- The largest executor comes first. All others use its weights, gradients, inputs and intermediate memory.
local sharing = { grad_req = grad_req, shared_buffer = {} }
local first = net:simple_bind(ctx, largest, sharing)
sharing.shared_exec, sharing.shared_arg_names = first, trained
local executors, unshared_bytes, count = {}, 0, 0
local function executor_for(x)
  local key = tostring(x.shape)
  if not executors[key] then
    executors[key] = net:simple_bind(ctx, { data = x.shape, label = x.shape }, sharing)
    unshared_bytes, count = unshared_bytes + executors[key]:memory_plan().planned_bytes, count + 1
  end
  return executors[key]
end

local optimizer = mx.optimizer.Adam { learning_rate = flags.learning_rate }
local weights, grads, states = {}, {}, {}
for i, name in ipairs(trained) do
  weights[name], grads[i] = nd.random.uniform(-0.1, 0.1, { out = first.arg_dict[name] }), first.grad_dict[name]
  states[i] = optimizer:create_state(i, weights[name])
end

mx.io.check_writable(flags.output .. "-symbol.json")
for epoch = 1, flags.epochs do
  local bar <close> = mx.progress.Bar(#sentences, ("epoch %d/%d"):format(epoch, flags.epochs), "lines")
  local loss, seen = 0, 0
  for x, y in loader:batches() do
    local executor, real = executor_for(x), y:sign():sum():item()
    loss, seen = loss + executor:forward { is_train = true, data = x, label = y }[1]:sum():item(), seen + real
    executor:backward()
    mx.utils.clip_global_norm(grads, real)
    optimizer.rescale_grad = 1 / real
    for i, name in ipairs(trained) do optimizer:update(i, weights[name], grads[i], states[i]) end
    bar:advance(#x)
  end
  bar:finish(("perplexity %.2f"):format(math.exp(loss / seen)))
  local arrays = {}
  for name, weight in pairs(weights) do arrays["arg:" .. name] = weight end
  mx.io.save_together { -- A checkpoint, and the words that its ids stand for.
    { flags.output .. "-symbol.json", scores:tojson() },
    { ("%s-%04d.params"):format(flags.output, epoch), arrays },
    { flags.output .. "-words.txt", table.concat(words, "\n") .. "\n" },
  }
end
local summary = "%d executors share %.2f MB, where they would take %.2f MB apart"
print(summary:format(count, first:memory_plan().planned_bytes / 1e6, unshared_bytes / 1e6))
