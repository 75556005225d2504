-- Encoders of texts and of images, and the tools and scripts that use them. make_encoders.py recorded what is expected.
require "spec.support.assertions"
local mx = require "mx"
local ours = require "spec.models.encoders"
local shell = require "spec.support.shell"
local json, nd = mx.json, mx.nd

local FIXTURES, TEXTS = "spec/fixtures/models/encoders/", ours.TEXTS
local IMAGES = { "spec/fixtures/images/color.png", "spec/fixtures/images/grey.jpg", "spec/fixtures/images/alpha.png" }

local scratch
before_each(function() scratch = shell.scratch() end)
after_each(function() local _ <close> = scratch end)

local function load(name, options) return mx.models.load(FIXTURES .. name, options) end

local function expected_of(name) return (nd.load(FIXTURES .. name .. "/expected.safetensors")) end

local function assert_follows(expected, results)
  for what, values in pairs(expected) do
    if not ("ids lengths types labels rate pattern"):find(what) then assert.close(values, results[what], 1e-4) end
  end
end

---A copy of a fixture, in which one file has other keys.
local function changed(name, file, keys)
  local folder = scratch "changed"
  assert(os.execute(("rm -rf %s && cp -R %s %s"):format(folder, FIXTURES .. name, folder)))
  local object = json.decode(shell.read(folder .. "/" .. file))
  for key, value in pairs(keys) do object[key] = value end
  shell.write(folder .. "/" .. file, json.encode(object))
  return folder
end

local function run(...)
  local result = shell.run { shell.mxlua, ... }
  assert.same({ 0, "" }, { result.status, result.err })
  return result.out
end

