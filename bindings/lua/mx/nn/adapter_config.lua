-- PEFT's adapter_config.json, to and from the settings of each adapted layer.
local Block = require "mx.nn.block"
local arguments = require "mx.internal.arguments"
local errors = require "mx.internal.errors"
local json = require "mx.json"
local tables = require "mx.internal.tables"
local text = require "mx.io.text"

local adapter_config = {}

-- These describe the run, or choose the layers to adapt, which the file of weights shows too.
local WITHOUT_EFFECT = tables.set [[auto_mapping base_model_name_or_path eva_config exclude_modules fan_in_fan_out
  inference_mode layers_pattern layers_to_transform megatron_core peft_version qalora_group_size revision runtime_config
  target_modules task_type]]

local BY_LAYER = arguments.by_name(arguments.number)

-- The other ways to start, such as PiSSA and LoftQ, change the base's weights.
local START = arguments.either(arguments.boolean, arguments.one_of("gaussian", "eva", "orthogonal"))

local READ = {
  peft_type = { arguments.one_of "LORA", "LORA" },
  r = { arguments.count, 8 },
  lora_alpha = { arguments.number, 8 },
  lora_dropout = { arguments.fraction, 0 },
  use_rslora = { arguments.boolean, false },
  rank_pattern = { BY_LAYER, {} },
  alpha_pattern = { BY_LAYER, {} },
  bias = { arguments.one_of("none", "all", "lora_only"), "none" },
  modules_to_save = { arguments.list_of(arguments.string), {} },
  init_lora_weights = { START, true },
}

local function is_unset(value) return not value or value == json.null or type(value) == "table" and not next(value) end

---The keys of a pattern are regular expressions, of which we read those that are the end of a name.
---@return number? value
local function look_up(config, option, name, path)
  local found
  for key, value in pairs(config[option]) do
    local anchor, ending = key:gsub("\\%.", "."):match "^(%^?)([%w_.]+)%$?$"
    if not ending then
      errors.raise("load_adapter: '%s' has '%s' in %s, but expected a layer's name", path, key, option)
    end
    if name == ending or anchor == "" and name:sub(- #ending - 1) == "." .. ending then
      if found and found ~= value then
        errors.raise("load_adapter: '%s' has two values for '%s' in %s", path, name, option)
      end
      found = value
    end
  end
  return found
end

---@class nn.AdapterConfig
---@field settings_of fun(layer: string): nn.LoraSettings
---@field is_trained fun(parameter: string): boolean Whether one that the file of weights has in full is to learn.

---Refuses an option that would change what the adapter computes, if we lack it.
---@param path string
---@return nn.AdapterConfig
function adapter_config.read(path)
  local contents, config = text.read(path), {}
  local is_json, given = errors.try(json.decode, contents)
  if not is_json or not arguments.by_name(arguments.any).accepts(given) then
    errors.raise("load_adapter: '%s' is no JSON object%s", path, is_json and "" or ": " .. given)
  end
  for _, key in ipairs(tables.join({ "peft_type" }, tables.sorted_keys(given))) do -- Another method is named first.
    local value = given[key]
    if not (is_unset(value) and value ~= false or WITHOUT_EFFECT[key]) then
      local kind = READ[key] and READ[key][1]
      local problem = kind and not kind.accepts(value) and "but expected " .. kind.name
          or not kind and value and "which is not supported"
      if problem then errors.raise("load_adapter: '%s' has %s = %s, %s", path, key, errors.show(value), problem) end
      config[key] = value
    end
  end
  for key, option in pairs(READ) do config[key] = config[key] or option[2] end
  local function settings_of(name)
    return {
      rank = look_up(config, "rank_pattern", name, path) or config.r,
      alpha = look_up(config, "alpha_pattern", name, path) or config.lora_alpha,
      dropout = config.lora_dropout,
      rslora = config.use_rslora,
    }
  end
  local function is_trained(name)
    for _, module in ipairs(config.modules_to_save) do
      if ("." .. name):find("." .. module .. ".", 1, true) then return true end
    end
    return config.bias ~= "none" and name:find "%.bias$" ~= nil
  end
  return { settings_of = settings_of, is_trained = is_trained }
end

---PEFT names a member as transformers does in memory, which for some families is not as in the model's files.
---@param block nn.Block
---@param name string
---@return string
function adapter_config.peft_name(block, name)
  for _, change in ipairs(block._module_names or {}) do name = name:gsub(change[1], change[2]) end
  return name
end

---The last parts of the layers' names if those choose no other block, and otherwise the whole names.
---@param block nn.Block
---@param layers {name: string, layer: nn.Dense}[]
---@return string[]
local function target_modules(block, layers)
  local names, endings, is_exact = {}, {}, true
  local function ending_of(name) return adapter_config.peft_name(block, name):match "[^.]*$" end
  for i, found in ipairs(layers) do
    names[i], endings[ending_of(found.name)] = adapter_config.peft_name(block, found.name), true
  end
  block:_each_member(function(name, member)
    if Block:has_instance(member) and endings[ending_of(name)] and not member.lora_A then is_exact = false end
  end)
  return is_exact and tables.sorted_keys(endings) or names
end

---With "SEQ_CLS", PEFT expects the adapter to hold every part of the head.
---@param block nn.Block
---@param modules string[]
---@return string?
local function task_type(block, modules)
  local class, is_saved = block._class_name and block:_class_name() or "", tables.set(modules)
  if class:find "ForCausalLM$" or class:find "LMHeadModel$" then return "CAUSAL_LM" end
  for _, head in ipairs { "classifier", "pre_classifier", "score" } do
    if block[head] and not is_saved[head] then return nil end
  end
  return class:find "ForSequenceClassification$" and "SEQ_CLS" or nil
end

---@param block nn.Block
---@param layers {name: string, layer: nn.Dense}[] Those that have an adapter. There is one.
---@param modules string[] The names of the blocks that are saved whole.
---@return string text
function adapter_config.write(block, layers, modules)
  local first = layers[1].layer
  local config = {
    peft_type = "LORA",
    task_type = task_type(block, modules) or json.null,
    base_model_name_or_path = type(block.name) == "string" and utf8.len(block.name) and block.name or json.null,
    r = first.lora_A.weight.shape[1],
    lora_alpha = first.lora_B.alpha,
    lora_dropout = first.lora_A.dropout,
    use_rslora = first.lora_B.rslora,
    fan_in_fan_out = first.transposed ~= nil,
    bias = "none",
    inference_mode = true,
    target_modules = target_modules(block, layers),
    modules_to_save = modules[1] and modules or json.null,
    rank_pattern = {},
    alpha_pattern = {},
  }
  for _, found in ipairs(layers) do
    local up, key = found.layer.lora_B, "^" .. adapter_config.peft_name(block, found.name)
    local rank = up.weight.shape[2]
    local alpha = up.rslora == config.use_rslora and up.alpha or up.scale * (up.rslora and rank or math.sqrt(rank))
    config.rank_pattern[key] = rank ~= config.r and rank or nil
    config.alpha_pattern[key] = alpha ~= config.lora_alpha and alpha or nil
  end
  return json.encode(config, { indent = 2 }) .. "\n"
end

return adapter_config
