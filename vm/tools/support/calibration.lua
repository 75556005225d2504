-- For `convert --quantize int8`: reads a folder of samples, and quantizes a model on them.
local Model = require "vm.tools.support.model"
local errors = require "mx.internal.errors"
local image_files = require "mx.data.image_files"
local int8 = require "mx.int8"
local mx = require "mx"
local samples = require "vm.tools.support.samples"
local tables = require "mx.internal.tables"
local words = require "vm.tools.support.words"

local IS_SAMPLE = tables.set ".csv .jpeg .jpg .npy .npz .png"
local MOST_SAMPLES = 512

---@return string[] paths Also those in the folders within it, as a data set has one for each class.
local function list_samples(root)
  local folders, paths, is_seen = { root }, {}, {}
  for _, folder in ipairs(folders) do
    local entries, is_folder, identity = image_files.list_visible(folder)
    for _, entry in ipairs(not is_seen[identity] and entries or {}) do
      local list = is_folder[entry] and folders or IS_SAMPLE[words.extension(entry)] and paths or {}
      table.insert(list, folder .. "/" .. entry)
    end
    is_seen[identity] = true
  end
  if not paths[1] then errors.raise("there are no JPEG, PNG, .npy, .npz or CSV files in '%s'", root) end
  return paths
end

---@return table<string, mx.NDArray> sample
local function read(slot, path, flags)
  local names = slot.model.inputs
  if not names[2] then return { [names[1]] = samples.read(slot, path, flags) } end
  local arrays, sample = words.extension(path) == ".npz" and mx.nd.load(path) or {}, {}
  for _, name in ipairs(names) do
    if not arrays[name] then
      errors.raise("expected '%s' to be an .npz file with %s, but it lacks '%s'", path, Model.list(names), name)
    end
    sample[name] = arrays[name]
  end
  return sample
end

---@param model tools.Model|tools.OnnxModel
---@param flags table
---@return tools.Model quantized
---@return mx.int8.Report report
return function(model, flags)
  local paths = list_samples(flags.samples)
  flags = setmetatable({ shape = "" }, { __index = flags }) -- Here that is the model's, and does not reshape samples.
  local slot, count = { model = model, name = model.inputs[1], shapes = {} }, math.min(#paths, MOST_SAMPLES)
  local function shapes_of(sample)
    local shapes = {}
    for name, array in pairs(sample) do shapes[name] = array.shape end
    return shapes
  end
  local first = shapes_of(read(slot, paths[1], flags))
  local outputs = model.outputs
  if model.net then model = (model --[[@as tools.OnnxModel]]):traced(first, true) end
  slot.model = model
  local function get(i)
    local path = paths[(i - 1) * #paths // count + 1]
    local sample = read(slot, path, flags)
    local fits, problem = model:try(shapes_of(sample))
    return fits and sample or errors.raise("'%s' does not fit the model: %s", path, problem)
  end
  local chosen = { count = count, get = get }
  local symbol, arrays, report = int8.quantize(model.symbol, model.arrays, chosen, flags.max_error)
  local quantized = Model.new(model.graph_file, model.weights_file, symbol, arrays)
  quantized.outputs, quantized.sample_shape = outputs, first[model.inputs[1]]
  for i, output in ipairs(report.outputs) do output.name = outputs[i] end
  return quantized, report
end