describe("a text encoder", function()
  for name in ([[bert_masked bert_classifier bert_reranker distilbert_classifier roberta_classifier xlm_roberta_tagger
    sentences sentences_2]]):gmatch "%S+" do
    it(name .. " computes and learns as its library does", function()
      assert_follows(expected_of(name), ours.text(expected_of(name), FIXTURES .. name))
    end)
  end

  it("takes a mask in place of the lengths, and refuses inputs of other shapes", function()
    local model, given = load "bert_masked", expected_of "bert_masked"
    local mask = nd.arange(given.ids.shape[2]):lt(given.lengths:expand_dims(1))
    assert.close(given.outputs, model(given.ids, { key_mask = mask, token_type_ids = given.types }), 1e-4)
    assert.fails_with(function() model(given.ids, { valid_length = mask }) end, "shaped (3) as 'valid_length'")
    assert.fails_with(function() model(nd.zeros { 1, 41 }) end, "context's 40 tokens, got 41")
    assert.fails_with(function() load "distilbert_classifier" (given.ids, nil, given.types) end, "no token types")
  end)

  it("scores each token as an answer's start and end, also once it is saved", function()
    local given, weight = expected_of "bert_masked", nd.sin(nd.arange(16)):reshape { 2, 8 }
    local folder = changed("bert_masked", "config.json", { architectures = { "BertForQuestionAnswering" } })
    local arrays = nd.load(FIXTURES .. "bert_masked/model.safetensors")
    arrays["qa_outputs.weight"], arrays["qa_outputs.bias"] = weight, nd.array { 1, -2 }
    nd.save(folder .. "/model.safetensors", arrays)
    mx.models.load(folder):save(scratch "saved")
    local expected = nd.dot(given.outputs, weight.T) + nd.array { 1, -2 }
    assert.close(expected, mx.models.load(scratch "saved")(given.ids, given.lengths, given.types), 1e-3)
  end)

  it("embeds any number of texts in their order, with bounded memory", function()
    local model, expected, texts, rows = load "sentences_2", expected_of "sentences_2".embeddings, {}, {}
    for i = 1, 4200 do rows[i] = i % 7 == 0 and 3 or i % 2 * 2 + 2 end
    for i, row in ipairs(rows) do texts[i] = TEXTS[row] end
    local most = 0
    model.embeddings:register_forward_pre_hook(function(_, inputs) most = math.max(most, inputs[1].size) end)
    assert.near(0, (expected:take(nd.array(rows) - 1) - model:embed(texts)):abs():max():item(), 1e-4)
    assert.is_true(most <= 2048)
    assert.same({ 0, 24 }, model:embed {}.shape)
    assert.close(expected[{ { 4 } }], model:embed "hello", 1e-4)
    assert.fails_with(function() model:embed { "a", 7 } end, "as item 2, got 7")
  end)

  it("takes a prompt by its text or its name", function()
    local model, expected = load "sentences", expected_of "sentences".embeddings
    assert.close(expected, model:embed(TEXTS, { prompt = "the cat: " }), 1e-4)
    assert.close(model:embed(TEXTS, { prompt = "" }), model:embed(TEXTS, { prompt_name = "document" }))
    assert.is_not.close(expected, model:embed(TEXTS, { prompt = "" }), 1e-3)
    assert.fails_with(function() model:embed("a", { prompt_name = "quary" }) end, "did you mean 'query'")
  end)

  it("drops out only in training", function()
    local model, ids = load "bert_classifier", expected_of "bert_classifier".ids
    assert.close(model(ids), model(ids), 0)
    assert.is_not.close(model(ids), mx.autograd.train_mode(function() return model(ids) end), 1e-3)
  end)

  it("learns its embeddings, and is saved with all its modules", function()
    local model = load "sentences"
    local ids, lengths = model:tokenize { "hello", "the rain" }
    assert.close(model:embed { "hello", "the rain" }, model:pool(model(ids, lengths), lengths))
    assert.same({ 1, 9 }, model:tokenize(TEXTS[5], { max_length = 9 }).shape)
    local function likeness(...)
      local vectors = model:pool(model(...), lengths)
      return (vectors[{ { 1 } }] * vectors[{ { 2 } }]):sum(1)
    end
    local before = likeness(ids, lengths):item()
    mx.random.seed(1) -- For dropout.
    mx.fit(model, { { ids, lengths } }, { objective = likeness, epochs = 20, learning_rate = 0.01, verbose = false })
    assert.is_true(likeness(ids, lengths):item() < before)
    model:save(scratch "saved")
    assert.close(model:embed(TEXTS), mx.models.load(scratch "saved"):embed(TEXTS))
  end)

  it("learns new labels with a new head", function()
    mx.random.seed(1)
    local config = { initializer_range = 0.3, hidden_dropout_prob = 0, attention_probs_dropout_prob = 0 }
    local model = load("bert_masked", { num_labels = 2, config = config }):set_labels { "greeting", "weather" }
    local ids, lengths = model:tokenize { "hello", "the rain" }
    mx.fit(model, { { ids, lengths, nd.array { 0, 1 } } }, { epochs = 40, learning_rate = 0.01, verbose = false })
    model:save(scratch "saved")
    local found, scores = mx.models.load(scratch "saved"):classify { "the rain", "hello" }
    assert.same({ label = "weather", id = 1, score = scores:item(1, 2) }, found[1])
    assert.equal("greeting", found[2].label)
    assert.fails_with(function() model:set_labels { "one" } end, "a list of 2")
    assert.fails_with(function() model:rank("a", { "b" }) end, "one label, got 2")
  end)

  it("has a language model with a new head classify texts too", function()
    local model = mx.models.load("spec/fixtures/models/gpt2", { num_labels = 2 }):set_labels { "no", "yes" }
    local _, scores = model:classify { "a", "Hello, world" }
    assert.close(model(nd.array { model.tokenizer:encode "a" }):softmax()[1], scores[1])
    assert.fails_with(function() model:classify "" end, "has no tokens")
  end)

  it("ranks the best document first, by the scores that its folder asks for", function()
    local identity = { sbert_ce_default_activation_function = "torch.nn.modules.linear.Identity" }
    local ranking = load("bert_reranker", { config = identity }):rank(TEXTS[1], { TEXTS[1], TEXTS[3], TEXTS[4] })
    local logits = expected_of "bert_reranker".outputs:reshape { -1 }
    for place, found in ipairs(ranking) do
      assert.near((-logits):sort():item(place), -found.score, 1e-4)
      assert.near(logits:item(found.index), found.score, 1e-4)
    end
  end)

  it("runs in bfloat16", function()
    assert.close(expected_of "sentences_2".embeddings, load("sentences_2", { dtype = "bfloat16" }):embed(TEXTS), 0.1)
  end)

  it("prints and saves embeddings through mxlua -m embed", function()
    local model, expected = FIXTURES .. "sentences_2", expected_of "sentences_2".embeddings
    assert.close(expected[4], json.decode(run("-m", "embed", model, "hello")), 1e-4)
    local file = shell.write(scratch "texts", "\u{feff}" .. table.concat(TEXTS, "\r\n"))
    local piped = shell.run({ shell.mxlua, "-m", "embed", model, "-" }, shell.read(file)).out
    assert.close(expected, json.decode("[" .. piped:gsub("\n%[", ",[") .. "]"), 1e-4)
    run("-m", "embed", model, "--lines", file, "--output", scratch "out.npy")
    assert.close(expected, nd.load(scratch "out.npy"), 1e-4)
  end)
end)

