-- The base of every published model: a block with a configuration, maybe a tokenizer, and a way back to its files.
local Block = require "mx.nn.block"
local arguments = require "mx.internal.arguments"
local autograd = require "mx.autograd"
local errors = require "mx.internal.errors"
local json = require "mx.json"
local layers = require "mx.models.layers"
local readers = require "mx.io"
local tables = require "mx.internal.tables"

---@class mx.Model: nn.Block
---@field name? string What `load` was given.
---@field config table Its config.json, with the defaults filled in.
---@field tokenizer? table
---@field _architecture? string The class that transformers has for it, if that is not this class's name.
---@field _files? table<string, string> The texts of the other files that `save` writes, by name.
local Model = Block:extend "Model"

---@param path string
---@return table object
---@return string text
function Model.read_object(path)
  local text = readers.read_text(path)
  local is_read, object = errors.try(json.decode, text)
  if not is_read then errors.raise("cannot load '%s': %s", path, (object:gsub("^.*json%.decode: ", ""))) end
  if type(object) ~= "table" then errors.raise("cannot load '%s': expected a JSON object", path) end
  return object, text
end

---@param object table
---@return string text Of its file.
function Model.encode_object(object) return json.encode(object, { indent = 2, allow_nan = true }) .. "\n" end

---Reads one of the model's files, and keeps it for `save`.
---@param repo mx.Repository
---@param file string
---@return table? object Nil if there is no such file.
function Model:_read_json(repo, file)
  local path = repo:first { file }
  if not path then return nil end
  local object, text = Model.read_object(path)
  self._files = self._files or {}
  self._files[file] = text
  return object
end

---Called once the weights are in place, for a family to read its other files.
---@param repo mx.Repository
function Model:_read_files(repo) end -- luacheck: no unused args

---@return {dtype: string, ctx: mx.Context} placement Of the first weight, and so of the values that the model computes.
function Model:_placement()
  local params = self:collect_params()
  local _, parameter = pairs(params)(params)
  return { dtype = parameter.value_dtype, ctx = parameter:data().ctx }
end

---A compiled function that lasts as long as the model, for one of its methods.
---@param name string
---@param fn function Used only the first time.
---@param options mx.CompileOptions
---@return function
function Model:_compiled_once(name, fn, options)
  self._plans = self._plans or {}
  self._plans[name] = self._plans[name] or require "mx.compile".cached(name, fn, options)
  return self._plans[name]
end

---Chooses the format of each weight, before any has values.
---@param format string
function Model:_quantize(format) require "mx.nn".quantize(self, format) end

---@return table<string, nn.Dense> layers Those that are published transposed, by their weights' names.
function Model:_conv1d_layers()
  local found = {}
  self:_each_member(function(name, member)
    if layers.Conv1D:has_instance(member) then found[name .. ".weight"] = member end
  end)
  return found
end

---@param entries table Those of a checkpoint of version 1, which are given the published names.
function Model:_upgrade_checkpoint(entries) require "mx.models.upgrade" (self, entries) end

---@return table<string, mx.NDArray> arrays As transformers saves them: floats, and a shared one under its first name.
function Model:_published_arrays()
  local arrays, seen = {}, {}
  for name, parameter in pairs(self:collect_params()) do
    if not seen[parameter] then arrays[name], seen[parameter] = parameter:dequantized(), true end
  end
  for name, layer in pairs(self:_conv1d_layers()) do
    if not layer.transposed then arrays[name] = arrays[name].T end
  end
  return arrays
end

---@return table<string, string> texts By name, of the files that go beside the configuration and the weights.
function Model:_published_files()
  local files = self.tokenizer and self.tokenizer:_files() or {}
  for name, text in pairs(self._files or {}) do files[name] = files[name] or text end
  return files
end

---@param path string
function Model:_save_gguf(path)
  errors.raise("save: only a language model can be saved as '%s', but this is a %s", path, self:_class_name())
end

---@return string name Of its class in transformers.
function Model:_class_name() return self._architecture or self.__name end

---@return table config What config.json should hold.
function Model:_published_config()
  local config = {}
  for key, value in pairs(self.config) do config[key] = value end
  if not config.model_type then return config end -- It is timm's.
  local dtype = self:_placement().dtype -- transformers would round the weights to any other.
  config.architectures = { self:_class_name() }
  config.dtype, config.torch_dtype = dtype, config.torch_dtype and dtype
  return config
end

---Writes a folder that transformers loads, or a GGUF file that llama.cpp runs. If that fails, the old files stay.
---@param path string A folder, or a name that ends in ".gguf".
function Model:save(path)
  Model:_expect_self(self, "save")
  arguments.check("save", arguments.kind("a path", function(x) return type(x) == "string" and x ~= "" end), path)
  require "mx.nn.lora".check_merged(self, "save")
  local _ <close> = autograd.pause()
  if path:lower():find "%.gguf$" then return self:_save_gguf(path) end
  local texts, files = self:_published_files(), {
    { path .. "/config.json", Model.encode_object(self:_published_config()) },
    { path .. "/model.safetensors", self:_published_arrays(), { metadata = { format = "pt" } } },
  }
  for _, name in ipairs(tables.sorted_keys(texts)) do files[#files + 1] = { path .. "/" .. name, texts[name] } end
  for _, file in ipairs(files) do readers.make_folder(file[1]:match "^(.*)/") end
  readers.save_together(files)
end

for method, needed in pairs {
  generate = "a language model",
  new_cache = "a language model",
  embed = "an encoder",
  classify = "a classifier",
  transcribe = "a speech model",
} do
  Model[method] = function(self)
    Model:_expect_self(self, method)
    errors.raise("%s: expected %s, but this is a %s", method, needed, self:_class_name())
  end
end

return Model
