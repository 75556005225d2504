-- Converts between the formats of arrays, or of models.
local Model = require "vm.tools.support.model"
local checked_cast = require "mx.internal.checked_cast"
local checkpoint = require "vm.tools.support.checkpoint"
local errors = require "mx.internal.errors"
local model_file = require "mx.graph.model_file"
local mx = require "mx"
local samples = require "vm.tools.support.samples"
local tables = require "mx.internal.tables"
local unread = require "mx.io.unread"
local words = require "vm.tools.support.words"

local MAX_ERROR = {
  "max_error",
  require "mx.int8".MAX_ERROR,
  "keep layers in float32 until the outputs' relative error is within this",
  min = 0,
}
local OF_SAMPLES = { samples.SIZE, samples.BGR, samples.SCALE, samples.MEAN, samples.STD }

local flags = mx.flags.parse([[
Writes OUT in the format that its extension names. For .params, .safetensors, .gguf, .npy and .npz, IN is a file of
arrays, a CSV file or a model. For .mxlua, .onnx and PREFIX-symbol.json, which comes with PREFIX-0000.params, it is a
model: its prefix, a file of it or its folder. --quantize int8 runs the model on the files in --samples, read as `run`
reads them, and reports the error that it has caused. A model with several inputs takes .npz files that name them.]], {
  operands = "IN OUT",
  Model.EPOCH,
  { "array", "", "arrays: keep only the one of this name", value = "NAME" },
  { "dtype", "", "arrays: cast those that hold floats", value = "DTYPE" },
  { "shape", "", "models: of the input, as in 1,3,224,224; for ONNX, -1 is a free length", value = "SHAPE" },
  { "layer", "", "models: " .. Model.LAYER[3], value = "NAME" },
  { "quantize", "", "models: int8", value = "FORMAT" },
  { "samples", "", "a folder of images, .npy, .npz or CSV files like those that the model will see", value = "FOLDER" },
  MAX_ERROR,
  table.unpack(OF_SAMPLES),
})
local source, target = flags[1], flags[2]
local kind = target:find "%-symbol%.json$" and "-symbol.json" or words.extension(target)

local function open_model()
  local model = Model.open(source, flags)
  model:require_weights()
  if kind ~= ".onnx" and flags.quantize == "" then model = model:as_graph(flags.shape) end
  if flags.layer == "" then return model end
  words.check_not_input(target, { model.graph_file }) -- The other layers would be lost.
  local is_used = tables.set(model.saved:list_inputs())
  for name in pairs(model.arrays) do model.arrays[name] = is_used[name] and model.arrays[name] or nil end
  return model
end

---@return table[] candidates Shapes by name that are wider than those of one example, the widest first.
local function wider_shapes(model, shapes, is_guess)
  if flags.shape == "" and not is_guess then
    return { model_file.shapes_of(model.listed), model_file.shapes_of(model.listed, 1) }
  end
  if not is_guess then return {} end
  local name = model.inputs[1]
  local guess = shapes[name]
  local any_batch = { [name] = { "batch", table.unpack(guess, 2) } }
  local any_size = #guess == 4 and model:try { [name] = { 1, guess[2], 2 * guess[3], 3 * guess[4] } }
  return any_size and { { [name] = { "batch", guess[2], "height", "width" } }, any_batch } or { any_batch }
end

local write_model = {}

---Without --shape, as little is fixed as the model allows.
write_model[".onnx"] = function(model)
  if model.net then
    local given = flags.shape ~= "" and model:require_shapes(flags.shape, true) or nil
    return mx.onnx.export_model(model.net, nil, given, target)
  end
  local shapes, is_guess = model:require_shapes(flags.shape, true)
  local function attempt(given)
    return mx.onnx.export_model(model.saved, model.arrays, given, target,
      { output_names = model.outputs })
  end
  for _, wider in ipairs(wider_shapes(model, shapes, is_guess)) do
    if pcall(attempt, wider) then
      local texts = {}
      for i, name in ipairs(tables.sorted_keys(wider)) do texts[i] = table.concat(wider[name], ", ") end
      return io.stderr:write(("exported for any (%s)\n"):format(table.concat(texts, ") and (")))
    end
  end
  attempt(shapes)
end

write_model[".mxlua"] = function(model)
  local shapes, inputs = flags.shape ~= "" and model:input_shapes(flags.shape) or {}, {}
  if next(shapes) then
    local outputs, problem = model:try(shapes)
    if not outputs then errors.raise("%s", problem) end
  end
  for i, name in ipairs(model.inputs) do inputs[i] = { name = name, shape = shapes[name] } end
  model_file.save(target, model.saved, model.arrays, inputs)