describe("an image encoder", function()
  for name in ("vit vit_classifier dinov2 dinov2_classifier resnet resnet_classifier"):gmatch "%S+" do
    it(name .. " sees, computes and learns as transformers' does", function()
      assert_follows(expected_of(name), ours.images(expected_of(name), FIXTURES .. name, IMAGES))
    end)
  end

  it("takes arrays as it takes files, one or many", function()
    local model, expected = load "vit", expected_of "vit".embeddings
    local stored = { mx.image.imread(IMAGES[1]), mx.image.imread(IMAGES[2], 0), mx.image.imread(IMAGES[3], -1) }
    assert.close(expected, model:embed(stored), 1e-4)
    assert.close(expected[{ { 1 } }]:tile { 9, 1 }, model:embed(stored[1]:expand_dims(0):tile { 9, 1, 1, 1 }), 1e-4)
    assert.close(expected[{ { 2 } }], model:embed(nd.concat(stored[2], stored[2] * 0, { dim = 2 })), 1e-4)
    assert.same({ 0, 8 }, model:embed {}.shape)
    assert.fails_with(function() model:embed(stored[1] / 255) end, "uint8 pixels", "got float32 (17, 23, 3)")
    assert.fails_with(function() model(stored[1]) end, "floats shaped (batch, 3, height, width)")
    assert.fails_with(function() model:classify(IMAGES) end, "expected a classifier, but this is a ViTModel")
  end)

  it("keeps another size of image when it is saved", function()
    for _, name in ipairs { "vit", "dinov2_classifier", "resnet" } do
      load(name):set_image_size(24):save(scratch(name))
      assert.same({ 3, 24, 24 }, mx.models.load(scratch(name)):transform()(mx.image.imread(IMAGES[1])).shape)
    end
  end)

  it("saves every array of a ResNet that transformers does", function()
    local function shapes_in(folder)
      local shapes = {}
      for name, array in pairs((nd.load(folder .. "/model.safetensors"))) do
        shapes[name] = { array.dtype, table.unpack(array.shape) }
      end
      return shapes
    end
    load "resnet_classifier":save(scratch.path)
    assert.same(shapes_in(FIXTURES .. "resnet_classifier"), shapes_in(scratch.path))
  end)

  it("saves DINOv2's default scale as the float that transformers requires", function()
    local sizes = { model_type = "dinov2", hidden_size = 4, num_hidden_layers = 1, num_attention_heads = 1 }
    mx.models.from_config(sizes):save(scratch.path)
    assert.matches('"layerscale_value": 1.0', shell.read(scratch "config.json"), 1, true)
  end)

  local function write_timm(name)
    local arrays, pattern = {}, expected_of(name).pattern
    for key, recipe in pairs(json.decode(shell.read(FIXTURES .. name .. "/recipe.json"))) do
      local shape, start, scale, shift = table.unpack(recipe)
      local size = nd.array(shape, { dtype = "int64" }):prod():item()
      local repeated = (pattern * scale + shift):tile { (start + size) // #pattern + 1 }
      arrays[key] = repeated[{ { start + 1, start + size } }]:reshape(shape)
    end
    nd.save(scratch "model.safetensors", arrays)
    shell.write(scratch "config.json", shell.read(FIXTURES .. name .. "/config.json"))
    return scratch.path
  end

  it("timm_resnet50 sees and computes as timm's does", function()
    local expected = expected_of "timm_resnet50"
    assert_follows(expected, ours.images(expected, write_timm "timm_resnet50", IMAGES))
  end)

  it("timm_resnet18 does too, learns through fine_tune_resnet.lua, and names its classes in classify.lua", function()
    local model = write_timm "timm_resnet18"
    assert_follows(expected_of "timm_resnet18", ours.images(expected_of "timm_resnet18", model, IMAGES))
    for class, colour in pairs { red = { 255, 0, 0 }, blue = { 0, 0, 255 } } do
      mx.io.make_folder(scratch("images/" .. class))
      local image = nd.array({ { colour } }, { dtype = "uint8" }):tile { 40, 36, 1 }
      for i = 1, 2 do mx.image.imwrite(scratch(("images/%s/%d.png"):format(class, i)), image) end
    end
    run("scripts/fine_tune_resnet.lua", scratch "images", "--model", model, "--output", scratch "tuned", "--epochs=1",
      "--body-rate=0", "--validation=0", "--size=24")
    local config = json.decode(shell.read(scratch "tuned/config.json"))
    local weights = nd.load(scratch "tuned/model.safetensors")
    assert.same({ { "blue", "red" }, 2, 2 }, { config.label_names, config.num_classes, config.model_args.num_classes })
    assert.same({ 3, 24, 24 }, config.pretrained_cfg.input_size)
    assert.close(nd.load(scratch "model.safetensors")["bn1.running_var"], weights["bn1.running_var"], 0)
    assert.is_true(weights["fc.weight"]:abs():max():item() > 0)
    local shown = run("scripts/classify.lua", "--model", scratch "tuned", scratch "images/red/1.png")
    assert.matches("1.png\n +[%d.]+%%  %l+\n +[%d.]+%%  %l+\n$", shown)
  end)

  it("opens a folder as the first release's fine_tune_resnet.lua saved it", function()
    local folder, expected = write_timm "timm_resnet18", expected_of "timm_resnet18"
    shell.write(scratch "config.json", [[{"architecture": "resnet18", "label_names": ["a", "b", "c", "d", "e"],
      "num_classes": 5, "num_features": 512, "pretrained_cfg": {"classifier": "fc", "crop_mode": "center",
      "crop_pct": 0.9, "custom_load": false, "first_conv": "conv1", "fixed_input_size": false,
      "input_size": [3, 33, 33], "interpolation": "bicubic", "mean": [0.5, 0.5, 0.5], "num_classes": 5,
      "paper_ids": "arXiv:2110.00476", "pool_size": [7, 7], "std": [0.229, 0.224, 0.225], "tag": "a1_in1k",
      "test_crop_pct": 1.0, "test_input_size": [3, 288, 288]}}]])
    local found, scores = mx.models.load(folder):classify(IMAGES)
    assert.close(expected.outputs:softmax(), scores, 1e-4)
    assert.equal(string.char(("a"):byte() + found[1].id), found[1].label)
  end)

  it("is refused with settings that timm would apply", function()
    for named, keys in pairs {
      global_pool = { global_pool = "max" },
      act_layer = { model_args = { act_layer = "silu" } },
      input_size = { pretrained_cfg = { input_size = { 3, 8, 9 } } },
      crop_mode = { pretrained_cfg = { crop_mode = "squash" } },
    } do
      keys.architecture = "resnet18"
      assert.fails_with(function() mx.models.from_config(keys) end, named)
    end
  end)
end)

describe("an encoder's folder", function()
  for _, case in ipairs {
    { "bert_masked", "config.json", { position_embedding_type = "relative_key" }, "position_embedding_type" },
    { "bert_masked", "config.json", { is_decoder = true }, "is_decoder" },
    { "bert_masked", "config.json", { num_attention_heads = 3 }, "num_attention_heads = 3" },
    { "bert_masked", "config.json", { architectures = { "BertForMultipleChoice" } }, "BertForMultipleChoice" },
    { "dinov2", "config.json", { num_register_tokens = 4 }, "num_register_tokens" },
    { "resnet", "config.json", { hidden_act = "gelu" }, "hidden_act" },
    { "vit", "preprocessor_config.json", { resample = 0 }, "resample" },
    { "vit", "preprocessor_config.json", { do_flip_channel_order = true }, "do_flip_channel_order" },
    { "vit", "preprocessor_config.json", { size = { shortest_edge = 8, longest_edge = 9 } }, "longest_edge" },
    { "vit", "preprocessor_config.json", { image_processor_type = "SiglipImageProcessor" }, "SiglipImageProcessor" },
    { "sentences", "1_Pooling/config.json", { pooling_mode = "median" }, "median" },
    { "sentences", "2_Dense/config.json", { activation_function = "torch.nn.Softmax" }, "torch.nn.Softmax" },
    { "sentences", "2_Dense/config.json", { out_features = 7 }, "'linear.weight' shaped (7, 48)" },
    { "sentences", "4_Normalize/config.json", { module_input_name = "token_embeddings" }, "module_input_name" },
    { "sentences", "modules.json", { [3] = { type = "sentence_transformers.models.LSTM", path = "" } }, "LSTM" },
    { "sentences", "modules.json", { [3] = { type = "sentence_transformers.models.Dense", path = ".." } }, "plain" },
  } do
    it("is refused for " .. case[4], function()
      assert.fails_with(function() mx.models.load(changed(case[1], case[2], case[3])) end, case[4])
    end)
  end
end)
