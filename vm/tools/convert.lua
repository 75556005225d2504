-- Converts between the formats of arrays, or a model to ONNX.
local Model = require "vm.tools.support.model"
local checked_cast = require "mx.checked_cast"
local checkpoint = require "vm.tools.support.checkpoint"
local errors = require "mx.errors"
local mx = require "mx"
local tables = require "mx.tables"
local unread = require "mx.io.unread"
local words = require "vm.tools.support.words"

local flags = mx.flags.parse([[
Writes OUT in the format that its extension names. For .params, .safetensors, .npy and .npz, IN is a file of arrays, a
CSV file or a model. For .onnx it is a model: its prefix, either of its files or its folder.]], {
  operands = "IN OUT",
  Model.EPOCH,
  { "array", "", "arrays: keep only the one of this name", value = "NAME" },
  { "dtype", "", "arrays: cast those that hold floats", value = "DTYPE" },
  { "shape", "", "ONNX: of the input, with -1 for a free length, as in -1,3,224,224", value = "SHAPE" },
  { "layer", "", "ONNX: " .. Model.LAYER[3], value = "NAME" },
})
local source, target = flags[1], flags[2]
local is_onnx = words.extension(target) == ".onnx"
for _, name in ipairs(is_onnx and { "array", "dtype" } or { "shape", "layer" }) do
  if flags[name] ~= "" then words.refuse("--%s does not apply to %s", name, errors.show(target)) end
end

local function export()
  local model = Model.open(source, flags)
  model:require_weights()
  local shapes, is_guess = model:require_shapes(flags.shape, true)
  local function attempt(given) return mx.onnx.export_model(model.saved, model.arrays, given, target) end
  if is_guess then -- Then as little of it is fixed as the model allows.
    local name = model.inputs[1]
    local guess = shapes[name]
    local any_batch = { "batch", table.unpack(guess, 2) }
    local any_size = #guess == 4 and model:try { [name] = { 1, guess[2], 2 * guess[3], 3 * guess[4] } }
    for _, shape in ipairs(any_size and { { "batch", guess[2], "height", "width" }, any_batch } or { any_batch }) do
      if pcall(attempt, { [name] = shape }) then
        return io.stderr:write(("exported for any (%s)\n"):format(table.concat(shape, ", ")))
      end
    end
  end
  attempt(shapes)
end

local function load()
  if words.is_csv(source) then return (mx.io.read_csv(source)) end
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
    io.stderr:write(("leaving out a member: %s\n"):format(require "mx.terminal".printable(messages[key])))
  end
  for key, array in pairs(loaded) do arrays[math.type(key) and "arr_" .. key - 1 or key] = array end
  return arrays
end

local function convert_arrays()
  words.check_array_format(target, ".onnx, ")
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
  mx.nd.save(target, arrays, words.extension(target) == ".safetensors" and { metadata = metadata } or nil)
end

if is_onnx then export() else convert_arrays() end