end

write_model["-symbol.json"] = function(model)
  local arrays, states = model.arrays, {}
  for _, name in ipairs(model.saved:list_auxiliary_states()) do states[name], arrays[name] = arrays[name], nil end
  mx.model.save_checkpoint(target:match "^(.*)%-symbol%.json$", 0, model.saved, arrays, states)
end

local is_pair = kind == "-symbol.json"
for _, name in ipairs(write_model[kind] and { "array", "dtype", is_pair and "shape" or nil } or { "shape", "layer" }) do
  if flags[name] ~= "" then words.refuse("--%s does not apply to %s", name, errors.show(target)) end
end

if flags.quantize == "" then
  for _, flag in ipairs { { "samples", "" }, MAX_ERROR, table.unpack(OF_SAMPLES) } do
    local name = flag[1]:gsub("_", "-")
    if flags[flag[1]] ~= flag[2] then words.refuse("--%s applies only with --quantize int8", name) end
  end
elseif flags.quantize ~= "int8" then
  words.refuse("--quantize expects int8, got %s", errors.show(flags.quantize))
elseif kind ~= ".mxlua" and kind ~= ".onnx" then
  words.refuse("--quantize writes an .mxlua or .onnx file, got %s", errors.show(target))
elseif flags.samples == "" then
  words.refuse "--quantize int8 needs --samples, a folder of inputs like those that the model will see"
end

local function quantize()
  local model = open_model()
  words.check_not_input(target, { model.graph_file }) -- The float32 weights would be lost.
  mx.io.check_writable(target)
  -- The export would otherwise ask for these only after the calibration.
  if kind == ".onnx" and not model.net and model.inputs[2] then model:require_shapes(flags.shape, true) end
  local quantized, report = require "vm.tools.support.calibration" (model, flags)
  write_model[kind](quantized)
  print(report)
end

local function load()
  if words.is_csv(source) then return (mx.io.read_csv(source)) end
  if checkpoint.is_onnx(source) then return Model.open(source, flags).arrays end
  local path = source
  if checkpoint.kind_of(source) ~= "file" or flags.epoch ~= "" then
    local graph_file, weights_file = checkpoint.find(source, Model.epoch_of(flags))
    path = weights_file or errors.raise("there are no weights beside '%s'", graph_file)
  end
  if flags.array ~= "" then words.check_not_input(target, { path }) end -- The other arrays would be lost.
  return mx.nd.load(path)
end

---Names the members that could not be read, and gives the others. Those of a list keep their places, as NumPy's names.
local function leave_out_unread(loaded)
  local messages, arrays = unread.of(loaded), {}
  if not next(messages) then return loaded end
  for _, key in ipairs(tables.sorted_keys(messages)) do
    if mx.io.same_file(source, target) then errors.raise("%s; replacing the file would lose it", messages[key]) end
    io.stderr:write(("leaving out a member: %s\n"):format(require "mx.internal.terminal".printable(messages[key])))
  end
  for key, array in pairs(loaded) do arrays[math.type(key) and "arr_" .. key - 1 or key] = array end
  return arrays
end

local function convert_arrays()
  words.check_array_format(target, ".mxlua, -symbol.json, .onnx, ")
  local loaded, metadata = load()
  local arrays = tables.as_list(loaded)
  if flags.array ~= "" then
    local names = #arrays == 0 and tables.sorted_keys(arrays) or {}
    local key = math.tointeger(not names[1] and tonumber(flags.array)) or flags.array
    local array = arrays[key] or errors.raise("'%s' has no array '%s'%s", source, key, errors.suggestion(key, names))
    arrays = { [names[1] and key or 1] = array }
  end
  arrays = leave_out_unread(arrays)
  for key, array in pairs(flags.dtype ~= "" and arrays or {}) do
    if array and array.dtype:find "float" then
      arrays[key] = checked_cast(array, flags.dtype,
        "array " .. errors.show(key))
    end
  end
  if words.extension(target) == ".npy" and next(arrays, (next(arrays))) then
    errors.raise("'%s' has several arrays, and an .npy file holds one: choose it with --array, or write .npz", source)
  end
  mx.nd.save(target, arrays, metadata)
end

if flags.quantize ~= "" then
  quantize()
elseif write_model[kind] then
  write_model[kind](open_model())
else
  convert_arrays()
end
