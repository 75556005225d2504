-- Our side of encoders.py. Each function takes what the peer gave for a folder, and computes the same.
local mx = require "mx"
local nd = mx.nd

local encoders = {}

encoders.TEXTS = {
  "The cat sat on the mat.",
  "",
  "A MAN is playing a guitar in the Café, and nobody is listening to him.",
  "hello",
  (" the rain in Spain "):rep(140),
}

local NO_DROPOUT = {
  bert = { hidden_dropout_prob = 0, attention_probs_dropout_prob = 0 },
  distilbert = { dropout = 0, attention_dropout = 0, seq_classif_dropout = 0 },
}

---@param batch mx.NDArray[] The model's inputs.
local function losses_of(model, given, batch)
  if not given.losses then return nil end
  local losses = {}
  batch[#batch + 1] = given.labels
  mx.fit(model, { batch }, {
    epochs = #given.losses,
    loss = mx.loss.SoftmaxCrossEntropyLoss { ignore_label = -100 },
    optimizer = "sgd",
    learning_rate = given.rate:item(),
    on_step = function(step, loss) losses[step] = loss end,
    verbose = false,
  })
  return nd.array(losses)
end

function encoders.text(given, folder)
  local model = mx.models.load(folder)
  local results = { outputs = model(given.ids, { valid_length = given.lengths, token_type_ids = given.types }) }
  results.embeddings = given.embeddings and model:embed(encoders.TEXTS)
  results.scores = given.scores and select(2, model:classify(encoders.TEXTS))
  local documents, pairs = { encoders.TEXTS[1], table.unpack(encoders.TEXTS, 3) }, {}
  for i = 1, #documents - 1 do pairs[i] = { encoders.TEXTS[1], documents[i] } end
  results.tokens = given.tokens and model:tokenize(pairs)
  if given.ranks then
    results.ranks = nd.zeros { #documents }
    for _, found in ipairs(model:rank(encoders.TEXTS[1], documents)) do results.ranks[found.index] = found.score end
  end
  if given.losses then
    model = mx.models.load(folder, { config = NO_DROPOUT[model.config.model_type] or NO_DROPOUT.bert })
    results.losses = losses_of(model, given, { given.ids, given.lengths, given.types })
  end
  return results
end

function encoders.images(given, folder, paths)
  local model, pixels = mx.models.load(folder), {}
  for i, path in ipairs(paths) do pixels[i] = model:transform()(mx.image.imread(path)) end
  local results = { pixels = nd.stack(pixels), outputs = model(given.pixels), embeddings = model:embed(paths) }
  local wide = given.pixels[{ { 1 }, {}, { 1, given.pixels.shape[3] * 2 // 3 } }]
  results.wide_outputs = given.wide_outputs and model(wide)
  results.scores = given.scores and select(2, model:classify(paths))
  results.losses = losses_of(model, given, { given.pixels })
  return results
end

function encoders.training(given, folder)
  return { losses = losses_of(mx.models.load(folder), given, { given.pixels }) }
end

function encoders.speech(given, folder, sound)
  local model = mx.models.load(folder)
  local results = { features = model:features(sound):expand_dims(0), outputs = model(given.features, given.ids) }
  results.losses = losses_of(model, given, { given.features, given.ids })
  return results
end

---@return table transcript With the fields that encoders.py records.
function encoders.transcript(model, sound, options)
  local text, details = model:transcribe(sound, options)
  local times = mx.json.list()
  for i, segment in ipairs(details.segments) do times[i] = { segment.start, segment.stop } end
  return { text = text, ids = mx.json.list(details.ids), times = times }
end

return encoders
