-- A block's adapters as PEFT's files: the two matrices of each, and in full whatever else has been trained.
local Block = require "mx.nn.block"
local Parameter = require "mx.nn.parameter"
local adapter_config = require "mx.nn.adapter_config"
local arguments = require "mx.internal.arguments"
local autograd = require "mx.autograd"
local checked_cast = require "mx.internal.checked_cast"
local core = require "mx.core"
local errors = require "mx.internal.errors"
local json = require "mx.json"
local lora = require "mx.nn.lora"
local nd = require "mx.nd"
local readers = require "mx.io"
local tables = require "mx.internal.tables"
local unread = require "mx.io.unread"
local weights = require "mx.io.weights"

local adapter = {}

local peft_name = adapter_config.peft_name

local CONFIG, WEIGHTS, OLD_WEIGHTS = "adapter_config.json", "adapter_model.safetensors", "adapter_model.bin"
local PREFIX = "base_model.model." -- Of each name in the file.
local FOLDER = arguments.kind("a folder's path", function(x) return type(x) == "string" and x ~= "" end)

---@class nn.adapter.Member
---@field name string
---@field parameter nn.Parameter
---@field owner nn.Block
---@field key string The last part of its name.

---@param block nn.Block
---@return nn.adapter.Member[] members Its parameters but for the adapters', under each of their names.
local function members_of(block)
  local members, owners = {}, { block }
  block:_each_member(function(name, member, depth)
    if not Parameter:has_instance(member) then
      owners[depth + 1] = member
    elseif not ("." .. name):find "%.lora_[AB]%.weight$" then
      members[#members + 1] = { name = name, parameter = member, owner = owners[depth], key = name:match "[^.]*$" }
    end
  end)
  return members
end

---A layer that is published as (inputs, outputs) may have been turned over, for quantizing.
local function is_turned(member) return member.owner.transposed == false and member.key == "weight" end

---@param block nn.Block
---@return string[] names Of the outermost blocks that have parameters, none of which is the base's or an adapter's.
local function whole_modules(block)
  local names = {}
  block:_each_member(function(name, member)
    local outer = names[#names]
    if not Block:has_instance(member) or outer and name:sub(1, #outer + 1) == outer .. "." then return end
    local params = member:collect_params()
    for inner, parameter in pairs(params) do
      if parameter._lora_base or ("." .. name .. "." .. inner):find "%.lora_[AB]%.weight$" then return end
    end
    names[#names + 1] = next(params) and name or nil
  end)
  for i, name in ipairs(names) do names[i] = peft_name(block, name) end
  return names
end

local function joined(name, ending) return name == "" and ending or name .. "." .. ending end

---@param block nn.Block
---@param folder string
function adapter.save(block, folder)
  arguments.check("save_adapter", FOLDER, folder)
  local _ <close> = autograd.pause()
  local layers, arrays = lora.adapted_layers(block), {}
  if not layers[1] then errors.raise("save_adapter: this %s has no adapter; nn.lora adds them", block.__name) end
  for _, found in ipairs(layers) do
    local name = peft_name(block, found.name)
    arrays[PREFIX .. joined(name, "lora_A.weight")] = found.layer.lora_A.weight:data()
    arrays[PREFIX .. joined(name, "lora_B.weight")] = found.layer.lora_B.weight:data()
  end
  for _, member in ipairs(members_of(block)) do
    if not member.parameter._lora_base then
      local values = member.parameter:dequantized()
      local name = member.owner.lora_A and member.name:gsub("[^.]*$", "base_layer.%0", 1) or member.name
      arrays[PREFIX .. peft_name(block, name)] = is_turned(member) and values.T or values
    end
  end
  -- PEFT has no place for the names of a classifier's labels.
  local metadata = { format = "pt", labels = block.set_labels and json.encode(block:labels()) or nil }
  core.make_folder(folder)
  readers.save_together {
    { folder .. "/" .. CONFIG, adapter_config.write(block, layers, whole_modules(block)) },
    { folder .. "/" .. WEIGHTS, arrays, { metadata = metadata } },
  }
end

---@param path string
---@return table<string, {A: mx.NDArray?, B: mx.NDArray?}> factors By the layer's name.
---@return table<string, mx.NDArray> others By the parameter's name.
---@return table<string, string> metadata
local function read_weights(path)
  local arrays, metadata = nd.load(path)
  local _, problem = next(unread.of(arrays))
  if problem then errors.raise("load_adapter: %s", problem) end
  local factors, others = {}, {}
  for key, array in pairs(weights.by_name(("'%s'"):format(path), arrays)) do
    local name = "." .. (key:match "^base_model%.model%.(.*)" or key)
    local layer, which = name:match "^%.?(.*)%.lora_([AB])%.weight$"
    if layer then
      factors[layer] = factors[layer] or {}
      factors[layer][which] = array
    elseif name:find "%.lora_" then
      errors.raise("load_adapter: '%s' has '%s', but only dense layers' lora_A and lora_B are supported", path, key)
    elseif not (name:find "%.modules_to_save%." or name:find "%.original_module%.") then -- Spares, with bias = "all".
      others[name:gsub("%.base_layer%.", "."):sub(2)] = array
    end
  end
  if not next(factors) then errors.raise("load_adapter: '%s' has no lora_A or lora_B", path) end
  return factors, others, metadata or {}
end

local function refuse_shape(path, name, array, expected)
  if array and table.concat(array.shape, " ") == table.concat(expected, " ") then return end
  errors.raise("load_adapter: '%s' has '%s' as %s, but the model needs %s", path, name,
    array and errors.shape(array.shape) or "nothing", errors.shape(expected))
end

---A file has a member under our name if transformers 4 wrote it.
local function name_in(by_name, block, name) return by_name[name] and name or peft_name(block, name) end

---A published model goes without the parts that its results do not depend on, such as a bare encoder's pooler.
local function is_unused(block, name)
  for _, pattern in ipairs(block._unused or {}) do
    if name:find(pattern) then return true end
  end
  return false
end

local function refuse_unknown(block, path, left)
  for _, name in ipairs(tables.sorted_keys(left)) do
    if not is_unused(block, name) then
      local advice = (name:find "classifier" or name:find "^score") and "; load a classifier with num_labels" or ""
      errors.raise("load_adapter: '%s' has '%s', which the model lacks%s", path, name, advice)
    end
  end
end

---@return fun()[] attachments
local function prepare_layers(block, factors, config, path)
  local attachments = {}
  for _, found in ipairs(lora.dense_layers(block)) do
    local name = name_in(factors, block, found.name)
    local values = factors[name]
    if values then
      found.layer.weight:data() -- Refuses one that has no values.
      local settings, outputs, inputs = config.settings_of(name), lora.size_of(found.layer)
      refuse_shape(path, joined(name, "lora_A.weight"), values.A, { settings.rank, inputs })
      refuse_shape(path, joined(name, "lora_B.weight"), values.B, { outputs, settings.rank })
      settings.rank = values.A.shape[1]
      attachments[#attachments + 1], factors[name] = lora.prepare(found.layer, settings, values), nil
    end
  end
  refuse_unknown(block, path, factors)
  if not attachments[1] then errors.raise("load_adapter: '%s' adapts no layer that the model has", path) end
  return attachments
end

---@return table<string, mx.NDArray> values By name, in their parameters' own form.
local function prepare_others(block, others, path)
  local members, values, is_given, has_adapters = members_of(block), {}, {}, lora.adapted_layers(block)[1]
  for _, member in ipairs(members) do
    local name = name_in(others, block, member.name)
    local parameter, array = member.parameter, others[name]
    if array then
      if is_turned(member) then array = array.T end
      refuse_shape(path, name, array, parameter.value_shape)
      local what = ("load_adapter: '%s' in '%s'"):format(name, path)
      values[member.name] = checked_cast(array, parameter.value_dtype, what):as_in_context(parameter:data().ctx)
      others[name], is_given[parameter] = nil, true
    end
  end
  refuse_unknown(block, path, others)
  for _, member in ipairs(has_adapters and members or {}) do
    local parameter = member.parameter
    if parameter._pretrained and not (parameter._lora_base or is_given[parameter] or parameter:_is_as_pretrained()) then
      errors.raise("load_adapter: the earlier adapter has changed '%s'; load the model again first", member.name)
    end
  end
  return values
end

---Layers that share a parameter go on sharing it only if the file gives them all the same values. PEFT also saves
---some weights that it does not train, and those stay as they are.
---@param block nn.Block
---@param values table<string, mx.NDArray>
---@param config nn.AdapterConfig
---@return nn.Parameter[] trained
local function set_others(block, values, config)
  local members, trained = members_of(block), {}
  local function is_agreed(parameter, array)
    for _, other in ipairs(members) do
      local given = values[other.name]
      if other.parameter == parameter and not (given and weights.are_equal(array, given)) then return false end
    end
    return true
  end
  for _, member in ipairs(members) do
    local parameter, array = member.parameter, values[member.name]
    local is_trained = config.is_trained(member.name) or config.is_trained(peft_name(block, member.name))
    if array and (is_trained or not weights.are_equal(array, parameter:dequantized())) then
      if not is_agreed(parameter, array) then parameter = lora.untie(block, member.owner, member.key) end
      parameter:dequantize()
      parameter:set_data(array)
      parameter.frozen, trained[#trained + 1] = false, parameter
    end
  end
  return trained
end

---@param block nn.Block
---@param name string A folder, or a name on huggingface.co.
function adapter.load(block, name)
  arguments.check("load_adapter", FOLDER, name)
  local _ <close> = autograd.pause()
  local repo = require "mx.hub".open(name)
  local config = adapter_config.read(repo:path(CONFIG))
  local path = repo:first { WEIGHTS, OLD_WEIGHTS } or repo:path(WEIGHTS)
  local factors, others, metadata = read_weights(path)
  local attachments, values = prepare_layers(block, factors, config, path), prepare_others(block, others, path)
  if metadata.labels and block.set_labels and next(values) then block:set_labels(json.decode(metadata.labels)) end

  for _, found in ipairs(lora.adapted_layers(block)) do lora.detach(found.layer) end
  local trained, learns = set_others(block, values, config), lora.find_learners(block)
  for _, parameter in ipairs(trained) do learns[parameter] = true end
  lora.freeze_base(block, learns)
  for _, attach in ipairs(attachments) do attach() end
end

return adapter
