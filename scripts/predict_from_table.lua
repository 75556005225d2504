local mx = require "mx"
local nn = mx.nn

local here = arg[0]:match "^(.*)/" or "."
local flags = mx.flags.parse("Learns one column of a table from the others, and predicts it for another table.", {
  { "train", here .. "/data/customers.csv", "CSV, TSV or JSON Lines; by default, made-up customers" },
  { "predict", here .. "/data/new_customers.csv", "the rows to predict, with the same columns in any order" },
  { "label", "left", "the column to learn: classes or a quantity" },
  { "drop", "id", "columns that the network must not see, with commas between" },
  { "epochs", 100, "the most passes over the training rows", min = 1 },
  { "seed", 1, "fixes the split, the weights and the order of the rows" },
  { "output", "predictions", "the folder for the model, its encoder and the predictions" },
})
mx.io.make_folder(flags.output)
mx.random.seed(flags.seed)

-- 1. Read the table, and look at it. Dates, amounts, percentages and gaps need no preparation.
local all = mx.io.read_table(flags.train)
print(all:head())
print(all:describe())

-- 2. Hold out a fifth of the rows. The encoder learns levels, fill values and scales from the rest alone.
local train, held_out = all:split(0.2, { stratify = flags.label })
local dropped = {}
for name in flags.drop:gmatch "[^,]+" do dropped[#dropped + 1] = name end
local encoder = mx.data.TableEncoder(train, { label = flags.label, drop = dropped })
print(encoder)

-- 3. Train until the held-out rows stop improving.
local function make_network(outputs)
  return nn.Sequential { nn.Dense(32, { activation = "relu" }), nn.Dropout(0.2), nn.Dense(outputs) }
end

local net = make_network(encoder.num_outputs):initialize "xavier"
local history = mx.fit(net, encoder:dataset(train), {
  validation = encoder:dataset(held_out),
  metrics = encoder.classes and { "accuracy", "auc" } or "r2",
  epochs = flags.epochs,
  patience = 5,
  learning_rate = 0.01,
  average = 0.95,
  plot = flags.output .. "/loss.svg",
  verbose = false,
})
local best = history[history.best_epoch]
if encoder.classes then
  print(("held out, after epoch %d: accuracy %.3f, AUC %.3f"):format(best.epoch, best.val_accuracy, best.val_auc))
  local features, labels = table.unpack(encoder:dataset(held_out).arrays)
  local confusion = mx.metric.ConfusionMatrix()
  confusion:update(labels, mx.predict(net, features))
  print(confusion:format(encoder.classes))
else
  print(("held out, after epoch %d: R2 %.3f"):format(best.epoch, best.val_r2))
end

-- 4. Save the encoder beside the weights, which mean nothing without it.
net:save_parameters(flags.output .. "/net.params")
encoder:save(flags.output .. "/encoder.json")

-- 5. Predict from those two files, as another program would.
encoder = mx.data.TableEncoder.load(flags.output .. "/encoder.json")
net = make_network(encoder.num_outputs):load_parameters(flags.output .. "/net.params")
local rows = mx.io.read_table(flags.predict)
local outputs = mx.predict(net, encoder:features(rows))
rows = rows:with("prediction", encoder:decode(outputs))
if encoder.classes then rows = rows:with("probability", encoder:probabilities(outputs):max { axis = 1 }) end
rows:save(flags.output .. "/predictions.csv")
print(rows:head())
print(("saved %s/predictions.csv"):format(flags.output))
