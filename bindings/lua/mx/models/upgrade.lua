-- Checkpoints of version 1 hold GPT-2 and timm's ResNets as networks of scripts/models/ had them. This gives their
-- weights and optimizer states the published names and shapes.
local arguments = require "mx.internal.arguments"

local FIELDS = { gamma = "weight", beta = "bias" }

local GPT2_LAYER = {
  first_norm = "ln_1",
  ["attention.qkv"] = "attn.c_attn",
  ["attention.out"] = "attn.c_proj",
  second_norm = "ln_2",
  expand = "mlp.c_fc",
  contract = "mlp.c_proj",
}

---@return table<string, string> layers The published names by the old ones.
local function gpt2_layers(model)
  local layers = { tokens = "transformer.wte", positions = "transformer.wpe", norm = "transformer.ln_f" }
  for depth = 0, #model.transformer.h - 1 do
    for old, new in pairs(GPT2_LAYER) do
      layers[("layers.%d.%s"):format(depth, old)] = ("transformer.h.%d.%s"):format(depth, new)
    end
  end
  return layers
end

---The network was one sequence: the stem, an activation, pooling, the blocks, pooling and the head.
---@return table<string, string> layers
local function resnet_layers(model)
  local layers, position = { ["0.0"] = "conv1", ["0.1"] = "bn1" }, 3
  for stage = 1, 4 do
    local blocks = model["layer" .. stage]
    for i = 1, #blocks do
      local old, new = position .. ".", ("layer%d.%d."):format(stage, i - 1)
      for step, unit in ipairs(blocks[i].conv3 and { "first.0", "first.2", "second" } or { "first", "second" }) do
        layers[old .. unit .. ".0"], layers[old .. unit .. ".1"] = new .. "conv" .. step, new .. "bn" .. step
      end
      layers[old .. "shortcut.0"], layers[old .. "shortcut.1"] = new .. "downsample.0", new .. "downsample.1"
      position = position + 1
    end
  end
  layers[("%d"):format(position + 1)] = "fc"
  return layers
end

---@param arrays any By a parameter's name, which for an optimizer's state follows a colon.
---@param layers table<string, string>
---@param conv1d table<string, nn.Dense>
---@return any arrays Anything else is left for the caller to refuse.
local function renamed(arrays, layers, conv1d)
  if not arguments.arrays.accepts(arrays) then return arrays end
  local result = {}
  for key, array in pairs(arrays) do
    local prefix, layer, field = key:match "^(.-:?)([^:]+)%.([^.]+)$"
    local name = layers[layer] and ("%s.%s"):format(layers[layer], FIELDS[field] or field)
    local turns = conv1d[name] and conv1d[name].transposed and array.ndim == 2
    result[name and prefix .. name or key] = turns and array.T or array
  end
  return result
end

---@param model mx.Model
---@param entries table<string, {kind: string, value: any}> Those of mx.fit's checkpoint, changed in place.
return function(model, entries)
  local layers = model.config.model_type == "gpt2" and gpt2_layers(model) or model.layer4 and resnet_layers(model)
  if not layers then return end
  local conv1d = model:_conv1d_layers()
  local net, trainer = entries.net or {}, entries.trainer and entries.trainer.value
  net.value = renamed(net.value, layers, conv1d)
  if layers.tokens then layers.tokens = "lm_head" end -- A trainer calls a shared weight by the name that sorts first.
  if type(trainer) == "table" then trainer.states = renamed(trainer.states, layers, conv1d) end
end
