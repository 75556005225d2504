-- Published weights, in and out: GPT-2 as the transformers library keeps it, and ResNet as timm does.
local hub, resnet = require "models.hub", require "models.resnet"
local json, nd = mx.json, mx.nd

local pretrained = {}

---@alias Published table<string, nn.Parameter> A network's parameters, under their published names.

---@param published Published
---@param name string
---@param layer nn.Block
local function publish(published, name, layer)
  published[name .. ".weight"], published[name .. ".bias"] = layer.weight or layer.gamma, layer.bias or layer.beta
  published[name .. ".running_mean"], published[name .. ".running_var"] = layer.running_mean, layer.running_var
end

---GPT-2's dense weights are published as (inputs, outputs).
---@param name string
---@param array mx.NDArray
---@return mx.NDArray
local function turned(name, array) return name:find "%.c_%l+%.weight$" and array.T or array end

---@param published Published
---@param model string
local function load_weights(published, model)
  local path = hub.path(model, "model.safetensors")
  local arrays = nd.load(path)
  local head, tokens = arrays["lm_head.weight"], arrays["transformer.wte.weight"] or arrays["wte.weight"]
  if head and tokens and head:ne(tokens):max():item() ~= 0 then
    error(("expected GPT-2's head to be its embedding, but '%s' has another 'lm_head.weight'"):format(path), 0)
  end
  for name, parameter in pairs(published) do
    local array <close> = arrays[name] or arrays[name:gsub("^transformer%.", "")]
    if not array then error(("'%s' lacks the array '%s'"):format(path, name), 0) end
    local values <close> = turned(name, array)
    parameter.name = name
    parameter:set_data(values)
  end
end

---@param published Published
---@param config table
---@param folder string
---@param tokenizer? string The text of a tokenizer.json.
local function save(published, config, folder, tokenizer)
  local arrays = {}
  for name, parameter in pairs(published) do arrays[name] = turned(name, parameter:data()) end
  for _, key in ipairs { "dtype", "torch_dtype" } do -- transformers would round the weights to the published one.
    config[key] = config[key] and select(2, next(arrays)).dtype
  end
  hub.make_folder(folder)
  mx.io.save_together {
    { folder .. "/config.json", json.encode(config, { indent = 2, allow_nan = true }) .. "\n" },
    { folder .. "/model.safetensors", arrays, { metadata = { format = "pt" } } },
    tokenizer and { folder .. "/tokenizer.json", tokenizer },
  }
end

---@param model string
---@return table
function pretrained.config(model) return json.decode(mx.io.read_text(hub.path(model, "config.json"))) end

---Refuses a configuration that asks for another network than ours. An absent, null or empty setting is fine.
---@param config table
---@param assumed table<string, any> The one value that each setting may have, or json.null if it must not be set.
---@param model string
local function check_config(config, assumed, model)
  for key, expected in pairs(assumed) do
    local value = config[key]
    local is_usual = value == nil or type(value) == "table" and not next(value)
    if not is_usual and value ~= expected then
      local shown = type(value) == "table" and json.encode(value, { allow_nan = true }) or value
      error(("expected a model whose %s is %s, but that of '%s' is %s"):format(key, expected, model, shown), 0)
    end
  end
end

---@param net nn.Block
---@return Published
local function publish_resnet(net)
  local published, stage, position = {}, 0, 0
  local function add(pair, convolution, norm)
    publish(published, convolution, pair[1])
    publish(published, norm, pair[2])
  end
  add(net[1], "conv1", "bn1")
  for i = 4, #net - 2 do
    local block = net[i]
    if block.shortcut or stage == 0 then stage, position = stage + 1, 0 end
    local name = ("layer%d.%d."):format(stage, position)
    local path = block.first[3] and { block.first[1], block.first[3], block.second } or { block.first, block.second }
    for step, pair in ipairs(path) do add(pair, name .. "conv" .. step, name .. "bn" .. step) end
    if block.shortcut then add(block.shortcut, name .. "downsample.0", name .. "downsample.1") end
    position = position + 1
  end
  publish(published, "fc", net[#net])
  return published
end

---@param model string A folder, or a name on huggingface.co.
---@param classes? integer Gives the network a new head, of zeros, with so many outputs.
---@return nn.Block net
---@return table config
function pretrained.resnet(model, classes)
  local config = pretrained.config(model)
  local depth = ({ resnet18 = 18, resnet50 = 50 })[config.architecture or false]
  if not depth then error(("expected timm's resnet18 or resnet50, but '%s' is neither"):format(model), 0) end
  check_config(config, { global_pool = "avg", model_args = json.null }, model)
  config.num_classes = classes or config.num_classes
  local net = resnet(config.num_classes, depth, "large")
  local published = publish_resnet(net)
  if classes then
    published["fc.weight"], published["fc.bias"] = nil, nil
    config.label_names, config.label_descriptions = nil, nil -- They were the old head's.
    net[#net]:initialize "zeros"
  end
  load_weights(published, model)
  return net, config
end

---@param net nn.Block
---@param config table
---@param folder string
function pretrained.save_resnet(net, config, folder) save(publish_resnet(net), config, folder) end

return pretrained
