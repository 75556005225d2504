-- Runs a model on images, .npy or CSV files.
local Model = require "vm.tools.support.model"
local checked_cast = require "mx.internal.checked_cast"
local errors = require "mx.internal.errors"
local mx = require "mx"
local samples = require "vm.tools.support.samples"
local tables = require "mx.internal.tables"
local terminal = require "mx.internal.terminal"
local words = require "vm.tools.support.words"

local nd, printable = mx.nd, terminal.printable

local flags = mx.flags.parse([[
Runs a model on each INPUT, and prints the top classes or saves the outputs. MODEL is a prefix, a file or a folder.
An INPUT is a JPEG or PNG image, a file of one array, or a CSV file with a sample in each row. Its values, which for an
image run from 0 to 255, become (value * scale - mean) / std. NAME=FILE gives a model its other inputs, unchanged.]], {
  operands = "MODEL INPUT...",
  samples.SIZE,
  samples.BGR,
  { "shape", "", "reshape arrays and rows, as in -1,1,28,28", value = "SHAPE" },
  samples.SCALE,
  samples.MEAN,
  samples.STD,
  { "labels", "", "a file with the name of a class on each line", value = "FILE" },
  { "top", 5, "how many classes to print; 0 prints the outputs whole", min = 0 },
  { "softmax", false, "turn the first output from scores into probabilities" },
  { "output", "", "save the outputs, joined along their first axis, as .npy, .npz and so on", value = "FILE" },
  { "json", false, "print a line of JSON for each sample's classes, or for each input's outputs" },
  { "batch_size", 0, "the most samples to run at once; 0 runs each file whole", min = 0 },
  Model.EPOCH,
  Model.LAYER,
  { "gpu", false, "run on the first GPU" },
})
if flags.output ~= "" then words.check_array_format(flags.output) end

local model = Model.open(flags[1], flags)
model:require_weights()
local output_names = model.outputs
if output_names[2] and words.extension(flags.output) == ".npy" then
  words.refuse("the model has %d outputs, and an .npy file holds one; write .npz", #output_names)
end

local labels
if flags.labels ~= "" then
  local text = mx.io.read_text(flags.labels):match "^.*%S" or ""
  labels = {}
  for line in (text .. "\n"):gmatch "(.-)\n" do labels[#labels + 1] = printable(line) end
end

local slot, is_input = { model = model, shapes = {} }, tables.set(model.inputs)
local named, unnamed, paths = {}, {}, {}
local sources = { model.graph_file, model.weights_file, flags.labels, flags.mean, flags.std, flags.scale }
for i = 2, #flags do
  local name, path = flags[i]:match "^([^=]*)=(.*)"
  sources[#sources + 1] = is_input[name] and path or flags[i]
  if is_input[name] then
    named[name] = samples.read_plain(path)
    slot.shapes[name] = named[name].shape
  else
    paths[#paths + 1] = flags[i]
  end
end
for _, name in ipairs(model.inputs) do unnamed[#unnamed + 1] = not named[name] and name or nil end
if #unnamed ~= math.min(#paths, 1) then
  words.refuse("expected files for one input, and NAME=FILE for any other; the inputs are %s", Model.list(model.inputs))
end
slot.name = unnamed[1]
words.check_not_input(flags.output, sources)

local executor, bound_for

local function forward(batch)
  local arrays, shapes = {}, {}
  for _, name in ipairs(model.inputs) do
    arrays[name] = named[name] or batch
    shapes[name] = arrays[name].shape
  end
  local key = tostring(batch and batch.shape)
  if bound_for ~= key then
    if executor then executor:free() end
    executor, bound_for = model:bind(shapes, flags.gpu and mx.gpu(0) or mx.cpu()), key
  end
  for _, name in ipairs(model.inputs) do
    local input = executor.arg_dict[name]
    checked_cast(arrays[name], input.dtype, ("the input '%s'"):format(name)):copyto(input)
  end
  local outputs = {}
  for i, output in ipairs(executor:forward()) do outputs[i] = output:copyto(mx.cpu()) end
  if flags.softmax then outputs[1] = outputs[1]:softmax() end
  return outputs
end

---@param runs mx.NDArray[][]
---@return mx.NDArray[] outputs
local function join(runs)
  local outputs = {}
  for i, name in ipairs(output_names) do
    local parts = {}
    for k, run in ipairs(runs) do
      parts[k] = run[i]
      if table.concat(run[i].shape, ",", 2) ~= table.concat(parts[1].shape, ",", 2) then
        errors.raise("cannot join '%s' as %s and as %s; give images one --size", name, parts[1].shape, run[i].shape)
      end
    end
    outputs[i] = parts[2] and nd.concat(parts, { dim = 0 }) or parts[1]
  end
  return outputs
end

local function infer(batch)
  if not batch or flags.batch_size == 0 then return forward(batch) end
  local runs = {}
  for first = 1, #batch, flags.batch_size do
    runs[#runs + 1] = forward(batch[{ { first, math.min(first + flags.batch_size - 1, #batch) } }])
  end
  return join(runs)
end

---JSON has no NaN or infinity.
local function with_nulls(value)
  if type(value) == "table" then
    for i, item in ipairs(value) do value[i] = with_nulls(item) end
    return mx.json.list(value)
  end
  return type(value) == "number" and value - value ~= 0 and mx.json.null or value
end

local function print_outputs(title, outputs)
  local by_name = {}
  for i, name in ipairs(output_names) do
    if flags.json then
      by_name[printable(name)] = with_nulls(outputs[i]:totable())
    else
      print(("%s: %s\n%s"):format(title, printable(name), outputs[i]))
    end
  end
  if flags.json then print(mx.json.encode { input = title, outputs = by_name }) end
end

local function print_classes(title, scores)
  if labels and #labels ~= scores.shape[2] then
    errors.raise("'%s' has %d lines, but the model has %d classes", flags.labels, #labels, scores.shape[2])
  end
  local best = scores:topk { k = math.min(flags.top, scores.shape[2]), ret_typ = "both", dtype = "int64" }
  local values = best[1]:totable()
  for row, classes in ipairs(best[2]:totable()) do
    local top, rows = {}, {}
    for i, class in ipairs(classes) do
      top[i] = { class = class, score = with_nulls(values[row][i]), label = labels and labels[class + 1] }
      rows[i] = { ("  %d"):format(class), ("%.4f"):format(values[row][i]), top[i].label }
    end
    if flags.json then
      print(mx.json.encode { input = title, row = row, top = top })
    else
      print(#scores > 1 and ("%s, row %d"):format(title, row) or title)
      print(table.concat(terminal.columns(rows, "rrl"), "\n"))
    end
  end
end

local kept = {}
for i = 1, math.max(#paths, 1) do
  local outputs, title = infer(paths[i] and samples.read(slot, paths[i], flags)), printable(paths[i] or flags[2])
  local first = outputs[1]
  local classes = first.ndim > 1 and first.size == #first * first.shape[2] and first.shape[2] or 0
  if flags.output ~= "" then
    kept[i] = outputs
  elseif flags.top > 0 and classes > 1 and not outputs[2] and flags.layer == "" then
    print_classes(title, first:flatten())
  else
    print_outputs(title, outputs)
  end
end

if kept[1] then
  local by_name = {}
  for i, array in ipairs(join(kept)) do by_name[output_names[i]] = array end
  mx.nd.save(flags.output, by_name)
end
