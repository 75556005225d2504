-- The first half of `./dev onnx`: exports models and operators for compare.py. For each case it writes model.onnx and
-- the files run1.npz, run2.npz... of inputs and of our outputs, prints a line, and waits for one in return.
local fixtures = require "spec.support.ops.fixtures"
local mx = require "mx"
local pattern = require "spec.support.pattern"
local tensor = require "spec.support.ops.tensor"

local nd, sym = mx.nd, mx.sym
local folder, filter = ...
local path = folder .. "/model.onnx"

local function report(name, verdict, detail)
  print(name, verdict, (tostring(detail):gsub("%s+", " ")))
  io.stdout:flush()
  assert(io.read())
end

-- `runs` lists { inputs by name, outputs in order }.
local function offer(name, runs, is_random)
  for i, run in ipairs(runs) do
    local arrays = {}
    for key, array in pairs(run[1]) do arrays["in:" .. key] = array end
    for position, array in ipairs(run[2]) do arrays["out:" .. position] = array:tostype "default" end
    nd.save(("%s/run%d.npz"):format(folder, i), arrays)
  end
  report(name, is_random and "random" or "compare", #runs)
end

local function case(name, body)
  if not name:find(filter, 1, true) then return end
  local succeeded, problem = pcall(body, name)
  if not succeeded then report(name, "failed", problem) end
  collectgarbage()
end

local function with_batch(shape, axis, length) return tensor.with(shape, { [axis] = length }) end

-- Exports with a fixed batch, and then with a free one. Then also frees the lengths that `other` changes.
local function check_model(name, net, params, model, forward)
  local axis = model.batch_axis or 1
  local function run(shape)
    local data = pattern("data", shape, model.ids)
    return { { data = data }, forward(data) }
  end
  local single, free = with_batch(model.shape, axis, 1), with_batch(model.shape, axis, -1)
  local runs = { run(single), run(with_batch(model.shape, axis, 3)) }
  mx.onnx.export_model(net, params, { data = single }, path)
  offer(name, { runs[1] })
  mx.onnx.export_model(net, params, { data = free }, path)
  offer(name .. ", free batch", runs)
  if not model.other then return end
  for i, length in ipairs(model.other) do free[i] = length == model.shape[i] and length or -1 end
  mx.onnx.export_model(net, params, { data = free }, path)
  offer(name .. ", free sizes", { runs[1], run(model.other) })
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
for _, model in ipairs(fixtures.read_json "spec/fixtures/graphs/corpus.json") do
  case("corpus " .. model.graph:match "[^/]+", function(name)
    if not corpus then return report(name, "skipped", "it needs MXLUA_CORPUS") end
    check_checkpoint(name, model, corpus .. "/")
  end)
end

local SMALL = { tokens = 1000, context = 64, width = 96, heads = 4, layers = 3 }
local GPT2 = { tokens = 50257, context = 1024, width = 768, heads = 12, layers = 12 }
for _, block in ipairs {
  { "ResNet-18", "resnet", { 10 }, shape = { 1, 3, 32, 32 } },
  { "ResNet-50", "resnet", { 1000, 50 }, shape = { 1, 3, 224, 224 } },
  { "LSTM", "lstm", { 1000, 200 }, shape = { 35, 1 }, other = { 9, 2 }, ids = 1000, batch_axis = 2 },
  { "transformer", "transformer", { SMALL }, shape = { 1, 48 }, other = { 2, 5 }, ids = 1000 },
  { "GPT-2", "gpt2", { GPT2 }, shape = { 1, 16 }, other = { 2, 5 }, ids = 50000 },
} do
  case("block " .. block[1], function(name)
    mx.random.seed(1)
    local net = require("scripts.models." .. block[2])(table.unpack(block[3])):initialize "xavier"
    check_model(name, net, nil, block, function(data) return { net(data) } end)
  end)
end

local EXTREMES = { argmax = true, argmin = true, max = true, min = true }

-- Every input is the model's own, so that nothing is computed beforehand; only RNN needs its weights.
local function check_operator(name, call)
  local operands, inputs, params, shapes, free, types = {}, {}, {}, {}, {}, {}
  for position, t in ipairs(call.inputs) do
    local key = "input" .. position
    if t.dtype == "bfloat16" then return report(name, "skipped", "NumPy has no bfloat16") end
    operands[position], params[key] = sym.var(key), tensor.to_array(t)
    if EXTREMES[call.op] and params[key]:ne(params[key]):sum():item() > 0 then
      return report(name, "skipped", "ONNX does not say how NaN ranks")
    end
    if call.op ~= "RNN" or position ~= 2 then
      local axis = call.op == "RNN" and 2 or 1
      local batch = call.inputs[1].shape[axis] or 0
      inputs[key], shapes[key], types[key] = params[key], t.shape, t.dtype
      free[key] = batch > 1 and t.shape[axis] == batch and with_batch(t.shape, axis, -1) or t.shape
    end
  end
  operands[#operands + 1] = call.attributes
  local symbol = sym[call.op](table.unpack(operands))
  local exported, problem = pcall(mx.onnx.export_model, symbol, params, shapes, path, { input_types = types })
  if not exported and problem:find "no converter" then return report(name, "unconverted", call.op) end
  assert(exported, problem)
  local runs, is_random = { { inputs, symbol:eval(params) } }, call.random and (not call.train or call.op:find "^_")
  offer(name, runs, is_random)
  -- Few cases make sense for any first length; one that exports must be right.
  if pcall(mx.onnx.export_model, symbol, params, free, path, { input_types = types }) then
    offer(name .. ", free batch", runs, is_random)
  end
end

for _, family in ipairs(fixtures.families()) do
  for _, call in ipairs(fixtures.cases(family)) do
    if call.kind == "small" or call.kind == "large" then
      case(("operator %s %s"):format(family, fixtures.describe(call)), function(name)
        check_operator(name, fixtures.with_values(call))
      end)
    end
  end
end
