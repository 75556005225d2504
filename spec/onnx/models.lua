-- Whole networks: the corpus, and our own blocks.
local fixtures = require "spec.support.ops.fixtures"
local judge = require "spec.onnx.judge"
local mx = require "mx"
local pattern = require "spec.support.pattern"
local tensor = require "spec.support.ops.tensor"

local nd, sym, path = mx.nd, mx.sym, judge.path

local function with_batch(shape, axis, length) return tensor.with(shape, { [axis] = length }) end

-- Exports with a fixed batch, and then with a free one. Then also frees the lengths that `other` changes.
local function check_model(name, net, params, model, forward)
  collectgarbage()
  local axis = model.batch_axis or 1
  local function run(shape)
    local data = pattern("data", shape, model.ids)
    return { { data = data }, forward(data) }
  end
  local single, free = with_batch(model.shape, axis, 1), with_batch(model.shape, axis, -1)
  local runs = { run(single), run(with_batch(model.shape, axis, 3)) }
  mx.onnx.export_model(net, params, { data = single }, path)
  judge.offer(name, { runs[1] })
  mx.onnx.export_model(net, params, { data = free }, path)
  judge.offer(name .. ", free batch", runs)
  if not model.other then return end
  for i, length in ipairs(model.other) do free[i] = length == model.shape[i] and length or -1 end
  mx.onnx.export_model(net, params, { data = free }, path)
  judge.offer(name .. ", free sizes", { runs[1], run(model.other) })
end

local OTHER_SHAPES = {
  ["cifar-resnet20-v1"] = { 2, 3, 45, 38 },
  ["lffd-plate-small"] = { 2, 3, 201, 150 },
  ["lstm-ptb"] = { 9, 2 },
  ["squeezenet-v1.1"] = { 2, 3, 227, 250 },
}

local function check_checkpoint(name, model, corpus)
  local symbol, params = sym.load(corpus .. model.graph), {}
  if model.graph:find "^ssd" then symbol = sym.Group { symbol:get_children() } end -- Near ties would reorder its rows.
  local function bind(shape)
    return symbol:simple_bind(mx.cpu(), { data = shape, softmax_label = model.label and shape }, { grad_req = "null" })
  end
  for key, array in pairs(model.params and nd.load(corpus .. model.params) or {}) do
    params[key:match "[^:]*$"] = array
  end
  local example <close> = bind(model.shape)
  for _, arrays in ipairs { example.arg_dict, example.aux_dict } do
    for key, array in pairs(arrays) do
      if key ~= "data" and not key:find "label$" then params[key] = params[key] or pattern(key, array.shape) end
    end
  end
  model.batch_axis, model.other = model.label and 2, OTHER_SHAPES[model.graph:match "[^/]+"]
  check_model(name, symbol, params, model, function(data)
    local executor <close> = bind(data.shape)
    executor:copy_params_from(params, params, true)
    return executor:forward { data = data }
  end)
end

local corpus = os.getenv "MXLUA_CORPUS"
for _, model in ipairs(judge.is_quick and {} or fixtures.read_json "spec/fixtures/graphs/corpus.json") do
  judge.case("corpus " .. model.graph:match "[^/]+", function(name)
    if not corpus then return judge.report(name, "skipped", "it needs MXLUA_CORPUS") end
    check_checkpoint(name, model, corpus .. "/")
  end)
end

local SMALL = { tokens = 1000, context = 64, width = 96, heads = 4, layers = 3 }
local LLAMA = {
  model_type = "llama",
  vocab_size = 1000,
  hidden_size = 96,
  intermediate_size = 128,
  num_hidden_layers = 2,
  num_attention_heads = 4,
  num_key_value_heads = 2,
  initializer_range = 0.1,
}
local SMALL_GPT2 = { model_type = "gpt2", vocab_size = 1000, n_embd = 96, n_layer = 3, initializer_range = 0.1 }
for _, block in ipairs {
  { "ResNet-18", "resnet", { 10 }, shape = { 1, 3, 32, 32 } },
  { "ResNet-50", "resnet", { 1000, 50 }, shape = { 1, 3, 224, 224 }, is_large = true },
  { "LSTM", "lstm", { 1000, 200 }, shape = { 35, 1 }, other = { 9, 2 }, ids = 1000, batch_axis = 2 },
  { "transformer", "transformer", { SMALL }, shape = { 1, 48 }, other = { 2, 5 }, ids = 1000 },
  { "GPT-2", config = { model_type = "gpt2" }, shape = { 1, 16 }, other = { 2, 5 }, ids = 50000, is_large = true },
  { "small GPT-2", config = SMALL_GPT2, shape = { 1, 16 }, other = { 2, 5 }, ids = 1000 },
  { "Llama", config = LLAMA, shape = { 1, 16 }, other = { 2, 5 }, ids = 1000 },
} do
  judge.case("block " .. block[1], function(name)
    if block.is_large and judge.is_quick then return end
    mx.random.seed(1)
    local net = block.config and mx.models.from_config(block.config)
        or require("scripts.models." .. block[2])(table.unpack(block[3])):initialize "xavier"
    check_model(name, net, nil, block, function(data) return { net(data) } end)
  end)
end

judge.case("block attention over a cache", function(name)
  local layer = mx.nn.MultiHeadAttention(8, 2, { causal = true }):initialize "xavier"
  local net = mx.nn.Lambda(function(x, memory, lengths) return layer(x, memory, { valid_length = lengths }) end)
  local x, memory, lengths = pattern("x", { 2, 3, 8 }), pattern("memory", { 2, 9, 8 }), nd.array { 6, 2 }
  memory[{ {}, 7 }] = 0 / 0
  local inputs, output = { data0 = x, data1 = memory, data2 = lengths }, net(x, memory, lengths)
  mx.onnx.export_model(net, nil, { data0 = { -1, "new", 8 }, data1 = { -1, "all", 8 }, data2 = { -1 } }, path)
  judge.offer(name, { { inputs, { output } } })
end)

judge.case("block in bfloat16", function(name)
  local nn, data = mx.nn, pattern("data", { 2, 3, 8, 8 })
  local body = nn.Sequential {
    nn.Conv2D(4, 3), nn.BatchNorm(), nn.Activation "relu", nn.MaxPool2D(),
    function(x) return x:reshape { 0, 0, -1 } end,
    nn.MultiHeadAttention(8, 2, { causal = true }), nn.LayerNorm(), nn.LSTM(5, { layout = "NTC" }), nn.Dense(3),
  }:initialize "xavier"
  body(data)
  local net = nn.Sequential {
    function(x) return x:astype "bfloat16" end, body:cast "bfloat16", function(x) return x:astype "float32" end,
  }
  mx.onnx.export_model(net, nil, { data = { -1, 3, 8, 8 } }, path)
  judge.offer(name, { { { data = data }, { net(data) } } }, { tolerance = 3e-2 })
end)
